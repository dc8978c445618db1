/*
 * The tree is never built, since deep stacks that share little would make it many times as large
 * as they are. With the stacks sorted by their frames from the root, each node is a run of them.
 */
#include "result/flame.h"

/* The VM and the task stand below a stack's functions. */
#define RUNNER_FRAMES 2

struct sorted_stack {
	const struct ks_stack *stack;
	uint64_t before; /* the weight of all earlier stacks */
	uint32_t shared; /* how many frames it has in common with the previous one */
};

struct sorted_stacks {
	const struct ks_stacks *stacks;
	struct sorted_stack *items; /* one more than there are stacks, for the total weight */
};

static void sorted_stacks_fini(struct sorted_stacks *sorted)
{
	free(sorted->items);
}

/* Sorting by side first makes one block of a vCPU's time in the guest, and one of the host's. */
static int compare_functions(const void *left, const void *right, void *functions)
{
	const struct ks_stack_function *all = functions, *a = &all[*(const uint32_t *)left],
				       *b = &all[*(const uint32_t *)right];

	return KS_COMPARE(a->side, b->side) ?: strcmp(a->name, b->name);
}

/* Functions that differ only in their file get one rank. The caller frees the array. */
static uint32_t *rank_functions(const struct ks_stacks *stacks)
{
	size_t count = stacks->functions.len;
	KS_AUTO_FREE uint32_t *order = ks_calloc(count, sizeof(*order));
	uint32_t *ranks = ks_calloc(count, sizeof(*ranks));

	for (uint32_t i = 0; i < count; i++)
		order[i] = i;
	qsort_r(order, count, sizeof(*order), compare_functions, stacks->functions.items);
	for (size_t i = 1; i < count; i++)
		ranks[order[i]] =
			ranks[order[i - 1]] +
			(compare_functions(&order[i - 1], &order[i], stacks->functions.items) != 0);
	return ranks;
}

/* Returns NULL for the host, and for a task that has no name. */
static const char *runner_name(const struct ks_stack *stack, uint32_t depth)
{
	if (!depth)
		return stack->runner.vm_label;
	return stack->runner.guest_comm ?: stack->runner.comm;
}

static const char *runner_label(const struct ks_stack *stack, uint32_t depth)
{
	return runner_name(stack, depth) ?: (depth ? "[unknown]" : KS_FLAME_HOST);
}

static uint32_t function_at(const struct ks_stack *stack, uint32_t depth)
{
	return stack->functions[stack->depth + RUNNER_FRAMES - 1 - depth];
}

/* Compares frames from the root on, and sets @shared to the number of equal ones. */
static int compare_frames(const uint32_t *ranks, const struct ks_stack *a, const struct ks_stack *b,
			  uint32_t *shared)
{
	size_t shorter = KS_MIN(a->depth, b->depth) + RUNNER_FRAMES;
	uint32_t depth = 0;
	int order = 0;

	/* Names are interned. A VM that is called "host" does not merge with the host. */
	while (depth < RUNNER_FRAMES && runner_name(a, depth) == runner_name(b, depth))
		depth++;
	if (depth < RUNNER_FRAMES)
		order = strcmp(runner_label(a, depth), runner_label(b, depth))
				?: (runner_name(a, depth) ? 1 : -1);
	while (!order && depth < shorter) {
		order = KS_COMPARE(ranks[function_at(a, depth)], ranks[function_at(b, depth)]);
		depth += !order;
	}
	*shared = depth;
	return order ?: KS_COMPARE(a->depth, b->depth);
}

static int compare_stacks(const void *left, const void *right, void *ranks)
{
	const struct sorted_stack *a = left, *b = right;
	uint32_t shared;

	return compare_frames(ranks, a->stack, b->stack, &shared);
}

static struct sorted_stacks sort_stacks(const struct ks_stacks *stacks)
{
	size_t count = stacks->list.len;
	KS_AUTO_FREE uint32_t *ranks = rank_functions(stacks);
	struct sorted_stack *items = ks_calloc(count + 1, sizeof(*items));

	for (size_t i = 0; i < count; i++)
		items[i].stack = &stacks->list.items[i];
	qsort_r(items, count, sizeof(*items), compare_stacks, ranks);
	for (size_t i = 0; i < count; i++) {
		if (i)
			compare_frames(ranks, items[i - 1].stack, items[i].stack, &items[i].shared);
		items[i + 1].before = items[i].before + ks_stack_weight(stacks, items[i].stack);
	}
	return (struct sorted_stacks){ stacks, items };
}

