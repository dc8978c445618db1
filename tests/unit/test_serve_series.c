/* The totals behind /metrics, on VMs and exits that the tests make up. */
#include "helpers.h"

#include "base/text.h"
#include "kvm/arch/arch.h"
#include "output/metrics.h"
#include "serve/series.h"

#define CPUID 0x72
#define HLT 0x78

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
	host->series = host->series ?: ks_series_new(&host->filter);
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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(buckets_are_exact_and_leave_halts_out),
		cmocka_unit_test(a_reused_pid_starts_anew_unless_the_name_is_the_same_too),
		cmocka_unit_test(a_vcpu_keeps_its_totals_from_thread_to_thread),
		cmocka_unit_test(reasons_and_vms_are_bounded),
		cmocka_unit_test(a_label_is_escaped_and_cut_between_characters),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
