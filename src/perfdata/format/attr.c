#include "perfdata/format/attr.h"

#define FLAGS_AT (offsetof(struct perf_event_attr, read_format) + 8)
/* The attr's defer_callchain bit is newer than the headers that we build with. */
#define DEFER_CALLCHAIN_BIT 38

static const struct generic_event {
	uint32_t type;
	uint64_t config;
	const char *name, *alias;
} generic_events[] = {
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, "cycles", "cpu-cycles" },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, "instructions", NULL },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES, "cache-references", NULL },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, "cache-misses", NULL },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, "branches",
	  "branch-instructions" },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, "branch-misses", NULL },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_BUS_CYCLES, "bus-cycles", NULL },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, "stalled-cycles-frontend",
	  "idle-cycles-frontend" },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND, "stalled-cycles-backend",
	  "idle-cycles-backend" },
	{ PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES, "ref-cycles", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, "cpu-clock", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, "task-clock", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, "page-faults", "faults" },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES, "context-switches", "cs" },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS, "cpu-migrations", "migrations" },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN, "minor-faults", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ, "major-faults", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_ALIGNMENT_FAULTS, "alignment-faults", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS, "emulation-faults", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, "dummy", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT, "bpf-output", NULL },
	{ PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CGROUP_SWITCHES, "cgroup-switches", NULL },
};

const char *ks_generic_event_name(uint32_t type, uint64_t config)
{
	/* On a hybrid machine the high half of a hardware event's config names its PMU. */
	if (type == PERF_TYPE_HARDWARE)
		config &= PERF_HW_EVENT_MASK;
	for (size_t i = 0; i < KS_ARRAY_LEN(generic_events); i++)
		if (generic_events[i].type == type && generic_events[i].config == config)
			return generic_events[i].name;
	return NULL;
}

bool ks_generic_event_find(const char *name, uint32_t *type, uint64_t *config)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(generic_events); i++) {
		const struct generic_event *event = &generic_events[i];

		if (!strcmp(name, event->name) || (event->alias && !strcmp(name, event->alias))) {
			*type = event->type;
			*config = event->config;
			return true;
		}
	}
	return false;
}

void ks_attrs_fini(struct ks_attrs *attrs)
{
	KS_VEC_FOR_EACH(attr, &attrs->list)
		free((*attr)->ids.items);
	free(attrs->list.items);
	ks_map_fini(&attrs->by_id);
	ks_arena_fini(&attrs->arena);
	*attrs = (struct ks_attrs){ 0 };
}

static uint8_t reverse_bits(uint8_t byte)
{
	uint8_t reversed = 0;

	for (int bit = 0; bit < 8; bit++)
		reversed = (uint8_t)(reversed << 1 | (byte >> bit & 1));
	return reversed;
}

static void swap_attr(struct perf_event_attr *perf)
{
	/* The width of each member in turn; 0 stands for the 8 bytes of bit fields. */
	static const uint8_t widths[] = { 4, 4, 8, 8, 8, 8, 0, 4, 4, 8, 8,
					  8, 8, 4, 4, 8, 4, 2, 2, 4, 4, 8 };
	uint8_t *at = (uint8_t *)perf;

	for (size_t i = 0; i < KS_ARRAY_LEN(widths); at += widths[i++] ?: 8)
		for (size_t low = 0, high = widths[i]; low + 1 < high; low++, high--) {
			uint8_t byte = at[low];

			at[low] = at[high - 1];
			at[high - 1] = byte;
		}

	/* Big-endian compilers fill each byte of bit fields from the top. */
	uint8_t *flags = (uint8_t *)perf + FLAGS_AT;

	for (size_t i = 0; i < 8; i++)
		flags[i] = reverse_bits(flags[i]);
}

/* swap_attr() also reverses the two bits of precise_ip, which must keep their order. */
static void swap_precise_ip(struct perf_event_attr *native)
{
	unsigned int bits = native->precise_ip;

	native->precise_ip = (bits >> 1 | bits << 1) & 3u;
}

/* Gives the next 8 bytes to a field, if the event has it. */
static uint8_t place(struct ks_layout *layout, uint64_t has)
{
	if (!has)
		return 0;
	layout->size += 8;
	return (uint8_t)(layout->size - 8);
}

static struct ks_layout sample_layout(uint64_t type)
{
	struct ks_layout layout = { .size = KS_RECORD_HEADER_BYTES };
	uint8_t identifier = place(&layout, type & PERF_SAMPLE_IDENTIFIER);

	layout.ip = place(&layout, type & PERF_SAMPLE_IP);
	layout.tid = place(&layout, type & PERF_SAMPLE_TID);
	layout.time = place(&layout, type & PERF_SAMPLE_TIME);
	layout.addr = place(&layout, type & PERF_SAMPLE_ADDR);
	layout.id = place(&layout, type & PERF_SAMPLE_ID);
	place(&layout, type & PERF_SAMPLE_STREAM_ID);
	layout.cpu = place(&layout, type & PERF_SAMPLE_CPU);
	layout.period = place(&layout, type & PERF_SAMPLE_PERIOD);
	layout.id = identifier ?: layout.id;
	return layout;
}

