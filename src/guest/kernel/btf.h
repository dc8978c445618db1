/*
 * btf.h - the sizes and member offsets of structs, from BTF that a guest supplied. libbpf's parser
 * is not used: it trusts its input, and refuses a whole file for one kind that is newer than it.
 */
#pragma once
#include "base/cursor.h"
#include "base/sparse.h"
#include "base/vec.h"

/* All zeroes is a BTF with no types. */
struct ks_btf {
	struct ks_span types, strings; /* borrowed */
	KS_VEC(uint32_t) offsets;      /* in @types, by id less 1 */
	KS_VEC(uint32_t) structs;      /* the ids of the named ones */
	KS_VEC(uint32_t) enums;	       /* likewise */
	uint32_t per_cpu;	       /* the id of the section of per-CPU variables, or 0 */
};

KS_MUST_CHECK int ks_btf_init(struct ks_btf *btf, struct ks_span data, struct ks_error *err);
/* Takes the types up to the first absent page. Absent bytes must be 0xff, which no name matches. */
KS_MUST_CHECK int ks_btf_init_sparse(struct ks_btf *btf, const struct ks_sparse *data,
				     struct ks_error *err);
void ks_btf_fini(struct ks_btf *btf);

/* Returns the id of the struct of this name, or 0. Where several have it, the largest counts. */
uint32_t ks_btf_struct(const struct ks_btf *btf, const char *name);

#define KS_BTF_ABSENT UINT32_MAX

uint32_t ks_btf_size(const struct ks_btf *btf, uint32_t id);

/* @path is as in C, such as "f_path.dentry". An array stands for its first element. */
uint32_t ks_btf_offset(const struct ks_btf *btf, uint32_t id, const char *path);

/* Returns the value of the enumerator @name of the enum @type. */
uint32_t ks_btf_enumerator(const struct ks_btf *btf, const char *type, const char *name);

/* Returns the name of the function with this id, or NULL if that is another kind of type. */
const char *ks_btf_function_name(const struct ks_btf *btf, uint32_t id);

/* Returns where a per-CPU variable lies in their section. */
uint32_t ks_btf_per_cpu_offset(const struct ks_btf *btf, const char *name);

/* A row of a table that says how to fill a struct of offsets and sizes, each a uint32_t. */
struct ks_btf_member {
	size_t field;
	const char *type, *path;
};

#define KS_BTF_MEMBER(layout, field, type, path)                                                   \
	{                                                                                          \
		offsetof(layout, field), type, path                                                \
	}
#define KS_BTF_SIZE(layout, field, type) KS_BTF_MEMBER(layout, field, type, NULL)

/* Where a field has several rows, the first that exists counts. With none it is KS_BTF_ABSENT. */
void ks_btf_members(const struct ks_btf *btf, const struct ks_btf_member *rows, size_t count,
		    void *layout, size_t layout_bytes);
