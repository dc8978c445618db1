/* exit_report.h - turns an exit table into the rows, totals and findings of a result. */
#pragma once
#include "analysis/exits/exit_table.h"

KS_MUST_CHECK int ks_exit_sort_key_check(const char *key, struct ks_error *err);

/* The caller owns the result. Groups that @view does not tell apart are summed. */
struct ks_result *ks_exit_table_scoped(const struct ks_exit_table *table,
				       const struct ks_exit_view *view,
				       const struct ks_scope *scope);
