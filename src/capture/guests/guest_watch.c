#include "capture/guests/guest_watch.h"

#include <inttypes.h>

#include "base/parallel.h"
#include "capture/guests/recorded_guest.h"
#include "kvm/exits/binding.h"
#include "perfdata/chunks/chunk.h"

/* So many VMs are looked into before sampling starts. More wait each for its first sample. */
#define MAX_EAGER_VMS 16

struct followed {
	struct ks_recorded_guest *guest;
	bool is_in_round, was_sampled;
};

/* The latest GUEST_TASK chunk of a vCPU thread. */
struct vcpu_state {
	const struct ks_guest_log *log;
	int32_t vmm_pid;
	struct ks_guest_task task;
	uint32_t space;
	uint64_t time_ns;
	bool is_nested, is_out_of_order;
};

/* A sample, or an exit, that shows a guest's address. */
struct sighting {
	uint64_t time_ns, gva;
	struct followed *followed;
	struct ks_span record;	      /* of a sample; empty for an exit */
	size_t chain_at, chain_bytes; /* its new call chain, if it has one */
};

struct watch {
	struct ks_guest_tools tools;
	const struct ks_attrs *attrs;
	struct ks_exit_ip exit_ip;
	bool is_on;

	struct ks_map by_pid, vcpus;
	KS_VEC(struct followed *) in_round;
	KS_VEC(struct sighting) samples, exits;
	struct ks_buf names, tasks, chains, spare;

	struct ks_snapshot snapshot;
	struct ks_guest_stack stack;
	struct {
		uint64_t kernel, whole, without_sp;
	} stacks;
};

static void drop_followed(struct followed *followed)
{
	if (followed)
		ks_recorded_guest_free(followed->guest);
	free(followed);
}

static void watch_free(void *context)
{
	struct watch *watch = context;

	KS_MAP_FOR_EACH(slot, &watch->by_pid)
		drop_followed(slot->value);
	KS_MAP_FOR_EACH(slot, &watch->vcpus)
		free(slot->value);
	ks_map_fini(&watch->by_pid);
	ks_map_fini(&watch->vcpus);
	ks_guest_captures_free(watch->tools.captures);
	ks_guest_bpf_free(watch->tools.finder.bpf);
	free(watch->in_round.items);
	free(watch->samples.items);
	free(watch->exits.items);
	ks_buf_fini(&watch->names);
	ks_buf_fini(&watch->tasks);
	ks_buf_fini(&watch->chains);
	ks_buf_fini(&watch->spare);
	free(watch);
}

static struct followed *follow(struct watch *watch, const struct ks_vm *vm)
{
	struct followed *followed = ks_map_get(&watch->by_pid, (uint32_t)vm->pid);
	struct ks_stream *stream = ks_recorder_stream(watch->tools.recorder);

	if (!followed) {
		followed = KS_NEW(struct followed);
		followed->guest = ks_recorded_guest_new(&watch->tools, vm);
		ks_map_put(&watch->by_pid, (uint32_t)vm->pid, followed);
	}
	followed->guest->out = (struct ks_guest_output){
		.names = &watch->names,
		.time_ns = ks_recorder_time_ns(watch->tools.recorder),
		.id = ks_stream_chunk_id(stream),
		.layout = watch->attrs->list.items[0],
		.vm = vm,
		.machines = ks_stream_session(stream)->machines,
	};
	return followed;
}

static void search_one(void *context, size_t index)
{
	ks_guest_tracker_wait(((struct followed **)context)[index]->guest->tracker, false);
}

static void search_eagerly(struct watch *watch)
{
	struct ks_recorder *recorder = watch->tools.recorder;

	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list)
		if (!(*vm)->ended && ks_recorder_covers(recorder, *vm))
			KS_VEC_PUSH(&watch->in_round, follow(watch, *vm));
	if (watch->in_round.len <= MAX_EAGER_VMS)
		ks_parallel_for(watch->in_round.len, search_one, watch->in_round.items);
	KS_VEC_FOR_EACH(followed, &watch->in_round)
		ks_recorded_guest_start((*followed)->guest);
	watch->in_round.len = 0;
}

