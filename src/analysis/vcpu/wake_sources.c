#include "analysis/vcpu/wake_sources.h"

#include "analysis/vcpu/vmm_threads.h"

/* A tracepoint's common_flags in a hard interrupt, and while a soft one is served. */
#define IN_INTERRUPT (0x08 | 0x10)
#define PORT_WRITE 1

static struct ks_tracked_task *known_task(const struct ks_vcpu_tracker *tracker, int32_t tid)
{
	return tid > 0 ? ks_map_get(&tracker->tasks, (uint32_t)tid) : NULL;
}

static struct ks_waker waker_of(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
				const struct ks_event *ev)
{
	if (ev->tid <= 0 || ks_field_u64(&event->flags, ev->sample.raw) & IN_INTERRUPT)
		return (struct ks_waker){ .kind = KS_WAKER_INTERRUPT };

	struct ks_tracked_task *task = ks_tracker_task(tracker, ev->tid);

	if (task->vcpu)
		return (struct ks_waker){ ev->tid, task->base.id.pid,
					  task->vcpu->state.place == KS_PLACE_VMM ? KS_WAKER_THREAD
										  : KS_WAKER_KVM };
	task->base.id.pid = ev->pid;
	return (struct ks_waker){
		ev->tid, ks_tracker_thread(tracker, task) ? task->base.thread_account->vm_pid : 0,
		ks_waker_kind_of_name(task->base.id.comm)
	};
}

/* ---- Doorbells ---- */

static struct ks_doorbells *doorbells_of(const struct ks_vcpu_tracker *tracker, int32_t pid)
{
	return ks_map_get(&tracker->doorbells, (uint32_t)pid);
}

static uint64_t idle_so_far_ns(const struct ks_vcpu_tracker *tracker,
			       const struct ks_tracked_vcpu *vcpu)
{
	return vcpu->idle_ns + ks_uncharged_idle_ns(&vcpu->state, tracker->ledger.from_ns,
						    KS_MIN(tracker->now_ns, tracker->ledger.to_ns));
}

static void ring(struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu, uint64_t address)
{
	const struct ks_host_task *id = &vcpu->task->base.id;
	struct ks_doorbells *bells = doorbells_of(tracker, id->pid);

	if (vcpu->wakes.woke_vhost || vcpu->wakes.doorbell || !ks_may_be_doorbell(address))
		return;
	if (!bells)
		ks_map_put(&tracker->doorbells, (uint32_t)id->pid,
			   bells = KS_NEW(struct ks_doorbells));

	uint32_t place = ks_doorbells_place(bells, address, id->tid);

	bells->slots[place] =
		ks_doorbell_new(address, id->tid, vcpu->idle_ns, vcpu->io_ns, tracker->now_ns);
	vcpu->wakes.doorbell = (uint8_t)(place + 1);
}

static void cancel(const struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu)
{
	struct ks_doorbells *bells =
		vcpu->wakes.doorbell ? doorbells_of(tracker, vcpu->task->base.id.pid) : NULL;

	if (bells)
		ks_doorbells_cancel(bells, &vcpu->wakes);
}

static void answer(const struct ks_vcpu_tracker *tracker, struct ks_doorbells *bells, int32_t place)
{
	if (place < 0)
		return;

	struct ks_doorbell *bell = &bells->slots[place];
	const struct ks_tracked_task *task = known_task(tracker, bell->tid);

	bell->is_open = false;
	if (task && task->vcpu && bell->rung_ns > tracker->gap_ns)
		ks_doorbell_credit(bell, idle_so_far_ns(tracker, task->vcpu), &task->vcpu->io_ns);
}

void ks_tracker_settle_io(struct ks_tracked_vcpu *vcpu)
{
	struct ks_vcpu_counts *counts = &vcpu->task->base.account->counts;
	uint64_t time_ns = KS_MIN(vcpu->io_ns - vcpu->booked_io_ns,
				  counts->part_ns[KS_PART_IDLE] - counts->idle_io_ns);

	counts->idle_io_ns += time_ns;
	vcpu->booked_io_ns += time_ns;
}

void ks_tracker_sweep_doorbells(struct ks_vcpu_tracker *tracker)
{
	KS_SCOPED(ks_map) unused = tracker->doorbells;

	tracker->doorbells = (struct ks_map){ 0 };
	KS_VEC_FOR_EACH(vcpu, &tracker->vcpus) {
		uint32_t pid = (uint32_t)(*vcpu)->task->base.id.pid;
		struct ks_doorbells *bells = ks_map_remove(&unused, pid);

		if (bells)
			ks_map_put(&tracker->doorbells, pid, bells);
	}
	KS_MAP_FOR_EACH(slot, &unused)
		free(slot->value);
}

/* ---- Interrupts and wake-ups ---- */

static void count_interrupt(const struct ks_vcpu_tracker *tracker, int32_t tid)
{
	const struct ks_tracked_task *task = known_task(tracker, tid);

	if (task && task->thread)
		task->base.thread_account->thread.interrupts += ks_tracker_is_in_window(tracker);
}

