#include "guest/devices/devices.h"

#include <linux/btf.h>

#include "base/map.h"
#include "base/text.h"
#include "guest/devices/ranges.h"
#include "guest/devices/virtio.h"
#include "guest/kernel/tasks.h"

#define MAX_CONTROLLERS 512
#define MAX_DEVICES 2048
#define MAX_INTERRUPTS 8192
/* Queues, ranges and per-CPU statistics, of all devices together. */
#define MAX_PARTS 65536
#define MAX_ANCESTORS 8
#define MAX_MODULE_BTF_BYTES ((size_t)4 << 20)
#define MAX_LABELLED_DEVICES 3
/* A per-CPU reference keeps its mode in the low bits of its pointer. */
#define REFERENCE_FLAGS UINT64_C(3)

struct lister {
	struct ks_guest_devices *devices;
	struct ks_guest_kernel *kernel;
	const struct ks_device_members *at;
	struct ks_sysfs sysfs;
	struct ks_map controllers; /* by the gva of their struct device */
};

static void lister_fini(struct lister *lister)
{
	ks_map_fini(&lister->controllers);
}

void ks_guest_devices_fini(struct ks_guest_devices *devices)
{
	KS_VEC_FOR_EACH(device, &devices->list) {
		free((*device)->virtqueues.items);
		free((*device)->ranges.items);
		free((*device)->traffic.items);
		ks_gvas_fini(&(*device)->interrupt_counts);
		free(*device);
	}
	free(devices->list.items);
	ks_gvas_fini(&devices->cpu_offsets);
	*devices = (struct ks_guest_devices){ 0 };
}

static uint64_t pointer(const struct lister *lister, uint64_t gva, uint32_t offset)
{
	return ks_guest_pointer(lister->kernel, gva, offset);
}

/* Reads the string that a member points to. */
static void read_name(const struct lister *lister, uint64_t gva, uint32_t offset,
		      char out[KS_DEVICE_NAME_BYTES])
{
	uint64_t name_gva = pointer(lister, gva, offset);

	*out = '\0';
	if (ks_is_kernel_gva(name_gva))
		ks_vspace_string(&lister->kernel->space, name_gva, out, KS_DEVICE_NAME_BYTES);
}

static void read_driver(const struct lister *lister, uint64_t gva, char out[KS_DEVICE_NAME_BYTES])
{
	read_name(lister, pointer(lister, gva, lister->at->device.driver), lister->at->driver_name,
		  out);
}

/* Returns NULL if there is no room for it, or it has no name. */
static struct ks_guest_device *add_device(struct lister *lister, enum ks_guest_device_kind kind,
					  uint64_t gva)
{
	struct ks_guest_device found = { kind, gva,
					 .node_gva =
						 pointer(lister, gva, lister->at->device.node) };

	read_name(lister, gva, lister->at->device.name, found.name);
	if (!*found.name || lister->devices->list.len >=
				    (kind == KS_GUEST_CONTROLLER ? MAX_CONTROLLERS : MAX_DEVICES))
		return NULL;

	struct ks_guest_device *device = KS_NEW(struct ks_guest_device);

	*device = found;
	KS_VEC_PUSH(&lister->devices->list, device);
	if (kind == KS_GUEST_CONTROLLER)
		ks_map_put(&lister->controllers, gva, device);
	return device;
}

/* ---- Controllers ---- */

static void add_pci_functions(struct lister *lister)
{
	const __auto_type at = &lister->at->pci;
	KS_SCOPED(ks_gvas) functions = { 0 };

	if (KS_HAS_MEMBERS(at->device, at->class, at->resources))
		ks_sysfs_list(&lister->sysfs, "bus/pci/devices", &functions);
	KS_VEC_FOR_EACH(gva, &functions) {
		struct ks_guest_device *controller = add_device(lister, KS_GUEST_CONTROLLER, *gva);

		if (!controller)
			continue;
		controller->is_pci = true;
		controller->pci_class =
			(uint32_t)pointer(lister, *gva - at->device, at->class) >> 8;
		read_driver(lister, *gva, controller->driver);
	}
}

static bool is_on_platform_bus(const struct lister *lister, uint64_t gva)
{
	char bus[KS_DEVICE_NAME_BYTES];

	read_name(lister, pointer(lister, gva, lister->at->device.bus), lister->at->bus_name, bus);
	return !strcmp(bus, "platform");
}

