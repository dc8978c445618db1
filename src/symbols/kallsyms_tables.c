/*
 * Nothing points to the tables, so they are found by their content. Their order is
 *
 *   before 6.4:  offsets, base, count, names, markers, [name order], tokens, token index
 *   6.4 to 6.19: count, names, markers, tokens, token index, offsets, base, name order
 *   from 7.0:    the same without a base, and aligned to 4 bytes in place of 8
 *
 * Before 5.0, arm64 aligns each of them to 256 bytes. Distributions backport these changes, so
 * every layout is tried, and no version is asked.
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
#define MAX_ALIGN 256
/* In a sparse image, this many addresses and groups of names must be there to prove a layout. */
#define MIN_KNOWN_ADDRESSES MIN_SYMBOLS
#define MIN_KNOWN_GROUPS 2
/* A guest can fill its RAM with numbers that look like counts. */
#define MAX_GROUPS_TRIED (1u << 19)

enum encoding {
	/* x86-64 before 6.15: a per-CPU offset as it is, or a negative distance from the base. */
	ABSOLUTE_PERCPU,
	FROM_BASE,
	FROM_SLOT, /* from 7.0 */
};

struct tables {
	const struct ks_sparse *sparse;
	struct ks_span image;
	size_t tokens_at, index_at;
	size_t align, marker_bytes, count, count_at, names_at, markers_at;
	size_t groups_tried, offsets_at, base_at;
	enum encoding encoding;
	uint64_t base;
};

static size_t aligned(const struct tables *tables, size_t at)
{
	return KS_ALIGN_UP(tables->sparse->skew + at, tables->align) - tables->sparse->skew;
}

static bool is_there(const struct tables *tables, size_t at, size_t size)
{
	return !tables->sparse->absent || ks_sparse_has(tables->sparse, at, size);
}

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

/* An entry without a name has ended the function before it, and may be a better name for its own.
 */
static void drop_nameless(const struct ks_kallsyms_list *list, struct ks_symtab *table)
{
	const struct ks_kallsyms_entry *entry = list->entries.items,
				       *end = entry + list->entries.len;
	size_t kept = 0;

	KS_VEC_FOR_EACH(symbol, &table->symbols) {
		while (entry < end && (entry->name_len || entry->address < symbol->start))
			entry++;
		if (entry == end || entry->address != symbol->start)
			table->symbols.items[kept++] = *symbol;
	}
	table->symbols.len = table->settled_len = kept;
}

int ks_kallsyms_list_index(const struct ks_kallsyms_list *list, struct ks_kallsyms **out,
			   struct ks_error *err)
{
	KS_AUTO(ks_kallsyms) syms = ks_kallsyms_new();

	syms->table.symbols.cap = list->entries.len + 1;
	syms->table.symbols.items =
		ks_alloc_large(syms->table.symbols.cap * sizeof(struct ks_symbol));
	KS_VEC_FOR_EACH(entry, &list->entries)
		ks_kallsyms_add(syms, entry->address, (char)(entry->name_len ? entry->type : 't'),
				ks_kallsyms_entry_name(list, entry), NULL);
	KS_TRY(ks_kallsyms_settle(syms, err));
	drop_nameless(list, &syms->table);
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

	while (at < tokens_end + MAX_ALIGN && at + 4 <= image.len && !u32_at(image, at))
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

static size_t group_count(const struct tables *tables)
{
	return (tables->count + NAMES_PER_MARKER - 1) / NAMES_PER_MARKER;
}

/* The names from one marker to the next. Only those before the first absent page can be read. */
struct group {
	size_t at, end, there_end, left;
	bool is_last;
};

static struct group group_of(const struct tables *tables, size_t number)
{
	size_t marker_at = tables->markers_at + number * tables->marker_bytes;
	struct group group = {
		.at = tables->names_at + u32_at(tables->image, marker_at),
		.end = tables->markers_at,
		.left = KS_MIN(tables->count - number * NAMES_PER_MARKER, NAMES_PER_MARKER),
		.is_last = number + 1 == group_count(tables),
	};

