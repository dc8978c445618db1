/* guest_log.h - writes into a recording the names that the samples of one boot of a guest need. */
#pragma once
#include "capture/vms/vms.h"
#include "guest/kernel/loads.h"
#include "guest/unwind/unwind.h"
#include "machine/machine.h"

/* Where one round's records for one VM go. */
struct ks_guest_output {
	struct ks_buf *names;
	uint64_t time_ns; /* before its first sample of the round */
	uint64_t id;
	const struct ks_attr *layout;
	const struct ks_vm *vm;
	struct ks_machines *machines;
};

struct ks_guest_log;

/* Describes the kernel. @loads must outlive the result, and so must @out, which may change. */
struct ks_guest_log *ks_guest_log_new(struct ks_guest_loads *loads,
				      const struct ks_guest_output *out);
void ks_guest_log_free(struct ks_guest_log *log);

/*
 * Keeps the name of a kernel address that was in use at @time_ns, when the guest's count of uevents
 * was @uevent or is unknown (0). Returns whether there is one. Addresses outside the text of the
 * kernel's image must come in time order.
 */
bool ks_guest_log_address(struct ks_guest_log *log, uint64_t gva, uint64_t uevent,
			  uint64_t time_ns);

/* Likewise for the kernel's frames. It cuts @stack where unwinding was not sure of the code. */
void ks_guest_log_kernel_frames(struct ks_guest_log *log, const struct ks_snapshot *snapshot,
				struct ks_guest_stack *stack, uint64_t time_ns);

/* Keeps the files of the user frames. It cuts @stack at one that is not seen to lie in code. */
void ks_guest_log_user_frames(struct ks_guest_log *log, const struct ks_snapshot *snapshot,
			      struct ks_guest_stack *stack, uint64_t time_ns);

/* The number of the program that @task runs, for its GUEST_TASK chunk. */
uint32_t ks_guest_log_space(struct ks_guest_log *log, const struct ks_guest_task *task);

void ks_guest_log_begin_round(struct ks_guest_log *log);
void ks_guest_log_end_round(struct ks_guest_log *log);
