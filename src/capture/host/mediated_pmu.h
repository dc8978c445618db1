/* mediated_pmu.h - KVM's mode, from Linux 7 on, in which a running guest has the PMU to itself. */
#pragma once
#include <stdbool.h>

/*
 * Whether that mode is on. Its VMs and core events that include guests exclude each other across
 * the whole host: whichever comes second is refused.
 */
bool ks_kvm_mediates_pmu(void);
