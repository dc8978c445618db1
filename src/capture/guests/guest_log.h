/* guest_log.h - writes into a recording what the samples of one boot of one guest need. */
#pragma once
#include "capture/guests/guest.h"
#include "capture/vms/vms.h"
#include "guest/unwind.h"
#include "machine/machine.h"

/* Where one round's records for one VM go. */
struct ks_guest_output {
	struct ks_buf *names;
	uint64_t time_ns; /* when they take effect: before its first sample of the round */
	uint64_t id;
	const struct ks_attr *layout;
	const struct ks_vm *vm;
	struct ks_machines *machines;
};

struct ks_guest_log;

/* What the user's files tell of a kernel, and so is left out. */
enum ks_given_symbols {
	KS_GIVEN_NOTHING,
	KS_GIVEN_IMAGE, /* its own functions, but neither its modules nor where it runs */
	KS_GIVEN_ALL,
};

/* @guest must outlive it. */
struct ks_guest_log *ks_guest_log_new(struct ks_guest *guest, enum ks_given_symbols given);
void ks_guest_log_free(struct ks_guest_log *log);

/* Keeps the function at a kernel address. False if there is none. */
bool ks_guest_log_address(struct ks_guest_log *log, uint64_t gva,
			  const struct ks_guest_output *out);

/* Keeps all that @stack needs, and cuts it at a user frame that is not seen to lie in code. */
void ks_guest_log_stack(struct ks_guest_log *log, const struct ks_guest_task *task,
			struct ks_guest_stack *stack, const struct ks_guest_output *out);

/* The number of the program that @task runs, for its GUEST_TASK chunk. */
uint32_t ks_guest_log_space(struct ks_guest_log *log, const struct ks_guest_task *task);

/* Ends a round. Call it before the guest's code is refreshed. */
void ks_guest_log_flush(struct ks_guest_log *log, const struct ks_guest_output *out);
