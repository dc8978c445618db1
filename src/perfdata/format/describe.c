#include "perfdata/format/describe.h"

#include <inttypes.h>
#include <time.h>

/* One feature, while it is being put in words. */
struct teller {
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

static void end_line(struct teller *teller, const char *label)
{
	struct ks_header_lines *lines = teller->lines;

	if (teller->text.len && !teller->cur.failed)
		KS_VEC_PUSH(lines,
			    (struct ks_header_line){
				    ks_arena_strdup(&lines->arena, label),
				    ks_arena_strdup(&lines->arena, ks_buf_text(&teller->text)) });
	teller->text.len = 0;
}

#define SAY(teller, ...) ks_buf_format(&(teller)->text, __VA_ARGS__)

static const char *comma(const struct teller *teller)
{
	return teller->text.len ? ", " : "";
}

/* Reads the length of a list. Every item takes four bytes at least. */
static size_t get_count(struct teller *teller)
{
	return ks_cursor_bound(&teller->cur, ks_cursor_u32(&teller->cur), 4);
}

static const char *get_string(struct teller *teller)
{
	return ks_feature_string_get(&teller->cur);
}

static void tell_string(struct teller *teller)
{
	SAY(teller, "%s", get_string(teller));
}

static void tell_u32(struct teller *teller)
{
	SAY(teller, "%u", ks_cursor_u32(&teller->cur));
}

static void tell_u64(struct teller *teller)
{
	SAY(teller, "%" PRIu64, ks_cursor_u64(&teller->cur));
}

static void tell_cpu_counts(struct teller *teller)
{
	SAY(teller, "%u", teller->header->cpus_online);
	end_line(teller, "nrcpus online");
	SAY(teller, "%u", teller->header->cpus_available);
}

static void tell_memory(struct teller *teller)
{
	SAY(teller, "%" PRIu64 " kB", teller->header->total_memory_kib);
}

static void tell_command_line(struct teller *teller)
{
	KS_VEC_FOR_EACH(word, &teller->header->command_line)
		SAY(teller, "%s%s", teller->text.len ? " " : "", *word);
}

static void tell_sample_fields(struct teller *teller, uint64_t sample_type)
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
			SAY(teller, "%s%s", between, names[bit]);
		else
			SAY(teller, "%sbit %zu", between, bit);
	}
}

/* From the events themselves, which a recording has even without EVENT_DESC. */
static void tell_events(struct teller *teller)
{
	KS_VEC_FOR_EACH(attr, &teller->header->attrs.list) {
		const struct perf_event_attr *perf = &(*attr)->perf;

		SAY(teller,
		    "name = %s, type = %u, config = %#llx, sample_%s = %llu, sample_type = ",
		    (*attr)->name, perf->type, perf->config, perf->freq ? "freq" : "period",
		    perf->sample_period);
		tell_sample_fields(teller, perf->sample_type);
		SAY(teller, "%s%s%s%s", perf->exclude_user ? ", exclude_user = 1" : "",
		    perf->exclude_kernel ? ", exclude_kernel = 1" : "",
		    perf->exclude_host ? ", exclude_host = 1" : "",
		    perf->exclude_guest ? ", exclude_guest = 1" : "");
		end_line(teller, "event");
	}
}

static void tell_cpu_topology(struct teller *teller)
{
	static const char *const labels[] = { "sibling sockets", "sibling threads" };

	for (size_t i = 0; i < KS_ARRAY_LEN(labels); i++) {
		for (size_t left = get_count(teller); left; left--) {
			tell_string(teller);
			end_line(teller, labels[i]);
		}
	}
}

static void tell_numa_nodes(struct teller *teller)
{
	for (size_t left = get_count(teller); left; left--) {
		KS_AUTO_FREE char *label = ks_format("node%u", ks_cursor_u32(&teller->cur));

		SAY(teller, "total = %" PRIu64 " kB", ks_cursor_u64(&teller->cur));
		SAY(teller, ", free = %" PRIu64 " kB", ks_cursor_u64(&teller->cur));
		SAY(teller, ", cpus = %s", get_string(teller));
		end_line(teller, label);
	}
}

