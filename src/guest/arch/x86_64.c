/* x86_64.c - the particulars of x86-64 guests. */
#include "guest/kernel/code.h"
#include "guest/unwind/frames.h"

#define FOUR_GIB (UINT64_C(1) << 32)
#define PAGING(bits)                                                                               \
	{                                                                                          \
		12, bits, UINT64_C(0x000ffffffffff000), 0x80, 0x80                                 \
	}

/* Moves past an instruction of @size bytes, if the code has that one here. */
static bool skip(const uint8_t **code, const char *bytes, size_t size)
{
	bool is_there = !memcmp(*code, bytes, size);

	*code += is_there ? size : 0;
	return is_there;
}

/* Apart from a prologue and an epilogue, the function is "mov DISTANCE(%rip), %rax". */
static uint64_t accessed_variable(const uint8_t start[KS_ACCESSOR_BYTES], uint64_t gva)
{
	const uint8_t *code = start;

	/* First come endbr64 and the call to ftrace, or the no-ops that replace them. */
	if (!skip(&code, "\xf3\x0f\x1e\xfa", 4) && !skip(&code, "\x66\x0f\x1f\x00", 4))
		skip(&code, "\x0f\x1f\x40\xd6", 4);
	if (!skip(&code, "\x0f\x1f\x44\x00\x00", 5) && !skip(&code, "\x66\x66\x66\x66\x90", 5))
		code += *code == 0xe8 ? 5 : 0;
	/* A frame may be made on either side of the load. */
	skip(&code, "\x55", 1);
	skip(&code, "\x48\x89\xe5", 3);
	if (!skip(&code, "\x48\x8b\x05", 3))
		return 0;

	int32_t distance = (int32_t)ks_guest_uint(code, 4);
	uint64_t next = gva + (uint64_t)((code += 4) - start);

	skip(&code, "\x55", 1);
	skip(&code, "\x48\x89\xe5", 3);
	skip(&code, "\x5d", 1);
	/* The function ends with ret, or with a jump to a return thunk. */
	return *code == 0xc3 || *code == 0xe9 ? next + (uint64_t)(int64_t)distance : 0;
}

/* Returns the hva of a mapping other than @own whose size is within the bounds, or 0. */
static uint64_t other_mapping(const struct ks_ram *ram, const struct ks_ram_region *own,
			      uint64_t least, uint64_t most, uint64_t *size)
{
	KS_VEC_FOR_EACH(region, &ram->regions) {
		*size = region->size;
		if (region != own && region->size >= least && region->size <= most)
			return region->hva;
	}
	return *size = 0;
}

/* A PC has a hole below 4 GiB. A VMM maps the parts around it back to back, or each by itself. */
static uint64_t place_ram(const struct ks_guest_kernel *kernel, const struct ks_ram_region *own,
			  uint64_t text_hva, struct ks_ram *placed)
{
	uint64_t text_gpa = kernel->at.stext - KS_X86_KERNEL_MAP_GVA +
			    ks_guest_variable(kernel, kernel->at.phys_base);
	uint64_t top_gpa = ks_guest_variable(kernel, kernel->at.max_pfn) << 12,
		 end = own->hva + own->size;
	struct ks_ram_region low = { 0, own->hva, 0 };
	struct ks_ram_region high = { FOUR_GIB, 0, top_gpa > FOUR_GIB ? top_gpa - FOUR_GIB : 0 };

	if (text_gpa >= FOUR_GIB) {
		high.hva = text_hva - (text_gpa - FOUR_GIB);
		low.size = high.hva - low.hva;
		if (!low.size)
			low.hva =
				other_mapping(&kernel->ram, own, FOUR_GIB / 4, FOUR_GIB, &low.size);
	} else {
		uint64_t apart;

		low.hva = text_hva - text_gpa;
		high.hva = other_mapping(&kernel->ram, own, high.size, high.size, &apart)
				   ?: end - high.size;
		low.size = (apart ? end : high.hva) - low.hva;
	}
	low.size = KS_MIN(low.size, FOUR_GIB);
	ks_ram_add(placed, low);
	ks_ram_add(placed, high);
	return text_gpa;
}

/* KVM uses a vCPU's id as its APIC id. */
static uint32_t vcpu_of(struct ks_guest_kernel *kernel, uint32_t cpu KS_UNUSED,
			uint64_t per_cpu_offset)
{
	return (uint16_t)ks_vspace_u32(&kernel->space, per_cpu_offset + kernel->at.apic_id);
}

/* An interrupt sets the frame pointer's low bit. A system call's entry is known by its place. */
static uint64_t entry_regs(const struct ks_guest_kernel *kernel, const struct ks_snapshot *snapshot,
			   const struct ks_guest_frame *frame)
{
	if (frame->fp & 1)
		return frame->fp - 1;
	return frame->sp == ks_user_regs_gva(kernel, snapshot) ? frame->sp : 0;
}

/*
 * A switch pushes its return address, bp and five more registers. Linux 5.1 and the later releases
 * of 4.19 push the flags too.
 */
static bool saved_frame(struct ks_guest_kernel *kernel, uint64_t sp_gva, struct ks_guest_frame *out)
{
	uint64_t sp = ks_vspace_u64(&kernel->space, sp_gva);
	uint8_t words[8 * 8];

	if (!ks_vspace_read(&kernel->space, sp, words, sizeof(words)))
		return false;
	for (size_t at = 48; at < sizeof(words); at += 8) {
		*out = (struct ks_guest_frame){ ks_guest_uint(words + at, 8), sp + at + 8,
						.fp = ks_guest_uint(words + at - 8, 8) };
		if (out->ip >= kernel->at.stext && out->ip < kernel->at.etext)
			return true;
	}
	return false;
}

const struct ks_guest_arch ks_guest_x86_64 = {
	.machine = "x86_64",
	.pagings = (const struct ks_paging[]){ PAGING(48), PAGING(57), { 0 } },
	.image_range_gva = KS_X86_KERNEL_MAP_GVA,
	.user_root_bit = 0x1000,
	.has_shared_root = true,
	.abi = &ks_abi_x86_64,
	.dwarf_numbers = (const uint8_t[]){ 0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15 },
	.register_count = 16,
	.go_register = 14,
	.fp_register = KS_X86_BP,
	/* The order is ax, cx, dx, bx, sp, bp, si, di, and r8 to r15. */
	.pt_regs = { 128,
		     152,
		     { 80, 88, 96, 40, 152, 32, 104, 112, 72, 64, 56, 48, 24, 16, 8, 0 } },
	.accessed_variable = accessed_variable,
	.find_references = ks_x86_64_references,
	.place_ram = place_ram,
	.vcpu_of = vcpu_of,
	.entry_regs = entry_regs,
	.saved_frame = saved_frame,
};
