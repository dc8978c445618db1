#include "analysis/profile/named_stacks.h"

#include <inttypes.h>

#include "analysis/profile/cut_stacks.h"
#include "analysis/profile/cycle_rate.h"
#include "machine/model/vm_names.h"
#include "machine/names/names.h"
#include "perfdata/chunks/wait_chunks.h"

struct naming {
	const struct ks_profile *profile;
	struct ks_machines *machines;
	struct ks_stacks *stacks;
	struct ks_vm_labels labels;
	struct ks_cut_stacks cuts;
	uint32_t *of_frame;	    /* by frame number: its function's number plus 1, or 0 */
	KS_VEC(uint32_t) functions; /* scratch */
};

const struct ks_attr *ks_sampling_event(const struct ks_header *header)
{
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		if ((*attr)->perf.type != PERF_TYPE_TRACEPOINT && !ks_attr_is_dummy(*attr))
			return *attr;
	return NULL;
}

static uint32_t name_frame(struct naming *naming, const struct ks_frame *frame)
{
	static const enum ks_side sides[] = {
		[KS_MODE_HOST_KERNEL] = KS_SIDE_HOST_KERNEL,
		[KS_MODE_HOST_USER] = KS_SIDE_HOST_USER,
		[KS_MODE_HYPERVISOR] = KS_SIDE_HOST_KERNEL,
		[KS_MODE_GUEST_KERNEL] = KS_SIDE_GUEST_KERNEL,
		[KS_MODE_GUEST_USER] = KS_SIDE_GUEST_USER,
	};
	struct ks_name name = ks_place_name(naming->machines, frame->place);
	bool in_file = frame->place.dso && frame->place.dso->kind == KS_DSO_FILE && name.dso;
	KS_AUTO_FREE char *fallback = NULL;

	if (!name.symbol && in_file)
		fallback = ks_format("%s+0x%" PRIx64, name.dso, frame->place.address);
	else if (!name.symbol)
		fallback = ks_format("0x%" PRIx64, frame->ip);
	return ks_stacks_function(naming->stacks,
				  (struct ks_stack_function){ name.symbol ?: fallback, name.dso,
							      sides[frame->mode] });
}

static uint32_t add_entry(struct naming *naming, const struct ks_profile_entry *entry)
{
	const struct ks_exec_context *ctx = entry->ctx;
	const struct ks_machine *vm = ks_exec_context_vm(ctx);
	size_t depth;
	const uint32_t *frames = ks_profile_stack_numbers(naming->profile, entry, &depth);

	naming->functions.len = 0;
	for (size_t i = 0; i < depth; i++) {
		uint32_t *known = &naming->of_frame[frames[i]];

		if (!*known)
			*known = name_frame(naming, ks_profile_frame(naming->profile, frames[i])) +
				 1;
		KS_VEC_PUSH(&naming->functions, *known - 1);
	}
	if (ks_stack_is_cut(&naming->cuts, entry)) {
		KS_VEC_PUSH(&naming->functions,
			    ks_stacks_function(naming->stacks,
					       (struct ks_stack_function){ .name = KS_CUT_FRAME }));
		naming->stacks->cut_weight += ks_stack_weight(
			naming->stacks,
			&(struct ks_stack){ .samples = entry->samples, .period = entry->period });
	}
	if (naming->stacks->is_off_cpu) {
		KS_AUTO_FREE char *kind = ks_format("[%s]", ks_wait_kind_name(ctx->attr->index));

		KS_VEC_PUSH(&naming->functions,
			    ks_stacks_function(naming->stacks,
					       (struct ks_stack_function){ .name = kind }));
	}

	const struct ks_stack stack = {
		.runner = { vm ? ks_machine_name(naming->machines, vm) : NULL,
			    vm ? ks_machine_label(&naming->labels, naming->machines, vm) : NULL,
			    ctx->comm, ctx->guest_comm, vm ? vm->pid : -1, ctx->vcpu,
			    ctx->guest_pid },
		.functions = naming->functions.items,
		.depth = naming->functions.len,
		.samples = entry->samples,
		.period = entry->period,
	};

	return ks_stacks_add(naming->stacks, &stack);
}

static bool counts_time(const struct ks_attr *event)
{
	return event->perf.type == PERF_TYPE_SOFTWARE &&
	       (event->perf.config == PERF_COUNT_SW_CPU_CLOCK ||
		event->perf.config == PERF_COUNT_SW_TASK_CLOCK);
}

/* With no @event it takes the entries of all. */
static struct ks_stacks *add_entries(struct ks_stacks *stacks, const struct ks_profile *profile,
				     const struct ks_attr *event, bool host, bool guest,
				     struct ks_series_set *times)
{
	struct naming naming = {
		.profile = profile,
		.machines = ks_profile_session(profile)->machines,
		.cuts.profile = profile,
		.stacks = stacks,
		.of_frame = ks_calloc(ks_profile_frame_count(profile), sizeof(uint32_t)),
	};
	const struct ks_profile_entries *entries = ks_profile_entries(profile);
	KS_AUTO_FREE uint32_t *stack_of = ks_calloc(entries->len, sizeof(*stack_of));

	ks_profile_load_symbols(profile, host, guest);
	KS_VEC_FOR_EACH(entry, entries) {
		bool is_taken = (!event || entry->ctx->attr == event) &&
				(entry->ctx->guest ? guest : host) &&
				ks_profile_takes(profile, entry);

		stack_of[entry - entries->items] = is_taken ? add_entry(&naming, entry) : KS_NO_ROW;
	}
	ks_series_regroup(times, stack_of);
	free(naming.functions.items);
	free(naming.of_frame);
	ks_vm_labels_fini(&naming.labels);
	ks_cut_stacks_fini(&naming.cuts);
	return stacks;
}

struct ks_stacks *ks_named_stacks(const struct ks_profile *profile, const struct ks_attr *event,
				  bool host, bool guest, struct ks_series_set *times)
{
	struct ks_stacks *stacks = ks_stacks_new(event->name);

	stacks->period_is_ns = counts_time(event);
	stacks->cycle_khz = ks_attr_counts_cycles(event) ? ks_profile_cycle_khz(profile) : 0;
	return add_entries(stacks, profile, event, host, guest, times);
}

struct ks_stacks *ks_named_waits(const struct ks_profile *profile, struct ks_series_set *times)
{
	struct ks_stacks *stacks = ks_stacks_new("waiting");

	stacks->period_is_ns = stacks->is_off_cpu = true;
	return add_entries(stacks, profile, NULL, false, true, times);
}
