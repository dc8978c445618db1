#include "program/solver/routes.h"

/* How far tail calls are followed. */
#define MAX_REACHED 32
#define MAX_CACHED 8192
#define STEPS_PER_SLOT 32
/* A function whose end is uncertain may be this long. No code lies as near to address 0. */
#define UNSURE_BYTES 16384

/* The functions that a call can end up in. */
struct call_reach {
	bool is_open;
	uint64_t unsure_start; /* of the function that was meant, if its end is uncertain; else 0 */
	unsigned int count, direct_count; /* stubs come first, then the function that was meant */
	struct {
		uint64_t start, size;
	} functions[];
};

static void empty(struct ks_map *map)
{
	KS_MAP_FOR_EACH(slot, map)
		free(slot->value);
	ks_map_fini(map);
}

void ks_route_cache_fini(struct ks_route_cache *cache)
{
	empty(&cache->reaches);
	empty(&cache->slots);
}

static void remember(struct ks_map *map, uint64_t key, const void *item, size_t size)
{
	if (map->len >= MAX_CACHED)
		empty(map);
	ks_map_put(map, key, ks_memdup(item, size));
}

/* Returns 0 for a slot that cannot be read. */
static uint64_t slot_at(struct ks_route_finder *finder, uint64_t address)
{
	uint64_t key = ks_hash_pair(finder->process_key, address), word;
	const uint64_t *known = ks_map_get(&finder->cache->slots, key);

	if (known || finder->reader.steps_left < 0)
		return known ? *known : 0;
	finder->reader.steps_left -= STEPS_PER_SLOT;
	if (!finder->read_slot(finder->reader.process->context, address, &word))
		word = 0;
	remember(&finder->cache->slots, key, &word, sizeof(word));
	return word;
}

static enum ks_route route_in(const struct call_reach *reach, uint64_t callee)
{
	for (size_t i = 0; i < reach->count; i++)
		if (callee - reach->functions[i].start < reach->functions[i].size)
			return i < reach->direct_count ? KS_ROUTE_DIRECT : KS_ROUTE_JUMPS;
	return reach->is_open || callee - reach->unsure_start < UNSURE_BYTES ? KS_ROUTE_OPEN
									     : KS_ROUTE_NONE;
}

/* Adds the function at @entry and, depth first, all that it jumps to. */
static void follow_jumps(struct ks_route_finder *finder, struct call_reach *reach, uint64_t entry)
{
	const struct ks_process_view *process = finder->reader.process;
	struct ks_code_place place;

	if (route_in(reach, entry) >= KS_ROUTE_JUMPS)
		return;
	finder->reader.steps_left--;
	if (reach->count == MAX_REACHED || !process->find_code(process->context, entry, &place)) {
		reach->is_open = true;
		return;
	}

	struct ks_function_flow function = *ks_flow_function(&finder->reader, place);

	reach->is_open |= function.is_open;
	if (function.is_measured && reach->count < reach->direct_count)
		reach->unsure_start = entry;
	reach->functions[reach->count].start = entry + (uint64_t)function.start;
	reach->functions[reach->count++].size = (uint64_t)(function.end - function.start);
	reach->direct_count += function.is_stub && reach->direct_count == reach->count;
	for (size_t i = 0; i < function.exit_count; i++) {
		uint64_t address = entry + (uint64_t)function.exits[i].distance;

		follow_jumps(finder, reach,
			     function.exits[i].is_slot ? slot_at(finder, address) : address);
	}
}

enum ks_route ks_route_from(struct ks_route_finder *finder, uint64_t entry, uint64_t callee)
{
	uint64_t key = ks_hash_pair(finder->process_key, entry);
	const struct call_reach *known = ks_map_get(&finder->cache->reaches, key);

	if (known)
		return route_in(known, callee);

	KS_AUTO_FREE struct call_reach *reach =
		ks_calloc(1, sizeof(*reach) + MAX_REACHED * sizeof(*reach->functions));

	reach->direct_count = 1;
	follow_jumps(finder, reach, entry);
	if (finder->reader.steps_left >= 0)
		remember(&finder->cache->reaches, key, reach,
			 sizeof(*reach) + reach->count * sizeof(*reach->functions));
	return route_in(reach, callee);
}

enum ks_route ks_route_of_call(struct ks_route_finder *finder, struct ks_x86_instruction call,
			       uint64_t return_address, uint64_t callee)
{
	uint64_t address = return_address + (uint64_t)(int64_t)call.distance;

	if (!call.size)
		return KS_ROUTE_NONE;
	if (call.operand == KS_X86_TO_ADDRESS)
		return ks_route_from(finder, address, callee);
	if (call.operand == KS_X86_TO_SLOT)
		return ks_route_from(finder, slot_at(finder, address), callee);
	return KS_ROUTE_POINTER;
}
