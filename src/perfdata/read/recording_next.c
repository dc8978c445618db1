/* recording_next.c - yields the events of a recording that recording_open.c has opened. */
#include <inttypes.h>

#include "base/clock.h"
#include "perfdata/chunks/header_chunks.h"
#include "perfdata/format/sample.h"
#include "perfdata/read/briefs.h"
#include "perfdata/read/recording_state.h"

#define WATCH_INTERVAL_NS (100 * KS_NS_PER_MS)

static void report_progress(struct ks_recording *rec, bool finished)
{
	if (!rec->watch)
		return;

	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (!finished && now_ns - rec->watched_last_ns < WATCH_INTERVAL_NS)
		return;
	rec->watched_last_ns = now_ns;
	rec->watch(&(struct ks_read_progress){ rec->stats.bytes_read, rec->stats.bytes_total,
					       now_ns - rec->watched_since_ns, finished });
	if (finished)
		rec->watch = NULL;
}

void ks_recording_watch(struct ks_recording *rec, ks_watch_fn *watch)
{
	report_progress(rec, true);
	rec->watch = watch;
	rec->watched_since_ns = ks_clock_ns(CLOCK_MONOTONIC);
}

static uint64_t offset_of(struct ks_pick pick)
{
	return pick.block->offset + (pick.block->inflated ? 0 : pick.entry->offset);
}

static struct ks_span record_of(struct ks_pick pick)
{
	return (struct ks_span){ pick.record, pick.entry->size };
}

static void note_damage(struct ks_recording *rec, const struct ks_error *err, uint64_t offset)
{
	if (rec->damage.code)
		return;
	rec->damage = *err;
	rec->damage.offset = offset;
}

static int take_description(struct ks_recording *rec, struct ks_pick pick, struct ks_error *err)
{
	struct ks_span record = record_of(pick);
	struct ks_buf *data = &rec->tracing_data;
	bool swap = rec->header.swap;

	if (pick.entry->attr == KS_ENTRY_PAYLOAD) {
		if (!rec->tracing_data_left)
			return 0;
		ks_buf_put(data, record.data, record.len);
		rec->tracing_data_left -= record.len;
		if (rec->tracing_data_left)
			return 0;
		return ks_header_set_feature(&rec->header, KS_FEATURE_TRACING_DATA,
					     (struct ks_span){ data->items, data->len }, err);
	}
	if (ks_load_u32(record.data, swap) == KS_RECORD_EVENT_UPDATE)
		KS_TRY(ks_header_apply_chunk(&rec->header, record, err));
	if (ks_load_u32(record.data, swap) != KS_RECORD_TRACING_DATA)
		return ks_header_apply(&rec->header, record, err);

	uint64_t size = ks_record_payload_size(KS_RECORD_TRACING_DATA, record, swap);

	if (size > KS_MAX_FEATURE_BYTES)
		return ks_fail(err, -E2BIG, "the tracepoint formats claim %" PRIu64 " bytes", size);
	data->len = 0;
	rec->tracing_data_left = size;
	return 0;
}

static void reach_end(struct ks_recording *rec)
{
	const struct ks_error *cut = ks_scanner_damage(rec->scanner);

	rec->at_end = true;
	ks_order_flush(&rec->order);
	/* A file known to be unfinished or cut often ends in mid-record; keep that first cause. */
	if (cut->code && rec->container.data_end != KS_SOURCE_UNBOUNDED)
		rec->damage = *cut;
	else if (cut->code)
		note_damage(rec, cut, cut->offset);
	else if (rec->header.format_version && !rec->header.has_end_chunk && !rec->damage.code)
		ks_error_set(&rec->damage, -EBADMSG, KS_NO_OFFSET,
			     "the recorder did not finish it");
}

const struct ks_block *ks_recording_load_block(struct ks_recording *rec)
{
	struct ks_block *block;
	int ret = ks_readahead_take(rec->ahead, &block);

	if (!ret)
		reach_end(rec);
	if (ret <= 0)
		return NULL;

	/* The header is updated before ordering, so that all the block's events are known. */
	KS_VEC_FOR_EACH(index, &block->descriptions) {
		struct ks_pick pick = ks_pick_of(block, &block->entries[*index]);
		struct ks_error err;

		if (take_description(rec, pick, &err))
			note_damage(rec, &err, offset_of(pick));
	}
	if (block->descriptions.len)
		ks_header_link(&rec->header);
	rec->stats.bytes_read = block->bytes_read;
	report_progress(rec, false);
	ks_order_add(&rec->order, block);
	rec->stats.late_events = rec->order.late;
	return block;
}

/* Another core wrote the record. Prefetching it early overlaps the miss with the analysis. */
static inline void prefetch(struct ks_pick pick)
{
	__builtin_prefetch(pick.record);
	__builtin_prefetch(pick.record + 64);
}

