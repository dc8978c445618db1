#include "analysis/inject/sched_stat.h"

#include "base/text.h"

#define HOW_TO_RECORD "record with -e sched:sched_switch -e sched:sched_stat_sleep -g"

enum role { OTHER, SWITCH, STAT, EXIT };

struct event {
	enum role role;
	struct ks_field pid, duration; /* of a STAT */
};

struct last_switch {
	const struct ks_attr *attr;
	struct ks_buf record;
};

struct ks_sched_stat {
	struct ks_notes *notes;
	KS_VEC(struct event) events; /* by the index of their attr */
	struct ks_map switches;	     /* by the tid that left */
	uint64_t stats, merged;
};

static enum role role_of(const struct ks_attr *attr)
{
	const struct ks_tracepoint *tracepoint = attr->tracepoint;

	if (!tracepoint || attr->from_guest || strcmp(tracepoint->system, "sched") != 0)
		return OTHER;
	if (!strcmp(tracepoint->name, "sched_switch"))
		return SWITCH;
	if (!strcmp(tracepoint->name, "sched_process_exit"))
		return EXIT;
	return ks_starts_with(tracepoint->name, "sched_stat_") ? STAT : OTHER;
}

static int add_event(struct ks_sched_stat *merger, const struct ks_attr *attr, struct ks_error *err)
{
	struct event *event = KS_VEC_ADD(&merger->events);

	event->role = role_of(attr);
	if (event->role == SWITCH &&
	    !(attr->sample.tid && attr->sample.time && attr->sample.period))
		return ks_fail(err, -ENODATA,
			       "the samples of %s lack their thread, time or period; record "
			       "without -c",
			       attr->name);
	if (event->role != STAT)
		return 0;
	event->pid = ks_tracepoint_field(attr->tracepoint, "pid");
	event->duration = ks_tracepoint_field(attr->tracepoint, "delay");
	if (!event->duration.size)
		event->duration = ks_tracepoint_field(attr->tracepoint, "runtime");
	if (!event->pid.size || !event->duration.size ||
	    !(attr->perf.sample_type & PERF_SAMPLE_RAW))
		return ks_fail(err, -ENODATA,
			       "the samples of %s do not say which task waited; record with -R",
			       attr->name);
	return 0;
}

static bool has_role(const struct ks_header *header, enum role role)
{
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		if (role_of(*attr) == role)
			return true;
	return false;
}

int ks_sched_stat_open(const struct ks_header *header, struct ks_notes *notes,
		       struct ks_sched_stat **out, struct ks_error *err)
{
	*out = NULL;
	if (!has_role(header, SWITCH) || !has_role(header, STAT)) {
		ks_warn(notes, "--sched-stat has no effect on this recording; " HOW_TO_RECORD);
		return 0;
	}

	KS_AUTO(ks_sched_stat) merger = KS_NEW(struct ks_sched_stat);

	merger->notes = notes;
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		KS_TRY(add_event(merger, *attr, err));
	*out = KS_TAKE(merger);
	return 0;
}

static void free_switch(struct last_switch *last)
{
	if (last)
		ks_buf_fini(&last->record);
	free(last);
}

void ks_sched_stat_free(struct ks_sched_stat *merger)
{
	if (!merger)
		return;
	KS_MAP_FOR_EACH(slot, &merger->switches)
		free_switch(slot->value);
	ks_map_fini(&merger->switches);
	free(merger->events.items);
	free(merger);
}

static void keep_switch(struct ks_sched_stat *merger, const struct ks_event *sample)
{
	struct last_switch *last = ks_map_get(&merger->switches, (uint32_t)sample->tid);

	if (!last) {
		last = KS_NEW(struct last_switch);
		ks_map_put(&merger->switches, (uint32_t)sample->tid, last);
	}
	last->attr = sample->attr;
	last->record.len = 0;
	ks_buf_put(&last->record, sample->record.data, sample->record.len);
}

/* The event fires in whichever task wakes the sleeper, so only its fields name that. */
static void merge(struct ks_sched_stat *merger, const struct event *event,
		  const struct ks_event *stat, struct ks_buf *out)
{
	const struct last_switch *last = ks_map_get(
		&merger->switches, (uint32_t)ks_field_u64(&event->pid, stat->sample.raw));
	size_t start = out->len;

	merger->stats++;
	if (!last)
		return;
	merger->merged++;
	ks_buf_put(out, last->record.items, last->record.len);
	if (stat->attr->sample.time)
		ks_store_u64(out->items + start + last->attr->sample.time, stat->time_ns,
			     out->swap);
	ks_store_u64(out->items + start + last->attr->sample.period,
		     ks_field_u64(&event->duration, stat->sample.raw), out->swap);
}

bool ks_sched_stat_take(struct ks_sched_stat *merger, const struct ks_event *sample,
			struct ks_buf *out)
{
	if (sample->attr->index >= merger->events.len)
		return false;

	const struct event *event = &merger->events.items[sample->attr->index];

	if (event->role == SWITCH)
		keep_switch(merger, sample);
	else if (event->role == STAT)
		merge(merger, event, sample, out);
	else if (event->role == EXIT)
		free_switch(ks_map_remove(&merger->switches, (uint32_t)sample->tid));
	return event->role != OTHER;
}

void ks_sched_stat_finish(const struct ks_sched_stat *merger)
{
	if (!merger->stats)
		ks_warn(merger->notes, "the recording has no sched_stat sample; set "
				       "kernel.sched_schedstats=1, and record again with -a");
	else if (!merger->merged)
		ks_warn(merger->notes, "the recording has no sched_switch sample for any task that "
				       "waited; record again with -a");
}
