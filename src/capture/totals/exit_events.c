#include "capture/totals/exit_events.h"

#include "base/clock.h"
#include "kvm/exits/pairing.h"

/* One batch lists at most this many slow exits, and only counts the others. */
#define MAX_SLOW_EXITS 4096

struct ks_exit_events {
	const struct ks_exit_request *request;
	struct ks_recorder *recorder; /* borrowed */
	struct ks_pairing *pairing;

	struct ks_exit_batch batch;
	struct ks_interner row_index;
	uint64_t now_ns;
	uint64_t lost_in_records; /* the sum of the LOST records */
	uint64_t lost_in_batches; /* the sum of what batches have reported */
};

void ks_exit_events_free(struct ks_exit_events *events)
{
	if (!events)
		return;
	ks_pairing_free(events->pairing);
	ks_exit_batch_fini(&events->batch);
	ks_interner_fini(&events->row_index);
	free(events);
}

static struct ks_exit_thread thread_of(const struct ks_interval *interval)
{
	return (struct ks_exit_thread){ interval->pid, interval->tid, interval->vcpu,
					interval->first_ns };
}

static struct ks_exit_row *row_of(struct ks_exit_events *events, const struct ks_interval *interval,
				  uint64_t key)
{
	struct ks_exit_thread thread = thread_of(interval);
	const struct ks_exit_details *details = &interval->details;
	struct ks_access access = details->access.space ? details->access : (struct ks_access){ 0 };
	const uint64_t identity[] = { thread.first_ns,
				      ks_key_of_pair((uint32_t)thread.tid, access.space), key,
				      details->ip, access.key };
	uint32_t index = ks_intern(&events->row_index, identity, sizeof(identity));

	if (index >= events->batch.rows.len)
		KS_VEC_PUSH(&events->batch.rows,
			    (struct ks_exit_row){ thread, key, details->ip, .access = access });
	return &events->batch.rows.items[index];
}

static struct ks_thread_exit exit_of(const struct ks_exit_events *events,
				     const struct ks_interval *interval, uint64_t end_ns)
{
	unsigned int bits = events->request->range_bits;

	return (struct ks_thread_exit){ thread_of(interval),
					bits ? ks_range_key(interval->key, bits) : interval->key,
					interval->start_ns, end_ns - interval->start_ns,
					interval->details.to_vmm };
}

static void count(void *context, const struct ks_interval *interval)
{
	struct ks_exit_events *events = context;
	const struct ks_exit_request *request = events->request;
	struct ks_thread_exit exit = exit_of(events, interval, interval->end_ns);
	struct ks_exit_row *row = row_of(events, interval, exit.key);

	ks_histogram_add(&row->durations, exit.time_ns);
	row->vmm_count += exit.to_vmm;
	row->vmm_ns += exit.to_vmm ? exit.time_ns : 0;
	if (!request->slow_ns || exit.time_ns <= request->slow_ns ||
	    ks_kvm_is_halt(request->kind, exit.key))
		return;
	if (events->batch.slow.len < MAX_SLOW_EXITS)
		KS_VEC_PUSH(&events->batch.slow, exit);
	else
		events->batch.unlisted_slow++;
}

static void note_if_open_for_long(void *context, const struct ks_interval *interval)
{
	struct ks_exit_events *events = context;

	if (interval->start_ns + KS_OPEN_EXIT_NS <= events->now_ns)
		KS_VEC_PUSH(&events->batch.open, exit_of(events, interval, events->now_ns));
}

static void on_event(void *context, const struct ks_event *ev)
{
	struct ks_exit_events *events = context;

	events->batch.delivered_events += ev->type == PERF_RECORD_SAMPLE;
	if (KS_UNLIKELY(ev->type == PERF_RECORD_LOST))
		events->lost_in_records += ev->lost;
	ks_pairing_add(events->pairing, ev);
}

int ks_event_list_add_exits(struct ks_event_list *list, const void *context, struct ks_error *err)
{
	const struct ks_exit_request *request = context;
	struct ks_exit_rules rules = ks_exit_request_rules(request);

	for (const struct ks_exit_rule *item = rules.list; item < rules.list + rules.count; item++)
		KS_TRY(ks_event_list_add_tracepoint(list, item->rule.system, item->rule.event,
						    item->rule.optional || item->space, err));
	if (request->by_ip)
		KS_TRY(ks_event_list_add_tracepoint(list, "kvm", "kvm_nested_vmexit", true, err));
	return ks_event_list_add_tracepoint(list, "kvm", "kvm_userspace_exit", true, err);
}

int ks_exit_events_open(const struct ks_exit_request *request, struct ks_recorder *recorder,
			struct ks_exit_events **out, struct ks_error *err)
{
	KS_AUTO(ks_exit_events) events = KS_NEW(struct ks_exit_events);
	struct ks_session *session = ks_stream_session(ks_recorder_stream(recorder));

	*events = (struct ks_exit_events){ request, .recorder = recorder };
	KS_TRY(ks_pairing_new(session->header, request->kind, count, events, &events->pairing,
			      err));
	ks_pairing_follow(events->pairing,
			  KS_EXIT_DETAIL_VMM | (request->by_ip ? KS_EXIT_DETAIL_IP : 0u) |
				  (request->by_access ? KS_EXIT_DETAIL_ACCESS : 0u));
	ks_session_observe(session, (struct ks_observer){ on_event, .context = events });
	KS_TRY(ks_recorder_start(events->recorder, err));
	*out = KS_TAKE(events);
	return 0;
}

/* A ring tells of a loss only with its next record. From Linux 6.0 on, each event knows at once. */
static uint64_t lost_so_far(const struct ks_exit_events *events)
{
	const struct ks_counters *counters = ks_recorder_counters(events->recorder);
	uint64_t lost = 0;

	if (!(counters->tracker->perf.read_format & PERF_FORMAT_LOST))
		return events->lost_in_records;
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (counter->attr != counters->tracker)
			lost += ks_counter_read(counter).lost;
	return KS_MAX(lost, events->lost_in_batches);
}

int ks_exit_events_take(struct ks_exit_events *events, bool last, struct ks_exit_batch *out,
			struct ks_error *err)
{
	events->now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	if (last) {
		KS_TRY(ks_recorder_finish(events->recorder, err));
	} else {
		/* It takes a second round to know that the first one's events are in order. */
		KS_TRY(ks_recorder_collect(events->recorder, err));
		KS_TRY(ks_recorder_collect(events->recorder, err));
	}

	uint64_t lost = lost_so_far(events);

	/* No LOST record has told of this loss yet, but no exit may be paired across it. */
	if (lost > KS_MAX(events->lost_in_records, events->lost_in_batches))
		ks_pairing_add(events->pairing,
			       &(struct ks_event){ .type = PERF_RECORD_LOST, .cpu = -1 });
	events->batch.lost_events = lost - events->lost_in_batches;
	events->lost_in_batches = lost;
	ks_pairing_finish(events->pairing);
	ks_pairing_list_open(events->pairing, note_if_open_for_long, events);

	*out = events->batch;
	events->batch = (struct ks_exit_batch){ 0 };
	ks_interner_fini(&events->row_index);
	events->row_index = (struct ks_interner){ 0 };
	return 0;
}
