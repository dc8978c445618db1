#include "capture/doctor/doctor.h"
#include "cli/common.h"

static int run(struct ks_cli *cli, const void *output, struct ks_error *err KS_UNUSED)
{
	bool usable;
	KS_AUTO(ks_result) result = ks_doctor_examine(&usable);

	ks_cli_finish(cli, output, NULL, result);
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
	.options = ks_printing_options,
	.args_size = sizeof(struct ks_output_args),
	.run = run,
};
