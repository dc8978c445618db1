#include "machine/model/modules.h"

#include "base/text.h"
#include "machine/model/late_loads.h"
#include "perfdata/chunks/chunk.h"

/* The recorder rereads a guest's modules well within this time of a sample that it cannot name. */
#define ANNOUNCED_WITHIN_NS (2 * KS_NS_PER_S)
#define PAGE_SHIFT 12
/* These bound the work for one record. */
#define MAX_UNPLACED_PAGES 4096
#define MAX_LOADS_SEARCHED 4096
#define MAX_FIRST_LOADS 8192
/* Beyond this many ranges, neighbouring unknown ones are merged across the gaps between them. */
#define MAX_EXACT_RANGES 1024
/* A guest announces no unloads, so a live session forgets its oldest loads beyond this. */
#define MAX_LIVE_RANGES 8192

void ks_kernel_note_unplaced(struct ks_kernel *kernel, uint64_t address, uint64_t time_ns)
{
	struct ks_map *pages = &kernel->unplaced_pages;

	if (time_ns && pages->len < MAX_UNPLACED_PAGES && !ks_map_get(pages, address >> PAGE_SHIFT))
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never used as a pointer. */
		ks_map_put(pages, address >> PAGE_SHIFT, (void *)(uintptr_t)time_ns);
}

/*
 * Whether @load's range was sampled so long before the load that other code must have been there.
 */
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

/* Format 1 names a function only once, even if its module is reloaded at the same address. */
static void link_reload(struct ks_kernel *kernel, struct ks_dso *dso)
{
	uint64_t key =
		ks_hash_pair(ks_hash_pair(dso->code.start, dso->code.end), (uintptr_t)dso->path);

	dso->first_alike = ks_map_get(&kernel->alike_loads, key);
	if (!dso->first_alike)
		ks_map_put(&kernel->alike_loads, key, dso);
}

struct ks_dso *ks_kernel_unknown_code(struct ks_machines *machines, struct ks_machine *machine)
{
	struct ks_kernel *kernel = &machine->kernel;

	if (!kernel->unknown)
		kernel->unknown =
			ks_machine_new_dso(machines, machine, KS_DSO_MODULE, KS_UNKNOWN_CODE, NULL);
	return kernel->unknown;
}

/* Marks the loads that overlap @load's range as replaced by @dso. */
static void displace(const struct ks_machines *machines, struct ks_kernel *kernel,
		     const struct ks_module_load *load, struct ks_dso *dso)
{
	const struct ks_maps *maps = &kernel->modules;

	for (const struct ks_mapping *at = ks_maps_first_ending_after(maps, load->start);
	     at && at->start < load->end; at = ks_maps_first_ending_after(maps, at->end)) {
		struct ks_dso *old = at->dso;

		if (old->kind != KS_DSO_MODULE || old == kernel->unknown || old->gone_ns)
			continue;
		old->gone_ns = load->time_ns;
		if (ks_loads_may_be_late(machines) && dso != kernel->unknown &&
		    (old->path != dso->path || old->code.start != load->start ||
		     old->code.end != load->end))
			old->displaced_by = dso;
	}
}

/* Whether the space from @start to @end is sure to hold none of the kernel's image. */
static bool is_clear_of_image(const struct ks_kernel *kernel, uint64_t start, uint64_t end)
{
	return kernel->anchor_address && (end <= kernel->anchor_address || start >= kernel->end);
}

static void mark_unknown(struct ks_machines *machines, struct ks_machine *machine, uint64_t start,
			 uint64_t end)
{
	struct ks_dso *unknown = ks_kernel_unknown_code(machines, machine);
	struct ks_kernel *kernel = &machine->kernel;
	struct ks_maps *maps = &kernel->modules;

	if (maps->count >= MAX_EXACT_RANGES) {
		const struct ks_mapping *below = ks_maps_last_starting_before(maps, start);
		const struct ks_mapping *above = ks_maps_first_ending_after(maps, end);

		if (below && below->dso == unknown && is_clear_of_image(kernel, below->start, end))
			start = below->start;
		if (above && above->dso == unknown && is_clear_of_image(kernel, start, above->end))
			end = above->end;
	}
	ks_maps_insert(maps, (struct ks_mapping){ start, end, start, unknown });
}

/* BPF programs come and go far more often than modules, so they are forgotten first. */
static bool is_staler(const struct ks_dso *a, const struct ks_dso *b, const char *bpf)
{
	return (a->path == bpf) != (b->path == bpf) ? a->path == bpf : a->loaded_ns < b->loaded_ns;
}

/* Returns whether there was a load to forget. */
static bool forget_oldest_load(struct ks_machines *machines, struct ks_machine *machine)
{
	const char *bpf = ks_pool_string(&machines->strings, "[bpf]");
	const struct ks_mapping *oldest = NULL;

	KS_MAPS_FOR_EACH(mapping, &machine->kernel.modules)
		if (mapping->dso->loaded_ns &&
		    (!oldest || is_staler(mapping->dso, oldest->dso, bpf)))
			oldest = mapping;
	if (oldest)
		mark_unknown(machines, machine, oldest->start, oldest->end);
	return oldest;
}

