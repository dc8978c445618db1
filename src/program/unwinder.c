#include "program/unwinder.h"

#include <elf.h>

#include "base/map.h"
#include "program/cfi.h"
#include "program/expression.h"
#include "program/go_tables.h"
#include "program/walk/walk.h"

#define CACHED_RULES 8192
/* The code at a program's entry point makes its calls within this many bytes. */
#define ENTRY_CODE_BYTES 96

struct rule_key {
	uint64_t serial, offset;
	bool is_interrupted;
};

/* The keys stand apart, so that looking for a rule touches few pages. */
struct ks_unwinder {
	struct rule_key keys[CACHED_RULES];
	struct ks_unwind_rule rules[CACHED_RULES];
	struct ks_unwind_rule uncached;
};

struct ks_unwinder *ks_unwinder_new(void)
{
	return KS_NEW(struct ks_unwinder);
}

void ks_unwinder_free(struct ks_unwinder *unwinder)
{
	free(unwinder);
}

/* ---- Choosing a rule ---- */

/* musl and arm64's vdso give their sigreturn code no FDE, but the kernel's frame is known. */
static struct ks_unwind_rule signal_rule(const struct ks_abi *abi)
{
	struct ks_unwind_rule rule = { KS_RULE_SIGNAL, abi->ip,
				       .cfa = { KS_IS_REGISTER, .reg = abi->sp } };

	for (size_t i = 0; i <= abi->ip; i++)
		rule.registers[i] =
			(struct ks_location){ KS_AT_CFA, .value = abi->in_signal_frame[i] };
	return rule;
}

/* For code with no tables. A frame pointer would skip the caller of a leaf that has no frame. */
static struct ks_unwind_rule rule_of_code(const struct ks_abi *abi, struct ks_span leaf_code)
{
	int bytes = abi->frameless_bytes(leaf_code);

	if (bytes < 0)
		return ks_frame_pointer_rule(abi);

	struct ks_unwind_rule rule = ks_frame_pointer_rule(abi);

	rule.kind = KS_RULE_CALL;
	rule.is_from_code = true;
	rule.cfa = (struct ks_location){ KS_IS_REGISTER, abi->sp, bytes };
	rule.registers[abi->fp].kind = rule.registers[abi->sp].kind = KS_UNCHANGED;
	if (abi->link != KS_NO_REGISTER)
		rule.registers[abi->ip] = (struct ks_location){ KS_IS_REGISTER, .reg = abi->link };
	return rule;
}

static bool is_seen_without_frame(struct ks_image *image, uint64_t start, uint64_t offset)
{
	uint8_t code[KS_CODE_BYTES];
	size_t size = KS_MIN(offset - start, sizeof(code));

	return start && ks_image_read(image, start, code, size) &&
	       !image->abi->sets_frame_pointer((struct ks_span){ code, size });
}

/* makecontext() plants a return address that follows no call, and whose FDE claims a caller. */
static bool is_coroutine_base(struct ks_image *image, uint64_t offset, struct ks_span code)
{
	uint8_t before[KS_CALL_BYTES];

	return image->abi->ends_coroutine(code) &&
	       ks_image_read(image, offset - sizeof(before), before, sizeof(before)) &&
	       !image->abi->ends_with_call(before);
}

/* The entry point's code ends where it first traps, jumps away or returns. */
static bool is_in_entry_code(struct ks_image *image, uint64_t site, const struct ks_fde *bounds)
{
	uint64_t entry = ks_image_offset_of(image, image->entry_address);

	if (!image->entry_address || site - entry >= ENTRY_CODE_BYTES || bounds->start > entry)
		return false;
	return ks_runs_straight(image, entry, site);
}

/* @offset is that of the frame's ip. A return address may lie past the end of its function. */
static struct ks_unwind_rule find_rule(struct ks_image *image, uint64_t offset, bool is_interrupted)
{
	const struct ks_abi *abi = image->abi;
	uint64_t site = offset - !is_interrupted;
	uint8_t bytes[KS_CODE_BYTES];
	struct ks_span code = { bytes, ks_image_read_some(image, offset, bytes, sizeof(bytes)) };
	struct ks_unwind_rule rule;
	struct ks_fde fde;

