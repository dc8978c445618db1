#include "machine/names/names.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "machine/model/guest_files.h"
#include "machine/model/late_loads.h"
#include "machine/model/modules.h"
#include "machine/names/candidates.h"
#include "machine/names/given_names.h"
#include "machine/names/loaders.h"
#include "program/names/stripped.h"
#include "symbols/demangle.h"

#define MODULE_ALIGNMENT 4096

static struct ks_dso *symbol_holder(struct ks_dso *dso)
{
	return dso->kind == KS_DSO_MODULE ? dso->machine->kernel.dso : dso;
}

static const struct ks_symbol *find_unnamed(struct ks_dso *dso, uint64_t address)
{
	return ks_symtab_find(ks_symtab_settled(&dso->unnamed), address);
}

/* A symbol that had no size ends where an FDE shows that another function begins. */
static const struct ks_symbol *find_recorded(struct ks_dso *dso, uint64_t address)
{
	const struct ks_symbol *named = ks_symtab_find(ks_symtab_settled(&dso->recorded), address);
	const struct ks_symbol *unnamed = named ? find_unnamed(dso, address) : NULL;

	return unnamed && unnamed->start > named->start ? NULL : named;
}

bool ks_dso_awaits_scan(const struct ks_machines *machines, const struct ks_dso *dso)
{
	return dso->awaits_scan && ks_clock_ns(CLOCK_MONOTONIC) >= machines->scan_deadline_ns &&
	       (ks_folder_index_is_busy(dso->machine->mount_index) ||
		ks_folder_index_is_busy(machines->symfs_index));
}

struct ks_dso *ks_place_needs_loading(struct ks_machines *machines, struct ks_place place)
{
	struct ks_dso *dso = place.dso ? symbol_holder(place.dso) : NULL;

	if (!dso || (dso->load_tried && (!dso->awaits_scan || ks_dso_awaits_scan(machines, dso))))
		return NULL;
	/* What the recorder could not name stays unnamed, so that a report is the same anywhere. */
	if (dso->kind == KS_DSO_KERNEL && dso->machine->kernel.has_recorded_names)
		return ks_kernel_symbols_given(machines, dso->machine) ? dso : NULL;
	return find_recorded(dso, place.address) ? NULL : dso;
}

struct load {
	struct ks_machines *machines;
	struct ks_dso **dsos;
};

static void load_one(void *context, size_t index)
{
	const struct load *load = context;
	struct ks_dso *dso = load->dsos[index];

	if (dso->kind == KS_DSO_KERNEL)
		ks_load_kernel_symbols(load->machines, dso->machine);
	else
		ks_load_file_symbols(load->machines, dso);
}

static const char *outcome_of(const struct ks_dso *dso)
{
	if (dso->source)
		return "unchecked names";
	return dso->recorded.symbols.len ? "only the recorded names" : "no names";
}

/* Notes are limited for each format string, so each case has its own, and hides no other. */
static void note_doubt(struct ks_machines *machines, const struct ks_dso *dso)
{
	struct ks_notes *notes = machines->notes;
	const char *outcome = outcome_of(dso);

	if (dso->kind != KS_DSO_KERNEL)
		ks_notes_add(notes, dso->doubt_matters ? KS_NOTE_WARNING : KS_NOTE_DETAIL,
			     "%s for %s: %s", outcome, dso->name, dso->doubt);
	else if (dso->machine == machines->host)
		ks_warn(notes, "%s for the host's kernel: %s", outcome, dso->doubt);
	else
		ks_warn(notes, "%s for the kernel of VM %s: %s", outcome,
			ks_machine_name(machines, dso->machine), dso->doubt);
}

static void note_outcome(struct ks_machines *machines, const struct ks_dso *dso)
{
	KS_AUTO_FREE char *what = ks_dso_describe(machines, dso);

	if (dso->source)
		ks_detail(machines->notes, "symbols for %s: %s", what, dso->source);
	if (dso->doubt &&
	    !(dso->kind == KS_DSO_KERNEL && dso->source && dso->machine->kernel.doubt_due_ns))
		note_doubt(machines, dso);
}

