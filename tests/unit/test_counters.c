/*
 * Events on PMUs that the lab lacks. perf_event_open(2) is replaced by a model of the checks that
 * Linux 6.12 makes for them; the rest is the real code.
 */
#include "helpers.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "capture/events/tally.h"
#include "capture/host/mediated_pmu.h"
#include "fake_pmus.h"

#define ATOM_TYPE 10
#define FIRST_ATOM_CPU 200

/* What a thread's counter on each kind of core reads: count, enabled and running. */
static const uint64_t big_reading[] = { 700, 100, 70 }, atom_reading[] = { 50, 100, 30 };

static struct kernel {
	bool is_hybrid, has_ibs, is_before_6_0, mediates_pmu;
	size_t opened, on_atoms, members;
	void (*meanwhile)(void); /* happens during the first call */
} kernel;

static const char *hybrid_pmus;

static uint32_t pmu_of(const struct perf_event_attr *attr)
{
	if (attr->type != PERF_TYPE_HARDWARE && attr->type != PERF_TYPE_HW_CACHE)
		return attr->type;
	return (uint32_t)(attr->config >> PERF_PMU_TYPE_SHIFT) ?: PERF_TYPE_RAW;
}

static int refusal(const struct perf_event_attr *attr, int cpu)
{
	bool is_atom = pmu_of(attr) == ATOM_TYPE;

	if (kernel.is_before_6_0 && attr->read_format & PERF_FORMAT_LOST)
		return EINVAL;
	if (attr->type == PERF_TYPE_SOFTWARE)
		return 0;
	if (kernel.is_hybrid && cpu >= 0 && is_atom != (cpu >= FIRST_ATOM_CPU))
		return ENOENT;
	if (is_atom && attr->type == PERF_TYPE_HW_CACHE)
		return ENOENT;
	if (kernel.has_ibs && attr->precise_ip > 2)
		return EOPNOTSUPP;
	if (kernel.has_ibs && attr->precise_ip && (attr->exclude_guest || attr->exclude_host))
		return EINVAL;
	return attr->precise_ip && !attr->sample_period ? EINVAL : 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
long syscall(long number, ...)
{
	va_list args;

	assert_int_equal(number, SYS_perf_event_open);
	va_start(args, number);

	const struct perf_event_attr *attr = va_arg(args, const struct perf_event_attr *);
	int tid KS_UNUSED = va_arg(args, int);
	int cpu = va_arg(args, int), leader_fd = va_arg(args, int);

	va_end(args);
	if (kernel.meanwhile && !kernel.opened)
		kernel.meanwhile();
	errno = refusal(attr, cpu);
	if (errno)
		return -1;

	bool is_atom = pmu_of(attr) == ATOM_TYPE;
	int fd = memfd_create("counter", MFD_CLOEXEC);

	assert_int_equal(pwrite(fd, is_atom ? atom_reading : big_reading, sizeof(big_reading), 0),
			 sizeof(big_reading));
	kernel.opened++;
	kernel.on_atoms += is_atom;
	kernel.members += leader_fd >= 0;
	return fd;
}

bool ks_kvm_mediates_pmu(void)
{
	return kernel.mediates_pmu;
}

struct opened {
	struct ks_event_list events;
	struct ks_counters counters;
	struct ks_attrs attrs;
	struct ks_notes notes;
	struct ks_error err;
};

static void opened_fini(struct opened *opened)
{
	ks_notes_fini(&opened->notes);
	ks_attrs_fini(&opened->attrs);
	ks_counters_fini(&opened->counters);
	ks_event_list_fini(&opened->events);
}

/* Samples @text, or with NULL the default event, on every third one of 300 CPUs. */
static int sample(struct opened *opened, const char *text)
{
	KS_SCOPED(ks_ints) cpus = { 0 };

	for (int32_t cpu = 0; cpu < 300; cpu += 3)
		KS_VEC_PUSH(&cpus, cpu);
	if (text)
		assert_int_equal(ks_event_list_parse(&opened->events, text, &opened->err), 0);
	else
		ks_event_list_add_default(&opened->events);

	struct ks_counter_request request = {
		.spec = opened->events.specs.items,
		.attr = opened->events.specs.items[0].attr,
		.cpus = &cpus,
		.tids = &ks_any_one,
		.pmu_folder = kernel.is_hybrid ? hybrid_pmus : "/nonexistent",
	};

	request.attr.sample_period = 1000;
	request.attr.read_format = PERF_FORMAT_LOST;
	return ks_counters_open(&opened->counters, &request, &opened->attrs, &opened->notes,
				&opened->err);
}

TEST(each_cpu_of_a_hybrid_gets_its_own_pmu)
{
	static const char *const events[] = { "cycles", "r3c" };

	for (size_t i = 0; i < KS_ARRAY_LEN(events); i++) {
		KS_SCOPED(opened) opened = { 0 };

		kernel = (struct kernel){ .is_hybrid = true };
		assert_int_equal(sample(&opened, events[i]), 0);
		assert_int_equal(kernel.opened, 100);
		assert_int_equal(kernel.on_atoms, 33);
		assert_int_equal(opened.notes.warnings, 0);
	}
}

TEST(cores_that_lack_an_event_are_left_out_with_a_warning)
{
	KS_SCOPED(opened) opened = { 0 };

	kernel = (struct kernel){ .is_hybrid = true };
	assert_int_equal(sample(&opened, "LLC-loads"), 0);
	assert_int_equal(opened.counters.list.len, 67);
	assert_int_equal(opened.notes.warnings, 1);
}

TEST(a_thread_is_counted_on_both_kinds_of_core)
{
	KS_SCOPED(ks_event_list) events = { .pmu_folder = hybrid_pmus };
	KS_SCOPED(ks_tally) tally = { 0 };
	struct ks_target_spec self = { .tids = { .items = (int32_t[]){ getpid() }, .len = 1 } };
	struct ks_error err;

	kernel = (struct kernel){ .is_hybrid = true };
	assert_int_equal(ks_event_list_parse(&events, "cycles:p,{cs,instructions}", &err), 0);
	assert_int_equal(ks_tally_open(&tally,
				       &(struct ks_tally_options){ &events, self, .guest = true },
				       NULL, &err),
			 0);
	assert_int_equal(kernel.opened, 6);
	assert_int_equal(kernel.members, 2);
	ks_tally_stop(&tally);
	for (size_t event = 0; event < 3; event += 2) {
		struct ks_counter_reading total = tally.readings.items[event].value;

		assert_int_equal(total.count, 750);
		assert_int_equal(total.enabled_ns, 100);
		assert_int_equal(total.running_ns, 100);
		assert_true(tally.attrs.items[event]->perf.exclude_host);
	}
}

static pthread_t newcomer;
static pthread_mutex_t newcomer_stays = PTHREAD_MUTEX_INITIALIZER;

static void *stay(void *unused)
{
	pthread_mutex_lock(&newcomer_stays);
	pthread_mutex_unlock(&newcomer_stays);
	return unused;
}

static void start_newcomer(void)
{
	pthread_mutex_lock(&newcomer_stays);
	assert_int_equal(pthread_create(&newcomer, NULL, stay, NULL), 0);
}

TEST(a_thread_that_starts_while_events_are_opened_is_counted_once)
{
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_tally) tally = { 0 };
	KS_SCOPED(ks_ints) threads = { 0 };
	struct ks_target_spec self = { .pids = { .items = (int32_t[]){ getpid() }, .len = 1 } };
	struct ks_error err;

	kernel = (struct kernel){ .meanwhile = start_newcomer };
	assert_int_equal(ks_event_list_parse(&events, "cs", &err), 0);
	assert_int_equal(ks_tally_open(&tally,
				       &(struct ks_tally_options){ &events, self, .guest = true },
				       NULL, &err),
			 0);
	assert_true(ks_list_numbered(&threads, "/proc/self/task") && threads.len > 1);
	assert_int_equal(tally.counters.list.len, threads.len);
	pthread_mutex_unlock(&newcomer_stays);
	pthread_join(newcomer, NULL);
}

