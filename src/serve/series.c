#include "serve/series.h"

#include <stdio.h>

#include "output/metrics.h"

struct reason_total {
	const char *reason; /* interned */
	uint64_t count, time_ns;
};

struct vcpu_total {
	int32_t id;
	uint64_t part_ns[KS_PART_COUNT];
};

/* The totals of all series that share the labels vm and vm_pid. */
struct vm_total {
	char *labels, *name, *vmm;
	struct ks_vm_aliases aliases;
	int32_t pid;
	uint64_t start_time_ns; /* of its latest VM */
	uint64_t seen_ns;	/* when that VM was last known to run */
	size_t vcpu_count;

	KS_VEC(struct reason_total) reasons;
	KS_VEC(struct vcpu_total) vcpus;
	struct ks_metric_histogram exit_durations, wakeups;
};

struct vm_totals {
	struct vm_total **items;
	size_t len, cap;
};

struct ks_series {
	const struct ks_filter *filter;
	struct vm_totals running, ended; /* @ended is oldest first */
	struct ks_map by_pid;		 /* of @running */
	size_t vm_count;
	struct ks_interner reasons;
	uint64_t host_exits[KS_MAX_SERIES_REASONS + 1]; /* by reason */
};

struct ks_series *ks_series_new(const struct ks_filter *filter)
{
	struct ks_series *series = KS_NEW(struct ks_series);

	series->filter = filter;
	return series;
}

static void free_total(struct vm_total *total)
{
	free(total->labels);
	free(total->name);
	free(total->vmm);
	free(total->reasons.items);
	free(total->vcpus.items);
	free(total);
}

void ks_series_free(struct ks_series *series)
{
	if (!series)
		return;
	KS_VEC_FOR_EACH(total, &series->running)
		free_total(*total);
	KS_VEC_FOR_EACH(total, &series->ended)
		free_total(*total);
	free(series->running.items);
	free(series->ended.items);
	ks_map_fini(&series->by_pid);
	ks_interner_fini(&series->reasons);
	free(series);
}

/* ---- Following VMs ---- */

static char *with_number(const char *labels, const char *name, int32_t number)
{
	char digits[16];

	snprintf(digits, sizeof(digits), "%d", number);
	return ks_metric_labels(labels, name, number < 0 ? "unknown" : digits);
}

static void remove_range(struct vm_totals *list, size_t at, size_t count)
{
	list->len -= count;
	if (count)
		memmove(list->items + at, list->items + at + count,
			(list->len - at) * sizeof(*list->items));
}

/* Revives the totals of an ended VM with the same labels, or makes new ones. */
static struct vm_total *total_named(struct ks_series *series, const struct ks_vm *vm)
{
	KS_AUTO_FREE char *named = ks_metric_labels(NULL, "vm", vm->name);
	KS_AUTO_FREE char *labels = with_number(named, "vm_pid", vm->pid);
	struct vm_total *total = NULL;

	for (size_t i = 0; !total && i < series->ended.len; i++) {
		if (!strcmp(series->ended.items[i]->labels, labels)) {
			total = series->ended.items[i];
			remove_range(&series->ended, i, 1);
		}
	}
	if (!total) {
		total = KS_NEW(struct vm_total);
		total->labels = KS_TAKE(labels);
		total->pid = vm->pid;
	}
	free(total->name);
	total->name = ks_strdup(vm->name);
	return total;
}

static void end_totals(struct ks_series *series, const struct ks_vms *vms)
{
	size_t kept = 0;

	KS_VEC_FOR_EACH(total, &series->running) {
		const struct ks_vm *vm = ks_vms_find(vms, (*total)->pid);

		if (vm && !vm->ended && !strcmp(vm->name, (*total)->name)) {
			series->running.items[kept++] = *total;
			continue;
		}
		ks_map_remove(&series->by_pid, (uint32_t)(*total)->pid);
		KS_VEC_PUSH(&series->ended, *total);
	}
	series->running.len = kept;
}

static void follow_vm(struct ks_series *series, const struct ks_vm *vm, uint64_t now_ns)
{
	struct vm_total *total = ks_map_get(&series->by_pid, (uint32_t)vm->pid);

	series->vm_count++;
	if (!total && series->running.len == KS_MAX_SERIES_VMS)
		return;
	if (!total) {
		total = total_named(series, vm);
		KS_VEC_PUSH(&series->running, total);
		ks_map_put(&series->by_pid, (uint32_t)vm->pid, total);
	}
	free(total->vmm);
	total->vmm = ks_strdup(vm->vmm);
	total->aliases = vm->aliases;
	total->start_time_ns = vm->start_time_ns;
	total->vcpu_count = vm->vcpus.len;
	total->seen_ns = now_ns;
}

