#include "capture/guests/guest_annotator.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "capture/guests/recorded_guest.h"

/* Sampling waits this long at most for guests to be read. The rest then wait for their samples. */
#define EAGER_NS (30 * KS_NS_PER_S)

struct annotator {
	struct ks_guest_tools tools;
	bool is_on;
	bool sees_addresses;	      /* some event shows where guests run */
	struct ks_annotators readers; /* copies of those that read guests too */

	struct ks_map by_pid;
	KS_VEC(struct ks_recorded_guest *) in_round;
	uint64_t eager_until_ns;
	struct ks_guest_samples samples;
	struct ks_buf records; /* to be added to the round, once its samples are rewritten */
};

static void annotator_free(void *context)
{
	struct annotator *self = context;

	KS_MAP_FOR_EACH(slot, &self->by_pid)
		ks_recorded_guest_free(slot->value);
	ks_map_fini(&self->by_pid);
	ks_unwinder_free(self->tools.unwinder);
	ks_exit_task_log_free(self->tools.exit_tasks);
	ks_guest_captures_free(self->tools.captures);
	ks_guest_bpf_free(self->tools.finder.bpf);
	ks_btf_file_free(self->tools.finder.btf);
	free(self->readers.items);
	free(self->in_round.items);
	ks_guest_samples_fini(&self->samples);
	ks_buf_fini(&self->records);
	free(self);
}

/* Finds or makes the guest of @vm, and points its output at this round. */
static struct ks_recorded_guest *follow(struct annotator *self, const struct ks_vm *vm)
{
	struct ks_recorded_guest *guest = ks_map_get(&self->by_pid, (uint32_t)vm->pid);
	struct ks_stream *stream = ks_recorder_stream(self->tools.recorder);

	if (!guest)
		ks_map_put(&self->by_pid, (uint32_t)vm->pid,
			   guest = ks_recorded_guest_new(&self->tools, vm));
	guest->out = (struct ks_guest_output){
		.records = &self->records,
		.time_ns = ks_recorder_time_ns(self->tools.recorder),
		.id = ks_stream_chunk_id(stream),
		.layout = self->samples.attrs->list.items[0],
		.vm = vm,
		.machines = ks_stream_session(stream)->machines,
	};
	return guest;
}

static void search_one(void *context, size_t index)
{
	const struct annotator *self = context;

	if (self->tools.finder.now_ns() < self->eager_until_ns)
		ks_guest_tracker_wait(self->in_round.items[index]->tracker, false);
}

static void search_eagerly(struct annotator *self)
{
	struct ks_recorder *recorder = self->tools.recorder;

	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list)
		if (!(*vm)->ended && ks_recorder_covers(recorder, *vm))
			KS_VEC_PUSH(&self->in_round, follow(self, *vm));
	self->eager_until_ns = self->tools.finder.now_ns() + EAGER_NS;
	ks_parallel_for(self->in_round.len, search_one, self);
	KS_VEC_FOR_EACH(guest, &self->in_round)
		ks_recorded_guest_start(*guest);
	self->in_round.len = 0;
}

static void show_to_readers(struct annotator *self, const struct ks_vm *vm, bool is_last)
{
	struct ks_recorded_guest *guest = ks_map_get(&self->by_pid, (uint32_t)vm->pid);

	if (!guest || !guest->is_in_round) {
		guest = follow(self, vm);
		if (!self->sees_addresses)
			ks_guest_tracker_see_nothing(guest->tracker);
		ks_recorded_guest_update(guest);
	}
	if (guest->tracker->guest)
		ks_recorded_guest_note_reading(guest);
	KS_VEC_FOR_EACH(reader, &self->readers)
		reader->read_guest(reader->context, guest, is_last);
}

static void read_guests(struct annotator *self, bool is_last)
{
	struct ks_recorder *recorder = self->tools.recorder;

	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list)
		if (self->readers.len && !(*vm)->ended && ks_recorder_covers(recorder, *vm))
			show_to_readers(self, *vm, is_last);
}

static struct ks_guest_bpf *new_bpf(const struct ks_guest_tools *tools)
{
	const struct ks_vms *vms = ks_recorder_vms(tools->recorder);
	struct ks_guest_bpf_options options = {
		.samples = tools->wants_tasks,
		.stacks = ks_recorder_options(tools->recorder)->call_chains,
		.exits = tools->wants_exit_tasks,
		.vm_count = vms->list.len,
	};

	KS_VEC_FOR_EACH(vm, &vms->list)
		options.vcpu_count += (*vm)->vcpus.len;
	return ks_guest_bpf_new(options);
}

