#include "perfdata/format/describe.h"

#include <inttypes.h>
#include <time.h>

/* The state of turning one feature into lines of text. */
struct feature_printer {
	const struct ks_header *header;
	struct ks_header_lines *lines;
	struct ks_cursor cur;
	const char *label;
	struct ks_buf text; /* of the line being made */
};

void ks_header_lines_fini(struct ks_header_lines *lines)
{
	free(lines->items);
	ks_arena_fini(&lines->arena);
}

static void end_line(struct feature_printer *out, const char *label)
{
	struct ks_header_lines *lines = out->lines;

	if (out->text.len && !out->cur.failed)
		KS_VEC_PUSH(lines,
			    (struct ks_header_line){
				    ks_arena_strdup(&lines->arena, label),
				    ks_arena_strdup(&lines->arena, ks_buf_text(&out->text)) });
	out->text.len = 0;
}

#define PRINT(out, ...) ks_buf_format(&(out)->text, __VA_ARGS__)

static const char *comma(const struct feature_printer *out)
{
	return out->text.len ? ", " : "";
}

/* Reads the length of a list. Every item takes four bytes at least. */
static size_t get_count(struct feature_printer *out)
{
	return ks_cursor_bound(&out->cur, ks_cursor_u32(&out->cur), 4);
}

static const char *get_string(struct feature_printer *out)
{
	return ks_feature_string_get(&out->cur);
}

static void describe_string(struct feature_printer *out)
{
	PRINT(out, "%s", get_string(out));
}

static void describe_u32(struct feature_printer *out)
{
	PRINT(out, "%u", ks_cursor_u32(&out->cur));
}

static void describe_u64(struct feature_printer *out)
{
	PRINT(out, "%" PRIu64, ks_cursor_u64(&out->cur));
}

static void describe_cpu_counts(struct feature_printer *out)
{
	PRINT(out, "%u", out->header->cpus_online);
	end_line(out, "nrcpus online");
	PRINT(out, "%u", out->header->cpus_available);
}

static void describe_memory(struct feature_printer *out)
{
	PRINT(out, "%" PRIu64 " kB", out->header->total_memory_kib);
}

static void describe_command_line(struct feature_printer *out)
{
	KS_VEC_FOR_EACH(word, &out->header->command_line)
		PRINT(out, "%s%s", out->text.len ? " " : "", *word);
}

static void describe_sample_fields(struct feature_printer *out, uint64_t sample_type)
{
	static const char *const names[] = {
		"IP",
		"TID",
		"TIME",
		"ADDR",
		"READ",
		"CALLCHAIN",
		"ID",
		"CPU",
		"PERIOD",
		"STREAM_ID",
		"RAW",
		"BRANCH_STACK",
		"REGS_USER",
		"STACK_USER",
		"WEIGHT",
		"DATA_SRC",
		"IDENTIFIER",
		"TRANSACTION",
		"REGS_INTR",
		"PHYS_ADDR",
		"AUX",
		"CGROUP",
		"DATA_PAGE_SIZE",
		"CODE_PAGE_SIZE",
		"WEIGHT_STRUCT",
	};

	for (const char *between = ""; sample_type; sample_type &= sample_type - 1, between = "|") {
		size_t bit = (size_t)__builtin_ctzll(sample_type);

		if (bit < KS_ARRAY_LEN(names))
			PRINT(out, "%s%s", between, names[bit]);
		else
			PRINT(out, "%sbit %zu", between, bit);
	}
}

/* This reads the attrs, which a recording has even without EVENT_DESC. */
static void describe_events(struct feature_printer *out)
{
	KS_VEC_FOR_EACH(attr, &out->header->attrs.list) {
		const struct perf_event_attr *perf = &(*attr)->perf;

		PRINT(out, "name = %s, type = %u, config = %#llx, sample_%s = %llu, sample_type = ",
		      (*attr)->name, perf->type, perf->config, perf->freq ? "freq" : "period",
		      perf->sample_period);
		describe_sample_fields(out, perf->sample_type);
		PRINT(out, "%s%s%s%s", perf->exclude_user ? ", exclude_user = 1" : "",
		      perf->exclude_kernel ? ", exclude_kernel = 1" : "",
		      perf->exclude_host ? ", exclude_host = 1" : "",
		      perf->exclude_guest ? ", exclude_guest = 1" : "");
		end_line(out, "event");
	}
}

