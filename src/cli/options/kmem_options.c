#include "cli/options/kmem_options.h"

#include "base/text.h"

static int choose_allocator(struct ks_kmem_args *tables, enum ks_allocator allocator)
{
	tables->allocator = 1 + allocator;
	tables->allocators[tables->allocator] = true;
	return 0;
}

static int choose_view(struct ks_kmem_args *tables, enum ks_kmem_view view)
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
	struct ks_kmem_args *tables = member;
	char *keys = tables->sort_keys[tables->allocator][tables->view];
	KS_AUTO_FREE char *joined = ks_format("%s%s%s", keys, *keys ? "," : "", text);

	KS_TRY(ks_kmem_sort_keys_check(text, err));
	if (strlen(joined) >= KS_MAX_SORT_KEYS_BYTES)
		return ks_fail(err, -EINVAL, "there are too many sort keys");
	memcpy(keys, joined, strlen(joined) + 1);
	return 0;
}

static int parse_lines(void *member, const char *text, struct ks_error *err)
{
	struct ks_kmem_args *tables = member;
	uint64_t *count = &tables->lines[tables->view].count;

	tables->replaced_lines |= tables->lines[tables->view].given;
	tables->lines[tables->view].given = true;
	*count = UINT64_MAX;
	if (strcmp(text, "-1") != 0 && !ks_parse_u64(text, 10, count))
		return ks_fail(err, -EINVAL, "'%s' is not a number of rows", text);
	return 0;
}

const struct ks_option ks_kmem_table_options[] = {
	KS_OPT_PARSER(parse_slab, .name = "slab",
		      .help = "the slab allocator (default, if it was recorded)"),
	KS_OPT_PARSER(parse_page, .name = "page", .help = "the page allocator"),
	KS_OPT_PARSER(parse_caller, .name = "caller", .help = "show a row for each call site"),
	KS_OPT_PARSER(parse_alloc, .name = "alloc", .help = "show a row for each address"),
	KS_OPT_PARSER(parse_sort, .name = "sort", .adds_up = true, .is_words = true, .letter = 's',
		      .value = "KEY,...",
		      .help = "sort the table of the preceding --caller or --alloc by ptr, page, "
			      "callsite, bytes, hit, pingpong, frag, order, migtype or gfp"),
	KS_OPT_PARSER(parse_lines, .name = "line", .adds_up = true, .letter = 'l', .value = "N",
		      .help = "show N rows of the table of the preceding --caller or --alloc"),
	KS_OPT(struct ks_kmem_args, live, .name = "live", .help = "list only what was not freed"),
	KS_OPT(struct ks_kmem_args, raw_ip, .name = "raw-ip",
	       .help = "show call sites as addresses"),
	{ 0 },
};

/* A -s or -l that precedes every table goes to perf's first choice among those that are shown. */
static void bind_tables(const struct ks_kmem_args *tables, struct ks_kmem_options *wanted)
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

struct ks_kmem_options ks_kmem_args_resolve(const struct ks_kmem_args *tables, bool needs_table,
					    const struct ks_header *header)
{
	struct ks_kmem_options wanted = {
		.allocators = { tables->allocators[1 + KS_SLAB], tables->allocators[1 + KS_PAGE] },
		.views = { tables->views[1 + KS_KMEM_CALLERS], tables->views[1 + KS_KMEM_ALLOCS] },
		.max_rows = { UINT64_MAX, UINT64_MAX },
		.live = tables->live,
		.raw_ip = tables->raw_ip,
	};

	if (!tables->allocator)
		wanted.allocators[ks_kmem_default_allocator(header)] = true;
	if (!tables->view && needs_table)
		wanted.views[KS_KMEM_CALLERS] = true;
	bind_tables(tables, &wanted);
	return wanted;
}
