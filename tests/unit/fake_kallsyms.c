#include "fake_kallsyms.h"

#include "base/text.h"

const struct fake_kallsyms_layout fake_kallsyms_layouts[FAKE_LAYOUTS] = {
	[FAKE_4_19] = { "4.19", 8, 8, .absolute_percpu = true },
	[FAKE_5_10] = { "5.10", 8, 4, .absolute_percpu = true },
	[FAKE_ARM64_5_10] = { "5.10", 8, 4, .absolute_percpu = false },
	[FAKE_6_2] = { "6.2", 8, 4, .has_name_order = true, .absolute_percpu = true },
	[FAKE_6_12] = { "6.12", 8, 4, true, true, .absolute_percpu = true },
	[FAKE_6_15] = { "6.15", 8, 4, true, true, .absolute_percpu = false },
	[FAKE_7_0] = { "7.0", 4, 4, true, true, .from_slot = true },
	[FAKE_ARM64_4_19] = { "4.19", 256, 8, .absolute_percpu = false },
	[FAKE_ARM64_4_20] = { "4.20", 256, 4, .absolute_percpu = false },
};

/* Tokens 1 and 2. Every other is one character. */
static const char *const long_tokens[] = { "filler_", "a_token_of_more_than_sixteen_bytes" };

static void put_addresses(struct ks_buf *out, uint64_t origin,
			  const struct fake_kallsyms_layout *layout,
			  const struct fake_symbol *symbols, size_t count)
{
	size_t first = 0;

	while ((int64_t)symbols[first].address >= 0)
		first++;

	uint64_t base = symbols[first].address;

	for (size_t i = 0; i < count; i++) {
		uint64_t value =
			symbols[i].address - (layout->from_slot ? origin + out->len : base);

		if (layout->absolute_percpu)
			value = i < first ? symbols[i].address : ~value;
		ks_buf_u32(out, (uint32_t)value);
	}
	ks_buf_pad(out, 0, layout->align);
	if (!layout->from_slot)
		ks_buf_u64(out, base);
	ks_buf_pad(out, 0, layout->align);
}

static void put_name(struct ks_buf *out, const char *name)
{
	KS_SCOPED(ks_buf) packed = { 0 };

	while (*name) {
		uint8_t token = 0;

		for (size_t i = 0; i < KS_ARRAY_LEN(long_tokens); i++)
			if (ks_starts_with(name, long_tokens[i]))
				token = (uint8_t)(i + 1);
		ks_buf_u8(&packed, token ?: (uint8_t)*name);
		name += token ? strlen(long_tokens[token - 1]) : 1;
	}
	if (packed.len > 127)
		ks_buf_u8(out, (uint8_t)(packed.len | 0x80));
	ks_buf_u8(out, (uint8_t)(packed.len > 127 ? packed.len >> 7 : packed.len));
	ks_buf_put(out, packed.items, packed.len);
}

static void put_tokens(struct ks_buf *out, size_t align)
{
	KS_SCOPED(ks_buf) index = { 0 };
	size_t start = out->len;

	for (size_t token = 0; token < 256; token++) {
		char alone[] = { (char)(token ?: '?'), 0 };

		ks_buf_u16(&index, (uint16_t)(out->len - start));
		ks_buf_string(out, token - 1 < KS_ARRAY_LEN(long_tokens) ? long_tokens[token - 1]
									 : alone);
	}
	ks_buf_pad(out, 0, align);
	ks_buf_put(out, index.items, index.len);
}

static void put_name_order(struct ks_buf *out, size_t count, size_t align)
{
	for (size_t i = 0; i < count; i++)
		ks_buf_put(out, (uint8_t[]){ 0, (uint8_t)(i >> 8), (uint8_t)i }, 3);
	ks_buf_pad(out, 0, align);
}

void fake_kallsyms_write(struct ks_buf *out, uint64_t origin, int number,
			 const struct fake_symbol *symbols, size_t count)
{
	const struct fake_kallsyms_layout *layout = &fake_kallsyms_layouts[number];
	KS_SCOPED(ks_buf) markers = { 0 };

	ks_buf_pad(out, 0, layout->align);
	if (!layout->addresses_last)
		put_addresses(out, origin, layout, symbols, count);
	ks_buf_u32(out, (uint32_t)count);
	ks_buf_pad(out, 0, layout->align);
	for (size_t i = 0, start = out->len; i < count; i++) {
		if (i % 256 == 0) {
			ks_buf_u32(&markers, (uint32_t)(out->len - start));
			ks_buf_pad(&markers, 0, layout->marker_bytes);
		}
		put_name(out, symbols[i].name);
	}
	ks_buf_pad(out, 0, layout->align);
	ks_buf_put(out, markers.items, markers.len);
	ks_buf_pad(out, 0, layout->align);
	if (layout->has_name_order && !layout->addresses_last)
		put_name_order(out, count, layout->align);
	put_tokens(out, layout->align);
	if (layout->addresses_last) {
		put_addresses(out, origin, layout, symbols, count);
		put_name_order(out, count, layout->align);
	}
}
