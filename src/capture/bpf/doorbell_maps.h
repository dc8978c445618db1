/* doorbell_maps.h - what doorbells.bpf.c shares with its reader. */
#pragma once
#include <stdint.h>

#define KS_BPF_DOORBELL_ROWS 32768

/* The low bits of a row's @what. The address stands above them. */
enum { KS_BPF_MMIO, KS_BPF_FAST_MMIO, KS_BPF_PORT, KS_BPF_MSI };
#define KS_BPF_ADDRESS_SHIFT 2

/* Each thread has rows of its own, so that counting needs no atomic operation. */
struct ks_bpf_doorbell_key {
	uint64_t what;
	uint32_t tid;
	uint32_t woken_tid; /* 0 in the row that counts the writes themselves */
};

struct ks_bpf_doorbell_row {
	uint64_t count;
	uint32_t pid, woken_pid;
	char woken_comm[16];
};
