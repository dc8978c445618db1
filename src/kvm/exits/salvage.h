/*
 * salvage.h - finds KVM's entries and exits in a recording that has lost its tracepoint formats.
 * perf writes those last, so the file of a host that crashed has none.
 */
#pragma once

#include "perfdata/read/recording.h"

/*
 * Call it before the first event is read. Returns true if the first samples leave no doubt, and
 * the header now has the formats of kvm_entry and kvm_exit. It knows x86-64 and arm64.
 */
bool ks_kvm_salvage_formats(struct ks_recording *rec);
