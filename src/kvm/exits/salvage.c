#include "kvm/exits/salvage.h"

#include <inttypes.h>

#define MIN_EXITS 8
#define MAX_INSTRUCTION_BYTES 15

#define FIELD(declaration, offset, size)                                                           \
	"field:" declaration "; offset:" #offset "; size:" #size "; signed:0;\n"

/* One architecture's kvm_entry and kvm_exit. Kernels have only ever appended fields to them. */
struct shape {
	const char *entry_fields, *exit_fields;
	size_t entry_ip_at, exit_ip_at;
	size_t bare_entry_bytes; /* the size of an old entry event without an address; or 0 */
	bool (*may_be_exit)(struct ks_span raw, bool swap);
};

struct sample {
	const struct ks_attr *attr;
	struct ks_span raw;
	int32_t tid;
};

struct samples {
	struct sample *items;
	size_t len, cap;
};

/* Counts of one event's samples. */
struct tally {
	size_t count;
	size_t like_exit;   /* those that could be exits */
	size_t before_exit; /* those that directly precede an exit of their thread */
	size_t resuming;    /* those whose address follows that of their thread's last exit */
};

struct thread {
	const struct sample *last, *last_exit;
};

static bool may_be_x86_exit(struct ks_span raw, bool swap)
{
	/* The "isa" field is 1 for VMX and 2 for SVM. */
	return raw.len >= 48 && ks_load_u32(raw.data + 24, swap) - 1 < 2;
}

static bool may_be_arm64_exit(struct ks_span raw, bool swap)
{
	/* There are four exception types, and the ESR class has six bits. */
	return raw.len == 28 && ks_load_u32(raw.data + 8, swap) < 4 &&
	       ks_load_u32(raw.data + 12, swap) < 64;
}

/* clang-format off */
static const struct shape shapes[] = {
	{
		.entry_fields = FIELD("unsigned int vcpu_id", 8, 4),
		.exit_fields = FIELD("unsigned int exit_reason", 8, 4)
			       FIELD("unsigned long guest_rip", 16, 8)
			       FIELD("u32 isa", 24, 4)
			       FIELD("u64 info1", 32, 8)
			       FIELD("u64 info2", 40, 8),
		.entry_ip_at = 16,
		.exit_ip_at = 16,
		.bare_entry_bytes = 12, /* before Linux 5.10 */
		.may_be_exit = may_be_x86_exit,
	},
	{
		.entry_fields = FIELD("unsigned long vcpu_pc", 8, 8),
		.exit_fields = FIELD("int ret", 8, 4)
			       FIELD("unsigned int esr_ec", 12, 4)
			       FIELD("unsigned long vcpu_pc", 16, 8),
		.entry_ip_at = 8,
		.exit_ip_at = 16,
		.may_be_exit = may_be_arm64_exit,
	},
};
/* clang-format on */

static void gather(void *samples, const struct ks_event *ev)
{
	if (ks_attr_lacks_format(ev->attr))
		KS_VEC_PUSH((struct samples *)samples,
			    (struct sample){ ev->attr, ev->sample.raw, ev->tid });
}

static bool resumes(const struct shape *shape, struct ks_span entry, struct ks_span exit, bool swap)
{
	if (entry.len < shape->entry_ip_at + 8)
		return entry.len && entry.len == shape->bare_entry_bytes;
	uint64_t ip = ks_load_u64(entry.data + shape->entry_ip_at, swap);

	return ip && ip - ks_load_u64(exit.data + shape->exit_ip_at, swap) <= MAX_INSTRUCTION_BYTES;
}

/* Returns the event that behaves like the entry that goes with @exit, or NULL. */
static const struct ks_attr *find_entry(const struct ks_header *header, const struct shape *shape,
					const struct samples *samples, const struct ks_attr *exit,
					struct tally *tallies)
{
	KS_SCOPED(ks_map) threads = { 0 };
	KS_SCOPED(ks_arena) arena = { 0 };

	KS_VEC_FOR_EACH(sample, samples) {
		struct thread *thread = ks_map_get(&threads, (uint32_t)sample->tid);

		if (!thread) {
			thread = KS_ARENA_NEW(&arena, struct thread);
			ks_map_put(&threads, (uint32_t)sample->tid, thread);
		}
		if (sample->attr == exit && thread->last)
			tallies[thread->last->attr->index].before_exit++;
		if (sample->attr == exit)
			thread->last_exit = sample;
		else if (thread->last_exit)
			tallies[sample->attr->index].resuming +=
				resumes(shape, sample->raw, thread->last_exit->raw, header->swap);
		thread->last = sample;
	}
	/* Samples are not in time order here, so a migrating thread spoils a few matches. */
	KS_VEC_FOR_EACH(attr, &header->attrs.list) {
		const struct tally *tally = &tallies[(*attr)->index];

		if (4 * tally->before_exit >= 3 * tallies[exit->index].count &&
		    3 * tally->resuming >= tally->count)
			return *attr;
	}
	return NULL;
}

static void add_format(struct ks_recording *rec, const struct ks_attr *attr, const char *name,
		       const char *fields)
{
	KS_AUTO_FREE char *text = ks_format("name: %s\nID: %" PRIu64 "\n%s", name,
					    (uint64_t)attr->perf.config, fields);

	ks_recording_add_format(rec, "kvm", text);
}

static bool try_shape(struct ks_recording *rec, const struct shape *shape,
		      const struct samples *samples)
{
	const struct ks_header *header = ks_recording_header(rec);
	KS_AUTO_FREE struct tally *tallies = ks_calloc(header->attrs.list.len, sizeof(*tallies));
	const struct ks_attr *exit = NULL;
	size_t most = MIN_EXITS - 1;

	KS_VEC_FOR_EACH(sample, samples) {
		tallies[sample->attr->index].count++;
		tallies[sample->attr->index].like_exit +=
			shape->may_be_exit(sample->raw, header->swap);
	}
	KS_VEC_FOR_EACH(attr, &header->attrs.list) {
		const struct tally *tally = &tallies[(*attr)->index];

		if (tally->like_exit == tally->count && tally->count > most) {
			exit = *attr;
			most = tally->count;
		}
	}
	const struct ks_attr *entry =
		exit ? find_entry(header, shape, samples, exit, tallies) : NULL;

	if (!entry)
		return false;
	add_format(rec, entry, "kvm_entry", shape->entry_fields);
	add_format(rec, exit, "kvm_exit", shape->exit_fields);
	return true;
}

bool ks_kvm_salvage_formats(struct ks_recording *rec)
{
	struct samples samples = { 0 };
	bool found = false;

	if (ks_header_find_tracepoint(ks_recording_header(rec), "kvm", "kvm_exit"))
		return false;
	ks_recording_peek(rec, gather, &samples);
	for (size_t i = 0; !found && i < KS_ARRAY_LEN(shapes); i++)
		found = try_shape(rec, &shapes[i], &samples);
	free(samples.items);
	return found;
}
