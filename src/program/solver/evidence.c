/* evidence.c - what speaks for and against a position of the stack pointer. */
#include "program/solver/search.h"

#define RED_ZONE_BYTES 128
/* A pointer so far below the copy still counts as one into the stack. */
#define BELOW_COPY_BYTES 4096
/* A function's calls leave their return addresses at most so far below any of its instructions' sp.
 */
#define CALL_DEPTH_BYTES 512
#define NEAR_BYTES 32768
#define MAX_LOCALS_BYTES 1024
#define MAX_TELLING_LOCALS 2
/* Smaller numbers are equal by chance. */
#define LEAST_TELLING_VALUE 0x10000

/*
 * Each is ten times the logarithm of the factor by which its evidence changes the odds. They come
 * from a logistic regression on samples whose stack pointer was known, with and without unwind
 * tables.
 */
static const int weights[KS_EVIDENCE_KINDS] = {
	[KS_EVIDENCE_OPEN] = -1,
	[KS_EVIDENCE_POINTER] = 13,
	[KS_EVIDENCE_JUMPS] = 42,
	[KS_EVIDENCE_DIRECT] = 60,
	[KS_EVIDENCE_PROVEN] = 36,
	[KS_EVIDENCE_OWN_CALL] = -31,
	[KS_EVIDENCE_LAST_CALL] = 27,
	[KS_EVIDENCE_PERHAPS_LAST_CALL] = 10,
	[KS_EVIDENCE_EARLIER_CALL] = 5,
	[KS_EVIDENCE_WAS_CALLED] = 20,
	[KS_EVIDENCE_LOST_CALL] = -30,
	[KS_EVIDENCE_NO_CALL_YET] = 10,
	[KS_EVIDENCE_SAVED_BELOW] = -33,
	[KS_EVIDENCE_SCRATCH_BELOW] = -16,
	[KS_EVIDENCE_FRAME_POINTER] = 32,
	[KS_EVIDENCE_SAVED_LOCALS] = 10,
	[KS_EVIDENCE_SCRATCH_LOCALS] = 5,
	[KS_EVIDENCE_ARGUMENT] = 9,
	[KS_EVIDENCE_ECHOES] = -8,
	[KS_EVIDENCE_OVERWRITTEN] = -59,
	[KS_EVIDENCE_FRAME_FITS] = 40,
	[KS_EVIDENCE_FRAME_MISFITS] = -32,
	[KS_EVIDENCE_OPEN_CALLS] = -25,
	[KS_EVIDENCE_POINTER_CALLS] = -15,
	[KS_EVIDENCE_INCOMPLETE] = -40,
	[KS_EVIDENCE_PASSED] = -23,
	[KS_EVIDENCE_PASSED_BY_STRONG] = -24,
	[KS_EVIDENCE_PASSED_AND_EXPLAINED] = 20,
};

int ks_sp_score(const struct ks_sp_candidate *candidate)
{
	int score = 0;

	for (size_t i = 0; i < KS_EVIDENCE_KINDS; i++)
		score += weights[i] * candidate->evidence[i];
	return score;
}

static bool holds_return(const struct ks_sp_search *search, uint64_t address)
{
	const struct ks_stack_word *word = ks_stack_word_at(search, address);

	return word && word->is_return;
}

static bool is_telling(uint64_t value)
{
	return value + LEAST_TELLING_VALUE > 2 * LEAST_TELLING_VALUE;
}

/* Returns a bit for each register that held @value at the sample. */
static uint64_t holders_of(const struct ks_sp_search *search, uint64_t value)
{
	const struct ks_registers *sampled = &search->problem->registers;
	uint64_t holders = 0;

	for (size_t i = 0; is_telling(value) && i < search->problem->process->abi->ip; i++)
		holders |= (uint64_t)(sampled->values[i] == value) << i;
	return holders & sampled->known;
}

