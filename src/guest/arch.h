/*
 * arch.h - all that differs between the architectures of guests whose memory we read.
 *
 * To add an architecture:
 * 1. Fill in a struct ks_guest_arch in guest/arch/NAME.c, and list it in guest/arch/table.c.
 * 2. Add its kernel's own variables to the table in guest/kernel/known_symbols.c.
 * 3. Teach capture/bpf/guest.bpf.c where the host's KVM keeps a vCPU's registers.
 */
#pragma once
#include "guest/kernel/references.h"
#include "guest/memory/paging.h"
#include "program/abi.h"

struct ks_guest_code;
struct ks_guest_frame;
struct ks_guest_kernel;
struct ks_snapshot;

/* The most general registers that any architecture has, not counting arm64's stack pointer. */
#define KS_GUEST_REGISTERS 31
/* The kernel's functions that only return a variable have at most this size. */
#define KS_ACCESSOR_BYTES 40

struct ks_guest_arch {
	const char *machine;	  /* as uname(2) has it */
	const struct ks_abi *abi; /* of its programs */

	/* The forms of page tables that Linux uses, ended by one of all zeroes. */
	const struct ks_paging *pagings;
	/* Where the range begins that is kept for kernel images; 0 if one may lie anywhere. */
	uint64_t image_range_gva;
	/* With page-table isolation, this bit of a root table's address selects the user's copy. */
	uint64_t user_root_bit;
	/* Whether the kernel has the upper half of each process's root table, and no own one. */
	bool has_shared_root;

	/* Registers have the numbers that KVM gives them. */
	uint8_t register_count, fp_register;
	uint8_t go_register;	      /* in which Go keeps its current goroutine */
	const uint8_t *dwarf_numbers; /* NULL where they are the same */
	/* These offsets in struct pt_regs are those of ptrace, and so never change. */
	struct {
		uint16_t ip, sp, registers[KS_GUEST_REGISTERS];
	} pt_regs;

	/* The gva of the variable that the function at @gva returns; 0 if it does anything else. */
	uint64_t (*accessed_variable)(const uint8_t code[KS_ACCESSOR_BYTES], uint64_t gva);
	void (*find_references)(struct ks_span code, uint64_t gva, struct ks_references *out);
	/*
	 * Works out guest physical addresses without KVM's memory slots. @mapping is the VMM's
	 * mapping that has the kernel's text, at @text_hva. Fills @placed, and returns that text's
	 * gpa.
	 */
	uint64_t (*place_ram)(const struct ks_guest_kernel *kernel,
			      const struct ks_ram_region *mapping, uint64_t text_hva,
			      struct ks_ram *placed);
	/* KVM's id for the vCPU that the guest's kernel numbers @cpu. */
	uint32_t (*vcpu_of)(struct ks_guest_kernel *kernel, uint32_t cpu, uint64_t per_cpu_offset);

	/* Removes the signature from a return address. NULL where addresses are never signed. */
	uint64_t (*strip_signature)(const struct ks_guest_kernel *kernel, uint64_t address);
	/* Where the frame pointer marks an entry into the kernel: the gva of its pt_regs. Or 0. */
	uint64_t (*entry_regs)(const struct ks_guest_kernel *kernel,
			       const struct ks_snapshot *snapshot,
			       const struct ks_guest_frame *frame);
	/*
	 * The chain of frame pointers skips the caller of a function that has no frame at the
	 * moment. This returns the address in that caller, or 0 if none is seen to be skipped.
	 * It is NULL on x86-64, whose code tells more: see guest/unwind/x86_pointers.h.
	 */
	uint64_t (*skipped_kernel_caller)(struct ks_guest_code *code,
					  const struct ks_snapshot *snapshot,
					  const struct ks_guest_frame *frame);
	/* Reads where a context switch left a task, which keeps its stack pointer at @sp_gva. */
	bool (*saved_frame)(struct ks_guest_kernel *kernel, uint64_t sp_gva,
			    struct ks_guest_frame *out);
};

extern const struct ks_guest_arch ks_guest_x86_64, ks_guest_arm64;

/* The architecture of this host's guests, or NULL if their memory cannot be read. */
const struct ks_guest_arch *ks_guest_arch_of_host(void);
