#include "capture/record/bpf_samples.h"

#include "base/text.h"
#include "perfdata/chunks/watch_chunks.h"

#define COMM_BYTES 16
#define MAX_FIELDS 8
#define MAX_MOVES 12
#define SEEN_BITS 12
#define ID_MASK ((UINT32_C(1) << KS_BPF_PID_BITS) - 1)

/* A sample of KS_BPF_SAMPLE_TYPE, up to the end of its record's common fields. */
struct sample_head {
	struct perf_event_header header;
	uint64_t id, ip;
	uint32_t pid, tid;
	uint64_t time_ns;
	uint32_t cpu, reserved;
	uint32_t raw_size;
	uint16_t common_type;
	uint8_t common_flags, common_preempt_count;
	uint32_t common_pid;
} __attribute__((packed));

#define RAW_AT offsetof(struct sample_head, common_type)
/* This leaves room for a name after the fields, and for words that are stored past the end. */
#define MAX_SAMPLE_BYTES (RAW_AT + KS_BPF_MAX_RECORD_BYTES + COMM_BYTES + 16)

struct member {
	const char *name;
	uint8_t offset, size;
};

#define MEMBER_AS(name, type, member)                                                              \
	{                                                                                          \
		name, offsetof(struct type, member), sizeof(((struct type *)0)->member)            \
	}
#define MEMBER(type, member) MEMBER_AS(#member, type, member)
#define QUEUED_TASK                                                                                \
	MEMBER(ks_bpf_queuing, comm), MEMBER(ks_bpf_queuing, pid), MEMBER(ks_bpf_queuing, prio)
#define WAKEUP_BODY                                                                                \
	{                                                                                          \
		sizeof(struct ks_bpf_queuing),                                                     \
		{                                                                                  \
			QUEUED_TASK, MEMBER(ks_bpf_queuing, target_cpu)                            \
		}                                                                                  \
	}

/* What the kinds hold that are no copies. */
static const struct body {
	size_t bytes;
	struct member members[MAX_FIELDS];
} bodies[KS_BPF_EVENT_KINDS] = {
	[KS_BPF_SWITCH] = { sizeof(struct ks_bpf_switch),
			    { MEMBER(ks_bpf_switch, prev_comm), MEMBER(ks_bpf_switch, prev_pid),
			      MEMBER(ks_bpf_switch, prev_prio), MEMBER(ks_bpf_switch, prev_state),
			      MEMBER(ks_bpf_switch, next_comm), MEMBER(ks_bpf_switch, next_pid),
			      MEMBER(ks_bpf_switch, next_prio) } },
	[KS_BPF_WAKING] = WAKEUP_BODY,
	[KS_BPF_WAKEUP] = WAKEUP_BODY,
	[KS_BPF_WAKEUP_NEW] = WAKEUP_BODY,
	[KS_BPF_MIGRATE] = { sizeof(struct ks_bpf_queuing),
			     { QUEUED_TASK, MEMBER(ks_bpf_queuing, orig_cpu),
			       MEMBER_AS("dest_cpu", ks_bpf_queuing, target_cpu) } },
	[KS_BPF_TIMER] = { sizeof(struct ks_bpf_timer),
			   { MEMBER(ks_bpf_timer, hrtimer), MEMBER(ks_bpf_timer, now),
			     MEMBER(ks_bpf_timer, function) } },
	[KS_BPF_TIMER_END] = { sizeof(uint64_t), { MEMBER(ks_bpf_timer, hrtimer) } },
	[KS_BPF_WATCHED] = { .bytes = sizeof(struct ks_bpf_watched) },
};

/* How a field, or a word of one, is filled from an event's body. */
struct move {
	uint64_t mask; /* of the word at @from */
	uint32_t from, to;
};

