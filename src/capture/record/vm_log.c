#include "capture/record/vm_log.h"

#include "base/text.h"
#include "capture/host/process.h"
#include "capture/record/tenant_filter.h"
#include "perfdata/chunks/chunk.h"

/* Threads that have ended stay in the table until it is emptied at this size. */
#define MAX_KNOWN_THREADS 65536

/* What the samples of one event reveal about vCPUs. */
struct event_info {
	bool is_kvm;	   /* one of KVM's tracepoints */
	bool runs_on_vcpu; /* KVM's entry or exit */
	struct ks_field vcpu_id;
	bool is_filtered;  /* the samples of tasks that are not chosen are dropped */
	bool is_in_cgroup; /* its samples are of the target's cgroups alone */
	bool saw_vcpu;	   /* of a chosen VM */
};

/* A vCPU thread's first sample. */
struct first_sample {
	int32_t pid, tid, vcpu;
	uint64_t time_ns;
};

/* The creation of a process in this round. */
struct fork_record {
	uint64_t time_ns;
	int32_t pid, parent_pid;
	bool inherits_events;
};

struct ks_vm_log {
	struct ks_vms *vms;
	const struct ks_target *target;
	const struct ks_attrs *attrs;
	struct event_info *events; /* by event */

	/* Maps a vCPU thread to its first sample in this round, and in later rounds to the log. */
	struct ks_map threads;
	KS_VEC(struct first_sample *) first_samples;
	struct ks_map chosen_threads, chosen_processes; /* and those that they have started */
	KS_VEC(struct fork_record) forks;
	struct ks_map revisions; /* by a VM's serial: its revision when it was last written */
	struct ks_ints new_vms;
	struct ks_ints newcomers; /* processes that this round's samples show in the cgroups */
	bool traces_scheduler;	  /* the scheduler is followed on the whole host */
	uint64_t time_ns;
	uint64_t unseen_ns; /* becomes the time with the next round, if it is later */
	bool saw_vm;
	struct ks_strings unseen_names; /* of the awaited VMs */
	bool in_pid_namespace, saw_outsiders;
};

static struct event_info info_of(const struct ks_tracepoint *tracepoint)
{
	static const char *const names[] = {
		"kvm_entry",	   "kvm_exit",	     "kvm_enter",
		"kvm_guest_enter", "kvm_guest_exit", "kvm_s390_sie_enter",
	};

	if (!tracepoint || !ks_starts_with(tracepoint->system, "kvm"))
		return (struct event_info){ 0 };
	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		if (!strcmp(tracepoint->name, names[i]))
			return (struct event_info){ .is_kvm = true,
						    .runs_on_vcpu = true,
						    .vcpu_id = ks_tracepoint_field(tracepoint,
										   "vcpu_id") };
	return (struct event_info){ .is_kvm = true };
}

struct ks_vm_log *ks_vm_log_new(struct ks_vms *vms, const struct ks_target *target,
				const struct ks_event_list *events, const struct ks_header *header)
{
	struct ks_vm_log *log = KS_NEW(struct ks_vm_log);

	log->vms = vms;
	log->target = target;
	log->attrs = &header->attrs;
	log->events = ks_calloc(log->attrs->list.len, sizeof(*log->events));
	KS_VEC_FOR_EACH(attr, &log->attrs->list)
		log->events[(*attr)->index] = info_of((*attr)->tracepoint);
	for (size_t i = 0; i < events->specs.len; i++) {
		bool whole_host = events->specs.items[i].whole_host;

		log->events[i].is_in_cgroup = target->cgroup && !whole_host;
		log->events[i].is_filtered = target->is_filtered && !whole_host && !target->cgroup;
		log->traces_scheduler |= whole_host;
	}
	KS_VEC_FOR_EACH(tid, &target->tids)
		ks_map_put(&log->chosen_threads, (uint32_t)*tid, log);
	KS_VEC_FOR_EACH(pid, &target->pids)
		ks_map_put(&log->chosen_processes, (uint32_t)*pid, log);
	KS_VEC_FOR_EACH(pid, &target->cgroup_pids)
		ks_map_put(&log->chosen_processes, (uint32_t)*pid, log);
	KS_VEC_FOR_EACH(name, &target->awaited_vms)
		KS_VEC_PUSH(&log->unseen_names, *name);
	log->in_pid_namespace = !ks_sees_host_pids();
	return log;
}

