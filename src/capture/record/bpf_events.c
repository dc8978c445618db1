#include "capture/record/bpf_events.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/bpf/bpf_loader.h"
#include "capture/bpf/kvm_btf.h"
#include "capture/bpf/preempt_count.h"
#include "capture/host/process.h"
#include "capture/record/bpf_plan.h"
#include "capture/vms/vm_threads.h"
#include "events.skel.h"
#include "perfdata/chunks/watch_chunks.h"

#define RING_BYTES ((size_t)4 << 20)
#define MIN_RING_BYTES ((size_t)256 << 10)
#define ALL_RINGS_BYTES ((size_t)256 << 20)
/* The verifier allows no larger offset into a map's value. */
#define MAX_RING_BYTES ((size_t)256 << 20)
#define IDLE_REPORT_NS (100 * KS_NS_PER_MS)
#define TIMER_TRIES 20

struct ks_bpf_events {
	const struct ks_sampling *sampling;
	const struct ks_vms *vms;
	struct ks_bpf_plan plan;
	struct ks_bpf_samples *samples;

	struct events_bpf *skeleton;
	struct ks_ints links;
	struct ks_ints programs; /* the descriptors of those whose skipped runs are losses */
	struct ring_buffer *bell;

	int rings_fd;
	void *rings; /* mapped; or NULL */
	size_t ring_bytes, cpu_count;
	struct ks_bpf_ring_reader *readers; /* by CPU */

	/* These are as written so far. */
	uint64_t skipped_runs;
	uint64_t *idle_ns; /* by CPU */
	uint64_t idle_report_ns;
};

static size_t ring_stride(const struct ks_bpf_events *events)
{
	return sizeof(struct ks_bpf_event_ring) + events->ring_bytes + KS_BPF_RING_SLACK;
}

static void unload(struct ks_bpf_events *events)
{
	ks_bpf_detach_all(&events->links);
	events->programs.len = 0;
	events_bpf__destroy(KS_TAKE(events->skeleton));
}

void ks_bpf_events_free(struct ks_bpf_events *events)
{
	if (!events)
		return;
	ring_buffer__free(events->bell);
	unload(events);
	if (events->rings)
		munmap(events->rings, events->cpu_count * ring_stride(events));
	ks_auto_close(&events->rings_fd);
	ks_ints_fini(&events->links);
	ks_ints_fini(&events->programs);
	ks_bpf_samples_free(events->samples);
	free(events->readers);
	free(events->idle_ns);
	free(events);
}

KS_DEFINE_AUTO(ks_bpf_events)

/* ---- Opening ---- */

/* A CPU that comes online later finds its ring waiting. */
static int make_rings(struct ks_bpf_events *events, struct ks_error *err)
{
	LIBBPF_OPTS(bpf_map_create_opts, mappable, .map_flags = BPF_F_MMAPABLE);
	size_t given = events->sampling->options->ring_pages * (size_t)getpagesize();
	int possible = libbpf_num_possible_cpus();

	if (possible <= 0)
		return ks_fail(err, -ENOENT, "BPF cannot find the number of possible CPUs");
	events->cpu_count = (size_t)possible;
	for (events->ring_bytes = given ?: RING_BYTES;; events->ring_bytes /= 2) {
		bool may_shrink = !given && events->ring_bytes > MIN_RING_BYTES;

		if (given ? given > MAX_RING_BYTES
			  : events->ring_bytes * events->cpu_count > ALL_RINGS_BYTES)
			events->rings_fd = -E2BIG;
		else
			events->rings_fd = bpf_map_create(
				BPF_MAP_TYPE_ARRAY, "rings", sizeof(uint32_t),
				(uint32_t)ring_stride(events), (uint32_t)possible, &mappable);
		if (events->rings_fd >= 0)
			return 0;
		if (events->rings_fd != -E2BIG && events->rings_fd != -ENOMEM)
			return ks_bpf_explain(events->rings_fd, err);
		if (!may_shrink)
			return ks_fail(err, -ENOMEM,
				       "BPF cannot allocate %zu KiB for each of %d CPUs",
				       events->ring_bytes >> 10, possible);
	}
}