struct layout {
	struct sample_head head; /* what all its samples share */
	size_t body_bytes;
	size_t ip_at;			       /* in the event, of a guest's address; or 0 */
	size_t end;			       /* of the record's last field */
	uint8_t mask[KS_BPF_MAX_RECORD_BYTES]; /* of a copy: all ones for each byte of a field */
	struct move moves[MAX_MOVES];	       /* by rising @to */
	size_t name_from, name_at; /* of a name that follows the fields, and of its place; or 0 */
	size_t move_count;	   /* 0 for a copy */
};

struct seen_sample {
	uint64_t source, ip, round;
};

struct ks_bpf_samples {
	struct layout layouts[KS_BPF_EVENT_KINDS];
	struct seen_sample seen[1 << SEEN_BITS];
	uint64_t round, first_ns, time_ns;
};

struct ks_bpf_samples *ks_bpf_samples_new(void)
{
	struct ks_bpf_samples *samples = KS_NEW(struct ks_bpf_samples);

	for (size_t kind = 0; kind < KS_BPF_EVENT_KINDS; kind++)
		samples->layouts[kind].body_bytes = bodies[kind].bytes;
	return samples;
}

void ks_bpf_samples_free(struct ks_bpf_samples *samples)
{
	free(samples);
}

uint64_t ks_bpf_samples_first_ns(const struct ks_bpf_samples *samples)
{
	return samples->first_ns;
}

uint64_t ks_bpf_samples_time_ns(const struct ks_bpf_samples *samples)
{
	return samples->time_ns;
}

/* ---- Formats ---- */

static bool is_common(const struct ks_field *field)
{
	return ks_starts_with(field->name, "common_");
}

/* Returns the end of the last field, or 0 if the record is too long or begins in an unknown way. */
static size_t end_of_fields(const struct ks_tracepoint *format)
{
	size_t end = 0;

	for (size_t i = 0; i < format->field_count; i++) {
		const struct ks_field *field = &format->fields[i];

		/* Real-time kernels have had more common fields. */
		if (is_common(field) != (field->offset < KS_BPF_COMMON_BYTES))
			return 0;
		end = KS_MAX(end, (size_t)field->offset + field->size);
	}
	return end >= KS_BPF_COMMON_BYTES && end <= KS_BPF_MAX_RECORD_BYTES ? end : 0;
}

bool ks_bpf_copier_fit(struct ks_bpf_copier *copier, const struct ks_tracepoint *format)
{
	size_t end = end_of_fields(format), last_bytes = end % 8;

	for (size_t i = 0; i < format->field_count; i++)
		if (format->fields[i].kind > KS_FIELD_ARRAY)
			return false;
	/* The last word is read in one load. */
	if (!end || last_bytes & (last_bytes - 1))
		return false;
	copier->end = (uint32_t)end;
	copier->body_bytes = (uint32_t)KS_ALIGN_UP(end, 8) - KS_BPF_COMMON_BYTES;
	return true;
}

static bool add_moves(struct layout *layout, size_t from, const struct ks_field *field)
{
	if (field->kind > KS_FIELD_ARRAY)
		return false;
	for (uint32_t done = 0; done < field->size; done += 8) {
		size_t count = layout->move_count++;

		if (count == MAX_MOVES ||
		    (count && layout->moves[count - 1].to >= field->offset + done))
			return false;
		layout->moves[count] =
			(struct move){ UINT64_MAX >> (64 - 8 * KS_MIN(field->size - done, 8)),
				       (uint32_t)from + done, field->offset + done };
	}
	return true;
}

static bool add_member(struct layout *layout, const struct body *body, const struct ks_field *field)
{
	const struct member *member = body->members;

	while (member->name && strcmp(member->name, field->name) != 0)
		member++;
	if (!member->name)
		return false;
	if (field->kind != KS_FIELD_DATA_LOC || strcmp(member->name, "comm") != 0)
		return field->size == member->size && add_moves(layout, member->offset, field);
	layout->name_from = member->offset;
	layout->name_at = field->offset;
	return true;
}

static void set_size(struct sample_head *head, size_t record_bytes)
{
	head->header.size = (uint16_t)KS_ALIGN_UP(RAW_AT + record_bytes, 8);
	head->raw_size = head->header.size - (uint32_t)RAW_AT;
}

