/*
 * sample_cache.h - spares a profile from resolving most samples. Until a record changes the
 * machines, a sample resolves as the last one like it did. Private to profile.c.
 */
#pragma once
#include "analysis/profile/exec_context.h"
#include "machine/model/region.h"
#include "perfdata/read/briefs.h"

#define KS_REGION_CACHE_BITS 15

/* All that decides the entry of a sample that may be cached. */
struct ks_sample_key {
	uint64_t ip, task;
	uint64_t stamp; /* generation, event and mode */
	uint64_t rest;	/* the CPU and a digest of the call chain, where those matter */
};

/* Hot code is sampled at the same addresses over and over. */
struct ks_cached_sample {
	struct ks_sample_key key;
	uint32_t entry;
};

/* A large host has too many addresses for that, but each thread stays in a few regions. */
struct ks_cached_region {
	uint64_t task, stamp;
	struct ks_region region;
	const struct ks_exec_context *ctx; /* NULL if the filter rejects it */
	struct ks_place first;		   /* of the region's first address */
} __attribute__((aligned(64)));

static inline struct ks_sample_key ks_sample_key_of(const struct ks_brief *brief,
						    uint64_t generation, uint64_t rest)
{
	uint64_t stamp = (generation * KS_MAX_ATTRS + brief->attr_index) << 3 | brief->cpumode;

	return (struct ks_sample_key){ brief->ip, brief->task, stamp, rest };
}

/* Returns an index into a cache of 2^@bits slots. */
static inline size_t ks_cache_index(uint64_t value, unsigned int bits)
{
	return value * 0x9e3779b97f4a7c15 >> (64 - bits);
}

static inline bool ks_cached_sample_is(const struct ks_cached_sample *cached,
				       const struct ks_sample_key *key)
{
	return cached->key.ip == key->ip && cached->key.task == key->task &&
	       cached->key.stamp == key->stamp && cached->key.rest == key->rest;
}

static inline struct ks_cached_region *ks_region_slot(struct ks_cached_region *cache,
						      const struct ks_brief *brief)
{
	uint64_t area = (brief->ip >> KS_REGION_BITS) << 3 | brief->cpumode;

	return &cache[ks_hash_pair(brief->task, area) % (1u << KS_REGION_CACHE_BITS)];
}

static inline bool ks_cached_region_holds(const struct ks_cached_region *cached,
					  const struct ks_sample_key *key)
{
	return cached->task == key->task && cached->stamp == key->stamp &&
	       key->ip >= cached->region.first && key->ip <= cached->region.last;
}
