/* vmm_memory.h - a VMM's process as the source of its guest's RAM. It is only ever read. */
#pragma once
#include "base/error.h"
#include "guest/memory/ram.h"

struct ks_vmm_memory;

KS_MUST_CHECK int ks_vmm_memory_open(int32_t pid, struct ks_vmm_memory **out, struct ks_error *err);
void ks_vmm_memory_free(struct ks_vmm_memory *memory);

/*
 * A page counts as resident also where it can be read from the file that the VMM maps; see
 * ram_files.h. @memory must outlive the result.
 */
struct ks_ram_source ks_vmm_memory_source(struct ks_vmm_memory *memory);

/* Call this when KVM's slots have changed, since other files may then hold the RAM. */
void ks_vmm_memory_remapped(struct ks_vmm_memory *memory);

/* How many system calls have read it, or asked what is resident. */
uint64_t ks_vmm_memory_reads(const struct ks_vmm_memory *memory);

/* How much of the VMM's private memory the host has swapped out. */
uint64_t ks_vmm_memory_swapped_bytes(const struct ks_vmm_memory *memory);

/*
 * Takes out of @ram each region in which the VMM maps a device. KVM's slots have those too, and BPF
 * would read their registers. @maps is NULL, or stands in for /proc/PID/maps.
 */
void ks_vmm_memory_drop_devices(const struct ks_vmm_memory *memory, const char *maps,
				struct ks_ram *ram);

/* The mappings that are large enough to be a Linux guest's RAM, as unplaced regions. */
struct ks_ram ks_vmm_memory_guess_ram(struct ks_vmm_memory *memory);
