/* A live stream stores what given files add to a guest's functions, and frees ended files. */
#include "helpers.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/stream/file_sink.h"
#include "capture/stream/stream.h"
#include "machine/names/names.h"
#include "machine/sweep.h"
#include "perfdata/chunks/chunk.h"
#include "symbols/elf.h"

#define EVENT_ID 7
#define BASE 0x7f0000000000

/* This process passes for the VMM, and its program for the guest's. */
struct scene {
	struct ks_header header;
	struct ks_stream *stream;
	uint64_t now_ns;
};

static void scene_open(struct scene *scene, const char *symfs)
{
	const struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
			       PERF_SAMPLE_TIME,
		.sample_id_all = 1,
	};
	struct ks_attrs *attrs = &scene->header.attrs;

	ks_attrs_add_id(attrs, ks_attrs_add(attrs, &attr, "cpu-clock", false), EVENT_ID);
	assert_int_equal(ks_stream_open(&scene->header,
					&(struct ks_symbol_options){ .guest_symfs = symfs }, NULL,
					&scene->stream, NULL),
			 0);
}

static void scene_fini(struct scene *scene)
{
	ks_stream_free(scene->stream);
	ks_header_fini(&scene->header);
}

#define PUT(scene, type, ...)                                                                      \
	type##_encode(ks_stream_records((scene)->stream), EVENT_ID, ++(scene)->now_ns,             \
		      &(struct type){ getpid(), __VA_ARGS__ })

static void put_file(struct scene *scene, uint32_t number, struct ks_build_id id)
{
	PUT(scene, ks_guest_task_chunk, getpid(), 1, 1, .comm = "app");
	PUT(scene, ks_guest_mapping_chunk, 0, BASE, 2 * BASE, 0, id, "/bin/app", number);
}

static void put_sample(struct scene *scene, uint64_t offset)
{
	const struct ks_sample_id now = { scene->header.attrs.list.items[0],
					  ++scene->now_ns,
					  EVENT_ID,
					  getpid(),
					  getpid(),
					  .cpu = 0 };

	ks_encode_sample(ks_stream_records(scene->stream), PERF_RECORD_MISC_GUEST_USER,
			 &(struct ks_sample){ .ip = BASE + offset }, &now);
}

static void end_rounds(struct scene *scene)
{
	struct ks_error err;

	for (int i = 0; i < 3; i++)
		assert_int_equal(ks_stream_end_round(scene->stream, &err), 0);
}

static struct ks_symbol own_function(const char *name)
{
	KS_SCOPED(ks_symtab) table = { 0 };
	KS_AUTO(ks_elf) elf = NULL;

	assert_int_equal(ks_elf_open("/proc/self/exe", &elf, NULL), 0);
	ks_elf_read_symbols(elf, NULL, &table);
	KS_VEC_FOR_EACH(symbol, &table.symbols)
		if (!strcmp(symbol->name, name))
			return (struct ks_symbol){ symbol->start, name, .size = symbol->size };
	fail();
	return (struct ks_symbol){ 0 };
}

/* Returns each GUEST_FUNCTION chunk as "FILE:NAME ". The caller frees it. */
static char *functions_in(int fd)
{
	KS_AUTO_FREE char *path = ks_format("/proc/self/fd/%d", fd);
	KS_AUTO(ks_recording) recording = NULL;
	struct ks_buf text = { 0 };

	assert_int_equal(ks_recording_open(path, KS_TIME_ORDER, &recording, NULL), 0);
	for (const struct ks_event *ev; (ev = ks_recording_next(recording));) {
		if (ev->type != KS_RECORD_EVENT_UPDATE || ev->chunk.kind != KS_CHUNK_GUEST_FUNCTION)
			continue;

		struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
		struct ks_guest_function_chunk function = ks_guest_function_chunk_get(&body);

		ks_buf_format(&text, "%u:%s ", function.file, function.name);
	}
	assert_int_equal(ks_recording_stats(recording)->late_events, 0);
	return ks_buf_text(&text);
}