	if (code.len >= abi->sigreturn.len &&
	    !memcmp(bytes, abi->sigreturn.data, abi->sigreturn.len))
		return signal_rule(abi);
	if (!is_interrupted && is_coroutine_base(image, offset, code))
		return (struct ks_unwind_rule){ KS_RULE_OUTERMOST, .is_from_code = true };
	/* This is the usual case, in which ks_go_rule() would seek the same FDE only to decline. */
	if (!image->go && ks_fde_find(image, site, &fde) && ks_cfi_rule(image, &fde, site, &rule))
		return rule;
	if (ks_go_rule(image, site, &rule))
		return rule;

	uint64_t misses = image->misses;

	if (ks_fde_find(image, site, &fde) && ks_cfi_rule(image, &fde, site, &rule))
		return rule;

	bool is_in_hole = image->misses != misses;
	/* A function whose start is hidden may keep no frame pointer, and have an outer frame's. */
	bool is_hidden =
		is_in_hole && !fde.start && (is_interrupted || abi->link == KS_NO_REGISTER);

	/* Old linkers give a library an entry point too, in code that is sampled but calls nothing.
	 */
	bool may_be_entry = !is_interrupted || ks_image_segment(image, PT_INTERP);

	if ((!is_interrupted && abi->exits_thread(code)) ||
	    (may_be_entry && is_in_entry_code(image, site, &fde)))
		return (struct ks_unwind_rule){ .kind = KS_RULE_OUTERMOST };
	if (ks_rule_by_walking(image, offset, is_interrupted, is_in_hole, fde.start, fde.end,
			       &rule))
		return rule;
	rule = rule_of_code(abi, is_interrupted ? code : (struct ks_span){ 0 });
	if (rule.kind == KS_RULE_FRAME_POINTER &&
	    (is_hidden || is_seen_without_frame(image, fde.start, offset)))
		rule.kind = KS_RULE_NONE;
	return rule;
}

const struct ks_unwind_rule *ks_unwinder_rule(struct ks_unwinder *unwinder,
					      const struct ks_process_view *process,
					      const struct ks_registers *registers,
					      struct ks_code_place place)
{
	const struct ks_abi *abi = process->abi;
	bool is_interrupted = registers->is_interrupted;
	struct ks_image *image = place.image;

	/* In an unknown file, the frame pointer may be that of any caller, and skip the others. */
	if (image ? image->abi && image->abi != abi : !place.is_generated) {
		unwinder->uncached = (struct ks_unwind_rule){ .kind = KS_RULE_NONE };
		return &unwinder->uncached;
	}
	if (!image || !image->abi) {
		struct ks_span code = { 0 };

		if (is_interrupted)
			code = process->bytes_at(process->context, registers->values[abi->ip], 1);
		unwinder->uncached = rule_of_code(abi, code);
		return &unwinder->uncached;
	}

	size_t slot = ks_hash_pair(image->serial, place.offset) % CACHED_RULES;
	struct rule_key *key = &unwinder->keys[slot];

	if (key->serial != image->serial || key->offset != place.offset ||
	    key->is_interrupted != is_interrupted) {
		*key = (struct rule_key){ image->serial, place.offset, is_interrupted };
		unwinder->rules[slot] = find_rule(image, place.offset, is_interrupted);
	}
	return &unwinder->rules[slot];
}

/* ---- Applying it ---- */

struct step {
	const struct ks_process_view *process;
	const struct ks_unwind_rule *rule;
	const struct ks_registers *callee;
	struct ks_image *image;
	const uint64_t *cfa; /* NULL while that is being worked out */
};

