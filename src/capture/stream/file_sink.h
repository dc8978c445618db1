/* file_sink.h - the sink that writes a perf.data to a file or a pipe. */
#pragma once
#include "capture/stream/sink.h"

/* @fd and @name, which is for messages, are borrowed. Level 0 means no compression. */
struct ks_sink ks_file_sink(int fd, const char *name, bool as_pipe, int compression_level);
