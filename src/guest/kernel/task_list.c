#include "guest/kernel/task_list.h"

#include <stdio.h>

#include "guest/kernel/symbols.h"

#define MAX_TASK_BYTES 16384
#define MAX_TID (1 << 22)
/* These bound what a guest that lies can make a walk do. */
#define MAX_TASKS (1 << 19)
#define MAX_REPEATS 1024
#define MAX_STEPS_BACK 4096
#define MAX_TRIES 8

/* These values are the same from Linux 4.14 on. */
enum {
	STATE_UNINTERRUPTIBLE = 0x2,
	STATE_REPORTED = 0x7f,
	STATE_NO_LOAD = 0x400,
	STATE_RT_LOCK = 0x1000,
	STATE_FROZEN = 0x8000,
	FLAG_WORKER = 0x20,
	FLAG_KERNEL_THREAD = 0x200000,
};

/* ---- The layout ---- */

#define MEMBER(field, type, path) KS_BTF_MEMBER(struct ks_task_layout, field, type, path)

static const struct ks_btf_member members[] = {
	MEMBER(thread_group, "task_struct", "thread_group"), /* before 6.7 */
	MEMBER(run_ns, "task_struct", "se.sum_exec_runtime"),
};

/* No member that we read has more than this. */
#define MEMBER_BYTES 16

/* The saved stack pointer lies far beyond the others, and is only read for a stack. */
static uint32_t bytes_to_read(const struct ks_task_layout *at)
{
	const uint32_t offsets[] = { at->processes, at->thread_node, at->thread_group,
				     at->tid,	    at->pid,	     at->comm,
				     at->stack,	    at->mm,	     at->exec_id,
				     at->cgroups,   at->state,	     at->exit_state,
				     at->flags,	    at->on_cpu,	     at->switches,
				     at->run_ns,    at->kthread };
	uint64_t end = 0;

	for (size_t i = 0; i < KS_ARRAY_LEN(offsets); i++)
		if (offsets[i] != KS_BTF_ABSENT)
			end = KS_MAX(end, (uint64_t)offsets[i] + MEMBER_BYTES);
	return end <= MAX_TASK_BYTES ? (uint32_t)end : 0;
}

/* Before Linux 6.10, /proc cuts a worker's own name to the length of a comm. */
static bool workers_have_long_names(struct ks_guest_kernel *kernel)
{
	char *rest;
	unsigned long major = strtoul(kernel->release, &rest, 10);

	return major > 6 || (major == 6 && *rest && strtoul(rest + 1, NULL, 10) >= 10) ||
	       ks_guest_symbol(kernel, "format_worker_id");
}

static void find_layout(struct ks_task_list *list)
{
	struct ks_guest_kernel *kernel = list->kernel;
	const __auto_type known = &kernel->layout.task;
	struct ks_task_layout *at = &list->at;

	ks_btf_members(kernel->btf, members, KS_ARRAY_LEN(members), at, sizeof(*at));
	at->processes = known->tasks;
	at->thread_node = known->thread_node;
	at->state = known->state;
	at->exit_state = known->exit_state;
	at->flags = known->flags;
	at->on_cpu = known->on_cpu;
	at->switches = known->switches;
	at->saved_sp = known->saved_sp;
	at->kthread = known->kthread;
	at->kthread_name = kernel->layout.kthread.name;
	at->kthread_data = kernel->layout.kthread.data;
	at->worker_pool = kernel->layout.worker.pool;
	at->worker_work = kernel->layout.worker.work;
	at->worker_desc = kernel->layout.worker.description;
	at->tid = known->tid;
	at->pid = known->pid;
	at->comm = known->comm;
	at->stack = known->stack;
	at->mm = known->mm;
	at->exec_id = known->exec_id;
	at->cgroups = known->cgroups;
	list->read_bytes = bytes_to_read(at);
	list->workers_have_long_names = workers_have_long_names(kernel);
	list->kernel_serial = kernel->serial;
	list->is_prepared = true;
}

const char *ks_task_list_prepare(struct ks_task_list *list)
{
	struct ks_guest_kernel *kernel = list->kernel;
	const struct ks_task_layout *at = &list->at;

	if (!list->is_prepared || list->kernel_serial != kernel->serial)
		find_layout(list);
	if (kernel->space.paging && kernel->at.init_task && list->read_bytes &&
	    KS_HAS_MEMBERS(at->processes, at->tid, at->pid, at->comm, at->state) &&
	    (KS_HAS_MEMBERS(at->thread_node) || KS_HAS_MEMBERS(at->thread_group)))
		return NULL;
	return kernel->obstacle ?: "its kernel keeps its tasks in a way that is unknown here";
}