static struct layout layout_of(const struct ks_tracepoint *format, uint64_t id)
{
	struct layout layout = {
		.head = { { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL, 0 },
			  .id = id,
			  .common_type = (uint16_t)format->id },
		.end = end_of_fields(format),
	};

	set_size(&layout.head, layout.end);
	return layout;
}

bool ks_bpf_samples_bind_arguments(struct ks_bpf_samples *samples, enum ks_bpf_event_kind kind,
				   const struct ks_tracepoint *format, uint64_t id)
{
	struct layout layout = layout_of(format, id);

	for (size_t i = 0; i < format->field_count; i++) {
		const struct ks_field *field = &format->fields[i];

		if (is_common(field))
			continue;
		if (!layout.end || field->size > 8 || !add_moves(&layout, layout.body_bytes, field))
			return false;
		layout.body_bytes += 8;
	}
	samples->layouts[kind] = layout;
	return true;
}

bool ks_bpf_samples_bind(struct ks_bpf_samples *samples, enum ks_bpf_event_kind kind,
			 const struct ks_tracepoint *format, uint64_t id, const char *ip_field)
{
	struct layout layout = layout_of(format, id);
	struct ks_field ip =
		ip_field ? ks_tracepoint_field(format, ip_field) : (struct ks_field){ 0 };
	struct ks_bpf_copier copier;

	if (kind < KS_BPF_COPIERS) {
		if (!ks_bpf_copier_fit(&copier, format))
			return false;
		layout.body_bytes = copier.body_bytes;
		for (size_t i = 0; i < format->field_count; i++)
			if (!is_common(&format->fields[i]))
				memset(layout.mask + format->fields[i].offset - KS_BPF_COMMON_BYTES,
				       0xff, format->fields[i].size);
		if (ip.size)
			layout.ip_at =
				sizeof(struct ks_bpf_event) + ip.offset - KS_BPF_COMMON_BYTES;
	} else {
		layout.body_bytes = bodies[kind].bytes;
		for (size_t i = 0; i < format->field_count; i++)
			if (!layout.end ||
			    (!is_common(&format->fields[i]) &&
			     !add_member(&layout, &bodies[kind], &format->fields[i])))
				return false;
	}
	samples->layouts[kind] = layout;
	return true;
}

/* ---- Samples ---- */

static KS_NOINLINE void put_name(struct sample_head *head, const struct layout *layout,
				 const uint8_t *body)
{
	uint8_t *record = (uint8_t *)head + RAW_AT;
	size_t len = strnlen((const char *)body + layout->name_from, COMM_BYTES - 1);

	memset(record + layout->end, 0, COMM_BYTES + 8);
	memcpy(record + layout->end, body + layout->name_from, len);
	ks_store_u32(record + layout->name_at, (uint32_t)((len + 1) << 16 | layout->end), false);
	set_size(head, layout->end + len + 1);
}

/* Each move stores a whole little-endian word, and the next one overwrites the excess. */
static KS_ALWAYS_INLINE void move_fields(struct sample_head *head, const struct layout *layout,
					 const uint8_t *body)
{
	uint8_t *record = (uint8_t *)head + RAW_AT;
	const struct move *end = layout->moves + layout->move_count;

#pragma GCC unroll 8
	for (size_t at = 0; at < KS_BPF_MAX_RECORD_BYTES; at += 16)
		memset(record + KS_BPF_COMMON_BYTES + at, 0, 16);
	for (const struct move *move = layout->moves; move < end; move++)
		ks_store_u64(record + move->to, ks_load_u64(body + move->from, false) & move->mask,
			     false);
	if (KS_UNLIKELY(layout->name_at))
		put_name(head, layout, body);
}

/*
 * The gaps between fields hold what an earlier event left in the kernel's buffer, and that may be
 * another tenant's. A constant size makes this a few moves. The next sample overwrites the excess.
 */
