#include "analysis/profile/profile.h"

#include <xxhash.h>

#include "analysis/profile/cycle_rate.h"
#include "analysis/profile/sample_cache.h"
#include "machine/names/sample_stack.h"

#define CACHE_BITS 14
/* On a live host, records invalidate the cache so often that a larger one would waste memory. */
#define LIVE_CACHE_BITS 8
#define MAX_PENDING 32
/* Regions are cached only once this many samples have missed with no record between them. */
#define MISSES_BEFORE_REGIONS 4096

struct entry_slot {
	uint32_t hash;
	uint32_t index_plus_1; /* 0 in a free slot */
};

/* Resolved samples wait in a batch, because a large host's entries miss the CPU's caches. */
struct pending_sample {
	struct ks_profile_entry key;
	uint64_t period;
	uint32_t hash;
	bool is_cacheable;
	struct ks_sample_key cache_key;
};

struct summed_stack {
	const uint32_t *frames; /* their numbers */
	uint32_t depth;
	enum ks_stack_end end;
};

struct ks_profile {
	struct ks_session *session;
	const struct ks_filter *filter;
	unsigned int details;
	bool is_plain; /* no stacks, and no filter by time or CPU */

	struct ks_profile_entries entries;
	struct entry_slot *slots;
	size_t slot_count;
	struct ks_exec_contexts contexts;
	struct pending_sample pending[MAX_PENDING];
	size_t pending_count;
	uint32_t latest_entry;

	struct ks_interner frames, stack_digests;
	KS_VEC(struct summed_stack) stacks;
	struct ks_arena arena;
	struct ks_frame *scratch;
	struct ks_cycle_rate cycle_rate;

	uint64_t misses; /* of @cache, since the last record that changed the machines */
	struct ks_cached_region *regions; /* only while read_all() finds them useful */
	unsigned int cache_bits;
	struct ks_cached_sample cache[];
};

struct ks_profile *ks_profile_new(struct ks_session *session, const struct ks_filter *filter,
				  unsigned int details)
{
	unsigned int bits = ks_recording_is_live(session->recording) ? LIVE_CACHE_BITS : CACHE_BITS;
	struct ks_profile *profile =
		ks_calloc(1, sizeof(*profile) + (sizeof(*profile->cache) << bits));

	details |= (filter->comms.len ? KS_BY_COMM | KS_BY_GUEST_TASK : 0) |
		   (ks_filter_selects_code(filter) ? KS_BY_PLACE : 0);
	profile->cache_bits = bits;
	ks_session_choose_vms(session, filter);
	profile->session = session;
	profile->filter = filter;
	profile->details = details;
	profile->is_plain = !(details & KS_BY_STACK) && !filter->time.from_ns &&
			    !filter->time.to_ns && !filter->cpus.len;
	profile->contexts =
		(struct ks_exec_contexts){ session->machines, filter, details, .generation = 1 };
	if (details & KS_BY_STACK)
		profile->scratch = ks_calloc(KS_MAX_STACK_DEPTH, sizeof(*profile->scratch));
	return profile;
}

static void drop_slots(struct ks_profile *profile)
{
	free(KS_TAKE(profile->slots));
	profile->slot_count = 0;
}

void ks_profile_drop_entries(struct ks_profile *profile)
{
	drop_slots(profile);
	free(profile->entries.items);
	profile->entries = (struct ks_profile_entries){ 0 };
}

void ks_profile_reset(struct ks_profile *profile)
{
	profile->entries.len = profile->stacks.len = 0;
	drop_slots(profile);
	ks_exec_contexts_fini(&profile->contexts);
	ks_interner_fini(&profile->frames);
	ks_interner_fini(&profile->stack_digests);
	ks_cycle_rate_fini(&profile->cycle_rate);
	ks_arena_fini(&profile->arena);
}

void ks_profile_free(struct ks_profile *profile)
{
	if (!profile)
		return;
	ks_profile_reset(profile);
	free(profile->entries.items);
	free(profile->stacks.items);
	free(profile->scratch);
	free(profile);
}

