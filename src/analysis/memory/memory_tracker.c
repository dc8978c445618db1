#include "analysis/memory/memory_tracker.h"

#include "analysis/memory/arrivals.h"
#include "analysis/memory/memory_events.h"
#include "analysis/vcpu/vcpu_report.h"

struct tracker {
	struct ks_memory memory; /* first, for the users of the analysis */
	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_vcpu_tracker *budgets; /* NULL until it is linked */
	struct ks_vcpu_events events;
	struct ks_memory_fields fields;
	char *obstacle; /* what the setup points to */

	KS_VEC(struct ks_vm_memory *) vms;
	struct ks_map latest_vms;   /* by pid */
	struct ks_map stopping;	    /* by the tid of its migration: a VM that may be stopping */
	struct ks_map fault_totals; /* by tid: the first totals of a thread with no events yet */
	struct ks_host_paging_chunk host;
	uint64_t first_sample_ns,
		last_sample_ns; /* they may lie beyond the time that the user chose */
};

static struct ks_vm_memory *vm_of(struct tracker *tracker, int32_t pid)
{
	const struct ks_machine *machine =
		ks_map_get(&tracker->session->machines->by_pid, (uint32_t)pid);
	struct ks_vm_memory *vm = ks_map_get(&tracker->latest_vms, (uint32_t)pid);
	uint64_t start_time_ns = machine ? machine->start_time_ns : 0;

	if (!vm || (vm->start_time_ns && start_time_ns && vm->start_time_ns != start_time_ns)) {
		vm = KS_NEW(struct ks_vm_memory);
		vm->pid = pid;
		KS_VEC_PUSH(&tracker->vms, vm);
		ks_map_put(&tracker->latest_vms, (uint32_t)pid, vm);
	}
	vm->start_time_ns = start_time_ns ?: vm->start_time_ns;
	return vm;
}

static struct ks_vcpu_memory *vcpu_of(struct tracker *tracker,
				      const struct ks_vcpu_account *account)
{
	struct ks_vcpu_memory *vcpu = ks_map_get(&tracker->memory.vcpus, account->serial);

	if (KS_LIKELY(vcpu))
		return vcpu;

	KS_AUTO_FREE struct ks_vcpu_faults_chunk *totals =
		ks_map_remove(&tracker->fault_totals, (uint32_t)account->tid);

	vcpu = KS_NEW(struct ks_vcpu_memory);
	vcpu->account = account;
	vcpu->vm = vm_of(tracker, account->vm_pid);
	if (totals && totals->pid == account->vm_pid)
		vcpu->faults = *totals;
	KS_VEC_PUSH(&vcpu->vm->vcpus, vcpu);
	ks_map_put(&tracker->memory.vcpus, account->serial, vcpu);
	return vcpu;
}

/* ---- Chunks. Each is given whether it lies within the time that the user chose. ---- */

static void take_setup(struct tracker *tracker, struct ks_memory_setup_chunk setup)
{
	free(tracker->obstacle);
	setup.obstacle = tracker->obstacle = ks_strdup(setup.obstacle);
	tracker->memory.setup = setup;
}

/* The last faults of the chosen time get their causes from the first reading after it. */
static void take_faults(struct tracker *tracker, struct ks_vcpu_faults_chunk totals,
			uint64_t now_ns)
{
	struct ks_vcpu_view view = ks_vcpu_tracker_view(tracker->budgets, totals.tid);

	if (!view.account) {
		free(ks_map_remove(&tracker->fault_totals, (uint32_t)totals.tid));
		ks_map_put(&tracker->fault_totals, (uint32_t)totals.tid,
			   memcpy(KS_NEW(struct ks_vcpu_faults_chunk), &totals, sizeof(totals)));
		return;
	}

	struct ks_vcpu_memory *vcpu = vcpu_of(tracker, view.account);

	if (now_ns && now_ns >= tracker->filter->time.from_ns) {
		vcpu->batch.minor += ks_gain(totals.minor, vcpu->faults.minor);
		vcpu->batch.major += ks_gain(totals.major, vcpu->faults.major);
	}
	vcpu->faults = totals;
}

/* A reading covers the @span_ns before @now_ns. Returns how much of that the user chose, 0 to 1. */
static double chosen_part(const struct tracker *tracker, uint64_t now_ns, uint64_t span_ns)
{
	const __auto_type chosen = &tracker->filter->time;
	uint64_t start_ns = ks_gain(now_ns, span_ns);

	if (start_ns == now_ns)
		return now_ns && ks_filter_takes_time(tracker->filter, now_ns);
	return (double)ks_gain(KS_MIN(now_ns, chosen->to_ns ?: now_ns),
			       KS_MAX(start_ns, chosen->from_ns)) /
	       (double)(now_ns - start_ns);
}

