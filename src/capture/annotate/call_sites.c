#include "capture/annotate/call_sites.h"

#include "capture/record/recorder.h"

struct call_sites {
	struct ks_stream *stream;
	KS_VEC(struct ks_field) fields; /* by event index; size 0 unless the event allocates */
};

static void name_call_site(void *context, const struct ks_event *ev)
{
	struct call_sites *self = context;

	if (ev->type != PERF_RECORD_SAMPLE || ev->attr->index >= self->fields.len)
		return;

	struct ks_machines *machines = ks_stream_session(self->stream)->machines;
	struct ks_origin origin = { .machine = machines->host };
	uint64_t site = ks_field_u64(&self->fields.items[ev->attr->index], ev->sample.raw);

	if (site)
		ks_symbol_log_add(
			ks_stream_symbol_log(self->stream),
			ks_origin_locate(machines, &origin, KS_MODE_HOST_KERNEL, site).place,
			ev->time_ns);
}

static int start(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	struct call_sites *self = context;

	self->stream = ks_recorder_stream(recorder);
	KS_VEC_FOR_EACH(attr, &ks_stream_session(self->stream)->header->attrs.list) {
		const struct ks_tracepoint *format = (*attr)->tracepoint;
		bool allocates = ks_tracepoint_field(format, "bytes_req").size;

		KS_VEC_PUSH(&self->fields,
			    ks_tracepoint_field(allocates ? format : NULL, "call_site"));
	}
	if (ks_stream_symbol_log(self->stream))
		ks_session_observe(ks_stream_session(self->stream),
				   (struct ks_observer){ name_call_site, .context = self });
	return 0;
}

static void free_call_sites(void *context)
{
	struct call_sites *self = context;

	free(self->fields.items);
	free(self);
}

struct ks_annotator ks_call_site_annotator(void)
{
	return (struct ks_annotator){ KS_NEW(struct call_sites), .start = start,
				      .free = free_call_sites };
}
