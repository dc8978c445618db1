#include "result/flame.h"

#define NO_NODE UINT32_MAX

struct branch {
	struct ks_flame_node node;
	uint32_t parent;
	uint32_t first_child, next_sibling;
};

/* Branch 0 is the root, which stands for all samples and is no node of the flame. */
struct tree {
	KS_VEC(struct branch) branches;
	struct ks_interner keys;
};

/*
 * Finds or adds a child, and counts @samples in it. Names are interned, so pointers are compared.
 */
static uint32_t add_child(struct tree *tree, uint32_t parent, const char *name, enum ks_side side,
			  uint64_t samples)
{
	const uint64_t key[] = { (uintptr_t)name, (uint64_t)side << 32 | parent };
	uint32_t index = ks_intern(&tree->keys, key, sizeof(key));

	if (index == tree->branches.len)
		KS_VEC_PUSH(&tree->branches,
			    (struct branch){ { name, .side = side }, parent, NO_NODE, NO_NODE });
	tree->branches.items[index].node.samples += samples;
	return index;
}

static void add_stack(struct tree *tree, const struct ks_stacks *stacks,
		      const struct ks_stack *stack)
{
	static const char host[] = KS_FLAME_HOST, unknown[] = "[unknown]";
	const struct ks_stack_task *runner = &stack->runner;
	uint64_t weight = ks_stack_weight(stacks, stack);
	uint32_t at = add_child(tree, NO_NODE, NULL, KS_SIDE_NONE, weight);

	at = add_child(tree, at, runner->vm_label ?: host, KS_SIDE_NONE, weight);
	at = add_child(tree, at, runner->guest_comm ?: runner->comm ?: unknown, KS_SIDE_NONE,
		  weight);
	for (size_t i = stack->depth; i--;) {
		const struct ks_stack_function *function =
			&stacks->functions.items[stack->functions[i]];

		at = add_child(tree, at, function->name, function->side, weight);
	}
	tree->branches.items[at].node.self += weight;
}

static int compare_widths(const void *a, const void *b)
{
	return KS_COMPARE(*(const uint64_t *)b, *(const uint64_t *)a);
}

/* A parent is at least as wide as its child, so cutting by width leaves a tree. */
static uint64_t choose_min_samples(const struct tree *tree, size_t max_nodes)
{
	if (tree->branches.len - 1 <= max_nodes)
		return 1;

	KS_AUTO_FREE uint64_t *widths = ks_calloc(tree->branches.len, sizeof(*widths));

	for (size_t i = 0; i < tree->branches.len; i++)
		widths[i] = tree->branches.items[i].node.samples;
	qsort(widths, tree->branches.len, sizeof(*widths), compare_widths);
	return widths[max_nodes + 1] + 1;
}

/* Sorting by side first makes one block of a vCPU's time in the guest, and one of the host's. */
static int compare_siblings(const void *a, const void *b)
{
	const struct branch *left = *(struct branch *const *)a, *right = *(struct branch *const *)b;

	return KS_COMPARE(left->node.side, right->node.side)
		       ?: strcmp(left->node.name, right->node.name);
}

static void link_children(struct tree *tree, uint64_t min_samples)
{
	struct branch *branches = tree->branches.items;
	KS_VEC(struct branch *) kept = { 0 };

	for (size_t i = 1; i < tree->branches.len; i++)
		if (branches[i].node.samples >= min_samples)
			KS_VEC_PUSH(&kept, &branches[i]);
	KS_VEC_SORT(&kept, compare_siblings);
	while (kept.len--) {
		struct branch *branch = kept.items[kept.len];

		branch->next_sibling = branches[branch->parent].first_child;
		branches[branch->parent].first_child = (uint32_t)(branch - branches);
	}
	free(kept.items);
}

/* This walk does not recurse, because the depth comes from the recording and is unbounded. */
static void list_nodes(struct ks_flame *flame, struct branch *branches)
{
	for (uint32_t at = branches[0].first_child; at != NO_NODE;) {
		struct branch *branch = &branches[at];

		KS_VEC_PUSH(&flame->nodes, branch->node);
		flame->levels = KS_MAX(flame->levels, branch->node.depth + 1);
		if ((at = branch->first_child) != NO_NODE) {
			branches[at].node.depth = branch->node.depth + 1;
			branches[at].node.start = branch->node.start;
			continue;
		}
		while (branch != branches && branch->next_sibling == NO_NODE)
			branch = &branches[branch->parent];
		if ((at = branch->next_sibling) != NO_NODE) {
			branches[at].node.depth = branch->node.depth;
			branches[at].node.start = branch->node.start + branch->node.samples;
		}
	}
}

void ks_flame_init(struct ks_flame *flame, const struct ks_stacks *stacks, size_t max_nodes,
		   uint64_t min_samples)
{
	struct tree tree = { 0 };

	*flame = (struct ks_flame){ .samples = stacks->weight, .min_samples = 1 };
	KS_VEC_FOR_EACH(stack, &stacks->list)
		add_stack(&tree, stacks, stack);
	ks_interner_fini(&tree.keys);
	if (!tree.branches.len)
		return;
	flame->min_samples = choose_min_samples(&tree, max_nodes);
	flame->min_samples = KS_MAX(flame->min_samples, min_samples);
	link_children(&tree, flame->min_samples);
	list_nodes(flame, tree.branches.items);
	free(tree.branches.items);
}

void ks_flame_fini(struct ks_flame *flame)
{
	free(flame->nodes.items);
}
