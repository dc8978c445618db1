#include "capture/guests/guest_vm.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "perfdata/chunk.h"

#define MAX_SEARCHES 4
#define MAX_UNNAMED 65536
#define RETRY_NS (500 * KS_NS_PER_MS)
#define MAX_RETRY_NS (30 * KS_NS_PER_S)
#define REFRESH_NS (2 * KS_NS_PER_S)
#define EAGER_REFRESH_NS (300 * KS_NS_PER_MS)
/* Searches and refreshes wait at least this many times as long as they took. */
#define REST_FACTOR 10
/* A guest that is booting is no cause for a warning. */
#define PATIENCE_NS (20 * KS_NS_PER_S)
/* A kernel is gone if its clock stands for this long while other code than its own runs. */
#define GONE_NS KS_NS_PER_S
#define GONE_ROUNDS 4

static uint64_t now_ns(void)
{
	return ks_clock_ns(CLOCK_MONOTONIC);
}

bool ks_guest_tools_capture(struct ks_guest_tools *tools)
{
	if (!tools->captures && !tools->capture_error.code &&
	    ks_guest_captures_open(tools->bpf, tools->recorder, &tools->captures,
				   &tools->capture_error))
		return false;
	return tools->captures;
}

struct ks_guest_vm *ks_guest_vm_new(struct ks_guest_tools *tools, const struct ks_vm *vm)
{
	struct ks_guest_vm *guest_vm = KS_NEW(struct ks_guest_vm);

	guest_vm->tools = tools;
	guest_vm->pid = vm->pid;
	guest_vm->start_time_ns = vm->start_time_ns;
	guest_vm->search.first_ns = now_ns();
	return guest_vm;
}

static void let_go(struct ks_guest_vm *guest_vm)
{
	if (guest_vm->is_captured)
		ks_guest_bpf_remove(guest_vm->tools->bpf, guest_vm->guest->kvm);
	ks_solver_fini(&guest_vm->solver);
	ks_guest_log_free(KS_TAKE(guest_vm->log));
	ks_guest_free(guest_vm->previous);
	guest_vm->previous = KS_TAKE(guest_vm->guest);
	guest_vm->is_captured = guest_vm->state_was_told = false;
	ks_map_fini(&guest_vm->unnamed);
}

static void join_search(struct ks_guest_vm *guest_vm)
{
	if (!guest_vm->search.is_running)
		return;
	pthread_join(guest_vm->search.thread, NULL);
	guest_vm->search.is_running = false;
}

void ks_guest_vm_free(struct ks_guest_vm *guest_vm)
{
	join_search(guest_vm);
	let_go(guest_vm);
	ks_guest_free(guest_vm->previous);
	ks_guest_free(guest_vm->search.found);
	free(guest_vm);
}

/* Now, so that no round has to wait for them. */
static void read_tables(struct ks_guest_code *code, bool for_stacks)
{
	ks_guest_code_image(code);
	if (for_stacks)
		ks_guest_code_has_orc(code);
}

void ks_guest_vm_search(struct ks_guest_vm *guest_vm, bool is_hasty)
{
	const struct ks_record_options *options = ks_recorder_options(guest_vm->tools->recorder);
	__auto_type search = &guest_vm->search;
	uint64_t began_ns = now_ns();

	search->err.code = 0;
	if (options->symbols.no_guest_memory)
		ks_error_set(&search->err, -ECANCELED, KS_NO_OFFSET, "--no-guest-memory was given");
	else if (!ks_guest_open(guest_vm->pid, guest_vm->tools->bpf, is_hasty, &search->found,
				&search->err))
		read_tables(search->found->code, options->call_chains);

	uint64_t ended_ns = now_ns(),
		 rest_ns = KS_MAX(RETRY_NS, REST_FACTOR * (ended_ns - began_ns));

	/* The longer it has been in vain, the less likely is it that the guest is only booting. */
	rest_ns =
		KS_MAX(rest_ns, KS_MIN((ended_ns - search->first_ns) / REST_FACTOR, MAX_RETRY_NS));
	search->was_tried = true;
	if (search->err.code && search->err.code != -ENOENT)
		search->next_ns = UINT64_MAX;
	else
		search->next_ns = is_hasty ? ended_ns : ended_ns + rest_ns;
}

