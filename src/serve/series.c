#include "serve/series.h"

#include "analysis/memory/vm_memory.h"
#include "serve/vm_total.h"

/* A guest that has not been reported for this long no longer counts as attached. */
#define ATTACHED_NS (10 * KS_NS_PER_S)

struct ks_series {
	const struct ks_filter *filter;
	bool reads_guests;
	uint64_t now_ns;
	struct ks_vm_totals running, ended; /* @ended is oldest first */
	struct ks_map by_pid;		    /* of @running */
	size_t vm_count;
	struct ks_interner reasons;
	uint64_t host_exits[KS_MAX_SERIES_REASONS + 1]; /* by reason */
};

struct ks_series *ks_series_new(const struct ks_filter *filter, bool reads_guests)
{
	struct ks_series *series = KS_NEW(struct ks_series);

	series->filter = filter;
	series->reads_guests = reads_guests;
	return series;
}

static void free_total(struct ks_vm_total *total)
{
	free(total->labels);
	free(total->name);
	free(total->vmm);
	free(total->reasons.items);
	free(total->vcpus.items);
	KS_VEC_FOR_EACH(disk, &total->disks)
		free(disk->labels);
	free(total->disks.items);
	ks_culprit_totals_fini(&total->culprits);
	ks_stalls_fini(&total->stalls);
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

static void set_value(struct ks_vm_total *total, enum ks_vm_value which, uint64_t value)
{
	total->values[which] = value;
	total->has_value[which] = true;
}

static void add_value(struct ks_vm_total *total, enum ks_vm_value which, uint64_t more)
{
	set_value(total, which, total->values[which] + more);
}

/* A guest can claim any count, but cannot make a counter wrap. */
static void add_claimed(uint64_t *sum, uint64_t more)
{
	*sum += KS_MIN(more, UINT64_MAX - *sum);
}

/* ---- Following VMs ---- */

static void remove_range(struct ks_vm_totals *list, size_t at, size_t count)
{
	list->len -= count;
	if (count)
		memmove(list->items + at, list->items + at + count,
			(list->len - at) * sizeof(*list->items));
}

/* Revives the totals of an ended VM with the same labels, or makes new ones. */
static struct ks_vm_total *total_named(struct ks_series *series, const struct ks_vm *vm)
{
	KS_AUTO_FREE char *named = ks_metric_labels(NULL, "vm", vm->name);
	KS_AUTO_FREE char *labels = ks_metric_number_label(named, "vm_pid", vm->pid);
	struct ks_vm_total *total = NULL;

	for (size_t i = 0; !total && i < series->ended.len; i++) {
		if (!strcmp(series->ended.items[i]->labels, labels)) {
			total = series->ended.items[i];
			remove_range(&series->ended, i, 1);
		}
	}
	if (!total) {
		total = KS_NEW(struct ks_vm_total);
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

static bool keep_disk(struct ks_disk_total *disk, uint64_t now_ns)
{
	if (now_ns - disk->seen_ns <= KS_SERIES_MEMORY_NS)
		return true;
	free(disk->labels);
	return false;
}

static void follow_vm(struct ks_series *series, const struct ks_vm *vm, uint64_t now_ns)
{
	struct ks_vm_total *total = ks_map_get(&series->by_pid, (uint32_t)vm->pid);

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
	total->seen_ns = now_ns;
	set_value(total, KS_VALUE_VCPUS, vm->vcpus.len);
	if (series->reads_guests)
		set_value(total, KS_VALUE_ATTACHED,
			  total->attached_ns && now_ns - total->attached_ns <= ATTACHED_NS);
	KS_VEC_KEEP(disk, &total->disks, keep_disk(disk, now_ns));
}

static void forget_totals(struct ks_vm_totals *ended, uint64_t now_ns)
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
	series->now_ns = now_ns;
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

static struct ks_reason_total *reason_total_of(struct ks_vm_total *total, const char *reason)
{
	KS_VEC_FOR_EACH(known, &total->reasons)
		if (known->reason == reason)
			return known;
	KS_VEC_PUSH(&total->reasons, (struct ks_reason_total){ .reason = reason });
	return &total->reasons.items[total->reasons.len - 1];
}

/* Returns NULL if @owner's VM has ended, even if another VM now has its pid. */
static struct ks_vm_total *total_of_owner(const struct ks_series *series,
					  const struct ks_exit_owner *owner)
{
	struct ks_vm_total *total = ks_map_get(&series->by_pid, (uint32_t)owner->vm_pid);

	return total && total->start_time_ns == owner->vm_start_ns ? total : NULL;
}

static void update_stall(const struct ks_series *series, struct ks_vm_total *total)
{
	set_value(total, KS_VALUE_LONGEST_STALL_NS,
		  ks_stalls_longest_ns(&total->stalls, series->now_ns));
}

static void add_exits_but_halts(const struct ks_series *series, struct ks_vm_total *total,
				const struct ks_histogram *durations)
{
	ks_metric_histogram_add(&total->exit_durations, durations);
	if (!total->has_value[KS_VALUE_LONGEST_STALL_NS])
		return;
	ks_stalls_add_exit(&total->stalls, durations->max, series->now_ns);
	update_stall(series, total);
}

void ks_series_add_exits(struct ks_series *series, const struct ks_exit_table *table,
			 const struct ks_key_names *names)
{
	KS_SCOPED(ks_buf) name = { 0 };

	KS_VEC_FOR_EACH(group, &table->groups) {
		struct ks_vm_total *total = total_of_owner(series, &(*group)->owner);

		KS_MAP_FOR_EACH(slot, &(*group)->by_key) {
			const struct ks_histogram *durations =
				&((const struct ks_exit_tally *)slot->value)->durations;

			name.len = 0;
			ks_key_name(names, table->kind, slot->key, &name);

			uint32_t reason = reason_named(series, ks_buf_text(&name));

			series->host_exits[reason] += durations->count;
			if (!total)
				continue;

			struct ks_reason_total *sum =
				reason_total_of(total, series->reasons.keys.items[reason].data);

			sum->count += durations->count;
			sum->time_ns += durations->sum;
			if (!ks_kvm_is_halt(table->kind, slot->key))
				add_exits_but_halts(series, total, durations);
		}
	}
}

/* KVM bounds the ids, at 16,384 on x86. */
static struct ks_vcpu_total *vcpu_total_of(struct ks_vm_total *total, int32_t id)
{
	KS_VEC_FOR_EACH(known, &total->vcpus)
		if (known->id == id)
			return known;
	KS_VEC_PUSH(&total->vcpus, (struct ks_vcpu_total){ .id = id });
	return &total->vcpus.items[total->vcpus.len - 1];
}

/* A vCPU that has ended may have been that of an earlier VM with this pid. */
static struct ks_vm_total *total_of_vm(const struct ks_series *series,
				       const struct ks_vm_summary *vm)
{
	const struct ks_vcpu_account *first = vm->vcpus[0];
	struct ks_vm_total *total = ks_map_get(&series->by_pid, (uint32_t)first->vm_pid);

	return total && (!first->ended || !strcmp(first->vm, total->name)) ? total : NULL;
}

static void add_parts(uint64_t *sum_ns, const struct ks_vcpu_account *account)
{
	for (size_t part = 0; part < KS_PART_COUNT; part++)
		sum_ns[part] += account->counts.part_ns[part];
}

void ks_series_add_budget(struct ks_series *series, const struct ks_budget *budget)
{
	KS_SCOPED(ks_vcpu_summary) summary;

	ks_vcpu_summary_init(&summary, budget, &KS_WHOLE_SCOPE(KS_LEVEL_VMS));
	KS_VEC_FOR_EACH(vm, &summary.vms) {
		struct ks_vm_total *total = total_of_vm(series, vm);

		if (!total)
			continue;
		for (size_t i = 0; i < vm->vcpu_count; i++) {
			add_parts(vcpu_total_of(total, vm->vcpus[i]->vcpu)->part_ns, vm->vcpus[i]);
			ks_metric_histogram_add(&total->wakeups, &vm->vcpus[i]->wakeup_ns);
		}
		KS_VEC_FOR_EACH(thread, &vm->threads)
			add_parts(total->role_ns[ks_thread_role(*thread)], *thread);
		add_value(total, KS_VALUE_MEMORY_WAIT_NS, vm->counts.blocked_memory_ns);
		ks_culprit_totals_add(&total->culprits, &summary, vm, series->now_ns);
		ks_stalls_add_vcpus(&total->stalls, vm, series->now_ns);
		update_stall(series, total);
	}
}

void ks_series_add_paging(struct ks_series *series, const struct ks_paging_reading *reading)
{
	KS_VEC_FOR_EACH(vm, &reading->vms) {
		struct ks_vm_total *total = ks_map_get(&series->by_pid, (uint32_t)vm->pid);

		if (!total)
			continue;
		set_value(total, KS_VALUE_RESIDENT_BYTES, ks_resident_bytes(&vm->sizes));
		set_value(total, KS_VALUE_SWAPPED_BYTES, vm->sizes.swapped_bytes);
		add_value(total, KS_VALUE_MINOR_FAULTS, vm->minor_faults);
		add_value(total, KS_VALUE_MAJOR_FAULTS, vm->major_faults);
		if (!reading->setup.watches_slots)
			continue;
		set_value(total, KS_VALUE_LOGGED_BYTES, vm->logged_bytes);
		add_value(total, KS_VALUE_MIGRATIONS, vm->logging.begins);
		add_value(total, KS_VALUE_LOG_READS, vm->logging.reads);
		if (!reading->setup.knows_old_slots)
			continue;
		add_value(total, KS_VALUE_INFLATED_BYTES, vm->advice.inflated_bytes);
		add_value(total, KS_VALUE_DEFLATED_BYTES, vm->advice.deflated_bytes);
	}
}

void ks_series_add_case(void *series, const struct ks_case *c)
{
	struct ks_vm_total *total = total_of_vm(series, c->vcpus);
	uint64_t span_ns = 0;

	if (!total)
		return;
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++)
		span_ns = KS_MAX(span_ns, ks_wall_ns(c->vcpus->vcpus[i]->counts.part_ns));
	for (enum ks_cause_kind kind = 0; kind < KS_CAUSE_KINDS; kind++) {
		struct ks_cause_total *sum = &total->causes[kind];

		sum->is_checked = true;
		sum->share = 0;
		KS_VEC_FOR_EACH(unchecked, &c->unchecked)
			sum->is_checked &= unchecked->kind != kind;
		KS_VEC_FOR_EACH(cause, &c->causes)
			if (cause->kind == kind)
				sum->share = KS_MAX(sum->share, cause->share);
		sum->was_checked |= sum->is_checked;
		sum->time_ns += (uint64_t)(sum->share * (double)span_ns);
	}
}

/* Returns NULL beyond the limit. */
static struct ks_disk_total *disk_total_of(struct ks_vm_total *total, const struct ks_device *about)
{
	KS_AUTO_FREE char *name = ks_strndup(about->name, sizeof(about->name));
	KS_AUTO_FREE char *labels = ks_metric_labels(total->labels, "device", name);

	KS_VEC_FOR_EACH(disk, &total->disks)
		if (!strcmp(disk->labels, labels))
			return disk;
	if (total->disks.len == KS_MAX_REPORTED_DISKS)
		return NULL;

	struct ks_disk_total *disk = KS_VEC_ADD(&total->disks);

	disk->labels = KS_TAKE(labels);
	return disk;
}

static void add_disk(struct ks_disk_total *disk, const struct ks_io_counts *counts, uint64_t now_ns)
{
	disk->seen_ns = now_ns;
	add_claimed(&disk->reads, counts->reads);
	add_claimed(&disk->writes, counts->writes);
	add_claimed(&disk->discards, counts->discards);
	add_claimed(&disk->read_bytes, counts->read_bytes);
	add_claimed(&disk->written_bytes, counts->written_bytes);
	add_claimed(&disk->wait_ns, counts->wait_ns);
	add_claimed(&disk->busy_ns, ks_io_busy_ns(counts));
}

void ks_series_add_report(struct ks_series *series, const struct ks_guest_report *report)
{
	struct ks_vm_total *total = ks_map_get(&series->by_pid, (uint32_t)report->pid);
	struct ks_disk_total *disk;

	if (!total || total->start_time_ns != report->start_time_ns)
		return;
	if (report->kind == KS_GUEST_ATTACHED)
		total->attached_ns = series->now_ns;
	if (report->kind == KS_GUEST_PRESSURE && report->pressure.stalled_ns != KS_NO_COUNTER)
		add_value(total, KS_VALUE_GUEST_STALL_NS,
			  KS_MIN(report->pressure.stalled_ns, report->pressure.span_ns));
	if (report->kind == KS_GUEST_DISK && report->disk.about.kind == KS_DEVICE_DISK &&
	    report->disk.about.is_counted && !report->disk.has_iostats_off &&
	    (disk = disk_total_of(total, &report->disk.about)))
		add_disk(disk, &report->disk.counts, series->now_ns);
}

/* ---- Writing ---- */

void ks_series_write(const struct ks_series *series, struct ks_buf *out)
{
	ks_vm_totals_write(&series->running, out);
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
