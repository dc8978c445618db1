/* rules.h - the table of causes. To add one, write rules/NAME.c, and give it a row in rules.c. */
#pragma once
#include "analysis/why/case.h"

struct ks_cause_rule {
	const char *name; /* as in JSON: "host-swap" */
	void (*check)(struct ks_case *c);
	bool spares_vcpus; /* it slows a guest whose vCPUs run or idle, so it explains no trigger */
};

/* By enum ks_cause_kind. */
extern const struct ks_cause_rule ks_cause_rules[KS_CAUSE_KINDS];

void ks_check_backend(struct ks_case *c);
void ks_check_balloon(struct ks_case *c);
void ks_check_disk(struct ks_case *c);
void ks_check_exits(struct ks_case *c);
void ks_check_first_touch(struct ks_case *c);
void ks_check_guest_cpu(struct ks_case *c);
void ks_check_guest_memory(struct ks_case *c);
void ks_check_host_swap(struct ks_case *c);
void ks_check_migration(struct ks_case *c);
void ks_check_paused(struct ks_case *c);
void ks_check_polling(struct ks_case *c);
void ks_check_quota(struct ks_case *c);
void ks_check_steal(struct ks_case *c);
