/* preempt_count.h - where BPF finds the count that tells an interrupt from the task that it hit. */
#pragma once
#include <stdint.h>

/*
 * Returns how far a CPU's preempt count lies from its run queue, by the kernel's BTF. It is 0 if
 * that is unknown, or if the count is no variable of the CPU, as on arm64.
 */
int64_t ks_preempt_count_from_rq(void);
