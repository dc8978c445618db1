#include "cli/live.h"
#include "cli/options/exit_options.h"
#include "cli/options/record_options.h"
#include "live/exit_meter.h"

#define MAX_ROWS (1 << 20)
#define ONLY_KERNEL "only guest kernel functions are looked up"

struct stat_live_args {
	struct ks_live_args live;
	struct ks_exit_meter_options meter;
	struct ks_filter filter;
	struct ks_guest_args guest;
	bool all_cpus, no_bpf;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct stat_live_args, meter.exits, ks_exit_options),
	KS_OPT_USE(struct stat_live_args, filter, ks_live_filter_options),
	KS_OPT_USE(struct stat_live_args, all_cpus, ks_meter_options, .pick = "--all-cpus"),
	KS_OPT(struct stat_live_args, meter.max_rows, .name = "max-rows", .value = "N",
	       .help = "the size of the BPF map, which needs a row for each vCPU and kind of exit "
		       "in an interval"),
	KS_OPT_USE(struct stat_live_args, no_bpf, ks_meter_options, .pick = "--no-bpf"),
	KS_OPT_USE(struct stat_live_args, meter.ring_pages, ks_ring_option,
		   .help = "without BPF, the size of each CPU's buffer, in pages or as in 8M"),
	KS_OPT_USE(struct stat_live_args, live, ks_live_options),
	KS_OPT(struct stat_live_args, live.delay_ns, .name = "display", .value = "SECONDS",
	       .unit = KS_UNIT_SECONDS),
	KS_OPT_NO_OPS(ks_side_options, NULL, .help = KS_ONLY_GUESTS_EXIT),
	KS_OPT_NO_OPS(ks_guest_symbol_options, "--guest-code", .help = ONLY_KERNEL),
	KS_OPT_NO_OPS(ks_host_symbol_options, "--symfs", .help = ONLY_KERNEL),
	KS_OPT_USE(struct stat_live_args, guest, ks_guest_options),
	KS_OPT_NO_OPS(ks_perf_options, "--force --proc-map-timeout"),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct stat_live_args *args = parsed;
	struct ks_exit_meter_options meter = args->meter;
	const struct ks_live_command command = { "stat live",
						 &ks_exit_meter,
						 &meter,
						 &args->filter,
						 .all_cpus = args->all_cpus,
						 .no_bpf = args->no_bpf };

	KS_TRY(ks_exits_options_check(&meter.exits, err));
	if (meter.max_rows > MAX_ROWS)
		return ks_fail(err, -EINVAL, "--max-rows takes at most %d", MAX_ROWS);
	KS_TRY(ks_check_symbol_options(&args->guest.symbols, err));
	meter.symbols = args->guest.symbols;
	return ks_cli_live(cli, &args->live, &command, err);
}

const struct ks_command ks_cmd_stat_live = {
	.name = "stat live",
	.summary = "watch every VM's exits, summed in the kernel",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "why every guest of this host exits", "kvmscope stat live" },
		{ "the guest functions and devices behind one VM's exits",
		  "kvmscope stat live --vm web --by guest-sym,cause" },
		{ "ten seconds of each VM's port I/O, for a script",
		  "kvmscope stat live --event ioport --by vm --json -d 10 --iterations 1" },
	},
	.options = options,
	.rules = ks_exit_rules,
	.args_size = sizeof(struct stat_live_args),
	.filter_end = KS_FILTER_IN(struct stat_live_args, filter),
	.run = run,
};