void ks_vm_log_free(struct ks_vm_log *log)
{
	if (!log)
		return;
	ks_map_fini(&log->threads);
	ks_map_fini(&log->revisions);
	ks_map_fini(&log->chosen_threads);
	ks_map_fini(&log->chosen_processes);
	ks_strings_fini(&log->unseen_names);
	ks_ints_fini(&log->new_vms);
	ks_ints_fini(&log->newcomers);
	free(log->forks.items);
	free(log->first_samples.items);
	free(log->events);
	free(log);
}

bool ks_vm_log_covers(const struct ks_vm_log *log, const struct ks_vm *vm)
{
	if (ks_target_is_system_wide(log->target) && !log->target->cgroup)
		return ks_vm_is_chosen(vm, &log->target->pids, &log->target->awaited_vms);
	return ks_map_get(&log->chosen_processes, (uint32_t)vm->pid);
}

bool ks_vm_log_covers_process(const struct ks_vm_log *log, int32_t pid)
{
	const struct ks_vm *vm = ks_vms_find(log->vms, pid);

	if (log->target->awaited_vms.len)
		return vm && ks_vm_log_covers(log, vm);
	return (ks_target_is_system_wide(log->target) && !log->target->cgroup) ||
	       ks_map_get(&log->chosen_processes, (uint32_t)pid);
}

const struct ks_ints *ks_vm_log_new_vms(const struct ks_vm_log *log)
{
	return &log->new_vms;
}

void ks_vm_log_pass_time(struct ks_vm_log *log, uint64_t time_ns)
{
	log->unseen_ns = time_ns;
}

uint64_t ks_vm_log_time_ns(const struct ks_vm_log *log)
{
	return log->time_ns;
}

struct ks_vm_activity ks_vm_log_activity(const struct ks_vm_log *log)
{
	struct ks_vm_activity activity = { .any_vm = log->saw_vm };

	KS_VEC_FOR_EACH(attr, &log->attrs->list) {
		const struct event_info *info = &log->events[(*attr)->index];

		activity.any_vm |= info->saw_vcpu;
		activity.any_exit |= info->saw_vcpu && info->runs_on_vcpu;
		activity.any_guest_sample |= info->saw_vcpu && !(*attr)->tracepoint;
	}
	return activity;
}

static uint64_t chunk_id(const struct ks_vm_log *log)
{
	return log->attrs->list.items[0]->ids.items[0];
}

static void put_vm(const struct ks_vm_log *log, const struct ks_vm *vm, uint64_t time_ns,
		   struct ks_buf *out)
{
	/* A VM that is in the recording only as a culprit needs no more than its name. */
	bool is_covered = ks_vm_log_covers(log, vm);

	ks_vm_chunk_encode(out, chunk_id(log), time_ns,
			   &(struct ks_vm_chunk){ .pid = vm->pid,
						  .boot = vm->boot,
						  .start_time_ns = vm->start_time_ns,
						  .name = vm->is_named ? vm->name : "",
						  .vmm = vm->start_time_ns ? vm->vmm : "",
						  .uuid = is_covered ? vm->aliases.uuid : "",
						  .id = is_covered ? vm->aliases.id : "" });
}

/* A guessed thread is not written: a reader makes the same guess, and marks it as one. */
static void put_vcpu(const struct ks_vm_log *log, const struct ks_vm *vm,
		     const struct ks_vm_vcpu *vcpu, uint64_t time_ns, struct ks_buf *out)
{
	if (!vcpu || !vcpu->tid_is_certain)
		return;
	ks_vcpu_chunk_encode(out, chunk_id(log), time_ns,
			     &(struct ks_vcpu_chunk){ vm->pid, vcpu->tid, vcpu->id });
}