/* ---- One task ---- */

struct task_bytes {
	uint8_t bytes[MAX_TASK_BYTES];
};

static uint64_t member(const struct task_bytes *task, uint32_t offset, size_t size)
{
	return offset == KS_BTF_ABSENT ? 0 : ks_guest_uint(task->bytes + offset, size);
}

/* In a ring, each task has a word for its next and then one for its previous. */
static uint64_t neighbour(const struct task_bytes *task, uint32_t link, bool is_previous)
{
	return member(task, link + 8 * is_previous, 8);
}

static uint32_t thread_link(const struct ks_task_list *list)
{
	return KS_HAS_MEMBERS(list->at.thread_node) ? list->at.thread_node : list->at.thread_group;
}

/* A task that has left a ring still points to its next, but has poison for its previous. */
static bool is_linked(const struct task_bytes *task, uint32_t link)
{
	uint64_t previous = neighbour(task, link, true);

	return ks_is_kernel_gva(previous) && previous >> 48 != 0xdead;
}

/* A task_struct is contiguous in RAM, so one read takes all of it. */
static bool read_bytes(const struct ks_task_list *list, uint64_t gva, struct task_bytes *out)
{
	uint64_t gpa =
		ks_is_kernel_gva(gva) ? ks_vspace_translate(&list->kernel->space, gva) : KS_NO_GPA;

	return gpa != KS_NO_GPA &&
	       ks_ram_read(&list->kernel->ram, gpa, out->bytes, list->read_bytes);
}

static bool read_if_alive(const struct ks_task_list *list, struct ks_task_mark mark,
			  struct task_bytes *out)
{
	return read_bytes(list, mark.gva, out) &&
	       (int32_t)member(out, list->at.tid, 4) == mark.tid &&
	       is_linked(out, thread_link(list));
}

static char letter_of(uint32_t state, uint32_t exit_state)
{
	const uint32_t idle = STATE_UNINTERRUPTIBLE | STATE_NO_LOAD;
	uint32_t reported = (state | exit_state) & STATE_REPORTED;

	if (state & (STATE_RT_LOCK | STATE_FROZEN))
		return 'D';
	if ((state & idle) == idle)
		return 'I';
	return "RSDTtXZP"[reported ? 32 - __builtin_clz(reported) : 0];
}

static struct ks_listed_task decode(const struct ks_task_list *list, uint64_t gva,
				    const struct task_bytes *bytes)
{
	const uint32_t state_dead = 0x80, exit_zombie = 0x20;
	const struct ks_task_layout *at = &list->at;
	uint32_t state = (uint32_t)member(bytes, at->state, 4);
	uint32_t exit_state = (uint32_t)member(bytes, at->exit_state, 4);
	uint32_t flags = (uint32_t)member(bytes, at->flags, 4);
	struct ks_listed_task found = {
		.task = { .gva = gva,
			  .stack_gva = member(bytes, at->stack, 8),
			  .mm_gva = member(bytes, at->mm, 8),
			  .exec_id = member(bytes, at->exec_id, 4),
			  .pid = (int32_t)member(bytes, at->pid, 4),
			  .tid = (int32_t)member(bytes, at->tid, 4) },
		.is_on_cpu = member(bytes, at->on_cpu, 1),
		.is_worker = flags & FLAG_WORKER,
		.run_ns = member(bytes, at->run_ns, 8),
		.kthread_gva = member(bytes, at->kthread, 8),
		.css_set_gva = member(bytes, at->cgroups, 8),
	};

	/* A task that will never run again, and is still listed, waits for its parent. */
	if (!KS_HAS_MEMBERS(at->exit_state) && state & state_dead)
		exit_state = exit_zombie;
	found.state = letter_of(state, exit_state);
	found.is_blocked = found.state == 'D' && !(state & STATE_FROZEN);
	found.is_kernel_thread = KS_HAS_MEMBERS(at->flags)
					 ? flags & FLAG_KERNEL_THREAD
					 : KS_HAS_MEMBERS(at->mm) && !found.task.mm_gva;
	if (KS_HAS_MEMBERS(list->kernel->layout.task.extension))
		found.task.exec_id = ks_guest_task_exec_id(list->kernel, gva);
	/* The count of involuntary switches follows that of the voluntary ones. */
	if (KS_HAS_MEMBERS(at->switches))
		found.switches =
			member(bytes, at->switches, 8) + member(bytes, at->switches + 8, 8);
	memcpy(found.task.comm, bytes->bytes + at->comm, sizeof(found.task.comm) - 1);
	return found;
}