static void tell_pmus(struct teller *teller)
{
	for (size_t left = get_count(teller); left; left--) {
		uint32_t type = ks_cursor_u32(&teller->cur);

		SAY(teller, "%s%s = %u", comma(teller), get_string(teller), type);
	}
}

static void tell_groups(struct teller *teller)
{
	const struct ks_attrs *attrs = &teller->header->attrs;
	size_t unnamed = attrs->list.len; /* an event is in one group at most */

	for (size_t left = get_count(teller); left; left--) {
		const char *name = get_string(teller);
		size_t first = ks_cursor_u32(&teller->cur),
		       end = first + ks_cursor_u32(&teller->cur);

		SAY(teller, "%s{", strcmp(name, "{anon_group}") ? name : "");
		for (size_t i = first; i < end && i < attrs->list.len && unnamed; i++, unnamed--)
			SAY(teller, "%s%s", i > first ? "," : "", attrs->list.items[i]->name);
		SAY(teller, "}");
		end_line(teller, teller->label);
	}
}

static void tell_caches(struct teller *teller)
{
	if (ks_cursor_u32(&teller->cur) != 1) /* the version */
		return;
	for (size_t left = get_count(teller); left; left--) {
		SAY(teller, "L%u", ks_cursor_u32(&teller->cur));
		ks_cursor_array(&teller->cur, 3, 4); /* line size, sets and ways */
		SAY(teller, " %s", get_string(teller));
		SAY(teller, " %s", get_string(teller));
		SAY(teller, " [%s]", get_string(teller));
		end_line(teller, teller->label);
	}
}

static void say_seconds(struct teller *teller, uint64_t ns)
{
	SAY(teller, "%" PRIu64 ".%06" PRIu64, ns / KS_NS_PER_S, ns % KS_NS_PER_S / KS_NS_PER_US);
}

static void tell_sample_times(struct teller *teller)
{
	uint64_t first_ns = teller->header->first_sample_ns,
		 last_ns = teller->header->last_sample_ns;

	say_seconds(teller, first_ns);
	end_line(teller, "time of first sample");
	say_seconds(teller, last_ns);
	end_line(teller, "time of last sample");
	if (last_ns >= first_ns)
		SAY(teller, "%.3f ms", (double)(last_ns - first_ns) / (double)KS_NS_PER_MS);
}

static void tell_compression(struct teller *teller)
{
	ks_cursor_u32(&teller->cur); /* the version */
	SAY(teller, "%s", ks_cursor_u32(&teller->cur) == 1 ? "Zstd" : "Unknown");
	SAY(teller, ", level = %u", ks_cursor_u32(&teller->cur));
	SAY(teller, ", ratio = %u", ks_cursor_u32(&teller->cur));
}

/* A list of names, each with its value. */
static void tell_pairs(struct teller *teller)
{
	for (size_t left = get_count(teller); left; left--) {
		SAY(teller, "%s%s", comma(teller), get_string(teller));
		SAY(teller, "=%s", get_string(teller));
	}
}

static void tell_pmu_capabilities(struct teller *teller)
{
	for (size_t left = get_count(teller); left; left--) {
		tell_pairs(teller);

		KS_AUTO_FREE char *label = ks_format("%s pmu capabilities", get_string(teller));

		end_line(teller, label);
	}
}

static void tell_clock(struct teller *teller)
{
	ks_cursor_u32(&teller->cur); /* the version */

	uint32_t clock = ks_cursor_u32(&teller->cur);
	time_t wall = (time_t)(ks_cursor_u64(&teller->cur) / KS_NS_PER_S);
	struct tm parts;
	char date[32];

	if (!gmtime_r(&wall, &parts) || !strftime(date, sizeof(date), "%F %T", &parts))
		return;
	SAY(teller, "%s UTC = ", date);
	say_seconds(teller, ks_cursor_u64(&teller->cur));
	SAY(teller, " (clock %u)", clock);
}

static void tell_build_ids(struct teller *teller)
{
	SAY(teller, "%zu", teller->header->file_ids.len);
}

static void tell_tracepoints(struct teller *teller)
{
	SAY(teller, "%zu", teller->header->tracepoints.by_id.len);
}

