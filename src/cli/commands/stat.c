#include "base/file.h"
#include "cli/counting.h"
#include "cli/options/perf_leftovers.h"
#include "cli/options/scope_options.h"
#include "cli/options/values.h"

#define MAX_TIME_NS (365ULL * 24 * 3600 * KS_NS_PER_S)
#define PER_CPUS "--no-aggr --per-core --per-cluster --per-die --per-socket --per-node"
#define TASKS "--pid --tid --vm --uid"
#define CGROUPS "--cgroup --for-each-cgroup"
#define FOR_PROGRAMS "--field-separator --json-output --json --csv"

static int parse_time(void *member, const char *text, struct ks_error *err)
{
	uint64_t *ns = member;

	if (ks_parse_quantity(text, KS_UNIT_MILLISECONDS, ns) && (!*ns || *ns >= KS_NS_PER_MS) &&
	    *ns <= MAX_TIME_NS)
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a time from 1 ms up, such as 1000 or 5s", text);
}

static int parse_separator(void *member, const char *text, struct ks_error *err)
{
	*(const char **)member = strcmp(text, "\\t") ? text : "\t";
	return *text ? 0 : ks_fail(err, -EINVAL, "the separator is empty; try -x,");
}

static int parse_detail(void *member, const char *text KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	++*(unsigned int *)member;
	return 0;
}

struct stat_args {
	struct ks_count_args count;
	bool per[KS_PER_VM + 1];
};

#define PER(what, option_name, ...)                                                                \
	KS_OPT(struct stat_args, per[what], .name = option_name, __VA_ARGS__)

static const struct ks_option counting_options[] = {
	KS_OPT_USE(struct ks_count_args, capture, ks_capture_options, .pick = "--event",
		   .help = "count these, such as instructions or 'kvm:*'"),
	KS_OPT_USE(struct ks_count_args, capture.target, ks_target_options),
	KS_OPT_USE(struct ks_count_args, capture.target, ks_inherit_option),
	KS_OPT_USE(struct ks_count_args, capture, ks_scope_options),
	KS_OPT(struct ks_count_args, each_cgroup, .name = "for-each-cgroup", .value = "PATH,...",
	       .help = "count each event in each of these cgroups, which may be regular "
		       "expressions"),
	KS_OPT_CUSTOM(struct ks_count_args, detail, parse_detail, .name = "detailed", .letter = 'd',
		      .help = "also count cache events; -dd and -ddd add more"),
	KS_OPT(struct ks_count_args, no_events, .name = "null", .letter = 'n',
	       .help = "count nothing, and only measure the elapsed time"),
	KS_OPT(struct ks_count_args, no_scale, .name = "no-scale",
	       .help = "do not scale up a count that shared the PMU"),
	KS_OPT_USE(
		struct ks_count_args, capture.guest, ks_side_options, .pick = "--guest",
		.help = "count in the guests (default); --no-guest has an effect only with --host"),
	KS_OPT_USE(struct ks_count_args, capture.guest, ks_side_options, .pick = "--host",
		   .help = "count in the host too; with --no-guest, only in the host"),

	KS_OPT_HEADING("When"),
	KS_OPT_CUSTOM(struct ks_count_args, interval_ns, parse_time, .name = "interval-print",
		      .letter = 'I', .value = "MS",
		      .help = "print the counts every MS milliseconds"),
	KS_OPT(struct ks_count_args, max_intervals, .name = "interval-count", .value = "N",
	       .help = "stop after N intervals"),
	KS_OPT(struct ks_count_args, log.clears, .name = "interval-clear",
	       .help = "clear the screen before each interval"),
	KS_OPT(struct ks_count_args, summary, .name = "summary",
	       .help = "print the totals after the intervals"),
	KS_OPT_CUSTOM(struct ks_count_args, timeout_ns, parse_time, .name = "timeout",
		      .value = "MS", .help = "stop after this time, and end the command"),
	KS_OPT_USE(struct ks_count_args, capture.delay_ns, ks_delay_option),
	KS_OPT(struct ks_count_args, runs, .name = "repeat", .letter = 'r', .value = "N",
	       .preset = "1",
	       .help = "run the command N times and print the means; 0 repeats forever and prints "
		       "each run"),
	KS_OPT(struct ks_count_args, before, .name = "pre", .value = "COMMAND",
	       .help = "run this shell command before each run"),
	KS_OPT(struct ks_count_args, after, .name = "post", .value = "COMMAND",
	       .help = "run this shell command after each run"),
	KS_OPT(struct ks_count_args, syncs, .name = "sync", .letter = 'S',
	       .help = "write back dirty files before each run"),

	KS_OPT_HEADING("Output"),
	KS_OPT_CUSTOM(
		struct ks_count_args, log.separator, parse_separator, .name = "field-separator",
		.letter = 'x', .value = "TEXT",
		.help = "print as `perf stat -x` does, with this separator, on standard error"),
	KS_OPT(struct ks_count_args, log.no_summary_mark, .name = "no-csv-summary",
	       .help = "with -x and --summary, do not start the rows of totals with 'summary'"),
	KS_OPT(struct ks_count_args, log.as_objects, .name = "json-output", .letter = 'j',
	       .help = "print as `perf stat -j` does, one JSON object a row, on standard error"),
	KS_OPT_USE(struct ks_count_args, log.output, ks_printing_options),
	KS_OPT_USE(struct ks_count_args, log.path, ks_file_options, .pick = "--output",
		   .help = "print the counts into this file"),
	KS_OPT(struct ks_count_args, log.append, .name = "append",
	       .help = "append to the file of -o"),
	KS_OPT(struct ks_count_args, log.fd, .name = "log-fd", .value = "FD",
	       .help = "print the counts to this descriptor"),
	KS_OPT(struct ks_count_args, save, .name = "save", .value = "FILE",
	       .help = "also write the counts for `perf stat report`"),
	{ 0 },
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct stat_args, count, counting_options),
	KS_OPT_HEADING("A row for each"),
	PER(KS_PER_VM, "per-vm", .help = "VM, including those that start later"),
	PER(KS_PER_THREAD, "per-thread", .help = "thread, such as a vCPU's"),
	PER(KS_PER_CPU, "no-aggr", .letter = 'A', .help = "CPU"),
	PER(KS_PER_CORE, "per-core", .help = "core"),
	PER(KS_PER_CLUSTER, "per-cluster", .help = "cluster of cores"),
	PER(KS_PER_DIE, "per-die", .help = "die"),
	PER(KS_PER_SOCKET, "per-socket", .help = "socket"),
	PER(KS_PER_NODE, "per-node", .help = "NUMA node"),
	KS_OPT_NO_OPS(ks_guest_symbol_options,
		      "--guestmount --guestkallsyms --guestmodules --guestvmlinux --guest-code",
		      .help = KS_NAMES_NO_CODE),
	KS_OPT_NO_OPS(ks_host_symbol_options, "--buildid-dir", .help = KS_NAMES_NO_CODE),
	KS_OPT_INCLUDE(ks_stat_leftovers),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--json", .refuses = "--field-separator --json-output" },
	{ "--csv", .refuses = "--field-separator --json-output" },
	{ "--json-output", .refuses = "--field-separator" },
	{ "--output", .refuses = "--log-fd" },
	{ "--cgroup", .refuses = "--for-each-cgroup" },
	{ "--null", .refuses = "--event --detailed --save " CGROUPS },
	{ "--per-vm", .refuses = "--tid --uid --cpu --save " CGROUPS,
	  .hint = "it counts whole VMs, which --vm and -p choose" },
	{ "--per-thread", .refuses = "--cpu " CGROUPS,
	  .hint = "choose threads with -p, -t or --vm" },
	{ "--append", .needs_one_of = "--output --log-fd" },
	{ "--interval-count", .needs_one_of = "--interval-print" },
	{ "--interval-clear", .needs_one_of = "--interval-print" },
	{ "--summary", .needs_one_of = "--interval-print" },
	{ "--no-csv-summary", .needs_one_of = "--summary" },
	{ 0 },
};

