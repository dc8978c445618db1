/* fake_kallsyms.h - writes a kernel's symbol tables as its build does, in each of their layouts. */
#pragma once
#include "base/buf.h"

struct fake_symbol {
	uint64_t address;
	const char *name; /* its type, then its name */
};

struct fake_kallsyms_layout {
	const char *release;
	size_t align, marker_bytes;
	bool addresses_last, has_name_order, absolute_percpu, from_slot;
};

enum {
	FAKE_4_19,
	FAKE_5_10,
	FAKE_ARM64_5_10,
	FAKE_6_2,
	FAKE_6_12,
	FAKE_6_15,
	FAKE_7_0,
	FAKE_ARM64_4_19,
	FAKE_ARM64_4_20,
	FAKE_LAYOUTS
};

extern const struct fake_kallsyms_layout fake_kallsyms_layouts[FAKE_LAYOUTS];

/* @symbols are sorted. The first byte of @out lies at @origin. */
void fake_kallsyms_write(struct ks_buf *out, uint64_t origin, int layout,
			 const struct fake_symbol *symbols, size_t count);