static void forget_totals(struct vm_totals *ended, uint64_t now_ns)
{
	size_t old = 0;

	while (old < ended->len && (ended->len - old > KS_MAX_REMEMBERED_VMS ||
				    now_ns - ended->items[old]->seen_ns > KS_SERIES_MEMORY_NS))
		free_total(ended->items[old++]);
	remove_range(ended, 0, old);
}

void ks_series_follow(struct ks_series *series, const struct ks_vms *vms, uint64_t now_ns)
{
	end_totals(series, vms);
	series->vm_count = 0;
	KS_VEC_FOR_EACH(vm, &vms->list)
		if (!(*vm)->ended &&
		    ks_vm_is_chosen(*vm, &series->filter->pids, &series->filter->vms))
			follow_vm(series, *vm, now_ns);
	forget_totals(&series->ended, now_ns);
}

/* ---- Adding ---- */

static uint32_t reason_named(struct ks_series *series, const char *name)
{
	if (series->reasons.keys.len >= KS_MAX_SERIES_REASONS &&
	    ks_interner_find(&series->reasons, name, strlen(name)) == KS_NOT_INTERNED)
		name = "other";
	return ks_intern(&series->reasons, name, strlen(name));
}

static struct reason_total *reason_total_of(struct vm_total *total, const char *reason)
{
	KS_VEC_FOR_EACH(known, &total->reasons)
		if (known->reason == reason)
			return known;
	KS_VEC_PUSH(&total->reasons, (struct reason_total){ .reason = reason });
	return &total->reasons.items[total->reasons.len - 1];
}

/* Returns NULL if @owner's VM has ended, even if another VM now has its pid. */
static struct vm_total *total_of_owner(const struct ks_series *series,
				       const struct ks_exit_owner *owner)
{
	struct vm_total *total = ks_map_get(&series->by_pid, (uint32_t)owner->vm_pid);

	return total && total->start_time_ns == owner->vm_start_ns ? total : NULL;
}

void ks_series_add_exits(struct ks_series *series, const struct ks_exit_table *table,
			 const struct ks_key_names *names)
{
	KS_SCOPED(ks_buf) name = { 0 };

	KS_VEC_FOR_EACH(group, &table->groups) {
		struct vm_total *total = total_of_owner(series, &(*group)->owner);

		KS_MAP_FOR_EACH(slot, &(*group)->by_key) {
			const struct ks_histogram *durations =
				&((const struct ks_exit_tally *)slot->value)->durations;

			name.len = 0;
			ks_key_name(names, table->kind, slot->key, &name);

			uint32_t reason = reason_named(series, ks_buf_text(&name));

			series->host_exits[reason] += durations->count;
			if (!total)
				continue;

			struct reason_total *sum =
				reason_total_of(total, series->reasons.keys.items[reason].data);

			sum->count += durations->count;
			sum->time_ns += durations->sum;
			if (!ks_kvm_is_halt(table->kind, slot->key))
				ks_metric_histogram_add(&total->exit_durations, durations);
		}
	}
}

/* KVM bounds the ids, at 16,384 on x86. */
static struct vcpu_total *vcpu_total_of(struct vm_total *total, int32_t id)
{
	KS_VEC_FOR_EACH(known, &total->vcpus)
		if (known->id == id)
			return known;
	KS_VEC_PUSH(&total->vcpus, (struct vcpu_total){ .id = id });
	return &total->vcpus.items[total->vcpus.len - 1];
}

void ks_series_add_budget(struct ks_series *series, const struct ks_budget *budget)
{
	KS_VEC_FOR_EACH(item, &budget->accounts) {
		const struct ks_vcpu_account *account = *item;
		struct vm_total *total = ks_map_get(&series->by_pid, (uint32_t)account->vm_pid);

		/* A thread that has ended may have been that of an earlier VM with this pid. */
		if (!total || (account->ended && strcmp(account->vm, total->name) != 0))
			continue;

		struct vcpu_total *vcpu = vcpu_total_of(total, account->vcpu);

		for (size_t part = 0; part < KS_PART_COUNT; part++)
			vcpu->part_ns[part] += account->counts.part_ns[part];
		ks_metric_histogram_add(&total->wakeups, &account->wakeup_ns);
	}
}