static void reverify(struct ks_machines *machines, struct ks_machine *machine)
{
	struct ks_kernel *kernel = &machine->kernel;
	bool is_due = kernel->doubt_due_ns && ks_clock_ns(CLOCK_MONOTONIC) >= kernel->doubt_due_ns;

	if (is_due)
		kernel->doubt_due_ns = 0;
	if (ks_machine_reverify(machines, machine) || is_due)
		note_outcome(machines, kernel->dso);
}

void ks_dsos_load(struct ks_machines *machines, struct ks_dso **dsos, size_t count)
{
	struct load load = { machines, dsos };

	for (size_t i = 0; i < count; i++) {
		dsos[i]->load_tried = true;
		/* Guests share their given files, so those are read before the loaders start. */
		if (dsos[i]->kind == KS_DSO_KERNEL && dsos[i]->machine != machines->host)
			ks_machines_given_files(machines, false);
	}
	ks_parallel_for(count, load_one, &load);
	for (size_t i = 0; i < count; i++) {
		if (dsos[i]->kind == KS_DSO_KERNEL)
			ks_finish_kernel_symbols(machines, dsos[i]->machine);
		note_outcome(machines, dsos[i]);
	}
}

void ks_machine_adopt_symbols(struct ks_machine *machine, struct ks_kallsyms *symbols,
			      const char *source)
{
	struct ks_kernel *kernel = &machine->kernel;

	/* Names that were handed out must stay valid, so the first symbols are the only ones. */
	if (kernel->symbols) {
		ks_kallsyms_free(symbols);
		return;
	}
	ks_kallsyms_free(kernel->own_symbols);
	kernel->symbols = kernel->own_symbols = symbols;
	kernel->origin = KS_FILE_KEPT;
	kernel->verified_weight = UINT64_MAX;
	kernel->dso->load_tried = true;
	kernel->dso->source = ks_strdup(source);
	if (symbols->build_id.len)
		kernel->dso->build_id = symbols->build_id;
}

/*
 * Fills @name if @symbol is not NULL. @shift is a place's address minus its address in the table.
 */
static bool take_symbol(struct ks_name *name, const struct ks_symbol *symbol, uint64_t shift)
{
	if (!symbol)
		return false;
	name->symbol = name->linkage = symbol->name;
	name->start = symbol->start + shift;
	name->size = symbol->size;
	return true;
}

static const char *module_name(struct ks_machines *machines, const struct ks_kernel *kernel,
			       const struct ks_symbol *symbol)
{
	return ks_machines_pool(machines,
				ks_format("[%s]", ks_kallsyms_module(kernel->symbols, symbol)));
}

static bool is_mapped(const struct ks_kernel *kernel, const char *module)
{
	KS_MAPS_FOR_EACH(mapping, &kernel->modules)
		if (mapping->dso->name == module)
			return true;
	return false;
}

/* Names an address that lies in no module whose bounds are known. */
static bool name_in_kernel(struct ks_machines *machines, struct ks_place place,
			   struct ks_name *name)
{
	const struct ks_kernel *kernel = &place.dso->machine->kernel;
	const struct ks_symbol found =
		ks_kallsyms_find(kernel->symbols, place.address - kernel->shift);
	const struct ks_symbol *symbol = found.name ? &found : NULL;

	if (symbol && symbol->module) {
		const char *module = module_name(machines, kernel, symbol);

		/* Modules move independently at each boot, so the kernel's shift does not apply. */
		if (kernel->shift || is_mapped(kernel, module))
			return false;
		/* A module that the recording does not list may have been loaded after it. */
		if (kernel->origin == KS_FILE_FOUND)
			return false;
		name->dso = module;
	}
	return take_symbol(name, symbol, kernel->shift);
}

/* Returns the module's number in the kernel's symbols, as in symbol->module, or 0. */
static uint32_t module_number(const struct ks_dso *module)
{
	const struct ks_kallsyms *syms = module->machine->kernel.symbols;
	size_t len = strlen(module->name);

	return syms && len > 2 ? ks_interner_find(&syms->modules, module->name + 1, len - 2) + 1
			       : 0;
}

