#include "capture/record/call_sites.h"
#include "cli/recording.h"

#define EVERY_ONE "every allocation is recorded, so that frees can be matched"

struct kmem_record_args {
	struct ks_record_args record;
	bool slab, page, call_chains;
};

#define FOR_STAT(long_name, short_name, value_name)                                                \
	KS_OPT_NO_OP(long_name, short_name, value_name,                                            \
		     "before `record` only; it is for `kmem stat`", .only_before = true)

static const struct ks_option options[] = {
	KS_OPT(struct kmem_record_args, slab, .name = "slab",
	       .help = "record the slab allocator (default)"),
	KS_OPT(struct kmem_record_args, page, .name = "page", .help = "record the page allocator"),
	KS_OPT(struct kmem_record_args, call_chains, .letter = 'g',
	       .help = "record the whole call stack of every event"),
	KS_OPT_REFUSED("freq", 'F', EVERY_ONE),
	KS_OPT_REFUSED("count", 'c', EVERY_ONE),
	/* perf takes the options of `stat` before either subcommand. */
	FOR_STAT("caller", 0, NULL),
	FOR_STAT("alloc", 0, NULL),
	FOR_STAT("live", 0, NULL),
	FOR_STAT("raw-ip", 0, NULL),
	FOR_STAT("sort", 's', "KEY"),
	FOR_STAT("line", 'l', "N"),
	KS_RECORD_OPTIONS(struct kmem_record_args, record),
	{ 0 },
};

static int add_slab_events(struct ks_event_list *events, struct ks_error *err)
{
	static const struct {
		const char *name;
		bool optional; /* Linux 6.1 dropped it */
	} wanted[] = {
		{ "kmalloc", false },	      { "kmalloc_node", true },
		{ "kfree", false },	      { "kmem_cache_alloc", false },
		{ "kmem_cache_free", false }, { "kmem_cache_alloc_node", true },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(wanted); i++)
		KS_TRY(ks_event_list_add_tracepoint(events, "kmem", wanted[i].name,
						    wanted[i].optional, err));
	return 0;
}

static int add_events(struct ks_event_list *events, const void *context, struct ks_error *err)
{
	const struct kmem_record_args *args = context;

	if (args->slab || !args->page)
		KS_TRY(add_slab_events(events, err));
	if (!args->page)
		return 0;
	KS_TRY(ks_event_list_add_tracepoint(events, "kmem", "mm_page_alloc", false, err));

	/* This event has no call site, which the kernel's part of the stack has to supply. */
	struct perf_event_attr *attr = &events->specs.items[events->specs.len - 1].attr;

	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr->exclude_callchain_user = !args->call_chains;
	return ks_event_list_add_tracepoint(events, "kmem", "mm_page_free", false, err);
}

static int add_companions(struct ks_companions *companions,
			  const struct ks_record_options *chosen KS_UNUSED,
			  const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	KS_VEC_PUSH(companions, ks_call_site_keeper());
	return 0;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct kmem_record_args *args = parsed;
	struct ks_record_args record = args->record;
	struct ks_record_plan plan = {
		.default_output = "perf.data",
		.add_events = add_events,
		.add_companions = add_companions,
		.context = args,
		.call_chains = args->call_chains,
	};

	if (ks_option_is_given(cli->options, "--caller --alloc --live --raw-ip --sort --line"))
		ks_warn(&cli->notes,
			"options that shape a report do nothing here; give them to `kmem stat`");
	/* Memory is often freed by another task than the one that allocated it. */
	record.target.all_cpus |= !record.target.pids.len && !record.target.tids.len;
	return ks_cli_record(cli, &record, &plan, err);
}

static const char *const examples[] = {
	"the host's slab allocations for five seconds",
	"kvmscope kmem record sleep 5",
	"slab and pages, while a VM starts",
	"kvmscope kmem --slab --page record virsh start web",
	NULL,
};

const struct ks_command ks_cmd_kmem_record = {
	.name = "kmem record",
	.summary = "record the host kernel's allocations into a file",
	.topic = KS_TOPIC_KMEM,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct kmem_record_args),
	.run = run,
};
