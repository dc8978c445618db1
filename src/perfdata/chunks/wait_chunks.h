/* wait_chunks.h - the chunks of --off-cpu: where a guest's tasks sleep, and for how long. */
#pragma once
#include "perfdata/chunks/chunk.h"

enum ks_wait_kind {
	KS_WAIT_BLOCKED,  /* uninterruptible sleep */
	KS_WAIT_SLEEPING, /* any other sleep of a program's task that has run during the recording
			   */
	KS_WAIT_IDLE,	  /* the same, of one that has not run yet */
	KS_WAIT_KINDS,
};

/* A set of kinds has this bit for each. */
#define KS_WAIT_BIT(kind) (1u << (kind))
#define KS_ALL_WAITS (KS_WAIT_BIT(KS_WAIT_KINDS) - 1)

const char *ks_wait_kind_name(enum ks_wait_kind kind);

#define KS_MAX_WAIT_FRAMES 512

/* Where a task sleeps, until the next such chunk for its tid. */
struct ks_wait_chunk {
	int32_t vmm_pid, pid, tid;
	uint32_t space;
	enum ks_wait_kind kind;
	bool is_whole; /* the last frame is the outermost one */
	const char *comm, *cgroup;
	uint16_t count, kernel_count;
	uint16_t wchan; /* the index of the first frame outside the scheduler */
	uint64_t ips[KS_MAX_WAIT_FRAMES];
};

void ks_wait_chunk_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			  const struct ks_wait_chunk *wait);
/* Check the cursor afterwards. The strings point into its bytes. */
void ks_wait_chunk_get(struct ks_cursor *body, struct ks_wait_chunk *wait);

/* A task was seen asleep, and that stands for so much time before the chunk's. */
struct ks_wait_sample {
	int32_t tid;
	uint64_t weight_ns;
};

struct ks_wait_samples {
	int32_t vmm_pid;
	struct ks_wait_sample *items;
	size_t len, cap;
};

/* Appends as many chunks as @samples need. */
void ks_wait_samples_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			    const struct ks_wait_samples *samples);
/* Replaces the content of @samples. Check the cursor afterwards. */
void ks_wait_samples_get(struct ks_cursor *body, struct ks_wait_samples *samples);

/* One walk over all tasks of a guest has ended, or none can be made. */
struct ks_wait_walk_chunk {
	int32_t vmm_pid;
	uint64_t span_ns;     /* since the walk before it ended */
	uint8_t kinds;	      /* the set of those that are sampled */
	bool is_partial;      /* some tasks were out of reach */
	const char *obstacle; /* why there are no tasks, or no stacks; or "" */
};
KS_DEFINE_CHUNK(ks_wait_walk_chunk, KS_CHUNK_WAIT_WALK)
