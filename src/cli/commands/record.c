#include "base/text.h"
#include "cli/recording.h"

struct record_args {
	struct ks_record_args record;
	uint64_t frequency_hz, period;
	bool call_chains;
};

static int parse_frequency(void *member, const char *text, struct ks_error *err)
{
	uint64_t *hz = member;

	*hz = UINT64_MAX;
	if (!strcmp(text, "max") || (ks_parse_u64(text, 10, hz) && *hz))
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a number of samples a second, or max", text);
}

static const struct ks_option options[] = {
	KS_RECORD_OPTIONS(struct record_args, record),
	KS_OPT_CUSTOM(struct record_args, frequency_hz, parse_frequency, .name = "freq",
		      .letter = 'F', .value = "HZ",
		      .help = "samples a second on each CPU (default: 4000)"),
	KS_OPT(struct record_args, period, .name = "count", .letter = 'c', .value = "N",
	       .help = "take a sample every N events instead"),
	KS_OPT(struct record_args, call_chains, .letter = 'g', .help = "record call stacks"),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct record_args *args = parsed;
	struct ks_record_plan plan = {
		.frequency_hz = args->frequency_hz,
		.period = args->period,
		.call_chains = args->call_chains,
		.needs_vm = !ks_wants_host(&args->record.guest),
	};

	if (args->frequency_hz && args->period)
		return ks_fail(err, -EINVAL, "choose one of -F and -c");
	return ks_cli_record(cli, &args->record, &plan, err);
}

static const char *const examples[] = {
	"sample every guest for ten seconds",
	"kvmscope --guestmount /mnt/guests record -a sleep 10",
	"one VM, and the host's work for it, until Ctrl-C",
	"kvmscope --host --guest --guestkallsyms db.kallsyms record -p 4321",
	NULL,
};

const struct ks_command ks_cmd_record = {
	.name = "record",
	.summary = "sample what guests and host run, into a file",
	.topic = KS_TOPIC_PROFILE,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct record_args),
	.run = run,
};