TEST(ibs_gets_no_exclusion_and_nothing_else_is_given_up)
{
	KS_SCOPED(opened) opened = { 0 };

	kernel = (struct kernel){ .has_ibs = true };
	assert_int_equal(sample(&opened, "cycles:PH"), 0);

	const struct perf_event_attr *attr = &opened.attrs.list.items[0]->perf;

	assert_int_equal(attr->precise_ip, 2);
	assert_int_equal(attr->read_format, PERF_FORMAT_LOST);
}

TEST(ibs_is_refused_for_guests_with_its_cause)
{
	KS_SCOPED(opened) opened = { 0 };

	kernel = (struct kernel){ .has_ibs = true };
	assert_int_equal(sample(&opened, "cycles:pG"), -EIO);
	assert_non_null(strstr(opened.err.msg, "leave out :p"));
}

TEST(no_vm_with_a_mediated_pmu_is_kept_from_starting_unasked)
{
	static const struct {
		const char *event;
		int code;
		size_t opened, warnings;
	} cases[] = {
		{ NULL, -ENOENT, 0, 0 },
		{ "cycles", 0, 100, 1 },
		{ "cycles:H", 0, 100, 0 },
		{ "cpu-clock", 0, 100, 0 },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		KS_SCOPED(opened) opened = { 0 };

		kernel = (struct kernel){ .mediates_pmu = true };
		assert_int_equal(sample(&opened, cases[i].event), cases[i].code);
		assert_int_equal(kernel.opened, cases[i].opened);
		assert_int_equal(opened.notes.warnings, cases[i].warnings);
	}
}

