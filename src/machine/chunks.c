#include "machine/chunks.h"

#include "machine/guest_chunks.h"
#include "machine/judge/given_names.h"
#include "machine/modules.h"
#include "machine/names/file_age.h"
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

/* Symbols are written a little after the samples that need them: a VM may be gone by then. */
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

	/* The names that the user gave to the recorder bear the path of their file. */
	bool is_given = head.kernel && *head.path && *head.path != '[';

	/* Format 1 has no verdicts. Its recorder checked a file against the guest's RAM, if at all.
	 */
	if (is_given && !machine->kernel.given.path)
		ks_given_names_judge(machines, &machine->kernel, head.path,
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

static void apply_verdict(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_verdict_chunk found = ks_verdict_chunk_get(body);
	const struct ks_symbols_chunk owner = { found.machine_pid, found.boot,
						.start_time_ns = found.start_time_ns };

	if (!body->failed && found.verdict <= KS_REFUTED)
		ks_given_names_judge(machines, &owner_of_symbols(machines, &owner)->kernel,
				     found.path, found.verdict);
}

void ks_machines_apply_chunk(struct ks_machines *machines, const struct ks_event *ev)
{
	static void (*const handlers[])(struct ks_machines *, struct ks_cursor *) = {
		[KS_CHUNK_VM] = apply_vm,
		[KS_CHUNK_VCPU] = apply_vcpu,
		[KS_CHUNK_GUEST_TASK] = ks_apply_guest_task,
		[KS_CHUNK_GUEST_MAPPING] = ks_apply_guest_mapping,
		[KS_CHUNK_GUEST_UNMAPPING] = ks_apply_guest_unmapping,
		[KS_CHUNK_GUEST_STATE] = ks_apply_guest_state,
		[KS_CHUNK_CLOCK] = ks_apply_clock,
		[KS_CHUNK_VERDICT] = apply_verdict,
		[KS_CHUNK_WRITTEN] = ks_apply_written,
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
