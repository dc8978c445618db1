#include "cli/recording.h"

struct record_args {
	struct ks_record_args record;
};

static const struct ks_option options[] = {
	KS_RECORD_OPTIONS(struct record_args, record),
	KS_SAMPLING_OPTIONS(struct record_args, record),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct record_args *args = parsed;
	struct ks_record_plan plan = {
		.needs_vm = !ks_wants_host(&args->record.guest),
	};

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
