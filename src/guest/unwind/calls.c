#include "guest/unwind/calls.h"

#include "base/text.h"
#include "program/arch/x86_code.h"

#define MAX_READ_BYTES ((size_t)64 << 20)
#define MIN_READ_BYTES 512 /* what any read costs */
#define MAX_CALLS (1u << 17)
/* How far tail calls are followed. */
#define MAX_REACHED 24
#define MAX_FUNCTION_BYTES 32768
#define FUNCTION_ALIGNMENT 16
/* Code that was paged out is read again after this many questions, or about twenty samples. */
#define RETRY_QUESTIONS 512

/* The functions that a call can end up in, by jumps: tail calls, cold parts and return thunks. */
struct reach {
	uint32_t starts[MAX_REACHED]; /* the called one first; kernel code spans less than 4 GiB */
	uint32_t count;
	bool anywhere;
	bool is_partial;  /* some code could not be read */
	uint64_t read_at; /* as a count of questions */
};

struct reader {
	struct ks_guest_code *code;
	struct reach *reach;
	size_t bytes;
};

void ks_calls_fini(struct ks_calls *calls)
{
	KS_MAP_FOR_EACH(slot, &calls->by_return_gva)
		free(slot->value);
	ks_map_fini(&calls->by_return_gva);
}

static enum ks_link link_to(const struct reach *reach, const struct ks_symbol *function)
{
	for (size_t i = 0; i < reach->count; i++)
		if (reach->starts[i] == (uint32_t)function->start)
			return i ? KS_LINK_JUMP : KS_LINK_CALL;
	return reach->anywhere || reach->is_partial ? KS_LINK_POSSIBLE : KS_LINK_NONE;
}

/* A tail call comes after the frame is undone, which rules out most bytes that look like a jump. */
static bool may_be_tail_call(struct ks_guest_code *code, uint64_t gva)
{
	struct ks_orc_rule rule = ks_guest_code_rule(code, gva);

	return rule.kind != KS_ORC_CALL || (ks_orc_is_from_sp(rule) && rule.top.offset == 8);
}

/* Functions are aligned and padded. What follows at once is a label within assembly code. */
static bool runs_into_next(const struct ks_symbol *function, const struct ks_buf *text)
{
	return (function->start + function->size) % FUNCTION_ALIGNMENT &&
	       text->len == function->size && !strstr(function->name, ".cold") &&
	       !ks_x86_ends_flow((struct ks_span){ text->items, text->len });
}

/* Adds @function and, depth first, all that it jumps to. */
static void follow_jumps(struct reader *reader, const struct ks_symbol *function)
{
	struct ks_guest_code *code = reader->code;
	struct reach *reach = reader->reach;
	size_t size = KS_MIN(function->size, MAX_FUNCTION_BYTES);
	KS_SCOPED(ks_buf) text = { 0 };
	int64_t distance = 0;

	if (link_to(reach, function) >= KS_LINK_JUMP)
		return;
	reach->anywhere |=
		reach->count == MAX_REACHED || ks_starts_with(function->name, "__x86_indirect_");
	if (reach->count == MAX_REACHED)
		return;
	reach->starts[reach->count++] = (uint32_t)function->start;
	reach->is_partial |=
		!ks_vspace_read_buf(&code->kernel->space, function->start, size, &text);
	reader->bytes += MIN_READ_BYTES + size;
	for (size_t at = 0; at < text.len; at++) {
		enum ks_call_kind kind = ks_x86_jump_at(
			(struct ks_span){ text.items + at, text.len - at }, &distance);
		uint64_t gva = function->start + at, target = gva + (uint64_t)distance;

		reach->anywhere |= kind == KS_INDIRECT_CALL && may_be_tail_call(code, gva);
		if (kind != KS_DIRECT_CALL || target - function->start < function->size)
			continue;

		const struct ks_symbol *other = ks_guest_code_function(code, target);

		if (other && (strstr(other->name, ".cold") ||
			      (other->start == target && may_be_tail_call(code, gva))))
			follow_jumps(reader, other);
	}

	const struct ks_symbol *next =
		runs_into_next(function, &text)
			? ks_guest_code_function(code, function->start + size)
			: NULL;

	if (next)
		follow_jumps(reader, next);
}

static void follow_call(struct reader *reader, uint64_t return_gva)
{
	struct ks_guest_code *code = reader->code;
	struct reach *reach = reader->reach;
	uint8_t before[KS_X86_CALL_BYTES];
	int32_t distance;

	bool is_text = ks_guest_code_text(code, return_gva - 1);

	/* The code that booted the kernel has been freed. */
	reach->anywhere = !is_text && ks_guest_code_function(code, return_gva - 1);
	if (reach->anywhere)
		return;
	if (!ks_vspace_read(&code->kernel->space, return_gva - sizeof(before), before,
			    sizeof(before))) {
		reach->is_partial = is_text;
		return;
	}

	enum ks_call_kind kind = ks_x86_call_before(before, &distance);

	/* Older kernels enter the first function of a CPU by a far return. */
	if (kind != KS_DIRECT_CALL) {
		reach->anywhere = kind == KS_INDIRECT_CALL ||
				  ks_guest_code_rule(code, return_gva - 1).kind == KS_ORC_END;
		return;
	}

	const struct ks_symbol *called =
		ks_guest_code_function(code, return_gva + (uint64_t)(int64_t)distance);

	/* A target with no name is a thunk or a trampoline that the kernel made. */
	if (called)
		follow_jumps(reader, called);
	else
		reach->anywhere = true;
}

bool ks_calls_link(struct ks_calls *calls, struct ks_guest_code *code, uint64_t return_gva,
		   const struct ks_symbol *callee, size_t *read_bytes, enum ks_link *out)
{
	if (calls->generation != code->generation || calls->by_return_gva.len > MAX_CALLS)
		ks_calls_fini(calls);
	calls->generation = code->generation;
	calls->questions++;

	struct reach *reach = ks_map_get(&calls->by_return_gva, return_gva);
	bool is_due = !reach ||
		      (reach->is_partial && calls->questions - reach->read_at > RETRY_QUESTIONS);

	if (is_due && *read_bytes <= MAX_READ_BYTES) {
		struct reader reader = { code, reach ?: KS_NEW(struct reach), MIN_READ_BYTES };

		ks_map_put(&calls->by_return_gva, return_gva, reach = reader.reach);
		*reach = (struct reach){ .read_at = calls->questions };
		follow_call(&reader, return_gva);
		*read_bytes += reader.bytes;
	}
	if (reach)
		*out = link_to(reach, callee);
	return reach;
}
