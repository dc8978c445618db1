#include "cli/options/record_options.h"

#include <ctype.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/options/aux_options.h"
#include "cli/options/scope_options.h"
#include "cli/options/values.h"
#include "perfdata/format/stack_dump.h"
#include "perfdata/write/deflate.h"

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

/* "PAGES", "PAGES,AUX_PAGES" or ",AUX_PAGES" */
static int parse_both_rings(void *member, const char *text, struct ks_error *err)
{
	struct ks_record_args *args = member;
	KS_AUTO_FREE char *first = ks_strndup(text, strcspn(text, ","));
	const char *comma = strchr(text, ',');

	if (*first || !comma)
		KS_TRY(parse_ring_pages(&args->ring_pages, first, err));
	return comma ? parse_ring_pages(&args->aux.ring_pages, comma + 1, err) : 0;
}

static int parse_frequency(void *member, const char *text, struct ks_error *err)
{
	uint64_t *hz = member;

	*hz = UINT64_MAX;
	if (!strcmp(text, "max") || (ks_parse_u64(text, 10, hz) && *hz))
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a number of samples a second, or max", text);
}

static bool take_word(const char **words, const char *word)
{
	size_t len = strcspn(*words, ",");

	if (len != strlen(word) || !ks_starts_with(*words, word))
		return false;
	*words += len + ((*words)[len] == ',');
	return true;
}

int ks_take_stack_method(const char **words, struct ks_record_args *args, struct ks_error *err)
{
	uint64_t bytes = KS_DEFAULT_DUMP_BYTES;

	if (take_word(words, "fp"))
		bytes = 0;
	else if (!take_word(words, "dwarf"))
		return 0;

	KS_AUTO_FREE char *size = ks_strndup(*words, strcspn(*words, ","));

	if (bytes && isdigit((unsigned char)*size)) {
		if (!(ks_parse_u64(size, 0, &bytes) ||
		      ks_parse_quantity(size, KS_UNIT_SIZE, &bytes)) ||
		    !bytes || bytes > KS_MAX_DUMP_BYTES)
			return ks_fail(err, -EINVAL,
				       "'%s' is not a size of stack from 1 to %d bytes", size,
				       KS_MAX_DUMP_BYTES);
		take_word(words, size);
	}
	args->call_chains = true;
	args->dump_bytes = (uint32_t)KS_ALIGN_UP(bytes, 8);
	return 0;
}

static int parse_call_graph(void *member, const char *text, struct ks_error *err)
{
	struct ks_record_args *args = member;
	const char *rest = text;

	args->call_chains = false;
	args->dump_bytes = 0;
	KS_TRY(ks_take_stack_method(&rest, args, err));
	if (args->call_chains ? !*rest : !strcmp(text, "no") || !strcmp(text, "none"))
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not supported; use fp, dwarf or dwarf,SIZE", text);
}

static int parse_level(void *member, const char *text, struct ks_error *err)
{
	int32_t *level = member;

	if (ks_parse_s32(text, level) && *level >= 0 && *level <= KS_MAX_COMPRESSION_LEVEL)
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a level from 0 to %d", text,
		       KS_MAX_COMPRESSION_LEVEL);
}

static int parse_clock(void *member, const char *text, struct ks_error *err)
{
	static const struct {
		const char *name, *short_name;
		int id;
	} clocks[] = {
		{ "monotonic", "mono", CLOCK_MONOTONIC },
		{ "monotonic_raw", "raw", CLOCK_MONOTONIC_RAW },
		{ "realtime", "real", CLOCK_REALTIME },
		{ "boottime", "boot", CLOCK_BOOTTIME },
		{ "tai", "tai", CLOCK_TAI },
	};
	const char *name = text + (strncasecmp(text, "CLOCK_", 6) ? 0 : 6);
	struct ks_record_content *content = member;
	int32_t id = -1;

	ks_parse_s32(text, &id);
	for (size_t i = 0; i < KS_ARRAY_LEN(clocks); i++) {
		if (id == clocks[i].id || !strcasecmp(name, clocks[i].name) ||
		    !strcasecmp(name, clocks[i].short_name)) {
			content->chose_clock = true;
			content->clock = clocks[i].id;
			return 0;
		}
	}
	return ks_fail(
		err, -EINVAL,
		"there is no clock '%s'; use monotonic, monotonic_raw, realtime, boottime or "
		"tai",
		text);
}