static KS_NOINLINE bool pick_more(struct ks_recording *rec)
{
	rec->next_pick = 0;
	while (!(rec->pick_count = ks_order_pick(&rec->order, rec->picks, KS_PICK_BATCH))) {
		for (struct ks_block *block; (block = ks_order_take_finished(&rec->order));)
			ks_readahead_give_back(rec->ahead, block);
		if (rec->at_end || (!ks_recording_load_block(rec) && !rec->at_end))
			return false;
	}
	/* The last pick is repeated, so that looking ahead needs no check. */
	for (size_t i = 0; i < KS_PREFETCH_DISTANCE; i++) {
		rec->picks[rec->pick_count + i] = rec->picks[rec->pick_count - 1];
		prefetch(rec->picks[i]);
	}
	return true;
}

/*
 * A full ring is reported twice from Linux 6.0 on: by LOST records as it happens, and by a total
 * for each event, which the tool adds without a time. Only the total covers the last moments.
 */
static void count_lost(struct ks_recording *rec, const struct ks_event *ev)
{
	if (ev->type == PERF_RECORD_LOST)
		rec->lost_in_rings += ev->lost;
	else if (ev->misc & KS_MISC_LOST_SAMPLES_BPF)
		return;
	else if (ev->time_ns)
		rec->lost_in_hardware += ev->lost;
	else
		rec->lost_by_event += ev->lost;
	rec->stats.lost_events =
		KS_MAX(rec->lost_in_rings, rec->lost_by_event) + rec->lost_in_hardware;
}

static void count_aux_gaps(struct ks_aux_gaps *gaps, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->body);

	ks_cursor_bytes(&body, 2 * sizeof(uint64_t)); /* offset and size */

	uint64_t flags = ks_cursor_u64(&body);

	gaps->truncated += !!(flags & PERF_AUX_FLAG_TRUNCATED);
	gaps->partial += !!(flags & PERF_AUX_FLAG_PARTIAL);
	gaps->collided += !!(flags & PERF_AUX_FLAG_COLLISION);
}

/* Decodes a record of any type. Returns false if it is not to be yielded. */
static KS_NOINLINE bool decode_any(struct ks_recording *rec, struct ks_pick pick,
				   struct ks_event *ev)
{
	const struct ks_attrs *attrs = &rec->header.attrs;
	struct ks_span record = record_of(pick);
	uint16_t index = pick.entry->attr;
	bool swap = rec->header.swap;
	struct ks_error err;

	if (index == KS_ENTRY_PAYLOAD) {
		*ev = (struct ks_event){ .type = KS_RECORD_PAYLOAD,
					 .swap = swap,
					 .record = record };
		return rec->read_order != KS_TIME_ORDER;
	}

	uint32_t type = ks_load_u32(record.data, swap);

	if (type < KS_RECORD_TYPE_LIMIT)
		rec->stats.records[type]++;
	else
		rec->stats.other_records++;
	if (ks_event_decode(ev, record, index < attrs->list.len ? attrs->list.items[index] : NULL,
			    swap, &err)) {
		ev->type = KS_RECORD_UNDECODED;
		rec->stats.undecoded_samples += type == PERF_RECORD_SAMPLE;
		note_damage(rec, &err, offset_of(pick));
	}
	if (ev->type == PERF_RECORD_LOST || ev->type == PERF_RECORD_LOST_SAMPLES)
		count_lost(rec, ev);
	if (ev->type == PERF_RECORD_AUX)
		count_aux_gaps(&rec->aux_gaps, ev);
	return true;
}

/* This is the fast path: nearly every record is a sample in our own byte order. */
static KS_ALWAYS_INLINE bool decode_plain(const struct ks_attrs *attrs, const struct ks_pick *pick,
					  struct ks_event *ev)
{
	uint16_t index = pick->entry->attr;

	return KS_LIKELY(
		index < attrs->list.len && ks_load_u32(pick->record, false) == PERF_RECORD_SAMPLE &&
		ks_sample_decode(ev, record_of(*pick), attrs->list.items[index], false, true));
}

static void pass_samples(struct ks_recording *rec, size_t count)
{
	rec->next_pick += count;
	rec->stats.records[PERF_RECORD_SAMPLE] += count;
}

static KS_ALWAYS_INLINE bool decode_if_plain(struct ks_recording *rec)
{
	const struct ks_pick *pick = &rec->picks[rec->next_pick];

	prefetch(pick[KS_PREFETCH_DISTANCE]);
	if (!decode_plain(&rec->header.attrs, pick, &rec->event))
		return false;
	pass_samples(rec, 1);
	return true;
}

/* Returns @ev, unless it is to be yielded in parts. */
static const struct ks_event *unless_split(struct ks_recording *rec, const struct ks_event *ev)
{
	if (!rec->splits_groups || !ks_sample_splits(ev))
		return ev;
	ks_splitter_start(&rec->splitter, ev);
	return NULL;
}

