#include "program/walk/walk.h"

#include "program/walk/effects.h"

#define MAX_INSTRUCTIONS 4096
#define MAX_PATHS 128
#define MAX_FRAME_BYTES (1 << 24)
#define MAX_SWEEP_BYTES 16384
#define MAX_PROLOGUE_BYTES 16
#define VISITED_BITS 65536

/*
 * A path can go astray in two ways: a call may never return, and the target of a switch is unknown.
 * The walk then goes on with the next instruction, which may be another function's. So it takes
 * the paths in the order of their doubt.
 */
enum {
	DOUBT_OF_CALL = 1,
	DOUBT_OF_SWITCH = 4,
	DOUBT_OF_PUSHED_ARGUMENTS = 8,
	DOUBT_OF_PADDED_CALL = 16
};

/* A value in terms of the frame's own registers. */
struct value {
	enum base { UNKNOWN, SP, FP, LINK, OTHER } base;
	bool is_loaded; /* it is the word at that address */
	int32_t offset;
};

struct path {
	uint64_t offset;
	unsigned int doubt;
	bool follows_call;
	bool has_pushed, has_released; /* sp has fallen or grown since the last branch or call */
	struct value sp, sp_at_call, registers[KS_FRAME_REGISTERS];
	/* What the path itself has saved, as it does when the frame is still in its prologue. */
	struct {
		struct value address, value;
	} saved[KS_FRAME_REGISTERS];
};

struct walk {
	struct ks_image *image;
	uint64_t end;  /* of the function; 0 if unknown */
	uint64_t goal; /* where paths end; 0 if they end at a return */
	bool allows_misaligned;
	struct path paths[MAX_PATHS];
	size_t count, steps;
	uint8_t visited[VISITED_BITS / 8];
};

static struct ks_effects effects_at(struct ks_image *image, uint64_t offset)
{
	uint8_t bytes[16];
	struct ks_span code = { bytes, ks_image_read_some(image, offset, bytes, sizeof(bytes)) };

	return image->abi == &ks_abi_arm64 ? ks_arm64_effects(code) : ks_x86_effects(code);
}

static struct value plus(struct value value, int32_t addend)
{
	int64_t sum = (int64_t)value.offset + addend;

	if (value.is_loaded || sum > MAX_FRAME_BYTES || sum < -MAX_FRAME_BYTES)
		return (struct value){ .base = UNKNOWN };
	return (struct value){ value.base, .offset = (int32_t)sum };
}

static void access_stack(struct path *path, enum ks_frame_register reg, struct value address,
			 bool stores)
{
	__auto_type saved = &path->saved[reg];

	if (stores && !saved->address.base) {
		saved->address = address;
		saved->value = path->registers[reg];
	} else if (!stores && address.base && saved->address.base == address.base &&
		   saved->address.offset == address.offset) {
		path->registers[reg] = saved->value;
		saved->address.base = UNKNOWN;
	} else if (!stores) {
		path->registers[reg] = (struct value){ address.base, true, address.offset };
	}
}

static void apply(struct path *path, const struct ks_effects *effects)
{
	if (effects->sp == KS_SP_FROM_FP)
		path->sp = path->registers[KS_FRAME_POINTER];
	else if (effects->sp == KS_SP_LOST)
		path->sp.base = UNKNOWN;
	path->sp = plus(path->sp, effects->sp_before);
	if (effects->sets_fp)
		path->registers[KS_FRAME_POINTER] = plus(path->sp, effects->offset);
	for (int i = 0; i < 2; i++)
		if (effects->accessed[i])
			access_stack(path, effects->accessed[i],
				     plus(path->sp, effects->offset + 8 * i), effects->stores);
	path->sp = plus(path->sp, effects->sp_after);
	path->has_pushed |= effects->sp_before < 0;
	path->has_released |= effects->sp_before > 0 || effects->sp_after > 0;
}

static void note_call(struct path *path)
{
	path->follows_call = true;
	path->doubt += path->has_pushed ? DOUBT_OF_PUSHED_ARGUMENTS : 0;
	path->has_pushed = path->has_released = false;
	path->registers[KS_LINK_REGISTER].base = UNKNOWN;
	if (!path->sp_at_call.base)
		path->sp_at_call = path->sp;
}

static void queue(struct walk *walk, struct path path, uint64_t offset, unsigned int doubt)
{
	path.offset = offset;
	path.doubt += doubt;
	if (walk->count < MAX_PATHS)
		walk->paths[walk->count++] = path;
}