void ks_vm_log_put(struct ks_vm_log *log, const struct ks_vm *vm, uint64_t time_ns,
		   struct ks_buf *out)
{
	put_vm(log, vm, time_ns, out);
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		put_vcpu(log, vm, vcpu, time_ns, out);
}

static KS_NOINLINE void add_thread(struct ks_vm_log *log, const struct ks_attr *attr,
				   struct ks_span record)
{
	const struct ks_field *vcpu_id = &log->events[attr->index].vcpu_id;
	struct ks_event ev;

	if (ks_event_decode(&ev, record, attr, false, NULL) || ev.pid <= 0)
		return;

	struct first_sample *first = KS_NEW(struct first_sample);

	*first = (struct first_sample){ ev.pid, ev.tid, -1, ev.time_ns };
	if (vcpu_id->size)
		first->vcpu = (int32_t)ks_field_u64(vcpu_id, ev.sample.raw);
	KS_VEC_PUSH(&log->first_samples, first);
	ks_map_put(&log->threads, (uint32_t)ev.tid, first);
	if (!ks_vms_find(log->vms, ev.pid))
		ks_vms_look_up(log->vms, ev.pid);
}

static void scan_vcpu_sample(struct ks_vm_log *log, const struct ks_attr *attr,
			     struct ks_span record, uint64_t time_ns)
{
	void *known =
		ks_map_get(&log->threads, ks_load_u32(record.data + attr->sample.tid + 4, false));
	struct first_sample *first = known;

	if (KS_UNLIKELY(!known))
		add_thread(log, attr, record);
	else if (KS_UNLIKELY(known != log))
		first->time_ns = KS_MIN(first->time_ns, time_ns);
}

static void apply_fork(struct ks_vm_log *log, const struct fork_record *forked)
{
	if (ks_map_get(&log->chosen_processes, (uint32_t)forked->parent_pid) ||
	    forked->inherits_events)
		ks_map_put(&log->chosen_processes, (uint32_t)forked->pid, log);
	else
		ks_map_remove(&log->chosen_processes, (uint32_t)forked->pid);
}

KS_DEFINE_ORDER(compare_forks, struct fork_record, time_ns)

/* Rings are read one by one, so a child's fork may have been seen before its parent's. */
static void reapply_forks(struct ks_vm_log *log)
{
	KS_VEC_SORT(&log->forks, compare_forks);
	KS_VEC_FOR_EACH(forked, &log->forks)
		apply_fork(log, forked);
	log->forks.len = 0;
}

/* A reader forgets what it knew of a thread whose id is used again. */
static void scan_fork(struct ks_vm_log *log, const struct ks_attr *attr, struct ks_span record)
{
	struct ks_event ev;

	/* A FORK record with no time only describes a task that was there before. */
	if (ks_event_decode(&ev, record, attr, false, NULL) || !ev.time_ns)
		return;
	if (ks_map_get(&log->threads, (uint32_t)ev.task.tid) == log)
		ks_map_remove(&log->threads, (uint32_t)ev.task.tid);
	if (ev.task.pid == ev.task.tid && log->target->follows_children) {
		struct fork_record forked = { ev.time_ns, ev.task.pid, ev.task.parent_pid,
					      attr->perf.inherit };

		KS_VEC_PUSH(&log->forks, forked);
		apply_fork(log, &forked);
	}
}

static bool is_chosen(const struct ks_vm_log *log, const uint8_t *ids)
{
	uint32_t pid = ks_load_u32(ids, false), tid = ks_load_u32(ids + 4, false);

	if (log->target->awaited_vms.len || log->target->follows_children)
		return ks_vm_log_covers_process(log, (int32_t)pid);
	return ks_map_get(&log->chosen_threads, tid);
}

static void note_newcomer(struct ks_vm_log *log, const uint8_t *ids)
{
	int32_t pid = (int32_t)ks_load_u32(ids, false);

	if (pid > 0 && !ks_map_get(&log->chosen_processes, (uint32_t)pid) &&
	    !ks_ints_contain(&log->newcomers, pid))
		KS_VEC_PUSH(&log->newcomers, pid);
}

