#include "capture/annotate/vcpu_scheduling.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/events/kvm_events.h"
#include "capture/host/cpu_quotas.h"
#include "capture/host/process.h"
#include "capture/record/recorder.h"
#include "kvm/vcpu/vcpu_events.h"
#include "perfdata/chunks/chunk.h"

/* A thread's cgroup or that cgroup's quota may change. With many vCPUs we check less often. */
#define MIN_RECHECK_NS (100 * KS_NS_PER_MS)
#define RECHECK_NS_PER_VCPU (5 * KS_NS_PER_MS)

struct vcpu_thread {
	struct ks_cpu_quota *quota;
	bool recorded;
	uint64_t next_check_ns;
};

struct quota_log {
	struct ks_cpu_quotas quotas;
	struct ks_map threads;		  /* by tid */
	struct ks_vcpu_setup_chunk setup; /* as recorded so far */
	uint64_t last_round_ns;		  /* in the samples' clock */
	bool has_described;
};

int ks_vcpu_check_pid_namespace(struct ks_error *err)
{
	if (ks_sees_host_pids())
		return 0;
	return ks_fail(err, -ENOTSUP,
		       "the scheduler's events name threads by the host's pids; run this in the "
		       "host's pid namespace");
}

int ks_event_list_add_vcpu(struct ks_event_list *list, struct ks_error *err)
{
	KS_TRY(ks_vcpu_check_pid_namespace(err));
	KS_TRY(ks_event_list_add_kvm(list, err));
	for (const struct ks_vcpu_tracepoint *wanted = ks_vcpu_tracepoints; wanted->event; wanted++)
		/* sched_wakeup is enough, and fires when the kernel starts to count steal. */
		if (wanted->type != KS_ON_WAKING)
			KS_TRY(ks_event_list_add_tracepoint(list, wanted->system, wanted->event,
							    wanted->type != KS_ON_SWITCH, err));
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
	return true;
}

static void check_quota(struct quota_log *self, struct vcpu_thread *thread, int32_t tid,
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

static void drop_threads(struct quota_log *self)
{
	KS_MAP_FOR_EACH(slot, &self->threads) {
		ks_cpu_quota_put(&self->quotas, ((struct vcpu_thread *)slot->value)->quota);
		free(slot->value);
	}
	ks_map_fini(&self->threads);
}

static void follow_threads(struct quota_log *self, struct ks_recorder *recorder,
			   struct ks_buf *records)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t pause_ns = KS_MAX(MIN_RECHECK_NS, self->threads.len * RECHECK_NS_PER_VCPU);
	struct ks_map present = { 0 };

	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list) {
		if ((*vm)->ended || !ks_recorder_covers(recorder, *vm))
			continue;
		KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus) {
			if (vcpu->tid < 0 || ks_map_get(&present, (uint32_t)vcpu->tid))
				continue;

			struct vcpu_thread *thread =
				ks_map_remove(&self->threads, (uint32_t)vcpu->tid)
					?: KS_NEW(struct vcpu_thread);

			ks_map_put(&present, (uint32_t)vcpu->tid, thread);
			if (now_ns < thread->next_check_ns)
				continue;
			check_quota(self, thread, vcpu->tid, recorder, records);
			/* The checks are spread out, so that no round is held up by all of them. */
			thread->next_check_ns =
				now_ns + ks_hash_pair(now_ns, (uint32_t)vcpu->tid) % (2 * pause_ns);
		}
	}
	drop_threads(self);
	self->threads = present;
}

static void describe_sleepers(struct ks_recorder *recorder, struct ks_buf *records, uint64_t id)
{
	KS_VEC_FOR_EACH(vm, &ks_recorder_vms(recorder)->list) {
		KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus) {
			struct ks_vcpu_asleep_chunk asleep = { .pid = (*vm)->pid,
							       .tid = vcpu->tid };

			if (vcpu->tid > 0 && ks_recorder_covers(recorder, *vm) &&
			    ks_vcpu_is_asleep(vcpu->tid, &asleep.halted))
				ks_vcpu_asleep_chunk_encode(records, id, 0, &asleep);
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
	follow_threads(self, recorder, ks_stream_records(ks_recorder_stream(recorder)));
	KS_MAP_FOR_EACH(slot, &self->threads)
		if (!((struct vcpu_thread *)slot->value)->recorded &&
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

static void describe(void *context, struct ks_recorder *recorder, struct ks_buf *out)
{
	struct quota_log *self = context;
	uint64_t id = ks_stream_chunk_id(ks_recorder_stream(recorder));

	/* For the first recording, start() has just written the threads' quotas. */
	KS_MAP_FOR_EACH(slot, &self->threads) {
		const struct vcpu_thread *thread = slot->value;
		struct ks_vcpu_quota_chunk chunk = { (int32_t)slot->key,
						     thread->quota ? thread->quota->number : 0 };

		if (self->has_described && thread->recorded)
			ks_vcpu_quota_chunk_encode(out, id, 0, &chunk);
	}
	self->has_described = true;
	ks_vcpu_setup_encode(out, id, &self->setup);
	describe_sleepers(recorder, out, id);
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
	if (ks_recorder_target(recorder)->awaited_vms.len)
		add_awaited_vms(self, recorder, records);
	follow_threads(self, recorder, records);
	self->last_round_ns = now_ns;
	return 0;
}

static void free_log(void *context)
{
	struct quota_log *self = context;

	drop_threads(self);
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
						       .free = free_log });
}
