#include "capture/doctor/doctor.h"
#include "cli/common.h"

struct doctor_args {
	struct ks_output_args output;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct doctor_args, output, ks_printing_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err KS_UNUSED)
{
	const struct doctor_args *args = parsed;
	bool usable;
	KS_AUTO(ks_result) result = ks_doctor_examine(&usable);

	ks_cli_finish(cli, &args->output, NULL, result);
	return usable ? KS_EXIT_OK : KS_EXIT_FAILED;
}

static const char *const examples[] = {
	"find out why a result is empty, or a command is refused",
	"kvmscope doctor",
	NULL,
};

const struct ks_command ks_cmd_doctor = {
	.name = "doctor",
	.summary = "check what this host can do, and say how to mend the rest",
	.topic = KS_TOPIC_OTHER,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct doctor_args),
	.run = run,
};