static int watch_start(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	const struct ks_record_options *options = ks_recorder_options(recorder);
	const struct ks_header *header = ks_stream_session(ks_recorder_stream(recorder))->header;
	struct watch *watch = context;
	struct ks_guest_tools *tools = &watch->tools;

	tools->recorder = recorder;
	watch->attrs = &header->attrs;
	watch->exit_ip = ks_exit_ip_find(header);
	KS_VEC_FOR_EACH(attr, &watch->attrs->list)
		tools->wants_tasks |= ks_event_samples_guests(*attr);
	watch->is_on = watch->exit_ip.attr || tools->wants_tasks;
	if (!watch->is_on)
		return 0;

	struct ks_guest_bpf *bpf = ks_guest_bpf_new((struct ks_guest_bpf_options){
		.samples = tools->wants_tasks, .stacks = options->call_chains });

	tools->finder = ks_guest_finder_of_host(bpf, options->symbols.no_guest_memory,
						options->call_chains);
	/* A thread inherits an event with the program that it has at that moment. */
	if (tools->wants_tasks && ks_recorder_target(recorder)->starts_at_exec &&
	    !options->symbols.no_guest_memory)
		ks_guest_tools_capture(tools);
	search_eagerly(watch);
	return 0;
}

static struct followed *enter_round(struct watch *watch, int32_t pid, uint64_t time_ns)
{
	struct followed *followed = ks_map_get(&watch->by_pid, (uint32_t)pid);

	if (!followed || !followed->is_in_round) {
		struct ks_vm *vm = ks_vms_find(ks_recorder_vms(watch->tools.recorder), pid);

		if (!vm)
			return NULL;
		followed = follow(watch, vm);
		followed->is_in_round = followed->was_sampled = true;
		KS_VEC_PUSH(&watch->in_round, followed);
	}
	followed->guest->out.time_ns = KS_MIN(followed->guest->out.time_ns, time_ns - 1);
	return followed;
}

static bool decode_sample(const struct watch *watch, struct ks_span record, struct ks_event *ev)
{
	const struct ks_attr *attr =
		ks_attrs_of_record(watch->attrs, true, record.data, record.len, false);

	return attr && !ks_event_decode(ev, record, attr, false, NULL);
}

static void find_sightings(struct watch *watch, const struct ks_buf *records)
{
	struct ks_event ev;

	for (size_t at = 0, size; at < records->len; at += size) {
		const uint8_t *record = records->items + at;

		size = ks_load_u16(record + offsetof(struct perf_event_header, size), false);
		if (ks_load_u32(record, false) != PERF_RECORD_SAMPLE ||
		    !decode_sample(watch, (struct ks_span){ record, size }, &ev))
			continue;

		bool is_exit = ev.attr == watch->exit_ip.attr;

		if (!is_exit && (ks_event_cpumode(&ev) < PERF_RECORD_MISC_GUEST_KERNEL ||
				 !ks_event_samples_guests(ev.attr)))
			continue;

		struct sighting sighting = {
			.time_ns = ev.time_ns,
			.gva = is_exit ? ks_field_u64(&watch->exit_ip.field, ev.sample.raw)
				       : ev.sample.ip,
			.followed = enter_round(watch, ev.pid, ev.time_ns),
			.record = is_exit ? (struct ks_span){ 0 } : ev.record,
		};

		if (!sighting.followed)
			continue;
		ks_guest_tracker_see(sighting.followed->guest->tracker, sighting.gva);
		if (is_exit)
			KS_VEC_PUSH(&watch->exits, sighting);
		else
			KS_VEC_PUSH(&watch->samples, sighting);
	}
}

static bool is_same_task(const struct ks_guest_task *a, const struct ks_guest_task *b)
{
	return a->pid == b->pid && a->tid == b->tid && a->mm_gva == b->mm_gva &&
	       a->exec_id == b->exec_id && !strcmp(a->comm, b->comm);
}

