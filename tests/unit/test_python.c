/*
 * Steps real interpreters one instruction at a time, and compares the Python frames that are found
 * at each with those that Python itself reports. TEST_PYTHONS may list interpreters, by colons.
 */
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/interner.h"
#include "base/text.h"
#include "helpers.h"
#include "program/eh_frame.h"
#include "program/python/frames.h"
#include "program/python/interpreter.h"
#include "program/unwinder.h"

#define KS_WALK_STEP static
#include "program/python/walk.h"

#define MAX_FRAMES 255
#define MAX_MAPPINGS 64
#define MAX_STEPS 100000

struct traced_mapping {
	uint64_t start, end, offset;
	struct ks_span file;
	struct ks_image *image;
};

static struct {
	pid_t pid;
	struct traced_mapping mappings[MAX_MAPPINGS];
	size_t mapping_count;
	struct ks_unwinder *unwinder;
	struct ks_image *image; /* the interpreter's */
	struct ks_python_interpreter interpreter;
	uint64_t bias;

	struct ks_python_walk walk;
	bool has_missed;
	uint64_t reads, failing_read; /* the read with this number fails, if it is not 0 */

	struct ks_user_frame frames[MAX_FRAMES];
	struct ks_python_native_frame native[MAX_FRAMES];
	size_t native_count;
	uint64_t thread_pointer;
	size_t runs, runs_in_evaluator;
} traced;

static uint64_t moment; /* counts the stops of all threads */

/* Reads within one page. Pages are kept until the thread moves on, which saves most system calls.
 */
static bool read_memory(void *to, uint64_t address, size_t size)
{
	static struct {
		uint64_t address, moment;
		uint8_t bytes[4096];
	} pages[251];
	__auto_type page = &pages[address / 4096 % KS_ARRAY_LEN(pages)];
	uint64_t start = address - address % 4096;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec from = { (void *)start, 4096 };

	assert_true(address % 4096 + size <= 4096);
	if ((page->address != start || page->moment != moment) &&
	    process_vm_readv(traced.pid, &(struct iovec){ page->bytes, 4096 }, 1, &from, 1, 0) !=
		    4096)
		return false;
	page->address = start;
	page->moment = moment;
	memcpy(to, page->bytes + address % 4096, size);
	return true;
}

static inline struct ks_python_walk *python_walk(void)
{
	return &traced.walk;
}

static inline int python_copy(void *to, __u64 address, __u64 size)
{
	return ++traced.reads != traced.failing_read && read_memory(to, address, size);
}

static inline __u64 python_word(__u64 address)
{
	uint64_t word = 0;

	traced.has_missed |= address % 8 || !python_copy(&word, address, sizeof(word));
	return word;
}

static inline int python_has_missed(void)
{
	return traced.has_missed;
}

/* ---- The native stack ---- */

static void read_mappings(void)
{
	char line[4352], path[4096], mode[5];
	struct traced_mapping at = { 0 };
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d/maps", traced.pid);

	FILE *maps = fopen(path, "re");

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps) && traced.mapping_count < MAX_MAPPINGS) {
		/* NOLINTNEXTLINE(cert-err34-c) */
		if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %4095s",
			   &at.start, &at.end, mode, &at.offset, path) != 5 ||
		    mode[2] != 'x' || *path != '/')
			continue;

		struct traced_mapping *mapping = &traced.mappings[traced.mapping_count++];
		int fd = open(path, O_RDONLY | O_CLOEXEC);

		assert_int_equal(fstat(fd, &status), 0);
		*mapping = at;
		mapping->file.len = (size_t)status.st_size;
		mapping->file.data = mmap(NULL, mapping->file.len, PROT_READ, MAP_PRIVATE, fd, 0);
		close(fd);
		mapping->image = ks_image_of_bytes(&mapping->file);
		if (ks_python_recognize(mapping->image, &traced.interpreter)) {
			traced.image = mapping->image;
			traced.bias = at.end - 4096 -
				      ks_image_address_of(traced.image,
							  at.offset + at.end - 4096 - at.start);
		}
	}
	fclose(maps);
}

static struct ks_span bytes_at(void *context KS_UNUSED, uint64_t address, size_t size)
{
	static uint8_t bytes[64];

	return size <= sizeof(bytes) && read_memory(bytes, address, size)
		       ? (struct ks_span){ bytes, size }
		       : (struct ks_span){ 0 };
}

static bool find_code(void *context KS_UNUSED, uint64_t address, struct ks_code_place *out)
{
	for (size_t i = 0; i < traced.mapping_count; i++) {
		const struct traced_mapping *at = &traced.mappings[i];

		if (address >= at->start && address < at->end) {
			*out = (struct ks_code_place){ at->image,
						       .offset = address - at->start + at->offset };
			return true;
		}
	}
	return false;
}

static struct ks_registers read_registers(pid_t tid)
{
	struct ks_registers registers = { .is_interrupted = true };
	struct user_regs_struct r;

