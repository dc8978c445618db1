#include "analysis/memory/memory_events.h"

#define PAGE_BITS 12
/* QEMU's strongest throttling holds a vCPU for 990 ms. Anything much longer is a pause. */
#define LONGEST_HOLD_NS (2 * KS_NS_PER_S)
#define LEAST_WAIT_NS (20 * KS_NS_PER_MS)

enum { VMX_PML_FULL = 62 };
enum { EXIT_INTR = 10, EXIT_DIRTY_RING_FULL = 31 };

/* AMD reports a page fault's error code, Intel the exit's qualification, and arm64 its ESR. */
enum { SVM_PRESENT = 1, X86_WRITE = 2, VMX_READABLE = 8, VMX_WRITABLE = 16 };
enum { ESR_FAULT_TYPE = 0x3c, ESR_PERMISSION_FAULT = 0x0c, ESR_WRITE = 0x40 };

static struct ks_field field_of(const struct ks_header *header, const char *event, const char *name)
{
	const struct ks_attr *attr = ks_header_find_tracepoint(header, "kvm", event);

	return attr && name ? ks_tracepoint_field(attr->tracepoint, name) : (struct ks_field){ 0 };
}

void ks_memory_fields_init(struct ks_memory_fields *fields, const struct ks_header *header,
			   const struct ks_kvm_arch *arch)
{
	bool is_x86 = arch == &ks_kvm_x86;
	const char *fault = is_x86 ? "kvm_page_fault" : "kvm_guest_fault";

	*fields = (struct ks_memory_fields){
		.arch = arch,
		.exit_reason = field_of(header, "kvm_exit", "exit_reason"),
		.exit_isa = field_of(header, "kvm_exit", "isa"),
		.exit_ip = field_of(header, "kvm_exit", arch->ip_field),
		.fault_address = field_of(header, fault, is_x86 ? "fault_address" : "ipa"),
		.fault_code = field_of(header, fault, is_x86 ? "error_code" : "hsr"),
		.vmm_reason = field_of(header, "kvm_userspace_exit", "reason"),
		.vmm_errno = field_of(header, "kvm_userspace_exit", "errno"),
	};
}

static void take_exit(struct ks_vcpu_memory *vcpu, const struct ks_memory_fields *fields,
		      const struct ks_event *ev)
{
	struct ks_arrival *arrival = &vcpu->vm->arrival;
	struct ks_span raw = ev->sample.raw;

	vcpu->exit = (struct ks_open_exit){ ev->time_ns, .may_fault = true };
	if (KS_UNLIKELY(!arrival->has_exited)) {
		arrival->has_exited = true;
		arrival->first_ip = ks_field_u64(&fields->exit_ip, raw);
	}
	if (fields->arch != &ks_kvm_x86)
		return;

	uint64_t reason[] = { ks_field_u64(&fields->exit_reason, raw),
			      ks_field_u64(&fields->exit_isa, raw) };
	uint64_t key;

	vcpu->exit.is_vmx = reason[1] == KS_ISA_VMX;
	vcpu->exit.may_fault = ks_decode_x86_fault_exit(reason, &key) == KS_INTERVAL_BEGIN;
	vcpu->exit.is_log_full = vcpu->exit.is_vmx && (uint16_t)reason[0] == VMX_PML_FULL;
}

static void take_fault(struct ks_open_exit *exit, const struct ks_memory_fields *fields,
		       struct ks_span raw)
{
	uint64_t code = ks_field_u64(&fields->fault_code, raw);

	exit->is_fault = exit->may_fault;
	exit->page = ks_field_u64(&fields->fault_address, raw) >> PAGE_BITS;
	if (fields->arch != &ks_kvm_x86)
		exit->is_protected =
			code & ESR_WRITE && (code & ESR_FAULT_TYPE) == ESR_PERMISSION_FAULT;
	else if (exit->is_vmx)
		exit->is_protected =
			code & X86_WRITE && (code & (VMX_READABLE | VMX_WRITABLE)) == VMX_READABLE;
	else
		exit->is_protected = code & X86_WRITE && code & SVM_PRESENT;
}

/* An interrupt makes a guest run, and fault again, while its page is still on the way. */
static bool is_deferred(struct ks_vcpu_memory *vcpu, const struct ks_vcpu_state *state)
{
	if (state->missing_ns >= vcpu->exit.start_ns)
		vcpu->missing_page = vcpu->exit.page;
	else if (!state->missing_pages)
		return false;
	return vcpu->missing_page == vcpu->exit.page;
}

static void add_fault(struct ks_vcpu_memory *vcpu, const struct ks_vcpu_state *state,
		      struct ks_fault_tally fault)
{
	struct ks_migration *migration = ks_vm_migration(vcpu->vm);
	const struct ks_open_exit *exit = &vcpu->exit;
	bool has_counters = vcpu->vm->latest.pid;

	if (exit->is_fault && (is_deferred(vcpu, state) ||
			       (!has_counters && !exit->is_protected && fault.waiting_ns))) {
		ks_fault_tally_add(&vcpu->batch.deferred, fault);
	} else if (exit->is_log_full || (exit->is_protected && migration)) {
		ks_fault_tally_add(&vcpu->causes[KS_FAULT_LOGGING], fault);
		if (migration)
			ks_fault_tally_add(&ks_migration_round(migration)->faults, fault);
	} else {
		ks_fault_batch_add(&vcpu->batch, fault, exit->page, exit->is_protected);
	}
}

