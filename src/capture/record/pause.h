/* pause.h - stops a recorder's samples for a while. Tasks, VMs and guests are still followed. */
#pragma once
#include "capture/record/recorder.h"

/*
 * @recorder has started, and has no tracepoints. A CPU that comes online samples at once, so during
 * a pause call this again after each round.
 */
void ks_recorder_set_paused(const struct ks_recorder *recorder, bool is_paused);