static void put_task(struct watch *watch, const struct followed *followed,
		     const struct ks_event *ev, const struct ks_guest_task *task, bool is_nested)
{
	struct vcpu_state *state = ks_map_get(&watch->vcpus, (uint32_t)ev->tid);
	struct ks_guest_log *log = followed->guest->log;

	if (!state && task->pid < 0)
		return;
	if (!state)
		ks_map_put(&watch->vcpus, (uint32_t)ev->tid, state = KS_NEW(struct vcpu_state));

	uint32_t space = task->pid < 0 ? 0 : ks_guest_log_space(log, task);
	/* A thread that moved to another CPU while the rings were emptied is seen out of order. */
	bool is_late = ev->time_ns < state->time_ns;
	bool is_news = is_late || state->is_out_of_order || state->log != log ||
		       state->space != space || state->vmm_pid != ev->pid ||
		       state->is_nested != is_nested || !is_same_task(&state->task, task);

	*state = (struct vcpu_state){
		log, ev->pid, *task, space, KS_MAX(state->time_ns, ev->time_ns), is_nested, is_late
	};
	if (!is_news)
		return;

	size_t start = ks_chunk_begin(&watch->tasks, KS_CHUNK_GUEST_TASK, followed->guest->out.id,
				      ev->time_ns - 1);

	ks_guest_task_chunk_put(&watch->tasks, &(struct ks_guest_task_chunk){
						       ev->pid, ev->tid, task->pid, task->tid,
						       space, task->comm, is_nested });
	ks_encode_end(&watch->tasks, start, NULL);
}

/* Naming the frames may show that a module has been replaced, whose tables then misled. */
static void unwind(struct watch *watch, struct ks_recorded_guest *guest, uint64_t time_ns)
{
	const struct ks_snapshot *snapshot = &watch->snapshot;
	struct ks_guest_code *code = guest->solver.code;
	struct ks_guest_stack *stack = &watch->stack;
	uint32_t generation;

	do {
		generation = code->generation;
		ks_guest_unwind(&guest->solver, snapshot, stack);
		ks_guest_log_kernel_frames(guest->log, snapshot, stack, time_ns);
	} while (generation != code->generation);
	if (snapshot->lacks_stacks || !stack->kernel_count)
		return;
	watch->stacks.kernel++;
	watch->stacks.whole += stack->is_whole;
	watch->stacks.without_sp += !snapshot->has_sp && ks_guest_code_has_orc(code);
}

static void put_chain(struct ks_buf *out, const struct ks_guest_stack *stack)
{
	for (size_t i = 0; i < stack->count; i++) {
		if (!i || i == stack->kernel_count)
			ks_buf_u64(out, i < stack->kernel_count ? PERF_CONTEXT_KERNEL
								: PERF_CONTEXT_USER);
		ks_buf_u64(out, stack->ips[i]);
	}
}

/* Once a kernel has stopped, BPF still finds the last task that it ran. */
static bool is_of_known_kernel(const struct ks_guest_tracker *tracker,
			       const struct ks_snapshot *snapshot)
{
	if (!tracker->is_in_doubt)
		return true;
	if (ks_is_kernel_gva(snapshot->ip))
		return ks_guest_code_function(tracker->guest->code, snapshot->ip);
	return snapshot->ip_gpa || snapshot->ip > UINT32_MAX;
}

/* Fills the snapshot, and counts a sample that has none. */
static bool take_snapshot(struct watch *watch, struct ks_recorded_guest *guest,
			  const struct ks_event *ev)
{
	struct ks_snapshot *snapshot = &watch->snapshot;
	bool is_taken =
		guest->captured_kvm &&
		ks_guest_captures_take(watch->tools.captures, ev, guest->captured_kvm, snapshot) &&
		snapshot->task.pid >= 0;

	guest->samples.all++;
	if (is_taken && is_of_known_kernel(guest->tracker, snapshot))
		return true;
	if (is_taken || !guest->captured_kvm)
		guest->samples.kernel_unknown++;
	else
		guest->samples.missed++;
	return false;
}

