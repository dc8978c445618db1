#include "cli/live.h"
#include "live/io_meter.h"

struct io_live_args {
	struct ks_live_args live;
	struct ks_filter filter;
	struct ks_symbol_options symbols;
	bool all_cpus, no_bpf;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct io_live_args, all_cpus, ks_meter_options, .pick = "--all-cpus"),
	KS_OPT_USE(struct io_live_args, filter, ks_vm_filter_options, .pick = "--pid"),
	KS_OPT_USE(struct io_live_args, filter, ks_vm_filter_options, .pick = "--vm",
		   .help = "only these VMs; with -a, also VMs of that name that start later"),
	KS_OPT_USE(struct io_live_args, symbols, ks_guest_symbol_options,
		   .pick = "--no-guest-memory --guest-btf"),
	KS_OPT_USE(struct io_live_args, no_bpf, ks_meter_options, .pick = "--no-bpf"),
	KS_OPT_USE(struct io_live_args, live, ks_live_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct io_live_args *args = parsed;
	const struct ks_live_command command = { "io live",
						 &ks_io_meter,
						 &args->symbols,
						 &args->filter,
						 .all_cpus = args->all_cpus,
						 .no_bpf = args->no_bpf };

	KS_TRY(ks_check_symbol_options(&args->symbols, err));
	return ks_cli_live(cli, &args->live, &command, err);
}

const struct ks_command ks_cmd_io_live = {
	.name = "io live",
	.summary = "watch each guest's disks and network interfaces",
	.topic = KS_TOPIC_IO,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "watch every device of this host's guests", "kvmscope io live" },
		{ "one VM for ten seconds, and then its totals",
		  "kvmscope io live --vm web -d 10 -- sleep 10" },
	},
	.options = options,
	.args_size = sizeof(struct io_live_args),
	.filter_end = KS_FILTER_IN(struct io_live_args, filter),
	.run = run,
};