static uint64_t scaled(uint64_t counter, double part)
{
	return counter == KS_NO_COUNTER || part >= 1 ? counter : (uint64_t)((double)counter * part);
}

static void take_advice(struct tracker *tracker, struct ks_vm_memory *vm, uint64_t now_ns)
{
	const struct ks_vm_advice_chunk *now = &vm->new_advice, *before = &vm->advice;
	uint64_t span_ns = ks_gain(now_ns, vm->read_ns ?: tracker->first_sample_ns);
	double part = vm->first.pid ? chosen_part(tracker, now_ns, span_ns) : 0;

	vm->discarded_bytes += scaled(ks_gain(now->discarded_bytes, before->discarded_bytes), part);
	if (tracker->memory.setup.knows_old_slots || now->pid)
		ks_vm_move_balloon(
			vm, KS_BALLOON_BY_HOST,
			scaled(ks_gain(now->inflated_bytes, before->inflated_bytes), part),
			scaled(ks_gain(now->deflated_bytes, before->deflated_bytes), part),
			scaled(span_ns, part));
	vm->advice = *now;
}

static void take_sizes(struct tracker *tracker, struct ks_vm_memory_chunk sizes, uint64_t now_ns,
		       bool counts)
{
	struct ks_vm_memory *vm = vm_of(tracker, sizes.pid);

	ks_arrival_read(vm, &sizes);
	/* A VM that starts during the recording has grown from nothing. */
	if (!vm->latest.pid && now_ns)
		vm->latest.pid = sizes.pid;
	ks_vm_settle_faults(vm, &sizes, &tracker->host, tracker->memory.setup.page_bytes ?: 1);
	take_advice(tracker, vm, now_ns);
	if ((counts || !now_ns) && *sizes.full_cgroup) {
		free(vm->full_cgroup);
		vm->full_cgroup = ks_strdup(sizes.full_cgroup);
	}
	sizes.full_cgroup = NULL;
	if (!vm->first.pid || now_ns < tracker->filter->time.from_ns)
		vm->first = vm->last = sizes;
	if (counts)
		vm->last = sizes;
	vm->latest = sizes;
	vm->read_ns = now_ns;
	vm->host_totals = tracker->host;
}

static void take_pressure(struct tracker *tracker, struct ks_guest_pressure_chunk more,
			  uint64_t now_ns)
{
	struct ks_vm_memory *vm = vm_of(tracker, more.pid);
	double part = chosen_part(tracker, now_ns, more.span_ns);
	uint64_t *const counters[] = { &more.span_ns,	     &more.stalled_ns, &more.scanned_pages,
				       &more.swap_ins,	     &more.oom_kills,  &more.inflated_bytes,
				       &more.deflated_bytes, &more.refaults };

	for (size_t i = 0; i < KS_ARRAY_LEN(counters); i++)
		*counters[i] = scaled(*counters[i], part);
	if (more.inflated_bytes != KS_NO_COUNTER && more.deflated_bytes != KS_NO_COUNTER)
		ks_vm_move_balloon(vm, KS_BALLOON_BY_GUEST, more.inflated_bytes,
				   more.deflated_bytes, more.span_ns);
	if (part > 0)
		ks_guest_pressure_add(&vm->pressure, &more);
}

/* Returns when the last of the VM's vCPUs returned to the VMM, or 0 unless all have. */
static uint64_t stopped_since_ns(const struct ks_vm_memory *vm)
{
	uint64_t since_ns = 0;

	KS_VEC_FOR_EACH(vcpu, &vm->vcpus) {
		if (!(*vcpu)->has_events || (*vcpu)->account->ended)
			continue;
		if (!(*vcpu)->exit.left_ns)
			return 0;
		since_ns = KS_MAX(since_ns, (*vcpu)->exit.left_ns);
	}
	return since_ns;
}

