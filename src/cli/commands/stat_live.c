#include "capture/events/target.h"
#include "capture/host/diagnosis.h"
#include "cli/live.h"
#include "cli/options/exit_options.h"
#include "cli/options/record_options.h"
#include "live/exit_meter.h"

#define MAX_ROWS (1 << 20)
/* With more groups than this in the totals, the VMs that have ended make room. */
#define MAX_TOTALLED_GROUPS 16384
#define MAX_UNSHOWN_GROUPS 64 /* where the rows are not told apart by VM */

struct stat_live_args {
	struct ks_live_args live;
	struct ks_exits_options exits;
	struct ks_exit_meter_options meter;
	bool all_cpus;
};

struct watch {
	struct ks_cli *cli;
	const struct stat_live_args *args;
	struct ks_target target;
	struct ks_exit_meter *meter;
	struct ks_exit_view view;
	struct ks_exit_reading latest, total;
	const struct ks_exit_reading *shown;
	size_t groups_after_fold;
	uint64_t guest_time_ns; /* at the start */
	bool saw_vm, may_total;
};

static const struct ks_option options[] = {
	KS_EXIT_OPTIONS(struct stat_live_args, exits),
	KS_OPT(struct stat_live_args, meter.filter.pids, .name = "pid", .letter = 'p',
	       .value = "PID,...", .help = "only the VMs of these VMMs"),
	KS_OPT(struct stat_live_args, meter.filter.vms, .name = "vm", .value = "NAME,...",
	       .help = "only these VMs; with -a, also those of the name that start later"),
	KS_OPT(struct stat_live_args, meter.filter.vcpus, .name = "vcpu", .value = "N,...",
	       .help = "only these vCPUs"),
	KS_OPT(struct stat_live_args, all_cpus, .name = "all-cpus", .letter = 'a',
	       .help = "the whole host; the default, also with a command"),
	KS_OPT(struct stat_live_args, meter.max_rows, .name = "max-rows", .value = "N",
	       .help = "room in the BPF map: a row for each vCPU and key of one interval"),
	KS_OPT(struct stat_live_args, meter.no_bpf, .name = "no-bpf",
	       .help = "read every event through perf_event, in place of summing in the kernel"),
	KS_OPT_CUSTOM(struct stat_live_args, meter.ring_pages, ks_parse_ring_pages,
		      .name = "mmap-pages", .letter = 'm', .value = "PAGES",
		      .help = "without BPF, each CPU's buffer; also as a size: 8M"),
	KS_LIVE_OPTIONS(struct stat_live_args, live),
	KS_OPT(struct stat_live_args, live.delay_ns, .name = "display", .value = "SECONDS",
	       .unit = KS_UNIT_SECONDS),
	KS_OPT_NO_OP("guest", 0, NULL, "exits are always the guests'"),
	KS_OPT_NO_OP("host", 0, NULL, "exits are always the guests'"),
	KS_OPT_NO_OP("guest-code", 0, NULL, "only a guest's kernel is named"),
	KS_OPT_NO_OP("symfs", 0, "DIR", "only a guest's kernel is named"),
	KS_GUEST_OPTIONS(struct stat_live_args, meter.guest),
	KS_FORCE_OPTION,
	KS_MAP_TIMEOUT_NO_OP,
	{ 0 },
};

/* Fails as a recorder would on a -p or --vm that names nothing. */
static int choose_target(struct watch *watch, const struct ks_workload *workload,
			 struct ks_error *err)
{
	const struct ks_filter *filter = &watch->args->meter.filter;
	struct ks_target_spec spec = { .all_cpus = watch->args->all_cpus || !filter->vms.len,
				       .pids = filter->pids,
				       .vms = filter->vms,
				       .command_pid = workload->pid };

	return ks_target_init_scanning(&watch->target, &spec, err);
}