static int annotator_start(void *context, struct ks_recorder *recorder, struct ks_error *err)
{
	const struct ks_record_options *options = ks_recorder_options(recorder);
	const struct ks_header *header = ks_stream_session(ks_recorder_stream(recorder))->header;
	struct annotator *self = context;
	struct ks_guest_tools *tools = &self->tools;

	tools->recorder = recorder;
	self->samples =
		(struct ks_guest_samples){ &header->attrs, .exit_ip = ks_exit_ip_find(header) };
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		tools->wants_tasks |= ks_event_samples_guests(*attr);
	self->sees_addresses = self->samples.exit_ip.attr || tools->wants_tasks;
	self->is_on = self->sees_addresses || self->readers.len;
	if (!self->is_on)
		return 0;
	tools->wants_exit_tasks = self->samples.exit_ip.attr;
	tools->unwinder = ks_unwinder_new();
	tools->finder = ks_guest_finder_of_host(new_bpf(tools), options->symbols.no_guest_memory,
						options->call_chains);
	KS_VEC_FOR_EACH(reader, &self->readers)
		tools->finder.wants_stacks |= reader->reads_stacks;
	KS_TRY(ks_btf_file_open(options->symbols.guest_btf, &tools->finder.btf, err));
	/* A thread inherits an event with the BPF program that the event has at that moment. */
	if (tools->wants_tasks && ks_recorder_target(recorder)->starts_at_exec &&
	    !options->symbols.no_guest_memory)
		ks_guest_tools_capture(tools);
	search_eagerly(self);
	read_guests(self, false);
	return 0;
}

/* Each guest describes itself in the next round that has samples of it. */
static void annotator_describe(void *context, struct ks_recorder *recorder KS_UNUSED,
			       struct ks_buf *out)
{
	const struct annotator *self = context;

	KS_MAP_FOR_EACH(slot, &self->by_pid)
		((struct ks_recorded_guest *)slot->value)->is_described = false;
	if (self->tools.exit_tasks)
		ks_exit_task_log_describe(self->tools.exit_tasks, out);
}

/* Shows each sample to its guest's tracker, and drops those of processes that are no known VM. */
static void enter_round(struct annotator *self)
{
	size_t kept = 0;

	KS_VEC_FOR_EACH(sample, &self->samples.list) {
		struct ks_recorded_guest *guest =
			ks_map_get(&self->by_pid, (uint32_t)sample->vmm_pid);

		if (!guest || !guest->is_in_round) {
			struct ks_vm *vm =
				ks_vms_find(ks_recorder_vms(self->tools.recorder), sample->vmm_pid);

			if (!vm)
				continue;
			guest = follow(self, vm);
			guest->is_in_round = guest->was_sampled = true;
			KS_VEC_PUSH(&self->in_round, guest);
		}
		guest->out.time_ns = KS_MIN(guest->out.time_ns, sample->time_ns - 1);
		ks_guest_tracker_see(guest->tracker, sample->gva);
		self->samples.list.items[kept++] = *sample;
	}
	self->samples.list.len = kept;
}

/* Most exits need no time order, as only addresses in modules do. This spares sorting them. */
static void take_unordered_exits(struct annotator *self)
{
	size_t kept = 0;

	KS_VEC_FOR_EACH(sample, &self->samples.list) {
		struct ks_recorded_guest *recorded =
			ks_map_get(&self->by_pid, (uint32_t)sample->vmm_pid);
		const struct ks_guest *guest = recorded->tracker->guest;

		if (sample->record.len || (guest && ks_is_kernel_gva(sample->gva) &&
					   !ks_guest_text_holds(&guest->code->image, sample->gva)))
			self->samples.list.items[kept++] = *sample;
		else
			ks_recorded_guest_add_address(recorded, sample->gva, sample->time_ns);
	}
	self->samples.list.len = kept;
}

KS_DEFINE_ORDER(compare_times, struct ks_guest_sample, time_ns)

static void take_sample(struct annotator *self, struct ks_guest_sample *sample)
{
	struct ks_recorded_guest *guest = ks_map_get(&self->by_pid, (uint32_t)sample->vmm_pid);
	struct ks_guest_stack stack;
	struct ks_event ev;

	if (!sample->record.len)
		ks_recorded_guest_add_address(guest, sample->gva, sample->time_ns);
	else if (ks_guest_samples_decode(&self->samples, sample->record, &ev) &&
		 ks_recorded_guest_add_sample(guest, &ev, &stack) &&
		 ev.attr->perf.sample_type & PERF_SAMPLE_CALLCHAIN)
		ks_guest_samples_set_stack(&self->samples, sample, &stack);
}

/* The recorder keeps a VM for some rounds after its end, so its last samples have been seen. */
static void drop_ended(struct annotator *self, bool all)
{
	struct ks_vms *vms = ks_recorder_vms(self->tools.recorder);
	KS_SCOPED(ks_ints) ended = { 0 };

	KS_MAP_FOR_EACH(slot, &self->by_pid) {
		struct ks_recorded_guest *guest = slot->value;
		const struct ks_vm *vm = ks_vms_find(vms, guest->pid);

		if (!vm || vm->start_time_ns != guest->start_time_ns)
			KS_VEC_PUSH(&ended, guest->pid);
		else if (guest->was_sampled && (all || vm->ended))
			ks_recorded_guest_finish(follow(self, vm));
	}
	KS_VEC_FOR_EACH(pid, &ended)
		ks_recorded_guest_free(ks_map_remove(&self->by_pid, (uint32_t)*pid));
}

