/* vm_tallies.h - a tally for each VM, also for those that start while they are counted. */
#pragma once
#include "capture/events/count_sheet.h"

/* Set the first members, which are borrowed, and leave the rest zeroes. */
struct ks_vm_tallies {
	const struct ks_tally_options *options; /* its pids and names choose among the VMs */
	struct ks_count_sheet *sheet;
	struct ks_notes *notes;

	struct ks_vms vms;
	KS_VEC(struct ks_vm_tally *) list; /* of the VMs that run */
	uint64_t last_serial;		   /* of the latest VM that was looked at */
	uint64_t next_forget_ns;
	bool has_started, saw_vm;
};

void ks_vm_tallies_fini(struct ks_vm_tallies *tallies);

/* Opens the events on the VMs that run. Unless @may_wait, each name must be that of one. */
KS_MUST_CHECK int ks_vm_tallies_open(struct ks_vm_tallies *tallies, bool may_wait,
				     struct ks_error *err);
void ks_vm_tallies_start(struct ks_vm_tallies *tallies);

/* Takes up new VMs, and closes ended ones. Call it often, and when ks_vms_fd() is readable. */
void ks_vm_tallies_update(struct ks_vm_tallies *tallies);

/* Adds each VM's counts since the last call to the sheet. */
void ks_vm_tallies_read(struct ks_vm_tallies *tallies, bool is_last);
