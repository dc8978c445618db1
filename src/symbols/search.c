#include "symbols/search.h"

#include "base/text.h"
#include "symbols/debuginfod.h"

#define DEBUG_FOLDER "/usr/lib/debug"

static const struct ks_root this_machine = { .folder = "" };

/* What a file must match: the build-id, or else the CRC. With neither, any file is accepted. */
struct proof {
	struct ks_build_id build_id;
	const uint32_t *crc;
};

void ks_found_fini(struct ks_found *found)
{
	ks_elf_free(found->image);
	ks_elf_free(found->debug);
}

static struct ks_elf *open_proven(struct ks_root root, const char *path, const struct proof *proof,
				  struct ks_error *err)
{
	KS_AUTO(ks_elf) elf = NULL;

	if (!path || ks_elf_open_in(root, path, &elf, err))
		return NULL;

	struct ks_build_id id = ks_elf_build_id(elf);

	if (proof->build_id.len ? ks_build_id_equal(&id, &proof->build_id)
				: !proof->crc || *proof->crc == ks_elf_crc(elf))
		return KS_TAKE(elf);
	ks_error_set(err, -ESTALE, KS_NO_OFFSET,
		     "%s is not the file that was recorded (its build-id differs)",
		     ks_elf_name(elf));
	return NULL;
}

/* The next two do nothing once a file is found. They free @path, which may be NULL. */

static void try_image(struct ks_found *found, struct ks_root root, char *path,
		      const struct proof *proof)
{
	if (!found->image)
		found->image = open_proven(root, path, proof, NULL);
	free(path);
}

static void try_debug(struct ks_found *found, struct ks_root root, char *path,
		      const struct proof *proof)
{
	if (!found->debug) {
		KS_AUTO(ks_elf) elf = open_proven(root, path, proof, NULL);

		if (elf && ks_elf_has_symtab(elf))
			found->debug = KS_TAKE(elf);
	}
	free(path);
}

static char *path_by_id(const char *folder, const struct ks_build_id *id, const char *suffix)
{
	struct ks_build_id_text hex = ks_build_id_hex(id);

	return id->len ? ks_format("%s/.build-id/%.2s/%s%s", folder, hex.text, hex.text + 2, suffix)
		       : NULL;
}

char *ks_search_cache_path(const struct ks_search *search, const char *leaf)
{
	const char *home = getenv("HOME");

	if (!search->cache && !home)
		return NULL;

	KS_AUTO_FREE char *folder =
		search->cache ? ks_strdup(search->cache) : ks_format("%s/.debug", home);
	KS_AUTO_FREE char *suffix = ks_format("%s%s", *leaf ? "/" : "", leaf);

	return path_by_id(folder, &search->build_id, suffix);
}

static char *copy_of(const char *path)
{
	return path ? ks_strdup(path) : NULL;
}

/* A guest's program may lie in a chroot or a container's layer, or have been copied anywhere. */
static void find_by_scan(const struct ks_search *search, size_t root, struct ks_found *found)
{
	const struct proof proof = { .build_id = search->build_id };
	struct ks_folder_index *index = search->indexes[root];
	enum ks_scan_state state = ks_folder_index_wait(index, search->scan_deadline_ns);

	found->awaits_scan = state == KS_SCAN_RUNNING;
	if (found->awaits_scan)
		return;
	if (state == KS_SCAN_CUT_SHORT)
		found->unscanned = search->roots[root].folder;

	struct ks_indexed_files files = ks_folder_index_find(index, &search->build_id);

	try_image(found, search->roots[root], copy_of(files.image), &proof);
	if (files.debug != files.image)
		try_debug(found, search->roots[root], copy_of(files.debug), &proof);
}

static void find_image(const struct ks_search *search, struct ks_found *found)
{
	/* Before perf 4.8 an entry of the cache was the file itself, and not a directory. */
	static const char *const leaves[] = { "elf", "vdso", "" };
	const struct proof proof = { .build_id = search->build_id };

	for (size_t i = 0; !found->image && i < search->root_count; i++)
		found->image = open_proven(search->roots[i], search->path, &proof,
					   found->miss.code ? NULL : &found->miss);
	if (!proof.build_id.len)
		return;
	/* With a build-id to check, the file may also lie directly in the user's directory. */
	for (size_t i = 0; search->path && i < search->root_count; i++)
		if (*search->roots[i].folder)
			try_image(found, search->roots[i], ks_format("/%s", basename(search->path)),
				  &proof);
	for (size_t i = 0; search->path && !found->image && i < search->root_count; i++) {
		if (search->indexes[i])
			find_by_scan(search, i, found);
		if (found->awaits_scan)
			return;
	}
	for (size_t i = 0; i < KS_ARRAY_LEN(leaves); i++)
		try_image(found, this_machine, ks_search_cache_path(search, leaves[i]), &proof);
}

static void find_debug_by_name(struct ks_found *found, struct ks_root root, const char *path,
			       struct proof proof)
{
	uint32_t crc;
	const char *link = found->image ? ks_elf_debug_link(found->image, &crc) : NULL;
	int folder_len = (int)(basename(path) - path);

	if (proof.build_id.len) {
		try_debug(found, root, ks_format(DEBUG_FOLDER "%s.debug", path), &proof);
		try_debug(found, root, ks_format(DEBUG_FOLDER "%s", path), &proof);
	}
	if (!link)
		return;
	proof.crc = &crc;
	try_debug(found, root, ks_format("%.*s%s", folder_len, path, link), &proof);
	try_debug(found, root, ks_format("%.*s.debug/%s", folder_len, path, link), &proof);
	try_debug(found, root, ks_format(DEBUG_FOLDER "%.*s%s", folder_len, path, link), &proof);
}

static void find_debug(const struct ks_search *search, struct ks_found *found)
{
	const struct proof proof = { .build_id = found->image ? ks_elf_build_id(found->image)
							      : search->build_id };
	const struct ks_build_id *id = &proof.build_id;

	for (size_t i = 0; i < search->root_count; i++) {
		struct ks_root root = search->roots[i];

		try_debug(found, root, path_by_id(DEBUG_FOLDER, id, ".debug"), &proof);
		if (*root.folder)
			try_debug(found, root, path_by_id("", id, ".debug"), &proof);
		if (search->path)
			find_debug_by_name(found, root, search->path, proof);
	}
	try_debug(found, this_machine, path_by_id(DEBUG_FOLDER, id, ".debug"), &proof);
	try_debug(found, this_machine, ks_search_cache_path(search, "debug"), &proof);
	if (!found->debug && !search->offline)
		try_debug(found, this_machine, ks_debuginfod_fetch(id, true), &proof);
	if (!found->debug && !found->image && !search->offline)
		try_image(found, this_machine, ks_debuginfod_fetch(id, false), &proof);
	if (!found->debug && found->image)
		found->debug = ks_elf_open_mini_debug(found->image);
}

void ks_search_files(const struct ks_search *search, struct ks_found *found)
{
	find_image(search, found);
	if (!found->awaits_scan && (!found->image || !ks_elf_has_symtab(found->image)))
		find_debug(search, found);
}

void ks_search_image(const struct ks_search *search, struct ks_found *found)
{
	find_image(search, found);
	if (!found->image && !search->offline)
		try_image(found, this_machine, ks_debuginfod_fetch(&search->build_id, false),
			  &(struct proof){ .build_id = search->build_id });
}
