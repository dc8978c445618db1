/*
 * chunk.h - kvmscope's own records. Each is an EVENT_UPDATE of a subtype that perf skips.
 * docs/format.md specifies them. A released kind only gains fields at its end, and any other change
 * is a new kind.
 *
 * To add a kind, give it a number and a struct with KS_DEFINE_CHUNK() here, and list its fields in
 * layouts[] of chunk.c.
 */
#pragma once
#include "perfdata/format/encode.h"

#define KS_FORMAT_VERSION 4
/* The largest body of a chunk. */
#define KS_MAX_CHUNK_BYTES 60000

enum ks_chunk_kind {
	KS_CHUNK_BEGIN = 1,
	KS_CHUNK_END = 2,
	KS_CHUNK_FEATURE = 3,
	KS_CHUNK_VM = 4,
	KS_CHUNK_VCPU = 5,
	KS_CHUNK_SYMBOLS = 6,
	KS_CHUNK_GUEST_TASK = 7,
	KS_CHUNK_GUEST_MAPPING = 8,
	KS_CHUNK_GUEST_STATE = 9,
	KS_CHUNK_GUEST_UNMAPPING = 10,
	KS_CHUNK_GUEST_FUNCTION = 11,
	KS_CHUNK_VCPU_SETUP = 16,
	KS_CHUNK_VCPU_ASLEEP = 17,
	KS_CHUNK_VCPU_QUOTA = 18,
	KS_CHUNK_THROTTLE = 19,
	KS_CHUNK_TSC = 20,
	KS_CHUNK_CLOCK = 21,
	KS_CHUNK_PROGRAM_BLOCK = 24,
	KS_CHUNK_VERDICT = 28,
	KS_CHUNK_WRITTEN = 29,
	KS_CHUNK_TRIGGER = 30, /* in trigger_chunks.h */
	KS_CHUNK_EXIT_TASK = 36,
	KS_CHUNK_EARLY_SAMPLES = 37,
	KS_CHUNK_WAIT = 32, /* these three are in wait_chunks.h */
	KS_CHUNK_WAIT_SAMPLES = 33,
	KS_CHUNK_WAIT_WALK = 34,
	KS_CHUNK_DEVICES = 40,
	KS_CHUNK_DEVICE = 41,
	KS_CHUNK_DEVICE_RANGE = 42,
	KS_CHUNK_DEVICE_READING = 43,
	KS_CHUNK_DEVICE_COUNTS = 44,
	KS_CHUNK_MEMORY_SETUP = 48,
	KS_CHUNK_HOST_PAGING = 49,
	KS_CHUNK_VCPU_FAULTS = 50,
	KS_CHUNK_VM_ADVICE = 51,
	KS_CHUNK_VM_MEMORY = 52,
	KS_CHUNK_DIRTY_LOG = 53,
	KS_CHUNK_GUEST_PRESSURE = 54,
	KS_CHUNK_VMM_THREAD = 56,
	KS_CHUNK_UNWATCHED = 66, /* these four are in watch_chunks.h */
	KS_CHUNK_WATCHED = 67,
	KS_CHUNK_UNWATCHED_IDLE = 68,
	KS_CHUNK_FOLLOWED = 69,
};

/*
 * Starts a chunk. Append its body, then call ks_encode_end() with no stamp. @id is that of any
 * event in the recording: perf refuses an EVENT_UPDATE without one.
 */
size_t ks_chunk_begin(struct ks_buf *out, enum ks_chunk_kind kind, uint64_t id, uint64_t time_ns);

/* These write and read the fields that chunk.c lists for @kind. @chunk is that kind's struct. */
void ks_chunk_put(struct ks_buf *out, enum ks_chunk_kind kind, const void *chunk);
void ks_chunk_get(struct ks_cursor *body, enum ks_chunk_kind kind, void *chunk);

/*
 * Ties a struct to its kind. TYPE_encode() appends a whole record. TYPE_get() reads a body: check
 * the cursor afterwards, and note that the strings point into its bytes.
 */
#define KS_DEFINE_CHUNK(type, kind)                                                                \
	static inline void type##_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,        \
					 const struct type *chunk)                                 \
	{                                                                                          \
		size_t start = ks_chunk_begin(out, kind, id, time_ns);                             \
		ks_chunk_put(out, kind, chunk);                                                    \
		ks_encode_end(out, start, NULL);                                                   \
	}                                                                                          \
	static inline struct type type##_get(struct ks_cursor *body)                               \
	{                                                                                          \
		struct type chunk = { 0 };                                                         \
		ks_chunk_get(body, kind, &chunk);                                                  \
		return chunk;                                                                      \
	}