/* Whether a recorded function of this load starts where the kernel's symbols have no start. */
static bool is_contradicted(struct ks_dso *module, uint64_t address, uint64_t shift)
{
	const struct ks_symbol *recorded = find_recorded(module, address);

	if (!recorded && !module->recorded.symbols.len)
		return false;
	recorded = recorded ?: module->recorded.symbols.items;

	struct ks_symbol symbol =
		ks_kallsyms_find(module->machine->kernel.symbols, recorded->start - shift);

	return !symbol.name || symbol.start != recorded->start - shift;
}

/* A module that was loaded after the host's symbols were read may have been rebuilt. */
static bool is_newer_than_symbols(const struct ks_dso *module)
{
	const struct ks_machine *machine = module->machine;

	return module->loaded_ns && machine->pid == KS_HOST_PID;
}

static bool name_in_module(struct ks_machines *machines, struct ks_place place,
			   struct ks_name *name)
{
	const struct ks_kernel *kernel = &place.dso->machine->kernel;
	const struct ks_mapping *code = &place.dso->code;
	uint32_t number = module_number(place.dso);

	if (!number || number > kernel->symbols->module_starts.len ||
	    is_newer_than_symbols(place.dso))
		return false;

	/* With symbols from another boot, a page-aligned first function is the module's base. */
	uint64_t lowest = kernel->symbols->module_starts.items[number - 1];
	bool moved = kernel->shift || lowest < code->start || lowest >= code->end;
	uint64_t shift = moved ? code->start - lowest : 0;
	const struct ks_symbol found = ks_kallsyms_find(kernel->symbols, place.address - shift);
	const struct ks_symbol *symbol = found.name ? &found : NULL;

	if (!symbol || (moved && (lowest % MODULE_ALIGNMENT || symbol->module != number)) ||
	    is_contradicted(place.dso, place.address, shift))
		return false;
	/* Only a size from the initial module list can reach into the next module. */
	if (symbol->module != number && place.dso->loaded_ns)
		return false;
	if (symbol->module && symbol->module != number)
		name->dso = module_name(machines, kernel, symbol);
	return take_symbol(name, symbol, shift);
}

/* Reads the .ko file, as a last resort for a module that the kernel's symbols leave out. */
static bool name_from_module_file(struct ks_machines *machines, struct ks_place place,
				  struct ks_name *name)
{
	struct ks_dso *module = place.dso;

	if (!module->machine->kernel.dso->load_tried || module->recorded.symbols.len ||
	    module->given.symbols.len || (module_number(module) && !is_newer_than_symbols(module)))
		return false;
	if (!module->load_tried || (module->awaits_scan && !ks_dso_awaits_scan(machines, module)))
		ks_dsos_load(machines, &module, 1);
	return take_symbol(name,
			   ks_symtab_find(&module->loaded, place.address - module->code.start),
			   module->code.start);
}

static const struct ks_symbol *find_recorded_in_module(struct ks_dso *module, uint64_t address)
{
	struct ks_kernel *kernel = &module->machine->kernel;
	struct ks_dso *alike = module->first_alike;
	const struct ks_symbol *symbol = find_recorded(module, address);

	if (!symbol && alike)
		symbol = ks_symtab_find(ks_symtab_settled(&alike->of_reloads), address)
				 ?: find_recorded(alike, address);
	/* A module's names may precede the module list, and are then stored with the kernel. */
	return symbol || module->loaded_ns ? symbol : find_recorded(kernel->dso, address);
}

/* Names from the recorder's given file win over recorded ones if it was proved, and else lose. */
static const struct ks_symbol *find_stored(struct ks_machines *machines, struct ks_place place)
{
	struct ks_dso *dso = place.dso;
	const struct ks_symbol *symbol = ks_given_names_find(machines, dso, place.address, true);

	if (!symbol)
		symbol = dso->kind == KS_DSO_MODULE ? find_recorded_in_module(dso, place.address)
						    : find_recorded(dso, place.address);
	/* A file that the user gives now replaces an unproved one completely. */
	if (!symbol && !dso->machine->kernel.symbols)
		symbol = ks_given_names_find(machines, dso, place.address, false);
	return symbol;
}

