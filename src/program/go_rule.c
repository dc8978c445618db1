/*
 * go_rule.c - how to unwind a frame of a Go program.
 *
 * On x86-64 a frame has the return address at its top, and the caller's frame pointer below that.
 * On arm64 the return address is at the bottom, and the caller's frame pointer is below the frame.
 */
#include <elf.h>

#include "program/arch/x86_code.h"
#include "program/go_tables.h"

/* A function sets its frame pointer within this many bytes, after checking the stack's size. */
#define PROLOGUE_BYTES 96
#define MAX_FRAME_BYTES (1 << 30)
/* On arm64 the runtime saves the link register in this much stack before it injects a call. */
#define INJECTED_BYTES 16
/* The runtime's functions that switch stacks have frames no larger than this. */
#define MAX_SWITCHING_FRAME_BYTES 1024
#define NEVER UINT64_MAX
#define ARM64_G_REGISTER 28

/* From Go 1.16 to 1.20, the runtime's structs g and m have these members at these offsets. */
enum { G_M = 48, G_SCHED_SP = 56, G_SCHED_BP = 104, M_CURG = 192 };

enum role {
	ORDINARY,
	BEGINS_STACK,	/* nothing called it, or it has left its caller's stack for good */
	SWITCHES_STACK, /* it calls on another stack, and then returns to its own */
	INJECTED,	/* a signal handler has made it look called by the interrupted code */
	LOSES_SP,	/* it sets the stack pointer in some other way */
	UNKNOWN_ROLE,
};

/* The flags of a function tell only some roles, and Go 1.16 has none. */
static const struct {
	const char *name;
	enum role role;
} roles[] = {
	{ "runtime.goexit", BEGINS_STACK },
	{ "runtime.mstart", BEGINS_STACK },
	{ "runtime.rt0_go", BEGINS_STACK },
	{ "runtime.mcall", BEGINS_STACK },
	{ "runtime.morestack", BEGINS_STACK },
	{ "runtime.systemstack", SWITCHES_STACK },
	{ "runtime.asmcgocall", SWITCHES_STACK },
	{ "runtime.cgocallback", SWITCHES_STACK },
	{ "runtime.nanotime1", SWITCHES_STACK },
	{ "runtime.walltime", SWITCHES_STACK },
	{ "runtime.walltime1", SWITCHES_STACK },
	{ "runtime.asyncPreempt", INJECTED },
	{ "runtime.sigpanic", INJECTED },
	{ "runtime.gogo", LOSES_SP },
	/* Go's own unwinder stops here, but the kernel's signal frame leads on. */
	{ "runtime.sigtramp", ORDINARY },
};

/* These set the frame pointer. */
static const struct {
	uint16_t machine;
	char start[5];
	uint8_t len;
} frame_setters[] = {
	{ EM_X86_64, "\x55\x48\x89\xe5", 4 },  /* push %rbp; mov %rsp,%rbp, since Go 1.21 */
	{ EM_X86_64, "\x48\x8d\x6c\x24", 5 },  /* lea N(%rsp),%rbp */
	{ EM_X86_64, "\x48\x8d\x2c\x24", 4 },  /* the same, where N is 0 */
	{ EM_X86_64, "\x48\x8d\xac\x24", 8 },  /* and where it is large */
	{ EM_AARCH64, "\xfd\x23\x00\xd1", 4 }, /* sub x29, sp, #8 */
};

static enum role role_of(struct ks_image *image, const struct ks_go_function *function)
{
	KS_SCOPED(ks_buf) buffer = { 0 };
	const char *name = ks_go_function_name(image, function, &buffer);

	for (size_t i = 0; name && i < KS_ARRAY_LEN(roles); i++)
		if (!strcmp(name, roles[i].name))
			return roles[i].role;
	if (function->is_top_frame)
		return name || function->is_special ? BEGINS_STACK : UNKNOWN_ROLE;
	if (!name && function->is_special && (function->is_assembly || function->writes_sp))
		return UNKNOWN_ROLE;
	return function->writes_sp ? LOSES_SP : ORDINARY;
}

/* Finds the offset from which the function has set its frame pointer, or NEVER. */
static bool find_frame_setup(struct ks_image *image, const struct ks_go_function *function,
			     uint64_t *out)
{
	uint8_t code[PROLOGUE_BYTES];
	size_t size = KS_MIN(function->end - function->start, sizeof(code));
	size_t got = ks_image_read_some(image, function->start, code, size);

	*out = NEVER;
	for (size_t i = 0; i < KS_ARRAY_LEN(frame_setters); i++) {
		const uint8_t *at = memmem(code, got, frame_setters[i].start, 4);

		if (at && frame_setters[i].machine == image->abi->machine)
			*out = KS_MIN(*out,
				      function->start + (size_t)(at - code) + frame_setters[i].len);
	}
	return *out != NEVER || got == size;
}

