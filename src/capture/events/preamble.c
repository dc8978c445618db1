#include "capture/events/preamble.h"

#include "base/file.h"
#include "perfdata/format/encode.h"

#define IDS_IN_RECORD 2000
#define MAX_MAPPED_CPUS 32000
#define COMM_BYTES 16

enum { CPU_MAP_AS_LIST = 0 };
enum { UPDATE_UNIT = 0, UPDATE_SCALE = 1, UPDATE_CPUS = 3 };

void ks_describe_clock(struct ks_buf *out, const struct ks_ring *ring)
{
	struct perf_event_mmap_page page = ks_ring_read_control(ring);
	size_t start = ks_encode_begin(out, KS_RECORD_TIME_CONV, 0);

	ks_buf_u64(out, page.time_shift);
	ks_buf_u64(out, page.time_mult);
	ks_buf_u64(out, page.time_zero);
	ks_buf_u64(out, page.time_cycles);
	ks_buf_u64(out, page.time_mask);
	ks_buf_u8(out, page.cap_user_time_zero);
	ks_buf_u8(out, page.cap_user_time_short);
	ks_encode_end(out, start, NULL);
}

void ks_describe_ids(struct ks_buf *out, const struct ks_counters *counters)
{
	for (size_t first = 0; first < counters->list.len; first += IDS_IN_RECORD) {
		size_t count = KS_MIN(counters->list.len - first, IDS_IN_RECORD);
		size_t start = ks_encode_begin(out, KS_RECORD_ID_INDEX, 0);

		ks_buf_u64(out, count);
		for (size_t i = first; i < first + count; i++) {
			const struct ks_counter *counter = &counters->list.items[i];

			ks_buf_u64(out, counter->id);
			ks_buf_u64(out, counter->cpu_index);
			ks_buf_u64(out, (uint64_t)counter->cpu);
			ks_buf_u64(out, (uint64_t)counter->tid);
		}
		ks_encode_end(out, start, NULL);
	}
}

static void put_cpus(struct ks_buf *out, const struct ks_ints *cpus)
{
	size_t count = KS_MIN(cpus->len, MAX_MAPPED_CPUS);

	ks_buf_u16(out, CPU_MAP_AS_LIST);
	ks_buf_u16(out, (uint16_t)count);
	for (size_t i = 0; i < count; i++)
		ks_buf_u16(out, (uint16_t)cpus->items[i]);
}

static void put_update(struct ks_buf *out, const struct ks_attr *attr, uint64_t kind,
		       const void *data, size_t size)
{
	size_t start = ks_encode_begin(out, KS_RECORD_EVENT_UPDATE, 0);

	ks_buf_u64(out, kind);
	ks_buf_u64(out, attr->ids.items[0]);
	ks_buf_put(out, data, size);
	ks_encode_end(out, start, NULL);
}

static void put_text_update(struct ks_buf *out, const struct ks_attr *attr, uint64_t kind,
			    const char *text)
{
	KS_AUTO_FREE char *bounded = ks_strndup(text, 4096);

	put_update(out, attr, kind, bounded, strlen(bounded) + 1);
}

void ks_describe_event(struct ks_buf *out, const struct ks_attr *attr,
		       const struct ks_event_spec *spec)
{
	put_text_update(out, attr, KS_EVENT_UPDATE_NAME, attr->name);
	if (spec && spec->unit) {
		put_text_update(out, attr, UPDATE_UNIT, spec->unit);
		put_update(out, attr, UPDATE_SCALE, &spec->scale, sizeof(spec->scale));
	}
	if (spec && spec->cpus.len) {
		KS_SCOPED(ks_buf) cpus = { 0 };

		put_cpus(&cpus, &spec->cpus);
		put_update(out, attr, UPDATE_CPUS, cpus.items, cpus.len);
	}
}

void ks_describe_places(struct ks_buf *out, const struct ks_ints *tids, const struct ks_ints *cpus)
{
	size_t count = KS_MIN(tids->len, KS_MAX_MAPPED_THREADS);
	size_t start = ks_encode_begin(out, KS_RECORD_THREAD_MAP, 0);

	ks_buf_u64(out, count);
	for (size_t i = 0; i < count; i++) {
		KS_AUTO_FREE char *comm = ks_read_text("/proc/%d/comm", tids->items[i]);

		ks_buf_u64(out, (uint64_t)tids->items[i]);
		strncpy((char *)ks_buf_zeroes(out, COMM_BYTES), comm ?: "", COMM_BYTES - 1);
	}
	ks_encode_end(out, start, NULL);

	start = ks_encode_begin(out, KS_RECORD_CPU_MAP, 0);
	put_cpus(out, cpus);
	ks_encode_end(out, start, NULL);
}

void ks_describe_losses(struct ks_buf *out, struct ks_counters *counters)
{
	KS_VEC_FOR_EACH(counter, &counters->list) {
		struct ks_sample_id stamp = { counter->attr, .id = counter->id,
					      .cpu = counter->cpu };
		uint64_t lost = ks_counter_read(counter).lost;

		if (lost <= counter->described_lost)
			continue;

		size_t start = ks_encode_begin(out, PERF_RECORD_LOST_SAMPLES, 0);

		ks_buf_u64(out, lost - counter->described_lost);
		counter->described_lost = lost;
		ks_encode_end(out, start, &stamp);
	}
}
