/*
 * bpf_samples.h - turns the events in BPF's rings into the samples that perf_event would have
 * written, in the running kernel's own formats.
 */
#pragma once
#include "capture/bpf/events_maps.h"
#include "capture/stream/stream.h"
#include "tracepoint/tracepoint.h"

/* BPF is not told where a tracepoint was called, so the instruction pointer is 0. */
#define KS_BPF_SAMPLE_TYPE                                                                         \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |            \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_RAW)

struct ks_bpf_samples;

struct ks_bpf_samples *ks_bpf_samples_new(void);
void ks_bpf_samples_free(struct ks_bpf_samples *samples);
KS_DEFINE_AUTO(ks_bpf_samples)

/* Fills in the sizes of a copier for @format. Returns false if none can copy all its fields. */
bool ks_bpf_copier_fit(struct ks_bpf_copier *copier, const struct ks_tracepoint *format);

/*
 * Makes the events of @kind samples of @format with the id @id. Returns false if BPF does not give
 * every field of that format. @ip_field names the one with a guest's address, and may be NULL.
 */
bool ks_bpf_samples_bind(struct ks_bpf_samples *samples, enum ks_bpf_event_kind kind,
			 const struct ks_tracepoint *format, uint64_t id, const char *ip_field);

/* As ks_bpf_samples_bind(), for a copier of arguments that are the fields, in their order. */
bool ks_bpf_samples_bind_arguments(struct ks_bpf_samples *samples, enum ks_bpf_event_kind kind,
				   const struct ks_tracepoint *format, uint64_t id);

/* Where one round's records go. */
struct ks_bpf_output {
	struct ks_buf *records;
	const struct ks_attr
		*first_attr; /* of the recording, for the records that are no samples */

	/*
	 * Unless this is NULL, it takes each sample whose event, thread and guest address an
	 * earlier one of the round had.
	 */
	struct ks_repeats *repeats;
	bool repeats_user_addresses;
	/* If this is set, only the samples of the processes that it accepts are repeats. */
	bool (*is_covered)(const void *context, int32_t pid);
	const void *context;
};

/* The reader's side of one CPU's ring. */
struct ks_bpf_ring_reader {
	struct ks_bpf_event_ring *ring;
	size_t bytes; /* of its data; a power of two */
	int32_t cpu;
	uint64_t time_ns; /* of the latest event */
	uint64_t lost;	  /* as written so far */
	/* The CPU is unwatched if the first is the later one. */
	uint64_t unwatched_ns, watched_ns;
};

/* Empties @count rings, which are those of the CPUs from 0 on, as one round. */
void ks_bpf_samples_drain(struct ks_bpf_samples *samples, struct ks_bpf_ring_reader *readers,
			  size_t count, const struct ks_bpf_output *out);

/* These return the time of the first and of the latest sample so far, or 0. */
uint64_t ks_bpf_samples_first_ns(const struct ks_bpf_samples *samples);
uint64_t ks_bpf_samples_time_ns(const struct ks_bpf_samples *samples);

/* Appends a LOST record. @cpu is -1 if it is not known. */
void ks_bpf_output_loss(const struct ks_bpf_output *out, uint64_t count, int32_t cpu,
			uint64_t time_ns);
