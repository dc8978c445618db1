#include "analysis/kmem/kmem.h"
#include "base/text.h"
#include "cli/common.h"

#define MAX_SORT_KEYS_BYTES 256

/*
 * As in perf, -s and -l belong to the latest of --caller and --alloc, and -s also to the latest of
 * --slab and --page. Index 0 of each array stands for "none of them yet".
 */
struct tables {
	bool allocators[1 + KS_ALLOCATORS], views[1 + KS_KMEM_VIEWS];
	size_t allocator, view;
	char sort_keys[1 + KS_ALLOCATORS][1 + KS_KMEM_VIEWS][MAX_SORT_KEYS_BYTES];
	struct {
		bool given;
		uint64_t count;
	} lines[1 + KS_KMEM_VIEWS];
	bool replaced_lines;
};

struct kmem_stat_args {
	struct ks_input_args input;
	struct ks_output_args output;
	struct ks_symbol_options symbols;
	struct ks_filter filter;
	struct tables tables;
	const char *by;
	bool live, raw_ip;
};

static int choose_allocator(struct tables *tables, enum ks_allocator allocator)
{
	tables->allocator = 1 + allocator;
	tables->allocators[tables->allocator] = true;
	return 0;
}

static int choose_view(struct tables *tables, enum ks_kmem_view view)
{
	tables->view = 1 + view;
	tables->views[tables->view] = true;
	return 0;
}

static int parse_slab(void *tables, const char *text KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	return choose_allocator(tables, KS_SLAB);
}

static int parse_page(void *tables, const char *text KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	return choose_allocator(tables, KS_PAGE);
}

static int parse_caller(void *tables, const char *text KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	return choose_view(tables, KS_KMEM_CALLERS);
}

static int parse_alloc(void *tables, const char *text KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	return choose_view(tables, KS_KMEM_ALLOCS);
}

static int parse_sort(void *member, const char *text, struct ks_error *err)
{
	struct tables *tables = member;
	char *keys = tables->sort_keys[tables->allocator][tables->view];
	KS_AUTO_FREE char *joined = ks_format("%s%s%s", keys, *keys ? "," : "", text);

	KS_TRY(ks_kmem_sort_keys_check(text, err));
	if (strlen(joined) >= MAX_SORT_KEYS_BYTES)
		return ks_fail(err, -EINVAL, "there are too many sort keys");
	memcpy(keys, joined, strlen(joined) + 1);
	return 0;
}

static int parse_lines(void *member, const char *text, struct ks_error *err)
{
	struct tables *tables = member;
	uint64_t *count = &tables->lines[tables->view].count;

	tables->replaced_lines |= tables->lines[tables->view].given;
	tables->lines[tables->view].given = true;
	*count = UINT64_MAX;
	if (strcmp(text, "-1") != 0 && !ks_parse_u64(text, 10, count))
		return ks_fail(err, -EINVAL, "'%s' is not a number of rows", text);
	return 0;
}

static const struct ks_option options[] = {
	KS_INPUT_OPTIONS(struct kmem_stat_args, input),
	KS_OPT_CUSTOM(struct kmem_stat_args, tables, parse_slab, .name = "slab",
		      .help = "the slab allocator (default, if it was recorded)"),
	KS_OPT_CUSTOM(struct kmem_stat_args, tables, parse_page, .name = "page",
		      .help = "the page allocator"),
	KS_OPT_CUSTOM(struct kmem_stat_args, tables, parse_caller, .name = "caller",
		      .help = "a table by call site"),
	KS_OPT_CUSTOM(struct kmem_stat_args, tables, parse_alloc, .name = "alloc",
		      .help = "a table by address"),
	KS_OPT_CUSTOM(struct kmem_stat_args, tables, parse_sort, .name = "sort", .adds_up = true,
		      .is_words = true, .letter = 's', .value = "KEY,...",
		      .help = "sort the table named last by ptr, page, callsite, bytes, hit, "
			      "pingpong, frag, order, migtype or gfp"),
	KS_OPT_CUSTOM(struct kmem_stat_args, tables, parse_lines, .name = "line", .adds_up = true,
		      .letter = 'l', .value = "N", .help = "show N rows of the table named last"),
	KS_OPT(struct kmem_stat_args, live, .name = "live", .help = "list only what was not freed"),
	KS_OPT(struct kmem_stat_args, raw_ip, .name = "raw-ip",
	       .help = "show call sites as addresses"),
	KS_OPT(struct kmem_stat_args, by, .name = "by", .is_words = true, .value = "vm",
	       .help = "give each VM its own totals and rows"),
	KS_OPT(struct kmem_stat_args, filter.vms, .name = "vm", .value = "NAME,...",
	       .help = "only what these VMs allocated"),
	KS_OPT(struct kmem_stat_args, filter.pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "only what these processes allocated"),
	KS_OPT(struct kmem_stat_args, filter.time, .name = "time", .value = "FROM,TO",
	       .help = "only this span, in seconds of the recording's clock"),
	KS_OPT(struct kmem_stat_args, symbols.kallsyms, .name = "kallsyms", .value = "FILE",
	       .help = "a copy of the recorded host's /proc/kallsyms"),
	KS_PRINTING_OPTIONS(struct kmem_stat_args, output),
	{ 0 },
};

