/* kthreads.c - struct kthread and struct worker, which hold the long names of kernel threads. */
#include <ctype.h>

#include "guest/kernel/infer/inference.h"

#define KTHREAD_BYTES 160
/* The thread's argument comes within so many bytes of its struct kthread. */
#define KTHREAD_HEAD_BYTES 64
#define WORKER_BYTES 256
#define WORKER_HEAD_BYTES 128
#define COMM_BYTES 16
#define FLAG_WORKER 0x20
#define FLAG_KERNEL_THREAD 0x200000

/* A worker begins with its place in a list, and then has its current work. */
enum { WORKER_WORK = 16 };

/*
 * Whether @gva, which was read from a struct kthread, is the worker of that task. The empty lists
 * in that struct point into it, and it may point to the task too.
 */
static bool is_worker_of(struct ks_inference *inference, uint64_t gva, uint64_t kthread_gva,
			 uint64_t task_gva)
{
	uint8_t bytes[WORKER_HEAD_BYTES];

	if (ks_is_pointer(gva) && gva - kthread_gva >= KTHREAD_HEAD_BYTES &&
	    ks_peek_bytes(inference, gva, bytes, sizeof(bytes)))
		for (size_t at = 0; at < sizeof(bytes); at += 8)
			if (ks_guest_uint(bytes + at, 8) == task_gva)
				return true;
	return false;
}

/* A struct kthread begins with a few flags. A worker's has its struct worker as the argument. */
static enum ks_evidence is_kthread(struct ks_inference *inference, const struct ks_instance *task,
				   uint32_t at)
{
	uint8_t bytes[KTHREAD_HEAD_BYTES];

	if (!(ks_int_at(task, inference->layout.task.flags) & FLAG_WORKER))
		return KS_NO_EVIDENCE;
	if (!ks_is_pointer(ks_word_at(task, at)))
		return KS_REFUTES;
	if (!ks_peek_bytes(inference, ks_word_at(task, at), bytes, sizeof(bytes)))
		return KS_NO_EVIDENCE;
	if (ks_guest_uint(bytes, 8) > UINT8_MAX)
		return KS_REFUTES;
	for (size_t data = 8; data < sizeof(bytes); data += 8)
		if (is_worker_of(inference, ks_guest_uint(bytes + data, 8), ks_word_at(task, at),
				 task->gva))
			return KS_CONFIRMS;
	return KS_NO_EVIDENCE;
}

static enum ks_evidence is_data(struct ks_inference *inference, const struct ks_instance *kthread,
				uint32_t at)
{
	return ks_confirms_if(is_worker_of(inference, ks_word_at(kthread, at), kthread->gva,
					   kthread->owner->gva));
}

/* From Linux 5.17, a name that does not fit into the task is kept whole. */
static enum ks_evidence is_full_name(struct ks_inference *inference,
				     const struct ks_instance *kthread, uint32_t at)
{
	char name[COMM_BYTES + 1];

	return ks_confirms_if(
		ks_peek_string(inference, ks_word_at(kthread, at), name, sizeof(name)) ==
			COMM_BYTES &&
		!memcmp(name, kthread->owner->bytes + inference->layout.task.comm, COMM_BYTES - 1));
}

/* Its pool follows. */
static enum ks_evidence is_own_task(struct ks_inference *inference KS_UNUSED,
				    const struct ks_instance *worker, uint32_t at)
{
	return ks_decided_by(ks_word_at(worker, at) == worker->owner->owner->gva);
}

/* This is the name of the queue that it has last worked for, such as "events". */
static enum ks_evidence is_description(struct ks_inference *inference KS_UNUSED,
				       const struct ks_instance *worker, uint32_t at)
{
	enum { LEAST_LEN = 6 };
	uint32_t len = 0;

	while (len < LEAST_LEN && isprint((uint8_t)ks_int_at(worker, at + len)))
		len++;
	return len == LEAST_LEN ? KS_CONFIRMS
				: ks_refutes_unless(!(uint8_t)ks_int_at(worker, at + len));
}

void ks_infer_kthreads(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	const struct ks_instances *tasks = &inference->tasks;
	struct ks_instances kthreads = ks_instances_new(inference, tasks->len, KTHREAD_BYTES);
	struct ks_instances workers = ks_instances_new(inference, tasks->len, WORKER_BYTES);

	layout->task.kthread = ks_only_offset(
		inference, tasks, ks_words(layout->task.tid, layout->task.comm - layout->task.tid),
		is_kthread);
	KS_VEC_FOR_EACH(task, tasks)
		if (ks_int_at(task, layout->task.flags) & FLAG_KERNEL_THREAD)
			ks_instances_add(inference, &kthreads,
					 ks_word_at(task, layout->task.kthread), task);
	layout->kthread.name =
		ks_only_offset(inference, &kthreads, ks_words(0, KTHREAD_BYTES), is_full_name);
	layout->kthread.data =
		ks_only_offset(inference, &kthreads, ks_words(0, KTHREAD_HEAD_BYTES), is_data);
	KS_VEC_FOR_EACH(kthread, &kthreads)
		if (ks_int_at(kthread->owner, layout->task.flags) & FLAG_WORKER)
			ks_instances_add(inference, &workers,
					 ks_word_at(kthread, layout->kthread.data), kthread);
	layout->worker.pool = ks_beside(
		ks_only_offset(inference, &workers, ks_words(0, WORKER_HEAD_BYTES), is_own_task),
		8);
	layout->worker.description = ks_first_offset(
		inference, &workers, ks_ints(layout->worker.pool, 64), is_description);
	if (KS_HAS_MEMBERS(layout->worker.pool))
		layout->worker.work = WORKER_WORK;
}
