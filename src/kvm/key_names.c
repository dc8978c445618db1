#include "kvm/key_names.h"

void ks_key_names_fini(struct ks_key_names *names)
{
	ks_map_fini(&names->by_key);
	ks_arena_fini(&names->arena);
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
