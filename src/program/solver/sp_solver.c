#include <math.h>

#include "program/expression.h"
#include "program/solver/search.h"

#define MAX_DEPTH 255
/* A guest must not be able to delay the recorder. Real programs need a few hundred steps a sample.
 */
#define MAX_STEPS 8192
#define MAX_CANDIDATES 256
#define MAX_PROVEN (1u << 16)
/* Evidence comes from so many steps of an unwind. Above those, candidates share their frames. */
#define TELLING_STEPS 3
#define QUICK_STEPS 8
/* Slots are bound lazily, and libraries are unloaded. They are read again after so many samples. */
#define ROUTE_LIFE_SAMPLES 1024
/* Linux maps nothing below this address. */
#define LOWEST_CODE 0x10000
#define USER_END (UINT64_C(1) << 56)
/* Where the bounds of functions are unknown, a block of so much code stands for one. */
#define UNBOUNDED_BYTES 512
#define MAX_STUB_FRAME_BYTES 64
/* By so much the best score has to beat all others together. That stands for odds of 15 to 1. */
#define MARGIN 27
/* A candidate with a lower score tells nothing of those above it. */
#define HOPELESS_SCORE (-15)

struct ks_sp_solver {
	struct ks_flow_cache flow;
	struct ks_route_cache routes;
	uint64_t sample_count;
	struct ks_map proven; /* the pairs of a call and a callee that earlier stacks have shown */

	struct ks_stack_word words[KS_SP_WINDOW_BYTES / 8];
	struct ks_sp_candidate candidates[MAX_CANDIDATES];
	size_t count;
};

struct ks_sp_solver *ks_sp_solver_new(void)
{
	return KS_NEW(struct ks_sp_solver);
}

void ks_sp_solver_free(struct ks_sp_solver *solver)
{
	if (!solver)
		return;
	ks_flow_cache_fini(&solver->flow);
	ks_route_cache_fini(&solver->routes);
	ks_map_fini(&solver->proven);
	free(solver);
}

/* ---- Unwinding, with a check of each call ---- */

struct checked_unwind {
	struct ks_registers registers;
	struct ks_code_place place;
	struct ks_unwind_rule rule;

	/* These are of the call that the latest step has come to. */
	enum ks_route route;
	uint64_t link_key; /* stands for the pair of that call and its callee */
};

static struct checked_unwind unwind_from(const struct ks_sp_search *search, uint64_t sp)
{
	struct checked_unwind unwind = { search->problem->registers, search->place,
					 .rule = search->rule };

	ks_register_set(&unwind.registers, search->problem->process->abi->sp, sp);
	return unwind;
}

static enum ks_route route_to(struct ks_sp_search *search, const struct checked_unwind *caller,
			      uint64_t callee)
{
	const struct ks_abi *abi = search->problem->process->abi;
	struct ks_x86_instruction call =
		ks_flow_return_site(&search->finder.reader, caller->place).call;
	uint64_t entry;

	/* The kernel and some runtimes plant return addresses that follow no call. */
	if (!call.size)
		return caller->rule.kind == KS_RULE_SIGNAL || caller->rule.kind == KS_RULE_OUTERMOST
			       ? KS_ROUTE_OPEN
			       : KS_ROUTE_NONE;
	/* A register that calls preserve still tells where this one went. */
	if (call.operand == KS_X86_TO_REGISTER && abi->callee_saved >> call.reg & 1 &&
	    ks_register_get(&caller->registers, call.reg, &entry)) {
		const struct ks_process_view *process = search->problem->process;
		struct ks_code_place place;

		return process->find_code(process->context, entry, &place)
			       ? ks_route_from(&search->finder, entry, callee)
			       : KS_ROUTE_NONE;
	}
	return ks_route_of_call(&search->finder, call, caller->registers.values[abi->ip], callee);
}

