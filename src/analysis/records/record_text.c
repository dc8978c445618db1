#include "analysis/records/record_text.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "base/text.h"

#define BYTES_PER_LINE 16

static void describe_mmap(struct ks_buf *out, const struct ks_event *ev)
{
	const struct ks_mmap *mmap = &ev->mmap;

	ks_buf_format(out, " %d/%d: [%#" PRIx64 "(%#" PRIx64 ") @ %#" PRIx64, mmap->pid, mmap->tid,
		      mmap->start, mmap->len, mmap->pgoff);
	if (mmap->build_id.len)
		ks_buf_format(out, " <%s>", ks_build_id_hex(&mmap->build_id).text);
	if (ev->type == PERF_RECORD_MMAP)
		ks_buf_format(out, "]: %c ", ev->misc & PERF_RECORD_MISC_MMAP_DATA ? 'r' : 'x');
	else
		ks_buf_format(out, "]: %c%c%c%c ", mmap->prot & PROT_READ ? 'r' : '-',
			      mmap->prot & PROT_WRITE ? 'w' : '-',
			      mmap->prot & PROT_EXEC ? 'x' : '-',
			      mmap->flags & MAP_SHARED ? 's' : 'p');
	ks_text_printable(out, mmap->path);
}

static void describe_comm(struct ks_buf *out, const struct ks_event *ev)
{
	ks_buf_format(out, "%s: ", ev->misc & PERF_RECORD_MISC_COMM_EXEC ? " exec" : "");
	ks_text_printable(out, ev->task.comm);
	ks_buf_format(out, ":%d/%d", ev->task.pid, ev->task.tid);
}

static void describe_task(struct ks_buf *out, const struct ks_event *ev)
{
	const struct ks_task *task = &ev->task;

	ks_buf_format(out, "(%d:%d):(%d:%d)", task->pid, task->tid, task->parent_pid,
		      task->parent_tid);
}

static void describe_lost(struct ks_buf *out, const struct ks_event *ev)
{
	ks_buf_format(out, " lost %" PRIu64, ev->lost);
}

static void describe_sample(struct ks_buf *out, const struct ks_event *ev)
{
	ks_buf_format(out, "(IP, %#x): %d/%d: %#" PRIx64 " period: %" PRIu64 " addr: %#" PRIx64,
		      ev->misc, ev->pid, ev->tid, ev->sample.ip, ev->sample.period,
		      ev->sample.addr);
}

static void describe_switch(struct ks_buf *out, const struct ks_event *ev)
{
	bool leaves = ev->misc & PERF_RECORD_MISC_SWITCH_OUT;
	struct ks_cursor record = ks_event_cursor(ev, ev->record);

	ks_buf_format(out, " %s",
		      !leaves					       ? "IN"
		      : ev->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? "OUT preempt"
								       : "OUT");
	ks_cursor_bytes(&record, KS_RECORD_HEADER_BYTES);

	int32_t pid = (int32_t)ks_cursor_u32(&record), tid = (int32_t)ks_cursor_u32(&record);

	if (ev->type == PERF_RECORD_SWITCH_CPU_WIDE && !record.failed)
		ks_buf_format(out, " %s pid/tid: %d/%d", leaves ? "next" : "prev", pid, tid);
}

static void describe_ksymbol(struct ks_buf *out, const struct ks_event *ev)
{
	ks_buf_format(out, " addr %" PRIx64 " len %u type %u flags %#x name ", ev->ksymbol.address,
		      ev->ksymbol.len, ev->ksymbol.type, ev->ksymbol.flags);
	ks_text_printable(out, ev->ksymbol.name);
}

static void describe_file_id(struct ks_buf *out, const struct ks_event *ev)
{
	ks_buf_format(out, " %d: %s ", ev->file_id.machine_pid,
		      ks_build_id_hex(&ev->file_id.build_id).text);
	ks_text_printable(out, ev->file_id.path);
}

static void describe_update(struct ks_buf *out, const struct ks_event *ev)
{
	if (ev->chunk.kind)
		ks_buf_format(out, " kvmscope chunk %u", ev->chunk.kind);
}

void ks_record_describe(struct ks_buf *out, const struct ks_event *ev)
{
	static void (*const describers[])(struct ks_buf *, const struct ks_event *) = {
		[PERF_RECORD_MMAP] = describe_mmap,
		[PERF_RECORD_MMAP2] = describe_mmap,
		[PERF_RECORD_COMM] = describe_comm,
		[PERF_RECORD_FORK] = describe_task,
		[PERF_RECORD_EXIT] = describe_task,
		[PERF_RECORD_LOST] = describe_lost,
		[PERF_RECORD_LOST_SAMPLES] = describe_lost,
		[PERF_RECORD_SAMPLE] = describe_sample,
		[PERF_RECORD_SWITCH] = describe_switch,
		[PERF_RECORD_SWITCH_CPU_WIDE] = describe_switch,
		[PERF_RECORD_KSYMBOL] = describe_ksymbol,
		[KS_RECORD_BUILD_ID] = describe_file_id,
		[KS_RECORD_EVENT_UPDATE] = describe_update,
	};
	const char *name = ks_record_name(ev->type);

	if (ev->type == KS_RECORD_UNDECODED)
		ks_buf_format(out, "malformed record");
	else if (!name)
		ks_buf_format(out, "unknown record of type %u", ev->type);
	else
		ks_buf_format(out, "PERF_RECORD_%s", name);
	if (ev->type < KS_ARRAY_LEN(describers) && describers[ev->type])
		describers[ev->type](out, ev);
}

static void dump_line(struct ks_buf *out, struct ks_span record, size_t at)
{
	static const char digits[] = "0123456789abcdef";
	size_t len = KS_MIN(record.len - at, BYTES_PER_LINE);

	ks_buf_format(out, ".  %04zx: ", at);
	for (size_t i = 0; i < BYTES_PER_LINE; i++) {
		uint8_t byte = i < len ? record.data[at + i] : 0;
		const char pair[] = { ' ', digits[byte >> 4], digits[byte & 15] };

		ks_buf_put(out, i < len ? pair : "   ", sizeof(pair));
	}
	ks_buf_put(out, "  ", 2);
	for (const uint8_t *byte = record.data + at; len--; byte++)
		ks_buf_u8(out, *byte >= ' ' && *byte < 0x7f ? *byte : '.');
	ks_buf_u8(out, '\n');
}

void ks_record_dump(struct ks_buf *out, const struct ks_event *ev, uint64_t offset)
{
	ks_buf_format(out, "\n. ... raw event: size %zu bytes\n", ev->record.len);
	for (size_t at = 0; at < ev->record.len; at += BYTES_PER_LINE)
		dump_line(out, ev->record, at);
	if (ev->cpu >= 0)
		ks_buf_format(out, "%d ", ev->cpu);
	ks_buf_format(out, "%" PRIu64 " %#" PRIx64 " [%#zx]: ", ev->time_ns, offset,
		      ev->record.len);
	ks_record_describe(out, ev);
	ks_buf_u8(out, '\n');

	struct ks_span chain =
		ev->type == PERF_RECORD_SAMPLE ? ev->sample.callchain : (struct ks_span){ 0 };

	if (chain.len)
		ks_buf_format(out, "... FP chain: nr:%zu\n", chain.len / 8);
	for (size_t at = 0; at < chain.len; at += 8)
		ks_buf_format(out, "..... %2zu: %016" PRIx64 "\n", at / 8,
			      ks_load_u64(chain.data + at, ev->swap));
}
