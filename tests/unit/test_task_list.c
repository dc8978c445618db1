/* The walk over a made-up guest's tasks, while the guest changes them, and their saved stacks. */
#include "fake_guest.h"
#include "guest/unwind/named_stack.h"
#include "helpers.h"

#define SLOTS 64
#define POISON UINT64_C(0xdead000000000122)

/* Where members lie in the made-up task_struct. Its signal_struct follows it. */
enum { TASKS = 0, THREADS = 16, TID = 32, PID = 36, STATE = 40, EXIT_STATE = 44, COMM = 48 };
enum { ON_CPU = 64, SWITCHES = 72, STACK = 88, SAVED_SP = 104, THREAD_HEAD = 128 };

struct scene {
	struct fake_guest guest;
	struct ks_task_list list;
	struct ks_ram_source source; /* the guest's own */
	int32_t tids[SLOTS];	     /* 0 for a free slot */
	int32_t last_tid;
	uint64_t seed;
	void (*before_read)(struct scene *scene);
};

/* Each task has a page, beyond all else that the guest holds. The first is init_task. */
static uint64_t task_at(const struct scene *scene, size_t slot)
{
	return scene->guest.text_gva + (1 << 20) + 4096 * slot;
}

static uint64_t word_at(const struct scene *scene, uint64_t gva)
{
	return ks_guest_uint(fake_at(&scene->guest, gva), 8);
}

static void put_u32(const struct scene *scene, size_t slot, size_t member, uint32_t value)
{
	ks_store_u32(fake_at(&scene->guest, task_at(scene, slot) + member), value, false);
}

static void link_pair(const struct scene *scene, uint64_t first, uint64_t second)
{
	fake_put(&scene->guest, first, second);
	fake_put(&scene->guest, second + 8, first);
}

static void append(const struct scene *scene, uint64_t head, uint64_t node)
{
	link_pair(scene, word_at(scene, head + 8), node);
	link_pair(scene, node, head);
}

static void unlink_node(const struct scene *scene, uint64_t node)
{
	link_pair(scene, word_at(scene, node + 8), word_at(scene, node));
	fake_put(&scene->guest, node + 8, POISON);
}

/* A task that is its own @leader is a new process. */
static void start_task(struct scene *scene, size_t slot, size_t leader)
{
	uint64_t task = task_at(scene, slot), head = task_at(scene, leader) + THREAD_HEAD;

	memset(fake_at(&scene->guest, task), 0, 256);
	scene->tids[slot] = ++scene->last_tid;
	put_u32(scene, slot, TID, (uint32_t)scene->tids[slot]);
	put_u32(scene, slot, PID, (uint32_t)scene->tids[leader]);
	if (slot == leader) {
		link_pair(scene, head, head);
		append(scene, task_at(scene, 0) + TASKS, task + TASKS);
	}
	append(scene, head, task + THREADS);
}

static void end_task(struct scene *scene, size_t slot)
{
	if (word_at(scene, task_at(scene, slot) + TASKS))
		unlink_node(scene, task_at(scene, slot) + TASKS);
	unlink_node(scene, task_at(scene, slot) + THREADS);
	scene->tids[slot] = 0;
}

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	struct scene *scene = context;

	if (scene->before_read)
		scene->before_read(scene);
	scene->source.resident(scene->source.context, hva, count, out);
}

static bool copy_out(void *context, uint64_t hva, void *to, size_t size)
{
	const struct scene *scene = context;

	return scene->source.copy(scene->source.context, hva, to, size);
}

/* The slots 1 to 7 are processes, and each later one is a thread of the third or a process. */
static size_t leader_of(size_t slot)
{
	return slot >= 8 && slot % 4 >= 2 ? 3 : slot;
}

static void scene_init(struct scene *scene, const struct ks_guest_arch *arch)
{
	struct ks_guest_kernel *kernel;

	*scene = (struct scene){ .seed = 1 };
	fake_guest_init(&scene->guest, (struct fake_options){ .arch = arch });
	assert_int_equal(
		ks_guest_kernel_find(arch, &scene->guest.ram, scene->guest.hint, &kernel, NULL), 0);
	scene->source = kernel->ram.source;
	kernel->ram.source = (struct ks_ram_source){ find_resident, copy_out, scene,
						     .page_bytes = scene->source.page_bytes };

	__auto_type at = &kernel->layout.task;

	memset(at, 0xff, sizeof(*at));
	at->tasks = TASKS, at->thread_node = THREADS, at->tid = TID, at->pid = PID;
	at->state = STATE, at->exit_state = EXIT_STATE, at->comm = COMM, at->on_cpu = ON_CPU;
	at->switches = SWITCHES, at->stack = STACK, at->saved_sp = SAVED_SP;
	kernel->at.init_task = task_at(scene, 0);
	scene->list.kernel = kernel;
	assert_null(ks_task_list_prepare(&scene->list));
	link_pair(scene, task_at(scene, 0) + TASKS, task_at(scene, 0) + TASKS);
	for (size_t slot = 1; slot < SLOTS; slot++)
		start_task(scene, slot, leader_of(slot));
}

