#include "cli/options/kmem_options.h"
#include "cli/reading.h"

struct kmem_stat_args {
	struct ks_input_args input;
	struct ks_output_args output;
	struct ks_filter filter;
	struct ks_kmem_args tables;
	const char *by;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct kmem_stat_args, input, ks_input_options),
	KS_OPT_USE(struct kmem_stat_args, tables, ks_kmem_table_options),
	KS_OPT(struct kmem_stat_args, by, .name = "by", .is_words = true, .value = "vm",
	       .help = "give each VM its own totals and rows"),
	KS_OPT_USE(struct kmem_stat_args, filter, ks_vm_filter_options, .pick = "--vm",
		   .help = "only what these VMs allocated"),
	KS_OPT_USE(struct kmem_stat_args, filter, ks_vm_filter_options, .pick = "--pid",
		   .help = "only what these processes allocated"),
	KS_OPT_USE(struct kmem_stat_args, filter, ks_vm_filter_options, .pick = "--time",
		   .help = "only this span, in seconds of the recording's clock"),
	KS_OPT_USE(struct kmem_stat_args, input.guest.symbols, ks_host_symbol_options,
		   .pick = "--kallsyms", .help = "a copy of the recorded host's /proc/kallsyms"),
	KS_OPT_USE(struct kmem_stat_args, output, ks_printing_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct kmem_stat_args *args = parsed;
	KS_AUTO(ks_session) session = NULL;
	KS_AUTO(ks_kmem) kmem = NULL;

	if (args->by && strcmp(args->by, "vm") != 0)
		return ks_fail(err, -EINVAL, "--by takes vm, not '%s'", args->by);
	if (args->by && !args->tables.view)
		ks_options_ignore(cli->options, "--sort --line --raw-ip",
				  "--by vm alone; add --caller or --alloc");
	if (args->tables.replaced_lines)
		ks_warn(&cli->notes, "an earlier --line has no effect, as a later one replaces it");
	KS_TRY(ks_cli_open(cli, args->input.path ?: "perf.data", &args->input.guest.symbols,
			   &session, err));

	bool needs_table =
		!args->by && (args->tables.live || args->output.csv ||
			      ks_option_is_given(cli->options, "--sort --line --raw-ip"));
	struct ks_kmem_options wanted =
		ks_kmem_args_resolve(&args->tables, needs_table, session->header);

	wanted.by_vm = args->by;
	wanted.filter = &args->filter;
	KS_TRY(ks_kmem_new(session, &wanted, &kmem, err));
	ks_session_observe(session, ks_kmem_observer(kmem));
	ks_session_run(session);

	struct ks_result *result = ks_kmem_result(kmem);
	int status = ks_cli_end_session(session);

	/* Given the session, this would put a line above perf's layout. */
	ks_cli_print(cli, &args->output, NULL, result);
	return status;
}

const struct ks_command ks_cmd_kmem_stat = {
	.name = "kmem stat",
	.summary = "sum up a recording's kernel allocations",
	.topic = KS_TOPIC_KMEM,
	.examples = {
		{ "the ten call sites that allocate the most",
		  "kvmscope kmem stat --caller -s bytes -l 10" },
		{ "what each VM costs the host's kernel",
		  "kvmscope kmem stat --slab --page --by vm" },
		{ "what one VM allocated and never freed", "kvmscope kmem stat --live --vm web" },
	},
	.options = options,
	.args_size = sizeof(struct kmem_stat_args),
	.filter_end = KS_FILTER_IN(struct kmem_stat_args, filter),
	.run = run,
};