static uint32_t hash_of(const struct ks_profile_entry *key)
{
	return (uint32_t)ks_hash_pair(key->place.address + ((uint64_t)key->stack << 32),
				      (uintptr_t)key->ctx + ((uintptr_t)key->place.dso << 17));
}

static struct entry_slot *slot_at(const struct ks_profile *profile, size_t at)
{
	return &profile->slots[at & (profile->slot_count - 1)];
}

/* Indexes the entries anew, in a table that has room for a batch of further ones. */
static KS_NOINLINE void grow_slots(struct ks_profile *profile)
{
	drop_slots(profile);
	for (profile->slot_count = 4096;
	     profile->slot_count < 2 * (profile->entries.len + MAX_PENDING);)
		profile->slot_count *= 2;
	profile->slots = ks_calloc(profile->slot_count, sizeof(*profile->slots));
	for (uint32_t index = 0; index < profile->entries.len; index++) {
		uint32_t hash = hash_of(&profile->entries.items[index]);
		size_t at = hash;

		while (slot_at(profile, at)->index_plus_1)
			at++;
		*slot_at(profile, at) = (struct entry_slot){ hash, index + 1 };
	}
}

/* An interner would work too, but would cost a call and one more pointer for each sample. */
static uint32_t find_entry(struct ks_profile *profile, const struct ks_profile_entry *key,
			   uint32_t hash)
{
	for (size_t at = hash;; at++) {
		struct entry_slot *slot = slot_at(profile, at);

		if (!slot->index_plus_1) {
			KS_VEC_PUSH(&profile->entries, *key);
			*slot = (struct entry_slot){ hash, (uint32_t)profile->entries.len };
		}

		struct ks_profile_entry *entry = &profile->entries.items[slot->index_plus_1 - 1];

		if (slot->hash == hash && entry->ctx == key->ctx && entry->stack == key->stack &&
		    entry->place.dso == key->place.dso &&
		    entry->place.address == key->place.address)
			return slot->index_plus_1 - 1;
	}
}

/* A stack mostly has the outer frames of the one before. Returns how many others it has. */
static size_t copy_outer_numbers(const struct ks_profile *profile, const struct ks_frame *frames,
				 size_t depth, uint32_t *numbers)
{
	if (!profile->stacks.len)
		return depth;

	struct summed_stack last = profile->stacks.items[profile->stacks.len - 1];

	while (depth && last.depth &&
	       !memcmp(&frames[depth - 1], ks_profile_frame(profile, last.frames[last.depth - 1]),
		       sizeof(*frames)))
		numbers[--depth] = last.frames[--last.depth];
	return depth;
}

/* Stacks are identified by a 128-bit digest, so their frames are interned only the first time. */
static uint32_t intern_stack(struct ks_profile *profile, const struct ks_frame *frames,
			     size_t depth, enum ks_stack_end end)
{
	XXH128_hash_t digest = XXH3_128bits(frames, depth * sizeof(*frames));

	digest.low64 += end;

	uint32_t stack = ks_intern(&profile->stack_digests, &digest, sizeof(digest));

	if (stack < profile->stacks.len)
		return stack;

	uint32_t *numbers = ks_arena_alloc(&profile->arena, depth * sizeof(*numbers));
	size_t inner = copy_outer_numbers(profile, frames, depth, numbers);

	for (size_t i = 0; i < inner; i++)
		numbers[i] = ks_intern(&profile->frames, &frames[i], sizeof(*frames));
	KS_VEC_PUSH(&profile->stacks, (struct summed_stack){ numbers, (uint32_t)depth, end });
	return stack;
}

static uint32_t find_stack(struct ks_profile *profile, const struct ks_event *ev,
			   const struct ks_origin *origin)
{
	enum ks_stack_end end;
	size_t depth = ks_sample_stack(profile->session->machines, origin, ev, profile->scratch,
				       KS_MAX_STACK_DEPTH, &end);

	return intern_stack(profile, profile->scratch, depth, end);
}

/* This grows whenever a record or a sample may have changed the machines. */
static uint64_t generation_of(const struct ks_profile *profile)
{
	return profile->contexts.generation + profile->contexts.machines->discoveries;
}

