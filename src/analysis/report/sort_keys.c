#include "analysis/report/sort_keys.h"

#include <inttypes.h>

static struct ks_cell text(const struct ks_key_input *input, const char *borrowed)
{
	return ks_text(ks_result_text(input->result, borrowed));
}

static void fill_vm(const struct ks_key_input *input, struct ks_cell *cells)
{
	const struct ks_machine *vm = ks_exec_context_vm(input->ctx);

	cells[0] = text(input, vm ? ks_machine_label(input->labels, input->machines, vm) : NULL);
	cells[1] = text(input, vm ? ks_machine_name(input->machines, vm) : NULL);
	cells[2] = ks_id(vm ? vm->pid : -1);
}

static void fill_symbol(const struct ks_key_input *input, struct ks_cell *cells)
{
	const char *symbol = input->name.symbol;
	char letter = ks_mode_letter(input->mode);
	KS_AUTO_FREE char *label =
		symbol ? ks_format("[%c] %s", letter, symbol)
		       : ks_format("[%c] 0x%016" PRIx64, letter, input->place.address);

	cells[0] = text(input, label);
	cells[1] = text(input, symbol);
	cells[2] = symbol ? ks_unknown() : ks_number(input->place.address);
	cells[3] = text(input, ks_mode_name(input->mode));
}

#define DEFINE_FILL(name, cell)                                                                    \
	static void name(const struct ks_key_input *input, struct ks_cell *cells)                  \
	{                                                                                          \
		cells[0] = cell;                                                                   \
	}

DEFINE_FILL(fill_mode, text(input, ks_mode_name(input->mode)))
DEFINE_FILL(fill_dso, text(input, input->name.dso))
DEFINE_FILL(fill_comm, text(input, input->ctx->comm))
DEFINE_FILL(fill_pid, ks_id(input->ctx->process->pid))
DEFINE_FILL(fill_tid, ks_id(input->ctx->tid))
DEFINE_FILL(fill_vcpu, ks_id(ks_exec_context_vm(input->ctx) ? input->ctx->vcpu : -1))
DEFINE_FILL(fill_cpu, ks_id(input->ctx->cpu))
DEFINE_FILL(fill_guest_comm, text(input, input->ctx->guest_comm))
DEFINE_FILL(fill_guest_pid, ks_id(input->ctx->guest_pid))
DEFINE_FILL(fill_guest_cgroup, text(input, input->ctx->guest_cgroup))
DEFINE_FILL(fill_brief_dso, text(input, ks_brief_dso_name(input->name.dso)))
DEFINE_FILL(fill_comm_outside_vms,
	    text(input, ks_exec_context_vm(input->ctx) ? NULL : input->ctx->comm))