static int start(void *context, const struct ks_workload *workload, struct ks_error *err)
{
	struct watch *watch = context;
	const struct ks_exits_options *exits = &watch->args->exits;
	struct ks_exit_meter_options wanted = watch->args->meter;

	KS_TRY(choose_target(watch, workload, err));
	watch->may_total =
		ks_cli_live_may_total(watch->cli, &watch->args->live, watch->target.pids.len);
	wanted.filter = (struct ks_filter){ .pids = watch->target.pids,
					    .vms = watch->target.awaited_vms,
					    .vcpus = wanted.filter.vcpus };
	wanted.event = exits->event;
	wanted.by_symbol = exits->by_symbol;
	wanted.by_access = exits->by_access;
	wanted.slow_ns = exits->duration_ns;
	wanted.range_bytes = exits->range_bytes;
	KS_TRY(ks_exit_meter_open(watch->cli, &wanted, &watch->meter, err));
	watch->view.names = ks_exit_meter_names(watch->meter);
	watch->latest.table.kind = ks_exit_meter_kind(watch->meter);
	watch->guest_time_ns = ks_guest_time_ns(&watch->target.pids);
	return 0;
}

static int descriptor(void *context)
{
	return ks_exit_meter_fd(((struct watch *)context)->meter);
}

static int work(void *context, struct ks_error *err)
{
	return ks_exit_meter_work(((struct watch *)context)->meter, err);
}

static bool is_over(void *context)
{
	return ks_target_has_ended(&((struct watch *)context)->target);
}

static bool is_running(const void *vms, const struct ks_exit_owner *owner)
{
	const struct ks_vm *vm = ks_vms_find(vms, owner->vm_pid);

	return vm && !vm->ended && vm->start_time_ns == owner->vm_start_ns;
}

static void add_to_totals(struct watch *watch)
{
	struct ks_exit_reading *total = &watch->total;
	bool shows_vms = watch->may_total && (watch->view.by_vm || watch->view.by_vcpu);
	size_t limit = shows_vms ? MAX_TOTALLED_GROUPS : MAX_UNSHOWN_GROUPS;

	if (total->table.groups.len > KS_MAX(limit, 2 * watch->groups_after_fold)) {
		ks_exit_reading_fold(total, is_running, ks_exit_meter_vms(watch->meter));
		watch->groups_after_fold = total->table.groups.len;
		if (shows_vms)
			ks_warn(&watch->cli->notes, "there are so many vCPUs that the totals sum "
						    "those which have ended");
	}
	ks_exit_reading_add(total, &watch->latest);
}

static bool has_chosen_vm(const struct watch *watch, bool running)
{
	const struct ks_target *target = &watch->target;

	KS_VEC_FOR_EACH(vm, &ks_exit_meter_vms(watch->meter)->list)
		if (!(running && (*vm)->ended) &&
		    ks_vm_is_chosen(*vm, &target->pids, &target->awaited_vms))
			return true;
	return false;
}

static int end_interval(void *context, bool last, struct ks_error *err)
{
	struct watch *watch = context;
	struct ks_exit_reading *latest = &watch->latest;
	struct ks_notes *notes = &watch->cli->notes;

	ks_exit_reading_fini(latest);
	KS_TRY(ks_exit_meter_read(watch->meter, last, latest, err));
	add_to_totals(watch);
	ks_exit_meter_match(watch->meter, &watch->args->meter.filter);
	watch->saw_vm |= has_chosen_vm(watch, false);
	if (latest->map_full_events)
		ks_warn(notes,
			"a BPF map was full, so some exits are not counted; raise --max-rows, "
			"or watch fewer VMs");
	if (latest->lost_events > latest->map_full_events)
		ks_warn(notes, "events were lost, so some exits are not counted%s",
			strcmp(ks_exit_meter_source(watch->meter), "bpf")
				? "; raise -m, or watch fewer VMs"
				: "");
	return 0;
}

static void show_totals(void *context)
{
	struct watch *watch = context;

	watch->shown = &watch->total;
}

static char *why_no_vm(const struct watch *watch)
{
	if (!ks_host_has_kvm())
		return ks_strdup("no VM ran, and " KS_NO_KVM);
	return ks_explain_unseen_vms(ks_exit_meter_vms(watch->meter))
		       ?: ks_target_explain_no_vm(&watch->target)
		       ?: ks_strdup("no VM ran; one is counted as soon as it starts");
}

