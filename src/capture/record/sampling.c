#include "capture/record/sampling.h"

#include <inttypes.h>
#include <sys/epoll.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/events/refusals.h"
#include "capture/record/bpf_samples.h"
#include "perfdata/format/stack_dump.h"
#include "program/abi.h"

#define DEFAULT_FREQUENCY_HZ 4000
/* One thread unwinds the stacks of all vCPUs. docs/performance.md says what each costs. */
#define GUEST_STACKS_FREQUENCY_HZ 499
#define SAMPLING_RING_BYTES ((size_t)512 << 10)
#define TRACING_RING_BYTES ((size_t)4 << 20)
/* Beside BPF, only the interrupts that are raised in guests are left to perf_event. */
#define INTERRUPTS_RING_BYTES ((size_t)1 << 20)
/* At 4000 Hz, this holds the stack dumps of half a second. */
#define DUMPING_RING_BYTES ((size_t)16 << 20)
#define TRACKER_RING_BYTES ((size_t)256 << 10)
#define ALL_RINGS_BYTES ((size_t)256 << 20)

/* The ATTR record of a pipe can hold about this many ids. */
#define MAX_COUNTERS_OF_EVENT 8000

#define SAMPLE_FIELDS                                                                              \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |            \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD)

#if defined(__x86_64__)
static const struct ks_abi *const host_abi = &ks_abi_x86_64;
#elif defined(__aarch64__)
static const struct ks_abi *const host_abi = &ks_abi_arm64;
#else
static const struct ks_abi *const host_abi;
#endif

static uint64_t limit_frequency(const struct ks_sampling *sampling, uint64_t wanted_hz)
{
	const struct ks_record_options *options = sampling->options;
	bool unwinds_guests =
		options->call_chains && options->guest && !options->symbols.no_guest_memory;
	uint64_t hz = wanted_hz
			      ?: unwinds_guests ? GUEST_STACKS_FREQUENCY_HZ
						: DEFAULT_FREQUENCY_HZ,
		 limit = ks_max_sample_rate();

	if (hz <= limit)
		return hz;
	if (wanted_hz && wanted_hz != UINT64_MAX && options->strict_frequency)
		return hz;
	if (wanted_hz && wanted_hz != UINT64_MAX)
		ks_warn(sampling->notes,
			"sampling at %" PRIu64 " Hz, which is kernel.perf_event_max_sample_rate",
			limit);
	return limit;
}

static void set_rate(const struct ks_sampling *sampling, struct perf_event_attr *attr)
{
	const struct ks_record_options *options = sampling->options;
	bool is_tracepoint = attr->type == PERF_TYPE_TRACEPOINT;

	if (!attr->sample_period) {
		attr->freq = !is_tracepoint && !options->period;
		attr->sample_period = attr->freq ? options->frequency_hz : options->period ?: 1;
	}
	if (attr->freq)
		attr->sample_freq = limit_frequency(sampling, attr->sample_freq);
	/* With a period in the sample, a software event would fire on every occurrence. */
	if (!attr->freq && (!is_tracepoint || attr->sample_period > 1))
		attr->sample_type &= ~(uint64_t)PERF_SAMPLE_PERIOD;
}

static bool wants_dumps(const struct ks_sampling *sampling, const struct ks_event_spec *spec)
{
	return spec->chose_method ? spec->attr.sample_type & KS_SAMPLE_STACK_DUMP
				  : sampling->options->dump_bytes && !spec->no_call_chains;
}

bool ks_sampling_dumps_stacks(const struct ks_sampling *sampling)
{
	KS_VEC_FOR_EACH(spec, &sampling->events->specs)
		if (wants_dumps(sampling, spec))
			return true;
	return false;
}

/* As with perf, the kernel's chain then has only the kernel's frames. */
static void ask_for_dumps(const struct ks_sampling *sampling, struct perf_event_attr *attr)
{
	attr->sample_type |= KS_SAMPLE_STACK_DUMP;
	attr->sample_regs_user = host_abi->perf_mask;
	attr->sample_stack_user =
		attr->sample_stack_user ?: sampling->options->dump_bytes ?: KS_DEFAULT_DUMP_BYTES;
	attr->exclude_callchain_user = 1;
}