static void *search_in_thread(void *context)
{
	struct ks_guest_vm *guest_vm = context;

	ks_guest_vm_search(guest_vm, guest_vm->search.is_hasty);
	__atomic_fetch_sub(&guest_vm->tools->searches, 1, __ATOMIC_RELAXED);
	__atomic_store_n(&guest_vm->search.has_ended, true, __ATOMIC_RELEASE);
	return NULL;
}

/* Any other system costs one hasty look. */
static bool is_worth_a_search(const struct ks_guest_vm *guest_vm)
{
	return guest_vm->search.saw_linux || !guest_vm->search.was_tried;
}

static void start_search(struct ks_guest_vm *guest_vm)
{
	__auto_type search = &guest_vm->search;
	unsigned int *running = &guest_vm->tools->searches;

	if (search->is_running || now_ns() < search->next_ns || !is_worth_a_search(guest_vm) ||
	    __atomic_load_n(running, __ATOMIC_RELAXED) >= MAX_SEARCHES)
		return;
	__atomic_fetch_add(running, 1, __ATOMIC_RELAXED);
	search->is_hasty = !search->saw_linux;
	search->has_ended = search->saw_linux = false;
	search->is_running = ks_thread_start(&search->thread, search_in_thread, guest_vm);
	if (!search->is_running)
		search_in_thread(guest_vm);
}

static enum ks_given_symbols given_symbols(const struct ks_guest_vm *guest_vm)
{
	const struct ks_machines *machines =
		ks_stream_session(ks_recorder_stream(guest_vm->tools->recorder))->machines;
	const struct ks_machine *machine = ks_map_get(&machines->by_pid, (uint32_t)guest_vm->pid);

	/* They are of the boot that they were copied from. */
	if (guest_vm->has_rebooted)
		return KS_GIVEN_NOTHING;
	if (machines->options.guestkallsyms ||
	    (machine && machine->kernel.symbols && !machine->kernel.symbols->as_linked))
		return KS_GIVEN_ALL;
	return machines->options.guestvmlinux ? KS_GIVEN_IMAGE : KS_GIVEN_NOTHING;
}

/* NULL if nothing keeps us from capturing its tasks. */
static const char *start_capturing(struct ks_guest_vm *guest_vm)
{
	struct ks_guest_tools *tools = guest_vm->tools;
	const struct ks_vm *vm = ks_vms_find(ks_recorder_vms(tools->recorder), guest_vm->pid);
	struct ks_guest *guest = guest_vm->guest;

	if (!vm)
		return "it has ended";
	if (!guest->kvm)
		return guest->why_not.msg;
	if (guest->kernel->obstacle)
		return guest->kernel->obstacle;
	if (!ks_guest_shows_tasks(guest->kernel))
		return "its kernel keeps its tasks in a way that is unknown here";
	if (!ks_guest_tools_capture(tools))
		return tools->capture_error.msg;
	if (ks_guest_bpf_add(tools->bpf, guest->kvm, vm, guest->kernel, &guest->why_not))
		return guest->why_not.msg;
	guest_vm->is_captured = true;
	return NULL;
}

static bool is_previous_boot(const struct ks_guest_vm *guest_vm, const struct ks_guest *found)
{
	return guest_vm->previous &&
	       ks_guest_kernel_equal(guest_vm->previous->kernel, found->kernel) &&
	       ks_guest_kernel_ticks(found->kernel) == guest_vm->clock.count;
}

