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
};

struct ks_output_args {
	bool json, csv, stdio;
};

/* These fill a struct ks_guest_args. The first is for the commands that watch the host. */
extern const struct ks_option ks_guest_options[];
extern const struct ks_option ks_recorded_guest_options[];
/* --host and --guest, where they only choose the file. */
extern const struct ks_option ks_default_file_options[];
/* What `perf kvm` takes before any subcommand, as no-ops. Put the ones that work ahead of it. */
extern const struct ks_option ks_unused_perf_options[];
/* Likewise all of ks_guest_options, so that one set of options serves for a whole recording. */
extern const struct ks_option ks_unused_guest_options[];

extern const struct ks_option ks_input_options[];
extern const struct ks_option ks_output_options[];
/* The same for a command that has no terminal interface. */
extern const struct ks_option ks_printing_options[];
/* --vm, --vcpu and --time, into a struct ks_filter. -p differs from command to command. */
extern const struct ks_option ks_filter_options[];

/* clang-format off */
#define KS_GENERAL_OPTIONS(type, member, table, heading) \
	{ .kind = KS_OPTION_GROUP, .offset = offsetof(type, member), .group = table, \
	  .help = heading, .goes_with_all = true }
#define KS_UNUSED_GUEST_OPTIONS { .kind = KS_OPTION_GROUP, .group = ks_unused_guest_options }
/* clang-format on */

#define KS_SYMBOLS_HEADING "Host and guests; and their symbols, wherever code is named"
#define KS_GUEST_OPTIONS(type, member)                                                             \
	KS_GENERAL_OPTIONS(type, member, ks_guest_options, KS_SYMBOLS_HEADING)
#define KS_RECORDED_GUEST_OPTIONS(type, member)                                                    \
	KS_GENERAL_OPTIONS(type, member, ks_recorded_guest_options, KS_SYMBOLS_HEADING)
#define KS_DEFAULT_FILE_OPTIONS(type, member)                                                      \
	KS_GENERAL_OPTIONS(type, member, ks_default_file_options, NULL)
#define KS_INPUT_OPTIONS(type, member) KS_GENERAL_OPTIONS(type, member, ks_input_options, NULL)
#define KS_FORCE_OPTION KS_OPT_NO_OP("force", 'f', NULL, "the owner of a file is never checked")
#define KS_STDIO_NO_OP KS_OPT_NO_OP("stdio", 0, NULL, "the result is always printed")
#define KS_TUI_NO_OP KS_OPT_NO_OP("tui", 0, NULL, "on a terminal, that is the default")
#define KS_MAP_TIMEOUT_NO_OP                                                                       \
	KS_OPT_NO_OP("proc-map-timeout", 0, "MS", "every process's maps are read to their end")
#define KS_PRINTING_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_printing_options, "Output")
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
int ks_cli_finish(struct ks_cli *cli, const struct ks_output_args *output,
		  const struct ks_session *session, struct ks_result *result);