/* Returns false if there is no step to make. Otherwise caller->route tells whether it can be. */
static bool step(struct ks_sp_search *search, const struct checked_unwind *callee,
		 struct checked_unwind *caller)
{
	const struct ks_process_view *process = search->problem->process;
	struct ks_flow_reader *reader = &search->finder.reader;

	caller->registers = callee->registers;
	caller->place = callee->place;
	if (reader->steps_left < 0 ||
	    !ks_unwind_step(process, &callee->rule, &caller->registers, &caller->place))
		return false;
	caller->rule = *ks_flow_rule_of(reader, &caller->registers, caller->place);
	/* No call leads to a signal's frame, and a frame pointer may skip a function. */
	caller->route = callee->rule.kind != KS_RULE_CALL
				? KS_ROUTE_JUMPS
				: route_to(search, caller,
					   callee->registers.values[process->abi->ip] -
						   !callee->registers.is_interrupted);

	caller->link_key = ks_hash_pair(
		ks_hash_pair(caller->place.image ? caller->place.image->id : 0,
			     caller->place.offset),
		ks_hash_pair(callee->place.image ? callee->place.image->id : 0,
			     callee->rule.start ?: callee->place.offset / UNBOUNDED_BYTES));
	return true;
}

static void note_route(const struct ks_sp_solver *solver, const struct checked_unwind *caller,
		       int depth, int *evidence)
{
	bool is_unnamed = caller->route < KS_ROUTE_JUMPS;
	bool is_proven = is_unnamed && ks_map_get(&solver->proven, caller->link_key);

	if (depth) {
		evidence[caller->route == KS_ROUTE_OPEN ? KS_EVIDENCE_OPEN_CALLS
							: KS_EVIDENCE_POINTER_CALLS] +=
			is_unnamed && !is_proven;
		return;
	}
	evidence[KS_EVIDENCE_OPEN + (caller->route - KS_ROUTE_OPEN)] = 1;
	evidence[KS_EVIDENCE_PROVEN] = is_proven;
}

static uint64_t restored_by(const struct ks_unwind_rule *rule, const struct ks_abi *abi)
{
	uint64_t restored = 0;

	for (size_t i = 0; i < abi->ip; i++)
		restored |= (uint64_t)(rule->registers[i].kind != KS_UNCHANGED) << i;
	return restored;
}

/* The return addresses that one unwind has come by. */
struct trail {
	size_t count;
	struct {
		struct ks_stack_word *word;
		uint64_t fp;
	} steps[MAX_DEPTH];
};

static void keep_trail(const struct ks_sp_search *search, const struct trail *trail,
		       bool is_incomplete)
{
	for (size_t i = 0; i < trail->count; i++) {
		struct ks_stack_word *word = trail->steps[i].word;

		word->outcome = is_incomplete ? KS_UNWOUND_IN_PART : KS_UNWOUND_WHOLE;
		word->fp = trail->steps[i].fp;
		if (i + 1 < trail->count && trail->steps[i + 1].word > word)
			word->next = (uint16_t)(trail->steps[i + 1].word - search->words);
	}
}

/* Unwinds from @found->sp, and notes the evidence on the way. Returns whether that is a candidate.
 */
static bool walk(const struct ks_sp_solver *solver, struct ks_sp_search *search,
		 struct ks_sp_candidate *found)
{
	const struct ks_abi *abi = search->problem->process->abi;
	struct checked_unwind pair[2], *callee = pair, *caller = pair + 1;
	uint64_t live = UINT64_MAX;
	struct trail trail;

