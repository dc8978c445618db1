#include "capture/annotate/vcpu_scheduling.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/events/kvm_events.h"
#include "capture/host/cpu_quotas.h"
#include "capture/host/process.h"
#include "capture/record/recorder.h"
#include "capture/vms/vm_threads.h"
#include "kvm/vcpu/vcpu_events.h"
#include "perfdata/chunks/chunk.h"

/* A thread's cgroup or that cgroup's quota may change. With many threads we check less often. */
#define MIN_VCPU_RECHECK_NS (100 * KS_NS_PER_MS)
#define MIN_THREAD_RECHECK_NS (500 * KS_NS_PER_MS)
#define RECHECK_NS_PER_THREAD (5 * KS_NS_PER_MS)

struct followed_thread {
	struct ks_cpu_quota *quota;
	bool recorded;
	uint64_t next_check_ns;

	/* These are for a thread that is no vCPU. */
	int32_t vm_pid;
	bool has_state;
};

struct quota_log {
	struct ks_cpu_quotas quotas;
	struct ks_map vcpus, others; /* by tid */
	struct ks_vm_threads listed;
	struct ks_vcpu_setup_chunk setup; /* as recorded so far */
	uint64_t last_round_ns;		  /* in the samples' clock */
	bool has_described;
};

int ks_vcpu_check_pid_namespace(struct ks_error *err)
{
	if (ks_sees_host_pids())
		return 0;
	return ks_fail(err, -ENOTSUP,
		       "the scheduler's events identify threads by their pids on the host; run "
		       "this in the host's pid namespace");
}

static void open_on_whole_host(struct ks_event_list *list, const struct ks_vcpu_tracepoint *wanted)
{
	KS_AUTO_FREE char *name = ks_format("%s:%s", wanted->system, wanted->event);

	KS_VEC_FOR_EACH(spec, &list->specs)
		spec->whole_host |= !strcmp(spec->name, name);
}

int ks_event_list_add_vcpu(struct ks_event_list *list, struct ks_error *err)
{
	KS_TRY(ks_vcpu_check_pid_namespace(err));
	KS_TRY(ks_event_list_add_kvm(list, err));
	for (const struct ks_vcpu_tracepoint *wanted = ks_vcpu_tracepoints; wanted->event;
	     wanted++) {
		KS_TRY(ks_event_list_add_tracepoint(list, wanted->system, wanted->event,
						    wanted->type != KS_ON_SWITCH, err));
		if (wanted->type >= KS_ON_SWITCH)
			open_on_whole_host(list, wanted);
	}
	KS_VEC_FOR_EACH(spec, &list->specs)
		spec->whole_host |= spec->system && !strcmp(spec->system, "sched");
	return 0;
}

bool ks_vcpu_is_asleep(int32_t tid, bool *halted)
{
	/* wchan is "0" for a runnable thread, and for a reader without permission. */
	KS_AUTO_FREE char *function = ks_read_text("/proc/%d/wchan", tid);

	if (!function || !*function || !strcmp(function, "0"))
		return false;
	*halted = ks_starts_with(function, "kvm_vcpu_block") ||
		  ks_starts_with(function, "kvm_vcpu_halt");
#ifdef __aarch64__
	/* A vCPU that its guest has turned off sleeps in the first, which may be inlined. */
	*halted |= ks_starts_with(function, "kvm_vcpu_sleep") ||
		   ks_starts_with(function, "check_vcpu_requests") ||
		   ks_starts_with(function, "kvm_arch_vcpu_ioctl_run");
#endif
	return true;
}

static void check_quota(struct quota_log *self, struct followed_thread *thread, int32_t tid,
			struct ks_recorder *recorder, struct ks_buf *records)
{
	struct ks_cpu_quota *quota;

	if (!ks_cpu_quota_get(&self->quotas, tid, &quota))
		return;
	/* A change is dated back to cover this round, but a new thread's must follow its birth. */
	if (quota != thread->quota || !thread->recorded)
		ks_vcpu_quota_chunk_encode(
			records, ks_stream_chunk_id(ks_recorder_stream(recorder)),
			thread->recorded ? self->last_round_ns : ks_recorder_time_ns(recorder),
			&(struct ks_vcpu_quota_chunk){ tid, quota ? quota->number : 0 });
	ks_cpu_quota_put(&self->quotas, thread->quota);
	thread->quota = quota;
	thread->recorded = true;
}

static void drop_threads(struct quota_log *self, struct ks_map *threads)
{
	KS_MAP_FOR_EACH(slot, threads) {
		ks_cpu_quota_put(&self->quotas, ((struct followed_thread *)slot->value)->quota);
		free(slot->value);
	}
	ks_map_fini(threads);
}

