/* A recorder's stream is switched to other sinks, and each recording is then read alone. */
#include "helpers.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/annotate/tsc_offsets.h"
#include "capture/record/recorder.h"
#include "capture/stream/file_sink.h"
#include "machine/names/names.h"
#include "perfdata/chunks/chunk.h"

#define COMM "sink-test"
#define FUNCTION "spin_for_samples"
#define VM_NAME "web"

struct contents {
	size_t samples, named_samples;
	size_t vm_chunks, symbol_chunks, clock_chunks, end_chunks;
};

static KS_NOINLINE void spin_for_samples(void)
{
	uint64_t end_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) + 50 * KS_NS_PER_MS;

	while (ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
		for (volatile int i = 0; i < 200000; i++)
			continue;
}

static void count_sample(struct ks_machines *machines, const struct ks_event *ev,
			 struct contents *found)
{
	struct ks_origin origin;

	ks_origin_of_sample(machines, ev, &origin);

	const char *symbol = ks_place_name(machines, origin.frame.place).symbol;

	assert_non_null(origin.thread->comm);
	assert_string_equal(origin.thread->comm, COMM);
	found->samples++;
	found->named_samples += symbol && strstr(symbol, FUNCTION);
}

/* A reader can also find names in this program's file, so the chunks are searched for one. */
static struct contents read_alone(int fd)
{
	static const struct ks_symbol_options offline = { .offline = true };
	KS_AUTO_FREE char *path = ks_format("/proc/self/fd/%d", fd);
	struct contents found = { 0 };
	struct ks_recording *recording;
	struct ks_error err;
	uint64_t time_ns;

	assert_int_equal(ks_recording_open(path, KS_TIME_ORDER, &recording, &err), 0);

	KS_AUTO(ks_session) session = ks_session_new(recording, &offline, NULL);

	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		if (ev->type == PERF_RECORD_SAMPLE)
			count_sample(session->machines, ev, &found);
		if (ev->type != KS_RECORD_EVENT_UPDATE)
			continue;

		uint32_t kind = ks_chunk_of_record(ev->record, false, &time_ns).kind;

		found.vm_chunks += kind == KS_CHUNK_VM;
		found.symbol_chunks +=
			kind == KS_CHUNK_SYMBOLS &&
			memmem(ev->record.data, ev->record.len, FUNCTION, strlen(FUNCTION));
		found.clock_chunks += kind == KS_CHUNK_CLOCK;
		found.end_chunks += kind == KS_CHUNK_END;
	}
	assert_null(ks_recording_damage(recording));
	assert_string_equal(
		ks_machine_name(session->machines, ks_machines_get(session->machines, getpid())),
		VM_NAME);
	return found;
}

/* This process passes for a VMM. Returns NULL where the kernel allows no perf_event at all. */
static struct ks_recorder *record_self(struct ks_notes *notes)
{
	static int32_t pid;
	struct ks_record_options options = { .target.pids = { &pid, .len = 1 },
					     .host = true,
					     .frequency_hz = 1000,
					     .symbols.offline = true };
	struct ks_event_list events = { 0 };
	struct ks_annotators annotators = { 0 };
	struct ks_recorder *recorder = NULL;
	struct ks_error err;

	pid = getpid();
	assert_int_equal(ks_event_list_parse(&events, "cpu-clock:u", &err), 0);
	KS_VEC_PUSH(&annotators, ks_tsc_annotator());

	int ret = ks_recorder_open(&options, &events, &annotators, notes, &recorder, &err);

	if (ret == -EACCES || ret == -ENOSYS)
		return NULL;
	assert_int_equal(ret, 0);

	struct ks_vm *vm = ks_vms_look_up(ks_recorder_vms(recorder), pid);

	free(vm->name);
	vm->name = ks_strdup(VM_NAME);
	vm->is_named = true;
	/* A probe of /proc would find that this process holds no VM. */
	vm->next_probe_ns = ks_recorder_vms(recorder)->next_scan_ns = UINT64_MAX;
	return recorder;
}

TEST(each_recording_of_a_stream_stands_alone)
{
	static const struct {
		bool as_pipe;
		int compression_level;
	} forms[] = { { false, 0 }, { false, 1 }, { true, 0 }, { false, 0 } };
	struct ks_notes notes = { 0 };
	struct ks_recorder *recorder = record_self(&notes);
	int fds[KS_ARRAY_LEN(forms)];
	struct ks_error err;

	if (!recorder)
		skip();
	for (size_t i = 0; i < KS_ARRAY_LEN(forms); i++) {
		fds[i] = memfd_create("recording", MFD_CLOEXEC);

		struct ks_sink sink = ks_file_sink(fds[i], "recording", forms[i].as_pipe,
						   forms[i].compression_level);

		if (i)
			assert_int_equal(ks_recorder_end_recording(recorder, &err), 0);
		assert_int_equal(ks_recorder_set_sink(recorder, sink, &err), 0);
		if (!i)
			assert_int_equal(ks_recorder_start(recorder, &err), 0);
		spin_for_samples();
		assert_int_equal(ks_recorder_collect(recorder, &err), 0);
	}
	assert_int_equal(ks_recorder_finish(recorder, &err), 0);

	const struct ks_session *live = ks_stream_session(ks_recorder_stream(recorder));
	uint64_t samples = 0;

	for (size_t i = 0; i < KS_ARRAY_LEN(forms); i++) {
		struct contents found = read_alone(fds[i]);

		assert_true(found.named_samples);
		assert_int_equal(found.symbol_chunks, 1);
		assert_true(found.vm_chunks);
		assert_true(found.clock_chunks);
		assert_int_equal(found.end_chunks, 1);
		samples += found.samples;
		close(fds[i]);
	}
	assert_int_equal(samples, ks_recording_stats(live->recording)->records[PERF_RECORD_SAMPLE]);
	ks_recorder_free(recorder);
	ks_notes_fini(&notes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_recording_of_a_stream_stands_alone),
	};

	prctl(PR_SET_NAME, COMM);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
