#include "capture/guests/task_table.h"

#include "base/text.h"
#include "capture/vms/vms.h"
#include "guest/unwind/named_stack.h"
#include "result/row.h"
#include "result/stacks.h"

struct listing {
	const struct ks_task_table_options *options;
	struct ks_notes *notes;
	struct ks_table *table;
	bool has_several_vms;
};

/* One guest of a listing. */
struct listed_guest {
	const char *name, *label;
	int32_t pid; /* -1 for an image */
	struct ks_guest *guest;
};

struct named_task {
	struct ks_listed_task listed;
	char name[KS_TASK_NAME_BYTES];
};

struct named_tasks {
	struct named_task *items;
	size_t len, cap;
};

static void named_tasks_fini(struct named_tasks *tasks)
{
	free(tasks->items);
}

static int compare_tasks(const void *left, const void *right)
{
	const struct ks_guest_task *a = &((const struct named_task *)left)->listed.task,
				   *b = &((const struct named_task *)right)->listed.task;

	return KS_COMPARE(a->pid, b->pid)
		       ?: KS_COMPARE(a->tid != a->pid, b->tid != b->pid) ?: KS_COMPARE(a->tid, b->tid);
}

static bool has_wanted_state(const struct listing *listing, const struct ks_listed_task *task)
{
	return !listing->options->states || strchr(listing->options->states, task->state);
}

/* Returns whether all tasks were within reach. No stack is read yet, so that the walk is short. */
static bool walk_tasks(const struct listing *listing, const struct ks_task_list *list,
		       struct named_tasks *out)
{
	KS_SCOPED(ks_task_walk) walk = { .list = list };
	struct named_task task;

	while (ks_task_walk_next(&walk, &task.listed)) {
		ks_task_name(list, &task.listed, task.name);
		if (ks_filter_takes_guest_task(listing->options->filter, task.listed.task.pid,
					       task.name) &&
		    has_wanted_state(listing, &task.listed))
			KS_VEC_PUSH(out, task);
	}
	KS_VEC_SORT(out, compare_tasks);
	return !walk.is_partial;
}

/* Links the names into a chain, which ends with @mark unless that is NULL. */
static struct ks_cell stack_cell(struct ks_result *result, const struct ks_strings *names,
				 const char *mark)
{
	struct ks_tree *tree = KS_ARENA_NEW(&result->arena, struct ks_tree);
	struct ks_node **last = &tree->first;

	tree->shape = KS_TREE_STACK;
	for (size_t i = 0; i < names->len + !!mark; i++) {
		*last = KS_ARENA_NEW(&result->arena, struct ks_node);
		(*last)->label = i < names->len ? ks_result_text(result, names->items[i]) : mark;
		last = &(*last)->child;
	}
	return ks_tree(tree);
}

/* A guest can list any number of tasks that share one deep stack. */
#define MAX_FRAMES_OF_GUEST 2000000

static const char *join_frames(struct ks_buf *out, const struct ks_strings *names)
{
	KS_VEC_FOR_EACH(name, names) {
		if (name != names->items)
			ks_buf_u8(out, ';');
		/* A name must not pass for two frames. */
		for (const char *at = *name; *at; at++)
			ks_buf_u8(out, *at == ';' ? ':' : (uint8_t)*at);
	}
	return ks_buf_text(out);
}

static void put_stack(const struct listing *listing, struct ks_row *row,
		      const struct ks_named_stack *stack)
{
	struct ks_result *result = row->table->result;
	bool is_cut = stack->is_read && !stack->is_whole;
	KS_SCOPED(ks_buf) joined = { 0 };

	if (listing->options->joins_frames)
		ks_row_put(row, "stack", NULL, KS_TEXT,
			   ks_text(join_frames(&joined, &stack->names)));
	else
		ks_row_put(row, "stack", NULL, KS_TREE, stack_cell(result, &stack->names, NULL));
	ks_row_put(row, NULL, "Stack", KS_TREE,
		   stack_cell(result, &stack->names, is_cut ? KS_CUT_FRAME : NULL));
	ks_row_put(row, "kernel_frames", NULL, KS_COUNT, ks_number(stack->kernel_count));
	ks_row_put(row, "stack_is_cut", NULL, KS_BOOL, ks_number_if(stack->is_read, is_cut));
}

