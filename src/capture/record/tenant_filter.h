/*
 * tenant_filter.h - keeps other tenants out of a recording of some VMs. Where events are opened on
 * all tasks, the kernel also reports the others: their names, their files and their cgroups.
 */
#pragma once
#include "base/buf.h"
#include "perfdata/format/attr.h"

struct ks_tenant_filter {
	const struct ks_attrs *attrs;
	bool keeps_all_tasks; /* any task may preempt a vCPU, so its name and switches are kept */
	bool (*is_chosen)(const void *context, int32_t pid);
	const void *context;
};

/* Drops the records about processes that are not chosen. Samples and chunks all stay. */
void ks_tenant_filter_apply(struct ks_tenant_filter *filter, struct ks_buf *records);
