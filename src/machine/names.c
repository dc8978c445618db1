#include "machine/names.h"

#include "base/parallel.h"
#include "machine/loaders.h"

static struct ks_dso *symbol_holder(struct ks_dso *dso)
{
	return dso->kind == KS_DSO_MODULE ? dso->machine->kernel.dso : dso;
}

static const struct ks_symbol *find_recorded(struct ks_dso *dso, uint64_t address)
{
	if (dso->recorded_unsettled)
		ks_symtab_settle(&dso->recorded);
	dso->recorded_unsettled = false;
	return ks_symtab_find(&dso->recorded, address);
}

static bool symbols_given(const struct ks_machines *machines, const struct ks_dso *dso)
{
	return dso->kind == KS_DSO_KERNEL && ks_kernel_symbols_given(machines, dso->machine);
}

struct ks_dso *ks_place_needs_loading(struct ks_machines *machines, struct ks_place place)
{
	struct ks_dso *dso = place.dso ? symbol_holder(place.dso) : NULL;

	if (!dso || dso->load_tried)
		return NULL;
	/* What the recorder could not name stays unnamed, so that a report is the same anywhere. */
	if (dso->kind == KS_DSO_KERNEL && dso->recorded.symbols.len)
		return symbols_given(machines, dso) ? dso : NULL;
	return find_recorded(dso, place.address) ? NULL : dso;
}

struct load {
	const struct ks_machines *machines;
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

static void note_shared_symbols(struct ks_machines *machines)
{
	size_t users = 0;

	KS_VEC_FOR_EACH(machine, &machines->all)
		users += (*machine)->kernel.symbols == machines->default_guest_symbols;
	if (users > 1)
		ks_warn(machines->notes,
			"--guestkallsyms is applied to several VMs, but is right for one at most; "
			"choose that VM, or use --guestmount");
}

static void note_outcome(struct ks_machines *machines, const struct ks_dso *dso)
{
	const struct ks_machine *machine = dso->machine;
	KS_AUTO_FREE char *what = NULL;

	if (dso->kind != KS_DSO_KERNEL)
		what = ks_strdup(dso->name);
	else if (machine == machines->host)
		what = ks_strdup("the host's kernel");
	else
		what = ks_format("the kernel of VM %s", ks_machine_name(machines, machine));

	if (dso->source)
		ks_detail(machines->notes, "symbols for %s: %s", what, dso->source);
	if (dso->doubt)
		ks_notes_add(machines->notes,
			     dso->kind == KS_DSO_KERNEL ? KS_NOTE_WARNING : KS_NOTE_DETAIL,
			     "%s for %s: %s", dso->source ? "doubtful names" : "no names", what,
			     dso->doubt);
	if (dso->kind == KS_DSO_KERNEL && machine->kernel.symbols &&
	    machine->kernel.symbols == machines->default_guest_symbols)
		note_shared_symbols(machines);
}

void ks_dsos_load(struct ks_machines *machines, struct ks_dso **dsos, size_t count)
{
	struct load load = { machines, dsos };

	for (size_t i = 0; i < count; i++) {
		dsos[i]->load_tried = true;
		if (dsos[i]->kind == KS_DSO_KERNEL)
			ks_prepare_kernel_symbols(machines, dsos[i]->machine);
	}
	ks_parallel_for(count, load_one, &load);
	for (size_t i = 0; i < count; i++)
		note_outcome(machines, dsos[i]);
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
	kernel->dso->load_tried = true;
	kernel->dso->source = ks_strdup(source);
	if (symbols->build_id.len)
		kernel->dso->build_id = symbols->build_id;
}

static const struct ks_symbol *find_in_kernel(struct ks_machines *machines, struct ks_place place,
					      struct ks_name *name)
{
	const struct ks_kernel *kernel = &place.dso->machine->kernel;
	const struct ks_symbol *symbol =
		ks_symtab_find(&kernel->symbols->table, place.address - kernel->shift);

	/* At each boot modules land anew, and not by the kernel's shift. */
	if (!symbol || (kernel->shift && (symbol->module || place.dso->kind == KS_DSO_MODULE)))
		return NULL;
	if (symbol->module && place.dso->kind == KS_DSO_KERNEL) {
		KS_AUTO_FREE char *module =
			ks_format("[%s]", ks_kallsyms_module(kernel->symbols, symbol));

		name->dso = ks_intern_string(&machines->strings, module);
	}
	name->start = kernel->shift;
	return symbol;
}

struct ks_name ks_place_name(struct ks_machines *machines, struct ks_place place)
{
	if (!place.dso)
		return (struct ks_name){ 0 };

	struct ks_dso *unloaded = ks_place_needs_loading(machines, place);

	if (unloaded)
		ks_dsos_load(machines, &unloaded, 1);

	struct ks_dso *holder = symbol_holder(place.dso);
	struct ks_name name = { .dso = place.dso->name };
	const struct ks_symbol *symbol = NULL;

	if (holder->kind == KS_DSO_KERNEL && holder->machine->kernel.symbols)
		symbol = find_in_kernel(machines, place, &name);
	if (!symbol)
		symbol = find_recorded(holder, place.address)
				 ?: ks_symtab_find(&holder->loaded, place.address);
	if (symbol) {
		name.symbol = symbol->name;
		name.start += symbol->start;
		name.size = symbol->size;
	}
	return name;
}
