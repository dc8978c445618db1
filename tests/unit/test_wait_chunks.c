/* The chunks of --off-cpu read back as they were written, however their records are padded. */
#include "helpers.h"
#include "perfdata/chunks/wait_chunks.h"

#define CHUNK_HEAD_BYTES 40

static struct ks_cursor body_at(const struct ks_buf *records, size_t *at)
{
	const uint8_t *record = records->items + *at;
	size_t size = ks_load_u16(record + 6, false);

	*at += size;
	return ks_cursor_over(record + CHUNK_HEAD_BYTES, size - CHUNK_HEAD_BYTES, false);
}

TEST(a_wait_keeps_its_names_and_frames)
{
	static const char letters[] = "abcdefghijklmnop";

	for (size_t skipped = 0; skipped < 2 * sizeof(letters); skipped++) {
		struct ks_wait_chunk read, wait = { .tid = 7,
						    .kind = KS_WAIT_IDLE,
						    .comm = &letters[skipped / 2],
						    .cgroup = skipped % 2 ? "/web" : "",
						    .count = 3,
						    .kernel_count = 2,
						    .wchan = 1,
						    .ips = { 1, 2, 3 } };
		KS_SCOPED(ks_buf) records = { 0 };
		size_t at = 0;

		ks_wait_chunk_encode(&records, 1, 2, &wait);

		struct ks_cursor body = body_at(&records, &at);

		ks_wait_chunk_get(&body, &read);
		assert_false(body.failed);
		assert_string_equal(read.comm, wait.comm);
		assert_string_equal(read.cgroup, wait.cgroup);
		assert_true(read.tid == 7 && read.kind == KS_WAIT_IDLE && read.count == 3 &&
			    read.kernel_count == 2 && read.wchan == 1 && read.ips[2] == 3);
	}
}

TEST(more_samples_than_a_record_holds_are_all_kept)
{
	struct ks_wait_samples samples = { .vmm_pid = 9 }, read = { 0 };
	KS_SCOPED(ks_buf) records = { 0 };
	int32_t next_tid = 0;

	for (int32_t tid = 0; tid < 20000; tid++)
		KS_VEC_PUSH(&samples, (struct ks_wait_sample){ tid, (uint64_t)tid << 20 });
	ks_wait_samples_encode(&records, 1, 2, &samples);
	for (size_t at = 0; at < records.len;) {
		struct ks_cursor body = body_at(&records, &at);

		ks_wait_samples_get(&body, &read);
		assert_true(!body.failed && read.vmm_pid == 9);
		KS_VEC_FOR_EACH(sample, &read) {
			assert_int_equal(sample->weight_ns, (uint64_t)next_tid << 20);
			assert_int_equal(sample->tid, next_tid++);
		}
	}
	assert_int_equal(next_tid, 20000);
	free(samples.items);
	free(read.items);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_wait_keeps_its_names_and_frames),
		cmocka_unit_test(more_samples_than_a_record_holds_are_all_kept),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