static inline struct ks_cached_sample *cache_slot(struct ks_profile *profile, uint64_t ip,
						  uint64_t task, uint64_t rest)
{
	return &profile->cache[ks_cache_index(ip ^ task ^ rest, profile->cache_bits)];
}

/* Whether the cache key holds everything that decided this sample's entry. */
static bool is_cacheable(const struct ks_profile *profile, const struct ks_event *ev,
			 const struct ks_origin *origin)
{
	/* A low address is user code if later samples show this guest to be a 64-bit Linux. */
	bool mode_in_doubt =
		origin->frame.mode == KS_MODE_GUEST_KERNEL && ev->sample.ip <= UINT32_MAX;
	/* Without a guest task, the time decides which module load this is; see late_loads.h. */
	const struct ks_dso *dso = origin->frame.place.dso;
	bool depends_on_time = origin->guest_pid < 0 && dso && dso->stands_for.load;
	bool depends_on_dump = profile->details & KS_BY_STACK && ks_sample_needs_unwinding(ev);
	/* A JIT compiler's code changes with no record in the recording. */
	bool has_jit = origin->thread->process->jit;

	return !ev->attr->from_guest && !mode_in_doubt && !depends_on_time && !depends_on_dump &&
	       !has_jit;
}

static inline void count(struct ks_profile *profile, uint32_t entry, uint64_t period)
{
	profile->latest_entry = entry;
	profile->entries.items[entry].samples++;
	profile->entries.items[entry].period += period;
}

/* Prefetches the entry that find_entry() will most likely find for @hash. */
static KS_ALWAYS_INLINE void prefetch_entry(const struct ks_profile *profile, uint32_t hash)
{
	for (size_t at = hash; slot_at(profile, at)->index_plus_1; at++) {
		const struct entry_slot *slot = slot_at(profile, at);

		if (slot->hash == hash) {
			__builtin_prefetch(&profile->entries.items[slot->index_plus_1 - 1]);
			__builtin_prefetch(&profile->entries.items[slot->index_plus_1 - 1].period);
			return;
		}
	}
}

/* Prefetches all the slots, and then all the entries, so that their cache misses overlap. */
static KS_NOINLINE void flush_pending(struct ks_profile *profile)
{
	struct pending_sample *const first = profile->pending, *const end = first +
									    profile->pending_count;

	if (2 * (profile->entries.len + MAX_PENDING) > profile->slot_count)
		grow_slots(profile);
	for (const struct pending_sample *pending = first; pending < end; pending++)
		__builtin_prefetch(slot_at(profile, pending->hash));
	for (const struct pending_sample *pending = first; pending < end; pending++)
		prefetch_entry(profile, pending->hash);
	for (struct pending_sample *pending = first; pending < end; pending++) {
		const struct ks_sample_key *key = &pending->cache_key;
		uint32_t entry = find_entry(profile, &pending->key, pending->hash);

		count(profile, entry, pending->period);
		if (pending->is_cacheable)
			*cache_slot(profile, key->ip, key->task, key->rest) =
				(struct ks_cached_sample){ *key, entry };
	}
	profile->pending_count = 0;
}

/* Returns the next free place in the batch, for the caller to fill in and pass to enqueue(). */
static inline struct pending_sample *next_pending(struct ks_profile *profile,
						  const struct ks_exec_context *ctx,
						  struct ks_place place, uint64_t period)
{
	struct pending_sample *pending = &profile->pending[profile->pending_count];

	pending->key.ctx = ctx;
	if (profile->details & KS_BY_PLACE)
		pending->key.place = place;
	pending->period = period;
	return pending;
}

static inline void enqueue(struct ks_profile *profile, struct pending_sample *pending)
{
	pending->hash = hash_of(&pending->key);
	if (++profile->pending_count == MAX_PENDING)
		flush_pending(profile);
}

static bool uses_regions(const struct ks_profile *profile)
{
	return profile->regions && profile->misses >= MISSES_BEFORE_REGIONS;
}

