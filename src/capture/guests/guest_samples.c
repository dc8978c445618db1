#include "capture/guests/guest_samples.h"

#include "capture/events/event_list.h"
#include "perfdata/format/record.h"

void ks_guest_samples_fini(struct ks_guest_samples *samples)
{
	free(samples->list.items);
	ks_buf_fini(&samples->chains);
	ks_buf_fini(&samples->spare);
}

bool ks_event_samples_guests(const struct ks_attr *attr)
{
	const struct perf_event_attr *perf = &attr->perf;

	return perf->type != PERF_TYPE_TRACEPOINT && !ks_attr_is_aux(perf) &&
	       !perf->exclude_guest &&
	       (perf->type != PERF_TYPE_SOFTWARE || perf->config == PERF_COUNT_SW_CPU_CLOCK ||
		perf->config == PERF_COUNT_SW_TASK_CLOCK);
}

bool ks_guest_samples_decode(const struct ks_guest_samples *samples, struct ks_span record,
			     struct ks_event *ev)
{
	const struct ks_attr *attr =
		ks_attrs_of_record(samples->attrs, true, record.data, record.len, false);

	return attr && !ks_event_decode(ev, record, attr, false, NULL);
}

void ks_guest_samples_find(struct ks_guest_samples *samples, const struct ks_buf *records)
{
	struct ks_event ev;

	samples->list.len = samples->chains.len = 0;
	for (size_t at = 0, size; at < records->len; at += size) {
		const uint8_t *record = records->items + at;

		size = ks_record_size(record, false);
		if (ks_load_u32(record, false) != PERF_RECORD_SAMPLE ||
		    !ks_guest_samples_decode(samples, (struct ks_span){ record, size }, &ev))
			continue;

		struct ks_guest_sample found = { ev.time_ns, ev.sample.ip, .vmm_pid = ev.pid };

		if (ev.attr == samples->exit_ip.attr)
			found.gva = ks_field_u64(&samples->exit_ip.field, ev.sample.raw);
		else if (ks_event_cpumode(&ev) >= PERF_RECORD_MISC_GUEST_KERNEL &&
			 ks_event_samples_guests(ev.attr))
			found.record = ev.record;
		else
			continue;
		KS_VEC_PUSH(&samples->list, found);
	}
}

void ks_guest_samples_set_stack(struct ks_guest_samples *samples, struct ks_guest_sample *sample,
				const struct ks_guest_stack *stack)
{
	struct ks_buf *out = &samples->chains;

	sample->chain_at = out->len;
	for (size_t i = 0; i < stack->count; i++) {
		if (!i || i == stack->kernel_count)
			ks_buf_u64(out, i < stack->kernel_count ? PERF_CONTEXT_KERNEL
								: PERF_CONTEXT_USER);
		ks_buf_u64(out, stack->ips[i]);
	}
	/* A context marker with no frame after it says that the stack is whole. */
	if (stack->reaches_outermost)
		ks_buf_u64(out, PERF_CONTEXT_USER);
	sample->chain_bytes = out->len - sample->chain_at;
}

KS_DEFINE_ORDER(compare_places, struct ks_guest_sample, record.data)

/* Copies the round into the spare buffer, with each new chain in its place, and swaps the two. */
void ks_guest_samples_rewrite(struct ks_guest_samples *samples, struct ks_buf *records)
{
	struct ks_buf out = samples->spare;
	const uint8_t *done = records->items;
	struct ks_event ev;

	if (!samples->chains.len)
		return;
	out.len = 0;
	KS_VEC_SORT(&samples->list, compare_places);
	KS_VEC_FOR_EACH(sample, &samples->list) {
		if (!sample->chain_bytes || !ks_guest_samples_decode(samples, sample->record, &ev))
			continue;

		const uint8_t *count = ev.sample.callchain.data - 8;
		size_t start = out.len + (size_t)(ev.record.data - done);

		ks_buf_put(&out, done, (size_t)(count - done));
		ks_buf_u64(&out, sample->chain_bytes / 8);
		ks_buf_put(&out, samples->chains.items + sample->chain_at, sample->chain_bytes);
		done = ev.sample.callchain.data + ev.sample.callchain.len;
		ks_store_u16(
			out.items + start + offsetof(struct perf_event_header, size),
			(uint16_t)(ev.record.len - ev.sample.callchain.len + sample->chain_bytes),
			false);
	}
	ks_buf_put(&out, done, (size_t)(records->items + records->len - done));
	samples->spare = *records;
	*records = out;
}
