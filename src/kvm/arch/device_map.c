#include "kvm/arch/device_map.h"

#include <stdio.h>

#define MAX_DEVICES 2048
#define MAX_RANGES 8192

void ks_device_map_fini(struct ks_device_map *map)
{
	free(map->devices.items);
	free(map->ranges.items);
	*map = (struct ks_device_map){ 0 };
}

void ks_device_map_add(struct ks_device_map *map, const struct ks_device_chunk *device)
{
	if (map->devices.len >= MAX_DEVICES)
		return;

	struct ks_device *added = KS_VEC_ADD(&map->devices);

	added->kind = device->kind < KS_DEVICE_KINDS ? device->kind : KS_DEVICE_CONTROLLER;
	added->is_stacked = device->is_stacked;
	added->is_counted = device->is_counted;
	snprintf(added->name, sizeof(added->name), "%s", device->name);
	snprintf(added->driver, sizeof(added->driver), "%s", device->driver);
	snprintf(added->address, sizeof(added->address), "%s", device->address);
}

void ks_device_map_add_range(struct ks_device_map *map, const struct ks_device_range_chunk *range)
{
	if (!map->devices.len || map->ranges.len >= MAX_RANGES)
		return;

	struct ks_device_range *added = KS_VEC_ADD(&map->ranges);

	*added = (struct ks_device_range){ range->start, range->size, range->is_port,
					   range->is_doorbell,
					   .device = (uint32_t)map->devices.len - 1 };
	snprintf(added->part, sizeof(added->part), "%s", range->part);
}

const struct ks_device_range *ks_device_map_find(const struct ks_device_map *map,
						 struct ks_access access)
{
	if (!map || !ks_space_has_devices(access.space) || access.key == KS_OTHER_ACCESSES)
		return NULL;
	KS_VEC_FOR_EACH(range, &map->ranges)
		if (range->is_port == (access.space == KS_SPACE_PORT) &&
		    (access.key >> 1) - range->start < range->size)
			return range;
	return NULL;
}

/* A board's slots for virtio-mmio are known, but not what is in them. */
bool ks_access_is_well_known(struct ks_access access)
{
	KS_SCOPED(ks_buf) meaning = { 0 };

	ks_access_meaning(access, &meaning);
	return meaning.len && !strstr(ks_buf_text(&meaning), "virtio");
}

void ks_device_map_meaning(const struct ks_device_map *map, struct ks_access access,
			   struct ks_buf *out)
{
	const struct ks_device_range *range = ks_device_map_find(map, access);

	if (range)
		ks_buf_format(out, "%s %s", map->devices.items[range->device].name, range->part);
	else
		ks_access_meaning(access, out);
}

void ks_device_map_device(const struct ks_device_map *map, struct ks_access access,
			  struct ks_buf *out)
{
	const struct ks_device_range *range = ks_device_map_find(map, access);

	if (range && !ks_access_is_well_known(access))
		ks_buf_format(out, "the device %s", map->devices.items[range->device].name);
	else
		ks_access_device(access, out);
}