static struct perf_event_attr sampling_attr(const struct ks_sampling *sampling,
					    const struct ks_event_spec *spec)
{
	const struct ks_record_options *options = sampling->options;
	struct perf_event_attr attr = spec->attr;

	attr.sample_type |= SAMPLE_FIELDS;
	if (attr.type == PERF_TYPE_TRACEPOINT)
		attr.sample_type |= PERF_SAMPLE_RAW;
	if (options->call_chains && !spec->no_call_chains)
		attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr.exclude_callchain_kernel = options->only_user_frames;
	attr.exclude_callchain_user = attr.exclude_callchain_user || options->only_kernel_frames;
	if (wants_dumps(sampling, spec))
		ask_for_dumps(sampling, &attr);
	if (options->content.data_addresses)
		attr.sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC;
	if (options->content.cgroups)
		attr.sample_type |= PERF_SAMPLE_CGROUP;
	set_rate(sampling, &attr);
	ks_event_choose_sides(spec, options->host, options->guest, &attr);
	/* Neither PEBS nor IBS can sample a guest, so :P means no precision where guests count. */
	if (spec->most_precise && !attr.exclude_guest)
		attr.precise_ip = 0;
	return attr;
}

bool ks_sampling_is_plain(const struct ks_sampling *sampling, const struct ks_event_spec *spec)
{
	struct perf_event_attr attr = sampling_attr(sampling, spec);

	return attr.sample_type == (KS_BPF_SAMPLE_TYPE | PERF_SAMPLE_PERIOD) && !attr.freq &&
	       attr.sample_period == 1 && !attr.exclude_kernel && !spec->filter && !spec->cgroup;
}

static void add_bpf_event(const struct ks_sampling *sampling, const struct ks_event_spec *spec)
{
	struct perf_event_attr attr = sampling_attr(sampling, spec);

	attr.size = sizeof(attr);
	attr.sample_type = KS_BPF_SAMPLE_TYPE;
	attr.read_format = PERF_FORMAT_ID;
	attr.sample_id_all = attr.use_clockid = 1;
	attr.clockid = sampling->options->content.clock;
	ks_attrs_add_id(sampling->attrs, ks_attrs_add(sampling->attrs, &attr, spec->name, false),
			spec->bpf_id);
}

static struct perf_event_attr tracker_attr(const struct ks_record_content *content)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_period = 1,
		.sample_type = SAMPLE_FIELDS,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.mmap = !content->no_code,
		.mmap2 = !content->no_code,
		.mmap_data = content->data_maps,
		.build_id = content->all_build_ids,
		.comm = 1,
		.comm_exec = 1,
		.task = 1,
		.context_switch = content->switches,
		.namespaces = content->namespaces,
		.cgroup = content->cgroups,
		.ksymbol = !content->no_bpf_symbols && !content->no_code,
		.bpf_event = !content->no_bpf_symbols && !content->no_code,
	};
}

static int open_event(struct ks_sampling *sampling, struct ks_counter_request request,
		      struct ks_error *err)
{
	const struct ks_record_content *content = &sampling->options->content;
	const struct ks_target *target = sampling->target;
	bool on_all_tasks = request.spec->whole_host || !ks_target_is_by_thread(target);
	struct perf_event_attr *attr = &request.attr;

	request.tids = on_all_tasks ? &ks_any_one : &target->tids;
	if (!request.cpus)
		request.cpus = request.spec->whole_host ? &target->online_cpus : &target->cpus;
	request.pmu_folder = sampling->events->pmu_folder;
	attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_ID | PERF_FORMAT_LOST;
	attr->sample_id_all = 1;
	/* A copy of the kernel's code is of use only if every later change to it is known. */
	attr->disabled = !attr->text_poke;
	attr->inherit = !on_all_tasks && target->follows_children;
	attr->enable_on_exec = !on_all_tasks && target->starts_at_exec &&
			       (attr->task || !sampling->options->delay_ns);
	attr->use_clockid = content->chose_clock;
	attr->clockid = content->clock;
	return ks_counters_open(&sampling->counters, &request, sampling->attrs, sampling->notes,
				err);
}

/* Returns what follows the name in an event such as "cycles:G", or NULL if it is another. */
static const char *after_cycles(const struct ks_event_spec *spec)
{
	const char *rest = spec->name + (ks_starts_with(spec->name, "cpu-") ? strlen("cpu-") : 0);

	return ks_starts_with(rest, "cycles") ? rest + strlen("cycles") : NULL;
}