static int choose_rows(const struct ks_cli *cli, const bool *wanted, enum ks_aggregation *per,
		       struct ks_error *err)
{
	for (enum ks_aggregation each = KS_PER_CPU; each <= KS_PER_VM; each++) {
		if (wanted[each] && *per)
			return ks_fail(err, -EINVAL,
				       "the counts can be split by %s or by %s, but not by both",
				       ks_aggregation_name(*per), ks_aggregation_name(each));
		*per = wanted[each] ? each : *per;
	}
	if (ks_option_is_given(cli->options, PER_CPUS) &&
	    (ks_option_is_given(cli->options, TASKS) ||
	     (cli->operands.len && !ks_option_is_given(cli->options, "--all-cpus --cpu " CGROUPS))))
		return ks_fail(
			err, -EINVAL,
			"a task's counts cannot be split by %s; count on CPUs, with -a, -C or -G",
			ks_aggregation_name(*per));
	return 0;
}

static int check(const struct ks_cli *cli, const struct ks_count_args *args, struct ks_error *err)
{
	if (!cli->operands.len && !args->per &&
	    !ks_option_is_given(cli->options,
				"--all-cpus --cpu --event --interval-print --timeout " TASKS
				" " CGROUPS))
		return ks_fail(
			err, -EINVAL,
			"name a command or a target to count; for exits by reason, use `stat "
			"live`, `stat record` or `stat report`");
	if (args->runs != 1 && !cli->operands.len && !args->timeout_ns)
		return ks_fail(err, -EINVAL, "--repeat needs a command to repeat");
	if (args->runs != 1 && (args->interval_ns || args->save || args->per >= KS_PER_THREAD))
		return ks_fail(err, -EINVAL, "%s works only with a single run; leave out --repeat",
			       args->interval_ns ? "-I"
			       : args->save	 ? "--save"
						 : "a row for each thread or VM");
	if (args->log.fd.len > 1 || (args->log.fd.len && args->log.fd.items[0] < 0))
		return ks_fail(err, -EINVAL, "--log-fd takes one descriptor, such as 3");
	if (args->save && ks_path_is_stdout(args->save))
		return ks_fail(err, -EINVAL,
			       "the counts are printed on standard output, so --save needs a file");
	if (ks_option_is_given(cli->options, FOR_PROGRAMS))
		ks_options_ignore(cli->options, "--interval-clear", "output for programs");
	return 0;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct stat_args *given = parsed;
	struct ks_count_args args = given->count;

	KS_TRY(choose_rows(cli, given->per, &args.per, err));
	KS_TRY(check(cli, &args, err));
	return ks_cli_count(cli, &args, err);
}

const struct ks_command ks_cmd_stat = {
	.name = "stat",
	.summary = "count events, in guests unless told otherwise",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "what the guests execute in five seconds",
		  "kvmscope stat -a -e cycles,instructions sleep 5" },
		{ "each of KVM's events in one VM, until Ctrl-C",
		  "kvmscope stat --vm web -e 'kvm:*'" },
		{ "each VM's exits, once a second, for a script",
		  "kvmscope stat --per-vm -e kvm:kvm_exit -I 1000 -x, -o exits.csv" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct stat_args),
	.run = run,
};