	*callee = unwind_from(search, found->sp);
	trail.count = 0;
	for (int depth = 0; callee->rule.kind != KS_RULE_OUTERMOST; depth++) {
		if (depth == MAX_DEPTH || !step(search, callee, caller)) {
			/* It may be the true one, so it keeps a worse one from being taken. */
			found->evidence[KS_EVIDENCE_INCOMPLETE] = true;

			if (depth < MAX_DEPTH && (callee->rule.kind == KS_RULE_CALL ||
						  callee->rule.kind == KS_RULE_SIGNAL))
				return false;
			break;
		}
		if (!caller->route)
			return false;
		if (depth < TELLING_STEPS) {
			note_route(solver, caller, depth, found->evidence);
			ks_sp_evidence_of_step(search,
					       &(struct ks_sp_step){ depth, callee->place.image,
								     &callee->rule,
								     &callee->registers,
								     &caller->registers, live },
					       found);
			live &= ~restored_by(&callee->rule, abi);
		}

		struct ks_stack_word *word =
			ks_stack_word_at(search, caller->registers.values[abi->sp] - 8);
		uint64_t fp = caller->registers.values[abi->fp];

		if (word) {
			trail.steps[trail.count].word = word;
			trail.steps[trail.count++].fp = fp;
		}
		if (word && word->outcome && word->fp == fp && depth + 1 >= TELLING_STEPS) {
			found->evidence[KS_EVIDENCE_INCOMPLETE] =
				word->outcome == KS_UNWOUND_IN_PART;
			break;
		}
		callee = caller;
		caller = pair + (callee == pair);
	}
	keep_trail(search, &trail, found->evidence[KS_EVIDENCE_INCOMPLETE]);
	return true;
}

/* ---- Finding the candidates ---- */

/* Returns how far the CFA lies above sp, or 0 if that is not how the rule finds it. */
static uint64_t frame_bytes_of(const struct ks_sp_search *search)
{
	const struct ks_process_view *process = search->problem->process;
	const struct ks_unwind_rule *rule = &search->rule;
	struct ks_registers registers = unwind_from(search, 0).registers;
	uint64_t bytes;

	if (rule->kind != KS_RULE_CALL && rule->kind != KS_RULE_SIGNAL)
		return 0;
	if (rule->cfa.kind == KS_IS_REGISTER)
		return rule->cfa.reg == process->abi->sp ? (uint64_t)KS_MAX(rule->cfa.value, 0) : 0;
	/* The PLT has an expression, which adds to sp a number that depends on the ip. */
	if (rule->cfa.kind != KS_IS_EXPRESSION ||
	    !ks_dwarf_evaluate(search->place.image,
			       rule->origin + (uint64_t)(int64_t)rule->cfa.value, process,
			       &registers, NULL, &bytes))
		return 0;
	return bytes <= MAX_STUB_FRAME_BYTES ? bytes : 0;
}

/*
 * Most return addresses on a stack are the remains of frames that were overwritten. This tells so
 * at a small part of the cost of an unwind. It goes by frame sizes first, which need no routes.
 */
static bool is_worth_unwinding(struct ks_sp_search *search, uint64_t at)
{
	const struct ks_process_view *process = search->problem->process;
	struct ks_flow_reader *reader = &search->finder.reader;
	struct {
		uint64_t address;
		struct ks_code_place place;
	} chain[QUICK_STEPS];
	uint64_t callee = search->ip;
	size_t count = 0;

	for (const struct ks_stack_word *word; count < QUICK_STEPS &&
					       (word = ks_stack_word_at(search, at)) &&
					       !word->may_be_planted;) {
		__auto_type link = &chain[count++];

		if (!word->is_return || !ks_process_word(process, at, &link->address) ||
		    !process->find_code(process->context, link->address, &link->place))
			return false;

		int32_t bytes = word->outcome ? 0 : ks_flow_caller_bytes(reader, link->place);

		if (!bytes)
			break;
		at += (uint64_t)bytes;
	}
	for (size_t i = 0; i < count && search->rule.kind == KS_RULE_CALL;
	     callee = chain[i++].address - 1)
		if (!ks_route_of_call(&search->finder,
				      ks_flow_return_site(reader, chain[i].place).call,
				      chain[i].address, callee))
			return false;
	return true;
}

