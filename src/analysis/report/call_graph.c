#include "analysis/report/call_graph.h"

/* Fewer chains than this are sorted faster than they are sifted. */
#define MIN_SIFTED_CHAINS 32

struct graph_builder {
	const struct ks_graph_plan *plan;
	struct ks_arena *arena;
	int step; /* stacks are kept leaf first */
};

struct nodes {
	struct ks_node **items;
	size_t len, cap;
};

/* Orders chains by their function @ahead steps on. A chain that has ended comes first. */
static int compare_step(const struct graph_builder *builder, const struct ks_chain *a,
			const struct ks_chain *b, size_t ahead)
{
	if (a->left <= ahead || b->left <= ahead)
		return (a->left > ahead) - (b->left > ahead);

	const struct ks_report_function *all = builder->plan->functions->list.items;
	ptrdiff_t offset = (ptrdiff_t)ahead * builder->step;
	const struct ks_report_function *x = &all[a->at[offset]], *y = &all[b->at[offset]];

	if (x->label != y->label)
		return strcmp(x->label, y->label);
	return KS_COMPARE(x->mode, y->mode);
}

static int compare_first_steps(const void *a, const void *b, void *builder)
{
	return compare_step(builder, a, b, 0);
}

static int compare_whole_chains(const void *left, const void *right, void *builder)
{
	const struct ks_chain *a = left, *b = right;
	int order = 0;

	for (size_t ahead = 0; !order && ahead < KS_MAX(a->left, b->left); ahead++)
		order = compare_step(builder, a, b, ahead);
	return order;
}

typedef int compare_fn(const void *a, const void *b, void *builder);

/* Returns how many leading chains equal the first, and puts their weight in @sum. */
static size_t take_run(struct graph_builder *builder, const struct ks_chain *chains, size_t count,
		       compare_fn *compare, struct ks_node *sum)
{
	size_t len = 0;

	*sum = (struct ks_node){ 0 };
	for (; len < count && !compare(chains, &chains[len], builder); len++) {
		sum->samples += chains[len].samples;
		sum->period += chains[len].period;
	}
	return len;
}

static void advance(const struct graph_builder *builder, struct ks_chain *chain)
{
	if (--chain->left)
		chain->at += builder->step;
}

static struct ks_node *new_node(const struct graph_builder *builder, struct ks_node sum,
				const struct ks_chain *chain)
{
	struct ks_node *node = KS_ARENA_NEW(builder->arena, struct ks_node);

	*node = sum;
	node->label = builder->plan->functions->list.items[*chain->at].label;
	return node;
}

static int compare_nodes(const void *left, const void *right)
{
	const struct ks_node *a = *(struct ks_node *const *)left,
			     *b = *(struct ks_node *const *)right;

	return KS_COMPARE(b->period, a->period) ?: strcmp(a->label, b->label);
}

static struct ks_node *link_siblings(struct nodes *nodes)
{
	struct ks_node *first = NULL;

	KS_VEC_SORT(nodes, compare_nodes);
	for (size_t i = nodes->len; i--;) {
		nodes->items[i]->next = first;
		first = nodes->items[i];
	}
	free(nodes->items);
	return first;
}

static uintptr_t next_label(const struct graph_builder *builder, const struct ks_chain *chain)
{
	return chain->left ? (uintptr_t)builder->plan->functions->list.items[*chain->at].label : 0;
}

/* Drops the chains whose next function stays below the threshold. Returns how many are left. */
static size_t sift(const struct graph_builder *builder, struct ks_chain *chains, size_t count,
		   uint64_t whole)
{
	KS_SCOPED(ks_map) by_label = { 0 };
	KS_AUTO_FREE uint64_t *periods = ks_calloc(count, sizeof(*periods));
	KS_AUTO_FREE uint64_t **period_of_chain = ks_calloc(count, sizeof(*period_of_chain));
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		uintptr_t label = next_label(builder, &chains[i]);
		uint64_t *period = ks_map_get(&by_label, label);

		if (!period) {
			period = &periods[by_label.len];
			ks_map_put(&by_label, label, period);
		}
		*period += chains[i].period;
		period_of_chain[i] = period;
	}
	for (size_t i = 0; i < count; i++)
		if (ks_percent_of(*period_of_chain[i], whole) >= builder->plan->options.threshold)
			chains[kept++] = chains[i];
	return kept;
}

/* Builds the nodes that @chains lead to next. Flat shapes take each distinct chain as a whole. */
static struct ks_node *grow(struct graph_builder *builder, struct ks_chain *chains, size_t count,
			    uint64_t period_above)
{
	const struct ks_graph_options *options = &builder->plan->options;
	bool branches = options->shape == KS_TREE_BRANCHES;
	compare_fn *compare = branches ? compare_first_steps : compare_whole_chains;
	uint64_t whole = options->relative ? period_above : builder->plan->total_period;
	struct nodes siblings = { 0 };
	struct ks_node sum;

	if (take_run(builder, chains, count, compare, &sum) < count) {
		if (count >= MIN_SIFTED_CHAINS)
			count = sift(builder, chains, count, whole);
		qsort_r(chains, count, sizeof(*chains), compare, builder);
	}
	for (size_t len; count; chains += len, count -= len) {
		len = take_run(builder, chains, count, compare, &sum);
		sum.percent = ks_percent_of(sum.period, whole);
		if (!chains->left || sum.percent < options->threshold)
			continue;

		struct ks_node *node = new_node(builder, sum, chains);
		size_t followed = branches ? len : 1;

		KS_VEC_PUSH(&siblings, node);
		for (size_t i = 0; i < followed; i++)
			advance(builder, &chains[i]);
		if (branches)
			node->child = grow(builder, chains, len, sum.period);
		for (; !branches && chains->left; advance(builder, chains))
			node = node->child = new_node(builder, sum, chains);
	}
	return link_siblings(&siblings);
}

/* Keeps the first *left lines. A folded chain is one line. */
static void prune(struct ks_node **link, uint64_t *left, bool folded)
{
	for (; *link && *left; link = &(*link)->next) {
		--*left;
		if (!folded)
			prune(&(*link)->child, left, folded);
	}
	*link = NULL;
}

const struct ks_tree *ks_call_graph(const struct ks_graph_plan *plan, struct ks_chain *chains,
				    size_t count)
{
	const struct ks_graph_options *options = &plan->options;
	struct graph_builder builder = { plan, &plan->functions->result->arena,
					 options->order == KS_CALLER_FIRST ? -1 : 1 };
	struct ks_tree tree = { .shape = options->shape, .value = options->value };
	uint64_t period = 0, lines = options->limit;

	for (size_t i = 0; i < count; i++) {
		tree.samples += chains[i].samples;
		period += chains[i].period;
	}
	tree.first = grow(&builder, chains, count, period);
	if (lines)
		prune(&tree.first, &lines, options->shape == KS_TREE_FOLDED);
	return tree.first ? ks_arena_copy(builder.arena, &tree, sizeof(tree)) : NULL;
}
