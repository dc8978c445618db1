/* vcpu_feed.h - the running host's vCPU budget from perf_event, for a meter that has no BPF. */
#pragma once
#include "cli/command.h"
#include "kvm/vcpu/budget.h"
#include "machine/filter.h"

struct ks_vcpu_feed;

/* These are as ks_vcpu_meter_*(). */
KS_MUST_CHECK int ks_vcpu_feed_open(struct ks_cli *cli, const struct ks_filter *filter,
				    struct ks_vcpu_feed **out, struct ks_error *err);
void ks_vcpu_feed_free(struct ks_vcpu_feed *feed);
KS_DEFINE_AUTO(ks_vcpu_feed)

int ks_vcpu_feed_fd(const struct ks_vcpu_feed *feed);
KS_MUST_CHECK int ks_vcpu_feed_work(struct ks_vcpu_feed *feed, struct ks_error *err);
KS_MUST_CHECK int ks_vcpu_feed_read(struct ks_vcpu_feed *feed, bool last, struct ks_budget *out,
				    struct ks_error *err);