static bool has_stand_in(const struct ks_event_spec *spec)
{
	return spec->is_default ||
	       (spec->attr.type == PERF_TYPE_HARDWARE &&
		spec->attr.config == PERF_COUNT_HW_CPU_CYCLES && ks_host_lacks_cycles());
}

static int open_sampling_event(struct ks_sampling *sampling, const struct ks_event_spec *spec,
			       struct ks_error *err)
{
	struct ks_counter_request request = { .spec = spec, .attr = sampling_attr(sampling, spec) };
	struct ks_event_spec fallback = *spec;
	size_t before = sampling->counters.list.len;

	if (spec->tool)
		return ks_fail(err, -EINVAL, "%s has no samples; count it with `kvmscope stat`",
			       spec->name);

	int ret = open_event(sampling, request, err);

	if (ret != -ENOENT || sampling->counters.list.len != before || !has_stand_in(spec))
		return ret;
	ks_notes_add(sampling->notes, spec->is_default ? KS_NOTE_DETAIL : KS_NOTE_WARNING,
		     "no PMU can be used, so %s falls back to cpu-clock", spec->name);

	KS_AUTO_FREE char *name = ks_format("cpu-clock%s", after_cycles(spec) ?: "");

	fallback.name = after_cycles(spec) ? name : spec->name;
	request.spec = &fallback;
	request.attr.precise_ip = 0;
	request.attr.type = PERF_TYPE_SOFTWARE;
	request.attr.config = PERF_COUNT_SW_CPU_CLOCK;
	return open_event(sampling, request, err);
}

/*
 * The tracker is an event of its own, so that it can run while /proc is read, before sampling
 * starts. It runs on every CPU, since a task may map a file on one CPU and run it on another.
 */
static int open_tracker(struct ks_sampling *sampling, struct ks_error *err)
{
	struct ks_event_spec spec = { .name = "dummy:u" };

	KS_VEC_FOR_EACH(event, &sampling->events->specs)
		spec.whole_host = spec.whole_host || event->whole_host;
	return open_event(sampling,
			  (struct ks_counter_request){
				  .spec = &spec,
				  .attr = tracker_attr(&sampling->options->content),
				  .cpus = &sampling->target->online_cpus,
			  },
			  err);
}

static int open_on_all_tasks(struct ks_sampling *sampling, struct perf_event_attr attr,
			     const struct ks_ints *cpus, struct ks_error *err)
{
	static const struct ks_event_spec spec = { .name = "dummy:u", .whole_host = true };

	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_DUMMY;
	attr.sample_period = 1;
	attr.sample_type = SAMPLE_FIELDS;
	attr.exclude_kernel = attr.exclude_hv = 1;
	return open_event(sampling,
			  (struct ks_counter_request){ .spec = &spec, .attr = attr, .cpus = cpus },
			  err);
}

/* Patched code may jump to new trampolines, whose symbols a tracker of some threads would miss. */
static int open_decoder_events(struct ks_sampling *sampling, struct ks_error *err)
{
	const struct ks_record_content *content = &sampling->options->content;
	const struct ks_target *target = sampling->target;
	struct perf_event_attr switches = { .context_switch = 1 };
	struct perf_event_attr patches = { .text_poke = 1,
					   .ksymbol = ks_target_is_by_thread(target) };

	if (content->cpu_switches)
		KS_TRY(open_on_all_tasks(sampling, switches, &target->cpus, err));
	return content->code_patches
		       ? open_on_all_tasks(sampling, patches, &target->online_cpus, err)
		       : 0;
}

/* Descriptors number threads times CPUs times events, which on a large host can pass the limit. */
static void widen_if_too_many(const struct ks_sampling *sampling)
{
	struct ks_target *target = sampling->target;
	size_t places = target->tids.len * target->online_cpus.len;

	if (target->tids.len <= 1 ||
	    (places <= MAX_COUNTERS_OF_EVENT &&
	     ks_make_room_for_descriptors(places * (sampling->events->specs.len + 1))))
		return;
	target->is_filtered = true;
	ks_detail(
		sampling->notes,
		"%zu threads on %zu CPUs need too many descriptors, so all tasks are sampled, and "
		"the others' samples dropped",
		target->tids.len, target->online_cpus.len);
}

