#include "program/solver/flow.h"

#include "program/arch/x86_code.h"
#include "program/walk/effects.h"

#define MAX_CALLS 32768
#define MAX_FUNCTIONS 8192
#define MAX_STRETCHES 4096
#define MAX_FUNCTION_BYTES (128 << 10)
/* So many of one function's jumps are looked up in its unwind tables. */
#define MAX_JUMPS 512
#define MAX_RUNS 48
#define MAX_RUN_BYTES 8192
/* In a function of unknown size, a longer branch is taken to lead to its cold part. */
#define MAX_BRANCH_BYTES 32768
/* So much code after its last known instruction is searched for more of it. */
#define PATIENCE_BYTES 256
#define SWITCH_PATIENCE_BYTES 4096
#define FUNCTION_ALIGNMENT 16
#define INTERPRETER_BYTES 16384
#define READ_BYTES 256
#define BYTES_PER_STEP 32
#define STEPS_PER_JUMP 4
#define STEPS_PER_WALK 6

static void empty(struct ks_map *map)
{
	KS_MAP_FOR_EACH(slot, map)
		free(slot->value);
	ks_map_fini(map);
}

void ks_flow_cache_fini(struct ks_flow_cache *cache)
{
	empty(&cache->calls);
	empty(&cache->functions);
	empty(&cache->stretches);
	empty(&cache->prologues);
}

struct ks_flow_item {
	uint64_t hole_serial; /* of the image when a read of code met a hole; 0 if none did */
	uint64_t content[];
};

/*
 * Finds the item for @place, or begins one. Most files keep some holes for good, so only what has
 * itself met one is read again when they are retried.
 */
static void *item_of(struct ks_flow_reader *reader, struct ks_map *map, size_t most,
		     struct ks_code_place place, size_t size, bool *is_new)
{
	uint64_t key = ks_hash_pair(place.image->id, place.offset);
	struct ks_flow_item *item = ks_map_get(map, key);

	*is_new = !item || (item->hole_serial && item->hole_serial != place.image->serial);
	if (!item && map->len >= most)
		empty(map);
	if (!item)
		ks_map_put(map, key, item = ks_calloc(1, sizeof(*item) + size));
	else if (*is_new)
		memset(item, 0, sizeof(*item) + size);
	reader->item = item;
	return item->content;
}

static size_t read_code(struct ks_flow_reader *reader, struct ks_code_place place, void *to,
			size_t room)
{
	size_t size = ks_image_read_some(place.image, place.offset, to, room);

	if (size < room)
		reader->item->hole_serial = place.image->serial;
	return size;
}

static bool is_readable(const struct ks_flow_reader *reader, struct ks_code_place place)
{
	return place.image && place.image->abi == reader->process->abi;
}

static struct ks_code_place moved(struct ks_code_place place, int64_t distance)
{
	place.offset += (uint64_t)distance;
	return place;
}

const struct ks_unwind_rule *ks_flow_rule_of(struct ks_flow_reader *reader,
					     const struct ks_registers *registers,
					     struct ks_code_place place)
{
	const struct ks_unwind_rule *rule =
		ks_unwinder_rule(reader->unwinder, reader->process, registers, place);

	/* A rule that no table gives may have taken a long walk through code. */
	reader->steps_left -=
		rule->kind == KS_RULE_CALL && !rule->is_from_code ? 1 : STEPS_PER_WALK;
	return rule;
}

const struct ks_unwind_rule *ks_flow_rule(struct ks_flow_reader *reader, struct ks_code_place place,
					  bool is_interrupted)
{
	return ks_flow_rule_of(reader, &(struct ks_registers){ .is_interrupted = is_interrupted },
			       place);
}

struct code_stream {
	struct ks_flow_reader *reader;
	struct ks_code_place place; /* of the next instruction */
	size_t at, size;
	uint8_t bytes[READ_BYTES];
};

static struct ks_x86_instruction read_instruction(struct code_stream *stream)
{
	if (stream->size - stream->at < KS_X86_MAX_INSTRUCTION_BYTES) {
		stream->size = read_code(stream->reader, stream->place, stream->bytes,
					 sizeof(stream->bytes));
		stream->at = 0;
	}

