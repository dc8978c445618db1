/* device_chunks.h - the chunks that describe a guest's devices, and hold their statistics. */
#pragma once
#include "perfdata/chunks/chunk.h"

/* Begins a description of a VM's devices, which replaces the one before; or says why none comes. */
struct ks_devices_chunk {
	int32_t vmm_pid;
	const char *obstacle; /* "" if there is none */
};
KS_DEFINE_CHUNK(ks_devices_chunk, KS_CHUNK_DEVICES)

/* A controller is what the host emulates. Disks and network interfaces hang on it. */
enum ks_device_kind { KS_DEVICE_CONTROLLER, KS_DEVICE_DISK, KS_DEVICE_NET, KS_DEVICE_KINDS };

/* The devices of one description are numbered from 1, in the order of these chunks. */
struct ks_device_chunk {
	int32_t vmm_pid;
	uint8_t kind;	     /* an enum ks_device_kind */
	bool is_stacked;     /* a disk that passes its requests on to another, or to RAM */
	bool is_counted;     /* the recorder knows where the guest counts for it */
	const char *name;    /* of a controller: its disks' and interfaces', or its driver's */
	const char *driver;  /* of the controller; "" if there is none */
	const char *address; /* of the controller, as "0000:00:04.0"; "" if there is none */
};
KS_DEFINE_CHUNK(ks_device_chunk, KS_CHUNK_DEVICE)

/* Addresses of the controller that was described last. Of two ranges, the earlier one counts. */
struct ks_device_range_chunk {
	int32_t vmm_pid;
	uint64_t start, size;
	bool is_port, is_doorbell;
	const char *part;
};
KS_DEFINE_CHUNK(ks_device_range_chunk, KS_CHUNK_DEVICE_RANGE)

/* The statistics were read. A DEVICE_COUNTS follows for each device that was not idle. */
struct ks_device_reading_chunk {
	int32_t vmm_pid;
	uint64_t span_ns, ticks; /* since the reading before; the ticks are the guest's */
	bool knows_io_waiters;
	uint32_t io_waiters; /* the guest's tasks that sleep for I/O at this moment */
};
KS_DEFINE_CHUNK(ks_device_reading_chunk, KS_CHUNK_DEVICE_READING)

/* What a device has done in the span of the reading. An interface reads and writes packets. */
struct ks_device_counts_chunk {
	int32_t vmm_pid;
	uint32_t number;
	uint64_t reads, writes, discards, read_bytes, written_bytes;
	uint64_t wait_ns;    /* the sum of those requests' latencies */
	uint64_t busy_ticks; /* with a request in flight */
	uint32_t interrupts;
	uint32_t in_flight; /* at the end of the span */
};
KS_DEFINE_CHUNK(ks_device_counts_chunk, KS_CHUNK_DEVICE_COUNTS)