/* Assigns to @dso the samples that fell in @load's range before the load was announced. */
static void claim_earlier_samples(struct ks_kernel *kernel, const struct ks_module_load *load,
				  struct ks_dso *dso)
{
	if (kernel->first_loads.count >= MAX_FIRST_LOADS)
		return;
	if (dso != kernel->dso && had_earlier_samples(kernel, load))
		dso = kernel->dso;
	ks_maps_fill(&kernel->first_loads,
		     (struct ks_mapping){ load->start, load->end, load->start, dso });
}

struct ks_dso *ks_machine_load_module(struct ks_machines *machines, struct ks_machine *machine,
				      struct ks_module_load load)
{
	struct ks_kernel *kernel = &machine->kernel;
	bool is_unknown = !strcmp(load.path, KS_UNKNOWN_CODE);
	struct ks_dso *dso = is_unknown ? ks_kernel_unknown_code(machines, machine)
					: dso_for_load(machines, machine, &load);

	if (load.time_ns)
		displace(machines, kernel, &load, dso);
	if (is_unknown) {
		mark_unknown(machines, machine, load.start, load.end);
		claim_earlier_samples(kernel, &load, kernel->dso);
		return dso;
	}
	while (machines->is_live && machine != machines->host &&
	       kernel->modules.count >= MAX_LIVE_RANGES && forget_oldest_load(machines, machine))
		;

	/* From Linux 6.4 a listed size sums scattered parts, so it can overlap the next module. */
	if (!load.time_ns)
		load.end = ks_maps_next_start(&kernel->modules, load.start, load.end);
	dso->code = (struct ks_mapping){ load.start, load.end, load.start, dso };
	dso->loaded_ns = load.time_ns;
	ks_maps_insert(&kernel->modules, dso->code);
	KS_VEC_PUSH(&kernel->loads, dso);
	if (!load.time_ns) {
		ks_maps_insert(&kernel->first_loads, dso->code);
		return dso;
	}
	/* The host's modules are listed from the start, so none of them becomes known late. */
	claim_earlier_samples(kernel, &load, machine == machines->host ? kernel->dso : dso);
	kernel->last_load_ns = load.time_ns;
	if (!machines->is_live)
		link_reload(kernel, dso);
	return dso;
}

static void keep_timed_loads(const struct ks_kernel *kernel, struct ks_maps *maps)
{
	struct ks_maps kept = { 0 };

	KS_MAPS_FOR_EACH(mapping, maps)
		if (mapping->dso->kind != KS_DSO_MODULE || mapping->dso->loaded_ns ||
		    mapping->dso == kernel->unknown)
			ks_maps_insert(&kept, *mapping);
	ks_maps_fini(maps);
	*maps = kept;
}

void ks_kernel_forget_listed_modules(struct ks_kernel *kernel)
{
	keep_timed_loads(kernel, &kernel->modules);
	keep_timed_loads(kernel, &kernel->first_loads);
}

/* perf describes a single "default" guest when it is given --guestkallsyms and no --guestmount. */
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
	KS_MAPS_FOR_EACH(module, &model->kernel.modules)
		ks_machine_load_module(machines, vm,
				       (struct ks_module_load){ module->dso->path, NULL,
								module->start, module->end, 0 });
}

struct ks_dso *ks_kernel_code_at(const struct ks_kernel *kernel, uint64_t address, uint64_t time_ns)
{
	const struct ks_mapping *now = ks_maps_find(&kernel->modules, address);

	if (now && now->dso->kind == KS_DSO_MODULE &&
	    (!time_ns || (now->dso != kernel->unknown && now->dso->loaded_ns <= time_ns)))
		return now->dso;
	for (size_t age = 1; now && age <= KS_MIN(kernel->loads.len, MAX_LOADS_SEARCHED); age++) {
		struct ks_dso *load = kernel->loads.items[kernel->loads.len - age];

		if (load->loaded_ns <= time_ns && address >= load->code.start &&
		    address < load->code.end)
			return kernel->unknown && load->gone_ns && load->gone_ns <= time_ns &&
					       now->dso != load
				       ? kernel->unknown
				       : load;
	}
	return now && now->dso == kernel->unknown ? kernel->unknown : kernel->dso;
}

/* A BPF program is named "bpf_prog_", then a tag of 16 hex digits, then its own name if any. */
static bool is_bpf_program(const char *name)
{
	static const char prefix[] = "bpf_prog_";

	return ks_starts_with(name, prefix) &&
	       strspn(name + strlen(prefix), "0123456789abcdef") == 16;
}

void ks_machine_add_function(struct ks_machines *machines, struct ks_machine *machine,
			     struct ks_symbol function, uint64_t time_ns)
{
	struct ks_kernel *kernel = &machine->kernel;
	struct ks_dso *dso = ks_kernel_code_at(kernel, function.start, time_ns);

	/* Format 1 has no mapping for a guest's BPF program, and shows it as part of the kernel. */
	if (machine != machines->host && time_ns && is_bpf_program(function.name) &&
	    strcmp(dso->name, "[bpf]") != 0)
		dso = ks_machine_load_module(
			machines, machine,
			(struct ks_module_load){ kernel->dso->name, NULL, function.start,
						 function.start + function.size, time_ns });
	ks_symtab_add(&dso->recorded, function);
	if (dso->first_alike)
		ks_symtab_add(&dso->first_alike->of_reloads, function);
	kernel->has_recorded_names = true;
	kernel->evidence.weight += dso == kernel->dso;
}
