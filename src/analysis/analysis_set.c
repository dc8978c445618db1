#include <assert.h>

#include "analysis/analysis.h"
#include "analysis/incidents.h"
#include "base/text.h"

/* Whoever shows an obstacle has already named the recording. */
static char *obstacle_from(const struct ks_session *session, const struct ks_error *err)
{
	KS_AUTO_FREE char *prefix = ks_format("%s: ", ks_recording_name(session->recording));
	const char *text = err->msg + (ks_starts_with(err->msg, prefix) ? strlen(prefix) : 0);

	return ks_starts_with(text, "it ") ? ks_format("the recording%s", text + 2)
					   : ks_strdup(text);
}

static void open_rows(struct ks_analysis_set *set, struct ks_session *session,
		      const struct ks_filter *filter)
{
	*set = (struct ks_analysis_set){ session, .filter = filter };
	for (const struct ks_analysis *const *ops = ks_analyses; *ops; ops++) {
		struct ks_running_analysis *row = KS_VEC_ADD(&set->rows);
		struct ks_observer observer;
		struct ks_error err;

		row->ops = *ops;
		if (row->ops->open(session, filter, &observer, &err)) {
			row->obstacle = obstacle_from(session, &err);
			continue;
		}
		ks_session_observe(session, observer);
		row->state = observer.context;
	}
	KS_VEC_FOR_EACH(row, &set->rows)
		if (row->state && row->ops->link)
			row->ops->link(row->state, set);
}

void ks_analysis_set_init(struct ks_analysis_set *set, struct ks_session *session,
			  const struct ks_filter *filter)
{
	open_rows(set, session, filter);
	ks_list_incidents(set);
	KS_VEC_FOR_EACH(incident, &set->incidents)
		if (incident->filter.time.to_ns)
			open_rows(&incident->analyses, session, &incident->filter);
}

void ks_analysis_set_fini(struct ks_analysis_set *set)
{
	KS_VEC_FOR_EACH(incident, &set->incidents)
		ks_analysis_set_fini(&incident->analyses);
	free(set->incidents.items);
	KS_VEC_FOR_EACH(row, &set->rows) {
		if (row->state)
			row->ops->free(row->state);
		free(row->obstacle);
	}
	free(set->rows.items);
}

void ks_analysis_set_finish(struct ks_analysis_set *set)
{
	KS_VEC_FOR_EACH(row, &set->rows)
		if (row->state && row->ops->finish)
			row->ops->finish(row->state);
	KS_VEC_FOR_EACH(incident, &set->incidents)
		if (incident->analyses.rows.len)
			ks_analysis_set_finish_quietly(&incident->analyses);
}

void ks_analysis_set_finish_quietly(struct ks_analysis_set *set)
{
	struct ks_notes *notes = KS_TAKE(set->session->notes);

	ks_analysis_set_finish(set);
	set->session->notes = notes;
}

static const struct ks_running_analysis *row_of(const struct ks_analysis_set *set,
						const struct ks_analysis *ops)
{
	const struct ks_running_analysis *row = set->rows.items;

	for (; row->ops != ops; row++)
		assert(row + 1 < set->rows.items + set->rows.len);
	return row;
}

void *ks_analysis_state(const struct ks_analysis_set *set, const struct ks_analysis *ops)
{
	return row_of(set, ops)->state;
}

const char *ks_analysis_obstacle(const struct ks_analysis_set *set, const struct ks_analysis *ops)
{
	return row_of(set, ops)->obstacle;
}
