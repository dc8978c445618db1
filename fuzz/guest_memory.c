/*
 * A hostile guest. The input damages a made-up guest's RAM and fills its stack, so that it reaches
 * far behind the checks that random bytes would never pass. Then every decoder runs on that.
 */
#include "fuzz.h"

#include <assert.h>

#include "fake_guest.h"
#include "guest/kernel/pressure.h"
#include "guest/unwind/named_stack.h"
#include "guest/user/paths.h"
#include "guest/user/spaces.h"

#define STACK_WORDS 64

static void damage(struct fake_guest *guest, struct ks_cursor *input, uint64_t *stack)
{
	uint64_t size = guest->end_gva - guest->text_gva;

	while (ks_cursor_left(input)) {
		uint8_t how = ks_cursor_u8(input);
		uint64_t gva = guest->text_gva + ks_cursor_u32(input) % size;
		uint64_t *word = &stack[how / 4 % STACK_WORDS];

		if (how % 4 == 0)
			*fake_at(guest, gva) = ks_cursor_u8(input);
		else if (how % 4 == 1)
			fake_put(guest, gva / 8 * 8, guest->text_gva + ks_cursor_u32(input) % size);
		else if (how % 4 == 2)
			*word = fake_return(guest, gva % FAKE_FUNCTIONS, gva >> 8 & 1);
		else
			*word = guest->task.stack_gva + FAKE_STACK_BYTES - gva % 1024;
	}
}

static void read_code(struct ks_guest_code *code)
{
	KS_SCOPED(ks_guest_cpus) cpus = { 0 };

	ks_guest_code_refresh(code);
	ks_guest_cpus_list(code->kernel, &cpus);
	KS_VEC_FOR_EACH(text, &code->modules) {
		const struct ks_symbol *function =
			ks_guest_code_function(code, (*text)->module.text_gva);

		fuzz_touch_text(function ? function->name : NULL);
		ks_guest_code_rule(code, (*text)->module.text_gva);
	}
}

static void read_pressure(struct ks_guest_kernel *kernel)
{
	struct ks_guest_pressure *pressure = ks_guest_pressure_new(kernel);

	for (int turn = 0; pressure && turn < 2; turn++)
		ks_guest_pressure_read(pressure, kernel);
	ks_guest_pressure_free(pressure);
}

static void read_mapping(struct ks_guest_kernel *kernel, const struct ks_guest_task *task)
{
	KS_AUTO(ks_guest_files) files = ks_guest_files_new(kernel, NULL, NULL);
	KS_AUTO(ks_guest_spaces) spaces = ks_guest_spaces_new(kernel, files, 1);

	for (uint64_t gpa = 0; gpa <= FAKE_TEXT_GPA; gpa += FAKE_TEXT_GPA) {
		ks_guest_spaces_begin_round(spaces, 0);

		const struct ks_guest_region *region =
			ks_guest_spaces_find(spaces, ks_guest_spaces_get(spaces, task), task,
					     FAKE_USER_GVA + 0x1000,
					     (struct ks_guest_page){ .gpa = gpa })
				.region;

		assert(!region || !region->file || !strstr(region->file->path, "/../"));
	}
}

/* The process has ended, so that only the sampled page can tell its file. */
static void read_page_cache(struct ks_guest_kernel *kernel, const struct fake_guest *guest)
{
	KS_AUTO(ks_guest_files) files = ks_guest_files_new(kernel, NULL, NULL);
	KS_AUTO(ks_guest_spaces) spaces = ks_guest_spaces_new(kernel, files, 1);
	KS_SCOPED(ks_buf) path = { 0 };
	struct ks_guest_task ended = guest->task;
	struct ks_function function;

	ended.exec_id++;
	ks_guest_spaces_begin_round(spaces, 0);

	const struct ks_guest_region *region =
		ks_guest_spaces_find(
			spaces, ks_guest_spaces_get(spaces, &ended), &ended, FAKE_USER_GVA,
			(struct ks_guest_page){ guest->folio_gpa, .inode_gva = guest->inode_gva })
			.region;

	if (region && region->file &&
	    ks_guest_file_function(region->file, FAKE_FOLIO_OFFSET, &function))
		fuzz_touch_text(function.name);
	ks_guest_cgroup_path(kernel, guest->task.cgroup_gva, &path);
}