/* Moves a thread from one map to the other, or adds it there. Returns NULL if it is there. */
static struct followed_thread *keep_thread(struct ks_map *from, struct ks_map *to, int32_t tid)
{
	if (tid < 0 || ks_map_get(to, (uint32_t)tid))
		return NULL;

	struct followed_thread *thread =
		ks_map_remove(from, (uint32_t)tid) ?: KS_NEW(struct followed_thread);

	ks_map_put(to, (uint32_t)tid, thread);
	return thread;
}

static void check_quotas(struct quota_log *self, const struct ks_map *threads,
			 uint64_t min_pause_ns, struct ks_recorder *recorder,
			 struct ks_buf *records)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t pause_ns = KS_MAX(min_pause_ns, threads->len * RECHECK_NS_PER_THREAD);

	KS_MAP_FOR_EACH(slot, threads) {
		struct followed_thread *thread = slot->value;

		if (now_ns < thread->next_check_ns)
			continue;
		check_quota(self, thread, (int32_t)slot->key, recorder, records);
		/* The checks are spread out, so that no round is held up by all of them. */
		thread->next_check_ns = now_ns + ks_hash_pair(now_ns, slot->key) % (2 * pause_ns);
	}
}

static void follow_vcpus(struct quota_log *self, struct ks_recorder *recorder,
			 struct ks_buf *records)
{
	struct ks_map present = { 0 };

	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list)
		if (!(*vm)->ended && ks_recorder_covers(recorder, *vm))
			KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus)
				keep_thread(&self->vcpus, &present, vcpu->tid);
	drop_threads(self, &self->vcpus);
	self->vcpus = present;
	check_quotas(self, &self->vcpus, MIN_VCPU_RECHECK_NS, recorder, records);
}

static void follow_others(struct quota_log *self, struct ks_recorder *recorder,
			  struct ks_buf *records)
{
	const struct ks_vms *vms = ks_recorder_vms(recorder);

	if (ks_vm_threads_update(&self->listed, vms)) {
		struct ks_map present = { 0 };

		KS_VEC_FOR_EACH(listed, &self->listed.list) {
			struct followed_thread *thread =
				ks_recorder_covers(recorder, ks_vms_find(vms, listed->vm_pid))
					? keep_thread(&self->others, &present, listed->tid)
					: NULL;

			if (thread)
				thread->vm_pid = listed->vm_pid;
		}
		drop_threads(self, &self->others);
		self->others = present;
	}
	check_quotas(self, &self->others, MIN_THREAD_RECHECK_NS, recorder, records);
}

/*
 * A thread's state tells what it does until its first event. One that is awake before the events
 * are enabled may fall asleep unseen, so it is left to the first round.
 */
static void describe_others(struct quota_log *self, struct ks_recorder *recorder,
			    bool only_sleepers, struct ks_buf *records)
{
	KS_MAP_FOR_EACH(slot, &self->others) {
		struct followed_thread *thread = slot->value;
		struct ks_process_stat stat;

		if (thread->has_state && !only_sleepers)
			continue;

		bool exists = ks_thread_stat((int32_t)slot->key, &stat);

		thread->has_state = !exists || !only_sleepers || stat.state == 'S';
		if (exists && thread->has_state && stat.state != 'Z')
			ks_vmm_thread_chunk_encode(
				records, ks_stream_chunk_id(ks_recorder_stream(recorder)),
				only_sleepers ? 0 : ks_recorder_time_ns(recorder),
				&(struct ks_vmm_thread_chunk){ thread->vm_pid, (int32_t)slot->key,
							       stat.cpu, (uint8_t)stat.state });
	}
}

static void describe_sleepers(struct ks_recorder *recorder, struct ks_buf *records,
			      uint64_t time_ns)
{
	uint64_t id = ks_stream_chunk_id(ks_recorder_stream(recorder));

	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list) {
		KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus) {
			struct ks_vcpu_asleep_chunk asleep = { .pid = (*vm)->pid,
							       .tid = vcpu->tid };

			if (vcpu->tid > 0 && ks_recorder_covers(recorder, *vm) &&
			    ks_vcpu_is_asleep(vcpu->tid, &asleep.halted))
				ks_vcpu_asleep_chunk_encode(records, id, time_ns, &asleep);
		}
	}
}

/* A VM that --vm names may start only after the recording has. */
static void add_awaited_vms(struct quota_log *self, struct ks_recorder *recorder,
			    struct ks_buf *records)
{
	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list) {
		struct ks_vcpu_setup_chunk more = { self->setup.watches_quotas,
						    { .items = &(*vm)->pid, .len = 1 } };

		if (!ks_recorder_covers(recorder, *vm) ||
		    ks_ints_contain(&self->setup.vm_pids, (*vm)->pid))
			continue;
		KS_VEC_PUSH(&self->setup.vm_pids, (*vm)->pid);
		ks_vcpu_setup_encode(records, ks_stream_chunk_id(ks_recorder_stream(recorder)),
				     &more);
	}
}

