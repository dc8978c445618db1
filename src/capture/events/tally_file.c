/* tally_file.c - a tally as STAT records. It implements ks_tally_save(). */
#include "base/file.h"
#include "capture/events/host_features.h"
#include "capture/events/preamble.h"
#include "capture/events/tally.h"
#include "perfdata/format/encode.h"
#include "perfdata/write/writer.h"

enum { TERM_AGGREGATION, TERM_INTERVAL, TERM_SCALE, TERMS };
enum { AGGREGATE_ALL = 1, FINAL_ROUND = 1 };

static void put_config(struct ks_buf *out)
{
	static const uint64_t values[TERMS] = {
		[TERM_AGGREGATION] = AGGREGATE_ALL, [TERM_SCALE] = true
	};
	size_t start = ks_encode_begin(out, KS_RECORD_STAT_CONFIG, 0);

	ks_buf_u64(out, TERMS);
	for (uint64_t term = 0; term < TERMS; term++) {
		ks_buf_u64(out, term);
		ks_buf_u64(out, values[term]);
	}
	ks_encode_end(out, start, NULL);
}

/* A record names its thread by its place in the thread map. */
static void put_readings(struct ks_buf *out, const struct ks_tally *tally)
{
	const struct ks_ints *tids = &tally->target.tids;

	KS_VEC_FOR_EACH(reading, &tally->readings) {
		const struct ks_counter *counter = reading->counter;
		size_t thread = 0;

		while (counter->tid >= 0 && tids->items[thread] != counter->tid)
			thread++;

		size_t start = ks_encode_begin(out, KS_RECORD_STAT, 0);

		ks_buf_u64(out, counter->id);
		ks_buf_s32(out, counter->cpu);
		ks_buf_u32(out, (uint32_t)thread);
		ks_buf_u64(out, reading->value.count);
		ks_buf_u64(out, reading->value.enabled_ns);
		ks_buf_u64(out, reading->value.running_ns);
		ks_encode_end(out, start, NULL);
	}
}

static void put_records(struct ks_buf *out, const struct ks_tally *tally)
{
	const struct ks_target *target = &tally->target;
	bool by_thread = ks_target_is_by_thread(target);

	for (size_t i = 0; i < tally->attrs.len; i++)
		if (tally->attrs.items[i])
			ks_describe_event(out, tally->attrs.items[i],
					  &tally->events->specs.items[i]);
	ks_describe_places(out, by_thread ? &target->tids : &ks_any_one,
			   by_thread ? &ks_any_one : &target->cpus);
	put_config(out);
	put_readings(out, tally);

	size_t start = ks_encode_begin(out, KS_RECORD_STAT_ROUND, 0);

	ks_buf_u64(out, FINAL_ROUND);
	ks_buf_u64(out, tally->elapsed_ns);
	ks_encode_end(out, start, NULL);
}

static void set_features(struct ks_tally *tally, char *const *argv)
{
	KS_SCOPED(ks_event_list) counted = { 0 };
	KS_SCOPED(ks_buf) nothing = { 0 };

	for (size_t i = 0; i < tally->attrs.len; i++)
		if (tally->attrs.items[i])
			KS_VEC_PUSH(&counted.specs, tally->events->specs.items[i]);
	ks_host_features_set(&tally->header, &counted, argv);
	ks_feature_set_own(&tally->header, KS_FEATURE_STAT, &nothing);
}

int ks_tally_check_savable(const struct ks_tally *tally, struct ks_error *err)
{
	if (!tally->counters.list.len)
		return ks_fail(err, -ENOENT,
			       "this machine can count none of the events; try -e task-clock");
	if (tally->target.tids.len > KS_MAX_MAPPED_THREADS)
		return ks_fail(err, -E2BIG,
			       "a file holds the counts of %d threads at most; count with -a",
			       KS_MAX_MAPPED_THREADS);
	return 0;
}

int ks_tally_save(struct ks_tally *tally, int fd, const char *name, char *const *argv,
		  struct ks_error *err)
{
	KS_AUTO(ks_writer) writer = NULL;
	KS_SCOPED(ks_buf) records = { 0 };

	set_features(tally, argv);
	put_records(&records, tally);
	KS_TRY(ks_writer_open(fd, name, lseek(fd, 0, SEEK_CUR) < 0, &tally->header, &writer, err));
	KS_TRY(ks_writer_put(writer, records.items, records.len, err));
	return ks_writer_finish(writer, err);
}
