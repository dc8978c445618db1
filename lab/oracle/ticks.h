/*
 * ticks.h - tries the other way to a user stack on Intel, which is to sample at the guest's tick.
 * It writes the file "tick-verdicts" in the form of "user-verdicts", and the time that each BPF
 * program took to "bpf-times".
 */
#pragma once
#include "guest/unwind/unwind.h"
#include "oracle.h"

/* Tells of each exit, in order. */
void ticks_note_exit(const struct oracle_exit *exit);

/* Unwinds the ticks up to the latest exit that was noted. The first call starts capturing. */
void ticks_unwind(struct ks_unwinder *unwinder, const struct ks_guest_kernel *kernel,
		  struct ks_guest_spaces *spaces);
