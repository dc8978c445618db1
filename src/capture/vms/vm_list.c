#include "capture/vms/vm_list.h"

#include <inttypes.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/text.h"

#define THREADS_IN_TEXT 4

static const struct ks_column vm_columns[] = {
	{ .key = "name", .type = KS_TEXT },
	{ .title = "Name", .type = KS_TEXT },
	{ .key = "pid", .title = "PID", .type = KS_ID },
	{ .key = "vmm", .title = "VMM", .type = KS_TEXT },
	{ .title = "Up", .type = KS_TEXT },
	{ .key = "start_time_ns", .type = KS_NS },
	{ .key = "vcpu_count", .title = "vCPUs", .type = KS_COUNT },
	{ .key = "vcpus", .type = KS_TABLE },
	{ .title = "vCPU:thread", .type = KS_TEXT },
	{ .title = "ID", .type = KS_TEXT },
	{ .title = "UUID", .type = KS_TEXT },
	{ .key = "cgroup", .title = "Cgroup", .type = KS_TEXT },
	{ .key = "uuid", .type = KS_TEXT },
	{ .key = "id", .type = KS_TEXT },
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

static struct ks_cell text_if_any(const char *text)
{
	return ks_text(*text ? text : NULL);
}

static void add_vm(struct ks_table *table, const struct ks_vm *vm)
{
	struct ks_table *vcpus =
		ks_result_new_table(table->result, vcpu_columns, KS_ARRAY_LEN(vcpu_columns));
	KS_AUTO_FREE char *age = format_age(vm->start_time_ns);
	KS_AUTO_FREE char *name = ks_strndup(vm->name, ks_vm_short_name_len(vm->name));
	KS_AUTO_FREE char *id = ks_strndup(vm->aliases.id, ks_vm_short_name_len(vm->aliases.id));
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
					ks_text(name),
					ks_id(vm->pid),
					ks_text(vm->vmm),
					ks_text(age),
					ks_number(vm->start_time_ns),
					ks_number(vm->vcpus.len),
					ks_nested(vcpus),
					ks_text(threads.len ? ks_buf_text(&threads) : NULL),
					text_if_any(id),
					text_if_any(vm->aliases.uuid),
					ks_text(vm->cgroup),
					text_if_any(vm->aliases.uuid),
					text_if_any(vm->aliases.id),
				});
}

/* Text leaves out a column that no VM has a value for. */
static void hide_if_empty(struct ks_table *table, const char *title)
{
	for (size_t i = 0; i < table->columns.len; i++) {
		struct ks_column *column = &table->columns.items[i];
		bool is_needed = ks_text_compare(column->title, title);

		KS_VEC_FOR_EACH(row, &table->rows)
			is_needed |= (*row)[i].known;
		if (!is_needed)
			column->title = NULL;
	}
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
	hide_if_empty(table, "ID");
	hide_if_empty(table, "UUID");
	table->not_in_text = !table->rows.len;

	if (!table->rows.len)
		ks_warn(notes, "no VM was found: %s", why_unseen ?: "none is running");
	else if (why_unseen && !pids->len && !names->len)
		ks_warn(notes, "there may be more VMs: %s", why_unseen);
	return result;
}
