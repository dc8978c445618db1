/* references.h - the addresses that a function of a guest's kernel has in its code. */
#pragma once
#include "base/bytes.h"
#include "base/vec.h"

/* What the code does with an address. These are bits. */
enum ks_use {
	KS_USE_ADDRESS = 1, /* computes it */
	KS_USE_ACCESS = 2,  /* loads or stores there, or in an array that begins there */
	/* On x86-64, the same in this CPU's area; and the same with a constant of one byte. */
	KS_USE_THIS_CPU = 4,
	KS_USE_THIS_CPU_FLAG = 8,
};

struct ks_reference {
	uint64_t gva;
	enum ks_use use;
};

struct ks_references {
	struct ks_reference *items;
	size_t len, cap;
};

static inline void ks_references_fini(struct ks_references *references)
{
	free(references->items);
}

/*
 * These append what they find in @code, which lies at @gva. They go through it in a straight line,
 * and cannot tell an address from another number, so each find needs a check.
 */
void ks_x86_64_references(struct ks_span code, uint64_t gva, struct ks_references *out);
void ks_arm64_references(struct ks_span code, uint64_t gva, struct ks_references *out);
