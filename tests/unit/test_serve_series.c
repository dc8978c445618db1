/* The totals behind /metrics, on VMs and exits that the tests make up. */
#include "helpers.h"

#include <stdio.h>

#include "base/text.h"
#include "kvm/arch/arch.h"
#include "live/judge.h"
#include "output/metrics.h"
#include "serve/culprits.h"
#include "serve/series.h"

#define CPUID 0x72
#define HLT 0x78
#define NPF 0x400
#define MIB (UINT64_C(1) << 20)

struct host {
	struct ks_filter filter;
	struct ks_vms vms;
	struct ks_series *series;
	uint64_t now_ns;
	struct ks_buf text;
};

static void host_fini(struct host *host)
{
	ks_series_free(host->series);
	ks_vms_fini(&host->vms);
	ks_buf_fini(&host->text);
}

static void follow(struct host *host)
{
	host->series = host->series ?: ks_series_new(&host->filter, true);
	ks_series_follow(host->series, &host->vms, ++host->now_ns);
}

static struct ks_vm *add_vm(struct host *host, const char *name, int32_t pid)
{
	struct ks_vm *vm = KS_NEW(struct ks_vm);

	*vm = (struct ks_vm){ pid, ++host->now_ns, .name = ks_strdup(name), .vmm = ks_strdup("q") };
	KS_VEC_PUSH(&host->vms.list, vm);
	ks_map_put(&host->vms.by_pid, (uint32_t)pid, vm);
	return vm;
}

static void add_exit(struct host *host, const struct ks_vm *vm, uint32_t code, uint64_t time_ns)
{
	struct ks_exit_owner owner = { vm->name, vm->pid, .vm_start_ns = vm->start_time_ns };
	KS_SCOPED(ks_exit_table) table = { 0 };
	const struct ks_kvm_arch *arch;

	assert_int_equal(ks_kvm_arch_find("x86_64", &arch, NULL), 0);
	table.kind = arch->kinds;
	follow(host);

	struct ks_exit_tally *tally = ks_exit_table_tally(
		&table, ks_exit_table_group(&table, owner), ks_code_key(KS_ISA_SVM, code));

	ks_histogram_add(&tally->durations, time_ns);
	ks_series_add_exits(host->series, &table, NULL);
}

static size_t occurrences(struct host *host, const char *part)
{
	size_t count = 0;

	follow(host);
	host->text.len = 0;
	ks_series_write(host->series, &host->text);
	for (const char *at = ks_buf_text(&host->text); (at = strchr(at, *part)); at++)
		count += ks_starts_with(at, part);
	return count;
}

#define assert_has(host, part) assert_int_equal(occurrences(host, part), 1)
#define WEB "{vm=\"web\",vm_pid=\"7\""

TEST(buckets_are_exact_and_leave_halts_out)
{
	KS_SCOPED(host) host = { 0 };
	const struct ks_vm *vm = add_vm(&host, "web", 7);

	add_exit(&host, vm, CPUID, 1023);
	add_exit(&host, vm, CPUID, 1025);
	add_exit(&host, vm, CPUID, 5 * KS_NS_PER_S);
	add_exit(&host, vm, HLT, 3);
	assert_has(&host, "kvmscope_exits_total" WEB ",reason=\"cpuid\"} 3\n");
	assert_has(&host, "kvmscope_exit_seconds_total" WEB ",reason=\"hlt\"} 0.000000003\n");
	assert_has(&host, "duration_seconds_bucket" WEB ",le=\"1.024e-06\"} 1\n");
	assert_has(&host, "duration_seconds_bucket" WEB ",le=\"2.048e-06\"} 2\n");
	assert_has(&host, "duration_seconds_bucket" WEB ",le=\"1.073741824\"} 2\n");
	assert_has(&host, "duration_seconds_bucket" WEB ",le=\"+Inf\"} 3\n");
	assert_has(&host, "duration_seconds_sum" WEB "} 5.000002048\n");
}

