#include "analysis/why/rules/disk_case.h"

const struct ks_io_vm *ks_case_devices(const struct ks_case *c)
{
	const struct ks_io_reading *reading = ks_case_state(c, &ks_io_analysis);

	return reading ? ks_io_reading_find(reading, c->name, c->pid) : NULL;
}

const struct ks_io_backend *ks_disk_backend(const struct ks_io_vm *vm,
					    const struct ks_io_device *disk)
{
	const struct ks_io_device *controller = ks_io_controller_of(vm, disk);

	return controller && controller->backends.len ? controller->backends.list : NULL;
}

/* A disk's queues may be spread over several threads. */
bool ks_disk_is_served_by(const struct ks_io_vm *vm, const struct ks_io_device *disk, int32_t tid)
{
	const struct ks_io_device *controller = ks_io_controller_of(vm, disk);

	for (size_t i = 0; controller && i < controller->backends.len; i++)
		if (controller->backends.list[i].tid == tid)
			return controller->backends.list[i].wakes >=
			       controller->backends.list[0].wakes / 4;
	return false;
}