	struct ks_x86_instruction next = ks_x86_decode(
		(struct ks_span){ stream->bytes + stream->at, stream->size - stream->at });

	stream->at += next.size;
	stream->place.offset += next.size;
	return next;
}

/* ---- The call before a return address ---- */

static struct ks_x86_instruction read_call_before(struct ks_flow_reader *reader,
						  struct ks_code_place place)
{
	/* A shorter call can be the end of a longer one, so the usual and the longer come first. */
	static const uint8_t sizes[] = { 5, 6, 7, 3, 4, 2 };
	uint8_t before[KS_X86_CALL_BYTES];

	if (read_code(reader, moved(place, -KS_X86_CALL_BYTES), before, sizeof(before)) <
	    sizeof(before))
		return (struct ks_x86_instruction){ 0 };
	for (size_t i = 0; i < KS_ARRAY_LEN(sizes); i++) {
		struct ks_x86_instruction call = ks_x86_decode(
			(struct ks_span){ before + sizeof(before) - sizes[i], sizes[i] });

		if (call.size == sizes[i] && call.flow == KS_X86_CALLS &&
		    (call.operand != KS_X86_TO_ADDRESS ||
		     moved(place, call.distance).offset < place.image->source.size))
			return call;
	}
	return (struct ks_x86_instruction){ 0 };
}

/* Most other addresses of code on a stack point to functions, which are aligned. */
static bool may_be_planted(struct ks_code_place place)
{
	const struct ks_abi *abi = place.image->abi;
	uint8_t bytes[KS_CODE_BYTES];
	struct ks_span code = { bytes, ks_image_read_some(place.image, place.offset, bytes,
							  sizeof(bytes)) };

	return place.offset % FUNCTION_ALIGNMENT || abi->ends_coroutine(code) ||
	       (code.len >= abi->sigreturn.len &&
		!memcmp(bytes, abi->sigreturn.data, abi->sigreturn.len));
}

static struct ks_return_site *site_at(struct ks_flow_reader *reader, struct ks_code_place place)
{
	bool is_new;
	struct ks_return_site *site =
		item_of(reader, &reader->cache->calls, MAX_CALLS, place, sizeof(*site), &is_new);

	if (is_new) {
		reader->steps_left--;
		site->call = read_call_before(reader, place);
		site->may_be_planted = !site->call.size && may_be_planted(place);
	}
	return site;
}

struct ks_return_site ks_flow_return_site(struct ks_flow_reader *reader, struct ks_code_place place)
{
	/* Where the code is not at hand, any address may follow a call. */
	if (!is_readable(reader, place))
		return (struct ks_return_site){ .call = { 1, KS_X86_CALLS,
							  .operand = KS_X86_TO_POINTER } };
	return *site_at(reader, place);
}

int32_t ks_flow_caller_bytes(struct ks_flow_reader *reader, struct ks_code_place place)
{
	struct ks_return_site *site = is_readable(reader, place) ? site_at(reader, place) : NULL;

	if (site && !site->caller_bytes && reader->steps_left >= 0) {
		const struct ks_unwind_rule *rule = ks_flow_rule(reader, place, false);

		if (rule->kind == KS_RULE_CALL && rule->cfa.kind == KS_IS_REGISTER &&
		    rule->cfa.reg == reader->process->abi->sp)
			site->caller_bytes = KS_MAX(rule->cfa.value, 0);
	}
	return site ? site->caller_bytes : 0;
}

/* ---- The jumps that leave a function ---- */

struct function_scan {
	struct ks_flow_reader *reader;
	struct ks_code_place entry;
	struct ks_function_flow *function;
	size_t jump_count;
	int64_t part_start,
		part_end; /* the other part of this function, once a jump has led there */
};

static bool has_frame(const struct function_scan *scan, const struct ks_unwind_rule *rule)
{
	return rule->cfa.kind == KS_IS_REGISTER &&
	       (rule->cfa.reg != scan->reader->process->abi->sp || rule->cfa.value != 8);
}