	assert_int_equal(
		ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &(struct iovec){ &r, sizeof(r) }), 0);
#ifdef __x86_64__
	const uint64_t values[] = { r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
				    r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip };

	traced.thread_pointer = r.fs_base;
#else
	uint64_t values[KS_DWARF_REGISTERS];

	memcpy(values, &r, sizeof(values));
	ptrace(PTRACE_GETREGSET, tid, NT_ARM_TLS, &(struct iovec){ &traced.thread_pointer, 8 });
#endif
	for (unsigned int i = 0; i < KS_ARRAY_LEN(values); i++)
		ks_register_set(&registers, i, values[i]);
	return registers;
}

static void unwind(pid_t tid)
{
	const struct ks_process_view view = { traced.image->abi, (UINT64_C(1) << 48) - 1, bytes_at,
					      .find_code = find_code };
	struct ks_code_place place;
	bool is_whole;

	moment++;
	traced.native_count = ks_unwind(traced.unwinder, &view, read_registers(tid), traced.frames,
					MAX_FRAMES, &is_whole);
	for (size_t i = 0; i < traced.native_count; i++)
		traced.native[i] = (struct ks_python_native_frame){
			traced.frames[i].sp,
			find_code(NULL, traced.frames[i].ip, &place) && place.image == traced.image
		};
}

/* ---- The Python frames ---- */

static void take_chain(void)
{
	traced.walk.layout = ks_python_layout_at(&traced.interpreter, traced.bias);
	traced.has_missed = false;
	traced.reads = 0;
	python_take_chain(&traced.walk, traced.thread_pointer);
}

static bool is_in_evaluator(uint64_t ip)
{
	struct ks_fde fde;

	return ks_fde_find(traced.image, ks_image_offset_of(traced.image, ip - traced.bias),
			   &fde) &&
	       fde.start == ks_image_offset_of(traced.image, traced.interpreter.evaluator_address);
}

/* Describes the frames as the script does. */
static const char *describe_chain(struct ks_buf *out)
{
	struct ks_python_frame frames[MAX_FRAMES];
	size_t count = ks_python_frames((struct ks_span){ traced.walk.chain, traced.walk.size },
					traced.native, traced.native_count, frames, MAX_FRAMES);

	out->len = 0;
	for (size_t i = 0; i < count; i++) {
		ks_python_text_utf8(out, frames[i].file);
		ks_buf_u8(out, ':');
		ks_python_text_utf8(out, frames[i].name);
		ks_buf_u8(out, ';');
		if (i && frames[i].native == frames[i - 1].native)
			continue;
		traced.runs++;
		traced.runs_in_evaluator += is_in_evaluator(traced.frames[frames[i].native].ip);
	}
	return ks_buf_text(out);
}

static void stop(pid_t tid)
{
	if (ptrace(PTRACE_SEIZE, tid, 0, 0))
		skip();
	assert_int_equal(ptrace(PTRACE_INTERRUPT, tid, 0, 0), 0);
	assert_int_equal(waitpid(tid, NULL, __WALL), tid);
}

/* The thread does not hold the GIL. Whatever is missing may cut its frames, but change none. */
static void check_waiting_thread(pid_t tid, const char *truth)
{
	KS_SCOPED(ks_buf) text = { 0 };

	stop(tid);
	unwind(tid);
	take_chain();
	assert_string_equal(describe_chain(&text), truth);
	for (traced.failing_read = traced.reads; traced.failing_read; traced.failing_read--) {
		take_chain();
		describe_chain(&text);
		assert_true(text.len <= strlen(truth));
		assert_memory_equal(text.items, truth, text.len);
	}
	take_chain();
	while (--traced.native_count) {
		describe_chain(&text);
		assert_memory_equal(text.items, truth, text.len);
	}

	/* A chain does not fit the stack of another thread, or the frames of another file. */
	unwind(tid);
	for (size_t i = 0; i < traced.native_count; i++)
		traced.native[i].sp += 8 << 20;
	assert_string_equal(describe_chain(&text), "");
	unwind(tid);
	for (size_t i = 0; i < traced.native_count; i++)
		traced.native[i].is_in_interpreter = false;
	assert_string_equal(describe_chain(&text), "");
	assert_int_equal(ptrace(PTRACE_DETACH, tid, 0, 0), 0);
}

/* A stack changes by calls and returns, so it never turns straight into a sibling's. */
static bool is_call_or_return(const char *before, const char *after)
{
	return ks_ends_with(before, after) || ks_ends_with(after, before);
}

