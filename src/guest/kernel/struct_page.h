/* struct_page.h - how the kernel links its struct pages. BPF programs include this too. */
#pragma once
#include <linux/types.h>

/*
 * Returns the head of the folio that @page is in. @link is its compound_head, whose bit 0 is set in
 * a tail. The rest is the head's address, or in newer kernels a mask for the tail's own address.
 * Only a mask has all of its upper half set.
 */
static inline __u64 ks_head_page(__u64 page, __u64 link)
{
	if (!(link & 1))
		return page;
	return (__s64)link >> 32 == -1 && (__s64)page >> 32 != -1 ? page & link : link - 1;
}
