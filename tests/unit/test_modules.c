/* What a live session keeps of a guest's kernel: its modules, and the names from a user's file. */
#include "helpers.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/stream/symbol_log.h"
#include "machine/model/modules.h"
#include "machine/sweep.h"
#include "perfdata/chunks/chunk.h"

#define VM 100
#define TEXT 0xffffffff9a000000
#define MODULES 0xffffffffc0000000
#define PAGE 4096

static const struct ks_header header;

static struct ks_machines *live_machines(const char *guestkallsyms)
{
	struct ks_machines *machines = ks_machines_new(
		&header, &(struct ks_symbol_options){ .guestkallsyms = guestkallsyms }, NULL);

	machines->is_live = true;
	return machines;
}

static struct ks_dso *load(struct ks_machines *machines, const char *path, uint64_t page,
			   uint64_t time_ns)
{
	uint64_t start = MODULES + 2 * page * PAGE;

	return ks_machine_load_module(
		machines, ks_machines_get(machines, VM),
		(struct ks_module_load){ path, NULL, start, start + PAGE, time_ns });
}

/* Returns how many objects are left after so many records, each at an address of its own. */
static size_t left_after(const char *path, uint64_t records)
{
	struct ks_machines *machines = live_machines(NULL);
	struct ks_kernel *kernel = &ks_machines_get(machines, VM)->kernel;

	kernel->anchor_address = TEXT;
	kernel->end = TEXT + PAGE;

	const struct ks_dso *module = load(machines, "[xfs]", 0, 1);

	for (uint64_t i = 1; i <= records; i++)
		load(machines, path, i, 1 + i);

	struct ks_sweep sweep = ks_sweep_begin(machines);

	ks_sweep_finish(&sweep);
	assert_ptr_equal(ks_kernel_code_at(kernel, MODULES, 0), module);
	assert_string_equal(ks_kernel_code_at(kernel, MODULES + 2 * records * PAGE, 0)->path, path);

	size_t objects = machines->dsos.len + kernel->loads.len + kernel->modules.count +
			 kernel->first_loads.count;

	ks_machines_free(machines);
	return objects;
}

TEST(unknown_ranges_do_not_pile_up)
{
	assert_int_equal(left_after(KS_UNKNOWN_CODE, 20000), left_after(KS_UNKNOWN_CODE, 10000));
}

TEST(bpf_programs_do_not_pile_up)
{
	assert_int_equal(left_after("[bpf]", 10000), left_after("[bpf]", 9000));
}

/* One round with a sample at @ip. Returns a letter for each chunk that the log writes. */
static const char *round_with(struct ks_symbol_log *log, struct ks_kernel *kernel, uint64_t ip,
			      enum ks_ip_kind kind)
{
	static char letters[8];
	KS_SCOPED(ks_buf) out = { 0 };
	size_t count = 0;

	ks_kernel_evidence_add(&kernel->evidence, ip, kind);
	ks_symbol_log_add(log, (struct ks_place){ kernel->dso, ip }, 1);
	ks_symbol_log_flush(log, 1, &out);
	for (size_t at = 0, size; at < out.len && count + 1 < sizeof(letters); at += size) {
		uint64_t time_ns;

		size = ks_load_u16(out.items + at + 6, false);

		struct ks_chunk chunk = ks_chunk_of_record((struct ks_span){ out.items + at, size },
							   false, &time_ns);
		struct ks_cursor body = ks_cursor_over(chunk.body.data, chunk.body.len, false);

		if (chunk.kind == KS_CHUNK_VERDICT)
			letters[count++] = "UPR"[ks_verdict_chunk_get(&body).verdict];
		else
			letters[count++] = 's';
	}
	letters[count] = '\0';
	return letters;
}

TEST(the_recorder_writes_each_verdict_before_the_names)
{
	static const char text[] = "ffffffff9a000000 T _text\n"
				   "ffffffff9a000000 T _stext\n"
				   "ffffffff9a001000 T native_write_msr\n"
				   "ffffffff9a002000 T work\n"
				   "ffffffff9a200000 T other_work\n"
				   "ffffffff9b000000 T _etext\n";
	KS_AUTO_CLOSE int fd = memfd_create("kallsyms", MFD_CLOEXEC);
	KS_AUTO_FREE char *path = ks_format("/proc/self/fd/%d", fd);

	assert_int_equal(write(fd, text, strlen(text)), strlen(text));

	struct ks_machines *machines = live_machines(path);
	struct ks_kernel *kernel = &ks_machines_get(machines, VM)->kernel;
	struct ks_symbol_log *log = ks_symbol_log_new(machines);

	assert_string_equal(round_with(log, kernel, TEXT + 0x2008, KS_IP_ANY), "Us");
	assert_string_equal(round_with(log, kernel, TEXT + 0x1008, KS_IP_MSR), "Ps");
	assert_string_equal(round_with(log, kernel, TEXT + 0x201008, KS_IP_MSR), "R");
	assert_string_equal(round_with(log, kernel, TEXT + 0x202008, KS_IP_ANY), "");
	ks_symbol_log_free(log);
	ks_machines_free(machines);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unknown_ranges_do_not_pile_up),
		cmocka_unit_test(bpf_programs_do_not_pile_up),
		cmocka_unit_test(the_recorder_writes_each_verdict_before_the_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
