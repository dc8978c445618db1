#include "machine/guest_chunks.h"

#include "perfdata/chunks/chunk.h"

static struct ks_process *space_of(struct ks_machines *machines, struct ks_machine *vm,
				   uint32_t number)
{
	struct ks_process *space = ks_map_get(&vm->spaces, number);

	if (space)
		return space;
	space = ks_map_remove(&vm->spaces, number - KS_GUEST_LIVE_SPACES);
	if (space) {
		ks_maps_fini(&space->maps);
		*space = (struct ks_process){ 0 };
	} else {
		space = ks_machines_blank_process(machines);
	}
	ks_map_put(&vm->spaces, number, space);
	return space;
}

void ks_apply_guest_task(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_task_chunk found = ks_guest_task_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0)
		return;

	struct ks_thread *vcpu =
		ks_machine_thread(machines, machines->host, found.vmm_pid, found.vcpu_tid);

	/* One for each vCPU, and not for each tid: all of a guest's idle tasks have the tid 0. */
	if (!vcpu->seen_task)
		vcpu->seen_task = ks_machines_blank_thread(machines);
	vcpu->guest_task = found.pid < 0 ? NULL : vcpu->seen_task;
	if (!vcpu->guest_task)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);

	*vcpu->guest_task = (struct ks_thread){
		.tid = found.tid,
		.vcpu = -1,
		.comm = ks_pool_string(&machines->strings, found.comm),
		.process = space_of(machines, vm, found.space),
		.nested = found.is_nested ? ks_machine_nested_code(machines, vm) : NULL,
	};
	vcpu->guest_task->process->pid = found.pid;
}

void ks_apply_guest_mapping(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_mapping_chunk found = ks_guest_mapping_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0 || found.end <= found.start)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);
	bool is_file = strcmp(found.path, KS_GUEST_ANONYMOUS_PATH) != 0;
	struct ks_mapping mapping = {
		.start = found.start,
		.end = found.end,
		.offset = is_file ? found.offset : found.start,
		.dso = ks_machine_dso(machines, vm, is_file ? KS_DSO_FILE : KS_DSO_ANONYMOUS,
				      found.path, &found.build_id),
	};

	mapping.dso->code = mapping;
	/* ASLR puts a 64-bit program far above this. */
	if (is_file && found.start <= UINT32_MAX) {
		vm->fixed_program = vm->fixed_program ?: mapping.dso->path;
		vm->has_several_fixed_programs |= vm->fixed_program != mapping.dso->path;
	}
	ks_maps_insert(&space_of(machines, vm, found.space)->maps, mapping);
}

void ks_apply_guest_unmapping(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_unmapping_chunk found = ks_guest_unmapping_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);

	ks_maps_insert(&space_of(machines, vm, found.space)->maps,
		       (struct ks_mapping){ .start = found.start, .end = found.end });
}

void ks_apply_guest_state(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_state_chunk found = ks_guest_state_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);

	vm->release = *found.release ? ks_pool_string(&machines->strings, found.release) : NULL;
	vm->obstacle = *found.obstacle ? ks_pool_string(&machines->strings, found.obstacle) : NULL;
	if (found.sight == KS_GUEST_SIGHT_SYMBOLS && vm->obstacle)
		ks_warn(machines->notes, "VM %s has kernel symbols, but no tasks or stacks: %s",
			ks_machine_name(machines, vm), vm->obstacle);
}
