/* oracle.h - what oracle.bpf.c tells its loader. */
#pragma once
#include <linux/types.h>

struct oracle_exit {
	__u64 time_ns; /* on CLOCK_MONOTONIC */
	__u64 sp;
	__u64 bp; /* KVM has this one too, so it shows a sample that is matched with another exit */
};