TEST(a_reused_pid_starts_anew_unless_the_name_is_the_same_too)
{
	KS_SCOPED(host) host = { 0 };
	struct ks_vm *first = add_vm(&host, "web", 7);

	add_exit(&host, first, CPUID, 1);
	first->ended = true;
	assert_int_equal(occurrences(&host, "vm_pid"), 0);

	struct ks_vm *second = add_vm(&host, "db", 7);

	add_exit(&host, first, CPUID, 1);
	assert_int_equal(occurrences(&host, "kvmscope_exits_total{"), 0);
	assert_has(&host, "kvmscope_host_exits_total{reason=\"cpuid\"} 2\n");
	second->ended = true;

	struct ks_vm *third = add_vm(&host, "web", 7);

	add_exit(&host, third, CPUID, 1);
	assert_has(&host, "kvmscope_exits_total" WEB ",reason=\"cpuid\"} 2\n");
	third->ended = true;
	host.now_ns += KS_SERIES_MEMORY_NS;
	follow(&host);
	add_exit(&host, add_vm(&host, "web", 7), CPUID, 1);
	assert_has(&host, "kvmscope_exits_total" WEB ",reason=\"cpuid\"} 1\n");
}

TEST(a_vcpu_keeps_its_totals_from_thread_to_thread)
{
	KS_SCOPED(host) host = { 0 };
	KS_SCOPED(ks_budget) budget = { 0 };
	const char *const names[] = { "web", "web", "an earlier VM" };

	add_vm(&host, "web", 7);
	follow(&host);
	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++) {
		struct ks_vcpu_account *account = ks_budget_account(&budget, i);

		ks_account_name_vm(account, names[i]);
		account->vm_pid = 7;
		account->vcpu = 2;
		account->ended = i;
		account->counts.part_ns[KS_PART_STEAL] = KS_NS_PER_S;
	}
	ks_series_add_budget(host.series, &budget);
	assert_has(&host, WEB ",vcpu=\"2\",state=\"steal\"} 2.000000000\n");
}

TEST(reasons_and_vms_are_bounded)
{
	KS_SCOPED(host) host = { 0 };
	const struct ks_vm *vm = add_vm(&host, "web", 7);

	for (uint32_t i = 0; i < KS_MAX_SERIES_REASONS + 10; i++)
		add_exit(&host, vm, 0x1000 + i, 1);
	assert_int_equal(occurrences(&host, "kvmscope_exits_total{"), KS_MAX_SERIES_REASONS + 1);
	assert_has(&host, WEB ",reason=\"other\"} 10\n");
	for (int32_t i = 0; i < KS_MAX_SERIES_VMS; i++)
		add_vm(&host, "web", 100 + i);
	assert_int_equal(occurrences(&host, "kvmscope_vm_info{"), KS_MAX_SERIES_VMS);
	assert_has(&host, "kvmscope_host_vms 4097\n");
}

TEST(a_label_is_escaped_and_cut_between_characters)
{
	KS_AUTO_FREE char *odd = ks_metric_labels("a=\"1\"", "vm", "\"} 1\n\\\xff\xc3\xa9");
	KS_AUTO_FREE char *name = ks_format("%*s\xe2\x82\xac", KS_MAX_LABEL_BYTES - 2, "");
	KS_AUTO_FREE char *cut = ks_metric_labels(NULL, "vm", name);
	KS_AUTO_FREE char *wanted = ks_format("vm=\"%*s\"", KS_MAX_LABEL_BYTES - 2, "");

	assert_string_equal(odd, "a=\"1\",vm=\"\\\"} 1\\\\x0a\\\\\\\\xff\xc3\xa9\"");
	assert_string_equal(cut, wanted);
}

/* ---- Budgets ---- */

static struct ks_vcpu_account *add_vcpu(struct ks_budget *budget, const char *vm, int32_t pid)
{
	struct ks_vcpu_account *account = ks_budget_account(budget, (uint32_t)pid);

	assert_int_equal(ks_kvm_arch_find("x86_64", &budget->arch, NULL), 0);
	ks_account_name_vm(account, vm);
	account->vm_pid = pid;
	account->tid = pid + 1;
	account->vcpu = 0;
	account->knows_throttling = budget->knows_wakes = true;
	return account;
}

