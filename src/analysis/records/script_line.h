/* script_line.h - formats one event as `perf script` does. */
#pragma once
#include "machine/names/names.h"
#include "tracepoint/print_format.h"

/* An event and its task, as they were when the event was read. */
struct ks_script_event {
	uint64_t time_ns, period, addr;
	uint16_t misc;
	int32_t pid, tid, cpu, vcpu, guest_pid;
	const char *comm, *guest_comm;
	const struct ks_machine *vm; /* whose guest or VMM ran; or NULL */
	const char *vm_label;
	bool in_guest;

	/* A sample has the next three members, and any other record has @description. */
	const struct ks_frame *frames;
	size_t depth;
	struct ks_span raw;
	const char *description;
};

/* How the events of one attr are shown. */
struct ks_script_style {
	unsigned int fields; /* enum ks_script_field */
	const char *event;
	size_t event_width;
	bool stacked, nanoseconds;	     /* stacked: a line for each frame */
	const struct ks_print_format *trace; /* may be NULL */
};

/* Appends whole lines that are safe for a terminal. */
void ks_script_line(struct ks_buf *out, struct ks_machines *machines,
		    const struct ks_script_style *style, const struct ks_script_event *event);
