#include "analysis/profile/symbol_fit.h"

#include "machine/names.h"

/* A few odd addresses prove nothing, however often they were sampled. */
#define MIN_STRAY_PLACES 20

/*
 * On x86-64 nothing but the kernel's image lies here.
 * Elsewhere, modules and BPF may be anywhere.
 */
#define X86_IMAGE_START 0xffffffff80000000
#define X86_IMAGE_BYTES ((uint64_t)1 << 30)

struct evidence {
	uint64_t samples, stray_samples;
	size_t stray_places;
};

static bool in_x86_image(uint64_t address)
{
	return address - X86_IMAGE_START < X86_IMAGE_BYTES;
}

static bool is_untested(const struct ks_kernel *kernel)
{
	return kernel->symbols && kernel->symbols->etext &&
	       (!kernel->described || kernel->inherited);
}

static void weigh(struct evidence *evidence, const struct ks_profile_entry *entry)
{
	const struct ks_kernel *kernel = &entry->place.dso->machine->kernel;
	uint64_t address = entry->place.address;

	if (in_x86_image(kernel->symbols->etext) && !in_x86_image(address))
		return;
	evidence->samples += entry->samples;
	if (ks_symtab_find(&kernel->symbols->table, address - kernel->shift))
		return;
	evidence->stray_samples += entry->samples;
	evidence->stray_places++;
}

static void judge(struct ks_machines *machines, struct ks_machine *machine,
		  const struct evidence *evidence)
{
	uint64_t percent = 100 * evidence->stray_samples / KS_MAX(evidence->samples, 1);

	if (evidence->stray_places >= MIN_STRAY_PLACES &&
	    percent >= (in_x86_image(machine->kernel.symbols->etext) ? 2 : 90))
		ks_machine_refute_symbols(machines, machine, percent);
}

void ks_profile_load_fitting_symbols(const struct ks_profile *profile, bool host, bool guest)
{
	struct ks_machines *machines = ks_profile_session(profile)->machines;
	KS_SCOPED(ks_map) by_machine = { 0 };
	KS_SCOPED(ks_arena) arena = { 0 };

	ks_profile_load_symbols(profile, host, guest);
	KS_VEC_FOR_EACH(machine, &machines->all)
		if (is_untested(&(*machine)->kernel))
			ks_map_put(&by_machine, (uintptr_t)(*machine)->kernel.dso,
				   KS_ARENA_NEW(&arena, struct evidence));
	if (!by_machine.len)
		return;
	KS_VEC_FOR_EACH(entry, ks_profile_entries(profile)) {
		struct evidence *evidence = ks_map_get(&by_machine, (uintptr_t)entry->place.dso);

		if (evidence)
			weigh(evidence, entry);
	}
	KS_VEC_FOR_EACH(machine, &machines->all)
		if (is_untested(&(*machine)->kernel))
			judge(machines, *machine,
			      ks_map_get(&by_machine, (uintptr_t)(*machine)->kernel.dso));
}
