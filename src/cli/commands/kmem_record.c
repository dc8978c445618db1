#include "capture/annotate/call_sites.h"
#include "capture/events/kmem_events.h"
#include "cli/options/kmem_options.h"
#include "cli/options/perf_leftovers.h"
#include "cli/recording.h"

#define NO_RATE "allocations have no rate; -c N records every Nth"
#define STAT_OPTIONS "--caller --alloc --live --raw-ip --sort --line"

struct kmem_record_args {
	struct ks_record_args record;
	bool slab, page;
};

static const struct ks_option options[] = {
	KS_OPT(struct kmem_record_args, slab, .name = "slab",
	       .help = "record the slab allocator (default)"),
	KS_OPT(struct kmem_record_args, page, .name = "page", .help = "record the page allocator"),
	KS_OPT(struct kmem_record_args, record.call_chains, .letter = 'g',
	       .help = "record the whole call stack of every event"),
	KS_OPT_USE(struct kmem_record_args, record, ks_sampling_options, .pick = "--count",
		   .help = "record only every Nth event; most frees then cannot be paired with an "
			   "allocation"),
	KS_OPT_USE(struct kmem_record_args, record, ks_sampling_options,
		   .pick = "--call-graph --kernel-callchains --user-callchains"),
	KS_OPT_REFUSED("freq", 'F', NO_RATE),
	KS_OPT_REFUSED("strict-freq", 0, NO_RATE),
	/* perf takes the options of `stat` before either subcommand. */
	KS_OPT_NO_OPS(ks_kmem_table_options, STAT_OPTIONS, .only_before = true,
		      .help = "belongs to `kmem stat`, and is accepted only before `record`"),
	KS_OPT_USE(struct kmem_record_args, record, ks_record_options),
	KS_OPT_INCLUDE(ks_record_leftovers),
	{ 0 },
};

static int add_events(struct ks_event_list *events, const void *context, struct ks_error *err)
{
	const struct kmem_record_args *args = context;

	return ks_event_list_add_kmem(events, args->slab || !args->page, args->page,
				      args->record.call_chains, err);
}

static int add_annotators(struct ks_annotators *annotators,
			  const struct ks_record_options *chosen KS_UNUSED,
			  const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	KS_VEC_PUSH(annotators, ks_call_site_annotator());
	return 0;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct kmem_record_args *args = parsed;
	struct ks_record_args record = args->record;
	struct ks_record_plan plan = {
		.default_output = "perf.data",
		.add_events = add_events,
		.add_annotators = add_annotators,
		.context = args,
	};

	if (ks_option_is_given(cli->options, STAT_OPTIONS))
		ks_warn(&cli->notes, "options for the report have no effect on recording; give "
				     "them to `kmem stat`");
	/* Memory is often freed by another task than the one that allocated it. */
	record.target.all_cpus |=
		!record.target.pids.len && !record.target.tids.len && !record.target.user;
	return ks_cli_record(cli, &record, &plan, err);
}

const struct ks_command ks_cmd_kmem_record = {
	.name = "kmem record",
	.summary = "record the host kernel's allocations into a file",
	.topic = KS_TOPIC_KMEM,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "the host's slab allocations for five seconds", "kvmscope kmem record sleep 5" },
		{ "slab and pages, while a VM starts",
		  "kvmscope kmem --slab --page record virsh start web" },
	},
	.options = options,
	.args_size = sizeof(struct kmem_record_args),
	.run = run,
};
