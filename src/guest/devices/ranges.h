/* ranges.h - what lies at a controller's addresses, and above all which are its doorbells. */
#pragma once
#include "guest/devices/devices.h"

/* The base classes and subclasses of PCI that have their doorbells at fixed places. */
enum { KS_PCI_IDE = 0x0101, KS_PCI_AHCI = 0x0106, KS_PCI_NVME = 0x0108 };

/* Fills in the ranges of @controller, once its virtqueues and all disks are known. */
void ks_guest_ranges_find(struct ks_guest_devices *devices, struct ks_guest_device *controller);