static void scene_fini(struct scene *scene)
{
	ks_guest_kernel_free(scene->list.kernel);
	fake_guest_fini(&scene->guest);
}

struct outcome {
	uint64_t first_tids; /* a bit for each of the tasks that the scene began with */
	bool is_partial;
};

#define ALL_TIDS (UINT64_MAX - 1)

static struct outcome walk_all(struct scene *scene, void (*in_pauses)(struct scene *scene))
{
	KS_SCOPED(ks_task_walk) walk = { .list = &scene->list };
	struct ks_listed_task found;
	uint64_t tids = 0;

	while (ks_task_walk_next(&walk, &found)) {
		uint64_t bit = found.task.tid < SLOTS ? UINT64_C(1) << found.task.tid : 0;

		assert_false(tids & bit);
		assert_true(!bit || found.task.pid == (int32_t)leader_of((size_t)found.task.tid));
		tids |= bit;
		if (in_pauses) {
			in_pauses(scene);
			ks_task_walk_resume(&walk);
		}
	}
	return (struct outcome){ tids, walk.is_partial };
}

TEST(every_thread_is_listed_with_one_read)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	walk_all(&scene, NULL);
	scene.guest.copies = 0;

	struct outcome outcome = walk_all(&scene, NULL);

	assert_int_equal(outcome.first_tids, ALL_TIDS);
	assert_false(outcome.is_partial);
	/* One more is for the head of the list. */
	assert_int_equal(scene.guest.copies, SLOTS - 1 + 1);
}

/* Odd slots from 9 on come and go, and a new task takes the memory of one that has ended. */
#define LASTING_TIDS (UINT64_C(0x5555555555555500) | 0xfe)

static void change_one(struct scene *scene)
{
	size_t slot = 9 + 2 * test_random(&scene->seed, (SLOTS - 8) / 2);

	if (scene->tids[slot])
		end_task(scene, slot);
	else
		start_task(scene, slot, leader_of(slot));
}

static void change_many(struct scene *scene)
{
	for (int i = 0; i < 20; i++)
		change_one(scene);
}

/* Tasks that are born faster than they are read would keep a walk going until its limit. */
static void change_many_at_times(struct scene *scene)
{
	if (!test_random(&scene->seed, 16))
		change_many(scene);
}

TEST(lasting_tasks_are_listed_once_whatever_changes_under_the_walk)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	for (int run = 0; run < 400; run++) {
		scene.before_read = run % 2 ? change_one : NULL;
		scene.last_tid = 0;
		link_pair(&scene, task_at(&scene, 0) + TASKS, task_at(&scene, 0) + TASKS);
		for (size_t slot = 1; slot < SLOTS; slot++)
			start_task(&scene, slot, leader_of(slot));

		struct outcome outcome = walk_all(&scene, run % 2 ? NULL : change_many_at_times);

		assert_int_equal(outcome.first_tids & LASTING_TIDS, LASTING_TIDS);
		assert_false(outcome.is_partial);
	}
}

TEST(a_guest_may_hang_in_the_middle_of_removing_a_task)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	fake_put(&scene.guest, task_at(&scene, 6) + TASKS + 8, task_at(&scene, 4) + TASKS);
	assert_int_equal(walk_all(&scene, NULL).first_tids, ALL_TIDS);
}

TEST(a_task_that_is_not_resident_hides_no_other)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	for (size_t slot = 5; slot <= 14; slot += 9) {
		scene.guest.absent_gpa = (uint64_t)(fake_at(&scene.guest, task_at(&scene, slot)) -
						    scene.guest.bytes);
		scene.guest.absent_bytes = 4096;

		struct outcome outcome = walk_all(&scene, NULL);

		assert_int_equal(outcome.first_tids, ALL_TIDS - (UINT64_C(1) << slot));
		assert_true(outcome.is_partial);
	}
}

TEST(a_damaged_list_ends_the_walk)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	for (int run = 0; run < 300; run++) {
		KS_SCOPED(ks_task_walk) walk = { .list = &scene.list };
		uint64_t link = test_random(&scene.seed, 2) ? TASKS : THREADS;
		struct ks_listed_task found;
		size_t count = 0;

		link_pair(&scene, task_at(&scene, test_random(&scene.seed, SLOTS)) + link,
			  task_at(&scene, test_random(&scene.seed, SLOTS)) + link);
		while (ks_task_walk_next(&walk, &found))
			assert_true(++count < SLOTS);
	}
}

