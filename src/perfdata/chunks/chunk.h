/*
 * chunk.h - kvmscope's own records. Each is an EVENT_UPDATE of a subtype that perf passes over.
 * docs/format.md specifies them. What is released there is never changed: a kind only gains
 * fields at its end, and anything else is a new kind.
 */
#pragma once
#include "perfdata/format/encode.h"

#define KS_FORMAT_VERSION 2
/* The most that a body may hold. */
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
	KS_CHUNK_VCPU_SETUP = 16,
	KS_CHUNK_VCPU_ASLEEP = 17,
	KS_CHUNK_VCPU_QUOTA = 18,
	KS_CHUNK_THROTTLE = 19,
	KS_CHUNK_TSC = 20,
	KS_CHUNK_CLOCK = 21,
	KS_CHUNK_VERDICT = 28,
	KS_CHUNK_WRITTEN = 29,
};

/* @record is an EVENT_UPDATE. If it is a chunk, its time goes to *time_ns. */
struct ks_chunk ks_chunk_of_record(struct ks_span record, bool swap, uint64_t *time_ns);

/* Write the body after it, then ks_encode_end() with no stamp. @id is any event's. */
size_t ks_chunk_begin(struct ks_buf *out, enum ks_chunk_kind kind, uint64_t id, uint64_t time_ns);

/* A VM is told from an earlier one of the same pid by its start time and its boot number. */
struct ks_vm_chunk {
	int32_t pid;
	uint32_t boot;
	uint64_t start_time_ns;
	const char *name, *vmm; /* "" if unknown */
};

struct ks_vcpu_chunk {
	int32_t pid, tid, vcpu;
};

/* Symbols of one file of one machine. They follow this head up to the chunk's end. */
struct ks_symbols_chunk {
	int32_t machine_pid;
	uint32_t boot; /* with @start_time_ns, as in the VM chunk; 0 for the host */
	uint64_t start_time_ns;
	bool kernel; /* addresses are the running kernel's; else they are offsets in the file */
	uint32_t count;
	struct ks_build_id build_id;
	const char *path;
};

struct ks_chunk_symbol {
	uint64_t start, size;
	const char *name;
};

struct ks_chunk_symbols {
	struct ks_chunk_symbol *items;
	size_t len, cap;
};

/* Appends as many whole SYMBOLS chunks as @symbols need. @head's count is ignored. */
void ks_symbols_chunks_encode(struct ks_buf *out, struct ks_symbols_chunk head,
			      const struct ks_chunk_symbols *symbols, uint64_t id,
			      uint64_t time_ns);

/* What the recorder has found out about the file that the user gave for a kernel. */
struct ks_verdict_chunk {
	int32_t machine_pid;
	uint32_t boot;
	uint64_t start_time_ns;
	uint8_t verdict; /* an enum ks_verdict */
	const char *path;
};

void ks_verdict_chunk_put(struct ks_buf *out, const struct ks_verdict_chunk *chunk);
/* Check the cursor after it. */
struct ks_verdict_chunk ks_verdict_chunk_get(struct ks_cursor *body);

/* What a vCPU's samples ran, from now on. */
struct ks_guest_task_chunk {
	int32_t vmm_pid, vcpu_tid;
	int32_t pid, tid; /* in the guest; -1 if unknown */
	uint32_t space;	  /* numbers each program that a process of this VM ran */
	const char *comm;
	bool is_nested; /* the task runs a guest of its own, and the samples are that one's */
};

/* A space is no longer used once one has come whose number is higher by this much. */
#define KS_GUEST_LIVE_SPACES 32768u

#define KS_GUEST_ANONYMOUS_PATH "//anon"

struct ks_guest_mapping_chunk {
	int32_t vmm_pid;
	uint32_t space;
	uint64_t start, end, offset;
	struct ks_build_id build_id;
	const char *path;
};

/* Nothing is known in this range of a space, from now on. */
struct ks_guest_unmapping_chunk {
	int32_t vmm_pid;
	uint32_t space;
	uint64_t start, end;
};

/* The path of a kernel's mapping record that says the same. */
#define KS_UNKNOWN_MODULE "unknown"
#define KS_UNKNOWN_CODE "[" KS_UNKNOWN_MODULE "]"

/* How far the recorder could see into a guest. */
enum ks_guest_sight {
	KS_GUEST_SIGHT_ADDRESSES,
	KS_GUEST_SIGHT_SYMBOLS, /* of its kernel, but no tasks or stacks */
	KS_GUEST_SIGHT_FULL,
};

struct ks_guest_state_chunk {
	int32_t vmm_pid;
	uint8_t sight;
	const char *release, *obstacle; /* "" if there is none */
};

void ks_vm_chunk_put(struct ks_buf *out, const struct ks_vm_chunk *vm);
void ks_vcpu_chunk_put(struct ks_buf *out, const struct ks_vcpu_chunk *vcpu);
void ks_symbols_chunk_put(struct ks_buf *out, const struct ks_symbols_chunk *head);
void ks_guest_task_chunk_put(struct ks_buf *out, const struct ks_guest_task_chunk *task);
void ks_guest_mapping_chunk_put(struct ks_buf *out, const struct ks_guest_mapping_chunk *mapping);
void ks_guest_unmapping_chunk_put(struct ks_buf *out, const struct ks_guest_unmapping_chunk *range);
void ks_guest_state_chunk_put(struct ks_buf *out, const struct ks_guest_state_chunk *state);

/* Check the cursor after these. Strings are borrowed from it. */
struct ks_vm_chunk ks_vm_chunk_get(struct ks_cursor *body);
struct ks_vcpu_chunk ks_vcpu_chunk_get(struct ks_cursor *body);
struct ks_symbols_chunk ks_symbols_chunk_get(struct ks_cursor *body);
struct ks_chunk_symbol ks_chunk_symbol_get(struct ks_cursor *body);
struct ks_guest_task_chunk ks_guest_task_chunk_get(struct ks_cursor *body);
struct ks_guest_mapping_chunk ks_guest_mapping_chunk_get(struct ks_cursor *body);
struct ks_guest_unmapping_chunk ks_guest_unmapping_chunk_get(struct ks_cursor *body);
struct ks_guest_state_chunk ks_guest_state_chunk_get(struct ks_cursor *body);
