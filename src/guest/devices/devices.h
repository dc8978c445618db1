/*
 * devices.h - a guest's disks and network interfaces, and the controllers that they hang on.
 *
 * A controller is what the host emulates: a PCI function or a virtio-mmio device. It has addresses
 * and interrupts. A disk or an interface has the guest's name and statistics.
 */
#pragma once
#include "guest/devices/sysfs.h"

#define KS_DEVICE_NAME_BYTES 32

enum ks_guest_device_kind { KS_GUEST_CONTROLLER, KS_GUEST_DISK, KS_GUEST_INTERFACE };

/* Some of a controller's guest physical addresses, or ports. */
struct ks_guest_range {
	uint64_t start, size;
	bool is_port, is_doorbell;
	char part[KS_DEVICE_NAME_BYTES]; /* "queue 1 doorbell", "BAR 4" */
};

struct ks_guest_virtqueue {
	uint64_t gva, name_gva;
	uint32_t index;
	uint64_t private[2]; /* under virtio-pci, one of these points to its doorbell */
};

/* Where one queue of an interface, or the whole of it, counts what goes in one direction. */
struct ks_guest_traffic {
	uint64_t packets_gva, bytes_gva;
	bool is_sent;
};

struct ks_guest_device {
	enum ks_guest_device_kind kind;
	uint64_t gva, node_gva;		 /* of its struct device, and of its folder in sysfs */
	char name[KS_DEVICE_NAME_BYTES]; /* "vdb", "eth0", "0000:00:04.0" */

	/* A controller has these. */
	char driver[KS_DEVICE_NAME_BYTES];
	bool is_pci;
	uint32_t pci_class;  /* its base class and subclass; 0 for virtio-mmio */
	uint64_t virtio_gva; /* of the struct device of its virtio device, or 0 */
	KS_VEC(struct ks_guest_virtqueue) virtqueues;
	KS_VEC(struct ks_guest_range) ranges; /* of overlapping ones, the narrower comes first */
	struct ks_gvas interrupt_counts;      /* none if it has none, or shares one */

	/* A disk or an interface has these. */
	const struct ks_guest_device *controller; /* NULL if it has none, as dm-0 */
	uint64_t stats, usage;			  /* a disk's per-CPU pointers, or 0 */
	uint64_t usage_count_gva;
	uint32_t queue_count;
	bool is_stacked; /* it passes its requests on to another of the guest's disks, or to RAM */
	KS_VEC(struct ks_guest_traffic) traffic; /* none if its driver's statistics are unknown */
};

/* Set @kernel, which is borrowed, and leave the rest zeroes. */
struct ks_guest_devices {
	struct ks_guest_kernel *kernel;
	KS_VEC(struct ks_guest_device *) list; /* the controllers first, and each kind by name */
	struct ks_gvas cpu_offsets;	       /* of each CPU's variables */

	struct ks_device_members at;
	uint32_t kernel_serial; /* when @at was filled */
	bool has_members, has_tried_virtnet;
	size_t parts_left; /* bounds the work that a hostile guest can cause */
};

void ks_guest_devices_fini(struct ks_guest_devices *devices);

/*
 * Lists the devices anew, and returns NULL. Or it returns why it cannot, in which the guest is
 * "it", and leaves the list as it was.
 */
const char *ks_guest_devices_list(struct ks_guest_devices *devices);

/* Appends what to call a controller: its disks or interfaces, as "sda,sdb"; or else its driver. */
void ks_guest_controller_label(const struct ks_guest_devices *devices,
			       const struct ks_guest_device *controller, struct ks_buf *out);
