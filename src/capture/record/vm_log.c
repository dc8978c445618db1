#include "capture/record/vm_log.h"

#include "base/text.h"
#include "capture/host/process.h"
#include "capture/record/sieve.h"
#include "perfdata/chunks/chunk.h"

/* Threads that have ended stay in the table, until it is emptied at this size. */
#define MAX_KNOWN_THREADS 65536

/* What the samples of one event tell of vCPUs. */
struct witness {
	bool is_kvms;	   /* it is one of KVM's tracepoints */
	bool runs_on_vcpu; /* it is KVM's entry or exit */
	struct ks_field vcpu_id;
	bool is_sifted;
	bool saw_vcpu; /* among the chosen */
};

/* A vCPU thread's first sample. */
struct debut {
	int32_t pid, tid, vcpu;
	uint64_t time_ns;
};

/* A process that the kernel told of this round. */
struct birth {
	uint64_t time_ns;
	int32_t pid, parent_pid;
	bool inherits_events;
};

struct ks_vm_log {
	struct ks_vms *vms;
	const struct ks_target *target;
	const struct ks_attrs *attrs;
	struct witness *witnesses; /* by event */

	struct ks_map threads; /* a debut of this round; or the log itself, once described */
	KS_VEC(struct debut *) debuts;
	struct ks_map chosen_threads, chosen_processes; /* with those that they have started */
	KS_VEC(struct birth) births;
	struct ks_ints newcomers;
	bool names_culprits; /* the scheduler is followed on the whole host */
	uint64_t time_ns;
	bool saw_vm;
	struct ks_strings unseen_names; /* of the awaited VMs */
	bool in_pid_namespace, saw_outsiders;
};

static struct witness witness_of(const struct ks_tracepoint *tracepoint)
{
	static const char *const names[] = {
		"kvm_entry",	   "kvm_exit",	     "kvm_enter",
		"kvm_guest_enter", "kvm_guest_exit", "kvm_s390_sie_enter",
	};

	if (!tracepoint || !ks_starts_with(tracepoint->system, "kvm"))
		return (struct witness){ 0 };
	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		if (!strcmp(tracepoint->name, names[i]))
			return (struct witness){ .is_kvms = true,
						 .runs_on_vcpu = true,
						 .vcpu_id = ks_tracepoint_field(tracepoint,
										"vcpu_id") };
	return (struct witness){ .is_kvms = true };
}

struct ks_vm_log *ks_vm_log_new(struct ks_vms *vms, const struct ks_target *target,
				const struct ks_event_list *events, const struct ks_header *header)
{
	struct ks_vm_log *log = KS_NEW(struct ks_vm_log);

	log->vms = vms;
	log->target = target;
	log->attrs = &header->attrs;
	log->witnesses = ks_calloc(log->attrs->list.len, sizeof(*log->witnesses));
	KS_VEC_FOR_EACH(attr, &log->attrs->list)
		log->witnesses[(*attr)->index] = witness_of((*attr)->tracepoint);
	for (size_t i = 0; i < events->specs.len; i++) {
		bool whole_host = events->specs.items[i].whole_host;

		log->witnesses[i].is_sifted = target->is_sifted && !whole_host;
		log->names_culprits |= whole_host;
	}
	KS_VEC_FOR_EACH(tid, &target->tids)
		ks_map_put(&log->chosen_threads, (uint32_t)*tid, log);
	KS_VEC_FOR_EACH(pid, &target->pids)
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
	ks_map_fini(&log->chosen_threads);
	ks_map_fini(&log->chosen_processes);
	ks_strings_fini(&log->unseen_names);
	ks_ints_fini(&log->newcomers);
	free(log->births.items);
	free(log->debuts.items);
	free(log->witnesses);
	free(log);
}

bool ks_vm_log_covers(const struct ks_vm_log *log, const struct ks_vm *vm)
{
	if (ks_target_is_system_wide(log->target))
		return ks_vm_is_chosen(vm, &log->target->pids, &log->target->awaited_vms);
	return ks_map_get(&log->chosen_processes, (uint32_t)vm->pid);
}

