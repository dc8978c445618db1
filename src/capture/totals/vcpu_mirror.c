#include "capture/totals/vcpu_mirror.h"

#include "kvm/vcpu/vcpu_steps.h"

static inline void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
				  uint64_t to_ns)
{
	struct ks_bpf_vcpu *vcpu = (struct ks_bpf_vcpu *)state;

	if (part == KS_PART_STEAL && vcpu->starts_throttled)
		part = KS_PART_THROTTLED;
	/* The kernel's entry is copied while it changes, so a span can seem to run backwards. */
	if (part < KS_PART_COUNT && from_ns < to_ns)
		vcpu->counts.part_ns[part] += to_ns - from_ns;
}

static uint64_t gain(uint64_t total, uint64_t given)
{
	return total - KS_MIN(total, given);
}

/* Each part gets what it is owed. Where that is too much, the rest stays owed until next time. */
static void share_out(uint64_t *part_ns, const uint64_t *total_ns, const uint64_t *given_ns,
		      uint64_t elapsed_ns, uint32_t present_part)
{
	uint64_t owed_ns = 0;
	size_t largest = present_part;

	for (size_t part = 0; part < KS_PART_COUNT; part++)
		owed_ns += part_ns[part] = gain(total_ns[part], given_ns[part]);
	for (size_t part = 0; part < KS_PART_COUNT && owed_ns > elapsed_ns; part++) {
		part_ns[part] = (uint64_t)((unsigned __int128)part_ns[part] * elapsed_ns / owed_ns);
		largest = part_ns[part] > part_ns[largest] ? part : largest;
	}
	part_ns[largest] += elapsed_ns - ks_wall_ns(part_ns);
}

/* Each bucket stands for its middle. */
static void take_latencies(uint32_t *given, const uint32_t *totals, struct ks_histogram *out)
{
	for (uint32_t bucket = 0; bucket < KS_BPF_LATENCY_BUCKETS; bucket++) {
		uint32_t shift = KS_MAX(bucket >> KS_BPF_LATENCY_BITS, 1) - 1;
		uint64_t first = bucket - (shift << KS_BPF_LATENCY_BITS);
		uint64_t middle_ns = (2 * first + 1) << (shift + KS_BPF_LATENCY_UNIT_BITS - 1);
		uint64_t count = totals[bucket] - given[bucket];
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
		given[bucket] = totals[bucket];
	}
}

void ks_vcpu_mirror_take(struct ks_vcpu_mirror *mirror, const struct ks_bpf_vcpu *totals,
			 uint64_t now_ns, struct ks_vcpu_account *account)
{
	struct ks_bpf_vcpu vcpu = *totals;
	struct ks_vcpu_counts *given = &mirror->counts, *counts = &account->counts;
	const struct ks_device_vote *busiest = &vcpu.counts.busiest;
	uint64_t end_ns = vcpu.ended ? vcpu.state.since_ns : now_ns;

	ks_vcpu_settle(&vcpu.state, end_ns);
	share_out(counts->part_ns, vcpu.counts.part_ns, given->part_ns,
		  gain(end_ns, vcpu.born_ns + ks_wall_ns(given->part_ns)),
		  ks_vcpu_part_now(&vcpu.state));
	counts->exits = gain(vcpu.counts.exits, given->exits);
	counts->halts = gain(vcpu.counts.halts, given->halts);
	counts->saved_wakeups = gain(vcpu.counts.saved_wakeups, given->saved_wakeups);
	counts->useful_poll_ns = gain(vcpu.counts.useful_poll_ns, given->useful_poll_ns);
	ks_device_vote_add(&counts->busiest, busiest->device,
			   gain(busiest->exits, given->busiest.device == busiest->device
							? given->busiest.exits
							: 0));
	ks_vcpu_counts_add(given, counts);
	given->busiest = *busiest;
	take_latencies(mirror->latencies, vcpu.latencies, &account->wakeup_ns);
}
