/*
 * emptybpf.c - keeps an empty BPF program on raw tracepoints until it is killed. What that adds to
 * an exit is the floor for any tool that watches them. With --clock the program reads the time.
 */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct bpf_insn program[] = {
	{ .code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_ktime_get_ns },
	{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0 },
	{ .code = BPF_JMP | BPF_EXIT },
};

static long attach(const char *event, unsigned int first_instruction)
{
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
	attr.insns = (uintptr_t)&program[first_instruction];
	attr.insn_cnt = sizeof(program) / sizeof(program[0]) - first_instruction;
	attr.license = (uintptr_t) "Dual MIT/GPL";

	long fd = syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));

	if (fd < 0)
		return fd;
	memset(&attr, 0, sizeof(attr));
	attr.raw_tracepoint.name = (uintptr_t)event;
	attr.raw_tracepoint.prog_fd = (uint32_t)fd;
	return syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attr, sizeof(attr));
}

int main(int argc, char **argv)
{
	int reads_clock = argc > 1 && !strcmp(argv[1], "--clock");

	if (argc < 2 + reads_clock) {
		fprintf(stderr, "usage: emptybpf [--clock] TRACEPOINT...\n");
		return 2;
	}
	for (int i = 1 + reads_clock; i < argc; i++) {
		if (attach(argv[i], !reads_clock) < 0) {
			perror(argv[i]);
			return 1;
		}
	}
	fprintf(stderr, "ready\n");
	pause();
	return 0;
}
