/*
 * Nothing points to the tables, so they are found by their content. Their order is
 *
 *   before 6.4:  offsets, base, count, names, markers, [name order], tokens, token index
 *   6.4 to 6.19: count, names, markers, tokens, token index, offsets, base, name order
 *   from 7.0:    the same without a base, and aligned to 4 bytes in place of 8
 *
 * Distributions backport these changes, so every layout is tried, and no version is asked.
 */
#include "symbols/kallsyms_tables.h"

#define TOKEN_COUNT 256
#define TOKEN_INDEX_BYTES (TOKEN_COUNT * sizeof(uint16_t))
#define NAMES_PER_MARKER 256
#define MIN_SYMBOLS (2 * NAMES_PER_MARKER)
#define MAX_SYMBOLS (2u << 20)
#define MAX_NAME_BYTES 1024
#define MAX_ALL_NAMES_BYTES ((size_t)128 << 20)
#define SHORT_TOKEN_BYTES 16
/* An arm64 image on disk has a base of 0 until it is relocated, so this one is assumed. */
#define NOMINAL_BASE UINT64_C(0xffff800080000000)

struct tables {
	struct ks_span image;
	size_t tokens_at, index_at;
	size_t align, count, count_at, names_at, markers_at;
};

static uint32_t u32_at(struct ks_span image, size_t at)
{
	return ks_load_u32(image.data + at, KS_HOST_IS_BIG_ENDIAN);
}

static size_t token_offset(struct ks_span image, size_t index_at, size_t token)
{
	return ks_load_u16(image.data + index_at + 2 * token, KS_HOST_IS_BIG_ENDIAN);
}

void ks_kallsyms_list_fini(struct ks_kallsyms_list *list)
{
	free(list->entries.items);
	ks_buf_fini(&list->names);
	*list = (struct ks_kallsyms_list){ 0 };
}

void ks_kallsyms_list_move(struct ks_kallsyms_list *list, uint64_t distance)
{
	KS_VEC_FOR_EACH(entry, &list->entries)
		entry->address += distance;
}

int ks_kallsyms_list_index(const struct ks_kallsyms_list *list, struct ks_kallsyms **out,
			   struct ks_error *err)
{
	KS_AUTO(ks_kallsyms) syms = ks_kallsyms_new();

	syms->table.symbols.cap = list->entries.len + 1;
	syms->table.symbols.items =
		ks_alloc_large(syms->table.symbols.cap * sizeof(struct ks_symbol));
	KS_VEC_FOR_EACH(entry, &list->entries)
		ks_kallsyms_add(syms, entry->address, entry->type,
				ks_kallsyms_entry_name(list, entry), NULL);
	KS_TRY(ks_kallsyms_settle(syms, err));
	*out = KS_TAKE(syms);
	return 0;
}

/* Returns the offset after @count strings, or 0 if they are too long for a token table. */
static size_t skip_strings(struct ks_span image, size_t at, size_t count)
{
	size_t end = KS_MIN(image.len, at + KS_KALLSYMS_TOKENS_MAX_BYTES / 2);

	while (count && at < end)
		count -= !image.data[at++];
	return count ? 0 : at;
}

/* Returns the offset of the token index, which follows the tokens after padding, or 0. */
static size_t index_after(struct ks_span image, size_t tokens_end)
{
	size_t at = KS_ALIGN_UP(tokens_end, 4);

	if (at % 8 && at + 4 <= image.len && !u32_at(image, at))
		at += 4;
	return tokens_end && at + TOKEN_INDEX_BYTES <= image.len ? at : 0;
}

/* Returns where the index of the token table at @tokens_at is, or 0 if this is no such table. */
static size_t check_tokens(struct ks_span image, size_t tokens_at)
{
	size_t index_at = index_after(image, skip_strings(image, tokens_at, TOKEN_COUNT));

	for (size_t token = 0, at = tokens_at; index_at && token < TOKEN_COUNT; token++) {
		if (token_offset(image, index_at, token) != at - tokens_at)
			return 0;
		at += strlen((const char *)image.data + at) + 1;
	}
	return tokens_at % 4 ? 0 : index_at;
}

/* Each character used in any name is its own token, so the ten digits always appear in a row. */
bool ks_kallsyms_find_tokens(struct ks_span image, size_t *at)
{
	static const char digits[] = { '0', 0, '1', 0, '2', 0, '3', 0, '4', 0,
				       '5', 0, '6', 0, '7', 0, '8', 0, '9', 0 };

	for (size_t from = *at; from < image.len; from++) {
		const uint8_t *found =
			memmem(image.data + from, image.len - from, digits, sizeof(digits));

		if (!found)
			break;
		from = (size_t)(found - image.data);

		size_t index_at = index_after(image, skip_strings(image, from, TOKEN_COUNT - '0'));
		size_t before = index_at ? token_offset(image, index_at, '0') : SIZE_MAX;

		if (before <= from - *at && check_tokens(image, from - before)) {
			*at = from - before;
			return true;
		}
	}
	return false;
}