/* One interval in which web's vCPU waits for @ms behind a task of @pid, and then runs. */
static void add_steal(struct host *host, int32_t pid, const char *comm, uint64_t ms)
{
	KS_SCOPED(ks_budget) budget = { 0 };
	struct ks_vcpu_account *victim = add_vcpu(&budget, "web", 7);
	struct ks_host_task task = { .pid = pid, .tid = pid };

	add_vcpu(&budget, "db", 20);
	add_vcpu(&budget, "secret", 30)->left_out = true;
	memcpy(task.comm, comm, strlen(comm));
	victim->counts.part_ns[KS_PART_GUEST] = KS_NS_PER_S;
	victim->counts.part_ns[KS_PART_STEAL] = ms * KS_NS_PER_MS;
	ks_account_blame(victim, &task, 0, ms * KS_NS_PER_MS);
	follow(host);
	ks_series_add_budget(host->series, &budget);
}

TEST(culprits_are_named_without_numbers_and_bounded)
{
	KS_SCOPED(host) host = { 0 };

	add_vm(&host, "web", 7);
	add_steal(&host, 100, "kworker/1:0", 100);
	add_steal(&host, 101, "kworker/u8:2", 1);
	add_steal(&host, 102, "cron", 1);
	add_steal(&host, 20, "worker", 200);
	add_steal(&host, 30, "worker", 300);
	assert_has(&host, WEB ",kind=\"task\",culprit=\"kworker\"} 0.101000000\n");
	assert_has(&host, WEB ",kind=\"rest\",culprit=\"the rest\"} 0.001000000\n");
	assert_has(&host, WEB ",kind=\"vm\",culprit=\"db\"} 0.200000000\n");
	assert_has(&host, WEB ",kind=\"vm\",culprit=\"another VM\"} 0.300000000\n");
	for (char name[] = "a"; *name <= 'z'; ++*name)
		add_steal(&host, 200, name, 100);
	assert_int_equal(occurrences(&host, "kvmscope_steal_seconds_total{"),
			 KS_MAX_CULPRIT_SERIES + 1);
	assert_has(&host, "culprit=\"the rest\"} 1.301000000\n");

	host.now_ns += KS_CULPRIT_MEMORY_NS;
	add_steal(&host, 100, "kworker/1:0", 100);
	add_steal(&host, 300, "late", 100);
	assert_has(&host, "culprit=\"late\"} 0.100000000\n");
	assert_has(&host, "culprit=\"kworker\"} 0.201000000\n");
	assert_int_equal(occurrences(&host, "kvmscope_steal_seconds_total{"),
			 KS_MAX_CULPRIT_SERIES + 1);
}

/* Two seconds, of which web's vCPU is blocked for @ms and idle for the rest. */
static void add_blocked(struct host *host, uint64_t ms)
{
	KS_SCOPED(ks_budget) budget = { 0 };
	uint64_t *part_ns = add_vcpu(&budget, "web", 7)->counts.part_ns;

	part_ns[KS_PART_BLOCKED] = ms * KS_NS_PER_MS;
	part_ns[KS_PART_IDLE] = (2000 - ms) * KS_NS_PER_MS;
	host->now_ns += 2 * KS_NS_PER_S;
	follow(host);
	ks_series_add_budget(host->series, &budget);
}

#define STALL "kvmscope_longest_stall_seconds" WEB "} "

TEST(the_longest_stall_shows_while_it_lasts_and_for_a_minute)
{
	KS_SCOPED(host) host = { 0 };
	const struct ks_vm *vm = add_vm(&host, "web", 7);

	/* Its guest has not started it yet. */
	add_blocked(&host, 2000);
	assert_has(&host, STALL "0\n");
	add_blocked(&host, 300);
	add_blocked(&host, 2000);
	add_blocked(&host, 2000);
	assert_has(&host, STALL "4.000000000\n");
	add_blocked(&host, 200);
	add_exit(&host, vm, CPUID, 4500 * KS_NS_PER_MS);
	assert_has(&host, STALL "4.500000000\n");
	for (int i = 0; i < 29; i++)
		add_blocked(&host, 0);
	assert_has(&host, STALL "4.500000000\n");
	for (int i = 0; i < 6; i++)
		add_blocked(&host, 0);
	/* By the budget, this exit was idle time. */
	add_exit(&host, vm, CPUID, 60 * KS_NS_PER_S);
	assert_has(&host, STALL "0\n");
}

