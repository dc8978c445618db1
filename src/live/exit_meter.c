#include "live/exit_meter.h"

#include <sys/utsname.h>

#include "analysis/why/findings.h"
#include "base/clock.h"
#include "capture/host/diagnosis.h"
#include "capture/totals/exit_bpf.h"
#include "capture/totals/exit_events.h"
#include "capture/totals/exit_hooks.h"
#include "live/exit_owners.h"
#include "live/live.h"
#include "live/record_plan.h"

/* BPF's rows are taken at least this often, so that their 32-bit counts cannot overflow. */
#define BPF_BATCH_NS (10 * KS_NS_PER_S)
/*
 * Other batches are taken sooner. A guest's symbols hold only until it reboots or replaces a
 * module, and a recorder's VMs should be freed soon after they end.
 */
#define SHORT_BATCH_NS (500 * KS_NS_PER_MS)

/* With more groups than this in the totals, those of the VMs that have ended are merged. */
#define MAX_TOTALLED_GROUPS 16384
#define MAX_UNSHOWN_GROUPS 64 /* if no row shows its VM */

#define NO_TASKS "exits have no guest task: "

struct exit_meter {
	struct ks_exit_request request;
	struct ks_key_names key_names;
	struct ks_exit_owners owners;
	struct ks_exit_bpf *bpf;
	struct ks_exit_events *events; /* without BPF */

	struct ks_exit_reading pending, latest, total;
	size_t groups_after_fold;
	uint64_t guest_time_ns; /* the kernel's count at the start */
	bool saw_vm;
};

/* ---- Starting ---- */

/* The running kernel may name exit reasons that are newer than our tables. */
static void load_key_names(struct exit_meter *exits)
{
	KS_SCOPED(ks_tracepoints) formats = { 0 };
	const struct ks_tracepoint *format;

	for (const struct ks_kvm_rule *rule = exits->request.kind->rules; rule->event; rule++)
		if (!ks_host_tracepoint(&formats, rule->system, rule->event, &format, NULL))
			ks_key_names_add(&exits->key_names, exits->request.kind, format);
}

/* Where names have been resolved to pids, BPF can skip the other VMs' exits at once. */
static struct ks_filter filter_of(const struct ks_live *live)
{
	if (!live->target.pids.len)
		return (struct ks_filter){ .pids = live->filter->pids,
					   .vms = live->filter->vms,
					   .vcpus = live->filter->vcpus };
	return (struct ks_filter){ .pids = live->target.pids, .vcpus = live->filter->vcpus };
}

static bool is_by_task(const struct ks_exit_meter_options *options)
{
	return options->exits.by_comm || options->exits.by_pid;
}

static int init(struct ks_meter *meter, struct ks_error *err)
{
	const struct ks_exit_meter_options *options = meter->options;
	struct exit_meter *exits = meter->state;
	struct ks_exit_request *request = &exits->request;
	struct ks_live *live = meter->live;
	struct utsname here;

	exits->owners = (struct ks_exit_owners){ request, filter_of(live), &live->vms, live->notes,
						 .last_batch_ns = ks_clock_ns(CLOCK_MONOTONIC) };
	exits->owners.view = ks_exits_options_view(&options->exits);
	/* Tasks need addresses too, since only those show that a kernel has stopped. */
	*request =
		(struct ks_exit_request){ .by_ip = options->exits.by_symbol || is_by_task(options),
					  .by_pid = options->exits.by_pid,
					  .by_access = options->exits.by_access,
					  .slow_ns = options->exits.duration_ns,
					  .max_rows = options->max_rows };
	uname(&here);
	KS_TRY(ks_kvm_arch_find(here.machine, &request->arch, err));
	KS_TRY(ks_kvm_kind_find(request->arch, options->exits.event ?: "vmexit", &request->kind,
				err));
	if (!exits->owners.filter.vms.len)
		request->pids = exits->owners.filter.pids;
	request->range_bits = ks_kvm_range_bits(request->kind, options->exits.range_bytes);
	exits->pending.table.kind = exits->latest.table.kind = request->kind;
	load_key_names(exits);
	if (request->by_access || ks_space_has_devices(request->kind->space))
		KS_TRY(ks_device_names_open(&options->symbols, live->notes,
					    &exits->owners.device_names, err));
	if (!request->by_ip)
		return 0;
	return ks_guest_names_open(&options->symbols, live->notes, &exits->owners.guest_names, err);
}