static void describe_cpu_topology(struct feature_printer *out)
{
	static const char *const labels[] = { "sibling sockets", "sibling threads" };

	for (size_t i = 0; i < KS_ARRAY_LEN(labels); i++) {
		for (size_t left = get_count(out); left; left--) {
			describe_string(out);
			end_line(out, labels[i]);
		}
	}
}

static void describe_numa_nodes(struct feature_printer *out)
{
	for (size_t left = get_count(out); left; left--) {
		KS_AUTO_FREE char *label = ks_format("node%u", ks_cursor_u32(&out->cur));

		PRINT(out, "total = %" PRIu64 " kB", ks_cursor_u64(&out->cur));
		PRINT(out, ", free = %" PRIu64 " kB", ks_cursor_u64(&out->cur));
		PRINT(out, ", cpus = %s", get_string(out));
		end_line(out, label);
	}
}

static void describe_pmus(struct feature_printer *out)
{
	for (size_t left = get_count(out); left; left--) {
		uint32_t type = ks_cursor_u32(&out->cur);

		PRINT(out, "%s%s = %u", comma(out), get_string(out), type);
	}
}

static void describe_groups(struct feature_printer *out)
{
	const struct ks_attrs *attrs = &out->header->attrs;
	size_t unnamed = attrs->list.len; /* an event is in one group at most */

	for (size_t left = get_count(out); left; left--) {
		const char *name = get_string(out);
		size_t first = ks_cursor_u32(&out->cur), end = first + ks_cursor_u32(&out->cur);

		PRINT(out, "%s{", strcmp(name, "{anon_group}") ? name : "");
		for (size_t i = first; i < end && i < attrs->list.len && unnamed; i++, unnamed--)
			PRINT(out, "%s%s", i > first ? "," : "", attrs->list.items[i]->name);
		PRINT(out, "}");
		end_line(out, out->label);
	}
}

static void describe_caches(struct feature_printer *out)
{
	if (ks_cursor_u32(&out->cur) != 1) /* the version */
		return;
	for (size_t left = get_count(out); left; left--) {
		PRINT(out, "L%u", ks_cursor_u32(&out->cur));
		ks_cursor_array(&out->cur, 3, 4); /* line size, sets and ways */
		PRINT(out, " %s", get_string(out));
		PRINT(out, " %s", get_string(out));
		PRINT(out, " [%s]", get_string(out));
		end_line(out, out->label);
	}
}

static void print_seconds(struct feature_printer *out, uint64_t ns)
{
	PRINT(out, "%" PRIu64 ".%06" PRIu64, ns / KS_NS_PER_S, ns % KS_NS_PER_S / KS_NS_PER_US);
}

static void describe_sample_times(struct feature_printer *out)
{
	uint64_t first_ns = out->header->first_sample_ns, last_ns = out->header->last_sample_ns;

	print_seconds(out, first_ns);
	end_line(out, "time of first sample");
	print_seconds(out, last_ns);
	end_line(out, "time of last sample");
	if (last_ns >= first_ns)
		PRINT(out, "%.3f ms", (double)(last_ns - first_ns) / (double)KS_NS_PER_MS);
}

static void describe_compression(struct feature_printer *out)
{
	ks_cursor_u32(&out->cur); /* the version */
	PRINT(out, "%s", ks_cursor_u32(&out->cur) == 1 ? "Zstd" : "Unknown");
	PRINT(out, ", level = %u", ks_cursor_u32(&out->cur));
	PRINT(out, ", ratio = %u", ks_cursor_u32(&out->cur));
}

/* Prints a list of NAME=VALUE pairs. */
static void describe_pairs(struct feature_printer *out)
{
	for (size_t left = get_count(out); left; left--) {
		PRINT(out, "%s%s", comma(out), get_string(out));
		PRINT(out, "=%s", get_string(out));
	}
}

static void describe_pmu_capabilities(struct feature_printer *out)
{
	for (size_t left = get_count(out); left; left--) {
		describe_pairs(out);

		KS_AUTO_FREE char *label = ks_format("%s pmu capabilities", get_string(out));

		end_line(out, label);
	}
}

static void describe_clock(struct feature_printer *out)
{
	ks_cursor_u32(&out->cur); /* the version */

	uint32_t clock = ks_cursor_u32(&out->cur);
	time_t wall = (time_t)(ks_cursor_u64(&out->cur) / KS_NS_PER_S);
	struct tm parts;
	char date[32];

	if (!gmtime_r(&wall, &parts) || !strftime(date, sizeof(date), "%F %T", &parts))
		return;
	PRINT(out, "%s UTC = ", date);
	print_seconds(out, ks_cursor_u64(&out->cur));
	PRINT(out, " (clock %u)", clock);
}