static void take_dirty_log(struct tracker *tracker, struct ks_dirty_log_chunk log, uint64_t now_ns,
			   bool counts)
{
	struct ks_vm_memory *vm = vm_of(tracker, log.pid);
	struct ks_migration *migration = ks_vm_migration(vm);

	if (!migration && log.action != KS_DIRTY_LOG_ENDS) {
		migration = KS_VEC_ADD(&vm->migrations);
		ks_migration_init(migration, now_ns,
				  log.action == KS_DIRTY_LOG_BEGINS ? log.tid : 0);
	}
	if (!migration)
		return;
	migration->logged_bytes = KS_MAX(migration->logged_bytes, log.logged_bytes);
	if (log.action == KS_DIRTY_LOG_ENDS) {
		migration->end_ns = now_ns ?: 1;
		if (ks_migration_is_stopping(migration))
			migration->stop.end_ns = migration->stop.slept_ns ?: now_ns;
	}
	/* Rings are also emptied by a thread of their own, and by each vCPU whose ring is full. */
	if (log.action == KS_DIRTY_RINGS_READ &&
	    (ks_vcpu_tracker_view(tracker->budgets, log.tid).account ||
	     (!migration->began_earlier && log.tid != migration->tid)))
		return;
	if (log.action != KS_DIRTY_LOG_READ && log.action != KS_DIRTY_RINGS_READ)
		return;
	ks_migration_read_log(migration, log.tid, now_ns, stopped_since_ns(vm));
	migration->chosen_log_reads += counts;
	if (ks_migration_is_stopping(migration))
		ks_map_put(&tracker->stopping, (uint32_t)migration->stop.tid, vm);
}

static void take_chunk(struct tracker *tracker, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	bool counts = ev->time_ns && ks_filter_takes_time(tracker->filter, ev->time_ns);
	union {
		int32_t pid; /* of those that have one */
		struct ks_memory_setup_chunk setup;
		struct ks_host_paging_chunk host;
		struct ks_vcpu_faults_chunk faults;
		struct ks_vm_advice_chunk advice;
		struct ks_vm_memory_chunk sizes;
		struct ks_dirty_log_chunk log;
		struct ks_guest_pressure_chunk pressure;
	} chunk;
	enum ks_chunk_kind kind = ev->chunk.kind;

	if (kind < KS_CHUNK_MEMORY_SETUP || kind > KS_CHUNK_GUEST_PRESSURE)
		return;
	memset(&chunk, 0, sizeof(chunk));
	ks_chunk_get(&body, kind, &chunk);
	if (body.failed || (kind > KS_CHUNK_HOST_PAGING && chunk.pid <= 0))
		ks_warn(tracker->session->notes,
			"a kvmscope record is malformed; faults may have the wrong causes");
	else if (kind == KS_CHUNK_MEMORY_SETUP)
		take_setup(tracker, chunk.setup);
	else if (kind == KS_CHUNK_HOST_PAGING)
		tracker->host = chunk.host;
	else if (kind == KS_CHUNK_VCPU_FAULTS)
		take_faults(tracker, chunk.faults, ev->time_ns);
	else if (kind == KS_CHUNK_VM_ADVICE)
		vm_of(tracker, chunk.pid)->new_advice = chunk.advice;
	else if (kind == KS_CHUNK_VM_MEMORY)
		take_sizes(tracker, chunk.sizes, ev->time_ns, counts);
	else if (kind == KS_CHUNK_DIRTY_LOG)
		take_dirty_log(tracker, chunk.log, ev->time_ns, counts);
	else
		take_pressure(tracker, chunk.pressure, ev->time_ns);
}

/* ---- The thread of a migration that is stopping ---- */

static struct ks_migration *stopping_migration(struct tracker *tracker, uint64_t tid)
{
	const struct ks_vm_memory *vm = ks_map_get(&tracker->stopping, (uint32_t)tid);
	struct ks_migration *migration = vm ? ks_vm_migration(vm) : NULL;

	if (migration && ks_migration_is_stopping(migration) && migration->stop.tid == (int32_t)tid)
		return migration;
	if (vm)
		ks_map_remove(&tracker->stopping, (uint32_t)tid);
	return NULL;
}

static void take_switch(struct tracker *tracker, const struct ks_field *fields,
			const struct ks_event *ev)
{
	struct ks_span raw = ev->sample.raw;
	struct ks_migration *migration =
		stopping_migration(tracker, ks_field_u64(&fields[KS_PREV_TID], raw));

	if (migration && ks_field_u64(&fields[KS_PREV_STATE], raw) & KS_SLEEP_STATES)
		migration->stop.slept_ns = ev->time_ns;
	migration = stopping_migration(tracker, ks_field_u64(&fields[KS_NEXT_TID], raw));
	if (migration)
		ks_migration_thread_wakes(migration, ev->time_ns);
}

static void take_thread_exit(struct tracker *tracker, const struct ks_event *ev)
{
	struct ks_migration *migration = stopping_migration(tracker, (uint32_t)ev->task.tid);

	if (migration)
		migration->stop.end_ns = KS_MAX(ev->time_ns, migration->stop.start_ns);
}

/* ---- The row in the table of analyses ---- */

