/* exit_batch.h - the request to a source of live exits, and the batches that it returns. */
#pragma once
#include "base/histogram.h"
#include "base/vec.h"
#include "kvm/arch/arch.h"

/* An exit that has been open for this long is listed. */
#define KS_OPEN_EXIT_NS KS_NS_PER_S

struct ks_exit_request {
	const struct ks_kvm_arch *arch;
	const struct ks_kvm_kind *kind;
	struct ks_ints pids;	 /* borrowed; empty for all. A source may ignore it */
	unsigned int range_bits; /* if the keys are ranges */
	bool by_ip, by_access;
	/* Only BPF splits by task. It takes them from the map @task_fd, as guest.bpf.c fills it. */
	bool by_task, by_pid;
	int task_fd;
	uint64_t slow_ns; /* longer exits are listed; 0 lists none */
	uint64_t max_rows;
};

/* The events that a request needs. One with a @space only names the port or address accessed. */
struct ks_exit_rules {
	struct ks_exit_rule {
		struct ks_kvm_rule rule;
		enum ks_space space;
	} list[16];
	size_t count;
};

struct ks_exit_rules ks_exit_request_rules(const struct ks_exit_request *request);

struct ks_exit_thread {
	int32_t pid, tid;
	int32_t vcpu;	   /* -1 if the source cannot tell */
	uint64_t first_ns; /* when it was first seen, by the monotonic clock */
};

/* The exits of one thread that have the same key, address and access. */
struct ks_exit_row {
	struct ks_exit_thread thread;
	uint64_t key;
	uint64_t ip; /* @ip and @access are 0 unless requested */
	struct ks_access access;
	struct ks_histogram durations;
	uint64_t vmm_count, vmm_ns;
	bool has_task;
	int32_t guest_pid;
	char comm[16];
};

struct ks_thread_exit {
	struct ks_exit_thread thread;
	uint64_t key, start_ns, time_ns;
	bool to_vmm;
};

struct ks_thread_exits {
	struct ks_thread_exit *items;
	size_t len, cap;
};

/* What happened since the previous batch. All zeroes is an empty one. */
struct ks_exit_batch {
	KS_VEC(struct ks_exit_row) rows;
	struct ks_thread_exits open, slow; /* both may include halts */
	uint64_t unlisted_slow;
	uint64_t lost_events, map_full_events, delivered_events;
};

void ks_exit_batch_fini(struct ks_exit_batch *batch);