/* ---- Writing ---- */

static void write_info(const struct vm_total *total, struct ks_metric metric)
{
	const struct ks_vm_aliases *aliases = &total->aliases;
	KS_AUTO_FREE char *plain = ks_metric_labels(total->labels, "vmm", total->vmm);
	KS_AUTO_FREE char *with_uuid =
		*aliases->uuid ? ks_metric_labels(plain, "uuid", aliases->uuid) : NULL;
	KS_AUTO_FREE char *with_id =
		*aliases->id ? ks_metric_labels(with_uuid ?: plain, "vm_id", aliases->id) : NULL;

	ks_metric_count(metric, with_id ?: with_uuid ?: plain, 1);
}

static void write_vcpu_count(const struct vm_total *total, struct ks_metric metric)
{
	ks_metric_count(metric, total->labels, total->vcpu_count);
}

static void write_exits(const struct vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(sum, &total->reasons) {
		KS_AUTO_FREE char *labels = ks_metric_labels(total->labels, "reason", sum->reason);

		ks_metric_count(metric, labels, sum->count);
	}
}

static void write_exit_time(const struct vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(sum, &total->reasons) {
		KS_AUTO_FREE char *labels = ks_metric_labels(total->labels, "reason", sum->reason);

		ks_metric_seconds(metric, labels, sum->time_ns);
	}
}

static void write_exit_durations(const struct vm_total *total, struct ks_metric metric)
{
	ks_metric_buckets(metric, total->labels, &total->exit_durations);
}

static void write_vcpu_time(const struct vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(vcpu, &total->vcpus) {
		KS_AUTO_FREE char *of_vcpu = with_number(total->labels, "vcpu", vcpu->id);

		for (enum ks_part part = 0; part < KS_PART_COUNT; part++) {
			KS_AUTO_FREE char *labels =
				ks_metric_labels(of_vcpu, "state", ks_part_name(part));

			ks_metric_seconds(metric, labels, vcpu->part_ns[part]);
		}
	}
}

static void write_wakeups(const struct vm_total *total, struct ks_metric metric)
{
	ks_metric_buckets(metric, total->labels, &total->wakeups);
}

static const struct {
	const char *name, *type, *help;
	void (*write)(const struct vm_total *, struct ks_metric);
} vm_metrics[] = {
	{ "kvmscope_vm_info", "gauge",
	  "1 for each running VM, with its UUID and the program that runs it.", write_info },
	{ "kvmscope_vm_vcpus", "gauge", "The vCPUs that a VM has.", write_vcpu_count },
	{ "kvmscope_exits_total", "counter", "Exits from a guest, by reason.", write_exits },
	{ "kvmscope_exit_seconds_total", "counter",
	  "Time from exits to the next entries, by reason.", write_exit_time },
	{ "kvmscope_exit_duration_seconds", "histogram",
	  "Time from an exit to the next entry, halts left out.", write_exit_durations },
	{ "kvmscope_vcpu_seconds_total", "counter",
	  "Time that a vCPU spent in each state. The states sum to its wall time.",
	  write_vcpu_time },
	{ "kvmscope_vcpu_wakeup_latency_seconds", "histogram",
	  "Time from the wake-up of a vCPU until it runs.", write_wakeups },
};

void ks_series_write(const struct ks_series *series, struct ks_buf *out)
{
	for (__auto_type row = vm_metrics; row < vm_metrics + KS_ARRAY_LEN(vm_metrics); row++) {
		struct ks_metric metric = ks_metric_begin(out, row->name, row->type, row->help);

		KS_VEC_FOR_EACH(total, &series->running)
			row->write(*total, metric);
	}
	ks_metric_count(ks_metric_begin(out, "kvmscope_host_vms", "gauge", "The running VMs."),
			NULL, series->vm_count);

	struct ks_metric exits =
		ks_metric_begin(out, "kvmscope_host_exits_total", "counter",
				"Exits from all guests, by reason, those of ended VMs included.");

	for (uint32_t reason = 0; reason < series->reasons.keys.len; reason++) {
		KS_AUTO_FREE char *labels =
			ks_metric_labels(NULL, "reason", series->reasons.keys.items[reason].data);

		ks_metric_count(exits, labels, series->host_exits[reason]);
	}
}
