/*
 * fake_devices.h - a made-up guest with two CPUs, that has only its sysfs and its devices: vda on
 * virtio-pci, eth0 on virtio-mmio, and dm-0. The layout of its structs is known without its BTF,
 * but for that of the module virtio_net.
 */
#pragma once
#include "guest/devices/devices.h"

#define FAKE_BAR_GPA UINT64_C(0xfe800000)
#define FAKE_MMIO_GPA UINT64_C(0xa003e00)
#define FAKE_CPU_WORDS 20 /* the second CPU's variables follow the first's at this distance */

/* In a disk's per-CPU variables. Each of the first three is an array by kind of request. */
enum { FAKE_WAIT = 0, FAKE_SECTORS = 4, FAKE_REQUESTS = 8, FAKE_IN_FLIGHT = 13, FAKE_USAGE = 15 };

struct fake_devices {
	uint8_t *bytes;
	size_t used;
	uint64_t absent_gpa; /* this page is not resident, unless it is 0 */
	struct ks_buf btf_bytes;
	struct ks_btf btf;
	struct ks_guest_kernel kernel;
	struct ks_guest_devices devices;

	/* These point into @bytes. */
	uint64_t *vda_stats, *dm_stats, *vda_node, *block_folder, *interrupts, *sent_packets;
};

/* It must stay in place. */
void fake_devices_init(struct fake_devices *fake);
void fake_devices_fini(struct fake_devices *fake);

uint64_t fake_devices_gva(const struct fake_devices *fake, const void *at);
