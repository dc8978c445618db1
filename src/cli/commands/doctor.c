#include "capture/doctor/doctor.h"
#include "cli/results.h"

static int run(struct ks_cli *cli, const void *output, struct ks_error *err KS_UNUSED)
{
	bool usable;

	ks_cli_print(cli, output, NULL, ks_doctor_examine(&usable));
	return usable ? KS_EXIT_OK : KS_EXIT_FAILED;
}

const struct ks_command ks_cmd_doctor = {
	.name = "doctor",
	.summary = "check what this host can do, and say how to fix what it cannot",
	.topic = KS_TOPIC_OTHER,
	.examples = {
		{ "find out why a result is empty, or a command is refused", "kvmscope doctor" },
	},
	.options = ks_printing_options,
	.args_size = sizeof(struct ks_output_args),
	.run = run,
};
