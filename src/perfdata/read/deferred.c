#include "perfdata/read/deferred.h"

#include "base/buf.h"

/* A vCPU can stay in the kernel for ever. Past this limit, samples pass without user frames. */
#define MAX_HELD_BYTES ((size_t)64 << 20)

struct ks_held_sample {
	struct ks_event ev; /* points into the two below */
	uint8_t *record;
	struct ks_buf chain;
	uint64_t cookie;
};

static void free_all(struct ks_held_samples *samples)
{
	KS_VEC_FOR_EACH(held, samples) {
		free((*held)->record);
		ks_buf_fini(&(*held)->chain);
		free(*held);
	}
	samples->len = 0;
}

void ks_deferred_fini(struct ks_deferred *deferred)
{
	ks_deferred_flush(deferred);
	free_all(&deferred->ready);
	free(deferred->ready.items);
}

static void move_span(struct ks_span *span, const uint8_t *from, const uint8_t *to)
{
	if (span->data)
		span->data = to + (span->data - from);
}

/* Holds @ev if its chain is deferred, that is, ends with KS_CONTEXT_USER_DEFERRED and a cookie. */
static bool hold(struct ks_deferred *deferred, const struct ks_event *ev)
{
	struct ks_span chain = ev->sample.callchain;

	/* Analyses of tracepoints depend on their order, and not on their user frames. */
	if (chain.len < 16 ||
	    ks_load_u64(chain.data + chain.len - 16, ev->swap) != KS_CONTEXT_USER_DEFERRED ||
	    ev->attr->perf.type == PERF_TYPE_TRACEPOINT || deferred->held_bytes > MAX_HELD_BYTES)
		return false;

	struct ks_held_samples *waiting =
		ks_map_get(&deferred->by_tid, (uint32_t)ev->tid) ?: KS_NEW(struct ks_held_samples);
	struct ks_held_sample *held = KS_NEW(struct ks_held_sample);
	struct ks_event *copy = &held->ev;

	*copy = *ev;
	copy->record.data = held->record = ks_memdup(ev->record.data, ev->record.len);
	move_span(&copy->sample.counters, ev->record.data, held->record);
	move_span(&copy->sample.raw, ev->record.data, held->record);
	move_span(&copy->sample.rest, ev->record.data, held->record);
	held->chain.swap = ev->swap;
	ks_buf_put(&held->chain, chain.data, chain.len - 16);
	held->cookie = ks_load_u64(chain.data + chain.len - 8, ev->swap);
	KS_VEC_PUSH(waiting, held);
	ks_map_put(&deferred->by_tid, (uint32_t)ev->tid, waiting);
	deferred->held_bytes += sizeof(*held) + ev->record.len;
	return true;
}

/* Releases and frees @waiting, if any. Samples with @cookie get @frames, up to a memory limit. */
static void release(struct ks_deferred *deferred, struct ks_held_samples *waiting, uint64_t cookie,
		    struct ks_span frames)
{
	size_t room = 4 * MAX_HELD_BYTES;

	if (!waiting)
		return;
	KS_VEC_FOR_EACH(item, waiting) {
		struct ks_held_sample *held = *item;

		if (frames.len && frames.len <= room && held->cookie == cookie) {
			ks_buf_u64(&held->chain, PERF_CONTEXT_USER);
			ks_buf_put(&held->chain, frames.data, frames.len);
			room -= frames.len;
		}
		held->ev.sample.callchain = (struct ks_span){ held->chain.items, held->chain.len };
		deferred->held_bytes -= sizeof(*held) + held->ev.record.len;
		KS_VEC_PUSH(&deferred->ready, held);
	}
	free(waiting->items);
	free(waiting);
}

bool ks_deferred_take(struct ks_deferred *deferred, const struct ks_event *ev)
{
	if (ev->type == PERF_RECORD_SAMPLE)
		return hold(deferred, ev);
	if (ev->type == KS_RECORD_CALLCHAIN_DEFERRED) {
		struct ks_cursor body = ks_event_cursor(ev, ev->body);
		uint64_t cookie = ks_cursor_u64(&body);
		size_t size = 8 * ks_cursor_bound(&body, ks_cursor_u64(&body), 8);

		release(deferred, ks_map_remove(&deferred->by_tid, (uint32_t)ev->tid), cookie,
			(struct ks_span){ ks_cursor_bytes(&body, size), size });
	} else if (ev->type == PERF_RECORD_EXIT) {
		release(deferred, ks_map_remove(&deferred->by_tid, (uint32_t)ev->task.tid), 0,
			(struct ks_span){ 0 });
	}
	return false;
}

bool ks_deferred_flush(struct ks_deferred *deferred)
{
	bool any = deferred->by_tid.len;

	KS_MAP_FOR_EACH(slot, &deferred->by_tid)
		release(deferred, slot->value, 0, (struct ks_span){ 0 });
	ks_map_fini(&deferred->by_tid);
	return any;
}

const struct ks_event *ks_deferred_next(struct ks_deferred *deferred)
{
	if (deferred->yielded < deferred->ready.len)
		return &deferred->ready.items[deferred->yielded++]->ev;
	free_all(&deferred->ready);
	deferred->yielded = 0;
	return NULL;
}
