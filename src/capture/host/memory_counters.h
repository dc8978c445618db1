/*
 * memory_counters.h - what /proc and debugfs count of the memory of the host and of a VMM. None of
 * these readings holds up a VMM, except where that is said.
 */
#pragma once
#include "perfdata/chunks/memory_chunks.h"

struct ks_host_paging_chunk ks_host_paging(void);

/* Reads the faults of thread @out->tid of @out->pid, or of all its threads if that is 0. */
bool ks_read_fault_counts(struct ks_vcpu_faults_chunk *out);

/* Reads the sizes of @out->pid, but for those by page size. Returns false if it has ended. */
bool ks_read_memory_sizes(struct ks_vm_memory_chunk *out);

/*
 * Returns the innermost cgroup above @pid that has all but reached a limit on its memory, or has no
 * room for @swapped_bytes more; or NULL. The caller frees the path, which is under the cgroup
 * mount.
 */
char *ks_find_full_cgroup(int32_t pid, uint64_t swapped_bytes);

/* Reads how KVM maps the guest, from the VM's @folder in debugfs. x86 has that from Linux 5.15. */
bool ks_read_kvm_page_sizes(const char *folder, struct ks_vm_memory_chunk *out);

/*
 * Reads how the host maps the VMM, given its other sizes. The kernel walks all its page tables for
 * this, and meanwhile holds up the VMM's calls of mmap().
 */
bool ks_read_host_page_sizes(struct ks_vm_memory_chunk *out);
