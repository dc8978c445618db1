#include "guest/unwind/shapes.h"

#include "program/walk/effects.h"

#define SLOTS 2048
#define MAX_FUNCTION_BYTES 16384
#define MAX_BRANCHES 512
#define MAX_READ_BYTES ((size_t)64 << 20)
/* Decoding a byte of code costs as much as reading this many, and any read as much as the next. */
#define COST_OF_BYTE 16
#define MIN_READ_BYTES 512

struct ks_cached_shape {
	uint64_t gva;
	struct ks_frame_shape shape;
};

void ks_frame_shapes_fini(struct ks_frame_shapes *shapes)
{
	free(KS_TAKE(shapes->slots));
}

struct ks_orc_rule ks_rule_of_shape(struct ks_frame_shape shape, enum ks_orc_kind kind, int size)
{
	struct ks_orc_rule rule = { kind, .top = { KS_ORC_REGISTER, KS_X86_SP, (int16_t)size } };

	if (shape.saved_fp_depth != KS_NO_DEPTH)
		rule.saved_bp = (struct ks_orc_place){ KS_ORC_TOP, 0,
						       (int16_t)(-8 - shape.saved_fp_depth) };
	return rule;
}

static int16_t deeper(int16_t depth, int32_t sp_change)
{
	int64_t sum = (int64_t)depth - sp_change;

	return (int16_t)(depth == KS_NO_DEPTH || sum < 0 || sum > INT16_MAX ? KS_NO_DEPTH : sum);
}

static void apply(struct ks_frame_shape *shape, const struct ks_effects *effects)
{
	if (effects->sp == KS_SP_FROM_FP && shape->has_frame)
		shape->sp_depth = shape->saved_fp_depth;
	else if (effects->sp != KS_SP_STAYS)
		shape->sp_depth = KS_NO_DEPTH;
	shape->sp_depth = deeper(shape->sp_depth, effects->sp_before);

	/* Where a function has realigned its stack, both depths are unknown. */
	bool is_at_saved_fp = shape->sp_depth == shape->saved_fp_depth;

	if (effects->sets_fp && is_at_saved_fp && shape->sp_depth <= 8)
		shape->has_frame = true;
	if (effects->accessed[0] == KS_FRAME_POINTER && effects->stores && !shape->has_frame &&
	    shape->saved_fp_depth == KS_NO_DEPTH)
		shape->saved_fp_depth = shape->sp_depth;
	if (effects->accessed[0] == KS_FRAME_POINTER && !effects->stores &&
	    (is_at_saved_fp || shape->sp_depth == KS_NO_DEPTH)) {
		shape->sp_depth = shape->saved_fp_depth;
		shape->saved_fp_depth = KS_NO_DEPTH;
		shape->has_frame = false;
	}
	shape->sp_depth = deeper(shape->sp_depth, effects->sp_after);
}

struct shape_walk {
	struct ks_span text;
	struct branch {
		size_t at;
		struct ks_frame_shape shape;
	} branches[MAX_BRANCHES];
	size_t count;
	uint8_t visited[MAX_FUNCTION_BYTES / 8];
};

/* Runs on from a branch, and notes those that it passes. Returns whether it has come to @goal. */
static bool follow(struct shape_walk *walk, struct branch *path, size_t goal)
{
	while (path->at < walk->text.len && !(walk->visited[path->at / 8] >> path->at % 8 & 1)) {
		struct ks_effects effects = ks_x86_effects(
			(struct ks_span){ walk->text.data + path->at, walk->text.len - path->at });
		struct branch other = { .at = path->at + (size_t)effects.distance };

		if (goal - path->at < effects.size)
			return true;
		walk->visited[path->at / 8] |= (uint8_t)(1 << path->at % 8);
		apply(&path->shape, &effects);
		other.shape = path->shape;

		/* A retpoline calls a label of its own. */
		bool calls_label = effects.flow == KS_FLOW_CALLS && other.at &&
				   effects.distance != effects.size;

		if (calls_label)
			other.shape.sp_depth = deeper(other.shape.sp_depth, -8);
		if ((calls_label || effects.flow == KS_FLOW_BRANCHES) &&
		    walk->count < MAX_BRANCHES && other.at < walk->text.len)
			walk->branches[walk->count++] = other;
		if (effects.flow == KS_FLOW_JUMPS)
			path->at = other.at;
		else if (effects.flow == KS_FLOW_GOES_ON || effects.flow == KS_FLOW_CALLS ||
			 effects.flow == KS_FLOW_BRANCHES)
			path->at += effects.size;
		else
			break;
	}
	return false;
}

/* Branches are taken oldest first, since a path that runs past a call may be none that exists. */
static struct ks_frame_shape walk_to(struct ks_span text, size_t goal)
{
	struct shape_walk walk = { text,
				   { { 0, { .is_known = true, .saved_fp_depth = KS_NO_DEPTH } } },
				   .count = 1 };

	for (size_t next = 0; next < walk.count; next++)
		if (follow(&walk, &walk.branches[next], goal))
			return walk.branches[next].shape;
	return (struct ks_frame_shape){ 0 };
}

struct ks_frame_shape ks_frame_shape_at(struct ks_frame_shapes *shapes, struct ks_guest_code *code,
					uint64_t gva, size_t *read_bytes)
{
	if (shapes->generation != code->generation)
		ks_frame_shapes_fini(shapes);
	shapes->generation = code->generation;
	shapes->slots = shapes->slots ?: ks_calloc(SLOTS, sizeof(*shapes->slots));

	struct ks_cached_shape *slot = &shapes->slots[ks_hash_pair(gva, 0) % SLOTS];

	if (slot->gva == gva)
		return slot->shape;

	const struct ks_symbol *function = ks_guest_code_site(code, gva).function;
	uint8_t text[MAX_FUNCTION_BYTES];

	/* A cold part is entered by jumps, and the code that ran at boot has been freed. */
	if (!function || strstr(function->name, ".cold") || !ks_guest_code_text(code, gva) ||
	    *read_bytes > MAX_READ_BYTES)
		return (struct ks_frame_shape){ 0 };

	size_t size = KS_MIN(function->size, sizeof(text));

	*read_bytes += MIN_READ_BYTES + COST_OF_BYTE * size;
	if (!ks_vspace_read(&code->kernel->space, function->start, text, size))
		return (struct ks_frame_shape){ 0 };
	*slot = (struct ks_cached_shape){ gva, walk_to((struct ks_span){ text, size },
						       gva - function->start) };
	return slot->shape;
}
