/* off_cpu_options.h - --off-cpu, as the commands that record, report and export have it. */
#pragma once
#include "cli/options/options.h"

/* Parses words such as "blocked,idle" or "all" into an unsigned int: a set of enum ks_wait_kind. */
KS_MUST_CHECK int ks_parse_wait_kinds(void *kinds, const char *words, struct ks_error *err);

/* @usual is what the option means without a value. */
#define KS_OPT_OFF_CPU(type, member, usual, text)                                                  \
	KS_OPT_CUSTOM(type, member, ks_parse_wait_kinds, .name = "off-cpu", .is_words = true,      \
		      .value = "KIND,...", .bare = usual, .attached = true, .help = text)

/* For rules: the options that choose among the threads and CPUs of the host. */
#define KS_OFF_CPU_REFUSES "--tid --vcpu --cpu"
#define KS_OFF_CPU_HINT                                                                            \
	"a sleeping task is on no CPU, so choose it with --vm, --guest-pid or --guest-comm"
