/* kernel_symbols.c - the places where a kernel's symbols are looked for, in their order. */
#include <unistd.h>

#include "base/file.h"
#include "machine/model/modules.h"
#include "machine/names/candidates.h"
#include "machine/names/loaders.h"

#define MAX_MODULES 8192

/* Tries a file that no other kernel shares, and frees @file. */
static bool use_own(struct ks_machines *machines, struct ks_machine *machine,
		    struct ks_kernel_file *file, enum ks_file_origin origin)
{
	struct ks_kernel *kernel = &machine->kernel;
	bool used = file->symbols ? ks_machine_try_symbols(machines, machine, file->symbols,
							   file->path, origin)
				  : ks_kernel_reject(kernel, ks_strdup(file->err.msg));

	if (used)
		kernel->own_symbols = KS_TAKE(file->symbols);
	/* Modules move at each boot, so the list is valid only for an unshifted table. */
	if (used && !kernel->shift)
		kernel->module_list = KS_TAKE(file->modules);
	ks_kernel_file_fini(file);
	return used;
}

static bool use_root(struct ks_machines *machines, struct ks_machine *machine, struct ks_root root,
		     enum ks_file_origin origin)
{
	struct ks_kernel_file file = { 0 };

	ks_kernel_file_read_root(&file, root);
	return use_own(machines, machine, &file, origin);
}

/* A copy of /proc/kallsyms comes first, since an image knows no modules. */
static bool use_given(struct ks_machines *machines, struct ks_machine *machine,
		      const struct ks_given_files *given)
{
	const struct ks_kernel_file *files = given->files,
				    *end = files + KS_ARRAY_LEN(given->files);

	for (int as_linked = 0; as_linked < 2; as_linked++)
		for (const struct ks_kernel_file *file = files; file < end; file++)
			if (file->symbols && file->symbols->as_linked == as_linked &&
			    ks_machine_try_symbols(machines, machine, file->symbols, file->path,
						   KS_FILE_GIVEN))
				return true;
	/* A module list is blamed for having no symbols only if no other file failed. */
	for (int is_list = 0; is_list < 2; is_list++)
		for (const struct ks_kernel_file *file = files; file < end; file++)
			if (file->path && !file->symbols && !!file->modules == is_list)
				ks_kernel_reject(&machine->kernel, ks_strdup(file->err.msg));
	return false;
}

static bool use_image(struct ks_machines *machines, struct ks_machine *machine,
		      const struct ks_search *search)
{
	KS_SCOPED(ks_found) found = { 0 };
	struct ks_kernel_file file = { 0 };

	ks_search_files(search, &found);

	const struct ks_elf *elf = found.debug ?: found.image;

	if (!elf || ks_elf_read_kernel(elf, &file.symbols, NULL))
		return false;
	file.path = ks_strdup(ks_elf_name(elf));
	return use_own(machines, machine, &file, KS_FILE_FOUND);
}

/*
 * On another machine's recording, `perf inject -b` (6.1) caches this machine's kallsyms under the
 * recorded build-id. So the cache proves nothing, and a file that fails is skipped silently.
 */
static bool use_cached(struct ks_machines *machines, const struct ks_search *search)
{
	KS_AUTO_FREE char *path = ks_search_cache_path(search, "kallsyms");
	KS_SCOPED(ks_kernel_file) cached = { 0 };
	KS_SCOPED(ks_kernel_file) running = { 0 };

	if (!path)
		return false;
	ks_kernel_file_read(&cached, path);
	if (!cached.symbols)
		return false;
	ks_kernel_file_read_root(&running, (struct ks_root){ .folder = "" });
	if (running.symbols && ks_kallsyms_same_layout(running.symbols, cached.symbols))
		return false;
	if (use_own(machines, machines->host, &cached, KS_FILE_FOUND))
		return true;
	free(KS_TAKE(machines->host->kernel.dso->doubt));
	return false;
}

/* Tries perf's cache, and then the places where distributions and kernel builds put a vmlinux. */
static bool use_by_build_id(struct ks_machines *machines, struct ks_machine *machine)
{
	struct ks_kernel *kernel = &machine->kernel;
	static const char *const places[][2] = { { "/boot/vmlinux-", "" },
						 { "/lib/modules/", "/vmlinux" },
						 { "/lib/modules/", "/build/vmlinux" } };
	KS_SCOPED(ks_arena) arena = { 0 };
	struct ks_search search = ks_search_for(machines, kernel->dso, &arena), local = search;
	const char *release = machine == machines->host ? machines->header->os_release : NULL;

	/* Without the anchor nothing relates an image or another boot to the samples. */
	if (!ks_kernel_has_own_id(machines, kernel) || !kernel->anchor_address)
		return false;
	/*
	 * perf caches the host's kallsyms under a guest's build-id too, so guests skip the cache.
	 */
	if (machine == machines->host && use_cached(machines, &search))
		return true;
	if (machines->options.ignore_vmlinux)
		return false;
	local.offline = true;
	for (size_t i = 0; release && i < KS_ARRAY_LEN(places); i++) {
		local.path = ks_arena_format(&arena, "%s%s%s", places[i][0], release, places[i][1]);
		if (use_image(machines, machine, &local))
			return true;
	}
	return use_image(machines, machine, &search);
}

