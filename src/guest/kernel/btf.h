/*
 * btf.h - the sizes and member offsets of structs, from BTF that a guest supplied. libbpf's parser
 * is not used: it trusts its input, and refuses a whole file for one kind that is newer than it.
 */
#pragma once
#include "base/cursor.h"
#include "base/vec.h"

/* All zeroes is a BTF with no types. */
struct ks_btf {
	struct ks_span types, strings; /* borrowed */
	KS_VEC(uint32_t) offsets;      /* in @types, by id less 1 */
	KS_VEC(uint32_t) structs;      /* the ids of the named ones */
	KS_VEC(uint32_t) enums;	       /* likewise */
};

KS_MUST_CHECK int ks_btf_init(struct ks_btf *btf, struct ks_span data, struct ks_error *err);
void ks_btf_fini(struct ks_btf *btf);

/* Returns the id of the struct of this name, or 0. Where several have it, the largest counts. */
uint32_t ks_btf_struct(const struct ks_btf *btf, const char *name);

#define KS_BTF_ABSENT UINT32_MAX

uint32_t ks_btf_size(const struct ks_btf *btf, uint32_t id);

/* @path is as in C, such as "f_path.dentry". An array stands for its first element. */
uint32_t ks_btf_offset(const struct ks_btf *btf, uint32_t id, const char *path);

/* Returns the value of the enumerator @name of the enum @type. */
uint32_t ks_btf_enumerator(const struct ks_btf *btf, const char *type, const char *name);
