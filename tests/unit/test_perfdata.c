/* What the writer writes, the reader reads back in the order of a plain, stable sort. */
#include "helpers.h"

#include <sys/mman.h>

#include "base/file.h"
#include "perfdata/format/encode.h"
#include "perfdata/read/recording.h"
#include "perfdata/write/writer.h"

struct written {
	uint64_t time_ns, serial;
	int32_t cpu;
};

struct model {
	struct written *items;
	size_t len, cap;
};

static int compare_written(const void *left, const void *right)
{
	const struct written *a = left, *b = right;

	return KS_COMPARE(a->time_ns, b->time_ns) ?: KS_COMPARE(a->serial, b->serial);
}

static void describe_events(struct ks_header *header)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
			       PERF_SAMPLE_TIME | PERF_SAMPLE_CPU,
		.sample_id_all = 1,
		.precise_ip = 2,
	};
	KS_SCOPED(ks_buf) feature = { .swap = header->swap };

	ks_attrs_add_id(&header->attrs, ks_attrs_add(&header->attrs, &attr, "even", header->swap),
			7);
	attr.sample_type |= PERF_SAMPLE_RAW;
	ks_attrs_add_id(&header->attrs, ks_attrs_add(&header->attrs, &attr, "odd", header->swap),
			8);
	ks_event_desc_encode(&feature, &header->attrs);
	assert_int_equal(ks_header_set_feature(header, KS_FEATURE_EVENT_DESC,
					       (struct ks_span){ feature.items, feature.len },
					       NULL),
			 0);
}

/* As a recorder does: each round holds every CPU's events, and overlaps the rounds beside it. */
static void make_records(struct ks_buf *out, const struct ks_header *header, uint64_t *seed,
			 struct model *model)
{
	uint64_t cpus = 1 + test_random(seed, 40), longest = 1 + test_random(seed, 600);

	for (uint64_t round = 1; round <= 8; round++) {
		for (int32_t cpu = 0; cpu < (int32_t)cpus; cpu++) {
			uint64_t time_ns = 1000 * round + test_random(seed, 500);

			for (uint64_t left = test_random(seed, longest); left; left--) {
				struct written event = { time_ns, model->len, cpu };
				struct ks_sample sample = {
					.ip = event.serial,
					.raw = { (const uint8_t *)"twelve bytes", 12 }
				};
				struct ks_sample_id stamp = {
					header->attrs.list.items[event.serial % 2],
					time_ns,
					7 + event.serial % 2,
					1,
					2,
					cpu
				};

				ks_encode_sample(out, PERF_RECORD_MISC_USER, &sample, &stamp);
				KS_VEC_PUSH(model, event);
				time_ns += test_random(seed, 2);
			}
		}
		ks_encode_mark(out, KS_RECORD_FINISHED_ROUND);
	}
}

static void write_recording(int fd, bool as_pipe, bool swap, uint64_t seed, struct model *model)
{
	KS_SCOPED(ks_header) header = { .swap = swap };
	KS_SCOPED(ks_buf) records = { .swap = swap };
	KS_AUTO(ks_writer) writer = NULL;

	describe_events(&header);
	make_records(&records, &header, &seed, model);
	assert_int_equal(ks_writer_open(fd, "test", as_pipe, &header, &writer, NULL), 0);
	assert_int_equal(ks_writer_put(writer, records.items, records.len, NULL), 0);
	assert_int_equal(ks_writer_finish(writer, NULL), 0);
}

static void check_sample(const struct ks_event *ev, const struct written *expected)
{
	assert_int_equal(ev->sample.ip, expected->serial);
	assert_int_equal(ev->time_ns, expected->time_ns);
	assert_int_equal(ev->cpu, expected->cpu);
	assert_int_equal(ev->pid, 1);
	assert_int_equal(ev->tid, 2);
	assert_int_equal(ev->attr->perf.precise_ip, 2);
	assert_string_equal(ev->attr->name, expected->serial % 2 ? "odd" : "even");
	assert_int_equal(ev->sample.raw.len, expected->serial % 2 ? 12 : 0);
}

/* Returns how many it took. */
static size_t check_hits(struct ks_recording *rec, const struct model *model, size_t first)
{
	const struct ks_hit *hits;
	size_t count = ks_recording_next_hits(rec, &hits);

	assert_true(first + count <= model->len);
	for (size_t i = 0; i < count; i++) {
		const struct written *expected = &model->items[first + i];

		assert_int_equal(expected->serial % 2, 1);
		assert_int_equal(hits[i].attr_index, 1);
		assert_int_equal(hits[i].time_ns, expected->time_ns);
		assert_int_equal(hits[i].cpu, expected->cpu);
		assert_int_equal(hits[i].pid, 1);
		assert_int_equal(hits[i].tid, 2);
		assert_int_equal(hits[i].raw.len, 12);
		assert_memory_equal(hits[i].raw.data, "twelve bytes", 12);
	}
	return count;
}

static void check_round_trip(bool as_pipe, bool swap, enum ks_read_order order, uint64_t seed)
{
	KS_AUTO_CLOSE int fd = memfd_create("recording", 0);
	KS_AUTO_FREE char *path = ks_format("/proc/self/fd/%d", fd);
	KS_AUTO(ks_recording) rec = NULL;
	struct model model = { 0 };
	struct ks_error err;
	size_t count = 0, as_hits = 0;
	bool takes_hits = seed & 8;

	write_recording(fd, as_pipe, swap, seed, &model);
	if (order == KS_TIME_ORDER)
		KS_VEC_SORT(&model, compare_written);
	assert_int_equal(ks_recording_open(path, order, &rec, &err), 0);
	for (const struct ks_event *ev; (ev = ks_recording_next(rec));) {
		if (ev->type == PERF_RECORD_SAMPLE && count++ < model.len)
			check_sample(ev, &model.items[count - 1]);

		size_t more = takes_hits ? check_hits(rec, &model, count) : 0;

		count += more;
		as_hits += more;
	}
	assert_int_equal(as_hits > 0, takes_hits && !swap);
	assert_int_equal(ks_recording_stats(rec)->records[PERF_RECORD_SAMPLE], model.len);
	assert_int_equal(count, model.len);
	assert_null(ks_recording_damage(rec));
	assert_int_equal(ks_recording_stats(rec)->late_events, 0);
	free(model.items);
}

TEST(every_form_and_byte_order_reads_back)
{
	for (uint64_t seed = 0; seed < 32; seed++)
		check_round_trip(seed & 1, seed & 2, seed & 4 ? KS_FILE_ORDER : KS_TIME_ORDER,
				 seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		every_form_and_byte_order_reads_back) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
