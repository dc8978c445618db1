/* disk_case.h - what the rules about disks and their backends share. */
#pragma once
#include "analysis/io/io_tracker.h"
#include "analysis/why/case.h"

/* Returns the devices of the case's VM, or NULL if they were not measured. */
const struct ks_io_vm *ks_case_devices(const struct ks_case *c);

/* Whether @device is a disk whose requests leave the guest. */
static inline bool ks_is_real_disk(const struct ks_io_device *device)
{
	return device->about.kind == KS_DEVICE_DISK && !device->about.is_stacked;
}

/* Returns the thread that the doorbells of @disk woke most often, or NULL if they woke none. */
const struct ks_io_backend *ks_disk_backend(const struct ks_io_vm *vm,
					    const struct ks_io_device *disk);

/* Whether @tid is that thread, or was woken nearly as often. */
bool ks_disk_is_served_by(const struct ks_io_vm *vm, const struct ks_io_device *disk, int32_t tid);

/* Whether a request takes @latency_ns or more on average. Those that hang count too. */
static inline bool ks_disk_is_slower(const struct ks_io_counts *counts, uint64_t latency_ns)
{
	uint64_t wait_ns = counts->wait_ns + counts->stalled_wait_ns;

	return wait_ns && wait_ns / latency_ns >= ks_io_requests(counts);
}