static void catch_up(struct annotator *self)
{
	struct ks_vms *vms = ks_recorder_vms(self->tools.recorder);

	KS_MAP_FOR_EACH(slot, &self->by_pid) {
		const struct ks_recorded_guest *guest = slot->value;
		const struct ks_vm *vm = ks_vms_find(vms, guest->pid);

		if ((guest->was_sampled || guest->tracker->guest) && !guest->is_in_round &&
		    !guest->captured_kvm && vm && !vm->ended)
			ks_recorded_guest_catch_up(follow(self, vm));
	}
}

static void log_exit_tasks(struct annotator *self)
{
	KS_SCOPED(ks_map) running = { 0 };

	KS_MAP_FOR_EACH(slot, &self->by_pid) {
		const struct ks_recorded_guest *guest = slot->value;

		if (guest->captured_kvm && !guest->tracker->is_in_doubt)
			ks_map_put(&running, slot->key, slot->value);
	}
	ks_exit_task_log_round(self->tools.exit_tasks, &running, &self->records);
}

static int annotator_round(void *context, struct ks_recorder *recorder KS_UNUSED,
			   struct ks_buf *records, struct ks_error *err KS_UNUSED)
{
	struct annotator *self = context;

	if (!self->is_on)
		return 0;
	drop_ended(self, false);
	if (self->tools.captures)
		ks_guest_captures_collect(self->tools.captures);
	ks_guest_samples_find(&self->samples, records);
	enter_round(self);
	KS_VEC_FOR_EACH(guest, &self->in_round)
		ks_recorded_guest_begin_round(*guest);
	catch_up(self);
	if (self->tools.exit_tasks)
		log_exit_tasks(self);
	take_unordered_exits(self);
	KS_VEC_SORT(&self->samples.list, compare_times);
	KS_VEC_FOR_EACH(sample, &self->samples.list)
		take_sample(self, sample);
	read_guests(self, false);
	KS_VEC_FOR_EACH(guest, &self->in_round)
		ks_recorded_guest_end_round(*guest);
	ks_guest_samples_rewrite(&self->samples, records);
	ks_buf_put(records, self->records.items, self->records.len);
	self->in_round.len = self->records.len = 0;
	return 0;
}

static const char *explain_cut_stacks(const struct ks_guest_tools *tools)
{
	if (2 * tools->stacks.without_rules > tools->stacks.kernel - tools->stacks.whole)
		return "; ORC tables are not resident on the host, and the code does not always "
		       "show the frame. `cat /proc/*/stack` in the guest brings many of them back";
	if (tools->stacks.without_sp)
		return "; this host's KVM does not tell a guest's stack pointer, and it cannot "
		       "always be worked out";
	return "";
}

static void note_totals(const struct ks_guest_tools *tools, struct ks_notes *notes)
{
	const __auto_type stacks = &tools->stacks;

	if (tools->captures && ks_guest_captures_overflowed(tools->captures))
		ks_warn(notes,
			"guests' tasks and stacks came faster than they could be read; record "
			"with a lower -F");
	if (stacks->kernel)
		ks_notes_add(notes,
			     10 * stacks->whole < 9 * stacks->kernel ? KS_NOTE_WARNING
								     : KS_NOTE_DETAIL,
			     "%" PRIu64 " of %" PRIu64 " guest kernel stacks are whole%s",
			     stacks->whole, stacks->kernel, explain_cut_stacks(tools));
}

static int annotator_finish(void *context, struct ks_recorder *recorder,
			    struct ks_error *err KS_UNUSED)
{
	struct annotator *self = context;

	if (!self->is_on)
		return 0;
	drop_ended(self, true);
	read_guests(self, true);
	ks_buf_put(ks_stream_records(ks_recorder_stream(recorder)), self->records.items,
		   self->records.len);
	ks_guest_bpf_tell(self->tools.finder.bpf, ks_recorder_notes(recorder));
	note_totals(&self->tools, ks_recorder_notes(recorder));
	return 0;
}

void ks_annotators_add_guests(struct ks_annotators *annotators)
{
	struct annotator *self = KS_NEW(struct annotator);

	KS_VEC_FOR_EACH(other, annotators)
		if (other->read_guest)
			KS_VEC_PUSH(&self->readers, *other);
	KS_VEC_PUSH(annotators, (struct ks_annotator){ self, annotator_start, annotator_describe,
						       annotator_round, annotator_finish,
						       .free = annotator_free });
}
