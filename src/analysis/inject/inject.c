#include "analysis/inject/inject.h"

#include <sys/stat.h>

#include "analysis/inject/inject_jit.h"
#include "analysis/inject/sched_stat.h"
#include "analysis/inject/seen_pages.h"
#include "perfdata/chunks/chunk.h"

struct injection {
	const struct ks_inject_options *options;
	struct ks_rewriter *rewriter;
	struct ks_id_injector *ids;
	struct ks_seen_pages *seen;
	struct ks_buf added; /* records to write before the current one */
	const struct ks_machines *machines;
	bool is_dated;
	struct ks_jit_injector *jit; /* these two may be NULL */
	struct ks_sched_stat *sched_stat;
};

/*
 * A reader compares a program's time with the recording's to see that it has changed since. Once
 * one has, the output stores that time in a chunk, which survives a pipe or a copy.
 */
static KS_NOINLINE void add_date(struct injection *job)
{
	const struct ks_attr *attr = job->machines->header->attrs.list.items[0];

	job->is_dated = true;
	if (!attr->ids.len || !job->machines->written_ns)
		return;
	ks_written_chunk_encode(&job->added, attr->ids.items[0], 0,
				&(struct ks_written_chunk){ job->machines->written_ns });
}

/* A plain copy checks no program, so the output file inherits the input's modification time. */
static void keep_file_time(int fd, uint64_t written_ns)
{
	const struct timespec times[] = {
		{ .tv_nsec = UTIME_OMIT },
		{ (time_t)(written_ns / KS_NS_PER_S), (long)(written_ns % KS_NS_PER_S) },
	};

	if (written_ns)
		futimens(fd, times);
}

static inline int copy(struct injection *job, const struct ks_event *ev, struct ks_error *err)
{
	if (KS_UNLIKELY(job->machines->has_changed_files) && !job->is_dated)
		add_date(job);
	if (KS_UNLIKELY(job->added.len))
		KS_TRY(ks_rewriter_add(job->rewriter, &job->added, err));
	if (job->options->join)
		return ks_join_copy(job->options->join, job->rewriter, ev, err);
	return ks_rewriter_copy(job->rewriter, ev, err);
}

static KS_NOINLINE int inject_mmap(struct injection *job, const struct ks_event *ev,
				   struct ks_error *err)
{
	KS_SCOPED(ks_buf) made = { .swap = ev->swap };
	struct ks_event mmap = *ev;

	if (job->options->ids == KS_IDS_MAPPED)
		ks_id_injector_for_mmap(job->ids, ev, &made);
	if (job->options->ids == KS_IDS_IN_MMAP2 && ks_id_injector_embed(job->ids, ev, &made))
		mmap.record = (struct ks_span){ made.items, made.len };
	else
		KS_TRY(ks_rewriter_add(job->rewriter, &made, err));
	return copy(job, &mmap, err);
}

static KS_NOINLINE int inject_other(struct injection *job, const struct ks_event *ev,
				    struct ks_error *err)
{
	if (ev->type == KS_RECORD_CALLCHAIN_DEFERRED && job->options->ids == KS_IDS_SAMPLED)
		ks_id_injector_for_deferred(job->ids, ev, &job->added);
	ks_seen_pages_update(job->seen, ev);
	if (ev->type == KS_RECORD_EVENT_UPDATE && ev->chunk.kind == KS_CHUNK_SYMBOLS)
		ks_id_injector_catch_up(job->ids, ev, &job->added);
	if (ev->type == KS_RECORD_BUILD_ID)
		ks_id_injector_mark_emitted(job->ids, &ev->file_id);
	if (ev->type == PERF_RECORD_MMAP || ev->type == PERF_RECORD_MMAP2)
		return inject_mmap(job, ev, err);
	return copy(job, ev, err);
}

static inline int inject_event(struct injection *job, const struct ks_event *ev,
			       struct ks_error *err)
{
	if (KS_UNLIKELY(job->jit)) {
		int is_kept = ks_jit_injector_take(job->jit, ev, err);

		if (is_kept <= 0)
			return is_kept ?: ks_rewriter_add(job->rewriter, &job->added, err);
	}
	if (KS_UNLIKELY(ev->type != PERF_RECORD_SAMPLE))
		return inject_other(job, ev, err);
	if (job->options->ids == KS_IDS_SAMPLED && ks_seen_pages_add(job->seen, ev))
		ks_id_injector_for_sample(job->ids, ev, &job->added);
	if (KS_UNLIKELY(job->sched_stat) && ks_sched_stat_take(job->sched_stat, ev, &job->added))
		return ks_rewriter_add(job->rewriter, &job->added, err);
	return copy(job, ev, err);
}

