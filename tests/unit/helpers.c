#include "helpers.h"

#include "base/map.h"

uint64_t test_random(uint64_t *seed, uint64_t limit)
{
	*seed += 0x9e3779b97f4a7c15;
	return ks_hash_pair(*seed, *seed) % limit;
}