static KS_ALWAYS_INLINE void copy_fields(uint8_t *fields, const struct layout *layout,
					 const uint8_t *body)
{
#pragma GCC unroll 8
	for (size_t at = 0; at < sizeof(layout->mask); at += 16) {
		uint8_t bytes __attribute__((vector_size(16))),
			mask __attribute__((vector_size(16)));

		memcpy(&bytes, body + at, sizeof(bytes));
		memcpy(&mask, layout->mask + at, sizeof(mask));
		bytes &= mask;
		memcpy(fields + at, &bytes, sizeof(bytes));
	}
}

/* Appends the sample of @event to @to, which has room for it. */
static KS_ALWAYS_INLINE void put_sample(struct ks_buf *to, const struct layout *layout,
					const struct ks_bpf_event *event, int32_t cpu,
					uint64_t time_ns)
{
	struct sample_head *head = (struct sample_head *)(to->items + to->len);
	const uint8_t *body = (const uint8_t *)(event + 1);
	uint8_t *fields = (uint8_t *)(head + 1);
	uint64_t source = event->source;

	*head = layout->head;
	head->pid = source >> 32 & ID_MASK;
	head->common_pid = head->tid = source & ID_MASK;
	head->time_ns = time_ns;
	head->cpu = (uint32_t)cpu;
	head->common_flags = (uint8_t)(source >> KS_BPF_FLAGS_SHIFT);
	if (layout->move_count) {
		move_fields(head, layout, body);
	} else {
		copy_fields(fields, layout, body);
	}
	to->len += head->header.size;
}

static KS_ALWAYS_INLINE bool is_repeat(struct ks_bpf_samples *samples, const struct layout *layout,
				       const struct ks_bpf_event *event,
				       const struct ks_bpf_output *out)
{
	uint64_t ip =
		layout->ip_at ? ks_load_u64((const uint8_t *)event + layout->ip_at, false) : 0;
	uint64_t source = event->source;
	struct seen_sample *seen =
		&samples->seen[(source + ip) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SEEN_BITS)];

	if (KS_LIKELY(seen->source == source && seen->ip == ip && seen->round == samples->round))
		return true;
	if (((int64_t)ip <= 0 || out->repeats_user_addresses) &&
	    (!out->is_covered || out->is_covered(out->context, (int32_t)(source >> 32 & ID_MASK))))
		*seen = (struct seen_sample){ source, ip, samples->round };
	return false;
}

/* ---- Rings ---- */

static KS_NOINLINE void put_chunk(struct ks_bpf_ring_reader *readers, size_t count,
				  struct ks_bpf_ring_reader *reader,
				  const struct ks_bpf_event *event, const struct ks_bpf_output *out)
{
	uint64_t id = out->first_attr->ids.items[0], kind = event->source >> KS_BPF_KIND_SHIFT;
	const struct ks_bpf_watched *watched = (const struct ks_bpf_watched *)(event + 1);
	uint64_t time_ns = reader->time_ns;
	char comm[COMM_BYTES] = "";

	if (kind == KS_BPF_FOLLOWED) {
		ks_followed_chunk_encode(
			out->records, id, time_ns,
			&(struct ks_followed_chunk){ (int32_t)(event->source >> 32 & ID_MASK) });
	} else if (kind == KS_BPF_UNWATCHED) {
		reader->unwatched_ns = time_ns;
		ks_unwatched_chunk_encode(out->records, id, time_ns,
					  &(struct ks_unwatched_chunk){ reader->cpu });
	} else if ((size_t)watched->cpu < count) {
		readers[watched->cpu].watched_ns =
			KS_MAX(readers[watched->cpu].watched_ns, time_ns);
		memcpy(comm, watched->comm, COMM_BYTES - 1);
		ks_watched_chunk_encode(
			out->records, id, time_ns,
			&(struct ks_watched_chunk){ watched->cpu, watched->tid, comm });
	}
}