/* The row is not ended, so this can also give an empty table its columns. */
static void put_task(const struct listing *listing, struct ks_row *row,
		     const struct listed_guest *guest, const struct named_task *task,
		     const struct ks_named_stack *stack)
{
	const char state[] = { task->listed.state, '\0' };

	ks_row_put(row, NULL, listing->has_several_vms ? "VM" : NULL, KS_TEXT,
		   ks_text(guest->label));
	ks_row_put(row, "vm", NULL, KS_TEXT, ks_text(guest->name));
	ks_row_put(row, "vm_pid", NULL, KS_ID, ks_id(guest->pid));
	ks_row_put(row, "guest_pid", "PID", KS_ID, ks_id(task->listed.task.pid));
	ks_row_put(row, "guest_tid", "TID", KS_ID, ks_id(task->listed.task.tid));
	ks_row_put(row, "state", "S", KS_TEXT, ks_text(state));
	ks_row_put(row, "guest_comm", "Command", KS_TEXT, ks_text(task->name));
	if (listing->options->stacks)
		put_stack(listing, row, stack);
}

static void add_rows(const struct listing *listing, const struct listed_guest *guest,
		     const struct ks_task_list *list, struct named_tasks *tasks)
{
	const char *obstacle = listing->options->stacks ? ks_saved_stacks_obstacle(list) : NULL;
	KS_AUTO(ks_stack_namer) namer = NULL;
	struct ks_row row = { .table = listing->table };
	size_t unread = 0, frames = 0;

	if (obstacle)
		ks_warn(listing->notes, "the tasks of %s have no stacks: %s", guest->label,
			obstacle);
	else if (listing->options->stacks)
		namer = ks_stack_namer_new(guest->guest->code, list);
	KS_VEC_FOR_EACH(task, tasks) {
		struct ks_named_stack stack = { 0 };

		if (namer) {
			/* A row shows one moment, so its state and name are those of its stack. */
			if (!ks_stack_namer_read(namer, &task->listed, &stack) ||
			    !has_wanted_state(listing, &task->listed))
				continue;
			ks_task_name(list, &task->listed, task->name);
			unread += !stack.is_read && !strchr("RZX", task->listed.state);
		}
		put_task(listing, &row, guest, task, &stack);
		ks_row_end(&row);
		frames += stack.names.len;
		if (namer && frames > MAX_FRAMES_OF_GUEST) {
			ks_stack_namer_free(KS_TAKE(namer));
			ks_warn(listing->notes,
				"the stacks of %s have over %d frames, so its later tasks get "
				"none; "
				"choose fewer tasks",
				guest->label, MAX_FRAMES_OF_GUEST);
		}
	}
	if (unread)
		ks_warn(listing->notes,
			"%zu sleeping tasks of %s have no stack, since they kept waking or it is "
			"not resident on the host",
			unread, guest->label);
}

/* The message speaks of the guest as "it". */
static int add_guest(const struct listing *listing, const struct listed_guest *guest,
		     struct ks_error *err)
{
	ks_guest_offer_btf(guest->guest, listing->options->btf);
	ks_guest_note_refused_btf(guest->guest, listing->options->btf, guest->label,
				  listing->notes);

	struct ks_task_list list = { .kernel = guest->guest->kernel };
	const char *obstacle = ks_task_list_prepare(&list);
	KS_SCOPED(named_tasks) tasks = { 0 };

	if (obstacle)
		return ks_fail(err, -ENOTSUP, "%s", obstacle);
	if (!walk_tasks(listing, &list, &tasks))
		ks_warn(listing->notes,
			"tasks of %s are missing: a part of its task list is not resident on the "
			"host, or is damaged%s",
			guest->label,
			guest->guest->kvm ? ""
					  : "; or its RAM has several backends or DIMMs, which "
					    "only BPF can place");
	add_rows(listing, guest, &list, &tasks);
	return 0;
}