static int ignore_bell(void *context KS_UNUSED, void *data KS_UNUSED, size_t size KS_UNUSED)
{
	return 0;
}

static int map_rings(struct ks_bpf_events *events, struct ks_error *err)
{
	uint8_t *rings = mmap(NULL, events->cpu_count * ring_stride(events), PROT_READ | PROT_WRITE,
			      MAP_SHARED, events->rings_fd, 0);

	if (rings == MAP_FAILED)
		return ks_bpf_explain(ks_errno(), err);
	events->rings = rings;
	events->readers = ks_calloc(events->cpu_count, sizeof(*events->readers));
	events->idle_ns = ks_calloc(events->cpu_count, sizeof(*events->idle_ns));
	for (size_t cpu = 0; cpu < events->cpu_count; cpu++)
		events->readers[cpu] = (struct ks_bpf_ring_reader){
			(struct ks_bpf_event_ring *)(rings + cpu * ring_stride(events)),
			events->ring_bytes, .cpu = (int32_t)cpu
		};
	events->bell = ring_buffer__new(ks_bpf_events_fd(events), ignore_bell, NULL, NULL);
	return events->bell ? 0 : ks_bpf_explain(ks_errno(), err);
}

/* A program that is typed by BTF knows its tracepoint, and needs no @hook. */
static int attach(struct ks_bpf_events *events, const struct bpf_program *program,
		  const struct ks_bpf_hook_plan *hook, struct ks_error *err)
{
	enum bpf_prog_type type = bpf_program__type(program);
	int fd = bpf_program__fd(program), link;

	if (type == BPF_PROG_TYPE_TRACEPOINT) {
		KS_TRY(link = ks_bpf_attach_tracepoint(fd, hook->tracepoint_id, err));
	} else {
		link = bpf_raw_tracepoint_open(
			type == BPF_PROG_TYPE_TRACING ? NULL : strchr(hook->spec->name, ':') + 1,
			fd);
		if (link < 0)
			return ks_bpf_explain(link, err);
	}
	KS_VEC_PUSH(&events->links, link);
	/*
	 * A timer that interrupts a soft one is skipped, and seldom bears on a VM. To count it as
	 * lost would void the state of every vCPU, where at most one wake-up lacks its source.
	 */
	if (!hook->spec || !ks_starts_with(hook->spec->name, "timer:"))
		KS_VEC_PUSH(&events->programs, fd);
	return 0;
}

/* A sleep ends with a timer, from which BPF learns how to tell an interrupt from a task. */
static int await_timer(const struct ks_bpf_events *events, struct ks_error *err)
{
	for (int i = 0; i < TIMER_TRIES; i++) {
		if (__atomic_load_n(&events->skeleton->bss->hardirq_mask, __ATOMIC_RELAXED))
			return 0;
		usleep(1000);
	}
	return ks_fail(err, -ENOTSUP, "BPF cannot tell an interrupt from a task on this kernel");
}

