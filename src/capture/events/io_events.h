/* io_events.h - the events that show doorbells, the threads that they wake, and interrupts. */
#pragma once
#include "capture/events/event_list.h"

KS_MUST_CHECK int ks_event_list_add_io(struct ks_event_list *list, struct ks_error *err);
