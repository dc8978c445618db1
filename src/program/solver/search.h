/* search.h - one search for a stack pointer, as the files of this folder share it. */
#pragma once
#include "program/solver/routes.h"
#include "program/solver/sp_solver.h"

/* One word of the copy. */
struct ks_stack_word {
	bool is_return;	     /* it points just after a call */
	bool may_be_planted; /* it follows none, but may be a return address too */
	/* What an unwind has found above this return address, if one has come by. */
	enum { KS_NOT_UNWOUND, KS_UNWOUND_WHOLE, KS_UNWOUND_IN_PART } outcome : 8;
	uint8_t passed_by; /* the best enum ks_passage of the candidates below */
	uint16_t next;	   /* the index of the next return address; 0 if none is in the copy */
	uint64_t fp;	   /* the frame pointer with which the outcome holds */
};

enum ks_passage { KS_NOT_PASSED, KS_PASSED, KS_PASSED_BY_STRONG };

/* Most hold or do not. Those in the plural are counted. */
enum ks_sp_evidence {
	/* The route from the candidate's call to the sampled function, in the order of ks_route. */
	KS_EVIDENCE_OPEN,
	KS_EVIDENCE_POINTER,
	KS_EVIDENCE_JUMPS,
	KS_EVIDENCE_DIRECT,
	KS_EVIDENCE_PROVEN,   /* an earlier stack has shown that this call leads to that function */
	KS_EVIDENCE_OWN_CALL, /* the call names no function, and lies in the sampled one itself */

	/* What the sampled function's own calls have left below its frame. */
	KS_EVIDENCE_LAST_CALL,	       /* a return address from which the code runs to the sample */
	KS_EVIDENCE_PERHAPS_LAST_CALL, /* one from which it may, as through a switch */
	KS_EVIDENCE_EARLIER_CALL,      /* only one from which it cannot without another call */
	KS_EVIDENCE_WAS_CALLED,	 /* any of those, below a call that does not name the function */
	KS_EVIDENCE_LOST_CALL,	 /* none that fits, though the function must have made a call */
	KS_EVIDENCE_NO_CALL_YET, /* none that fits, and the function need not have made any */

	/* What the registers tell. */
	KS_EVIDENCE_SAVED_BELOW,   /* one that calls preserve points below the frame */
	KS_EVIDENCE_SCRATCH_BELOW, /* another one does */
	KS_EVIDENCE_FRAME_POINTER, /* the frame pointer points to where one of the frames saved it
				    */
	KS_EVIDENCE_SAVED_LOCALS, /* one that calls preserve has the value of a word in the frame */
	KS_EVIDENCE_SCRATCH_LOCALS, /* another one has */
	KS_EVIDENCE_ARGUMENT,	    /* one has a value that the caller kept in another */
	KS_EVIDENCE_ECHOES, /* one has the value that it had in a caller, but not in between */

	/* What the frames above tell. */
	KS_EVIDENCE_OVERWRITTEN, /* where a register was saved, there is something else */
	KS_EVIDENCE_FRAME_FITS,	 /* one with a frame pointer has the size that its prologue gives it
				  */
	KS_EVIDENCE_FRAME_MISFITS, /* it has another */
	KS_EVIDENCE_OPEN_CALLS,	   /* a call with that route which no stack has proven */
	KS_EVIDENCE_POINTER_CALLS, /* likewise */
	KS_EVIDENCE_INCOMPLETE,	   /* the unwind leads into code for which there is no rule */

	/* The unwind of a deeper candidate comes by this one, so those frames may be live. */
	KS_EVIDENCE_PASSED,
	KS_EVIDENCE_PASSED_BY_STRONG, /* its call is known to lead there, or its last call fits */
	KS_EVIDENCE_PASSED_AND_EXPLAINED, /* by this one's tail call or last call, which left those
					 frames */

	KS_EVIDENCE_KINDS
};

struct ks_sp_candidate {
	uint64_t sp, cfa;

	int evidence[KS_EVIDENCE_KINDS];
	int score;
};

struct ks_sp_search {
	const struct ks_sp_problem *problem;
	struct ks_route_finder finder;
	uint64_t low, high;
	struct ks_stack_word *words; /* one for each from @low to @high */

	/* These are of the sampled instruction. */
	uint64_t ip, frame_bytes;
	struct ks_code_place place;
	struct ks_unwind_rule rule;
};

/* Returns NULL outside the copy. */
static inline struct ks_stack_word *ks_stack_word_at(const struct ks_sp_search *search,
						     uint64_t address)
{
	return address >= search->low && address < search->high
		       ? &search->words[(address - search->low) / 8]
		       : NULL;
}

/* One step of a candidate's unwind. Step 0 leaves the sampled function. */
struct ks_sp_step {
	int depth;
	struct ks_image *image;
	const struct ks_unwind_rule *rule; /* this and @image are the callee's */
	const struct ks_registers *callee, *caller;
	uint64_t live; /* a bit for each register of @callee that no step has restored */
};

/* These add the evidence that a step gives, and that in the sampled function's own frame. */
void ks_sp_evidence_of_step(struct ks_sp_search *search, const struct ks_sp_step *step,
			    struct ks_sp_candidate *candidate);
void ks_sp_evidence_of_frame(struct ks_sp_search *search, struct ks_sp_candidate *candidate);

/* Returns ten times the logarithm of the odds that it is true, rather than no candidate at all. */
int ks_sp_score(const struct ks_sp_candidate *candidate);
