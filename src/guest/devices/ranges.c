#include "guest/devices/ranges.h"

#include <stdio.h>

#define BARS 6
/* In a struct resource's flags. */
#define IS_PORTS 0x100
#define IS_MEMORY 0x200
#define IS_UNSET 0x20000000
/* The ports below this are the PC's own, even where a PCI function claims them. */
#define FIRST_PCI_PORT 0x400
#define MSIX_ENTRY_BYTES 16
#define MAX_NVME_QUEUES 512
#define AHCI_PORTS 32

struct bar {
	uint64_t start, size; /* a size of 0 if it is unused */
	bool is_port;
};

/* A controller and its address ranges. Virtio-mmio has only the first. */
struct finder {
	struct ks_guest_devices *devices;
	struct ks_guest_device *controller;
	struct bar bars[BARS];
};

static struct bar read_bar(const struct ks_guest_devices *devices, uint64_t gva)
{
	const __auto_type at = &devices->at.resource;
	const uint32_t offsets[] = { at->start, at->end, at->flags };
	uint64_t got[KS_ARRAY_LEN(offsets)];

	if (!ks_vspace_members(&devices->kernel->space, gva, offsets, KS_ARRAY_LEN(offsets), got) ||
	    !got[0] || got[1] < got[0] || !(got[2] & (IS_PORTS | IS_MEMORY)) || got[2] & IS_UNSET)
		return (struct bar){ 0 };
	return (struct bar){ got[0], got[1] - got[0] + 1, got[2] & IS_PORTS };
}

/* Adds nothing for what lies outside of @bar. */
KS_PRINTF(6, 7)
static void add(struct finder *finder, const struct bar *bar, uint64_t offset, uint64_t size,
		bool is_doorbell, const char *fmt, ...)
{
	va_list args;

	if (offset >= bar->size || !finder->devices->parts_left)
		return;
	finder->devices->parts_left--;

	struct ks_guest_range *range = KS_VEC_ADD(&finder->controller->ranges);

	*range = (struct ks_guest_range){ bar->start + offset, KS_MIN(size, bar->size - offset),
					  bar->is_port, .is_doorbell = is_doorbell };
	va_start(args, fmt);
	vsnprintf(range->part, sizeof(range->part), fmt, args);
	va_end(args);
}

/* Finds where the driver's mapping at @gva leads. Returns NULL if that is in none of the BARs. */
static const struct bar *bar_behind(const struct finder *finder, uint64_t gva, uint64_t *offset)
{
	uint64_t gpa = ks_is_kernel_gva(gva)
			       ? ks_vspace_translate(&finder->devices->kernel->space, gva)
			       : KS_NO_GPA;

	for (const struct bar *bar = finder->bars; bar < finder->bars + BARS; bar++) {
		*offset = gpa - bar->start;
		if (!bar->is_port && *offset < bar->size)
			return bar;
	}
	return NULL;
}

/* The offsets are those of the virtio specification. */
static void add_virtio_mmio(struct finder *finder)
{
	add(finder, finder->bars, 0x50, 4, true, "doorbell");
	add(finder, finder->bars, 0x60, 4, false, "interrupt status");
	add(finder, finder->bars, 0x64, 4, false, "interrupt acknowledgement");
	add(finder, finder->bars, 0, UINT64_MAX, false, "registers");
}

static void add_virtio_pci(struct finder *finder)
{
	const __auto_type ranges = &finder->controller->ranges;
	uint64_t offset;

	KS_VEC_FOR_EACH(queue, &finder->controller->virtqueues) {
		const struct bar *bar = bar_behind(finder, queue->private[0], &offset)
						?: bar_behind(finder, queue->private[1], &offset);

		/* A device may give all of its queues one address. */
		if (bar && ranges->len && ranges->items[0].start == bar->start + offset)
			strcpy(ranges->items[0].part, "doorbell");
		else if (bar)
			add(finder, bar, offset, 2, true, "queue %u doorbell", queue->index);
	}
	if (ranges->len || !finder->controller->virtqueues.len)
		return;
	/* A legacy device has its registers in the first BAR. */
	add(finder, finder->bars, 16, 2, true, "doorbell");
	add(finder, finder->bars, 19, 1, false, "interrupt status");
}

/* Queue 0 is the admin queue. Emulated controllers leave no gaps between their doorbells. */
static void add_nvme(struct finder *finder)
{
	uint32_t count = 0;

	KS_VEC_FOR_EACH(disk, &finder->devices->list)
		if ((*disk)->controller == finder->controller)
			count = KS_MAX(count, KS_MIN((*disk)->queue_count, MAX_NVME_QUEUES));
	for (uint32_t queue = 0; queue <= count; queue++) {
		uint64_t offset = 0x1000 + UINT64_C(8) * queue;

		add(finder, finder->bars, offset, 4, true, "queue %u doorbell", queue);
		add(finder, finder->bars, offset + 4, 4, false, "queue %u completion", queue);
	}
}

/* A request begins with a write to its port's "command issue" register. */
static void add_ahci(struct finder *finder)
{
	for (uint32_t port = 0; port < AHCI_PORTS; port++)
		add(finder, &finder->bars[5], 0x138 + UINT64_C(0x80) * port, 4, true,
		    "port %u doorbell", port);
}

/* A request begins with a write to its channel's command register. */
static void add_ide(struct finder *finder)
{
	add(finder, &finder->bars[0], 7, 1, true, "primary command or status");
	add(finder, &finder->bars[2], 7, 1, true, "secondary command or status");
}

static void add_pci(struct finder *finder)
{
	const struct ks_device_members *at = &finder->devices->at;
	struct ks_guest_device *controller = finder->controller;
	uint64_t pci_gva = controller->gva - at->pci.device, offset;

	for (uint64_t i = 0; i < BARS; i++)
		finder->bars[i] = read_bar(finder->devices,
					   pci_gva + at->pci.resources + i * at->resource.bytes);
	if (controller->virtio_gva)
		add_virtio_pci(finder);
	else if (controller->pci_class == KS_PCI_NVME)
		add_nvme(finder);
	else if (controller->pci_class == KS_PCI_AHCI)
		add_ahci(finder);
	else if (controller->pci_class == KS_PCI_IDE)
		add_ide(finder);

	const struct bar *msix = bar_behind(
		finder, ks_guest_pointer(finder->devices->kernel, pci_gva, at->pci.msix_table),
		&offset);

	if (msix && controller->interrupt_counts.len)
		add(finder, msix, offset, MSIX_ENTRY_BYTES * controller->interrupt_counts.len,
		    false, "MSI-X table");
	for (int i = 0; i < BARS; i++)
		if (finder->bars[i].start >= FIRST_PCI_PORT)
			add(finder, &finder->bars[i], 0, UINT64_MAX, false, "BAR %d", i);
}

void ks_guest_ranges_find(struct ks_guest_devices *devices, struct ks_guest_device *controller)
{
	const __auto_type at = &devices->at.platform;
	struct finder finder = { devices, .controller = controller };

	if (controller->is_pci) {
		add_pci(&finder);
		return;
	}
	finder.bars[0] =
		read_bar(devices, ks_guest_pointer(devices->kernel, controller->gva - at->device,
						   at->resources));
	add_virtio_mmio(&finder);
}
