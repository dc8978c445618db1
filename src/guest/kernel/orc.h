/* orc.h - the tables by which an x86-64 kernel unwinds its own stacks. */
#pragma once
#include "guest/kernel/kernel.h"

/* Registers as the instruction set numbers them, and KVM too. */
enum ks_x86_register {
	KS_X86_AX = 0,
	KS_X86_DX = 2,
	KS_X86_SP = 4,
	KS_X86_BP = 5,
	KS_X86_DI = 7,
	KS_X86_R10 = 10,
	KS_X86_R13 = 13,
	KS_X86_REGISTER_COUNT = 16,
};

/* What lies at the top of a frame. */
enum ks_orc_kind {
	KS_ORC_UNKNOWN,
	KS_ORC_END,	  /* nothing: it is the first frame of its stack */
	KS_ORC_CALL,	  /* a return address, just below it */
	KS_ORC_REGISTERS, /* a struct pt_regs */
	KS_ORC_INTERRUPT, /* the five words that the CPU pushes */
};

enum ks_orc_base {
	KS_ORC_NOWHERE,
	KS_ORC_REGISTER,
	KS_ORC_BEHIND_SP, /* the word at sp, plus the offset */
	KS_ORC_BEHIND_BP, /* the word at bp plus the offset */
	KS_ORC_TOP,	  /* the top of the frame */
};

struct ks_orc_place {
	uint8_t base, reg; /* enum ks_orc_base, enum ks_x86_register */
	int16_t offset;
};

struct ks_orc_rule {
	enum ks_orc_kind kind;
	struct ks_orc_place top;
	struct ks_orc_place saved_bp; /* nowhere if bp is unchanged */
	bool is_absent; /* the table's own rule is not resident, or the table was not found */
};

static inline bool ks_orc_is_from_sp(struct ks_orc_rule rule)
{
	return rule.top.base == KS_ORC_REGISTER && rule.top.reg == KS_X86_SP;
}

#define KS_ORC_FRAME_POINTER                                                                       \
	((struct ks_orc_rule){ KS_ORC_CALL,                                                        \
			       { KS_ORC_REGISTER, KS_X86_BP, 16 },                                 \
			       .saved_bp = { KS_ORC_TOP, 0, -16 } })

/* The numbers in an entry changed in Linux 6.4 and again in 7.x, and vendors backport. */
struct ks_orc_format {
	bool new_kinds, new_registers;
};

/* All zeroes is an empty one. */
struct ks_orc_table {
	uint64_t ips_gva;
	struct ks_sparse ips, entries;

	/* Those bytes belong to these in a module's table, and to the copies in the image's. */
	struct ks_buf own_ips, own_entries;
	struct ks_guest_copy *ips_copy, *entries_copy;
};

/* The table stays empty if any of it cannot be read. */
void ks_orc_table_read(struct ks_orc_table *table, struct ks_vspace *space, uint64_t ips_gva,
		       uint64_t entries_gva, size_t count);

/* Reads what the image's table still lacks. Returns whether it has gained anything. */
bool ks_orc_table_update(struct ks_orc_table *table, const struct ks_guest_kernel *kernel);

void ks_orc_table_fini(struct ks_orc_table *table);

/* The image's table shows the format, which its modules have too. */
struct ks_orc_format ks_orc_format_of(const struct ks_orc_table *table);

/* The rule is unknown where an absent page may hold it. */
struct ks_orc_rule ks_orc_find(const struct ks_orc_table *table, struct ks_orc_format format,
			       uint64_t gva);
