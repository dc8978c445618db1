#include "capture/guests/python_log.h"

#include "capture/bpf/guest.h"
#include "perfdata/chunks/chunk.h"
#include "program/python/frames.h"
#include "program/python/interpreter.h"

#define FIRST_SCRIPT_GVA (UINT64_C(1) << 60)
#define FUNCTION_BYTES 16
#define MAX_FUNCTIONS 32768
#define SCRIPT_BYTES (UINT64_C(1) << 20)
#define MAX_TEXT_BYTES ((size_t)2 << 20)
/* A live reader forgets the files whose numbers are old. */
#define MAX_SCRIPTS (KS_GUEST_LIVE_FILES / 2)
#define MAX_MAPPED 65536
#define MAX_PROGRAMS 8192
/* All VMs share BPF's map, so no guest may churn it. */
#define MAX_TOLD_PER_ROUND 64

_Static_assert((MAX_FUNCTIONS + KS_GUEST_MAX_USER_FRAMES) * FUNCTION_BYTES <= SCRIPT_BYTES,
	       "one script may have all functions");

struct python_program {
	bool is_interpreter;
	uint64_t retry_serial; /* the image's serial if a hole was in the way, or else 0 */
	struct ks_python_interpreter interpreter;
};

static void forget_programs(struct ks_python_log *log)
{
	KS_MAP_FOR_EACH(slot, &log->programs)
		free(slot->value);
	ks_map_fini(&log->programs);
}

/* Each script then gets a new number, and is written again. */
static void forget_scripts(struct ks_python_log *log)
{
	log->first_script += (uint32_t)log->paths.keys.len;
	ks_interner_fini(&log->paths);
	ks_interner_fini(&log->functions);
	log->paths = log->functions = (struct ks_interner){ 0 };
	ks_map_fini(&log->mapped);
	log->function_counts.len = log->function_slots.len = log->text_bytes = 0;
}

void ks_python_log_fini(struct ks_python_log *log)
{
	forget_programs(log);
	forget_scripts(log);
	ks_map_fini(&log->told);
	free(log->function_counts.items);
	free(log->function_slots.items);
	ks_buf_fini(&log->text);
	*log = (struct ks_python_log){ .first_script = log->first_script };
}

void ks_python_log_begin_round(struct ks_python_log *log)
{
	ks_map_fini(&log->told);
	if (log->programs.len > MAX_PROGRAMS)
		forget_programs(log);
}

/* ---- Finding the interpreter ---- */

static struct ks_guest_file *file_of(struct ks_guest_region_match match)
{
	return match.is_certain && match.region->mapping.is_code ? match.region->file : NULL;
}

static const struct ks_python_interpreter *interpreter_in(struct ks_python_log *log,
							  const struct ks_guest_file *file)
{
	struct python_program *program = ks_map_get(&log->programs, file->number);
	struct ks_image *image = file->image;

	if (!program || (program->retry_serial && program->retry_serial != image->serial)) {
		uint64_t misses = image->misses;

		if (!program)
			ks_map_put(&log->programs, file->number,
				   program = KS_NEW(struct python_program));
		program->is_interpreter =
			image->abi && ks_python_recognize(image, &program->interpreter);
		program->retry_serial = !image->abi || image->misses != misses ? image->serial : 0;
	}
	return program->is_interpreter ? &program->interpreter : NULL;
}

/* The interpreter that a stack runs through. */
struct python_process {
	const struct ks_guest_file *file;
	const struct ks_python_interpreter *interpreter;
	uint64_t bias;
};

static bool find_process(struct ks_python_log *log, const struct ks_guest_stack *stack,
			 struct python_process *out)
{
	const struct ks_guest_file *last = NULL;

	for (size_t i = stack->kernel_count; i < stack->count; i++) {
		struct ks_guest_region_match match = stack->mappings[i - stack->kernel_count];

		out->file = file_of(match);
		if (!out->file || out->file == last)
			continue;
		last = out->file;
		out->interpreter = interpreter_in(log, out->file);
		if (!out->interpreter)
			continue;

		uint64_t address = ks_image_address_of(
			out->file->image, ks_guest_region_offset(match.region, stack->ips[i]));

		out->bias = stack->ips[i] - address;
		return address != KS_NOT_IN_IMAGE;
	}
	return false;
}

static void tell_bpf(struct ks_python_log *log, const struct ks_python_sample *sample,
		     const struct ks_guest_space *space, const struct python_process *process)
{
	if (log->told.len == MAX_TOLD_PER_ROUND || ks_map_get(&log->told, space->number))
		return;

	struct ks_python_layout layout = ks_python_layout_at(process->interpreter, process->bias);

	ks_map_put(&log->told, space->number, log);
	ks_guest_bpf_add_python(sample->bpf, sample->kvm, &sample->snapshot->task, &layout);
}

/* ---- Writing scripts and their functions ---- */

