#include "machine/events/chunks.h"

#include "machine/events/device_chunks.h"
#include <inttypes.h>

#include "machine/model/guest_files.h"
#include "machine/model/modules.h"
#include "machine/model/programs.h"
#include "machine/names/given_names.h"
#include "perfdata/chunks/chunk.h"

static void apply_vm(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_vm_chunk vm = ks_vm_chunk_get(body);

	if (body->failed || vm.pid <= 0)
		return;

	struct ks_machine *machine = ks_machines_get(machines, vm.pid);

	if (machine->start_time_ns &&
	    (machine->start_time_ns != vm.start_time_ns || machine->boot != vm.boot))
		machine = ks_machines_add(machines, vm.pid);
	machine->start_time_ns = vm.start_time_ns;
	machine->boot = vm.boot;
	machine->name = *vm.name ? ks_pool_string(&machines->strings, vm.name) : NULL;
	machine->vmm = *vm.vmm ? ks_pool_string(&machines->strings, vm.vmm) : NULL;
	machine->aliases = ks_vm_aliases_of(vm.uuid, vm.id);
}

static void apply_vcpu(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_vcpu_chunk vcpu = ks_vcpu_chunk_get(body);

	if (body->failed)
		return;

	struct ks_thread *thread = ks_machine_thread(machines, machines->host, vcpu.pid, vcpu.tid);

	thread->vcpu = vcpu.vcpu;
	thread->vcpu_is_certain = true;
}

/* Symbols are written after the samples that need them, so their VM may have been replaced. */
static struct ks_machine *owner_of_symbols(struct ks_machines *machines,
					   const struct ks_symbols_chunk *head)
{
	struct ks_machine *latest = ks_map_get(&machines->by_pid, (uint32_t)head->machine_pid);

	for (struct ks_machine *machine = latest; machine; machine = machine->predecessor)
		if (machine->start_time_ns == head->start_time_ns && machine->boot == head->boot)
			return machine;
	return latest ?: ks_machines_get(machines, KS_MAX(head->machine_pid, KS_HOST_PID));
}

static void apply_symbols(struct ks_machines *machines, struct ks_cursor *body, uint64_t time_ns)
{
	struct ks_symbols_chunk head = ks_symbols_chunk_get(body);

	if (body->failed)
		return;

	struct ks_machine *machine = owner_of_symbols(machines, &head);
	struct ks_dso *dso =
		head.kernel ? machine->kernel.dso
			    : ks_machine_dso(machines, machine, ks_user_dso_kind(head.path),
					     head.path, &head.build_id);

	/* A chunk with a real path holds names from a file that the user gave to the recorder. */
	bool is_given = head.kernel && *head.path && *head.path != '[';

	/* Format 1 has no verdicts. Its recorder checked a file only if it read guest RAM. */
	if (is_given && !machine->kernel.given.path)
		ks_given_names_set_verdict(machines, &machine->kernel, head.path,
					   machine->kernel.description_is_true ? KS_PROVED
									       : KS_UNCHECKED);
	if (head.kernel) {
		ks_machine_inherit_kernel(machines, machine);
		machine->kernel.has_recorded_names |= is_given;
	}
	if (head.build_id.len)
		dso->build_id = head.build_id;
	for (uint32_t i = 0; i < head.count; i++) {
		struct ks_chunk_symbol found = ks_chunk_symbol_get(body);

		if (body->failed)
			return;

		struct ks_symbol symbol = {
			.start = found.start,
			.size = (uint32_t)KS_MIN(found.size, UINT32_MAX),
			.name = ks_pool_string(&machines->strings, found.name),
			.type = 't',
		};

		if (is_given)
			ks_symtab_add(
				&ks_kernel_code_at(&machine->kernel, symbol.start, time_ns)->given,
				symbol);
		else if (head.kernel)
			ks_machine_add_function(machines, machine, symbol, time_ns);
		else
			ks_symtab_add(&dso->recorded, symbol);
	}
}

static void apply_program_block(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_program_block_chunk head = ks_program_block_chunk_get(body);
	const uint8_t *bytes = ks_cursor_bytes(body, KS_PROGRAM_BLOCK_BYTES);

	if (!body->failed)
		ks_programs_add_block(machines, &head, bytes);
}

static void apply_verdict(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_verdict_chunk found = ks_verdict_chunk_get(body);
	const struct ks_symbols_chunk owner = { found.machine_pid, found.boot,
						.start_time_ns = found.start_time_ns };

	if (!body->failed && found.verdict <= KS_REFUTED)
		ks_given_names_set_verdict(machines, &owner_of_symbols(machines, &owner)->kernel,
					   found.path, found.verdict);
}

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

static void apply_guest_task(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_task_chunk found = ks_guest_task_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0)
		return;

	struct ks_thread *vcpu =
		ks_machine_thread(machines, machines->host, found.vmm_pid, found.vcpu_tid);

	/* The task is stored by vCPU and not by tid, since all idle tasks have the tid 0. */
	if (!vcpu->task_from_ram)
		vcpu->task_from_ram = ks_machines_blank_thread(machines);
	vcpu->guest_task = found.pid < 0 ? NULL : vcpu->task_from_ram;
	if (!vcpu->guest_task)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);

	*vcpu->guest_task = (struct ks_thread){
		.tid = found.tid,
		.vcpu = -1,
		.comm = ks_pool_string(&machines->strings, found.comm),
		.cgroup = found.cgroup && *found.cgroup
				  ? ks_pool_string(&machines->strings, found.cgroup)
				  : NULL,
		.process = space_of(machines, vm, found.space),
		.nested = found.is_nested ? ks_machine_nested_code(machines, vm) : NULL,
	};
	vcpu->guest_task->process->pid = found.pid;
}

