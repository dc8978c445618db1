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
	    !ks_vspace_read_buf(space, ips_gva, 4 * count, &table->own_ips) ||
	    !ks_vspace_read_buf(space, entries_gva, ENTRY_BYTES * count, &table->own_entries))
		ks_orc_table_fini(table);
	table->ips.bytes = (struct ks_span){ table->own_ips.items, table->own_ips.len };
	table->entries.bytes = (struct ks_span){ table->own_entries.items, table->own_entries.len };
}

void ks_orc_table_fini(struct ks_orc_table *table)
{
	ks_buf_fini(&table->own_ips);
	ks_buf_fini(&table->own_entries);
	ks_guest_copy_free(table->ips_copy);
	ks_guest_copy_free(table->entries_copy);
	*table = (struct ks_orc_table){ 0 };
}

/* Most entries are calls whose frame is found from sp, so the commonest numbers stand for those. */
static void *find_format(const struct ks_guest_copy *copy)
{
	struct ks_orc_format *format = KS_NEW(struct ks_orc_format);
	size_t with_base[16] = { 0 }, with_kind[4] = { 0 };

	for (size_t at = 0; at < copy->content.bytes.len; at += ENTRY_BYTES) {
		const uint8_t *entry = copy->content.bytes.data + at;

		if (copy->content.absent && !ks_sparse_has(&copy->content, at, ENTRY_BYTES))
			continue;
		with_base[entry[4] & 15]++;
		with_kind[entry[5] & 3] += !!(entry[4] & 15);
	}
	*format =
		(struct ks_orc_format){ with_kind[2] > with_kind[0], with_base[3] > with_base[5] };
	return format;
}

struct ks_orc_format ks_orc_format_of(const struct ks_orc_table *table)
{
	return table->entries_copy ? *(const struct ks_orc_format *)table->entries_copy->parsed
				   : (struct ks_orc_format){ 0 };
}

bool ks_orc_table_update(struct ks_orc_table *table, const struct ks_guest_kernel *kernel)
{
	static const struct ks_table_kind ips_kind,
		entries_kind = { .parse = find_format, .free = free };
	const struct ks_known_symbols *at = &kernel->at;
	size_t count = (at->orc_ips_end - at->orc_ips) / 4;

	if (!at->orc_ips || !at->orc_entries || !count || count > MAX_ENTRIES)
		return false;

	bool has_gained = ks_guest_copy_update(&table->ips_copy, &ips_kind, &kernel->ram,
					       at->orc_ips - kernel->image_offset, 4 * count);

	has_gained |=
		ks_guest_copy_update(&table->entries_copy, &entries_kind, &kernel->ram,
				     at->orc_entries - kernel->image_offset, ENTRY_BYTES * count);
	if (!table->ips_copy || !table->entries_copy)
		return false;
	table->ips_gva = at->orc_ips;
	table->ips = table->ips_copy->content;
	table->entries = table->entries_copy->content;
	return has_gained;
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
	int32_t distance = (int32_t)ks_guest_uint(table->ips.bytes.data + 4 * index, 4);

	return table->ips_gva + 4 * index + (uint64_t)distance;
}

/* Returns the first entry from @index on whose address is there, or @end. */
static size_t next_present(const struct ks_sparse *ips, size_t index, size_t end)
{
	while (ips->absent && index < end && !ks_sparse_has(ips, 4 * index, 4))
		index += (KS_SPARSE_PAGE_BYTES + 3 -
			  (ips->skew + 4 * index) % KS_SPARSE_PAGE_BYTES) /
			 4;
	return KS_MIN(index, end);
}

struct ks_orc_rule ks_orc_find(const struct ks_orc_table *table, struct ks_orc_format format,
			       uint64_t gva)
{
	size_t count = table->ips.bytes.len / 4, above = 0;

	for (size_t end = count; above < end;) {
		size_t middle = (above + end) / 2, present = next_present(&table->ips, middle, end);

		if (present < end && ip_of(table, present) <= gva)
			above = present + 1;
		else
			end = middle;
	}
	/* Only the next address shows that this entry reaches as far as @gva. */
	if (!above || (above < count && !ks_sparse_has(&table->ips, 4 * above, 4)) ||
	    !ks_sparse_has(&table->entries, ENTRY_BYTES * (above - 1), ENTRY_BYTES))
		return (struct ks_orc_rule){ .is_absent = !count || table->ips.absent ||
							  table->entries.absent };

	const uint8_t *entry = table->entries.bytes.data + ENTRY_BYTES * (above - 1);
	struct ks_orc_rule rule = {
		.kind = kind_of(entry, format),
		.top = bases[format.new_registers][entry[4] & 15],
		.saved_bp = bases[format.new_registers][entry[4] >> 4],
	};

	rule.top.offset = (int16_t)ks_guest_uint(entry, 2);
	rule.saved_bp.offset = (int16_t)ks_guest_uint(entry + 2, 2);
	return rule;
}
