/* tasks.c - task_struct, from the tasks that every Linux has. */
#include "guest/kernel/infer/inference.h"

#include "guest/kernel/tasks.h"

#define TASK_BYTES 16384
#define FIRST_TASKS 16
#define MAX_PROCESSES 24
/* So many later threads of the kernel are copied too, with so many tasks between them. */
#define LATER_THREADS 8
#define THREAD_STRIDE 8
#define MAX_RING_STEPS 4096
#define MAX_PID (1 << 22)
#define MAX_EXECS (1 << 24)
#define MAX_USER_GVA (UINT64_C(1) << 56)
#define RUN_QUEUE_BYTES 4096

/* These values are the same from Linux 4.14 on. */
#define STACK_END_MAGIC 0x57ac6e9d
#define STATE_IDLE 0x402
#define STATE_BITS 0xffff
#define FLAG_KERNEL_THREAD 0x200000
#define SIGNAL_CHILD 17

/* The first tasks in the ring. Their places are also their pids. */
enum { IDLE, INIT, KTHREADD };

static size_t place_of(const struct ks_inference *inference, const struct ks_instance *task)
{
	return (size_t)(task - inference->tasks.items);
}

static bool is_kernel_thread(const struct ks_inference *inference, const struct ks_instance *task)
{
	return ks_int_at(task, inference->layout.task.flags) & FLAG_KERNEL_THREAD;
}

/* ---- The ring ---- */

static enum ks_evidence is_comm(struct ks_inference *inference KS_UNUSED,
				const struct ks_instance *idle, uint32_t at)
{
	return ks_confirms_if(at + 16 <= idle->size &&
			      (!memcmp(idle->bytes + at, "swapper/0", sizeof("swapper/0")) ||
			       !memcmp(idle->bytes + at, "swapper", sizeof("swapper"))));
}

static enum ks_evidence is_ring(struct ks_inference *inference, const struct ks_instance *idle,
				uint32_t at)
{
	uint64_t second = ks_peek(inference, ks_word_at(idle, at));

	return ks_confirms_if(
		ks_peek_equals(inference, second - at + inference->layout.task.comm, "kthreadd"));
}

/* The task may end while it is copied, and the next one may get its memory. */
static bool add_task(struct ks_inference *inference, uint64_t node)
{
	uint32_t at = inference->layout.task.tasks;
	const struct ks_instance *task =
		ks_instances_add(inference, &inference->tasks, node - at, NULL);

	if (task && ks_peek(inference, ks_word_at(task, at + 8)) == node)
		return true;
	inference->tasks.len -= !!task;
	return false;
}

static bool find_ring(struct ks_inference *inference, struct ks_guest_list *ring)
{
	const __auto_type at = &inference->layout.task;
	struct ks_instances *tasks = &inference->tasks;
	uint64_t idle = inference->kernel->at.init_task;

	*tasks = ks_instances_new(inference, FIRST_TASKS + MAX_PROCESSES + LATER_THREADS,
				  TASK_BYTES);
	ks_instances_add(inference, tasks, idle, NULL);
	at->comm = ks_first_offset(inference, tasks, ks_ints(0, TASK_BYTES), is_comm);
	if (!KS_HAS_MEMBERS(at->comm))
		return false;
	at->tasks = ks_only_offset(inference, tasks, ks_words(0, at->comm), is_ring);
	if (!KS_HAS_MEMBERS(at->tasks))
		return false;
	*ring = ks_guest_list_at(idle + at->tasks, MAX_RING_STEPS);
	while (tasks->len < FIRST_TASKS && ks_guest_list_next(inference->kernel, ring))
		if (!add_task(inference, ring->node) && tasks->len <= KTHREADD)
			return false;
	return tasks->len > KTHREADD;
}