static void apply_guest_mapping(struct ks_machines *machines, struct ks_cursor *body)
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
	};

	if (is_file && found.file)
		mapping.dso = ks_machine_numbered_file(machines, vm, found.file, found.path,
						       &found.build_id);
	else
		mapping.dso = ks_machine_dso(machines, vm, is_file ? KS_DSO_FILE : KS_DSO_ANONYMOUS,
					     found.path, &found.build_id);
	mapping.dso->code = mapping;
	/* ASLR maps a 64-bit program far above 4 GiB, so this one has a fixed address. */
	if (is_file && found.start <= UINT32_MAX) {
		vm->fixed_program = vm->fixed_program ?: mapping.dso->path;
		vm->has_several_fixed_programs |= vm->fixed_program != mapping.dso->path;
	}
	ks_maps_insert(&space_of(machines, vm, found.space)->maps, mapping);
}

static void apply_guest_function(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_function_chunk found = ks_guest_function_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0 || !found.size)
		return;

	struct ks_dso *file =
		ks_map_get(&ks_machines_get(machines, found.vmm_pid)->files, found.file);

	if (file)
		ks_numbered_file_add_function(machines, file, found.start, found.size, found.name);
}

static void apply_guest_unmapping(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_unmapping_chunk found = ks_guest_unmapping_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);

	ks_maps_insert(&space_of(machines, vm, found.space)->maps,
		       (struct ks_mapping){ .start = found.start, .end = found.end });
}

static void apply_guest_state(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_guest_state_chunk found = ks_guest_state_chunk_get(body);

	if (body->failed || found.vmm_pid <= 0)
		return;

	struct ks_machine *vm = ks_machines_get(machines, found.vmm_pid);

	vm->release = *found.release ? ks_pool_string(&machines->strings, found.release) : NULL;
	vm->obstacle = *found.obstacle ? ks_pool_string(&machines->strings, found.obstacle) : NULL;
	vm->exit_obstacle = found.exit_obstacle && *found.exit_obstacle
				    ? ks_pool_string(&machines->strings, found.exit_obstacle)
				    : NULL;
	if (found.visibility == KS_GUEST_VISIBLE_SYMBOLS && vm->obstacle)
		ks_warn(machines->notes,
			"the CPU samples of VM %s have kernel symbols, but no tasks or stacks: %s",
			ks_machine_name(machines, vm), vm->obstacle);
	if (found.visibility == KS_GUEST_VISIBLE_ALL && vm->obstacle)
		ks_warn(machines->notes, "some functions of VM %s have no names: %s",
			ks_machine_name(machines, vm), vm->obstacle);
}

static void apply_early_samples(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_early_samples_chunk found = ks_early_samples_chunk_get(body);

	if (!body->failed && found.vmm_pid > 0)
		ks_warn(machines->notes,
			"%" PRIu64 " samples of VM %s have no task or stack, since they came "
			"before its kernel could be read",
			found.count,
			ks_machine_name(machines, ks_machines_get(machines, found.vmm_pid)));
}

static void apply_clock(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_clock_chunk mark = ks_clock_chunk_get(body);

	if (!body->failed)
		machines->clock = mark;
}

static void apply_written(struct ks_machines *machines, struct ks_cursor *body)
{
	uint64_t wall_ns = ks_written_chunk_get(body).written_ns;

	if (!body->failed)
		machines->written_ns = KS_MIN(machines->written_ns ?: UINT64_MAX, wall_ns);
}

void ks_machines_apply_chunk(struct ks_machines *machines, const struct ks_event *ev)
{
	static void (*const handlers[])(struct ks_machines *, struct ks_cursor *) = {
		[KS_CHUNK_VM] = apply_vm,
		[KS_CHUNK_VCPU] = apply_vcpu,
		[KS_CHUNK_GUEST_TASK] = apply_guest_task,
		[KS_CHUNK_GUEST_MAPPING] = apply_guest_mapping,
		[KS_CHUNK_GUEST_FUNCTION] = apply_guest_function,
		[KS_CHUNK_GUEST_UNMAPPING] = apply_guest_unmapping,
		[KS_CHUNK_GUEST_STATE] = apply_guest_state,
		[KS_CHUNK_CLOCK] = apply_clock,
		[KS_CHUNK_PROGRAM_BLOCK] = apply_program_block,
		[KS_CHUNK_VERDICT] = apply_verdict,
		[KS_CHUNK_WRITTEN] = apply_written,
		[KS_CHUNK_EARLY_SAMPLES] = apply_early_samples,
		[KS_CHUNK_DEVICES] = ks_machines_apply_devices,
		[KS_CHUNK_DEVICE] = ks_machines_apply_device,
		[KS_CHUNK_DEVICE_RANGE] = ks_machines_apply_device_range,
	};
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);

	if (ev->chunk.kind == KS_CHUNK_SYMBOLS)
		apply_symbols(machines, &body, ev->time_ns);
	else if (ev->chunk.kind < KS_ARRAY_LEN(handlers) && handlers[ev->chunk.kind])
		handlers[ev->chunk.kind](machines, &body);
	if (body.failed)
		ks_warn(machines->notes,
			"a kvmscope record is malformed; some names may be missing");
}