static void describe_build_ids(struct feature_printer *out)
{
	PRINT(out, "%zu", out->header->file_ids.len);
}

static void describe_tracepoints(struct feature_printer *out)
{
	PRINT(out, "%zu", out->header->tracepoints.by_id.len);
}

/* A feature without a function appears only by name, in the line "features". */
static const struct feature_kind {
	const char *name, *label;
	void (*describe)(struct feature_printer *out);
	bool is_topology;
} features[] = {
#define FEATURE(name, ...) [KS_FEATURE_##name] = { #name, __VA_ARGS__ }
	FEATURE(TRACING_DATA, "tracepoint formats", describe_tracepoints, false),
	FEATURE(BUILD_ID, "build-ids", describe_build_ids, false),
	FEATURE(HOSTNAME, "hostname", describe_string, false),
	FEATURE(OSRELEASE, "os release", describe_string, false),
	FEATURE(VERSION, "perf version", describe_string, false),
	FEATURE(ARCH, "arch", describe_string, false),
	FEATURE(NRCPUS, "nrcpus avail", describe_cpu_counts, false),
	FEATURE(CPUDESC, "cpudesc", describe_string, false),
	FEATURE(CPUID, "cpuid", describe_string, false),
	FEATURE(TOTAL_MEM, "total memory", describe_memory, false),
	FEATURE(CMDLINE, "cmdline", describe_command_line, false),
	FEATURE(EVENT_DESC, NULL, NULL, false),
	FEATURE(CPU_TOPOLOGY, NULL, describe_cpu_topology, true),
	FEATURE(NUMA_TOPOLOGY, NULL, describe_numa_nodes, true),
	FEATURE(BRANCH_STACK, NULL, NULL, false),
	FEATURE(PMU_MAPPINGS, "pmu mappings", describe_pmus, false),
	FEATURE(GROUP_DESC, "group", describe_groups, false),
	FEATURE(AUXTRACE, NULL, NULL, false),
	FEATURE(STAT, NULL, NULL, false),
	FEATURE(CACHE, "cache", describe_caches, true),
	FEATURE(SAMPLE_TIME, "sample duration", describe_sample_times, false),
	FEATURE(MEM_TOPOLOGY, NULL, NULL, false),
	FEATURE(CLOCKID, "clock resolution in ns", describe_u64, false),
	FEATURE(DIR_FORMAT, "directory data version", describe_u64, false),
	FEATURE(BPF_PROG_INFO, "bpf programs", describe_u32, false),
	FEATURE(BPF_BTF, "btf objects", describe_u32, false),
	FEATURE(COMPRESSED, "compressed", describe_compression, false),
	FEATURE(CPU_PMU_CAPS, "cpu pmu capabilities", describe_pairs, false),
	FEATURE(CLOCK_DATA, "reference time", describe_clock, false),
	FEATURE(HYBRID_TOPOLOGY, "hybrid cpus", describe_pairs, false),
	FEATURE(PMU_CAPS, NULL, describe_pmu_capabilities, false),
	FEATURE(CPU_DOMAIN_INFO, NULL, NULL, false),
	FEATURE(E_MACHINE, "e_machine", describe_u32, false),
	FEATURE(CLN_SIZE, "cacheline size", describe_u32, false),
#undef FEATURE
};

static void describe_names(struct feature_printer *out)
{
	for (uint64_t feature = 1; feature < KS_MAX_FEATURES; feature++) {
		if (!out->header->features[feature].data)
			continue;
		if (feature < KS_ARRAY_LEN(features) && features[feature].name)
			PRINT(out, "%s%s", comma(out), features[feature].name);
		else
			PRINT(out, "%s%" PRIu64, comma(out), feature);
	}
	end_line(out, "features");
}

void ks_header_describe(const struct ks_header *header, bool topology,
			struct ks_header_lines *lines)
{
	struct feature_printer out = { .header = header, .lines = lines };

	for (size_t feature = 0; feature < KS_ARRAY_LEN(features); feature++) {
		const struct feature_kind *kind = &features[feature];
		struct ks_span data = header->features[feature];

		out.cur = ks_cursor_over(data.data, data.len, header->swap);
		out.label = kind->label;
		if (feature == KS_FEATURE_EVENT_DESC)
			describe_events(&out);
		else if (data.len && kind->describe && (topology || !kind->is_topology))
			kind->describe(&out);
		if (kind->label)
			end_line(&out, kind->label);
	}
	describe_names(&out);
	ks_buf_fini(&out.text);
}