void ks_guest_vm_adopt(struct ks_guest_vm *guest_vm)
{
	KS_AUTO(ks_guest) found = KS_TAKE(guest_vm->search.found);

	if (!found)
		return;
	if (is_previous_boot(guest_vm, found)) {
		ks_error_set(&guest_vm->search.err, -ENOENT, KS_NO_OFFSET,
			     "its kernel has stopped, and no other was found");
		return;
	}
	ks_guest_free(KS_TAKE(guest_vm->previous));
	guest_vm->guest = KS_TAKE(found);
	guest_vm->log = ks_guest_log_new(guest_vm->guest, given_symbols(guest_vm));
	guest_vm->solver = (struct ks_solver){ .code = guest_vm->guest->code };
	guest_vm->state_was_told = false;
	guest_vm->refreshed_ns = 0;
	memset(&guest_vm->clock, 0, sizeof(guest_vm->clock));
	if (guest_vm->tools->wants_tasks)
		start_capturing(guest_vm);
	ks_warn(ks_recorder_notes(guest_vm->tools->recorder),
		"reading guest memory for names%s; --no-guest-memory turns that off",
		ks_recorder_options(guest_vm->tools->recorder)->call_chains ? " and stacks" : "");
}

static void tell_state(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out)
{
	struct ks_notes *notes = ks_recorder_notes(guest_vm->tools->recorder);
	struct ks_guest_state_chunk state = { guest_vm->pid, KS_GUEST_SIGHT_ADDRESSES, "",
					      guest_vm->search.err.msg };
	bool wants_tasks = guest_vm->tools->wants_tasks;

	guest_vm->state_was_told = true;
	if (guest_vm->guest) {
		state.release = guest_vm->guest->kernel->release;
		state.obstacle = wants_tasks ? start_capturing(guest_vm) ?: "" : "";
		state.sight = guest_vm->is_captured ? KS_GUEST_SIGHT_FULL : KS_GUEST_SIGHT_SYMBOLS;
		ks_detail(notes, "VM %s runs Linux %s", out->vm->name, state.release);
	} else {
		bool is_news = wants_tasks && guest_vm->search.err.code != -ECANCELED &&
			       given_symbols(guest_vm) == KS_GIVEN_NOTHING;

		ks_notes_add(notes, is_news ? KS_NOTE_WARNING : KS_NOTE_DETAIL,
			     "no names come from the memory of VM %s: %s", out->vm->name,
			     state.obstacle);
	}

	size_t start = ks_chunk_begin(out->names, KS_CHUNK_GUEST_STATE, out->id, out->time_ns);

	ks_guest_state_chunk_put(out->names, &state);
	ks_encode_end(out->names, start, NULL);
}

/* A reboot leaves the old kernel in RAM, so it shows only in that kernel's clock. */
static bool has_rebooted(struct ks_guest_vm *guest_vm)
{
	__auto_type clock = &guest_vm->clock;
	uint64_t count = ks_guest_kernel_ticks(guest_vm->guest->kernel);

	if (count && count < clock->count)
		return true;
	if (count > clock->count) {
		*clock = (__typeof__(*clock)){ .count = count, .changed_ns = now_ns() };
		return false;
	}
	if (!clock->count)
		return false;
	clock->rounds_with_strangers += clock->saw_stranger;
	clock->saw_stranger = false;
	return clock->rounds_with_strangers >= GONE_ROUNDS &&
	       now_ns() - clock->changed_ns >= GONE_NS;
}

static void refresh(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out)
{
	uint64_t began_ns = now_ns();

	ks_guest_code_refresh(guest_vm->guest->code);
	if (guest_vm->is_captured)
		start_capturing(guest_vm);
	KS_MAP_FOR_EACH(slot, &guest_vm->unnamed)
		ks_guest_log_address(guest_vm->log, slot->key, out);
	ks_map_fini(&guest_vm->unnamed);
	guest_vm->refreshed_ns = now_ns();
	guest_vm->refresh_cost_ns = guest_vm->refreshed_ns - began_ns;
}

