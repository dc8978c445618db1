#include "capture/guests/guest_log.h"

#include "capture/record/kernels.h"
#include "perfdata/chunk.h"

#define RECENT_ADDRESSES 1024
#define MAX_SPACES (KS_GUEST_LIVE_SPACES / 4)
#define MAX_MAPPINGS_PER_SPACE 1024
/* Each is a walk through the guest's memory. This bounds how long a guest can hold a round up. */
#define MAX_LOOKUPS_PER_ROUND 1000
/* A task may put another file at the same address. */
#define MAPPING_LIFE_NS (2 * KS_NS_PER_S)

struct known_mapping {
	struct ks_guest_mapping mapping;
	uint64_t seen_ns;
};

/* One program that one process runs. */
struct space {
	uint32_t number;
	bool has_ended;
	KS_VEC(struct known_mapping) mappings;
};

struct ks_guest_log {
	struct ks_guest *guest;
	enum ks_given_symbols given;

	uint64_t recent[RECENT_ADDRESSES];
	uint32_t generation; /* of the guest's code, for which @recent holds */
	struct ks_map kept;  /* functions, by a hash of start and size */
	struct ks_chunk_symbols fresh;

	struct ks_map spaces;
	uint32_t space_count, lookups;
};

struct ks_guest_log *ks_guest_log_new(struct ks_guest *guest, enum ks_given_symbols given)
{
	struct ks_guest_log *log = KS_NEW(struct ks_guest_log);

	log->guest = guest;
	log->given = given;
	return log;
}

static void forget_spaces(struct ks_guest_log *log)
{
	KS_MAP_FOR_EACH(slot, &log->spaces) {
		free(((struct space *)slot->value)->mappings.items);
		free(slot->value);
	}
	ks_map_fini(&log->spaces);
}

void ks_guest_log_free(struct ks_guest_log *log)
{
	if (!log)
		return;
	forget_spaces(log);
	ks_map_fini(&log->kept);
	free(log->fresh.items);
	free(log);
}

static struct ks_symbols_chunk symbols_head(const struct ks_guest_log *log,
					    const struct ks_guest_output *out)
{
	return (struct ks_symbols_chunk){
		.machine_pid = out->vm->pid,
		.boot = out->vm->boot,
		.start_time_ns = out->vm->start_time_ns,
		.kernel = true,
		.build_id = log->guest->kernel->build_id,
		.path = ks_kernel_dso_name(out->machines, out->vm->pid),
	};
}

/* By this a reader knows whether the image that it is given is the right one. */
static void put_build_id(const struct ks_guest_log *log, const struct ks_guest_output *out)
{
	struct ks_symbols_chunk head = symbols_head(log, out);
	size_t start = ks_chunk_begin(out->names, KS_CHUNK_SYMBOLS, out->id, out->time_ns);

	ks_symbols_chunk_put(out->names, &head);
	ks_encode_end(out->names, start, NULL);
}

static void announce(struct ks_guest_text *text, const struct ks_guest_output *out)
{
	const struct ks_guest_module *module = &text->module;
	struct ks_stamp stamp = { out->layout, .time_ns = out->time_ns, .id = out->id };

	text->announced = true;
	if (*module->name)
		ks_describe_module(
			out->names, out->vm->pid,
			&(struct ks_module){ module->name, module->text_gva, module->text_size },
			&stamp);
	else
		ks_describe_kernel(out->names, out->machines, out->vm->pid, text->functions,
				   &stamp);
}

bool ks_guest_log_address(struct ks_guest_log *log, uint64_t gva, const struct ks_guest_output *out)
{
	struct ks_guest_code *code = log->guest->code;
	uint64_t *recent = &log->recent[ks_hash_pair(gva, 0) % RECENT_ADDRESSES];

	if (log->generation != code->generation)
		memset(log->recent, 0, sizeof(log->recent));
	log->generation = code->generation;
	if (*recent == gva)
		return true;

	const struct ks_symbol *function = ks_guest_code_function(code, gva);

	if (!function)
		return false;
	*recent = gva;

	uint64_t key = ks_hash_pair(function->start, function->size);
	struct ks_guest_text *text = ks_guest_code_text(code, gva);

	if (log->given == KS_GIVEN_ALL)
		return true;
	if (!code->image.announced && ks_guest_code_image(code)) {
		announce(&code->image, out);
		put_build_id(log, out);
	}
	if (text && !text->announced)
		announce(text, out);
	if (log->given == KS_GIVEN_IMAGE && text == &code->image)
		return true;
	if (!ks_map_get(&log->kept, key))
		KS_VEC_PUSH(&log->fresh, (struct ks_chunk_symbol){ function->start, function->size,
								   function->name });
	ks_map_put(&log->kept, key, log);
	return true;
}

