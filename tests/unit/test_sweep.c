/* Sweeping a session changes no result, and leaves nothing of what has ended. */
#include "helpers.h"

#include <sys/mman.h>

#include "analysis/report/live_profile.h"
#include "output/json.h"
#include "perfdata/chunks/chunk.h"
#include "perfdata/format/encode.h"
#include "perfdata/write/writer.h"

#define EVENT_ID 7
#define GUEST_TEXT 0xffffffff81000000
#define USER_TEXT 0x400000
#define SAMPLES_PER_VM 6
#define LAUNCHER_PID 50

struct host {
	struct ks_header header;
	struct ks_buf out;
	uint64_t now_ns;
	size_t more_symbols; /* in each boot */
};

static struct ks_sample_id stamp(struct host *host, int32_t pid, int32_t tid)
{
	return (struct ks_sample_id){
		host->header.attrs.list.items[0], ++host->now_ns, EVENT_ID, pid, tid, .cpu = 0
	};
}

static void put_task(struct host *host, uint32_t type, struct ks_task task)
{
	struct ks_sample_id now = stamp(host, task.pid, task.tid);

	ks_encode_task(&host->out, type, 0, &task, &now);
}

static void put_sample(struct host *host, int32_t pid, uint16_t mode, uint64_t ip)
{
	struct ks_sample_id now = stamp(host, pid, pid + 1);

	ks_encode_sample(&host->out, mode, &(struct ks_sample){ .ip = ip }, &now);
}

#define PUT_CHUNK(host, encode, ...) encode(&(host)->out, EVENT_ID, ++(host)->now_ns, __VA_ARGS__)

/* Every other VM has a pid that was used before. */
static int32_t pid_of(uint32_t vm)
{
	return (int32_t)(100 + 2 * (vm % 2 ? vm % 8 : vm));
}

static void put_symbol(struct host *host, uint32_t vm, uint32_t boot)
{
	KS_AUTO_FREE char *name = ks_format("function_%u_%u", vm, boot);
	struct ks_chunk_symbols symbols = { 0 };

	for (size_t i = 0; i <= host->more_symbols; i++)
		KS_VEC_PUSH(&symbols, (struct ks_chunk_symbol){ GUEST_TEXT + 16 * i, 16, name });
	ks_symbols_chunks_encode(
		&host->out, (struct ks_symbols_chunk){ pid_of(vm), boot, vm + 1, true, .path = "" },
		&symbols, EVENT_ID, ++host->now_ns);
	free(symbols.items);
}

static void put_code(struct host *host, int32_t pid, const char *path)
{
	struct ks_sample_id now = stamp(host, pid, pid);

	ks_encode_mmap(
		&host->out, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER,
		&(struct ks_mmap){ pid, pid, USER_TEXT, 4096, .prot = PROT_EXEC, .path = path },
		&now);
}

/* Its second thread calls exec. So every thread that it was known by has exited, and it runs on. */
static void put_launcher(struct host *host, int32_t pid)
{
	struct ks_sample_id now;

	put_task(host, PERF_RECORD_FORK, (struct ks_task){ pid, pid, 1, 1, NULL });
	put_task(host, PERF_RECORD_FORK, (struct ks_task){ pid, pid + 1, pid, pid, NULL });
	put_task(host, PERF_RECORD_EXIT, (struct ks_task){ pid, .tid = pid });
	now = stamp(host, pid, pid);
	ks_encode_task(&host->out, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC,
		       &(struct ks_task){ pid, pid, .comm = "launched" }, &now);
	put_code(host, pid, "/missing/launched");
	put_task(host, PERF_RECORD_EXIT, (struct ks_task){ pid, .tid = pid + 1 });
}

/* All of its names are its own. */
static void put_vm(struct host *host, uint32_t vm)
{
	KS_AUTO_FREE char *name = ks_format("vm-%u", vm), *path = ks_format("/missing/%u", vm);
	int32_t pid = pid_of(vm);

	put_task(host, PERF_RECORD_FORK, (struct ks_task){ pid, pid, 1, 1, NULL });
	put_task(host, PERF_RECORD_COMM, (struct ks_task){ pid, pid, .comm = name });
	put_task(host, PERF_RECORD_FORK, (struct ks_task){ pid, pid + 1, pid, pid, NULL });
	put_code(host, pid, path);
	for (uint32_t boot = 0; boot < 2; boot++) {
		PUT_CHUNK(host, ks_vm_chunk_encode,
			  &(struct ks_vm_chunk){ pid, boot, vm + 1, name, .vmm = "vmm" });
		PUT_CHUNK(host, ks_guest_mapping_chunk_encode,
			  &(struct ks_guest_mapping_chunk){ pid, 0, USER_TEXT, USER_TEXT + 4096,
							    .path = path });
		PUT_CHUNK(host, ks_guest_task_chunk_encode,
			  &(struct ks_guest_task_chunk){ pid, pid + 1, 1, 1, .comm = path });
		put_sample(host, pid, PERF_RECORD_MISC_GUEST_KERNEL, GUEST_TEXT);
		put_sample(host, pid, PERF_RECORD_MISC_GUEST_USER, USER_TEXT);
	}
	put_sample(host, pid, PERF_RECORD_MISC_USER, USER_TEXT);
	put_task(host, PERF_RECORD_EXIT, (struct ks_task){ pid, .tid = pid + 1 });
	put_task(host, PERF_RECORD_EXIT, (struct ks_task){ pid, .tid = pid });

	/* These come late, and a sweep comes between. */
	put_sample(host, pid, PERF_RECORD_MISC_USER, USER_TEXT);
	put_symbol(host, vm, 0);
	put_symbol(host, vm, 1);
	ks_encode_mark(&host->out, KS_RECORD_FINISHED_ROUND);
}

