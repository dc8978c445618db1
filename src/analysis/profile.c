#include "analysis/profile.h"

#include "machine/names.h"

struct slot {
	uint32_t hash;
	uint32_t index_plus_1; /* 0 in a free slot */
};

/* A thread's samples mostly come alike. This spares them the filter, and the search for a who. */
struct habit {
	const struct ks_thread *thread;
	const struct ks_attr *attr;
	const struct ks_machine *machine;
	const char *guest_comm;
	uint64_t era;
	int32_t cpu, guest_pid;
	enum ks_mode mode;
	const struct ks_who *who; /* NULL if the filter does not take it */
};

struct ks_profile {
	struct ks_session *session;
	const struct ks_filter *filter;
	unsigned int details;
	bool takes_all_times_and_cpus;
	uint64_t era; /* moves on whenever a thread or VM may have changed */

	struct ks_profile_entries entries;
	struct slot *slots;
	size_t slot_count;

	struct ks_map habits;
	struct ks_interner who_keys, frames, stacks; /* a stack is an array of frame numbers */
	KS_VEC(const struct ks_who *) whos;
	struct ks_arena arena;

	struct ks_frame *scratch_frames;
	uint32_t *scratch_numbers;
};

struct ks_profile *ks_profile_new(struct ks_session *session, const struct ks_filter *filter,
				  unsigned int details)
{
	struct ks_profile *profile = KS_NEW(struct ks_profile);

	profile->session = session;
	profile->filter = filter;
	profile->details = details | (filter->comms.len ? KS_BY_COMM | KS_BY_GUEST_TASK : 0) |
			   (ks_filter_selects_code(filter) ? KS_BY_PLACE : 0);
	profile->takes_all_times_and_cpus =
		!filter->time.from_ns && !filter->time.to_ns && !filter->cpus.len;
	if (details & KS_BY_STACK) {
		profile->scratch_frames = ks_calloc(KS_MAX_STACK_DEPTH, sizeof(struct ks_frame));
		profile->scratch_numbers = ks_calloc(KS_MAX_STACK_DEPTH, sizeof(uint32_t));
	}
	return profile;
}

void ks_profile_reset(struct ks_profile *profile)
{
	profile->entries.len = profile->whos.len = profile->slot_count = 0;
	free(KS_TAKE(profile->slots));
	ks_map_fini(&profile->habits);
	ks_interner_fini(&profile->who_keys);
	ks_interner_fini(&profile->frames);
	ks_interner_fini(&profile->stacks);
	ks_arena_fini(&profile->arena);
}

void ks_profile_free(struct ks_profile *profile)
{
	if (!profile)
		return;
	ks_profile_reset(profile);
	free(profile->entries.items);
	free(profile->whos.items);
	free(profile->scratch_frames);
	free(profile->scratch_numbers);
	free(profile);
}

