/* pmu.h - the kernel's event sources, as sysfs describes them. */
#pragma once
#include "capture/events/event_list.h"

/* These functions look in @list's folder of PMUs, and allocate from its arena. */

/* Makes @spec an event of this PMU. */
KS_MUST_CHECK int ks_pmu_choose(struct ks_event_list *list, const char *pmu,
				struct ks_event_spec *spec, struct ks_error *err);

/* Sets a field such as event=0x3c; or, with no @value, a flag or the fields of a named event. */
KS_MUST_CHECK int ks_pmu_apply_term(struct ks_event_list *list, const char *pmu, const char *key,
				    const char *value, struct ks_event_spec *spec,
				    struct ks_error *err);

/* Appends the names of the PMUs that have an event of this name. */
void ks_pmus_with_event(struct ks_event_list *list, const char *event, struct ks_strings *names);

/* Returns the text of a file in @pmu's folder, or NULL. The caller frees it. */
char *ks_pmu_read(const struct ks_event_list *list, const char *pmu, const char *file);

struct ks_pmu {
	char *name;
	uint32_t type;
	struct ks_ints core_cpus; /* empty unless it serves one kind of core of a hybrid CPU */
};

/* All zeroes is an empty list. */
struct ks_pmus {
	struct ks_pmu *items;
	size_t len, cap;
};

/*
 * Lists the PMUs in @folder, or with NULL the running kernel's, sorted by name. @only_hybrid limits
 * them to the core PMUs of an Intel hybrid CPU.
 */
void ks_pmus_init(struct ks_pmus *pmus, const char *folder, bool only_hybrid);
void ks_pmus_fini(struct ks_pmus *pmus);