static int start(struct injection *job, const struct ks_session *session, struct ks_error *err)
{
	const struct ks_inject_options *options = job->options;

	if (options->join)
		KS_TRY(ks_join_describe(options->join, job->rewriter, err));
	KS_TRY(ks_rewriter_start(job->rewriter, options->fd, options->output_name, options->as_pipe,
				 err));
	/* A pipe has no BUILD_ID feature. */
	if (options->as_pipe && (options->join || !ks_recording_is_pipe(session->recording)))
		KS_VEC_FOR_EACH(file, &session->header->file_ids)
			ks_id_injector_emit(job->ids, *file, &job->added);
	if (options->join)
		KS_VEC_FOR_EACH(file, ks_join_file_ids(options->join))
			ks_id_injector_emit(job->ids, *file, &job->added);
	return ks_rewriter_add(job->rewriter, &job->added, err);
}

static int run(struct injection *job, struct ks_session *session, struct ks_error *err)
{
	bool needs_machines = job->options->ids != KS_IDS_NONE || job->jit;

	/* A compiler buffers its jitdump file, which is whole only once the compiler has ended. */
	if (job->jit)
		KS_TRY(ks_recording_await_end(session->recording, err));
	KS_TRY(start(job, session, err));
	for (const struct ks_event *ev;
	     (ev = needs_machines ? ks_session_next(session)
				  : ks_recording_next(session->recording));)
		KS_TRY(inject_event(job, ev, err));
	if (job->options->join)
		KS_TRY(ks_join_finish(job->options->join, job->rewriter, err));
	if (ks_id_injector_feature(job->ids, &job->added))
		ks_rewriter_set_feature(job->rewriter, KS_FEATURE_BUILD_ID, &job->added);
	KS_TRY(ks_rewriter_finish(job->rewriter, err));
	if (job->jit)
		ks_jit_injector_finish(job->jit);
	if (job->sched_stat)
		ks_sched_stat_finish(job->sched_stat);
	if (!job->options->as_pipe)
		keep_file_time(job->options->fd, session->machines->written_ns);
	return 0;
}

int ks_inject_open(const char *path, const struct ks_inject_options *options, bool joins,
		   const struct ks_symbol_options *symbols, struct ks_notes *notes,
		   struct ks_session **out, struct ks_error *err)
{
	/* In file order, a sample can come before the mapping that it falls in. */
	bool needs_order = options->ids == KS_IDS_SAMPLED || joins || options->jit_folder ||
			   options->merges_sched_stat;
	struct ks_recording *recording;

	KS_TRY(ks_recording_open(path, needs_order ? KS_TIME_ORDER_WHOLE : KS_FILE_ORDER,
				 &recording, err));
	*out = ks_session_new(recording, symbols, notes);
	return 0;
}

int ks_inject(struct ks_session *session, const struct ks_inject_options *options,
	      struct ks_error *err)
{
	KS_AUTO(ks_rewriter) rewriter = ks_rewriter_new(session->recording, session->notes);
	KS_AUTO(ks_id_injector) ids = ks_id_injector_new(session->machines, options->known_ids);
	KS_AUTO_FREE struct ks_seen_pages *seen = KS_NEW(struct ks_seen_pages);
	struct injection job = { options, rewriter, ids, seen, .machines = session->machines };
	KS_AUTO(ks_jit_injector) jit = NULL;
	KS_AUTO(ks_sched_stat) sched_stat = NULL;

	if (options->merges_sched_stat)
		KS_TRY(ks_sched_stat_open(session->header, session->notes, &sched_stat, err));
	if (options->jit_folder)
		jit = ks_jit_injector_new(session->machines, ids, options->jit_folder, &job.added);
	job.jit = jit;
	job.sched_stat = sched_stat;
	job.added.swap = session->header->swap;

	int ret = run(&job, session, err);

	ks_buf_fini(&job.added);
	return ret;
}

bool ks_inject_saved_nothing(const struct ks_session *session)
{
	return ks_recording_damage(session->recording) &&
	       !ks_recording_stats(session->recording)->records[PERF_RECORD_SAMPLE];
}
