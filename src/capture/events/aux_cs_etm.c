/* aux_cs_etm.c - CoreSight, with the trace units of 64-bit CPUs: ETMv4 and ETE. */
#include "capture/events/aux_pmu.h"

/* With this version, the decoder takes the ids of the trace units from the kernel's records. */
#define INFO_VERSION 2
#define ETM4_MAGIC UINT64_C(0x4040404040404040)
#define ETE_MAGIC UINT64_C(0x5050505050505050)
#define ETE_ARCHITECTURE 0x5a13 /* in the low half of TRCDEVARCH */
#define ABSENT UINT64_MAX

static uint64_t read_register(const struct ks_aux_setup *setup, const struct ks_event_spec *spec,
			      int32_t cpu, const char *name)
{
	KS_AUTO_FREE char *file = ks_format("cpu%d/%s", cpu, name);

	return ks_aux_read(setup->events, spec, file, 16, ABSENT);
}

/* The trace of a CPU needs both, to be put in order and divided among tasks. */
static void set_defaults(struct ks_event_list *list, struct ks_event_spec *spec)
{
	ks_aux_set_term(list, spec, "timestamp", 1);
	ks_aux_set_term(list, spec, "contextid", 1);
}

/* Returns a term of @spec that the trace unit of @cpu cannot follow, or NULL. */
static const char *unsupported_term(const struct ks_aux_setup *setup,
				    const struct ks_event_spec *spec, int32_t cpu)
{
	uint64_t id0 = read_register(setup, spec, cpu, "trcidr/trcidr0");
	uint64_t id2 = read_register(setup, spec, cpu, "trcidr/trcidr2");
	uint64_t time_bytes = id0 >> 24 & 31, el1_id_bytes = id2 >> 5 & 31;
	uint64_t el2_id_bytes = id2 >> 29 & 3 ? id2 >> 10 & 31 : 0;

	if (ks_aux_term(setup->events, spec, "timestamp") && !time_bytes)
		return "timestamp";
	if (ks_aux_term(setup->events, spec, "contextid1") && el1_id_bytes < sizeof(int32_t))
		return "contextid1";
	if (ks_aux_term(setup->events, spec, "contextid2") && el2_id_bytes < sizeof(int32_t))
		return "contextid2";
	return NULL;
}

static int complete(const struct ks_aux_setup *setup, struct ks_event_spec *spec,
		    struct ks_notes *notes KS_UNUSED, struct ks_error *err)
{
	spec->attr.sample_period = 1;
	KS_VEC_FOR_EACH(cpu, setup->cpus) {
		if (read_register(setup, spec, *cpu, "trcidr/trcidr0") == ABSENT)
			return ks_fail(err, -ENODEV,
				       "CPU %d has no ETMv4 or ETE for cs_etm; load the module "
				       "coresight_etm4x, or choose other CPUs with -C",
				       *cpu);

		const char *term = unsupported_term(setup, spec, *cpu);

		if (term)
			return ks_fail(err, -EINVAL,
				       "the trace unit of CPU %d has no %s; use cs_etm/%s=0/", *cpu,
				       term, term);
	}
	return 0;
}

/* Returns the value that the driver gives TRCCONFIGR for these terms. */
static uint64_t config_register(const struct ks_event_list *list, const struct ks_event_spec *spec)
{
	static const struct {
		const char *term;
		uint64_t bits;
	} fields[] = {
		{ "branch_broadcast", 1 << 3 }, { "cycacc", 1 << 4 },
		{ "contextid1", 1 << 6 },	{ "contextid2", 1 << 7 | 1 << 15 },
		{ "timestamp", 1 << 11 },	{ "retstack", 1 << 12 },
	};
	uint64_t value = 0;

	for (size_t i = 0; i < KS_ARRAY_LEN(fields); i++)
		if (ks_aux_term(list, spec, fields[i].term))
			value |= fields[i].bits;
	return value;
}

/* Before Linux 6.4, a trace unit's id follows from its CPU, and no record tells it. */
static uint64_t fixed_trace_id(int32_t cpu)
{
	return 0x10 + 2 * ((uint64_t)cpu % 48);
}

static void describe_unit(const struct ks_aux_setup *setup, const struct ks_event_spec *spec,
			  int32_t cpu, uint64_t config, struct ks_buf *out)
{
	static const char *const shared[] = { "trcidr/trcidr0", "trcidr/trcidr1", "trcidr/trcidr2",
					      "trcidr/trcidr8", "mgmt/trcauthstatus" };
	uint64_t architecture = read_register(setup, spec, cpu, "mgmt/trcdevarch");
	bool is_ete = (architecture & UINT16_MAX) == ETE_ARCHITECTURE;
	KS_SCOPED(ks_buf) words = { 0 };

	ks_buf_u64(&words, config);
	ks_buf_u64(&words, fixed_trace_id(cpu));
	for (size_t i = 0; i < KS_ARRAY_LEN(shared); i++)
		ks_buf_u64(&words, read_register(setup, spec, cpu, shared[i]));
	if (is_ete)
		ks_buf_u64(&words, architecture);
	ks_buf_u64(&words, read_register(setup, spec, cpu, "ts_source"));

	ks_buf_u64(out, is_ete ? ETE_MAGIC : ETM4_MAGIC);
	ks_buf_u64(out, (uint64_t)cpu);
	ks_buf_u64(out, words.len / sizeof(uint64_t));
	ks_buf_put(out, words.items, words.len);
}

static void describe(const struct ks_aux_setup *setup, const struct ks_event_spec *spec,
		     struct ks_buf *out)
{
	uint64_t config = config_register(setup->events, spec);

	ks_buf_u64(out, INFO_VERSION);
	ks_buf_u64(out, (uint64_t)spec->attr.type << 32 | setup->cpus->len);
	ks_buf_u64(out, setup->is_snapshot);
	KS_VEC_FOR_EACH(cpu, setup->cpus)
		describe_unit(setup, spec, *cpu, config, out);
}

const struct ks_aux_pmu ks_aux_cs_etm = {
	.name = "cs_etm",
	.info_type = 3,
	.wakeups = 2,
	.set_defaults = set_defaults,
	.complete = complete,
	.describe = describe,
};
