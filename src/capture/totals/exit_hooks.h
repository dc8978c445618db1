/* exit_hooks.h - turns a kind's rules into the setup of exits.bpf.c, for the running kernel. */
#pragma once
#include "capture/bpf/exits_maps.h"
#include "capture/totals/exit_batch.h"
#include "tracepoint/tracepoint.h"

/* The event of one hook. */
struct ks_hook_event {
	const char *name;
	uint64_t id;
	bool needs_record; /* false for a raw tracepoint */
};

struct ks_exit_hooks {
	struct ks_bpf_exit_setup setup;
	struct ks_hook_event events[KS_BPF_HOOKS];
	size_t count;
	bool uses_x86_exit;
};

/* With @reads_back_end, x86's exit reasons come from the structs of kvm_intel or kvm_amd. */
KS_MUST_CHECK int ks_exit_hooks_plan(struct ks_exit_hooks *hooks,
				     const struct ks_exit_request *request, bool reads_back_end,
				     struct ks_error *err);

/* Parses the running kernel's format of an event into @set. -ENOENT if it has none. */
KS_MUST_CHECK int ks_host_tracepoint(struct ks_tracepoints *set, const char *system,
				     const char *event, const struct ks_tracepoint **out,
				     struct ks_error *err);
