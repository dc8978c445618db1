/*
 * copies.h - copies of the large constant tables in a kernel's image: kallsyms, BTF and ORC.
 *
 * Guests whose tables are equal byte for byte share one copy, and what was parsed from it. Nothing
 * else, such as a build-id, counts as proof of that. A table that is only partly resident is copied
 * as far as it is there, and stays the guest's own until the rest has come in.
 */
#pragma once
#include "base/sparse.h"
#include "guest/memory/ram.h"

/* Where a table lies around the address by which it is found. */
struct ks_table_extent {
	size_t before, size;
	/* The offset of a word that KASLR changes, which is 0 in the copy; or 0 if there is none.
	 */
	size_t relocated_at;
};

struct ks_guest_copy;

/* One kind of table. Any of these may be NULL. */
struct ks_table_kind {
	/* Works out the extent of a table whose size is not given. False if there is no table. */
	bool (*measure)(const struct ks_ram *ram, uint64_t gpa, struct ks_table_extent *out);
	/* The result may point into the copy, and is never changed, since threads share it. */
	void *(*parse)(const struct ks_guest_copy *copy);
	void (*free)(void *parsed);
};

struct ks_guest_copy {
	const struct ks_table_kind *kind;
	struct ks_table_extent extent;
	struct ks_sparse content; /* the bytes of its absent pages are 0xff */
	void *parsed;

	/* The rest belongs to copies.c. */
	uint8_t *data;
	bool *absent;
	size_t absent_count, users;
	struct ks_guest_copy *next;
};

static inline bool ks_guest_copy_is_whole(const struct ks_guest_copy *copy)
{
	return copy && !copy->absent_count;
}

/*
 * Reads what *copy lacks of the table at @gpa. *copy starts as NULL, and stays so while none of the
 * table is resident. Returns whether it has gained anything; all that pointed into it is then void.
 */
bool ks_guest_copy_update(struct ks_guest_copy **copy, const struct ks_table_kind *kind,
			  const struct ks_ram *ram, uint64_t gpa, size_t size);

/* Accepts NULL. */
void ks_guest_copy_free(struct ks_guest_copy *copy);
KS_DEFINE_AUTO(ks_guest_copy)
