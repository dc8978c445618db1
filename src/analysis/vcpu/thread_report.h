/* thread_report.h - the time of the VMMs' other threads, as tables of `vcpu report`. */
#pragma once
#include "analysis/vcpu/vcpu_rows.h"

/* Adds "threads" with all of them, and a table for text with the busiest. */
void ks_add_thread_tables(struct ks_result *result, struct ks_vcpu_summary *summary);