/* A virtio device is the only child of its PCI function, or of a platform device. */
static void add_virtio_devices(struct lister *lister)
{
	KS_SCOPED(ks_gvas) found = { 0 };

	ks_sysfs_list(&lister->sysfs, "bus/virtio/devices", &found);
	KS_VEC_FOR_EACH(gva, &found) {
		uint64_t parent_gva = pointer(lister, *gva, lister->at->device.parent);
		struct ks_guest_device *controller = ks_map_get(&lister->controllers, parent_gva);

		if (!controller && is_on_platform_bus(lister, parent_gva))
			controller = add_device(lister, KS_GUEST_CONTROLLER, parent_gva);
		if (!controller || controller->virtio_gva)
			continue;
		controller->virtio_gva = *gva;
		read_driver(lister, *gva, controller->driver);
		ks_virtio_read_queues(lister->devices, controller);
	}
}

/* ---- Interrupts ---- */

/* A handler has the very string of its virtio device's name, or of its driver's. */
static void index_handler_names(const struct lister *lister, struct ks_map *by_name)
{
	const struct ks_device_members *at = lister->at;

	KS_MAP_FOR_EACH(slot, &lister->controllers) {
		const struct ks_guest_device *controller = slot->value;
		uint64_t name_gva = pointer(lister, controller->virtio_gva, at->device.name);

		if (controller->pci_class == KS_PCI_IDE)
			name_gva = pointer(lister, pointer(lister, slot->key, at->device.driver),
					   at->driver_name);
		if (name_gva)
			ks_map_put(by_name, name_gva, slot->value);
	}
}

static void index_pci_lines(const struct lister *lister, struct ks_map *by_number)
{
	const __auto_type at = &lister->at->pci;

	KS_MAP_FOR_EACH(slot, &lister->controllers) {
		const struct ks_guest_device *controller = slot->value;
		uint32_t line = controller->is_pci && *controller->driver && !controller->virtio_gva
					? (uint32_t)pointer(lister, slot->key - at->device, at->irq)
					: 0;

		if (line)
			ks_map_put(by_number, line, slot->value);
	}
}

/* A line with several handlers is left out, since its count is that of all their devices. */
static void add_interrupts(struct lister *lister)
{
	const __auto_type at = &lister->at->irq;
	const uint32_t offsets[] = { at->msi, at->action, at->number };
	KS_SCOPED(ks_gvas) objects = { 0 };
	KS_SCOPED(ks_map) by_name = { 0 };
	KS_SCOPED(ks_map) by_number = { 0 };

	if (KS_HAS_MEMBERS(at->object, at->count))
		ks_sysfs_list(&lister->sysfs, "kernel/irq", &objects);
	objects.len = KS_MIN(objects.len, MAX_INTERRUPTS);
	index_handler_names(lister, &by_name);
	index_pci_lines(lister, &by_number);
	KS_VEC_FOR_EACH(object_gva, &objects) {
		uint64_t gva = *object_gva - at->object, got[KS_ARRAY_LEN(offsets)];
		struct ks_guest_device *controller = NULL;

		if (!ks_vspace_members(&lister->kernel->space, gva, offsets, KS_ARRAY_LEN(offsets),
				       got))
			continue;
		if (got[0])
			controller = ks_map_get(&lister->controllers,
						pointer(lister, got[0], at->msi_device));
		else if (got[1] && !pointer(lister, got[1], at->next_action))
			controller = ks_map_get(&by_name, pointer(lister, got[1], at->action_name))
					     ?: ks_map_get(&by_number, (uint32_t)got[2]);
		if (controller)
			KS_VEC_PUSH(&controller->interrupt_counts, gva + at->count);
	}
}

/* ---- Disks and interfaces ---- */

static const struct ks_guest_device *controller_above(const struct lister *lister, uint64_t gva)
{
	const struct ks_guest_device *controller = NULL;

	for (int depth = 0; gva && !controller && depth < MAX_ANCESTORS; depth++) {
		gva = pointer(lister, gva, lister->at->device.parent);
		controller = ks_map_get(&lister->controllers, gva);
	}
	return controller;
}