/* The start time and the boot number distinguish a VM from an earlier one with the same pid. */
struct ks_vm_chunk {
	int32_t pid;
	uint32_t boot;
	uint64_t start_time_ns;
	const char *name, *vmm; /* "" if unknown */
	const char *uuid, *id;	/* NULL or "" if it has none */
};
KS_DEFINE_CHUNK(ks_vm_chunk, KS_CHUNK_VM)

struct ks_vcpu_chunk {
	int32_t pid, tid, vcpu;
};
KS_DEFINE_CHUNK(ks_vcpu_chunk, KS_CHUNK_VCPU)

/* The head of a SYMBOLS chunk. @count symbols of one file of one machine follow it. */
struct ks_symbols_chunk {
	int32_t machine_pid;
	uint32_t boot; /* with @start_time_ns, as in the VM chunk; 0 for the host */
	uint64_t start_time_ns;
	bool kernel; /* the symbols have kernel addresses, rather than file offsets */
	uint32_t count;
	struct ks_build_id build_id;
	const char *path;
};
KS_DEFINE_CHUNK(ks_symbols_chunk, KS_CHUNK_SYMBOLS)

struct ks_chunk_symbol {
	uint64_t start, size;
	const char *name;
};

struct ks_chunk_symbol ks_chunk_symbol_get(struct ks_cursor *body);

struct ks_chunk_symbols {
	struct ks_chunk_symbol *items;
	size_t len, cap;
};

/* Appends as many whole SYMBOLS chunks as @symbols need. @head's count is ignored. */
void ks_symbols_chunks_encode(struct ks_buf *out, struct ks_symbols_chunk head,
			      const struct ks_chunk_symbols *symbols, uint64_t id,
			      uint64_t time_ns);

#define KS_PROGRAM_BLOCK_BYTES 512

/* A block of a host's program that unwinding has read. Its bytes follow this head. */
struct ks_program_block_chunk {
	struct ks_build_id build_id;
	const char *path; /* "" if the file's mappings have its build-id */
	uint64_t file_size, offset;
};
KS_DEFINE_CHUNK(ks_program_block_chunk, KS_CHUNK_PROGRAM_BLOCK)

/* Whether the symbol file that the user gave matches the running kernel. */
struct ks_verdict_chunk {
	int32_t machine_pid;
	uint32_t boot;
	uint64_t start_time_ns;
	uint8_t verdict; /* an enum ks_verdict */
	const char *path;
};
KS_DEFINE_CHUNK(ks_verdict_chunk, KS_CHUNK_VERDICT)

/* The guest task that a vCPU's samples belong to, from the chunk's time on. */
struct ks_guest_task_chunk {
	int32_t vmm_pid, vcpu_tid;
	int32_t pid, tid; /* in the guest; -1 if unknown */
	uint32_t space;	  /* the address space; each exec in this VM gets a new number */
	const char *comm;
	bool is_nested;	    /* the task is a VMM, and the samples are of its own guest */
	const char *cgroup; /* its path; NULL or "" if unknown */
};
KS_DEFINE_CHUNK(ks_guest_task_chunk, KS_CHUNK_GUEST_TASK)

/* Address space N is forgotten when space N + KS_GUEST_LIVE_SPACES appears. */
#define KS_GUEST_LIVE_SPACES 32768u

#define KS_GUEST_ANONYMOUS_PATH "//anon"

struct ks_guest_mapping_chunk {
	int32_t vmm_pid;
	uint32_t space;
	uint64_t start, end, offset;
	struct ks_build_id build_id;
	const char *path;
	uint32_t file; /* tells the files of one boot apart, whatever their paths; 0 for none */
};
KS_DEFINE_CHUNK(ks_guest_mapping_chunk, KS_CHUNK_GUEST_MAPPING)

/* Once file N + KS_GUEST_LIVE_FILES has come, file N is not mapped again without its functions. */
#define KS_GUEST_LIVE_FILES 8192
/* Scripts are numbered apart, from here on. All their functions are recorded, at made-up offsets.
 */
#define KS_GUEST_FIRST_SCRIPT 0x80000000u

/* A function in a file that a GUEST_MAPPING has named. */
struct ks_guest_function_chunk {
	int32_t vmm_pid;
	uint32_t file;
	uint64_t start, size; /* in the file */
	const char *name;     /* "" if only its bounds are known */
};
KS_DEFINE_CHUNK(ks_guest_function_chunk, KS_CHUNK_GUEST_FUNCTION)

