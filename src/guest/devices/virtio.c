/*
 * Distributions build virtio as modules, and those have no BTF before Linux 5.11. So the queues are
 * found by the few offsets that have never changed, and proved by their pointers back.
 */
#include "guest/devices/virtio.h"

#include "base/text.h"

#define MAX_VIRTQUEUES 1024
/* In a struct virtio_device, this much may stand before its struct device, or before its list. */
#define MAX_HEAD_BYTES 256
#define MAX_BYTES_TO_LIST 64

/* In a struct virtqueue. Linux 6.0 moved its private pointer on by one word. */
enum { VQ_NAME = 24, VQ_DEVICE = 32, VQ_INDEX = 40, VQ_PRIVATE = 48 };

/* Before Linux 5.11, a send queue's statistics follow its name, which has this size. */
#define OLD_NAME_BYTES 40
#define MAX_QUEUE_BYTES 4096

static bool read_queue(struct ks_guest_kernel *kernel, uint64_t gva, uint64_t device_gva,
		       struct ks_guest_virtqueue *out)
{
	static const uint32_t offsets[] = { VQ_DEVICE, VQ_NAME, VQ_INDEX, VQ_PRIVATE,
					    VQ_PRIVATE + 8 };
	uint64_t got[KS_ARRAY_LEN(offsets)];

	if (!ks_vspace_members(&kernel->space, gva, offsets, KS_ARRAY_LEN(offsets), got))
		return false;
	*out = (struct ks_guest_virtqueue){ gva, got[1], (uint32_t)got[2], { got[3], got[4] } };
	return device_gva - got[0] <= MAX_HEAD_BYTES && out->index < MAX_VIRTQUEUES;
}

void ks_virtio_read_queues(struct ks_guest_devices *devices, struct ks_guest_device *controller)
{
	uint64_t end_gva = controller->virtio_gva + devices->at.device.bytes;
	struct ks_guest_virtqueue queue;

	for (uint64_t skip = 0; skip < MAX_BYTES_TO_LIST && !controller->virtqueues.len;
	     skip += 8) {
		struct ks_guest_list list = ks_guest_list_at(end_gva + skip, MAX_VIRTQUEUES);

		while (devices->parts_left && ks_guest_list_next(devices->kernel, &list) &&
		       read_queue(devices->kernel, list.node, controller->virtio_gva, &queue)) {
			KS_VEC_PUSH(&controller->virtqueues, queue);
			devices->parts_left--;
		}
	}
}

/* A receive queue begins with its virtqueue, its NAPI, its XDP program and its statistics. */
static struct ks_virtnet_queue_members
old_members(struct ks_guest_devices *devices, const struct ks_guest_virtqueue *queue, bool is_sent)
{
	uint32_t name = 8;

	while (name < MAX_QUEUE_BYTES &&
	       ks_vspace_u64(&devices->kernel->space, queue->name_gva - name) != queue->gva)
		name += 4;

	uint32_t packets = is_sent ? name + OLD_NAME_BYTES : 16 + devices->at.net.napi_bytes;

	return (struct ks_virtnet_queue_members){ name, packets, packets + 8 };
}

/* A virtqueue's name lies inside the driver's struct for that queue, which points back to it. */
void ks_virtio_find_traffic(struct ks_guest_devices *devices, struct ks_guest_device *interface)
{
	struct ks_vspace *space = &devices->kernel->space;
	bool is_before_5_11 = KS_HAS_MEMBERS(devices->at.disk.first_part);

	KS_VEC_FOR_EACH(queue, &interface->controller->virtqueues) {
		char name[KS_DEVICE_NAME_BYTES];

		ks_vspace_string(space, queue->name_gva, name, sizeof(name));

		bool is_sent = ks_starts_with(name, "output.");
		__auto_type at = is_sent ? &devices->at.virtnet_tx : &devices->at.virtnet_rx;

		if (!is_sent && !ks_starts_with(name, "input."))
			continue;
		if (!KS_HAS_MEMBERS(at->name) && is_before_5_11)
			*at = old_members(devices, queue, is_sent);

		uint64_t gva = queue->name_gva - at->name;

		if (!KS_HAS_MEMBERS(at->name, at->packets, at->bytes) ||
		    ks_vspace_u64(space, gva) != queue->gva) {
			interface->traffic.len = 0;
			return;
		}
		KS_VEC_PUSH(
			&interface->traffic,
			(struct ks_guest_traffic){ gva + at->packets, gva + at->bytes, is_sent });
	}
}
