/*
 * ram.h - a guest's physical memory. Every read of it passes through here, and here it is held to
 * the pages that are resident: touching any other would allocate it, swap it in, or ruin the lazy
 * restore of a snapshot.
 */
#pragma once
#include "base/bytes.h"
#include "base/vec.h"

/* Whatever holds the memory, such as a VMM's process. */
struct ks_ram_source {
	/* Tells for each of @count pages from @hva on, which starts one, whether it is resident. */
	void (*resident)(void *context, uint64_t hva, size_t count, bool *out);
	/* Copies bytes out. It is called for resident pages only. */
	bool (*copy)(void *context, uint64_t hva, void *to, size_t size);
	void *context;
	size_t page_bytes;
};

struct ks_ram_region {
	uint64_t gpa, hva, size;
};

struct ks_ram {
	struct ks_ram_source source;
	KS_VEC(struct ks_ram_region) regions; /* by address */
	/* The regions are mappings that may hold RAM, and each gpa is only a stand-in: its hva. */
	bool unplaced;
};

void ks_ram_fini(struct ks_ram *ram);

/* Regions may be added in any order. One that continues another is merged with it. */
void ks_ram_add(struct ks_ram *ram, struct ks_ram_region region);

const struct ks_ram_region *ks_ram_region_of(const struct ks_ram *ram, uint64_t gpa);

/* Fills all of @to, with zeroes for what cannot be read. Returns the bytes read. */
size_t ks_ram_read_some(const struct ks_ram *ram, uint64_t gpa, void *to, size_t size);

static inline bool ks_ram_read(const struct ks_ram *ram, uint64_t gpa, void *to, size_t size)
{
	return ks_ram_read_some(ram, gpa, to, size) == size;
}

/* Counts the bytes of a range that are RAM but not resident, without reading any of them. */
uint64_t ks_ram_absent_bytes(const struct ks_ram *ram, uint64_t gpa, uint64_t size);

/* A guest's integer of 1, 2, 4 or 8 bytes. All guests that we can read are little-endian. */
static inline uint64_t ks_guest_uint(const uint8_t *at, size_t size)
{
	return ks_load_uint(at, size, KS_HOST_IS_BIG_ENDIAN);
}

/* Returns 0 if the word cannot be read. */
uint64_t ks_ram_u64(const struct ks_ram *ram, uint64_t gpa);

#define KS_RAM_BATCH_PAGES 4096

/* A probe reads a few bytes of each stride of a range, and quickly skips what is not resident. */
struct ks_ram_probe {
	const struct ks_ram *ram;
	uint64_t next_gpa, end_gpa;
	uint64_t stride; /* a power of two */

	uint64_t batch_gpa, batch_end_gpa, batch_hva;
	bool resident[KS_RAM_BATCH_PAGES];
};

/* Reads the start of the next resident stride. @size is at most a page. */
bool ks_ram_probe_next(struct ks_ram_probe *probe, uint64_t *gpa, void *to, size_t size);
