/* trigger_chunks.h - the chunk that says what a flight recorder's dump was written for. */
#pragma once
#include "perfdata/chunks/chunk.h"

/* A dump holds no more than this many, and a reader ignores the rest. */
#define KS_MAX_TRIGGERS 1024

enum ks_trigger_kind { KS_TRIGGER_STALL, KS_TRIGGER_STEAL, KS_TRIGGER_SIGNAL, KS_TRIGGER_KINDS };

/* A signal has no VM and no vCPU, so their ids are -1. It ends when it starts. */
struct ks_trigger {
	uint8_t kind;	 /* an enum ks_trigger_kind */
	bool has_fired;	 /* it caused the dump; the others only fall into it */
	bool is_ongoing; /* a stall that outlasted the dump */
	int32_t vm_pid, tid, vcpu;
	uint64_t start_ns, end_ns;
	uint64_t lost_ns; /* the part of that span in which the vCPU was stalled, or had steal */
	const char *vm;
};
KS_DEFINE_CHUNK(ks_trigger, KS_CHUNK_TRIGGER)

static inline const char *ks_trigger_name(const struct ks_trigger *trigger)
{
	static const char *const names[KS_TRIGGER_KINDS] = { "stall", "steal", "signal" };

	return names[trigger->kind];
}
