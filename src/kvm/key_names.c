#include "kvm/key_names.h"

static void load_set(struct ks_key_names *names, unsigned int set, const struct ks_kvm_codes *codes,
		     const char *print_format)
{
	struct ks_flag_names *printed = &names->printed;

	/* A format with fewer lists uses its last for every event. */
	printed->list.len = 0;
	for (unsigned int nth = codes->nth + 1; nth && !printed->list.len; nth--)
		ks_value_names_parse(printed, print_format, codes->field, nth - 1);

	/* The kernel takes the first name of a code. */
	for (size_t i = printed->list.len; i--;)
		ks_map_put(&names->by_key, ks_code_key(set, (uint32_t)printed->list.items[i].mask),
			   (void *)printed->list.items[i].name);
}

void ks_key_names_add(struct ks_key_names *names, const struct ks_kvm_kind *kind,
		      const struct ks_tracepoint *tracepoint)
{
	for (unsigned int set = 0; set < KS_CODE_SETS; set++) {
		const struct ks_kvm_codes *codes = &kind->codes[set];

		if (codes->event && !strcmp(codes->event, tracepoint->name))
			load_set(names, set, codes, tracepoint->print_format);
	}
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
	const char *name = names ? ks_map_get(&names->by_key, ks_code_key(set, code)) : NULL;

	if (!name && set < KS_CODE_SETS)
		name = ks_kvm_name_of(kind->codes[set].names, code);
	if (name)
		ks_buf_format(out, "%s", name);
	else
		ks_buf_format(out, "UNKNOWN(0x%x)", code);
}
