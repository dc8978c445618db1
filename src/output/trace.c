#include "output/trace.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/text.h"
#include "output/json.h"

/* Culprits come and go, so the cache of quoted strings is emptied when it reaches this size. */
#define MAX_TEXTS 65536

void ks_trace_fini(struct ks_trace *trace)
{
	KS_VEC_FOR_EACH(text, &trace->quoted)
		free(*text);
	free(KS_TAKE(trace->quoted.items));
	trace->quoted.len = trace->quoted.cap = 0;
	ks_interner_fini(&trace->texts);
}

static void put_string(struct ks_trace *trace, const char *before, const char *text)
{
	if (trace->quoted.len == MAX_TEXTS)
		ks_trace_fini(trace);

	uint32_t number = ks_intern(&trace->texts, text, strlen(text));

	if (number == trace->quoted.len) {
		KS_SCOPED(ks_buf) safe = { 0 };
		json_auto_t *string = json_string_nocheck(ks_text_printable(&safe, text));

		KS_VEC_PUSH(&trace->quoted, json_dumps(string, JSON_ENCODE_ANY));
	}
	fputs_unlocked(before, trace->out);
	fputs_unlocked(trace->quoted.items[number] ?: "null", trace->out);
}

static void begin_document(struct ks_trace *trace)
{
	fprintf(trace->out, "{\"displayTimeUnit\":\"ns\",\"schema\":%d,\"traceEvents\":[\n",
		KS_JSON_SCHEMA);
	trace->begun = true;
}

static void begin_event(struct ks_trace *trace, char phase, int32_t pid, int32_t tid,
			const char *name)
{
	if (trace->begun)
		fputs_unlocked(",\n", trace->out);
	else
		begin_document(trace);
	fprintf(trace->out, "{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d", phase, pid, tid);
	put_string(trace, ",\"name\":", name);
}

static void put_slice(void *context, const struct ks_slice *slice)
{
	struct ks_trace *trace = context;
	uint64_t duration_ns = slice->end_ns - slice->start_ns;

	begin_event(trace, 'X', slice->vm_pid, slice->tid, slice->name);
	put_string(trace, ",\"cat\":", slice->category);
	fprintf(trace->out, ",\"ts\":%" PRIu64 ".%03" PRIu64 ",\"dur\":%" PRIu64 ".%03" PRIu64,
		slice->start_ns / KS_NS_PER_US, slice->start_ns % KS_NS_PER_US,
		duration_ns / KS_NS_PER_US, duration_ns % KS_NS_PER_US);
	if (slice->culprit)
		put_string(trace, ",\"args\":{\"culprit\":", slice->culprit);
	fputs_unlocked(slice->culprit ? "}}" : "}", trace->out);
}

static void put_name(struct ks_trace *trace, const struct ks_track *track, const char *of_what,
		     const char *name)
{
	begin_event(trace, 'M', track->vm_pid, track->tid, of_what);
	put_string(trace, ",\"args\":{\"name\":", name);
	fputs_unlocked("}}", trace->out);
}

static void put_track(void *trace, const struct ks_track *track)
{
	KS_AUTO_FREE char *name =
		track->vcpu < 0 ? ks_strdup("vCPU") : ks_format("vCPU %d", track->vcpu);

	put_name(trace, track, "process_name", track->vm);
	put_name(trace, track, "thread_name", name);
}

struct ks_track_sink ks_trace_sink(struct ks_trace *trace)
{
	return (struct ks_track_sink){ put_slice, put_track, trace };
}

void ks_trace_end(struct ks_trace *trace)
{
	if (!trace->begun)
		begin_document(trace);
	fputs("\n]}\n", trace->out);
}
