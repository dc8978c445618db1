#include "analysis/report/process_names.h"

#define MAX_NAMES 3

/* The threads of one process that have one name. */
struct named_threads {
	uint64_t process, period;
	const char *name;
};

struct thread_list {
	struct named_threads *items;
	size_t len, cap;
};

static uint64_t process_key(int64_t vm_pid, int64_t guest_pid)
{
	return ks_key_of_pair((uint32_t)vm_pid, (uint32_t)guest_pid);
}

static int compare_threads(const void *left, const void *right)
{
	const struct named_threads *a = left, *b = right;

	return KS_COMPARE(a->process, b->process) ?: KS_COMPARE(b->period, a->period)
						  ?: strcmp(a->name, b->name);
}

/* Lists them by process, the busiest first. */
static void list_threads(struct thread_list *list, const struct ks_report_rows *rows,
			 const struct ks_attr *attr)
{
	KS_SCOPED(ks_interner) index = { 0 };

	KS_VEC_FOR_EACH(entry, ks_profile_entries(rows->functions.profile)) {
		const struct ks_exec_context *ctx = entry->ctx;
		const struct ks_machine *vm = ks_exec_context_vm(ctx);

		if (!vm || !ctx->guest_comm || ctx->attr->index != attr->index ||
		    !ks_report_rows_show(rows, ctx))
			continue;

		const char *name = ks_result_text(rows->functions.result, ctx->guest_comm);
		const uint64_t key[] = { process_key(vm->pid, ctx->guest_pid), (uintptr_t)name };
		uint32_t number = ks_intern(&index, key, sizeof(key));

		if (number >= list->len)
			KS_VEC_PUSH(list, (struct named_threads){ key[0], .name = name });
		list->items[number].period += entry->period;
	}
	KS_VEC_SORT(list, compare_threads);
}

static const char *join_names(struct ks_buf *out, const struct thread_list *list,
			      const struct named_threads *first)
{
	const struct named_threads *end = first;

	while (end < list->items + list->len && end->process == first->process)
		end++;
	for (const struct named_threads *at = first; at < end && at < first + MAX_NAMES; at++)
		ks_buf_format(out, "%s%s", at > first ? ", " : "", at->name);
	if (end - first > MAX_NAMES)
		ks_buf_format(out, " and %td more", end - first - MAX_NAMES);
	return ks_buf_text(out);
}

void ks_name_processes(struct ks_table *table, const struct ks_report_rows *rows,
		       const struct ks_attr *attr)
{
	int vm = ks_table_find_column(table, "vm_pid"),
	    pid = ks_table_find_column(table, "guest_pid");
	struct thread_list list = { 0 };
	KS_SCOPED(ks_map) busiest = { 0 };
	KS_SCOPED(ks_buf) text = { 0 };

	list_threads(&list, rows, attr);
	for (size_t i = list.len; i--;)
		ks_map_put(&busiest, list.items[i].process, &list.items[i]);
	KS_VEC_FOR_EACH(item, &table->rows) {
		struct ks_cell *row = *item;
		const struct named_threads *first =
			row[vm].known && row[pid].known
				? ks_map_get(&busiest, process_key(row[vm].id, row[pid].id))
				: NULL;

		text.len = 0;
		if (first)
			row[pid + 1] = ks_text(
				ks_result_text(table->result, join_names(&text, &list, first)));
		else if (row[vm].known)
			row[pid + 1] = ks_text(ks_result_text(table->result, "[no known process]"));
	}
	free(list.items);
}
