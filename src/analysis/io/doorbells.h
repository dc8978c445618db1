/*
 * doorbells.h - what the host's events show of devices: the writes of each VM to each address, the
 * threads that those writes wake, and the interrupts that those threads raise.
 */
#pragma once
#include "analysis/io/io_reading.h"
#include "kvm/exits/details.h"
#include "machine/session.h"

/* The writes of one VM to one address, which need not be a doorbell. */
struct ks_doorbell_sum {
	struct ks_access access;
	uint64_t writes;
	bool is_fast; /* an ioeventfd took a write without its being decoded */
	struct ks_io_backends woken;
};

/* All zeroes is an empty set. */
struct ks_vm_doorbells {
	struct ks_map by_access; /* of struct ks_doorbell_sum */
	struct ks_map by_vcpu;	 /* by tid: its last write and wake-up */
};

void ks_vm_doorbells_fini(struct ks_vm_doorbells *doorbells);

enum ks_io_event_type { KS_IO_OTHER, KS_IO_ACCESS, KS_IO_WAKE, KS_IO_ENTRY, KS_IO_MSI };

/* What one of a recording's events means to us. */
struct ks_io_event {
	enum ks_io_event_type type;
	struct ks_exit_detail_event access;
	struct ks_field tid, comm, flags; /* of a wake-up */
};

struct ks_io_event ks_io_event_of(const struct ks_header *header, const struct ks_kvm_arch *arch,
				  const struct ks_attr *attr);

/*
 * Applies an access, a wake-up or an entry that happened on a thread of this VM. Unless it @counts,
 * it only shows which thread serves an address: one that is always busy is seldom woken.
 */
void ks_vm_doorbells_apply(struct ks_vm_doorbells *doorbells, const struct ks_machines *machines,
			   const struct ks_io_event *event, const struct ks_event *ev, bool counts);

/* Adds what was counted elsewhere. Its threads are left out if they cannot be backends. */
void ks_vm_doorbells_add(struct ks_vm_doorbells *doorbells, const struct ks_machines *machines,
			 const struct ks_doorbell_sum *more);

/* Starts counting anew. It keeps only the addresses that have woken a thread, and those threads. */
void ks_vm_doorbells_restart(struct ks_vm_doorbells *doorbells);
