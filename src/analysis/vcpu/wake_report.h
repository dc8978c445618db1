/* wake_report.h - what woke each vCPU, as columns and tables of `vcpu report`. */
#pragma once
#include "analysis/vcpu/vcpu_rows.h"

/* Adds a count for each source. With @titled they are for text, and otherwise for JSON and CSV. */
void ks_row_put_wake_sources(struct ks_row *row, const struct ks_budget *budget,
			     const struct ks_vcpu_counts *counts, bool titled);

/* Adds the table for text, and "wakers". */
void ks_add_wake_tables(struct ks_result *result, struct ks_vcpu_summary *summary);