/*
 * Most kernels keep no count of a disk's requests in flight, and walk its tags for /proc/diskstats.
 * But each request holds a reference to its queue, and those are counted.
 */
static void find_queue(const struct lister *lister, struct ks_guest_device *disk)
{
	const __auto_type at = &lister->at->disk;
	uint64_t gendisk_gva = KS_HAS_MEMBERS(at->first_part)
				       ? disk->gva - at->first_part
				       : pointer(lister, disk->gva - at->device, at->gendisk);
	uint64_t queue_gva = pointer(lister, gendisk_gva, at->queue);
	bool has_requests = pointer(lister, queue_gva, at->mq_ops);

	disk->is_stacked =
		!disk->controller && (!has_requests || ks_starts_with(disk->name, "loop"));
	if (!has_requests)
		return;
	disk->queue_count = (uint32_t)pointer(lister, queue_gva, at->mq_queues);
	disk->usage = pointer(lister, queue_gva, at->usage) & ~REFERENCE_FLAGS;
	disk->usage_count_gva =
		KS_HAS_MEMBERS(at->usage_count)
			? queue_gva + at->usage_count
			: pointer(lister, queue_gva, at->usage_data) + at->usage_data_count;
}

static void add_disks(struct lister *lister)
{
	const __auto_type at = &lister->at->disk;
	KS_SCOPED(ks_gvas) found = { 0 };

	if (KS_HAS_MEMBERS(at->device, at->stats))
		ks_sysfs_list(&lister->sysfs, "block", &found);
	KS_VEC_FOR_EACH(gva, &found) {
		struct ks_guest_device *disk = add_device(lister, KS_GUEST_DISK, *gva);
		size_t cpu_count = lister->devices->cpu_offsets.len;

		if (!disk)
			continue;
		disk->controller = controller_above(lister, *gva);
		find_queue(lister, disk);
		if (lister->devices->parts_left < cpu_count)
			continue;
		lister->devices->parts_left -= cpu_count;
		disk->stats = pointer(lister, *gva - at->device, at->stats);
	}
}

/* The file's content is the BTF itself from Linux 6.14, and before that a struct btf. */
static void read_virtnet_members(struct lister *lister)
{
	const struct ks_device_members *at = lister->at;
	uint64_t file_gva = ks_sysfs_object(&lister->sysfs, "kernel/btf/virtio_net");
	uint64_t size = pointer(lister, file_gva, at->binary_file.size);
	uint64_t gva = pointer(lister, file_gva, at->binary_file.content);
	KS_SCOPED(ks_buf) module = { 0 };

	if ((uint16_t)pointer(lister, gva, 0) != BTF_MAGIC)
		gva = pointer(lister, gva, at->btf_data);
	if (gva && size <= MAX_MODULE_BTF_BYTES &&
	    ks_vspace_read_buf(&lister->kernel->space, gva, size, &module))
		ks_device_members_find_virtnet(&lister->devices->at, lister->kernel->btf,
					       (struct ks_span){ module.items, module.len });
}

static void find_traffic(struct lister *lister, struct ks_guest_device *interface)
{
	const __auto_type at = &lister->at->net;
	struct ks_guest_devices *devices = lister->devices;
	uint64_t gva = interface->gva - at->device, ops_gva = pointer(lister, gva, at->ops);

	if (!strcmp(interface->controller->driver, "virtio_net")) {
		if (!devices->has_tried_virtnet && !KS_HAS_MEMBERS(lister->at->virtnet_rx.name))
			read_virtnet_members(lister);
		devices->has_tried_virtnet = true;
		ks_virtio_find_traffic(devices, interface);
	} else if (ops_gva && !pointer(lister, ops_gva, at->own_stats) &&
		   KS_HAS_MEMBERS(at->rx_packets, at->rx_bytes, at->tx_packets, at->tx_bytes)) {
		KS_VEC_PUSH(&interface->traffic,
			    (struct ks_guest_traffic){ gva + at->rx_packets, gva + at->rx_bytes,
						       false });
		KS_VEC_PUSH(&interface->traffic,
			    (struct ks_guest_traffic){ gva + at->tx_packets, gva + at->tx_bytes,
						       true });
	}
}