static void see_sample(struct watch *watch, struct sighting *sighting)
{
	struct followed *followed = sighting->followed;
	struct ks_recorded_guest *guest = followed->guest;
	struct ks_snapshot *snapshot = &watch->snapshot;
	struct ks_guest_stack *stack = &watch->stack;
	struct ks_event ev;

	if (!decode_sample(watch, sighting->record, &ev))
		return;
	if (!take_snapshot(watch, guest, &ev)) {
		ks_recorded_guest_add_address(guest, sighting->gva, ev.time_ns);
		put_task(watch, followed, &ev, &(struct ks_guest_task){ .pid = -1, .tid = -1 },
			 false);
		return;
	}
	put_task(watch, followed, &ev, &snapshot->task, snapshot->is_nested);
	if (snapshot->is_nested)
		return;
	unwind(watch, guest, ev.time_ns);
	ks_guest_log_user_frames(guest->log, snapshot, stack, ev.time_ns);
	if (!(ev.attr->perf.sample_type & PERF_SAMPLE_CALLCHAIN))
		return;
	sighting->chain_at = watch->chains.len;
	put_chain(&watch->chains, stack);
	sighting->chain_bytes = watch->chains.len - sighting->chain_at;
}

/* Only what lies in a module needs to be taken in time order, among the samples. */
static void see_exit(struct watch *watch, const struct sighting *exit)
{
	struct ks_recorded_guest *recorded = exit->followed->guest;
	const struct ks_guest *guest = recorded->tracker->guest;

	if (guest && ks_is_kernel_gva(exit->gva) &&
	    !ks_guest_text_holds(&guest->code->image, exit->gva))
		KS_VEC_PUSH(&watch->samples, *exit);
	else
		ks_recorded_guest_add_address(recorded, exit->gva, exit->time_ns);
}

static int compare_times(const void *a, const void *b)
{
	return KS_COMPARE(((const struct sighting *)a)->time_ns,
			  ((const struct sighting *)b)->time_ns);
}

static int compare_places(const void *a, const void *b)
{
	return KS_COMPARE(((const struct sighting *)a)->record.data,
			  ((const struct sighting *)b)->record.data);
}

/* Copies the round into the spare buffer, with each new chain in its place, and swaps the two. */
static void replace_chains(struct watch *watch, struct ks_buf *records)
{
	struct ks_buf out = watch->spare;
	const uint8_t *done = records->items;
	struct ks_event ev;

	out.len = 0;
	KS_VEC_SORT(&watch->samples, compare_places);
	KS_VEC_FOR_EACH(sighting, &watch->samples) {
		if (!sighting->chain_bytes || !decode_sample(watch, sighting->record, &ev))
			continue;

		const uint8_t *count = ev.sample.callchain.data - 8;
		size_t start = out.len + (size_t)(ev.record.data - done);

		ks_buf_put(&out, done, (size_t)(count - done));
		ks_buf_u64(&out, sighting->chain_bytes / 8);
		ks_buf_put(&out, watch->chains.items + sighting->chain_at, sighting->chain_bytes);
		done = ev.sample.callchain.data + ev.sample.callchain.len;
		ks_store_u16(
			out.items + start + offsetof(struct perf_event_header, size),
			(uint16_t)(ev.record.len - ev.sample.callchain.len + sighting->chain_bytes),
			false);
	}
	ks_buf_put(&out, done, (size_t)(records->items + records->len - done));
	watch->spare = *records;
	*records = out;
}

static void append_records(struct watch *watch, struct ks_buf *records)
{
	ks_buf_put(records, watch->names.items, watch->names.len);
	ks_buf_put(records, watch->tasks.items, watch->tasks.len);
	watch->names.len = watch->tasks.len = 0;
}

static void drop_vcpus(struct watch *watch, int32_t vmm_pid)
{
	KS_SCOPED(ks_ints) tids = { 0 };

	KS_MAP_FOR_EACH(slot, &watch->vcpus)
		if (((struct vcpu_state *)slot->value)->vmm_pid == vmm_pid)
			KS_VEC_PUSH(&tids, (int32_t)slot->key);
	KS_VEC_FOR_EACH(tid, &tids)
		free(ks_map_remove(&watch->vcpus, (uint32_t)*tid));
}

