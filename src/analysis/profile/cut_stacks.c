#include "analysis/profile/cut_stacks.h"

#include "base/text.h"
#include "machine/names/names.h"

/* These flags classify a frame. */
enum { LOOKED_AT = 1, NAMED = 2, ROOT = 4, IN_FILE = 8, IN_LIBC = 16 };

/*
 * These are the functions where a thread's stack begins, or the first after that which all
 * architectures share. Leading underscores are ignored. Frames beyond them are start-up code.
 */
/* clang-format off */
static const char *const roots[] = {
	/* Programs. A C library without frame pointers ends a chain just above these. */
	"main", "start", "libc_start_main", "libc_start_call_main", "libc_start_main_stage2",
	"dl_start_user", "dl_start", "dl_init", "start_thread", "thread_start", "clone", "clone3",
	"GI___clone", "GI___clone3", "start_context", "coroutine_trampoline", "runtime.goexit",
	"runtime.main", "runtime.mstart", "runtime.mcall", "runtime.rt0_go",
	/* Linux: its threads, its idle tasks, and a new task before it first returns to user mode. */
	"kthread", "kernel_init", "start_kernel", "cpu_startup_entry", "start_secondary",
	"secondary_start_kernel", "ret_from_fork", "ret_from_fork_asm", "ret_from_kernel_thread",
};
/* clang-format on */

void ks_cut_stacks_fini(struct ks_cut_stacks *cuts)
{
	free(cuts->frame_kinds);
}

/* A name may go on with a version, as in "@@GLIBC_2.34", or with a suffix such as ".abi0". */
static bool is_root(const char *symbol)
{
	symbol += strspn(symbol, "_");
	for (size_t i = 0; i < KS_ARRAY_LEN(roots); i++) {
		if (!ks_starts_with(symbol, roots[i]))
			continue;

		const char *rest = symbol + strlen(roots[i]);

		if (!*rest || *rest == '@' || !strcmp(rest, ".abi0") || !strcmp(rest, ".cold"))
			return true;
	}
	return false;
}

static bool is_libc(const char *file)
{
	return file && (ks_starts_with(file, "libc.so") || ks_starts_with(file, "libc-") ||
			ks_starts_with(file, "libpthread") || ks_starts_with(file, "ld-musl"));
}

static unsigned int kind_of(struct ks_cut_stacks *cuts, uint32_t number)
{
	if (!cuts->frame_kinds)
		cuts->frame_kinds = ks_calloc(ks_profile_frame_count(cuts->profile), 1);
	if (cuts->frame_kinds[number])
		return cuts->frame_kinds[number];

	struct ks_place place = ks_profile_frame(cuts->profile, number)->place;
	struct ks_name name = ks_place_name(ks_profile_session(cuts->profile)->machines, place);

	return cuts->frame_kinds[number] =
		       LOOKED_AT | (ks_name_is_real(&name) ? NAMED : 0) |
		       (name.symbol && is_root(name.symbol) ? ROOT : 0) |
		       (place.dso && place.dso->kind == KS_DSO_FILE ? IN_FILE : 0) |
		       (is_libc(name.dso) ? IN_LIBC : 0);
}

/*
 * Judges @count user frames that reach no known root by their shape. Code without frame pointers
 * yields only the sampled address, at most one caller, or addresses outside any code.
 */
static bool looks_whole(unsigned int outermost, unsigned int callee, size_t count)
{
	if (outermost & NAMED || !(outermost & IN_FILE))
		return false;
	/* A whole stack may end with the libc frame that calls main() or a thread's function. */
	return outermost & IN_LIBC ? !(callee & IN_LIBC) : count > 2;
}

/* perf's --call-graph dwarf also excludes user frames from the chain, but does want them. */
static bool wants_only_kernel(const struct perf_event_attr *attr)
{
	return attr->exclude_callchain_user && !(attr->sample_type & PERF_SAMPLE_STACK_USER);
}

bool ks_stack_is_cut(struct ks_cut_stacks *cuts, const struct ks_profile_entry *entry)
{
	size_t depth, count = 0;
	const uint32_t *frames = ks_profile_stack_numbers(cuts->profile, entry, &depth);

	if (!depth || !(entry->ctx->attr->perf.sample_type & PERF_SAMPLE_CALLCHAIN))
		return false;
	if (ks_profile_stack_end(cuts->profile, entry) != KS_STACK_UNTOLD)
		return ks_profile_stack_end(cuts->profile, entry) == KS_STACK_CUT;

	const uint32_t *outermost = &frames[depth - 1];
	enum ks_mode mode = ks_profile_frame(cuts->profile, *outermost)->mode;
	unsigned int kinds = 0;

	/* Only the outermost mode's frames count; inner ones are kernel work done for them. */
	while (count < depth &&
	       ks_profile_frame(cuts->profile, *(outermost - count))->mode == mode) {
		kinds |= kind_of(cuts, *(outermost - count++));
		if (kinds & ROOT)
			return false;
	}
	if (count == 1)
		return true;
	if (mode == KS_MODE_HOST_USER || mode == KS_MODE_GUEST_USER)
		return !looks_whole(kind_of(cuts, outermost[0]), kind_of(cuts, outermost[-1]),
				    count);
	/* A kernel stack counts as whole if it has no symbols, or if its user part was excluded. */
	return kinds & NAMED && !wants_only_kernel(&entry->ctx->attr->perf);
}
