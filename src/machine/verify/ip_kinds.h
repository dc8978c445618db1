/*
 * ip_kinds.h - classifies the instruction pointer of an event. Some events, such as a HLT exit,
 * come from only a few functions of Linux, so their addresses can prove or refute a symbol table.
 */
#pragma once
#include "kvm/arch/arch.h"

enum ks_ip_kind {
	KS_IP_ANY,
	KS_IP_HALT,
	KS_IP_MSR,
	KS_IP_PORT,
	KS_IP_CPUID,
	KS_IP_ARM64_WFX,
	KS_IP_ARM64_SYSTEM, /* a hypercall, or a system register */
	KS_IP_KFREE,	    /* this and the next are host tracepoints */
	KS_IP_PAGE_ALLOC,
	KS_IP_NESTED, /* the address is a nested guest's, and proves nothing */
	KS_IP_KINDS,
};

/* @key is an exit's key in @arch's kind "vmexit". */
enum ks_ip_kind ks_exit_ip_kind(const struct ks_kvm_arch *arch, uint64_t key);
enum ks_ip_kind ks_tracepoint_ip_kind(const char *system, const char *name);

/* Returns a phrase such as "the MSR exits". Only kinds that can refute a table have one. */
const char *ks_ip_kind_name(enum ks_ip_kind kind);

enum ks_ip_match {
	KS_IP_POSSIBLE, /* the event may come from this function, as from many */
	KS_IP_EXPECTED,
	KS_IP_IMPOSSIBLE,
};

enum ks_ip_match ks_ip_match(enum ks_ip_kind kind, const char *function);

/* Whether ks_ip_match() would return KS_IP_EXPECTED. This test is faster. */
bool ks_ip_expected_in(enum ks_ip_kind kind, const char *function);
