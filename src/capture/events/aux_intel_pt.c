/* aux_intel_pt.c - Intel Processor Trace. */
#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/events/aux_pmu.h"
#include "capture/events/pmu.h"

/* perf's default for both periods: an MTC packet each 8 ticks of the ART, and a PSB each 16 KiB. */
#define USUAL_PERIOD 3

/* A term for which the hardware lists its valid values. */
static const struct choice {
	const char *term;
	const char *feature; /* a file that holds 0 if there is no choice */
	const char *values;  /* a file that has one bit for each */
} mtc_period = { "mtc_period", "caps/mtc", "caps/mtc_periods" },
  psb_period = { "psb_period", "caps/psb_cyc", "caps/psb_periods" },
  cyc_thresh = { "cyc_thresh", "caps/psb_cyc", "caps/cycle_thresholds" };

static uint64_t values_of(const struct ks_event_list *list, const struct ks_event_spec *spec,
			  const struct choice *choice)
{
	return ks_aux_read(list, spec, choice->feature, 16, 1)
		       ? ks_aux_read(list, spec, choice->values, 16, 0)
		       : 0;
}

/* Sets the longest period up to the usual one, or else the shortest. Returns false if none is. */
static bool set_period(const struct ks_event_list *list, struct ks_event_spec *spec,
		       const struct choice *period)
{
	uint64_t values = values_of(list, spec, period);
	uint64_t short_ones = values & ((2u << USUAL_PERIOD) - 1);

	if (values)
		ks_aux_set_term(list, spec, period->term,
				(uint64_t)(short_ones ? 63 - __builtin_clzll(short_ones)
						      : __builtin_ctzll(values)));
	return values;
}

static void set_defaults(struct ks_event_list *list, struct ks_event_spec *spec)
{
	ks_aux_set_term(list, spec, "tsc", 1);
	ks_aux_set_term(list, spec, "branch", 1);
	if (set_period(list, spec, &mtc_period)) {
		ks_aux_set_term(list, spec, "mtc", 1);
		set_period(list, spec, &psb_period);
	}
}

/* The kernel would only say EINVAL. */
static int check_choice(const struct ks_event_list *list, const struct ks_event_spec *spec,
			const struct choice *choice, struct ks_error *err)
{
	uint64_t values = values_of(list, spec, choice) | 1;
	uint64_t value = ks_aux_term(list, spec, choice->term);
	KS_SCOPED(ks_ints) valid = { 0 };
	KS_SCOPED(ks_buf) text = { 0 };

	if (value < 64 && values >> value & 1)
		return 0;
	for (int32_t bit = 0; bit < 64; bit++)
		if (values >> bit & 1)
			KS_VEC_PUSH(&valid, bit);
	return ks_fail(err, -EINVAL, "this CPU has no %s=%" PRIu64 " for intel_pt; choose from %s",
		       choice->term, value, ks_text_ranges(&text, &valid));
}

static bool guests_own_the_tracer(void)
{
	KS_AUTO_FREE char *mode = ks_read_text("/sys/module/kvm_intel/parameters/pt_mode");

	return mode && !strcmp(mode, "1");
}

static int complete(const struct ks_aux_setup *setup, struct ks_event_spec *spec,
		    struct ks_notes *notes, struct ks_error *err)
{
	KS_TRY(check_choice(setup->events, spec, &mtc_period, err));
	KS_TRY(check_choice(setup->events, spec, &psb_period, err));
	KS_TRY(check_choice(setup->events, spec, &cyc_thresh, err));
	/* Without this bit, the kernel refuses `branch`. */
	ks_aux_set_term(setup->events, spec, "pt", 1);
	spec->attr.sample_period = 1;
	/* The hardware cannot tell the sides apart, so the attr says what is really traced. */
	spec->chose_side = true;
	spec->attr.exclude_host = false;
	spec->attr.exclude_guest = guests_own_the_tracer();
	if (spec->attr.exclude_guest)
		ks_warn(notes, "kvm_intel has pt_mode=1, which leaves Intel PT to the guests, so "
			       "only the host is traced");
	return 0;
}

/* The file holds "NUMERATOR:DENOMINATOR", from leaf 0x15 of CPUID. */
static void put_art_ratio(const struct ks_event_list *list, const struct ks_event_spec *spec,
			  struct ks_buf *out)
{
	KS_AUTO_FREE char *ratio = ks_pmu_read(list, spec->aux_pmu, "tsc_art_ratio");
	const char *colon = ratio ? strchr(ratio, ':') : NULL;

	ks_buf_u64(out, colon ? strtoull(ratio, NULL, 10) : 0);
	ks_buf_u64(out, colon ? strtoull(colon + 1, NULL, 10) : 0);
}

static void put_filter(const char *filter, struct ks_buf *out)
{
	ks_buf_u64(out, filter ? strlen(filter) : 0);
	if (!filter)
		return;

	size_t start = out->len;

	ks_buf_string(out, filter);
	ks_buf_pad(out, start, sizeof(uint64_t));
}

static void describe(const struct ks_aux_setup *setup, const struct ks_event_spec *spec,
		     struct ks_buf *out)
{
	const struct ks_event_list *list = setup->events;
	const struct perf_event_mmap_page *clock = &setup->clock;

	ks_buf_u64(out, spec->attr.type);
	ks_buf_u64(out, clock->time_shift);
	ks_buf_u64(out, clock->time_mult);
	ks_buf_u64(out, clock->time_zero);
	ks_buf_u64(out, clock->cap_user_time_zero && clock->time_mult);
	ks_buf_u64(out, ks_aux_term_mask(list, spec, "tsc"));
	ks_buf_u64(out, ks_aux_term_mask(list, spec, "noretcomp"));
	ks_buf_u64(out, setup->switches);
	ks_buf_u64(out, setup->is_snapshot);
	ks_buf_u64(out, true); /* each ring is a CPU's, and not a thread's */
	ks_buf_u64(out, ks_aux_term_mask(list, spec, "mtc"));
	ks_buf_u64(out, ks_aux_term_mask(list, spec, "mtc_period"));
	put_art_ratio(list, spec, out);
	ks_buf_u64(out, ks_aux_term_mask(list, spec, "cyc"));
	ks_buf_u64(out, ks_aux_read(list, spec, "max_nonturbo_ratio", 10, 0));
	put_filter(spec->filter, out);
	ks_buf_u64(out, ks_aux_read(list, spec, "caps/event_trace", 16, 0));
}

const struct ks_aux_pmu ks_aux_intel_pt = {
	.name = "intel_pt",
	.info_type = 1,
	.wakeups = 4,
	.head_wraps = true,
	.follows_cpus = true,
	.timing_term = "tsc",
	.set_defaults = set_defaults,
	.complete = complete,
	.describe = describe,
};
