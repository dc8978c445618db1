/* parallel.h - work spread over the cores. Results must never depend on how many there are. */
#pragma once
#include <pthread.h>

#include "base/compiler.h"

/* Returns the number of CPUs that we may run on, unless KVMSCOPE_THREADS overrides it. */
unsigned int ks_thread_count(void);

/* Starts a thread with all signals blocked. Returns false if it cannot be created. */
bool ks_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);

/* Calls @work once for each index below @count, from several threads, and waits for all. */
void ks_parallel_for(size_t count, void (*work)(void *context, size_t index), void *context);
