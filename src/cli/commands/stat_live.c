#include "cli/live.h"
#include "cli/options/exit_options.h"
#include "cli/options/record_options.h"
#include "live/exit_meter.h"

#define MAX_ROWS (1 << 20)

struct stat_live_args {
	struct ks_live_args live;
	struct ks_exit_meter_options meter;
	struct ks_filter filter;
	struct ks_guest_args guest;
	bool all_cpus, no_bpf;
};

static const struct ks_option options[] = {
	KS_EXIT_OPTIONS(struct stat_live_args, meter.exits),
	KS_OPT(struct stat_live_args, filter.pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "only the VMs of these VMMs"),
	KS_OPT(struct stat_live_args, filter.vms, .name = "vm", .value = "NAME,...",
	       .help = "only these VMs; with -a, also those of the name that start later"),
	KS_OPT(struct stat_live_args, filter.vcpus, .name = "vcpu", .value = "N,...",
	       .help = "only these vCPUs"),
	KS_OPT(struct stat_live_args, all_cpus, .name = "all-cpus", .letter = 'a',
	       .help = "the whole host; the default, also with a command"),
	KS_OPT(struct stat_live_args, meter.max_rows, .name = "max-rows", .value = "N",
	       .help = "room in the BPF map: a row for each vCPU and key of one interval"),
	KS_OPT(struct stat_live_args, no_bpf, .name = "no-bpf",
	       .help = "read every event through perf_event, in place of summing in the kernel"),
	KS_OPT_CUSTOM(struct stat_live_args, meter.ring_pages, ks_parse_ring_pages,
		      .name = "mmap-pages", .letter = 'm', .value = "PAGES",
		      .help = "without BPF, each CPU's buffer; also as a size: 8M"),
	KS_LIVE_OPTIONS(struct stat_live_args, live),
	KS_OPT(struct stat_live_args, live.delay_ns, .name = "display", .value = "SECONDS",
	       .unit = KS_UNIT_SECONDS),
	KS_OPT_NO_OP("guest", 0, NULL, "exits are always the guests'"),
	KS_OPT_NO_OP("host", 0, NULL, "exits are always the guests'"),
	KS_OPT_NO_OP("guest-code", 0, NULL, "only a guest's kernel is named"),
	KS_OPT_NO_OP("symfs", 0, "DIR", "only a guest's kernel is named"),
	KS_GUEST_OPTIONS(struct stat_live_args, guest),
	KS_FORCE_OPTION,
	KS_MAP_TIMEOUT_NO_OP,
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

static const char *const examples[] = {
	"why every guest of this host exits",
	"kvmscope stat live",
	"the guest functions and devices behind one VM's exits",
	"kvmscope stat live --vm web --by guest-sym,cause",
	"ten seconds of each VM's port I/O, for a script",
	"kvmscope stat live --event ioport --by vm --json -d 10 --iterations 1",
	NULL,
};

const struct ks_command ks_cmd_stat_live = {
	.name = "stat live",
	.summary = "watch every VM's exits, summed in the kernel",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = examples,
	.options = options,
	.rules = ks_exit_rules,
	.args_size = sizeof(struct stat_live_args),
	.filter_end = KS_FILTER_IN(struct stat_live_args, filter),
	.run = run,
};
