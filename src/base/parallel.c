#include "base/parallel.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/text.h"

/* More threads would take CPUs from the VMs beside us, for little gain. */
#define MAX_THREADS 16

unsigned int ks_thread_count(void)
{
	const char *setting = getenv("KVMSCOPE_THREADS");
	uint64_t count;
	cpu_set_t cpus;

	if (!setting || !ks_parse_u64(setting, 10, &count))
		count = sched_getaffinity(0, sizeof(cpus), &cpus) ? MAX_THREADS
								  : (uint64_t)CPU_COUNT(&cpus);
	return (unsigned int)KS_MIN(count, MAX_THREADS) ?: 1;
}

bool ks_thread_start(pthread_t *thread, void *(*run)(void *), void *arg)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	bool started = !pthread_create(thread, NULL, run, arg);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

struct loop {
	atomic_size_t next;
	size_t count;
	void (*work)(void *context, size_t index);
	void *context;
};

static void *run_loop(void *arg)
{
	struct loop *loop = arg;

	for (size_t index; (index = atomic_fetch_add(&loop->next, 1)) < loop->count;)
		loop->work(loop->context, index);
	return NULL;
}

void ks_parallel_for(size_t count, void (*work)(void *context, size_t index), void *context)
{
	struct loop loop = { .count = count, .work = work, .context = context };
	size_t cores = ks_thread_count(), started = 0;
	pthread_t threads[MAX_THREADS];

	while (started + 1 < KS_MIN(cores, count) &&
	       ks_thread_start(&threads[started], run_loop, &loop))
		started++;
	run_loop(&loop);
	while (started)
		pthread_join(threads[--started], NULL);
}
