/* kernels.h - records that say where the host's and the guests' kernels and modules lie. */
#pragma once
#include "machine/model/machine.h"
#include "perfdata/format/encode.h"

/*
 * Appends MMAP records for the host, for the @guests (by pid) under --guestmount, and for the
 * default guest of --guestkallsyms. The host's symbols, which it has to load, go to @machines,
 * where a later call with @is_repeat finds them. @layout gives the records' trailer. Only a bad
 * file that the user named makes it fail.
 */
KS_MUST_CHECK int ks_describe_kernels(struct ks_buf *out, struct ks_machines *machines,
				      const struct ks_ints *guests, const struct ks_attr *layout,
				      bool is_repeat, struct ks_error *err);

/* Appends the MMAP record of one machine's kernel. @symbols have their run-time addresses. */
void ks_describe_kernel(struct ks_buf *out, struct ks_machines *machines, int32_t machine_pid,
			const struct ks_kallsyms *symbols, const struct ks_sample_id *stamp);
void ks_describe_module(struct ks_buf *out, int32_t machine_pid, const struct ks_module *module,
			const struct ks_sample_id *stamp);
