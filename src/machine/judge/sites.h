/*
 * sites.h - classifies the instruction pointer of an event. Some events, such as a HLT exit, come
 * from only a few functions of Linux, so their addresses can prove or refute a symbol table.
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
	KS_SITE_KFREE,	      /* this and the next are host tracepoints */
	KS_SITE_PAGE_ALLOC,
	KS_SITE_NESTED, /* the address is a nested guest's, and proves nothing */
	KS_SITE_KINDS,
};

/* @key is an exit's key in @arch's kind "vmexit". */
enum ks_site_kind ks_exit_site_kind(const struct ks_kvm_arch *arch, uint64_t key);
enum ks_site_kind ks_tracepoint_site_kind(const char *system, const char *name);

/* Returns a phrase such as "the MSR exits". Only kinds that can refute a table have one. */
const char *ks_ip_kind_name(enum ks_site_kind kind);

enum ks_ip_match {
	KS_IP_POSSIBLE, /* the event may come from this function, as from many */
	KS_IP_EXPECTED,
	KS_IP_IMPOSSIBLE,
};

enum ks_ip_match ks_ip_match(enum ks_site_kind kind, const char *function);

/* Whether ks_ip_match() would return KS_IP_EXPECTED. This test is faster. */
bool ks_ip_expected_in(enum ks_site_kind kind, const char *function);
