/* guest_user_stack.h - the part of guest.bpf.c that copies the stack of a guest's process. */
#pragma once

#define MAX_USER_FRAMES 126
#define CODE_BYTES 32
#define USER_STACK_PIECES 13
#define MAX_USER_STACK_BYTES 49152
/* This much is copied of a stack whose top is unknown, such as a coroutine's. */
#define OTHER_USER_STACK_BYTES 16384
/* A stack's top counts as known if it lies within this distance. */
#define MAX_STACK_SPAN (8 << 20)
/* Without sp, the copy begins this far below the lowest address that is known to be in the stack.
 */
#define WINDOW_MARGIN_BYTES 10240
/* Go's limit for sp lies at most this far above its stack's bottom, or is this number. */
#define MAX_GO_GUARD_BYTES 4096
#define GO_PREEMPT_GUARD (-1314ULL)
/* x86-64 lets a function keep data this far below sp. */
#define RED_ZONE_BYTES 128
#define GO_SWITCH_BYTES 1024
/* These are offsets in the structs of Go's runtime, up to Go 1.20. */
#define GO_G_M 48
#define GO_G_SCHED 56
#define GO_G_SCHED_BP 104
#define GO_M_G0 0
#define GO_M_CURG 192

/* Copies a frame record unless it lies between @from and @to. Returns the next one, or 0. */
__noinline __u64 take_frame_record(__u64 root, __u64 fp, __u64 from, __u64 to)
{
	struct work *work = this_work();

	if (!work)
		return 0;
	if (fp < from || fp + 16 > to) {
		/* Before Go 1.21, the return address of a stack switch lies below the first record.
		 */
		if (work->may_switch_stacks)
			take_pages(root, fp - GO_SWITCH_BYTES, fp);
		work->may_switch_stacks = 0;
		if (take_range(root, fp, fp + 16) != fp + 16)
			return 0;
	}

	__u64 next = word_at(root, fp);

	return next == fp ? 0 : next;
}

/* Copies the frame pointers and return addresses that lie beyond the copy of the stack. */
static __always_inline void take_frame_records(__u64 root, __u64 fp, __u64 from, __u64 to)
{
	for (int i = 0; i < MAX_USER_FRAMES && (__s64)fp > 0; i++)
		fp = take_frame_record(root, fp, from, to);
}

/*
 * Returns where the stack that holds @sp ends, or 0. The main thread's ends below its arguments,
 * and the C library puts any other thread's TLS at the top of its stack.
 */
__noinline __u64 user_stack_top(__u64 sp)
{
	struct work *work = this_work();

	if (!work || !work->guest.task_tls)
		return 0;

	__u64 root = work->guest.root_gpa;
	__u64 top = word_at(root, work->capture.mm + work->guest.mm_stack_top);

	if (top - sp >= MAX_STACK_SPAN)
		top = word_at(root, work->capture.task + work->guest.task_tls);
	return top - sp < MAX_STACK_SPAN ? top : 0;
}

/* Go keeps a pointer to the bounds of its stack in a register. Returns the upper one, or 0. */
__noinline __u64 goroutine_stack_top(__u64 root, __u64 sp, __u64 goroutine)
{
	if ((__s64)goroutine <= 0 || gpa_of(root, goroutine) == NO_ADDRESS)
		return 0;

	__u64 low = word_at(root, goroutine), high = word_at(root, goroutine + 8);

	return low && low <= sp && sp < high && high - low <= MAX_STACK_SPAN ? high : 0;
}

/* A frame's large buffers may have pages that were never touched, so each page is tried. */
__noinline int take_user_pages(__u64 root, __u64 gva, __u64 end)
{
	for (int i = 0; i < USER_STACK_PIECES && gva < end; i++) {
		take(root, gva, end - gva);
		gva += PIECE_BYTES - gva % PIECE_BYTES;
	}
	return 0;
}

/* Returns the top of the stack that @goroutine describes, if it is one of Go's. Otherwise 0. */
__noinline __u64 running_goroutine_top(__u64 root, __u64 goroutine)
{
	if ((__s64)goroutine <= 0 || gpa_of(root, goroutine) == NO_ADDRESS)
		return 0;

	__u64 low = word_at(root, goroutine), high = word_at(root, goroutine + 8);
	__u64 guard = word_at(root, goroutine + 16);

	if (guard != GO_PREEMPT_GUARD && (guard - low - 1 >= MAX_GO_GUARD_BYTES || guard >= high))
		return 0;
	return low && low < high && high - low <= MAX_STACK_SPAN ? high : 0;
}

