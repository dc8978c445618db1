#include "capture/guests/task_table.h"
#include "cli/results.h"

struct ps_args {
	struct ks_filter filter;
	struct ks_output_args output;
	struct ks_symbol_options symbols;
	const char *image, *states;
	bool stacks;
};

static int parse_states(void *member, const char *text, struct ks_error *err)
{
	*(const char **)member = text;
	if (strpbrk(text, KS_TASK_STATES) && !text[strspn(text, KS_TASK_STATES ", ")])
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a list of states; choose from the letters %s",
		       text, KS_TASK_STATES);
}

static const struct ks_option options[] = {
	KS_OPT_USE(struct ps_args, filter, ks_vm_filter_options, .pick = "--vm --pid"),
	KS_OPT(struct ps_args, image, .name = "ram", .value = "FILE", .is_input = true,
	       .help = "read a raw image of a guest's RAM instead, such as a snapshot"),
	KS_OPT(struct ps_args, stacks, .name = "stacks",
	       .help = "show where each task waits, in the kernel and in its program"),
	KS_OPT_CUSTOM(struct ps_args, states, parse_states, .name = "state", .value = "LETTER,...",
		      .help = "only tasks in these states, such as D or R,D"),
	KS_OPT_USE(struct ps_args, filter, ks_sample_filter_options,
		   .pick = "--guest-pid --guest-comm"),
	KS_OPT_USE(struct ps_args, symbols, ks_guest_symbol_options, .pick = "--guest-btf"),
	KS_OPT_USE(struct ps_args, output, ks_printing_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct ps_args *args = parsed;
	KS_AUTO(ks_btf_file) btf = NULL;
	struct ks_task_table_options wanted = { &args->filter, args->states, args->stacks,
						.joins_frames = args->output.csv };
	struct ks_result *result;

	if (args->image && ks_filter_selects_vms(&args->filter))
		return ks_fail(err, -EINVAL,
			       "--ram reads a file instead of a running VM, so it cannot be used "
			       "with --vm or -p");
	KS_TRY(ks_btf_file_open(args->symbols.guest_btf, &btf, err));
	wanted.btf = btf;
	KS_TRY(args->image ? ks_task_table_of_image(args->image, &wanted, &cli->notes, &result, err)
			   : ks_task_table_of_vms(&wanted, &cli->notes, &result, err));
	ks_filter_note_unmatched(KS_TAKE(cli->filter), "in a guest", &cli->notes);
	return ks_cli_print(cli, &args->output, NULL, result);
}

const struct ks_command ks_cmd_ps = {
	.name = "ps",
	.summary = "list a guest's tasks and where they wait, read from its memory",
	.topic = KS_TOPIC_OTHER,
	.examples = {
		{ "every thread of one guest, with its state", "kvmscope ps --vm db" },
		{ "where a hung guest's tasks are stuck", "kvmscope ps --vm db --state D --stacks" },
		{ "the tasks and their stacks in a snapshot of a guest's RAM", "kvmscope ps --ram db.mem --stacks" },
	},
	.options = options,
	.args_size = sizeof(struct ps_args),
	.filter_end = KS_FILTER_IN(struct ps_args, filter),
	.run = run,
};