/* A step by the frame pointer succeeds from any sp, even from that of a frame long gone. */
static void check_frame_size(struct ks_sp_search *search, const struct ks_sp_step *step,
			     int *evidence)
{
	const struct ks_abi *abi = search->problem->process->abi;
	int64_t bytes = (int64_t)(step->caller->values[abi->sp] - step->callee->values[abi->sp]);
	int32_t expected =
		step->rule->end
			? ks_flow_frame_bytes(&search->finder.reader,
					      (struct ks_code_place){ step->image,
								      .offset = step->rule->start })
			: 0;

	if (expected)
		evidence[bytes == expected ? KS_EVIDENCE_FRAME_FITS : KS_EVIDENCE_FRAME_MISFITS] =
			1;
}

void ks_sp_evidence_of_step(struct ks_sp_search *search, const struct ks_sp_step *step,
			    struct ks_sp_candidate *candidate)
{
	const struct ks_abi *abi = search->problem->process->abi;
	int *evidence = candidate->evidence;
	bool by_sp = step->rule->cfa.kind != KS_IS_REGISTER || step->rule->cfa.reg != abi->fp;

	if (!by_sp && step->live >> abi->fp & 1 && step->rule->kind == KS_RULE_CALL)
		check_frame_size(search, step, evidence);

	for (unsigned int i = 0; step->rule->kind == KS_RULE_CALL && i < abi->ip; i++) {
		struct ks_location location = step->rule->registers[i];
		uint64_t at = step->caller->values[abi->sp] + (uint64_t)(int64_t)location.value;
		uint64_t value = step->callee->values[i], saved = step->caller->values[i];

		if (location.kind != KS_AT_CFA || !(step->callee->known >> i & 1))
			continue;
		/* An epilogue has popped it, and has left the word as it was. */
		if (at < step->callee->values[abi->sp]) {
			evidence[KS_EVIDENCE_OVERWRITTEN] |= saved != value;
			continue;
		}
		evidence[KS_EVIDENCE_OVERWRITTEN] |= holds_return(search, at);
		if (!step->depth)
			evidence[KS_EVIDENCE_ARGUMENT] |=
				!!(holders_of(search, saved) & ~(UINT64_C(1) << i));
		if (step->depth && !(step->live >> i & 1) && is_telling(saved) && saved != value)
			evidence[KS_EVIDENCE_ECHOES] +=
				saved == search->problem->registers.values[i];
		evidence[KS_EVIDENCE_FRAME_POINTER] |=
			by_sp && i == abi->fp && step->live >> i & 1 && value == at;
	}
}

/* No register that is still in use points to a frame that has returned. */
static void find_pointers_below(const struct ks_sp_search *search,
				struct ks_sp_candidate *candidate)
{
	const struct ks_abi *abi = search->problem->process->abi;
	uint64_t value;

	for (unsigned int i = 0; i < abi->ip; i++)
		if (ks_register_get(&search->problem->registers, i, &value) &&
		    value + BELOW_COPY_BYTES >= search->low &&
		    value < candidate->sp - RED_ZONE_BYTES)
			candidate
				->evidence[abi->callee_saved >> i & 1 ? KS_EVIDENCE_SAVED_BELOW
								      : KS_EVIDENCE_SCRATCH_BELOW] =
				1;
}

/* A function keeps many of its values both in a register and in its frame. */
static void find_locals(const struct ks_sp_search *search, struct ks_sp_candidate *candidate)
{
	const struct ks_process_view *process = search->problem->process;
	int32_t lowest_saved = -8;
	uint64_t found = 0, value;

	for (size_t i = 0; i < process->abi->ip; i++)
		if (search->rule.registers[i].kind == KS_AT_CFA)
			lowest_saved = KS_MIN(lowest_saved, search->rule.registers[i].value);
	for (int64_t at = 0;
	     at < KS_MIN((int64_t)search->frame_bytes + lowest_saved, MAX_LOCALS_BYTES); at += 8) {
		uint64_t holders = ks_process_word(process, candidate->sp + (uint64_t)at, &value)
					   ? holders_of(search, value)
					   : 0;

		if (holders & ~found)
			candidate->evidence[holders & process->abi->callee_saved
						    ? KS_EVIDENCE_SAVED_LOCALS
						    : KS_EVIDENCE_SCRATCH_LOCALS]++;
		found |= holders;
	}
	for (int i = KS_EVIDENCE_SAVED_LOCALS; i <= KS_EVIDENCE_SCRATCH_LOCALS; i++)
		candidate->evidence[i] = KS_MIN(candidate->evidence[i], MAX_TELLING_LOCALS);
}