static KS_ALWAYS_INLINE bool evaluate(const struct step *step, struct ks_location location,
				      uint64_t *out)
{
	uint64_t addend = (uint64_t)(int64_t)location.value, value = 0;

	switch (location.kind) {
	case KS_AT_CFA:
	case KS_IS_CFA:
		if (!step->cfa)
			return false;
		value = *step->cfa + addend;
		break;
	case KS_IS_REGISTER:
		if (!ks_register_get(step->callee, location.reg, &value))
			return false;
		value += addend;
		break;
	case KS_AT_EXPRESSION:
	case KS_IS_EXPRESSION:
		if (!ks_dwarf_evaluate(step->image, step->rule->origin + addend, step->process,
				       step->callee, step->cfa, &value))
			return false;
		break;
	default:
		return false;
	}
	if (location.kind == KS_AT_CFA || location.kind == KS_AT_EXPRESSION)
		return ks_process_word(step->process, value, out);
	*out = value;
	return true;
}

static bool find_cfa(const struct step *step, uint64_t *cfa)
{
	const struct ks_abi *abi = step->process->abi;
	struct ks_location saved_fp = step->rule->registers[abi->fp];

	if (evaluate(step, step->rule->cfa, cfa))
		return true;
	/* On arm64 a step by the frame pointer loses sp. The caller's own frame pointer restores
	 * it. */
	if (abi->link == KS_NO_REGISTER || saved_fp.kind != KS_AT_CFA ||
	    !ks_register_get(step->callee, abi->fp, cfa))
		return false;
	*cfa -= (uint64_t)(int64_t)saved_fp.value;
	return true;
}

/* Compilers leave a register's rule as it is when an epilogue pops it. No copy has that slot. */
static bool was_popped(const struct step *step, struct ks_location location)
{
	uint64_t sp;

	return location.kind == KS_AT_CFA && step->callee->is_interrupted &&
	       ks_register_get(step->callee, step->process->abi->sp, &sp) &&
	       *step->cfa + (uint64_t)(int64_t)location.value < sp;
}

/* Sets the registers that the architecture has. Those that cannot be restored become 0. */
static void restore(const struct step *step, struct ks_registers *caller)
{
	const struct ks_abi *abi = step->process->abi;
	const struct ks_unwind_rule *rule = step->rule;
	uint64_t kept = (abi->callee_saved | UINT64_C(1) << rule->return_register) &
			step->callee->known & ~(UINT64_C(1) << abi->ip);
	uint64_t value;

	caller->known = 0;
	caller->is_interrupted = rule->kind == KS_RULE_SIGNAL;
	for (unsigned int i = 0; i <= abi->ip; i++) {
		struct ks_location location = rule->registers[i];

		if (location.kind != KS_UNCHANGED && evaluate(step, location, &value))
			ks_register_set(caller, i, value);
		else if (kept >> i & 1 &&
			 (location.kind == KS_UNCHANGED || was_popped(step, location)))
			ks_register_set(caller, i, step->callee->values[i]);
		else
			caller->values[i] = 0;
	}
	if (rule->registers[abi->sp].kind == KS_UNCHANGED)
		ks_register_set(caller, abi->sp, *step->cfa);
	if (ks_register_get(caller, rule->return_register, &value))
		ks_register_set(caller, abi->ip, value & step->process->address_mask);
	/* The call has overwritten the caller's link register. */
	if (rule->return_register != abi->ip && !caller->is_interrupted)
		caller->known &= ~(UINT64_C(1) << rule->return_register);
}

/* A caller's frame lies higher. Only a leaf may have no frame at all. */
static bool moves_up(const struct step *step)
{
	const struct ks_abi *abi = step->process->abi;
	enum ks_rule_kind kind = step->rule->kind;
	uint64_t sp;

	if (kind == KS_RULE_SIGNAL || kind == KS_RULE_STACK_SWITCH ||
	    !ks_register_get(step->callee, abi->sp, &sp))
		return true;
	return *step->cfa > sp || (*step->cfa == sp && step->callee->is_interrupted);
}

