/* vcpu_bpf.h - each vCPU's budget, summed in the kernel; reading costs the same at any rate. */
#pragma once
#include "base/notes.h"
#include "capture/vms/vms.h"
#include "kvm/vcpu/budget.h"

/* How far the middle of a bucket can be from a wake-up latency in it. */
#define KS_VCPU_BPF_ERROR_PERCENT 6.25

struct ks_vcpu_bpf;

/* Starts summing. @vms must be kept up to date; it and @notes must outlive *out. */
KS_MUST_CHECK int ks_vcpu_bpf_open(struct ks_vms *vms, struct ks_notes *notes,
				   struct ks_vcpu_bpf **out, struct ks_error *err);
void ks_vcpu_bpf_free(struct ks_vcpu_bpf *bpf);
KS_DEFINE_AUTO(ks_vcpu_bpf)

/* Fills the empty @out with the budget since the last call. It applies no filter. */
KS_MUST_CHECK int ks_vcpu_bpf_read(struct ks_vcpu_bpf *bpf, struct ks_budget *out,
				   struct ks_error *err);
