/* kernel_symbols.c - finds a kernel's symbols, and checks that they are this kernel's. */
#include <unistd.h>

#include "base/text.h"
#include "machine/loaders.h"
#include "machine/names.h"

/* A longer mapping ends at the first module or at the top of memory, and tells nothing. */
#define MAX_KERNEL_BYTES ((uint64_t)256 << 20)
#define MAX_MODULES 8192
/* Newer x86 kernels pad their text to this, so that different builds agree in its size. */
#define TEXT_PADDING ((uint64_t)2 << 20)

enum verdict { UNKNOWN, SAME, DIFFERENT };

static bool is_host(const struct ks_machines *machines, const struct ks_kernel *kernel)
{
	return kernel == &machines->host->kernel;
}

bool ks_kernel_symbols_given(const struct ks_machines *machines, const struct ks_machine *machine)
{
	const struct ks_symbol_options *options = &machines->options;

	if (machine == machines->host)
		return options->kallsyms || options->vmlinux;
	return options->guestmount || options->guestkallsyms || options->guestvmlinux;
}

static uint64_t anchor_in(const struct ks_kernel *kernel, const struct ks_kallsyms *syms)
{
	return ks_text_compare(kernel->anchor, "_stext") ? syms->text : syms->stext;
}

/* KASLR keeps an x86-64 kernel within the top 2 GiB, and an arm64 one below that. */
static bool lies_elsewhere(uint64_t a, uint64_t b)
{
	const uint64_t top = (uint64_t)INT32_MIN;

	return (a >= top) != (b >= top) || (a > UINT32_MAX) != (b > UINT32_MAX);
}

/* perf's mapping runs from the anchor to _etext, or in later releases to _edata. */
static enum verdict compare_sizes(const struct ks_kernel *kernel, const struct ks_kallsyms *syms)
{
	uint64_t size = kernel->end - kernel->anchor_address, anchor = anchor_in(kernel, syms);

	if (!anchor || !syms->etext || !size || size > MAX_KERNEL_BYTES)
		return UNKNOWN;
	if (size == syms->etext - anchor || size == syms->edata - anchor)
		return size % TEXT_PADDING ? SAME : UNKNOWN;
	return ks_maps_find(&kernel->modules, kernel->end) ? UNKNOWN : DIFFERENT;
}

/* perf 7 can write the host's build-id into a guest's mapping, so that one proves nothing. */
static bool has_own_id(const struct ks_machines *machines, const struct ks_kernel *kernel)
{
	return kernel->dso->build_id.len &&
	       (is_host(machines, kernel) ||
		!ks_build_id_equal(&kernel->dso->build_id, &machines->host->kernel.dso->build_id));
}

static enum verdict compare_ids(const struct ks_machines *machines, const struct ks_kernel *kernel,
				const struct ks_build_id *found)
{
	if (!has_own_id(machines, kernel) || !found->len)
		return UNKNOWN;
	return ks_build_id_equal(&kernel->dso->build_id, found) ? SAME : DIFFERENT;
}

/* Of several files that fail, the first is the one to tell of. It takes over @why. */
static bool refuse(struct ks_kernel *kernel, char *why)
{
	if (kernel->dso->doubt)
		free(why);
	else
		kernel->dso->doubt = why;
	return false;
}

static char *doubt_about(const struct ks_kernel *kernel, const char *path, bool anchored,
			 enum verdict verdict)
{
	if (kernel->symbols->as_linked && !anchored)
		return ks_format("the recording does not say where the kernel was loaded, so %s "
				 "fits only a boot with nokaslr; give a copy of /proc/kallsyms",
				 path);
	if (anchored && !kernel->symbols->etext)
		return ks_format("%s has no _etext, so it seems cut short; copy it again", path);
	if (kernel->shift && verdict == UNKNOWN)
		return ks_format("%s is not from this boot, and nothing in the recording shows "
				 "that it is the same kernel",
				 path);
	return NULL;
}

/* Gives @syms to the kernel, unless they are shown to be another's. */
static bool use_if_right(const struct ks_machines *machines, struct ks_kernel *kernel,
			 const struct ks_kallsyms *syms, const char *path, bool trust_description)
{
	uint64_t anchor = anchor_in(kernel, syms);
	bool anchored = trust_description && kernel->described && kernel->anchor_address && anchor;
	enum verdict by_id = compare_ids(machines, kernel, &syms->build_id);
	enum verdict verdict = by_id ?: anchored ? compare_sizes(kernel, syms) : UNKNOWN;
	const char *difference = NULL;

	if (verdict == DIFFERENT)
		difference = by_id ? "build-id" : "text size";
	else if (verdict == UNKNOWN && anchored && lies_elsewhere(anchor, kernel->anchor_address))
		difference = "address range";
	if (difference)
		return refuse(kernel, ks_format("%s is from another kernel (its %s differs), so it "
						"is not used; give the "
						"symbols of the kernel that was recorded",
						path, difference));
	kernel->symbols = syms;
	kernel->shift = anchored ? kernel->anchor_address - anchor : 0;
	kernel->dso->source = ks_strdup(path);
	free(kernel->dso->doubt);
	kernel->dso->doubt = doubt_about(kernel, path, anchored, verdict);
	return true;
}

