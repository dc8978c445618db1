/* profile_options.h - the options that the commands which sum samples have in common. */
#pragma once
#include "analysis/profile/profile.h"
#include "analysis/report/report_options.h"
#include "cli/common.h"

/* Into a struct ks_filter: -c, -d, -S, -C, --pid, --tid, --vm, --vcpu and --time. */
extern const struct ks_option ks_selection_options[];
/* The same without --comms and --cpu, whose letters perf gives to others in places. */
extern const struct ks_option ks_other_selection_options[];
/* Into a struct ks_report_options: those that `report` and `top` spell alike. */
extern const struct ks_option ks_row_options[];

/* For rules: the options that choose samples. */
#define KS_SELECTING                                                                               \
	"--vm --vcpu --time --pid --tid --cpu --comms --dsos --symbols --hide-unresolved"

#define KS_SELECTION_OPTIONS(type, member)                                                         \
	KS_OPT_GROUP(type, member, ks_selection_options, "Which samples")
#define KS_COMMS_OPTION(type, member, short_name)                                                  \
	KS_OPT(type, member, .name = "comms", .letter = (short_name), .value = "NAME,...",         \
	       .help = "only these commands, of the host or in a guest")
#define KS_CPU_OPTION(type, member, short_name)                                                    \
	KS_OPT(type, member, .name = "cpu", .letter = (short_name), .value = "N,...",              \
	       .help = "only these CPUs of the host")
#define KS_ROW_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_row_options, NULL)
/* Only some commands give it a letter. @member is a struct ks_guest_args. */
#define KS_VMLINUX_OPTION(type, member)                                                            \
	KS_OPT(type, member.symbols.vmlinux, .letter = 'k', .value = "FILE", .is_input = true)

/* The value of --percentage, into a bool that is true for "relative". */
KS_MUST_CHECK int ks_parse_percentage(void *relative, const char *value, struct ks_error *err);

/* For `script` and `diff`, which take the host as well unless a side was chosen. */
static inline void ks_choose_sides_or_both(const struct ks_guest_args *args, bool *host,
					   bool *guest)
{
	*host = ks_wants_host(args) || (!args->host.given && !args->guest.given);
	*guest = ks_wants_guest(args);
}

/* Graphs that nothing would show are not built. JSON has them only on request. */
static inline void ks_cli_spare_graphs(const struct ks_output_args *output,
				       struct ks_report_options *report)
{
	report->graph.off |= output->csv || (output->json && !report->graph.given);
}

/* Reads all of @session. The caller owns the result. */
struct ks_profile *ks_cli_sum_samples(struct ks_session *session, const struct ks_filter *filter,
				      unsigned int details);
