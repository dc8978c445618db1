/* file_symbols.c - finds the symbols of a program, a library, a module, or a JIT's code. */
#include <inttypes.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "machine/names/loaders.h"
#include "program/names/stripped.h"
#include "symbols/jit_map.h"

#define RECORDED_ELSEWHERE                                                                         \
	"it was recorded on another machine, with no build-id; give that machine's files with "    \
	"--symfs"
#define MAX_LIST_BYTES ((size_t)512 << 20)

bool ks_recorded_here(const struct ks_machines *machines)
{
	struct utsname here;

	return !uname(&here) && !ks_text_compare(machines->header->hostname, here.nodename) &&
	       !ks_text_compare(machines->header->os_release, here.release);
}

static void add_root(struct ks_search *search, const char *folder, bool confined)
{
	if (folder)
		search->roots[search->root_count++] = (struct ks_root){ folder, confined };
}

struct ks_search ks_search_for(const struct ks_machines *machines, const struct ks_dso *dso,
			       struct ks_arena *arena)
{
	const struct ks_symbol_options *options = &machines->options;
	struct ks_search search = { .build_id = dso->build_id,
				    .cache = options->buildid_dir,
				    .scan_deadline_ns = machines->scan_deadline_ns,
				    .offline = options->offline };

	if (dso->machine != machines->host) {
		search.indexes[0] = dso->machine->mount_index;
		if (options->guestmount)
			add_root(&search,
				 ks_arena_format(arena, "%s/%d", options->guestmount,
						 dso->machine->pid),
				 true);
		search.indexes[search.root_count] = machines->symfs_index;
		add_root(&search, options->guest_symfs, true);
		return search;
	}
	add_root(&search, options->symfs, false);
	if (!options->symfs || dso->build_id.len)
		add_root(&search, "", false);
	/* A process in a container has files of its own. */
	if (dso->build_id.len && dso->mapper_pid > 0 && ks_recorded_here(machines))
		add_root(&search, ks_arena_format(arena, "/proc/%d/root", dso->mapper_pid), true);
	return search;
}

static void load_jit_map(struct ks_search *search, struct ks_dso *dso)
{
	for (size_t i = 0; !dso->source && i < search->root_count; i++) {
		struct ks_root root = search->roots[i];
		KS_SCOPED(ks_buf) text = { 0 };

		if (ks_root_read(root, dso->path, MAX_LIST_BYTES, &text, NULL))
			continue;
		ks_jit_map_parse(ks_buf_text(&text), &dso->loaded);
		dso->source = ks_format("%s%s", root.folder, dso->path);
	}
}

/* Returns the kernel release in @root's /proc/version: "Linux version 6.12.0 (...". */
static const char *release_in(struct ks_root root, struct ks_arena *arena)
{
	static const char before[] = "Linux version ";
	KS_SCOPED(ks_buf) text = { 0 };

	if (ks_root_read(root, "/proc/version", 4096, &text, NULL) ||
	    !ks_starts_with(ks_buf_text(&text), before))
		return NULL;

	const char *release = ks_buf_text(&text) + strlen(before);

	return ks_arena_copy(arena, release, strcspn(release, " /\r\n"));
}

/* Whether the file "kernel/arch/x86/kvm/kvm-amd.ko.xz" is the module "[kvm_amd]". */
static bool is_module_file(const char *path, const char *name)
{
	for (path = basename(path), name++; *name && *name != ']'; path++, name++)
		if (*name != (*path == '-' ? '_' : *path))
			return false;
	return ks_starts_with(path, ".ko");
}

static const char *find_module_path(struct ks_root root, const char *release, const char *name,
				    struct ks_arena *arena)
{
	KS_AUTO_FREE char *index = ks_format("/lib/modules/%s/modules.dep", release);
	KS_SCOPED(ks_buf) text = { 0 };

