#include "guest/unwind/solver.h"

#include "base/text.h"
#include "guest/unwind/code_rules.h"
#include "program/arch/x86_code.h"

#define MAX_DEPTH 128
/* A guest must not be able to delay the recorder. Real guests need some 100 steps a sample. */
#define MAX_STEPS 8192
#define MAX_PROVEN (1u << 17)
/* At most this many of one stack's indirect calls are remembered as proven. */
#define MAX_INDIRECT_LINKS 8
#define MAX_FRAME_BYTES 1024
#define MAX_SWITCH_BYTES 256

#define MODULES_END_GVA UINT64_C(0xffffffffff000000)
#define KERNEL_CS 0x10
#define SAVED_CS_AT 136
#define SAVED_REGISTERS_BYTES 168
/* This allows for alignment, FRED's red zone, and the room that the handler of int3 leaves. */
#define MAX_INTERRUPT_GAP_BYTES 256

/* A stack that may be in use. An unwind from it has to end at @entry_gva. */
struct stack {
	enum { STACK_OF_TASK, STACK_OF_NEXT_TASK, STACK_OF_ENTRY } owner;
	uint64_t top_gva, size, entry_gva;
};

struct candidate {
	uint64_t sp;
	uint64_t hash;	  /* of the kernel's frames that it unwinds to */
	uint64_t user_ip; /* where the kernel was entered from */
	bool is_in_switch;
	/*
	 * The unwind leads into code whose tables are unknown or paged out. Such a candidate may be
	 * the true one, so it keeps a worse one from being taken.
	 */
	bool is_incomplete;

	/* The first link, from the caller or the interrupted code to the sampled function. */
	enum ks_link link;
	uint64_t caller_ip; /* 0 if the sampled function is the kernel's entry */
	uint64_t frame_top_gva;

	/* The later links that are no direct calls, which this stack would prove. */
	uint64_t indirect_links[MAX_INDIRECT_LINKS];
	size_t indirect_count;

	bool has_own_return;
	unsigned int rank;
};

struct search {
	struct ks_solver *solver;
	const struct ks_snapshot *snapshot;
	struct ks_guest_site site;
	/* Every function ends with a jump to a return thunk, so old frames prove nothing there. */
	bool is_return_thunk;

	struct candidate best;
	size_t count;
	bool has_rival, has_rival_user_ip;
};

void ks_solver_fini(struct ks_solver *solver)
{
	ks_calls_fini(&solver->calls);
	ks_frame_shapes_fini(&solver->shapes);
	ks_map_fini(&solver->proven);
}

static uint64_t key_of_link(uint64_t return_gva, const struct ks_symbol *callee)
{
	return ks_hash_pair(return_gva, callee->start);
}

static bool may_be_in_module(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	return gva > ks_image_end(&kernel->at) && gva < MODULES_END_GVA;
}

/* An interrupt of the kernel saves its registers just below the stack pointer that it finds. */
static bool was_interrupted(const struct ks_snapshot *snapshot, const struct ks_guest_frame *frame)
{
	uint64_t cs;

	return ks_snapshot_word(snapshot, frame->regs_gva + SAVED_CS_AT, &cs) &&
	       (uint16_t)cs == KERNEL_CS &&
	       frame->sp - (frame->regs_gva + SAVED_REGISTERS_BYTES) < MAX_INTERRUPT_GAP_BYTES;
}

static enum ks_link link_from(struct search *search, const struct ks_guest_frame *frame,
			      const struct ks_symbol *callee)
{
	struct ks_solver *solver = search->solver;
	enum ks_link link = KS_LINK_NONE;

	if (frame->regs_gva)
		return was_interrupted(search->snapshot, frame) ? KS_LINK_CALL : KS_LINK_NONE;
	if (!ks_calls_link(&solver->calls, solver->code, frame->ip, callee, &solver->read_bytes,
			   &link))
		solver->steps_left = 0;
	return link;
}