static void try_word(struct ks_sp_solver *solver, struct ks_sp_search *search, uint64_t at)
{
	struct ks_sp_candidate *found = &solver->candidates[solver->count];

	if (!is_worth_unwinding(search, at))
		return;
	*found = (struct ks_sp_candidate){ at + 8 - search->frame_bytes, .cfa = at + 8 };
	if (!walk(solver, search, found))
		return;
	ks_sp_evidence_of_frame(search, found);
	if (++solver->count == MAX_CANDIDATES)
		search->finder.reader.steps_left = -1;
}

/* Marks the return addresses. Puts their indexes in @returns, and returns how many. */
static size_t find_returns(struct ks_sp_search *search, uint16_t *returns)
{
	const struct ks_process_view *process = search->problem->process;
	struct ks_span bytes = { 0 };
	struct ks_code_place place;
	size_t count = 0;

	for (uint64_t at = search->low; at < search->high; at += 8) {
		if (bytes.len < 8)
			bytes = process->bytes_at(process->context, at, 8);
		if (!bytes.data)
			continue;

		uint64_t address = ks_little_uint(bytes.data, 8);
		uint16_t index = (uint16_t)((at - search->low) / 8);

		bytes = (struct ks_span){ bytes.data + 8, bytes.len - 8 };
		if (address < LOWEST_CODE || address >= USER_END ||
		    address - search->low < search->high - search->low ||
		    !process->find_code(process->context, address, &place))
			continue;

		struct ks_return_site site = ks_flow_return_site(&search->finder.reader, place);

		search->words[index].is_return = site.call.size;
		search->words[index].may_be_planted = site.may_be_planted;
		if (site.call.size || site.may_be_planted)
			returns[count++] = index;
	}
	return count;
}

/* ---- Choosing one ---- */

/*
 * A candidate whose frames lie within those of a deeper one is true only if the deeper frames have
 * returned, and nothing has overwritten them since.
 */
static void score_candidates(struct ks_sp_solver *solver, const struct ks_sp_search *search)
{
	uint8_t passed_in_part = KS_NOT_PASSED;

	for (size_t i = solver->count; i--;) {
		struct ks_sp_candidate *candidate = &solver->candidates[i];
		struct ks_stack_word *word = ks_stack_word_at(search, candidate->cfa - 8);
		int *evidence = candidate->evidence;
		bool is_refuted =
			evidence[KS_EVIDENCE_OVERWRITTEN] || evidence[KS_EVIDENCE_LOST_CALL];
		bool is_strong =
			evidence[KS_EVIDENCE_DIRECT] || evidence[KS_EVIDENCE_JUMPS] ||
			evidence[KS_EVIDENCE_PROVEN] ||
			(evidence[KS_EVIDENCE_LAST_CALL] && !evidence[KS_EVIDENCE_OWN_CALL]);
		uint8_t passage = is_strong ? KS_PASSED_BY_STRONG : KS_PASSED;

		word->passed_by = KS_MAX(word->passed_by, passed_in_part);
		evidence[KS_EVIDENCE_PASSED] = word->passed_by >= KS_PASSED;
		evidence[KS_EVIDENCE_PASSED_BY_STRONG] = word->passed_by == KS_PASSED_BY_STRONG;
		evidence[KS_EVIDENCE_PASSED_AND_EXPLAINED] =
			evidence[KS_EVIDENCE_PASSED_BY_STRONG] &&
			(evidence[KS_EVIDENCE_JUMPS] || evidence[KS_EVIDENCE_LAST_CALL]);
		candidate->score = ks_sp_score(candidate);
		is_refuted |= candidate->score < HOPELESS_SCORE;
		/* An incomplete unwind might have come by any frame above. */
		if (!is_refuted && is_strong && evidence[KS_EVIDENCE_INCOMPLETE])
			passed_in_part = passage;
		while (!is_refuted && word->next &&
		       (word = &search->words[word->next])->passed_by < passage)
			word->passed_by = passage;
	}
}