/* The guests that run already are read first, so that their first exits have tasks. */
static void follow_tasks(struct ks_meter *meter)
{
	struct exit_meter *exits = meter->state;
	const struct ks_exit_owners *owners = &exits->owners;
	struct ks_error err;

	exits->request.task_fd = ks_guest_names_follow_tasks(owners->guest_names, &err);
	exits->request.by_task = exits->request.task_fd >= 0;
	if (!exits->request.by_task) {
		ks_warn(owners->notes, NO_TASKS "%s", err.msg);
		return;
	}
	KS_VEC_FOR_EACH(vm, &owners->vms->list)
		if (ks_vm_is_chosen(*vm, &owners->filter.pids, &owners->filter.vms))
			ks_guest_names_want_kernel(owners->guest_names, *vm);
	ks_guest_names_update(owners->guest_names, owners->vms);
}

static int open_bpf(struct ks_meter *meter, struct ks_error *err)
{
	struct exit_meter *exits = meter->state;

	if (is_by_task(meter->options))
		follow_tasks(meter);
	KS_TRY(ks_exit_bpf_open(&exits->request, meter->live->notes, &exits->bpf, err));
	exits->guest_time_ns = ks_guest_time_ns(&meter->live->target.pids);
	return 0;
}

static int open_events(struct ks_meter *meter, struct ks_error *err)
{
	struct exit_meter *exits = meter->state;
	const struct ks_exit_meter_options *options = meter->options;
	const struct ks_record_plan plan = {
		.options = { .target.pids = exits->request.pids,
			     .guest = true,
			     .ring_pages = options->ring_pages,
			     .content = { .no_code = true,
					  .not_synthesized = KS_SYNTH_ALL,
					  .chose_clock = true,
					  .clock = CLOCK_MONOTONIC } },
		.add_events = ks_event_list_add_exits,
		.context = &exits->request,
	};

	if (is_by_task(options))
		ks_warn(meter->live->notes, NO_TASKS "only BPF can read them");
	KS_TRY(ks_meter_open_recorder(meter, &plan, err));
	KS_TRY(ks_exit_events_open(&exits->request, meter->recorder, &exits->events, err));
	exits->guest_time_ns = ks_guest_time_ns(&meter->live->target.pids);
	return 0;
}

static void fini(struct ks_meter *meter)
{
	struct exit_meter *exits = meter->state;

	ks_exit_bpf_free(exits->bpf);
	ks_exit_events_free(exits->events);
	ks_guest_names_free(exits->owners.guest_names);
	ks_device_names_free(exits->owners.device_names);
	ks_key_names_fini(&exits->key_names);
	ks_exit_reading_fini(&exits->pending);
	ks_exit_reading_fini(&exits->latest);
	ks_exit_reading_fini(&exits->total);
}

/* ---- Measuring ---- */

static int take_batch(struct ks_meter *meter, bool last, struct ks_error *err)
{
	struct exit_meter *exits = meter->state;
	KS_SCOPED(ks_exit_batch) batch = { 0 };
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	/* The list is updated first, so the batch has the last exits of each VM marked as ended. */
	ks_vms_update(&meter->live->vms);
	KS_TRY(exits->bpf ? ks_exit_bpf_take(exits->bpf, &batch, err)
			  : ks_exit_events_take(exits->events, last, &batch, err));
	ks_exit_owners_add(&exits->owners, &batch, &exits->pending);
	exits->pending.duration_ns += now_ns - exits->owners.last_batch_ns;
	exits->owners.last_batch_ns = now_ns;
	meter->is_drained = true;
	return 0;
}