/* @last is the likely answer, or NULL. */
static const struct ks_who *intern_who(struct ks_profile *profile, const struct ks_event *ev,
				       const struct ks_origin *origin, const struct ks_who *last)
{
	const struct ks_thread *thread = origin->thread;
	unsigned int details = profile->details;
	struct ks_who who = {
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
	size_t key_size = offsetof(struct ks_who, number);

	if (last && !memcmp(last, &who, key_size))
		return last;
	who.number = ks_intern(&profile->who_keys, &who, key_size);
	if (who.number == profile->whos.len)
		KS_VEC_PUSH(&profile->whos, ks_arena_copy(&profile->arena, &who, sizeof(who)));
	return profile->whos.items[who.number];
}

static KS_NOINLINE const struct ks_who *learn_habit(struct ks_profile *profile, uint64_t key,
						    const struct ks_event *ev,
						    const struct ks_origin *origin)
{
	struct ks_machines *machines = profile->session->machines;
	struct habit *habit = ks_map_get(&profile->habits, key);

	if (!habit) {
		habit = KS_ARENA_NEW(&profile->arena, struct habit);
		ks_map_put(&profile->habits, key, habit);
	}

	bool taken = !ks_filter_selects_threads(profile->filter) ||
		     ks_filter_takes_thread(profile->filter, machines, origin->thread);

	*habit = (struct habit){
		.thread = origin->thread,
		.attr = ev->attr,
		.machine = origin->machine,
		.guest_comm = origin->guest_comm,
		.era = profile->era + machines->all.len,
		.cpu = profile->details & KS_BY_CPU ? ev->cpu : 0,
		.guest_pid = origin->guest_pid,
		.mode = origin->frame.mode,
		.who = taken ? intern_who(profile, ev, origin, habit->who) : NULL,
	};
	return habit->who;
}

static KS_ALWAYS_INLINE const struct ks_who *
find_who(struct ks_profile *profile, const struct ks_event *ev, const struct ks_origin *origin)
{
	int32_t cpu = profile->details & KS_BY_CPU ? ev->cpu : 0;
	uint64_t key = (uintptr_t)origin->thread + origin->frame.mode +
		       ((uint64_t)(ev->attr->index * 1021 + (uint32_t)cpu) << 44);
	const struct habit *habit = ks_map_get(&profile->habits, key);

	/* A sample can be what shows a process to be a VMM, so new machines count as well. */
	if (KS_LIKELY(habit && habit->era == profile->era + profile->session->machines->all.len &&
		      habit->thread == origin->thread && habit->mode == origin->frame.mode &&
		      habit->attr == ev->attr && habit->cpu == cpu &&
		      habit->machine == origin->machine && habit->guest_pid == origin->guest_pid &&
		      habit->guest_comm == origin->guest_comm))
		return habit->who;
	return learn_habit(profile, key, ev, origin);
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

static bool is_same_stack(const struct ks_profile *profile, const struct ks_profile_entry *entry,
			  size_t depth)
{
	const struct ks_interned *stack = &profile->stacks.keys.items[entry->stack];
	const struct ks_frame *frames = profile->scratch_frames;
	const uint32_t *numbers = stack->data;

	if (stack->size != depth * sizeof(*numbers))
		return false;
	for (size_t i = 0; i < depth; i++)
		if (memcmp(ks_profile_frame(profile, numbers[i]), &frames[i], sizeof(*frames)) != 0)
			return false;
	return true;
}

static KS_NOINLINE struct ks_profile_entry *
add_entry(struct ks_profile *profile, const struct ks_who *who, struct ks_place place, size_t depth)
{
	struct ks_profile_entry *entry = KS_VEC_ADD(&profile->entries);
	uint32_t *numbers = profile->scratch_numbers;

	entry->who = who;
	entry->place = place;
	for (size_t i = 0; i < depth; i++)
		numbers[i] = ks_intern(&profile->frames, &profile->scratch_frames[i],
				       sizeof(struct ks_frame));
	if (depth)
		entry->stack = ks_intern(&profile->stacks, numbers, depth * sizeof(*numbers));
	return entry;
}

/*
 * The stack is the first @depth of the scratch frames. They are interned only for a new entry: any
 * other sample costs one probe and a comparison.
 */
static KS_ALWAYS_INLINE struct ks_profile_entry *find_entry(struct ks_profile *profile,
							    const struct ks_who *who,
							    struct ks_place place, size_t depth)
{
	uint64_t mix = place.address;

	for (size_t i = 0; i < depth; i++)
		mix = ks_hash_pair(mix, profile->scratch_frames[i].ip);
	if (KS_UNLIKELY(2 * profile->entries.len >= profile->slot_count))
		grow_slots(profile);

	uint32_t hash = (uint32_t)ks_hash_pair(mix, (uintptr_t)who + ((uintptr_t)place.dso << 17));

	for (size_t at = hash;; at++) {
		struct slot *slot = &profile->slots[at & (profile->slot_count - 1)];

		if (KS_UNLIKELY(!slot->index_plus_1)) {
			*slot = (struct slot){ hash, (uint32_t)profile->entries.len + 1 };
			return add_entry(profile, who, place, depth);
		}

		struct ks_profile_entry *entry = &profile->entries.items[slot->index_plus_1 - 1];

		if (slot->hash == hash && entry->who == who && entry->place.dso == place.dso &&
		    entry->place.address == place.address &&
		    (!depth || is_same_stack(profile, entry, depth)))
			return entry;
	}
}

static KS_NOINLINE struct ks_profile_entry *
find_entry_with_stack(struct ks_profile *profile, const struct ks_who *who, struct ks_place place,
		      const struct ks_event *ev, const struct ks_origin *origin)
{
	size_t depth = ks_origin_stack(profile->session->machines, origin, ev,
				       profile->scratch_frames, KS_MAX_STACK_DEPTH);

	return find_entry(profile, who, place, depth);
}

void ks_profile_add(struct ks_profile *profile, const struct ks_event *ev)
{
	const struct ks_filter *filter = profile->filter;
	struct ks_origin origin;

	if (KS_UNLIKELY(ev->type != PERF_RECORD_SAMPLE)) {
		profile->era += ev->type != KS_RECORD_FINISHED_ROUND;
		return;
	}
	if (KS_UNLIKELY(!profile->takes_all_times_and_cpus) &&
	    !(ks_filter_takes_time(filter, ev->time_ns) && ks_filter_takes_cpu(filter, ev->cpu)))
		return;
	ks_origin_of_sample(profile->session->machines, ev, &origin);

	const struct ks_who *who = find_who(profile, ev, &origin);

	if (!who)
		return;

	struct ks_place place =
		profile->details & KS_BY_PLACE ? origin.frame.place : (struct ks_place){ 0 };
	struct ks_profile_entry *entry =
		profile->details & KS_BY_STACK
			? find_entry_with_stack(profile, who, place, ev, &origin)
			: find_entry(profile, who, place, 0);

	entry->samples++;
	entry->period += ev->sample.period;
}

const struct ks_profile_entries *ks_profile_entries(const struct ks_profile *profile)
{
	return &profile->entries;
}

bool ks_profile_takes(const struct ks_profile *profile, const struct ks_profile_entry *entry)
{
	if (!ks_filter_takes_comm(profile->filter, entry->who->comm, entry->who->guest_comm))
		return false;
	if (!ks_filter_selects_code(profile->filter))
		return true;

	struct ks_name name = ks_place_name(profile->session->machines, entry->place);

	return ks_filter_takes_code(profile->filter, entry->place, &name);
}

const uint32_t *ks_profile_stack_numbers(const struct ks_profile *profile,
					 const struct ks_profile_entry *entry, size_t *depth)
{
	struct ks_interned stack = { 0 };

	if (profile->details & KS_BY_STACK)
		stack = profile->stacks.keys.items[entry->stack];
	*depth = stack.size / sizeof(uint32_t);
	return stack.data;
}

const struct ks_frame *ks_profile_frame(const struct ks_profile *profile, uint32_t number)
{
	return profile->frames.keys.items[number].data;
}

size_t ks_profile_frame_count(const struct ks_profile *profile)
{
	return profile->frames.keys.len;
}

size_t ks_profile_who_count(const struct ks_profile *profile)
{
	return profile->whos.len;
}

const struct ks_frame *ks_profile_stack(const struct ks_profile *profile,
					const struct ks_profile_entry *entry, size_t *depth)
{
	const uint32_t *numbers = ks_profile_stack_numbers(profile, entry, depth);

	for (size_t i = 0; i < *depth; i++)
		profile->scratch_frames[i] = *ks_profile_frame(profile, numbers[i]);
	return profile->scratch_frames;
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
		if (entry->who->guest ? guest : host)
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
