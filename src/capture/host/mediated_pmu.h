/* mediated_pmu.h - KVM's mode, from Linux 7 on, in which a running guest has the PMU to itself. */
#pragma once
#include <stdbool.h>

/*
 * Such VMs and the core events that take in guests shut each other out, across the whole host:
 * whichever comes second is refused.
 */
bool ks_kvm_mediates_pmu(void);