static int load(struct ks_bpf_events *events, struct ks_error *err)
{
	struct ks_bpf_plan *plan = &events->plan;
	KS_SCOPED(ks_kvm_btf) btf = { .options.sz = sizeof(btf.options), .fd = -1 };

	/* Only on_entry reads KVM's structs. The other programs' types are all in vmlinux. */
	if (plan->setup.entry.body_bytes)
		ks_kvm_btf_init(&btf);

	struct events_bpf *skeleton = events->skeleton = events_bpf__open_opts(&btf.options);

	if (!skeleton)
		return ks_fail(err, ks_errno(), "the BPF program cannot be opened: %m");

	const __auto_type all = &skeleton->progs;
	/* These are in the order of enum ks_bpf_event_kind. */
	struct bpf_program *programs[KS_BPF_UNWATCHED] = {
		all->copy_0,	 all->copy_1,	 all->copy_2,	    all->copy_3,
		all->copy_4,	 all->copy_5,	 all->copy_6,	    all->copy_7,
		all->copy_8,	 all->copy_9,	 all->copy_10,	    all->copy_11,
		all->copy_12,	 all->copy_13,	 all->copy_14,	    all->copy_15,
		all->on_switch,	 all->on_waking, all->on_wakeup,    all->on_wakeup_new,
		all->on_migrate, all->on_timer,	 all->on_timer_end,
	};

	plan->setup.half_ring_bytes = events->ring_bytes / 2;
	plan->setup.ring_mask = events->ring_bytes - sizeof(uint64_t);
	if (plan->setup.has_scheduler)
		plan->setup.preempt_count_from_rq = ks_preempt_count_from_rq();
	skeleton->rodata->setup = plan->setup;
	if (bpf_map__reuse_fd(skeleton->maps.rings, events->rings_fd))
		return ks_bpf_explain(ks_errno(), err);
	bpf_program__set_autoload(all->on_entry, false);
	if (plan->setup.entry.body_bytes) {
		bpf_program__set_autoload(programs[plan->setup.entry.kind], false);
		programs[plan->setup.entry.kind] = all->on_entry;
	}
	for (size_t kind = 0; kind < KS_BPF_UNWATCHED; kind++)
		bpf_program__set_autoload(programs[kind], plan->hooks[kind].spec);
	for (size_t kind = 0; kind < KS_BPF_COPIERS; kind++)
		if (plan->setup.copiers[kind].is_raw)
			bpf_program__set_type(programs[kind], BPF_PROG_TYPE_RAW_TRACEPOINT);
	bpf_program__set_autoload(all->on_fork, plan->setup.chooses_processes);

	KS_TRY(ks_bpf_load(skeleton->skeleton, events->sampling->notes, err));
	KS_VEC_FOR_EACH(pid, &events->sampling->target->pids)
		ks_bpf_pids_add(&skeleton->bss->chosen, (uint32_t)*pid);
	if (plan->setup.chooses_processes)
		KS_TRY(attach(events, all->on_fork, &(struct ks_bpf_hook_plan){ 0 }, err));
	for (size_t kind = 0; kind < KS_BPF_UNWATCHED; kind++)
		if (plan->hooks[kind].spec)
			KS_TRY(attach(events, programs[kind], &plan->hooks[kind], err));
	return plan->setup.has_scheduler ? await_timer(events, err) : 0;
}

static int load_best(struct ks_bpf_events *events, struct ks_error *err)
{
	int ret = load(events, err);

	if (ret && events->plan.setup.entry.body_bytes) {
		const struct ks_error first = *err;

		unload(events);
		ks_bpf_plan_copy_entries(&events->plan, events->sampling, events->samples);
		ret = load(events, err);
		if (!ret)
			ks_detail(events->sampling->notes,
				  "entries are copied from their records: %s", first.msg);
	}
	if (!ret || !events->plan.setup.has_scheduler)
		return ret;
	ks_detail(events->sampling->notes, "the scheduler's events come from perf_event: %s",
		  err->msg);
	unload(events);
	ks_bpf_plan_drop_scheduler(&events->plan);
	return load(events, err);
}

struct ks_bpf_events *ks_bpf_events_open(const struct ks_sampling *sampling,
					 const struct ks_vms *vms, struct ks_error *why_not)
{
	KS_AUTO(ks_bpf_events) events = KS_NEW(struct ks_bpf_events);
	const char *obstacle;
	size_t count = 0;

	why_not->code = 0;
	*events = (struct ks_bpf_events){ sampling, vms, .samples = ks_bpf_samples_new(),
					  .rings_fd = -1 };
	if (!ks_bpf_plan_make(&events->plan, sampling, events->samples, &obstacle)) {
		if (obstacle)
			ks_detail(sampling->notes, "all events come from perf_event: %s", obstacle);
		return NULL;
	}
	if (make_rings(events, why_not) || load_best(events, why_not) ||
	    map_rings(events, why_not)) {
		if (why_not->code == -ENOTSUP && !ks_kernel_is_at_least(5, 12))
			ks_fail(why_not, -ENOTSUP,
				"this kernel's BPF lacks the atomics of Linux 5.12");
		return NULL;
	}
	why_not->code = 0;
	for (size_t kind = 0; kind < KS_BPF_EVENT_KINDS; kind++) {
		struct ks_event_spec *spec = events->plan.hooks[kind].spec;

		if (!spec)
			continue;
		spec->bpf_id = ks_bpf_sample_id((size_t)(spec - sampling->events->specs.items));
		count++;
	}
	ks_detail(sampling->notes, "%zu events come from BPF, with a ring of %zu KiB for each CPU",
		  count, events->ring_bytes >> 10);
	return KS_TAKE(events);
}

