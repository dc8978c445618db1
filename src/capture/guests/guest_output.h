/* guest_output.h - where the records about one VM go in this round. */
#pragma once
#include "capture/vms/vms.h"
#include "machine/model/machine.h"

struct ks_guest_output {
	struct ks_buf *records;
	uint64_t time_ns; /* just before the VM's first sample of the round */
	uint64_t id;
	const struct ks_attr *layout;
	const struct ks_vm *vm;
	struct ks_machines *machines;
};

/*
 * Returns the time for a change that a sample needs. A sample can come a round late, and its change
 * must not be put before the latest one that was written, at *@latest_ns.
 */
static inline uint64_t ks_time_of_change(uint64_t *latest_ns, uint64_t sample_ns)
{
	return *latest_ns = KS_MAX(*latest_ns, sample_ns - 1);
}
