/* event.h - one record, decoded. Every pointer in it is borrowed from the record's bytes. */
#pragma once
#include "base/build_id.h"
#include "perfdata/format/attr.h"

struct ks_sample {
	uint64_t ip, addr;
	uint64_t period;	  /* the attr's, or 1, where the sample has none */
	struct ks_span counters;  /* PERF_SAMPLE_READ, as the attr's read_format lays it out */
	struct ks_span callchain; /* u64 each, leaf first, with PERF_CONTEXT_* marks among them */
	struct ks_span raw;	  /* a tracepoint's fields */
	struct ks_span rest;	  /* the fields after PERF_SAMPLE_RAW */
};

/* The inode is all zeroes if unknown. A mapping synthesized from /proc has no generation. */
struct ks_inode {
	uint32_t major, minor;
	uint64_t number, generation;
};

struct ks_mmap {
	int32_t pid, tid;
	uint64_t start, len, pgoff;
	uint32_t prot, flags;
	struct ks_build_id build_id;
	const char *path;
	struct ks_inode inode;
};

/* The body of a COMM, FORK or EXIT record. */
struct ks_task {
	int32_t pid, tid, parent_pid, parent_tid;
	const char *comm;
};

struct ks_ksymbol {
	uint64_t address;
	uint32_t len;
	uint16_t type, flags;
	const char *name;
};

/* A BUILD_ID record, or an entry of that feature. */
struct ks_file_id {
	int32_t machine_pid;
	uint16_t cpumode;
	struct ks_build_id build_id;
	const char *path;
};

/* One of kvmscope's own records; see chunk.h. */
struct ks_chunk {
	uint16_t kind; /* 0 in any other EVENT_UPDATE record */
	struct ks_span body;
};

struct ks_event {
	uint32_t type; /* PERF_RECORD_* or KS_RECORD_* */
	uint16_t misc;
	bool swap;
	struct ks_span record;	    /* all of it, as in the file after decompression */
	const struct ks_attr *attr; /* never NULL in a sample */

	/* These come from the sample or the trailer. An absent time or id is 0, the others -1. */
	uint64_t time_ns, id;
	int32_t pid, tid, cpu;

	union {
		struct ks_sample sample;
		struct ks_mmap mmap;
		struct ks_task task;
		struct ks_ksymbol ksymbol;
		struct ks_file_id file_id;
		struct ks_chunk chunk;
		uint64_t lost;	     /* LOST and LOST_SAMPLES: how many events */
		struct ks_span body; /* any other type: what lies between header and trailer */
	};
};

/* One hit of a tracepoint: as much of its sample as most analyses need. */
struct ks_hit {
	uint64_t time_ns;
	int32_t pid, tid, cpu;
	uint32_t attr_index;
	struct ks_span raw;
};

static inline struct ks_hit ks_hit_of(const struct ks_event *sample)
{
	return (struct ks_hit){ sample->time_ns, sample->pid,	      sample->tid,
				sample->cpu,	 sample->attr->index, sample->sample.raw };
}

static inline unsigned int ks_event_cpumode(const struct ks_event *ev)
{
	return ev->misc & PERF_RECORD_MISC_CPUMODE_MASK;
}

static inline struct ks_cursor ks_event_cursor(const struct ks_event *ev, struct ks_span part)
{
	return ks_cursor_over(part.data, part.len, ev->swap);
}

/*
 * @record has a whole header. @attr is its event, from ks_attrs_of_record(); NULL for a tool's
 * record. Types that we do not know are passed up as they are.
 */
KS_MUST_CHECK int ks_event_decode(struct ks_event *ev, struct ks_span record,
				  const struct ks_attr *attr, bool swap, struct ks_error *err);

/* Returns the size of the payload that follows a TRACING_DATA or AUXTRACE record; otherwise 0. */
uint64_t ks_record_payload_size(uint32_t type, struct ks_span record, bool swap);

/* Reads the body of a BUILD_ID record or feature entry, whose header held @misc. */
struct ks_file_id ks_file_id_decode(struct ks_cursor *body, uint16_t misc, bool has_pid);

/* @record is an EVENT_UPDATE. If it is a chunk, its time goes to *time_ns. */
struct ks_chunk ks_chunk_of_record(struct ks_span record, bool swap, uint64_t *time_ns);

/* Returns "SAMPLE", "MMAP2" and so on, or NULL for a type that we do not know. */
const char *ks_record_name(uint32_t type);