/* A caller with a frame pointer does not tell where its callee's frame begins. */
static bool has_same_stack(const struct ks_sp_search *search, const struct ks_sp_candidate *a,
			   const struct ks_sp_candidate *b)
{
	uint16_t next = ks_stack_word_at(search, a->cfa - 8)->next;
	uint64_t first, second;

	return a == b ||
	       (next && next == ks_stack_word_at(search, b->cfa - 8)->next &&
		ks_process_word(search->problem->process, a->cfa - 8, &first) &&
		ks_process_word(search->problem->process, b->cfa - 8, &second) && first == second);
}

/*
 * The calls above the first were made, even if their frames have returned since. The first is
 * known to lead to the sampled function only if that has left a return address of its own.
 */
static void learn(struct ks_sp_solver *solver, struct ks_sp_search *search,
		  const struct ks_sp_candidate *best)
{
	struct checked_unwind callee = unwind_from(search, best->sp), caller;

	if (solver->proven.len > MAX_PROVEN)
		ks_map_fini(&solver->proven);
	for (int depth = 0; depth < 2 * TELLING_STEPS && step(search, &callee, &caller); depth++) {
		if (caller.route < KS_ROUTE_JUMPS &&
		    (depth || best->evidence[KS_EVIDENCE_WAS_CALLED]))
			ks_map_put(&solver->proven, caller.link_key, solver);
		callee = caller;
	}
}

static uint64_t choose(struct ks_sp_solver *solver, struct ks_sp_search *search)
{
	const struct ks_sp_candidate *best = solver->candidates, *end = best + solver->count;
	double rival_odds = 1; /* that of there being no true candidate */

	score_candidates(solver, search);
	for (const struct ks_sp_candidate *other = best; other < end; other++)
		best = other->score > best->score ? other : best;
	for (const struct ks_sp_candidate *other = solver->candidates; other < end; other++)
		if (!has_same_stack(search, other, best))
			rival_odds += exp(other->score / 10.0);

	double lead = best->score - 10 * log(rival_odds);

	if (best->evidence[KS_EVIDENCE_INCOMPLETE] || 2 * lead < MARGIN)
		return 0;
	learn(solver, search, best);
	return lead >= MARGIN ? best->sp : 0;
}

uint64_t ks_sp_solve(struct ks_sp_solver *solver, struct ks_unwinder *unwinder,
		     const struct ks_sp_problem *problem)
{
	const struct ks_process_view *process = problem->process;
	struct ks_sp_search search = {
		problem,
		{ { &solver->flow, unwinder, process, .steps_left = MAX_STEPS },
		  &solver->routes,
		  problem->process_key,
		  problem->read_slot },
		.low = KS_ALIGN_UP(problem->low, 8),
		.high = problem->high / 8 * 8,
		.words = solver->words,
		.ip = problem->registers.values[process->abi->ip],
	};
	uint16_t returns[KS_ARRAY_LEN(solver->words)];

	solver->count = 0;
	if (search.low >= search.high || search.high > USER_END ||
	    !process->find_code(process->context, search.ip, &search.place))
		return 0;
	search.rule = *ks_unwinder_rule(unwinder, process, &problem->registers, search.place);
	search.frame_bytes = frame_bytes_of(&search);
	if (!search.frame_bytes)
		return 0;
	if (!(++solver->sample_count % ROUTE_LIFE_SAMPLES))
		ks_route_cache_fini(&solver->routes);
	search.low = search.high - KS_MIN(search.high - search.low, KS_SP_WINDOW_BYTES);
	memset(search.words, 0, (search.high - search.low) / 8 * sizeof(*search.words));
	/* From the top down, each unwind soon comes to frames that another has been through. */
	for (size_t i = find_returns(&search, returns);
	     i-- && search.finder.reader.steps_left >= 0;)
		try_word(solver, &search, search.low + 8 * (uint64_t)returns[i]);
	return solver->count && search.finder.reader.steps_left >= 0 ? choose(solver, &search) : 0;
}