static const struct ks_unwind_rule *rule_at(struct function_scan *scan, int64_t distance)
{
	scan->jump_count++;
	scan->reader->steps_left -= STEPS_PER_JUMP;
	return ks_flow_rule(scan->reader, moved(scan->entry, distance), true);
}

static void add_exit(struct ks_function_flow *function, int64_t distance, bool is_slot)
{
	for (size_t i = 0; i < function->exit_count; i++)
		if (function->exits[i].distance == distance)
			return;
	if (function->exit_count < KS_MAX_EXITS)
		function->exits[function->exit_count++] =
			(struct ks_function_exit){ distance, is_slot };
	else
		function->is_open = true;
}

static void add_direct_jump(struct function_scan *scan, int64_t to)
{
	if ((to >= scan->function->start && to < scan->function->end) ||
	    (to >= scan->part_start && to < scan->part_end))
		return;

	const struct ks_unwind_rule *rule = rule_at(scan, to);

	/* Many jumps lead between a function and its cold part, and count as one. */
	if (rule->end && has_frame(scan, rule)) {
		to = scan->part_start = (int64_t)(rule->start - scan->entry.offset);
		scan->part_end = (int64_t)(rule->end - scan->entry.offset);
	}
	add_exit(scan->function, to, false);
}

/*
 * A tail call comes after the frame is undone. A rule from code cannot tell that of such a jump, so
 * then only the loop of an interpreter, which is large, is taken to stay within itself.
 */
static bool may_be_tail_call(struct function_scan *scan, int64_t distance)
{
	const struct ks_unwind_rule *rule = rule_at(scan, distance);

	if (rule->kind != KS_RULE_CALL || rule->is_from_code)
		return scan->function->end - scan->function->start < INTERPRETER_BYTES;
	return !has_frame(scan, rule);
}

/* A switch adds its table's address to an entry just before it jumps, or says "notrack". */
static bool is_jump_of_switch(const uint8_t *jump, size_t size_before)
{
	return *jump == 0x3e || (size_before == 3 && (jump[-3] & 0xf8) == 0x48 && jump[-2] == 0x01);
}

/* Whether what comes next is aligned as a function is, or is the padding before one. */
static bool may_begin_function(const struct code_stream *stream)
{
	struct ks_span code = { stream->bytes + stream->at, stream->size - stream->at };

	return !(stream->place.offset % FUNCTION_ALIGNMENT) || ks_x86_effects(code).is_padding;
}

/*
 * Finds the size of a function that no table describes. It reaches as far as its branches do. Code
 * beyond that, such as the cases of a switch, shows that it belongs by jumping back.
 */
static size_t measure_function(struct ks_flow_reader *reader, struct ks_code_place entry)
{
	size_t end = 0, furthest = 0, patience = PATIENCE_BYTES;
	struct code_stream stream = { reader, .place = entry };
	bool has_stopped = false;

	for (size_t at = 0; at < MAX_FUNCTION_BYTES && (at <= furthest || at < end + patience);) {
		struct ks_x86_instruction next = read_instruction(&stream);
		size_t from = at, to = (at += next.size) + (size_t)(int64_t)next.distance;
		bool is_direct = next.flow >= KS_X86_JUMPS && next.operand == KS_X86_TO_ADDRESS;

		if (!next.size)
			return from <= furthest ? from : end;
		if (from > furthest && !(is_direct && to && to < end))
			continue;
		end = at;
		/* Calls that never return, such as that of abort(), come after the usual way out.
		 */
		if (next.flow == KS_X86_STOPS || next.flow == KS_X86_JUMPS)
			has_stopped = true;
		else if (next.flow != KS_X86_CALLS || !has_stopped || !may_begin_function(&stream))
			furthest = KS_MAX(furthest, at);
		if (next.flow == KS_X86_BRANCHES && to < at + MAX_BRANCH_BYTES)
			furthest = KS_MAX(furthest, to);
		if (next.flow == KS_X86_JUMPS && !is_direct)
			patience = SWITCH_PATIENCE_BYTES;
	}
	return end;
}

