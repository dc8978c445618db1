#include "machine/modules.h"

#include "base/text.h"

/* The recorder looks at a guest's modules well within this time of a sample that it cannot name. */
#define ANNOUNCED_WITHIN_NS (2 * KS_NS_PER_S)
#define PAGE_SHIFT 12
/* These bound the work for one record. */
#define MAX_UNPLACED_PAGES 4096
#define MAX_LOADS_SEARCHED 4096

void ks_kernel_note_unplaced(struct ks_kernel *kernel, uint64_t address, uint64_t time_ns)
{
	struct ks_map *pages = &kernel->unplaced_pages;

	if (time_ns && pages->len < MAX_UNPLACED_PAGES && !ks_map_get(pages, address >> PAGE_SHIFT))
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never used as a pointer. */
		ks_map_put(pages, address >> PAGE_SHIFT, (void *)(uintptr_t)time_ns);
}

/* Whether samples fell in this range so long before the load that they were of other code. */
static bool had_earlier_samples(const struct ks_kernel *kernel, const struct ks_module_load *load)
{
	KS_MAP_FOR_EACH(slot, &kernel->unplaced_pages)
		if (slot->key >= load->start >> PAGE_SHIFT &&
		    slot->key <= (load->end - 1) >> PAGE_SHIFT &&
		    (uintptr_t)slot->value + ANNOUNCED_WITHIN_NS < load->time_ns)
			return true;
	return false;
}

struct ks_dso *ks_kernel_late_code(const struct ks_kernel *kernel, uint64_t address)
{
	const struct ks_mapping *first = ks_maps_find(&kernel->first_loads, address);

	return first ? first->dso : kernel->dso;
}

static struct ks_dso *dso_for_load(struct ks_machines *machines, struct ks_machine *machine,
				   const struct ks_module_load *load)
{
	struct ks_dso *dso =
		ks_machine_dso(machines, machine, KS_DSO_MODULE, load->path, load->build_id);

	if (!load->time_ns || !dso->code.dso)
		return dso;
	return ks_machine_new_dso(machines, machine, KS_DSO_MODULE, load->path, load->build_id);
}

/* Format 1 names a function once, though its module be loaded at the same address again. */
static void link_reload(struct ks_kernel *kernel, struct ks_dso *dso)
{
	uint64_t key =
		ks_hash_pair(ks_hash_pair(dso->code.start, dso->code.end), (uintptr_t)dso->path);

	dso->first_alike = ks_map_get(&kernel->alike_loads, key);
	if (!dso->first_alike)
		ks_map_put(&kernel->alike_loads, key, dso);
}

struct ks_dso *ks_machine_load_module(struct ks_machines *machines, struct ks_machine *machine,
				      struct ks_module_load load)
{
	struct ks_kernel *kernel = &machine->kernel;
	struct ks_dso *dso = dso_for_load(machines, machine, &load);

	/* From Linux 6.4 on a listed size adds up parts that lie apart, and can cover the next. */
	if (!load.time_ns)
		load.end = ks_maps_next_start(&kernel->modules, load.start, load.end);
	dso->code = (struct ks_mapping){ load.start, load.end, load.start, dso };
	dso->loaded_ns = load.time_ns;
	ks_maps_insert(&kernel->modules, dso->code);
	KS_VEC_PUSH(&kernel->loads, dso);

	struct ks_mapping first = dso->code;

	if (!load.time_ns) {
		ks_maps_insert(&kernel->first_loads, first);
		return dso;
	}
	/* The host's modules are listed from the start, so none of them becomes known late. */
	if (machine == machines->host || had_earlier_samples(kernel, &load))
		first.dso = kernel->dso;
	ks_maps_fill(&kernel->first_loads, first);
	kernel->last_load_ns = load.time_ns;
	if (!machines->is_live)
		link_reload(kernel, dso);
	return dso;
}

static void keep_timed_loads(struct ks_maps *maps)
{
	size_t kept = 0;

	KS_VEC_FOR_EACH(mapping, maps)
		if (mapping->dso->kind != KS_DSO_MODULE || mapping->dso->loaded_ns)
			maps->items[kept++] = *mapping;
	maps->len = kept;
}

void ks_kernel_forget_listed_modules(struct ks_kernel *kernel)
{
	keep_timed_loads(&kernel->modules);
	keep_timed_loads(&kernel->first_loads);
}

/* perf describes one "default" guest where it was given --guestkallsyms in place of a mount. */
void ks_machine_inherit_kernel(struct ks_machines *machines, struct ks_machine *vm)
{
	struct ks_kernel *kernel = &vm->kernel;

	/* The default guest was described before the recording, and so before any reboot. */
	if (kernel->described || vm->boot || vm == machines->host)
		return;

	const struct ks_machine *model = ks_map_get(&machines->by_pid, KS_DEFAULT_GUEST_PID);

	if (!model || !model->kernel.described)
		return;
	kernel->described = kernel->inherited = true;
	kernel->anchor = model->kernel.anchor;
	kernel->anchor_address = model->kernel.anchor_address;
	kernel->end = model->kernel.end;
	kernel->dso->name = model->kernel.dso->name;
	KS_VEC_FOR_EACH(module, &model->kernel.modules)
		ks_machine_load_module(machines, vm,
				       (struct ks_module_load){ module->dso->path, NULL,
								module->start, module->end, 0 });
}

struct ks_dso *ks_kernel_code_at(const struct ks_kernel *kernel, uint64_t address, uint64_t time_ns)
{
	const struct ks_mapping *now = ks_maps_find(&kernel->modules, address);

	if (now && now->dso->kind == KS_DSO_MODULE && (!time_ns || now->dso->loaded_ns <= time_ns))
		return now->dso;
	for (size_t age = 1; now && age <= KS_MIN(kernel->loads.len, MAX_LOADS_SEARCHED); age++) {
		struct ks_dso *load = kernel->loads.items[kernel->loads.len - age];

		if (load->loaded_ns <= time_ns && address >= load->code.start &&
		    address < load->code.end)
			return load;
	}
	return kernel->dso;
}

/* The kernel calls it "bpf_prog_", its tag of 16 digits, and its name if it has one. */
static bool is_bpf_program(const char *name)
{
	static const char prefix[] = "bpf_prog_";

	return ks_starts_with(name, prefix) &&
	       strspn(name + strlen(prefix), "0123456789abcdef") == 16;
}

/* Format 1 has no mapping for a guest's BPF program, and shows it as a part of the kernel. */
static struct ks_dso *load_bpf_program(struct ks_machines *machines, struct ks_machine *vm,
				       const struct ks_symbol *program, uint64_t time_ns)
{
	return ks_machine_load_module(
		machines, vm,
		(struct ks_module_load){ vm->kernel.dso->name, NULL, program->start,
					 program->start + program->size, time_ns });
}

void ks_machine_add_function(struct ks_machines *machines, struct ks_machine *machine,
			     struct ks_symbol function, uint64_t time_ns)
{
	struct ks_kernel *kernel = &machine->kernel;
	struct ks_dso *dso = ks_kernel_code_at(kernel, function.start, time_ns);

	if (machine != machines->host && time_ns && is_bpf_program(function.name) &&
	    strcmp(dso->name, "[bpf]") != 0)
		dso = load_bpf_program(machines, machine, &function, time_ns);
	ks_symtab_add(&dso->recorded, function);
	if (dso->first_alike)
		ks_symtab_add(&dso->first_alike->of_reloads, function);
	kernel->has_recorded_names = true;
	kernel->evidence.news += dso == kernel->dso;
}
