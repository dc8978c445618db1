/* io_meter.h - what the running guests' disks and network interfaces do. */
#pragma once
#include "live/meter.h"

/* Its options are a struct ks_symbol_options, of which only those about guest memory count. */
extern const struct ks_meter_ops ks_io_meter;