void ks_bpf_output_loss(const struct ks_bpf_output *out, uint64_t count, int32_t cpu,
			uint64_t time_ns)
{
	struct ks_sample_id stamp = { out->first_attr, time_ns, out->first_attr->ids.items[0],
				      .cpu = cpu };
	size_t start = ks_encode_begin(out->records, PERF_RECORD_LOST, 0);

	ks_buf_u64(out->records, stamp.id);
	ks_buf_u64(out->records, count);
	ks_encode_end(out->records, start, &stamp);

	/* perf_event tells its losses in both ways, and a reader takes the greater sum. */
	stamp.time_ns = 0;
	start = ks_encode_begin(out->records, PERF_RECORD_LOST_SAMPLES, 0);
	ks_buf_u64(out->records, count);
	ks_encode_end(out->records, start, &stamp);
}

/* Gives the ring its room back up to @end. */
static void release(struct ks_bpf_ring_reader *reader, uint64_t end,
		    const struct ks_bpf_output *out)
{
	struct ks_bpf_event_ring *ring = reader->ring;
	size_t start = ring->tail & (reader->bytes - 1), len = end - ring->tail;
	size_t before_wrap = KS_MIN(len, reader->bytes - start);

	memset(ring->data + start, 0, before_wrap);
	memset(ring->data, 0, len - before_wrap);
	__atomic_store_n(&ring->tail, end, __ATOMIC_RELEASE);
	__atomic_store_n(&ring->has_rung, 0, __ATOMIC_RELEASE);

	uint64_t lost = __atomic_load_n(&ring->lost, __ATOMIC_ACQUIRE);

	if (lost != reader->lost)
		ks_bpf_output_loss(out, lost - reader->lost, reader->cpu,
				   __atomic_load_n(&ring->lost_ns, __ATOMIC_RELAXED));
	reader->lost = lost;
}

static void drain_ring(struct ks_bpf_samples *samples, struct ks_bpf_ring_reader *readers,
		       size_t count, struct ks_bpf_ring_reader *reader,
		       const struct ks_bpf_output *out)
{
	const uint8_t *data = reader->ring->data;
	uint64_t at = reader->ring->tail, mask = reader->bytes - 1, sample_ns = 0;
	uint64_t head = __atomic_load_n(&reader->ring->head, __ATOMIC_ACQUIRE);

	while (at < head) {
		const struct ks_bpf_event *event = (const void *)(data + (at & mask));
		uint64_t time_ns = __atomic_load_n(&event->time_ns, __ATOMIC_ACQUIRE);

		if (!time_ns)
			break;

		uint64_t kind = event->source >> KS_BPF_KIND_SHIFT;
		const struct layout *layout = &samples->layouts[kind];

		/* An event that was interrupted is older than the one before it. None may tie. */
		reader->time_ns = time_ns = KS_MAX(time_ns, reader->time_ns + 1);
		at += sizeof(*event) + layout->body_bytes;
		if (KS_UNLIKELY(kind >= KS_BPF_UNWATCHED)) {
			put_chunk(readers, count, reader, event, out);
			continue;
		}
		if (kind == KS_BPF_SWITCH)
			reader->watched_ns = KS_MAX(reader->watched_ns, time_ns);

		struct ks_buf *to = out->records;

		if (out->repeats && is_repeat(samples, layout, event, out)) {
			to = &out->repeats->samples;
			out->repeats->count++;
		} else {
			samples->first_ns = KS_MIN(samples->first_ns ?: time_ns, time_ns);
		}
		KS_VEC_RESERVE(to, to->len + MAX_SAMPLE_BYTES);
		put_sample(to, layout, event, reader->cpu, time_ns);
		sample_ns = time_ns;
	}
	samples->time_ns = KS_MAX(samples->time_ns, sample_ns);
	release(reader, at, out);
}

void ks_bpf_samples_drain(struct ks_bpf_samples *samples, struct ks_bpf_ring_reader *readers,
			  size_t count, const struct ks_bpf_output *out)
{
	samples->round++;
	for (size_t i = 0; i < count; i++)
		drain_ring(samples, readers, count, &readers[i], out);
	if (out->repeats)
		out->repeats->last_ns = samples->time_ns;
}
