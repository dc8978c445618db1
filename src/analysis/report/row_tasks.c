#include "analysis/report/row_tasks.h"

#include "base/text.h"

void ks_row_tasks_add(struct ks_row_tasks *tasks, const char *name)
{
	uint32_t len = 0;

	if (!name || name == tasks->first)
		return;
	if (!tasks->first)
		*tasks = (struct ks_row_tasks){ name, (uint32_t)strlen(name) + 1 };
	while (len < tasks->shared && name[len] == tasks->first[len])
		len++;
	tasks->shared = len;
}

struct ks_cell ks_row_tasks_cell(const struct ks_row_tasks *tasks, struct ks_result *result)
{
	uint32_t len = tasks->shared;

	if (!tasks->first || len > strlen(tasks->first))
		return ks_text(ks_result_text(result, tasks->first));
	/* Only whole words count, since "perl" and "python3" have nothing to do with each other. */
	while (len && !strchr(" -/:_.", tasks->first[len - 1]))
		len--;

	KS_AUTO_FREE char *pattern = ks_format("%.*s*", (int)len, tasks->first);

	return ks_text(ks_result_text(result, len ? pattern : "(several)"));
}