/* The recorder names a function late if that took a page which came into the cache late. */
static struct ks_dso *file_at_the_end(struct ks_machines *machines, struct ks_dso *file)
{
	if (machines->look_ahead && !machines->is_live)
		machines->look_ahead(machines->look_ahead_context, false);

	struct ks_dso *later =
		ks_map_get(&ks_machine_at_the_end(machines, file->machine)->files, file->number);

	return later && !strcmp(later->path, file->path) ? later : file;
}

/* A real name from any source wins over a function's bare bounds. */
static bool name_in_program(struct ks_machines *machines, struct ks_place place,
			    struct ks_name *name)
{
	struct ks_dso *dso = place.dso;
	const struct ks_symbol *named = find_recorded(dso, place.address);
	struct ks_dso *stored = dso->number && !named ? file_at_the_end(machines, dso) : dso;
	struct ks_function found;

	if (stored != dso)
		named = find_recorded(stored, place.address);
	if (take_symbol(name, named ?: ks_symtab_find(&dso->loaded, place.address), 0)) {
		name->is_recorded = named;
		return true;
	}

	const struct ks_symbol *unnamed = find_unnamed(stored, place.address);

	if (!ks_stripped_find(dso->stripped, place.address, &found) || (unnamed && !found.name))
		return name->is_recorded = name->is_bounds_only = take_symbol(name, unnamed, 0);
	name->is_bounds_only = !found.name;
	name->symbol = name->linkage =
		found.name ? ks_pool_string(&machines->strings, found.name)
			   : ks_unnamed_function_label(machines, dso, found.start);
	name->start = found.start;
	name->size = (uint32_t)KS_MIN(found.size, UINT32_MAX);
	return true;
}

static bool find_name(struct ks_machines *machines, struct ks_place place, struct ks_name *name)
{
	struct ks_dso *dso = place.dso;
	const struct ks_kernel *kernel = &dso->machine->kernel;

	if (dso == kernel->unknown)
		return false;
	if (dso->kind == KS_DSO_MODULE)
		return name_in_module(machines, place, name) ||
		       take_symbol(name, find_stored(machines, place), 0) ||
		       name_from_module_file(machines, place, name);
	if (dso->kind == KS_DSO_KERNEL)
		return (kernel->symbols && name_in_kernel(machines, place, name)) ||
		       take_symbol(name, find_stored(machines, place), 0);
	return name_in_program(machines, place, name);
}

static const char *readable(struct ks_machines *machines, const char *linkage)
{
	const char *name = ks_map_get(&machines->readable_names, (uintptr_t)linkage);

	if (!name) {
		KS_SCOPED(ks_buf) text = { 0 };

		name = ks_pool_string(&machines->strings, ks_demangle(linkage, &text)) ?: linkage;
		ks_map_put(&machines->readable_names, (uintptr_t)linkage, (void *)name);
	}
	return name;
}

struct ks_name ks_place_name(struct ks_machines *machines, struct ks_place place)
{
	if (!place.dso)
		return (struct ks_name){ 0 };

	struct ks_dso *unloaded = ks_place_needs_loading(machines, place);

	if (unloaded)
		ks_dsos_load(machines, &unloaded, 1);
	else if (symbol_holder(place.dso)->kind == KS_DSO_KERNEL)
		reverify(machines, place.dso->machine);
	if (place.dso->stands_for.load)
		place.dso = ks_late_load_decide(place.dso, place.address)
				    ?: ks_kernel_unknown_code(machines, place.dso->machine);
	/* A module can become known after a sample in it was placed. */
	if (place.dso->kind == KS_DSO_KERNEL)
		place.dso = ks_kernel_late_code(&place.dso->machine->kernel, place.address);

	struct ks_name name = { .dso = place.dso->name };

	if (find_name(machines, place, &name) && !name.is_bounds_only &&
	    ks_may_be_mangled(name.linkage) && !machines->options.no_demangle)
		name.symbol = readable(machines, name.linkage);
	return name;
}