/* Unwinds from @found->sp, and fills in the rest. Returns whether that is a candidate. */
static bool walk(struct search *search, const struct stack *stack, struct candidate *found)
{
	struct ks_solver *solver = search->solver;
	const struct ks_known_symbols *at = &solver->code->kernel->at;
	struct ks_guest_frame frame = ks_frame_of_leaf(&ks_guest_x86_64, search->snapshot);
	struct ks_guest_site site = search->site;

	frame.sp = found->sp;
	for (int depth = 0; depth < MAX_DEPTH && solver->steps_left; depth++) {
		const struct ks_symbol *callee = site.function;
		enum ks_unwind_step step = ks_step_by_orc(search->snapshot, site.rule, &frame);

		solver->steps_left--;
		found->is_in_switch |= callee->start == at->switch_tasks;
		if (step != KS_UNWIND_KERNEL) {
			found->user_ip = step == KS_UNWIND_USER ? frame.ip : 0;
			return step != KS_UNWIND_FAILED &&
			       (frame.regs_gva ?: frame.sp) == stack->entry_gva;
		}
		if (frame.ip < KS_X86_KERNEL_MAP_GVA)
			break;
		site = ks_unwind_site(solver, ks_frame_site(&frame));
		found->is_incomplete = !site.function || site.rule.kind == KS_ORC_UNKNOWN;
		if (found->is_incomplete && !(site.function && site.rule.is_absent) &&
		    !may_be_in_module(solver->code->kernel, frame.ip))
			break;

		enum ks_link link = link_from(search, &frame, callee);

		if (link == KS_LINK_NONE)
			break;
		if (!depth) {
			found->link = link;
			found->caller_ip = frame.ip;
			found->frame_top_gva = frame.sp;
		} else if (link != KS_LINK_CALL && found->indirect_count < MAX_INDIRECT_LINKS) {
			found->indirect_links[found->indirect_count++] =
				key_of_link(frame.ip, callee);
		}
		found->hash = ks_hash_pair(found->hash, frame.ip);
		if (found->is_incomplete)
			return true;
	}
	return false;
}

/*
 * A call that the sampled function has made leaves its return address below the function's frame.
 * One that lies exactly where it would, for a frame that ends at @top_gva, shows that frame.
 */
static bool has_own_return(const struct search *search, uint64_t top_gva)
{
	const struct ks_symbol *function = search->site.function;

	for (int size = 8; size <= MAX_FRAME_BYTES; size += 8) {
		uint64_t word;

		if (!ks_snapshot_word(search->snapshot, top_gva - (uint64_t)size - 8, &word) ||
		    word - 1 - function->start >= function->size)
			continue;

		struct ks_orc_rule rule = ks_unwind_site(search->solver, word - 1).rule;

		if (rule.kind == KS_ORC_CALL && ks_orc_is_from_sp(rule) && rule.top.offset == size)
			return true;
	}
	return false;
}

/*
 * A call that names the function ranks first, then one that leads there by jumps, then one through
 * a pointer. A return address of the function's own outweighs one such step. Last comes an entry
 * from user space, since the frame of the latest one is always there.
 */
static void rank(const struct search *search, struct candidate *found)
{
	static const unsigned int ranks[] = {
		[KS_LINK_NONE] = 0, [KS_LINK_POSSIBLE] = 1, [KS_LINK_JUMP] = 5, [KS_LINK_CALL] = 7
	};

	found->rank = ranks[found->link];
	if (!found->link || search->site.rule.kind != KS_ORC_CALL || search->is_return_thunk)
		return;
	found->has_own_return = has_own_return(search, found->frame_top_gva);
	if (found->has_own_return)
		found->rank += 3;
	if (ks_map_get(&search->solver->proven,
		       key_of_link(found->caller_ip, search->site.function)))
		found->rank += found->link == KS_LINK_POSSIBLE ? 2 : 1;
}

static void compare(struct search *search, struct candidate *found)
{
	struct candidate *best = &search->best;

	rank(search, found);
	if (!search->count++ || found->rank > best->rank) {
		*best = *found;
		search->has_rival = search->has_rival_user_ip = false;
	} else if (found->rank == best->rank) {
		search->has_rival |= found->hash != best->hash || found->is_incomplete;
		search->has_rival_user_ip |= found->user_ip != best->user_ip;
	}
}

/* Returns the next position at which the return address would be an address of kernel code. */
static uint64_t skip_data(const struct ks_snapshot *snapshot, struct ks_orc_rule rule, uint64_t sp,
			  uint64_t end)
{
	if (rule.kind != KS_ORC_CALL || !ks_orc_is_from_sp(rule))
		return sp;

	struct ks_span words =
		ks_snapshot_bytes(snapshot, sp + (uint64_t)(int64_t)rule.top.offset - 8, 8);

	for (size_t at = 0; at + 8 <= words.len && sp < end &&
			    ks_guest_uint(words.data + at, 8) < KS_X86_KERNEL_MAP_GVA;
	     at += 8)
		sp += 8;
	return sp;
}

/*
 * While the next task is chosen but not yet current, __switch_to and what it calls run on that
 * task's stack, and all else on the current one's.
 */
static bool fits_switch(const struct search *search, const struct stack *stack,
			const struct candidate *found)
{
	return !search->snapshot->next_stack_gva ||
	       search->site.function->start == search->solver->code->kernel->at.switch_stacks ||
	       found->is_in_switch == (stack->owner == STACK_OF_NEXT_TASK);
}

