#include "guest/unwind/user_sp.h"

#include "program/solver/sp_solver.h"

#define PAGE_BYTES 4096
#define LAYOUTS 32
#define MAX_EXTENTS 256
/* A process may map code where there was none. Its layout is read again after so many samples. */
#define LAYOUT_LIFE_SAMPLES 128
/* Each walks the guest's memory. A sample that needs more has no answer, but helps the next. */
#define MAX_WALKS 128

/*
 * Most words on a stack are no addresses of code. This tells so with one walk of the process's
 * mappings for each mapping or gap that any word points to.
 */
struct process_layout {
	uint32_t space_number, samples_left;
	bool has_ended;
	size_t count;
	struct ks_guest_extent extents[MAX_EXTENTS]; /* in ascending order */
};

struct ks_user_sp_solver {
	struct ks_guest_kernel *kernel;
	struct ks_sp_solver *solver;
	struct process_layout *layouts[LAYOUTS];
};

struct searched_process {
	struct ks_guest_kernel *kernel;
	struct ks_guest_spaces *spaces;
	struct ks_guest_space *space;
	const struct ks_snapshot *snapshot;
	struct process_layout *layout;
	struct ks_guest_region_match leaf;
	size_t walks;
};

struct ks_user_sp_solver *ks_user_sp_solver_new(struct ks_guest_kernel *kernel)
{
	return ks_memdup(&(struct ks_user_sp_solver){ kernel, .solver = ks_sp_solver_new() },
			 sizeof(struct ks_user_sp_solver));
}

void ks_user_sp_solver_free(struct ks_user_sp_solver *solver)
{
	if (!solver)
		return;
	for (size_t i = 0; i < LAYOUTS; i++)
		free(solver->layouts[i]);
	ks_sp_solver_free(solver->solver);
	free(solver);
}

static bool denies_code(const struct process_layout *layout, uint64_t gva)
{
	for (const struct ks_guest_extent *at = layout->extents;
	     at < layout->extents + layout->count; at++)
		if (gva >= at->first && gva <= at->last)
			return !at->is_code;
	return false;
}

/* A sample at @ip may show that the process has loaded a library. */
static struct process_layout *layout_of(struct ks_user_sp_solver *solver, uint32_t space_number,
					uint64_t ip)
{
	struct process_layout **slot = &solver->layouts[space_number % LAYOUTS];
	struct process_layout *layout = *slot = *slot ?: KS_NEW(struct process_layout);

	if (layout->space_number != space_number || !layout->samples_left ||
	    layout->count == MAX_EXTENTS || denies_code(layout, ip)) {
		layout->space_number = space_number;
		layout->samples_left = LAYOUT_LIFE_SAMPLES;
		layout->has_ended = false;
		layout->count = 0;
	}
	layout->samples_left--;
	return layout;
}

static bool has_code_region(const struct ks_guest_space *space, uint64_t gva)
{
	KS_VEC_FOR_EACH(region, &space->regions)
		if ((*region)->mapping.is_code && ks_guest_region_holds(*region, gva))
			return true;
	return false;
}

static bool may_be_code(struct searched_process *process, uint64_t gva)
{
	struct process_layout *layout = process->layout;
	struct ks_guest_extent *extents = layout->extents, found;
	size_t after = 0;

	for (size_t end = layout->count; after < end;) {
		size_t middle = after + (end - after) / 2;

		if (extents[middle].first <= gva)
			after = middle + 1;
		else
			end = middle;
	}

	if (after && gva <= extents[after - 1].last)
		return extents[after - 1].is_code;
	if (layout->has_ended || process->walks++ >= MAX_WALKS)
		return has_code_region(process->space, gva);
	if (!ks_guest_extent_find(process->kernel, &process->snapshot->task, gva, &found)) {
		layout->has_ended =
			!ks_guest_task_is_unchanged(process->kernel, &process->snapshot->task);
		return has_code_region(process->space, gva);
	}
	/* Mappings change between walks, so the new extent may overlap the one before. */
	if (after)
		found.first = KS_MAX(found.first, extents[after - 1].last + 1);
	if (layout->count < MAX_EXTENTS) {
		memmove(extents + after + 1, extents + after,
			(layout->count++ - after) * sizeof(*extents));
		extents[after] = found;
	}
	return found.is_code;
}

static bool find_code(void *context, uint64_t gva, struct ks_code_place *out)
{
	struct searched_process *process = context;
	struct ks_guest_region_match match = process->leaf;

	if (!ks_guest_region_holds(match.region, gva)) {
		if (!gva || ks_is_kernel_gva(gva) || !may_be_code(process, gva))
			return false;
		match = ks_guest_spaces_find(process->spaces, process->space,
					     &process->snapshot->task, gva,
					     (struct ks_guest_page){ 0 });
	}
	return ks_code_place_of(match, gva, out);
}

static struct ks_span bytes_at(void *context, uint64_t gva, size_t size)
{
	return ks_snapshot_bytes(((const struct searched_process *)context)->snapshot, gva, size);
}

static bool read_slot(void *context, uint64_t gva, uint64_t *out)
{
	const struct searched_process *process = context;
	const struct ks_guest_task *task = &process->snapshot->task;
	uint64_t gpa = ks_guest_task_translate(process->kernel, task, gva);
	uint8_t bytes[8];

	if (gpa == KS_NO_GPA || !ks_ram_read(&process->kernel->ram, gpa, bytes, sizeof(bytes)))
		return false;
	*out = ks_little_uint(bytes, sizeof(bytes));
	return ks_guest_task_is_unchanged(process->kernel, task);
}

uint64_t ks_solve_user_sp(struct ks_user_sp_solver *solver, struct ks_unwinder *unwinder,
			  struct ks_guest_spaces *spaces, const struct ks_snapshot *snapshot)
{
	const struct ks_guest_arch *arch = solver->kernel->arch;
	struct ks_guest_space *space = ks_guest_spaces_get(spaces, &snapshot->task);
	bool has_page = !((snapshot->ip ^ snapshot->user_page.gpa) % PAGE_BYTES);
	struct searched_process process = {
		solver->kernel,
		spaces,
		space,
		snapshot,
		layout_of(solver, space->number, snapshot->ip),
		.leaf = ks_guest_spaces_find(spaces, space, &snapshot->task, snapshot->ip,
					     has_page ? snapshot->user_page
						      : (struct ks_guest_page){ 0 }),
	};
	struct ks_guest_frame frame = ks_frame_of_leaf(arch, snapshot);
	const struct ks_process_view view = { arch->abi, UINT64_MAX, bytes_at, find_code,
					      .context = &process };
	const struct ks_sp_problem problem = {
		&view,
		space->number,
		read_slot,
		ks_user_registers(arch, snapshot, &frame),
		snapshot->window_gva,
		snapshot->window_top_gva,
	};
	uint64_t sp = process.leaf.region ? ks_sp_solve(solver->solver, unwinder, &problem) : 0;

	return process.walks <= MAX_WALKS ? sp : 0;
}
