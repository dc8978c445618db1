#include "analysis/records/triggers.h"

#include <inttypes.h>

#include "perfdata/format/clocks.h"

/* This is a little more than `why` needs to judge a vCPU. */
#define MIN_SPAN_MS 60

static char *what_happened(const struct ks_trigger *trigger, const char *label)
{
	if (trigger->kind == KS_TRIGGER_SIGNAL)
		return ks_strdup("the recorder got SIGUSR2");

	KS_AUTO_FREE char *vcpu = trigger->vcpu < 0
					  ? ks_format("a vCPU of %s", label)
					  : ks_format("vCPU %d of %s", trigger->vcpu, label);
	double lost_ms = (double)trigger->lost_ns / KS_NS_PER_MS;

	if (trigger->kind == KS_TRIGGER_STEAL)
		return ks_format(
			"%s had %.0f%% steal within a second", vcpu,
			ks_percent_of(trigger->lost_ns, trigger->end_ns - trigger->start_ns));
	return ks_format("%s stalled for %.*f ms%s", vcpu, lost_ms < 9.95, lost_ms,
			 trigger->is_ongoing ? " or more" : "");
}

char *ks_trigger_text(const struct ks_trigger *trigger, const char *label,
		      struct ks_clock_pair mark)
{
	KS_AUTO_FREE char *what = what_happened(trigger, label);
	KS_AUTO_FREE char *when = ks_time_of_day_text(mark, trigger->start_ns);

	return when ? ks_format("%s at %s", what, when) : KS_TAKE(what);
}

struct span_ms {
	uint64_t from, to; /* since the first sample */
};

/*
 * The span is rounded outwards to what its text can say. A short one grows backwards, as the dump
 * may end with it.
 */
static struct span_ms span_of(const struct ks_trigger *trigger, uint64_t first_ns)
{
	uint64_t from_ms = (trigger->start_ns - KS_MIN(trigger->start_ns, first_ns)) / KS_NS_PER_MS;
	uint64_t to_ns = trigger->end_ns - KS_MIN(trigger->end_ns, first_ns);
	uint64_t to_ms = KS_MAX((to_ns + KS_NS_PER_MS - 1) / KS_NS_PER_MS, MIN_SPAN_MS);

	return (struct span_ms){ KS_MIN(from_ms, to_ms - MIN_SPAN_MS), to_ms };
}

struct ks_time_range ks_trigger_span(const struct ks_trigger *trigger,
				     const struct ks_header *header)
{
	uint64_t first_ns = header->first_sample_ns;
	struct span_ms span = span_of(trigger, first_ns);

	return (struct ks_time_range){ .from_ns = first_ns + span.from * KS_NS_PER_MS,
				       .to_ns = first_ns + span.to * KS_NS_PER_MS };
}

char *ks_trigger_span_text(const struct ks_trigger *trigger, const struct ks_header *header)
{
	struct span_ms span = span_of(trigger, header->first_sample_ns);
	const char *sign = header->first_sample_ns ? "+" : "";

	if (trigger->kind == KS_TRIGGER_SIGNAL)
		return NULL;
	return ks_format("%s%" PRIu64 ".%03" PRIu64 ",%s%" PRIu64 ".%03" PRIu64, sign,
			 span.from / 1000, span.from % 1000, sign, span.to / 1000, span.to % 1000);
}

void ks_row_put_trigger(struct ks_row *row, const struct ks_trigger *trigger, const char *label,
			const struct ks_header *header)
{
	struct ks_clock_pair mark = ks_recording_start_mark(header);
	KS_AUTO_FREE char *text = ks_trigger_text(trigger, label, mark);
	KS_AUTO_FREE char *span = ks_trigger_span_text(trigger, header);
	KS_AUTO_FREE char *when = ks_time_of_day_text(mark, trigger->start_ns);
	bool has_vm = trigger->kind != KS_TRIGGER_SIGNAL;

	ks_row_put(row, "trigger", "Trigger", KS_TEXT, ks_text(ks_trigger_name(trigger)));
	ks_row_put(row, "fired", "Fired", KS_BOOL, ks_number(trigger->has_fired));
	ks_row_put(row, "vm", NULL, KS_TEXT, ks_text(has_vm ? trigger->vm : NULL));
	ks_row_put(row, "vm_pid", NULL, KS_ID, ks_id(trigger->vm_pid));
	ks_row_put(row, "vcpu", NULL, KS_ID, ks_id(trigger->vcpu));
	ks_row_put(row, "start_ns", NULL, KS_NS, ks_number(trigger->start_ns));
	ks_row_put(row, "end_ns", NULL, KS_NS, ks_number(trigger->end_ns));
	ks_row_put(row, "lost_ns", NULL, KS_NS, ks_number_if(has_vm, trigger->lost_ns));
	ks_row_put(row, "ongoing", NULL, KS_BOOL, ks_number(trigger->is_ongoing));
	ks_row_put(row, "time_of_day", NULL, KS_TEXT, ks_text(when));
	ks_row_put(row, "span", "--time", KS_TEXT, ks_text(span));
	ks_row_put(row, "description", "What happened", KS_TEXT, ks_text(text));
}
