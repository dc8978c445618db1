#include "analysis/io/io_report.h"

#include <inttypes.h>

#include "base/text.h"
#include "machine/model/vm_names.h"
#include "result/row.h"

#define MAX_EXPLAINED_VMS 5

/* The disks and interfaces of one controller. */
struct members {
	size_t count, active;
};

struct row_builder {
	struct ks_row row;
	struct ks_vm_names names;
	const struct ks_io_vm *vm;
};

static bool has_statistics(const struct ks_io_device *device)
{
	return device->about.is_counted && device->counts.span_ns && !device->has_iostats_off;
}

static bool may_be_active(const struct ks_io_device *device)
{
	return !has_statistics(device) || ks_io_requests(&device->counts) ||
	       device->counts.max_in_flight;
}

static const char *kind_of(const struct ks_io_device *device)
{
	static const char *const names[] = { [KS_DEVICE_CONTROLLER] = "controller",
					     [KS_DEVICE_DISK] = "disk",
					     [KS_DEVICE_NET] = "net" };

	return device->is_described ? names[device->about.kind] : "unknown";
}

static struct ks_cell text_or_unknown(const char *text)
{
	return ks_text(*text ? text : NULL);
}

static void put_statistics(struct ks_row *row, const struct ks_io_device *device)
{
	const struct ks_io_counts *counts = &device->counts;
	bool is_known = device->about.kind != KS_DEVICE_CONTROLLER && has_statistics(device);
	bool is_disk = is_known && device->about.kind == KS_DEVICE_DISK;
	uint64_t requests = ks_io_requests(counts);
	uint64_t mean_ns = counts->wait_ns / KS_MAX(requests, 1);
	double seconds = (double)KS_MAX(counts->span_ns, 1) / KS_NS_PER_S;

	ks_row_put(row, "span_ns", NULL, KS_NS, ks_number_if(is_known, counts->span_ns));
	ks_row_put(row, "requests", "Requests", KS_COUNT, ks_number_if(is_known, requests));
	ks_row_put_column(row, (struct ks_column){ NULL, "Per second", KS_REAL, .decimals = 1 },
			  is_known ? ks_real((double)requests / seconds) : ks_unknown());
	ks_row_put(row, "reads", NULL, KS_COUNT, ks_number_if(is_known, counts->reads));
	ks_row_put(row, "writes", NULL, KS_COUNT, ks_number_if(is_known, counts->writes));
	ks_row_put(row, "bytes", "Bytes", KS_BYTES,
		   ks_number_if(is_known, counts->read_bytes + counts->written_bytes));
	ks_row_put(row, "read_bytes", NULL, KS_BYTES, ks_number_if(is_known, counts->read_bytes));
	ks_row_put(row, "written_bytes", NULL, KS_BYTES,
		   ks_number_if(is_known, counts->written_bytes));
	ks_row_put(row, "mean_ns", NULL, KS_NS, ks_number_if(is_disk && requests, mean_ns));
	ks_row_put_column(
		row, (struct ks_column){ NULL, "Latency", KS_REAL, .after = "ms", .decimals = 3 },
		is_disk && requests ? ks_real((double)mean_ns / KS_NS_PER_MS) : ks_unknown());
	ks_row_put(row, "in_flight", "In flight", KS_REAL,
		   is_disk ? ks_real(ks_io_in_flight(counts)) : ks_unknown());
	ks_row_put(row, "busy_percent", "Busy", KS_PERCENT,
		   is_disk ? ks_percent(ks_io_busy_ns(counts), counts->span_ns) : ks_unknown());
}

static struct ks_cell interrupts_of(const struct ks_io_device *controller)
{
	return has_statistics(controller)
		       ? ks_number(controller->counts.interrupts)
		       : ks_number_if(controller->knows_raised, controller->raised);
}

static void put_backend(struct ks_row *row, const struct ks_io_backends *backends)
{
	static const struct ks_column columns[] = { { "comm", .type = KS_TEXT },
						    { "tid", .type = KS_ID },
						    { "wakes", .type = KS_COUNT } };
	struct ks_table *all =
		ks_result_new_table(row->table->result, columns, KS_ARRAY_LEN(columns));
	const struct ks_io_backend *first = backends->len ? backends->list : NULL;
	KS_SCOPED(ks_buf) text = { 0 };

	for (const struct ks_io_backend *one = first; one && one < first + backends->len; one++)
		ks_table_add_row(all, (struct ks_cell[]){ ks_text(one->comm), ks_id(one->tid),
							  ks_number(one->wakes) });
	if (first)
		ks_buf_format(&text, "%s (%d)", first->comm, first->tid);
	if (backends->len > 1)
		ks_buf_format(&text, " and %zu more", backends->len - 1);
	ks_row_put(row, NULL, "Backend", KS_TEXT, text_or_unknown(ks_buf_text(&text)));
	ks_row_put(row, "backend", NULL, KS_TEXT, ks_text(first ? first->comm : NULL));
	ks_row_put(row, "backend_tid", NULL, KS_ID, ks_id(first ? first->tid : -1));
	ks_row_put(row, "backends", NULL, KS_TABLE, ks_nested(all));
}

