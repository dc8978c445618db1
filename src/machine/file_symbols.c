/* file_symbols.c - finds the symbols of a program or library. */
#include "machine/loaders.h"
#include "symbols/elf.h"

void ks_load_file_symbols(const struct ks_machines *machines, struct ks_dso *dso)
{
	KS_AUTO(ks_elf) elf = NULL;
	struct ks_error err;

	if (dso->machine != machines->host || *dso->path != '/')
		return;
	if (!dso->build_id.len && !ks_recorded_here(machines)) {
		dso->doubt = ks_strdup("it was recorded on another machine, with no build-id");
		return;
	}
	if (ks_elf_open(dso->path, &elf, &err)) {
		dso->doubt = ks_strdup(err.msg);
		return;
	}

	struct ks_build_id found = ks_elf_build_id(elf);

	if (dso->build_id.len && !ks_build_id_equal(&dso->build_id, &found)) {
		dso->doubt = ks_format(
			"%s is not the file that was recorded (its build-id differs)", dso->path);
		return;
	}
	dso->build_id = found;
	dso->source = ks_strdup(dso->path);
	ks_elf_read_symbols(elf, &dso->loaded);
}
