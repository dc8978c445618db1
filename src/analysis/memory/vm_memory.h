/* vm_memory.h - all that is known about the memory of one VM, and what that cost each vCPU. */
#pragma once
#include "analysis/memory/migration.h"
#include "kvm/vcpu/budget.h"
#include "perfdata/chunks/memory_chunks.h"

/* The VMM's discards and the guest's own counters each show a balloon, where they can be seen. */
enum ks_balloon_source { KS_BALLOON_BY_HOST, KS_BALLOON_BY_GUEST, KS_BALLOON_SOURCES };

struct ks_balloon {
	bool is_watched;
	uint64_t inflated_bytes, deflated_bytes;
	uint64_t moving_ns; /* the length of the readings in which it moved */
};

/* Time that a vCPU's exits took. */
struct ks_exit_time {
	uint64_t kvm_ns, vmm_ns, memory_ns; /* the last is blocked */
	uint64_t first_touch_ns;	    /* within those */
};

struct ks_vcpu_memory {
	const struct ks_vcpu_account *account;
	struct ks_vm_memory *vm;
	struct ks_fault_tally causes[KS_FAULT_CAUSES];
	uint64_t held_ns;      /* blocked by a migration, before its final stop */
	uint64_t stopped_ns;   /* blocked from a final stop on */
	bool is_stopped;       /* it was in its VMM at the end */
	uint64_t unstarted_ns; /* blocked before it first ran */
	struct ks_exit_time with_balloon[KS_BALLOON_SOURCES];

	/* The rest belongs to the tracker. */
	struct ks_fault_batch batch;
	struct ks_vcpu_faults_chunk faults; /* the latest totals */
	struct ks_exit_time at_balloon_reading[KS_BALLOON_SOURCES];
	struct {
		uint64_t kvm_ns, blocked_ns, memory_ns;
	} at_entry;
	struct ks_open_exit {
		uint64_t start_ns;
		uint64_t left_ns; /* when it returned to the VMM; 0 if it has not */
		uint64_t page;
		bool is_vmx, may_fault, is_fault, is_protected, is_log_full, is_interrupted;
	} exit;
	bool has_events, has_entered;
	uint64_t missing_page; /* that of its latest asynchronous fault */
};

/* What a VM did before any of its vCPUs was seen to run. */
struct ks_arrival {
	uint64_t received_bytes;
	uint32_t readings;     /* in which it grew, and had not run */
	uint64_t start_ns;     /* of the first of those */
	uint64_t first_run_ns; /* 0 if it has not run */
	uint64_t first_ip;     /* of its first exit */
	bool has_exited;
	bool has_waited; /* a vCPU neither ran nor halted at first */
	bool is_destination;
	const struct ks_vm_memory *source; /* if that is on the same host */
};

struct ks_vm_memory {
	int32_t pid;
	uint64_t start_time_ns;
	const char *vmm; /* borrowed; set only where there is no session to tell it */
	KS_VEC(struct ks_vcpu_memory *) vcpus;

	/* The pid of these is 0 if the recording has no readings of the VM. */
	struct ks_vm_memory_chunk first, last;
	char *full_cgroup; /* whose memory limit it was last seen to be at; or NULL */
	uint64_t discarded_bytes;
	struct ks_balloon balloons[KS_BALLOON_SOURCES];
	struct ks_guest_pressure_chunk pressure; /* sums; its span is 0 if there was no reading */
	KS_VEC(struct ks_migration) migrations;
	struct ks_arrival arrival;

	/* The rest belongs to the tracker. */
	struct ks_vm_memory_chunk latest;
	uint64_t read_ns; /* when that was read */
	struct ks_host_paging_chunk host_totals;
	struct ks_vm_advice_chunk advice, new_advice;
	bool read_swap;
};

void ks_vm_memory_free(struct ks_vm_memory *vm);

/* By how much @now exceeds @before, or 0. */
static inline uint64_t ks_gain(uint64_t now, uint64_t before)
{
	return now - KS_MIN(now, before);
}

static inline uint64_t ks_resident_bytes(const struct ks_vm_memory_chunk *sizes)
{
	return sizes->anonymous_bytes + sizes->shared_bytes + sizes->file_bytes;
}

/* Returns the migration whose logging is on, or NULL. */
static inline struct ks_migration *ks_vm_migration(const struct ks_vm_memory *vm)
{
	struct ks_migration *last =
		vm->migrations.len ? &vm->migrations.items[vm->migrations.len - 1] : NULL;

	return last && !last->end_ns ? last : NULL;
}

/* Sums one cause over the VM's vCPUs. */
struct ks_fault_tally ks_vm_faults(const struct ks_vm_memory *vm, enum ks_fault_cause cause);

/* Returns the source that saw the balloon move most. */
enum ks_balloon_source ks_vm_balloon_source(const struct ks_vm_memory *vm);

/* Gives causes to the faults that are waiting for a reading. @sizes is NULL if none will come. */
void ks_vm_settle_faults(struct ks_vm_memory *vm, const struct ks_vm_memory_chunk *sizes,
			 const struct ks_host_paging_chunk *host, uint32_t page_bytes);

/* Takes a reading that covers @span_ns. If the balloon moved, the exits of that time are its. */
void ks_vm_move_balloon(struct ks_vm_memory *vm, enum ks_balloon_source source,
			uint64_t inflated_bytes, uint64_t deflated_bytes, uint64_t span_ns);

/* Makes @sum, which starts as all zeroes, cover the span of @more too. */
void ks_guest_pressure_add(struct ks_guest_pressure_chunk *sum,
			   const struct ks_guest_pressure_chunk *more);
