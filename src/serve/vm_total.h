/* vm_total.h - the totals of all series that share the labels vm and vm_pid. Private to series.c.
 */
#pragma once
#include "analysis/vcpu/thread_roles.h"
#include "output/metrics.h"
#include "serve/culprits.h"
#include "serve/series.h"
#include "serve/stalls.h"

struct ks_reason_total {
	const char *reason; /* interned */
	uint64_t count, time_ns;
};

struct ks_vcpu_total {
	int32_t id;
	uint64_t part_ns[KS_PART_COUNT];
};

struct ks_cause_total {
	bool was_checked, is_checked; /* in any span, and in the latest */
	double share;		      /* in the latest */
	uint64_t time_ns;
};

struct ks_disk_total {
	char *labels; /* the VM's, and the device */
	uint64_t reads, writes, discards, read_bytes, written_bytes, wait_ns, busy_ns;
	uint64_t seen_ns;
};

/* The values that are one series each. */
enum ks_vm_value {
	KS_VALUE_VCPUS,
	KS_VALUE_LONGEST_STALL_NS,
	KS_VALUE_MEMORY_WAIT_NS,
	KS_VALUE_RESIDENT_BYTES,
	KS_VALUE_SWAPPED_BYTES,
	KS_VALUE_MINOR_FAULTS,
	KS_VALUE_MAJOR_FAULTS,
	KS_VALUE_LOGGED_BYTES,
	KS_VALUE_MIGRATIONS,
	KS_VALUE_LOG_READS,
	KS_VALUE_INFLATED_BYTES,
	KS_VALUE_DEFLATED_BYTES,
	KS_VALUE_ATTACHED,
	KS_VALUE_GUEST_STALL_NS,
	KS_VM_VALUES,
};

struct ks_vm_total {
	char *labels, *name, *vmm;
	struct ks_vm_aliases aliases;
	int32_t pid;
	uint64_t start_time_ns; /* of its latest VM */
	uint64_t seen_ns;	/* when that VM was last known to run */
	uint64_t attached_ns;	/* when its guest was last reported as attached; or 0 */

	uint64_t values[KS_VM_VALUES];
	bool has_value[KS_VM_VALUES];
	KS_VEC(struct ks_reason_total) reasons;
	KS_VEC(struct ks_vcpu_total) vcpus;
	struct ks_metric_histogram exit_durations, wakeups;
	uint64_t role_ns[KS_ROLE_COUNT][KS_PART_COUNT];
	struct ks_culprit_totals culprits;
	struct ks_stalls stalls;
	struct ks_cause_total causes[KS_CAUSE_KINDS];
	KS_VEC(struct ks_disk_total) disks;
};

struct ks_vm_totals {
	struct ks_vm_total **items;
	size_t len, cap;
};

/* Appends their series in Prometheus's text format. */
void ks_vm_totals_write(const struct ks_vm_totals *totals, struct ks_buf *out);
