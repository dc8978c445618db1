/*
 * salvage.h - finds KVM's entries and exits in a recording that has lost its tracepoint formats.
 * perf writes those last, so the file of a host that crashed has none.
 */
#pragma once

#include "perfdata/read/recording.h"

/*
 * Call this before reading the first event. Returns true if the first samples identify kvm_entry
 * and kvm_exit beyond doubt; the header then has their formats. It supports x86-64 and arm64.
 */
bool ks_kvm_salvage_formats(struct ks_recording *rec);
