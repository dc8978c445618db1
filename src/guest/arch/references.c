#include "guest/kernel/references.h"

#include "guest/memory/ram.h"
#include "program/arch/x86_decode.h"

static void add(struct ks_references *out, uint64_t gva, enum ks_use use)
{
	KS_VEC_PUSH(out, (struct ks_reference){ gva, use });
}

static enum ks_use x86_use(const struct ks_x86_constants *found)
{
	if (found->is_in_gs)
		return found->is_byte_store ? KS_USE_THIS_CPU_FLAG : KS_USE_THIS_CPU;
	return found->is_address_only ? KS_USE_ADDRESS : KS_USE_ACCESS;
}

void ks_x86_64_references(struct ks_span code, uint64_t gva, struct ks_references *out)
{
	for (size_t at = 0; at < code.len;) {
		struct ks_x86_constants found =
			ks_x86_decode_constants((struct ks_span){ code.data + at, code.len - at });

		at += found.size ?: 1;
		if (found.has_immediate)
			add(out, (uint64_t)(int64_t)found.immediate, KS_USE_ADDRESS);
		if (found.has_displacement)
			add(out,
			    (found.is_from_ip ? gva + at : 0) +
				    (uint64_t)(int64_t)found.displacement,
			    x86_use(&found));
	}
}

static uint64_t signed_field(uint32_t word, unsigned int low, unsigned int bits)
{
	return (uint64_t)((int64_t)((uint64_t)word << (64 - low - bits)) >> (64 - bits));
}

/* Notes a load or store of one register or a pair. Returns false for any other instruction. */
static bool follow_arm64_access(uint32_t word, uint64_t known[32], struct ks_references *out)
{
	uint64_t *base = &known[word >> 5 & 31], offset = 0;
	bool writes_back = false, is_offset_later = false;

	if ((word & 0x3f000000) == 0x39000000) {
		offset = (uint64_t)(word >> 10 & 0xfff) << (word >> 30);
	} else if ((word & 0x3f200000) == 0x38000000) {
		offset = signed_field(word, 12, 9);
		writes_back = word >> 10 & 1;
		is_offset_later = (word >> 10 & 3) == 1;
	} else if ((word & 0x3e000000) == 0x28000000) {
		offset = signed_field(word, 15, 7) << (word >> 31 ? 3 : 2);
		writes_back = word >> 23 & 1;
		is_offset_later = (word >> 23 & 3) == 1;
	} else if ((word & 0x3f200c00) == 0x38200800) {
		/* Either of two registers may hold the address, if the second is not scaled. */
		if (!*base && !(word >> 12 & 1))
			base = &known[word >> 16 & 31];
	} else if ((word & 0x3f000000) != 0x08000000) {
		return false;
	}
	if (*base)
		add(out, *base + (is_offset_later ? 0 : offset), KS_USE_ACCESS);
	if (*base && writes_back)
		*base += offset;
	if (word >> 22 & 1)
		known[word & 31] = 0;
	return true;
}

/*
 * An address is made in steps: adrp gives its page, and additions or an access give the rest. GCC
 * reaches all static variables of a file by offsets from one such address.
 */
void ks_arm64_references(struct ks_span code, uint64_t gva, struct ks_references *out)
{
	uint64_t known[32] = { 0 };

	for (size_t at = 0; at + 4 <= code.len; at += 4) {
		uint32_t word = (uint32_t)ks_guest_uint(code.data + at, 4);
		uint64_t *to = &known[word & 31], from = known[word >> 5 & 31];

		if ((word & 0x1f000000) == 0x10000000) { /* adr or adrp */
			uint64_t distance = signed_field(word, 5, 19) << 2 | (word >> 29 & 3);

			*to = word >> 31 ? (((gva + at) >> 12) + distance) << 12
					 : gva + at + distance;
		} else if ((word & 0xbf800000) == 0x91000000 &&
			   from) { /* add or sub of a constant */
			uint64_t amount = (uint64_t)(word >> 10 & 0xfff)
					  << (word >> 22 & 1 ? 12 : 0);

			*to = word >> 30 & 1 ? from - amount : from + amount;
			add(out, *to, KS_USE_ADDRESS);
		} else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
			*to = known[word >> 16 & 31];
		} else if (!follow_arm64_access(word, known, out) &&
			   ((word & 0x1c000000) == 0x10000000 ||
			    (word & 0x0e000000) == 0x0a000000)) {
			*to = 0; /* any other arithmetic */
		}
		known[31] = 0;
	}
}
