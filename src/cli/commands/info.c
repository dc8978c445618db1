#include "analysis/records/info.h"
#include "cli/reading.h"

struct info_args {
	struct ks_input_args input;
	struct ks_output_args output;
	bool header;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct info_args, input, ks_input_options),
	KS_OPT(struct info_args, header, .name = "header",
	       .help = "list every feature in the file's header, as --json always does"),
	KS_OPT_USE(struct info_args, output, ks_printing_options),
	KS_OPT_USE(struct info_args, input.guest, ks_default_file_options),
	KS_OPT_INCLUDE(ks_unused_guest_options),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--csv", .ignores = "--header" },
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct info_args *args = parsed;
	struct ks_input_args input = args->input;
	KS_AUTO(ks_session) session = NULL;

	if (cli->operands.len + !!args->input.path > 1)
		return ks_fail(err, -EINVAL, "name one recording");
	input.path = input.path ?: cli->operands.items[0];
	KS_TRY(ks_cli_read(cli, &input, &session, err));
	return ks_cli_print(cli, &args->output, session, ks_info_result(session, args->header));
}

const struct ks_command ks_cmd_info = {
	.name = "info",
	.summary = "show what a recording holds",
	.topic = KS_TOPIC_OTHER,
	.operands = "[FILE]",
	.examples = {
		{ "where a recording was made, its events, and whether it is whole",
		  "kvmscope info -i perf.data" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct info_args),
	.run = run,
};
