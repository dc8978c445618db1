#include "analysis/records/build_ids.h"

#include <inttypes.h>

#include "analysis/profile/profile.h"

static void find_hits(struct ks_session *session, struct ks_map *hit)
{
	const struct ks_filter all = { 0 };
	KS_AUTO(ks_profile)
	profile = ks_profile_new(session, &all, KS_BY_STACK | KS_POOL_PROCESSES);

	ks_session_observe(session, ks_profile_observer(profile));
	ks_session_run(session);
	for (uint32_t number = 0; number < ks_profile_frame_count(profile); number++) {
		struct ks_dso *dso = ks_profile_frame(profile, number)->place.dso;

		if (dso)
			ks_map_put(hit, (uintptr_t)dso, dso);
	}
}

static void add_dso(struct ks_table *table, struct ks_machines *machines, const struct ks_dso *dso)
{
	struct ks_build_id_text id = ks_build_id_hex(&dso->build_id);
	const struct ks_machine *vm = dso->machine->pid > 0 ? dso->machine : NULL;
	KS_AUTO_FREE char *line =
		ks_format("%-*s %s", 2 * KS_BUILD_ID_MAX_BYTES, id.text, dso->path);

	ks_table_add_row(
		table,
		(struct ks_cell[]){ ks_text(line), ks_text(dso->build_id.len ? id.text : NULL),
				    ks_text(dso->path), ks_number(dso->machine != machines->host),
				    ks_text(vm ? ks_machine_name(machines, vm) : NULL),
				    ks_id(vm ? vm->pid : -1) });
}

/* A guest's numbered files may be alike, and like an entry of the header. */
static bool is_listed(struct ks_interner *listed, const struct ks_dso *dso)
{
	KS_AUTO_FREE char *key = ks_format("%p %s %s", (const void *)dso->machine,
					   ks_build_id_hex(&dso->build_id).text, dso->path);
	size_t count = listed->keys.len;

	return dso->kind == KS_DSO_FILE && dso->machine->files.len &&
	       ks_intern(listed, key, strlen(key)) < count;
}

struct ks_result *ks_build_ids_result(struct ks_session *session, bool only_hit)
{
	/* Scripts cut perf's lines at fixed places, so the text is one column with no title. */
	static const struct ks_column columns[] = {
		{ NULL, "", .type = KS_TEXT }, { "build_id", .type = KS_TEXT },
		{ "path", .type = KS_TEXT },   { "guest", .type = KS_BOOL },
		{ "vm", .type = KS_TEXT },     { "vm_pid", .type = KS_ID },
	};
	struct ks_result *result = ks_result_new();
	struct ks_table *table = ks_section_add_table(ks_result_top(result), "files", columns,
						      KS_ARRAY_LEN(columns));
	KS_SCOPED(ks_map) hit = { 0 };
	KS_SCOPED(ks_interner) listed = { 0 };

	if (only_hit)
		find_hits(session, &hit);
	while (ks_session_next(session))
		;
	KS_VEC_FOR_EACH(dso, &session->machines->dsos)
		if ((only_hit
			     ? ks_map_get(&hit, (uintptr_t)*dso) && (*dso)->kind != KS_DSO_ANONYMOUS
			     : (*dso)->build_id.len) &&
		    !is_listed(&listed, *dso))
			add_dso(table, session->machines, *dso);
	if (!table->rows.len)
		ks_warn(session->notes, only_hit ? "no sample fell in a known file"
						 : "the recording holds no build-ids; `kvmscope "
						   "inject -b` adds them");
	return result;
}

struct ks_result *ks_build_id_result(const struct ks_build_id *id)
{
	struct ks_result *result = ks_result_new();
	struct ks_build_id_text hex = ks_build_id_hex(id);

	ks_section_heading(ks_result_top(result), "%s", hex.text);
	ks_section_fact(ks_result_top(result), "build_id", NULL, KS_TEXT, ks_text(hex.text));
	return result;
}

static void add_kernel_map(struct ks_table *table, struct ks_build_id id, uint64_t start,
			   uint64_t end, const char *name)
{
	struct ks_build_id_text hex = ks_build_id_hex(&id);
	KS_AUTO_FREE char *path = ks_format("[%s]", name);
	KS_AUTO_FREE char *line = ks_format("%-*s %16" PRIx64 " %16" PRIx64 " %s",
					    2 * KS_BUILD_ID_MAX_BYTES, hex.text, start, end, path);

	ks_table_add_row(table,
			 (struct ks_cell[]){ ks_text(line), ks_text(id.len ? hex.text : NULL),
					     ks_text(path), ks_number(start), ks_number(end) });
}

int ks_kernel_maps_result(struct ks_root root, struct ks_result **out, struct ks_error *err)
{
	static const struct ks_column columns[] = {
		{ NULL, "", .type = KS_TEXT }, { "build_id", .type = KS_TEXT },
		{ "path", .type = KS_TEXT },   { "start", .type = KS_ADDRESS },
		{ "end", .type = KS_ADDRESS },
	};
	KS_SCOPED(ks_kernel_file) kernel = { 0 };
	struct ks_module module;

	ks_kernel_file_read_root(&kernel, root);
	if (!kernel.symbols)
		return ks_fail(err, kernel.err.code, "%s", kernel.err.msg);
	*out = ks_result_new();
	struct ks_table *table =
		ks_section_add_table(ks_result_top(*out), "files", columns, KS_ARRAY_LEN(columns));

	add_kernel_map(table, kernel.symbols->build_id,
		       kernel.symbols->text ?: kernel.symbols->stext, kernel.symbols->etext,
		       "kernel.kallsyms");
	for (char *rest = kernel.modules; ks_modules_next(&rest, &module);)
		add_kernel_map(table, ks_module_build_id(root, module.name), module.start,
			       module.start + module.size, module.name);
	return 0;
}
