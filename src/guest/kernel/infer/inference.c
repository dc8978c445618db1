#include "guest/kernel/infer/inference.h"

#define PAGE_BYTES 4096
#define MAX_TABLE_LEVELS 5
/* A test looks so far beyond its offset, and must not take the end of a short copy for zeroes. */
#define TESTED_BYTES 56

bool ks_inference_spend(struct ks_inference *inference, uint32_t reads)
{
	inference->reads_left -= KS_MIN(reads, inference->reads_left);
	return inference->reads_left;
}

bool ks_peek_bytes(struct ks_inference *inference, uint64_t gva, void *to, size_t size)
{
	if (gva >> 56 != 0xff || !ks_inference_spend(inference, 1 + (uint32_t)(size / PAGE_BYTES)))
		return false;

	struct ks_vspace *space = &inference->kernel->space;
	bool is_read = ks_vspace_read(space, gva, to, size);

	inference->missed_reads += !is_read && ks_vspace_translate(space, gva) != KS_NO_GPA;
	return is_read;
}

uint64_t ks_peek(struct ks_inference *inference, uint64_t gva)
{
	uint8_t word[8];

	return ks_peek_bytes(inference, gva, word, sizeof(word)) ? ks_guest_uint(word, 8) : 0;
}

size_t ks_peek_string(struct ks_inference *inference, uint64_t gva, char *to, size_t room)
{
	*to = '\0';
	return gva >> 56 == 0xff && ks_inference_spend(inference, 1)
		       ? ks_vspace_string(&inference->kernel->space, gva, to, room)
		       : 0;
}

bool ks_peek_equals(struct ks_inference *inference, uint64_t gva, const char *text)
{
	char found[64];

	return ks_peek_string(inference, gva, found, sizeof(found)) && !strcmp(found, text);
}

uint64_t ks_inference_translate(struct ks_inference *inference, uint64_t root_gva, uint64_t gva)
{
	struct ks_guest_kernel *kernel = inference->kernel;

	if (!ks_is_pointer(root_gva) || !ks_inference_spend(inference, MAX_TABLE_LEVELS))
		return KS_NO_GPA;

	struct ks_vspace space = { &kernel->ram, kernel->space.paging,
				   .root_gpa = ks_vspace_translate(&kernel->space, root_gva) };

	return space.root_gpa == KS_NO_GPA ? KS_NO_GPA : ks_vspace_translate(&space, gva);
}

struct ks_instances ks_instances_new(struct ks_inference *inference, size_t cap,
				     uint32_t copied_bytes)
{
	return (struct ks_instances){ ks_arena_alloc(&inference->arena,
						     cap * sizeof(struct ks_instance)),
				      .cap = cap, .copied_bytes = copied_bytes };
}

struct ks_instance *ks_instances_add(struct ks_inference *inference, struct ks_instances *set,
				     uint64_t gva, const struct ks_instance *owner)
{
	if (set->len == set->cap || !ks_is_pointer(gva))
		return NULL;
	KS_VEC_FOR_EACH(known, set)
		if (known->gva == gva)
			return NULL;

	/* A slot keeps its buffer where an instance was not read, or was taken back. */
	struct ks_instance *slot = &set->items[set->len];
	uint8_t *bytes =
		(uint8_t *)slot->bytes ?: ks_arena_alloc(&inference->arena, set->copied_bytes);

	*slot = (struct ks_instance){ gva, bytes, .owner = owner };
	/* The page after the struct's end may not be there. */
	for (uint32_t len; slot->size < set->copied_bytes; slot->size += len) {
		len = KS_MIN(set->copied_bytes - slot->size,
			     PAGE_BYTES - (uint32_t)(gva + slot->size) % PAGE_BYTES);
		if (!ks_peek_bytes(inference, gva + slot->size, bytes + slot->size, len))
			break;
	}
	set->len += slot->size > 0;
	return slot->size ? slot : NULL;
}

void ks_instances_follow(struct ks_inference *inference, struct ks_instances *set,
			 const struct ks_instances *owners, uint32_t offset)
{
	KS_VEC_FOR_EACH(owner, owners)
		ks_instances_add(inference, set, ks_word_at(owner, offset), owner);
}

static uint64_t uint_at(const struct ks_instance *instance, uint64_t offset, size_t size)
{
	return offset + size <= instance->size ? ks_guest_uint(instance->bytes + offset, size) : 0;
}

uint64_t ks_word_at(const struct ks_instance *instance, uint32_t offset)
{
	return uint_at(instance, offset, 8);
}

uint32_t ks_int_at(const struct ks_instance *instance, uint32_t offset)
{
	return (uint32_t)uint_at(instance, offset, 4);
}

enum verdict { FAILS, COUNTS, UNTESTED };

static enum verdict judge(struct ks_inference *inference, const struct ks_instances *set,
			  uint32_t offset, ks_member_test *test)
{
	bool is_confirmed = false, is_tested = false;

	KS_VEC_FOR_EACH(instance, set) {
		if (instance->size < set->copied_bytes && offset + TESTED_BYTES > instance->size)
			continue;

		uint32_t missed_reads = inference->missed_reads;
		enum ks_evidence evidence = test(inference, instance, offset);

		if (evidence == KS_REFUTES)
			return FAILS;
		is_confirmed |= evidence == KS_CONFIRMS;
		is_tested |= inference->missed_reads == missed_reads;
	}
	return is_confirmed ? COUNTS : is_tested ? FAILS : UNTESTED;
}

struct survey {
	uint32_t lowest;
	unsigned int count;
	bool has_untested_below;
};

/* Goes through the offsets until @enough of them count. */
static struct survey survey(struct ks_inference *inference, const struct ks_instances *set,
			    struct ks_offsets offsets, ks_member_test *test, unsigned int enough)
{
	uint64_t end = KS_MIN((uint64_t)offsets.base + offsets.bytes, set->copied_bytes);
	struct survey found = { 0 };

	for (uint64_t offset = KS_ALIGN_UP((uint64_t)offsets.base, offsets.step);
	     offset < end && found.count < enough; offset += offsets.step) {
		enum verdict verdict = judge(inference, set, (uint32_t)offset, test);

		found.has_untested_below |= verdict == UNTESTED && !found.count;
		if (verdict == COUNTS && !found.count++)
			found.lowest = (uint32_t)offset;
	}
	return inference->reads_left ? found : (struct survey){ 0 };
}

uint32_t ks_first_offset(struct ks_inference *inference, const struct ks_instances *set,
			 struct ks_offsets offsets, ks_member_test *test)
{
	struct survey found = survey(inference, set, offsets, test, 1);

	return found.count && !found.has_untested_below ? found.lowest : KS_BTF_ABSENT;
}

uint32_t ks_only_offset(struct ks_inference *inference, const struct ks_instances *set,
			struct ks_offsets offsets, ks_member_test *test)
{
	struct survey found = survey(inference, set, offsets, test, 2);

	return found.count == 1 ? found.lowest : KS_BTF_ABSENT;
}

bool ks_has_member(struct ks_inference *inference, uint64_t gva, struct ks_offsets offsets,
		   ks_member_test *test)
{
	uint8_t bytes[256];
	uint32_t size = KS_MIN(offsets.base + offsets.bytes, (uint32_t)sizeof(bytes));
	struct ks_instance instance = { gva, bytes, .size = size };

	return ks_is_pointer(gva) && ks_peek_bytes(inference, gva, bytes, size) &&
	       survey(inference, &(struct ks_instances){ &instance, 1, 1, size }, offsets, test, 1)
		       .count;
}