static void try_stack(struct search *search, struct stack stack)
{
	struct ks_orc_rule rule = search->site.rule;
	/* The guest chose the top, and a position must not wrap around. */
	uint64_t top = KS_MIN(stack.top_gva, UINT64_MAX - KS_SOLVER_STACK_BYTES);

	for (uint64_t sp = top - stack.size;
	     (sp = skip_data(search->snapshot, rule, sp, top)) < top; sp += 8) {
		struct candidate found = { .sp = sp };

		if (walk(search, &stack, &found) && fits_switch(search, &stack, &found))
			compare(search, &found);
		/* Such a frame is found without sp, so one try tells all. */
		if (rule.top.base == KS_ORC_BEHIND_BP ||
		    (rule.top.base == KS_ORC_REGISTER && rule.top.reg != KS_X86_SP))
			break;
	}
}

static struct stack stack_of_task(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	return (struct stack){ STACK_OF_TASK, gva + ks_guest_stack_bytes(kernel),
			       KS_SOLVER_STACK_BYTES, gva + ks_guest_user_regs_offset(kernel) };
}

/* Whether __switch_to_asm has loaded the next task's stack pointer. */
static bool has_switched_stacks(const struct search *search)
{
	uint8_t text[MAX_SWITCH_BYTES];
	uint64_t start = search->site.function->start;
	size_t size = KS_MIN(search->snapshot->ip - start, sizeof(text));

	return ks_vspace_read(&search->solver->code->kernel->space, start, text, size) &&
	       ks_x86_find_stack_switch((struct ks_span){ text, size }) < size;
}

/* Whether a vector of the IDT leads here. An interrupt of user space arrives on the entry stack. */
static bool is_start_of_interrupt(const struct ks_guest_site *site)
{
	return site->rule.kind == KS_ORC_INTERRUPT &&
	       (ks_starts_with(site->function->name, "asm_") ||
		strstr(site->function->name, "entries_start"));
}

static void try_stacks(struct search *search)
{
	const struct ks_snapshot *snapshot = search->snapshot;
	const struct ks_guest_kernel *kernel = search->solver->code->kernel;
	struct stack own = stack_of_task(kernel, snapshot->task.stack_gva);
	struct stack next = stack_of_task(kernel, snapshot->next_stack_gva);
	struct stack entry = { STACK_OF_ENTRY, snapshot->entry_top_gva, KS_SOLVER_ENTRY_STACK_BYTES,
			       snapshot->entry_top_gva - SAVED_REGISTERS_BYTES };

	next.owner = STACK_OF_NEXT_TASK;
	own.top_gva = snapshot->irq_top_gva ?: own.top_gva;
	if (search->site.function->start == kernel->at.switch_stacks) {
		if (snapshot->next_stack_gva)
			try_stack(search, has_switched_stacks(search) ? next : own);
		return;
	}
	/* Of equal candidates the first is kept. */
	if (snapshot->entry_top_gva)
		try_stack(search, entry);
	try_stack(search, own);
	if (snapshot->next_stack_gva)
		try_stack(search, next);
	if (is_start_of_interrupt(&search->site) && !search->best.link) {
		search->has_rival_user_ip = false;
		search->has_rival |= entry.top_gva - search->best.sp > entry.size;
	}
}

/* A link counts as proven only by a stack that did not rest on what was proven before. */
static void learn(const struct search *search)
{
	const struct candidate *best = &search->best;
	struct ks_solver *solver = search->solver;

	if (solver->proven.len > MAX_PROVEN)
		ks_map_fini(&solver->proven);
	for (size_t i = 0; i < best->indirect_count; i++)
		ks_map_put(&solver->proven, best->indirect_links[i], solver);
	if (best->link && best->link != KS_LINK_CALL &&
	    (best->has_own_return || search->count == 1))
		ks_map_put(&solver->proven, key_of_link(best->caller_ip, search->site.function),
			   solver);
}

struct ks_solution ks_solve_sp(struct ks_solver *solver, const struct ks_snapshot *snapshot)
{
	struct search search = { solver, snapshot, .site = ks_unwind_site(solver, snapshot->ip) };

	if (!search.site.function)
		return (struct ks_solution){ 0 };
	solver->lacked_rules |= search.site.rule.is_absent;
	search.is_return_thunk = strstr(search.site.function->name, "return_thunk");
	solver->steps_left = MAX_STEPS;
	try_stacks(&search);
	if (!search.count || search.has_rival || search.best.is_incomplete || !solver->steps_left)
		return (struct ks_solution){ 0 };
	learn(&search);
	return (struct ks_solution){ search.best.sp, search.has_rival_user_ip };
}
