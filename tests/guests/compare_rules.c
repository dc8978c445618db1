/*
 * compare_rules.c - holds the rules that are worked out from code against a kernel's ORC tables.
 *
 *   compare_rules RAM
 *
 * It judges the last byte of each call in the kernel's text, which is where stacks pass. Each line
 * has a function, and "right", "WRONG" or "missed" for one of its calls.
 */
#include <stdio.h>

#include "base/file.h"
#include "guest/kernel/search.h"
#include "guest/memory/ram_image.h"
#include "guest/unwind/code_rules.h"
#include "program/walk/effects.h"

static bool is_same_place(struct ks_orc_place a, struct ks_orc_place b)
{
	return a.base == b.base && (a.base == KS_ORC_NOWHERE || a.offset == b.offset) &&
	       (a.base != KS_ORC_REGISTER || a.reg == b.reg);
}

/* A function that keeps a frame pointer can be described from that, or from the stack pointer. */
static const char *judge(struct ks_solver *solver, const struct ks_symbol *function, uint64_t gva)
{
	struct ks_orc_rule truth = ks_guest_code_rule(solver->code, gva);
	struct ks_orc_rule found = ks_rule_from_code(solver, function, gva);

	if (truth.kind == KS_ORC_UNKNOWN || truth.kind == KS_ORC_END)
		return NULL;
	if (found.kind == KS_ORC_UNKNOWN)
		return "missed";
	if (ks_orc_is_from_sp(found) != ks_orc_is_from_sp(truth))
		return NULL;
	return found.kind == truth.kind && is_same_place(found.top, truth.top) &&
			       (found.kind != KS_ORC_CALL ||
				is_same_place(found.saved_bp, truth.saved_bp))
		       ? "right"
		       : "WRONG";
}

static void compare(struct ks_solver *solver, const struct ks_symbol *function)
{
	KS_SCOPED(ks_buf) text = { 0 };
	struct ks_effects effects;

	if (!ks_vspace_read_buf(&solver->code->kernel->space, function->start, function->size,
				&text))
		return;
	for (size_t at = 0; at < text.len; at += effects.size ?: 1) {
		effects = ks_x86_effects((struct ks_span){ text.items + at, text.len - at });
		solver->read_bytes = 0;

		const char *verdict =
			effects.flow == KS_FLOW_CALLS
				? judge(solver, function, function->start + at + effects.size - 1)
				: NULL;

		if (verdict)
			printf("%s %s\n", function->name, verdict);
	}
}

int main(int argc, char **argv)
{
	KS_AUTO(ks_guest_kernel) kernel = NULL;
	KS_SCOPED(ks_ram) ram = { 0 };
	struct ks_error err;

	if (argc != 2)
		return 2;

	KS_AUTO_CLOSE int fd = ks_open_regular(argv[1], &err);

	if (fd < 0 || ks_ram_of_image(&fd, &ram, &err) ||
	    ks_guest_kernel_find(&ks_guest_x86_64, &ram, (struct ks_guest_hint){ 0 }, &kernel,
				 &err)) {
		fprintf(stderr, "%s\n", err.msg);
		return 1;
	}

	KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);
	KS_SCOPED(ks_solver) solver = { .code = code };

	for (uint64_t gva = kernel->at.stext; gva < kernel->at.etext; gva++) {
		const struct ks_symbol *function = ks_guest_code_function(code, gva);

		if (function && function->size) {
			compare(&solver, function);
			gva = function->start + function->size - 1;
		}
	}
	return 0;
}
