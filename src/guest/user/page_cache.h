/*
 * page_cache.h - a guest's page cache, which holds parts of its files whether or not a process has
 * them mapped. The guest changes it as we read, so each page is checked again after it is copied.
 */
#pragma once
#include "guest/kernel/xarray.h"

/* Whether the kernel shows all that is needed for the functions below. */
bool ks_guest_shows_page_cache(const struct ks_guest_kernel *kernel);

/*
 * Copies bytes of the file whose struct address_space is at @cache_gva. They must lie in one page.
 * Returns false if that page is not in the cache, is still being read in, or is not resident.
 * @leaf saves walking the tree for neighbouring pages. An old one can only hide a page.
 */
bool ks_page_cache_read(struct ks_guest_kernel *kernel, uint64_t cache_gva, uint64_t offset,
			void *to, size_t size, struct ks_xarray_leaf *leaf);

/* Finds the file that has its byte *@offset at @gpa. Returns its address_space's gva, or 0. */
uint64_t ks_page_cache_owner(struct ks_guest_kernel *kernel, uint64_t gpa, uint64_t *offset);