/* No record tells that a process has joined a cgroup, so its first sample there does. */
static void adopt_newcomers(struct ks_vm_log *log)
{
	KS_VEC_FOR_EACH(pid, &log->newcomers) {
		ks_map_put(&log->chosen_processes, (uint32_t)*pid, log);
		KS_VEC_PUSH(&log->new_vms, *pid);
	}
	log->newcomers.len = 0;
}

static bool scan_sample(struct ks_vm_log *log, const struct ks_attr *attr, struct ks_span record,
			uint64_t time_ns)
{
	unsigned int cpumode = ks_load_u16(record.data + 4, false) & PERF_RECORD_MISC_CPUMODE_MASK;
	struct event_info *info = &log->events[attr->index];
	bool on_vcpu = info->runs_on_vcpu || cpumode >= PERF_RECORD_MISC_GUEST_KERNEL;

	/* Tasks outside our pid namespace are all thread 0, so their exits cannot be paired. */
	if (KS_UNLIKELY(log->in_pid_namespace) && (on_vcpu || info->is_kvm) &&
	    !ks_load_u32(record.data + attr->sample.tid, false)) {
		log->saw_outsiders |= on_vcpu;
		return false;
	}
	if (on_vcpu)
		scan_vcpu_sample(log, attr, record, time_ns);
	if (info->is_in_cgroup)
		note_newcomer(log, record.data + attr->sample.tid);
	if (info->is_filtered && !is_chosen(log, record.data + attr->sample.tid))
		return false;
	info->saw_vcpu |= on_vcpu;
	return true;
}

/* Returns false if the record is to be dropped. */
static bool scan_record(void *context, struct ks_span record)
{
	struct ks_vm_log *log = context;
	uint32_t type = ks_load_u32(record.data, false);
	bool is_sample = type == PERF_RECORD_SAMPLE;
	const struct ks_attr *attr =
		ks_attrs_of_record(log->attrs, is_sample, record.data, record.len, false);

	if (!attr || type >= KS_RECORD_ATTR)
		return true;

	size_t time_at = is_sample ? attr->sample.time : record.len - attr->trailer.time;
	uint64_t time_ns = ks_load_u64(record.data + time_at, false);

	log->time_ns = KS_MAX(log->time_ns, time_ns);
	if (type == PERF_RECORD_FORK)
		scan_fork(log, attr, record);
	return !is_sample || scan_sample(log, attr, record, time_ns);
}

/* Any VM may take time from a chosen one, but only the scheduler's events can show that. */
static bool may_name(const struct ks_vm_log *log, const struct ks_vm *vm)
{
	return log->traces_scheduler || ks_vm_log_covers(log, vm);
}

static void describe_new_vcpu(struct ks_vm_log *log, const struct first_sample *first,
			      struct ks_map *probed, struct ks_buf *out)
{
	struct ks_vm *vm = ks_vms_find(log->vms, first->pid);
	const struct ks_vm_vcpu *vcpu = ks_vm_vcpu_of_thread(vm, first->tid);

	if (first->vcpu >= 0) {
		ks_vm_set_vcpu(vm, first->vcpu, first->tid, true);
	} else if (!(vcpu && vcpu->tid_is_certain) && !ks_map_get(probed, (uint32_t)vm->pid)) {
		vm = ks_vms_look_up(log->vms, first->pid);
		ks_map_put(probed, (uint32_t)vm->pid, vm);
	}
	if (log->target->is_filtered && !may_name(log, vm))
		return;
	put_vm(log, vm, first->time_ns - 1, out);
	put_vcpu(log, vm, ks_vm_vcpu_of_thread(vm, first->tid), first->time_ns - 1, out);
}

static void mark_names_seen(struct ks_strings *unseen, const struct ks_vm *vm)
{
	for (size_t i = unseen->len; i--;)
		if (ks_vm_has_name(vm, unseen->items[i]))
			unseen->items[i] = unseen->items[--unseen->len];
}

