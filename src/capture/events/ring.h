/* ring.h - one perf_event ring buffer. All zeroes is an unmapped one. */
#pragma once
#include <linux/perf_event.h>

#include "base/buf.h"

struct ks_ring {
	struct perf_event_mmap_page *control;
	size_t size;  /* of its data; a power of two */
	int fd;	      /* borrowed */
	uint64_t end; /* nothing beyond this position is drained */
};

/* @pages is a power of two. Returns a negative errno, and no message. */
KS_MUST_CHECK int ks_ring_map(struct ks_ring *ring, int fd, size_t pages);
void ks_ring_fini(struct ks_ring *ring);

/* Returns the control page as it was at one moment. It tells how the ring's clock runs. */
struct perf_event_mmap_page ks_ring_read_control(const struct ks_ring *ring);

/* Moves all whole records to the end of @out. */
void ks_ring_drain(struct ks_ring *ring, struct ks_buf *out);

/* Drops the records that the ring holds now. */
void ks_ring_skip(struct ks_ring *ring);
/* Drops all records that are written from now on. */
void ks_ring_seal(struct ks_ring *ring);