/* Returns the index of the script among the log's paths, once it is mapped in @space. */
static uint32_t put_script(struct ks_python_log *log, const struct ks_python_sample *sample,
			   struct ks_guest_space *space, struct ks_python_text file)
{
	const struct ks_guest_output *out = sample->tasks->out;

	log->text.len = 0;

	const char *path = file.bytes.len ? ks_python_text_utf8(&log->text, file) : "<unnamed>";
	uint32_t index = ks_intern(&log->paths, path, strlen(path));
	uint32_t number = log->first_script + index;
	uint64_t start = FIRST_SCRIPT_GVA + number * SCRIPT_BYTES;

	if (index == log->function_counts.len) {
		KS_VEC_PUSH(&log->function_counts, 0);
		log->text_bytes += log->text.len;
	}
	if (ks_map_get(&log->mapped, ks_key_of_pair(space->number, index)))
		return index;
	ks_map_put(&log->mapped, ks_key_of_pair(space->number, index), log);
	ks_guest_mapping_chunk_encode(
		out->records, out->id, ks_time_of_change(&space->announced_ns, sample->time_ns),
		&(struct ks_guest_mapping_chunk){ out->vm->pid, space->number, start,
						  start + SCRIPT_BYTES, .path = path,
						  .file = KS_GUEST_FIRST_SCRIPT | number });
	return index;
}

/* Returns the address that stands for @frame. */
static uint64_t put_frame(struct ks_python_log *log, const struct ks_python_sample *sample,
			  struct ks_guest_space *space, const struct ks_python_frame *frame)
{
	const struct ks_guest_output *out = sample->tasks->out;
	uint32_t script = put_script(log, sample, space, frame->file);
	uint32_t number = log->first_script + script;

	/* The key is the script's index and then the name, which has the prefix that perf shows. */
	log->text.len = 0;
	ks_buf_u32(&log->text, script);
	ks_buf_put(&log->text, "py::", 4);

	const char *key = ks_python_text_utf8(&log->text, frame->name);
	uint32_t index = ks_intern(&log->functions, key, log->text.len);
	bool is_new = index == log->function_slots.len;

	if (is_new) {
		KS_VEC_PUSH(&log->function_slots, log->function_counts.items[script]++);
		log->text_bytes += log->text.len;
	}

	uint64_t offset = (uint64_t)log->function_slots.items[index] * FUNCTION_BYTES;

	if (is_new)
		ks_guest_function_chunk_encode(
			out->records, out->id, KS_MAX(space->announced_ns, sample->time_ns - 1),
			&(struct ks_guest_function_chunk){ out->vm->pid,
							   KS_GUEST_FIRST_SCRIPT | number, offset,
							   FUNCTION_BYTES, key + sizeof(script) });
	/* A reader may look just before a return address, so this one is in its function's middle.
	 */
	return FIRST_SCRIPT_GVA + number * SCRIPT_BYTES + offset + FUNCTION_BYTES / 2;
}

/* ---- Splicing ---- */

static size_t place_frames(const struct ks_snapshot *snapshot, const struct ks_guest_stack *stack,
			   const struct python_process *process, struct ks_python_frame *out)
{
	struct ks_python_native_frame native[KS_GUEST_MAX_USER_FRAMES];
	size_t count = stack->count - stack->kernel_count;

	if (ks_python_is_entering(process->interpreter,
				  stack->ips[stack->kernel_count] - process->bias))
		return 0;
	for (size_t i = 0; i < count; i++)
		native[i] = (struct ks_python_native_frame){
			stack->user_sps[i], file_of(stack->mappings[i]) == process->file
		};
	return ks_python_frames(ks_snapshot_bytes(snapshot, KS_BPF_PYTHON_CHAIN_GVA, 1), native,
				count, out, KS_GUEST_MAX_USER_FRAMES - count);
}

void ks_python_log_splice(struct ks_python_log *log, const struct ks_python_sample *sample,
			  struct ks_guest_stack *stack)
{
	struct ks_python_frame frames[KS_GUEST_MAX_USER_FRAMES];
	struct python_process process;

	if (sample->snapshot->lacks_stacks || !find_process(log, stack, &process))
		return;

	struct ks_guest_space *space =
		ks_guest_spaces_get(sample->tasks->spaces, &sample->snapshot->task);
	size_t left = place_frames(sample->snapshot, stack, &process, frames);
	size_t native = stack->count - stack->kernel_count;
	uint64_t *ips = stack->ips + stack->kernel_count;

	if (!left)
		tell_bpf(log, sample, space, &process);
	if (log->functions.keys.len > MAX_FUNCTIONS || log->text_bytes > MAX_TEXT_BYTES ||
	    log->paths.keys.len > MAX_SCRIPTS || log->mapped.len > MAX_MAPPED)
		forget_scripts(log);
	stack->count += left;
	/* Going inwards from the outermost frame moves each address just once. */
	while (left) {
		if (frames[left - 1].native == native - 1) {
			left--;
			ips[native + left] = put_frame(log, sample, space, &frames[left]);
		} else {
			native--;
			ips[native + left] = ips[native];
		}
	}
}
