/* tracing_merge.h - one TRACING_DATA feature for the tracepoints of two kernels. */
#pragma once
#include "base/buf.h"
#include "base/error.h"

/* Appends @first, with the formats of @second added to it and their ids raised by @id_base. */
KS_MUST_CHECK int ks_tracing_data_merge(struct ks_buf *out, struct ks_span first,
					struct ks_span second, uint64_t id_base,
					struct ks_error *err);