	if (ks_root_read(root, index, MAX_LIST_BYTES, &text, NULL))
		return NULL;
	for (char *rest = ks_buf_text(&text), *line; (line = strsep(&rest, "\n"));) {
		const char *path = strsep(&line, ":");

		if (is_module_file(path, name))
			return ks_arena_format(arena, "/lib/modules/%s/%s", release, path);
	}
	return NULL;
}

/* A module that was recorded by its name alone is looked up in its kernel's index. */
static const char *module_path(const struct ks_machines *machines, const struct ks_dso *dso,
			       const struct ks_search *search, struct ks_arena *arena)
{
	const char *release = dso->machine == machines->host ? machines->header->os_release
							     : dso->machine->release;
	const char *path = NULL;

	for (size_t i = 0; !release && dso->machine != machines->host && i < search->root_count;
	     i++)
		release = release_in(search->roots[i], arena);
	for (size_t i = 0; release && !path && i < search->root_count; i++)
		path = find_module_path(search->roots[i], release, dso->name, arena);
	return path;
}

/* The host's module may not be the one in modules.dep, so that needs a build-id or --symfs. */
static bool may_use_index(const struct ks_machines *machines, const struct ks_dso *dso)
{
	return dso->build_id.len || dso->machine != machines->host || machines->options.symfs;
}

static struct ks_elf *own_vdso_if_right(const struct ks_machines *machines,
					const struct ks_dso *dso)
{
	KS_AUTO(ks_elf) vdso = ks_elf_open_own_vdso();

	if (!vdso)
		return NULL;

	struct ks_build_id id = ks_elf_build_id(vdso);
	/* A 32-bit process has a different vdso under the same name. */
	bool is_ours = dso->machine == machines->host && ks_recorded_here(machines) &&
		       dso->code.start > UINT32_MAX;

	return (dso->build_id.len ? ks_build_id_equal(&id, &dso->build_id) : is_ours)
		       ? KS_TAKE(vdso)
		       : NULL;
}

/* A VMM often outlives its files, which an upgrade replaces. Root can still open its mappings. */
static struct ks_elf *open_if_deleted(const struct ks_machines *machines, const struct ks_dso *dso)
{
	if (!machines->is_live || dso->machine != machines->host ||
	    !ks_ends_with(dso->path, " (deleted)"))
		return NULL;

	KS_AUTO_FREE char *path = ks_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64,
					    dso->mapper_pid, dso->code.start, dso->code.end);
	KS_AUTO(ks_elf) elf = NULL;

	if (!dso->build_id.len || ks_elf_open(path, &elf, NULL))
		return NULL;

	struct ks_build_id id = ks_elf_build_id(elf);

	return ks_build_id_equal(&id, &dso->build_id) ? KS_TAKE(elf) : NULL;
}

/* Whether a file with the same path can be taken for the recorded one, with no build-id to tell. */
static bool path_is_enough(const struct ks_machines *machines, const struct ks_dso *dso)
{
	return dso->machine != machines->host || machines->options.symfs ||
	       ks_recorded_here(machines);
}

static bool has_function(struct ks_dso *file, const struct ks_symbol *recorded)
{
	const struct ks_symbol *symbol = ks_symtab_find(&file->loaded, recorded->start);
	struct ks_function function;

	if (symbol && symbol->start == recorded->start &&
	    (symbol->size == recorded->size || !strcmp(symbol->name, recorded->name)))
		return true;
	return ks_stripped_find(file->stripped, recorded->start, &function) &&
	       function.start == recorded->start && function.size == recorded->size;
}

/* With no build-id, the file at a path may be another container's, or another version. */
static void check_against_recorded(struct ks_dso *file)
{
	bool agrees = true;

	KS_VEC_FOR_EACH(symbol, &file->recorded.symbols)
		agrees &= ks_ends_with(symbol->name, "@plt") || has_function(file, symbol);
	KS_VEC_FOR_EACH(symbol, &file->unnamed.symbols)
		agrees &= has_function(file, symbol);
	if (agrees)
		return;
	file->doubt = ks_format(
		"%s is not the file that was recorded (its functions lie elsewhere)", file->source);
	file->doubt_matters = true;
	free(KS_TAKE(file->source));
	ks_symtab_fini(&file->loaded);
	ks_stripped_free(KS_TAKE(file->stripped));
}

