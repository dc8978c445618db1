/* host_features.h - describes the running host in a recording's header. */
#pragma once
#include "capture/events/event_list.h"
#include "perfdata/format/header.h"

/*
 * Sets the features known before the first sample. @header has @events already, first and in order.
 */
void ks_host_features_set(struct ks_header *header, const struct ks_event_list *events,
			  char *const *argv);

/* Sets a feature from @data, which we encoded and so cannot be malformed, and empties @data. */
void ks_feature_set_own(struct ks_header *header, enum ks_feature feature, struct ks_buf *data);

static inline void ks_feature_unset(struct ks_header *header, enum ks_feature feature)
{
	header->features[feature] = (struct ks_span){ 0 };
}