/* The recorder keeps a VM for some rounds after its end, so its last samples have been seen. */
static void drop_ended(struct watch *watch, bool all)
{
	struct ks_vms *vms = ks_recorder_vms(watch->tools.recorder);
	KS_SCOPED(ks_ints) ended = { 0 };

	KS_MAP_FOR_EACH(slot, &watch->by_pid) {
		struct followed *followed = slot->value;
		const struct ks_vm *vm = ks_vms_find(vms, followed->guest->pid);
		bool is_same = vm && vm->start_time_ns == followed->guest->start_time_ns;

		if (is_same && followed->was_sampled && (all || vm->ended))
			ks_recorded_guest_finish(follow(watch, vm)->guest);
		if (!is_same)
			KS_VEC_PUSH(&ended, followed->guest->pid);
	}
	KS_VEC_FOR_EACH(pid, &ended) {
		drop_followed(ks_map_remove(&watch->by_pid, (uint32_t)*pid));
		drop_vcpus(watch, *pid);
	}
}

static int watch_round(void *context, struct ks_recorder *recorder KS_UNUSED,
		       struct ks_buf *records, struct ks_error *err KS_UNUSED)
{
	struct watch *watch = context;

	if (!watch->is_on)
		return 0;
	drop_ended(watch, false);
	if (watch->tools.captures)
		ks_guest_captures_collect(watch->tools.captures);
	find_sightings(watch, records);
	KS_VEC_FOR_EACH(followed, &watch->in_round)
		ks_recorded_guest_begin_round((*followed)->guest);
	KS_VEC_FOR_EACH(exit, &watch->exits)
		see_exit(watch, exit);
	KS_VEC_SORT(&watch->samples, compare_times);
	KS_VEC_FOR_EACH(sample, &watch->samples) {
		if (sample->record.len)
			see_sample(watch, sample);
		else
			ks_recorded_guest_add_address(sample->followed->guest, sample->gva,
						      sample->time_ns);
	}
	KS_VEC_FOR_EACH(followed, &watch->in_round) {
		ks_recorded_guest_end_round((*followed)->guest);
		(*followed)->is_in_round = false;
	}
	if (watch->chains.len)
		replace_chains(watch, records);
	append_records(watch, records);
	watch->in_round.len = watch->samples.len = watch->exits.len = watch->chains.len = 0;
	return 0;
}

static void note_totals(const struct watch *watch, struct ks_notes *notes)
{
	const __auto_type stacks = &watch->stacks;

	if (watch->tools.captures && ks_guest_captures_overflowed(watch->tools.captures))
		ks_warn(notes,
			"guests' tasks and stacks came faster than they could be read; record "
			"with a lower -F");
	if (stacks->kernel)
		ks_notes_add(notes,
			     10 * stacks->whole < 9 * stacks->kernel ? KS_NOTE_WARNING
								     : KS_NOTE_DETAIL,
			     "%" PRIu64 " of %" PRIu64 " guest kernel stacks are whole%s",
			     stacks->whole, stacks->kernel,
			     stacks->without_sp ? "; this host's KVM does not tell a guest's stack "
						  "pointer, and it cannot always be worked out"
						: "");
}

static int watch_finish(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	struct watch *watch = context;

	if (!watch->is_on)
		return 0;
	drop_ended(watch, true);
	append_records(watch, ks_stream_records(ks_recorder_stream(recorder)));
	ks_guest_bpf_tell(watch->tools.finder.bpf, ks_recorder_notes(recorder));
	note_totals(watch, ks_recorder_notes(recorder));
	return 0;
}

void ks_guest_watch_add(struct ks_companions *companions)
{
	KS_VEC_PUSH(companions, (struct ks_companion){ .context = KS_NEW(struct watch),
						       .start = watch_start,
						       .round = watch_round,
						       .finish = watch_finish,
						       .free = watch_free });
}
