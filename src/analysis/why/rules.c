#include "analysis/why/rules.h"

const struct ks_cause_rule ks_cause_rules[KS_CAUSE_KINDS] = {
	[KS_CAUSE_QUOTA] = { "quota", ks_check_quota },
	[KS_CAUSE_MIGRATION] = { "migration", ks_check_migration },
	[KS_CAUSE_BALLOON] = { "balloon", ks_check_balloon },
	[KS_CAUSE_HOST_SWAP] = { "host-swap", ks_check_host_swap },
	[KS_CAUSE_FIRST_TOUCH] = { "first-touch", ks_check_first_touch },
	[KS_CAUSE_STEAL] = { "steal", ks_check_steal },
	[KS_CAUSE_GUEST_MEMORY] = { "guest-memory", ks_check_guest_memory },
	[KS_CAUSE_BACKEND] = { "backend", ks_check_backend },
	[KS_CAUSE_DISK] = { "disk", ks_check_disk },
	[KS_CAUSE_PAUSED] = { "paused", ks_check_paused },
	[KS_CAUSE_POLLING] = { "polling", ks_check_polling },
	[KS_CAUSE_EXITS] = { "exits", ks_check_exits },
	[KS_CAUSE_GUEST_CPU] = { "guest-cpu", ks_check_guest_cpu },
};