/* On arm64, systemstack undoes its frame by hand before a tail call, which pcsp does not show. */
static bool is_arm64_jump(struct ks_image *image, uint64_t offset)
{
	uint8_t code[4];

	return image->abi->machine == EM_AARCH64 &&
	       ks_image_read(image, offset, code, sizeof(code)) &&
	       (ks_little_uint(code, sizeof(code)) & 0xfffffc1f) == 0xd61f0000;
}

/* Whether the instruction at @offset frees the frame. The frame pointer may be restored by then. */
static bool frees_frame(struct ks_image *image, uint64_t offset, struct ks_go_sp_delta delta)
{
	uint8_t code[3];

	if (image->abi->machine == EM_AARCH64)
		return delta.end - offset == 4;
	/* This is "add $N,%rsp", or "sub $-128,%rsp". */
	return delta.end - offset <= 7 && ks_image_read(image, offset, code, sizeof(code)) &&
	       code[0] == 0x48 && (code[1] | 2) == 0x83 && (code[2] == 0xc4 || code[2] == 0xec);
}

/* A call in Go preserves only the frame pointer, and on arm64 the pointer to the goroutine. */
static struct ks_unwind_rule rule_by_sp(const struct ks_abi *abi, int32_t delta, bool has_saved_fp,
					bool is_injected)
{
	struct ks_unwind_rule rule = ks_frame_pointer_rule(abi);
	struct ks_location *registers = rule.registers;

	rule.kind = is_injected ? KS_RULE_SIGNAL : KS_RULE_CALL;
	rule.cfa = (struct ks_location){ KS_IS_REGISTER, abi->sp, delta + 8 };
	if (abi->link != KS_NO_REGISTER) {
		int32_t size = rule.cfa.value = delta + (is_injected ? INJECTED_BYTES : 0);

		registers[abi->fp].value = -size - 8;
		registers[ARM64_G_REGISTER].kind = KS_UNCHANGED;
		registers[abi->ip] =
			delta ? (struct ks_location){ KS_AT_CFA, .value = -size }
			      : (struct ks_location){ KS_IS_REGISTER, .reg = abi->link };
		if (is_injected)
			registers[abi->link] =
				(struct ks_location){ KS_AT_CFA, .value = -INJECTED_BYTES };
	}
	registers[abi->sp].kind = KS_UNCHANGED;
	if (!has_saved_fp)
		registers[abi->fp].kind = KS_UNCHANGED;
	return rule;
}

static struct ks_unwind_rule stack_switch_rule(const struct ks_abi *abi)
{
	struct ks_unwind_rule rule = ks_frame_pointer_rule(abi);

	rule.kind = KS_RULE_STACK_SWITCH;
	if (abi->link != KS_NO_REGISTER) {
		rule.cfa.kind = KS_PAST_GO_SWITCH;
		rule.registers[ARM64_G_REGISTER].kind = KS_UNCHANGED;
	}
	return rule;
}

/* Before Go 1.21, x86-64's systemstack and asmcgocall have no frame. */
static struct ks_unwind_rule frameless_switch_rule(const struct ks_abi *abi)
{
	struct ks_unwind_rule rule = stack_switch_rule(abi);

	rule.cfa.kind = KS_PAST_GO_SWITCH;
	rule.registers[abi->fp].kind = KS_UNCHANGED;
	return rule;
}

static struct ks_unwind_rule rule_at(struct ks_image *image, const struct ks_go_function *function,
				     enum role role, uint64_t offset, struct ks_go_sp_delta delta)
{
	static const struct ks_unwind_rule none = { .kind = KS_RULE_NONE };
	const struct ks_abi *abi = image->abi;
	bool may_have_moved = role == SWITCHES_STACK || role == LOSES_SP;
	uint64_t setup;

	/* The compiler gives a frame pointer to every function that has a frame. */
	if (!find_frame_setup(image, function, &setup) && (delta.bytes || may_have_moved)) {
		if (function->is_assembly || may_have_moved)
			return none;
		setup = function->start;
	}
	if (delta.bytes < 0 || delta.bytes > MAX_FRAME_BYTES)
		return none;
	/* Such a frame is laid out by hand, and may have the link register anywhere. */
	if (delta.bytes && setup == NEVER && abi->link != KS_NO_REGISTER)
		return none;

	bool has_frame = delta.bytes && offset >= setup;

	if (role == SWITCHES_STACK && offset % 4 == 0 && is_arm64_jump(image, offset))
		return rule_by_sp(abi, 0, false, false);
	if (may_have_moved && has_frame && !frees_frame(image, offset, delta))
		return stack_switch_rule(abi);
	if (may_have_moved && setup == NEVER && offset != function->start)
		return role == SWITCHES_STACK && abi->link == KS_NO_REGISTER
			       ? frameless_switch_rule(abi)
			       : none;
	return rule_by_sp(abi, delta.bytes, has_frame, role == INJECTED);
}