static int parse_synthesis(void *member, const char *text, struct ks_error *err)
{
	static const struct {
		const char *name;
		unsigned int parts;
	} choices[] = {
		{ "no", 0 },
		{ "none", 0 },
		{ "all", KS_SYNTH_ALL },
		{ "task", KS_SYNTH_TASKS },
		{ "mmap", KS_SYNTH_TASKS | KS_SYNTH_MAPS },
		{ "cgroup", KS_SYNTH_CGROUPS },
	};
	KS_AUTO_FREE char *copy = ks_strdup(text);
	unsigned int *left_out = member;

	*left_out = KS_SYNTH_ALL;
	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		size_t i = 0;

		while (i < KS_ARRAY_LEN(choices) && strcasecmp(word, choices[i].name) != 0)
			i++;
		if (i == KS_ARRAY_LEN(choices))
			return ks_fail(err, -EINVAL,
				       "'%s' is not one of no, all, task, mmap and cgroup", word);
		*left_out &= ~choices[i].parts;
	}
	return 0;
}

const struct ks_option ks_target_options[] = {
	KS_OPT(struct ks_target_spec, all_cpus, .name = "all-cpus", .letter = 'a',
	       .help = "the whole host; this is the default if no target or command is given"),
	KS_OPT(struct ks_target_spec, vms, .name = "vm", .value = "NAME,...",
	       .help = "these VMs, by name, UUID, id or pattern; with -a, also those that start "
		       "later"),
	KS_OPT(struct ks_target_spec, pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "these processes, such as a VM's VMM"),
	KS_OPT(struct ks_target_spec, tids, .name = "tid", .letter = 't', .value = "TID,...",
	       .help = "these threads, such as a vCPU's"),
	KS_OPT(struct ks_target_spec, user, .name = "uid", .letter = 'u', .value = "USER",
	       .help = "the running processes of this user, such as libvirt-qemu"),
	KS_OPT(struct ks_target_spec, cpus, .name = "cpu", .letter = 'C', .value = "CPU,...",
	       .help = "only on these CPUs of the host, such as 0,4-7"),
	{ 0 },
};

const struct ks_option ks_inherit_option[] = {
	KS_OPT(struct ks_target_spec, no_inherit, .name = "no-inherit", .letter = 'i',
	       .help = "leave out the tasks that the target starts"),
	{ 0 },
};

const struct ks_option ks_event_source_option[] = {
	KS_OPT_SCALAR(bool, .name = "no-bpf",
		      .help = "take exits and scheduling from perf_event, which costs guests more"),
	{ 0 },
};

const struct ks_option ks_ring_option[] = {
	KS_OPT_PARSER(parse_ring_pages, .name = "mmap-pages", .letter = 'm', .value = "PAGES",
		      .help = "the size of each CPU's buffer, in pages or as in 8M"),
	{ 0 },
};

const struct ks_option ks_capture_options[] = {
	KS_OPT_USE(struct ks_record_args, target, ks_target_options),
	KS_OPT(struct ks_record_args, events, .name = "event", .letter = 'e', .value = "EVENT,...",
	       .whole = true, .help = "record these, such as cycles, cpu-clock or kvm:kvm_exit"),
	KS_OPT_INCLUDE(ks_scope_options),
	KS_OPT_PARSER(parse_both_rings, .name = "mmap-pages", .letter = 'm', .value = "PAGES[,AUX]",
		      .help = "the size of each CPU's buffer, and of its trace buffer, in pages or "
			      "as in 8M"),
	KS_OPT_USE(struct ks_record_args, guest, ks_guest_options),
	{ 0 },
};

static const struct ks_option content_options[] = {
	KS_OPT_HEADING("What else to record"),
	KS_OPT(struct ks_record_args, content.data_addresses, .name = "data", .letter = 'd',
	       .help = "data addresses, and the mappings of data"),
	KS_OPT(struct ks_record_args, switch_events, .name = "switch-events",
	       .help = "every context switch"),
	KS_OPT(struct ks_record_args, content.namespaces, .name = "namespaces",
	       .help = "each task's namespaces"),
	KS_OPT(struct ks_record_args, content.cgroups, .name = "all-cgroups",
	       .help = "each sample's cgroup"),
	KS_OPT(struct ks_record_args, content.all_build_ids, .name = "buildid-all",
	       .help = "the build-id of every program, and not only of those with samples"),
	KS_OPT(struct ks_record_args, content.all_build_ids, .name = "buildid-mmap"),
	KS_OPT(struct ks_record_args, content.no_bpf_symbols, .name = "no-bpf-event",
	       .help = "leave out the names of BPF programs"),
	KS_OPT_USE(struct ks_record_args, target, ks_inherit_option),
	KS_OPT_CUSTOM(struct ks_record_args, content.not_synthesized, parse_synthesis,
		      .name = "synth", .is_words = true, .value = "WHAT,...",
		      .help = "which existing state to record at the start: all, no, task, mmap or "
			      "cgroup"),
	KS_OPT_CUSTOM(struct ks_record_args, content, parse_clock, .name = "clockid", .letter = 'k',
		      .value = "CLOCK", .help = "take times from this clock, such as monotonic"),
	{ 0 },
};