/* The oldest processes are the least likely to change while we look at them. */
static void add_later_tasks(struct ks_inference *inference, struct ks_guest_list *ring)
{
	const __auto_type at = &inference->layout.task;
	size_t processes = 0, threads = 0;

	while (processes < MAX_PROCESSES && KS_HAS_MEMBERS(at->mm) &&
	       ks_inference_spend(inference, 2) && ks_guest_list_next(inference->kernel, ring)) {
		if (ks_peek(inference, ring->node - at->tasks + at->mm))
			processes += add_task(inference, ring->node);
		else if (threads < LATER_THREADS && !(ring->left % THREAD_STRIDE))
			threads += add_task(inference, ring->node);
	}
	/* Where the host has swapped out a thread that sleeps, the newest tasks may yet be there.
	 */
	uint64_t node = ks_peek(inference, ring->head + 8);

	for (;
	     !ring->whole && node && node != ring->head && processes < MAX_PROCESSES && ring->left;
	     node = ks_peek(inference, node + 8), ring->left--)
		if (KS_HAS_MEMBERS(at->mm) && ks_peek(inference, node - at->tasks + at->mm))
			processes += add_task(inference, node);
}

/* ---- Ids and relatives ---- */

/* The ring has only the leaders of thread groups, whose pid and tgid are equal. */
static enum ks_evidence are_ids(struct ks_inference *inference, const struct ks_instance *task,
				uint32_t at)
{
	uint32_t id = ks_int_at(task, at);
	size_t place = place_of(inference, task);

	return ks_decided_by(id == ks_int_at(task, at + 4) &&
			     (place <= KTHREADD ? id == place : id > KTHREADD && id <= MAX_PID));
}

/* real_parent, parent, children, sibling and group_leader follow each other. */
static enum ks_evidence are_relatives(struct ks_inference *inference,
				      const struct ks_instance *task, uint32_t at)
{
	enum { PARENT = 8, CHILDREN = 16, SIBLING = 32, LEADER = 48 };
	const struct ks_instance *first = inference->tasks.items;
	size_t place = place_of(inference, task);

	if (place != IDLE && place != KTHREADD)
		return KS_NO_EVIDENCE;
	return ks_decided_by(ks_word_at(task, at) == first[IDLE].gva &&
			     ks_word_at(task, at + PARENT) == first[IDLE].gva &&
			     ks_word_at(task, at + LEADER) == task->gva &&
			     ks_word_at(&first[IDLE], at + CHILDREN) ==
				     first[INIT].gva + at + SIBLING);
}

/* A leader is the first in its list of threads, whose head is near the start of signal_struct. */
static enum ks_evidence is_thread_node(struct ks_inference *inference,
				       const struct ks_instance *task, uint32_t at)
{
	enum { MAX_HEAD_OFFSET = 64, SIGNAL_WITHIN = 512 };
	uint32_t comm = inference->layout.task.comm;
	uint64_t head = ks_word_at(task, at + 8);

	/* Threads of the kernel are alone in their groups. */
	if (place_of(inference, task) != KTHREADD)
		return KS_NO_EVIDENCE;
	if (ks_word_at(task, at) != head || ks_peek(inference, head) != task->gva + at)
		return KS_REFUTES;
	for (uint32_t signal = comm / 8 * 8; signal < comm + SIGNAL_WITHIN; signal += 8)
		if (head - ks_word_at(task, signal) - 1 < MAX_HEAD_OFFSET)
			return KS_CONFIRMS;
	return KS_REFUTES;
}

/* ---- The stack ---- */

/* A task that has ended gives up its stack at once. */
static enum ks_evidence is_stack(struct ks_inference *inference, const struct ks_instance *task,
				 uint32_t at)
{
	uint64_t stack = ks_word_at(task, at);

	if (stack && (!ks_is_pointer(stack) || stack % 4096))
		return KS_REFUTES;
	return ks_confirms_if(ks_peek(inference, stack) == STACK_END_MAGIC);
}

/* arm64 saves the frame pointer before it, and the instruction pointer after it. */
static enum ks_evidence is_saved_sp(struct ks_inference *inference, const struct ks_instance *task,
				    uint32_t at)
{
	const struct ks_guest_kernel *kernel = inference->kernel;
	uint64_t stack = ks_word_at(task, inference->layout.task.stack);
	uint64_t next = ks_word_at(task, at + 8);

	if (!stack)
		return KS_NO_EVIDENCE;
	return ks_decided_by(ks_word_at(task, at) - stack <= ks_guest_stack_bytes(kernel) &&
			     (kernel->arch->abi->link == KS_NO_REGISTER ||
			      next - stack > ks_guest_stack_bytes(kernel)));
}

static enum ks_evidence is_tls(struct ks_inference *inference, const struct ks_instance *task,
			       uint32_t at)
{
	uint64_t tls = ks_word_at(task, at);

	if (is_kernel_thread(inference, task))
		return ks_refutes_unless(!tls);
	return ks_confirms_if(tls > UINT16_MAX && tls < MAX_USER_GVA);
}

