/* vcpu_meter.h - where the time of the running host's vCPUs goes: the meter of `vcpu live`. */
#pragma once
#include "kvm/vcpu/budget.h"
#include "live/meter.h"

/* It takes no options. It measures all VMs, and marks those outside the filter as left out. */
extern const struct ks_meter_ops ks_vcpu_meter;

/*
 * The budget of the latest interval, valid until the next. Its parts sum to each vCPU's wall time,
 * so ks_budget_add() makes totals that only grow. An account that has ended is not given again.
 */
const struct ks_budget *ks_vcpu_meter_latest(const struct ks_meter *meter);
