/* memory_events.h - follows each vCPU through its exits. It is private to the memory tracker. */
#pragma once
#include "analysis/memory/vm_memory.h"
#include "analysis/vcpu/vcpu_tracker.h"
#include "kvm/vcpu/vcpu_events.h"

/* The fields that a vCPU's budget has no use for. One that the recording lacks has size 0. */
struct ks_memory_fields {
	const struct ks_kvm_arch *arch;
	struct ks_field exit_reason, exit_isa, exit_ip;
	struct ks_field fault_address, fault_code;
	struct ks_field vmm_reason, vmm_errno;
};

void ks_memory_fields_init(struct ks_memory_fields *fields, const struct ks_header *header,
			   const struct ks_kvm_arch *arch);

/* Takes one of KVM's events, after the vCPU tracker has. Faults count only if @counts is set. */
void ks_vcpu_memory_take(struct ks_vcpu_memory *vcpu, const struct ks_vcpu_state *state,
			 const struct ks_memory_fields *fields, enum ks_vcpu_event_type type,
			 const struct ks_event *ev, bool counts);

/* Charges the time since the vCPU's last entry, after the last event. */
void ks_vcpu_memory_finish(struct ks_vcpu_memory *vcpu);
