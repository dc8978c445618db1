/*
 * inference.h - what the files of this folder share.
 *
 * We copy several instances of a struct out of the guest, and try a test for one member at each
 * offset. An offset counts if some instance confirms it and none refutes it. A test must never
 * refute the true offset in any version of Linux, so a weak test can cost a member, but cannot put
 * it in a wrong place. For the same reason, memory that cannot be read refutes nothing.
 */
#pragma once
#include "guest/kernel/kernel.h"

/* A copy of one instance of a struct. Its size is unknown, so the copy may reach into the next. */
struct ks_instance {
	uint64_t gva;
	const uint8_t *bytes;
	uint32_t size;
	const struct ks_instance *owner; /* the instance that led to this one, or NULL */
	union {
		struct {
			uint64_t index, pfn;
		} page; /* where a page of a folio was seen, in its file and in RAM */
		struct {
			uint64_t first_gva, last_gva;
		} functions; /* of a module */
	};
};

/* The items never move. */
struct ks_instances {
	struct ks_instance *items;
	size_t len, cap;
	uint32_t copied_bytes;
};

struct ks_inference {
	struct ks_guest_kernel *kernel;
	struct ks_guest_layout layout;
	uint64_t vmemmap_gva;

	struct ks_arena arena;
	uint32_t missed_reads; /* of memory that is mapped, but not resident */
	uint32_t reads_left;   /* once they are used up, no offset counts any more */

	struct ks_instances tasks; /* first come init_task, process 1 and kthreadd */
	struct ks_instances mms;
	struct ks_instances vmas;   /* each is owned by its mm */
	struct ks_instances files;  /* of programs; each is owned by a VMA of its code */
	struct ks_instances inodes; /* each is owned by a file */
};

/* These steps run in this order. One that returns false has not found what the next needs. */
bool ks_infer_tasks(struct ks_inference *inference);
void ks_infer_kthreads(struct ks_inference *inference);
void ks_infer_modules(struct ks_inference *inference);
void ks_infer_cgroups(struct ks_inference *inference);
bool ks_infer_mappings(struct ks_inference *inference);
bool ks_infer_files(struct ks_inference *inference);
void ks_infer_page_cache(struct ks_inference *inference);

/* Takes from the allowance of reads. Returns false if it is used up. */
bool ks_inference_spend(struct ks_inference *inference, uint32_t reads);

/* These read the kernel's memory, within the allowance. What cannot be read is 0 or empty. */
bool ks_peek_bytes(struct ks_inference *inference, uint64_t gva, void *to, size_t size);
uint64_t ks_peek(struct ks_inference *inference, uint64_t gva);
size_t ks_peek_string(struct ks_inference *inference, uint64_t gva, char *to, size_t room);
bool ks_peek_equals(struct ks_inference *inference, uint64_t gva, const char *text);

/* The set lives as long as the inference. */
struct ks_instances ks_instances_new(struct ks_inference *inference, size_t cap,
				     uint32_t copied_bytes);

/* Returns NULL if the set is full or has that instance, or if it cannot be read. */
struct ks_instance *ks_instances_add(struct ks_inference *inference, struct ks_instances *set,
				     uint64_t gva, const struct ks_instance *owner);

/* Adds what the member at @offset points to in each of @owners. */
void ks_instances_follow(struct ks_inference *inference, struct ks_instances *set,
			 const struct ks_instances *owners, uint32_t offset);

/* Both return 0 beyond the copy, and so for an absent member. */
uint64_t ks_word_at(const struct ks_instance *instance, uint32_t offset);
uint32_t ks_int_at(const struct ks_instance *instance, uint32_t offset);

/* Whether this can be the address of a struct in the kernel, and is no small negative number. */
static inline bool ks_is_pointer(uint64_t word)
{
	return word >> 56 == 0xff && word < (uint64_t)-4096 && !(word % 8);
}

enum ks_evidence { KS_REFUTES, KS_NO_EVIDENCE, KS_CONFIRMS };

static inline enum ks_evidence ks_confirms_if(bool is_seen)
{
	return is_seen ? KS_CONFIRMS : KS_NO_EVIDENCE;
}

static inline enum ks_evidence ks_refutes_unless(bool holds)
{
	return holds ? KS_NO_EVIDENCE : KS_REFUTES;
}

static inline enum ks_evidence ks_decided_by(bool holds)
{
	return holds ? KS_CONFIRMS : KS_REFUTES;
}

typedef enum ks_evidence ks_member_test(struct ks_inference *inference,
					const struct ks_instance *instance, uint32_t offset);

/* The offsets to try: @bytes of them from @base on. There are none if @base is absent. */
struct ks_offsets {
	uint32_t base, bytes, step;
};

static inline struct ks_offsets ks_words(uint32_t base, uint32_t bytes)
{
	return (struct ks_offsets){ base, bytes, 8 };
}

static inline struct ks_offsets ks_ints(uint32_t base, uint32_t bytes)
{
	return (struct ks_offsets){ base, bytes, 4 };
}

/* Returns the one offset that counts, or KS_BTF_ABSENT if there is none or there are several. */
uint32_t ks_only_offset(struct ks_inference *inference, const struct ks_instances *set,
			struct ks_offsets offsets, ks_member_test *test);

/*
 * Returns the lowest offset that counts. This is for a member that is declared before all others
 * that pass its test, such as itself in the next struct of the slab. If a lower offset could not be
 * tested, the member is absent.
 */
uint32_t ks_first_offset(struct ks_inference *inference, const struct ks_instances *set,
			 struct ks_offsets offsets, ks_member_test *test);

/* Whether the struct at @gva has a member that passes @test, in its first 256 bytes or less. */
bool ks_has_member(struct ks_inference *inference, uint64_t gva, struct ks_offsets offsets,
		   ks_member_test *test);

/* The member that is declared @distance bytes from the one at @offset, which may be absent. */
static inline uint32_t ks_beside(uint32_t offset, int32_t distance)
{
	return offset == KS_BTF_ABSENT || (int64_t)offset + distance < 0
		       ? KS_BTF_ABSENT
		       : offset + (uint32_t)distance;
}

/* Translates an address by the page tables at @root_gva. Returns KS_NO_GPA if it cannot. */
uint64_t ks_inference_translate(struct ks_inference *inference, uint64_t root_gva, uint64_t gva);