static struct space *space_of(struct ks_guest_log *log, const struct ks_guest_task *task)
{
	uint64_t key = ks_hash_pair(task->mm_gva,
				    ks_key_of_pair((uint32_t)task->pid, (uint32_t)task->exec_id));
	struct space *space = ks_map_get(&log->spaces, key);

	if (!space) {
		space = KS_NEW(struct space);
		space->number = log->space_count++;
		ks_map_put(&log->spaces, key, space);
	}
	return space;
}

uint32_t ks_guest_log_space(struct ks_guest_log *log, const struct ks_guest_task *task)
{
	return space_of(log, task)->number;
}

static void put_mapping(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			const struct space *space, const struct ks_guest_mapping *mapping,
			const struct ks_guest_output *out)
{
	KS_SCOPED(ks_buf) path = { 0 };
	struct ks_guest_mapping_chunk chunk = {
		.vmm_pid = out->vm->pid,
		.space = space->number,
		.start = mapping->start,
		.end = mapping->end,
		.path = mapping->is_vdso ? "[vdso]" : KS_GUEST_ANONYMOUS_PATH,
	};

	if (mapping->file_gva) {
		if (!ks_guest_mapping_path(kernel, mapping, &path))
			return;
		chunk.path = ks_buf_text(&path);
		chunk.offset = mapping->offset;
		chunk.build_id = ks_guest_mapping_build_id(kernel, task, mapping);
	}

	size_t start = ks_chunk_begin(out->names, KS_CHUNK_GUEST_MAPPING, out->id, out->time_ns);

	ks_guest_mapping_chunk_put(out->names, &chunk);
	ks_encode_end(out->names, start, NULL);
}

static struct known_mapping *known_at(const struct space *space, uint64_t gva)
{
	KS_VEC_FOR_EACH(known, &space->mappings)
		if (gva >= known->mapping.start && gva < known->mapping.end)
			return known;
	return NULL;
}

static bool is_same(const struct ks_guest_mapping *a, const struct ks_guest_mapping *b)
{
	return a->start == b->start && a->end == b->end && a->offset == b->offset &&
	       a->file_gva == b->file_gva && a->is_code == b->is_code;
}

/* Returns whether the task is seen to have code at @gva. */
static bool keep_user_address(struct ks_guest_log *log, const struct ks_guest_task *task,
			      uint64_t gva, const struct ks_guest_output *out)
{
	struct ks_guest_kernel *kernel = log->guest->kernel;
	struct space *space = space_of(log, task);
	struct known_mapping *known = known_at(space, gva);
	struct ks_guest_mapping found;

	if ((known && out->time_ns < known->seen_ns + MAPPING_LIFE_NS) || space->has_ended ||
	    log->lookups >= MAX_LOOKUPS_PER_ROUND)
		return known && known->mapping.is_code;
	log->lookups++;
	if (!ks_guest_mapping_find(kernel, task, gva, &found)) {
		space->has_ended = !ks_guest_task_is_unchanged(kernel, task);
		return known && known->mapping.is_code;
	}
	if (found.is_code && (!known || !is_same(&known->mapping, &found)))
		put_mapping(kernel, task, space, &found, out);
	if (!known && space->mappings.len == MAX_MAPPINGS_PER_SPACE)
		space->mappings.len = 0;
	known = known ?: KS_VEC_ADD(&space->mappings);
	*known = (struct known_mapping){ found, out->time_ns };
	return found.is_code;
}

void ks_guest_log_stack(struct ks_guest_log *log, const struct ks_guest_task *task,
			struct ks_guest_stack *stack, const struct ks_guest_output *out)
{
	/* A reader may name a return address by the call before it. */
	for (size_t i = 1; i < stack->kernel_count; i++) {
		ks_guest_log_address(log, stack->ips[i], out);
		ks_guest_log_address(log, stack->ips[i] - 1, out);
	}
	/* Code without frame pointers leads to any word of its memory, which must not be stored. */
	for (size_t i = stack->kernel_count; i < stack->count; i++)
		if (!keep_user_address(log, task, stack->ips[i], out) && i > stack->kernel_count)
			stack->count = i;
}

void ks_guest_log_flush(struct ks_guest_log *log, const struct ks_guest_output *out)
{
	ks_symbols_chunks_encode(out->names, symbols_head(log, out), &log->fresh, out->id,
				 out->time_ns);
	log->fresh.len = log->lookups = 0;
	if (log->spaces.len > MAX_SPACES)
		forget_spaces(log);
}
