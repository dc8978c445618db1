/* exit_owners.h - turns the kernel's batches of exits, by thread, into readings by VM and vCPU. */
#pragma once
#include "analysis/exits/exit_reading.h"
#include "capture/guests/device_names.h"
#include "capture/guests/guest_names.h"
#include "capture/totals/exit_batch.h"
#include "machine/model/filter.h"

/* All that it points to is borrowed. */
struct ks_exit_owners {
	const struct ks_exit_request *request;
	struct ks_filter filter; /* only pids, vms and vcpus count */
	struct ks_vms *vms;
	struct ks_notes *notes;
	struct ks_guest_names *guest_names;   /* NULL unless exits are split by symbol or task */
	struct ks_exit_view view;	      /* what they are split by */
	struct ks_device_names *device_names; /* NULL unless rows have addresses of devices */
	uint64_t last_batch_ns;		      /* when the previous batch was taken */
	uint64_t boot_offset_ns;	      /* CLOCK_BOOTTIME less CLOCK_MONOTONIC */
};

/* Adds the exits of @batch that pass the filter to @out. */
void ks_exit_owners_add(struct ks_exit_owners *owners, const struct ks_exit_batch *batch,
			struct ks_exit_reading *out);
