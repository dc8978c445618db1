/* process_names.h - names the rows of a report that has one for each guest process. */
#pragma once
#include "analysis/report/report_rows.h"

/*
 * A sample has the name of its thread, and a process may have several of those. This fills the
 * column after "guest_pid" with the busiest names of each process. @table has the rows of @attr.
 */
void ks_name_processes(struct ks_table *table, const struct ks_report_rows *rows,
		       const struct ks_attr *attr);
