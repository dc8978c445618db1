#include "machine/sweep.h"

#include "machine/model/guest_files.h"

/* Returns whether @object is new to @set. */
static bool mark(struct ks_map *set, const void *object)
{
	if (!object || ks_map_get(set, (uintptr_t)object))
		return false;
	ks_map_put(set, (uintptr_t)object, set);
	return true;
}

static bool has(const struct ks_map *set, const void *object)
{
	return ks_map_get(set, (uintptr_t)object);
}

/* ---- What is kept for its identity ---- */

void ks_sweep_keep_string(struct ks_sweep *sweep, const char *text)
{
	mark(&sweep->kept, text);
}

void ks_sweep_keep_thread(struct ks_sweep *sweep, const struct ks_thread *thread)
{
	if (!mark(&sweep->kept, thread))
		return;
	ks_sweep_keep_string(sweep, thread->comm);
	ks_sweep_keep_string(sweep, thread->cgroup);
	ks_sweep_keep_process(sweep, thread->process);
	ks_sweep_keep_dso(sweep, thread->nested);
}

void ks_sweep_keep_process(struct ks_sweep *sweep, const struct ks_process *process)
{
	if (mark(&sweep->kept, process))
		ks_sweep_keep_machine(sweep, process->vm);
}

void ks_sweep_keep_machine(struct ks_sweep *sweep, const struct ks_machine *machine)
{
	if (!mark(&sweep->kept, machine))
		return;

	const struct ks_kernel *kernel = &machine->kernel;
	const char *const texts[] = { machine->name,	      machine->vmm,
				      machine->release,	      machine->obstacle,
				      machine->exit_obstacle, kernel->anchor,
				      kernel->dso->path,      kernel->dso->name,
				      kernel->given.path,     machine->fixed_program };

	for (size_t i = 0; i < KS_ARRAY_LEN(texts); i++)
		ks_sweep_keep_string(sweep, texts[i]);
	ks_sweep_keep_thread(sweep, machine->leader);
}

static void keep_mapped(struct ks_sweep *sweep, const struct ks_maps *maps)
{
	KS_MAPS_FOR_EACH(mapping, maps)
		ks_sweep_keep_dso(sweep, mapping->dso);
}

void ks_sweep_keep_dso(struct ks_sweep *sweep, const struct ks_dso *dso)
{
	if (!mark(&sweep->kept, dso))
		return;
	ks_sweep_keep_string(sweep, dso->path);
	ks_sweep_keep_string(sweep, dso->name);
	KS_VEC_FOR_EACH(symbol, &dso->recorded.symbols)
		ks_sweep_keep_string(sweep, symbol->name);
	KS_VEC_FOR_EACH(symbol, &dso->given.symbols)
		ks_sweep_keep_string(sweep, symbol->name);
	KS_VEC_FOR_EACH(symbol, &dso->unnamed.symbols)
		ks_sweep_keep_string(sweep, symbol->name);
	ks_sweep_keep_machine(sweep, dso->machine);
	/* A kernel and its modules are named together. */
	if (dso->kind == KS_DSO_MODULE) {
		ks_sweep_keep_dso(sweep, dso->machine->kernel.dso);
	} else if (dso->kind == KS_DSO_KERNEL) {
		keep_mapped(sweep, &dso->machine->kernel.modules);
		ks_sweep_keep_dso(sweep, dso->machine->kernel.unknown);
	}
}

/* ---- What still runs, and so needs all that it has ---- */

static void run_process(struct ks_sweep *sweep, const struct ks_process *process)
{
	if (!mark(&sweep->running, process))
		return;
	ks_sweep_keep_process(sweep, process);
	keep_mapped(sweep, &process->maps);
}

static void run_thread(struct ks_sweep *sweep, const struct ks_thread *thread)
{
	if (!mark(&sweep->running, thread))
		return;
	ks_sweep_keep_thread(sweep, thread);
	run_process(sweep, thread->process);
	run_thread(sweep, thread->guest_task);
	run_thread(sweep, thread->task_from_ram);
}

static void run_host_threads(struct ks_sweep *sweep)
{
	KS_MAP_FOR_EACH(slot, &sweep->machines->host->threads) {
		struct ks_thread *thread = slot->value;

		if (!thread->swept_after_exit)
			run_thread(sweep, thread);
		thread->swept_after_exit = thread->exited;
	}
}