/*
 * On arm64, copies the goroutine that Go's runtime or a signal has left for the stack at @sp.
 * Before Go 1.21 a stack switch clears x29, and keeps it in g->m->curg->sched.bp, which this
 * returns. Nor do frame pointers follow a stack that has grown, so the stack itself is needed.
 */
__noinline __u64 take_saved_goroutine(__u64 root, __u64 goroutine, __u64 sp)
{
	__u64 thread = word_at(root, goroutine + GO_G_M), user = word_at(root, thread + GO_M_CURG);
	__u64 top = running_goroutine_top(root, user), bottom = word_at(root, user);

	if (!top || sp - bottom < top - bottom)
		return 0;
	take(root, goroutine + GO_G_M, 8);
	/* A signal may have interrupted the runtime, whose own goroutine then leads to @user. */
	take(root, word_at(root, thread + GO_M_G0) + GO_G_M, 8);
	take(root, thread + GO_M_CURG, 8);
	take_range(root, user + GO_G_SCHED, user + GO_G_SCHED_BP + 8);
	if (top - bottom > OTHER_USER_STACK_BYTES)
		bottom = top - OTHER_USER_STACK_BYTES;
	take_user_pages(root, bottom, top);
	return user == goroutine ? 0 : word_at(root, user + GO_G_SCHED_BP);
}

/* The bounds only decide how much is copied, so a wrong guess costs time or cuts a stack. */
__noinline int take_user_stack(__u64 root, __u64 ip, __u64 sp, __u64 fp, __u64 goroutine)
{
	__u64 thread_top = sp ? user_stack_top(sp) : 0;
	__u64 go_top = sp ? goroutine_stack_top(root, sp, goroutine) : 0;
	__u64 end = go_top ?: thread_top ?: sp + OTHER_USER_STACK_BYTES;

	end = end - sp < MAX_USER_STACK_BYTES ? end : sp + MAX_USER_STACK_BYTES;
	take(root, ip, CODE_BYTES);
	if (sp)
		take_user_pages(root, sp - RED_ZONE_BYTES, end);

	struct work *work = this_work();

	if (work)
		work->may_switch_stacks = go_top;
	/* Go's runtime switches stacks, and only frame pointers lead back. */
	if (go_top || end != thread_top)
		take_frame_records(root, fp, sp, sp ? end : 0);
	if (!on_x86() && sp && running_goroutine_top(root, goroutine))
		take_frame_records(root, take_saved_goroutine(root, goroutine, sp), sp, end);
	return 0;
}

/* Returns the lowest of @lowest and those registers that point into the stack just below @top. */
__noinline __u64 lowest_register(__u64 lowest, __u64 top)
{
	struct work *work = this_work();

	for (int i = 0; work && i < X86_IP; i++) {
		__u64 value = work->capture.regs[i];

		if (i != X86_SP && value < lowest && top - value < MAX_USER_STACK_BYTES)
			lowest = value;
	}
	return lowest;
}

/*
 * Copies the part of a user stack in which its pointer will be sought. A busy task enters its
 * kernel at every tick, so the pointer that was saved then is seldom far off.
 */
__noinline int take_user_window(__u64 root, __u64 ip)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	struct ks_bpf_capture *capture = &work->capture;
	__u64 near = word_at(work->guest.root_gpa, capture->stack + work->guest.user_sp);
	__u64 goroutine = capture->regs[X86_GOROUTINE], bottom = 0;
	__u64 go_top = running_goroutine_top(root, goroutine);
	__u64 known_top = go_top ?: user_stack_top(near);
	__u64 top = known_top ?: near + OTHER_USER_STACK_BYTES;

	if (go_top) {
		bottom = word_at(root, goroutine);
		near = near - bottom < top - bottom ? near : top;
	}
	near = lowest_register(near, top);

	__u64 from = near - WINDOW_MARGIN_BYTES;

	from = from > bottom && from < near ? from : bottom;
	/* Every answer needs the outermost frame. Where that is out of reach, a few frames may do.
	 */
	if (top - from > MAX_USER_STACK_BYTES) {
		from = top - MAX_USER_STACK_BYTES < near ? top - MAX_USER_STACK_BYTES : near;
		top = from + MAX_USER_STACK_BYTES;
	}
	capture->window = from;
	capture->window_top = top;
	take(root, ip, CODE_BYTES);
	take_user_pages(root, from, top);
	work->may_switch_stacks = go_top;
	if (go_top || top != known_top)
		take_frame_records(root, capture->regs[X86_BP], from, top);
	return 0;
}
