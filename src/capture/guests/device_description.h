/* device_description.h - puts what was read of a guest's devices into the form of chunks. */
#pragma once
#include "guest/devices/devices.h"
#include "kvm/arch/device_map.h"

/* Fills the empty map @out, in which each device has the index that it has in @devices. */
void ks_guest_devices_map(const struct ks_guest_devices *devices, struct ks_device_map *out);

/* Appends the chunks from which a reader makes @map again. */
void ks_device_map_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns, int32_t vmm_pid,
			  const struct ks_device_map *map);
