#include "guest/kernel/btf.h"

#include <linux/btf.h>

#define MAX_NESTING 8
/* Anonymous members can refer to each other in circles. */
#define MAX_MEMBERS_SEARCHED 16384

/* A type's header is followed by @bytes, and by @item_bytes for each of its vlen items. */
static const struct {
	uint8_t bytes, item_bytes;
} kinds[] = {
	[BTF_KIND_INT] = { 4, 0 },	[BTF_KIND_ARRAY] = { 12, 0 },
	[BTF_KIND_STRUCT] = { 0, 12 },	[BTF_KIND_UNION] = { 0, 12 },
	[BTF_KIND_ENUM] = { 0, 8 },	[BTF_KIND_FUNC_PROTO] = { 0, 8 },
	[BTF_KIND_VAR] = { 4, 0 },	[BTF_KIND_DATASEC] = { 0, 12 },
	[BTF_KIND_DECL_TAG] = { 4, 0 }, [BTF_KIND_ENUM64] = { 0, 12 },
};

struct type {
	uint32_t name, kind, size_or_type;
	bool has_bit_fields;
	struct ks_cursor items;
};

static struct type read_type(struct ks_cursor *cur)
{
	struct type type = { .name = ks_cursor_u32(cur) };
	uint32_t info = ks_cursor_u32(cur);

	type.kind = BTF_INFO_KIND(info);
	type.has_bit_fields = BTF_INFO_KFLAG(info);
	type.size_or_type = ks_cursor_u32(cur);
	if (type.kind >= KS_ARRAY_LEN(kinds))
		ks_cursor_give_up(cur);
	else
		type.items =
			ks_cursor_part(cur, kinds[type.kind].bytes + kinds[type.kind].item_bytes *
									     BTF_INFO_VLEN(info));
	return type;
}

static struct ks_span section(struct ks_cursor *head, struct ks_span data, uint64_t head_bytes)
{
	struct ks_cursor whole = ks_cursor_over(data.data, data.len, false);

	ks_cursor_bytes(&whole, head_bytes + ks_cursor_u32(head));

	struct ks_cursor part = ks_cursor_part(&whole, ks_cursor_u32(head));

	return (struct ks_span){ part.data, part.len };
}

static const char *string_at(const struct ks_btf *btf, uint32_t offset)
{
	return offset < btf->strings.len ? (const char *)btf->strings.data + offset : "";
}

static void keep_resident(struct ks_btf *btf, const struct ks_sparse *data)
{
	const uint8_t *last = memrchr(btf->strings.data, 0, btf->strings.len);

	btf->strings.len = last ? (size_t)(last + 1 - btf->strings.data) : 0;
	btf->types.len =
		ks_sparse_run(data, (size_t)(btf->types.data - data->bytes.data), btf->types.len);
}

int ks_btf_init(struct ks_btf *btf, struct ks_span data, struct ks_error *err)
{
	return ks_btf_init_sparse(btf, &(struct ks_sparse){ .bytes = data }, err);
}

int ks_btf_init_sparse(struct ks_btf *btf, const struct ks_sparse *sparse, struct ks_error *err)
{
	struct ks_span data = sparse->bytes;
	struct ks_cursor head = ks_cursor_over(data.data, data.len, KS_HOST_IS_BIG_ENDIAN);
	uint16_t magic = ks_cursor_u16(&head);

	ks_cursor_u16(&head); /* version and flags */

	uint32_t head_bytes = ks_cursor_u32(&head);

	*btf = (struct ks_btf){ .types = section(&head, data, head_bytes) };
	btf->strings = section(&head, data, head_bytes);
	if (sparse->absent && btf->types.len && btf->strings.len)
		keep_resident(btf, sparse);
	if (magic != BTF_MAGIC || !btf->strings.len || btf->strings.data[btf->strings.len - 1])
		return ks_fail(err, -EBADMSG, "its BTF is malformed");

	/* A kind that we do not know hides the types after it, but not those before. */
	struct ks_cursor cur = ks_cursor_over(btf->types.data, btf->types.len, head.swap);

	while (ks_cursor_left(&cur)) {
		uint32_t offset = (uint32_t)cur.pos;
		struct type type = read_type(&cur);

		if (cur.failed)
			break;
		KS_VEC_PUSH(&btf->offsets, offset);
		if (type.kind == BTF_KIND_STRUCT && type.name)
			KS_VEC_PUSH(&btf->structs, (uint32_t)btf->offsets.len);
		if (type.kind == BTF_KIND_ENUM && type.name)
			KS_VEC_PUSH(&btf->enums, (uint32_t)btf->offsets.len);
		if (type.kind == BTF_KIND_DATASEC &&
		    !strcmp(string_at(btf, type.name), ".data..percpu"))
			btf->per_cpu = (uint32_t)btf->offsets.len;
	}
	return 0;
}

void ks_btf_fini(struct ks_btf *btf)
{
	free(btf->offsets.items);
	free(btf->structs.items);
	free(btf->enums.items);
}

static struct type type_of(const struct ks_btf *btf, uint32_t id)
{
	struct ks_cursor cur =
		ks_cursor_over(btf->types.data, btf->types.len, KS_HOST_IS_BIG_ENDIAN);

	if (!id || id > btf->offsets.len)
		return (struct type){ .kind = BTF_KIND_UNKN };
	ks_cursor_bytes(&cur, btf->offsets.items[id - 1]);
	return read_type(&cur);
}