/* Charges the time for which the vCPU slept in its VMM. */
static void add_sleep(struct ks_vcpu_memory *vcpu, uint64_t slept_ns, bool has_ended)
{
	const struct ks_vm_memory *vm = vcpu->vm;
	struct ks_migration *last =
		vm->migrations.len ? &vm->migrations.items[vm->migrations.len - 1] : NULL;
	uint64_t left_ns = vcpu->exit.left_ns;

	if (!vcpu->has_entered) {
		vcpu->unstarted_ns = slept_ns;
	} else if (last && left_ns && left_ns <= last->stop.start_ns) {
		vcpu->stopped_ns += slept_ns;
	} else if (last && !last->end_ns && vcpu->exit.is_interrupted &&
		   slept_ns <= (has_ended ? LONGEST_HOLD_NS : LONGEST_HOLD_NS / 2)) {
		vcpu->held_ns += slept_ns;
		ks_migration_round(last)->held_ns += slept_ns;
	}
}

/* @state is NULL after the last event, when an open fault has no known end. */
static void close_exit(struct ks_vcpu_memory *vcpu, const struct ks_vcpu_state *state, bool counts)
{
	const struct ks_vcpu_counts *totals = &vcpu->account->counts;
	uint64_t blocked_ns = totals->part_ns[KS_PART_BLOCKED] - totals->blocked_memory_ns;
	struct ks_fault_tally fault = { counts,
					totals->part_ns[KS_PART_KVM] - vcpu->at_entry.kvm_ns,
					totals->blocked_memory_ns - vcpu->at_entry.memory_ns };

	if (state && counts && (vcpu->exit.is_fault || vcpu->exit.is_log_full))
		add_fault(vcpu, state, fault);
	else
		vcpu->batch.deferred.waiting_ns += fault.waiting_ns;
	if (blocked_ns > vcpu->at_entry.blocked_ns)
		add_sleep(vcpu, blocked_ns - vcpu->at_entry.blocked_ns, state);
	vcpu->at_entry.kvm_ns = totals->part_ns[KS_PART_KVM];
	vcpu->at_entry.blocked_ns = blocked_ns;
	vcpu->at_entry.memory_ns = totals->blocked_memory_ns;
	vcpu->exit = (struct ks_open_exit){ 0 };
}

/* A thread that the recorder did not know for a vCPU has an unknown past. */
static bool has_waited(const struct ks_vcpu_memory *vcpu)
{
	const uint64_t *part_ns = vcpu->account->counts.part_ns;

	return part_ns[KS_PART_BLOCKED] + part_ns[KS_PART_UNKNOWN] >= LEAST_WAIT_NS;
}

void ks_vcpu_memory_take(struct ks_vcpu_memory *vcpu, const struct ks_vcpu_state *state,
			 const struct ks_memory_fields *fields, enum ks_vcpu_event_type type,
			 const struct ks_event *ev, bool counts)
{
	struct ks_vm_memory *vm = vcpu->vm;
	struct ks_migration *migration = ks_vm_migration(vm);
	struct ks_span raw = ev->sample.raw;

	if (KS_UNLIKELY(migration && ks_migration_is_stopping(migration)))
		ks_migration_vcpu_runs(migration, ev->time_ns);
	if (KS_UNLIKELY(!vm->arrival.first_run_ns) && (type == KS_ON_ENTRY || type == KS_ON_EXIT)) {
		vm->arrival.first_run_ns = ev->time_ns;
		vm->arrival.has_waited = type == KS_ON_ENTRY && has_waited(vcpu);
	}
	if (type == KS_ON_ENTRY) {
		close_exit(vcpu, state, counts);
	} else if (type == KS_ON_EXIT) {
		take_exit(vcpu, fields, ev);
	} else if (type == KS_ON_FAULT) {
		take_fault(&vcpu->exit, fields, raw);
	} else if (type == KS_ON_MMIO) {
		vcpu->exit.is_fault = false;
	} else if (type == KS_ON_HALT_END) {
		vcpu->exit.left_ns = 0;
	} else if (type == KS_ON_EXIT_TO_VMM) {
		uint64_t reason = ks_field_u64(&fields->vmm_reason, raw);

		vcpu->exit.left_ns = ev->time_ns;
		vcpu->exit.is_interrupted |= reason == EXIT_INTR ||
					     reason == EXIT_DIRTY_RING_FULL ||
					     ks_field_u64(&fields->vmm_errno, raw);
	}
	vcpu->has_entered |= type == KS_ON_ENTRY || type == KS_ON_EXIT;
	vcpu->has_events = true;
}

void ks_vcpu_memory_finish(struct ks_vcpu_memory *vcpu)
{
	struct ks_arrival *arrival = &vcpu->vm->arrival;

	if (!arrival->first_run_ns)
		arrival->has_waited |= has_waited(vcpu);
	vcpu->is_stopped = vcpu->exit.left_ns;
	close_exit(vcpu, NULL, false);
}
