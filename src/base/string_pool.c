#include "base/string_pool.h"

#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

struct pooled {
	struct pooled *next; /* of the same hash */
	char text[];
};

static void add(struct ks_map *by_hash, uint64_t hash, struct pooled *string)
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
		add(&pool->by_hash, hash, string);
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
				add(&by_hash, slot->key, string);
			else
				free(string);
		}
	}
	ks_map_fini(&pool->by_hash);
	pool->by_hash = by_hash;
}
