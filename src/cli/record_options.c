#include "cli/record_options.h"

#include <unistd.h>

#include "base/text.h"
#include "cli/values.h"

#define MAX_RING_PAGES ((uint64_t)1 << 20)

static int parse_ring_pages(void *member, const char *text, struct ks_error *err)
{
	uint64_t count, page = (uint64_t)getpagesize();
	size_t *pages = member;

	if (!ks_parse_u64(text, 10, &count))
		count = ks_parse_quantity(text, KS_UNIT_SIZE, &count) ? (count + page - 1) / page
								      : 0;
	if (!count || count > MAX_RING_PAGES)
		return ks_fail(err, -EINVAL, "'%s' is not a number of pages, or a size up to 4G",
			       text);
	for (*pages = 1; *pages < count;)
		*pages *= 2;
	return 0;
}

static int parse_frequency(void *member, const char *text, struct ks_error *err)
{
	uint64_t *hz = member;

	*hz = UINT64_MAX;
	if (!strcmp(text, "max") || (ks_parse_u64(text, 10, hz) && *hz))
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a number of samples a second, or max", text);
}

const struct ks_option ks_target_options[] = {
	KS_OPT(struct ks_target_spec, all_cpus, .name = "all-cpus", .letter = 'a',
	       .help = "the whole host; the default without another target or a command"),
	KS_OPT(struct ks_target_spec, vms, .name = "vm", .value = "NAME,...",
	       .help = "these VMs; with -a, also those of the name that start later"),
	KS_OPT(struct ks_target_spec, pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "these processes, such as a VM's VMM"),
	KS_OPT(struct ks_target_spec, tids, .name = "tid", .letter = 't', .value = "TID,...",
	       .help = "these threads, such as a vCPU's"),
	KS_OPT(struct ks_target_spec, cpus, .name = "cpu", .letter = 'C', .value = "CPU,...",
	       .help = "only on these CPUs of the host, such as 0,4-7"),
	{ 0 },
};

const struct ks_option ks_capture_options[] = {
	KS_TARGET_OPTIONS(struct ks_record_args, target),
	KS_OPT(struct ks_record_args, events, .name = "event", .letter = 'e', .value = "EVENT,...",
	       .whole = true, .help = "record these, such as cycles, cpu-clock or kvm:kvm_exit"),
	KS_OPT_CUSTOM(struct ks_record_args, ring_pages, parse_ring_pages, .name = "mmap-pages",
		      .letter = 'm', .value = "PAGES",
		      .help = "each CPU's buffer; also as a size: 8M"),
	KS_GUEST_OPTIONS(struct ks_record_args, guest),
	{ 0 },
};

const struct ks_option ks_record_options[] = {
	KS_OPT(struct ks_record_args, output, .name = "output", .letter = 'o', .value = "FILE",
	       .help = "where to write; - is standard output"),
	KS_OPT(struct ks_record_args, output, .name = "input", .letter = 'i', .value = "FILE",
	       .only_before = true),
	/* What these ask for is always done. */
	KS_OPT(struct ks_record_args, ignored, .name = "raw-samples", .letter = 'R'),
	KS_OPT(struct ks_record_args, ignored, .name = "force", .letter = 'f'),
	{ .kind = KS_OPTION_GROUP, .group = ks_capture_options },
	{ 0 },
};

const struct ks_option ks_sampling_options[] = {
	KS_OPT_CUSTOM(struct ks_record_args, frequency_hz, parse_frequency, .name = "freq",
		      .letter = 'F', .value = "HZ",
		      .help = "samples a second on each CPU (default: 4000)"),
	KS_OPT(struct ks_record_args, period, .name = "count", .letter = 'c', .value = "N",
	       .help = "take a sample every N events instead"),
	KS_OPT(struct ks_record_args, call_chains, .letter = 'g', .help = "record call stacks"),
	{ 0 },
};
