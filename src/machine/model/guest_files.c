#include "machine/model/guest_files.h"

#include <inttypes.h>

#include "perfdata/chunks/chunk.h"

static bool is_script(const struct ks_dso *file)
{
	return file->number >= KS_GUEST_FIRST_SCRIPT;
}

static uint32_t *last_number(const struct ks_dso *file)
{
	return is_script(file) ? &file->machine->last_script_number
			       : &file->machine->last_file_number;
}

static bool may_be(const struct ks_dso *file, const char *path, const struct ks_build_id *build_id)
{
	return !strcmp(file->path, path) && (!file->build_id.len || !build_id->len ||
					     ks_build_id_equal(&file->build_id, build_id));
}

struct ks_dso *ks_machine_numbered_file(struct ks_machines *machines, struct ks_machine *vm,
					uint32_t number, const char *path,
					const struct ks_build_id *build_id)
{
	struct ks_dso *file = ks_map_get(&vm->files, number);

	if (!file || !may_be(file, path, build_id)) {
		file = ks_machines_unlisted_dso(machines, vm, KS_DSO_FILE, path);
		file->number = number;
		file->load_tried = is_script(file);
		ks_map_put(&vm->files, number, file);
		*last_number(file) = KS_MAX(*last_number(file), number);
	}
	/* The page with the build-id may come into the guest's cache late, and helps to find a
	 * copy. */
	if (build_id->len && !file->build_id.len) {
		file->build_id = *build_id;
		file->load_tried = file->source;
	}
	return file;
}

bool ks_numbered_file_may_return(const struct ks_dso *file)
{
	return *last_number(file) - file->number < KS_GUEST_LIVE_FILES;
}

const char *ks_unnamed_function_label(struct ks_machines *machines, const struct ks_dso *file,
				      uint64_t start)
{
	return ks_machines_pool(machines, ks_format("%s+0x%" PRIx64, file->name, start));
}

void ks_numbered_file_add_function(struct ks_machines *machines, struct ks_dso *file,
				   uint64_t start, uint64_t size, const char *name)
{
	ks_symtab_add(*name ? &file->recorded : &file->unnamed,
		      (struct ks_symbol){
			      .start = start,
			      .size = (uint32_t)KS_MIN(size, UINT32_MAX),
			      .name = *name ? ks_pool_string(&machines->strings, name)
					    : ks_unnamed_function_label(machines, file, start),
			      .type = 't',
		      });
}
