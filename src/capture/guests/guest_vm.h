/*
 * guest_vm.h - follows one VM through a recording: looks for its kernel, again and again if need
 * be and without holding a round up, notices when it reboots, and says how far we can see.
 */
#pragma once
#include <pthread.h>

#include "capture/guests/guest_captures.h"
#include "capture/guests/guest_log.h"

/* What all VMs of a recording share. */
struct ks_guest_tools {
	struct ks_recorder *recorder;
	struct ks_guest_bpf *bpf;
	struct ks_guest_captures *captures; /* NULL until a guest needs them */
	struct ks_error capture_error;
	bool wants_tasks;
	unsigned int searches; /* that are running */
};

/* False if there are none to be had. */
bool ks_guest_tools_capture(struct ks_guest_tools *tools);

struct ks_guest_vm {
	struct ks_guest_tools *tools;
	int32_t pid;
	uint64_t start_time_ns;

	/* While its kernel is known. */
	struct ks_guest *guest;
	struct ks_guest_log *log;
	struct ks_solver solver;
	bool is_captured;
	uint64_t samples, samples_without_task; /* while it was captured */

	/* The rest belongs to guest_vm.c. */
	struct {
		pthread_t thread;
		bool is_running, is_hasty, has_ended, was_tried;
		bool saw_linux; /* an address that Linux could run at, since the last search began
				 */
		struct ks_guest *found;
		struct ks_error err;
		uint64_t first_ns, next_ns;
	} search;
	struct {
		uint64_t count, changed_ns;
		unsigned int rounds_with_strangers;
		bool saw_stranger; /* an address in none of its code, in this round */
	} clock;
	struct ks_guest *previous; /* the boot before, whose remains may still be in RAM */
	struct ks_map unnamed;	   /* kernel addresses to try again */
	uint64_t refreshed_ns, refresh_cost_ns;
	bool state_was_told, has_rebooted;
};

struct ks_guest_vm *ks_guest_vm_new(struct ks_guest_tools *tools, const struct ks_vm *vm);
void ks_guest_vm_free(struct ks_guest_vm *guest_vm);

/* Looks for its kernel now, as ks_guest_open() does. Different VMs may do so side by side. */
void ks_guest_vm_search(struct ks_guest_vm *guest_vm, bool is_hasty);

/* Takes over what a search has found. */
void ks_guest_vm_adopt(struct ks_guest_vm *guest_vm);

/* These three are for each round in which it has samples, in this order. */
void ks_guest_vm_begin_round(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out);
/* Returns whether the kernel that we know can have been running at a sample of this address. */
bool ks_guest_vm_see_address(struct ks_guest_vm *guest_vm, uint64_t gva,
			     const struct ks_guest_output *out);
void ks_guest_vm_end_round(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out);

/* Waits for its search, and writes what is still to be written. */
void ks_guest_vm_finish(struct ks_guest_vm *guest_vm, const struct ks_guest_output *out);
