#include "capture/guests/recorded_guest.h"

#include <inttypes.h>
#include <xxhash.h>

#include "guest/kernel/symbols.h"
#include "perfdata/chunks/chunk.h"

#define MAX_EARLY_ADDRESSES 65536
/* BPF is told of the guest this often, since vCPUs may have been plugged in. */
#define CAPTURE_AGAIN_NS (2 * KS_NS_PER_S)

bool ks_guest_tools_capture(struct ks_guest_tools *tools)
{
	if (!tools->captures && !tools->capture_error.code &&
	    ks_guest_captures_open(tools->finder.bpf, tools->recorder, &tools->captures,
				   &tools->capture_error))
		return false;
	return tools->captures;
}

struct ks_recorded_guest *ks_recorded_guest_new(struct ks_guest_tools *tools,
						const struct ks_vm *vm)
{
	struct ks_recorded_guest *recorded = KS_NEW(struct ks_recorded_guest);

	recorded->tools = tools;
	recorded->pid = vm->pid;
	recorded->start_time_ns = vm->start_time_ns;
	recorded->tracker = ks_guest_tracker_new(&tools->finder, vm->pid);
	recorded->tasks.out = &recorded->out;
	return recorded;
}

static void end_boot(struct ks_recorded_guest *recorded)
{
	if (recorded->captured_kvm)
		ks_guest_bpf_remove(recorded->tools->finder.bpf, recorded->captured_kvm);
	recorded->captured_kvm = 0;
	recorded->is_described = false;
	ks_solver_fini(&recorded->solver);
	ks_user_sp_solver_free(KS_TAKE(recorded->user_solver));
	ks_kernel_log_free(KS_TAKE(recorded->log));
	ks_task_log_restart(&recorded->tasks, NULL);
	ks_python_log_fini(&recorded->python);
	ks_map_fini(&recorded->early);
}

void ks_recorded_guest_free(struct ks_recorded_guest *recorded)
{
	if (!recorded)
		return;
	end_boot(recorded);
	ks_task_log_fini(&recorded->tasks);
	ks_guest_tracker_free(recorded->tracker);
	free(recorded);
}

/* Every exit of the host pays for this, so it waits for a guest whose tasks can be read. */
static void follow_exits(struct ks_guest_tools *tools)
{
	if (tools->wants_exit_tasks && !tools->exit_tasks && !tools->exit_task_error.code &&
	    ks_exit_task_log_open(tools->finder.bpf, tools->recorder, &tools->exit_tasks,
				  &tools->exit_task_error))
		ks_detail(ks_recorder_notes(tools->recorder), "exits have no guest tasks: %s",
			  tools->exit_task_error.msg);
}

/* Returns why the guest's tasks cannot be captured, or NULL. */
static const char *start_capturing(struct ks_recorded_guest *recorded)
{
	struct ks_guest_tools *tools = recorded->tools;
	const struct ks_vm *vm = ks_vms_find(ks_recorder_vms(tools->recorder), recorded->pid);
	struct ks_guest *guest = recorded->tracker->guest;

	recorded->next_capture_ns = tools->finder.now_ns() + CAPTURE_AGAIN_NS;
	recorded->captured_slot_generation = guest->slot_generation;
	if (!tools->wants_tasks && !tools->wants_exit_tasks)
		return NULL;
	if (!vm)
		return "it has ended";
	if (ks_guest_task_obstacle(guest))
		return ks_guest_task_obstacle(guest);
	if (tools->wants_tasks && !ks_guest_tools_capture(tools))
		return tools->capture_error.msg;
	follow_exits(tools);
	if (ks_guest_bpf_add(tools->finder.bpf, guest->kvm, vm, guest->kernel, &guest->bpf_error))
		return guest->bpf_error.msg;
	if (!recorded->captured_kvm && recorded->was_sampled)
		recorded->early_rounds = 2;
	recorded->captured_kvm = guest->kvm;
	recorded->was_captured = true;
	return NULL;
}

void ks_recorded_guest_note_reading(const struct ks_recorded_guest *recorded)
{
	ks_warn(ks_recorder_notes(recorded->tools->recorder),
		"reading guest memory for names%s; --no-guest-memory turns that off",
		recorded->tools->finder.wants_stacks ? " and stacks" : "");
}

