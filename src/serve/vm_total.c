#include "serve/vm_total.h"

#include "analysis/why/rules.h"

static void write_info(const struct ks_vm_total *total, struct ks_metric metric)
{
	const struct ks_vm_aliases *aliases = &total->aliases;
	KS_AUTO_FREE char *plain = ks_metric_labels(total->labels, "vmm", total->vmm);
	KS_AUTO_FREE char *with_uuid =
		*aliases->uuid ? ks_metric_labels(plain, "uuid", aliases->uuid) : NULL;
	KS_AUTO_FREE char *with_id =
		*aliases->id ? ks_metric_labels(with_uuid ?: plain, "vm_id", aliases->id) : NULL;

	ks_metric_count(metric, with_id ?: with_uuid ?: plain, 1);
}

static void write_exits(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(sum, &total->reasons) {
		KS_AUTO_FREE char *labels = ks_metric_labels(total->labels, "reason", sum->reason);

		ks_metric_count(metric, labels, sum->count);
	}
}

static void write_exit_time(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(sum, &total->reasons) {
		KS_AUTO_FREE char *labels = ks_metric_labels(total->labels, "reason", sum->reason);

		ks_metric_seconds(metric, labels, sum->time_ns);
	}
}

static void write_exit_durations(const struct ks_vm_total *total, struct ks_metric metric)
{
	ks_metric_buckets(metric, total->labels, &total->exit_durations);
}

static void write_vcpu_time(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(vcpu, &total->vcpus) {
		KS_AUTO_FREE char *of_vcpu =
			ks_metric_number_label(total->labels, "vcpu", vcpu->id);

		for (enum ks_part part = 0; part < KS_PART_COUNT; part++) {
			KS_AUTO_FREE char *labels =
				ks_metric_labels(of_vcpu, "state", ks_part_name(part));

			ks_metric_seconds(metric, labels, vcpu->part_ns[part]);
		}
	}
}

static void write_wakeups(const struct ks_vm_total *total, struct ks_metric metric)
{
	ks_metric_buckets(metric, total->labels, &total->wakeups);
}

/* A role has series once the VMM has had a thread of it. */
static void write_thread_time(const struct ks_vm_total *total, struct ks_metric metric)
{
	static const struct {
		enum ks_part part;
		const char *name;
	} states[] = { { KS_THREAD_RUNNING, "running" },
		       { KS_PART_BLOCKED, "blocked" },
		       { KS_PART_STEAL, "steal" },
		       { KS_PART_THROTTLED, "throttled" } };

	for (enum ks_thread_role role = 0; role < KS_ROLE_COUNT; role++) {
		if (!ks_wall_ns(total->role_ns[role]))
			continue;

		KS_AUTO_FREE char *of_role =
			ks_metric_labels(total->labels, "role", ks_thread_role_name(role));

		for (size_t i = 0; i < KS_ARRAY_LEN(states); i++) {
			KS_AUTO_FREE char *labels =
				ks_metric_labels(of_role, "state", states[i].name);

			ks_metric_seconds(metric, labels, total->role_ns[role][states[i].part]);
		}
	}
}

static void write_steal(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_AUTO_FREE char *rest = ks_format("%s,kind=\"rest\",culprit=\"the rest\"", total->labels);

	KS_VEC_FOR_EACH(culprit, &total->culprits.named) {
		KS_AUTO_FREE char *labels = ks_format("%s,%s", total->labels, culprit->labels);

		ks_metric_seconds(metric, labels, culprit->time_ns);
	}
	if (total->vcpus.len)
		ks_metric_seconds(metric, rest, total->culprits.rest_ns);
}

static char *cause_labels(const struct ks_vm_total *total, enum ks_cause_kind kind)
{
	return ks_metric_labels(total->labels, "cause", ks_cause_rules[kind].name);
}

static void write_cause_shares(const struct ks_vm_total *total, struct ks_metric metric)
{
	for (enum ks_cause_kind kind = 0; kind < KS_CAUSE_KINDS; kind++) {
		KS_AUTO_FREE char *labels = cause_labels(total, kind);

		if (total->causes[kind].is_checked)
			ks_metric_ratio(metric, labels, total->causes[kind].share);
	}
}

static void write_cause_time(const struct ks_vm_total *total, struct ks_metric metric)
{
	for (enum ks_cause_kind kind = 0; kind < KS_CAUSE_KINDS; kind++) {
		KS_AUTO_FREE char *labels = cause_labels(total, kind);

		if (total->causes[kind].was_checked)
			ks_metric_seconds(metric, labels, total->causes[kind].time_ns);
	}
}

static void write_operation(struct ks_metric metric, const struct ks_disk_total *disk,
			    const char *operation, uint64_t count)
{
	KS_AUTO_FREE char *labels = ks_metric_labels(disk->labels, "operation", operation);

	ks_metric_count(metric, labels, count);
}

static void write_disk_requests(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(disk, &total->disks) {
		write_operation(metric, disk, "read", disk->reads);
		write_operation(metric, disk, "write", disk->writes);
		write_operation(metric, disk, "discard", disk->discards);
	}
}

static void write_disk_bytes(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(disk, &total->disks) {
		write_operation(metric, disk, "read", disk->read_bytes);
		write_operation(metric, disk, "write", disk->written_bytes);
	}
}

static void write_disk_latency(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(disk, &total->disks)
		ks_metric_seconds(metric, disk->labels, disk->wait_ns);
}

