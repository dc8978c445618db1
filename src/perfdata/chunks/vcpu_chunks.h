/* vcpu_chunks.h - what a recording of vCPU time holds that no tracepoint shows. */
#pragma once
#include "perfdata/chunks/chunk.h"

struct ks_vcpu_setup_chunk {
	bool watches_quotas;
	struct ks_ints vm_pids; /* those that the user chose; none: all */
};

/* A vCPU thread that slept when the recording began. */
struct ks_vcpu_asleep_chunk {
	int32_t pid, tid;
	bool halted;
};

struct ks_vcpu_quota_chunk {
	int32_t tid;
	uint32_t group; /* the threads of one group are throttled together; 0: it has no quota */
};

/* The throttling that ended between the chunk's time and @until_ns, summed over all CPUs. */
struct ks_throttle_chunk {
	uint32_t group;
	uint64_t until_ns, throttled_ns;
	const char *cgroup; /* whose quota did most of it; borrowed; NULL if unknown */
};

/* Each appends a whole record. @id is as for ks_chunk_begin(). */
void ks_vcpu_setup_encode(struct ks_buf *out, uint64_t id, const struct ks_vcpu_setup_chunk *setup);
void ks_vcpu_asleep_encode(struct ks_buf *out, uint64_t id, struct ks_vcpu_asleep_chunk asleep);
void ks_vcpu_quota_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			  struct ks_vcpu_quota_chunk quota);
void ks_throttle_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			struct ks_throttle_chunk throttle);

/* Check the cursor after these. The pids are appended, and are the caller's to free. */
void ks_vcpu_setup_get(struct ks_cursor *body, struct ks_vcpu_setup_chunk *setup);
struct ks_vcpu_asleep_chunk ks_vcpu_asleep_get(struct ks_cursor *body);
struct ks_vcpu_quota_chunk ks_vcpu_quota_get(struct ks_cursor *body);
struct ks_throttle_chunk ks_throttle_get(struct ks_cursor *body);