/* A name is a count of tokens, then the tokens. From Linux 6.1 the count may take two bytes. */
static inline bool next_name(const struct tables *tables, size_t *at, struct ks_span *name)
{
	const uint8_t *data = tables->image.data;

	if (*at + 2 > tables->markers_at)
		return false;

	size_t len = data[(*at)++];

	if (len & 0x80)
		len = (len & 0x7f) | (size_t)data[(*at)++] << 7;
	*name = (struct ks_span){ data + *at, len };
	*at += len;
	return len && *at <= tables->markers_at;
}

/* Whether count, names and markers fill the room before the tokens exactly. */
static bool try_layout(struct tables *tables, size_t marker_bytes, bool has_name_order)
{
	size_t align = tables->align, count = tables->count;
	size_t markers = (count + NAMES_PER_MARKER - 1) / NAMES_PER_MARKER;
	size_t tail = KS_ALIGN_UP(markers * marker_bytes, align) +
		      (has_name_order ? KS_ALIGN_UP(3 * count, align) : 0);
	struct ks_span name;

	tables->names_at = tables->count_at + align;
	if (tables->count_at % align || tables->names_at + tail > tables->tokens_at)
		return false;
	tables->markers_at = tables->tokens_at - tail;
	if (u32_at(tables->image, tables->markers_at))
		return false;

	size_t at = tables->names_at +
		    u32_at(tables->image, tables->markers_at + (markers - 1) * marker_bytes);

	for (size_t i = (markers - 1) * NAMES_PER_MARKER; i < count; i++)
		if (!next_name(tables, &at, &name))
			return false;
	return KS_ALIGN_UP(at, align) == tables->markers_at;
}

static bool find_names(struct tables *tables)
{
	static const struct {
		uint8_t align, marker_bytes;
		bool has_name_order;
	} layouts[] = {
		{ 8, 4, false },
		{ 8, 4, true },	 /* 6.2, 6.3 and later releases of 6.1 */
		{ 4, 4, false }, /* from 7.0 */
		{ 8, 8, false }, /* before 4.20 */
	};

	for (size_t at = tables->tokens_at; at >= 4;) {
		at -= 4;

		uint32_t count = u32_at(tables->image, at);

		if (KS_LIKELY(count - MIN_SYMBOLS > MAX_SYMBOLS))
			continue;
		tables->count = count;
		tables->count_at = at;
		for (size_t i = 0; i < KS_ARRAY_LEN(layouts); i++) {
			tables->align = layouts[i].align;
			if (try_layout(tables, layouts[i].marker_bytes, layouts[i].has_name_order))
				return true;
		}
	}
	return false;
}

enum encoding {
	/* x86-64 before 6.15: a per-CPU offset as it is, or a negative distance from the base. */
	ABSOLUTE_PERCPU,
	FROM_BASE,
	FROM_SLOT, /* from 7.0 */
};

/*
 * A quick test of the first and last offset. The base is the first symbol that is not per-CPU, and
 * code lies below the tables.
 */
static bool ends_suit(enum encoding encoding, int32_t first, int32_t last)
{
	if (encoding == ABSOLUTE_PERCPU)
		return first >= -1 && last < -1;
	return encoding == FROM_BASE ? first >= 0 && last > first : first < 0;
}

/* Symbols are sorted by address, so a wrong position or encoding shows as disorder. */
static bool try_addresses(const struct tables *tables, size_t offsets_at, enum encoding encoding,
			  struct ks_kallsyms_entry *entries)
{
	size_t count = tables->count, base_at = offsets_at + KS_ALIGN_UP(4 * count, tables->align);
	struct ks_span image = tables->image;
	int64_t previous = INT64_MIN;
	uint64_t base = 0;

	if (base_at + (encoding == FROM_SLOT ? 0 : 8) > image.len)
		return false;
	if (encoding != FROM_SLOT)
		base = ks_load_u64(image.data + base_at, KS_HOST_IS_BIG_ENDIAN) ?: NOMINAL_BASE;

	if (!ends_suit(encoding, (int32_t)u32_at(image, offsets_at),
		       (int32_t)u32_at(image, offsets_at + 4 * (count - 1))) ||
	    (encoding != FROM_SLOT && (int64_t)base >= 0))
		return false;

