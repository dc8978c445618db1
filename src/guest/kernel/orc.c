#include "guest/kernel/orc.h"

/* An entry has s16 offsets for the top and for bp, 4 bits for the base of each, and the kind. */
#define ENTRY_BYTES 6
#define MAX_ENTRIES ((size_t)4 << 20)

#define REGISTER(name)                                                                             \
	{                                                                                          \
		KS_ORC_REGISTER, KS_X86_##name, 0                                                  \
	}

static const struct ks_orc_place bases[2][16] = {
	{ [1] = { .base = KS_ORC_TOP },
	  REGISTER(DX),
	  REGISTER(DI),
	  REGISTER(BP),
	  REGISTER(SP),
	  REGISTER(R10),
	  REGISTER(R13),
	  { .base = KS_ORC_BEHIND_BP },
	  { .base = KS_ORC_BEHIND_SP } },
	{ [1] = REGISTER(AX),
	  REGISTER(DX),
	  REGISTER(SP),
	  REGISTER(BP),
	  REGISTER(DI),
	  REGISTER(R10),
	  REGISTER(R13),
	  { .base = KS_ORC_TOP },
	  { .base = KS_ORC_BEHIND_SP },
	  { .base = KS_ORC_BEHIND_BP } },
};

void ks_orc_table_read(struct ks_orc_table *table, struct ks_vspace *space, uint64_t ips_gva,
		       uint64_t entries_gva, size_t count)
{
	table->ips_gva = ips_gva;
	if (!count || count > MAX_ENTRIES ||
	    !ks_vspace_read_buf(space, ips_gva, 4 * count, &table->ips) ||
	    !ks_vspace_read_buf(space, entries_gva, ENTRY_BYTES * count, &table->entries))
		ks_orc_table_fini(table);
}

void ks_orc_table_fini(struct ks_orc_table *table)
{
	ks_buf_fini(&table->ips);
	ks_buf_fini(&table->entries);
}

/* Most entries are calls whose frame is found from sp, so the commonest numbers stand for those. */
struct ks_orc_format ks_orc_format_of(const struct ks_orc_table *table)
{
	size_t with_base[16] = { 0 }, with_kind[4] = { 0 };

	for (size_t at = 0; at < table->entries.len; at += ENTRY_BYTES) {
		const uint8_t *entry = table->entries.items + at;

		with_base[entry[4] & 15]++;
		with_kind[entry[5] & 3] += !!(entry[4] & 15);
	}
	return (struct ks_orc_format){ with_kind[2] > with_kind[0], with_base[3] > with_base[5] };
}

static enum ks_orc_kind kind_of(const uint8_t *entry, struct ks_orc_format format)
{
	if (format.new_kinds)
		return (entry[5] & 7) <= KS_ORC_INTERRUPT ? entry[5] & 7 : KS_ORC_UNKNOWN;
	/* The flag for the end is bit 2, or in Linux 6.3 bit 3. */
	if (!(entry[4] & 15))
		return entry[5] & 12 ? KS_ORC_END : KS_ORC_UNKNOWN;
	return (entry[5] & 3) < 3 ? KS_ORC_CALL + (entry[5] & 3) : KS_ORC_UNKNOWN;
}

static uint64_t ip_of(const struct ks_orc_table *table, size_t index)
{
	int32_t distance = (int32_t)ks_guest_uint(table->ips.items + 4 * index, 4);

	return table->ips_gva + 4 * index + (uint64_t)distance;
}

struct ks_orc_rule ks_orc_find(const struct ks_orc_table *table, struct ks_orc_format format,
			       uint64_t gva)
{
	size_t index = 0, count = table->ips.len / 4;

	if (!count || gva < ip_of(table, 0))
		return (struct ks_orc_rule){ 0 };
	for (size_t half; (half = count / 2); count -= half)
		index += ip_of(table, index + half) <= gva ? half : 0;

	const uint8_t *entry = table->entries.items + ENTRY_BYTES * index;
	struct ks_orc_rule rule = {
		.kind = kind_of(entry, format),
		.top = bases[format.new_registers][entry[4] & 15],
		.saved_bp = bases[format.new_registers][entry[4] >> 4],
	};

	rule.top.offset = (int16_t)ks_guest_uint(entry, 2);
	rule.saved_bp.offset = (int16_t)ks_guest_uint(entry + 2, 2);
	return rule;
}