static int start(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	struct quota_log *self = context;
	const struct ks_target *target = ks_recorder_target(recorder);
	struct ks_vcpu_setup_chunk *setup = &self->setup;

	setup->watches_quotas = ks_cpu_quotas_init(&self->quotas);
	follow_vcpus(self, recorder, ks_stream_records(ks_recorder_stream(recorder)));
	follow_others(self, recorder, ks_stream_records(ks_recorder_stream(recorder)));
	KS_MAP_FOR_EACH(slot, &self->vcpus)
		if (!((struct followed_thread *)slot->value)->recorded &&
		    ks_process_of_thread((int32_t)slot->key) > 0)
			setup->watches_quotas = false;
	if (!setup->watches_quotas)
		ks_warn(ks_recorder_notes(recorder),
			"the VMs' cgroups cannot be seen, so throttled time will count as steal; "
			"mount the host's /sys/fs/cgroup, in its cgroup namespace");
	if (!target->starts_at_exec)
		KS_VEC_FOR_EACH(pid, &target->pids)
			KS_VEC_PUSH(&setup->vm_pids, *pid);
	return 0;
}

static void describe_quotas(const struct ks_map *threads, struct ks_buf *out, uint64_t id)
{
	KS_MAP_FOR_EACH(slot, threads) {
		const struct followed_thread *thread = slot->value;
		struct ks_vcpu_quota_chunk chunk = { (int32_t)slot->key,
						     thread->quota ? thread->quota->number : 0 };

		if (thread->recorded)
			ks_vcpu_quota_chunk_encode(out, id, 0, &chunk);
	}
}

static void describe(void *context, struct ks_recorder *recorder, struct ks_buf *out)
{
	struct quota_log *self = context;
	uint64_t id = ks_stream_chunk_id(ks_recorder_stream(recorder));

	/* For the first recording, start() has just written the threads' quotas. */
	if (self->has_described) {
		describe_quotas(&self->vcpus, out, id);
		describe_quotas(&self->others, out, id);
	}
	self->has_described = true;
	ks_vcpu_setup_encode(out, id, &self->setup);
	describe_sleepers(recorder, out, 0);
	describe_others(self, recorder, true, out);
}

/* A reading is dated to the round before, so that a reader has it ahead of the waits it covers. */
static int end_round(void *context, struct ks_recorder *recorder, struct ks_buf *records,
		     struct ks_error *err KS_UNUSED)
{
	struct quota_log *self = context;
	uint64_t now_ns = ks_recorder_time_ns(recorder);

	KS_VEC_FOR_EACH(quota, &self->quotas.list) {
		uint64_t throttled_ns = ks_cpu_quota_read(&self->quotas, *quota);
		struct ks_throttle_chunk throttle = { (*quota)->number, now_ns, throttled_ns,
						      (*quota)->tightest };

		if (throttled_ns)
			ks_throttle_chunk_encode(records,
						 ks_stream_chunk_id(ks_recorder_stream(recorder)),
						 self->last_round_ns, &throttle);
	}
	if (ks_target_awaits_vms(ks_recorder_target(recorder)))
		add_awaited_vms(self, recorder, records);
	follow_vcpus(self, recorder, records);
	follow_others(self, recorder, records);
	describe_others(self, recorder, false, records);
	self->last_round_ns = now_ns;
	return 0;
}

static void checkpoint(void *context KS_UNUSED, struct ks_recorder *recorder, struct ks_buf *out)
{
	describe_sleepers(recorder, out, ks_recorder_time_ns(recorder));
}

static int finish(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	checkpoint(context, recorder, ks_stream_records(ks_recorder_stream(recorder)));
	return 0;
}

static void free_log(void *context)
{
	struct quota_log *self = context;

	drop_threads(self, &self->vcpus);
	drop_threads(self, &self->others);
	ks_vm_threads_fini(&self->listed);
	ks_cpu_quotas_fini(&self->quotas);
	ks_ints_fini(&self->setup.vm_pids);
	free(self);
}

void ks_annotators_add_vcpu(struct ks_annotators *annotators)
{
	KS_VEC_PUSH(annotators, (struct ks_annotator){ .context = KS_NEW(struct quota_log),
						       .start = start,
						       .describe = describe,
						       .round = end_round,
						       .finish = finish,
						       .checkpoint = checkpoint,
						       .free = free_log });
}