	if (!group.is_last)
		group.end =
			tables->names_at + u32_at(tables->image, marker_at + tables->marker_bytes);
	/* A group that is out of order is empty, and so fails to end where it should. */
	if (group.end > tables->markers_at || group.at > group.end)
		group.at = group.end = 0;
	group.there_end = group.at + ks_sparse_run(tables->sparse, group.at, group.end - group.at);
	return group;
}

/* A name is a count of tokens, then the tokens. From Linux 6.1 the count may take two bytes. */
static inline bool next_name(const struct tables *tables, struct group *group, struct ks_span *name)
{
	const uint8_t *data = tables->image.data;
	size_t at = group->at;

	if (!group->left || at + 2 > group->there_end)
		return false;

	size_t len = data[at++];

	if (len & 0x80)
		len = (len & 0x7f) | (size_t)data[at++] << 7;
	if (!len || at + len > group->there_end)
		return false;
	*name = (struct ks_span){ data + at, len };
	group->at = at + len;
	group->left--;
	return true;
}

/* Whether a group that has been read ends just where the next begins, or is cut by a hole. */
static bool ends_well(const struct tables *tables, const struct group *group)
{
	if (group->left)
		return group->there_end < group->end;
	return (group->is_last ? aligned(tables, group->at) : group->at) == group->end;
}

/* The last group proves a layout. Where that is absent, all others that are there have to. */
static bool names_fit(struct tables *tables)
{
	size_t whole = 0;

	for (size_t number = group_count(tables); number--;) {
		if (tables->groups_tried++ >= MAX_GROUPS_TRIED)
			return false;

		struct group group = group_of(tables, number);

		for (struct ks_span name; next_name(tables, &group, &name);)
			;
		if (!ends_well(tables, &group))
			return false;
		if (!group.left && group.is_last)
			return true;
		whole += !group.left;
	}
	return whole >= MIN_KNOWN_GROUPS;
}

/* Whether count, names and markers fill the room before the tokens exactly. */
static bool try_layout(struct tables *tables, bool has_name_order)
{
	size_t align = tables->align, markers_size = group_count(tables) * tables->marker_bytes;
	size_t tail = KS_ALIGN_UP(markers_size, align) +
		      (has_name_order ? KS_ALIGN_UP(3 * tables->count, align) : 0);

	tables->names_at = tables->count_at + align;
	if (aligned(tables, tables->count_at) != tables->count_at ||
	    tables->names_at + tail > tables->tokens_at)
		return false;
	tables->markers_at = tables->tokens_at - tail;
	return !u32_at(tables->image, tables->markers_at) &&
	       is_there(tables, tables->markers_at, markers_size) && names_fit(tables);
}

static bool find_names(struct tables *tables)
{
	static const struct {
		uint16_t align, marker_bytes;
		bool has_name_order;
	} layouts[] = {
		{ 8, 4, false },	 { 8, 4, true }, /* 6.2, 6.3 and later releases of 6.1 */
		{ 4, 4, false },			 /* from 7.0 */
		{ 8, 8, false },			 /* before 4.20 */
		{ MAX_ALIGN, 8, false }, { MAX_ALIGN, 4, false },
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
			tables->marker_bytes = layouts[i].marker_bytes;
			if (try_layout(tables, layouts[i].has_name_order))
				return true;
		}
	}
	return false;
}

/* Returns a number that grows with the symbol's address. False if that cannot be read. */
static inline bool distance_of(const struct tables *tables, size_t number, int64_t *distance)
{
	size_t at = tables->offsets_at + 4 * number;
	int64_t offset = (int32_t)u32_at(tables->image, at);

	if (tables->encoding == ABSOLUTE_PERCPU)
		*distance = offset < 0 ? -1 - offset : offset - INT32_MAX - 1;
	else
		*distance = tables->encoding == FROM_SLOT ? offset + (int64_t)at : offset;
	return is_there(tables, at, 4);
}

