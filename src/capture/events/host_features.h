/* host_features.h - describes the running host in a recording's header. */
#pragma once
#include "capture/events/event_list.h"
#include "perfdata/format/header.h"

/*
 * Sets all that is known before the first sample.
 * The header has @events already, first and in order.
 */
void ks_host_features_set(struct ks_header *header, const struct ks_event_list *events,
			  char *const *argv);

/* Sets a feature to what @data holds, which we made ourselves, and empties @data. */
void ks_feature_set_own(struct ks_header *header, enum ks_feature feature, struct ks_buf *data);
