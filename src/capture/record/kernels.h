/* kernels.h - records that say where the host's and the guests' kernels and modules lie. */
#pragma once
#include "capture/record/vm_log.h"
#include "machine/machine.h"
#include "perfdata/format/encode.h"

/*
 * Appends MMAP records for the host, for each guest under --guestmount, and for the default guest
 * of --guestkallsyms. The symbols that it had to load for that go to @machines. @layout gives the
 * records' trailer. It fails only on a file that the user named. Of the guests under --guestmount
 * it takes those that @chosen covers.
 */
KS_MUST_CHECK int ks_describe_kernels(struct ks_buf *out, struct ks_machines *machines,
				      const struct ks_vm_log *chosen, const struct ks_attr *layout,
				      struct ks_error *err);

/* Appends the record for one machine's kernel, of which @symbols are the running ones. */
void ks_describe_kernel(struct ks_buf *out, struct ks_machines *machines, int32_t machine_pid,
			const struct ks_kallsyms *symbols, const struct ks_stamp *stamp);
void ks_describe_module(struct ks_buf *out, int32_t machine_pid, const struct ks_module *module,
			const struct ks_stamp *stamp);