static int work(struct ks_meter *meter, struct ks_error *err)
{
	const struct exit_meter *exits = meter->state;
	uint64_t age_ns = ks_clock_ns(CLOCK_MONOTONIC) - exits->owners.last_batch_ns;

	if (age_ns >= (exits->bpf && !exits->request.by_ip ? BPF_BATCH_NS : SHORT_BATCH_NS) ||
	    (exits->bpf && ks_exit_bpf_is_filling(exits->bpf)))
		return take_batch(meter, false, err);
	return 0;
}

static int read_interval(struct ks_meter *meter, bool last, struct ks_error *err)
{
	struct exit_meter *exits = meter->state;

	KS_TRY(take_batch(meter, last, err));
	ks_exit_reading_fini(&exits->latest);
	exits->latest = exits->pending;
	exits->pending = (struct ks_exit_reading){ .table.kind = exits->request.kind };
	return 0;
}

const struct ks_exit_reading *ks_exit_meter_latest(const struct ks_meter *meter)
{
	return &((const struct exit_meter *)meter->state)->latest;
}

const struct ks_key_names *ks_exit_meter_names(const struct ks_meter *meter)
{
	return &((const struct exit_meter *)meter->state)->key_names;
}

/* ---- Totals and results ---- */

static bool is_running(const void *vms, const struct ks_exit_owner *owner)
{
	const struct ks_vm *vm = ks_vms_find(vms, owner->vm_pid);

	return vm && !vm->ended && vm->start_time_ns == owner->vm_start_ns;
}

static void add_to_totals(struct ks_meter *meter)
{
	const struct ks_exit_meter_options *options = meter->options;
	const struct ks_live *live = meter->live;
	struct exit_meter *exits = meter->state;
	bool shows_vms = (live->wants_totals || live->target.pids.len) &&
			 (options->exits.by_vm || options->exits.by_vcpu);
	size_t limit = shows_vms ? MAX_TOTALLED_GROUPS : MAX_UNSHOWN_GROUPS;

	if (exits->total.table.groups.len > KS_MAX(limit, 2 * exits->groups_after_fold)) {
		ks_exit_reading_fold(&exits->total, is_running, &live->vms);
		exits->groups_after_fold = exits->total.table.groups.len;
		if (shows_vms)
			ks_warn(live->notes, "there are so many vCPUs that the totals merge those "
					     "which have ended");
	}
	ks_exit_reading_add(&exits->total, &exits->latest);
}

static bool has_chosen_vm(const struct ks_live *live, bool must_run)
{
	KS_VEC_FOR_EACH(vm, &live->vms.list)
		if (!(must_run && (*vm)->ended) &&
		    ks_vm_is_chosen(*vm, &live->target.pids, &live->target.awaited_vms))
			return true;
	return false;
}

static void accumulate(struct ks_meter *meter, bool last KS_UNUSED)
{
	struct exit_meter *exits = meter->state;
	const struct ks_live *live = meter->live;

	add_to_totals(meter);
	ks_live_match_filter(live);
	exits->saw_vm |= has_chosen_vm(live, false);
	if (exits->latest.map_full_events)
		ks_warn(live->notes,
			"a BPF map was full, so some exits are not counted; raise --max-rows, "
			"or watch fewer VMs");
	if (exits->latest.lost_events > exits->latest.map_full_events)
		ks_warn(live->notes, "events were lost, so some exits are not counted%s",
			exits->bpf ? "" : "; raise -m, or watch fewer VMs");
}

static char *why_no_vm(const struct ks_live *live)
{
	if (!ks_host_has_kvm())
		return ks_strdup("no VM ran, and " KS_NO_KVM);
	return ks_explain_unseen_vms(&live->vms)
		       ?: ks_target_explain_no_vm(&live->target)
		       ?: ks_strdup("no VM ran; one is counted as soon as it starts");
}

