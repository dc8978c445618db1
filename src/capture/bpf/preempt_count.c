#include "capture/bpf/preempt_count.h"

#include <bpf/btf.h>
#include <string.h>

/* Returns the offset of a member, which may lie in structs and unions with no name; or -1. */
static int64_t member_offset(const struct btf *btf, uint32_t id, const char *name)
{
	const struct btf_type *type = btf__type_by_id(btf, (uint32_t)btf__resolve_type(btf, id));

	for (uint32_t i = 0; type && btf_is_composite(type) && i < btf_vlen(type); i++) {
		const struct btf_member *member = &btf_members(type)[i];
		int64_t within = !member->name_off ? member_offset(btf, member->type, name)
				 : strcmp(btf__name_by_offset(btf, member->name_off), name) ? -1
											    : 0;

		if (within >= 0)
			return btf_member_bit_offset(type, i) / 8 + within;
	}
	return -1;
}

static int64_t distance_in(const struct btf *btf, const struct btf_type *section)
{
	int64_t rq = -1, count = -1;

	for (uint32_t i = 0; i < btf_vlen(section); i++) {
		const struct btf_var_secinfo *info = &btf_var_secinfos(section)[i];
		const struct btf_type *variable = btf__type_by_id(btf, info->type);
		const char *name = btf__name_by_offset(btf, variable->name_off);

		if (!strcmp(name, "runqueues")) {
			rq = info->offset;
		} else if (!strcmp(name, "__preempt_count")) {
			count = info->offset;
		} else if (!strcmp(name, "pcpu_hot")) { /* from Linux 6.2 to 6.14 */
			int64_t within = member_offset(btf, variable->type, "preempt_count");

			count = within < 0 ? count : info->offset + within;
		}
	}
	return rq < 0 || count < 0 ? 0 : count - rq;
}

int64_t ks_preempt_count_from_rq(void)
{
	struct btf *btf = btf__parse_raw("/sys/kernel/btf/vmlinux");
	int32_t id = btf ? btf__find_by_name_kind(btf, ".data..percpu", BTF_KIND_DATASEC) : -1;
	int64_t distance = id < 0 ? 0 : distance_in(btf, btf__type_by_id(btf, (uint32_t)id));

	btf__free(btf);
	return distance;
}
