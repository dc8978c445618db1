/* record_options.h - the options of the commands that open perf events. */
#pragma once
#include "capture/record/settings.h"
#include "cli/common.h"

struct ks_record_args {
	struct ks_guest_args guest;
	struct ks_target_spec target;
	struct ks_strings events;
	size_t ring_pages;

	uint64_t frequency_hz, period;
	bool call_chains;

	struct ks_record_content content;
	const char *output;
	int compression_level;
	uint64_t max_bytes;
};

/* Parses -m into a size_t. */
int ks_parse_ring_pages(void *member, const char *text, struct ks_error *err);

/* Parses -F into a uint64_t. */
int ks_parse_frequency(void *member, const char *text, struct ks_error *err);

/* -a, -p, -t, -C and --vm, into a struct ks_target_spec. */
extern const struct ks_option ks_target_options[];

/* These fill a struct ks_record_args. First: the target, -e, -m, and --host with its kin. */
extern const struct ks_option ks_capture_options[];
/* Those, and what concerns a file. */
extern const struct ks_option ks_record_options[];
/* -F, -c, -g and --call-graph. */
extern const struct ks_option ks_sampling_options[];

#define KS_TARGET_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_target_options, NULL)
#define KS_CAPTURE_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_capture_options, NULL)
#define KS_RECORD_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_record_options, NULL)
#define KS_SAMPLING_OPTIONS(type, member)                                                          \
	KS_OPT_GROUP(type, member, ks_sampling_options, "Sampling")
