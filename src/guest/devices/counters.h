/* counters.h - the statistics that a guest keeps of its devices, as its /proc would show them. */
#pragma once
#include "guest/devices/devices.h"

/* An interface's reads are the packets that it has received, and its writes those it has sent. */
struct ks_guest_counters {
	uint64_t reads, writes, discards; /* that were completed */
	uint64_t read_bytes, written_bytes;
	uint64_t wait_ns;    /* the sum of those requests' latencies */
	uint64_t busy_ticks; /* the guest's ticks in which a request was in flight */
	uint32_t interrupts; /* of a controller; it wraps around */
	uint32_t in_flight;  /* at this moment */
};

/* Whether it is known where @device counts. */
static inline bool ks_guest_device_counts(const struct ks_guest_device *device)
{
	return device->interrupt_counts.len || device->stats || device->traffic.len;
}

/* Counts the tasks that sleep for I/O just now, as procs_blocked in the guest's /proc/stat. */
bool ks_guest_io_waiters_read(const struct ks_guest_devices *devices, uint32_t *out);

/* Returns false if the device is gone, or if any of its counters is not resident. */
bool ks_guest_counters_read(const struct ks_guest_devices *devices,
			    const struct ks_guest_device *device, struct ks_guest_counters *out);
