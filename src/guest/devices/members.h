/* members.h - where a guest's kernel keeps what we read of its devices. */
#pragma once
#include "guest/kernel/kernel.h"

/* Offsets and sizes in bytes, KS_BTF_ABSENT where this kernel has no such thing. */
struct ks_device_members {
	uint32_t task_namespaces, net_namespace, loopback;
	struct {
		uint32_t parent, name, flags, left, right, rb, children, target, object;
	} node; /* of sysfs */
	struct {
		uint32_t size, content;
	} binary_file;
	uint32_t btf_data;
	uint32_t io_waiters; /* of a run queue */
	struct {
		uint32_t bytes, name, node, parent, bus, driver;
	} device;
	uint32_t bus_name, driver_name;
	struct {
		uint32_t device, class, irq, resources, msix_table;
	} pci;
	struct {
		uint32_t device, resources;
	} platform;
	struct {
		uint32_t bytes, start, end, flags;
	} resource;
	struct {
		uint32_t object, number, msi, action, count;
		uint32_t msi_device, action_name, next_action;
	} irq;
	struct {
		uint32_t device, stats, gendisk, first_part, queue;
		uint32_t mq_ops, mq_queues, usage, usage_data, usage_count, usage_data_count;
	} disk;
	struct {
		uint32_t bytes, wait_ns, sectors, requests, busy_ticks, in_flight;
	} disk_stats;
	struct {
		uint32_t bytes, device, ops, own_stats, napi_bytes;
		uint32_t rx_packets, tx_packets, rx_bytes, tx_bytes;
	} net;
	struct ks_virtnet_queue_members {
		uint32_t name, packets, bytes;
	} virtnet_rx, virtnet_tx;
};

void ks_device_members_find(struct ks_device_members *members, const struct ks_btf *btf);

/* Adds those of virtio_net from its @module's BTF, whose types and strings continue those of the
 * @kernel's. */
void ks_device_members_find_virtnet(struct ks_device_members *members, const struct ks_btf *kernel,
				    struct ks_span module);

/* Reads the pointer at @offset of a struct. Returns 0 for an absent member or a NULL struct. */
static inline uint64_t ks_guest_pointer(struct ks_guest_kernel *kernel, uint64_t gva,
					uint32_t offset)
{
	return ks_is_kernel_gva(gva) && offset != KS_BTF_ABSENT
		       ? ks_vspace_u64(&kernel->space, gva + offset)
		       : 0;
}