static void run_machine(struct ks_sweep *sweep, struct ks_machine *machine)
{
	const struct ks_process *vmm = machine->leader ? machine->leader->process : NULL;
	bool has_ended = vmm && (vmm->vm != machine || !has(&sweep->running, vmm));

	machine->sweeps_since_end = has_ended ? 1 + !!machine->sweeps_since_end : 0;
	if (machine->sweeps_since_end > 1)
		return;
	mark(&sweep->running, machine);
	ks_sweep_keep_dso(sweep, machine->kernel.dso);
	if (machine == sweep->machines->host)
		return;
	/* The leader names the VM's next boot, so it is kept even if it has exited. */
	if (!has_ended)
		run_thread(sweep, machine->leader);
	KS_MAP_FOR_EACH(slot, &machine->threads)
		run_thread(sweep, slot->value);
	KS_MAP_FOR_EACH(slot, &machine->spaces)
		run_process(sweep, slot->value);
	/* The recorder gives a file's functions once, however many processes come to map it. */
	KS_MAP_FOR_EACH(slot, &machine->files)
		if (ks_numbered_file_may_return(slot->value))
			ks_sweep_keep_dso(sweep, slot->value);
}

/* ---- Freeing the rest ---- */

/* Drops the values that are not in @set. The map is rebuilt, so that it also shrinks. */
static void narrow(struct ks_map *map, const struct ks_map *set)
{
	struct ks_map left = { 0 };

	KS_MAP_FOR_EACH(slot, map)
		if (has(set, slot->value))
			ks_map_put(&left, slot->key, slot->value);
	ks_map_fini(map);
	*map = left;
}

/* An unloaded module that nothing points to is forgotten, but its address range stays taken. */
static void unlink_loads(struct ks_sweep *sweep, struct ks_kernel *kernel)
{
	KS_VEC_KEEP(load, &kernel->loads, has(&sweep->kept, *load));
	KS_MAPS_FOR_EACH(first, &kernel->first_loads)
		if (!has(&sweep->kept, first->dso))
			first->dso = kernel->dso;
	narrow(&kernel->alike_loads, &sweep->kept);
}

static void unlink_machine(struct ks_sweep *sweep, struct ks_machine *machine)
{
	while (machine->predecessor && !has(&sweep->kept, machine->predecessor))
		machine->predecessor = machine->predecessor->predecessor;
	narrow(&machine->threads, &sweep->running);
	narrow(&machine->processes, &sweep->running);
	if (!has(&sweep->running, machine))
		ks_map_fini(&machine->spaces);
	/* Every machine has this dso, but it needs symbols only if something points into it. */
	if (mark(&sweep->kept, machine->kernel.dso))
		ks_kernel_drop_symbols(&machine->kernel);
	unlink_loads(sweep, &machine->kernel);
	narrow(&machine->dsos, &sweep->kept);
	narrow(&machine->files, &sweep->kept);
}

static void unlink_the_rest(struct ks_sweep *sweep)
{
	struct ks_machines *machines = sweep->machines;

	KS_VEC_FOR_EACH(machine, &machines->all)
		if (has(&sweep->kept, *machine))
			unlink_machine(sweep, *machine);
	KS_VEC_FOR_EACH(thread, &machines->threads)
		if (!has(&sweep->running, *thread))
			(*thread)->guest_task = (*thread)->task_from_ram = NULL;
	KS_VEC_FOR_EACH(process, &machines->processes)
		if (!has(&sweep->running, *process))
			ks_process_unmap_all(machines, *process);
	for (size_t i = 0; i < KS_RECENT_EXITS; i++)
		if (!has(&sweep->running, machines->recent_exits[i]))
			machines->recent_exits[i] = NULL;
	narrow(&machines->by_pid, &sweep->kept);
}

void ks_sweep_finish(struct ks_sweep *sweep)
{
	run_host_threads(sweep);
	KS_VEC_FOR_EACH(machine, &sweep->machines->all)
		run_machine(sweep, *machine);
	unlink_the_rest(sweep);
	ks_machines_keep_only(sweep->machines, &sweep->kept);
	ks_map_fini(&sweep->kept);
	ks_map_fini(&sweep->running);
}
