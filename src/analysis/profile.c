#include "analysis/profile.h"

#include "machine/names.h"

#define RECENT_WHOS 4096

struct slot {
	uint32_t hash;
	uint32_t index_plus_1; /* 0 in a free slot */
};

struct ks_profile {
	struct ks_session *session;
	const struct ks_filter *filter;
	unsigned int details;

	struct ks_profile_entries entries;
	struct slot *slots;
	size_t slot_count;

	struct ks_interner whos, stacks;
	const struct ks_who *recent_whos[RECENT_WHOS];
	struct ks_frame *frames; /* scratch */
};

struct ks_profile *ks_profile_new(struct ks_session *session, const struct ks_filter *filter,
				  unsigned int details)
{
	struct ks_profile *profile = KS_NEW(struct ks_profile);

	profile->session = session;
	profile->filter = filter;
	profile->details = details;
	if (details & KS_BY_STACK)
		profile->frames = ks_calloc(KS_MAX_STACK_DEPTH, sizeof(*profile->frames));
	return profile;
}

void ks_profile_reset(struct ks_profile *profile)
{
	profile->entries.len = profile->slot_count = 0;
	free(KS_TAKE(profile->slots));
	ks_interner_fini(&profile->whos);
	ks_interner_fini(&profile->stacks);
	memset(profile->recent_whos, 0, sizeof(profile->recent_whos));
}

void ks_profile_free(struct ks_profile *profile)
{
	if (!profile)
		return;
	ks_profile_reset(profile);
	free(profile->entries.items);
	free(profile->frames);
	free(profile);
}

static bool same_who(const struct ks_who *a, const struct ks_who *b)
{
	return a->attr == b->attr && a->process == b->process && a->guest == b->guest &&
	       a->comm == b->comm && a->guest_comm == b->guest_comm && a->tid == b->tid &&
	       a->vcpu == b->vcpu && a->cpu == b->cpu && a->guest_pid == b->guest_pid &&
	       a->mode == b->mode;
}

static const struct ks_who *intern_who(struct ks_profile *profile, const struct ks_event *ev,
				       const struct ks_origin *origin)
{
	const struct ks_thread *thread = origin->thread;
	unsigned int details = profile->details;
	const struct ks_who who = {
		.attr = ev->attr,
		.process = thread->process,
		.guest = ks_mode_is_guest(origin->frame.mode) ? origin->machine : NULL,
		.comm = details & KS_BY_COMM ? thread->comm : NULL,
		.guest_comm = details & KS_BY_GUEST_TASK ? origin->guest_comm : NULL,
		.tid = details & KS_BY_TID ? thread->tid : -1,
		.vcpu = details & KS_BY_VCPU ? thread->vcpu : -1,
		.cpu = details & KS_BY_CPU ? ev->cpu : -1,
		.guest_pid = details & KS_BY_GUEST_TASK ? origin->guest_pid : -1,
		.mode = origin->frame.mode,
	};
	uint32_t mix = (uint32_t)thread->tid * 7 + who.mode + ev->attr->index * 613 +
		       (uint32_t)who.cpu * 1021 + (uint32_t)who.guest_pid * 61;
	const struct ks_who **recent = &profile->recent_whos[mix % RECENT_WHOS];

	if (KS_UNLIKELY(!*recent || !same_who(*recent, &who))) {
		uint32_t number = ks_intern(&profile->whos, &who, sizeof(who));

		*recent = profile->whos.keys.items[number].data;
	}
	return *recent;
}

static KS_NOINLINE void grow_slots(struct ks_profile *profile)
{
	size_t count = profile->slot_count ? 2 * profile->slot_count : 4096;
	struct slot *slots = ks_calloc(count, sizeof(*slots));

	for (size_t i = 0; i < profile->slot_count; i++) {
		size_t at = profile->slots[i].hash;

		if (!profile->slots[i].index_plus_1)
			continue;
		while (slots[at & (count - 1)].index_plus_1)
			at++;
		slots[at & (count - 1)] = profile->slots[i];
	}
	free(profile->slots);
	profile->slots = slots;
	profile->slot_count = count;
}

