#include "result/stacks.h"

#include "base/buf.h"
#include "result/result.h"

const char *ks_side_name(enum ks_side side)
{
	static const char *const names[KS_SIDE_COUNT] = {
		[KS_SIDE_NONE] = "VM or task",	     [KS_SIDE_HOST_KERNEL] = "host-kernel",
		[KS_SIDE_HOST_USER] = "host-user",   [KS_SIDE_GUEST_KERNEL] = "guest-kernel",
		[KS_SIDE_GUEST_USER] = "guest-user",
	};

	return names[side];
}

struct ks_stacks *ks_stacks_new(const char *event)
{
	struct ks_stacks *stacks = KS_NEW(struct ks_stacks);

	stacks->event = ks_intern_string(&stacks->strings, event);
	return stacks;
}

void ks_stacks_free(struct ks_stacks *stacks)
{
	if (!stacks)
		return;
	free(stacks->functions.items);
	free(stacks->list.items);
	ks_interner_fini(&stacks->strings);
	ks_interner_fini(&stacks->function_keys);
	ks_interner_fini(&stacks->stack_keys);
	free(stacks);
}

char *ks_stacks_describe_cuts(const struct ks_stacks *stacks)
{
	if (!stacks->cut_weight)
		return NULL;
	return ks_format("%.1f%% of the stacks end before their outermost frame, and stand "
			 "under " KS_CUT_FRAME,
			 ks_percent_of(stacks->cut_weight, stacks->weight));
}

uint32_t ks_stacks_function(struct ks_stacks *stacks, struct ks_stack_function function)
{
	function.name = ks_intern_string(&stacks->strings, function.name);
	function.file = ks_intern_string(&stacks->strings, function.file ?: "");

	const uint64_t key[] = { (uintptr_t)function.name, (uintptr_t)function.file,
				 function.side };
	uint32_t index = ks_intern(&stacks->function_keys, key, sizeof(key));

	if (index == stacks->functions.len)
		KS_VEC_PUSH(&stacks->functions, function);
	return index;
}

uint32_t ks_stacks_add(struct ks_stacks *stacks, const struct ks_stack *stack)
{
	struct ks_stack_task runner = stack->runner;
	KS_SCOPED(ks_buf) key = { 0 };

	runner.vm = ks_intern_string(&stacks->strings, runner.vm);
	runner.vm_label = ks_intern_string(&stacks->strings, runner.vm_label);
	runner.comm = ks_intern_string(&stacks->strings, runner.comm);
	runner.guest_comm = ks_intern_string(&stacks->strings, runner.guest_comm);

	/* The functions come first, so that the key is also their one copy. */
	ks_buf_put(&key, stack->functions, stack->depth * sizeof(*stack->functions));
	ks_buf_u64(&key, (uintptr_t)runner.vm);
	ks_buf_u64(&key, (uintptr_t)runner.comm);
	ks_buf_u64(&key, (uintptr_t)runner.guest_comm);
	ks_buf_s32(&key, runner.vm_pid);
	ks_buf_s32(&key, runner.vcpu);
	ks_buf_s32(&key, runner.guest_pid);

	uint32_t index = ks_intern(&stacks->stack_keys, key.items, key.len);

	if (index == stacks->list.len)
		KS_VEC_PUSH(&stacks->list,
			    (struct ks_stack){ runner, stacks->stack_keys.keys.items[index].data,
					       .depth = stack->depth });

	struct ks_stack *sum = &stacks->list.items[index];

	stacks->weight -= ks_stack_weight(stacks, sum);
	sum->samples += stack->samples;
	sum->period += stack->period;
	stacks->weight += ks_stack_weight(stacks, sum);
	stacks->samples += stack->samples;
	return index;
}
