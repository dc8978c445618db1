/*
 * memory_log.h - the annotator that records why VMs fault, and what is done to their memory. It
 * reads counters that the host keeps anyway, and so adds nothing to the cost of a fault.
 */
#pragma once
#include "capture/record/annotator.h"

void ks_annotators_add_memory(struct ks_annotators *annotators);