/*
 * arm64's pt_regs grow with the versions, and end at the top of the stack. They are known by a
 * process that sleeps in a system call, whose number they hold twice.
 */
static enum ks_evidence is_regs_size(struct ks_inference *inference, const struct ks_instance *task,
				     uint32_t size)
{
	enum { X8 = 64, SP = 248, PC = 256, PSTATE = 264, CALL = 280, BYTES = 288, MODE_MASK = 31 };
	uint64_t stack = ks_word_at(task, inference->layout.task.stack);
	uint8_t bytes[BYTES];
	struct ks_instance regs = { .bytes = bytes, .size = BYTES };

	if (is_kernel_thread(inference, task) ||
	    !ks_peek_bytes(inference, stack + ks_guest_stack_bytes(inference->kernel) - size, bytes,
			   BYTES))
		return KS_NO_EVIDENCE;
	return ks_confirms_if(ks_word_at(&regs, X8) &&
			      ks_word_at(&regs, X8) == ks_int_at(&regs, CALL) &&
			      ks_word_at(&regs, SP) - 1 < MAX_USER_GVA &&
			      ks_word_at(&regs, PC) - 1 < MAX_USER_GVA &&
			      !(ks_word_at(&regs, PSTATE) & MODE_MASK));
}

/* The chain of arm64's frame pointers ends at an empty record within those registers. */
static enum ks_evidence is_regs_frame(struct ks_inference *inference,
				      const struct ks_instance *task, uint32_t at)
{
	enum { MAX_FRAMES = 64 };
	const struct ks_guest_layout *layout = &inference->layout;
	uint64_t record = ks_word_at(task, layout->task.stack) +
			  ks_guest_stack_bytes(inference->kernel) - layout->regs_bytes + at;
	uint64_t fp = ks_word_at(task, layout->task.saved_sp - 8);

	if (is_kernel_thread(inference, task))
		return KS_NO_EVIDENCE;
	for (int frames = 0; fp && fp < record && frames < MAX_FRAMES; frames++)
		fp = ks_peek(inference, fp);
	return ks_confirms_if(fp == record);
}

static void find_arm64_regs(struct ks_inference *inference)
{
	enum { LEAST_BYTES = 288, MORE_BYTES = 256, FRAME_TYPE = 16, FINAL_FRAME = 1 };
	struct ks_guest_layout *layout = &inference->layout;
	const struct ks_instances *tasks = &inference->tasks;

	layout->regs_bytes = ks_only_offset(
		inference, tasks, (struct ks_offsets){ LEAST_BYTES, MORE_BYTES, 16 }, is_regs_size);
	if (!KS_HAS_MEMBERS(layout->regs_bytes, layout->task.saved_sp))
		return;
	layout->regs_frame = ks_only_offset(inference, tasks,
					    ks_words(LEAST_BYTES, layout->regs_bytes - LEAST_BYTES),
					    is_regs_frame);

	/* Before Linux 6.13, the registers of a kernel thread are all zeroes. */
	uint64_t regs = ks_word_at(&tasks->items[KTHREADD], layout->task.stack) +
			ks_guest_stack_bytes(inference->kernel) - layout->regs_bytes;

	if (KS_HAS_MEMBERS(layout->regs_frame) &&
	    layout->regs_frame + FRAME_TYPE < layout->regs_bytes &&
	    ks_peek(inference, regs + layout->regs_frame + FRAME_TYPE) == FINAL_FRAME)
		layout->frame_type = FRAME_TYPE;
}

/* ---- Scheduling ---- */

/* The first kernel threads include workers with nothing to do. */
static enum ks_evidence is_state(struct ks_inference *inference, const struct ks_instance *task,
				 uint32_t at)
{
	uint32_t state = ks_int_at(task, at);

	if (state > STATE_BITS || (state && place_of(inference, task) == IDLE))
		return KS_REFUTES;
	return ks_confirms_if(state == STATE_IDLE);
}

static enum ks_evidence are_flags(struct ks_inference *inference, const struct ks_instance *task,
				  uint32_t at)
{
	size_t place = place_of(inference, task);

	if (place > KTHREADD)
		return KS_NO_EVIDENCE;
	return ks_decided_by(!(ks_int_at(task, at) & FLAG_KERNEL_THREAD) == (place == INIT));
}

