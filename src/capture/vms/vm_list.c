#include "capture/vms/vm_list.h"

#include <inttypes.h>

#include "base/buf.h"
#include "base/clock.h"

#define THREADS_IN_TEXT 4

static const struct ks_column vm_columns[] = {
	{ .key = "name", .title = "Name", .type = KS_TEXT },
	{ .key = "pid", .title = "PID", .type = KS_ID },
	{ .key = "vmm", .title = "VMM", .type = KS_TEXT },
	{ .title = "Up", .type = KS_TEXT },
	{ .key = "start_time_ns", .type = KS_NS },
	{ .key = "vcpu_count", .title = "vCPUs", .type = KS_COUNT },
	{ .key = "vcpus", .type = KS_TABLE },
	{ .title = "vCPU:thread", .type = KS_TEXT },
	{ .key = "cgroup", .title = "Cgroup", .type = KS_TEXT },
};

static const struct ks_column vcpu_columns[] = {
	{ .key = "vcpu", .type = KS_ID },
	{ .key = "tid", .type = KS_ID },
	{ .key = "guessed_tid", .type = KS_ID },
};

static char *format_age(uint64_t start_time_ns)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_BOOTTIME);
	uint64_t s = (now_ns - KS_MIN(now_ns, start_time_ns)) / KS_NS_PER_S, minutes = s / 60;
	uint64_t hours = minutes / 60;

	if (hours >= 24)
		return ks_format("%" PRIu64 "d%02" PRIu64 "h", hours / 24, hours % 24);
	if (hours)
		return ks_format("%" PRIu64 "h%02" PRIu64 "m", hours, minutes % 60);
	return ks_format("%" PRIu64 "m%02" PRIu64 "s", minutes, s % 60);
}

static void add_vm(struct ks_table *table, const struct ks_vm *vm)
{
	struct ks_table *vcpus =
		ks_result_new_table(table->result, vcpu_columns, KS_ARRAY_LEN(vcpu_columns));
	KS_AUTO_FREE char *age = format_age(vm->start_time_ns);
	KS_SCOPED(ks_buf) threads = { 0 };

	KS_VEC_FOR_EACH(vcpu, &vm->vcpus) {
		bool certain = vcpu->tid_is_certain;

		ks_table_add_row(vcpus, (struct ks_cell[]){ ks_id(vcpu->id),
							    ks_id(certain ? vcpu->tid : -1),
							    ks_id(certain ? -1 : vcpu->tid) });
		if (vcpus->rows.len > THREADS_IN_TEXT)
			continue;
		ks_buf_format(&threads, "%s%d:", threads.len ? " " : "", vcpu->id);
		if (vcpu->tid >= 0)
			ks_buf_format(&threads, "%d", vcpu->tid);
		ks_buf_format(&threads, "%s", certain ? "" : "?");
	}
	if (vm->vcpus.len > THREADS_IN_TEXT)
		ks_buf_format(&threads, " ...");
	ks_table_add_row(table, (struct ks_cell[]){
					ks_text(vm->name),
					ks_id(vm->pid),
					ks_text(vm->vmm),
					ks_text(age),
					ks_number(vm->start_time_ns),
					ks_number(vm->vcpus.len),
					ks_nested(vcpus),
					ks_text(threads.len ? ks_buf_text(&threads) : NULL),
					ks_text(vm->cgroup),
				});
}

struct ks_result *ks_vm_list_result(const struct ks_vms *vms, const struct ks_ints *pids,
				    const struct ks_strings *names, struct ks_notes *notes)
{
	struct ks_result *result = ks_result_new();
	struct ks_table *table = ks_section_add_table(ks_result_top(result), "vms", vm_columns,
						      KS_ARRAY_LEN(vm_columns));
	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(vms);

	KS_VEC_FOR_EACH(vm, &vms->list)
		if (ks_vm_is_chosen(*vm, pids, names))
			add_vm(table, *vm);
	ks_table_sort(table, 0, false);
	table->not_in_text = !table->rows.len;

	if (!table->rows.len)
		ks_warn(notes, "no VM was found: %s", why_unseen ?: "none is running");
	else if (why_unseen && !pids->len && !names->len)
		ks_warn(notes, "there may be more VMs: %s", why_unseen);
	return result;
}
