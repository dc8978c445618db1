#include "capture/events/kvm_events.h"

#include <sys/utsname.h>

#include "kvm/arch/arch.h"

static int find_host_arch(const struct ks_kvm_arch **out, struct ks_error *err)
{
	struct utsname here;

	uname(&here);
	return ks_kvm_arch_find(here.machine, out, err);
}

unsigned int ks_kvm_kinds_named(const char *text)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);
	const struct ks_kvm_arch *arch;
	unsigned int kinds = 0;

	if (find_host_arch(&arch, NULL))
		return 0;
	for (char *rest = copy, *word; (word = strtok_r(rest, ", ", &rest));) {
		const struct ks_kvm_kind *kind = arch->kinds;

		while (kind->name && strcasecmp(kind->name, word) != 0)
			kind++;
		if (!kind->name)
			return 0;
		kinds |= 1u << (kind - arch->kinds);
	}
	return kinds;
}

int ks_event_list_add_kvm_kinds(struct ks_event_list *list, unsigned int kinds,
				struct ks_error *err)
{
	const struct ks_kvm_arch *arch;

	KS_TRY(find_host_arch(&arch, err));
	for (const struct ks_kvm_kind *kind = arch->kinds; kind->name; kind++) {
		if (kind != arch->kinds && !(kinds >> (kind - arch->kinds) & 1))
			continue;
		for (const struct ks_kvm_rule *rule = kind->rules; rule->event; rule++)
			KS_TRY(ks_event_list_add_tracepoint(list, rule->system, rule->event,
							    rule->optional || kind != arch->kinds,
							    err));
	}
	/* This marks the exits of nested guests, and costs nothing where there are none. */
	KS_TRY(ks_event_list_add_tracepoint(list, "kvm", "kvm_nested_vmexit", true, err));
	return ks_event_list_add_tracepoint(list, "kvm", "kvm_userspace_exit", true, err);
}
