#include "capture/record/tenant_filter.h"

#include "perfdata/format/encode.h"

static bool is_about_chosen(const struct ks_tenant_filter *filter, const uint8_t *pid_field)
{
	int32_t pid = (int32_t)ks_load_u32(pid_field, false);

	/* The host's kernel, its idle task and the default guest belong to no tenant. */
	return pid <= 0 || filter->is_chosen(filter->context, pid);
}

static bool is_caused_by_chosen(const struct ks_tenant_filter *filter, struct ks_span record)
{
	const struct ks_attr *attr =
		ks_attrs_of_record(filter->attrs, false, record.data, record.len, false);

	return !attr || is_about_chosen(filter, record.data + record.len - attr->trailer.tid);
}

static bool passes(void *context, struct ks_span record)
{
	const struct ks_tenant_filter *filter = context;
	const uint8_t *body = record.data + sizeof(struct perf_event_header);

	switch (ks_load_u32(record.data, false)) {
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return filter->keeps_all_tasks || is_about_chosen(filter, body);
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
	case PERF_RECORD_NAMESPACES:
		return is_about_chosen(filter, body);
	case PERF_RECORD_SWITCH_CPU_WIDE:
		return filter->keeps_all_tasks || is_caused_by_chosen(filter, record);
	case PERF_RECORD_CGROUP:
		return is_caused_by_chosen(filter, record);
	default:
		return true;
	}
}

void ks_tenant_filter_apply(struct ks_tenant_filter *filter, struct ks_buf *records)
{
	ks_filter_records(records, passes, filter);
}
