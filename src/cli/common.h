/* common.h - the options that many commands share, and the first and last step of a report. */
#pragma once
#include "cli/command.h"
#include "machine/session.h"
#include "result/result.h"

/* What `perf kvm` takes before its subcommand. */
struct ks_guest_args {
	struct ks_switch host, guest;
	struct ks_symbol_options symbols;
};

struct ks_input_args {
	const char *path;
	bool force;
};

struct ks_output_args {
	bool json, csv, stdio;
};

extern const struct ks_option ks_guest_options[];
extern const struct ks_option ks_input_options[];
extern const struct ks_option ks_output_options[];
/* --vm, --vcpu and --time, into a struct ks_filter. -p differs from command to command. */
extern const struct ks_option ks_filter_options[];

#define KS_GUEST_OPTIONS(type, member)                                                             \
	KS_OPT_GROUP(type, member, ks_guest_options, "Host, guests and their symbols")
#define KS_INPUT_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_input_options, NULL)
#define KS_OUTPUT_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_output_options, "Output")
#define KS_FILTER_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_filter_options, NULL)

/* As in perf: guests are on, the host is off, and both cannot be off. */
static inline bool ks_wants_host(const struct ks_guest_args *args)
{
	return args->host.on;
}

static inline bool ks_wants_guest(const struct ks_guest_args *args)
{
	return args->guest.on || !args->guest.given || !args->host.on;
}

/* perf.data.guest, perf.data.kvm or perf.data.host. */
const char *ks_default_file(const struct ks_guest_args *args);

/* Fails if a file or folder that the user named is not there. */
KS_MUST_CHECK int ks_check_symbol_options(const struct ks_symbol_options *options,
					  struct ks_error *err);

/* Also resolves a --time in percent, for this recording. @symbols must outlive *out. */
KS_MUST_CHECK int ks_cli_open(struct ks_cli *cli, const char *path,
			      const struct ks_symbol_options *symbols, struct ks_session **out,
			      struct ks_error *err);

/* Prints the notes and @result, and returns the exit status. @session may be NULL. */
KS_MUST_CHECK int ks_cli_finish(struct ks_cli *cli, const struct ks_output_args *output,
				const struct ks_session *session, struct ks_result *result,
				struct ks_error *err);
