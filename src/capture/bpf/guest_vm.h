/* guest_vm.h - the part of guest.bpf.c that asks KVM for a VM's memory slots and registers. */
#pragma once

#define SLOT_IS_READ_ONLY 2
#define SLOT_BUCKETS 128

__noinline int add_slot(__u64 address)
{
	struct kvm_memory_slot *slot = (void *)address;
	__u64 count = state.slot_count;

	if (count >= KS_BPF_GUEST_SLOTS || BPF_CORE_READ(slot, flags) & SLOT_IS_READ_ONLY)
		return 0;
	state.slots[count] = (struct ks_bpf_region){
		.gpa = BPF_CORE_READ(slot, base_gfn) << host_page_shift,
		.hva = BPF_CORE_READ(slot, userspace_addr),
		.size = BPF_CORE_READ(slot, npages) << host_page_shift,
	};
	state.slot_count = count + 1;
	return 0;
}

/* Slots have consecutive ids, which KVM's hash spreads evenly. */
__noinline int add_bucket(__u64 node, __u64 link)
{
	for (int i = 0; node && i < 2 * KS_BPF_GUEST_SLOTS / SLOT_BUCKETS; i++) {
		add_slot(node - link);
		node = kernel_word((void *)node, 0);
	}
	return 0;
}

static __always_inline void add_slots(struct kvm_memslots *slots)
{
	struct kvm_memslots___array *array = (void *)slots;

	state.slot_generation = BPF_CORE_READ(slots, generation);
	if (bpf_core_field_exists(array->used_slots)) {
		__u64 size = bpf_core_type_size(struct kvm_memory_slot);
		int count = BPF_CORE_READ(array, used_slots);

		for (int i = 0; i < KS_BPF_GUEST_SLOTS && i < count; i++)
			add_slot((__u64)array + bpf_core_field_offset(array->memslots) + i * size);
		return;
	}

	__u64 link = bpf_core_field_offset(struct kvm_memory_slot, id_node) +
		     (__u64)BPF_CORE_READ(slots, node_idx) * 2 * sizeof(void *);

	for (int bucket = 0; bucket < SLOT_BUCKETS; bucket++)
		add_bucket(kernel_word(&slots->id_hash, bucket), link);
}

/* The loader runs this by hand, to learn cheaply whether a VM's slots have changed. */
SEC("raw_tp")
int get_slot_generation(__u64 *arguments)
{
	struct kvm *kvm = (void *)arguments[0];
	struct kvm_memslots *slots = (void *)kernel_word(&kvm->memslots, 0);

	return BPF_CORE_READ(slots, generation);
}

/* Returns the pid that the task has in the namespace of the process that runs this program. */
static __always_inline int pid_of(struct task_struct *task)
{
	struct task_struct *self = (void *)bpf_get_current_task();
	__u64 level = BPF_CORE_READ(self, thread_pid, level);
	struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
	struct upid *number = (void *)&pid->numbers + level * bpf_core_type_size(struct upid);

	return BPF_CORE_READ(number, nr);
}

/* A host that touches the memory of a protected guest of pKVM harms that guest, or itself. */
static __always_inline int is_protected_on_arm64(struct kvm *kvm)
{
	struct kvm_arch___arm64 *arch = (void *)&kvm->arch;

	if (bpf_core_field_exists(arch->pkvm.is_protected))
		return BPF_CORE_READ(arch, pkvm.is_protected);
	return bpf_core_field_exists(arch->pkvm.enabled) && BPF_CORE_READ(arch, pkvm.enabled);
}

/* The loader attaches this anew for each VMM. */
SEC("iter/task_file")
int find_vm(struct bpf_iter__task_file *context)
{
	const __u64 kvm_vcpu = 0x757063762d6d766b; /* "kvm-vcpu" */
	struct task_struct *task = context->task;
	struct file *file = context->file;

	if (!task || !file || state.kvm || pid_of(task) != asked_pid ||
	    BPF_CORE_READ(file, private_data) == NULL ||
	    kernel_word(BPF_CORE_READ(file, f_path.dentry, d_name.name), 0) != kvm_vcpu)
		return 0;

	struct kvm_vcpu *vcpu = BPF_CORE_READ(file, private_data);
	struct kvm *kvm = BPF_CORE_READ(vcpu, kvm);

	state.kvm = (__u64)kvm;
	if (on_x86()) {
		state.root_gpa = BPF_CORE_READ(vcpu, arch.cr3) & 0x000ffffffffff000;
		/* On Intel that CR3 is often stale. Linux keeps kvmclock's date in its image. */
		state.data_gpa = BPF_CORE_READ(kvm, arch.wall_clock);
		if (bpf_core_field_exists(vcpu->arch.guest_state_protected))
			state.is_protected = BPF_CORE_READ(vcpu, arch.guest_state_protected);
	} else {
		const void *regs = &arm64_context(vcpu)->sys_regs;

		state.root_gpa =
			kernel_word(regs, bpf_core_enum_value(enum vcpu_sysreg, TTBR1_EL1)) &
			0x0000fffffffff000;
		state.code_gva = kernel_word(regs, bpf_core_enum_value(enum vcpu_sysreg, VBAR_EL1));
		state.is_protected = is_protected_on_arm64(kvm);
	}
	add_slots((void *)kernel_word(&kvm->memslots, 0));
	return 0;
}
