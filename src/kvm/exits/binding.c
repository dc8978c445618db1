#include "kvm/exits/binding.h"

static bool find_field(struct ks_field *field, const char *names,
		       const struct ks_tracepoint *tracepoint)
{
	KS_AUTO_FREE char *copy = ks_strdup(names);

	for (char *rest = copy, *name; (name = strsep(&rest, "|"));) {
		*field = ks_tracepoint_field(tracepoint, name);
		if (field->size || !*name)
			return true;
	}
	return false;
}

const char *ks_rule_fields_find(struct ks_rule_fields *fields, const struct ks_kvm_rule *rule,
				const struct ks_tracepoint *tracepoint)
{
	fields->count = 0;
	for (size_t i = 0; i < KS_RULE_FIELDS && rule->fields[i]; i++, fields->count++)
		if (!find_field(&fields->list[i], rule->fields[i], tracepoint))
			return rule->fields[i];
	return NULL;
}

bool ks_attr_suits_rules(const struct ks_attr *attr)
{
	const uint64_t needed = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_RAW;

	return attr->tracepoint && !attr->from_guest && (attr->perf.sample_type & needed) == needed;
}

static bool has_exits_of(const struct ks_header *header, const struct ks_kvm_arch *arch)
{
	const struct ks_kvm_rule *exit = ks_kvm_exit_rule(arch);
	const struct ks_attr *attr = ks_header_find_tracepoint(header, exit->system, exit->event);
	struct ks_rule_fields fields;

	return attr && !ks_rule_fields_find(&fields, exit, attr->tracepoint);
}

int ks_kvm_arch_of(const struct ks_header *header, const struct ks_kvm_arch **out,
		   struct ks_error *err)
{
	int ret = ks_kvm_arch_find(header->arch, out, err);

	for (const struct ks_kvm_arch *const *arch = ks_kvm_arches; ret && *arch; arch++) {
		if (has_exits_of(header, *arch)) {
			*out = *arch;
			return 0;
		}
	}
	if (ret && !header->arch)
		return ks_fail(err, -ENODATA,
			       "it holds no exits; record with `kvmscope stat record`");
	return ret;
}

struct ks_exit_ip ks_exit_ip_find(const struct ks_header *header)
{
	const struct ks_kvm_arch *arch;

	if (ks_kvm_arch_of(header, &arch, NULL))
		return (struct ks_exit_ip){ 0 };

	const struct ks_kvm_rule *exit = ks_kvm_exit_rule(arch);
	const struct ks_attr *attr = ks_header_find_tracepoint(header, exit->system, exit->event);
	struct ks_field field = ks_tracepoint_field(attr ? attr->tracepoint : NULL, arch->ip_field);

	return (struct ks_exit_ip){ field.size ? attr : NULL, field };
}

const struct ks_attr ks_exit_place_attr = { .name = "exit" };

struct ks_event ks_guest_sample(int32_t pid, int32_t tid, uint64_t time_ns, uint64_t ip)
{
	/* An exit does not report the guest's privilege level. For Linux, origin.c infers it. */
	return (struct ks_event){
		.type = PERF_RECORD_SAMPLE,
		.misc = PERF_RECORD_MISC_GUEST_KERNEL,
		.attr = &ks_exit_place_attr,
		.time_ns = time_ns,
		.pid = pid,
		.tid = tid,
		.cpu = -1,
		.sample = { .ip = ip, .period = 1 },
	};
}
