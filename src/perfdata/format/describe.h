/* describe.h - a recording's header in words, with the labels of `perf report --header`. */
#pragma once
#include "perfdata/format/header.h"

struct ks_header_line {
	const char *label, *text; /* "os release", "6.12.0"; both are untrusted */
};

/* All zeroes is an empty list. It owns its strings. */
struct ks_header_lines {
	struct ks_header_line *items;
	size_t len, cap;
	struct ks_arena arena;
};

void ks_header_lines_fini(struct ks_header_lines *lines);

/* @topology adds the long lists of `perf report -I`: CPUs, NUMA nodes and caches. */
void ks_header_describe(const struct ks_header *header, bool topology,
			struct ks_header_lines *lines);
