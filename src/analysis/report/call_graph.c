#include "analysis/report/call_graph.h"

/* Fewer chains than this are sorted faster than they are sifted. */
#define MIN_SIFTED_CHAINS 32

/* The chains that go on with one function. Namesakes in the same mode count as one. */
struct branch {
	const struct ks_report_function *function;
	uint64_t samples, period;
	size_t start, count; /* of its chains, once they are in order */
	bool is_shown;
};

struct graph_builder {
	const struct ks_graph_plan *plan;
	int step; /* stacks are kept leaf first */

	/* Scratch space for the branches of one node. */
	struct branch *branches;
	struct ks_map by_function;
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

static int compare_whole_chains(const void *left, const void *right, void *builder)
{
	const struct ks_chain *a = left, *b = right;
	int order = 0;

	for (size_t ahead = 0; !order && ahead < KS_MAX(a->left, b->left); ahead++)
		order = compare_step(builder, a, b, ahead);
	return order;
}

/* Returns how many leading chains equal the first, and puts their weight in @sum. */
static size_t take_run(struct graph_builder *builder, const struct ks_chain *chains, size_t count,
		       struct ks_node *sum)
{
	size_t len = 0;

	*sum = (struct ks_node){ 0 };
	for (; len < count && !compare_whole_chains(chains, &chains[len], builder); len++) {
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

static const struct ks_report_function *next_function(const struct graph_builder *builder,
						      const struct ks_chain *chain)
{
	return &builder->plan->functions->list.items[*chain->at];
}

static void *allocate(const struct ks_graph_plan *plan, size_t size)
{
	pthread_mutex_lock(plan->arena_lock);

	void *memory = ks_arena_alloc(&plan->functions->result->arena, size);

	pthread_mutex_unlock(plan->arena_lock);
	return memory;
}

static struct ks_node *new_node(const struct graph_builder *builder, struct ks_node sum,
				const struct ks_report_function *function)
{
	struct ks_node *node = allocate(builder->plan, sizeof(*node));

	*node = sum;
	node->label = function->label;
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
	return chain->left ? (uintptr_t)next_function(builder, chain)->label : 0;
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

static uint64_t whole_of(const struct graph_builder *builder, uint64_t period_above)
{
	return builder->plan->options.relative ? period_above : builder->plan->total_period;
}

/* Builds a line of nodes for each distinct chain, as the flat shapes have it. */
static struct ks_node *list_chains(struct graph_builder *builder, struct ks_chain *chains,
				   size_t count, uint64_t whole)
{
	struct nodes siblings = { 0 };
	struct ks_node sum;

	if (count >= MIN_SIFTED_CHAINS)
		count = sift(builder, chains, count, whole);
	qsort_r(chains, count, sizeof(*chains), compare_whole_chains, builder);
	for (size_t len; count; chains += len, count -= len) {
		len = take_run(builder, chains, count, &sum);
		sum.percent = ks_percent_of(sum.period, whole);
		if (!chains->left || sum.percent < builder->plan->options.threshold)
			continue;

		struct ks_node *node = new_node(builder, sum, next_function(builder, chains));

		KS_VEC_PUSH(&siblings, node);
		for (advance(builder, chains); chains->left; advance(builder, chains))
			node = node->child = new_node(builder, sum, next_function(builder, chains));
	}
	return link_siblings(&siblings);
}

/* Labels are interned and aligned to 8 bytes, which leaves room for the mode. */
static uint64_t key_of(const struct ks_report_function *function)
{
	return (uintptr_t)function->label | function->mode;
}

/* Sums the chains that have not ended into builder->branches, and returns the number of those. */
static size_t find_branches(struct graph_builder *builder, struct ks_chain *chains, size_t count)
{
	struct branch *branch = NULL;
	size_t found = 0;

	for (struct ks_chain *chain = chains; chain < chains + count; chain++) {
		if (!chain->left)
			continue;

		const struct ks_report_function *function = next_function(builder, chain);

		if (!branch || branch->function != function)
			branch = ks_map_get(&builder->by_function, key_of(function));
		if (!branch) {
			branch = &builder->branches[found++];
			*branch = (struct branch){ .function = function };
			ks_map_put(&builder->by_function, key_of(function), branch);
		}
		branch->samples += chain->samples;
		branch->period += chain->period;
		branch->count++;
		chain->branch = (uint32_t)(branch - builder->branches);
	}
	for (size_t i = 0; i < found; i++)
		ks_map_remove(&builder->by_function, key_of(builder->branches[i].function));
	return found;
}

static int compare_branches(const void *left, const void *right)
{
	const struct branch *a = left, *b = right;

	return KS_COMPARE(b->period, a->period) ?: strcmp(a->function->label, b->function->label)
						?: KS_COMPARE(a->function->mode, b->function->mode);
}

/* Builds the nodes that @chains lead to next. It moves them to @spare, which is as long. */
static struct ks_node *grow(struct graph_builder *builder, struct ks_chain *chains,
			    struct ks_chain *spare, size_t count, uint64_t whole)
{
	KS_VEC(struct branch) shown = { 0 };
	struct ks_node *first = NULL, **link = &first;
	size_t found = find_branches(builder, chains, count), taken = 0;

	for (struct branch *branch = builder->branches; found--; branch++) {
		branch->start = taken;
		branch->is_shown =
			ks_percent_of(branch->period, whole) >= builder->plan->options.threshold;
		if (branch->is_shown) {
			KS_VEC_PUSH(&shown, *branch);
			taken += branch->count;
		}
	}
	for (const struct ks_chain *chain = chains; chain < chains + count; chain++) {
		if (!chain->left || !builder->branches[chain->branch].is_shown)
			continue;

		struct ks_chain *moved = &spare[builder->branches[chain->branch].start++];

		*moved = *chain;
		advance(builder, moved);
	}
	KS_VEC_SORT(&shown, compare_branches);
	KS_VEC_FOR_EACH(branch, &shown) {
		struct ks_node sum = { .samples = branch->samples,
				       .period = branch->period,
				       .percent = ks_percent_of(branch->period, whole) };

		sum.child = grow(builder, spare + branch->start, chains + branch->start,
				 branch->count, whole_of(builder, branch->period));
		*link = new_node(builder, sum, branch->function);
		link = &(*link)->next;
	}
	free(shown.items);
	return first;
}

static struct ks_node *grow_tree(struct graph_builder *builder, struct ks_chain *chains,
				 size_t count, uint64_t whole)
{
	KS_AUTO_FREE struct ks_chain *spare = ks_realloc(NULL, count, sizeof(*spare));

	builder->branches = ks_realloc(NULL, count, sizeof(*builder->branches));

	struct ks_node *first = grow(builder, chains, spare, count, whole);

	free(builder->branches);
	ks_map_fini(&builder->by_function);
	return first;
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
	struct graph_builder builder = { plan, .step = options->order == KS_CALLER_FIRST ? -1 : 1 };
	struct ks_tree tree = { .shape = options->shape, .value = options->value };
	uint64_t period = 0, lines = options->limit;

	for (size_t i = 0; i < count; i++) {
		tree.samples += chains[i].samples;
		period += chains[i].period;
	}
	if (options->shape == KS_TREE_BRANCHES)
		tree.first = grow_tree(&builder, chains, count, whole_of(&builder, period));
	else
		tree.first = list_chains(&builder, chains, count, whole_of(&builder, period));
	if (lines)
		prune(&tree.first, &lines, options->shape == KS_TREE_FOLDED);
	return tree.first ? memcpy(allocate(plan, sizeof(tree)), &tree, sizeof(tree)) : NULL;
}