static size_t default_ring_pages(const struct ks_sampling *sampling)
{
	size_t bytes = SAMPLING_RING_BYTES;
	bool bpf_has_scheduler = false;

	KS_VEC_FOR_EACH(spec, &sampling->events->specs)
		bpf_has_scheduler |= spec->bpf_id && spec->whole_host;
	KS_VEC_FOR_EACH(spec, &sampling->events->specs)
		if (spec->attr.type == PERF_TYPE_TRACEPOINT && !spec->bpf_id)
			bytes = KS_MAX(bytes, bpf_has_scheduler && !spec->origin
						      ? INTERRUPTS_RING_BYTES
						      : TRACING_RING_BYTES);
	if (ks_sampling_dumps_stacks(sampling))
		bytes = DUMPING_RING_BYTES;
	while (bytes > SAMPLING_RING_BYTES &&
	       bytes * sampling->target->online_cpus.len > ALL_RINGS_BYTES)
		bytes /= 2;
	return bytes / (size_t)getpagesize();
}

static int watch(const struct ks_sampling *sampling, int fd, bool is_tracker, struct ks_error *err)
{
	struct epoll_event wanted = { .events = EPOLLIN,
				      .data.u64 = ks_key_of_pair(is_tracker, (uint32_t)fd) };

	if (epoll_ctl(sampling->epoll_fd, EPOLL_CTL_ADD, fd, &wanted) && errno != EEXIST)
		return ks_fail(err, ks_errno(), "cannot wait for events: %m");
	return 0;
}

int ks_sampling_wake_on(const struct ks_sampling *sampling, int fd, struct ks_error *err)
{
	return watch(sampling, fd, false, err);
}

/* A ring wakes every event that writes to it, and an event hangs up when its thread is gone. */
static int watch_counters(struct ks_sampling *sampling, struct ks_error *err)
{
	sampling->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	KS_VEC_FOR_EACH(counter, &sampling->counters.list) {
		if (counter->attr == sampling->counters.tracker) {
			KS_TRY(watch(sampling, counter->fd, true, err));
			sampling->live_trackers++;
			sampling->tracks_all_tasks = counter->tid < 0;
		} else if (!counter->attr->index) {
			KS_TRY(watch(sampling, counter->fd, false, err));
		}
	}
	KS_VEC_FOR_EACH(ring, &sampling->counters.rings)
		KS_TRY(watch(sampling, ring->fd, false, err));
	return 0;
}

void ks_sampling_drop_ended_threads(struct ks_sampling *sampling)
{
	struct epoll_event ready[256];
	int count = epoll_wait(sampling->epoll_fd, ready, KS_ARRAY_LEN(ready), 0);

	for (int i = 0; i < count; i++) {
		int fd = (int)(uint32_t)ready[i].data.u64;
		bool is_tracker = ready[i].data.u64 >> 32;

		if (ready[i].events & EPOLLHUP &&
		    !epoll_ctl(sampling->epoll_fd, EPOLL_CTL_DEL, fd, NULL))
			sampling->live_trackers -= is_tracker;
	}
}

int ks_sampling_open(struct ks_sampling *sampling, struct ks_error *err)
{
	struct ks_counters *counters = &sampling->counters;
	struct ks_attrs *attrs = sampling->attrs;
	const struct ks_record_options *options = sampling->options;
	size_t pages = options->ring_pages ?: default_ring_pages(sampling);

	if (!host_abi && ks_sampling_dumps_stacks(sampling))
		return ks_fail(err, -ENOTSUP,
			       "stacks are unwound by DWARF only on x86-64 and arm64; use -g");
	do {
		ks_counters_fini(counters);
		ks_attrs_fini(attrs);
		*attrs = (struct ks_attrs){ 0 };
		widen_if_too_many(sampling);
		KS_VEC_FOR_EACH(spec, &sampling->events->specs) {
			if (spec->bpf_id)
				add_bpf_event(sampling, spec);
			else
				KS_TRY(open_sampling_event(sampling, spec, err));
		}
		KS_TRY(open_decoder_events(sampling, err));
		KS_TRY(open_tracker(sampling, err));
	} while (ks_target_has_grown(sampling->target, sampling->notes));
	counters->tracker = attrs->list.items[attrs->list.len - 1];
	counters->tracker_pages = KS_MAX(TRACKER_RING_BYTES / (size_t)getpagesize(),
					 options->content.switches ? pages : 1);
	KS_TRY(ks_counters_map(counters, pages, options->ring_pages, sampling->notes, err));
	return watch_counters(sampling, err);
}
