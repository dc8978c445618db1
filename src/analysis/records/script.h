/* script.h - turns a session's events into lines of text, as they come. */
#pragma once
#include "analysis/records/script_fields.h"
#include "machine/model/filter.h"
#include "machine/session.h"

struct ks_script_options {
	struct ks_script_fields fields;
	bool host, guest; /* whose samples to show */
	bool nanoseconds, hide_call_graph;
	bool relative_time, delta_time; /* since the first line; since the previous line */
	uint64_t max_stack;		/* 0: no limit */
	bool show_mmaps, show_tasks, show_switches, show_lost, show_bpf;
};

struct ks_script;

/* The arguments must outlive the script. */
struct ks_script *ks_script_new(struct ks_session *session, const struct ks_filter *filter,
				const struct ks_script_options *options);
void ks_script_free(struct ks_script *script);
KS_DEFINE_AUTO(ks_script)

/* Call this for every event of the session. It appends the lines that are ready to @out. */
void ks_script_add(struct ks_script *script, const struct ks_event *ev, struct ks_buf *out);

/* After the last event, appends the oldest event still held. Returns false if none is left. */
bool ks_script_drain(struct ks_script *script, struct ks_buf *out);