TEST(an_old_kernel_costs_only_what_it_lacks)
{
	KS_SCOPED(opened) opened = { 0 };

	kernel = (struct kernel){ .is_before_6_0 = true };
	assert_int_equal(sample(&opened, "cycles:PH"), 0);

	const struct perf_event_attr *attr = &opened.attrs.list.items[0]->perf;

	assert_true(attr->precise_ip == 3 && attr->exclude_guest && !attr->read_format);
}

TEST(a_name_that_several_pmus_have_means_each)
{
	KS_SCOPED(ks_event_list) list = { .pmu_folder = hybrid_pmus };
	struct ks_error err;

	assert_int_equal(ks_event_list_parse(&list, "mem-loads:u", &err), 0);
	assert_int_equal(list.specs.len, 2);
	assert_string_equal(list.specs.items[0].name, "cpu_atom/mem-loads/u");
	assert_int_equal(list.specs.items[0].attr.config, 0xd0);
	assert_int_equal(list.specs.items[1].attr.config, 0xcd);
}

int main(void)
{
	static const char *const files[][2] = {
		{ "cpu_core/type", "4" },
		{ "cpu_core/cpus", "0-199" },
		{ "cpu_core/events/mem-loads", "config=0xcd" },
		{ "cpu_atom/type", "10" },
		{ "cpu_atom/cpus", "200-299" },
		{ "cpu_atom/events/mem-loads", "config=0xd0" },
	};
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_cpu_of_a_hybrid_gets_its_own_pmu),
		cmocka_unit_test(cores_that_lack_an_event_are_left_out_with_a_warning),
		cmocka_unit_test(a_thread_is_counted_on_both_kinds_of_core),
		cmocka_unit_test(a_thread_that_starts_while_events_are_opened_is_counted_once),
		cmocka_unit_test(ibs_gets_no_exclusion_and_nothing_else_is_given_up),
		cmocka_unit_test(ibs_is_refused_for_guests_with_its_cause),
		cmocka_unit_test(no_vm_with_a_mediated_pmu_is_kept_from_starting_unasked),
		cmocka_unit_test(an_old_kernel_costs_only_what_it_lacks),
		cmocka_unit_test(a_name_that_several_pmus_have_means_each),
	};
	char *folder = fake_pmus_new(files, KS_ARRAY_LEN(files));

	hybrid_pmus = folder;

	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	fake_pmus_free(folder);
	return failures;
}
