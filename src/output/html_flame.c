#include "output/html_flame.h"

#include <jansson.h>

#include "base/text.h"
#include "result/flame.h"

#define MAX_NODES 15000
/* A node with a name of its own and its series takes about this much. */
#define USUAL_NODE_BYTES 80
#define MAX_FUNCTIONS 1000
#define MAX_NAME_BYTES 240
#define NO_NODE UINT32_MAX

/*
 * A stack counts in the deepest of its frames that the page has. That node has two rows: one for
 * the stacks that end in it, and one for those that go on into frames that were left out.
 */
enum { OWN, HIDDEN, ROWS_OF_NODE };

struct builder {
	const struct ks_stacks *stacks;
	const struct ks_series_set *times;
	struct ks_interner numbers; /* of the names, which are compared by their text */
	json_t *names;
	struct ks_map children; /* from child_key() to a node of the flame */
	struct ks_flame flame;
};

static json_t *from_name(const char *name)
{
	KS_AUTO_FREE char *cut = ks_strndup(name, MAX_NAME_BYTES);
	KS_SCOPED(ks_buf) valid = { 0 };

	return json_string_nocheck(ks_text_valid_utf8(&valid, cut));
}

static uint32_t number_of(struct builder *builder, const char *name)
{
	uint32_t number = ks_intern(&builder->numbers, name, strlen(name));

	if (number == json_array_size(builder->names))
		json_array_append_new(builder->names, from_name(name));
	return number;
}

static uint64_t child_key(uint32_t parent, uint32_t name, enum ks_side side)
{
	return ks_key_of_pair(parent, name * KS_SIDE_COUNT + side);
}

static void index_nodes(struct builder *builder)
{
	KS_AUTO_FREE uint32_t *path = ks_calloc(builder->flame.levels, sizeof(*path));

	KS_VEC_FOR_EACH(node, &builder->flame.nodes) {
		path[node->depth] = (uint32_t)(node - builder->flame.nodes.items);
		ks_map_put(&builder->children,
			   child_key(node->depth ? path[node->depth - 1] : NO_NODE,
				     number_of(builder, node->name), node->side),
			   node);
	}
}

/* Moves *at to its child of this name. Returns false if the page does not have that. */
static bool descend(const struct builder *builder, uint32_t *at, const char *name,
		    enum ks_side side)
{
	uint32_t number = ks_interner_find(&builder->numbers, name, strlen(name));
	const struct ks_flame_node *child =
		number == KS_NOT_INTERNED
			? NULL
			: ks_map_get(&builder->children, child_key(*at, number, side));

	if (child)
		*at = (uint32_t)(child - builder->flame.nodes.items);
	return child;
}

static const char *root_of(const struct ks_stack *stack)
{
	return stack->runner.vm_label ?: KS_FLAME_HOST;
}

/* The rows of "all" come first, and then those of the flame's nodes. */
static uint32_t row_of(const struct builder *builder, const struct ks_stack *stack)
{
	const char *task = stack->runner.guest_comm ?: stack->runner.comm ?: "[unknown]";
	uint32_t at = NO_NODE;
	bool is_whole = descend(builder, &at, root_of(stack), KS_SIDE_NONE) &&
			descend(builder, &at, task, KS_SIDE_NONE);

	for (size_t i = stack->depth; is_whole && i--;) {
		const struct ks_stack_function *function =
			&builder->stacks->functions.items[stack->functions[i]];

		is_whole = descend(builder, &at, function->name, function->side);
	}
	return (at == NO_NODE ? 0 : at + 1) * ROWS_OF_NODE + (is_whole ? OWN : HIDDEN);
}

/* Gives @object the series of the rows that @row_of_stack leads to, in the unit of the widths. */
static json_t *with_times(json_t *object, const struct builder *builder,
			  const uint32_t *row_of_stack, size_t max_bytes)
{
	KS_SCOPED(ks_series_set) set = ks_series_regrouped(builder->times, row_of_stack);

	if (builder->stacks->is_off_cpu)
		KS_VEC_FOR_EACH(point, &set.points)
			point->value = (point->value + KS_NS_PER_US / 2) / KS_NS_PER_US;

	struct ks_series_text encoded = ks_series_encode(&set, max_bytes);

	json_object_set_new(object, "shift", json_integer(encoded.shift));
	json_object_set_new(object, "series", json_string_nocheck(encoded.text));
	free(encoded.text);
	return object;
}

/* Each node is its name, side, depth, own width and hidden width. */
static json_t *make_tree(struct builder *builder, size_t max_bytes)
{
	const struct ks_stacks *stacks = builder->stacks;
	KS_AUTO_FREE uint32_t *rows = ks_calloc(stacks->list.len, sizeof(*rows));
	KS_AUTO_FREE json_int_t *widths =
		ks_calloc((builder->flame.nodes.len + 1) * ROWS_OF_NODE, sizeof(*widths));
	const json_int_t *width = widths;
	json_t *nodes = json_array();

	index_nodes(builder);
	for (size_t i = 0; i < stacks->list.len; i++) {
		rows[i] = row_of(builder, &stacks->list.items[i]);
		widths[rows[i]] += (json_int_t)ks_stack_weight(stacks, &stacks->list.items[i]);
	}
	json_array_append_new(nodes, json_pack("[IiiII]", (json_int_t)number_of(builder, "all"), 0,
					       0, width[OWN], width[HIDDEN]));
	KS_VEC_FOR_EACH(node, &builder->flame.nodes) {
		width += ROWS_OF_NODE;
		json_array_append_new(nodes, json_pack("[IiIII]",
						       (json_int_t)number_of(builder, node->name),
						       (int)node->side, (json_int_t)node->depth + 1,
						       width[OWN], width[HIDDEN]));
	}
	return with_times(json_pack("{s:o}", "nodes", nodes), builder, rows, max_bytes);
}

