/*
 * recorded_guest.h - one VM in a recording. For each boot that its tracker finds, it has BPF
 * capture the guest's tasks, logs the names that samples need, and says how far it can see.
 */
#pragma once
#include "capture/guests/guest_captures.h"
#include "capture/guests/guest_log.h"
#include "capture/guests/guest_tracker.h"

/* What all VMs of a recording share. */
struct ks_guest_tools {
	struct ks_recorder *recorder;
	struct ks_guest_finder finder;
	struct ks_guest_captures *captures; /* NULL until a guest needs them */
	struct ks_error capture_error;
	bool wants_tasks;
};

/* False if there are none to be had. */
bool ks_guest_tools_capture(struct ks_guest_tools *tools);

struct ks_recorded_guest {
	struct ks_guest_tools *tools;
	int32_t pid;
	uint64_t start_time_ns;
	struct ks_guest_tracker *tracker;
	struct ks_guest_output out; /* the caller keeps it up to date */

	/* While its kernel is known. */
	struct ks_guest_log *log;
	struct ks_solver solver;
	uint64_t captured_kvm; /* what BPF knows it by, while that captures its tasks; else 0 */

	/* The caller counts these. */
	struct {
		uint64_t all;
		uint64_t kernel_unknown, missed; /* those with no task or stack, by cause */
	} samples;

	/* The rest belongs to recorded_guest.c. */
	struct ks_map early; /* kernel addresses that came before the kernel was found */
	uint64_t next_capture_ns;
	bool was_captured, state_was_told;
};

struct ks_recorded_guest *ks_recorded_guest_new(struct ks_guest_tools *tools,
						const struct ks_vm *vm);
void ks_recorded_guest_free(struct ks_recorded_guest *recorded);

/* Before the first round: starts capturing a kernel that its tracker has found by waiting. */
void ks_recorded_guest_start(struct ks_recorded_guest *recorded);

/* These three are for each round in which it has samples, once its tracker has seen them. */
void ks_recorded_guest_begin_round(struct ks_recorded_guest *recorded);
/* As ks_guest_log_address(), for any address at which the guest has no capture. */
void ks_recorded_guest_add_address(struct ks_recorded_guest *recorded, uint64_t gva,
				   uint64_t time_ns);
void ks_recorded_guest_end_round(struct ks_recorded_guest *recorded);

/* Waits for its search, and writes what is still to be written. */
void ks_recorded_guest_finish(struct ks_recorded_guest *recorded);
