/*
 * header.h - all that a recording says about itself. A reader fills one, and a writer is given
 * one. All zeroes is an empty header. Its strings live as long as it does.
 */
#pragma once
#include "base/buf.h"
#include "perfdata/format/event.h"
#include "tracepoint/tracepoint.h"

#define KS_MAX_FEATURE_BYTES ((size_t)256 << 20)

/* What ID_INDEX says of an event id that was recorded inside a guest. */
struct ks_guest_id {
	int32_t machine_pid; /* of the VMM; above 0 */
	int32_t vcpu, tid;   /* the vCPU, and its thread on the host */
};

/* One moment in a recording's clock, and in nanoseconds since 1970. */
struct ks_clock_pair {
	uint64_t time_ns, wall_ns;
};

struct ks_trigger;

struct ks_header {
	bool swap; /* the file's byte order is not ours */
	struct ks_attrs attrs;

	/*
	 * Every feature's bytes, whether we know the feature or not. data is NULL if it is absent.
	 */
	struct ks_span features[KS_MAX_FEATURES];

	/* These are parsed from the features, and are NULL or 0 where a feature is missing. */
	const char *hostname, *os_release, *tool_version, *arch, *cpu_description, *cpuid;
	uint32_t cpus_available, cpus_online;
	uint64_t total_memory_kib, first_sample_ns, last_sample_ns;
	struct ks_strings command_line;
	struct ks_tracepoints tracepoints;
	KS_VEC(struct ks_file_id) file_ids;

	struct ks_map guest_ids; /* see ks_event_guest_id() */

	/* The version from the BEGIN chunk, or 0 in another tool's recording. */
	uint32_t format_version;
	bool has_end_chunk;
	struct ks_clock_pair first_mark;    /* of the first CLOCK chunk; or zeroes */
	KS_VEC(struct ks_trigger) triggers; /* of a dump; see trigger_chunks.h */

	struct ks_buf feature_copy; /* the parts so far of a FEATURE chunk */
	struct ks_map event_types;  /* tracepoint names, as pipes before Linux 3.12 give them */
	struct ks_arena arena;
};

void ks_header_fini(struct ks_header *header);

/* Copies and parses a feature. If it is malformed, its bytes are still kept. */
KS_MUST_CHECK int ks_header_set_feature(struct ks_header *header, uint64_t feature,
					struct ks_span data, struct ks_error *err);

/* Applies a record that describes the file: ATTR, FEATURE, ID_INDEX, EVENT_UPDATE, EVENT_TYPE. */
KS_MUST_CHECK int ks_header_apply(struct ks_header *header, struct ks_span record,
				  struct ks_error *err);

/* Gives each event its tracepoint, and a name if it has none. */
void ks_header_link(struct ks_header *header);

/* Returns NULL unless @ev was recorded inside a guest, and injected into the host's recording. */
static inline const struct ks_guest_id *ks_event_guest_id(const struct ks_header *header,
							  const struct ks_event *ev)
{
	return ev->attr && ev->attr->from_guest ? ks_map_get(&header->guest_ids, ev->id) : NULL;
}

/* Returns the host's first event of a tracepoint, such as ("kvm", "kvm_exit"), or NULL. */
const struct ks_attr *ks_header_find_tracepoint(const struct ks_header *header, const char *system,
						const char *name);

/* These read and write a string as features hold it: a length, the text, and padding. */
const char *ks_feature_string_get(struct ks_cursor *cur);
void ks_feature_string_put(struct ks_buf *out, const char *text);

/* Appends the EVENT_DESC feature of these events. */
void ks_event_desc_encode(struct ks_buf *out, const struct ks_attrs *attrs);
