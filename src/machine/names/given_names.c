#include "machine/names/given_names.h"

#include "machine/names/candidates.h"

void ks_given_names_set_verdict(struct ks_machines *machines, struct ks_kernel *kernel,
				const char *path, enum ks_verdict verdict)
{
	kernel->given.path = ks_pool_string(&machines->strings, path);
	kernel->given.verdict = verdict;
	kernel->given.is_noted = false;
	if (verdict != KS_REFUTED)
		return;
	kernel->given.withdrawals++;
	ks_symtab_fini(&kernel->dso->given);
	KS_VEC_FOR_EACH(load, &kernel->loads)
		ks_symtab_fini(&(*load)->given);
}

static const struct ks_symbol *find_in(struct ks_dso *dso, uint64_t address)
{
	return dso ? ks_symtab_find(ks_symtab_settled(&dso->given), address) : NULL;
}

static void note_doubt(struct ks_machines *machines, struct ks_machine *machine,
		       const struct ks_kernel *at_end)
{
	if (machine->kernel.given.is_noted)
		return;
	machine->kernel.given.is_noted = true;

	bool is_host = machine == machines->host;
	KS_AUTO_FREE char *kernel = ks_dso_describe(machines, machine->kernel.dso);

	if (at_end->given.verdict == KS_REFUTED)
		ks_warn(machines->notes,
			"names are missing for %s: the recorder was given %s, which is from "
			"another kernel or boot; name the right file with %s",
			kernel, at_end->given.path, is_host ? "--kallsyms" : "--guestkallsyms");
	else
		ks_warn(machines->notes,
			"unchecked names for %s: the recorder took them from %s, and could not "
			"check that it matches this boot",
			kernel, at_end->given.path);
}

const struct ks_symbol *ks_given_names_find(struct ks_machines *machines, struct ks_dso *dso,
					    uint64_t address, bool only_if_proved)
{
	struct ks_kernel *kernel = &dso->machine->kernel;

	if (!kernel->given.path)
		return NULL;
	if (machines->look_ahead)
		machines->look_ahead(machines->look_ahead_context, false);

	struct ks_kernel *at_end = &ks_machine_at_the_end(machines, dso->machine)->kernel;
	bool is_proved = at_end->given.verdict == KS_PROVED;
	const struct ks_symbol *symbol = NULL;

	if (only_if_proved && !is_proved)
		return NULL;
	if (dso != kernel->dso && kernel->given.withdrawals == at_end->given.withdrawals)
		symbol = find_in(dso, address) ?: find_in(dso->first_alike, address);
	/* A module's names may precede the module list, and are then stored with the kernel. */
	if (!symbol && !dso->loaded_ns)
		symbol = find_in(at_end->dso, address);
	if (!is_proved && (symbol || at_end->given.verdict == KS_REFUTED))
		note_doubt(machines, dso->machine, at_end);
	return symbol;
}