void ks_recorded_guest_start(struct ks_recorded_guest *recorded)
{
	if (!recorded->tracker->guest)
		return;
	ks_recorded_guest_note_reading(recorded);
	start_capturing(recorded);
}

static void put_state(struct ks_recorded_guest *recorded, enum ks_guest_visibility visibility,
		      const char *release, const char *obstacle, const char *exit_obstacle)
{
	const struct ks_guest_output *out = &recorded->out;

	ks_guest_state_chunk_encode(
		out->records, out->id, out->time_ns,
		&(struct ks_guest_state_chunk){
			recorded->pid, (uint8_t)visibility, release, obstacle,
			recorded->tools->wants_exit_tasks ? exit_obstacle : NULL });
	recorded->is_described = true;
}

/* Changes with what a kernel that was only partly resident has come to show. */
static uint64_t hash_of_knowledge(const struct ks_guest_kernel *kernel)
{
	uint64_t flags =
		(kernel->obstacle ? 1u : 0) + 2u * kernel->has_bounds + (*kernel->release ? 4u : 0);

	return XXH3_64bits_withSeed(&kernel->layout, sizeof(kernel->layout), flags);
}

static void describe_boot(struct ks_recorded_guest *recorded)
{
	struct ks_guest_tracker *tracker = recorded->tracker;
	const struct ks_guest_tools *tools = recorded->tools;
	const char *release = tracker->guest->kernel->release;
	const char *obstacle = start_capturing(recorded);
	KS_AUTO_FREE char *name = ks_format("VM %s", recorded->out.vm->name);

	ks_guest_note_refused_btf(tracker->guest, recorded->tools->finder.btf, name,
				  ks_recorder_notes(recorded->tools->recorder));
	recorded->knowledge = hash_of_knowledge(tracker->guest->kernel);
	ks_recorded_guest_note_reading(recorded);
	ks_detail(ks_recorder_notes(recorded->tools->recorder), "VM %s runs Linux %s",
		  recorded->out.vm->name, release);
	put_state(recorded,
		  recorded->captured_kvm && tools->wants_tasks ? KS_GUEST_VISIBLE_ALL
							       : KS_GUEST_VISIBLE_SYMBOLS,
		  release, tools->wants_tasks ? obstacle ?: "" : "",
		  obstacle ?: tools->exit_task_error.msg);
	if (!recorded->log) {
		recorded->solver = (struct ks_solver){ .code = tracker->guest->code };
		recorded->log = ks_kernel_log_new(&tracker->loads, &recorded->out);
	}
	ks_kernel_log_describe(recorded->log);
	ks_task_log_restart(&recorded->tasks, tracker->guest->kernel);
	ks_python_log_fini(&recorded->python);
	KS_MAP_FOR_EACH(slot, &recorded->early)
		ks_kernel_log_address(recorded->log, slot->key, 0, recorded->out.time_ns + 1);
	ks_map_fini(&recorded->early);
}

static void tell_obstacle(struct ks_recorded_guest *recorded, bool is_patient)
{
	const struct ks_error *obstacle = ks_guest_tracker_obstacle(recorded->tracker, is_patient);
	const struct ks_symbol_options *given = &recorded->out.machines->options;

	if (!obstacle || recorded->is_described)
		return;

	bool is_unexpected = recorded->tools->wants_tasks && obstacle->code != -ECANCELED &&
			     !given->guestkallsyms && !given->guestvmlinux && !given->guestmount;

	ks_notes_add(ks_recorder_notes(recorded->tools->recorder),
		     is_unexpected ? KS_NOTE_WARNING : KS_NOTE_DETAIL,
		     "no names come from the memory of VM %s: %s", recorded->out.vm->name,
		     obstacle->msg);
	put_state(recorded, KS_GUEST_VISIBLE_ADDRESSES, "", obstacle->msg, obstacle->msg);
}

void ks_recorded_guest_update(struct ks_recorded_guest *recorded)
{
	struct ks_recorder *recorder = recorded->tools->recorder;

	if (ks_guest_tracker_update(recorded->tracker).has_rebooted) {
		end_boot(recorded);
		ks_recorder_vm_rebooted(recorder,
					ks_vms_find(ks_recorder_vms(recorder), recorded->pid),
					recorded->out.time_ns, recorded->out.records);
		ks_detail(ks_recorder_notes(recorder), "VM %s has rebooted",
			  recorded->out.vm->name);
	}
}