/* The search has checked a build-id. This returns why a file with none to check may be wrong. */
static const char *reason_to_distrust(const struct ks_machines *machines, const struct ks_dso *dso,
				      const struct ks_elf *file)
{
	if (dso->build_id.len)
		return NULL;
	if (!path_is_enough(machines, dso))
		return RECORDED_ELSEWHERE;
	if (dso->machine == machines->host && !machines->options.symfs &&
	    ks_changed_since_recording(machines, dso, ks_elf_name(file)))
		return "it has changed since the recording, which has no build-id for it; if its "
		       "code is the same, give --symfs /";
	return NULL;
}

static void take_files(const struct ks_machines *machines, struct ks_dso *dso,
		       const struct ks_found *found)
{
	const struct ks_elf *best = found->debug ?: found->image;
	const char *why_not = reason_to_distrust(machines, dso, found->image ?: best);

	if (why_not) {
		dso->doubt = ks_strdup(why_not);
		dso->doubt_matters = path_is_enough(machines, dso);
		return;
	}
	if (!dso->build_id.len && !dso->number)
		dso->build_id = ks_elf_build_id(best);
	dso->source = ks_strdup(ks_elf_name(best));
	ks_elf_read_symbols(found->image, found->debug, &dso->loaded);
	if (dso->machine != machines->host && dso->kind == KS_DSO_FILE && found->image)
		dso->stripped = ks_stripped_read(found->image);
	if (dso->number && !dso->build_id.len)
		check_against_recorded(dso);
}

/* Reads /proc/kallsyms for a module that the host loaded after its kernel's symbols were read. */
static void load_running_module(struct ks_dso *dso)
{
	KS_SCOPED(ks_kernel_file) file = { 0 };
	KS_AUTO_FREE char *name =
		ks_format("%.*s", (int)strcspn(dso->name + 1, "]"), dso->name + 1);

	ks_kernel_file_read(&file, "/proc/kallsyms");
	if (!file.symbols)
		return;
	KS_VEC_FOR_EACH(symbol, &file.symbols->table.symbols) {
		struct ks_symbol own = *symbol;

		if (own.start < dso->code.start || own.start >= dso->code.end ||
		    ks_text_compare(ks_kallsyms_module(file.symbols, symbol), name))
			continue;
		own.start -= dso->code.start;
		own.name = ks_arena_copy(&dso->loaded.names, own.name, strlen(own.name));
		ks_symtab_add(&dso->loaded, own);
	}
	dso->source = KS_TAKE(file.path);
}

/* Returns the path at which `perf archive` has left this recording's files, or NULL. */
static char *unused_archive(const struct ks_machines *machines)
{
	if (!machines->recording_path || machines->options.buildid_dir)
		return NULL;

	KS_AUTO_FREE char *path = ks_format("%s.tar.bz2", machines->recording_path);

	return ks_access(path, R_OK) ? NULL : KS_TAKE(path);
}

