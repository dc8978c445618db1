/*
 * sieve.h - keeps other tenants out of a recording of some VMs. Where events are opened on all
 * tasks, the kernel also tells of the others: their names, their files and their cgroups.
 */
#pragma once
#include "base/buf.h"
#include "perfdata/format/attr.h"

struct ks_sieve {
	const struct ks_attrs *attrs;
	bool names_culprits; /* any task may be one, so all their names, births and ends stay */
	bool (*is_chosen)(const void *context, int32_t pid);
	const void *context;
};

/* Drops the records about processes that are not chosen. Samples and chunks all stay. */
void ks_sieve_sift(struct ks_sieve *sieve, struct ks_buf *records);
