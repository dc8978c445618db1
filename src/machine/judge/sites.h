/*
 * sites.h - addresses at which a kernel was seen to run. Some events come from a few functions of
 * Linux only, so their addresses can prove or refute a table of symbols.
 */
#pragma once
#include "kvm/arch/arch.h"

enum ks_site_kind {
	KS_SITE_ANY,
	KS_SITE_HALT,
	KS_SITE_MSR,
	KS_SITE_PORT,
	KS_SITE_CPUID,
	KS_SITE_ARM64_WFX,
	KS_SITE_ARM64_SYSTEM, /* a hypercall, or a system register */
	KS_SITE_KFREE,	      /* this and the next: where a tracepoint of the host fired */
	KS_SITE_PAGE_ALLOC,
	KS_SITE_NESTED, /* the address is that of a guest's own guest, and tells nothing */
	KS_SITE_KINDS,
};

/* @key is that of an exit, of @arch's kind "vmexit". */
enum ks_site_kind ks_exit_site_kind(const struct ks_kvm_arch *arch, uint64_t key);
enum ks_site_kind ks_tracepoint_site_kind(const char *system, const char *name);

/* For a message: "the MSR exits". Only a kind that some function cannot have made has a name. */
const char *ks_site_kind_name(enum ks_site_kind kind);

enum ks_site_fit {
	KS_SITE_UNTELLING, /* the event may come from this function, as from many */
	KS_SITE_EXPECTED,
	KS_SITE_IMPOSSIBLE,
};

enum ks_site_fit ks_site_fit(enum ks_site_kind kind, const char *function);

/* Whether ks_site_fit() gives KS_SITE_EXPECTED. This is faster. */
bool ks_site_expects(enum ks_site_kind kind, const char *function);