/* For a file that is this kernel's alone. It ends @file. */
static bool use_own(const struct ks_machines *machines, struct ks_kernel *kernel,
		    struct ks_kernel_file *file)
{
	bool used = file->symbols ? use_if_right(machines, kernel, file->symbols, file->path,
						 !kernel->inherited || file->symbols->as_linked)
				  : refuse(kernel, ks_strdup(file->err.msg));

	if (used)
		kernel->own_symbols = KS_TAKE(file->symbols);
	/* Modules lie elsewhere at each boot. */
	if (used && !kernel->shift)
		kernel->module_list = KS_TAKE(file->modules);
	ks_kernel_file_fini(file);
	return used;
}

static bool use_root(const struct ks_machines *machines, struct ks_kernel *kernel,
		     struct ks_root root)
{
	struct ks_kernel_file file = { 0 };

	ks_kernel_file_read_root(&file, root);
	return use_own(machines, kernel, &file);
}

/* A copy of /proc/kallsyms comes first, since an image knows no modules. */
static bool use_given(const struct ks_machines *machines, struct ks_kernel *kernel,
		      const struct ks_given_files *given)
{
	const struct ks_kernel_file *files = given->files,
				    *end = files + KS_ARRAY_LEN(given->files);

	for (int as_linked = 0; as_linked < 2; as_linked++)
		for (const struct ks_kernel_file *file = files; file < end; file++)
			if (file->symbols && file->symbols->as_linked == as_linked &&
			    use_if_right(machines, kernel, file->symbols, file->path, true))
				return true;
	/* A list of modules is at fault only if nothing else is. */
	for (int is_list = 0; is_list < 2; is_list++)
		for (const struct ks_kernel_file *file = files; file < end; file++)
			if (file->path && !file->symbols && !!file->modules == is_list)
				refuse(kernel, ks_strdup(file->err.msg));
	return false;
}

static bool use_image(const struct ks_machines *machines, struct ks_kernel *kernel,
		      const struct ks_search *search)
{
	KS_SCOPED(ks_found) found = { 0 };
	struct ks_kernel_file file = { 0 };

	ks_search_files(search, &found);

	const struct ks_elf *elf = found.debug ?: found.image;

	if (!elf || ks_elf_read_kernel(elf, &file.symbols, NULL))
		return false;
	file.path = ks_strdup(ks_elf_name(elf));
	return use_own(machines, kernel, &file);
}

/* Whether they are of one kernel, wherever each was loaded. */
static bool same_layout(const struct ks_kallsyms *a, const struct ks_kallsyms *b)
{
	const uint64_t size = a->etext - a->stext, probes = 64;

	if (size != b->etext - b->stext)
		return false;
	for (uint64_t i = 0; i < probes; i++) {
		const struct ks_symbol *x = ks_symtab_find(&a->table, a->stext + size / probes * i),
				       *y = ks_symtab_find(&b->table, b->stext + size / probes * i);

		if (ks_text_compare(x ? x->name : NULL, y ? y->name : NULL))
			return false;
	}
	return true;
}

/*
 * When perf reads another machine's recording, it files the kallsyms of this one under the recorded
 * build-id. So the place of a file in the cache proves nothing, and one that fails is passed over.
 */
static bool use_cached(const struct ks_machines *machines, struct ks_kernel *kernel,
		       const struct ks_search *search)
{
	KS_AUTO_FREE char *path = ks_search_cache_path(search, "kallsyms");
	KS_SCOPED(ks_kernel_file) cached = { 0 };
	KS_SCOPED(ks_kernel_file) running = { 0 };

	if (!path)
		return false;
	ks_kernel_file_read(&cached, path);
	if (!cached.symbols || compare_sizes(kernel, cached.symbols) == DIFFERENT)
		return false;
	ks_kernel_file_read_root(&running, (struct ks_root){ .folder = "" });
	if (running.symbols && same_layout(running.symbols, cached.symbols))
		return false;
	return use_own(machines, kernel, &cached);
}

/* perf's cache, then where distributions and kernel builds leave a vmlinux. */
static bool use_by_build_id(const struct ks_machines *machines, struct ks_kernel *kernel)
{
	static const char *const places[][2] = { { "/boot/vmlinux-", "" },
						 { "/lib/modules/", "/vmlinux" },
						 { "/lib/modules/", "/build/vmlinux" } };
	KS_SCOPED(ks_arena) arena = { 0 };
	struct ks_search search = ks_search_for(machines, kernel->dso, &arena), local = search;
	const char *release = is_host(machines, kernel) ? machines->header->os_release : NULL;

	/* Without the anchor nothing relates an image or another boot to the samples. */
	if (!has_own_id(machines, kernel) || !kernel->anchor_address)
		return false;
	/* Under a guest's id, too, perf caches the kallsyms of the host. */
	if (is_host(machines, kernel) && use_cached(machines, kernel, &search))
		return true;
	if (machines->options.ignore_vmlinux)
		return false;
	local.offline = true;
	for (size_t i = 0; release && i < KS_ARRAY_LEN(places); i++) {
		local.path = ks_arena_format(&arena, "%s%s%s", places[i][0], release, places[i][1]);
		if (use_image(machines, kernel, &local))
			return true;
	}
	return use_image(machines, kernel, &search);
}