/* Steps until each true stack has been found. No other may ever be found. */
static void check_busy_thread(pid_t tid, const struct ks_interner *truth)
{
	KS_AUTO_FREE bool *is_found = ks_calloc(truth->keys.len, sizeof(*is_found));
	size_t steps = 0, bare_steps = 0, covered = 0;
	KS_SCOPED(ks_buf) text = { 0 };
	const char *last = "";

	stop(tid);
	for (; covered < truth->keys.len && steps < MAX_STEPS; steps++) {
		assert_int_equal(ptrace(PTRACE_SINGLESTEP, tid, 0, 0), 0);
		assert_int_equal(waitpid(tid, NULL, __WALL), tid);
		unwind(tid);
		take_chain();

		uint64_t address = traced.frames[0].ip - traced.bias;

		if (ks_python_is_entering(&traced.interpreter, address) ||
		    !*describe_chain(&text)) {
			bare_steps++;
			continue;
		}

		uint32_t number = ks_interner_find(truth, text.items, text.len);

		if (number == KS_NOT_INTERNED)
			fail_msg("at %#" PRIx64 ", Python never has %s", address, text.items);
		if (!is_call_or_return(last, (const char *)text.items))
			fail_msg("at %#" PRIx64 ", %s follows %s", address, text.items, last);
		last = truth->keys.items[number].data;
		covered += !is_found[number];
		is_found[number] = true;
	}
	print_message("%zu stacks in %zu steps, %zu of them with no Python frames\n", covered,
		      steps, bare_steps);
	for (size_t i = 0; i < truth->keys.len; i++)
		if (!is_found[i])
			fail_msg("never found %s", (const char *)truth->keys.items[i].data);
	assert_in_range(bare_steps, 0, steps / 5);
	/* A compiler moves the evaluator's rare paths out of its bounds. */
	assert_in_range(traced.runs_in_evaluator, traced.runs * 9 / 10, traced.runs);
}

static FILE *start(const char *python)
{
	int ends[2];

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	traced.pid = fork();
	assert_true(traced.pid >= 0);
	if (!traced.pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ends[1], STDOUT_FILENO);
		execl(python, python, "-I", FIXTURES "/python_calls.py", NULL);
		_exit(127);
	}
	close(ends[1]);
	return fdopen(ends[0], "r");
}

static int end(void **state KS_UNUSED)
{
	if (traced.pid > 0) {
		kill(traced.pid, SIGKILL);
		while (waitpid(-1, NULL, __WALL) > 0)
			;
	}
	for (size_t i = 0; i < traced.mapping_count; i++) {
		ks_image_free(traced.mappings[i].image);
		munmap((void *)traced.mappings[i].file.data, traced.mappings[i].file.len);
	}
	ks_unwinder_free(traced.unwinder);
	memset(&traced, 0, sizeof(traced));
	return 0;
}

static void check_interpreter(const char *python)
{
	KS_SCOPED(ks_interner) truth = { 0 };
	FILE *output = start(python);
	char line[8192], *rest;

	print_message("%s\n", python);
	traced.unwinder = ks_unwinder_new();
	do {
		assert_non_null(fgets(line, sizeof(line), output));
		if (*line == 'u')
			skip();
		line[strcspn(line, "\n")] = 0;
		rest = strchr(line, ' ') + 1;
		if (!traced.mapping_count)
			read_mappings();
		assert_non_null(traced.image);
		if (*line == 's') {
			ks_intern(&truth, rest, strlen(rest));
		} else if (*line == 'w') {
			pid_t tid = (pid_t)strtol(rest, &rest, 10);

			check_waiting_thread(tid, rest + 1);
		}
	} while (*line != 'b');
	fclose(output);
	assert_true(truth.keys.len > 20);
	check_busy_thread((pid_t)strtol(rest, NULL, 10), &truth);
}

TEST(frames_are_true_at_every_instruction)
{
	KS_AUTO_FREE char *list = ks_strdup(getenv("TEST_PYTHONS") ?: "/usr/bin/python3");

	for (char *rest = list, *python; (python = strsep(&rest, ":"));) {
		check_interpreter(python);
		end(NULL);
	}
}

TEST(another_program_is_no_interpreter)
{
	traced.pid = getpid();
	read_mappings();
	traced.pid = 0;
	assert_true(traced.mapping_count > 1);
	assert_null(traced.image);
}

TEST(any_text_becomes_one_valid_string)
{
	const uint8_t wide[] = { 'a', 0, 0, 0, 0, 0, 0, 0, 0x80, 0xdc, 0, 0, 0, 0, 0x11, 0, 'b' };
	uint8_t cut[KS_PYTHON_TEXT_BYTES];
	KS_SCOPED(ks_buf) text = { 0 };

	assert_string_equal(
		ks_python_text_utf8(&text, (struct ks_python_text){ { wide, sizeof(wide) }, 4 }),
		"a\ufffd\ufffd\ufffd");
	memset(cut, 'x', sizeof(cut));
	ks_python_text_utf8(&text, (struct ks_python_text){ { cut, sizeof(cut) }, 1 });
	assert_memory_equal(text.items + text.len - 4, "x...", 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(frames_are_true_at_every_instruction, end),
		cmocka_unit_test_teardown(another_program_is_no_interpreter, end),
		cmocka_unit_test(any_text_becomes_one_valid_string),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
