/* attr.h - the events that a recording was asked for, and how their records are laid out. */
#pragma once
#include "base/cursor.h"
#include "base/map.h"
#include "base/vec.h"
#include "perfdata/format/format.h"

#define KS_MAX_ATTRS 16384
#define KS_MAX_EVENT_IDS ((size_t)16 << 20)

/* A sample's user call chain may follow in a record of its own. */
#define KS_PART_DEFERRED (1u << 31)
/* Samples have a thread, a time and a CPU, and their raw data follows the fixed fields. */
#define KS_PART_BARE_HIT (1u << 30)

/* The offset of each field in a record, or 0 if it is absent. It is computed once for an event. */
struct ks_layout {
	uint8_t ip, tid, time, addr, id, cpu, period;
	uint8_t size; /* of all fixed fields */
};

struct ks_attr {
	uint32_t index;	  /* in the recording's list */
	const char *name; /* "cycles", "kvm:kvm_exit"; NULL only while the file is being opened */
	bool named_by_file;
	bool from_guest; /* recorded inside a guest and injected: its pids are that guest's */
	struct perf_event_attr perf; /* in our byte order; fields that the file lacks are 0 */
	struct ks_span raw;	     /* as in the file, with any fields newer than we know */
	KS_VEC(uint64_t) ids;
	const struct ks_tracepoint *tracepoint; /* NULL for other events, or an unknown format */
	uint32_t parts;				/* the low half of sample_type, with KS_PART_* */
	struct ks_layout sample;		/* counted from the start of a sample record */
	struct ks_layout trailer; /* counted back from the end of any other kernel record */
};

/* All zeroes is an empty list. An attr never moves. */
struct ks_attrs {
	KS_VEC(struct ks_attr *) list;
	struct ks_map by_id;
	struct ks_arena arena;
};

void ks_attrs_fini(struct ks_attrs *attrs);

/* @raw is a struct perf_event_attr of any size, and @ids an array of u64, in @raw's order. */
KS_MUST_CHECK int ks_attrs_add_raw(struct ks_attrs *attrs, struct ks_cursor raw,
				   struct ks_cursor ids, struct ks_error *err);
/* Adds the event that the body of an ATTR record describes. */
KS_MUST_CHECK int ks_attrs_add_record(struct ks_attrs *attrs, struct ks_cursor body,
				      struct ks_error *err);
/* Adds an event that is to be written, in the opposite byte order if @swap. */
struct ks_attr *ks_attrs_add(struct ks_attrs *attrs, const struct perf_event_attr *perf,
			     const char *name, bool swap);
void ks_attrs_add_id(struct ks_attrs *attrs, struct ks_attr *attr, uint64_t id);
void ks_attrs_set_name(struct ks_attrs *attrs, struct ks_attr *attr, const char *name);

/* Returns the event of a kernel record, or NULL if the record is too short or its id unknown. */
static inline const struct ks_attr *ks_attrs_of_record(const struct ks_attrs *attrs, bool is_sample,
						       const uint8_t *record, size_t size,
						       bool swap)
{
	if (KS_UNLIKELY(!attrs->list.len))
		return NULL;

	/* perf requires that all events of a file keep their id in the same place. */
	const struct ks_attr *first = attrs->list.items[0];
	size_t at = is_sample ? first->sample.id : first->trailer.id;

	if (attrs->list.len == 1 || !at)
		return first;
	if (KS_UNLIKELY(at + 8 > size))
		return NULL;

	uint64_t id = ks_load_u64(is_sample ? record + at : record + size - at, swap);
	const struct ks_attr *attr = ks_map_get(&attrs->by_id, id);

	/* Records that a tool synthesized have id 0, and the first event's layout. */
	return attr || id ? attr : first;
}

/* These map a hardware or software event to perf's name for it, and back. */
const char *ks_generic_event_name(uint32_t type, uint64_t config);
bool ks_generic_event_find(const char *name, uint32_t *type, uint64_t *config);

/* A dummy event exists only to carry COMM and MMAP records. */
static inline bool ks_attr_is_dummy(const struct ks_attr *attr)
{
	return attr->perf.type == PERF_TYPE_SOFTWARE && attr->perf.config == PERF_COUNT_SW_DUMMY;
}

/* Returns whether @attr is a tracepoint whose fields the recording does not describe. */
static inline bool ks_attr_lacks_format(const struct ks_attr *attr)
{
	return attr->perf.type == PERF_TYPE_TRACEPOINT && !attr->tracepoint;
}
