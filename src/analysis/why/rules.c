#include "analysis/why/rules.h"

const struct ks_cause_rule ks_cause_rules[KS_CAUSE_KINDS] = {
	[KS_CAUSE_QUOTA] = { "quota", .check = ks_check_quota },
	[KS_CAUSE_MIGRATION] = { "migration", .check = ks_check_migration },
	[KS_CAUSE_BALLOON] = { "balloon", .check = ks_check_balloon },
	[KS_CAUSE_HOST_SWAP] = { "host-swap", .check = ks_check_host_swap },
	[KS_CAUSE_FIRST_TOUCH] = { "first-touch", .check = ks_check_first_touch },
	[KS_CAUSE_STEAL] = { "steal", .check = ks_check_steal },
	[KS_CAUSE_GUEST_MEMORY] = { "guest-memory", .check = ks_check_guest_memory,
				    .spares_vcpus = true },
	[KS_CAUSE_BACKEND] = { "backend", .check = ks_check_backend },
	[KS_CAUSE_DISK] = { "disk", .check = ks_check_disk, .spares_vcpus = true },
	[KS_CAUSE_PAUSED] = { "paused", .check = ks_check_paused },
	[KS_CAUSE_POLLING] = { "polling", .check = ks_check_polling, .spares_vcpus = true },
	[KS_CAUSE_EXITS] = { "exits", .check = ks_check_exits },
	[KS_CAUSE_GUEST_CPU] = { "guest-cpu", .check = ks_check_guest_cpu, .spares_vcpus = true },
};