static void on_event(void *context, const struct ks_event *ev)
{
	struct tracker *tracker = context;

	if (KS_UNLIKELY(!tracker->budgets))
		return;
	if (KS_UNLIKELY(ev->type == KS_RECORD_EVENT_UPDATE))
		take_chunk(tracker, ev);
	if (KS_UNLIKELY(ev->type == PERF_RECORD_EXIT))
		take_thread_exit(tracker, ev);
	if (ev->type != PERF_RECORD_SAMPLE || ev->attr->index >= tracker->events.by_attr.len)
		return;

	const struct ks_vcpu_event *event = &tracker->events.by_attr.items[ev->attr->index];

	tracker->first_sample_ns = tracker->first_sample_ns ?: ev->time_ns;
	tracker->last_sample_ns = ev->time_ns;
	if (event->type == KS_ON_SWITCH && tracker->stopping.len)
		take_switch(tracker, event->fields, ev);
	if (event->type < KS_ON_ENTRY || event->type > KS_ON_FAULT)
		return;

	struct ks_vcpu_view view = ks_vcpu_tracker_view(tracker->budgets, ev->tid);

	if (view.account)
		ks_vcpu_memory_take(vcpu_of(tracker, view.account), view.state, &tracker->fields,
				    event->type, ev,
				    ks_filter_takes_time(tracker->filter, ev->time_ns));
}

static void analysis_free(void *state)
{
	struct tracker *tracker = state;

	KS_VEC_FOR_EACH(vm, &tracker->vms)
		ks_vm_memory_free(*vm);
	KS_MAP_FOR_EACH(slot, &tracker->fault_totals)
		free(slot->value);
	free(tracker->vms.items);
	ks_map_fini(&tracker->fault_totals);
	ks_map_fini(&tracker->latest_vms);
	ks_map_fini(&tracker->stopping);
	ks_map_fini(&tracker->memory.vcpus);
	ks_vcpu_events_fini(&tracker->events);
	free(tracker->obstacle);
	free(tracker);
}

static int analysis_open(struct ks_session *session, const struct ks_filter *filter,
			 struct ks_observer *out, struct ks_error *err)
{
	struct tracker *tracker = KS_NEW(struct tracker);

	if (ks_vcpu_events_init(&tracker->events, session->header, err)) {
		analysis_free(tracker);
		return ks_error_prefix(err, "%s", ks_recording_name(session->recording));
	}
	tracker->session = session;
	tracker->filter = filter;
	tracker->memory.sees_faults = tracker->events.has[KS_ON_FAULT];
	ks_memory_fields_init(&tracker->fields, session->header, tracker->events.arch);
	*out = (struct ks_observer){ on_event, .context = tracker };
	return 0;
}

static void analysis_link(void *state, const struct ks_analysis_set *set)
{
	struct tracker *tracker = state;

	tracker->budgets = ks_analysis_state(set, &ks_vcpu_analysis);
	tracker->memory.budget = ks_vcpu_tracker_budget(tracker->budgets);
}

static void analysis_finish(void *state)
{
	struct tracker *tracker = state;
	const struct ks_budget *budget = tracker->memory.budget;

	if (!budget)
		return;
	KS_VEC_FOR_EACH(account, &budget->accounts)
		vcpu_of(tracker, *account);
	KS_VEC_FOR_EACH(vm, &tracker->vms) {
		struct ks_migration *migration = ks_vm_migration(*vm);

		if (migration && ks_migration_is_stopping(migration))
			ks_migration_finish(migration,
					    KS_MAX(budget->end_ns, tracker->last_sample_ns));
		KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus)
			ks_vcpu_memory_finish(*vcpu);
		ks_vm_settle_faults(*vm, NULL, &tracker->host, 1);
	}
	ks_arrivals_decide(tracker->vms.items, tracker->vms.len);
}

const struct ks_vm_memory *ks_memory_of_pid(const struct ks_memory *memory, int32_t pid)
{
	return ks_map_get(&((const struct tracker *)memory)->latest_vms, (uint32_t)pid);
}

const char *ks_memory_gap(const struct ks_memory *memory)
{
	if (!memory->sees_faults)
		return "the recording has no events for second-level faults";
	if (memory->setup.page_bytes && !memory->setup.watches_slots)
		return memory->setup.obstacle;
	if (memory->setup.page_bytes && !memory->setup.knows_old_slots)
		return "the host's KVM has no BTF, so the VM's memory slots are unknown";
	return "the recording has no counters of its memory; `kvmscope record --full` has them";
}

const struct ks_analysis ks_memory_analysis = {
	"memory",
	analysis_open,
	.free = analysis_free,
	.link = analysis_link,
	.finish = analysis_finish,
};