bool ks_vm_log_covers_process(const struct ks_vm_log *log, int32_t pid)
{
	const struct ks_vm *vm = ks_vms_find(log->vms, pid);

	if (log->target->awaited_vms.len)
		return vm && ks_vm_log_covers(log, vm);
	return ks_target_is_system_wide(log->target) ||
	       ks_map_get(&log->chosen_processes, (uint32_t)pid);
}

const struct ks_ints *ks_vm_log_newcomers(const struct ks_vm_log *log)
{
	return &log->newcomers;
}

uint64_t ks_vm_log_time_ns(const struct ks_vm_log *log)
{
	return log->time_ns;
}

struct ks_vm_sightings ks_vm_log_sightings(const struct ks_vm_log *log)
{
	struct ks_vm_sightings sightings = { .any_vm = log->saw_vm };

	KS_VEC_FOR_EACH(attr, &log->attrs->list) {
		const struct witness *witness = &log->witnesses[(*attr)->index];

		sightings.any_vm |= witness->saw_vcpu;
		sightings.any_exit |= witness->saw_vcpu && witness->runs_on_vcpu;
		sightings.any_guest_sample |= witness->saw_vcpu && !(*attr)->tracepoint;
	}
	return sightings;
}

static size_t begin_chunk(const struct ks_vm_log *log, enum ks_chunk_kind kind, uint64_t time_ns,
			  struct ks_buf *out)
{
	return ks_chunk_begin(out, kind, log->attrs->list.items[0]->ids.items[0], time_ns);
}

static void put_vm(const struct ks_vm_log *log, const struct ks_vm *vm, uint64_t time_ns,
		   struct ks_buf *out)
{
	size_t start = begin_chunk(log, KS_CHUNK_VM, time_ns, out);

	ks_vm_chunk_put(out, &(struct ks_vm_chunk){ .pid = vm->pid,
						    .boot = vm->boot,
						    .start_time_ns = vm->start_time_ns,
						    .name = vm->is_named ? vm->name : "",
						    .vmm = vm->start_time_ns ? vm->vmm : "" });
	ks_encode_end(out, start, NULL);
}

/* A reader makes its own guess from a thread's name, and knows it for a guess. */
static void put_vcpu(const struct ks_vm_log *log, const struct ks_vm *vm,
		     const struct ks_vm_vcpu *vcpu, uint64_t time_ns, struct ks_buf *out)
{
	if (!vcpu || !vcpu->tid_is_certain)
		return;

	size_t start = begin_chunk(log, KS_CHUNK_VCPU, time_ns, out);

	ks_vcpu_chunk_put(out, &(struct ks_vcpu_chunk){ vm->pid, vcpu->tid, vcpu->id });
	ks_encode_end(out, start, NULL);
}

void ks_vm_log_put(struct ks_vm_log *log, const struct ks_vm *vm, uint64_t time_ns,
		   struct ks_buf *out)
{
	put_vm(log, vm, time_ns, out);
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		put_vcpu(log, vm, vcpu, time_ns, out);
}

static KS_NOINLINE void meet_thread(struct ks_vm_log *log, const struct ks_attr *attr,
				    struct ks_span record)
{
	const struct ks_field *vcpu_id = &log->witnesses[attr->index].vcpu_id;
	struct ks_event ev;

	if (ks_event_decode(&ev, record, attr, false, NULL) || ev.pid <= 0)
		return;

	struct debut *debut = KS_NEW(struct debut);

	*debut = (struct debut){ ev.pid, ev.tid, -1, ev.time_ns };
	if (vcpu_id->size)
		debut->vcpu = (int32_t)ks_field_u64(vcpu_id, ev.sample.raw);
	KS_VEC_PUSH(&log->debuts, debut);
	ks_map_put(&log->threads, (uint32_t)ev.tid, debut);
	if (!ks_vms_find(log->vms, ev.pid))
		ks_vms_look_up(log->vms, ev.pid);
}

