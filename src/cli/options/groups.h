/* groups.h - the options that commands of all kinds share, in one table for each meaning. */
#pragma once
#include "cli/options/options.h"
#include "machine/session.h"

/* What `perf kvm` takes before its subcommand. */
struct ks_guest_args {
	struct ks_switch host, guest;
	struct ks_symbol_options symbols;
};

/* The recording that a command reads. Without a @path, --host and --guest choose the file. */
struct ks_input_args {
	const char *path;
	struct ks_guest_args guest;
};

struct ks_output_args {
	bool json, csv, stdio;
};

/* These fill a struct ks_symbol_options. */
extern const struct ks_option ks_guest_symbol_options[], ks_host_symbol_options[];

/* These fill a struct ks_guest_args. */
extern const struct ks_option ks_side_options[];	   /* --guest and --host */
extern const struct ks_option ks_guest_options[];	   /* the sides and all symbol options */
extern const struct ks_option ks_recorded_guest_options[]; /* the same, for a recording */
extern const struct ks_option ks_default_file_options[];   /* sides that only choose the file */

/* All of ks_guest_options as no-ops, so that one set of options serves every reading command. */
extern const struct ks_option ks_unused_guest_options[];
#define KS_NAMES_NO_CODE "this command does not look up symbols"
#define KS_ONLY_GUESTS_EXIT "exits always belong to guests"

/* -i and -o. Pick one of them, into a const char *. */
extern const struct ks_option ks_file_options[];
/* -i with the other spellings of `perf kvm`, into a struct ks_input_args. */
extern const struct ks_option ks_input_options[];

/* These fill a struct ks_output_args. The second is for a command with no terminal interface. */
extern const struct ks_option ks_output_options[], ks_printing_options[];

/* These fill a struct ks_filter. */
extern const struct ks_option ks_vm_filter_options[];	  /* -p, --vm, --vcpu and --time */
extern const struct ks_option ks_sample_filter_options[]; /* by thread, CPU, command or code */
extern const struct ks_option ks_selection_options[];	  /* both, as `perf report` has them */

/* For rules: the options that choose samples. */
#define KS_SELECTING                                                                               \
	"--vm --vcpu --time --pid --tid --cpu --guest-pid --guest-comm --comms "                   \
	"--dsos --symbols --hide-unresolved"

/* The options of perf that no command has a use for. Pick them with KS_OPT_NO_OPS(). */
extern const struct ks_option ks_perf_options[];

/* As in perf: guests are on, the host is off, and both cannot be off. */
static inline bool ks_wants_host(const struct ks_guest_args *args)
{
	return args->host.on;
}

static inline bool ks_wants_guest(const struct ks_guest_args *args)
{
	return args->guest.on || !args->guest.given || !args->host.on;
}

/* Whether --host or --guest was given. If not, some commands take the host's samples too. */
static inline bool ks_chose_side(const struct ks_guest_args *args)
{
	return args->host.given || args->guest.given;
}

/* perf.data.guest, perf.data.kvm or perf.data.host. */
const char *ks_default_file(const struct ks_guest_args *args);

static inline const char *ks_input_path(const struct ks_input_args *input)
{
	return input->path ?: ks_default_file(&input->guest);
}

/* Fails if a file or folder that the user named is not there. */
KS_MUST_CHECK int ks_check_symbol_options(const struct ks_symbol_options *options,
					  struct ks_error *err);
