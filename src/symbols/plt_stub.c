#include "symbols/plt_stub.h"

#include <elf.h>

#include "base/cursor.h"

/* Steps over @bytes if they come next. */
static bool skip(struct ks_cursor *code, const char *bytes)
{
	size_t len = strlen(bytes);

	return ks_cursor_left(code) >= len && !memcmp(code->data + code->pos, bytes, len) &&
	       ks_cursor_bytes(code, len);
}

/* x86-64 has many PLT layouts, but each stub has "jmp *SLOT(%rip)" near its start. */
static bool decode_x86_64(struct ks_cursor *code, uint64_t address, struct ks_plt_stub *out)
{
	skip(code, "\xf3\x0f\x1e\xfa"); /* endbr64 */
	if (skip(code, "\x41\xbb"))	/* mold's "mov $INDEX,%r11d" */
		ks_cursor_u32(code);
	skip(code, "\xf2"); /* bnd */
	if (!skip(code, "\xff\x25"))
		return false;

	int64_t distance = ks_cursor_s32(code);

	out->slot_address = address + code->pos + (uint64_t)distance;
	/* A stub that cannot bind lazily has only padding after its jump. */
	if (!skip(code, "\x66\x90") && !skip(code, "\x90"))
		skip(code, "\xcc\xcc");
	out->size = code->pos == 8 ? 8 : 16;
	return true;
}

/* The stub is "adrp x16; ldr x17, [x16, #N]; add x16, x16, #N; br x17". */
static bool decode_arm64(struct ks_cursor *code, uint64_t address, struct ks_plt_stub *out)
{
	static const char nop[] = "\x1f\x20\x03\xd5";

	skip(code, "\x5f\x24\x03\xd5"); /* bti c */

	uint64_t page = (address + code->pos) & ~UINT64_C(0xfff);
	uint32_t adrp = ks_cursor_u32(code), load = ks_cursor_u32(code), add = ks_cursor_u32(code);
	uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), sign = 1 << 20;

	skip(code, "\x9f\x21\x03\xd5"); /* autia1716 */
	if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211 ||
	    (add & 0xffc003ff) != 0x91000210 || ks_cursor_u32(code) != 0xd61f0220)
		return false;
	out->slot_address = page + (((pages ^ sign) - sign) << 12) + (add >> 10 & 0xfff);
	/* With BTI or PAC, every stub is padded to the size of the longest form. */
	while (code->pos < KS_MAX_PLT_STUB_BYTES && skip(code, nop))
		;
	out->size = (uint32_t)code->pos;
	return true;
}

bool ks_plt_stub_decode(uint16_t machine, struct ks_span code, uint64_t address,
			struct ks_plt_stub *out)
{
	struct ks_cursor cur = ks_cursor_over(code.data, code.len, KS_HOST_IS_BIG_ENDIAN);
	bool is_stub = machine == EM_X86_64
			       ? decode_x86_64(&cur, address, out)
			       : machine == EM_AARCH64 && decode_arm64(&cur, address, out);

	return is_stub && !cur.failed && out->size <= code.len;
}