static void see_vcpu(struct ks_vm_log *log, const struct ks_attr *attr, struct ks_span record,
		     uint64_t time_ns)
{
	void *known =
		ks_map_get(&log->threads, ks_load_u32(record.data + attr->sample.tid + 4, false));
	struct debut *debut = known;

	if (KS_UNLIKELY(!known))
		meet_thread(log, attr, record);
	else if (KS_UNLIKELY(known != log))
		debut->time_ns = KS_MIN(debut->time_ns, time_ns);
}

static void take_birth(struct ks_vm_log *log, const struct birth *birth)
{
	if (ks_map_get(&log->chosen_processes, (uint32_t)birth->parent_pid) ||
	    birth->inherits_events)
		ks_map_put(&log->chosen_processes, (uint32_t)birth->pid, log);
	else
		ks_map_remove(&log->chosen_processes, (uint32_t)birth->pid);
}

static int compare_births(const void *a, const void *b)
{
	return KS_COMPARE(((const struct birth *)a)->time_ns, ((const struct birth *)b)->time_ns);
}

/* Rings are read one by one, so a child's birth may have been seen before its parent's. */
static void retake_births(struct ks_vm_log *log)
{
	KS_VEC_SORT(&log->births, compare_births);
	KS_VEC_FOR_EACH(birth, &log->births)
		take_birth(log, birth);
	log->births.len = 0;
}

/* A reader forgets what it knew of a thread whose id is used again. */
static void see_fork(struct ks_vm_log *log, const struct ks_attr *attr, struct ks_span record)
{
	struct ks_event ev;

	/* One with no time only describes a task that was there before. */
	if (ks_event_decode(&ev, record, attr, false, NULL) || !ev.time_ns)
		return;
	if (ks_map_get(&log->threads, (uint32_t)ev.task.tid) == log)
		ks_map_remove(&log->threads, (uint32_t)ev.task.tid);
	if (ev.task.pid == ev.task.tid && log->target->follows_children) {
		struct birth birth = { ev.time_ns, ev.task.pid, ev.task.parent_pid,
				       attr->perf.inherit };

		KS_VEC_PUSH(&log->births, birth);
		take_birth(log, &birth);
	}
}

static bool is_chosen(const struct ks_vm_log *log, const uint8_t *ids)
{
	uint32_t pid = ks_load_u32(ids, false), tid = ks_load_u32(ids + 4, false);

	if (log->target->awaited_vms.len || log->target->follows_children)
		return ks_vm_log_covers_process(log, (int32_t)pid);
	return ks_map_get(&log->chosen_threads, tid);
}

static bool see_sample(struct ks_vm_log *log, const struct ks_attr *attr, struct ks_span record,
		       uint64_t time_ns)
{
	unsigned int cpumode = ks_load_u16(record.data + 4, false) & PERF_RECORD_MISC_CPUMODE_MASK;
	struct witness *witness = &log->witnesses[attr->index];
	bool on_vcpu = witness->runs_on_vcpu || cpumode >= PERF_RECORD_MISC_GUEST_KERNEL;

	/*
	 * All tasks outside our pid namespace are thread 0, so their exits would
	 * be paired wrongly.
	 */
	if (KS_UNLIKELY(log->in_pid_namespace) && (on_vcpu || witness->is_kvms) &&
	    !ks_load_u32(record.data + attr->sample.tid, false)) {
		log->saw_outsiders |= on_vcpu;
		return false;
	}
	if (on_vcpu)
		see_vcpu(log, attr, record, time_ns);
	if (witness->is_sifted && !is_chosen(log, record.data + attr->sample.tid))
		return false;
	witness->saw_vcpu |= on_vcpu;
	return true;
}

/* False if it is to be dropped. */
static bool see_record(void *context, struct ks_span record)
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
		see_fork(log, attr, record);
	return !is_sample || see_sample(log, attr, record, time_ns);
}

/* Any VM may take time from a chosen one, but only the scheduler's events can show that. */
static bool may_name(const struct ks_vm_log *log, const struct ks_vm *vm)
{
	return log->names_culprits || ks_vm_log_covers(log, vm);
}

