#include "capture/guests/device_description.h"

#include "guest/devices/counters.h"

void ks_guest_devices_map(const struct ks_guest_devices *devices, struct ks_device_map *out)
{
	static const uint8_t kinds[] = { [KS_GUEST_CONTROLLER] = KS_DEVICE_CONTROLLER,
					 [KS_GUEST_DISK] = KS_DEVICE_DISK,
					 [KS_GUEST_INTERFACE] = KS_DEVICE_NET };

	KS_VEC_FOR_EACH(item, &devices->list) {
		const struct ks_guest_device *device = *item;
		bool is_controller = device->kind == KS_GUEST_CONTROLLER;
		const struct ks_guest_device *controller =
			is_controller ? device : device->controller;
		KS_SCOPED(ks_buf) label = { 0 };

		if (is_controller)
			ks_guest_controller_label(devices, device, &label);
		ks_device_map_add(
			out, &(struct ks_device_chunk){
				     .kind = kinds[device->kind],
				     .is_stacked = device->is_stacked,
				     .is_counted = ks_guest_device_counts(device),
				     .name = is_controller ? ks_buf_text(&label) : device->name,
				     .driver = controller ? controller->driver : "",
				     .address = controller ? controller->name : "",
			     });
		KS_VEC_FOR_EACH(range, &device->ranges)
			ks_device_map_add_range(out, &(struct ks_device_range_chunk){
							     0, range->start, range->size,
							     range->is_port, range->is_doorbell,
							     range->part });
	}
}

void ks_device_map_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns, int32_t vmm_pid,
			  const struct ks_device_map *map)
{
	size_t next_range = 0;

	ks_devices_chunk_encode(out, id, time_ns, &(struct ks_devices_chunk){ vmm_pid, "" });
	for (size_t index = 0; index < map->devices.len; index++) {
		const struct ks_device *device = &map->devices.items[index];
		const struct ks_device_chunk chunk = {
			vmm_pid,      (uint8_t)device->kind, device->is_stacked, device->is_counted,
			device->name, device->driver,	     device->address
		};

		ks_device_chunk_encode(out, id, time_ns, &chunk);
		while (next_range < map->ranges.len &&
		       map->ranges.items[next_range].device == index) {
			const struct ks_device_range *range = &map->ranges.items[next_range++];

			ks_device_range_chunk_encode(
				out, id, time_ns,
				&(struct ks_device_range_chunk){ vmm_pid, range->start, range->size,
								 range->is_port, range->is_doorbell,
								 range->part });
		}
	}
}
