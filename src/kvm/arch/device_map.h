/* device_map.h - one VM's devices as its guest names them, and the addresses that they have. */
#pragma once
#include "kvm/arch/access.h"
#include "perfdata/chunks/device_chunks.h"

/* The members are those of struct ks_device_chunk. */
struct ks_device {
	enum ks_device_kind kind;
	bool is_stacked, is_counted;
	char name[64], driver[32], address[32];
};

struct ks_device_range {
	uint64_t start, size;
	bool is_port, is_doorbell;
	uint32_t device; /* the index of its controller */
	char part[32];
};

/* All zeroes is an empty map. It holds a bounded number of devices and ranges. */
struct ks_device_map {
	KS_VEC(struct ks_device) devices;
	KS_VEC(struct ks_device_range) ranges;
};

void ks_device_map_fini(struct ks_device_map *map);

void ks_device_map_add(struct ks_device_map *map, const struct ks_device_chunk *device);
/* The range is one of the device that was added last. */
void ks_device_map_add_range(struct ks_device_map *map, const struct ks_device_range_chunk *range);

/* Returns the range that @access falls into, or NULL. @map may be NULL, here and below. */
const struct ks_device_range *ks_device_map_find(const struct ks_device_map *map,
						 struct ks_access access);

/* These are ks_access_meaning() and ks_access_device(), with the guest's names where it has any. */
void ks_device_map_meaning(const struct ks_device_map *map, struct ks_access access,
			   struct ks_buf *out);
void ks_device_map_device(const struct ks_device_map *map, struct ks_access access,
			  struct ks_buf *out);

/* Whether the same device lies at this address in every VM, so that a guest need not name it. */
bool ks_access_is_well_known(struct ks_access access);

static inline bool ks_space_is_mmio(enum ks_space space)
{
	return space == KS_SPACE_MMIO || space == KS_SPACE_PC_MMIO || space == KS_SPACE_VIRT_MMIO;
}

/* Whether a guest's devices can have addresses in @space. */
static inline bool ks_space_has_devices(enum ks_space space)
{
	return ks_space_is_mmio(space) || space == KS_SPACE_PORT;
}