/* The caller frees the text. */
static char *why_empty(const struct ks_meter *meter)
{
	const struct ks_exit_meter_options *options = meter->options;
	const struct exit_meter *exits = meter->state;
	const struct ks_live *live = meter->live;
	const char *event = options->exits.event ?: "vmexit";
	uint64_t ran_ns = ks_guest_time_ns(&live->target.pids);

	if (meter->shows_totals ? !exits->saw_vm : !has_chosen_vm(live, true))
		return why_no_vm(live);
	if (exits->total.table.groups.len)
		return ks_format("no %s event ended in this time", event);
	if (live->filter->vcpus.len)
		return ks_format(
			"the chosen vCPUs made no %s events; `kvmscope list` shows the vCPUs",
			event);
	if (strcmp(event, "vmexit") != 0)
		return ks_format("the guests made no %s events; try another --event", event);

	KS_AUTO_FREE char *cause =
		ks_explain_no_exits(ran_ns - KS_MIN(ran_ns, exits->guest_time_ns));

	return ks_format("no exit was seen: %s", cause);
}

static void add_findings(const struct exit_meter *exits, const struct ks_exit_reading *reading,
			 const struct ks_scope *scope, struct ks_result *out)
{
	KS_SCOPED(ks_exit_loads) loads = { exits->request.kind, .names = &exits->key_names };

	if (exits->request.kind != exits->request.arch->kinds)
		return;
	ks_exit_loads_add_table(&loads, &reading->table, reading->duration_ns);
	ks_findings_add_of_exits(&loads, NULL, scope, out);
}

static const struct ks_device_map *find_devices(const void *names,
						const struct ks_exit_owner *owner)
{
	return names ? ks_device_names_of(names, owner->vm_pid, owner->vm_start_ns) : NULL;
}

static struct ks_result *result(void *context, const struct ks_scope *scope)
{
	const struct ks_meter *meter = context;
	const struct ks_exit_meter_options *options = meter->options;
	const struct exit_meter *exits = meter->state;
	const struct ks_exit_reading *shown = meter->shows_totals ? &exits->total : &exits->latest;
	KS_AUTO_FREE char *selection = ks_filter_describe(meter->live->filter);
	struct ks_exit_view view = ks_exits_options_view(&options->exits);

	view.names = &exits->key_names;
	view.selection = selection;
	view.knows_vmm = true;
	view.find_devices = find_devices;
	view.devices_context = exits->owners.device_names;

	struct ks_result *out = ks_exit_reading_result(shown, &view, exits->request.slow_ns, scope);
	struct ks_section *top = ks_result_top(out);
	const char *source = ks_meter_source(meter);
	double error_percent = ks_meter_error_percent(meter);

	ks_section_fact(top, "source", NULL, KS_TEXT, ks_text(source));
	ks_section_fact(top, "percentile_error_percent", NULL, KS_PERCENT, ks_real(error_percent));
	ks_section_footer(top, "From %s; percentiles are within %.1f%%.", source, error_percent);
	add_findings(exits, shown, scope, out);

	/* A note would outlast the interval, so the reason goes into this result alone. */
	if (!shown->table.groups.len && !shown->lost_events && !shown->open.len) {
		KS_AUTO_FREE char *why = why_empty(meter);

		ks_section_footer(top, "%s", why);
		KS_VEC_PUSH(&out->warnings, ks_result_text(out, why));
	}
	return out;
}

const struct ks_meter_ops ks_exit_meter = {
	.state_size = sizeof(struct exit_meter),
	.first_level = KS_LEVEL_ROWS,
	.bpf_error_percent = KS_EXIT_BPF_ERROR_PERCENT,
	.init = init,
	.open_bpf = open_bpf,
	.open_events = open_events,
	.fini = fini,
	.work = work,
	.read = read_interval,
	.accumulate = accumulate,
	.target_has_ended = ks_meter_target_has_ended,
	.result = result,
};