bool ks_task_reread(const struct ks_task_list *list, struct ks_listed_task *task)
{
	struct task_bytes bytes;

	if (!read_if_alive(list, (struct ks_task_mark){ task->task.gva, task->task.tid }, &bytes))
		return false;
	*task = decode(list, task->task.gva, &bytes);
	return true;
}

bool ks_task_has_not_run(const struct ks_listed_task *before, const struct ks_listed_task *after)
{
	return before->task.gva == after->task.gva && before->switches == after->switches &&
	       before->run_ns == after->run_ns && before->state == after->state &&
	       !before->is_on_cpu && !after->is_on_cpu;
}

/* A worker's name ends with the queue that it works for, after "+", or last worked for. */
static void append_work(const struct ks_task_list *list, uint64_t kthread_gva,
			char name[KS_TASK_NAME_BYTES])
{
	const struct ks_task_layout *at = &list->at;
	struct ks_vspace *space = &list->kernel->space;
	size_t len = strlen(name);
	char desc[32];

	if (!KS_HAS_MEMBERS(at->kthread_data, at->worker_pool, at->worker_work, at->worker_desc))
		return;

	uint64_t worker = ks_vspace_u64(space, kthread_gva + at->kthread_data);

	if (ks_is_kernel_gva(worker) && ks_vspace_u64(space, worker + at->worker_pool) &&
	    ks_vspace_string(space, worker + at->worker_desc, desc, sizeof(desc)))
		snprintf(name + len, KS_TASK_NAME_BYTES - len, "%c%s",
			 ks_vspace_u64(space, worker + at->worker_work) ? '+' : '-', desc);
}

void ks_task_name(const struct ks_task_list *list, const struct ks_listed_task *task,
		  char name[KS_TASK_NAME_BYTES])
{
	struct ks_vspace *space = &list->kernel->space;
	bool has_kthread = task->is_kernel_thread && ks_is_kernel_gva(task->kthread_gva);
	uint64_t full_name = 0;

	if (has_kthread && KS_HAS_MEMBERS(list->at.kthread_name) &&
	    (!task->is_worker || list->workers_have_long_names))
		full_name = ks_vspace_u64(space, task->kthread_gva + list->at.kthread_name);
	if (!ks_is_kernel_gva(full_name) ||
	    !ks_vspace_string(space, full_name, name, KS_TASK_NAME_BYTES))
		memcpy(name, task->task.comm, sizeof(task->task.comm));
	if (has_kthread && task->is_worker)
		append_work(list, task->kthread_gva, name);
}

uint64_t ks_task_cgroup(const struct ks_task_list *list, const struct ks_listed_task *task)
{
	uint32_t offset = list->kernel->layout.cgroup.of_set;

	return ks_is_kernel_gva(task->css_set_gva) && KS_HAS_MEMBERS(offset)
		       ? ks_vspace_u64(&list->kernel->space, task->css_set_gva + offset)
		       : 0;
}

/* ---- One ring ---- */

enum step { STEP_FOUND, STEP_END, STEP_BROKEN };

/* Returns the node that the walk passed @back steps before the last one. */
static uint64_t passed_node(const struct ks_task_ring *ring, size_t back)
{
	return back < ring->trail.len
		       ? ring->trail.items[ring->trail.len - 1 - back].gva + ring->link
		       : ring->head;
}

/* Goes back to the last task that is still in the ring, and returns what follows it now. */
static uint64_t find_next(const struct ks_task_list *list, struct ks_task_ring *ring,
			  struct task_bytes *bytes)
{
	for (size_t steps = 0; ring->trail.len; ring->trail.len--) {
		if (read_if_alive(list, ring->trail.items[ring->trail.len - 1], bytes) &&
		    is_linked(bytes, ring->link))
			return neighbour(bytes, ring->link, ring->is_backward);
		if (++steps == MAX_STEPS_BACK)
			return 0;
	}
	return ks_vspace_u64(&list->kernel->space, ring->head + 8 * (uint64_t)ring->is_backward);
}

/*
 * The task may also point back past the last one, which is then being removed. A guest that hangs
 * or is paused can stay in the middle of that.
 */
