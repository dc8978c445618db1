#include "perfdata/format/stack_dump.h"

#include "base/cursor.h"
#include "perfdata/format/record.h"

#define BRANCH_BYTES 24
/* This bit of branch_sample_type is newer than the headers that we build with. */
#define BRANCH_COUNTERS (1u << 19)

static void skip_branches(struct ks_cursor *cur, uint64_t type)
{
	uint64_t count = ks_cursor_u64(cur);

	if (type & PERF_SAMPLE_BRANCH_HW_INDEX)
		ks_cursor_u64(cur);
	ks_cursor_array(cur, count, BRANCH_BYTES + (type & BRANCH_COUNTERS ? 8 : 0));
}

bool ks_stack_dump_decode(const struct ks_event *sample, struct ks_stack_dump *out)
{
	const struct perf_event_attr *attr = &sample->attr->perf;
	struct ks_cursor cur = ks_event_cursor(sample, sample->sample.rest);

	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
		skip_branches(&cur, attr->branch_sample_type);
	out->fields.data = cur.data + cur.pos;
	out->abi = ks_cursor_u64(&cur);
	out->registers.len =
		out->abi ? 8 * (size_t)__builtin_popcountll(attr->sample_regs_user) : 0;
	out->registers.data = ks_cursor_bytes(&cur, out->registers.len);

	uint64_t room = ks_cursor_u64(&cur);

	out->stack.data = ks_cursor_bytes(&cur, room);
	out->stack.len = room ? ks_cursor_u64(&cur) : 0;
	out->fields.len = (size_t)(cur.data + cur.pos - out->fields.data);
	return !cur.failed && out->stack.len <= room;
}

static uint8_t *move_bytes(uint8_t *to, const uint8_t *from, const uint8_t *end)
{
	if (to != from)
		memmove(to, from, (size_t)(end - from));
	return to + (end - from);
}

static uint8_t *put_u64(uint8_t *to, uint64_t value)
{
	ks_store_u64(to, value, false);
	return to + 8;
}

/* Moves @sample down to @start, and returns its new end. No field grows, so none is overrun. */
static uint8_t *move_trimmed(uint8_t *start, const struct ks_event *sample,
			     const struct ks_stack_dump *dump)
{
	bool is_of_guest = ks_event_cpumode(sample) >= PERF_RECORD_MISC_GUEST_KERNEL;
	size_t room = is_of_guest ? 0 : KS_ALIGN_UP(dump->stack.len, 8);
	uint8_t *to = move_bytes(start, sample->record.data, dump->fields.data);

	to = put_u64(to, is_of_guest ? PERF_SAMPLE_REGS_ABI_NONE : dump->abi);
	if (!is_of_guest)
		to = move_bytes(to, dump->registers.data,
				dump->registers.data + dump->registers.len);
	to = put_u64(to, room);
	if (room)
		to = put_u64(move_bytes(to, dump->stack.data, dump->stack.data + room),
			     dump->stack.len);
	to = move_bytes(to, dump->fields.data + dump->fields.len,
			sample->record.data + sample->record.len);
	ks_store_u16(start + offsetof(struct perf_event_header, size), (uint16_t)(to - start),
		     false);
	return to;
}

void ks_stack_dumps_trim(struct ks_buf *records, const struct ks_attrs *attrs)
{
	uint8_t *to = records->items;
	bool any_dumps = false;

	KS_VEC_FOR_EACH(attr, &attrs->list)
		any_dumps |= ks_attr_dumps_stacks(*attr);
	if (!any_dumps || !records->len)
		return;
	for (size_t at = 0, size; at < records->len; at += size) {
		const uint8_t *record = records->items + at;
		const struct ks_attr *attr = NULL;
		struct ks_stack_dump dump;
		struct ks_event ev;

		size = ks_record_size(record, false);
		if (ks_load_u32(record, false) == PERF_RECORD_SAMPLE)
			attr = ks_attrs_of_record(attrs, true, record, size, false);
		if (attr && ks_attr_dumps_stacks(attr) &&
		    !ks_event_decode(&ev, (struct ks_span){ record, size }, attr, false, NULL) &&
		    ks_stack_dump_decode(&ev, &dump))
			to = move_trimmed(to, &ev, &dump);
		else
			to = move_bytes(to, record, record + size);
	}
	records->len = (size_t)(to - records->items);
}
