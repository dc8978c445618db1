#include "cli/options/profile_options.h"

static int parse_percentage(void *relative, const char *value, struct ks_error *err)
{
	*(bool *)relative = !strcmp(value, "relative");
	if (*(bool *)relative || !strcmp(value, "absolute"))
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is neither relative nor absolute", value);
}

const struct ks_option ks_row_options[] = {
	KS_OPT(struct ks_report_options, sort, .name = "sort", .is_words = true, .letter = 's',
	       .value = "KEY,...",
	       .help = "one row for each vm, mode, sym, dso, comm, pid, tid, vcpu, cpu, "
		       "guest-comm, "
		       "guest-pid or guest-cgroup"),
	KS_OPT(struct ks_report_options, show_samples, .name = "show-nr-samples", .letter = 'n',
	       .help = "show each row's number of samples"),
	KS_OPT(struct ks_report_options, show_period, .name = "show-total-period",
	       .help = "show each row's event count"),
	KS_OPT(struct ks_report_options, show_modes, .name = "show-cpu-utilization",
	       .help = "split each row into kernel and user, of host and guest"),
	KS_OPT(struct ks_report_options, show_modes, .name = "showcpuutilization"),
	KS_OPT(struct ks_report_options, no_children, .name = "no-children",
	       .help = "leave callees' samples out of a function's row"),
	KS_OPT(struct ks_report_options, max_stack, .name = "max-stack", .value = "N",
	       .help = "use only the innermost N frames of each stack"),
	KS_OPT(struct ks_report_options, percent_limit, .name = "percent-limit", .value = "PERCENT",
	       .help = "leave out rows below this percentage"),
	KS_OPT_CUSTOM(struct ks_report_options, relative, parse_percentage, .name = "percentage",
		      .is_words = true, .value = "HOW",
		      .help = "absolute: of all samples; relative: of those that --comms, --dsos "
			      "and --symbols keep"),
	KS_OPT_REFUSED("hierarchy", 'H', "the terminal interface goes from VMs to vCPUs to rows"),
	KS_OPT_REFUSED("group", 0, "each event has a table of its own"),
	KS_OPT_REFUSED("inline", 0, "DWARF is not read"),
	KS_OPT_NO_OPS(ks_perf_options, "--no-inline --no-group"),
	{ 0 },
};

const struct ks_option ks_column_options[] = {
	KS_OPT(struct ks_report_options, fields, .name = "fields", .is_words = true, .letter = 'F',
	       .value = "KEY,...", .help = "the columns: sort keys, overhead, sample or period"),
	KS_OPT(struct ks_report_options, separator, .name = "field-separator", .letter = 't',
	       .value = "TEXT", .help = "put this between columns, in place of padding"),
	{ 0 },
};

const struct ks_option ks_header_options[] = {
	KS_OPT(struct ks_header_args, show, .name = "header",
	       .help = "first show where and how it was recorded"),
	KS_OPT(struct ks_header_args, only, .name = "header-only",
	       .help = "show only the header, and no rows"),
	{ 0 },
};

const struct ks_option ks_dump_option[] = {
	KS_OPT_SCALAR(bool, .name = "dump-raw-trace", .letter = 'D',
		      .help = "only print every record, with its bytes"),
	{ 0 },
};

const struct ks_option ks_vmlinux_letter[] = {
	KS_OPT_USE(struct ks_guest_args, symbols, ks_host_symbol_options, .pick = "--vmlinux",
		   .letter = 'k', .letter_only = true),
	{ 0 },
};

struct ks_profile *ks_cli_sum_samples(struct ks_session *session, const struct ks_filter *filter,
				      unsigned int details)
{
	struct ks_profile *profile = ks_profile_new(session, filter, details);

	ks_session_observe(session, ks_profile_observer(profile));
	ks_session_run(session);
	return profile;
}
