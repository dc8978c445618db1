#include <unistd.h>

#include "cli/listing.h"
#include "cli/options/profile_options.h"
#include "cli/reading.h"

struct script_args {
	struct ks_input_args input;
	struct ks_filter filter;
	struct ks_script_options script;
	struct ks_header_args header;
	bool dump, chose_fields, replaced_fields;
};

static int parse_fields(void *member, const char *list, struct ks_error *err)
{
	struct script_args *args = member;

	args->replaced_fields |= args->chose_fields && !strpbrk(list, ":+-");
	args->chose_fields = true;
	return ks_script_fields_parse(&args->script.fields, list, err);
}

static const struct ks_option options[] = {
	KS_OPT_USE(struct script_args, input, ks_input_options),
	KS_OPT_PARSER(parse_fields, .adds_up = true, .name = "fields", .is_words = true,
		      .letter = 'F', .value = "FIELD,...",
		      .help = "what a line shows; +FIELD and -FIELD change the default"),
	KS_OPT(struct script_args, script.nanoseconds, .name = "ns",
	       .help = "show times to the nanosecond"),
	KS_OPT(struct script_args, script.relative_time, .name = "reltime",
	       .help = "show times since the first line (--time still counts from the first "
		       "sample)"),
	KS_OPT(struct script_args, script.delta_time, .name = "deltatime",
	       .help = "show times since the line before"),
	KS_OPT(struct script_args, script.hide_call_graph, .name = "hide-call-graph", .letter = 'G',
	       .help = "show one line for each sample"),
	KS_OPT(struct script_args, script.max_stack, .name = "max-stack", .value = "N",
	       .help = "show only the innermost N frames"),
	KS_OPT(struct script_args, script.show_mmaps, .name = "show-mmap-events",
	       .help = "also show mappings"),
	KS_OPT(struct script_args, script.show_tasks, .name = "show-task-events",
	       .help = "also show tasks starting, ending and taking names"),
	KS_OPT(struct script_args, script.show_switches, .name = "show-switch-events",
	       .help = "also show context switches"),
	KS_OPT(struct script_args, script.show_lost, .name = "show-lost-events",
	       .help = "also show where events were lost"),
	KS_OPT(struct script_args, script.show_bpf, .name = "show-bpf-events",
	       .help = "also show BPF programs being loaded"),
	KS_OPT_USE(struct script_args, header, ks_header_options),
	KS_OPT_USE(struct script_args, dump, ks_dump_option,
		   .help = "print every record with its bytes instead"),
	KS_OPT_REFUSED("debug-mode", 'd', "a warning tells of events out of order"),
	KS_OPT_USE(struct script_args, filter, ks_selection_options),
	KS_OPT_USE(struct script_args, filter, ks_vm_filter_options, .pick = "--pid",
		   .letter_only = true),
	KS_OPT_USE(struct script_args, input.guest, ks_recorded_guest_options),
	KS_OPT_USE(struct script_args, input.guest, ks_vmlinux_letter),
	KS_OPT_REFUSED("script", 's', "there is no Python or Perl inside; pipe the lines to one"),
	KS_OPT_REFUSED("gen-script", 'g', "there is no Python or Perl inside"),
	KS_OPT_REFUSED("itrace", 0, "AUX traces are not decoded"),
	KS_OPT_REFUSED("inline", 0, "DWARF is not read"),
	KS_OPT_NO_OPS(ks_perf_options, "--no-inline"),
	KS_OPT_NO_OPS(ks_output_options, "--stdio", .help = "the result is always printed"),
	KS_OPT_REFUSED("json", 0, "choose fields with -F, or use `report` or `export`"),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--dump-raw-trace", .refuses = KS_SELECTING, .ignores_all_but = "--header" },
	{ "--header-only", .ignores_all_but = "--header --dump-raw-trace" },
	{ "--reltime", .refuses = "--deltatime" },
	{ "--hide-call-graph", .ignores = "--max-stack" },
	{ 0 },
};

/* `perf kvm` has no script, so the file of `perf script` serves where its own is missing. */
static const char *input_path(const struct script_args *args)
{
	const char *usual = ks_default_file(&args->input.guest);

	if (args->input.path)
		return args->input.path;
	return access(usual, F_OK) && !access("perf.data", F_OK) ? "perf.data" : usual;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct script_args *args = parsed;
	struct ks_script_options wanted = args->script;
	KS_AUTO(ks_session) session = NULL;

	if (args->dump)
		return ks_listing_dump(cli, input_path(args), args->header.show, err);
	cli->filter->time.from_start |= args->script.relative_time;
	if (args->header.only)
		cli->filter = NULL;
	if (args->replaced_fields)
		ks_warn(&cli->notes, "an earlier --fields has no effect, as a later list replaces "
				     "it; add with +FIELD");
	KS_TRY(ks_cli_open(cli, input_path(args), &args->input.guest.symbols, &session, err));
	if (args->header.show || args->header.only)
		ks_listing_header(session->header);
	wanted.host = ks_wants_host(&args->input.guest) || !ks_chose_side(&args->input.guest);
	wanted.guest = ks_wants_guest(&args->input.guest);
	if (!args->header.only)
		ks_listing_events(session, &args->filter, &wanted);
	return ks_cli_end_session(session);
}

const struct ks_command ks_cmd_script = {
	.name = "script",
	.summary = "list a recording's events, one by one",
	.topic = KS_TOPIC_PROFILE,
	.examples = {
		{ "each sample with its VM and vCPU", "kvmscope script -F +machine_pid,+vcpu" },
		{ "every exit of one vCPU, in order", "kvmscope script --vm web --vcpu 0 --ns" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct script_args),
	.filter_end = KS_FILTER_IN(struct script_args, filter),
	.run = run,
};