static void unwind(struct ks_guest_code *code, const struct fake_guest *guest,
		   const uint64_t *words)
{
	static struct ks_snapshot snapshot;
	KS_AUTO(ks_unwinder) unwinder = ks_unwinder_new();
	KS_AUTO(ks_guest_files) files = ks_guest_files_new(code->kernel, NULL, NULL);
	KS_AUTO(ks_guest_spaces) spaces = ks_guest_spaces_new(code->kernel, files, 1);
	KS_SCOPED(ks_solver) solver = { .code = code };
	struct ks_span bytes = { (const uint8_t *)words, STACK_WORDS * sizeof(*words) };
	struct ks_guest_stack stack;

	snapshot =
		(struct ks_snapshot){ words[0], words[1], .task = guest->task, .piece_count = 2 };
	snapshot.pieces[0] =
		(struct ks_snapshot_piece){ guest->task.stack_gva + FAKE_STACK_BYTES - bytes.len,
					    bytes };
	snapshot.pieces[1] = (struct ks_snapshot_piece){ snapshot.ip, bytes };
	memcpy(snapshot.regs, words, sizeof(snapshot.regs));
	snapshot.irq_top_gva = words[2];
	snapshot.next_stack_gva = words[3];
	snapshot.entry_top_gva = words[4];
	for (int has_sp = 0; has_sp < 2; has_sp++) {
		snapshot.has_sp = has_sp;
		ks_unwind_kernel(&solver, &snapshot, &stack);
		ks_unwind_user(unwinder, code->kernel, spaces, &snapshot, &stack);
		assert(stack.count && stack.ips[0] == snapshot.ip);
	}
}

/* The task's first two words become its links, in a ring whose head lies after all else. */
static void list_tasks(struct ks_guest_code *code, const struct fake_guest *guest)
{
	struct ks_task_list list = { .kernel = code->kernel };
	__auto_type at = &code->kernel->layout.task;
	uint64_t head = KS_ALIGN_UP(guest->end_gva, 8), task = guest->task.gva;

	at->tasks = at->thread_node = 0;
	at->state = at->exec_id;
	at->saved_sp = at->comm;
	code->kernel->at.init_task = head;
	for (uint64_t link = 0; link < 16; link += 8) {
		fake_put(guest, head + link, task);
		if (ks_guest_uint(fake_at(guest, task + link), 8) == task)
			fake_put(guest, task + link, head);
	}
	if (ks_task_list_prepare(&list))
		return;

	KS_AUTO(ks_stack_namer) namer = ks_stack_namer_new(code, &list);
	KS_SCOPED(ks_task_walk) walk = { .list = &list };
	char name[KS_TASK_NAME_BYTES];
	struct ks_listed_task found;
	struct ks_named_stack stack;

	while (ks_task_walk_next(&walk, &found)) {
		ks_task_name(&list, &found, name);
		fuzz_touch_text(name);
		if (ks_stack_namer_read(namer, &found, &stack))
			KS_VEC_FOR_EACH(frame, &stack.names)
				fuzz_touch_text(*frame);
	}
}

/* Not through the search, which would wait for the clock of a kernel that is damaged. */
static struct ks_guest_kernel *find_kernel(const struct fake_guest *guest)
{
	struct ks_span image = { fake_at(guest, guest->text_gva),
				 guest->end_gva - guest->text_gva };
	size_t at = 0;

	if (!ks_kallsyms_find_tokens(image, &at))
		return NULL;
	return ks_guest_kernel_new(guest->options.arch, &guest->ram, FAKE_TEXT_GPA + at,
				   (struct ks_image_guess){ 0 });
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ks_cursor input = ks_cursor_over(data, size, false);
	uint8_t layout = ks_cursor_u8(&input) % FAKE_LAYOUTS, bits = ks_cursor_u8(&input);
	uint64_t stack[STACK_WORDS] = { 0 };
	KS_SCOPED(fake_guest) guest;

	fake_guest_init(&guest, (struct fake_options){
					bits & 1 ? &ks_guest_arm64 : &ks_guest_x86_64, layout,
					bits >> 1 & 3, bits & 8, .rb_tree = bits & 16,
					.page_cache = bits & 64, .no_variables = bits & 128,
					.uses_variables = (bits & 136) == 128 });
	guest.ram.unplaced = bits & 32;
	guest.absent_gpa = FAKE_TEXT_GPA + UINT64_C(4096) * (size % 32);
	guest.absent_bytes = size & 32 ? 4096 : 0;
	damage(&guest, &input, stack);

	KS_AUTO(ks_guest_kernel) kernel = find_kernel(&guest);

	if (!kernel)
		return 0;
	ks_guest_kernel_read_layout(kernel);
	guest.absent_bytes = 0;
	for (uint64_t second = 0; second < 2; second++)
		ks_guest_kernel_retry(kernel, second << 30);

	KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);

	read_code(code);
	read_pressure(kernel);
	read_mapping(kernel, &guest.task);
	read_page_cache(kernel, &guest);
	unwind(code, &guest, stack);
	list_tasks(code, &guest);
	return 0;
}
