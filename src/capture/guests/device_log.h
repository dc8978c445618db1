/* device_log.h - the annotator that records guests' devices, and their statistics. */
#pragma once
#include "capture/record/annotator.h"

/* These go before the annotator of guests. The first records only names and addresses. */
void ks_annotators_add_device_names(struct ks_annotators *annotators);
void ks_annotators_add_devices(struct ks_annotators *annotators);