static uint64_t address_of(const struct tables *tables, int64_t distance)
{
	if (tables->encoding == ABSOLUTE_PERCPU && distance < 0)
		return (uint64_t)(distance + INT32_MAX + 1);
	return tables->base + (uint64_t)distance;
}

/* The base is the first symbol that is not per-CPU, and code lies below the tables. */
static bool ends_suit(const struct tables *tables, int64_t first, int64_t last)
{
	if (tables->encoding == ABSOLUTE_PERCPU)
		return last > 0 && last > first &&
		       (first <= 0 || !is_there(tables, tables->offsets_at, 4));
	return last > first &&
	       (tables->encoding == FROM_BASE ? first >= 0 : first < (int64_t)tables->count_at);
}

/* Symbols are sorted by address, so a wrong position or encoding shows as disorder. */
static bool try_addresses(struct tables *tables, size_t offsets_at)
{
	size_t end = offsets_at + 4 * tables->count, known = 0;
	int64_t first = 0, previous = INT64_MIN, distance;

	tables->offsets_at = offsets_at;
	tables->base = tables->base_at = 0;
	if (tables->encoding != FROM_SLOT) {
		tables->base_at = aligned(tables, end);
		if (!ks_sparse_has(tables->sparse, tables->base_at, 8))
			return false;
		tables->base =
			ks_load_u64(tables->image.data + tables->base_at, KS_HOST_IS_BIG_ENDIAN)
				?: KS_KALLSYMS_NOMINAL_BASE;
	}
	if (end > tables->image.len || (int64_t)tables->base > 0)
		return false;
	for (size_t i = 0; i < tables->count; i++) {
		if (!distance_of(tables, i, &distance))
			continue;
		if (distance < previous)
			return false;
		first = known++ ? first : distance;
		previous = distance;
	}
	return known >= MIN_KNOWN_ADDRESSES && ends_suit(tables, first, previous);
}

static bool find_addresses(struct tables *tables)
{
	size_t with_base = KS_ALIGN_UP(4 * tables->count, tables->align) + KS_MAX(tables->align, 8);

	for (tables->encoding = ABSOLUTE_PERCPU; tables->encoding <= FROM_SLOT; tables->encoding++)
		if (try_addresses(tables, tables->index_at + TOKEN_INDEX_BYTES) ||
		    (tables->encoding != FROM_SLOT && tables->count_at >= with_base &&
		     try_addresses(tables, tables->count_at - with_base)))
			return true;
	return false;
}

static bool find_tables(const struct ks_sparse *image, size_t tokens_at, struct tables *out)
{
	*out = (struct tables){ image, image->bytes, tokens_at,
				.index_at = check_tokens(image->bytes, tokens_at) };
	return out->index_at &&
	       is_there(out, tokens_at, out->index_at + TOKEN_INDEX_BYTES - tokens_at) &&
	       find_names(out) && find_addresses(out);
}

bool ks_kallsyms_measure(const struct ks_sparse *image, size_t tokens_at,
			 struct ks_kallsyms_extent *out)
{
	struct tables tables;

	if (!find_tables(image, tokens_at, &tables))
		return false;

	size_t end = tables.base_at ? tables.base_at + 8 : tables.offsets_at + 4 * tables.count;

	*out = (struct ks_kallsyms_extent){ KS_MIN(tables.offsets_at, tables.count_at),
					    KS_MAX(end, tables.index_at + TOKEN_INDEX_BYTES),
					    tables.base_at };
	return true;
}

struct tokens {
	const char *texts[TOKEN_COUNT];
	size_t lengths[TOKEN_COUNT];
};

