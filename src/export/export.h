/* export.h - turns a recording into a file for other tools. A format is one row in export.c. */
#pragma once
#include <stdio.h>

#include "machine/model/filter.h"
#include "machine/session.h"
#include "result/stacks.h"

/* One export. All that it points to is borrowed. */
struct ks_export {
	struct ks_session *session;
	const struct ks_filter *filter;
	const struct ks_attr
		*event;	  /* whose stacks are taken; NULL if there are only tracepoints */
	bool host, guest; /* whose samples are taken */
	bool host_if_no_guest;
	unsigned int off_cpu; /* a set of enum ks_wait_kind, to be taken in place of @event */
	FILE *out;
	bool is_empty; /* set by the format, if what it wrote shows no sample and no exit */
};

struct ks_export_format {
	const char *name, *suffixes[2];
	/* A format either renders stacks, or reads the session itself. */
	void (*render)(FILE *out, const struct ks_stacks *stacks);
	int (*write)(struct ks_export *job, struct ks_error *err);
	bool is_binary, has_no_samples;
};

/* Finds the format called @name or, if that is NULL, the one that suits @path. NULL if none does.
 */
const struct ks_export_format *ks_export_format_find(const char *name, const char *path);

/* Sets @job's event to the one called @name or, if that is NULL, to the first that samples. */
KS_MUST_CHECK int ks_export_choose_event(struct ks_export *job, const char *name,
					 struct ks_error *err);

/* Reads the whole session and writes it out. The caller checks the stream for errors. */
KS_MUST_CHECK int ks_export_write(struct ks_export *job, const struct ks_export_format *format,
				  struct ks_error *err);
