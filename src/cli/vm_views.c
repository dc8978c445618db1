#include "cli/vm_views.h"

#include "base/clock.h"
#include "capture/guests/task_table.h"
#include "live/exit_meter.h"
#include "live/io_meter.h"
#include "live/profile_meter.h"

/* However long the delay is, the first screen comes after this time. */
#define FIRST_SCREEN_NS KS_NS_PER_S

#define VM_HAS_ENDED "the VM has ended"

enum vm_view_kind { EXITS, PROFILE, DEVICES, TASKS, VIEW_KINDS };

struct ks_vm_view {
	int32_t vm_pid;
	struct ks_filter filter;
	struct ks_notes notes;
	struct ks_view view;

	/* A view that measures has a loop of its own, so that closing it leaves nothing behind. */
	struct ks_live live;
	union {
		struct ks_exit_meter_options exits;
		struct ks_profile_meter_options profile;
		struct ks_symbol_options devices;
	} options;
	size_t host_waits; /* how many the host's loop had before this view's were added */
	uint64_t due_ns;

	struct ks_result *tasks; /* until the interface takes it */
};

static int start_meter(struct ks_vm_view *self, const char *title, const struct ks_meter_ops *ops,
		       struct ks_error *err)
{
	struct ks_meter *meter;

	KS_TRY(ks_live_find_target(&self->live, false, 0, err));
	KS_TRY(ks_live_add(&self->live, ops, &self->options, &meter, err));
	self->view = ks_meter_view(meter, title);
	return 0;
}

static int start_exits(struct ks_vm_view *self, struct ks_error *err)
{
	self->options.exits = (struct ks_exit_meter_options){ .exits = { .event = "vmexit",
									 .sort_key = "sample" } };
	return start_meter(self, "exits", &ks_exit_meter, err);
}

static int start_profile(struct ks_vm_view *self, struct ks_error *err)
{
	self->options.profile = (struct ks_profile_meter_options){
		.plan.options = { .target.pids = self->filter.pids,
				  .guest = true,
				  .frequency_hz = KS_LIVE_PROFILE_HZ },
		.report = { .guest = true, .is_for_people = true },
	};
	KS_TRY(start_meter(self, "profile", &ks_profile_meter, err));
	self->view.first_level = KS_LEVEL_PROCESSES;
	return 0;
}

static int start_devices(struct ks_vm_view *self, struct ks_error *err)
{
	self->options.devices = (struct ks_symbol_options){ 0 };
	KS_TRY(start_meter(self, "devices", &ks_io_meter, err));
	self->view.has_only_rows = true;
	return 0;
}

static struct ks_result *take_tasks(void *context, const struct ks_scope *scope KS_UNUSED)
{
	struct ks_vm_view *self = context;

	return KS_TAKE(self->tasks);
}

/* Unwinding every task's stack is too costly to repeat each second, so this view stands still. */
static int read_tasks(struct ks_vm_view *self, struct ks_error *err)
{
	const struct ks_task_table_options options = { &self->filter, .stacks = true };

	KS_TRY(ks_task_table_of_vms(&options, &self->notes, &self->tasks, err));
	ks_section_heading(ks_result_top(self->tasks),
			   "The tasks as they were when this view opened. Enter shows a stack, and "
			   "t reads them again.");
	self->view = (struct ks_view){ "tasks", KS_LEVEL_ROWS,	       take_tasks,
				       self,	.has_only_rows = true, .is_snapshot = true };
	return 0;
}

static const struct ks_link links[VIEW_KINDS] = {
	[EXITS] = { "x", "Exits", "count the selected VM's exits, as `stat live` does" },
	[PROFILE] = { "f", "Profile", "sample its processes and functions, as `top` does" },
	[DEVICES] = { "d", "Devices", "watch its disks and interfaces, as `io live` does" },
	[TASKS] = { "t", "Tasks", "list its tasks and their stacks, as `ps` does" },
};

static int (*const starters[VIEW_KINDS])(struct ks_vm_view *self, struct ks_error *err) = {
	[EXITS] = start_exits,
	[PROFILE] = start_profile,
	[DEVICES] = start_devices,
	[TASKS] = read_tasks,
};

static void close_view(void *context)
{
	struct ks_vm_views *views = context;
	struct ks_vm_view *self = KS_TAKE(views->open);

	views->host->waits.len = self->host_waits;
	ks_live_fini(&self->live);
	ks_result_free(self->tasks);
	ks_notes_fini(&self->notes);
	free(self);
}

static int open_view(void *context, size_t index, int32_t vm_pid, struct ks_linked_view *out,
		     struct ks_error *err)
{
	struct ks_vm_views *views = context;
	const struct ks_vm *vm = ks_vms_find(&views->host->vms, vm_pid);

	/* A paused screen may still show a VM whose pid is another process's by now. */
	if (!vm || vm->ended)
		return ks_fail(err, -ESRCH, VM_HAS_ENDED);

	struct ks_vm_view *self = views->open = KS_NEW(struct ks_vm_view);

	self->vm_pid = vm_pid;
	self->filter.pids = (struct ks_ints){ &self->vm_pid, .len = 1 };
	self->notes.few_details = true;
	self->live = (struct ks_live){ &self->notes, &self->filter, .no_bpf = views->host->no_bpf };
	self->host_waits = views->host->waits.len;

	int ret = starters[index](self, err);

	if (ret) {
		close_view(views);
		return ret;
	}
	KS_VEC_FOR_EACH(wait, &self->live.waits)
		ks_live_wake_on(views->host, wait->fd, wait->events);
	self->due_ns = self->view.is_snapshot ? UINT64_MAX
					      : ks_clock_ns(CLOCK_MONOTONIC) +
							KS_MIN(views->delay_ns, FIRST_SCREEN_NS);
	*out = (struct ks_linked_view){ &self->view, &self->notes };
	return 0;
}

const struct ks_links *ks_vm_views_links(struct ks_vm_views *views)
{
	views->links = (struct ks_links){ links, VIEW_KINDS, open_view, close_view, views };
	return &views->links;
}

uint64_t ks_vm_views_due_ns(const struct ks_vm_views *views)
{
	return views->open ? views->open->due_ns : UINT64_MAX;
}

static int measure(struct ks_vm_views *views, struct ks_tui *tui, struct ks_error *err)
{
	struct ks_vm_view *self = views->open;

	KS_TRY(ks_live_work(&self->live, err));
	if (ks_live_target_has_ended(&self->live) && !ks_tui_is_paused(tui))
		return ks_fail(err, -ESRCH, VM_HAS_ENDED);
	if (!ks_live_take_due(&self->due_ns, views->delay_ns) || ks_tui_is_paused(tui))
		return 0;
	KS_TRY(ks_live_read(&self->live, false, err));
	ks_live_accumulate(&self->live, false);
	/* This also takes keys, which may close the view. */
	ks_tui_refresh_link(tui);
	return 0;
}

void ks_vm_views_work(struct ks_vm_views *views, struct ks_tui *tui)
{
	struct ks_error err;

	if (views->open && !views->open->view.is_snapshot && measure(views, tui, &err))
		ks_tui_end_link(tui, &err);
}