/* With more entries than it has slots, the cache of addresses costs more misses than it saves. */
static bool has_outgrown_cache(const struct ks_profile *profile)
{
	return profile->entries.len >> profile->cache_bits;
}

static void cache_region(struct ks_profile *profile, const struct ks_brief *brief, uint64_t stamp,
			 const struct ks_origin *origin, const struct ks_exec_context *ctx)
{
	struct ks_cached_region cached = { brief->task, stamp, .ctx = ctx,
					   .first = origin->frame.place };

	if (!ks_region_of(profile->session->machines, origin, &cached.region))
		return;
	cached.first.address -= brief->ip - cached.region.first;
	*ks_region_slot(profile->regions, brief) = cached;
}

static KS_NOINLINE void resolve_sample(struct ks_profile *profile, const struct ks_event *ev,
				       uint64_t rest)
{
	struct ks_origin origin;

	ks_origin_of_sample(profile->session->machines, ev, &origin);

	const struct ks_exec_context *ctx = ks_exec_context_of(&profile->contexts, ev, &origin);
	struct ks_brief brief = ks_brief_of(ev);
	struct ks_sample_key key = ks_sample_key_of(&brief, generation_of(profile), rest);
	bool cacheable = is_cacheable(profile, ev, &origin);

	if (cacheable && uses_regions(profile))
		cache_region(profile, &brief, key.stamp, &origin, ctx);
	profile->misses++;
	if (!ctx)
		return;

	struct pending_sample *pending =
		next_pending(profile, ctx, origin.frame.place, brief.period);

	if (profile->details & KS_BY_STACK)
		pending->key.stack = find_stack(profile, ev, &origin);
	pending->is_cacheable = cacheable;
	pending->cache_key = key;
	enqueue(profile, pending);
}

static KS_ALWAYS_INLINE bool add_by_region(struct ks_profile *profile, const struct ks_brief *brief,
					   const struct ks_sample_key *key)
{
	const struct ks_cached_region *cached = ks_region_slot(profile->regions, brief);

	if (!ks_cached_region_holds(cached, key))
		return false;
	if (!cached->ctx)
		return true;

	struct ks_place place = { cached->first.dso,
				  cached->first.address + (brief->ip - cached->region.first) };
	struct pending_sample *pending = next_pending(profile, cached->ctx, place, brief->period);

	pending->is_cacheable = !has_outgrown_cache(profile);
	pending->cache_key = *key;
	enqueue(profile, pending);
	return true;
}

/* Returns false if the sample has to be resolved. */
static KS_ALWAYS_INLINE bool add_if_cached(struct ks_profile *profile, const struct ks_brief *brief,
					   uint64_t rest)
{
	struct ks_sample_key key = ks_sample_key_of(brief, generation_of(profile), rest);
	const struct ks_cached_sample *cached = cache_slot(profile, key.ip, key.task, rest);
	bool prefers_region = has_outgrown_cache(profile);

	if ((prefers_region || !ks_cached_sample_is(cached, &key)) && uses_regions(profile) &&
	    add_by_region(profile, brief, &key))
		return true;
	if (!ks_cached_sample_is(cached, &key))
		return false;
	count(profile, cached->entry, brief->period);
	return true;
}

static KS_ALWAYS_INLINE void add_sample(struct ks_profile *profile, const struct ks_event *ev,
					uint64_t chain_digest)
{
	struct ks_brief brief = ks_brief_of(ev);
	uint64_t rest = chain_digest + (profile->details & KS_BY_CPU ? (uint32_t)ev->cpu : 0);

	if (!add_if_cached(profile, &brief, rest))
		resolve_sample(profile, ev, rest);
}

/* This is kept out of line, so that the plain case needs no stack frame. */
static KS_NOINLINE void add_sample_slow(struct ks_profile *profile, const struct ks_event *ev)
{
	struct ks_span chain = ev->sample.callchain;

	if (profile->details & KS_WITH_CYCLE_RATE && ks_attr_counts_cycles(ev->attr))
		ks_cycle_rate_add(&profile->cycle_rate, ev);
	if (ks_filter_takes_time(profile->filter, ev->time_ns) &&
	    ks_filter_takes_cpu(profile->filter, ev->cpu))
		add_sample(profile, ev,
			   profile->details & KS_BY_STACK ? XXH3_64bits(chain.data, chain.len) : 0);
}