/* What was given before any table is for perf's first choice, or else for the one that is shown. */
static void bind_tables(const struct tables *tables, struct ks_kmem_options *wanted)
{
	size_t unbound_allocator = wanted->allocators[KS_SLAB] ? KS_SLAB : KS_PAGE;
	size_t unbound_view = wanted->views[KS_KMEM_ALLOCS] ? KS_KMEM_ALLOCS : KS_KMEM_CALLERS;

	for (size_t v = 0; v <= KS_KMEM_VIEWS; v++) {
		size_t view = v ? v - 1 : unbound_view;

		if (tables->lines[v].given)
			wanted->max_rows[view] = tables->lines[v].count;
		for (size_t a = 0; a <= KS_ALLOCATORS; a++)
			if (*tables->sort_keys[a][v])
				wanted->sort_keys[a ? a - 1 : unbound_allocator][view] =
					tables->sort_keys[a][v];
	}
}

static struct ks_kmem_options choose(const struct kmem_stat_args *args, bool shapes_table,
				     const struct ks_header *header)
{
	const struct tables *tables = &args->tables;
	struct ks_kmem_options wanted = {
		.allocators = { tables->allocators[1 + KS_SLAB], tables->allocators[1 + KS_PAGE] },
		.views = { tables->views[1 + KS_KMEM_CALLERS], tables->views[1 + KS_KMEM_ALLOCS] },
		.max_rows = { UINT64_MAX, UINT64_MAX },
		.live = args->live,
		.raw_ip = args->raw_ip,
		.by_vm = args->by,
		.filter = &args->filter,
	};

	if (!tables->allocator)
		wanted.allocators[ks_kmem_default_allocator(header)] = true;
	if (!tables->view && !args->by && (shapes_table || args->live || args->output.csv))
		wanted.views[KS_KMEM_CALLERS] = true;
	bind_tables(tables, &wanted);
	return wanted;
}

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
	KS_TRY(ks_cli_open(cli, args->input.path ?: "perf.data", &args->symbols, &session, err));

	struct ks_kmem_options wanted = choose(
		args, ks_option_is_given(cli->options, "--sort --line --raw-ip"), session->header);

	KS_TRY(ks_kmem_new(session, &wanted, &kmem, err));
	ks_session_observe(session, ks_kmem_observer(kmem));
	ks_session_run(session);

	KS_AUTO(ks_result) result = ks_kmem_result(kmem);

	return ks_cli_finish(cli, &args->output, session, result);
}

static const char *const examples[] = {
	"the ten call sites that allocate the most",
	"kvmscope kmem stat --caller -s bytes -l 10",
	"what each VM costs the host's kernel",
	"kvmscope kmem stat --slab --page --by vm",
	"what one VM allocated and never freed",
	"kvmscope kmem stat --live --vm web",
	NULL,
};

const struct ks_command ks_cmd_kmem_stat = {
	.name = "kmem stat",
	.summary = "sum up a recording's kernel allocations",
	.topic = KS_TOPIC_KMEM,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct kmem_stat_args),
	.filter_end = KS_FILTER_IN(struct kmem_stat_args, filter),
	.run = run,
};
