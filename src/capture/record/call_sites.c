#include "capture/record/call_sites.h"

#include "capture/record/recorder.h"

struct keeper {
	struct ks_stream *stream;
	KS_VEC(struct ks_field) call_sites; /* by the event's index; absent unless it allocates */
};

static void see(void *context, const struct ks_event *ev)
{
	struct keeper *keeper = context;

	if (ev->type != PERF_RECORD_SAMPLE || ev->attr->index >= keeper->call_sites.len)
		return;

	struct ks_machines *machines = ks_stream_session(keeper->stream)->machines;
	struct ks_origin origin = { .machine = machines->host };
	uint64_t site = ks_field_u64(&keeper->call_sites.items[ev->attr->index], ev->sample.raw);

	if (site)
		ks_symbol_keeper_add(
			ks_stream_symbol_keeper(keeper->stream),
			ks_origin_locate(machines, &origin, KS_MODE_HOST_KERNEL, site).place,
			ev->time_ns);
}

static int start(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	struct keeper *keeper = context;

	keeper->stream = ks_recorder_stream(recorder);
	KS_VEC_FOR_EACH(attr, &ks_stream_session(keeper->stream)->header->attrs.list) {
		const struct ks_tracepoint *format = (*attr)->tracepoint;
		bool allocates = ks_tracepoint_field(format, "bytes_req").size;

		KS_VEC_PUSH(&keeper->call_sites,
			    ks_tracepoint_field(allocates ? format : NULL, "call_site"));
	}
	if (ks_stream_symbol_keeper(keeper->stream))
		ks_stream_observe(keeper->stream, (struct ks_observer){ see, .context = keeper });
	return 0;
}

static void free_keeper(void *context)
{
	struct keeper *keeper = context;

	free(keeper->call_sites.items);
	free(keeper);
}

struct ks_companion ks_call_site_keeper(void)
{
	return (struct ks_companion){ KS_NEW(struct keeper), .start = start, .free = free_keeper };
}
