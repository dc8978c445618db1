#include "capture/events/ring.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

int ks_ring_map(struct ks_ring *ring, int fd, size_t pages)
{
	size_t page = (size_t)getpagesize();
	/* With a writable mapping the kernel counts what does not fit, and overwrites nothing. */
	void *memory = mmap(NULL, (pages + 1) * page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return ks_errno();
	*ring = (struct ks_ring){ memory, pages * page, fd, UINT64_MAX };
	return 0;
}

void ks_ring_fini(struct ks_ring *ring)
{
	if (ring->control)
		munmap(ring->control, ring->size + (size_t)getpagesize());
	*ring = (struct ks_ring){ 0 };
}

struct perf_event_mmap_page ks_ring_read_control(const struct ks_ring *ring)
{
	const struct perf_event_mmap_page *live = ring->control;
	struct perf_event_mmap_page page;
	uint32_t version;

	do {
		version = __atomic_load_n(&live->lock, __ATOMIC_ACQUIRE);
		page = *live;
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
	} while (version % 2 || version != __atomic_load_n(&live->lock, __ATOMIC_RELAXED));
	return page;
}

static uint64_t head_of(const struct ks_ring *ring)
{
	uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);

	return KS_MIN(head, ring->end);
}

void ks_ring_drain(struct ks_ring *ring, struct ks_buf *out)
{
	if (!ring->control)
		return;

	const uint8_t *data = (const uint8_t *)ring->control + getpagesize();
	uint64_t head = head_of(ring);
	uint64_t tail = ring->control->data_tail;
	size_t start = tail & (ring->size - 1), len = head - tail;
	size_t before_wrap = KS_MIN(len, ring->size - start);

	ks_buf_put(out, data + start, before_wrap);
	ks_buf_put(out, data, len - before_wrap);
	__atomic_store_n(&ring->control->data_tail, head, __ATOMIC_RELEASE);
}

void ks_ring_skip(struct ks_ring *ring)
{
	__atomic_store_n(&ring->control->data_tail, head_of(ring), __ATOMIC_RELEASE);
}

void ks_ring_seal(struct ks_ring *ring)
{
	ring->end = head_of(ring);
}