static struct ks_listed_task first_task(const struct scene *scene)
{
	struct ks_listed_task task = { .task = { task_at(scene, 1), .tid = 1 } };

	assert_true(ks_task_reread(&scene->list, &task));
	return task;
}

TEST(states_have_the_letters_of_ps)
{
	static const struct {
		uint32_t state, exit_state;
		char letter;
		bool is_blocked;
	} cases[] = {
		{ 0, 0, 'R', false },	    { 0x200, 0, 'R', false },	{ 0x2001, 0, 'S', false },
		{ 2, 0, 'D', true },	    { 0x102, 0, 'D', true },	{ 0x1000, 0, 'D', true },
		{ 0x8000, 0, 'D', false },  { 0x402, 0, 'I', false },	{ 0x2402, 0, 'I', false },
		{ 0x104, 0, 'T', false },   { 0x108, 0, 't', false },	{ 0x40, 0, 'P', false },
		{ 0x80, 0x20, 'Z', false }, { 0x80, 0x10, 'X', false },
	};
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		put_u32(&scene, 1, STATE, cases[i].state);
		put_u32(&scene, 1, EXIT_STATE, cases[i].exit_state);
		assert_int_equal(first_task(&scene).state, cases[i].letter);
		assert_int_equal(first_task(&scene).is_blocked, cases[i].is_blocked);
	}
}

/* The first task sleeps in copy, which read has called from the entry. */
static void put_to_sleep(struct scene *scene, size_t pushed_words)
{
	const struct fake_guest *guest = &scene->guest;
	uint64_t task = task_at(scene, 1), stack = task_at(scene, SLOTS);
	uint64_t regs = stack + ks_guest_user_regs_offset(scene->list.kernel);
	uint64_t sp = regs - UINT64_C(2) * FAKE_FRAME_BYTES;

	put_u32(scene, 1, STATE, 2);
	fake_put(guest, task + STACK, stack);
	fake_put(guest, regs - 8, fake_return(guest, FAKE_ENTRY, 0));
	fake_put(guest, regs - 8 - FAKE_FRAME_BYTES, fake_return(guest, FAKE_READ, 0));
	fake_put(guest, sp - 8, fake_return(guest, FAKE_COPY, 0));
	fake_put(guest, task + SAVED_SP, sp - 8 - 8 * pushed_words);
}

static void assert_stack(struct scene *scene, const char *expected)
{
	KS_AUTO(ks_guest_code) code = ks_guest_code_new(scene->list.kernel);
	KS_AUTO(ks_stack_namer) namer = ks_stack_namer_new(code, &scene->list);
	struct ks_listed_task task = first_task(scene);
	KS_SCOPED(ks_buf) names = { 0 };
	struct ks_named_stack stack;

	assert_true(ks_stack_namer_read(namer, &task, &stack));
	KS_VEC_FOR_EACH(name, &stack.names)
		ks_buf_format(&names, "%s ", *name);
	assert_string_equal(ks_buf_text(&names), expected);
	assert_int_equal(stack.is_whole, !!*expected);
}

TEST(a_saved_stack_is_found_whether_or_not_the_switch_pushes_the_flags)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	for (size_t pushed_words = 6; pushed_words <= 7; pushed_words++) {
		put_to_sleep(&scene, pushed_words);
		/* The entry has this name too, which kallsyms lists first and the kernel prints. */
		assert_stack(&scene, "copy read _stext ");
	}
}

static void switch_again(struct scene *scene)
{
	fake_add(&scene->guest, task_at(scene, 1) + SWITCHES, 1);
}

TEST(a_task_that_runs_has_no_stack)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene, &ks_guest_x86_64);
	put_to_sleep(&scene, 6);
	put_u32(&scene, 1, ON_CPU, 1);
	assert_stack(&scene, "");
	put_u32(&scene, 1, ON_CPU, 0);
	scene.before_read = switch_again;
	assert_stack(&scene, "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_thread_is_listed_with_one_read),
		cmocka_unit_test(lasting_tasks_are_listed_once_whatever_changes_under_the_walk),
		cmocka_unit_test(a_guest_may_hang_in_the_middle_of_removing_a_task),
		cmocka_unit_test(a_task_that_is_not_resident_hides_no_other),
		cmocka_unit_test(a_damaged_list_ends_the_walk),
		cmocka_unit_test(states_have_the_letters_of_ps),
		cmocka_unit_test(a_saved_stack_is_found_whether_or_not_the_switch_pushes_the_flags),
		cmocka_unit_test(a_task_that_runs_has_no_stack),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
