/*
 * clock_marks.h - derives a TSC conversion from CLOCK chunks. The kernel usually gives its own
 * conversion only on bare metal.
 */
#pragma once
#include "perfdata/chunks/chunk.h"
#include "perfdata/format/clocks.h"

/* Fits a line through two marks. The result is known only if both clocks advanced between them. */
struct ks_time_conv ks_time_conv_between(const struct ks_clock_chunk *first,
					 const struct ks_clock_chunk *last);