static void describe_debut(struct ks_vm_log *log, const struct debut *debut,
			   struct ks_map *looked_at, struct ks_buf *out)
{
	struct ks_vm *vm = ks_vms_find(log->vms, debut->pid);
	const struct ks_vm_vcpu *vcpu = ks_vm_vcpu_of_thread(vm, debut->tid);

	if (debut->vcpu >= 0) {
		ks_vm_set_vcpu(vm, debut->vcpu, debut->tid, true);
	} else if (!(vcpu && vcpu->tid_is_certain) && !ks_map_get(looked_at, (uint32_t)vm->pid)) {
		vm = ks_vms_look_up(log->vms, debut->pid);
		ks_map_put(looked_at, (uint32_t)vm->pid, vm);
	}
	if (log->target->is_sifted && !may_name(log, vm))
		return;
	put_vm(log, vm, debut->time_ns - 1, out);
	put_vcpu(log, vm, ks_vm_vcpu_of_thread(vm, debut->tid), debut->time_ns - 1, out);
}

static void tick_off_names(struct ks_strings *unseen, const struct ks_vm *vm)
{
	for (size_t i = unseen->len; i--;)
		if (ks_vm_has_name(vm, unseen->items[i]))
			unseen->items[i] = unseen->items[--unseen->len];
}

static void welcome(struct ks_vm_log *log, const struct ks_vm *vm)
{
	if (!log->target->awaited_vms.len || vm->ended || !ks_vm_log_covers(log, vm) ||
	    ks_map_get(&log->chosen_processes, (uint32_t)vm->pid))
		return;
	ks_map_put(&log->chosen_processes, (uint32_t)vm->pid, log);
	KS_VEC_PUSH(&log->newcomers, vm->pid);
}

static void describe_changes(struct ks_vm_log *log, struct ks_buf *out)
{
	KS_VEC_FOR_EACH(entry, &log->vms->list) {
		struct ks_vm *vm = *entry;

		log->saw_vm = log->saw_vm || ks_vm_log_covers(log, vm);
		tick_off_names(&log->unseen_names, vm);
		welcome(log, vm);
		if (!may_name(log, vm))
			continue;
		/* One may start and end between two rounds, and leave only its name. */
		if (vm->ended ? vm->logged_revision || !vm->start_time_ns
			      : vm->logged_revision == vm->revision)
			continue;
		ks_vm_log_put(log, vm, log->time_ns, out);
		vm->logged_revision = vm->revision;
	}
}

static bool covers_process(const void *log, int32_t pid)
{
	return ks_vm_log_covers_process(log, pid);
}

static bool hears_of_others(const struct ks_vm_log *log)
{
	return log->target->is_sifted ||
	       (log->names_culprits && !ks_target_is_system_wide(log->target));
}

void ks_vm_log_round(struct ks_vm_log *log, struct ks_buf *records)
{
	KS_SCOPED(ks_map) looked_at = { 0 };

	if (log->threads.len > MAX_KNOWN_THREADS)
		ks_map_fini(&log->threads);
	log->newcomers.len = 0;
	ks_filter_records(records, see_record, log);
	retake_births(log);
	KS_VEC_FOR_EACH(debut, &log->debuts) {
		describe_debut(log, *debut, &looked_at, records);
		ks_map_put(&log->threads, (uint32_t)(*debut)->tid, log);
		free(*debut);
	}
	log->debuts.len = 0;
	describe_changes(log, records);
	if (hears_of_others(log))
		ks_sieve_sift(
			&(struct ks_sieve){ log->attrs, log->names_culprits, covers_process, log },
			records);
}

void ks_vm_log_note_gaps(const struct ks_vm_log *log, struct ks_notes *notes)
{
	/* With no VM at all, the caller has more to say. */
	if (!ks_vm_log_sightings(log).any_vm)
		return;
	if (log->saw_outsiders)
		ks_warn(notes, "VMs outside this pid namespace cannot be told apart, and were left "
			       "out; run in the host's, as with `docker run --pid=host`");
	KS_VEC_FOR_EACH(name, &log->unseen_names)
		ks_warn(notes, "no VM named '%s' ran; `kvmscope list` shows the names", *name);
}
