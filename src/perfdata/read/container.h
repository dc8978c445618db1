/* container.h - the parts of a perf.data file around its records. Private to read/. */
#pragma once
#include "perfdata/format/header.h"
#include "perfdata/read/source.h"

struct ks_container {
	bool is_pipe;		/* the header's content comes as records */
	uint64_t data_end;	/* as the header gives it; KS_SOURCE_UNBOUNDED if it does not */
	struct ks_error damage; /* code 0 if all is well */
	/* A temporary copy of a packed or piped file, or -1. The caller closes it. */
	int spool_fd;
};

/* Fills @header, and narrows @source to the records. Fails only if no record can be read. */
KS_MUST_CHECK int ks_container_read(struct ks_container *container, struct ks_source *source,
				    struct ks_header *header, struct ks_error *err);
