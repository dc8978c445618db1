/* container.h - the parts of a perf.data file around its records. Private to perfdata/. */
#pragma once
#include "perfdata/format/header.h"
#include "perfdata/read/source.h"

struct ks_container {
	bool is_pipe;		/* the header's content comes as records */
	uint64_t data_end;	/* as the header gives it; KS_SOURCE_UNBOUNDED if it does not */
	struct ks_error damage; /* code 0 if all is well */
	int spool_fd; /* a copy of a file that came through a pipe, or -1; the caller closes it */
};

/* Fills @header, and narrows @source to the records. Fails only if none can be read. */
KS_MUST_CHECK int ks_container_read(struct ks_container *container, struct ks_source *source,
				    struct ks_header *header, struct ks_error *err);