void ks_recorded_guest_catch_up(struct ks_recorded_guest *recorded)
{
	if (!recorded->tracker->guest)
		ks_recorded_guest_update(recorded);
	if (!recorded->captured_kvm &&
	    recorded->tools->finder.now_ns() >= recorded->next_capture_ns)
		ks_recorded_guest_start(recorded);
}

void ks_recorded_guest_begin_round(struct ks_recorded_guest *recorded)
{
	ks_recorded_guest_update(recorded);
	if (!recorded->tracker->guest) {
		tell_obstacle(recorded, true);
		return;
	}
	if (!recorded->log || !recorded->is_described ||
	    recorded->knowledge != hash_of_knowledge(recorded->tracker->guest->kernel))
		describe_boot(recorded);
	if (recorded->captured_kvm &&
	    (recorded->tools->finder.now_ns() >= recorded->next_capture_ns ||
	     recorded->captured_slot_generation != recorded->tracker->guest->slot_generation))
		start_capturing(recorded);
	recorded->solver.read_bytes = 0;
	ks_task_log_begin_round(&recorded->tasks, recorded->tracker->loads.now_ns, false);
	ks_python_log_begin_round(&recorded->python);
}

void ks_recorded_guest_add_address(struct ks_recorded_guest *recorded, uint64_t gva,
				   uint64_t time_ns)
{
	if (!ks_is_kernel_gva(gva))
		return;
	if (recorded->log)
		ks_kernel_log_address(recorded->log, gva, 0, time_ns);
	else if (recorded->early.len < MAX_EARLY_ADDRESSES)
		ks_map_put(&recorded->early, gva, recorded);
}

/* Once a kernel has stopped, BPF still finds the last task that it ran. */
static bool is_of_known_kernel(const struct ks_guest_tracker *tracker,
			       const struct ks_snapshot *snapshot)
{
	if (!tracker->is_in_doubt)
		return true;
	if (ks_is_kernel_gva(snapshot->ip))
		return ks_guest_code_function(tracker->guest->code, snapshot->ip);
	return snapshot->user_page.gpa || snapshot->ip > UINT32_MAX;
}

/* Fills the tools' snapshot, or counts the sample as one that has none. */
static bool take_snapshot(struct ks_recorded_guest *recorded, const struct ks_event *sample)
{
	struct ks_snapshot *snapshot = &recorded->tools->snapshot;
	bool is_taken = recorded->captured_kvm &&
			ks_guest_captures_take(recorded->tools->captures, sample,
					       recorded->captured_kvm, snapshot) &&
			snapshot->task.pid >= 0;

	recorded->samples.all++;
	if (is_taken && is_of_known_kernel(recorded->tracker, snapshot))
		return true;
	if (is_taken)
		recorded->samples.kernel_unknown++;
	else if (!recorded->captured_kvm || recorded->early_rounds)
		recorded->samples.early++;
	else
		recorded->samples.missed++;
	return false;
}

static void unwind_kernel(struct ks_recorded_guest *recorded, struct ks_guest_stack *stack,
			  uint64_t time_ns)
{
	struct ks_guest_tools *tools = recorded->tools;
	struct ks_guest_code *code = recorded->solver.code;
	uint32_t generation;

	/* Naming the frames may show that a module was replaced, so that the wrong tables were
	 * used. */
	do {
		generation = code->generation;
		ks_unwind_kernel(&recorded->solver, &tools->snapshot, stack);
		ks_kernel_log_frames(recorded->log, &tools->snapshot, stack, time_ns);
	} while (generation != code->generation);
	if (tools->snapshot.lacks_stacks || !stack->kernel_count)
		return;
	tools->stacks.kernel++;
	tools->stacks.whole += stack->is_whole;
	tools->stacks.without_rules += !stack->is_whole && recorded->solver.lacked_rules;
	tools->stacks.without_sp += !tools->snapshot.has_sp && ks_guest_code_has_orc(code);
}

static void solve_user_sp(struct ks_recorded_guest *recorded, struct ks_guest_stack *stack)
{
	struct ks_guest_tools *tools = recorded->tools;

	if (!recorded->user_solver)
		recorded->user_solver = ks_user_sp_solver_new(recorded->solver.code->kernel);
	stack->user_frame.sp = ks_solve_user_sp(recorded->user_solver, tools->unwinder,
						recorded->tasks.spaces, &tools->snapshot);
}

