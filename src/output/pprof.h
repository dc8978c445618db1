/* pprof.h - a profile in pprof's format, with the VM, the vCPU and the tasks as labels. */
#pragma once
#include "base/buf.h"
#include "result/stacks.h"

/* Appends the profile to @out, compressed with gzip. */
void ks_render_pprof(struct ks_buf *out, const struct ks_stacks *stacks);
