#include "capture/events/aux_ring.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

#define MARK_BYTES ((size_t)64 << 10)

int ks_aux_ring_map(struct ks_aux_ring *ring, const struct ks_ring *records, int fd, size_t size,
		    bool is_snapshot)
{
	struct perf_event_mmap_page *control = records->control;

	control->aux_offset = (size_t)getpagesize() + records->size;
	control->aux_size = size;

	/* A mapping that cannot be written is what asks the kernel for snapshot mode. */
	void *data = mmap(NULL, size, PROT_READ | (is_snapshot ? 0 : PROT_WRITE), MAP_SHARED, fd,
			  (off_t)control->aux_offset);

	if (data == MAP_FAILED)
		return ks_errno();
	*ring = (struct ks_aux_ring){ .control = control, .data = data, .size = size };
	return 0;
}

void ks_aux_ring_fini(struct ks_aux_ring *ring)
{
	if (ring->data)
		munmap((void *)ring->data, ring->size);
	ks_buf_fini(&ring->mark);
	*ring = (struct ks_aux_ring){ 0 };
}

static uint64_t head_of(const struct ks_aux_ring *ring)
{
	return __atomic_load_n(&ring->control->aux_head, __ATOMIC_ACQUIRE);
}

/* Returns the @len bytes that end at @end. */
static struct ks_aux_piece piece_before(const struct ks_aux_ring *ring, uint64_t end, size_t len)
{
	size_t start = (end - len) & (ring->size - 1);
	size_t before_wrap = KS_MIN(len, ring->size - start);

	return (struct ks_aux_piece){
		end - len,
		{ { ring->data + start, before_wrap }, { ring->data, len - before_wrap } },
	};
}

static struct ks_aux_piece advance(struct ks_aux_ring *ring, uint64_t head, size_t max_bytes)
{
	size_t len = KS_MIN(head - ring->position, KS_MIN(max_bytes, ring->size));

	ring->position = head;
	return piece_before(ring, head, len);
}

struct ks_aux_piece ks_aux_ring_take(struct ks_aux_ring *ring)
{
	return advance(ring, head_of(ring), ring->size);
}

void ks_aux_ring_release(struct ks_aux_ring *ring)
{
	__atomic_store_n(&ring->control->aux_tail, ring->position, __ATOMIC_RELEASE);
}

/*
 * The head is @moved bytes further round the ring than at the last snapshot. If it has also gone
 * full circle, it has overwritten the bytes that came just before that snapshot's end.
 */
static bool has_lapped(const struct ks_aux_ring *ring, size_t moved)
{
	size_t len = KS_MIN(MARK_BYTES, ring->size - moved);

	for (size_t back = 1; back <= len; back++) {
		/* A new ring holds zeroes. */
		uint8_t was = ring->mark.len ? ring->mark.items[ring->mark.len - back] : 0;

		if (ring->data[(ring->position - back) & (ring->size - 1)] != was)
			return true;
	}
	return false;
}

static void set_mark(struct ks_aux_ring *ring, uint64_t head)
{
	struct ks_aux_piece last = piece_before(ring, head, KS_MIN(MARK_BYTES, ring->size));

	ring->mark.len = 0;
	ks_buf_put(&ring->mark, last.parts[0].data, last.parts[0].len);
	ks_buf_put(&ring->mark, last.parts[1].data, last.parts[1].len);
}

struct ks_aux_piece ks_aux_ring_snapshot(struct ks_aux_ring *ring, size_t max_bytes,
					 bool head_wraps)
{
	uint64_t head = head_of(ring);

	if (head_wraps) {
		size_t moved = (head - ring->position) & (ring->size - 1);

		head = ring->position + moved + (has_lapped(ring, moved) ? ring->size : 0);
		set_mark(ring, head);
	}
	return advance(ring, head, max_bytes);
}