/* What a controller did is in one row only: that of its one active device, or else its own. */
static void put_device(struct row_builder *to, const struct ks_io_device *device,
		       const struct ks_io_device *controller, const struct members *members)
{
	bool has_all = controller && (controller == device || members->count == 1 ||
				      (members->active == 1 && may_be_active(device)));
	struct ks_cell share = ks_number_if(controller && !may_be_active(device), 0);
	struct ks_row *row = &to->row;

	ks_row_put_vm(row, to->names.label, to->names.name, to->vm->pid);
	ks_row_put(row, "device", "Device", KS_TEXT, ks_text(device->about.name));
	ks_row_put(row, "kind", "Kind", KS_TEXT, ks_text(kind_of(device)));
	ks_row_put(row, "driver", NULL, KS_TEXT, text_or_unknown(device->about.driver));
	ks_row_put(row, "controller", NULL, KS_TEXT, text_or_unknown(device->about.address));
	put_statistics(row, device);
	ks_row_put(row, "kicks", "Doorbells", KS_COUNT,
		   has_all ? ks_number(controller->kicks) : share);
	ks_row_put(row, "interrupts", "Interrupts", KS_COUNT,
		   has_all ? interrupts_of(controller) : share);
	put_backend(row, controller ? &controller->backends : &(struct ks_io_backends){ 0 });
}

static bool is_shown(const struct ks_io_device *device, const struct members *members)
{
	if (device->about.kind != KS_DEVICE_CONTROLLER)
		return *device->about.address || (has_statistics(device) && may_be_active(device));
	if (members->count)
		return members->count > 1 && members->active != 1 &&
		       (device->kicks || device->counts.interrupts);
	return device->kicks || !device->is_described;
}

static int compare_devices(const void *left, const void *right)
{
	const struct ks_io_device *a = *(void *const *)left, *b = *(void *const *)right;

	return KS_COMPARE(a->about.kind == KS_DEVICE_CONTROLLER,
			  b->about.kind == KS_DEVICE_CONTROLLER)
		       ?: KS_COMPARE(a->about.kind, b->about.kind)
		       ?: strverscmp(a->about.name, b->about.name)
		       ?: strcmp(a->about.address, b->about.address);
}

static void add_rows(struct row_builder *to)
{
	const struct ks_io_vm *vm = to->vm;
	KS_VEC(const struct ks_io_device *) sorted = { 0 };
	KS_SCOPED(ks_arena) arena = { 0 };
	KS_SCOPED(ks_map) by_controller = { 0 }; /* NULL has members too */

	KS_VEC_FOR_EACH(device, &vm->devices) {
		uintptr_t key = (uintptr_t)ks_io_controller_of(vm, *device);
		struct members *members =
			ks_map_get(&by_controller, key) ?: KS_ARENA_NEW(&arena, struct members);
		bool is_member = (*device)->about.kind != KS_DEVICE_CONTROLLER;

		ks_map_put(&by_controller, key, members);
		members->count += is_member;
		members->active += is_member && may_be_active(*device);
		KS_VEC_PUSH(&sorted, *device);
	}
	KS_VEC_SORT(&sorted, compare_devices);
	KS_VEC_FOR_EACH(device, &sorted) {
		const struct ks_io_device *controller = ks_io_controller_of(vm, *device);
		const struct members *members = ks_map_get(&by_controller, (uintptr_t)controller);

		if (!is_shown(*device, members))
			continue;
		put_device(to, *device, controller, members);
		ks_row_end(&to->row);
	}
	free(sorted.items);
}

static struct ks_vm_names names_of(struct ks_vm_labels *labels, const struct ks_io_vm *vm)
{
	return ks_vm_labels_get(labels, (struct ks_vm_id){ vm->name, vm->pid, vm->start_ns });
}

static int compare_vms(const void *left, const void *right)
{
	const struct ks_io_vm *a = *(void *const *)left, *b = *(void *const *)right;

	return strverscmp(a->name, b->name) ?: KS_COMPARE(a->pid, b->pid)
					    ?: KS_COMPARE(a->start_ns, b->start_ns);
}

/* A note would outlast a live interval, so the text goes into this result alone. */
static void explain(struct ks_result *result, char *text)
{
	ks_section_footer(ks_result_top(result), "%s.", text);
	KS_VEC_PUSH(&result->warnings, ks_result_text(result, text));
	free(text);
}

struct ks_result *ks_io_result(const struct ks_io_reading *reading, const struct ks_scope *scope)
{
	struct ks_result *result = ks_result_new();
	struct ks_table *table = ks_section_add_table(ks_result_top(result), "devices", NULL, 0);
	struct row_builder builder = { { .table = table }, .vm = &(struct ks_io_vm){ 0 } };
	KS_VEC(const struct ks_io_vm *) vms = { 0 };
	KS_SCOPED(ks_vm_labels) labels = { 0 };
	size_t unread = 0;

	/* Even an empty table has its columns. */
	put_device(&builder, &(struct ks_io_device){ 0 }, NULL, NULL);
	builder.row.len = 0;
	KS_VEC_FOR_EACH(vm, &reading->vms) {
		names_of(&labels, *vm);
		if (!(*vm)->is_left_out && ks_scope_takes(scope, (*vm)->pid, scope->vcpu))
			KS_VEC_PUSH(&vms, *vm);
	}
	KS_VEC_SORT(&vms, compare_vms);
	KS_VEC_FOR_EACH(vm, &vms) {
		builder.vm = *vm;
		builder.names = names_of(&labels, *vm);
		add_rows(&builder);
		if (!(*vm)->was_read && unread++ < MAX_EXPLAINED_VMS)
			explain(result, ks_format("VM %s has only what the host sees: %s",
						  builder.names.label, ks_io_why_unread(*vm)));
	}
	if (unread > MAX_EXPLAINED_VMS)
		explain(result, ks_format("So have %zu more VMs", unread - MAX_EXPLAINED_VMS));
	if (!vms.len)
		explain(result,
			ks_strdup("No VM was seen; `kvmscope list` shows the VMs of a host"));
	else if (!table->rows.len)
		explain(result,
			ks_strdup("No disk or network interface was found, and no doorbell rang"));
	free(vms.items);
	return result;
}
