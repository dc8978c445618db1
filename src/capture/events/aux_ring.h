/* aux_ring.h - the AUX area of one ring, into which hardware writes a trace. */
#pragma once
#include "capture/events/ring.h"

/* All zeroes is an unmapped one. */
struct ks_aux_ring {
	struct perf_event_mmap_page *control; /* borrowed from the ring of records */
	const uint8_t *data;
	size_t size;	    /* a power of two */
	uint64_t position;  /* in the trace: where the bytes that were taken last end */
	struct ks_buf mark; /* in snapshot mode: what then stood just before @position */
};

/* A stretch of the trace. It points into the ring, and has two parts where that wraps. */
struct ks_aux_piece {
	uint64_t offset;
	struct ks_span parts[2];
};

/*
 * @fd is the tracing event, which writes to @records. In snapshot mode the hardware overwrites its
 * oldest bytes; otherwise it stops where the ring is full. Returns a negative errno, and no
 * message.
 */
KS_MUST_CHECK int ks_aux_ring_map(struct ks_aux_ring *ring, const struct ks_ring *records, int fd,
				  size_t size, bool is_snapshot);
void ks_aux_ring_fini(struct ks_aux_ring *ring);

/* Returns the bytes that are new. They stay as they are until ks_aux_ring_release(). */
struct ks_aux_piece ks_aux_ring_take(struct ks_aux_ring *ring);
void ks_aux_ring_release(struct ks_aux_ring *ring);

/*
 * In snapshot mode, with the event disabled: returns the latest bytes, at most @max_bytes, and none
 * that an earlier snapshot had. With @head_wraps the driver does not count the laps.
 */
struct ks_aux_piece ks_aux_ring_snapshot(struct ks_aux_ring *ring, size_t max_bytes,
					 bool head_wraps);
