#include "machine/events/device_chunks.h"

void ks_machines_apply_devices(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_devices_chunk found = ks_devices_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);

	ks_device_map_fini(&vm->devices);
	free(vm->device_obstacle);
	vm->device_obstacle = *found.obstacle ? ks_strdup(found.obstacle) : NULL;
}

void ks_machines_apply_device(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_device_chunk found = ks_device_chunk_get(body);

	if (!body->failed && found.vmm_pid > 0)
		ks_device_map_add(&ks_machines_get(machines, found.vmm_pid)->devices, &found);
}

void ks_machines_apply_device_range(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_device_range_chunk found = ks_device_range_chunk_get(body);

	if (!body->failed && found.vmm_pid > 0)
		ks_device_map_add_range(&ks_machines_get(machines, found.vmm_pid)->devices, &found);
}
