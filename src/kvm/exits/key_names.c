#include "kvm/exits/key_names.h"

#include "base/text.h"

#define MAX_RECORD_BYTES 256
#define MAX_NAME_BYTES 64

static void load_set(struct ks_key_names *names, unsigned int set, const struct ks_kvm_codes *codes,
		     const char *print_format)
{
	struct ks_flag_names *printed = &names->printed;

	/* A format that has fewer lists than we expect uses its last list for the other sets. */
	printed->list.len = 0;
	for (unsigned int nth = codes->nth + 1; nth && !printed->list.len; nth--)
		ks_value_names_parse(printed, print_format, codes->field, nth - 1);

	/* The kernel prints the first name of a code, so the first one is stored last. */
	for (size_t i = printed->list.len; i--;)
		ks_map_put(&names->by_key, ks_code_key(set, (uint32_t)printed->list.items[i].mask),
			   (void *)printed->list.items[i].name);
}

static bool can_fill(struct ks_field field)
{
	return field.kind == KS_FIELD_NUMBER && field.size == sizeof(uint32_t) &&
	       field.offset <= MAX_RECORD_BYTES - sizeof(uint32_t);
}

/* Finds the first argument of the print format that passes the code to __print_symbolic(). */
static void find_printed_name(struct ks_key_names *names, const struct ks_kvm_kind *kind,
			      const struct ks_tracepoint *tracepoint)
{
	KS_AUTO_FREE char *use = ks_format("REC->%s", kind->code_field);

	names->set_field = ks_tracepoint_field(tracepoint, kind->set_field);
	names->code_field = ks_tracepoint_field(tracepoint, kind->code_field);
	if (!can_fill(names->set_field) || !can_fill(names->code_field))
		return;
	for (const char *text = tracepoint->print_format; *text && !names->printed_name;) {
		const char *start = text;
		const struct ks_expression *argument =
			ks_expression_parse(&text, tracepoint, &names->printed.arena);

		if (!argument)
			return;

		KS_AUTO_FREE char *source = ks_strndup(start, (size_t)(text - start));

		if (strstr(source, "__print_symbolic(") && strstr(source, use))
			names->printed_name = argument;
	}
}

static void fill(uint8_t *record, struct ks_field field, uint32_t value)
{
	value = field.swap ? __builtin_bswap32(value) : value;
	memcpy(record + field.offset, &value, sizeof(value));
}

/* Evaluates that argument on a made-up record with this set and code. NULL if it gives no name. */
static const char *printed_name(const struct ks_key_names *names, uint32_t set, uint32_t code,
				struct ks_arena *scratch)
{
	uint8_t record[MAX_RECORD_BYTES] = { 0 };

	fill(record, names->set_field, set);
	fill(record, names->code_field, code);

	struct ks_value value = ks_expression_value(
		names->printed_name, (struct ks_span){ record, sizeof(record) }, scratch);

	/* The kernel prints a code that its list lacks in hex. */
	return value.kind == KS_VALUE_TEXT && *value.text && !ks_starts_with(value.text, "0x")
		       ? value.text
		       : NULL;
}

void ks_key_names_add(struct ks_key_names *names, const struct ks_kvm_kind *kind,
		      const struct ks_tracepoint *tracepoint)
{
	for (unsigned int set = 0; set < KS_CODE_SETS; set++) {
		const struct ks_kvm_codes *codes = &kind->codes[set];

		if (codes->event && !strcmp(codes->event, tracepoint->name))
			load_set(names, set, codes, tracepoint->print_format);
	}
	if (kind->set_field && ks_tracepoint_field(tracepoint, kind->set_field).size)
		find_printed_name(names, kind, tracepoint);
}

void ks_key_names_load(struct ks_key_names *names, const struct ks_kvm_kind *kind,
		       const struct ks_header *header)
{
	for (const struct ks_kvm_rule *rule = kind->rules; rule->event; rule++) {
		const struct ks_attr *attr =
			ks_header_find_tracepoint(header, rule->system, rule->event);

		if (attr)
			ks_key_names_add(names, kind, attr->tracepoint);
	}
}

void ks_key_names_fini(struct ks_key_names *names)
{
	ks_map_fini(&names->by_key);
	ks_flag_names_fini(&names->printed);
}

void ks_key_name(const struct ks_key_names *names, const struct ks_kvm_kind *kind, uint64_t key,
		 struct ks_buf *out)
{
	if (kind->space) {
		ks_access_name((struct ks_access){ kind->space, key }, out);
		return;
	}

	uint32_t code = (uint32_t)key, set = (uint8_t)(key >> 32);
	KS_SCOPED(ks_arena) scratch = { 0 };
	const char *name = NULL;

	if (names)
		name = names->printed_name ? printed_name(names, set, code, &scratch)
					   : ks_map_get(&names->by_key, ks_code_key(set, code));
	if (!name && set < KS_CODE_SETS)
		name = ks_kvm_name_of(kind->codes[set].names, code);
	if (name)
		ks_buf_format(out, "%.*s", MAX_NAME_BYTES, name);
	else
		ks_buf_format(out, "UNKNOWN(0x%x)", code);
}