static void explain_miss(const struct ks_machines *machines, struct ks_dso *dso,
			 const struct ks_search *search, const struct ks_found *found)
{
	KS_AUTO_FREE char *archive = dso->build_id.len ? unused_archive(machines) : NULL;

	dso->doubt_matters = archive || found->unscanned || found->miss.code == -ESTALE;
	if (archive)
		dso->doubt = ks_format("perf's archive may have it; " KS_ARCHIVE_ADVICE, archive);
	else if (found->unscanned)
		dso->doubt =
			ks_format("%s is too large, deep or slow to search to its end; put the "
				  "file at %s%s",
				  found->unscanned, found->unscanned, dso->path);
	else if (found->miss.code == -ENOENT && search->indexes[0] && dso->build_id.len)
		dso->doubt = ks_format("%s, and no file under %s has its build-id", found->miss.msg,
				       search->roots[0].folder);
	else if (found->miss.code)
		dso->doubt = ks_strdup(found->miss.msg);
	/* The guest's own copy has been read, so the same file again may well add nothing. */
	else if (search->path && dso->number)
		dso->doubt = ks_strdup("it is stripped, or was not all in the guest's page cache; "
				       "give it or its debug file with --guest-symfs or "
				       "--guestmount, or set DEBUGINFOD_URLS for the report");
	else if (search->path)
		dso->doubt = ks_strdup("give the guest's files with --guest-symfs or --guestmount");
}

void ks_load_file_symbols(const struct ks_machines *machines, struct ks_dso *dso)
{
	KS_SCOPED(ks_arena) arena = { 0 };
	KS_SCOPED(ks_found) found = { 0 };
	struct ks_search search = ks_search_for(machines, dso, &arena);

	/* A guest's file is searched for again once its build-id is known. */
	free(KS_TAKE(dso->doubt));
	dso->doubt_matters = false;
	if (dso->kind == KS_DSO_ANONYMOUS) {
		if (!ks_starts_with(dso->path, KS_JIT_MAP_PREFIX))
			return;
		if (path_is_enough(machines, dso))
			load_jit_map(&search, dso);
		else
			dso->doubt = ks_strdup(RECORDED_ELSEWHERE);
		return;
	}
	if (machines->is_live && dso->machine == machines->host && dso->loaded_ns) {
		load_running_module(dso);
		return;
	}
	if (*dso->path == '/')
		search.path = dso->path;
	else if (dso->kind == KS_DSO_MODULE && may_use_index(machines, dso))
		search.path = module_path(machines, dso, &search, &arena);
	else if (!strcmp(dso->path, "[vdso]"))
		found.image = own_vdso_if_right(machines, dso);

	found.image = found.image ?: open_if_deleted(machines, dso);
	ks_search_files(&search, &found);
	dso->awaits_scan = found.awaits_scan;
	if (found.awaits_scan)
		return;
	if (found.image || found.debug)
		take_files(machines, dso, &found);
	else
		explain_miss(machines, dso, &search, &found);
}

/* perf lists each file of one path with its build-id, but not which mappings were of which. */
static bool has_namesake(const struct ks_machines *machines, const struct ks_dso *dso)
{
	if (dso->machine != machines->host || !dso->inode.number || !dso->build_id.len)
		return false;
	KS_VEC_FOR_EACH(other, &machines->header->file_ids)
		if (other->machine_pid == KS_HOST_PID && !strcmp(other->path, dso->path) &&
		    !ks_build_id_equal(&other->build_id, &dso->build_id))
			return true;
	return false;
}

struct ks_elf *ks_open_program(struct ks_machines *machines, struct ks_dso *dso)
{
	KS_SCOPED(ks_arena) arena = { 0 };
	KS_SCOPED(ks_found) found = { 0 };
	struct ks_search search = ks_search_for(machines, dso, &arena);
	const char *why_not;

	if (*dso->path == '/')
		search.path = dso->path;
	else if (!strcmp(dso->path, "[vdso]"))
		found.image = own_vdso_if_right(machines, dso);
	found.image = found.image ?: open_if_deleted(machines, dso);
	ks_search_image(&search, &found);
	if (!found.image)
		why_not = found.miss.code ? found.miss.msg : "its file was not found";
	else if (has_namesake(machines, dso))
		why_not = "several files had its path; record with --buildid-mmap";
	else
		why_not = reason_to_distrust(machines, dso, found.image);
	if (!why_not)
		return KS_TAKE(found.image);
	ks_warn(machines->notes, "stacks are cut at %s: %s", dso->name, why_not);
	return NULL;
}
