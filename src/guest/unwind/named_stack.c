#include "guest/unwind/named_stack.h"

#include <inttypes.h>

#include "guest/kernel/symbols.h"
#include "symbols/demangle.h"

#define MAX_TRIES 4
#define MAX_SPACES 4096
/* The allowances for reading files and mappings are renewed after this many threads. */
#define THREADS_PER_ROUND 64

struct ks_stack_namer {
	struct ks_guest_code *code;
	const struct ks_task_list *list;
	struct ks_scheduler_text scheduler;
	struct ks_solver solver;
	struct ks_unwinder *unwinder;
	struct ks_guest_files *files;
	struct ks_guest_spaces *spaces;
	int32_t round_pid;
	uint32_t round_threads;

	struct ks_saved_stack saved;
	struct ks_guest_stack stack;
	struct ks_strings names;
	struct ks_arena arena; /* holds the text of @names */
};

struct ks_stack_namer *ks_stack_namer_new(struct ks_guest_code *code,
					  const struct ks_task_list *list)
{
	struct ks_stack_namer *namer = KS_NEW(struct ks_stack_namer);

	namer->code = namer->solver.code = code;
	namer->list = list;
	namer->scheduler = ks_scheduler_text_find(code->kernel);
	namer->unwinder = ks_unwinder_new();
	namer->files = ks_guest_files_new(code->kernel, NULL, NULL);
	namer->spaces = ks_guest_spaces_new(code->kernel, namer->files, MAX_SPACES);
	return namer;
}

void ks_stack_namer_free(struct ks_stack_namer *namer)
{
	if (!namer)
		return;
	ks_guest_spaces_free(namer->spaces);
	ks_guest_files_free(namer->files);
	ks_unwinder_free(namer->unwinder);
	ks_solver_fini(&namer->solver);
	ks_strings_fini(&namer->names);
	ks_arena_fini(&namer->arena);
	free(namer);
}

static const char *name_in_kernel(struct ks_stack_namer *namer, uint64_t gva, bool follows_call)
{
	const struct ks_symbol *function = ks_guest_code_function(namer->code, gva - follows_call);

	if (!function)
		return ks_arena_format(&namer->arena, "0x%" PRIx64, gva);
	/* Of a function's several names, /proc/PID/stack has the one that kallsyms lists first. */
	return ks_arena_format(&namer->arena, "%s",
			       ks_guest_symbol_at(namer->code->kernel, function->start)
				       ?: function->name);
}

/* Code with no name is shown as a report shows it: by its file and offset, or by its address. */
static const char *name_in_program(struct ks_stack_namer *namer, struct ks_guest_region_match match,
				   uint64_t gva)
{
	struct ks_guest_file *file = match.is_certain ? match.region->file : NULL;
	KS_SCOPED(ks_buf) readable = { 0 };
	struct ks_function function;

	if (!file)
		return ks_arena_format(&namer->arena, "0x%" PRIx64, gva);

	uint64_t offset = ks_guest_region_offset(match.region, gva);
	const char *slash = strrchr(file->path, '/');

	if (!ks_guest_file_function(file, offset, &function))
		function = (struct ks_function){ .start = offset };
	if (function.name)
		return ks_arena_format(&namer->arena, "%s",
				       ks_demangle(function.name, &readable) ?: function.name);
	return ks_arena_format(&namer->arena, "%s+0x%" PRIx64, slash ? slash + 1 : file->path,
			       function.start);
}

static void unwind(struct ks_stack_namer *namer)
{
	const struct ks_snapshot *snapshot = &namer->saved.snapshot;

	if (snapshot->task.pid != namer->round_pid || ++namer->round_threads == THREADS_PER_ROUND) {
		namer->round_pid = snapshot->task.pid;
		namer->round_threads = 0;
		ks_guest_spaces_begin_round(namer->spaces, 0);
		ks_guest_files_begin_round(namer->files, false);
	}
	ks_unwind_kernel(&namer->solver, snapshot, &namer->stack);
	ks_unwind_user(namer->unwinder, namer->code->kernel, namer->spaces, snapshot,
		       &namer->stack);
}

bool ks_stack_namer_read(struct ks_stack_namer *namer, struct ks_listed_task *task,
			 struct ks_named_stack *out)
{
	const struct ks_guest_stack *stack = &namer->stack;

	*out = (struct ks_named_stack){ 0 };
	for (int tries = 0; !out->is_read && tries < MAX_TRIES; tries++) {
		if (!ks_task_reread(namer->list, task))
			return false;
		out->is_read = ks_saved_stack_copy(&namer->saved, namer->list, task);
	}
	if (!out->is_read)
		return true;
	unwind(namer);
	namer->names.len = 0;
	ks_arena_fini(&namer->arena);
	for (size_t i = 0; i < stack->kernel_count; i++)
		if (!ks_scheduler_text_holds(&namer->scheduler, stack->ips[i]))
			KS_VEC_PUSH(&namer->names, name_in_kernel(namer, stack->ips[i], i));
	out->kernel_count = namer->names.len;
	for (size_t i = stack->kernel_count; i < stack->count; i++)
		KS_VEC_PUSH(&namer->names,
			    name_in_program(namer, stack->mappings[i - stack->kernel_count],
					    stack->ips[i]));
	out->names = namer->names;
	out->is_whole = stack->reaches_outermost;
	return true;
}
