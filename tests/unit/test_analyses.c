/* Every row of the table of analyses gives one result, however its events reach it. */
#include "helpers.h"

#include <stdio.h>

#include "analysis/analysis.h"
#include "machine/sweep.h"
#include "output/json.h"

enum delivery {
	ALONE,	     /* the batch path, where there is one */
	WITH_OTHERS, /* event by event, as in the overview */
	WITH_SWEEPS, /* as on a live stream */
};

static void do_nothing(void *context KS_UNUSED, const struct ks_event *ev KS_UNUSED)
{
}

static void sweep_session(void *session, const struct ks_event *ev)
{
	if (ev->type == PERF_RECORD_SAMPLE)
		return;

	struct ks_sweep sweep = ks_sweep_begin(((struct ks_session *)session)->machines);

	ks_session_mark(session, &sweep);
	ks_sweep_finish(&sweep);
}

/* Returns the results as JSON, which the caller frees. */
static char *run(const struct ks_analysis *analysis, enum delivery delivery)
{
	static const struct ks_filter all;
	struct ks_recording *recording;
	struct ks_observer observer;
	char *json;
	size_t size;

	assert_int_equal(
		ks_recording_open(FIXTURES "/format-1-full.data", KS_TIME_ORDER, &recording, NULL),
		0);

	KS_AUTO(ks_session)
	session = ks_session_new(recording, &(struct ks_symbol_options){ .offline = true }, NULL);
	KS_SCOPED(ks_page) page = { 0 };
	FILE *out = open_memstream(&json, &size);

	assert_int_equal(analysis->open(session, &all, &observer, NULL), 0);
	ks_session_observe(session, observer);
	if (delivery != ALONE)
		ks_session_observe(
			session,
			(struct ks_observer){ delivery == WITH_SWEEPS ? sweep_session : do_nothing,
					      .context = session });
	ks_session_run(session);
	if (analysis->finish)
		analysis->finish(observer.context);
	analysis->report(observer.context, session, &page);
	analysis->free(observer.context);

	assert_true(page.parts.len);
	KS_VEC_FOR_EACH(part, &page.parts)
		ks_render_json(out, part->result, true);
	fclose(out);
	return json;
}

TEST(results_do_not_depend_on_how_events_are_delivered)
{
	for (const struct ks_analysis *const *row = ks_analyses; *row; row++) {
		if (!(*row)->report)
			continue;

		KS_AUTO_FREE char *alone = run(*row, ALONE);
		KS_AUTO_FREE char *with_others = run(*row, WITH_OTHERS);
		KS_AUTO_FREE char *with_sweeps = run(*row, WITH_SWEEPS);

		assert_non_null(strstr(alone, "\"vm_pid\""));
		assert_string_equal(with_others, alone);
		assert_string_equal(with_sweeps, alone);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(results_do_not_depend_on_how_events_are_delivered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