/* The stacks that go on to the children of one node, without those that were visited. */
struct siblings {
	const struct sorted_stack *next, *end;
	uint64_t start;
};

/* Takes the next node from @siblings, and sets @children to its own. */
static struct ks_flame_node take_node(const struct ks_stacks *stacks, struct siblings *siblings,
				      uint32_t depth, struct siblings *children)
{
	const struct sorted_stack *first = siblings->next, *end = first + 1, *longer = first;
	struct ks_flame_node node = { .depth = depth, .start = siblings->start };

	while (end < siblings->end && end->shared > depth)
		end++;
	while (longer < end && longer->stack->depth + RUNNER_FRAMES == depth + 1)
		longer++;
	node.samples = end->before - first->before;
	node.self = longer->before - first->before;
	if (depth < RUNNER_FRAMES) {
		node.name = runner_label(first->stack, depth);
	} else {
		const struct ks_stack_function *function =
			&stacks->functions.items[function_at(first->stack, depth)];

		node.name = function->name;
		node.side = function->side;
	}
	siblings->next = end;
	*children = (struct siblings){ longer, end, node.start };
	return node;
}

/*
 * Returns false if @visit has stopped it. It does not recurse, because the depth comes from the
 * recording and is unbounded.
 */
static bool walk(const struct sorted_stacks *sorted, uint64_t min_samples, ks_flame_visit_fn *visit,
		 void *context)
{
	KS_VEC(struct siblings) path = { 0 };
	bool goes_on = true;

	KS_VEC_PUSH(&path, (struct siblings){ sorted->items,
					      sorted->items + sorted->stacks->list.len, 0 });
	while (path.len && goes_on) {
		struct siblings *siblings = &path.items[path.len - 1], children;

		if (siblings->next == siblings->end) {
			path.len--;
			continue;
		}

		struct ks_flame_node node =
			take_node(sorted->stacks, siblings, (uint32_t)path.len - 1, &children);

		if (node.samples < min_samples)
			continue;
		siblings->start += node.samples;
		goes_on = visit(context, &node);
		KS_VEC_PUSH(&path, children);
	}
	free(path.items);
	return goes_on;
}

void ks_flame_visit(const struct ks_stacks *stacks, ks_flame_visit_fn *visit, void *context)
{
	KS_SCOPED(sorted_stacks) sorted = sort_stacks(stacks);

	walk(&sorted, 1, visit, context);
}

static bool use_up_room(void *room, const struct ks_flame_node *node KS_UNUSED)
{
	return (*(size_t *)room)-- > 0;
}

static bool fits(const struct sorted_stacks *sorted, uint64_t min_samples, size_t max_nodes)
{
	return walk(sorted, min_samples, use_up_room, &max_nodes);
}

/* A parent is at least as wide as its child, so cutting by width leaves a tree. */
static uint64_t choose_min_samples(const struct sorted_stacks *sorted, uint64_t least,
				   size_t max_nodes)
{
	uint64_t most = least;

	while (most <= UINT64_MAX / 2 && !fits(sorted, most, max_nodes)) {
		least = most + 1;
		most *= 2;
	}
	while (least < most) {
		uint64_t middle = least + (most - least) / 2;

		if (fits(sorted, middle, max_nodes))
			most = middle;
		else
			least = middle + 1;
	}
	return least;
}

static bool add_node(void *context, const struct ks_flame_node *node)
{
	struct ks_flame *flame = context;

	KS_VEC_PUSH(&flame->nodes, *node);
	flame->levels = KS_MAX(flame->levels, node->depth + 1);
	return true;
}

void ks_flame_init(struct ks_flame *flame, const struct ks_stacks *stacks, size_t max_nodes,
		   uint64_t min_samples)
{
	KS_SCOPED(sorted_stacks) sorted = sort_stacks(stacks);

	*flame = (struct ks_flame){ .samples = stacks->weight, .min_samples = 1 };
	if (!stacks->list.len)
		return;
	flame->min_samples = choose_min_samples(&sorted, KS_MAX(min_samples, 1), max_nodes);
	walk(&sorted, flame->min_samples, add_node, flame);
}

void ks_flame_fini(struct ks_flame *flame)
{
	free(flame->nodes.items);
}
