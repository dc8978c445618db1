#include "analysis/incidents.h"

#include "analysis/records/triggers.h"

/* Each takes as long as the analysis of the whole dump. */
#define MAX_ANALYSED 4

/* A --time that is mostly the trigger's span needs no closer look. */
static bool stands_out(const struct ks_filter *filter, const struct ks_trigger *trigger,
		       const struct ks_header *header)
{
	struct ks_time_range span = ks_trigger_span(trigger, header);
	uint64_t from_ns = KS_MAX(filter->time.from_ns, header->first_sample_ns);
	uint64_t to_ns = filter->time.to_ns ?: UINT64_MAX;

	if (!filter->time.from_ns && !filter->time.to_ns)
		return true;
	if (span.from_ns < from_ns || span.to_ns > to_ns)
		return false;
	to_ns = KS_MIN(to_ns, KS_MAX(header->last_sample_ns ?: UINT64_MAX, span.to_ns));
	return span.to_ns - span.from_ns < (to_ns - from_ns) / 2;
}

/* A VM's aliases come only with its events, so the filter may yet take a VM that this does not. */
static bool is_asked_for(const struct ks_filter *filter, const struct ks_trigger *trigger)
{
	KS_VEC_FOR_EACH(text, &filter->vms)
		if (ks_text_means_vm(*text, trigger->vm, trigger->vm_pid, NULL))
			return true;
	return ks_ints_contain(&filter->pids, trigger->vm_pid);
}

static int compare_incidents(const void *left, const void *right)
{
	const struct ks_trigger *a = &((const struct ks_incident *)left)->trigger;
	const struct ks_trigger *b = &((const struct ks_incident *)right)->trigger;

	return KS_COMPARE(b->has_fired, a->has_fired) ?:
		       KS_COMPARE(b->lost_ns, a->lost_ns) ?:
		       KS_COMPARE(a->start_ns, b->start_ns) ?: KS_COMPARE(a->tid, b->tid);
}

void ks_list_incidents(struct ks_analysis_set *set)
{
	const struct ks_header *header = set->session->header;
	size_t analysed = 0;
	bool asks_for_some = false;

	KS_VEC_FOR_EACH(trigger, &header->triggers) {
		if (!stands_out(set->filter, trigger, header))
			continue;
		KS_VEC_PUSH(&set->incidents, (struct ks_incident){ .trigger = *trigger });
		asks_for_some |= is_asked_for(set->filter, trigger);
	}
	KS_VEC_SORT(&set->incidents, compare_incidents);
	KS_VEC_FOR_EACH(incident, &set->incidents) {
		if (incident->trigger.kind == KS_TRIGGER_SIGNAL || analysed == MAX_ANALYSED ||
		    (asks_for_some && !is_asked_for(set->filter, &incident->trigger)))
			continue;
		incident->filter = *set->filter;
		incident->filter.time = ks_trigger_span(&incident->trigger, header);
		analysed++;
	}
}