/* A feature with no function is only named. */
static const struct feature_kind {
	const char *name, *label;
	void (*tell)(struct teller *teller);
	bool is_topology;
} features[] = {
#define FEATURE(name, ...) [KS_FEATURE_##name] = { #name, __VA_ARGS__ }
	FEATURE(TRACING_DATA, "tracepoint formats", tell_tracepoints, false),
	FEATURE(BUILD_ID, "build-ids", tell_build_ids, false),
	FEATURE(HOSTNAME, "hostname", tell_string, false),
	FEATURE(OSRELEASE, "os release", tell_string, false),
	FEATURE(VERSION, "perf version", tell_string, false),
	FEATURE(ARCH, "arch", tell_string, false),
	FEATURE(NRCPUS, "nrcpus avail", tell_cpu_counts, false),
	FEATURE(CPUDESC, "cpudesc", tell_string, false),
	FEATURE(CPUID, "cpuid", tell_string, false),
	FEATURE(TOTAL_MEM, "total memory", tell_memory, false),
	FEATURE(CMDLINE, "cmdline", tell_command_line, false),
	FEATURE(EVENT_DESC, NULL, NULL, false),
	FEATURE(CPU_TOPOLOGY, NULL, tell_cpu_topology, true),
	FEATURE(NUMA_TOPOLOGY, NULL, tell_numa_nodes, true),
	FEATURE(BRANCH_STACK, NULL, NULL, false),
	FEATURE(PMU_MAPPINGS, "pmu mappings", tell_pmus, false),
	FEATURE(GROUP_DESC, "group", tell_groups, false),
	FEATURE(AUXTRACE, NULL, NULL, false),
	FEATURE(STAT, NULL, NULL, false),
	FEATURE(CACHE, "cache", tell_caches, true),
	FEATURE(SAMPLE_TIME, "sample duration", tell_sample_times, false),
	FEATURE(MEM_TOPOLOGY, NULL, NULL, false),
	FEATURE(CLOCKID, "clock resolution in ns", tell_u64, false),
	FEATURE(DIR_FORMAT, "directory data version", tell_u64, false),
	FEATURE(BPF_PROG_INFO, "bpf programs", tell_u32, false),
	FEATURE(BPF_BTF, "btf objects", tell_u32, false),
	FEATURE(COMPRESSED, "compressed", tell_compression, false),
	FEATURE(CPU_PMU_CAPS, "cpu pmu capabilities", tell_pairs, false),
	FEATURE(CLOCK_DATA, "reference time", tell_clock, false),
	FEATURE(HYBRID_TOPOLOGY, "hybrid cpus", tell_pairs, false),
	FEATURE(PMU_CAPS, NULL, tell_pmu_capabilities, false),
	FEATURE(CPU_DOMAIN_INFO, NULL, NULL, false),
	FEATURE(E_MACHINE, "e_machine", tell_u32, false),
	FEATURE(CLN_SIZE, "cacheline size", tell_u32, false),
#undef FEATURE
};

static const char *feature_name(uint64_t feature)
{
	return feature < KS_ARRAY_LEN(features) ? features[feature].name : NULL;
}

static void tell_names(struct teller *teller)
{
	for (uint64_t feature = 1; feature < KS_MAX_FEATURES; feature++) {
		if (!teller->header->features[feature].data)
			continue;
		if (feature_name(feature))
			SAY(teller, "%s%s", comma(teller), feature_name(feature));
		else
			SAY(teller, "%s%" PRIu64, comma(teller), feature);
	}
	end_line(teller, "features");
}

void ks_header_describe(const struct ks_header *header, bool topology,
			struct ks_header_lines *lines)
{
	struct teller teller = { .header = header, .lines = lines };

	for (size_t feature = 0; feature < KS_ARRAY_LEN(features); feature++) {
		const struct feature_kind *kind = &features[feature];
		struct ks_span data = header->features[feature];

		teller.cur = ks_cursor_over(data.data, data.len, header->swap);
		teller.label = kind->label;
		if (feature == KS_FEATURE_EVENT_DESC)
			tell_events(&teller);
		else if (data.len && kind->tell && (topology || !kind->is_topology))
			kind->tell(&teller);
		if (kind->label)
			end_line(&teller, kind->label);
	}
	tell_names(&teller);
	ks_buf_fini(&teller.text);
}