static KS_ALWAYS_INLINE void add_event(struct ks_profile *profile, const struct ks_event *ev)
{
	if (KS_LIKELY(ev->type == PERF_RECORD_SAMPLE)) {
		if (profile->is_plain)
			add_sample(profile, ev, 0);
		else
			add_sample_slow(profile, ev);
	} else if (ev->type != KS_RECORD_FINISHED_ROUND) {
		profile->contexts.generation++;
		profile->misses = 0;
	}
}

void ks_profile_add(void *context, const struct ks_event *ev)
{
	struct ks_profile *profile = context;

	add_event(profile, ev);
	if (profile->pending_count)
		flush_pending(profile);
}

uint32_t ks_profile_place_event(struct ks_profile *profile, const struct ks_event *ev)
{
	profile->latest_entry = KS_NO_ENTRY;
	ks_profile_add(profile, ev);
	return profile->latest_entry;
}

uint32_t ks_profile_add_summed(struct ks_profile *profile, const struct ks_summed_samples *summed)
{
	const struct ks_event stand_in = { .attr = summed->event, .cpu = -1 };
	struct ks_profile_entry key = { .ctx = ks_exec_context_of(&profile->contexts, &stand_in,
								  summed->origin) };

	if (!key.ctx)
		return KS_NO_ENTRY;
	if (profile->details & KS_BY_PLACE)
		key.place = summed->origin->frame.place;
	if (profile->details & KS_BY_STACK)
		key.stack = intern_stack(profile, summed->frames, summed->depth, summed->end);
	if (2 * (profile->entries.len + 1) > profile->slot_count)
		grow_slots(profile);

	uint32_t entry = find_entry(profile, &key, hash_of(&key));

	profile->entries.items[entry].samples += summed->samples;
	profile->entries.items[entry].period += summed->period;
	return entry;
}

/* Prefetches the slot that add_if_cached() will look at first. */
static KS_ALWAYS_INLINE void prefetch_slot(struct ks_profile *profile, const struct ks_brief *brief)
{
	if (has_outgrown_cache(profile)) {
		__builtin_prefetch(ks_region_slot(profile->regions, brief));
		return;
	}

	const struct ks_cached_sample *cached = cache_slot(profile, brief->ip, brief->task, 0);

	__builtin_prefetch(cached);
	__builtin_prefetch(&cached->entry);
}

/* Adds a batch of the samples that the session need not see. Returns false if there was none. */
static bool add_briefs(struct ks_profile *profile)
{
	struct ks_session *session = profile->session;
	struct ks_brief briefs[KS_BRIEF_BATCH];
	size_t room =
		session->scan ? KS_MIN(session->samples_to_skip, KS_BRIEF_BATCH) : KS_BRIEF_BATCH;
	size_t len = room ? ks_recording_next_briefs(session->recording, briefs, room) : 0;

	if (session->scan)
		session->samples_to_skip -= (unsigned int)len;
	for (size_t i = 0; uses_regions(profile) && i < len; i++)
		prefetch_slot(profile, &briefs[i]);
	for (size_t i = 0; i < len; i++)
		if (!add_if_cached(profile, &briefs[i], 0))
			resolve_sample(profile, ks_recording_whole_sample(session->recording, i),
				       0);
	return len;
}

static void read_all(void *context)
{
	const size_t region_bytes = sizeof(struct ks_cached_region) << KS_REGION_CACHE_BITS;
	struct ks_profile *profile = context;
	bool takes_briefs = profile->is_plain && !(profile->details & KS_BY_CPU);

	for (const struct ks_event *ev; (ev = ks_session_next(profile->session));) {
		add_event(profile, ev);
		if (!takes_briefs)
			continue;
		if (!profile->regions && profile->misses >= MISSES_BEFORE_REGIONS)
			profile->regions = memset(ks_alloc_large(region_bytes), 0, region_bytes);
		while (add_briefs(profile))
			;
	}
	flush_pending(profile);
	/* Free all that only reading needs, since symbols and rows need memory next. */
	free(KS_TAKE(profile->regions));
	drop_slots(profile);
	ks_recording_trim(profile->session->recording);
}

