/*
 * trigger_log.h - the triggers within a flight recorder's window, with one entry for each event.
 *
 * A stall is reported each time that it has grown, by each vCPU that it holds up, and often as
 * steal too. The log keeps the report that lost the most time.
 */
#pragma once
#include "perfdata/chunks/trigger_chunks.h"

/* All zeroes is an empty log. It owns the entries' names. */
struct ks_trigger_log {
	KS_VEC(struct ks_trigger) entries;
};

void ks_trigger_log_fini(struct ks_trigger_log *log);

/* Copies @trigger. At most one entry may have fired, and that one is never dropped. */
void ks_trigger_log_add(struct ks_trigger_log *log, const struct ks_trigger *trigger);

/* Returns the entry that has fired, or NULL. It is valid until the log changes. */
struct ks_trigger *ks_trigger_log_fired(const struct ks_trigger_log *log);

/* Drops the entries that ended before @time_ns. */
void ks_trigger_log_forget(struct ks_trigger_log *log, uint64_t time_ns);

/* Returns @entry as a dump that ends at @end_ns has it. */
struct ks_trigger ks_trigger_cut(const struct ks_trigger *entry, uint64_t end_ns);

/* Appends the chunks of a dump that ends at @end_ns, in the order of time. @id is any event's. */
void ks_trigger_log_encode(struct ks_trigger_log *log, uint64_t end_ns, uint64_t id,
			   struct ks_buf *out);
