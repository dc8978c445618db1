/* diagnosis.h - explains why the kernel refuses something or a result is empty, and the fix. */
#pragma once
#include "base/error.h"
#include "base/vec.h"
#include "perfdata/format/attr.h"

#define KS_NO_KVM                                                                                  \
	"there is no /dev/kvm; run this on a KVM host, with virtualization on in its firmware, "   \
	"and load kvm_intel or kvm_amd"

/* Whether KVM is loaded. This holds even in a container that was given no /dev/kvm. */
bool ks_host_has_kvm(void);

/* Fills @err for an event that the kernel refused with EACCES or EPERM, and returns -EACCES. */
KS_MUST_CHECK int ks_explain_refusal(const char *event, struct ks_error *err);

/* Why /proc refuses to show the descriptors of other processes, as "cause; next step". */
const char *ks_explain_hidden_processes(void);

/* Fills @err for a /proc/@pid/mem that was refused with EACCES or EPERM, and returns -EACCES. */
KS_MUST_CHECK int ks_explain_memory_refusal(int32_t pid, struct ks_error *err);

/* Whether Yama lets nobody read the memory of another process. If so, it fills @err. */
bool ks_yama_forbids_reading(struct ks_error *err);

/* Whether lockdown is in its confidentiality mode, which forbids all tracing of the kernel. */
bool ks_kernel_is_confidential(void);

/* The module that runs guests here, such as "kvm_intel"; NULL where KVM has no separate one. */
const char *ks_kvm_back_end(void);

/* Whether the back end is PVM, which has KVM's entry and exit events only in some kernels. */
bool ks_kvm_back_end_is_pvm(void);

/*
 * Returns how long @pids, or with none the whole host, have run guest code, in steps of a clock
 * tick. The functions below take the difference of two such readings.
 */
uint64_t ks_guest_time_ns(const struct ks_ints *pids);

bool ks_guests_clearly_ran(uint64_t guest_time_ns);

/* These explain why running VMs gave no exit, or no guest sample. The caller frees the text. */
char *ks_explain_no_exits(uint64_t guest_time_ns);
char *ks_explain_no_samples(const struct ks_attr *attr, uint64_t guest_time_ns);