bool ks_go_rule(struct ks_image *image, uint64_t offset, struct ks_unwind_rule *out)
{
	struct ks_go_function function;
	struct ks_go_sp_delta delta;
	uint64_t setup;

	/* Go's linker also lists the C functions that it links, which have no frame sizes. */
	if (!ks_go_function_find(image, offset, &function) ||
	    (function.has_record && !function.pcsp_index))
		return false;

	enum role role = role_of(image, &function);

	*out = (struct ks_unwind_rule){ .kind = KS_RULE_NONE };
	if (role == BEGINS_STACK)
		out->kind = KS_RULE_OUTERMOST;
	else if (role == UNKNOWN_ROLE)
		out->kind = KS_RULE_NONE;
	else if (ks_go_sp_delta_at(image, &function, offset, &delta))
		*out = rule_at(image, &function, role, offset, delta);
	else if (offset == function.start)
		*out = rule_by_sp(image->abi, 0, false, role == INJECTED);
	else if (role != INJECTED && find_frame_setup(image, &function, &setup) &&
		 offset >= setup) {
		if (role != SWITCHES_STACK)
			return false;
		*out = stack_switch_rule(image->abi);
	}
	out->start = function.start;
	out->end = function.end;
	return true;
}

bool ks_go_is_goroutine_base(struct ks_image *image, uint64_t offset)
{
	struct ks_go_function function;

	/* goexit begins with a no-op, which stands for the call that never was. */
	return ks_go_function_find(image, offset, &function) &&
	       offset - function.start == (image->abi->machine == EM_AARCH64 ? 4 : 1) &&
	       role_of(image, &function) == BEGINS_STACK;
}

/* Returns the offset of what a direct call that returns to @offset has called, or NEVER. */
static uint64_t callee_before(struct ks_image *image, uint64_t offset)
{
	uint8_t code[KS_X86_CALL_BYTES];
	int32_t distance;

	return ks_image_read(image, offset - sizeof(code), code, sizeof(code)) &&
			       ks_x86_call_before(code, &distance) == KS_DIRECT_CALL
		       ? offset + (uint64_t)(int64_t)distance
		       : NEVER;
}

/*
 * The frame pointer is still the caller's, so following it would skip the caller. The return
 * address lies below it by the size of the caller's frame, which is unknown until the caller is.
 * A word there is taken only if it follows a call of this function, in a function whose frame has
 * just that size, which the frame record's own call leads to, and if no other word does all that.
 */
static bool find_cfa_x86_64(struct ks_code_place place, const struct ks_process_view *process,
			    const struct ks_registers *registers, const struct ks_unwind_rule *rule,
			    uint64_t *out)
{
	struct ks_image *image = place.image;
	uint64_t ip, fp, word;
	size_t matches = 0;

	if (!ks_register_get(registers, image->abi->ip, &ip) ||
	    !ks_register_get(registers, image->abi->fp, &fp) ||
	    !ks_process_word(process, fp + 8, &word))
		return false;

	uint64_t base = ip - place.offset, caller_start = callee_before(image, word - base);

	for (int32_t size = 8; size <= MAX_SWITCHING_FRAME_BYTES &&
			       ks_process_word(process, fp - (uint64_t)size, &word);
	     size += 8) {
		struct ks_go_function caller;
		struct ks_go_sp_delta delta;

		if (ks_go_function_find(image, word - base - 1, &caller) &&
		    (caller_start == NEVER || caller_start == caller.start) &&
		    callee_before(image, word - base) == rule->start &&
		    ks_go_sp_delta_at(image, &caller, word - base - 1, &delta) &&
		    delta.bytes == size) {
			*out = fp - (uint64_t)size + 8;
			matches++;
		}
	}
	return matches == 1;
}

/*
 * Before Go 1.21, a switch to the system's stack clears the frame pointer. The runtime has saved it
 * in the goroutine that the thread runs, along with the stack pointer, which lies just above it.
 */
static bool find_cfa_arm64(const struct ks_process_view *process,
			   const struct ks_registers *registers, uint64_t *out)
{
	uint64_t fp = 0, g = 0, m = 0, sp = 0, next = 0;

	if (!ks_register_get(registers, process->abi->fp, &fp))
		return false;
	if (!fp &&
	    !(ks_register_get(registers, ARM64_G_REGISTER, &g) &&
	      ks_process_word(process, g + G_M, &m) && ks_process_word(process, m + M_CURG, &g) &&
	      ks_process_word(process, g + G_SCHED_SP, &sp) &&
	      ks_process_word(process, g + G_SCHED_BP, &fp) && fp + 8 == sp))
		return false;
	*out = fp + 16;
	return ks_process_word(process, fp, &next) && next != fp;
}

bool ks_go_find_cfa(struct ks_code_place place, const struct ks_process_view *process,
		    const struct ks_registers *registers, const struct ks_unwind_rule *rule,
		    uint64_t *out)
{
	return process->abi->machine == EM_AARCH64
		       ? find_cfa_arm64(process, registers, out)
		       : find_cfa_x86_64(place, process, registers, rule, out);
}
