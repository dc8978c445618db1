/*
 * guest_names.h - names the kernel addresses of running guests, with no recording in between: from
 * a file that the user gave, where that fits the guest's present boot, or else from its memory.
 * It can also have BPF follow their tasks.
 */
#pragma once
#include "capture/vms/vms.h"
#include "machine/model/machine.h"
#include "machine/verify/ip_kinds.h"

struct ks_guest_names;

/* Fails on a file that gives no symbols. @options and @notes must outlive *out. */
KS_MUST_CHECK int ks_guest_names_open(const struct ks_symbol_options *options,
				      struct ks_notes *notes, struct ks_guest_names **out,
				      struct ks_error *err);
void ks_guest_names_free(struct ks_guest_names *names);

/*
 * Has BPF keep the task of each exit, for the VMs that are wanted from now on, and returns the
 * descriptor of that map, which is borrowed. Call it before any update.
 */
KS_MUST_CHECK int ks_guest_names_follow_tasks(struct ks_guest_names *names, struct ks_error *err);

/* Says that @vm was at this address, whose name will be asked for after the next update. */
void ks_guest_names_want(struct ks_guest_names *names, const struct ks_vm *vm, uint64_t gva,
			 enum ks_ip_kind kind);

/* Asks for the kernel of a VM that has shown no address yet. */
void ks_guest_names_want_kernel(struct ks_guest_names *names, const struct ks_vm *vm);

/*
 * Looks for the kernels that are wanted and unknown, or may have been replaced, which can take a
 * while. Lets go of the VMs that @vms no longer has.
 */
void ks_guest_names_update(struct ks_guest_names *names, const struct ks_vms *vms);

/* Whether @vm has been seen to run in the upper half. @vm may be NULL, here and below. */
bool ks_guest_names_is_64_bit(const struct ks_guest_names *names, const struct ks_vm *vm);

/* Whether the tasks that BPF has found since the update before the last one are right. */
bool ks_guest_names_has_tasks(const struct ks_guest_names *names, const struct ks_vm *vm);

/* Returns the function's name, which is valid until the next call, or NULL if it is unknown. */
const char *ks_guest_names_find(struct ks_guest_names *names, const struct ks_vm *vm, uint64_t gva);