/* From the chunk's time on, nothing is known about this range of an address space. */
struct ks_guest_unmapping_chunk {
	int32_t vmm_pid;
	uint32_t space;
	uint64_t start, end;
};
KS_DEFINE_CHUNK(ks_guest_unmapping_chunk, KS_CHUNK_GUEST_UNMAPPING)

/* A kernel MMAP record with this path likewise marks its range as unknown. */
#define KS_UNKNOWN_MODULE "unknown"
#define KS_UNKNOWN_CODE "[" KS_UNKNOWN_MODULE "]"

/* How much of a guest the recorder could resolve. */
enum ks_guest_visibility {
	KS_GUEST_VISIBLE_ADDRESSES,
	KS_GUEST_VISIBLE_SYMBOLS, /* of its kernel, but no tasks or stacks */
	KS_GUEST_VISIBLE_ALL,
};

struct ks_guest_state_chunk {
	int32_t vmm_pid;
	uint8_t visibility;		/* an enum ks_guest_visibility */
	const char *release, *obstacle; /* "" if there is none */
	const char *exit_obstacle;	/* why its exits have no tasks; or NULL or "" */
};
KS_DEFINE_CHUNK(ks_guest_state_chunk, KS_CHUNK_GUEST_STATE)

/* The guest task that a vCPU's exits belong to, if they end after the chunk's time. */
struct ks_exit_task_chunk {
	int32_t vmm_pid, vcpu_tid;
	int32_t pid; /* in the guest; -1 if unknown */
	const char *comm;
};
KS_DEFINE_CHUNK(ks_exit_task_chunk, KS_CHUNK_EXIT_TASK)

/* So many samples have no task or stack, since they came before their guest's kernel was found. */
struct ks_early_samples_chunk {
	int32_t vmm_pid;
	uint64_t count;
};
KS_DEFINE_CHUNK(ks_early_samples_chunk, KS_CHUNK_EARLY_SAMPLES)

struct ks_vcpu_setup_chunk {
	bool watches_quotas;
	struct ks_ints vm_pids; /* the VMs that the user chose; empty for all */
};

void ks_vcpu_setup_encode(struct ks_buf *out, uint64_t id, const struct ks_vcpu_setup_chunk *setup);
/* Appends to @setup->vm_pids, which the caller frees. Check the cursor afterwards. */
void ks_vcpu_setup_get(struct ks_cursor *body, struct ks_vcpu_setup_chunk *setup);

/* A vCPU thread that slept when the recording began. */
struct ks_vcpu_asleep_chunk {
	int32_t pid, tid;
	bool halted;
};
KS_DEFINE_CHUNK(ks_vcpu_asleep_chunk, KS_CHUNK_VCPU_ASLEEP)

/* A thread that works for the VM of @pid, and is no vCPU. */
struct ks_vmm_thread_chunk {
	int32_t pid, tid;
	uint32_t cpu;
	uint8_t state; /* the letter of /proc/TID/stat */
};
KS_DEFINE_CHUNK(ks_vmm_thread_chunk, KS_CHUNK_VMM_THREAD)

struct ks_vcpu_quota_chunk {
	int32_t tid;
	uint32_t group; /* threads of one group are throttled together; 0 for no quota */
};
KS_DEFINE_CHUNK(ks_vcpu_quota_chunk, KS_CHUNK_VCPU_QUOTA)

/* The throttling that ended between the chunk's time and @until_ns, summed over all CPUs. */
struct ks_throttle_chunk {
	uint32_t group;
	uint64_t until_ns, throttled_ns;
	const char *cgroup; /* the cgroup that throttled most; NULL if unknown */
};
KS_DEFINE_CHUNK(ks_throttle_chunk, KS_CHUNK_THROTTLE)

/* A vCPU's TSC is the host's, times @ratio / 2^@fraction_bits, plus @offset. */
struct ks_tsc_chunk {
	int32_t pid, vcpu;
	uint64_t offset, ratio;
	uint32_t fraction_bits;
};
KS_DEFINE_CHUNK(ks_tsc_chunk, KS_CHUNK_TSC)

/* One moment, read from three clocks. */
struct ks_clock_chunk {
	uint64_t time_ns; /* in the clock of the recording's events */
	uint64_t tsc;	  /* 0 on a machine that has none */
	uint64_t wall_ns; /* since 1970 */
};
KS_DEFINE_CHUNK(ks_clock_chunk, KS_CHUNK_CLOCK)

/* The modification time, since 1970, of the file that `inject` made this recording from. */
struct ks_written_chunk {
	uint64_t written_ns;
};
KS_DEFINE_CHUNK(ks_written_chunk, KS_CHUNK_WRITTEN)
