/* sink.h - the operations of a sink: the place where one recording of a stream is stored. */
#pragma once
#include "perfdata/format/header.h"

/* The stream calls open() once, write_round() for each round, and finish() unless it fails. */
struct ks_sink {
	void *context;

	/* @header outlives the sink. Its features are complete only when finish() is called. */
	int (*open)(void *context, struct ks_header *header, struct ks_error *err);

	/*
	 * @tail holds the names that are new, and ends with FINISHED_ROUND. The first round is the
	 * preamble: it describes the events and the host, and every later round depends on it.
	 * A later round may come in two calls, of which the first has an empty @tail.
	 */
	int (*write_round)(void *context, struct ks_span records, struct ks_span tail,
			   struct ks_error *err);

	int (*finish)(void *context, struct ks_error *err);
	uint64_t (*size)(const void *context); /* the bytes stored so far */
	void (*free)(void *context);

	/*
	 * Stores an AUXTRACE record between two rounds. It is the first of @parts, and its payload
	 * is the rest. This is NULL in a sink that cannot hold a trace.
	 */
	int (*write_trace)(void *context, const struct ks_span *parts, size_t count,
			   struct ks_error *err);
};

/* A chunk carries the id of some event, or perf would refuse it. */
static inline uint64_t ks_sink_chunk_id(const struct ks_header *header)
{
	return header->attrs.list.items[0]->ids.items[0];
}