bool ks_recorded_guest_add_sample(struct ks_recorded_guest *recorded, const struct ks_event *sample,
				  struct ks_guest_stack *stack)
{
	const struct ks_snapshot *snapshot =
		take_snapshot(recorded, sample) ? &recorded->tools->snapshot : NULL;

	ks_task_log_task(&recorded->tasks, sample, snapshot);
	if (!snapshot)
		ks_recorded_guest_add_address(recorded, sample->sample.ip, sample->time_ns);
	if (!snapshot || snapshot->is_nested)
		return false;
	unwind_kernel(recorded, stack, sample->time_ns);
	if (ks_lacks_user_sp(snapshot))
		solve_user_sp(recorded, stack);
	ks_unwind_user(recorded->tools->unwinder, recorded->solver.code->kernel,
		       recorded->tasks.spaces, snapshot, stack);
	ks_task_log_frames(&recorded->tasks, snapshot, stack, sample->time_ns);
	ks_python_log_splice(
		&recorded->python,
		&(struct ks_python_sample){ &recorded->tasks, recorded->tools->finder.bpf,
					    recorded->captured_kvm, sample->time_ns, snapshot },
		stack);
	return true;
}

/* Whoever reads the recording warns of them, and so does the recorder's own session. */
static void put_early_samples(struct ks_recorded_guest *recorded)
{
	const struct ks_guest_output *out = &recorded->out;

	if (!recorded->samples.early || !recorded->was_captured)
		return;
	ks_early_samples_chunk_encode(
		out->records, out->id, out->time_ns,
		&(struct ks_early_samples_chunk){ recorded->pid, recorded->samples.early });
	recorded->samples.early = 0;
}

void ks_recorded_guest_end_round(struct ks_recorded_guest *recorded)
{
	recorded->is_in_round = false;
	if (recorded->early_rounds && !--recorded->early_rounds)
		put_early_samples(recorded);
	if (recorded->log)
		ks_kernel_log_end_round(recorded->log);
}

static void note_losses(struct ks_recorded_guest *recorded, uint64_t count, const char *why)
{
	if (count && recorded->was_captured)
		ks_notes_add(ks_recorder_notes(recorded->tools->recorder),
			     20 * count > recorded->samples.all ? KS_NOTE_WARNING : KS_NOTE_DETAIL,
			     "%" PRIu64 " of %" PRIu64
			     " samples of VM %s have no task or stack, %s",
			     count, recorded->samples.all, recorded->out.vm->name, why);
}

static const char *explain_missed(const struct ks_recorded_guest *recorded)
{
	const struct ks_guest *guest = recorded->tracker->guest;

	if (guest && !guest->kernel->at.apic_id && !guest->kernel->at.cpu_affinities)
		return "since its kernel's record of which CPU is which vCPU was not found, and so "
		       "only vCPU 0 has them";
	return "since BPF could not read the task at that moment, as when its page is not resident "
	       "on the host";
}

static void tell_absent_symbols(struct ks_recorded_guest *recorded)
{
	const struct ks_guest *guest = recorded->tracker->guest;

	if (!guest || !recorded->log || guest->kernel->symbols->is_complete)
		return;
	ks_warn(ks_recorder_notes(recorded->tools->recorder),
		"some functions of VM %s have no names: %s", recorded->out.vm->name,
		KS_PARTLY_RESIDENT_SYMBOLS);
	if (recorded->captured_kvm)
		put_state(recorded, KS_GUEST_VISIBLE_ALL, guest->kernel->release,
			  KS_PARTLY_RESIDENT_SYMBOLS, recorded->tools->exit_task_error.msg);
}

void ks_recorded_guest_finish(struct ks_recorded_guest *recorded)
{
	if (ks_guest_tracker_wait(recorded->tracker, !recorded->out.vm->ended)) {
		describe_boot(recorded);
		ks_recorded_guest_end_round(recorded);
	}
	if (recorded->log && !recorded->out.vm->ended)
		ks_task_log_begin_round(&recorded->tasks, recorded->tracker->loads.now_ns, true);
	tell_obstacle(recorded, false);
	put_early_samples(recorded);
	tell_absent_symbols(recorded);
	note_losses(recorded, recorded->samples.kernel_unknown,
		    "since its kernel seemed to have stopped");
	note_losses(recorded, recorded->samples.missed, explain_missed(recorded));
	memset(&recorded->samples, 0, sizeof(recorded->samples));
}
