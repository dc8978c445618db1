/* arm64.c - the particulars of arm64 guests. */
#include "guest/kernel/code.h"
#include "guest/unwind/frames.h"

#define FRAME_META_TYPE_PT_REGS 2
#define PAGING(shift, bits)                                                                        \
	{                                                                                          \
		shift, bits, (UINT64_C(1) << 48) - (UINT64_C(1) << (shift)), 2, 0                  \
	}

static const struct ks_paging pagings[] = {
	PAGING(12, 48), PAGING(12, 39), PAGING(12, 52), PAGING(14, 47), PAGING(14, 48),
	PAGING(14, 52), PAGING(16, 48), PAGING(16, 42), PAGING(16, 52), { 0 },
};

/* Apart from hints and ftrace's stub, the function is "adrp xN, PAGE; ldr x0, [xN, N]; ret". */
static uint64_t accessed_variable(const uint8_t code[KS_ACCESSOR_BYTES], uint64_t gva)
{
	const uint32_t mov_x9_x30 = 0xaa1e03e9, ret = 0xd65f03c0;
	uint64_t page = 0, address = 0;
	uint32_t base = 0;

	for (size_t at = 0; at < KS_ACCESSOR_BYTES; at += 4) {
		uint32_t word = (uint32_t)ks_guest_uint(code + at, 4);

		if (!page && (word & 0x9f000000) == 0x90000000) {
			uint32_t pages = (word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3);

			page = ((gva + at) & ~UINT64_C(0xfff)) +
			       (uint64_t)(2 * (int64_t)(int32_t)(pages << 11));
			base = word & 31;
		} else if (page && (word & 0xffc003ff) == (0xf9400000 | base << 5)) {
			address = page + UINT64_C(8) * (word >> 10 & 0xfff);
		} else if ((word & 0xfffff01f) != 0xd503201f && word != mov_x9_x30) {
			return word == ret ? address : 0;
		}
	}
	return 0;
}

/* RAM has no hole, so one address places the whole mapping. */
static uint64_t place_ram(const struct ks_guest_kernel *kernel, const struct ks_ram_region *own,
			  uint64_t text_hva, struct ks_ram *placed)
{
	uint64_t text_gpa = kernel->at.stext - ks_guest_variable(kernel, kernel->at.image_offset);
	uint64_t below = KS_MIN(text_gpa, text_hva - own->hva);

	ks_ram_add(placed, (struct ks_ram_region){ text_gpa - below, text_hva - below,
						   own->hva + own->size - text_hva + below });
	return text_gpa;
}

/* KVM makes a vCPU's affinity from its id, with 16 vCPUs to a cluster. */
static uint32_t vcpu_of(struct ks_guest_kernel *kernel, uint32_t cpu,
			uint64_t per_cpu_offset KS_UNUSED)
{
	uint32_t affinity =
		ks_vspace_u32(&kernel->space, kernel->at.cpu_affinities + 8 * (size_t)cpu);

	return (affinity & 0xf) | (affinity >> 8 & 0xffff) << 4;
}

/* Bit 55 is never signed, and tells the half. Code lies within 48 bits of either end. */
static uint64_t strip_signature(const struct ks_guest_kernel *kernel, uint64_t address)
{
	uint64_t high = UINT64_MAX << KS_MIN(kernel->space.paging->address_bits, 48);

	return address >> 55 & 1 ? address | high : address & ~high;
}

static uint64_t entry_regs(const struct ks_guest_kernel *kernel, const struct ks_snapshot *snapshot,
			   const struct ks_guest_frame *frame)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t regs_gva = frame->fp - layout->regs_frame, next, type;

	if (regs_gva == ks_user_regs_gva(kernel, snapshot))
		return regs_gva;
	/* From Linux 6.13, an exception's frame record is empty and has a type after it. */
	if (KS_HAS_MEMBERS(layout->frame_type) && ks_snapshot_word(snapshot, frame->fp, &next) &&
	    !next && ks_snapshot_word(snapshot, frame->fp + layout->frame_type, &type) &&
	    type == FRAME_META_TYPE_PT_REGS)
		return regs_gva;
	return 0;
}

/* Returns 0 if the frame's link register cannot be read. */
static uint64_t link_register(const struct ks_guest_kernel *kernel,
			      const struct ks_snapshot *snapshot,
			      const struct ks_guest_frame *frame)
{
	uint64_t link = 0;

	ks_frame_register(kernel->arch, snapshot, frame, KS_ARM64_LR, &link);
	return ks_plain_address(kernel, link);
}

/* The link register of a function that has made a call points into that function itself. */
static uint64_t skipped_kernel_caller(struct ks_guest_code *code,
				      const struct ks_snapshot *snapshot,
				      const struct ks_guest_frame *leaf)
{
	struct ks_guest_kernel *kernel = code->kernel;
	uint64_t link = link_register(kernel, snapshot, leaf), saved;
	const struct ks_symbol *caller = ks_guest_code_function(code, link - 4);

	if (!caller || caller == ks_guest_code_function(code, leaf->ip) ||
	    (ks_snapshot_word(snapshot, leaf->fp + 8, &saved) &&
	     ks_plain_address(kernel, saved) == link))
		return 0;

	uint8_t before[KS_CALL_BYTES];
	bool follows_call =
		ks_vspace_read(&kernel->space, link - sizeof(before), before, sizeof(before)) &&
		ks_abi_arm64.ends_with_call(before);

	return follows_call ? link : 0;
}

/* A struct cpu_context ends with fp, sp and pc. */
static bool saved_frame(struct ks_guest_kernel *kernel, uint64_t sp_gva, struct ks_guest_frame *out)
{
	uint8_t words[3 * 8];

	if (!ks_vspace_read(&kernel->space, sp_gva - 8, words, sizeof(words)))
		return false;
	*out = (struct ks_guest_frame){ strip_signature(kernel, ks_guest_uint(words + 16, 8)),
					ks_guest_uint(words + 8, 8),
					.fp = ks_guest_uint(words, 8) };
	return true;
}

const struct ks_guest_arch ks_guest_arm64 = {
	.machine = "aarch64",
	.pagings = pagings,
	.abi = &ks_abi_arm64,
	.register_count = 31,
	.go_register = 28,
	.fp_register = KS_ARM64_FP,
	.pt_regs = { 256, 248, { 0,   8,   16,	24,  32,  40,  48,  56,	 64,  72,  80,
				 88,  96,  104, 112, 120, 128, 136, 144, 152, 160, 168,
				 176, 184, 192, 200, 208, 216, 224, 232, 240 } },
	.accessed_variable = accessed_variable,
	.find_references = ks_arm64_references,
	.place_ram = place_ram,
	.vcpu_of = vcpu_of,
	.strip_signature = strip_signature,
	.entry_regs = entry_regs,
	.skipped_kernel_caller = skipped_kernel_caller,
	.saved_frame = saved_frame,
};