/* `perf record --kcore` keeps a copy of kallsyms in its folder, and `perf inject` a guest's. */
static bool use_kept_copy(struct ks_machines *machines, struct ks_machine *machine)
{
	KS_AUTO_FREE char *path = machine == machines->host
					  ? ks_strdup("/kcore_dir/kallsyms")
					  : ks_format("/kcore_dir__%d/kallsyms", machine->pid);
	struct ks_kernel_file file = { 0 };

	if (!machines->folder)
		return false;
	ks_kernel_file_read_in(&file, (struct ks_root){ machines->folder, true }, path);
	if (file.err.code != -ENOENT)
		return use_own(machines, machine, &file, KS_FILE_KEPT);
	ks_kernel_file_fini(&file);
	return false;
}

static void load_host(struct ks_machines *machines, struct ks_kernel *kernel)
{
	const struct ks_root own = { .folder = "" };
	struct ks_build_id running = ks_kernel_build_id(own);
	bool runs_here = running.len && kernel->dso->build_id.len
				 ? ks_build_id_equal(&running, &kernel->dso->build_id)
				 : ks_recorded_here(machines);

	if (ks_kernel_symbols_given(machines, machines->host))
		use_given(machines, machines->host, ks_machines_given_files(machines, true));
	else if (!use_kept_copy(machines, machines->host) &&
		 !(runs_here && use_root(machines, machines->host, own, KS_FILE_FOUND)) &&
		 !use_by_build_id(machines, machines->host))
		ks_kernel_reject(
			kernel, ks_strdup("it is not the kernel that runs here; give a copy of its "
					  "/proc/kallsyms with --kallsyms"));
}

static bool use_mount(struct ks_machines *machines, struct ks_machine *vm)
{
	const struct ks_symbol_options *options = &machines->options;

	if (!options->guestmount)
		return false;

	KS_AUTO_FREE char *folder = ks_format("%s/%d", options->guestmount, vm->pid);

	if ((options->guestkallsyms || options->guestvmlinux) && ks_access(folder, F_OK))
		return false;
	return use_root(machines, vm, (struct ks_root){ folder, true }, KS_FILE_OF_MACHINE);
}

static void load_guest(struct ks_machines *machines, struct ks_machine *vm)
{
	struct ks_kernel *kernel = &vm->kernel;

	if (use_mount(machines, vm) || use_given(machines, vm, &machines->guest_files))
		return;
	/* If a file that the user named was rejected, report that and do not look further. */
	if (!kernel->dso->doubt && !use_kept_copy(machines, vm) && !use_by_build_id(machines, vm))
		ks_kernel_reject(kernel, ks_format("%s; name a copy of its /proc/kallsyms with "
						   "--guestkallsyms or --guestmount",
						   vm->obstacle ?: "no symbols were given"));
}

void ks_load_kernel_symbols(struct ks_machines *machines, struct ks_machine *machine)
{
	if (machine == machines->host)
		load_host(machines, &machine->kernel);
	else
		load_guest(machines, machine);
}

/* Returns the module list that goes with the kernel's symbols, or NULL. The caller frees it. */
static char *take_module_list(const struct ks_machines *machines, struct ks_kernel *kernel)
{
	const struct ks_given_files *given = &machines->guest_files;

	if (kernel->own_symbols || kernel == &machines->host->kernel)
		return KS_TAKE(kernel->module_list);
	/* A given list is from the same boot as the given symbols, unless those are an image's. */
	if (kernel->symbols ? kernel->shift && !kernel->symbols->as_linked
			    : given->files[0].symbols || given->files[1].symbols)
		return NULL;
	for (size_t i = 0; i < KS_ARRAY_LEN(given->files); i++)
		if (given->files[i].modules)
			return ks_strdup(given->files[i].modules);
	return NULL;
}

/* Warns of each given file that is useless, even though another one gave symbols. */
static void note_useless_files(struct ks_notes *notes, const struct ks_given_files *given)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(given->files); i++) {
		const struct ks_kernel_file *file = &given->files[i];

		if (file->path && !file->symbols && !file->modules)
			ks_notes_add(notes,
				     file->err.code == -ENODATA ? KS_NOTE_DETAIL : KS_NOTE_WARNING,
				     "%s", file->err.msg);
	}
}

void ks_finish_kernel_symbols(struct ks_machines *machines, struct ks_machine *machine)
{
	struct ks_kernel *kernel = &machine->kernel;
	KS_AUTO_FREE char *list = take_module_list(machines, kernel);
	struct ks_module module;

	if (kernel->symbols)
		note_useless_files(machines->notes, machine == machines->host
							    ? &machines->host_files
							    : &machines->guest_files);
	/* Modules that the recording describes take precedence over the list. */
	KS_MAPS_FOR_EACH(mapping, &kernel->modules)
		if (mapping->dso->kind == KS_DSO_MODULE)
			return;
	for (char *rest = list;
	     kernel->modules.count < MAX_MODULES && ks_modules_next(&rest, &module);) {
		KS_AUTO_FREE char *name = ks_format("[%s]", module.name);

		ks_machine_load_module(machines, machine,
				       (struct ks_module_load){ name, NULL, module.start,
								module.start + module.size, 0 });
	}
}
