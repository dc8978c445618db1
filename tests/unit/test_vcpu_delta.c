/* How the BPF program's running totals for a vCPU become intervals. */
#include "helpers.h"

#include "capture/totals/vcpu_delta.h"

#define START_NS 1000

struct vcpu {
	struct ks_bpf_vcpu totals;
	struct ks_vcpu_baseline baseline;
	struct ks_budget budget;
};

static void vcpu_fini(struct vcpu *vcpu)
{
	ks_budget_fini(&vcpu->budget);
}

static struct vcpu waiting_vcpu(void)
{
	return (struct vcpu){ .totals = { .state = { START_NS, .sched = KS_SCHED_WAITING },
					  .first_ns = START_NS } };
}

/* As the BPF program would, charges the open span to @part, and lets the guest run from then on. */
static void close_span(struct vcpu *vcpu, enum ks_part part, uint64_t at_ns)
{
	struct ks_vcpu_state *state = &vcpu->totals.state;

	vcpu->totals.counts.part_ns[part] += START_NS + at_ns - state->since_ns;
	*state = (struct ks_vcpu_state){ START_NS + at_ns, .sched = KS_SCHED_RUNNING,
					 .place = KS_PLACE_GUEST };
}

static const uint64_t *interval_until(struct vcpu *vcpu, uint64_t at_ns)
{
	struct ks_vcpu_account *account = ks_budget_account(&vcpu->budget, at_ns);

	ks_vcpu_delta(&vcpu->baseline, &vcpu->totals, START_NS + at_ns, account);
	return account->counts.part_ns;
}

#define assert_parts(part_ns, ...)                                                                 \
	assert_memory_equal(part_ns, ((uint64_t[KS_PART_COUNT]){ __VA_ARGS__ }),                   \
			    KS_PART_COUNT * sizeof(uint64_t))

TEST(an_open_span_is_reported_once)
{
	KS_SCOPED(vcpu) vcpu = waiting_vcpu();

	assert_parts(interval_until(&vcpu, 100), [KS_PART_STEAL] = 100);
	close_span(&vcpu, KS_PART_STEAL, 130);
	assert_parts(interval_until(&vcpu, 200), [KS_PART_STEAL] = 30, [KS_PART_GUEST] = 70);
}

TEST(gains_are_scaled_to_the_interval_and_the_rest_is_carried_over)
{
	KS_SCOPED(vcpu) vcpu = waiting_vcpu();

	assert_parts(interval_until(&vcpu, 100), [KS_PART_STEAL] = 100);
	close_span(&vcpu, KS_PART_THROTTLED, 120);
	/* The gains are 120 and 80. */
	assert_parts(interval_until(&vcpu, 200), [KS_PART_THROTTLED] = 60, [KS_PART_GUEST] = 40);
	/* With what was carried over, they are 60 and 140. */
	assert_parts(interval_until(&vcpu, 300), [KS_PART_THROTTLED] = 30, [KS_PART_GUEST] = 70);
}

TEST(an_ended_thread_gets_no_more_time)
{
	KS_SCOPED(vcpu) vcpu = waiting_vcpu();

	close_span(&vcpu, KS_PART_STEAL, 40);
	vcpu.totals.ended = true;
	assert_parts(interval_until(&vcpu, 100), [KS_PART_STEAL] = 40);
}

TEST(a_long_sleep_in_the_vmm_is_a_stop)
{
	KS_SCOPED(vcpu) vcpu = waiting_vcpu();

	ks_vcpu_assume_asleep(&vcpu.totals.state, false);
	interval_until(&vcpu, KS_MIN_STOP_NS / 2);
	assert_int_equal(vcpu.baseline.counts.stopped_ns, 0);
	interval_until(&vcpu, 4 * KS_MIN_STOP_NS);
	assert_int_equal(vcpu.baseline.counts.stopped_ns, 7 * KS_MIN_STOP_NS / 2);
}

TEST(the_parts_sum_to_the_interval_despite_rounding)
{
	KS_SCOPED(vcpu) vcpu = waiting_vcpu();
	uint64_t seed = 1, now_ns = 0;

	for (int i = 0; i < 1000; i++) {
		uint64_t length_ns = 1 + test_random(&seed, 60 * KS_NS_PER_S);

		close_span(&vcpu, (enum ks_part)test_random(&seed, KS_PART_COUNT),
			   now_ns + test_random(&seed, length_ns));
		now_ns += length_ns;

		const uint64_t *part_ns = interval_until(&vcpu, now_ns);

		assert_int_equal(ks_wall_ns(part_ns), length_ns);
		for (size_t part = 0; part < KS_PART_COUNT; part++)
			assert_in_range(part_ns[part], 0, length_ns);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_open_span_is_reported_once),
		cmocka_unit_test(gains_are_scaled_to_the_interval_and_the_rest_is_carried_over),
		cmocka_unit_test(an_ended_thread_gets_no_more_time),
		cmocka_unit_test(a_long_sleep_in_the_vmm_is_a_stop),
		cmocka_unit_test(the_parts_sum_to_the_interval_despite_rounding),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