int ks_bpf_events_fd(const struct ks_bpf_events *events)
{
	return bpf_map__fd(events->skeleton->maps.bell);
}

/* ---- The scheduler ---- */

/* Has BPF keep the events of every VMM's threads. @new_pids, unless NULL, gets those it adds. */
static void follow_vms(const struct ks_bpf_events *events, struct ks_ints *new_pids)
{
	KS_VEC_FOR_EACH(vm, &events->vms->list)
		if (!(*vm)->ended &&
		    ks_bpf_pids_add(&events->skeleton->bss->vmms, (uint32_t)(*vm)->pid) && new_pids)
			KS_VEC_PUSH(new_pids, (*vm)->pid);
}

static void note_cpu_if_runnable(int32_t tid, struct ks_ints *cpus)
{
	struct ks_process_stat stat;

	if (tid > 0 && ks_thread_stat(tid, &stat) && stat.state == 'R')
		KS_VEC_PUSH(cpus, (int32_t)stat.cpu);
}

/* BPF counts a thread from its first event on. One that starves has none, but needs culprits. */
static void unwatch_cpus_without_vms(const struct ks_bpf_events *events)
{
	KS_SCOPED(ks_vm_threads) threads = { 0 };
	KS_SCOPED(ks_ints) cpus = { 0 };

	ks_vm_threads_update(&threads, events->vms);
	KS_VEC_FOR_EACH(thread, &threads.list)
		note_cpu_if_runnable(thread->tid, &cpus);
	KS_VEC_FOR_EACH(vm, &events->vms->list)
		KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus)
			note_cpu_if_runnable(vcpu->tid, &cpus);
	for (size_t cpu = 0; cpu < events->cpu_count; cpu++)
		if (!ks_ints_contain(&cpus, (int32_t)cpu))
			__atomic_store_n(&events->readers[cpu].ring->watch.is_presumed, 0,
					 __ATOMIC_RELAXED);
}

/* The total is read first, so a switch meanwhile can only make the result too small. */
static uint64_t unwatched_idle_ns(const volatile struct ks_bpf_cpu_watch *watch, uint64_t now_ns)
{
	uint64_t total_ns = __atomic_load_n(&watch->idle_ns, __ATOMIC_ACQUIRE);
	bool is_idle =
		watch->is_unwatched && !__atomic_load_n(&watch->current.tid, __ATOMIC_ACQUIRE);

	return total_ns + (is_idle ? now_ns - KS_MIN(watch->since_ns, now_ns) : 0);
}

static void report_idle_time(struct ks_bpf_events *events, uint64_t id, struct ks_buf *out)
{
	uint64_t now_ns = ks_bpf_samples_time_ns(events->samples);
	uint64_t span_ns =
		now_ns - (events->idle_report_ns ?: ks_bpf_samples_first_ns(events->samples));

	if (!span_ns || (span_ns < IDLE_REPORT_NS && events->skeleton->bss->started))
		return;
	for (size_t cpu = 0; cpu < events->cpu_count; cpu++) {
		uint64_t total_ns = unwatched_idle_ns(&events->readers[cpu].ring->watch, now_ns);
		/* What lies after the latest sample is left to the next report. */
		uint64_t idle_ns =
			KS_MIN(total_ns - KS_MIN(events->idle_ns[cpu], total_ns), span_ns);

		events->idle_ns[cpu] += idle_ns;
		if (idle_ns)
			ks_unwatched_idle_chunk_encode(out, id, now_ns,
						       &(struct ks_unwatched_idle_chunk){
							       (int32_t)cpu, span_ns, idle_ns });
	}
	events->idle_report_ns = now_ns;
}