	for (size_t i = 0, at = offsets_at; i < count; i++, at += 4) {
		int64_t offset = (int32_t)u32_at(image, at), distance = offset;

		if (encoding == FROM_SLOT)
			distance += (int64_t)at;
		else if (encoding == ABSOLUTE_PERCPU)
			distance = offset < 0 ? -1 - offset : offset - INT32_MAX - 1;
		if (distance < previous)
			return false;
		previous = distance;
		entries[i].address = encoding == ABSOLUTE_PERCPU && offset >= 0
					     ? (uint64_t)offset
					     : base + (uint64_t)distance;
	}
	return true;
}

static bool decode_addresses(const struct tables *tables, struct ks_kallsyms_list *list)
{
	size_t with_base = KS_ALIGN_UP(4 * tables->count, tables->align) + 8;
	size_t after = tables->index_at + TOKEN_INDEX_BYTES;

	for (enum encoding encoding = ABSOLUTE_PERCPU; encoding <= FROM_SLOT; encoding++) {
		list->floating = encoding == FROM_SLOT;
		if (try_addresses(tables, after, encoding, list->entries.items))
			return true;
		if (!list->floating && tables->count_at >= with_base &&
		    try_addresses(tables, tables->count_at - with_base, encoding,
				  list->entries.items))
			return true;
	}
	return false;
}

static bool decode_names(const struct tables *tables, struct ks_kallsyms_list *list)
{
	const char *tokens[TOKEN_COUNT];
	size_t lengths[TOKEN_COUNT], at = tables->names_at;
	struct ks_buf *names = &list->names;
	struct ks_span packed;

	for (size_t i = 0; i < TOKEN_COUNT; i++) {
		tokens[i] = (const char *)tables->image.data + tables->tokens_at +
			    token_offset(tables->image, tables->index_at, i);
		lengths[i] = strlen(tokens[i]);
	}
	names->cap = 3 * (tables->markers_at - at);
	names->items = ks_alloc_large(names->cap);
	KS_VEC_FOR_EACH(entry, &list->entries) {
		if (!next_name(tables, &at, &packed) || names->len > MAX_ALL_NAMES_BYTES)
			return false;
		KS_VEC_RESERVE(names, names->len + MAX_NAME_BYTES + KS_KALLSYMS_TOKENS_MAX_BYTES);

		uint8_t *name = names->items + names->len;
		size_t len = 0;

		/* The index follows the tokens, so a fixed-size copy stays inside the image. */
		for (size_t i = 0; i < packed.len && len <= MAX_NAME_BYTES; i++) {
			uint8_t token = packed.data[i];

			memcpy(name + len, tokens[token], SHORT_TOKEN_BYTES);
			if (KS_UNLIKELY(lengths[token] > SHORT_TOKEN_BYTES))
				memcpy(name + len, tokens[token], lengths[token]);
			len += lengths[token];
		}
		if (!len || len > MAX_NAME_BYTES)
			return false;
		name[len] = '\0';
		entry->type = (char)name[0];
		entry->name_at = (uint32_t)names->len + 1;
		entry->name_len = (uint16_t)(len - 1);
		names->len += len + 1;
	}
	return KS_ALIGN_UP(at, tables->align) == tables->markers_at;
}

bool ks_kallsyms_decode_tables(struct ks_span image, size_t tokens_at, struct ks_kallsyms_list *out)
{
	struct tables tables = { image, tokens_at, .index_at = check_tokens(image, tokens_at) };

	if (!tables.index_at || !find_names(&tables))
		return false;
	out->entries.len = out->entries.cap = tables.count;
	out->entries.items = ks_alloc_large(tables.count * sizeof(*out->entries.items));
	if (decode_addresses(&tables, out) && decode_names(&tables, out))
		return true;
	ks_kallsyms_list_fini(out);
	return false;
}

bool ks_kallsyms_looks_like_addresses(const uint8_t bytes[KS_KALLSYMS_PROBE_BYTES])
{
	const int32_t longest = 1 << 16, steps = KS_KALLSYMS_PROBE_BYTES / 4 - 1;
	struct ks_span probe = { bytes, KS_KALLSYMS_PROBE_BYTES };
	int32_t up = 0, down = 0;

	for (size_t at = 4; at < probe.len; at += 4) {
		int32_t step = (int32_t)(u32_at(probe, at) - u32_at(probe, at - 4));

		if (step > longest || step < -longest)
			return false;
		/* An alias is a step of 0, or of -4 where each offset counts from its own slot. */
		up += step > 0;
		down += step < -4;
	}
	return (!up || !down) && 2 * (up + down) > steps;
}
