/*
 * oracle.c - kvmscope-oracle is kvmscope for the Intel lab, with a check on each guest stack.
 *
 * It records as kvmscope does, from the same copies of the guest's stacks. It then unwinds each
 * kernel sample once more from the true stack pointer, and writes a line to the file "verdicts":
 * a word, the stack that was recorded, "|", and the true one.
 *
 * A sample in user space gets a line in "user-verdicts": a word, its task, the bytes that were
 * copied, the solver's time in nanoseconds, and the two stacks as addresses. With ORACLE_TICKS in
 * the environment, the guest's own ticks are sampled too.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <inttypes.h>
#include <time.h>

#include "capture/guests/guest_captures.h"
#include "cli/command.h"
#include "guest/unwind/user_sp.h"
#include "oracle.h"
#include "oracle.skel.h"
#include "ticks.h"

/* The linker puts the first of each pair in the place of the second. */
__typeof__(ks_guest_captures_take) wrapped_take __asm__("__wrap_ks_guest_captures_take");
__typeof__(ks_guest_captures_take) real_take __asm__("__real_ks_guest_captures_take");
__typeof__(ks_unwind_kernel) wrapped_unwind __asm__("__wrap_ks_unwind_kernel");
__typeof__(ks_unwind_kernel) real_unwind __asm__("__real_ks_unwind_kernel");
__typeof__(ks_solve_user_sp) wrapped_solve __asm__("__wrap_ks_solve_user_sp");
__typeof__(ks_solve_user_sp) real_solve __asm__("__real_ks_solve_user_sp");
__typeof__(ks_unwind_user) wrapped_unwind_user __asm__("__wrap_ks_unwind_user");
__typeof__(ks_unwind_user) real_unwind_user __asm__("__real_ks_unwind_user");

static struct oracle_bpf *probe;
static struct oracle_exit sampled_exit;
static FILE *verdicts, *user_verdicts;
static uint64_t solver_ns;

/* The host has one CPU, so a sample belongs to the last exit before it. */
bool wrapped_take(struct ks_guest_captures *captures, const struct ks_event *sample, uint64_t kvm,
		  struct ks_snapshot *out)
{
	int exits = bpf_map__fd(probe->maps.exits);
	struct oracle_exit next;

	while (!bpf_map_lookup_elem(exits, NULL, &next) && next.time_ns <= sample->time_ns) {
		bpf_map_lookup_and_delete_elem(exits, NULL, &sampled_exit);
		ticks_note_exit(&sampled_exit);
	}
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

static uint64_t thread_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (uint64_t)now.tv_sec * KS_NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t wrapped_solve(struct ks_user_sp_solver *solver, struct ks_unwinder *unwinder,
		       struct ks_guest_spaces *spaces, const struct ks_snapshot *snapshot)
{
	uint64_t start_ns = thread_ns(), sp = real_solve(solver, unwinder, spaces, snapshot);

	solver_ns = thread_ns() - start_ns;
	return sp;
}

/* A stack is "lost" if the true pointer gives no whole one either. */
static const char *user_verdict_on(const struct ks_snapshot *snapshot,
				   const struct ks_guest_stack *stack,
				   const struct ks_guest_stack *truth)
{
	if (snapshot->has_sp)
		return "told";
	if (snapshot->regs[KS_X86_BP] != sampled_exit.bp)
		return "unknown";
	if (!stack->reaches_outermost)
		return truth->reaches_outermost ? "cut" : "lost";
	return stack->count == truth->count &&
			       !memcmp(stack->ips, truth->ips, stack->count * sizeof(*stack->ips))
		       ? "true"
		       : "false";
}

static void print_addresses(const struct ks_guest_stack *stack, const char *end)
{
	for (size_t i = 0; i < stack->count; i++)
		fprintf(user_verdicts, " %" PRIx64, stack->ips[i]);
	fputs(end, user_verdicts);
}

void wrapped_unwind_user(struct ks_unwinder *unwinder, const struct ks_guest_kernel *kernel,
			 struct ks_guest_spaces *spaces, const struct ks_snapshot *snapshot,
			 struct ks_guest_stack *stack)
{
	static struct ks_guest_stack truth;
	size_t bytes = 0;

	if (getenv("ORACLE_TICKS"))
		ticks_unwind(unwinder, kernel, spaces);
	truth = *stack;
	real_unwind_user(unwinder, kernel, spaces, snapshot, stack);
	if (ks_is_kernel_gva(snapshot->ip))
		return;
	truth.user_frame.sp = sampled_exit.sp;
	real_unwind_user(unwinder, kernel, spaces, snapshot, &truth);
	for (size_t i = 0; i < snapshot->piece_count; i++)
		bytes += snapshot->pieces[i].bytes.len;
	fprintf(user_verdicts, "%s %s %zu %" PRIu64, user_verdict_on(snapshot, stack, &truth),
		snapshot->task.comm, bytes, solver_ns);
	print_addresses(stack, " |");
	print_addresses(&truth, "\n");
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
	user_verdicts = fopen("user-verdicts", "we");
	if (!verdicts || !user_verdicts)
		err(1, "verdicts");
	return ks_cli_main(words);
}