/* Where the code is not at hand, being generated or in a file with no cache, any address may. */
static bool may_follow_call(const struct ks_abi *abi, struct ks_code_place place)
{
	uint8_t code[KS_CALL_BYTES + KS_CODE_BYTES];
	struct ks_span after = { code + KS_CALL_BYTES, abi->sigreturn.len };

	if (!place.image || !place.image->abi)
		return place.is_generated || place.image;
	return ks_image_read(place.image, place.offset - KS_CALL_BYTES, code,
			     KS_CALL_BYTES + after.len) &&
	       (abi->ends_with_call(code) || abi->ends_coroutine(after) ||
		!memcmp(after.data, abi->sigreturn.data, after.len) ||
		ks_go_is_goroutine_base(place.image, place.offset));
}

/* Works like ks_unwind_step(), but puts the registers in @caller, also where it fails. */
static bool find_caller(const struct ks_process_view *process, const struct ks_unwind_rule *rule,
			const struct ks_registers *registers, struct ks_registers *caller,
			struct ks_code_place *place)
{
	const struct ks_abi *abi = process->abi;
	struct step step = { process, rule, registers, .image = place->image };
	uint64_t cfa, ip;

	if (rule->kind <= KS_RULE_OUTERMOST ||
	    !(rule->cfa.kind == KS_PAST_GO_SWITCH
		      ? ks_go_find_cfa(*place, process, registers, rule, &cfa)
		      : find_cfa(&step, &cfa)))
		return false;
	step.cfa = &cfa;
	restore(&step, caller);

	struct ks_code_place found = { 0 };

	if (!moves_up(&step) || !ks_register_get(caller, abi->ip, &ip) ||
	    !process->find_code(process->context, ip, &found))
		return false;

	bool by_pointer =
		rule->kind >= KS_RULE_FRAME_POINTER && rule->cfa.kind != KS_PAST_GO_SWITCH;

	if ((by_pointer && caller->values[abi->fp] == registers->values[abi->fp]) ||
	    ((by_pointer || rule->is_from_code) && !may_follow_call(abi, found)))
		return false;
	*place = found;
	return true;
}

bool ks_unwind_step(const struct ks_process_view *process, const struct ks_unwind_rule *rule,
		    struct ks_registers *registers, struct ks_code_place *place)
{
	struct ks_registers caller = { 0 };

	if (!find_caller(process, rule, registers, &caller, place))
		return false;
	*registers = caller;
	return true;
}

size_t ks_unwind(struct ks_unwinder *unwinder, const struct ks_process_view *process,
		 struct ks_registers registers, struct ks_user_frame *frames, size_t room,
		 bool *is_whole)
{
	const struct ks_abi *abi = process->abi;
	/* Two sets of registers take turns, since clearing and copying one is slow. */
	struct ks_registers turns[2] = { registers };
	struct ks_code_place place = { 0 };
	bool goes_on = process->find_code(process->context, registers.values[abi->ip], &place);
	bool may_skip = false;
	size_t count = 0;

	*is_whole = false;
	while (count < room) {
		const struct ks_registers *own = &turns[count % 2];
		struct ks_user_frame *frame = &frames[count++];

		*frame = (struct ks_user_frame){ .ip = own->values[abi->ip] };
		ks_register_get(own, abi->sp, &frame->sp);
		if (!goes_on)
			break;

		const struct ks_unwind_rule *rule = ks_unwinder_rule(unwinder, process, own, place);

		/* The kernel and makecontext() plant return addresses that follow no call. */
		frame->follows_call = !own->is_interrupted && rule->kind != KS_RULE_SIGNAL &&
				      !(rule->kind == KS_RULE_OUTERMOST && rule->is_from_code);
		if (!own->is_interrupted && rule->end && place.offset == rule->end)
			*frame = (struct ks_user_frame){ frame->ip - 1, .sp = frame->sp };
		/* Nothing shows that an unreadable file keeps frame pointers, so frames may be
		 * missing. */
		may_skip |= place.image && !place.image->abi;
		*is_whole = rule->kind == KS_RULE_OUTERMOST && !may_skip;
		if (!find_caller(process, rule, own, &turns[count % 2], &place))
			break;
	}
	return count;
}