/* Returns the next split or deferred sample that is still to be yielded, or NULL. */
static const struct ks_event *next_pending(struct ks_recording *rec)
{
	const struct ks_event *ev;

	while (!(ev = ks_splitter_next(&rec->splitter, &rec->header.attrs)) &&
	       (ev = ks_deferred_next(&rec->deferred)))
		if (unless_split(rec, ev))
			break;
	return ev;
}

static KS_NOINLINE const struct ks_event *decode_more(struct ks_recording *rec)
{
	struct ks_event *ev = &rec->event;

	rec->plain_end = 0;
	for (;;) {
		const struct ks_event *pending = rec->may_have_pending ? next_pending(rec) : NULL;

		if (pending)
			return pending;
		rec->may_have_pending = false;
		if (rec->next_pick == rec->pick_count && !pick_more(rec)) {
			rec->may_have_pending = rec->at_end && ks_deferred_flush(&rec->deferred);
			if (rec->may_have_pending)
				continue;
			report_progress(rec, rec->at_end);
			return NULL;
		}
		if (!rec->header.swap && decode_if_plain(rec)) {
			rec->plain_end = rec->pick_count;
			return ev;
		}
		if (!decode_any(rec, rec->picks[rec->next_pick++], ev))
			continue;
		rec->may_have_pending = true;
		if (!(rec->joins_chains && ks_deferred_take(&rec->deferred, ev)) &&
		    unless_split(rec, ev))
			return ev;
	}
}

void ks_recording_split_groups(struct ks_recording *rec)
{
	rec->splits_groups = rec->read_order == KS_TIME_ORDER;
}

void ks_recording_join_chains(struct ks_recording *rec)
{
	rec->joins_chains = rec->read_order == KS_TIME_ORDER;
}

const struct ks_event *ks_recording_next(struct ks_recording *rec)
{
	if (KS_LIKELY(rec->next_pick < rec->plain_end && decode_if_plain(rec)))
		return &rec->event;
	return decode_more(rec);
}

size_t ks_recording_next_hits(struct ks_recording *rec, const struct ks_hit **out)
{
	const size_t first = rec->next_pick, end = KS_MIN(rec->plain_end, first + KS_HIT_BATCH);
	const size_t attr_count = rec->header.attrs.list.len;
	struct ks_attr *const *attrs = rec->header.attrs.list.items;
	struct ks_hit *hit = rec->hits;

	for (const struct ks_pick *pick = rec->picks + first; pick < rec->picks + end; pick++) {
		uint16_t index = pick->entry->attr;

		prefetch(pick[KS_PREFETCH_DISTANCE]);
		if (KS_UNLIKELY(index >= attr_count ||
				!ks_hit_decode(hit, record_of(*pick), attrs[index])))
			break;
		hit++->attr_index = index;
	}

	size_t count = (size_t)(hit - rec->hits);

	pass_samples(rec, count);
	*out = rec->hits;
	return count;
}

size_t ks_recording_next_briefs(struct ks_recording *rec, struct ks_brief *briefs, size_t room)
{
	const size_t first = rec->next_pick, end = KS_MIN(rec->plain_end, first + room);
	const struct ks_attrs attrs = { .list = rec->header.attrs.list };
	size_t count = 0;

	for (const struct ks_pick *pick = rec->picks + first; pick < rec->picks + end; pick++) {
		struct ks_event ev; /* the compiler leaves out what a brief does not take */

		prefetch(pick[KS_PREFETCH_DISTANCE]);
		if (!decode_plain(&attrs, pick, &ev))
			break;
		briefs[count++] = ks_brief_of(&ev);
	}
	rec->first_brief = first;
	pass_samples(rec, count);
	return count;
}

const struct ks_event *ks_recording_whole_sample(struct ks_recording *rec, size_t index)
{
	decode_plain(&rec->header.attrs, &rec->picks[rec->first_brief + index], &rec->event);
	return &rec->event;
}

void ks_recording_trim(struct ks_recording *rec)
{
	ks_readahead_trim(rec->ahead);
}

const struct ks_error *ks_recording_damage(const struct ks_recording *rec)
{
	return rec->damage.code ? &rec->damage : NULL;
}

uint64_t ks_recording_offset(const struct ks_recording *rec)
{
	return rec->next_pick ? offset_of(rec->picks[rec->next_pick - 1]) : KS_NO_OFFSET;
}

const struct ks_header *ks_recording_header(const struct ks_recording *rec)
{
	return &rec->header;
}

const struct ks_recording_stats *ks_recording_stats(const struct ks_recording *rec)
{
	return &rec->stats;
}

const struct ks_aux_gaps *ks_recording_aux_gaps(const struct ks_recording *rec)
{
	return &rec->aux_gaps;
}

const char *ks_recording_name(const struct ks_recording *rec)
{
	return rec->name;
}

bool ks_recording_is_pipe(const struct ks_recording *rec)
{
	return rec->container.is_pipe;
}

bool ks_recording_is_live(const struct ks_recording *rec)
{
	return rec->is_live;
}

const char *ks_recording_folder(const struct ks_recording *rec)
{
	return rec->folder;
}
