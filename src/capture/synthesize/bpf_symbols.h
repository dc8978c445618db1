/* bpf_symbols.h - records for the BPF programs that were loaded before the recording began. */
#pragma once
#include "perfdata/format/encode.h"

/* Appends KSYMBOL and BPF_EVENT records; none without CAP_SYS_ADMIN. @layout gives the trailer. */
void ks_describe_bpf_programs(struct ks_buf *out, const struct ks_attr *layout);
