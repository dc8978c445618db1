#include "guest/kernel/clock.h"

/* Thousands of functions load the count, so all of this one must match. It has at most this size.
 */
#define CODE_BYTES 40
#define MAX_DISTANCE ((uint64_t)128 << 20)
/* The count starts five minutes before its low half wraps. The most is 35 years at 1000 Hz. */
#define LEAST_TICKS ((UINT64_C(1) << 32) - UINT64_C(300) * 1200)
#define MOST_TICKS (UINT64_C(1) << 40)

uint64_t ks_guest_ticks(const struct ks_guest_kernel *kernel)
{
	return ks_guest_variable(kernel, kernel->at.jiffies);
}

/* Passes over @size bytes of an instruction, if the code has it here. */
static bool skip(const uint8_t **code, const char *bytes, size_t size)
{
	bool is_there = !memcmp(*code, bytes, size);

	*code += is_there ? size : 0;
	return is_there;
}

/* mov DISTANCE(%rip), %rax */
static uint64_t x86_returned_address(const uint8_t *start, uint64_t gva)
{
	const uint8_t *code = start;

	/* endbr64 or the no-op that replaces it; then a call to ftrace, or its no-op. */
	if (!skip(&code, "\xf3\x0f\x1e\xfa", 4) && !skip(&code, "\x66\x0f\x1f\x00", 4))
		skip(&code, "\x0f\x1f\x40\xd6", 4);
	if (!skip(&code, "\x0f\x1f\x44\x00\x00", 5) && !skip(&code, "\x66\x66\x66\x66\x90", 5))
		code += *code == 0xe8 ? 5 : 0;
	/* A frame may be made on either side of the load. */
	skip(&code, "\x55", 1);
	skip(&code, "\x48\x89\xe5", 3);
	if (!skip(&code, "\x48\x8b\x05", 3))
		return 0;

	int32_t distance = (int32_t)ks_guest_uint(code, 4);
	uint64_t next = gva + (uint64_t)((code += 4) - start);

	skip(&code, "\x55", 1);
	skip(&code, "\x48\x89\xe5", 3);
	skip(&code, "\x5d", 1);
	/* ret, or a jump to the thunk that stands for it. */
	return *code == 0xc3 || *code == 0xe9 ? next + (uint64_t)(int64_t)distance : 0;
}

/* adrp xN, PAGE; ldr x0, [xN, OFFSET]; ret. Hints and ftrace's stub may stand between them. */
static uint64_t arm64_returned_address(const uint8_t *code, uint64_t gva)
{
	const uint32_t mov_x9_x30 = 0xaa1e03e9, ret = 0xd65f03c0;
	uint64_t page = 0, address = 0;
	uint32_t base = 0;

	for (size_t at = 0; at < CODE_BYTES; at += 4) {
		uint32_t word = (uint32_t)ks_guest_uint(code + at, 4);

		if (!page && (word & 0x9f000000) == 0x90000000) {
			uint32_t pages = (word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3);

			page = ((gva + at) & ~UINT64_C(0xfff)) +
			       (uint64_t)(2 * (int64_t)(int32_t)(pages << 11));
			base = word & 31;
		} else if (page && (word & 0xffc003ff) == (0xf9400000 | base << 5)) {
			address = page + UINT64_C(8) * (word >> 10 & 0xfff);
		} else if ((word & 0xfffff01f) != 0xd503201f && word != mov_x9_x30) {
			return word == ret ? address : 0;
		}
	}
	return 0;
}

uint64_t ks_guest_find_jiffies(const struct ks_guest_kernel *kernel, uint64_t image_offset)
{
	uint64_t function = kernel->at.jiffies_read;
	uint8_t code[CODE_BYTES];

	if (!ks_ram_read(&kernel->ram, function - image_offset, code, sizeof(code)))
		return 0;

	uint64_t gva = kernel->arch == KS_GUEST_X86_64 ? x86_returned_address(code, function)
						       : arm64_returned_address(code, function);

	if (gva - kernel->at.etext >= MAX_DISTANCE)
		return 0;

	uint64_t ticks = ks_ram_u64(&kernel->ram, gva - image_offset);

	return ticks >= LEAST_TICKS && ticks < MOST_TICKS ? gva : 0;
}