void ks_profile_keep(void *context, struct ks_sweep *sweep)
{
	struct ks_profile *profile = context;

	ks_exec_contexts_keep(&profile->contexts, sweep);
	KS_VEC_FOR_EACH(entry, &profile->entries)
		ks_sweep_keep_dso(sweep, entry->place.dso);
	for (uint32_t number = 0; number < ks_profile_frame_count(profile); number++)
		ks_sweep_keep_dso(sweep, ks_profile_frame(profile, number)->place.dso);
}

struct ks_observer ks_profile_observer(struct ks_profile *profile)
{
	return (struct ks_observer){ ks_profile_add, ks_profile_keep, profile, read_all };
}

const struct ks_profile_entries *ks_profile_entries(const struct ks_profile *profile)
{
	return &profile->entries;
}

bool ks_profile_takes(const struct ks_profile *profile, const struct ks_profile_entry *entry)
{
	if (!ks_filter_takes_comm(profile->filter, entry->ctx->comm, entry->ctx->guest_comm))
		return false;
	if (!ks_filter_selects_code(profile->filter))
		return true;

	struct ks_name name = ks_place_name(profile->session->machines, entry->place);

	return ks_filter_takes_code(profile->filter, entry->place, &name);
}

const uint32_t *ks_profile_stack_numbers(const struct ks_profile *profile,
					 const struct ks_profile_entry *entry, size_t *depth)
{
	struct summed_stack stack = { 0 };

	if (profile->details & KS_BY_STACK)
		stack = profile->stacks.items[entry->stack];
	*depth = stack.depth;
	return stack.frames;
}

enum ks_stack_end ks_profile_stack_end(const struct ks_profile *profile,
				       const struct ks_profile_entry *entry)
{
	return profile->stacks.items[entry->stack].end;
}

const struct ks_frame *ks_profile_frame(const struct ks_profile *profile, uint32_t number)
{
	return profile->frames.keys.items[number].data;
}

size_t ks_profile_frame_count(const struct ks_profile *profile)
{
	return profile->frames.keys.len;
}

uint64_t ks_profile_cycle_khz(const struct ks_profile *profile)
{
	return ks_cycle_rate_khz(&profile->cycle_rate);
}

size_t ks_profile_context_count(const struct ks_profile *profile)
{
	return profile->contexts.list.len;
}

struct wanted_dsos {
	KS_VEC(struct ks_dso *) list;
	struct ks_map seen;
};

static void want(struct wanted_dsos *wanted, struct ks_machines *machines, struct ks_place place)
{
	struct ks_dso *dso = ks_place_needs_loading(machines, place);

	if (dso && !ks_map_get(&wanted->seen, (uintptr_t)dso)) {
		ks_map_put(&wanted->seen, (uintptr_t)dso, dso);
		KS_VEC_PUSH(&wanted->list, dso);
	}
}

void ks_profile_load_symbols(const struct ks_profile *profile, bool host, bool guest)
{
	struct ks_machines *machines = profile->session->machines;
	struct wanted_dsos wanted = { 0 };

	KS_VEC_FOR_EACH(entry, &profile->entries)
		if (entry->ctx->guest ? guest : host)
			want(&wanted, machines, entry->place);
	for (uint32_t number = 0; number < ks_profile_frame_count(profile); number++) {
		const struct ks_frame *frame = ks_profile_frame(profile, number);

		if (ks_mode_is_guest(frame->mode) ? guest : host)
			want(&wanted, machines, frame->place);
	}
	ks_dsos_load(machines, wanted.list.items, wanted.list.len);
	free(wanted.list.items);
	ks_map_fini(&wanted.seen);
}

struct ks_session *ks_profile_session(const struct ks_profile *profile)
{
	return profile->session;
}

const struct ks_filter *ks_profile_filter(const struct ks_profile *profile)
{
	return profile->filter;
}
