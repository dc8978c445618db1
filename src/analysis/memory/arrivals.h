/*
 * arrivals.h - tells the destination of a migration from a VM that boots. A destination gets its
 * memory while its vCPUs wait, and then starts in the middle of a running system. A snapshot that
 * is read in whole before the VM runs looks the same.
 */
#pragma once
#include "analysis/memory/vm_memory.h"

/* Takes a reading of a VM. Call it before that becomes @vm->latest. */
void ks_arrival_read(struct ks_vm_memory *vm, const struct ks_vm_memory_chunk *sizes);

/* After the last event, decides for each VM. It also ends a final stop where its VM ran again. */
void ks_arrivals_decide(struct ks_vm_memory *const *vms, size_t count);