/* Those of all namespaces are listed. Bridges, veths and the like have no controller. */
static void add_interfaces(struct lister *lister)
{
	KS_SCOPED(ks_gvas) found = { 0 };

	ks_sysfs_list(&lister->sysfs, "class/net", &found);
	KS_VEC_FOR_EACH(gva, &found) {
		const struct ks_guest_device *controller = controller_above(lister, *gva);

		if (!controller || lister->devices->parts_left < controller->virtqueues.len)
			continue;

		struct ks_guest_device *interface = add_device(lister, KS_GUEST_INTERFACE, *gva);

		if (!interface)
			continue;
		lister->devices->parts_left -= controller->virtqueues.len;
		interface->controller = controller;
		find_traffic(lister, interface);
	}
}

/* ---- The whole list ---- */

static bool read_cpu_offsets(struct ks_guest_devices *devices)
{
	struct ks_guest_kernel *kernel = devices->kernel;
	size_t count = ks_guest_cpu_count(kernel);
	KS_SCOPED(ks_buf) words = { 0 };

	/* A kernel for one CPU has no such variables, and its per-CPU pointers are plain ones. */
	if (!kernel->at.per_cpu_offsets)
		KS_VEC_PUSH(&devices->cpu_offsets, 0);
	else
		ks_vspace_read_buf(&kernel->space, kernel->at.per_cpu_offsets, 8 * count, &words);
	for (size_t at = 0; at < words.len; at += 8)
		KS_VEC_PUSH(&devices->cpu_offsets, ks_guest_uint(words.items + at, 8));
	return devices->cpu_offsets.len;
}

static int compare_devices(const void *left, const void *right)
{
	const struct ks_guest_device *a = *(void *const *)left, *b = *(void *const *)right;

	return KS_COMPARE(a->kind, b->kind) ?: strverscmp(a->name, b->name);
}

static const char *fill(struct ks_guest_devices *devices)
{
	KS_SCOPED(lister) lister = { devices, devices->kernel, .at = &devices->at };

	ks_vspace_forget(&devices->kernel->space);
	if (!ks_sysfs_init(&lister.sysfs, devices->kernel, &devices->at))
		return "its tree of devices was not found";
	lister.sysfs.is_torn = !read_cpu_offsets(devices);
	add_pci_functions(&lister);
	add_virtio_devices(&lister);
	add_interrupts(&lister);
	add_disks(&lister);
	add_interfaces(&lister);
	if (lister.sysfs.is_torn)
		return "its tree of devices is changing, or not resident on the host";
	KS_VEC_SORT(&devices->list, compare_devices);
	KS_VEC_FOR_EACH(device, &devices->list)
		if ((*device)->kind == KS_GUEST_CONTROLLER)
			ks_guest_ranges_find(devices, *device);
	return NULL;
}

const char *ks_guest_devices_list(struct ks_guest_devices *devices)
{
	struct ks_guest_kernel *kernel = devices->kernel;

	if (kernel->obstacle)
		return kernel->obstacle;
	if (!kernel->btf->offsets.len)
		return "its kernel has no BTF; give that with --guest-btf";
	if (!devices->has_members || devices->kernel_serial != kernel->serial) {
		ks_device_members_find(&devices->at, kernel->btf);
		devices->kernel_serial = kernel->serial;
		devices->has_members = true;
		devices->has_tried_virtnet = false;
	}

	KS_SCOPED(ks_guest_devices) other = *devices;

	memset(&other.list, 0, sizeof(other.list));
	other.cpu_offsets = (struct ks_gvas){ 0 };
	other.parts_left = MAX_PARTS;

	const char *obstacle = fill(&other);

	if (obstacle)
		return obstacle;

	struct ks_guest_devices old = *devices;

	*devices = other;
	other = old;
	return NULL;
}

void ks_guest_controller_label(const struct ks_guest_devices *devices,
			       const struct ks_guest_device *controller, struct ks_buf *out)
{
	size_t count = 0;

	KS_VEC_FOR_EACH(device, &devices->list) {
		if ((*device)->controller != controller || ++count > MAX_LABELLED_DEVICES + 1)
			continue;
		ks_buf_format(out, "%s%s", count > 1 ? "," : "",
			      count > MAX_LABELLED_DEVICES ? "..." : (*device)->name);
	}
	if (!count)
		ks_buf_format(out, "%s",
			      *controller->driver ? controller->driver : controller->name);
}