static struct ks_buf record(uint32_t vms, size_t more_symbols)
{
	const struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
			       PERF_SAMPLE_TIME,
		.sample_id_all = 1,
	};
	struct host host = { .more_symbols = more_symbols };
	struct ks_attrs *attrs = &host.header.attrs;

	ks_attrs_add_id(attrs, ks_attrs_add(attrs, &attr, "cpu-clock", false), EVENT_ID);
	ks_pipe_header_encode(&host.out, &host.header);
	put_launcher(&host, LAUNCHER_PID);
	for (uint32_t vm = 0; vm < vms; vm++)
		put_vm(&host, vm);
	put_sample(&host, LAUNCHER_PID, PERF_RECORD_MISC_USER, USER_TEXT);
	ks_header_fini(&host.header);
	return host.out;
}

struct plan {
	uint32_t vms;
	uint32_t vms_per_sweep; /* 0: there is none */
	bool with_totals;
	const char *sort;
	size_t more_symbols;
};

struct outcome {
	char *totals; /* as JSON */
	size_t objects;
};

static void outcome_fini(struct outcome *outcome)
{
	free(outcome->totals);
}

static struct outcome watch(struct plan plan)
{
	static const struct ks_filter all;
	KS_SCOPED(ks_buf) file = record(plan.vms, plan.more_symbols);
	struct ks_recording *recording;
	struct outcome outcome;
	size_t size, ended = 0;

	assert_int_equal(ks_recording_open_memory((struct ks_span){ file.items, file.len },
						  KS_TIME_ORDER, &recording, NULL),
			 0);

	KS_AUTO(ks_session)
	session = ks_session_new(recording, &(struct ks_symbol_options){ .offline = true }, NULL);
	struct ks_machines *machines = session->machines;
	struct ks_live_profile *live = ks_live_profile_new(
		session, &all,
		&(struct ks_report_options){ plan.sort, .host = true, .guest = true },
		plan.with_totals);
	struct ks_observer observer = ks_live_profile_observer(live);

	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		observer.on_event(live, ev);
		if (ev->type != PERF_RECORD_EXIT || ev->task.pid != ev->task.tid ||
		    !plan.vms_per_sweep || ++ended % plan.vms_per_sweep)
			continue;

		struct ks_sweep sweep = ks_sweep_begin(machines);

		ks_live_profile_end_interval(live);
		observer.on_sweep(live, &sweep);
		ks_sweep_finish(&sweep);
	}
	ks_live_profile_show_totals(live);

	KS_AUTO(ks_result) result = ks_live_profile_result(live, KS_WHOLE_SCOPE(KS_LEVEL_ROWS));
	FILE *text = open_memstream(&outcome.totals, &size);

	ks_render_json(text, result, true);
	fclose(text);
	outcome.objects = machines->all.len + machines->dsos.len + machines->processes.len +
			  machines->threads.len + machines->strings.by_hash.len +
			  machines->by_pid.len + machines->host->threads.len +
			  machines->host->processes.len + machines->host->dsos.len;
	ks_live_profile_free(live);
	return outcome;
}

TEST(totals_are_the_same_with_sweeps_and_without)
{
	static const char *const sorts[] = { NULL, "vm", "sym", "guest-comm,pid", "comm,dso" };

	for (size_t i = 0; i < KS_ARRAY_LEN(sorts); i++) {
		KS_SCOPED(outcome) plain = watch((struct plan){ 40, 0, true, .sort = sorts[i] });
		KS_SCOPED(outcome) swept = watch((struct plan){ 40, 1, true, .sort = sorts[i] });

		assert_string_equal(swept.totals, plain.totals);
		assert_true(swept.objects < plain.objects);
		if (!sorts[i])
			assert_true(strstr(swept.totals, "\"function_3_0\"") &&
				    strstr(swept.totals, "\"/missing/3\"") &&
				    strstr(swept.totals, "\"launched\""));
	}
}

TEST(without_totals_ten_times_the_vms_leave_no_more_behind)
{
	KS_SCOPED(outcome) few = watch((struct plan){ 40, .vms_per_sweep = 1 });
	KS_SCOPED(outcome) many = watch((struct plan){ 400, .vms_per_sweep = 1 });

	assert_int_equal(many.objects, few.objects);
}

TEST(totals_of_too_many_vms_let_go_of_them_and_lose_no_sample)
{
	KS_SCOPED(outcome) outcome = watch((struct plan){ 12000, 500, true, .sort = "vm" });
	KS_AUTO_FREE char *samples = ks_format("\"samples\":%d,", 12000 * SAMPLES_PER_VM + 1);

	assert_true(outcome.objects < 24000);
	assert_non_null(strstr(outcome.totals, samples));
	assert_non_null(strstr(outcome.totals, "\"guest-user\""));
	assert_null(strstr(outcome.totals, "\"vm-"));
}

TEST(symbols_that_the_totals_do_not_hold_count_against_no_limit)
{
	KS_SCOPED(outcome) outcome = watch((struct plan){ 3, 1, true, "vm,comm", 600000 });

	assert_non_null(strstr(outcome.totals, "\"comm\""));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(totals_are_the_same_with_sweeps_and_without),
		cmocka_unit_test(without_totals_ten_times_the_vms_leave_no_more_behind),
		cmocka_unit_test(totals_of_too_many_vms_let_go_of_them_and_lose_no_sample),
		cmocka_unit_test(symbols_that_the_totals_do_not_hold_count_against_no_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
