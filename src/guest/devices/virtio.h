/* virtio.h - the queues of a guest's virtio devices. */
#pragma once
#include "guest/devices/devices.h"

/* Fills in the virtqueues of a controller that has a virtio device. */
void ks_virtio_read_queues(struct ks_guest_devices *devices, struct ks_guest_device *controller);

/* Fills in where an interface of virtio_net counts its traffic, if that can be told. */
void ks_virtio_find_traffic(struct ks_guest_devices *devices, struct ks_guest_device *interface);
