#include "perfdata/format/encode.h"

#include <assert.h>
#include <limits.h>

#include "perfdata/format/record.h"

size_t ks_encode_begin(struct ks_buf *out, uint32_t type, uint16_t misc)
{
	size_t start = out->len;

	ks_buf_u32(out, type);
	ks_buf_u16(out, misc);
	ks_buf_u16(out, 0);
	return start;
}

static void put_if(struct ks_buf *out, uint64_t present, uint64_t value)
{
	if (present)
		ks_buf_u64(out, value);
}

static void put_pair_if(struct ks_buf *out, uint64_t present, int32_t first, int32_t second)
{
	if (present) {
		ks_buf_s32(out, first);
		ks_buf_s32(out, second);
	}
}

/* Writes the fields that a sample and a trailer share. A trailer has no address. */
static void put_stamp(struct ks_buf *out, uint64_t type, const struct ks_sample_id *stamp,
		      uint64_t addr)
{
	put_pair_if(out, type & PERF_SAMPLE_TID, stamp->pid, stamp->tid);
	put_if(out, type & PERF_SAMPLE_TIME, stamp->time_ns);
	put_if(out, type & PERF_SAMPLE_ADDR, addr);
	put_if(out, type & PERF_SAMPLE_ID, stamp->id);
	put_if(out, type & PERF_SAMPLE_STREAM_ID, stamp->id);
	put_pair_if(out, type & PERF_SAMPLE_CPU, stamp->cpu, 0);
}

void ks_encode_end(struct ks_buf *out, size_t start, const struct ks_sample_id *stamp)
{
	ks_buf_pad(out, start, 8);
	if (stamp && stamp->attr && stamp->attr->perf.sample_id_all) {
		uint64_t type = stamp->attr->perf.sample_type;

		put_stamp(out, type & ~(uint64_t)PERF_SAMPLE_ADDR, stamp, 0);
		put_if(out, type & PERF_SAMPLE_IDENTIFIER, stamp->id);
	}
	assert(out->len - start <= KS_MAX_RECORD_BYTES);
	ks_store_u16(out->items + start + 6, (uint16_t)(out->len - start), out->swap);
}

void ks_encode_mark(struct ks_buf *out, uint32_t type)
{
	ks_encode_end(out, ks_encode_begin(out, type, 0), NULL);
}

/* perf copies these names into buffers of fixed size. */
static void put_name(struct ks_buf *out, const char *name, size_t room)
{
	ks_buf_put(out, name, strnlen(name, room - 1));
	ks_buf_u8(out, 0);
}

void ks_encode_mmap(struct ks_buf *out, uint32_t type, uint16_t misc, const struct ks_mmap *mmap,
		    const struct ks_sample_id *stamp)
{
	if (type == PERF_RECORD_MMAP2 && mmap->build_id.len)
		misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;

	size_t start = ks_encode_begin(out, type, misc);

	ks_buf_s32(out, mmap->pid);
	ks_buf_s32(out, mmap->tid);
	ks_buf_u64(out, mmap->start);
	ks_buf_u64(out, mmap->len);
	ks_buf_u64(out, mmap->pgoff);
	if (type == PERF_RECORD_MMAP2) {
		*ks_buf_zeroes(out, 4) = mmap->build_id.len;
		ks_buf_put(out, mmap->build_id.bytes, sizeof(mmap->build_id.bytes));
		ks_buf_u32(out, mmap->prot);
		ks_buf_u32(out, mmap->flags);
	}
	put_name(out, mmap->path, PATH_MAX);
	ks_encode_end(out, start, stamp);
}

void ks_encode_task(struct ks_buf *out, uint32_t type, uint16_t misc, const struct ks_task *task,
		    const struct ks_sample_id *stamp)
{
	size_t start = ks_encode_begin(out, type, misc);

	if (type == PERF_RECORD_COMM) {
		ks_buf_s32(out, task->pid);
		ks_buf_s32(out, task->tid);
		put_name(out, task->comm, 16);
	} else {
		ks_buf_s32(out, task->pid);
		ks_buf_s32(out, task->parent_pid);
		ks_buf_s32(out, task->tid);
		ks_buf_s32(out, task->parent_tid);
		ks_buf_u64(out, stamp ? stamp->time_ns : 0);
	}
	ks_encode_end(out, start, stamp);
}

void ks_encode_file_id(struct ks_buf *out, const struct ks_file_id *file)
{
	size_t start = ks_encode_begin(out, KS_RECORD_BUILD_ID,
				       (uint16_t)(file->cpumode | KS_MISC_BUILD_ID_SIZE));

	ks_buf_s32(out, file->machine_pid);
	ks_buf_put(out, file->build_id.bytes, sizeof(file->build_id.bytes));
	*ks_buf_zeroes(out, 4) = file->build_id.len;
	put_name(out, file->path, PATH_MAX);
	ks_encode_end(out, start, NULL);
}

void ks_encode_sample(struct ks_buf *out, uint16_t misc, const struct ks_sample *sample,
		      const struct ks_sample_id *stamp)
{
	size_t start = ks_encode_begin(out, PERF_RECORD_SAMPLE, misc);
	uint64_t type = stamp->attr->perf.sample_type;

	put_if(out, type & PERF_SAMPLE_IDENTIFIER, stamp->id);
	put_if(out, type & PERF_SAMPLE_IP, sample->ip);
	put_stamp(out, type, stamp, sample->addr);
	put_if(out, type & PERF_SAMPLE_PERIOD, sample->period);
	if (type & PERF_SAMPLE_READ)
		ks_buf_put(out, sample->counters.data, sample->counters.len);
	if (type & PERF_SAMPLE_CALLCHAIN) {
		ks_buf_u64(out, sample->callchain.len / 8);
		ks_buf_put(out, sample->callchain.data, sample->callchain.len);
	}
	if (type & PERF_SAMPLE_RAW) {
		/* The size includes the padding. */
		ks_buf_u32(out, (uint32_t)(KS_ALIGN_UP(sample->raw.len + 4, 8) - 4));
		ks_buf_put(out, sample->raw.data, sample->raw.len);
		ks_buf_pad(out, start, 8);
	}
	ks_buf_put(out, sample->rest.data, sample->rest.len);
	ks_encode_end(out, start, NULL);
}

void ks_filter_records(struct ks_buf *records, bool (*keep)(void *context, struct ks_span record),
		       void *context)
{
	size_t kept = 0;

	for (size_t at = 0, size; at < records->len; at += size) {
		size = ks_record_size(records->items + at, records->swap);
		if (!keep(context, (struct ks_span){ records->items + at, size }))
			continue;
		if (kept != at)
			memmove(records->items + kept, records->items + at, size);
		kept += size;
	}
	records->len = kept;
}