uint32_t ks_btf_struct(const struct ks_btf *btf, const char *name)
{
	uint32_t best = 0;

	KS_VEC_FOR_EACH(id, &btf->structs) {
		const uint8_t *head = btf->types.data + btf->offsets.items[*id - 1];
		const char *found = string_at(btf, ks_load_u32(head, KS_HOST_IS_BIG_ENDIAN));

		if (*found == *name && !strcmp(found, name) &&
		    (!best || ks_btf_size(btf, *id) > ks_btf_size(btf, best)))
			best = *id;
	}
	return best;
}

uint32_t ks_btf_size(const struct ks_btf *btf, uint32_t id)
{
	struct type type = type_of(btf, id);

	return type.kind == BTF_KIND_STRUCT ? type.size_or_type : KS_BTF_ABSENT;
}

/* Finds the struct or union behind any typedefs, qualifiers and arrays. */
static struct type composite_of(const struct ks_btf *btf, uint32_t id)
{
	for (int depth = 0; depth < MAX_NESTING; depth++) {
		struct type type = type_of(btf, id);

		if (type.kind == BTF_KIND_STRUCT || type.kind == BTF_KIND_UNION)
			return type;
		if (type.kind == BTF_KIND_ARRAY)
			id = ks_cursor_u32(&type.items);
		else if (type.kind >= BTF_KIND_TYPEDEF && type.kind <= BTF_KIND_RESTRICT)
			id = type.size_or_type;
		else
			break;
	}
	return (struct type){ .kind = BTF_KIND_UNKN };
}

/*
 * Steps from the type *id into its member @name, looking inside anonymous members as C does. That
 * finds what RHEL has put into a reserved slot, and passes over what it has replaced or retired:
 * those lie in a named struct, or have the prefix rh_reserved_.
 */
static bool enter_member(const struct ks_btf *btf, const char *name, size_t len, uint32_t *id,
			 uint32_t *offset)
{
	struct {
		struct type type;
		uint32_t offset;
	} open[MAX_NESTING] = { { composite_of(btf, *id), *offset } };
	size_t depth = 1;

	for (int left = MAX_MEMBERS_SEARCHED; depth && left; left--) {
		struct type *type = &open[depth - 1].type;

		if (!ks_cursor_left(&type->items)) {
			depth--;
			continue;
		}

		uint32_t name_at = ks_cursor_u32(&type->items);
		const char *found = string_at(btf, name_at);

		*id = ks_cursor_u32(&type->items);

		uint32_t bits = ks_cursor_u32(&type->items);

		*offset = open[depth - 1].offset +
			  (type->has_bit_fields ? BTF_MEMBER_BIT_OFFSET(bits) : bits) / 8;
		if (!strncmp(found, name, len) && !found[len])
			return true;
		if (!name_at && depth < MAX_NESTING) {
			open[depth].type = composite_of(btf, *id);
			open[depth++].offset = *offset;
		}
	}
	return false;
}

uint32_t ks_btf_offset(const struct ks_btf *btf, uint32_t id, const char *path)
{
	uint32_t offset = 0;

	while (*path) {
		size_t len = strcspn(path, ".");

		if (!enter_member(btf, path, len, &id, &offset))
			return KS_BTF_ABSENT;
		path += len + !!path[len];
	}
	return offset;
}

uint32_t ks_btf_enumerator(const struct ks_btf *btf, const char *type, const char *name)
{
	KS_VEC_FOR_EACH(id, &btf->enums) {
		struct type found = type_of(btf, *id);

		while (!strcmp(string_at(btf, found.name), type) && ks_cursor_left(&found.items)) {
			const char *enumerator = string_at(btf, ks_cursor_u32(&found.items));
			uint32_t value = ks_cursor_u32(&found.items);

			if (!strcmp(enumerator, name))
				return value;
		}
	}
	return KS_BTF_ABSENT;
}

const char *ks_btf_function_name(const struct ks_btf *btf, uint32_t id)
{
	struct type type = type_of(btf, id);

	return type.kind == BTF_KIND_FUNC ? string_at(btf, type.name) : NULL;
}

uint32_t ks_btf_per_cpu_offset(const struct ks_btf *btf, const char *name)
{
	struct type section = type_of(btf, btf->per_cpu);
	uint32_t found = KS_BTF_ABSENT;

	while (ks_cursor_left(&section.items)) {
		struct type variable = type_of(btf, ks_cursor_u32(&section.items));
		uint32_t offset = ks_cursor_u32(&section.items);

		ks_cursor_u32(&section.items); /* its size */
		if (variable.kind != BTF_KIND_VAR ||
		    strcmp(string_at(btf, variable.name), name) != 0)
			continue;
		/* Static variables can share a name. */
		if (found != KS_BTF_ABSENT)
			return KS_BTF_ABSENT;
		found = offset;
	}
	return found;
}

void ks_btf_members(const struct ks_btf *btf, const struct ks_btf_member *rows, size_t count,
		    void *layout, size_t layout_bytes)
{
	uint32_t id = 0;

	memset(layout, 0xff, layout_bytes);
	for (size_t i = 0; i < count; i++) {
		uint32_t *value = (uint32_t *)((char *)layout + rows[i].field);

		if (!i || strcmp(rows[i].type, rows[i - 1].type) != 0)
			id = ks_btf_struct(btf, rows[i].type);
		if (*value == KS_BTF_ABSENT)
			*value = rows[i].path ? ks_btf_offset(btf, id, rows[i].path)
					      : ks_btf_size(btf, id);
	}
}
