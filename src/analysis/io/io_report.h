/* io_report.h - the result of `io report` and `io live`. */
#pragma once
#include "analysis/io/io_reading.h"
#include "result/view.h"

/* The caller owns the result. */
struct ks_result *ks_io_result(const struct ks_io_reading *reading, const struct ks_scope *scope);
