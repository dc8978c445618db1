/*
 * oracle.c - kvmscope-oracle is kvmscope for the Intel lab, with a check on each guest stack.
 *
 * It records as kvmscope does, from the same copies of the guest's stacks. It then unwinds each
 * kernel sample once more from the true stack pointer, and writes a line to the file "verdicts":
 * a word, the stack that was recorded, "|", and the true one.
 */
#include <bpf/bpf.h>
#include <err.h>

#include "capture/guests/guest_captures.h"
#include "cli/command.h"
#include "guest/unwind/unwind.h"
#include "oracle.h"
#include "oracle.skel.h"

/* The linker puts the first of each pair in the place of the second. */
__typeof__(ks_guest_captures_take) wrapped_take __asm__("__wrap_ks_guest_captures_take");
__typeof__(ks_guest_captures_take) real_take __asm__("__real_ks_guest_captures_take");
__typeof__(ks_unwind_kernel) wrapped_unwind __asm__("__wrap_ks_unwind_kernel");
__typeof__(ks_unwind_kernel) real_unwind __asm__("__real_ks_unwind_kernel");

static struct oracle_bpf *probe;
static struct oracle_exit sampled_exit;
static FILE *verdicts;

/* The host has one CPU, so a sample belongs to the last exit before it. */
bool wrapped_take(struct ks_guest_captures *captures, const struct ks_event *sample, uint64_t kvm,
		  struct ks_snapshot *out)
{
	int exits = bpf_map__fd(probe->maps.exits);
	struct oracle_exit next;

	while (!bpf_map_lookup_elem(exits, NULL, &next) && next.time_ns <= sample->time_ns)
		bpf_map_lookup_and_delete_elem(exits, NULL, &sampled_exit);
	return real_take(captures, sample, kvm, out);
}

static bool find_truth(struct ks_solver *solver, const struct ks_snapshot *snapshot,
		       struct ks_guest_stack *truth)
{
	static struct ks_snapshot known;

	if (snapshot->regs[KS_X86_BP] != sampled_exit.bp)
		return false;
	known = *snapshot;
	known.sp = sampled_exit.sp;
	known.regs[KS_X86_SP] = known.sp;
	known.has_sp = true;
	real_unwind(solver, &known, truth);
	return true;
}

static bool is_same_frame(const struct ks_guest_frame *a, const struct ks_guest_frame *b)
{
	return a->ip == b->ip && a->sp == b->sp && a->fp == b->fp;
}

static const char *verdict_on(const struct ks_guest_stack *stack,
			      const struct ks_guest_stack *truth)
{
	if (!stack->is_whole)
		return "cut";
	/* A stack may leave out all of user space. It may not have another one. */
	if (truth->is_whole && stack->kernel_count == truth->kernel_count &&
	    (!stack->has_user_frame ||
	     (truth->has_user_frame && is_same_frame(&stack->user_frame, &truth->user_frame))) &&
	    !memcmp(stack->ips, truth->ips, stack->count * sizeof(*stack->ips)))
		return "true";
	return "false";
}

static void print_frames(struct ks_guest_code *code, const struct ks_guest_stack *stack)
{
	for (size_t i = 0; i < stack->kernel_count; i++) {
		const struct ks_symbol *function =
			ks_guest_code_function(code, stack->ips[i] - !!i);

		fprintf(verdicts, " %s", function ? function->name : "?");
	}
}

void wrapped_unwind(struct ks_solver *solver, const struct ks_snapshot *snapshot,
		    struct ks_guest_stack *stack)
{
	struct ks_guest_stack truth = { .count = 0 };

	real_unwind(solver, snapshot, stack);
	if (!stack->kernel_count)
		return;
	if (snapshot->has_sp)
		fputs("told", verdicts);
	else if (find_truth(solver, snapshot, &truth))
		fputs(verdict_on(stack, &truth), verdicts);
	else
		fputs("unknown", verdicts);
	print_frames(solver->code, stack);
	fputs(" |", verdicts);
	print_frames(solver->code, &truth);
	fputc('\n', verdicts);
}

int main(int argc, char **argv)
{
	if (argc < 2 || strcmp(argv[1], "record") != 0)
		errx(2, "usage: kvmscope-oracle record [OPTION...] [COMMAND...]");

	/* Samples are matched with exits by time, so they need the probe's clock. */
	KS_AUTO_FREE char **words = ks_calloc((size_t)argc + 2, sizeof(*words));

	memcpy(words, argv, 2 * sizeof(*words));
	words[2] = (char *)"--clockid=monotonic";
	memcpy(words + 3, argv + 2, ((size_t)argc - 2) * sizeof(*words));
	probe = oracle_bpf__open_and_load();
	if (!probe || oracle_bpf__attach(probe))
		err(1, "the probe needs kvm_intel");
	verdicts = fopen("verdicts", "we");
	if (!verdicts)
		err(1, "verdicts");
	return ks_cli_main(words);
}