static bool is_next(const struct ks_task_list *list, const struct ks_task_ring *ring,
		    const struct task_bytes *bytes)
{
	uint64_t behind = neighbour(bytes, ring->link, !ring->is_backward);
	uint64_t tid = member(bytes, list->at.tid, 4), pid = member(bytes, list->at.pid, 4);

	return (behind == passed_node(ring, 0) || behind == passed_node(ring, 1)) &&
	       is_linked(bytes, ring->link) && tid && tid <= MAX_TID && pid && pid <= MAX_TID &&
	       (!ring->pid || pid == (uint64_t)ring->pid);
}

static enum step step_on(const struct ks_task_list *list, struct ks_task_ring *ring,
			 struct task_bytes *bytes, struct ks_listed_task *out)
{
	for (int tries = 0; tries < MAX_TRIES; tries++, ring->next = 0) {
		ring->next = ring->next ?: find_next(list, ring, bytes);
		if (!ring->next)
			break;
		if (ring->next == ring->head)
			return STEP_END;
		if (!read_bytes(list, ring->next - ring->link, bytes) ||
		    !is_next(list, ring, bytes))
			continue;
		*out = decode(list, ring->next - ring->link, bytes);
		KS_VEC_PUSH(&ring->trail, (struct ks_task_mark){ out->task.gva, out->task.tid });
		ring->next = neighbour(bytes, ring->link, ring->is_backward);
		return STEP_FOUND;
	}
	return STEP_BROKEN;
}

/* Gives the next task that is new to the walk. Beyond a break, it comes from the other end. */
static enum step next_in_ring(struct ks_task_walk *walk, struct ks_task_ring *ring,
			      struct task_bytes *bytes, struct ks_listed_task *out)
{
	while (walk->seen.len < MAX_TASKS && walk->repeats < MAX_REPEATS) {
		enum step step = step_on(walk->list, ring, bytes, out);

		if (step == STEP_BROKEN && !ring->is_backward) {
			ring->is_backward = true;
			ring->trail.len = ring->next = 0;
			continue;
		}
		if (step != STEP_FOUND)
			return step;
		if (!ks_map_get(&walk->seen, (uint32_t)out->task.tid)) {
			ks_map_put(&walk->seen, (uint32_t)out->task.tid, walk);
			return STEP_FOUND;
		}
		if (ring->is_backward)
			return STEP_END;
		/* A thread that calls exec takes the place and the tid of its leader. */
		walk->repeats++;
	}
	return STEP_BROKEN;
}

/* ---- The walk ---- */

/* A leader is first in its ring of thread_node, right after the head in its signal_struct. */
static void enter_process(struct ks_task_walk *walk, const struct task_bytes *bytes,
			  const struct ks_guest_task *leader)
{
	struct ks_task_ring *ring = &walk->threads;
	uint32_t link = thread_link(walk->list);
	bool has_own_head = KS_HAS_MEMBERS(walk->list->at.thread_node);

	walk->leader = (struct ks_task_mark){ leader->gva, leader->tid };
	ring->head = has_own_head ? neighbour(bytes, link, true) : leader->gva + link;
	ring->next = neighbour(bytes, link, false);
	ring->link = link;
	ring->pid = leader->pid;
	ring->is_backward = false;
	ring->trail.len = 0;
	if (has_own_head)
		KS_VEC_PUSH(&ring->trail, walk->leader);
}

bool ks_task_walk_next(struct ks_task_walk *walk, struct ks_listed_task *out)
{
	const struct ks_task_list *list = walk->list;
	struct task_bytes bytes;

	if (walk->has_ended)
		return false;
	if (walk->threads.head) {
		enum step step = next_in_ring(walk, &walk->threads, &bytes, out);

		if (step == STEP_FOUND)
			return true;
		/* The ring of a process that has ended is no loss. */
		walk->is_partial |=
			step == STEP_BROKEN && read_if_alive(list, walk->leader, &bytes);
		walk->threads.head = 0;
	}
	walk->processes.link = list->at.processes;
	walk->processes.head = list->kernel->at.init_task + list->at.processes;

	enum step step = next_in_ring(walk, &walk->processes, &bytes, out);

	if (step == STEP_FOUND)
		enter_process(walk, &bytes, &out->task);
	walk->is_partial |= step == STEP_BROKEN;
	walk->has_ended = step != STEP_FOUND;
	return step == STEP_FOUND;
}

void ks_task_walk_fini(struct ks_task_walk *walk)
{
	free(walk->processes.trail.items);
	free(walk->threads.trail.items);
	ks_map_fini(&walk->seen);
	*walk = (struct ks_task_walk){ .list = walk->list };
}
