/*
 * bpf_rings.h - a ring on each recorded CPU for what a BPF program outputs, stamped by the clock of
 * the recorder's own events. Rings of their own keep those bytes out of the recording, and their
 * losses out of its count.
 */
#pragma once
#include "capture/record/late_cpus.h"
#include "capture/record/recorder.h"

struct ks_bpf_ring {
	struct ks_attrs attrs;
	struct ks_counters output; /* ks_counters_drain() empties it */
	uint32_t arrivals;	   /* how often the CPU had come online when @output was opened */
};

/* Set the first four members and leave the rest zeroes. */
struct ks_bpf_rings {
	struct ks_recorder *recorder;
	int map_fd; /* of the program's perf event array */
	uint64_t sample_type;
	size_t ring_bytes;    /* opening may lower it */
	struct ks_map by_cpu; /* of struct ks_bpf_ring */
};

KS_MUST_CHECK int ks_bpf_rings_open(struct ks_bpf_rings *rings, struct ks_error *err);
void ks_bpf_rings_fini(struct ks_bpf_rings *rings);

/*
 * The events of a CPU end when it goes offline, and the recorder opens others when it is back.
 * This gives a new ring to the next such CPU, and returns false if there is none. It sets
 * @err->code either way.
 */
bool ks_bpf_rings_next_arrival(struct ks_bpf_rings *rings, struct ks_late_cpu *out,
			       struct ks_error *err);
