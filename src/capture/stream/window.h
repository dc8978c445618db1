/*
 * window.h - a sink that holds the latest part of a stream in memory, for the flight recorder.
 *
 * The window is a list of segments. Each begins with a preamble that describes the host anew, and
 * all names are written again from there on. So the oldest segment can be dropped at any time, and
 * what remains is still a whole recording.
 */
#pragma once
#include "base/buf.h"
#include "capture/stream/sink.h"

struct ks_window;

/* The sink owns the window, which lives until the sink is freed. */
struct ks_sink ks_window_sink(struct ks_window **out);

/*
 * Makes the next round the preamble of a new segment. @build_ids are the entries of the BUILD_ID
 * feature for the segment that ends, and @now_ns is the time in any clock that the caller keeps to.
 */
void ks_window_cut(struct ks_window *window, const struct ks_buf *build_ids, uint64_t now_ns);

/* The bytes that the latest segment has gained since its preamble. */
uint64_t ks_window_segment_bytes(const struct ks_window *window);

/*
 * Drops the segments that ended before @since_ns, and then the oldest ones until at most @max_bytes
 * are held. The limit spares the latest two, since the last may be empty as yet and one late round
 * can fill the other. Returns whether the limit has cost one.
 */
bool ks_window_trim(struct ks_window *window, uint64_t since_ns, uint64_t max_bytes);

/* The number of rounds that the window has taken so far. */
uint64_t ks_window_rounds(const struct ks_window *window);

/* Returns the time of the first sample that the window holds, or 0. */
uint64_t ks_window_first_sample_ns(const struct ks_window *window);

/*
 * Writes the window to @sink as one recording, which begins with the records in @lead and ends with
 * the first @rounds rounds. Of later rounds it takes the names, since those trail their samples.
 * @build_ids are the latest segment's.
 */
KS_MUST_CHECK int ks_window_write(const struct ks_window *window, const struct ks_buf *lead,
				  uint64_t rounds, const struct ks_buf *build_ids,
				  const struct ks_sink *sink, struct ks_error *err);