/* Without the function's bounds, its return addresses are told by being near and in place. */
static bool is_own(const struct ks_sp_search *search, uint64_t offset, bool is_just_below)
{
	if (search->rule.end)
		return offset > search->rule.start && offset <= search->rule.end;
	return is_just_below && offset + NEAR_BYTES - search->place.offset < 2 * NEAR_BYTES;
}

/*
 * The latest call that the sampled function made has left its return address just below the frame,
 * and from there the code runs to the sampled instruction without another call. Returns the best
 * such path from any of the function's return addresses that lie where this frame would put them.
 */
static enum ks_path path_from_last_call(struct ks_sp_search *search,
					struct ks_sp_candidate *candidate)
{
	const struct ks_process_view *process = search->problem->process;
	struct ks_flow_reader *reader = &search->finder.reader;
	enum ks_path best = KS_NO_PATH;
	uint64_t address;

	for (uint64_t at = candidate->sp - CALL_DEPTH_BYTES; at < candidate->sp; at += 8) {
		if (!holds_return(search, at) || !ks_process_word(process, at, &address))
			continue;

		struct ks_code_place place = search->place;

		place.offset += address - search->ip;
		if (!is_own(search, place.offset, at + 8 == candidate->sp))
			continue;

		struct ks_location cfa = ks_flow_rule(reader, place, false)->cfa;

		if (cfa.kind != KS_IS_REGISTER || cfa.reg != process->abi->sp ||
		    at + 8 + (uint64_t)cfa.value != candidate->cfa)
			continue;

		enum ks_path path = ks_flow_path(reader, place, (int64_t)(search->ip - address));

		best = KS_MAX(best, path);
		candidate->evidence[KS_EVIDENCE_EARLIER_CALL] = best == KS_NO_PATH;
	}
	return best;
}

static enum ks_path path_from_entry(struct ks_sp_search *search)
{
	struct ks_flow_reader *reader = &search->finder.reader;
	struct ks_code_place entry = { search->place.image, .offset = search->rule.start };

	/* A cold part begins with its function's frame in place, and is entered anywhere. */
	if (!search->rule.end || ks_flow_rule(reader, entry, true)->cfa.value != 8)
		return KS_PERHAPS_PATH;
	return ks_flow_path(reader, entry, (int64_t)(search->place.offset - entry.offset));
}

void ks_sp_evidence_of_frame(struct ks_sp_search *search, struct ks_sp_candidate *candidate)
{
	enum ks_path path = path_from_last_call(search, candidate);
	enum ks_path first = path ? KS_NO_PATH : path_from_entry(search);
	int *evidence = candidate->evidence;
	uint64_t address;

	evidence[KS_EVIDENCE_LAST_CALL] = path == KS_PATH;
	evidence[KS_EVIDENCE_PERHAPS_LAST_CALL] = path == KS_PERHAPS_PATH;
	evidence[KS_EVIDENCE_LOST_CALL] = !path && !first;
	evidence[KS_EVIDENCE_NO_CALL_YET] = first == KS_PATH;
	/* A recursion leaves its return addresses at every depth, whichever call went there. */
	if (evidence[KS_EVIDENCE_OPEN] || evidence[KS_EVIDENCE_POINTER]) {
		evidence[KS_EVIDENCE_OWN_CALL] =
			ks_process_word(search->problem->process, candidate->cfa - 8, &address) &&
			is_own(search, search->place.offset + (address - search->ip), false);
		evidence[KS_EVIDENCE_WAS_CALLED] = !evidence[KS_EVIDENCE_OWN_CALL] &&
						   (path || evidence[KS_EVIDENCE_EARLIER_CALL]);
	}
	find_pointers_below(search, candidate);
	find_locals(search, candidate);
}