const struct ks_option ks_record_options[] = {
	/* Before its subcommand, `perf kvm` has one file name under both letters. */
	KS_OPT_USE(struct ks_record_args, output, ks_file_options, .pick = "--input",
		   .only_before = true, .is_hidden = true),
	KS_OPT_NO_OPS(ks_host_symbol_options, "--no-demangle",
		      .help = "a recording keeps mangled names; give this option to `report`"),
	KS_OPT_INCLUDE(ks_capture_options),
	KS_OPT_USE(struct ks_record_args, output, ks_file_options, .pick = "--output"),
	KS_OPT_CUSTOM(struct ks_record_args, compression_level, parse_level,
		      .name = "compression-level", .letter = 'z', .value = "N", .bare = "1",
		      .attached = true, .help = "compress with zstd, at level 1 or N"),
	KS_OPT(struct ks_record_args, max_bytes, .name = "max-size", .value = "SIZE",
	       .unit = KS_UNIT_SIZE,
	       .help = "stop at this size; with --keep, the limit for all dumps together (default: "
		       "2G)"),
	KS_OPT_USE(struct ks_record_args, delay_ns, ks_delay_option),
	KS_OPT(struct ks_record_args, per_thread, .name = "per-thread",
	       .help = "only the threads that the target has at the start"),
	KS_OPT(struct ks_record_args, priority, .name = "realtime", .letter = 'r',
	       .value = "PRIORITY",
	       .help = "empty the buffers at this priority of SCHED_FIFO, from 1 to 99"),
	KS_OPT(struct ks_record_args, dry_run, .name = "dry-run",
	       .help = "only check the options and open the events"),
	KS_OPT_INCLUDE(content_options),
	KS_OPT_USE(struct ks_record_args, series, ks_series_options),
	KS_OPT_USE(struct ks_record_args, aux, ks_aux_trace_options),
	KS_OPT_NO_OPS(ks_perf_options,
		      "--raw-samples --timestamp --period --sample-cpu --sample-identifier"),
	KS_OPT_NO_OPS(ks_perf_options, "--no-buildid-cache --force --proc-map-timeout"),
	KS_OPT_REFUSED("aux-sample", 0, "a trace is recorded whole, or in snapshots with -S"),
	{ 0 },
};

const struct ks_option ks_sampling_options[] = {
	KS_OPT_HEADING("Sampling"),
	KS_OPT_CUSTOM(struct ks_record_args, frequency_hz, parse_frequency, .name = "freq",
		      .is_words = true, .letter = 'F', .value = "HZ",
		      .help = "samples a second on each CPU (default: 4000); with guests' stacks, "
			      "the default is 499"),
	KS_OPT(struct ks_record_args, strict_frequency, .name = "strict-freq",
	       .help = "fail if the kernel's limit is below the rate of -F"),
	KS_OPT(struct ks_record_args, period, .name = "count", .letter = 'c', .value = "N",
	       .help = "take a sample every N events, instead of at a frequency"),
	KS_OPT(struct ks_record_args, call_chains, .letter = 'g', .help = "record call stacks"),
	KS_OPT_PARSER(parse_call_graph, .name = "call-graph", .is_words = true, .value = "HOW",
		      .help = "record call stacks; HOW is fp or dwarf[,SIZE], the way to unwind "
			      "the host's programs"),
	KS_OPT(struct ks_record_args, only_kernel_frames, .name = "kernel-callchains",
	       .help = "keep only the kernel frames of the host's stacks"),
	KS_OPT(struct ks_record_args, only_user_frames, .name = "user-callchains",
	       .help = "keep only the user frames of the host's stacks"),
	{ 0 },
};
