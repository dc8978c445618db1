/* record_options.h - the options of the commands that open perf events. */
#pragma once
#include "capture/events/event_scope.h"
#include "capture/record/settings.h"
#include "cli/options/series_options.h"
#include "cli/results.h"

struct ks_record_args {
	struct ks_guest_args guest;
	struct ks_target_spec target;
	struct ks_strings events;
	struct ks_event_scope scope;
	size_t ring_pages;
	bool no_bpf;
	uint64_t delay_ns, priority;
	bool per_thread, dry_run;

	uint64_t frequency_hz, period;
	bool strict_frequency, call_chains, only_user_frames, only_kernel_frames;
	uint32_t dump_bytes;

	struct ks_record_content content;
	struct ks_switch switch_events;
	struct ks_aux_options aux;
	const char *output;
	int compression_level;
	uint64_t max_bytes;
	struct ks_series_args series;
};

/*
 * Takes "fp", "dwarf" or "dwarf,SIZE" off the front of *@words, and sets @args to record stacks in
 * that way. If they begin with none of those, nothing changes.
 */
KS_MUST_CHECK int ks_take_stack_method(const char **words, struct ks_record_args *args,
				       struct ks_error *err);

/* --no-bpf, into a bool, for the commands that record KVM's events of their own accord. */
extern const struct ks_option ks_event_source_option[];

/* -m, into a size_t. */
extern const struct ks_option ks_ring_option[];

/* These fill a struct ks_target_spec. Here -p and --vm choose what is measured, and filter nothing.
 */
extern const struct ks_option ks_target_options[]; /* -a, --vm, -p, -t, -u and -C */
extern const struct ks_option ks_inherit_option[]; /* -i */

/* These fill a struct ks_record_args. */
extern const struct ks_option ks_capture_options[];  /* the target, -e, -m, sides and symbols */
extern const struct ks_option ks_record_options[];   /* those, and the file and its content */
extern const struct ks_option ks_sampling_options[]; /* -F, -c, -g and --call-graph */
