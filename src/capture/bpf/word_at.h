/* word_at.h - makes any address of the kernel fit for LOAD(), from Linux 6.2 on. */
#pragma once
#include "capture/bpf/kernel.h"

/* Any struct would do that begins with a word. */
struct timespec64 {
	int64_t tv_sec;
} __attribute__((preserve_access_index));

/* The verifier turns a call into a move, after which plain loads are safe. */
extern void *bpf_rdonly_cast(const void *address, uint32_t type) __ksym __weak;

#define WORD_AT(address)                                                                           \
	((struct timespec64 *)bpf_rdonly_cast(address, bpf_core_type_id_kernel(struct timespec64)))