static inline bool expand(const struct tokens *tokens, struct ks_span packed, struct ks_buf *names,
			  struct ks_kallsyms_entry *entry)
{
	KS_VEC_RESERVE(names, names->len + MAX_NAME_BYTES + KS_KALLSYMS_TOKENS_MAX_BYTES);

	uint8_t *name = names->items + names->len;
	size_t len = 0;

	/* The index follows the tokens, so a fixed-size copy stays inside the image. */
	for (size_t i = 0; i < packed.len && len <= MAX_NAME_BYTES; i++) {
		uint8_t token = packed.data[i];

		memcpy(name + len, tokens->texts[token], SHORT_TOKEN_BYTES);
		if (KS_UNLIKELY(tokens->lengths[token] > SHORT_TOKEN_BYTES))
			memcpy(name + len, tokens->texts[token], tokens->lengths[token]);
		len += tokens->lengths[token];
	}
	if (!len || len > MAX_NAME_BYTES)
		return false;
	name[len] = '\0';
	entry->type = (char)name[0];
	entry->name_at = (uint32_t)names->len + 1;
	entry->name_len = (uint16_t)(len - 1);
	names->len += len + 1;
	return names->len <= MAX_ALL_NAMES_BYTES;
}

static bool decode_names(const struct tables *tables, struct ks_kallsyms_list *list)
{
	struct ks_kallsyms_entry *entry = list->entries.items;
	struct tokens tokens;

	for (size_t i = 0; i < TOKEN_COUNT; i++) {
		tokens.texts[i] = (const char *)tables->image.data + tables->tokens_at +
				  token_offset(tables->image, tables->index_at, i);
		tokens.lengths[i] = strlen(tokens.texts[i]);
	}
	list->names.cap = 3 * (tables->markers_at - tables->names_at);
	list->names.items = ks_alloc_large(list->names.cap);
	ks_buf_u8(&list->names, 0); /* for entries that have no name */
	for (size_t number = 0; number < group_count(tables); number++) {
		struct group group = group_of(tables, number);

		for (struct ks_span packed; next_name(tables, &group, &packed);)
			if (!expand(&tokens, packed, &list->names, entry++))
				return false;
		if (!ends_well(tables, &group))
			return false;
		memset(entry, 0, group.left * sizeof(*entry));
		entry += group.left;
	}
	return true;
}

/* Symbols whose addresses are absent may have the address of the nearest known one on either side.
 */
static void decode_addresses(const struct tables *tables, struct ks_kallsyms_list *list)
{
	struct ks_kallsyms_entry *entries = list->entries.items;
	bool follows_hole = false;
	int64_t distance;

	for (size_t i = 0; i < tables->count; i++) {
		bool is_known = distance_of(tables, i, &distance);
		size_t len = list->entries.len;

		if (is_known) {
			entries[len] = follows_hole ? (struct ks_kallsyms_entry){ 0 } : entries[i];
			entries[list->entries.len++].address = address_of(tables, distance);
		} else if (len && !follows_hole) {
			entries[list->entries.len++] =
				(struct ks_kallsyms_entry){ .address = entries[len - 1].address };
		}
		follows_hole = !is_known;
	}
}

bool ks_kallsyms_decode_sparse(const struct ks_sparse *image, size_t tokens_at,
			       struct ks_kallsyms_list *out)
{
	struct tables tables;

	if (!find_tables(image, tokens_at, &tables))
		return false;
	out->entries.cap = tables.count;
	out->entries.items = ks_alloc_large(tables.count * sizeof(*out->entries.items));
	if (!decode_names(&tables, out)) {
		ks_kallsyms_list_fini(out);
		return false;
	}
	out->floating = tables.encoding == FROM_SLOT;
	decode_addresses(&tables, out);
	return true;
}

bool ks_kallsyms_decode_tables(struct ks_span image, size_t tokens_at, struct ks_kallsyms_list *out)
{
	return ks_kallsyms_decode_sparse(&(struct ks_sparse){ .bytes = image }, tokens_at, out);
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
