/* profile_options.h - the options that the commands which sum samples have in common. */
#pragma once
#include "analysis/profile.h"
#include "analysis/report_options.h"
#include "cli/common.h"

/* Into a struct ks_filter: -c, -d, -S, -C, --pid, --tid, --vm, --vcpu and --time. */
extern const struct ks_option ks_selection_options[];
/* Into a struct ks_report_options: those that `report` and `top` spell alike. */
extern const struct ks_option ks_row_options[];

#define KS_SELECTION_OPTIONS(type, member)                                                         \
	KS_OPT_GROUP(type, member, ks_selection_options, "Which samples")
#define KS_ROW_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_row_options, NULL)
/* Only some commands give it a letter. @member is a struct ks_guest_args. */
#define KS_VMLINUX_OPTION(type, member)                                                            \
	KS_OPT(type, member.symbols.vmlinux, .letter = 'k', .value = "FILE")

/* The value of --percentage, into a bool that is true for "relative". */
KS_MUST_CHECK int ks_parse_percentage(void *relative, const char *value, struct ks_error *err);

/* Reads all of @session. The caller owns the result. */
struct ks_profile *ks_cli_sum_samples(struct ks_session *session, const struct ks_filter *filter,
				      unsigned int details);