/* Runs a path until it ends or forks, and queues what follows. Returns whether it is at its end. */
static bool follow(struct walk *walk, struct path *path)
{
	while (walk->steps++ < MAX_INSTRUCTIONS) {
		struct ks_effects effects = effects_at(walk->image, path->offset);
		uint8_t *visited = &walk->visited[path->offset % VISITED_BITS / 8];
		uint8_t bit = (uint8_t)(1 << path->offset % 8);

		if (path->offset == walk->goal && walk->goal)
			return true;
		if (path->follows_call && effects.is_padding) {
			path->follows_call = false;
			queue(walk, *path, path->offset, DOUBT_OF_PADDED_CALL);
			return false;
		}
		if (*visited & bit || effects.flow == KS_FLOW_STOPS)
			return false;
		*visited |= bit;
		path->follows_call = false;
		apply(path, &effects);

		uint64_t next = path->offset + effects.size,
			 target = path->offset + (uint64_t)effects.distance;

		if (effects.flow == KS_FLOW_RETURNS ||
		    (effects.flow == KS_FLOW_JUMPS_ANYWHERE && path->has_released))
			return !walk->goal;
		if (effects.flow == KS_FLOW_BRANCHES) {
			path->has_pushed = path->has_released = false;
			queue(walk, *path, target, 0);
		}
		if (effects.flow != KS_FLOW_JUMPS && next == walk->end && next != walk->goal)
			return false;
		if (effects.flow == KS_FLOW_CALLS)
			note_call(path);
		if (effects.flow == KS_FLOW_CALLS || effects.flow == KS_FLOW_JUMPS_ANYWHERE) {
			queue(walk, *path, next,
			      path->follows_call ? DOUBT_OF_CALL : DOUBT_OF_SWITCH);
			return false;
		}
		path->offset = effects.flow == KS_FLOW_JUMPS ? target : next;
	}
	return false;
}

/* @own is the base of the register's unchanged value. */
static struct ks_location location_of(struct value value, struct value cfa, enum base own)
{
	if (value.is_loaded && value.base == cfa.base && value.offset < cfa.offset)
		return (struct ks_location){ KS_AT_CFA, .value = value.offset - cfa.offset };
	return (struct ks_location){ .kind = !value.is_loaded && value.base == own && !value.offset
						     ? KS_UNCHANGED
						     : KS_UNDEFINED };
}

/* The CFA is @base plus @size. @saved has the caller's registers, in the same terms as @cfa. */
static bool make_rule(const struct ks_abi *abi, enum base base, int32_t size, struct value cfa,
		      const struct value *saved, struct ks_unwind_rule *out)
{
	*out = ks_frame_pointer_rule(abi);
	out->kind = KS_RULE_CALL;
	out->is_from_code = true;
	out->cfa = (struct ks_location){ KS_IS_REGISTER, base == SP ? abi->sp : abi->fp, size };
	out->registers[abi->sp].kind = KS_UNCHANGED;
	out->registers[abi->fp] = location_of(saved[KS_FRAME_POINTER], cfa, FP);
	if (abi->link != KS_NO_REGISTER) {
		out->return_register = abi->link;
		out->registers[abi->link] = location_of(saved[KS_LINK_REGISTER], cfa, LINK);
		out->registers[abi->ip].kind = KS_UNDEFINED;
	}
	for (int i = KS_SAVED_RBX; abi == &ks_abi_x86_64 && i < KS_FRAME_REGISTERS; i++)
		out->registers[i == KS_SAVED_RBX ? 3 : 12 + i - KS_SAVED_R12] =
			location_of(saved[i], cfa, OTHER);
	return out->registers[abi->fp].kind != KS_UNDEFINED &&
	       out->registers[out->return_register].kind != KS_UNDEFINED;
}

/* A function aligns the stack for its calls, which takes a frame. */
static bool can_call_from(const struct walk *walk, int32_t frame_bytes)
{
	return frame_bytes >= 16 && (walk->allows_misaligned || !(frame_bytes % 16));
}

static int32_t bytes_of_call(const struct ks_abi *abi)
{
	return abi->link == KS_NO_REGISTER ? 8 : 0;
}

static bool rule_at_return(const struct walk *walk, const struct path *path,
			   struct ks_unwind_rule *out)
{
	const struct ks_abi *abi = walk->image->abi;
	struct value cfa = plus(path->sp, bytes_of_call(abi));

	return (cfa.base == SP || cfa.base == FP) && path->sp.offset >= 0 &&
	       (path->sp_at_call.base != cfa.base ||
		can_call_from(walk, cfa.offset - path->sp_at_call.offset)) &&
	       make_rule(abi, cfa.base, cfa.offset, cfa, path->registers, out);
}

/* The cold part of a function has an FDE of its own but no prologue, and so yields no rule. */
static bool rule_after_prologue(const struct walk *walk, const struct path *path,
				struct ks_unwind_rule *out)
{
	const struct ks_abi *abi = walk->image->abi;
	struct value cfa = { SP, .offset = bytes_of_call(abi) }, saved[KS_ARRAY_LEN(path->saved)];
	struct value from = path->sp.base == SP ? path->sp : path->registers[KS_FRAME_POINTER];

