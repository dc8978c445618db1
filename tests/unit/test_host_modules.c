/* The times that the recorder gives to a host module's coming and going. */
#include "helpers.h"

#include "base/bytes.h"
#include "capture/annotate/host_modules.h"
#include "machine/session.h"

#define FIRST "made_up_first 4096 0 - Live 0xffffffffc0100000\n"
#define SECOND "made_up_second 4096 0 - Live 0xffffffffc0100000\n"
#define MMAP_PATH_AT 40

static struct {
	struct ks_session *session;
	const char *modules;
	unsigned int uevents;
	uint64_t time_ns;
} host;

char *fake_read_text(const char *path, ...) __asm__("__wrap_ks_read_text");
uint64_t fake_time_ns(const void *recorder) __asm__("__wrap_ks_recorder_time_ns");
void *fake_stream(const void *recorder) __asm__("__wrap_ks_recorder_stream");
struct ks_session *fake_session(const void *stream) __asm__("__wrap_ks_stream_session");
uint64_t fake_chunk_id(const void *stream) __asm__("__wrap_ks_stream_chunk_id");

char *fake_read_text(const char *path, ...)
{
	return !strcmp(path, "/proc/modules") ? ks_strdup(host.modules)
					      : ks_format("%u", host.uevents);
}

uint64_t fake_time_ns(const void *recorder KS_UNUSED)
{
	return host.time_ns;
}

void *fake_stream(const void *recorder KS_UNUSED)
{
	return NULL;
}

struct ks_session *fake_session(const void *stream KS_UNUSED)
{
	return host.session;
}

uint64_t fake_chunk_id(const void *stream KS_UNUSED)
{
	return 1;
}

/* @listings are /proc/modules at the times 0, 1 and so on. @expected has each mapping's time. */
static void check(const char *const *listings, const char *expected)
{
	const struct perf_event_attr attr = { .size = sizeof(attr),
					      .sample_type = PERF_SAMPLE_TIME,
					      .sample_id_all = 1 };
	KS_SCOPED(ks_header) header = { 0 };
	KS_SCOPED(ks_buf) records = { 0 };
	KS_SCOPED(ks_buf) told = { 0 };
	struct ks_session session = { .header = &header };
	struct ks_annotator annotator = ks_host_module_annotator();

	ks_attrs_add(&header.attrs, &attr, "cpu-clock", false);
	host = (typeof(host)){ &session, .modules = listings[0] };
	assert_int_equal(annotator.start(annotator.context, NULL, NULL), 0);
	while (listings[++host.time_ns]) {
		host.uevents += strcmp(host.modules, listings[host.time_ns]) != 0;
		host.modules = listings[host.time_ns];
		assert_int_equal(annotator.round(annotator.context, NULL, &records, NULL), 0);
	}
	annotator.free(annotator.context);
	host.session = NULL;

	for (size_t at = 0, size; at < records.len; at += size) {
		const uint8_t *record = records.items + at;

		size = ks_load_u16(record + offsetof(struct perf_event_header, size), false);
		ks_buf_format(&told, "%s%s %d", at ? ", " : "", (const char *)record + MMAP_PATH_AT,
			      (int)ks_load_u64(record + size - sizeof(uint64_t), false));
	}
	assert_string_equal(ks_buf_text(&told), expected);
}

TEST(a_swap_within_one_round_leaves_that_round_unnamed)
{
	check((const char *[]){ FIRST, FIRST, SECOND, NULL }, "[unknown] 1, [made_up_second] 2");
}

/* A listing has the time of the last sample before it, so the first module may have run after 1. */
TEST(a_load_in_the_round_after_an_unload_is_not_dated_back)
{
	check((const char *[]){ FIRST, "", SECOND, NULL }, "[unknown] 1, [made_up_second] 2");
}

TEST(a_later_load_names_the_whole_round_in_which_it_came)
{
	check((const char *[]){ FIRST, "", "", SECOND, NULL }, "[unknown] 1, [made_up_second] 2");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_swap_within_one_round_leaves_that_round_unnamed),
		cmocka_unit_test(a_load_in_the_round_after_an_unload_is_not_dated_back),
		cmocka_unit_test(a_later_load_names_the_whole_round_in_which_it_came),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
