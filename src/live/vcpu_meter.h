/* vcpu_meter.h - the running host's vCPU budget, from BPF or else from perf_event. */
#pragma once
#include "cli/command.h"
#include "kvm/vcpu/budget.h"

struct ks_vcpu_meter;

/*
 * Starts measuring all VMs; those that @filter does not take are marked as left out. Where BPF
 * cannot be used, a note says why. @cli and @filter must outlive *out.
 */
KS_MUST_CHECK int ks_vcpu_meter_open(struct ks_cli *cli, const struct ks_filter *filter,
				     bool no_bpf, struct ks_vcpu_meter **out, struct ks_error *err);
void ks_vcpu_meter_free(struct ks_vcpu_meter *meter);
KS_DEFINE_AUTO(ks_vcpu_meter)

/* Call ks_vcpu_meter_work() when it can be read, and every KS_ROUND_MS. It may be -1. */
int ks_vcpu_meter_fd(const struct ks_vcpu_meter *meter);
KS_MUST_CHECK int ks_vcpu_meter_work(struct ks_vcpu_meter *meter, struct ks_error *err);

/*
 * Fills @out, which must be empty, with the budget since the last call. Its parts sum to each
 * vCPU's wall time, so ks_budget_add() makes totals that only grow. An account that has ended is
 * not given again. With @last, measuring stops first.
 *
 * Call it every few seconds, asked or not: this is where ended threads are let go.
 */
KS_MUST_CHECK int ks_vcpu_meter_read(struct ks_vcpu_meter *meter, bool last, struct ks_budget *out,
				     struct ks_error *err);

/* "bpf" or "perf_event". */
const char *ks_vcpu_meter_source(const struct ks_vcpu_meter *meter);
/* How far a percentile of wake-up latency may be off. */
double ks_vcpu_meter_error_percent(const struct ks_vcpu_meter *meter);