/* An interner would do this too, but at the cost of a call and a pointer more for each sample. */
static struct ks_profile_entry *find_entry(struct ks_profile *profile,
					   const struct ks_profile_entry *key)
{
	if (KS_UNLIKELY(2 * profile->entries.len >= profile->slot_count))
		grow_slots(profile);

	uint32_t hash =
		(uint32_t)ks_hash_pair(key->place.address + ((uint64_t)key->stack << 32),
				       (uintptr_t)key->who + ((uintptr_t)key->place.dso << 17));

	for (size_t at = hash;; at++) {
		struct slot *slot = &profile->slots[at & (profile->slot_count - 1)];

		if (!slot->index_plus_1) {
			KS_VEC_PUSH(&profile->entries, *key);
			*slot = (struct slot){ hash, (uint32_t)profile->entries.len };
		}

		struct ks_profile_entry *entry = &profile->entries.items[slot->index_plus_1 - 1];

		if (slot->hash == hash && entry->who == key->who && entry->stack == key->stack &&
		    entry->place.dso == key->place.dso &&
		    entry->place.address == key->place.address)
			return entry;
	}
}

static uint32_t intern_stack(struct ks_profile *profile, const struct ks_event *ev,
			     const struct ks_origin *origin)
{
	struct ks_frame *frames = profile->frames;
	size_t depth =
		ks_origin_stack(profile->session->machines, origin, ev, frames, KS_MAX_STACK_DEPTH);

	return ks_intern(&profile->stacks, frames, depth * sizeof(*frames));
}

void ks_profile_add(struct ks_profile *profile, const struct ks_event *ev)
{
	struct ks_machines *machines = profile->session->machines;
	const struct ks_filter *filter = profile->filter;
	struct ks_origin origin;

	if (ev->type != PERF_RECORD_SAMPLE || !ks_filter_takes_time(filter, ev->time_ns) ||
	    !ks_filter_takes_cpu(filter, ev->cpu))
		return;
	ks_origin_of_sample(machines, ev, &origin);
	if (ks_filter_selects_threads(filter) &&
	    !ks_filter_takes_thread(filter, machines, origin.thread))
		return;

	struct ks_profile_entry key = { .who = intern_who(profile, ev, &origin) };

	if (profile->details & KS_BY_PLACE)
		key.place = origin.frame.place;
	if (profile->details & KS_BY_STACK)
		key.stack = intern_stack(profile, ev, &origin);

	struct ks_profile_entry *entry = find_entry(profile, &key);

	entry->samples++;
	entry->period += ev->sample.period;
}

const struct ks_profile_entries *ks_profile_entries(const struct ks_profile *profile)
{
	return &profile->entries;
}

const struct ks_frame *ks_profile_stack(const struct ks_profile *profile,
					const struct ks_profile_entry *entry, size_t *depth)
{
	struct ks_interned stack = { 0 };

	if (profile->details & KS_BY_STACK)
		stack = profile->stacks.keys.items[entry->stack];
	*depth = stack.size / sizeof(struct ks_frame);
	return stack.data;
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

	KS_VEC_FOR_EACH(entry, &profile->entries) {
		size_t depth;
		const struct ks_frame *frames = ks_profile_stack(profile, entry, &depth);

		if (!(entry->who->guest ? guest : host))
			continue;
		want(&wanted, machines, entry->place);
		for (size_t i = 0; i < depth; i++)
			want(&wanted, machines, frames[i].place);
	}
	ks_dsos_load(machines, wanted.list.items, wanted.list.len);
	free(wanted.list.items);
	ks_map_fini(&wanted.seen);
}

struct ks_session *ks_profile_session(const struct ks_profile *profile)
{
	return profile->session;
}
