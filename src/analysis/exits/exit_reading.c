#include "analysis/exits/exit_reading.h"

#include <inttypes.h>

#include "analysis/exits/exit_report.h"

#define MAX_SLOW_EXITS 100

void ks_exit_reading_fini(struct ks_exit_reading *reading)
{
	ks_exit_table_fini(&reading->table);
	free(reading->open.items);
	free(reading->slow.items);
	*reading = (struct ks_exit_reading){ .table.kind = reading->table.kind };
}

void ks_exit_reading_list(struct ks_exit_reading *reading, struct ks_single_exits *list,
			  struct ks_single_exit exit)
{
	exit.owner.vm = ks_intern_string(&reading->table.interned, exit.owner.vm);
	KS_VEC_PUSH(list, exit);
}

static int longest_first(const void *left, const void *right)
{
	const struct ks_single_exit *a = left, *b = right;

	return KS_COMPARE(b->time_ns, a->time_ns) ?: KS_COMPARE(a->tid, b->tid);
}

void ks_exit_reading_settle(struct ks_exit_reading *reading)
{
	KS_VEC_SORT(&reading->open, longest_first);
	KS_VEC_SORT(&reading->slow, longest_first);
	reading->slow.len = KS_MIN(reading->slow.len, MAX_SLOW_EXITS);
}

/* The exits of VMs that @is_kept rejects are summed under no VM. NULL keeps all. */
static void merge(struct ks_exit_reading *sum, const struct ks_exit_reading *later,
		  ks_exit_owner_test *is_kept, const void *context)
{
	sum->table.kind = later->table.kind;
	sum->table.lost_detail |= later->table.lost_detail;
	sum->duration_ns += later->duration_ns;
	sum->lost_events += later->lost_events;
	sum->map_full_events += later->map_full_events;
	sum->delivered_events += later->delivered_events;
	sum->slow_count += later->slow_count;
	sum->open.len = 0;
	KS_VEC_FOR_EACH(exit, &later->open)
		ks_exit_reading_list(sum, &sum->open, *exit);
	KS_VEC_FOR_EACH(exit, &later->slow)
		ks_exit_reading_list(sum, &sum->slow, *exit);
	ks_exit_reading_settle(sum);
	KS_VEC_FOR_EACH(item, &later->table.groups) {
		const struct ks_exit_group *group = *item;
		bool kept = !is_kept || is_kept(context, &group->owner);

		KS_MAP_FOR_EACH(slot, &group->by_key)
			ks_exit_table_add(&sum->table, kept ? group->owner : KS_ANY_EXIT_OWNER,
					  &group->site, slot->key, slot->value);
	}
}

void ks_exit_reading_add(struct ks_exit_reading *sum, const struct ks_exit_reading *later)
{
	merge(sum, later, NULL, NULL);
}

void ks_exit_reading_fold(struct ks_exit_reading *reading, ks_exit_owner_test *is_kept,
			  const void *context)
{
	struct ks_exit_reading folded = { 0 };

	merge(&folded, reading, is_kept, context);
	ks_exit_reading_fini(reading);
	*reading = folded;
}

