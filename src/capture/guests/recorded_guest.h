/*
 * recorded_guest.h - one VM in a recording. For each boot that its tracker finds, it has BPF
 * capture the guest's tasks, logs the names that samples need, and says how far it can see.
 */
#pragma once
#include "capture/guests/exit_task_log.h"
#include "capture/guests/guest_captures.h"
#include "capture/guests/guest_tracker.h"
#include "capture/guests/kernel_log.h"
#include "capture/guests/python_log.h"
#include "capture/guests/task_log.h"
#include "guest/unwind/user_sp.h"

/* What all VMs of a recording share. */
struct ks_guest_tools {
	struct ks_recorder *recorder;
	struct ks_guest_finder finder;
	struct ks_guest_captures *captures; /* NULL until a guest needs them */
	struct ks_error capture_error;
	bool wants_tasks;
	struct ks_exit_task_log *exit_tasks; /* likewise */
	struct ks_error exit_task_error;
	bool wants_exit_tasks;

	struct ks_unwinder *unwinder;
	struct ks_snapshot snapshot; /* of the sample at hand */
	struct {
		uint64_t kernel, whole, without_sp;
		uint64_t without_rules; /* cut where ORC tables are absent */
	} stacks;
};

/* Opens the captures unless that was tried before, and returns whether they are open. */
bool ks_guest_tools_capture(struct ks_guest_tools *tools);

struct ks_recorded_guest {
	struct ks_guest_tools *tools;
	int32_t pid;
	uint64_t start_time_ns;
	struct ks_guest_tracker *tracker;

	/* The annotator keeps these up to date. */
	struct ks_guest_output out;
	bool is_in_round, was_sampled;
	uint64_t knowledge; /* a hash of what its kernel showed when it was described */
	bool is_described;  /* the present recording says what is known of this boot */

	/* The rest belongs to recorded_guest.c. */
	struct ks_kernel_log *log; /* NULL while its kernel is unknown */
	struct ks_task_log tasks;
	struct ks_python_log python;
	struct ks_solver solver;
	struct ks_user_sp_solver *user_solver; /* NULL until a sample needs it */
	uint64_t captured_kvm; /* its key in BPF's maps while BPF captures its tasks, or 0 */
	struct {
		uint64_t all;
		uint64_t kernel_unknown, missed; /* those with no task or stack, by cause */
		uint64_t early; /* they came before BPF knew the guest, and are yet to be told of */
	} samples;
	struct ks_map early; /* kernel addresses that came before the kernel was found */
	uint64_t next_capture_ns;
	uint32_t captured_slot_generation;
	uint8_t early_rounds; /* in so many more, samples may be from before it was captured */
	bool was_captured;
};

struct ks_recorded_guest *ks_recorded_guest_new(struct ks_guest_tools *tools,
						const struct ks_vm *vm);
void ks_recorded_guest_free(struct ks_recorded_guest *recorded);

/* Starts capturing before the first round, if the tracker has found the kernel by then. */
void ks_recorded_guest_start(struct ks_recorded_guest *recorded);

/* Tells the user, once, that guests' memory is read. */
void ks_recorded_guest_note_reading(const struct ks_recorded_guest *recorded);

/* Follows its boots in a round in which the VM has no samples. */
void ks_recorded_guest_update(struct ks_recorded_guest *recorded);

/* Goes on looking for its kernel in such a round, so that its next samples have their tasks. */
void ks_recorded_guest_catch_up(struct ks_recorded_guest *recorded);

/* These calls make up each round in which the VM has samples, once its tracker has seen them. */
void ks_recorded_guest_begin_round(struct ks_recorded_guest *recorded);
/* Keeps the name of an address that has no capture, such as that of an exit. */
void ks_recorded_guest_add_address(struct ks_recorded_guest *recorded, uint64_t gva,
				   uint64_t time_ns);
/* Keeps a sample's task and names, and returns whether it has a @stack. Call it in time order. */
bool ks_recorded_guest_add_sample(struct ks_recorded_guest *recorded, const struct ks_event *sample,
				  struct ks_guest_stack *stack);
void ks_recorded_guest_end_round(struct ks_recorded_guest *recorded);

/* Waits for any search that is under way, and writes the last records and notes. */
void ks_recorded_guest_finish(struct ks_recorded_guest *recorded);