/* ---- Causes ---- */

/* Five seconds of web, with one vCPU that has 5,000 fault exits. */
struct span {
	struct ks_vcpu_counts counts; /* the guest has the rest of the time */
	struct ks_vm_paging paging;
	struct ks_vcpu_faults_chunk faults;
	struct ks_guest_report report;
	const char *cause, *share;
};

static void judge_span(struct host *host, struct span span)
{
	const struct ks_vm *vm = add_vm(host, "web", 7);
	KS_SCOPED(ks_judge) judge = { 0 };
	KS_SCOPED(ks_budget) budget = { .start_ns = 1, .end_ns = 1 + KS_JUDGED_SPAN_NS };
	struct ks_vcpu_account *vcpu = add_vcpu(&budget, "web", 7);
	KS_SCOPED(ks_exit_table) exits = { .kind = budget.arch->kinds };
	struct ks_exit_group *group =
		ks_exit_table_group(&exits, (struct ks_exit_owner){ "web", 7, .vcpu = 0 });
	struct ks_exit_tally *faults =
		ks_exit_table_tally(&exits, group, ks_code_key(KS_ISA_SVM, NPF));
	struct ks_paging_reading paging = { { 4096, true, true, "" },
					    .host.swap_ins = 1,
					    .vms = { &span.paging, .len = 1 } };

	vcpu->counts = span.counts;
	vcpu->counts.exits = 5000;
	vcpu->counts.part_ns[KS_PART_GUEST] = KS_JUDGED_SPAN_NS - ks_wall_ns(span.counts.part_ns);
	for (int i = 0; i < 5000; i++)
		ks_histogram_add(&faults->durations, span.counts.part_ns[KS_PART_KVM] / 5000);
	span.paging.pid = span.paging.before.pid = span.paging.sizes.pid = span.report.pid = 7;
	span.report.start_time_ns = vm->start_time_ns;
	ks_map_put(&paging.vcpu_faults, vcpu->serial, &span.faults);

	follow(host);
	ks_judge_add(&judge, &budget, &exits, NULL);
	ks_judge_add_report(&judge, vm, &span.report);
	ks_series_add_report(host->series, &span.report);
	ks_judge_decide(&judge, &paging, ks_series_add_case, host->series);
	ks_map_fini(&paging.vcpu_faults);
}

#define TWO_S (2 * KS_NS_PER_S)
#define IDLE .counts.part_ns[KS_PART_IDLE] = TWO_S
#define BLOCKED .counts.part_ns[KS_PART_BLOCKED] = TWO_S
#define IN_KVM .counts.part_ns[KS_PART_KVM] = TWO_S
#define SLOW_DISK                                                                                  \
	.report = { KS_GUEST_DISK,                                                                 \
		    .disk = { { KS_DEVICE_DISK, .is_counted = true, .name = "vda" },               \
			      .counts = { KS_JUDGED_SPAN_NS, .reads = 40, .wait_ns = TWO_S,        \
					  .seen_busy_ns = TWO_S, .watched_ns = TWO_S,              \
					  .awaited_ns = TWO_S } } }

