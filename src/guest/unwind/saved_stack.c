#include "guest/unwind/saved_stack.h"

#include "guest/kernel/symbols.h"

#define PAGE_BYTES 4096
/* These are the limits of a sample's user stack too. */
#define MAX_USER_STACK_BYTES 49152
#define OTHER_USER_STACK_BYTES 16384
#define MAX_STACK_SPAN (8 << 20)
#define RED_ZONE_BYTES 128
#define MAX_FRAME_PAGES 8

const char *ks_saved_stacks_obstacle(const struct ks_task_list *list)
{
	if (KS_HAS_MEMBERS(list->at.saved_sp, list->at.stack))
		return NULL;
	return list->kernel->obstacle ?: "it is unknown where its kernel saves a task's registers";
}

static bool add_piece(struct ks_saved_stack *saved, struct ks_vspace *space, uint64_t gva,
		      size_t size)
{
	struct ks_snapshot *snapshot = &saved->snapshot;
	struct ks_snapshot_piece *next = &snapshot->pieces[snapshot->piece_count];
	uint8_t *to = saved->bytes + saved->used_bytes;

	if (size > sizeof(saved->bytes) - saved->used_bytes ||
	    !ks_vspace_read(space, gva, to, size))
		return false;
	saved->used_bytes += size;
	if (snapshot->piece_count && next[-1].gva + next[-1].bytes.len == gva) {
		next[-1].bytes.len += size;
	} else {
		*next = (struct ks_snapshot_piece){ gva, { to, size } };
		snapshot->piece_count++;
	}
	return true;
}

static bool copy_kernel_stack(struct ks_saved_stack *saved, const struct ks_task_list *list,
			      const struct ks_guest_task *task)
{
	struct ks_guest_kernel *kernel = list->kernel;
	struct ks_snapshot *snapshot = &saved->snapshot;
	struct ks_guest_frame frame = { 0 };
	uint64_t top = task->stack_gva + ks_guest_stack_bytes(kernel);

	if (!ks_is_kernel_gva(task->stack_gva) ||
	    !kernel->arch->saved_frame(kernel, task->gva + list->at.saved_sp, &frame) ||
	    frame.sp <= task->stack_gva || frame.sp >= top || !ks_is_kernel_gva(frame.ip))
		return false;
	memset(snapshot, 0, offsetof(struct ks_snapshot, pieces));
	snapshot->ip = frame.ip;
	snapshot->sp = frame.sp;
	snapshot->has_sp = true;
	snapshot->regs[kernel->arch->fp_register] = frame.fp;
	snapshot->task = *task;
	saved->used_bytes = 0;
	return add_piece(saved, &kernel->space, frame.sp, top - frame.sp);
}

/* The main thread's stack ends below its arguments, and any other's below its TLS. Or 0. */
static uint64_t user_stack_top(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			       uint64_t sp)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t top = 0;

	if (KS_HAS_MEMBERS(layout->mm.stack_top))
		top = ks_vspace_u64(&kernel->space, task->mm_gva + layout->mm.stack_top);
	if (top - sp >= MAX_STACK_SPAN && KS_HAS_MEMBERS(layout->task.tls))
		top = ks_vspace_u64(&kernel->space, task->gva + layout->task.tls);
	return top - sp < MAX_STACK_SPAN ? top : 0;
}

/* Coroutines and Go's runtime switch stacks, and only frame pointers lead back. */
static void copy_frame_pages(struct ks_saved_stack *saved, struct ks_vspace *user, uint64_t fp)
{
	size_t pages = 0;

	for (int i = 0; i < KS_GUEST_MAX_USER_FRAMES && (int64_t)fp >= PAGE_BYTES; i++) {
		if (!ks_snapshot_bytes(&saved->snapshot, fp, 8).data &&
		    (pages++ == MAX_FRAME_PAGES ||
		     !add_piece(saved, user, fp - fp % PAGE_BYTES, PAGE_BYTES)))
			return;
		if (!ks_snapshot_word(&saved->snapshot, fp, &fp))
			return;
	}
}

static void copy_user_stack(struct ks_saved_stack *saved, struct ks_guest_kernel *kernel)
{
	const struct ks_snapshot *snapshot = &saved->snapshot;
	const struct ks_guest_arch *arch = kernel->arch;
	uint64_t regs = ks_user_regs_gva(kernel, snapshot), sp, fp;
	uint64_t root =
		ks_vspace_u64(&kernel->space, snapshot->task.mm_gva + kernel->layout.mm.root);
	struct ks_vspace user = { &kernel->ram, kernel->space.paging,
				  .root_gpa = ks_vspace_translate(&kernel->space, root) };

	if (user.root_gpa == KS_NO_GPA ||
	    !ks_snapshot_word(snapshot, regs + arch->pt_regs.sp, &sp) ||
	    !ks_snapshot_word(snapshot, regs + arch->pt_regs.registers[arch->fp_register], &fp) ||
	    (int64_t)sp < PAGE_BYTES)
		return;

	uint64_t top = user_stack_top(kernel, &snapshot->task, sp);
	uint64_t end = KS_MIN(top ?: sp + OTHER_USER_STACK_BYTES, sp + MAX_USER_STACK_BYTES);

	/* A frame's large buffers may have pages that were never touched, so each page is tried. */
	for (uint64_t gva = sp - RED_ZONE_BYTES; gva < end; gva += PAGE_BYTES - gva % PAGE_BYTES)
		add_piece(saved, &user, gva, PAGE_BYTES - gva % PAGE_BYTES);
	copy_frame_pages(saved, &user, fp);
}

/* Reads @task again, and tells whether what was copied since its last reading is its stack. */
static bool has_stayed(const struct ks_task_list *list, struct ks_listed_task *task)
{
	const struct ks_listed_task before = *task;

	return ks_task_reread(list, task) && ks_task_has_not_run(&before, task);
}

bool ks_saved_stack_copy(struct ks_saved_stack *saved, const struct ks_task_list *list,
			 struct ks_listed_task *task)
{
	bool may_run = KS_HAS_MEMBERS(list->at.on_cpu) ? task->is_on_cpu : task->state == 'R';
	bool is_copied = !may_run && task->state != 'Z' && task->state != 'X' &&
			 !ks_saved_stacks_obstacle(list) &&
			 copy_kernel_stack(saved, list, &task->task);

	if (!has_stayed(list, task) || !is_copied)
		return false;
	if (!task->task.mm_gva || !KS_HAS_MEMBERS(list->kernel->layout.mm.root))
		return true;

	/* A short sleep may end during this slower part, and then keeps its kernel's frames. */
	const struct ks_snapshot_piece kernel_stack = saved->snapshot.pieces[0];
	struct ks_listed_task later = *task;

	copy_user_stack(saved, list->kernel);
	if (!has_stayed(list, &later)) {
		saved->snapshot.pieces[0] = kernel_stack;
		saved->snapshot.piece_count = 1;
	}
	return true;
}

struct ks_scheduler_text ks_scheduler_text_find(struct ks_guest_kernel *kernel)
{
	return (struct ks_scheduler_text){ ks_guest_symbol(kernel, "__sched_text_start"),
					   ks_guest_symbol(kernel, "__sched_text_end"),
					   ks_guest_symbol(kernel, "__lock_text_start"),
					   ks_guest_symbol(kernel, "__lock_text_end") };
}