static const struct ks_attr *first_attr(const struct ks_bpf_events *events)
{
	return events->sampling->attrs->list.items[0];
}

void ks_bpf_events_describe(const struct ks_bpf_events *events, struct ks_buf *out)
{
	for (size_t cpu = 0; events && cpu < events->cpu_count; cpu++)
		if (events->readers[cpu].unwatched_ns > events->readers[cpu].watched_ns)
			ks_unwatched_chunk_encode(out, first_attr(events)->ids.items[0], 0,
						  &(struct ks_unwatched_chunk){ (int32_t)cpu });
}

/* ---- Running ---- */

void ks_bpf_events_start(struct ks_bpf_events *events)
{
	if (!events)
		return;

	bool has_scheduler = events->plan.setup.has_scheduler;

	if (has_scheduler)
		follow_vms(events, NULL);
	for (size_t cpu = 0; cpu < events->cpu_count; cpu++)
		events->readers[cpu].ring->watch.is_presumed = has_scheduler;
	KS_VEC_FOR_EACH(program, &events->programs)
		events->skipped_runs += ks_bpf_skipped_runs(*program);
	__atomic_store_n(&events->skeleton->bss->started, true, __ATOMIC_SEQ_CST);
	if (has_scheduler)
		unwatch_cpus_without_vms(events);
}

void ks_bpf_events_stop(struct ks_bpf_events *events)
{
	if (events)
		__atomic_store_n(&events->skeleton->bss->started, false, __ATOMIC_SEQ_CST);
}

static void report_skipped_runs(struct ks_bpf_events *events, const struct ks_bpf_output *out)
{
	uint64_t total = 0;

	KS_VEC_FOR_EACH(program, &events->programs)
		total += ks_bpf_skipped_runs(*program);
	if (total <= events->skipped_runs)
		return;
	ks_bpf_output_loss(out, total - events->skipped_runs, -1,
			   ks_bpf_samples_time_ns(events->samples));
	events->skipped_runs = total;
}

static bool is_covered(const void *vm_log, int32_t pid)
{
	return ks_vm_log_covers_process(vm_log, pid);
}

/* An address in a guest's user space is named by the task of the latest sample, which changes. */
static bool samples_guests(const struct ks_bpf_events *events)
{
	KS_VEC_FOR_EACH(spec, &events->sampling->events->specs)
		if (spec->attr.type != PERF_TYPE_TRACEPOINT)
			return true;
	return false;
}

void ks_bpf_events_round(struct ks_bpf_events *events, struct ks_stream *stream,
			 struct ks_vm_log *vm_log)
{
	if (!events)
		return;

	KS_SCOPED(ks_ints) new_pids = { 0 };
	uint64_t id = ks_stream_chunk_id(stream);
	const struct ks_bpf_output out = {
		ks_stream_records(stream),
		first_attr(events),
		ks_stream_repeats(stream),
		!samples_guests(events),
		events->sampling->target->is_filtered ? is_covered : NULL,
		vm_log,
	};

	if (events->plan.setup.has_scheduler)
		follow_vms(events, &new_pids);
	ring_buffer__consume(events->bell);
	ks_bpf_samples_drain(events->samples, events->readers, events->cpu_count, &out);
	ks_vm_log_pass_time(vm_log, ks_bpf_samples_time_ns(events->samples));
	report_skipped_runs(events, &out);
	KS_VEC_FOR_EACH(pid, &new_pids)
		ks_followed_chunk_encode(out.records, id, ks_bpf_samples_time_ns(events->samples),
					 &(struct ks_followed_chunk){ *pid });
	if (events->plan.setup.has_scheduler)
		report_idle_time(events, id, out.records);
}
