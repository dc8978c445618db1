/* thread_roles.h - what a VMM's thread is for, as far as its name tells. */
#pragma once
#include "kvm/vcpu/budget.h"

enum ks_thread_role {
	KS_ROLE_OTHER,
	KS_ROLE_MAIN,
	KS_ROLE_IO,
	KS_ROLE_WORKER,
	KS_ROLE_VHOST,
	KS_ROLE_MIGRATION,
	KS_ROLE_COUNT,
};

enum ks_thread_role ks_thread_role(const struct ks_vcpu_account *thread);

/* "main", "io", ... */
const char *ks_thread_role_name(enum ks_thread_role role);