	for (size_t i = 0; i < KS_ARRAY_LEN(saved); i++) {
		struct value address = path->saved[i].address;

		saved[i] = address.base ? (struct value){ address.base, true, address.offset }
					: path->registers[i];
	}
	return from.base == SP && !from.is_loaded &&
	       can_call_from(walk, cfa.offset - from.offset) &&
	       make_rule(abi, path->sp.base == SP ? SP : FP, cfa.offset - from.offset, cfa, saved,
			 out);
}

static struct path take_least_doubtful(struct walk *walk)
{
	struct path *best = &walk->paths[walk->count - 1];

	for (struct path *path = walk->paths; path < walk->paths + walk->count; path++)
		if (path->doubt < best->doubt)
			best = path;

	struct path taken = *best;

	*best = walk->paths[--walk->count];
	return taken;
}

static bool walk_from(struct walk *walk, uint64_t offset, bool follows_call,
		      struct ks_unwind_rule *out)
{
	struct path path = {
		offset, .sp.base = SP,
		.registers = { [KS_FRAME_POINTER].base = FP, [KS_LINK_REGISTER].base = LINK }
	};

	for (int i = KS_SAVED_RBX; i < KS_FRAME_REGISTERS; i++)
		path.registers[i].base = OTHER;
	if (follows_call)
		note_call(&path);
	queue(walk, path, offset, 0);
	while (walk->count && walk->steps < MAX_INSTRUCTIONS) {
		path = take_least_doubtful(walk);
		if (follow(walk, &path) &&
		    (walk->goal ? rule_after_prologue : rule_at_return)(walk, &path, out))
			return true;
	}
	return false;
}

/*
 * Returns the last place below @offset that looks like the start of a function, or 0: it makes a
 * frame, and no code runs into it. Decoding finds the bounds of instructions after a few of them.
 */
static uint64_t find_prologue(struct ks_image *image, uint64_t offset)
{
	uint64_t at = (offset - KS_MIN(offset, MAX_SWEEP_BYTES)) / 4 * 4, found = 0, block = 0;
	bool is_reached = true, follows_call = false;

	while (at < offset) {
		struct ks_effects effects = effects_at(image, at);

		if (effects.is_padding && follows_call)
			is_reached = false;
		if (!is_reached && !effects.is_padding) {
			block = at;
			is_reached = true;
		}
		if (block && effects.sp_before < 0 && at - block < MAX_PROLOGUE_BYTES)
			found = block;
		/* A block that calls or branches first lies within a function, and pushes
		 * arguments. */
		if (effects.flow != KS_FLOW_GOES_ON)
			block = 0;
		follows_call = effects.flow == KS_FLOW_CALLS;
		is_reached &= effects.flow == KS_FLOW_GOES_ON || follows_call ||
			      effects.flow == KS_FLOW_BRANCHES;
		at += effects.size ?: 4;
	}
	return found;
}

/* A thread's main loop never returns, but its prologue tells the same. */
static bool walk_from_prologue(struct ks_image *image, uint64_t offset, uint64_t start,
			       uint64_t end, struct ks_unwind_rule *out)
{
	return start && walk_from(&(struct walk){ image, end, .goal = offset }, start, false, out);
}

bool ks_rule_by_walking(struct ks_image *image, uint64_t offset, bool is_interrupted,
			bool is_in_hole, uint64_t start, uint64_t end, struct ks_unwind_rule *out)
{
	/*
	 * Code that has no FDE at all was seldom made by a C compiler, and need not keep its
	 * habits. With a link register, a caller keeps a frame pointer, which is better evidence
	 * than those.
	 */
	bool has_habits = is_in_hole && image->abi->link == KS_NO_REGISTER;
	bool is_found = offset != end && walk_from(&(struct walk){ image, .end = end }, offset,
						   !is_interrupted, out);

	if (!is_found)
		is_found = walk_from_prologue(
			image, offset, start || !has_habits ? start : find_prologue(image, offset),
			end, out);
	/* GCC does not align the stack for a function of the same file that has no need of it. */
	if (!is_found && has_habits && offset != end)
		is_found = walk_from(&(struct walk){ image, .end = end, .allows_misaligned = true },
				     offset, !is_interrupted, out);
	if (!is_found)
		return false;
	out->start = start;
	out->end = end;
	return true;
}

bool ks_runs_straight(struct ks_image *image, uint64_t from, uint64_t to)
{
	for (struct ks_effects effects; from <= to; from += effects.size) {
		effects = effects_at(image, from);
		if (to - from < effects.size)
			return true;
		if (effects.flow != KS_FLOW_GOES_ON && effects.flow != KS_FLOW_CALLS)
			break;
	}
	return false;
}
