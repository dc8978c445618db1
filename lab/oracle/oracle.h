/* oracle.h - what oracle.bpf.c and its loader agree on. */
#pragma once
#include <linux/types.h>

#define ORACLE_REGISTERS 16
#define ORACLE_SP 4

/* An exit is known by the guest's ip and its registers, apart from the stack pointer. */
static inline __u64 oracle_key(__u64 ip, const __u64 regs[ORACLE_REGISTERS])
{
	__u64 key = ip;

	for (int i = 0; i < ORACLE_REGISTERS; i++) {
		key = (key ^ (i == ORACLE_SP ? 0 : regs[i])) * 0x9e3779b97f4a7c15;
		key ^= key >> 32;
	}
	return key;
}