void ks_guest_vm_begin_round(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out)
{
	struct ks_recorder *recorder = guest_vm->tools->recorder;
	__auto_type search = &guest_vm->search;

	if (guest_vm->guest && has_rebooted(guest_vm)) {
		let_go(guest_vm);
		guest_vm->has_rebooted = true;
		search->first_ns = search->next_ns = now_ns();
		ks_recorder_vm_rebooted(recorder,
					ks_vms_find(ks_recorder_vms(recorder), guest_vm->pid),
					out->time_ns, out->names);
		ks_detail(ks_recorder_notes(recorder), "VM %s has rebooted", out->vm->name);
	}
	if (search->is_running && __atomic_load_n(&search->has_ended, __ATOMIC_ACQUIRE))
		join_search(guest_vm);
	if (search->is_running)
		return;
	ks_guest_vm_adopt(guest_vm);
	if (!guest_vm->state_was_told &&
	    (guest_vm->guest || (search->err.code && (search->next_ns == UINT64_MAX ||
						      now_ns() - search->first_ns > PATIENCE_NS))))
		tell_state(guest_vm, out);
	if (!guest_vm->guest) {
		start_search(guest_vm);
		return;
	}

	uint64_t rest_ns = guest_vm->unnamed.len ? EAGER_REFRESH_NS : REFRESH_NS;

	guest_vm->solver.read_bytes = 0;
	ks_vspace_forget(&guest_vm->guest->kernel->space);
	if (now_ns() - guest_vm->refreshed_ns >=
	    KS_MAX(rest_ns, REST_FACTOR * guest_vm->refresh_cost_ns))
		refresh(guest_vm, out);
}

bool ks_guest_vm_see_address(struct ks_guest_vm *guest_vm, uint64_t gva,
			     const struct ks_guest_output *out)
{
	if (ks_is_kernel_gva(gva)) {
		if (guest_vm->log && ks_guest_log_address(guest_vm->log, gva, out))
			return true;
		guest_vm->search.saw_linux |= ks_guest_may_be_linux(gva);
		if (guest_vm->unnamed.len < MAX_UNNAMED)
			ks_map_put(&guest_vm->unnamed, gva, guest_vm);
	}
	guest_vm->clock.saw_stranger = true;
	return guest_vm->guest && guest_vm->clock.rounds_with_strangers < GONE_ROUNDS / 2;
}

void ks_guest_vm_end_round(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out)
{
	if (guest_vm->log)
		ks_guest_log_flush(guest_vm->log, out);
}

void ks_guest_vm_finish(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out)
{
	join_search(guest_vm);
	ks_guest_vm_adopt(guest_vm);
	if (!guest_vm->guest && is_worth_a_search(guest_vm) &&
	    guest_vm->search.next_ns != UINT64_MAX && !out->vm->ended) {
		ks_guest_vm_search(guest_vm, !guest_vm->search.saw_linux);
		ks_guest_vm_adopt(guest_vm);
	}
	if (!guest_vm->state_was_told && (guest_vm->guest || guest_vm->search.err.code))
		tell_state(guest_vm, out);
	if (guest_vm->guest && guest_vm->unnamed.len)
		refresh(guest_vm, out);
	if (guest_vm->samples_without_task)
		ks_notes_add(ks_recorder_notes(guest_vm->tools->recorder),
			     20 * guest_vm->samples_without_task > guest_vm->samples
				     ? KS_NOTE_WARNING
				     : KS_NOTE_DETAIL,
			     "%" PRIu64 " of %" PRIu64
			     " samples of VM %s have no task or stack, which BPF "
			     "could not take at that moment",
			     guest_vm->samples_without_task, guest_vm->samples, out->vm->name);
	guest_vm->samples = guest_vm->samples_without_task = 0;
	ks_guest_vm_end_round(guest_vm, out);
}