static void read_jumps(struct function_scan *scan)
{
	struct ks_function_flow *function = scan->function;
	size_t size = KS_MIN((size_t)(function->end - function->start), MAX_FUNCTION_BYTES), at = 0;
	KS_AUTO_FREE uint8_t *code = ks_calloc(size + 1, 1);
	bool runs_on = true;

	size = read_code(scan->reader, moved(scan->entry, function->start), code, size);
	scan->reader->steps_left -= (int64_t)size / BYTES_PER_STEP;
	for (size_t size_before = 0; at < size && scan->jump_count < MAX_JUMPS; at += size_before) {
		struct ks_x86_instruction jump =
			ks_x86_decode((struct ks_span){ code + at, size - at });
		int64_t from = function->start + (int64_t)at, to = from + jump.size + jump.distance;

		if (!jump.size)
			break;
		if (jump.flow >= KS_X86_JUMPS && jump.operand == KS_X86_TO_ADDRESS)
			add_direct_jump(scan, to);
		else if (jump.flow == KS_X86_JUMPS && jump.operand == KS_X86_TO_SLOT)
			add_exit(function, to, true);
		else if (jump.flow == KS_X86_JUMPS && !function->is_open &&
			 !is_jump_of_switch(code + at, size_before))
			function->is_open = may_be_tail_call(scan, from);
		size_before = jump.size;
		runs_on &= jump.flow == KS_X86_GOES_ON || jump.flow == KS_X86_BRANCHES;
	}
	/* Assembly code has entries that set up a register, and run on into the next function. */
	if (runs_on && at && function->start + (int64_t)at == function->end)
		add_exit(function, function->end, false);
	/* Code that is in a hole has not run, and so has led nowhere. */
	function->is_open |= at < size;
}

/* One FDE covers all of the PLT, so its entries are told by their code. */
static bool read_stub(struct ks_flow_reader *reader, struct ks_code_place entry,
		      struct ks_function_flow *function)
{
	uint8_t code[KS_CODE_BYTES];
	size_t size = read_code(reader, entry, code, sizeof(code));
	size_t at = size >= 4 && !memcmp(code, "\xf3\x0f\x1e\xfa", 4) ? 4 : 0; /* endbr64 */
	struct ks_x86_instruction jump = ks_x86_decode((struct ks_span){ code + at, size - at });

	function->is_stub = jump.flow == KS_X86_JUMPS && jump.operand == KS_X86_TO_SLOT;
	if (function->is_stub) {
		function->end = (int64_t)at + jump.size;
		add_exit(function, function->end + jump.distance, true);
	}
	return function->is_stub;
}

const struct ks_function_flow *ks_flow_function(struct ks_flow_reader *reader,
						struct ks_code_place place)
{
	static const struct ks_function_flow unknown = { .is_open = true };
	bool is_new;

	if (!is_readable(reader, place) || reader->steps_left < 0)
		return &unknown;

	struct ks_function_flow *function =
		item_of(reader, &reader->cache->functions, MAX_FUNCTIONS, place, sizeof(*function),
			&is_new);

	if (!is_new || read_stub(reader, place, function))
		return function;

	struct function_scan scan = { reader, place, .function = function };
	const struct ks_unwind_rule *rule = rule_at(&scan, 0);

	/* A slot that is not yet bound leads back into the PLT, and on to the dynamic linker. */
	function->is_open = rule->cfa.kind == KS_IS_EXPRESSION;
	if (function->is_open)
		return function;
	if (rule->start < rule->end) {
		function->start = (int64_t)(rule->start - place.offset);
		function->end = (int64_t)(rule->end - place.offset);
	} else {
		function->is_measured = true;
		function->end = (int64_t)measure_function(reader, place);
		reader->steps_left -= (function->end + PATIENCE_BYTES) / BYTES_PER_STEP;
	}
	read_jumps(&scan);
	return function;
}