static struct ks_result *begin_listing(struct listing *listing)
{
	struct ks_result *result = ks_result_new();

	listing->table = ks_section_add_table(ks_result_top(result), "tasks", NULL, 0);
	put_task(listing, &(struct ks_row){ .table = listing->table }, &(struct listed_guest){ 0 },
		 &(struct named_task){ 0 }, &(struct ks_named_stack){ 0 });
	return result;
}

int ks_task_table_of_image(const char *path, const struct ks_task_table_options *options,
			   struct ks_notes *notes, struct ks_result **out, struct ks_error *err)
{
	struct listing listing = { options, .notes = notes };
	KS_AUTO(ks_result) result = begin_listing(&listing);
	KS_AUTO(ks_guest) guest = NULL;

	KS_TRY(ks_guest_open_image(path, &guest, err));
	if (add_guest(&listing, &(struct listed_guest){ path, path, -1, guest }, err))
		return ks_error_prefix(err, "no tasks for the guest in %s", path);
	*out = KS_TAKE(result);
	return 0;
}

static bool has_namesake(const struct ks_vms *vms, const struct ks_vm *vm)
{
	KS_VEC_FOR_EACH(other, &vms->list)
		if (*other != vm && !strcmp((*other)->name, vm->name))
			return true;
	return false;
}

static int add_vm(const struct listing *listing, const struct ks_vms *vms, const struct ks_vm *vm,
		  struct ks_guest_bpf *bpf, struct ks_error *err)
{
	KS_AUTO_FREE char *label =
		has_namesake(vms, vm) ? ks_format("%s:%d", vm->name, vm->pid) : ks_strdup(vm->name);
	KS_AUTO(ks_guest) guest = NULL;

	if (ks_guest_open(vm->pid, bpf, false, &guest, err) ||
	    add_guest(listing, &(struct listed_guest){ vm->name, label, vm->pid, guest }, err))
		return ks_error_prefix(err, "no tasks for VM %s", label);
	return 0;
}

static int count_chosen(const struct ks_vms *vms, const struct ks_filter *filter, size_t *count,
			struct ks_error *err)
{
	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(vms);
	KS_SCOPED(ks_ints) named = { 0 };

	KS_TRY(ks_vms_choose(vms, &filter->vms, &named, err));
	KS_TRY(ks_vms_check_pids(vms, &filter->pids, err));
	KS_VEC_FOR_EACH(vm, &vms->list)
		*count += ks_vm_is_chosen(*vm, &filter->pids, &filter->vms);
	if (*count)
		return 0;
	if (why_unseen)
		return ks_fail(err, -ESRCH, "no VM was found: %s", why_unseen);
	return ks_fail(err, -ESRCH, "no VM is running; start one, or give --ram an image");
}

int ks_task_table_of_vms(const struct ks_task_table_options *options, struct ks_notes *notes,
			 struct ks_result **out, struct ks_error *err)
{
	KS_AUTO(ks_guest_bpf) bpf = ks_guest_bpf_new((struct ks_guest_bpf_options){ 0 });
	const struct ks_filter *filter = options->filter;
	KS_SCOPED(ks_vms) vms = { 0 };
	size_t chosen = 0, failed = 0;

	ks_vms_scan(&vms);
	KS_TRY(count_chosen(&vms, filter, &chosen, err));

	struct listing listing = { options, notes, .has_several_vms = chosen > 1 };
	KS_AUTO(ks_result) result = begin_listing(&listing);

	KS_VEC_FOR_EACH(vm, &vms.list) {
		if (!ks_vm_is_chosen(*vm, &filter->pids, &filter->vms))
			continue;
		ks_filter_match_vm(filter, (*vm)->pid, (*vm)->name, &(*vm)->aliases);

		int ret = add_vm(&listing, &vms, *vm, bpf, err);

		ks_guest_bpf_tell(bpf, notes);
		if (ret && ++failed == chosen)
			return ret;
		if (ret)
			ks_warn(notes, "%s", err->msg);
	}
	*out = KS_TAKE(result);
	return 0;
}
