#include "analysis/exits/slow_exits.h"

#include "analysis/exits/exit_lines.h"
#include "machine/names/names.h"

static uint64_t duration_ns(const struct ks_slow_exit *exit)
{
	return exit->interval.end_ns - exit->interval.start_ns;
}

static int longest_first(const void *left, const void *right)
{
	const struct ks_slow_exit *a = left, *b = right;

	return KS_COMPARE(duration_ns(b), duration_ns(a))
		       ?: KS_COMPARE(a->interval.start_ns, b->interval.start_ns)
				  ?: KS_COMPARE(a->interval.tid, b->interval.tid);
}

void ks_slow_exits_fini(struct ks_slow_exits *slow)
{
	free(slow->list.items);
}

void ks_slow_exits_settle(struct ks_slow_exits *slow)
{
	KS_VEC_SORT(&slow->list, longest_first);
	if (slow->list.len <= slow->limit)
		return;
	slow->list.len = slow->limit;
	slow->min_ns = duration_ns(&slow->list.items[slow->limit - 1]);
}

void ks_slow_exits_add(struct ks_slow_exits *slow, const struct ks_slow_exit *exit)
{
	KS_VEC_PUSH(&slow->list, *exit);
	if (slow->list.len / 2 >= slow->limit)
		ks_slow_exits_settle(slow);
}

void ks_exit_site_name(struct ks_exit_site *site, struct ks_machines *machines,
		       const struct ks_frame *frame)
{
	site->symbol = frame->place.dso ? ks_place_name(machines, frame->place).symbol : NULL;
	site->mode = ks_mode_name(frame->mode);
	site->ip = site->symbol || frame->mode == KS_MODE_GUEST_USER ? 0 : frame->ip;
}

/* What the thread spent most of the exit on; NULL if the recording cannot tell. */
static const char *doing(const struct ks_slow_exit *exit, bool split, bool knows_vmm)
{
	const struct ks_story *story = &exit->interval.story;
	uint64_t handling_ns = duration_ns(exit) - story->waiting_ns - story->sleeping_ns;

	if (!split)
		return story->to_vmm ? "in the VMM" : knows_vmm ? "in the kernel" : NULL;
	if (story->waiting_ns > KS_MAX(handling_ns, story->sleeping_ns))
		return "waiting for a CPU";
	if (story->sleeping_ns > handling_ns)
		return story->to_vmm ? "asleep in the VMM" : "asleep";
	return story->to_vmm ? "running in the VMM"
	       : knows_vmm   ? "running in the kernel"
			     : "running";
}

static void add_row(struct ks_table *table, const struct ks_slow_exit *exit, struct ks_vm_names vm,
		    const struct ks_exit_site *site, const char *name,
		    const struct ks_exit_view *view)
{
	const struct ks_story *story = &exit->interval.story;
	bool split = view->knows_split && ks_interval_is_split(&exit->interval);
	KS_SCOPED(ks_buf) place = { 0 };
	KS_SCOPED(ks_buf) cause = { 0 };
	const struct ks_cell cells[] = {
		ks_number(exit->interval.start_ns),
		ks_real((double)exit->interval.start_ns / KS_NS_PER_S),
		ks_number(duration_ns(exit)),
		ks_text(vm.label),
		ks_text(vm.name),
		ks_id(exit->owner.vm_pid),
		ks_id(exit->owner.vcpu),
		ks_id(exit->interval.tid),
		ks_text(name),
		ks_number_if(site->mode, exit->frame.ip),
		ks_text(site->symbol),
		ks_exit_site_text(site, &place),
		ks_text(doing(exit, split, view->knows_vmm)),
		ks_number_if(view->knows_vmm, story->to_vmm),
		ks_number_if(split, story->waiting_ns),
		ks_number_if(split, story->sleeping_ns),
		ks_exit_access_text(story->access, &cause),
	};

	ks_table_add_row(table, cells);
}

void ks_slow_exits_show(const struct ks_slow_exits *slow, struct ks_machines *machines,
			const struct ks_exit_table *exits, const struct ks_exit_view *view,
			const struct ks_scope *scope, struct ks_result *result)
{
	const struct ks_kvm_kind *kind = exits->kind;
	KS_SCOPED(ks_vm_labels) labels = { 0 };
	const struct ks_column columns[] = {
		{ "start_ns", .type = KS_NS },
		{ NULL, "At", .type = KS_REAL, .after = "s", .decimals = 6 },
		{ "time_ns", "Took", .type = KS_NS },
		{ NULL, "VM", .type = KS_TEXT },
		{ "vm", .type = KS_TEXT },
		{ "vm_pid", .type = KS_ID },
		{ "vcpu", "vCPU", .type = KS_ID },
		{ "tid", .type = KS_ID },
		{ "name", kind->title, .type = KS_TEXT },
		{ "guest_ip", .type = KS_ADDRESS },
		{ "symbol", .type = KS_TEXT },
		{ NULL, "Guest function", .type = KS_TEXT },
		{ "doing", "Thread was", .type = KS_TEXT },
		{ "to_vmm", .type = KS_BOOL },
		{ "waiting_ns", .type = KS_NS },
		{ "sleeping_ns", .type = KS_NS },
		{ "cause", "Cause", .type = KS_TEXT },
	};
	struct ks_table *table =
		ks_section_add_table(ks_result_add_section(result, KS_AT_TOP, NULL), "slowest",
				     columns, KS_ARRAY_LEN(columns));

	ks_exit_table_list_vms(exits, &labels);
	table->heading = "Slowest, without idle halts";
	KS_VEC_FOR_EACH(exit, &slow->list) {
		KS_SCOPED(ks_buf) name = { 0 };
		struct ks_exit_site site = { 0 };

		if (!ks_scope_takes(scope, exit->owner.vm_pid, exit->owner.vcpu))
			continue;
		ks_key_name(view->names, kind, exit->interval.key, &name);
		ks_exit_site_name(&site, machines, &exit->frame);
		add_row(table, exit, ks_exit_owner_names(&labels, &exit->owner), &site,
			ks_buf_text(&name), view);
	}
}
