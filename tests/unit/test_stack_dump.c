#include "helpers.h"

#include "perfdata/format/encode.h"
#include "perfdata/format/stack_dump.h"

enum { ROOM = 256, DATA_SOURCE = 0x5a5a };

static void put_sample(struct ks_buf *out, const struct ks_attr *attr, uint16_t cpumode,
		       size_t room, size_t copied, bool has_registers)
{
	KS_SCOPED(ks_buf) rest = { 0 };

	ks_buf_u64(&rest, has_registers ? PERF_SAMPLE_REGS_ABI_64 : PERF_SAMPLE_REGS_ABI_NONE);
	for (uint64_t i = 0; has_registers && i < 3; i++)
		ks_buf_u64(&rest, 100 + i);
	ks_buf_u64(&rest, room);
	for (size_t i = 0; i < room; i++)
		ks_buf_u8(&rest, (uint8_t)i);
	if (room)
		ks_buf_u64(&rest, copied);
	ks_buf_u64(&rest, DATA_SOURCE);
	ks_encode_sample(out, cpumode,
			 &(struct ks_sample){ .ip = 0x1234, .rest = { rest.items, rest.len } },
			 &(struct ks_sample_id){ .attr = attr });
	ks_encode_mark(out, KS_RECORD_FINISHED_ROUND);
}

TEST(dumps_shrink_to_what_was_copied_and_guests_keep_none)
{
	static const struct {
		uint16_t cpumode;
		size_t copied, kept;
	} cases[] = {
		{ PERF_RECORD_MISC_USER, ROOM, ROOM },	{ PERF_RECORD_MISC_GUEST_KERNEL, ROOM, 0 },
		{ PERF_RECORD_MISC_KERNEL, 20, 24 },	{ PERF_RECORD_MISC_USER, 0, 0 },
		{ PERF_RECORD_MISC_GUEST_USER, 64, 0 }, { PERF_RECORD_MISC_USER, ROOM, ROOM },
	};
	const struct perf_event_attr perf = {
		.size = sizeof(perf),
		.sample_type = PERF_SAMPLE_IP | KS_SAMPLE_STACK_DUMP | PERF_SAMPLE_DATA_SRC,
		.sample_regs_user = 0x1c0,
	};
	KS_SCOPED(ks_attrs) attrs = { 0 };
	KS_SCOPED(ks_buf) records = { 0 };
	KS_SCOPED(ks_buf) expected = { 0 };
	const struct ks_attr *attr = ks_attrs_add(&attrs, &perf, "cpu-clock", false);

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		put_sample(&records, attr, cases[i].cpumode, ROOM, cases[i].copied, true);
		put_sample(&expected, attr, cases[i].cpumode, cases[i].kept, cases[i].copied,
			   cases[i].cpumode <= PERF_RECORD_MISC_USER);
	}
	ks_stack_dumps_trim(&records, &attrs);
	assert_int_equal(records.len, expected.len);
	assert_memory_equal(records.items, expected.items, expected.len);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(dumps_shrink_to_what_was_copied_and_guests_keep_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
