/* io_reading.h - what the devices of some VMs have done in some time. */
#pragma once
#include "base/map.h"
#include "kvm/arch/device_map.h"

#define KS_MAX_IO_BACKENDS 8

/* A thread that a controller's doorbells have woken. */
struct ks_io_backend {
	int32_t tid;
	char comm[16];
	uint64_t wakes;
};

/* The threads that were woken most often, the first of them first. */
struct ks_io_backends {
	struct ks_io_backend list[KS_MAX_IO_BACKENDS];
	size_t len;
};

void ks_io_backends_add(struct ks_io_backends *backends, const struct ks_io_backend *more);

/* The guest's own statistics, as in struct ks_device_counts_chunk. */
struct ks_io_counts {
	uint64_t span_ns, ticks; /* for which they were read */
	uint64_t reads, writes, discards, read_bytes, written_bytes;
	uint64_t wait_ns, busy_ticks, interrupts;
	uint64_t seen_busy_ns; /* the spans that ended with a request in flight */
	/* Of those: where the tasks that sleep for I/O were counted, and where there were some. */
	uint64_t watched_ns, awaited_ns;
	/* Since the last completion: the time with requests in flight, and that times their number.
	 */
	uint64_t stalled_ns, stalled_wait_ns;
	uint64_t unexplained_drops; /* readings with fewer in flight, and yet no completion */
	uint32_t max_in_flight;
};

struct ks_io_device {
	/* Without its guest's description, it is a controller that is named by its address. */
	struct ks_device about;
	bool is_described;
	struct ks_io_counts counts;
	bool has_iostats_off; /* a disk that completes requests, which its guest does not count */

	/* The host's events tell these of a controller. */
	uint64_t kicks;
	struct ks_io_backends backends;
	bool knows_raised;
	uint64_t raised; /* the MSIs of backends that serve no other controller */
};

struct ks_io_vm {
	char *name;
	int32_t pid;
	uint64_t start_ns;
	char *obstacle;	  /* why its guest's statistics are missing; or NULL */
	bool was_read;	  /* those were read at least once */
	bool is_sampled;  /* those were read, if perhaps only at other times */
	bool is_left_out; /* by the filter */
	KS_VEC(struct ks_io_device *) devices;
	struct ks_map by_identity;
	struct ks_io_vm *earlier; /* the previous VM of the reading with this pid, or NULL */
};

/* All zeroes is an empty reading. */
struct ks_io_reading {
	KS_VEC(struct ks_io_vm *) vms;
	struct ks_map by_identity;
	struct ks_map by_pid; /* the latest VM of each */
};

void ks_io_reading_fini(struct ks_io_reading *reading);

/* These find or add. A VM that has too many devices gets no more, and the second returns NULL. */
struct ks_io_vm *ks_io_reading_vm(struct ks_io_reading *reading, const char *name, int32_t pid,
				  uint64_t start_ns);
struct ks_io_device *ks_io_vm_device(struct ks_io_vm *vm, const struct ks_device *about);

/* Returns the first VM with this name and pid, or NULL. */
const struct ks_io_vm *ks_io_reading_find(const struct ks_io_reading *reading, const char *name,
					  int32_t pid);

void ks_io_vm_set_obstacle(struct ks_io_vm *vm, const char *obstacle);

/* Says why the statistics of a VM were not read, and speaks of it as "it". */
const char *ks_io_why_unread(const struct ks_io_vm *vm);

/* Returns the controller of a disk or an interface, or NULL. */
const struct ks_io_device *ks_io_controller_of(const struct ks_io_vm *vm,
					       const struct ks_io_device *device);

/* Sets has_iostats_off in each disk, by the counts so far. */
void ks_io_vm_find_iostats_off(struct ks_io_vm *vm);

/* These make @sum cover the time of @later too. */
void ks_io_counts_add(struct ks_io_counts *sum, const struct ks_io_counts *later);
void ks_io_reading_add(struct ks_io_reading *sum, const struct ks_io_reading *later);

static inline uint64_t ks_io_requests(const struct ks_io_counts *counts)
{
	return counts->reads + counts->writes + counts->discards;
}

/* The part of the span in which a disk had a request in flight. */
uint64_t ks_io_busy_ns(const struct ks_io_counts *counts);

/* The mean number of a disk's requests in flight. */
double ks_io_in_flight(const struct ks_io_counts *counts);