/* The samples that one VM had in one function itself. */
struct leaf {
	const char *root;
	const struct ks_stack_function *function;
	uint32_t number;
	uint64_t weight;
};

static int compare_leaves(const void *left, const void *right)
{
	const struct leaf *a = left, *b = right;

	return KS_COMPARE(b->weight, a->weight) ?: KS_COMPARE(a->number, b->number);
}

/*
 * A function with many callers may be hot although each of its frames is too narrow to keep. So a
 * tree that was cut comes with the hottest functions: the root's name, its own, its side and width.
 */
static json_t *make_leaves(struct builder *builder, size_t max_leaves, size_t max_bytes)
{
	const struct ks_stacks *stacks = builder->stacks;
	KS_AUTO_FREE uint32_t *rows = ks_calloc(stacks->list.len, sizeof(*rows));
	KS_SCOPED(ks_interner) numbers = { 0 };
	KS_VEC(struct leaf) leaves = { 0 };
	json_t *list = json_array();

	for (size_t i = 0; i < stacks->list.len; i++) {
		const struct ks_stack *stack = &stacks->list.items[i];

		rows[i] = KS_NO_ROW;
		if (!stack->depth)
			continue;

		struct leaf leaf = { root_of(stack),
				     .function = &stacks->functions.items[stack->functions[0]] };
		const uint64_t key[] = { (uintptr_t)stack->runner.vm_label,
					 (uintptr_t)leaf.function->name, leaf.function->side };

		rows[i] = leaf.number = ks_intern(&numbers, key, sizeof(key));
		if (leaf.number == leaves.len)
			KS_VEC_PUSH(&leaves, leaf);
		KS_ASSUME(leaves.items);
		leaves.items[leaf.number].weight += ks_stack_weight(stacks, stack);
	}
	KS_VEC_SORT(&leaves, compare_leaves);

	KS_AUTO_FREE uint32_t *places = ks_calloc(leaves.len, sizeof(*places));

	KS_VEC_FOR_EACH(leaf, &leaves) {
		size_t place = (size_t)(leaf - leaves.items);

		places[leaf->number] = place < max_leaves ? (uint32_t)place : KS_NO_ROW;
		if (place < max_leaves)
			json_array_append_new(
				list,
				json_pack("[IIiI]", (json_int_t)number_of(builder, leaf->root),
					  (json_int_t)number_of(builder, leaf->function->name),
					  (int)leaf->function->side, (json_int_t)leaf->weight));
	}
	for (size_t i = 0; i < stacks->list.len; i++)
		rows[i] = rows[i] == KS_NO_ROW ? KS_NO_ROW : places[rows[i]];
	free(leaves.items);
	return with_times(json_pack("{s:o}", "list", list), builder, rows, max_bytes);
}

/* The caller frees the text. */
static char *make_text(const struct ks_page_profile *profile, size_t max_nodes, size_t max_bytes)
{
	const struct ks_stacks *stacks = profile->stacks;
	struct builder builder = { stacks, &profile->times, .names = json_array() };

	ks_flame_init(&builder.flame, stacks, max_nodes, 1);

	json_t *tree = make_tree(&builder, max_bytes / 3);
	json_t *leaves =
		builder.flame.min_samples > 1
			? make_leaves(&builder, KS_MIN(max_nodes, MAX_FUNCTIONS), max_bytes / 6)
			: json_null();
	json_auto_t *object =
		json_pack("{s:o,s:s,s:I,s:I,s:I,s:o,s:o,s:o}", "event", from_name(stacks->event),
			  "unit", ks_stacks_unit(stacks), "samples", (json_int_t)stacks->weight,
			  "cut_stacks", (json_int_t)stacks->cut_weight, "min_samples",
			  (json_int_t)builder.flame.min_samples, "names", builder.names, "tree",
			  tree, "leaves", leaves);

	ks_flame_fini(&builder.flame);
	ks_interner_fini(&builder.numbers);
	ks_map_fini(&builder.children);

	char *text = json_dumps(object, JSON_COMPACT | JSON_ENSURE_ASCII);

	if (!text)
		ks_out_of_memory();
	return text;
}

/* A '<' takes six bytes inside the page's script element. */
static size_t size_in_page(const char *text)
{
	size_t size = 0;

	for (; *text; text++)
		size += *text == '<' ? 6 : 1;
	return size;
}

void ks_render_html_flame(FILE *out, const struct ks_page_profile *profile, size_t max_bytes)
{
	if (!profile->stacks || !profile->stacks->samples) {
		fputs("null", out);
		return;
	}
	for (size_t max_nodes = KS_MIN(max_bytes / USUAL_NODE_BYTES, MAX_NODES);; max_nodes /= 2) {
		KS_AUTO_FREE char *text = make_text(profile, max_nodes, max_bytes);

		if (size_in_page(text) <= max_bytes || max_nodes <= 1) {
			fputs(text, out);
			return;
		}
	}
}