/* It is 1 in the first CPU's current task, and 0 in a worker that has nothing to do. */
static enum ks_evidence is_on_cpu(struct ks_inference *inference, const struct ks_instance *task,
				  uint32_t at)
{
	const struct ks_known_symbols *known = &inference->kernel->at;

	if (place_of(inference, task) != IDLE)
		return ks_refutes_unless(!(uint8_t)ks_int_at(task, at) ||
					 ks_int_at(task, inference->layout.task.state) !=
						 STATE_IDLE);

	uint64_t variable = ks_peek(inference, known->per_cpu_offsets) + known->current_task;

	return ks_confirms_if(known->current_task &&
			      (uint8_t)ks_peek(inference, ks_peek(inference, variable) + at) == 1);
}

/* The children of kthreadd signal their end to it. It has no such signal itself. */
static enum ks_evidence is_exit_signal(struct ks_inference *inference,
				       const struct ks_instance *task, uint32_t at)
{
	if (!is_kernel_thread(inference, task))
		return KS_NO_EVIDENCE;
	if (place_of(inference, task) <= KTHREADD)
		return ks_refutes_unless(!ks_int_at(task, at));
	return ks_decided_by(ks_int_at(task, at) == SIGNAL_CHILD);
}

/* The two counts of context switches are followed by the task's start on two clocks. */
static enum ks_evidence are_switches(struct ks_inference *inference, const struct ks_instance *task,
				     uint32_t at)
{
	uint64_t voluntary = ks_word_at(task, at), start_ns = ks_word_at(task, at + 16);
	uint64_t since_boot_ns = ks_word_at(task, at + 24);
	size_t place = place_of(inference, task);

	if (voluntary >> 48 || ks_word_at(task, at + 8) >> 48 || since_boot_ns < start_ns ||
	    (place == IDLE && since_boot_ns) || (place == KTHREADD && !voluntary) ||
	    (place > KTHREADD && start_ns < ks_word_at(&inference->tasks.items[KTHREADD], at + 16)))
		return KS_REFUTES;
	return ks_confirms_if(is_kernel_thread(inference, task) && start_ns > KS_NS_PER_MS &&
			      since_boot_ns - start_ns < KS_NS_PER_MS);
}

/* A run queue points to its current task, and a few words later to its idle task. */
static void find_run_queue(struct ks_inference *inference)
{
	enum { MAX_DISTANCE = 16 };
	const struct ks_known_symbols *at = &inference->kernel->at;
	struct ks_instances queues = ks_instances_new(inference, 1, RUN_QUEUE_BYTES);
	const struct ks_instance *queue = ks_instances_add(
		inference, &queues, ks_peek(inference, at->per_cpu_offsets) + at->run_queues, NULL);

	if (!at->run_queues || !queue || !KS_HAS_MEMBERS(inference->layout.task.stack))
		return;

	uint32_t idle = RUN_QUEUE_BYTES;

	while (idle > MAX_DISTANCE && ks_word_at(queue, idle) != at->init_task)
		idle -= 8;
	for (uint32_t task = idle - 8; idle > MAX_DISTANCE && idle - task <= MAX_DISTANCE;
	     task -= 8) {
		uint64_t stack =
			ks_peek(inference, ks_word_at(queue, task) + inference->layout.task.stack);

		if (ks_peek(inference, stack) == STACK_END_MAGIC) {
			inference->layout.run_queue_task = task;
			return;
		}
	}
}

/* ---- Programs ---- */

/* active_mm follows, and differs only in a task that has no mm of its own. */
static enum ks_evidence is_mm(struct ks_inference *inference, const struct ks_instance *task,
			      uint32_t at)
{
	uint64_t mm = ks_word_at(task, at);
	size_t place = place_of(inference, task);

	if (!mm)
		return ks_refutes_unless(place != INIT);
	return ks_decided_by(place != IDLE && place != KTHREADD && ks_is_pointer(mm) &&
			     mm == ks_word_at(task, at + 8));
}

/*
 * Each exec raises self_exec_id. Before it lies the value that the parent had at the fork. Both
 * have 32 bits before Linux 5.7.
 */
