#include "base/interner.h"

#include <xxhash.h>

struct ks_interner_slot {
	uint32_t hash;
	uint32_t number_plus_1; /* 0 in a free slot */
};

void ks_interner_fini(struct ks_interner *set)
{
	free(set->keys.items);
	free(set->slots);
	ks_arena_fini(&set->arena);
	*set = (struct ks_interner){ 0 };
}

static void grow(struct ks_interner *set)
{
	size_t count = set->slot_count ? 2 * set->slot_count : 16;
	struct ks_interner_slot *slots = ks_calloc(count, sizeof(*slots));

	for (size_t i = 0; i < set->slot_count; i++) {
		size_t at = set->slots[i].hash;

		if (!set->slots[i].number_plus_1)
			continue;
		while (slots[at & (count - 1)].number_plus_1)
			at++;
		slots[at & (count - 1)] = set->slots[i];
	}
	free(set->slots);
	set->slots = slots;
	set->slot_count = count;
}

static struct ks_interner_slot *find_slot(const struct ks_interner *set, const void *data,
					  size_t size, uint32_t hash)
{
	for (size_t at = hash;; at++) {
		struct ks_interner_slot *slot = &set->slots[at & (set->slot_count - 1)];

		if (!slot->number_plus_1)
			return slot;
		if (slot->hash != hash)
			continue;

		const struct ks_interned *key = &set->keys.items[slot->number_plus_1 - 1];

		if (key->size == size && (!size || !memcmp(key->data, data, size)))
			return slot;
	}
}

uint32_t ks_intern(struct ks_interner *set, const void *data, size_t size)
{
	if (2 * (set->keys.len + 1) > set->slot_count)
		grow(set);

	uint32_t hash = (uint32_t)XXH3_64bits(data, size);
	struct ks_interner_slot *slot = find_slot(set, data, size, hash);

	if (!slot->number_plus_1) {
		struct ks_interned key = { ks_arena_copy(&set->arena, data, size), size };

		KS_VEC_PUSH(&set->keys, key);
		*slot = (struct ks_interner_slot){ hash, (uint32_t)set->keys.len };
	}
	return slot->number_plus_1 - 1;
}

uint32_t ks_interner_find(const struct ks_interner *set, const void *data, size_t size)
{
	if (!set->slot_count)
		return KS_NOT_INTERNED;
	return find_slot(set, data, size, (uint32_t)XXH3_64bits(data, size))->number_plus_1 - 1;
}

const char *ks_intern_string(struct ks_interner *set, const char *text)
{
	if (!text)
		return NULL;

	uint32_t number = ks_intern(set, text, strlen(text));

	return set->keys.items[number].data;
}

struct pooled {
	struct pooled *next; /* of the same hash */
	char text[];
};

static void add_pooled(struct ks_map *by_hash, uint64_t hash, struct pooled *string)
{
	string->next = ks_map_get(by_hash, hash);
	ks_map_put(by_hash, hash, string);
}

const char *ks_pool_string(struct ks_string_pool *pool, const char *text)
{
	if (!text)
		return NULL;

	size_t size = strlen(text) + 1;
	uint64_t hash = XXH3_64bits(text, size);
	struct pooled *string = ks_map_get(&pool->by_hash, hash);

	while (string && strcmp(string->text, text) != 0)
		string = string->next;
	if (!string) {
		string = ks_realloc(NULL, sizeof(*string) + size, 1);
		memcpy(string->text, text, size);
		add_pooled(&pool->by_hash, hash, string);
	}
	return string->text;
}

void ks_string_pool_keep_only(struct ks_string_pool *pool, const struct ks_map *kept)
{
	struct ks_map by_hash = { 0 };

	KS_MAP_FOR_EACH(slot, &pool->by_hash) {
		for (struct pooled *string = slot->value, *next; string; string = next) {
			next = string->next;
			if (ks_map_get(kept, (uintptr_t)string->text))
				add_pooled(&by_hash, slot->key, string);
			else
				free(string);
		}
	}
	ks_map_fini(&pool->by_hash);
	pool->by_hash = by_hash;
}