static struct ks_layout trailer_layout(uint64_t type)
{
	/* A field that is last begins 8 bytes before the end. */
	struct ks_layout layout = { .size = 8 };
	uint8_t identifier = place(&layout, type & PERF_SAMPLE_IDENTIFIER);

	layout.cpu = place(&layout, type & PERF_SAMPLE_CPU);
	place(&layout, type & PERF_SAMPLE_STREAM_ID);
	layout.id = place(&layout, type & PERF_SAMPLE_ID);
	layout.time = place(&layout, type & PERF_SAMPLE_TIME);
	layout.tid = place(&layout, type & PERF_SAMPLE_TID);
	layout.id = identifier ?: layout.id;
	layout.size -= 8;
	return layout;
}

static bool has_flag(const struct perf_event_attr *perf, unsigned int bit)
{
	uint8_t byte = ((const uint8_t *)perf)[FLAGS_AT + bit / 8];

	return (KS_HOST_IS_BIG_ENDIAN ? reverse_bits(byte) : byte) >> bit % 8 & 1;
}

static uint32_t parts_of(const struct perf_event_attr *perf)
{
	const uint32_t hit = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_RAW;
	uint32_t parts = (uint32_t)perf->sample_type & ~(KS_PART_DEFERRED | KS_PART_BARE_HIT);

	if (has_flag(perf, DEFER_CALLCHAIN_BIT))
		return parts | KS_PART_DEFERRED;
	if ((parts & (hit | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN)) == hit)
		return parts | KS_PART_BARE_HIT;
	return parts;
}

static struct ks_attr *append(struct ks_attrs *attrs, const void *raw, size_t size, bool swap)
{
	struct ks_attr *attr = KS_ARENA_NEW(&attrs->arena, struct ks_attr);

	attr->index = (uint32_t)attrs->list.len;
	attr->raw = (struct ks_span){ ks_arena_copy(&attrs->arena, raw, size), size };
	memcpy(&attr->perf, raw, KS_MIN(size, sizeof(attr->perf)));
	if (swap) {
		swap_attr(&attr->perf);
		swap_precise_ip(&attr->perf);
	}
	attr->parts = parts_of(&attr->perf);
	attr->sample = sample_layout(attr->perf.sample_type);
	attr->trailer = trailer_layout(attr->perf.sample_id_all ? attr->perf.sample_type : 0);
	KS_VEC_PUSH(&attrs->list, attr);
	return attr;
}

struct ks_attr *ks_attrs_add(struct ks_attrs *attrs, const struct perf_event_attr *perf,
			     const char *name, bool swap)
{
	struct perf_event_attr raw = *perf;

	raw.size = sizeof(raw);
	if (swap) {
		swap_precise_ip(&raw);
		swap_attr(&raw);
	}

	struct ks_attr *attr = append(attrs, &raw, sizeof(raw), swap);

	ks_attrs_set_name(attrs, attr, name);
	return attr;
}

void ks_attrs_add_id(struct ks_attrs *attrs, struct ks_attr *attr, uint64_t id)
{
	KS_VEC_PUSH(&attr->ids, id);
	ks_map_put(&attrs->by_id, id, attr);
}

void ks_attrs_set_name(struct ks_attrs *attrs, struct ks_attr *attr, const char *name)
{
	if (!name || !*name)
		return;
	if (!attr->name || strcmp(attr->name, name) != 0)
		attr->name = ks_arena_strdup(&attrs->arena, name);
	attr->named_by_file = true;
}

int ks_attrs_add_raw(struct ks_attrs *attrs, struct ks_cursor raw, struct ks_cursor ids,
		     struct ks_error *err)
{
	if (raw.len < PERF_ATTR_SIZE_VER0)
		return ks_fail(err, -EBADMSG, "an event's description has only %zu bytes", raw.len);
	if (attrs->list.len == KS_MAX_ATTRS)
		return ks_fail(err, -E2BIG, "there are more than %d events", KS_MAX_ATTRS);
	if (attrs->by_id.len + ks_cursor_left(&ids) / 8 > KS_MAX_EVENT_IDS)
		return ks_fail(err, -E2BIG, "there are more than %zu event ids", KS_MAX_EVENT_IDS);

	struct ks_attr *attr = append(attrs, raw.data, raw.len, raw.swap);

	while (ks_cursor_left(&ids) >= 8)
		ks_attrs_add_id(attrs, attr, ks_cursor_u64(&ids));
	return 0;
}

int ks_attrs_add_record(struct ks_attrs *attrs, struct ks_cursor body, struct ks_error *err)
{
	struct ks_cursor head = body;

	ks_cursor_u32(&head);

	struct ks_cursor raw = ks_cursor_part(&body, ks_cursor_u32(&head) ?: PERF_ATTR_SIZE_VER0);

	KS_TRY(ks_cursor_check(&body, "an ATTR record", err));
	return ks_attrs_add_raw(attrs, raw, body, err);
}