TEST(each_cause_is_found_from_totals_and_without_its_consequences)
{
	static const struct span spans[] = {
		{ .counts.part_ns[KS_PART_STEAL] = TWO_S, .cause = "steal" },
		{ .counts.part_ns[KS_PART_THROTTLED] = TWO_S, .cause = "quota" },
		{ .counts.part_ns[KS_PART_POLL] = TWO_S, .cause = "polling" },
		{ .counts.part_ns[KS_PART_VMM] = TWO_S, .cause = "exits" },
		{ BLOCKED, .counts.stopped_ns = TWO_S, .cause = "paused" },
		{ BLOCKED, .counts.blocked_memory_ns = TWO_S, .paging.sizes.swapped_bytes = MIB,
		  .cause = "host-swap" },
		{ IN_KVM, .paging.sizes.anonymous_bytes = 20 * MIB, .faults.minor = 5000,
		  .cause = "first-touch" },
		{ IN_KVM, .paging.logging = { .begins = 1, .most_bytes = MIB },
		  .cause = "migration" },
		{ BLOCKED, .counts.stopped_ns = TWO_S, .paging.logged_bytes = MIB,
		  .paging.logging = { .reads = 1, .most_bytes = MIB }, .cause = "migration" },
		{ IN_KVM, .paging.advice.inflated_bytes = 64 * MIB, .cause = "balloon" },
		{ IDLE, SLOW_DISK, .cause = "disk" },
		{ .report = { KS_GUEST_PRESSURE,
			      .pressure = { 7, KS_JUDGED_SPAN_NS, .stalled_ns = TWO_S } },
		  .cause = "guest-memory" },
		{ .report = { KS_GUEST_SAMPLES, .samples = { 8, 100, .in_user_space = 90 } },
		  .cause = "guest-cpu",
		  .share = "1.0" },
	};

	for (const struct span *span = spans; span < spans + KS_ARRAY_LEN(spans); span++) {
		KS_SCOPED(host) host = { 0 };
		KS_AUTO_FREE char *line =
			ks_format("kvmscope_cause_ratio" WEB ",cause=\"%s\"} %s00000000\n",
				  span->cause, span->share ?: "0.4");

		judge_span(&host, *span);
		if (occurrences(&host, line) != 1)
			fail_msg("%s is not in\n%s", line, ks_buf_text(&host.text));
		for (const char *at = ks_buf_text(&host.text);
		     (at = strstr(at, "\nkvmscope_cause_ratio{")); at++)
			assert_true(ks_starts_with(at + 1, line) ||
				    ks_starts_with(strchr(at, '}'), "} 0\n"));
	}
}

TEST(a_cause_that_is_not_checked_has_no_share)
{
	KS_SCOPED(host) host = { 0 };

	judge_span(&host, (struct span){ .cause = NULL });
	assert_has(&host, "kvmscope_cause_ratio" WEB ",cause=\"steal\"} 0\n");
	assert_has(&host, "kvmscope_cause_seconds_total" WEB ",cause=\"migration\"} 0\n");
	assert_int_equal(
		occurrences(&host, "cause=\"disk\"") + occurrences(&host, "cause=\"guest-"), 0);
}

TEST(a_guest_can_neither_wrap_a_counter_nor_add_disks_without_end)
{
	KS_SCOPED(host) host = { 0 };
	struct ks_guest_report report = { KS_GUEST_DISK, 7, add_vm(&host, "web", 7)->start_time_ns,
					  .disk = { { KS_DEVICE_DISK, .is_counted = true },
						    .counts = { .reads = UINT64_MAX - 1 } } };

	follow(&host);
	for (int i = 0; i < 4 * KS_MAX_REPORTED_DISKS; i++) {
		snprintf(report.disk.about.name, sizeof(report.disk.about.name), "vd%d", i / 2);
		ks_series_add_report(host.series, &report);
	}
	assert_int_equal(occurrences(&host, "operation=\"read\"} 18446744073709551615\n"),
			 KS_MAX_REPORTED_DISKS);
	host.now_ns += KS_SERIES_MEMORY_NS;
	assert_int_equal(occurrences(&host, "device="), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(buckets_are_exact_and_leave_halts_out),
		cmocka_unit_test(a_reused_pid_starts_anew_unless_the_name_is_the_same_too),
		cmocka_unit_test(a_vcpu_keeps_its_totals_from_thread_to_thread),
		cmocka_unit_test(reasons_and_vms_are_bounded),
		cmocka_unit_test(culprits_are_named_without_numbers_and_bounded),
		cmocka_unit_test(the_longest_stall_shows_while_it_lasts_and_for_a_minute),
		cmocka_unit_test(each_cause_is_found_from_totals_and_without_its_consequences),
		cmocka_unit_test(a_cause_that_is_not_checked_has_no_share),
		cmocka_unit_test(a_guest_can_neither_wrap_a_counter_nor_add_disks_without_end),
		cmocka_unit_test(a_label_is_escaped_and_cut_between_characters),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