static enum ks_evidence is_exec_id(struct ks_inference *inference, const struct ks_instance *task,
				   uint32_t at, uint32_t size)
{
	uint64_t own = size == 8 ? ks_word_at(task, at) : ks_int_at(task, at);
	uint64_t parent = size == 8 ? ks_word_at(task, at - 8) : ks_int_at(task, at - 4);

	if (is_kernel_thread(inference, task))
		return ks_refutes_unless(!own && !parent);
	if (own < parent || own > MAX_EXECS)
		return KS_REFUTES;
	if (place_of(inference, task) == INIT)
		return ks_refutes_unless(own && !parent);
	return ks_confirms_if(parent);
}

static enum ks_evidence is_long_exec_id(struct ks_inference *inference,
					const struct ks_instance *task, uint32_t at)
{
	return is_exec_id(inference, task, at, 8);
}

static enum ks_evidence is_short_exec_id(struct ks_inference *inference,
					 const struct ks_instance *task, uint32_t at)
{
	return is_exec_id(inference, task, at, 4);
}

/* ---- In order ---- */

static struct ks_offsets between(uint32_t first, uint32_t last, uint32_t step)
{
	return (struct ks_offsets){ first, first < last && last != KS_BTF_ABSENT ? last - first : 0,
				    step };
}

static void find_details(struct ks_inference *inference)
{
	const struct ks_guest_arch *arch = inference->kernel->arch;
	const __auto_type at = &inference->layout.task;
	const struct ks_instances *tasks = &inference->tasks;

	/* It follows the flags of ptrace, in old kernels at the distance of a pointer. */
	at->on_cpu = ks_only_offset(inference, tasks, ks_ints(at->flags + 8, 16), is_on_cpu);
	at->exit_state = ks_beside(
		ks_only_offset(inference, tasks, between(at->mm, at->tid, 4), is_exit_signal), -8);
	at->switches =
		ks_only_offset(inference, tasks, between(at->tid, at->comm, 8), are_switches);
	at->tls =
		ks_only_offset(inference, tasks, ks_words(ks_beside(at->saved_sp, 8), 24), is_tls);
	at->exec_id = ks_only_offset(inference, tasks, ks_words(at->comm, 1024), is_long_exec_id);
	if (!KS_HAS_MEMBERS(at->exec_id))
		at->exec_id =
			ks_only_offset(inference, tasks, ks_ints(at->comm, 1024), is_short_exec_id);
	if (arch->abi->link != KS_NO_REGISTER)
		find_arm64_regs(inference);
	else /* x86-64's end with the stack pointer and its segment, as the CPU pushes them. */
		inference->layout.regs_bytes = arch->pt_regs.sp + 16;
}

bool ks_infer_tasks(struct ks_inference *inference)
{
	const __auto_type at = &inference->layout.task;
	const struct ks_instances *tasks = &inference->tasks;
	struct ks_guest_list ring = { 0 };

	if (find_ring(inference, &ring))
		at->tid =
			ks_only_offset(inference, tasks, between(at->tasks, at->comm, 4), are_ids);
	/*
	 * Many tests rely on which members are neighbours. CONFIG_RANDSTRUCT shuffles those in all
	 * of the structs that we read, and shows here.
	 */
	if (ks_only_offset(inference, tasks, between(at->tid, at->comm, 8), are_relatives) ==
	    KS_BTF_ABSENT) {
		at->comm = at->tasks = at->tid = KS_BTF_ABSENT;
		return false;
	}
	at->pid = at->tid + 4;
	at->mm = ks_first_offset(inference, tasks, between(at->tasks, at->tid, 8), is_mm);
	add_later_tasks(inference, &ring);

	at->thread_node =
		ks_only_offset(inference, tasks, between(at->tid, at->comm, 8), is_thread_node);
	at->stack = ks_only_offset(inference, tasks, ks_words(0, at->tasks), is_stack);
	at->state = ks_only_offset(inference, tasks, between(0, at->stack, 8), is_state);
	at->flags =
		ks_only_offset(inference, tasks, ks_ints(ks_beside(at->stack, 8), 16), are_flags);
	at->saved_sp =
		ks_only_offset(inference, tasks, ks_words(at->comm, TASK_BYTES), is_saved_sp);
	find_run_queue(inference);
	if (KS_HAS_MEMBERS(at->flags))
		find_details(inference);
	return true;
}