/* `perf record --kcore` keeps a copy of kallsyms in its folder, and `perf inject` a guest's. */
static bool use_kept_copy(const struct ks_machines *machines, struct ks_machine *machine)
{
	KS_AUTO_FREE char *path = machine == machines->host
					  ? ks_strdup("/kcore_dir/kallsyms")
					  : ks_format("/kcore_dir__%d/kallsyms", machine->pid);
	struct ks_kernel_file file = { 0 };

	if (!machines->folder)
		return false;
	ks_kernel_file_read_in(&file, (struct ks_root){ machines->folder, true }, path);
	if (file.err.code != -ENOENT)
		return use_own(machines, &machine->kernel, &file);
	ks_kernel_file_fini(&file);
	return false;
}

static void load_host(struct ks_machines *machines, struct ks_kernel *kernel)
{
	const struct ks_root own = { .folder = "" };
	struct ks_build_id running = ks_kernel_build_id(own);
	enum verdict verdict = compare_ids(machines, kernel, &running);
	bool runs_here = verdict == SAME || (verdict == UNKNOWN && ks_recorded_here(machines));

	if (ks_kernel_symbols_given(machines, machines->host))
		use_given(machines, kernel, ks_machines_given_files(machines, true));
	else if (!use_kept_copy(machines, machines->host) &&
		 !(runs_here && use_root(machines, kernel, own)) &&
		 !use_by_build_id(machines, kernel))
		refuse(kernel, ks_strdup("it is not the kernel that runs here; give a copy of its "
					 "/proc/kallsyms with --kallsyms"));
}

static bool use_mount(const struct ks_machines *machines, struct ks_machine *vm)
{
	const struct ks_symbol_options *options = &machines->options;

	if (!options->guestmount)
		return false;

	KS_AUTO_FREE char *folder = ks_format("%s/%d", options->guestmount, vm->pid);

	if ((options->guestkallsyms || options->guestvmlinux) && access(folder, F_OK))
		return false;
	return use_root(machines, &vm->kernel, (struct ks_root){ folder, true });
}

static void load_guest(const struct ks_machines *machines, struct ks_machine *vm)
{
	struct ks_kernel *kernel = &vm->kernel;

	if (use_mount(machines, vm) || use_given(machines, kernel, &machines->guest_files))
		return;
	/* A file that the user named and that is wrong must be told of. */
	if (!kernel->dso->doubt && !use_kept_copy(machines, vm) &&
	    !use_by_build_id(machines, kernel))
		refuse(kernel, ks_format("%s; name a copy of its /proc/kallsyms with "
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

const struct ks_given_files *ks_machines_given_files(struct ks_machines *machines, bool of_host)
{
	const struct ks_symbol_options *options = &machines->options;
	struct ks_given_files *given = of_host ? &machines->host_files : &machines->guest_files;
	const char *const paths[] = {
		of_host ? options->kallsyms : options->guestkallsyms,
		of_host ? options->vmlinux : options->guestvmlinux,
		of_host ? NULL : options->guestmodules,
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(paths); i++)
		if (paths[i] && !given->files[i].path)
			ks_kernel_file_read(&given->files[i], paths[i]);
	return given;
}

void ks_prepare_kernel_symbols(struct ks_machines *machines, const struct ks_machine *machine)
{
	/* Guests share theirs. The host's are read beside the rest, by its loader. */
	if (machine != machines->host)
		ks_machines_given_files(machines, false);
}

/* The list that goes with the kernel's symbols, for the caller to cut up and free; or NULL. */
static char *take_module_list(const struct ks_machines *machines, struct ks_kernel *kernel)
{
	const struct ks_given_files *given = &machines->guest_files;

	if (kernel->own_symbols || is_host(machines, kernel))
		return KS_TAKE(kernel->module_list);
	if (kernel->symbols && kernel->shift && !kernel->symbols->as_linked)
		return NULL;
	for (size_t i = 0; i < KS_ARRAY_LEN(given->files); i++)
		if (given->files[i].modules)
			return ks_strdup(given->files[i].modules);
	return NULL;
}

/* One good file among those that were named must not hide that another is of no use. */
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
		note_useless_files(machines->notes, is_host(machines, kernel)
							    ? &machines->host_files
							    : &machines->guest_files);
	/* What the recording says of modules stands. */
	KS_VEC_FOR_EACH(mapping, &kernel->modules)
		if (mapping->dso->kind == KS_DSO_MODULE)
			return;
	for (char *rest = list;
	     kernel->modules.len < MAX_MODULES && ks_modules_next(&rest, &module);) {
		KS_AUTO_FREE char *name = ks_format("[%s]", module.name);

		ks_kernel_add_module(kernel,
				     ks_machine_dso(machines, machine, KS_DSO_MODULE, name, NULL),
				     module.start, module.start + module.size, true);
	}
}
