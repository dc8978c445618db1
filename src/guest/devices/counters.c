#include "guest/devices/counters.h"

#define SECTOR_BYTES 512
#define MAX_STATS_BYTES 512
/* A per-CPU reference count is offset by this bit, and by one reference of its owner. */
#define REFERENCE_BIAS (UINT64_C(1) << 63)

/* A disk counts by these groups. Flushes follow, but are counted as writes too. */
enum { READS, WRITES, DISCARDS };

static bool add_word(const struct ks_guest_devices *devices, uint64_t gva, size_t size,
		     uint64_t *sum)
{
	uint8_t word[8];

	if (!ks_vspace_read(&devices->kernel->space, gva, word, size))
		return false;
	*sum += ks_guest_uint(word, size);
	return true;
}

/* An offset that lies outside of the struct, such as that of an absent member, yields 0. */
static uint64_t element(struct ks_span stats, uint64_t offset, uint64_t index)
{
	offset += 8 * index;
	return offset + 8 <= stats.len ? ks_guest_uint(stats.data + offset, 8) : 0;
}

static void add_disk_stats(const struct ks_device_members *members, struct ks_span stats,
			   struct ks_guest_counters *out)
{
	const __auto_type at = &members->disk_stats;

	out->reads += element(stats, at->requests, READS);
	out->writes += element(stats, at->requests, WRITES);
	out->discards += element(stats, at->requests, DISCARDS);
	out->read_bytes += element(stats, at->sectors, READS) * SECTOR_BYTES;
	out->written_bytes += element(stats, at->sectors, WRITES) * SECTOR_BYTES;
	for (uint64_t group = READS; group <= DISCARDS; group++)
		out->wait_ns += element(stats, at->wait_ns, group);
	out->busy_ticks += element(stats, at->busy_ticks, 0);
	out->in_flight += (uint32_t)(element(stats, at->in_flight, READS) +
				     element(stats, at->in_flight, WRITES));
}

static bool read_disk(const struct ks_guest_devices *devices, const struct ks_guest_device *disk,
		      struct ks_guest_counters *out)
{
	uint8_t bytes[MAX_STATS_BYTES];
	struct ks_span stats = { bytes, KS_MIN(devices->at.disk_stats.bytes, sizeof(bytes)) };
	uint64_t references = 0;

	KS_VEC_FOR_EACH(offset, &devices->cpu_offsets) {
		if (!ks_vspace_read(&devices->kernel->space, disk->stats + *offset, bytes,
				    stats.len) ||
		    (disk->usage && !add_word(devices, disk->usage + *offset, 8, &references)))
			return false;
		add_disk_stats(&devices->at, stats, out);
	}
	if (disk->usage && !add_word(devices, disk->usage_count_gva, 8, &references))
		return false;
	if (disk->usage)
		out->in_flight = (uint32_t)(references - REFERENCE_BIAS - 1);
	/* A request can begin on a CPU that was read already, and end on one that is yet to be. */
	out->in_flight = (uint32_t)KS_MAX((int32_t)out->in_flight, 0);
	return true;
}

bool ks_guest_io_waiters_read(const struct ks_guest_devices *devices, uint32_t *out)
{
	uint64_t queues = devices->kernel->at.run_queues, sum = 0;

	if (!queues || !KS_HAS_MEMBERS(devices->at.io_waiters))
		return false;
	KS_VEC_FOR_EACH(offset, &devices->cpu_offsets)
		if (!add_word(devices, queues + *offset + devices->at.io_waiters, 4, &sum))
			return false;
	*out = (uint32_t)KS_MAX((int32_t)sum, 0);
	return true;
}

bool ks_guest_counters_read(const struct ks_guest_devices *devices,
			    const struct ks_guest_device *device, struct ks_guest_counters *out)
{
	uint64_t interrupts = 0;

	*out = (struct ks_guest_counters){ 0 };
	KS_VEC_FOR_EACH(gva, &device->interrupt_counts)
		if (!add_word(devices, *gva, 4, &interrupts))
			return false;
	out->interrupts = (uint32_t)interrupts;
	KS_VEC_FOR_EACH(way, &device->traffic)
		if (!add_word(devices, way->packets_gva, 8,
			      way->is_sent ? &out->writes : &out->reads) ||
		    !add_word(devices, way->bytes_gva, 8,
			      way->is_sent ? &out->written_bytes : &out->read_bytes))
			return false;
	if (device->stats && !read_disk(devices, device, out))
		return false;
	/* A device loses its folder before its counters are freed. */
	return ks_guest_pointer(devices->kernel, device->gva, devices->at.device.node) ==
	       device->node_gva;
}
