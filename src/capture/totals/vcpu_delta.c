#include "capture/totals/vcpu_delta.h"

#include "kvm/vcpu/transitions.h"

static inline void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
				  uint64_t to_ns)
{
	struct ks_bpf_vcpu *vcpu = (struct ks_bpf_vcpu *)state;

	if (part == KS_PART_STEAL && vcpu->wait.starts_throttled)
		part = KS_PART_THROTTLED;
	if (part == KS_PART_BLOCKED && state->place == KS_PLACE_VMM &&
	    to_ns >= from_ns + KS_MIN_STOP_NS)
		vcpu->counts.stopped_ns += to_ns - from_ns;
	if (part == KS_BLOCKED_ON_MEMORY && from_ns < to_ns) {
		vcpu->counts.blocked_memory_ns += to_ns - from_ns;
		part = KS_PART_BLOCKED;
	}
	/* The kernel's entry is copied while it changes, so a span can seem to run backwards. */
	if (part < KS_PART_COUNT && from_ns < to_ns)
		vcpu->counts.part_ns[part] += to_ns - from_ns;
}

static uint64_t gain(uint64_t total, uint64_t reported)
{
	return total - KS_MIN(total, reported);
}

/*
 * Gives each part its gain since the last interval. The gains exceed the elapsed time if a span
 * that was still open has changed its part, as a wait does that turns out to have been throttled.
 * They are then scaled down to fit, and the rest is carried over to later intervals.
 */
static void divide_elapsed(uint64_t *part_ns, const uint64_t *total_ns, const uint64_t *reported_ns,
			   uint64_t elapsed_ns, uint32_t present_part)
{
	uint64_t gained_ns = 0;
	size_t largest = present_part;

	for (size_t part = 0; part < KS_PART_COUNT; part++)
		gained_ns += part_ns[part] = gain(total_ns[part], reported_ns[part]);
	for (size_t part = 0; part < KS_PART_COUNT && gained_ns > elapsed_ns; part++) {
		part_ns[part] =
			(uint64_t)((unsigned __int128)part_ns[part] * elapsed_ns / gained_ns);
		largest = part_ns[part] > part_ns[largest] ? part : largest;
	}
	part_ns[largest] += elapsed_ns - ks_wall_ns(part_ns);
}

/* Each latency is taken to lie in the middle of its bucket. */
static void take_latencies(uint32_t *reported, const uint32_t *totals, struct ks_histogram *out)
{
	for (uint32_t bucket = 0; bucket < KS_BPF_LATENCY_BUCKETS; bucket++) {
		uint32_t shift = KS_MAX(bucket >> KS_BPF_LATENCY_BITS, 1) - 1;
		uint64_t first = bucket - (shift << KS_BPF_LATENCY_BITS);
		uint64_t middle_ns = (2 * first + 1) << (shift + KS_BPF_LATENCY_UNIT_BITS - 1);
		uint64_t count = totals[bucket] - reported[bucket];
		struct ks_histogram alike = {
			.count = count,
			.sum = count * middle_ns,
			.min = middle_ns,
			.max = middle_ns,
			.first = ks_histogram_bucket(middle_ns),
			.len = 1,
			.buckets = &count,
		};

		if (count)
			ks_histogram_merge(out, &alike);
		reported[bucket] = totals[bucket];
	}
}

void ks_vcpu_delta(struct ks_vcpu_baseline *baseline, const struct ks_bpf_vcpu *totals,
		   uint64_t now_ns, struct ks_vcpu_account *account)
{
	struct ks_bpf_vcpu vcpu = *totals;
	struct ks_vcpu_counts *reported = &baseline->counts, *counts = &account->counts;
	const struct ks_device_vote *busiest = &vcpu.counts.busiest;
	uint64_t end_ns = vcpu.ended ? vcpu.state.since_ns : now_ns;

	ks_vcpu_settle(&vcpu.state, end_ns);
	divide_elapsed(counts->part_ns, vcpu.counts.part_ns, reported->part_ns,
		       gain(end_ns, vcpu.first_ns + ks_wall_ns(reported->part_ns)),
		       ks_vcpu_part_now(&vcpu.state));
	counts->blocked_memory_ns =
		KS_MIN(counts->part_ns[KS_PART_BLOCKED],
		       gain(vcpu.counts.blocked_memory_ns, reported->blocked_memory_ns));
	counts->stopped_ns = KS_MIN(counts->part_ns[KS_PART_BLOCKED],
				    gain(vcpu.counts.stopped_ns, reported->stopped_ns));
	counts->idle_io_ns = KS_MIN(counts->part_ns[KS_PART_IDLE],
				    gain(vcpu.counts.idle_io_ns, reported->idle_io_ns));
	for (size_t source = 0; source < KS_WAKE_SOURCE_SLOTS; source++)
		counts->woken_by[source] =
			gain(vcpu.counts.woken_by[source], reported->woken_by[source]);
	counts->exits = gain(vcpu.counts.exits, reported->exits);
	counts->halts = gain(vcpu.counts.halts, reported->halts);
	counts->saved_wakeups = gain(vcpu.counts.saved_wakeups, reported->saved_wakeups);
	counts->useful_poll_ns = gain(vcpu.counts.useful_poll_ns, reported->useful_poll_ns);
	ks_device_vote_add(&counts->busiest, busiest->device,
			   gain(busiest->exits, reported->busiest.device == busiest->device
							? reported->busiest.exits
							: 0));
	ks_vcpu_counts_add(reported, counts);
	reported->busiest = *busiest;
	take_latencies(baseline->latencies, vcpu.latencies, &account->wakeup_ns);
}

void ks_thread_delta(struct ks_thread_baseline *baseline, const struct ks_bpf_thread *totals,
		     uint64_t now_ns, struct ks_vcpu_account *account)
{
	struct ks_bpf_thread thread = *totals;
	uint64_t end_ns = thread.ended ? thread.since_ns : now_ns,
		 *part_ns = account->counts.part_ns;
	uint32_t present = thread.part == KS_PART_STEAL && thread.wait.starts_throttled
				   ? KS_PART_THROTTLED
				   : KS_MIN(thread.part, KS_PART_UNKNOWN);

	thread.part_ns[present] += gain(end_ns, thread.since_ns);
	divide_elapsed(part_ns, thread.part_ns, baseline->part_ns,
		       gain(end_ns, thread.first_ns + ks_wall_ns(baseline->part_ns)), present);
	for (size_t part = 0; part < KS_PART_COUNT; part++)
		baseline->part_ns[part] += part_ns[part];
	account->thread = (struct ks_thread_counts){
		gain(thread.counts.wakeups, baseline->counts.wakeups),
		gain(thread.counts.kicks, baseline->counts.kicks),
		gain(thread.counts.interrupts, baseline->counts.interrupts),
	};
	baseline->counts = thread.counts;
}
