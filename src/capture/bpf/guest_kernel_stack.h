/* guest_kernel_stack.h - the part of guest.bpf.c that copies the stacks of a guest's kernel. */
#pragma once

/* Finds the lowest pointer into the task's stack just below @top, to decide how much to copy. */
__noinline __u64 link_below(__u64 top)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	__u64 hva = hva_of(gpa_of(work->guest.root_gpa, top - sizeof(work->words)));
	__u64 lowest = work->guest.stack_bytes;

	bpf_probe_read_user(work->words, sizeof(work->words), (void *)hva);
	for (int i = 0; i < LINK_WORDS; i++) {
		__u64 offset = work->words[i] - work->capture.stack;

		lowest = offset < lowest ? offset : lowest;
	}
	return work->capture.stack + (lowest < work->guest.stack_bytes ? lowest : 0);
}

/* Copies the stack from @sp up. If that is an interrupt stack, the task's stack follows. */
__noinline int take_known_stack(__u64 sp)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	__u64 root = work->guest.root_gpa, size = work->guest.stack_bytes;
	__u64 bottom = work->capture.stack;

	if (sp - bottom >= size)
		sp = link_below(take_range(root, sp, sp + size));
	take_pages(root, sp, bottom + size);
	return 0;
}

/* A context switch changes the run queue's task, then the stack, and last the current task. */
static __always_inline void take_next_stack(struct work *work)
{
	const struct ks_bpf_guest *guest = &work->guest;
	__u64 root = guest->root_gpa, next_gva = work->vcpu.next_task_gva;
	__u64 next = next_gva ? word_at(root, next_gva) : 0;

	if (!next || next == work->capture.task)
		return;
	work->capture.next_stack = word_at(root, next + guest->task_stack);

	__u64 top = work->capture.next_stack + guest->stack_bytes;

	take_pages(root, top - KS_BPF_BLIND_STACK_BYTES, top);
}

/* Copies all that the solver may try: the top of the stack in use, and those it leads back to. */
__noinline int take_blind_stack(void)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	const struct ks_bpf_guest_cpu *vcpu = &work->vcpu;
	__u64 root = work->guest.root_gpa, top = work->capture.stack + work->guest.stack_bytes;
	__u64 from = top - KS_BPF_BLIND_STACK_BYTES;

	if (vcpu->irq_flag_gva && (__u8)word_at(root, vcpu->irq_flag_gva) != vcpu->irq_idle_flag) {
		/* The pointer is to the stack's end, or a few words below. */
		__u64 end = (word_at(root, vcpu->irq_stack_gva) + PIECE_BYTES - 1) & -PIECE_BYTES;

		work->capture.irq_top = end;
		take_pages(root, end - KS_BPF_BLIND_STACK_BYTES, end);
		from = link_below(end);
	} else {
		take_next_stack(work);
		if (take(root, vcpu->entry_top_gva - KS_BPF_ENTRY_STACK_BYTES,
			 KS_BPF_ENTRY_STACK_BYTES))
			work->capture.entry_top = vcpu->entry_top_gva;
	}
	take_pages(root, from, top);
	return 0;
}
