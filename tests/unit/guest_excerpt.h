/*
 * guest_excerpt.h - those pages of a real guest that the inference of struct offsets has read, with
 * the offsets from its BTF. tests/guests/compare_layouts.c makes one, which is kept compressed.
 */
#pragma once
#include "base/map.h"
#include "guest/kernel/infer/infer.h"

#define EXCERPT_PAGE_BYTES 4096
#define LAYOUT_MEMBERS (sizeof(struct ks_guest_layout) / sizeof(uint32_t))

/* The name of a member of struct ks_guest_layout, by its number. NULL if none is listed. */
const char *layout_member_name(size_t member);

static inline uint32_t layout_member(const struct ks_guest_layout *layout, size_t member)
{
	return ((const uint32_t *)layout)[member];
}

struct excerpt_page {
	uint64_t gpa;
	uint8_t bytes[EXCERPT_PAGE_BYTES];
};

struct guest_excerpt {
	struct ks_guest_kernel kernel; /* has only what the inference needs */
	struct ks_inferred truth;
	struct excerpt_page *pages; /* in the order in which they were first read */
	size_t page_count;
	const struct excerpt_page *absent; /* is not resident; or NULL */
	size_t copies;			   /* from its RAM so far */

	struct ks_buf file;
	struct ks_map by_gpa;
};

/* It must stay in place. Ends the process if the file cannot be read. */
void guest_excerpt_init(struct guest_excerpt *excerpt, const char *path);
void guest_excerpt_fini(struct guest_excerpt *excerpt);

void guest_excerpt_make(struct ks_guest_kernel *kernel, struct ks_buf *out);