static void write_disk_busy_time(const struct ks_vm_total *total, struct ks_metric metric)
{
	KS_VEC_FOR_EACH(disk, &total->disks)
		ks_metric_seconds(metric, disk->labels, disk->busy_ns);
}

/* The metrics that have labels of their own. */
static const struct {
	const char *name, *type, *help;
	void (*write)(const struct ks_vm_total *, struct ks_metric);
} vm_metrics[] = {
	{ "kvmscope_vm_info", "gauge",
	  "1 for each running VM, with its UUID and the program that runs it.", write_info },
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
	{ "kvmscope_vmm_thread_seconds_total", "counter",
	  "Time that a VMM's threads of one role, vCPUs left out, spent in each state.",
	  write_thread_time },
	{ "kvmscope_steal_seconds_total", "counter",
	  "Time that a VM's vCPUs waited for a CPU, by who had it.", write_steal },
	{ "kvmscope_cause_ratio", "gauge",
	  "A cause's share in the last seconds. Absent if it could not be checked.",
	  write_cause_shares },
	{ "kvmscope_cause_seconds_total", "counter",
	  "Time lost to a cause by the vCPU, thread or disk that suffered most.",
	  write_cause_time },
	{ "kvmscope_disk_requests_total", "counter", "Requests that a guest's disk completed.",
	  write_disk_requests },
	{ "kvmscope_disk_bytes_total", "counter", "Bytes of those requests.", write_disk_bytes },
	{ "kvmscope_disk_request_seconds_total", "counter",
	  "The sum of those requests' latencies, as the guest saw them.", write_disk_latency },
	{ "kvmscope_disk_busy_seconds_total", "counter",
	  "Time in which a guest's disk had a request in flight.", write_disk_busy_time },
};

static const struct {
	const char *name, *type, *help;
	void (*write)(struct ks_metric, const char *labels, uint64_t value);
} value_metrics[KS_VM_VALUES] = {
	[KS_VALUE_VCPUS] = { "kvmscope_vm_vcpus", "gauge", "The vCPUs that a VM has.",
			     ks_metric_count },
	[KS_VALUE_LONGEST_STALL_NS] = { "kvmscope_longest_stall_seconds", "gauge",
					"The longest that a vCPU neither ran nor idled, in the "
					"last minute.",
					ks_metric_seconds },
	[KS_VALUE_MEMORY_WAIT_NS] = { "kvmscope_memory_wait_seconds_total", "counter",
				      "Time that a VM's vCPUs slept while the host fetched its "
				      "memory.",
				      ks_metric_seconds },
	[KS_VALUE_RESIDENT_BYTES] = { "kvmscope_vm_resident_bytes", "gauge",
				      "Memory of a VMM that is in the host's RAM.",
				      ks_metric_count },
	[KS_VALUE_SWAPPED_BYTES] = { "kvmscope_vm_swapped_bytes", "gauge",
				     "Private memory of a VMM that is in the host's swap.",
				     ks_metric_count },
	[KS_VALUE_MINOR_FAULTS] = { "kvmscope_vm_minor_faults_total", "counter",
				    "The host's page faults in a VMM that needed no reading.",
				    ks_metric_count },
	[KS_VALUE_MAJOR_FAULTS] = { "kvmscope_vm_major_faults_total", "counter",
				    "The host's page faults in a VMM that had to read a page.",
				    ks_metric_count },
	[KS_VALUE_LOGGED_BYTES] = { "kvmscope_migration_logged_bytes", "gauge",
				    "A guest's RAM whose writes are logged, as for a migration.",
				    ks_metric_count },
	[KS_VALUE_MIGRATIONS] = { "kvmscope_migrations_total", "counter",
				  "How often such logging began.", ks_metric_count },
	[KS_VALUE_LOG_READS] = { "kvmscope_migration_rounds_total", "counter",
				 "How often the VMM read that log.", ks_metric_count },
	[KS_VALUE_INFLATED_BYTES] = { "kvmscope_balloon_inflated_bytes_total", "counter",
				      "A guest's RAM that its balloon gave to the host.",
				      ks_metric_count },
	[KS_VALUE_DEFLATED_BYTES] = { "kvmscope_balloon_deflated_bytes_total", "counter",
				      "A guest's RAM that its balloon took back.",
				      ks_metric_count },
	[KS_VALUE_ATTACHED] = { "kvmscope_guest_attached", "gauge",
				"1 if a guest's kernel has been found in its memory.",
				ks_metric_count },
	[KS_VALUE_GUEST_STALL_NS] = { "kvmscope_guest_memory_stall_seconds_total", "counter",
				      "Time that a guest's tasks waited for memory, by its own "
				      "count.",
				      ks_metric_seconds },
};

void ks_vm_totals_write(const struct ks_vm_totals *totals, struct ks_buf *out)
{
	for (__auto_type row = vm_metrics; row < vm_metrics + KS_ARRAY_LEN(vm_metrics); row++) {
		struct ks_metric metric = ks_metric_begin(out, row->name, row->type, row->help);

		KS_VEC_FOR_EACH(total, totals)
			row->write(*total, metric);
	}
	for (size_t which = 0; which < KS_VM_VALUES; which++) {
		const __auto_type row = &value_metrics[which];
		struct ks_metric metric = ks_metric_begin(out, row->name, row->type, row->help);

		KS_VEC_FOR_EACH(total, totals)
			if ((*total)->has_value[which])
				row->write(metric, (*total)->labels, (*total)->values[which]);
	}
}
