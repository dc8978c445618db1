#include "analysis/exits/slow_exits.h"

#include "analysis/exits/exit_lines.h"
#include "machine/names/names.h"
#include "result/row.h"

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

/* Says what the thread spent most of the exit on, or NULL if the recording cannot tell. */
static const char *doing(const struct ks_slow_exit *exit, bool split, bool knows_vmm)
{
	const struct ks_exit_details *details = &exit->interval.details;
	uint64_t handling_ns = duration_ns(exit) - details->waiting_ns - details->sleeping_ns;

	if (!split)
		return details->to_vmm ? "in the VMM" : knows_vmm ? "in the kernel" : NULL;
	if (details->waiting_ns > KS_MAX(handling_ns, details->sleeping_ns))
		return "waiting for a CPU";
	if (details->sleeping_ns > handling_ns)
		return details->to_vmm ? "asleep in the VMM" : "asleep";
	return details->to_vmm ? "running in the VMM"
	       : knows_vmm     ? "running in the kernel"
			       : "running";
}

static void put_exit(struct ks_row *row, const struct ks_slow_exit *exit, struct ks_vm_names vm,
		     const struct ks_exit_site *site, const struct ks_kvm_kind *kind,
		     const struct ks_exit_view *view)
{
	const struct ks_exit_details *details = &exit->interval.details;
	const struct ks_exit_task *task = exit->interval.task;
	bool split = view->knows_split && ks_interval_is_split(&exit->interval);
	KS_SCOPED(ks_buf) name = { 0 };
	KS_SCOPED(ks_buf) place = { 0 };
	KS_SCOPED(ks_buf) cause = { 0 };

	ks_key_name(view->names, kind, exit->interval.key, &name);
	ks_row_put(row, "start_ns", NULL, KS_NS, ks_number(exit->interval.start_ns));
	ks_row_put_column(row,
			  (struct ks_column){ NULL, "At", KS_REAL, .after = "s", .decimals = 6 },
			  ks_real((double)exit->interval.start_ns / KS_NS_PER_S));
	ks_row_put(row, "time_ns", "Took", KS_NS, ks_number(duration_ns(exit)));
	ks_row_put_vm(row, vm.label, vm.name, exit->owner.vm_pid);
	ks_row_put(row, "vcpu", "vCPU", KS_ID, ks_id(exit->owner.vcpu));
	ks_row_put(row, "tid", NULL, KS_ID, ks_id(exit->interval.tid));
	ks_row_put(row, "name", kind->title, KS_TEXT, ks_text(ks_buf_text(&name)));
	ks_row_put(row, "guest_pid", NULL, KS_ID, ks_id(task ? task->pid : -1));
	ks_row_put(row, "guest_comm", view->knows_tasks ? "Guest task" : NULL, KS_TEXT,
		   ks_text(task ? task->comm : NULL));
	ks_row_put(row, "guest_ip", NULL, KS_ADDRESS, ks_number_if(site->mode, exit->frame.ip));
	ks_row_put(row, "symbol", NULL, KS_TEXT, ks_text(site->symbol));
	ks_row_put(row, NULL, "Guest function", KS_TEXT, ks_exit_site_text(site, &place));
	ks_row_put(row, "doing", "Thread was", KS_TEXT,
		   ks_text(doing(exit, split, view->knows_vmm)));
	ks_row_put(row, "to_vmm", NULL, KS_BOOL, ks_number_if(view->knows_vmm, details->to_vmm));
	ks_row_put(row, "waiting_ns", NULL, KS_NS, ks_number_if(split, details->waiting_ns));
	ks_row_put(row, "sleeping_ns", NULL, KS_NS, ks_number_if(split, details->sleeping_ns));
	ks_row_put(row, "cause", "Cause", KS_TEXT,
		   ks_exit_access_text(ks_exit_view_devices(view, &exit->owner), details->access,
				       &cause));
}

void ks_slow_exits_show(const struct ks_slow_exits *slow, struct ks_machines *machines,
			const struct ks_exit_table *exits, const struct ks_exit_view *view,
			const struct ks_scope *scope, struct ks_result *result)
{
	KS_SCOPED(ks_vm_labels) labels = { 0 };
	struct ks_section *section = ks_result_add_section(result, KS_AT_TOP, NULL);
	struct ks_row row = { .table = ks_section_add_table(section, "slowest", NULL, 0) };
	struct ks_exit_site site = { 0 };

	row.table->heading = "Slowest, without idle halts";
	put_exit(&row, &(struct ks_slow_exit){ 0 }, (struct ks_vm_names){ 0 }, &site, exits->kind,
		 view);
	row.len = 0; /* That row only added the columns. */
	ks_exit_table_list_vms(exits, &labels);
	KS_VEC_FOR_EACH(exit, &slow->list) {
		if (!ks_scope_takes(scope, exit->owner.vm_pid, exit->owner.vcpu))
			continue;
		ks_exit_site_name(&site, machines, &exit->frame);
		put_exit(&row, exit, ks_exit_owner_names(&labels, &exit->owner), &site, exits->kind,
			 view);
		ks_row_end(&row);
	}
}
