/* routes.h - where the calls of an x86-64 process can lead, across its files. */
#pragma once
#include "program/solver/flow.h"

/* How a call leads to a function. Each is better evidence than the one before. */
enum ks_route {
	KS_ROUTE_NONE,
	KS_ROUTE_OPEN,	  /* it leads to a jump through a pointer, or to code that cannot be read */
	KS_ROUTE_POINTER, /* it is itself a call through a pointer */
	KS_ROUTE_JUMPS,	  /* it names a function that jumps there */
	KS_ROUTE_DIRECT,  /* it names that very function, perhaps through the PLT or the GOT */
};

/* A cache for any number of processes. It rests on their memory, and so has to be emptied often. */
struct ks_route_cache {
	struct ks_map reaches, slots;
};

/* All zeroes is an empty cache, and so is one after this call. */
void ks_route_cache_fini(struct ks_route_cache *cache);

struct ks_route_finder {
	struct ks_flow_reader reader;
	struct ks_route_cache *cache;
	uint64_t process_key;
	bool (*read_slot)(void *context, uint64_t address, uint64_t *out);
};

/* Tells how a call of the function at @entry leads to the instruction at @callee. */
enum ks_route ks_route_from(struct ks_route_finder *finder, uint64_t entry, uint64_t callee);

/* The same for @call, which ends at @return_address. */
enum ks_route ks_route_of_call(struct ks_route_finder *finder, struct ks_x86_instruction call,
			       uint64_t return_address, uint64_t callee);
