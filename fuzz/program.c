/* A program's file with holes: its names, its unwind rules, and stacks made of its own bytes. */
#include "fuzz.h"

#include <elf.h>

#include "base/map.h"
#include "program/names/functions.h"
#include "program/unwinder.h"

#define HOLE_BYTES 64
#define PLACES 24
#define STACK_WORDS 256

struct input {
	struct ks_span bytes;
	uint64_t seed, hole_share; /* of 256 */
	struct ks_image *image;
	uint64_t stack[STACK_WORDS];
};

static bool read_file(void *context, uint64_t offset, void *to, size_t size)
{
	const struct input *input = context;

	for (uint64_t at = offset / HOLE_BYTES; at * HOLE_BYTES < offset + size; at++)
		if (ks_hash_pair(input->seed, at) % 256 < input->hole_share)
			return false;
	memcpy(to, input->bytes.data + offset, size);
	return true;
}

/* The stack repeats itself through all memory. */
static struct ks_span bytes_at(void *context, uint64_t address, size_t size)
{
	const struct input *input = context;
	size_t at = address % sizeof(input->stack), left = sizeof(input->stack) - at;

	return size > left ? (struct ks_span){ 0 }
			   : (struct ks_span){ (const uint8_t *)input->stack + at, left };
}

/* The mapping is longer than the file, and generated code follows it. */
static bool find_code(void *context, uint64_t address, struct ks_code_place *out)
{
	const struct input *input = context;
	bool is_in_file = address < 2 * input->bytes.len;

	*out = (struct ks_code_place){ .image = is_in_file ? input->image : NULL,
				       .offset = address,
				       .is_generated = !is_in_file };
	return address < 3 * input->bytes.len;
}

static uint64_t some_code(const struct input *input, uint64_t number)
{
	uint64_t random = ks_hash_pair(input->seed, number);

	KS_VEC_FOR_EACH(segment, &input->image->segments)
		if (segment->type == PT_LOAD && segment->flags & PF_X && segment->size &&
		    number % 8)
			return segment->offset + random % segment->size;
	return random % input->bytes.len;
}

static void name(struct ks_functions *functions, uint64_t offset)
{
	struct ks_function function;

	if (!ks_functions_find(functions, offset, &function))
		return;
	if (offset < function.start || offset - function.start >= function.size)
		abort();
	fuzz_touch_text(function.name);
}

static void unwind(struct input *input, uint64_t ip)
{
	static struct ks_unwinder *unwinder;
	const struct ks_process_view process = { input->image->abi ?: &ks_abi_x86_64, UINT64_MAX,
						 .bytes_at = bytes_at, .find_code = find_code,
						 .context = input };
	struct ks_registers registers = { .is_interrupted = true };
	struct ks_user_frame frames[16];
	bool is_whole;

	unwinder = unwinder ?: ks_unwinder_new();
	for (unsigned int i = 0; i < process.abi->ip; i++)
		ks_register_set(&registers, i, input->stack[(ip + i) % STACK_WORDS] & ~UINT64_C(7));
	ks_register_set(&registers, process.abi->ip, ip);
	ks_unwind(unwinder, &process, registers, frames, KS_ARRAY_LEN(frames), &is_whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < EI_NIDENT)
		return 0;

	/* The padding of the ELF header chooses the holes and the places. */
	struct input input = { .bytes = { data, size },
			       .seed = ks_little_uint(data + EI_PAD + 1, 4),
			       .hole_share = data[EI_PAD] };
	KS_AUTO(ks_image) image = ks_image_new((struct ks_image_source){ read_file, &input, size });
	KS_AUTO(ks_functions) functions = ks_functions_new(image);

	input.image = image;
	for (size_t i = 0; i < STACK_WORDS; i++)
		input.stack[i] = some_code(&input, PLACES + i);
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < PLACES; i++) {
			name(functions, some_code(&input, i));
			unwind(&input, some_code(&input, i));
		}
		/* Pages come and go between rounds. */
		input.seed++;
		input.hole_share /= 2;
		ks_image_retry(image);
	}
	ks_functions_bytes(functions);
	return 0;
}