TEST(names_that_a_scan_finds_later_are_stored_once_and_for_the_right_file)
{
	const struct ks_build_id id =
		ks_file_build_id((struct ks_root){ .folder = "" }, "/proc/self/exe");
	const struct ks_symbol named = own_function("main"), bare = own_function("ks_stream_open");
	char folder[] = "/tmp/kvmscope-test-XXXXXX";
	KS_AUTO_FREE char *copy = ks_format("%s/elsewhere", mkdtemp(folder));
	KS_AUTO_CLOSE int fd = memfd_create("recording", MFD_CLOEXEC);
	KS_SCOPED(scene) scene = { 0 };
	KS_SCOPED(ks_buf) program = { 0 };
	FILE *out = fopen(copy, "we");
	struct ks_error err;

	assert_int_equal(ks_read_file("/proc/self/exe", SIZE_MAX / 2, &program, &err), 0);
	assert_int_equal(fwrite(program.items, 1, program.len, out), program.len);
	fclose(out);
	scene_open(&scene, folder);
	assert_int_equal(
		ks_stream_set_sink(scene.stream, ks_file_sink(fd, "recording", false, 0), &err), 0);
	put_file(&scene, 1, (struct ks_build_id){ 0 });
	put_sample(&scene, bare.start);
	put_file(&scene, 2, id);
	PUT(&scene, ks_guest_function_chunk, 2, named.start, named.size, "recorded");
	PUT(&scene, ks_guest_function_chunk, 2, bare.start, bare.size, "");
	put_sample(&scene, named.start);
	put_sample(&scene, bare.start);
	put_sample(&scene, bare.start + 1);
	end_rounds(&scene);
	PUT(&scene, ks_guest_task_chunk, getpid(), 2, 2, .comm = "later");
	end_rounds(&scene);
	assert_int_equal(ks_stream_finish(scene.stream, &err), 0);
	unlink(copy);
	rmdir(folder);

	KS_AUTO_FREE char *stored = functions_in(fd);

	assert_string_equal(stored, "2:recorded 2: 2:ks_stream_open ");
}

static void sweep_after_files(struct scene *scene, uint32_t from, uint32_t to)
{
	for (uint32_t number = from; number <= to; number++) {
		put_file(scene, number, (struct ks_build_id){ 0 });
		PUT(scene, ks_guest_function_chunk, number, number, 1, "");
	}
	end_rounds(scene);

	struct ks_sweep sweep = ks_sweep_begin(ks_stream_session(scene->stream)->machines);

	ks_sweep_finish(&sweep);
}

TEST(a_sweep_keeps_the_files_that_may_be_mapped_again_and_no_others)
{
	KS_SCOPED(scene) scene = { 0 };

	scene_open(&scene, NULL);

	struct ks_machines *machines = ks_stream_session(scene.stream)->machines;

	sweep_after_files(&scene, 1, KS_GUEST_LIVE_FILES);

	const struct ks_machine *vm = ks_machines_get(machines, getpid());
	size_t dsos = machines->dsos.len, strings = machines->strings.by_hash.len;

	assert_string_equal(
		ks_place_name(machines, (struct ks_place){ ks_map_get(&vm->files, 1), 1 }).symbol,
		"app+0x1");
	sweep_after_files(&scene, KS_GUEST_LIVE_FILES + 1, 3 * KS_GUEST_LIVE_FILES);
	assert_null(ks_map_get(&vm->files, 1));
	assert_int_equal(machines->dsos.len, dsos);
	assert_int_equal(machines->strings.by_hash.len, strings);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			names_that_a_scan_finds_later_are_stored_once_and_for_the_right_file),
		cmocka_unit_test(a_sweep_keeps_the_files_that_may_be_mapped_again_and_no_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
