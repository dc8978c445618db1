/* vms.h - the VMs that run on this host, found by their KVM descriptors. */
#pragma once
#include "base/vec.h"

/* Appends the pids of their VMMs, among those processes that we may look into. */
void ks_find_vm_pids(struct ks_ints *pids);