/* The caller frees it. */
static char *why_empty(const struct watch *watch)
{
	const struct stat_live_args *args = watch->args;
	uint64_t ran_ns = ks_guest_time_ns(&watch->target.pids);

	if (watch->shown == &watch->total ? !watch->saw_vm : !has_chosen_vm(watch, true))
		return why_no_vm(watch);
	if (watch->total.table.groups.len)
		return ks_format("no %s event ended in this time", args->exits.event);
	if (args->meter.filter.vcpus.len)
		return ks_format(
			"the chosen vCPUs made no %s events; `kvmscope list` shows the vCPUs",
			args->exits.event);
	if (strcmp(args->exits.event, "vmexit") != 0)
		return ks_format("the guests made no %s events; try another --event",
				 args->exits.event);

	KS_AUTO_FREE char *cause =
		ks_explain_no_exits(ran_ns - KS_MIN(ran_ns, watch->guest_time_ns));

	return ks_format("no exit was seen: %s", cause);
}

static struct ks_result *result_for(void *context, const struct ks_scope *scope)
{
	const struct watch *watch = context;
	const struct ks_exit_reading *shown = watch->shown;
	struct ks_result *result =
		ks_exit_reading_result(shown, &watch->view, watch->args->exits.duration_ns, scope);
	struct ks_section *top = ks_result_top(result);
	const char *source = ks_exit_meter_source(watch->meter);
	double error_percent = ks_exit_meter_error_percent(watch->meter);

	ks_section_fact(top, "source", NULL, KS_TEXT, ks_text(source));
	ks_section_fact(top, "percentile_error_percent", NULL, KS_PERCENT, ks_real(error_percent));
	ks_section_footer(top, "From %s; percentiles are within %.1f%%.", source, error_percent);

	/* The next interval may well have exits, so the reason for none is no note that stays. */
	if (!shown->table.groups.len && !shown->lost_events && !shown->open.len) {
		KS_AUTO_FREE char *why = why_empty(watch);

		ks_section_footer(top, "%s", why);
		KS_VEC_PUSH(&result->warnings, ks_result_text(result, why));
	}
	return result;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct stat_live_args *args = parsed;
	KS_AUTO_FREE char *selection = ks_filter_describe(&args->meter.filter);
	struct watch watch = { .cli = cli,
			       .args = args,
			       .view = ks_exits_options_view(&args->exits),
			       .shown = &watch.latest };
	const struct ks_live_source source = {
		.view = { "stat live", KS_LEVEL_ROWS, result_for, &watch },
		.start = start,
		.fd = descriptor,
		.work = work,
		.is_over = is_over,
		.end_interval = end_interval,
		.show_totals = show_totals,
	};

	watch.view.selection = selection;
	watch.view.knows_vmm = true;
	KS_TRY(ks_exits_options_check(&args->exits, err));
	if (args->meter.max_rows > MAX_ROWS)
		return ks_fail(err, -EINVAL, "--max-rows takes at most %d", MAX_ROWS);

	int ret = ks_cli_live(cli, &args->live, &source, err);

	ks_exit_meter_free(watch.meter);
	ks_target_fini(&watch.target);
	ks_exit_reading_fini(&watch.latest);
	ks_exit_reading_fini(&watch.total);
	return ret;
}

static const char *const examples[] = {
	"why every guest of this host exits",
	"kvmscope stat live",
	"the guest functions and devices behind one VM's exits",
	"kvmscope stat live --vm web --by guest-sym,cause",
	"ten seconds of each VM's port I/O, for a script",
	"kvmscope stat live --event ioport --by vm --json -d 10 --iterations 1",
	NULL,
};

const struct ks_command ks_cmd_stat_live = {
	.name = "stat live",
	.summary = "watch every VM's exits, summed in the kernel",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = examples,
	.options = options,
	.rules = ks_exit_rules,
	.args_size = sizeof(struct stat_live_args),
	.filter_end = KS_FILTER_IN(struct stat_live_args, meter.filter),
	.run = run,
};