/* Returns the new table, which appears in text only if it has rows. */
static struct ks_table *show_single_exits(struct ks_result *result, const char *key,
					  const char *time_title, const struct ks_kvm_kind *kind,
					  struct ks_vm_labels *labels,
					  const struct ks_single_exits *list,
					  const struct ks_exit_view *view,
					  const struct ks_scope *scope)
{
	const struct ks_column columns[] = {
		{ "start_ns", .type = KS_NS },	    { "time_ns", time_title, .type = KS_NS },
		{ NULL, "VM", .type = KS_TEXT },    { "vm", .type = KS_TEXT },
		{ "vm_pid", .type = KS_ID },	    { "vcpu", "vCPU", .type = KS_ID },
		{ "tid", "Thread", .type = KS_ID }, { "name", kind->title, .type = KS_TEXT },
		{ "to_vmm", .type = KS_BOOL },	    { NULL, "Handled in", .type = KS_TEXT },
	};
	struct ks_table *table =
		ks_section_add_table(ks_result_add_section(result, KS_AT_TOP, NULL), key, columns,
				     KS_ARRAY_LEN(columns));

	KS_VEC_FOR_EACH(exit, list) {
		KS_SCOPED(ks_buf) name = { 0 };

		if (!ks_scope_takes(scope, exit->owner.vm_pid, exit->owner.vcpu))
			continue;

		struct ks_vm_names vm = ks_exit_owner_names(labels, &exit->owner);

		ks_key_name(view->names, kind, exit->key, &name);
		ks_table_add_row(table, (struct ks_cell[]){
						ks_number(exit->start_ns),
						ks_number(exit->time_ns),
						ks_text(vm.label),
						ks_text(vm.name),
						ks_id(exit->owner.vm_pid),
						ks_id(exit->owner.vcpu),
						ks_id(exit->tid),
						ks_text(ks_buf_text(&name)),
						ks_number(exit->to_vmm),
						ks_text(exit->to_vmm ? "the VMM" : "the kernel"),
					});
	}
	table->not_in_text = !table->rows.len;
	return table;
}

static void show_losses(struct ks_section *top, const struct ks_exit_reading *reading)
{
	uint64_t others = reading->lost_events - reading->map_full_events;

	ks_section_fact(top, "map_full_events", NULL, KS_COUNT,
			ks_number(reading->map_full_events));
	ks_section_fact(top, "delivered_events", NULL, KS_COUNT,
			ks_number(reading->delivered_events));
	if (reading->map_full_events)
		ks_section_footer(top, "Not counted, for lack of room in a BPF map: %" PRIu64 ".",
				  reading->map_full_events);
	if (reading->table.lost_detail)
		ks_section_footer(top,
				  "There were too many rows, so the later ones are summed without "
				  "their address or place.");
	if (others)
		ks_section_footer(top, "Lost events: %" PRIu64 ".", others);
}

/* The terminal interface shows one table at a time, so the first one mentions open exits too. */
static void mention_open(struct ks_section *top, struct ks_vm_labels *labels,
			 const struct ks_single_exits *open, const struct ks_scope *scope,
			 size_t count)
{
	KS_VEC_FOR_EACH(exit, open) {
		if (!ks_scope_takes(scope, exit->owner.vm_pid, exit->owner.vcpu))
			continue;
		ks_section_footer(top, "Exits still open: %zu; the oldest, in VM %s, for %.1f s.",
				  count, ks_exit_owner_names(labels, &exit->owner).label,
				  (double)exit->time_ns / KS_NS_PER_S);
		return;
	}
}

struct ks_result *ks_exit_reading_result(const struct ks_exit_reading *reading,
					 const struct ks_exit_view *view, uint64_t slow_ns,
					 const struct ks_scope *scope)
{
	const struct ks_kvm_kind *kind = reading->table.kind;
	struct ks_exit_view shown = *view;
	KS_SCOPED(ks_vm_labels) labels = { 0 };

	ks_exit_table_list_vms(&reading->table, &labels);
	KS_VEC_FOR_EACH(exit, &reading->open)
		ks_exit_owner_names(&labels, &exit->owner);
	shown.lost_events = reading->lost_events;

	struct ks_result *result = ks_exit_table_scoped(&reading->table, &shown, scope);
	struct ks_section *top = ks_result_top(result);
	struct ks_table *table = show_single_exits(result, "open", "Open for", kind, &labels,
						   &reading->open, view, scope);

	table->heading = "Still open after a second, without idle halts";
	mention_open(top, &labels, &reading->open, scope, table->rows.len);
	show_losses(top, reading);
	if (!slow_ns)
		return result;

	KS_AUTO_FREE char *heading =
		ks_format("Slowest of the %" PRIu64 " over %.2fus, without idle halts",
			  reading->slow_count, (double)slow_ns / 1e3);

	ks_section_fact(top, "slow_count", NULL, KS_COUNT, ks_number(reading->slow_count));
	show_single_exits(result, "slowest", "Took", kind, &labels, &reading->slow, view, scope)
		->heading = ks_result_text(result, heading);
	return result;
}