const struct ks_sort_key ks_sort_keys[] = {
	{ "vm", .of_process = true, .fill = fill_vm,
	  .columns = { { NULL, "VM", .type = KS_TEXT },
		       { "vm", .type = KS_TEXT },
		       { "vm_pid", .type = KS_ID } } },
	{ "mode", .of_code = true, .fill = fill_mode,
	  .columns = { { "mode", "Mode", .type = KS_TEXT } } },
	{ "sym", "symbol", KS_BY_PLACE, .of_code = true, .fill = fill_symbol,
	  .columns = { { NULL, "Symbol", .type = KS_TEXT },
		       { "symbol", .type = KS_TEXT },
		       { "address", .type = KS_ADDRESS },
		       { "mode", .type = KS_TEXT } } },
	{ "dso", NULL, KS_BY_PLACE, .of_code = true, .fill = fill_dso,
	  .columns = { { "dso", "Shared Object", .type = KS_TEXT, .if_unknown = "[unknown]" } } },
	{ "comm", NULL, KS_BY_COMM, .fill = fill_comm,
	  .columns = { { "comm", "Command", .type = KS_TEXT } } },
	{ "pid", "tgid", .of_process = true, .fill = fill_pid,
	  .columns = { { "pid", "Pid", .type = KS_ID } } },
	{ "tid", NULL, KS_BY_TID, .fill = fill_tid,
	  .columns = { { "tid", "Tid", .type = KS_ID } } },
	{ "vcpu", NULL, KS_BY_VCPU, .of_process = true, .fill = fill_vcpu,
	  .columns = { { "vcpu", "vCPU", .type = KS_ID } } },
	{ "cpu", NULL, KS_BY_CPU, .fill = fill_cpu,
	  .columns = { { "cpu", "CPU", .type = KS_ID } } },
	{ "guest-comm", "guest_comm", KS_BY_GUEST_TASK, .fill = fill_guest_comm,
	  .columns = { { "guest_comm", "Guest Task", .type = KS_TEXT } } },
	{ "guest-pid", "guest_pid", KS_BY_GUEST_TASK, .fill = fill_guest_pid,
	  .columns = { { "guest_pid", "Guest Pid", .type = KS_ID } } },
	{ "guest-cgroup", "guest_cgroup", KS_BY_GUEST_CGROUP, .fill = fill_guest_cgroup,
	  .columns = { { "guest_cgroup", "Guest Cgroup", .type = KS_TEXT } } },
	{ "brief-dso", NULL, KS_BY_PLACE, .of_code = true, .is_brief = true, .fill = fill_brief_dso,
	  .columns = { { NULL, "Shared Object", .type = KS_TEXT, .if_unknown = "[unknown]" } } },
	{ "brief-comm", NULL, KS_BY_COMM | KS_BY_GUEST_TASK, .is_brief = true, .lists_tasks = true,
	  .fill = fill_comm_outside_vms, .columns = { { NULL, "Command", .type = KS_TEXT } } },
	{ "brief-guest-comm", NULL, KS_BY_GUEST_TASK, .is_brief = true, .lists_tasks = true,
	  .fill = fill_comm_outside_vms, .columns = { { NULL, "Guest Task", .type = KS_TEXT } } },
	{ 0 },
};

size_t ks_sort_key_width(const struct ks_sort_key *key)
{
	size_t width = 0;

	while (width < KS_MAX_KEY_COLUMNS && (key->columns[width].key || key->columns[width].title))
		width++;
	return width;
}

void ks_key_group_fini(struct ks_key_group *group)
{
	free(group->keys.items);
	free(group->types.items);
	ks_interner_fini(&group->combinations);
}

size_t ks_key_group_add(struct ks_key_group *group, const struct ks_sort_key *key)
{
	size_t first = group->types.len;

	KS_VEC_PUSH(&group->keys, key);
	for (size_t i = 0; i < ks_sort_key_width(key); i++)
		KS_VEC_PUSH(&group->types, key->columns[i].type);
	return first;
}

uint32_t ks_key_group_classify(struct ks_key_group *group, const struct ks_key_input *input)
{
	struct ks_cell cells[KS_ARRAY_LEN(ks_sort_keys) * KS_MAX_KEY_COLUMNS], *next = cells;

	KS_VEC_FOR_EACH(key, &group->keys) {
		(*key)->fill(input, next);
		next += ks_sort_key_width(*key);
	}
	/* Cells are interned as bytes, so their padding must be cleared. */
	for (struct ks_cell *cell = cells; cell < next; cell++) {
		struct ks_cell content = *cell;

		memset(cell, 0, sizeof(*cell));
		cell->known = content.known;
		cell->number = content.known ? content.number : 0;
	}
	return ks_intern(&group->combinations, cells, group->types.len * sizeof(*cells));
}

static int compare_combinations(const void *left, const void *right, void *context)
{
	const struct ks_key_group *group = context;
	const struct ks_cell *a = ks_key_group_cells(group, *(const uint32_t *)left),
			     *b = ks_key_group_cells(group, *(const uint32_t *)right);
	int order = 0;

	for (size_t i = 0; i < group->types.len && !order; i++)
		order = ks_cell_compare(group->types.items[i], &a[i], &b[i]);
	return order;
}

uint32_t *ks_key_group_ranks(const struct ks_key_group *group)
{
	size_t count = group->combinations.keys.len;
	KS_AUTO_FREE uint32_t *sorted = ks_calloc(count, sizeof(*sorted));
	uint32_t *ranks = ks_calloc(count, sizeof(*ranks));

	for (uint32_t i = 0; i < count; i++)
		sorted[i] = i;
	qsort_r(sorted, count, sizeof(*sorted), compare_combinations, (void *)group);
	for (uint32_t i = 0; i < count; i++)
		ranks[sorted[i]] = i;
	return ranks;
}
