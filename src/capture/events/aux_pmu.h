/*
 * aux_pmu.h - the PMUs that write a hardware trace into an AUX ring, and what perf's decoder must
 * be told about each. A new one is a file aux_NAME.c, a row in aux_pmu.c and a model in
 * lab/aux_pmu, against which its AUXTRACE_INFO is compared with perf's.
 */
#pragma once
#include "base/buf.h"
#include "base/notes.h"
#include "capture/events/event_list.h"

/* Which context switches a recording has. These are the numbers that perf's PT decoder knows. */
enum ks_aux_switches { KS_AUX_NO_SWITCHES = 0, KS_AUX_TASK_SWITCHES = 2, KS_AUX_CPU_SWITCHES = 3 };

/* How a trace is recorded. */
struct ks_aux_setup {
	struct ks_event_list *events;
	const struct ks_ints *cpus; /* those that are traced */
	uint64_t period;	    /* of -c, or 0 */
	bool is_snapshot;
	enum ks_aux_switches switches;
	struct perf_event_mmap_page clock; /* only once the rings are mapped */
};

struct ks_aux_pmu {
	const char *name;	 /* sysfs may add _N to it */
	uint32_t info_type;	 /* of AUXTRACE_INFO */
	unsigned int wakeups;	 /* of the recorder, while the ring fills once */
	bool head_wraps;	 /* in snapshot mode, the head is an offset into the ring */
	bool follows_cpus;	 /* the decoder wants all switches of a CPU, and patched code */
	const char *timing_term; /* if it is off, the decoder has no use for switches; or NULL */

	/* Sets what perf would. The user's terms are applied afterwards. */
	void (*set_defaults)(struct ks_event_list *list, struct ks_event_spec *spec);
	/* Checks the terms against what the hardware can do, and sets what follows from them. */
	int (*complete)(const struct ks_aux_setup *setup, struct ks_event_spec *spec,
			struct ks_notes *notes, struct ks_error *err);
	/* Appends the words of AUXTRACE_INFO. */
	void (*describe)(const struct ks_aux_setup *setup, const struct ks_event_spec *spec,
			 struct ks_buf *out);
};

extern const struct ks_aux_pmu ks_aux_intel_pt, ks_aux_arm_spe, ks_aux_cs_etm;

/* Whether @name, as given to -e, is that of a PMU that traces. Not all of those are supported. */
bool ks_pmu_makes_aux_traces(const char *name);

struct ks_aux_specs {
	struct ks_event_spec *items;
	size_t len, cap;
};

static inline void ks_aux_specs_fini(struct ks_aux_specs *specs)
{
	free(specs->items);
}

/*
 * Appends to @specs an event with its defaults for each PMU that @name means: "arm_spe" stands for
 * arm_spe_0, arm_spe_1 and so on.
 */
KS_MUST_CHECK int ks_aux_specs_find(struct ks_aux_specs *specs, struct ks_event_list *list,
				    const char *name, struct ks_error *err);

/* The rest is for the files aux_NAME.c. It is about the PMU of @spec. */

/* Returns the number in one of its files, or @otherwise. */
uint64_t ks_aux_read(const struct ks_event_list *list, const struct ks_event_spec *spec,
		     const char *file, int base, uint64_t otherwise);

/* Returns the bits of `config` that a term sets, or 0 if there is no such term. */
uint64_t ks_aux_term_mask(const struct ks_event_list *list, const struct ks_event_spec *spec,
			  const char *term);
uint64_t ks_aux_term(const struct ks_event_list *list, const struct ks_event_spec *spec,
		     const char *term);
/* Does nothing if there is no such term. */
void ks_aux_set_term(const struct ks_event_list *list, struct ks_event_spec *spec, const char *term,
		     uint64_t value);