/* ---- The size of a frame ---- */

static int32_t read_prologue(struct ks_flow_reader *reader, struct ks_code_place entry)
{
	uint8_t code[READ_BYTES];
	size_t size = read_code(reader, entry, code, sizeof(code));
	int64_t bytes = 8;
	bool has_fp = false;

	for (size_t at = 0; at < size;) {
		struct ks_effects effects =
			ks_x86_effects((struct ks_span){ code + at, size - at });

		if (!effects.size || effects.sp != KS_SP_STAYS)
			return 0;
		if (has_fp && effects.flow != KS_FLOW_GOES_ON)
			break;
		bytes -= (int64_t)effects.sp_before + effects.sp_after;
		has_fp |= effects.sets_fp;
		at += effects.size;
	}
	return has_fp && bytes > 0 && bytes < INT32_MAX ? (int32_t)bytes : 0;
}

int32_t ks_flow_frame_bytes(struct ks_flow_reader *reader, struct ks_code_place entry)
{
	bool is_new;

	if (!is_readable(reader, entry))
		return 0;

	int32_t *bytes = item_of(reader, &reader->cache->prologues, MAX_FUNCTIONS, entry,
				 sizeof(*bytes), &is_new);

	if (is_new) {
		reader->steps_left -= READ_BYTES / BYTES_PER_STEP;
		*bytes = read_prologue(reader, entry);
	}
	return *bytes;
}

/* ---- What runs before the next call ---- */

/* All instructions that can run from one place on, until there is a call. */
struct stretch {
	bool is_open; /* there may be others */
	uint8_t count;
	struct {
		int32_t first, last;
	} runs[MAX_RUNS];
};

static bool holds(const struct stretch *stretch, int64_t distance)
{
	for (size_t i = 0; i < stretch->count; i++)
		if (distance >= stretch->runs[i].first && distance <= stretch->runs[i].last)
			return true;
	return false;
}

static void add_run(struct stretch *stretch, int64_t first)
{
	if (holds(stretch, first))
		return;
	if (stretch->count == MAX_RUNS || first < INT32_MIN / 2 || first > INT32_MAX / 2) {
		stretch->is_open = true;
		return;
	}
	stretch->runs[stretch->count].first = stretch->runs[stretch->count].last = (int32_t)first;
	stretch->count++;
}

static void read_run(struct ks_flow_reader *reader, struct ks_code_place origin,
		     struct stretch *stretch, size_t index)
{
	__auto_type run = &stretch->runs[index];
	struct code_stream stream = { reader, .place = moved(origin, run->first) };

	while (run->last - run->first < MAX_RUN_BYTES) {
		struct ks_x86_instruction next = read_instruction(&stream);
		int32_t end = run->last + next.size;

		if (!next.size || (next.flow == KS_X86_JUMPS && next.operand != KS_X86_TO_ADDRESS))
			break;
		if (next.flow >= KS_X86_JUMPS)
			add_run(stretch, (int64_t)end + next.distance);
		if ((next.flow != KS_X86_GOES_ON && next.flow != KS_X86_BRANCHES) ||
		    holds(stretch, end))
			return;
		run->last = end;
	}
	stretch->is_open = true;
}

enum ks_path ks_flow_path(struct ks_flow_reader *reader, struct ks_code_place place,
			  int64_t distance)
{
	bool is_new;

	if (!is_readable(reader, place) || reader->steps_left < 0)
		return KS_PERHAPS_PATH;

	struct stretch *stretch = item_of(reader, &reader->cache->stretches, MAX_STRETCHES, place,
					  sizeof(*stretch), &is_new);

	if (is_new)
		add_run(stretch, 0);
	for (size_t i = 0; is_new && i < stretch->count; i++) {
		read_run(reader, place, stretch, i);
		reader->steps_left -=
			1 + (stretch->runs[i].last - stretch->runs[i].first) / BYTES_PER_STEP;
	}
	return holds(stretch, distance) ? KS_PATH : stretch->is_open ? KS_PERHAPS_PATH : KS_NO_PATH;
}