static void adopt_awaited_vm(struct ks_vm_log *log, const struct ks_vm *vm)
{
	if (!log->target->awaited_vms.len || vm->ended || !ks_vm_log_covers(log, vm) ||
	    ks_map_get(&log->chosen_processes, (uint32_t)vm->pid))
		return;
	ks_map_put(&log->chosen_processes, (uint32_t)vm->pid, log);
	KS_VEC_PUSH(&log->new_vms, vm->pid);
}

static void forget_freed_vms(struct ks_vm_log *log)
{
	struct ks_map present = { 0 };

	KS_VEC_FOR_EACH(vm, &log->vms->list) {
		void *revision = ks_map_get(&log->revisions, (*vm)->serial);

		if (revision)
			ks_map_put(&present, (*vm)->serial, revision);
	}
	ks_map_fini(&log->revisions);
	log->revisions = present;
}

static void describe_changes(struct ks_vm_log *log, struct ks_buf *out)
{
	if (log->revisions.len > log->vms->list.len)
		forget_freed_vms(log);
	KS_VEC_FOR_EACH(entry, &log->vms->list) {
		const struct ks_vm *vm = *entry;
		uintptr_t written = (uintptr_t)ks_map_get(&log->revisions, vm->serial);

		log->saw_vm = log->saw_vm || ks_vm_log_covers(log, vm);
		mark_names_seen(&log->unseen_names, vm);
		adopt_awaited_vm(log, vm);
		if (!may_name(log, vm))
			continue;
		/* A VM may start and end between two rounds, and leave only its name. */
		if (vm->ended ? written || !vm->start_time_ns : written == vm->revision)
			continue;
		ks_vm_log_put(log, vm, log->time_ns, out);
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds a number */
		ks_map_put(&log->revisions, vm->serial, (void *)(uintptr_t)vm->revision);
	}
}

static bool covers_process(const void *log, int32_t pid)
{
	return ks_vm_log_covers_process(log, pid);
}

static void drop_other_tenants(const struct ks_vm_log *log, struct ks_buf *records)
{
	struct ks_tenant_filter filter = { log->attrs, log->traces_scheduler, covers_process, log };

	if (log->target->is_filtered ||
	    (log->traces_scheduler && !ks_target_is_system_wide(log->target)))
		ks_tenant_filter_apply(&filter, records);
}

void ks_vm_log_round(struct ks_vm_log *log, struct ks_buf *records)
{
	KS_SCOPED(ks_map) probed = { 0 };

	if (log->threads.len > MAX_KNOWN_THREADS)
		ks_map_fini(&log->threads);
	log->new_vms.len = 0;
	log->time_ns = KS_MAX(log->time_ns, log->unseen_ns);
	ks_filter_records(records, scan_record, log);
	reapply_forks(log);
	adopt_newcomers(log);
	KS_VEC_FOR_EACH(first, &log->first_samples) {
		describe_new_vcpu(log, *first, &probed, records);
		ks_map_put(&log->threads, (uint32_t)(*first)->tid, log);
		free(*first);
	}
	log->first_samples.len = 0;
	describe_changes(log, records);
	drop_other_tenants(log, records);
}

void ks_vm_log_describe_again(struct ks_vm_log *log, struct ks_buf *records)
{
	ks_map_fini(&log->threads);
	KS_VEC_FOR_EACH(vm, &log->vms->list)
		if (ks_map_get(&log->revisions, (*vm)->serial))
			ks_vm_log_put(log, *vm, 0, records);
	drop_other_tenants(log, records);
}

void ks_vm_log_note_gaps(const struct ks_vm_log *log, struct ks_notes *notes)
{
	/* With no VM at all, the caller has more to say. */
	if (!ks_vm_log_activity(log).any_vm)
		return;
	if (log->saw_outsiders)
		ks_warn(notes, "VMs outside this pid namespace cannot be told apart, and were left "
			       "out; run in the host's, as with `docker run --pid=host`");
	KS_VEC_FOR_EACH(name, &log->unseen_names)
		ks_warn(notes, "no VM named '%s' ran; `kvmscope list` shows the names", *name);
}