void ks_tracker_on_raise(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			 const struct ks_event *ev)
{
	const struct ks_field *level = &event->fields[KS_RAISED_LEVEL];

	if (level->size && !ks_field_u64(level, ev->sample.raw))
		return;

	struct ks_waker waker = waker_of(tracker, event, ev);
	struct ks_wake_cpu *cpu = &tracker->ledger.cpus.items[ev->cpu].wakes;
	struct ks_waker origin = ks_waker_origin(cpu, &waker);
	struct ks_doorbells *bells = doorbells_of(tracker, origin.vm_pid);

	cpu->raiser_tid = waker.tid;
	cpu->raised_ns = tracker->now_ns;
	cpu->was_matched = origin.vm_pid;
	cpu->doorbell =
		bells && origin.kind == KS_WAKER_THREAD ? ks_doorbells_latest(bells, 0) : -1;
	answer(tracker, bells, cpu->doorbell);
	count_interrupt(tracker, origin.tid);
}

static void wake_vcpu(struct ks_vcpu_tracker *tracker, const struct ks_wake_cpu *cpu,
		      const struct ks_waker *waker, struct ks_tracked_vcpu *vcpu)
{
	const struct ks_host_task *id = &vcpu->task->base.id;

	vcpu->wakes.source = ks_wake_source_of(cpu, waker, id->pid, tracker->now_ns);
	/* Without these, a timer cannot be told from an interrupt that follows an MSI. */
	if (waker->kind == KS_WAKER_INTERRUPT && !tracker->events.has[KS_ON_TIMER_END])
		vcpu->wakes.source = KS_WOKEN_BY_UNKNOWN;
	if (vcpu->wakes.source != KS_WOKEN_BY_DEVICE)
		return;

	struct ks_waker origin = ks_waker_origin(cpu, waker);
	const struct ks_tracked_task *task = known_task(tracker, origin.tid);
	struct ks_doorbells *bells = doorbells_of(tracker, id->pid);
	bool was_matched = ks_wake_cpu_has_raised(cpu, waker, tracker->now_ns) && cpu->was_matched;

	vcpu->waker = task ? task->base.id : (struct ks_host_task){ 0 };
	if (!ks_vcpu_may_have_halted(&vcpu->state))
		return;
	if (!was_matched)
		count_interrupt(tracker, origin.tid);
	if (!bells || origin.kind == KS_WAKER_VHOST)
		return;

	int32_t own = ks_doorbells_latest(bells, id->tid);

	if (!was_matched || ks_doorbells_rematch(bells, cpu, id->tid, own))
		answer(tracker, bells, own < 0 ? ks_doorbells_latest(bells, 0) : own);
}

static void kick_thread(const struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu,
			const struct ks_tracked_task *task)
{
	task->base.thread_account->thread.kicks += ks_tracker_is_in_window(tracker);
	if (ks_waker_kind_of_name(task->base.id.comm) == KS_WAKER_VHOST) {
		vcpu->wakes.woke_vhost = true;
		cancel(tracker, vcpu);
	}
}

void ks_tracker_on_waking(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			  const struct ks_event *ev)
{
	int32_t tid = (int32_t)ks_field_u64(&event->fields[KS_QUEUED_TID], ev->sample.raw);
	struct ks_waker waker = waker_of(tracker, event, ev);
	struct ks_tracked_task *task = ks_tracker_task(tracker, tid);
	struct ks_wake_cpu *cpu = &tracker->ledger.cpus.items[ev->cpu].wakes;

	if (task->vcpu)
		wake_vcpu(tracker, cpu, &waker, task->vcpu);
	else if (!ks_tracker_thread(tracker, task))
		ks_wake_cpu_relay(cpu, &waker, tid);
	else if (waker.kind == KS_WAKER_KVM && waker.vm_pid == task->base.thread_account->vm_pid)
		kick_thread(tracker, known_task(tracker, waker.tid)->vcpu, task);
}

/* ---- The vCPU's own events ---- */

static bool is_write(const struct ks_vcpu_event *event, struct ks_span raw)
{
	const struct ks_field *access = &event->fields[KS_DEVICE_ACCESS];

	/* kvm_fast_mmio has no such field, and fires only for writes. */
	return !access->size || ks_field_u64(access, raw) ==
					(event->type == KS_ON_PORT ? PORT_WRITE : KS_MMIO_WRITE);
}

void ks_tracker_follow_wakes(struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu,
			     const struct ks_vcpu_event *event, struct ks_span raw)
{
	struct ks_vcpu_account *account = vcpu->task->base.account;
	uint64_t *woken_by = account->counts.woken_by;
	struct ks_wakes *wakes = &vcpu->wakes;

	if (event->type == KS_ON_ENTRY) {
		if (ks_wakes_count(wakes, wakes->ended_by, woken_by))
			ks_account_add_wakes(account, &vcpu->waker, 1);
		*wakes = (struct ks_wakes){ 0 };
	} else if (event->type == KS_ON_EXIT_TO_VMM) {
		ks_wakes_count(wakes, KS_WOKEN_BY_SIGNAL, woken_by);
		cancel(tracker, vcpu);
	} else if (event->type == KS_ON_HALT_END) {
		ks_wakes_end_halt(wakes,
				  ks_field_u64(&event->fields[KS_HALT_SLEPT], raw) &&
					  ks_tracker_is_in_window(tracker),
				  woken_by);
	} else if (event->type == KS_ON_PAGE_READY) {
		ks_wakes_get_page(wakes);
	} else if ((event->type == KS_ON_MMIO || event->type == KS_ON_PORT) &&
		   is_write(event, raw)) {
		ring(tracker, vcpu,
		     ks_field_u64(&event->fields[KS_DEVICE_ADDRESS], raw) |
			     (event->type == KS_ON_PORT ? KS_DEVICE_PORT : 0));
	}
}
