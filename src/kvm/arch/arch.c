#include "kvm/arch/arch.h"

#include "base/text.h"

const struct ks_kvm_arch *const ks_kvm_arches[] = {
	&ks_kvm_x86,	 &ks_kvm_arm64,	    &ks_kvm_riscv, &ks_kvm_s390,
	&ks_kvm_powerpc, &ks_kvm_loongarch, NULL,
};

int ks_kvm_arch_find(const char *machine, const struct ks_kvm_arch **out, struct ks_error *err)
{
	for (size_t i = 0; machine && ks_kvm_arches[i]; i++) {
		for (const char *const *name = ks_kvm_arches[i]->machines; *name; name++) {
			if (ks_starts_with(machine, *name)) {
				*out = ks_kvm_arches[i];
				return 0;
			}
		}
	}
	return ks_fail(err, -ENOTSUP, "the KVM events of architecture '%s' are not known",
		       machine ?: "unknown");
}

int ks_kvm_kind_find(const struct ks_kvm_arch *arch, const char *name,
		     const struct ks_kvm_kind **out, struct ks_error *err)
{
	KS_SCOPED(ks_buf) known = { 0 };

	for (const struct ks_kvm_kind *kind = arch->kinds; kind->name; kind++) {
		if (!strcmp(kind->name, name)) {
			*out = kind;
			return 0;
		}
		ks_buf_format(&known, "%s%s", known.len ? ", " : "", kind->name);
	}
	return ks_fail(err, -EINVAL, "there is no --event '%s' on %s; choose from %s", name,
		       arch->machines[0], ks_buf_text(&known));
}

const struct ks_kvm_rule *ks_kvm_exit_rule(const struct ks_kvm_arch *arch)
{
	const struct ks_kvm_rule *rule = arch->kinds->rules;

	while (!rule->is_exit)
		rule++;
	return rule;
}

const char *ks_kvm_name_of(const struct ks_kvm_name *names, uint64_t code)
{
	for (; names && names->name; names++)
		if (names->code == code)
			return names->name;
	return NULL;
}
