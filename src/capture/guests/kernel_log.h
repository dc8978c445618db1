/* kernel_log.h - writes into a recording the kernel names that one boot of a guest needs. */
#pragma once
#include "capture/guests/guest_output.h"
#include "guest/kernel/loads.h"
#include "guest/unwind/unwind.h"

struct ks_kernel_log;

/* @loads must outlive the result, and so must @out, which may change. */
struct ks_kernel_log *ks_kernel_log_new(struct ks_guest_loads *loads,
					const struct ks_guest_output *out);
void ks_kernel_log_free(struct ks_kernel_log *log);

/* Writes where the kernel lies, and forgets which names were written before. */
void ks_kernel_log_describe(struct ks_kernel_log *log);

/*
 * Keeps the name of a kernel address that was in use at @time_ns, when the guest's count of uevents
 * was @uevent or is unknown (0). Returns whether there is one. Addresses outside the text of the
 * kernel's image must come in time order.
 */
bool ks_kernel_log_address(struct ks_kernel_log *log, uint64_t gva, uint64_t uevent,
			   uint64_t time_ns);

/* Keeps the names of the kernel's frames, and cuts @stack at the first whose code is uncertain. */
void ks_kernel_log_frames(struct ks_kernel_log *log, const struct ks_snapshot *snapshot,
			  struct ks_guest_stack *stack, uint64_t time_ns);

void ks_kernel_log_end_round(struct ks_kernel_log *log);
