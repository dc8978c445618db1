/* The numbers here are offsets in the headers of each version. x86-64 and arm64 have the same. */
#include "program/python/interpreter.h"

#include <elf.h>

#include "program/names/exports.h"

#define FINAL_RELEASE 0xf
#define MAX_PROLOGUE_BYTES 512
#define DEBUG_OFFSETS_COOKIE "xdebugpy"
#define DEBUG_OFFSETS_VERSION 8
#define DEBUG_OFFSETS_FREE_THREADED 16
#define MAX_MEMBER_OFFSET (1 << 20)

static const struct python_version {
	uint16_t number;
	/*
	 * From 3.13 on, _PyRuntime begins with a table of offsets, since they change even between
	 * patch releases. The layout here then gives the place of each in that table.
	 */
	bool has_debug_offsets;
	struct ks_python_layout layout;
} versions[] = {
	/* clang-format off */
	{ 0x30b, false,
	  { .interpreters_address = 40, .interpreter_next = 0, .interpreter_threads = 16,
	    .thread_next = 8, .thread_id = 152, .thread_frame = 56,
	    .has_cframes = true, .cframe_frame = 8, .cframe_previous = 16,
	    .frame_previous = 48, .frame_code = 32,
	    .code_name = 128, .code_file = 112, .code_first_line = 72, .ascii_header = 48 } },
	{ 0x30c, false,
	  { .interpreters_address = 40, .interpreter_next = 0, .interpreter_threads = 72,
	    .thread_next = 8, .thread_id = 136, .thread_frame = 56,
	    .has_cframes = true, .cframe_frame = 0,
	    .frame_previous = 8, .frame_code = 0, .frame_owner = 70, .entry_owner = 3,
	    .code_name = 128, .code_file = 112, .code_first_line = 68, .ascii_header = 40 } },
	{ 0x30d, true,
	  { .interpreters_address = 40, .interpreter_next = 64, .interpreter_threads = 72,
	    .thread_next = 168, .thread_id = 192, .thread_frame = 184,
	    .frame_previous = 232, .frame_code = 240, .frame_owner = 264, .entry_owner = 3,
	    .code_name = 296, .code_file = 280, .code_first_line = 312, .ascii_header = 560 } },
	{ 0x30e, true,
	  { .interpreters_address = 40, .interpreter_next = 64, .interpreter_threads = 72,
	    .thread_next = 192, .thread_id = 216, .thread_frame = 208,
	    .frame_previous = 256, .frame_code = 264, .frame_owner = 288, .entry_owner = 3,
	    .code_name = 336, .code_file = 320, .code_first_line = 352, .ascii_header = 640 } },
	/* clang-format on */
};

/* Returns UINT64_MAX for what cannot be read. */
static uint64_t word_at(struct ks_image *image, uint64_t address)
{
	uint8_t bytes[8];

	return ks_image_read_address(image, address, bytes, sizeof(bytes))
		       ? ks_little_uint(bytes, sizeof(bytes))
		       : UINT64_MAX;
}

/* Replaces each place in the table at @table by the offset that is found there. */
static bool look_up_offsets(struct ks_image *image, uint64_t table, uint64_t version,
			    struct ks_python_layout *layout)
{
	__u32 *const members[] = { &layout->interpreter_next, &layout->interpreter_threads,
				   &layout->thread_next,      &layout->thread_id,
				   &layout->thread_frame,     &layout->frame_previous,
				   &layout->frame_code,	      &layout->frame_owner,
				   &layout->code_name,	      &layout->code_file,
				   &layout->code_first_line,  &layout->ascii_header };

	if (word_at(image, table) != ks_little_uint((const uint8_t *)DEBUG_OFFSETS_COOKIE, 8) ||
	    word_at(image, table + DEBUG_OFFSETS_VERSION) != version ||
	    word_at(image, table + DEBUG_OFFSETS_FREE_THREADED))
		return false;
	for (size_t i = 0; i < KS_ARRAY_LEN(members); i++) {
		uint64_t offset = word_at(image, table + *members[i]);

		if (offset > MAX_MEMBER_OFFSET)
			return false;
		*members[i] = (uint32_t)offset;
	}
	layout->interpreters_address = word_at(image, table + layout->interpreters_address);
	return layout->interpreters_address <= MAX_MEMBER_OFFSET;
}

static const struct python_version *find_version(uint64_t version)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(versions); i++)
		if (versions[i].number == version >> 16 && (version >> 4 & 0xf) == FINAL_RELEASE)
			return &versions[i];
	return NULL;
}

static bool is_indirect_jump(const struct ks_abi *abi, const uint8_t *code, size_t at)
{
	if (abi->machine == EM_AARCH64)
		return at % 4 == 0 && (ks_little_uint(code + at, 4) & 0xfffffc1f) == 0xd61f0000;
	return code[at] == 0xff && ((code[at + 1] & 0xf8) == 0xe0 || code[at + 1] == 0x24);
}

/* The prologue ends by jumping to the first opcode's code. The hottest opcodes follow at once. */
static bool measure_prologue(struct ks_image *image, struct ks_python_interpreter *out)
{
	uint8_t code[MAX_PROLOGUE_BYTES + 4];

	if (!ks_image_read_address(image, out->evaluator_address, code, sizeof(code)))
		return false;
	for (out->prologue_bytes = 0; out->prologue_bytes < MAX_PROLOGUE_BYTES;
	     out->prologue_bytes++)
		if (is_indirect_jump(image->abi, code, out->prologue_bytes))
			break;
	return true;
}

bool ks_python_recognize(struct ks_image *image, struct ks_python_interpreter *out)
{
	uint64_t runtime = ks_image_export(image, "_PyRuntime");
	uint64_t version_address = runtime ? ks_image_export(image, "Py_Version") : 0;
	uint64_t version = version_address ? word_at(image, version_address) : 0;
	const struct python_version *known = find_version(version);

	if (!known)
		return false;
	out->layout = known->layout;
	if (known->has_debug_offsets && !look_up_offsets(image, runtime, version, &out->layout))
		return false;
	out->layout.interpreters_address += runtime;
	out->layout.code_type_address = ks_image_export(image, "PyCode_Type");
	out->evaluator_address = ks_image_export(image, "_PyEval_EvalFrameDefault");
	return out->layout.code_type_address && out->evaluator_address &&
	       measure_prologue(image, out);
}

struct ks_python_layout ks_python_layout_at(const struct ks_python_interpreter *interpreter,
					    uint64_t bias)
{
	struct ks_python_layout layout = interpreter->layout;

	layout.interpreters_address += bias;
	layout.code_type_address += bias;
	return layout;
}

bool ks_python_is_entering(const struct ks_python_interpreter *interpreter, uint64_t address)
{
	return address - interpreter->evaluator_address < interpreter->prologue_bytes;
}
