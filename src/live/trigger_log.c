#include "live/trigger_log.h"

/* One VM's storm of stalls must leave room for the other VMs. */
#define MAX_PER_VM 8

static void drop(struct ks_trigger_log *log, struct ks_trigger *entry)
{
	free((char *)entry->vm);
	*entry = log->entries.items[--log->entries.len];
}

void ks_trigger_log_fini(struct ks_trigger_log *log)
{
	KS_VEC_FOR_EACH(entry, &log->entries)
		free((char *)entry->vm);
	free(log->entries.items);
}

static uint64_t overlap_ns(const struct ks_trigger *a, const struct ks_trigger *b)
{
	uint64_t from_ns = KS_MAX(a->start_ns, b->start_ns), to_ns = KS_MIN(a->end_ns, b->end_ns);

	return to_ns - KS_MIN(to_ns, from_ns);
}

/* Steal is measured over a second that slides on, so any two that overlap tell of the same. */
static bool are_one_event(const struct ks_trigger *a, const struct ks_trigger *b)
{
	uint64_t least_ns = a->kind == KS_TRIGGER_STALL ? KS_MIN(a->lost_ns, b->lost_ns) / 2 : 0;

	return a->kind == b->kind && a->vm_pid == b->vm_pid && overlap_ns(a, b) > least_ns;
}

static bool is_due_to_stall(const struct ks_trigger_log *log, const struct ks_trigger *steal)
{
	KS_VEC_FOR_EACH(entry, &log->entries)
		if (entry->kind == KS_TRIGGER_STALL && entry->vm_pid == steal->vm_pid &&
		    overlap_ns(entry, steal) > steal->lost_ns / 2)
			return true;
	return false;
}

/* Returns the entry that lost the least time, of one VM or of all, and counts those entries. */
static struct ks_trigger *find_least(const struct ks_trigger_log *log, const int32_t *vm_pid,
				     size_t *count)
{
	struct ks_trigger *least = NULL;

	*count = 0;
	KS_VEC_FOR_EACH(entry, &log->entries) {
		if (vm_pid && entry->vm_pid != *vm_pid)
			continue;
		++*count;
		if (!entry->has_fired &&
		    (!least || (KS_COMPARE(entry->lost_ns, least->lost_ns)
					?: KS_COMPARE(entry->start_ns, least->start_ns)) < 0))
			least = entry;
	}
	return least;
}

static void keep_within(struct ks_trigger_log *log, const int32_t *vm_pid, size_t limit)
{
	size_t count;
	struct ks_trigger *least = find_least(log, vm_pid, &count);

	if (least && count > limit)
		drop(log, least);
}

void ks_trigger_log_add(struct ks_trigger_log *log, const struct ks_trigger *trigger)
{
	struct ks_trigger kept = *trigger;

	if (trigger->kind == KS_TRIGGER_STEAL && !trigger->has_fired &&
	    is_due_to_stall(log, trigger))
		return;
	KS_VEC_FOR_EACH(entry, &log->entries) {
		if (!are_one_event(entry, trigger))
			continue;
		kept.has_fired = entry->has_fired |= trigger->has_fired;
		if (entry->lost_ns >= trigger->lost_ns)
			return;
		drop(log, entry);
		break;
	}
	kept.vm = ks_strdup(trigger->vm);
	KS_VEC_PUSH(&log->entries, kept);
	keep_within(log, &trigger->vm_pid, MAX_PER_VM);
	keep_within(log, NULL, KS_MAX_TRIGGERS);
}

struct ks_trigger *ks_trigger_log_fired(const struct ks_trigger_log *log)
{
	KS_VEC_FOR_EACH(entry, &log->entries)
		if (entry->has_fired)
			return entry;
	return NULL;
}

void ks_trigger_log_forget(struct ks_trigger_log *log, uint64_t time_ns)
{
	for (size_t i = log->entries.len; i--;)
		if (log->entries.items[i].end_ns < time_ns && !log->entries.items[i].has_fired)
			drop(log, &log->entries.items[i]);
}

struct ks_trigger ks_trigger_cut(const struct ks_trigger *entry, uint64_t end_ns)
{
	struct ks_trigger cut = *entry;

	if (cut.kind == KS_TRIGGER_STALL && cut.end_ns >= end_ns) {
		cut.is_ongoing = true;
		cut.end_ns = KS_MAX(end_ns, cut.start_ns);
		cut.lost_ns = cut.end_ns - cut.start_ns;
	}
	return cut;
}

KS_DEFINE_ORDER(by_start, struct ks_trigger, start_ns)

void ks_trigger_log_encode(struct ks_trigger_log *log, uint64_t end_ns, uint64_t id,
			   struct ks_buf *out)
{
	KS_VEC_SORT(&log->entries, by_start);
	KS_VEC_FOR_EACH(entry, &log->entries) {
		struct ks_trigger cut = ks_trigger_cut(entry, end_ns);

		if (cut.lost_ns || cut.kind == KS_TRIGGER_SIGNAL)
			ks_trigger_encode(out, id, 0, &cut);
	}
}
