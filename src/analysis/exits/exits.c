#include "analysis/exits/exits.h"

#include <inttypes.h>

#include "analysis/exits/exit_report.h"
#include "analysis/exits/exit_timeline.h"
#include "analysis/exits/slow_exits.h"
#include "machine/sweep.h"

#define MAX_SLOW_EXITS 100000
#define DEFAULT_SLOW_EXITS 1000
#define MAX_IDS_IN_MESSAGE 16
#define MAX_PAGE_ROWS 1500

/* The group of one guest code site. It is named at the end, when all symbols have been read. */
struct site {
	struct ks_exit_group *group;
	struct ks_frame frame;
};

/* A thread's durations may share a group with other VMs', for speed. Its load is its own. */
struct thread_groups {
	struct ks_exit_group *durations;
	struct ks_exit_load *load; /* NULL unless the event is "vmexit" */
	int32_t vm_pid;
	uint64_t count, without_task; /* if exits are split by task */
};

struct ks_exits {
	struct ks_session *session;
	struct ks_exits_options options;
	struct ks_pairing *pairing;
	unsigned int followed; /* the kinds of detail events that the pairing follows */
	bool plain;	       /* only durations and accesses are counted */
	unsigned int range_bits;

	struct ks_exit_table table;
	struct ks_exit_loads loads;
	struct thread_groups left_out; /* marks the threads that the filter rejects */
	struct ks_interner site_index;
	KS_VEC(struct site) sites;
	struct ks_slow_exits slow;
	struct ks_exit_timeline timeline;
	uint64_t seen, counted, over_duration;
	struct ks_ints vm_pids, vcpus; /* the first few that were seen, for a message */
	bool lacks_vcpu_ids;
	KS_VEC(struct thread_groups *) threads; /* if exits are split by task */

	struct ks_key_names names;
	struct ks_exit_view view;
	char *selection;
	bool is_paired, finished;
};

static bool is_by_task(const struct ks_exits *exits)
{
	return exits->options.by_comm || exits->options.by_pid;
}

static struct ks_thread *thread_of(const struct ks_exits *exits, const struct ks_interval *interval)
{
	struct ks_machines *machines = exits->session->machines;

	return ks_machine_thread(machines, machines->host, interval->pid, interval->tid);
}

static struct ks_exit_owner owner_of(const struct ks_exits *exits,
				     const struct ks_interval *interval)
{
	struct ks_machines *machines = exits->session->machines;
	struct ks_machine *vm = ks_machines_get(machines, KS_MAX(interval->pid, 0));

	return (struct ks_exit_owner){ ks_machine_name(machines, vm), interval->pid,
				       thread_of(exits, interval)->vcpu,
				       vm->start_time_ns ?: ks_machine_pid_reuses(vm) };
}

/* A VM keeps its addresses when it reboots, so the latest description of any boot counts. */
static const struct ks_device_map *find_devices(const void *machines,
						const struct ks_exit_owner *owner)
{
	const struct ks_machine *vm = ks_map_get(&((const struct ks_machines *)machines)->by_pid,
						 (uint32_t)owner->vm_pid);

	while (vm && (!vm->devices.devices.len ||
		      (vm->start_time_ns ?: ks_machine_pid_reuses(vm)) != owner->vm_start_ns))
		vm = vm->predecessor;
	return vm ? &vm->devices : NULL;
}

static void remember(struct ks_ints *seen, int32_t id)
{
	if (id >= 0 && seen->len < MAX_IDS_IN_MESSAGE && !ks_ints_contain(seen, id))
		KS_VEC_PUSH(seen, id);
}

/* Chooses where a thread's exits are counted. This runs once for each thread. */
static KS_NOINLINE struct thread_groups *choose_groups(struct ks_exits *exits,
						       const struct ks_interval *interval)
{
	const struct ks_exits_options *options = &exits->options;
	struct ks_thread *thread = thread_of(exits, interval);

	if (interval->vcpu >= 0) {
		thread->vcpu = interval->vcpu;
		thread->vcpu_is_certain = true;
	}

	struct ks_exit_owner owner = owner_of(exits, interval);

	exits->lacks_vcpu_ids |= owner.vcpu < 0;
	remember(&exits->vm_pids, interval->pid);
	remember(&exits->vcpus, owner.vcpu);
	if (!ks_filter_takes_thread(options->filter, exits->session->machines, thread))
		return &exits->left_out;

	struct thread_groups *groups = KS_ARENA_NEW(&exits->table.arena, struct thread_groups);

	if (exits->loads.kind)
		groups->load = ks_exit_loads_add(&exits->loads, owner, interval->tid);
	if (!options->by_vcpu && !options->for_scopes)
		owner.vcpu = -1;
	/* Even an empty group makes its VM known to the table, which has to tell namesakes apart.
	 */
	groups->durations = ks_exit_table_group(&exits->table, owner);
	if (!options->by_vm && !options->by_vcpu && !options->for_scopes && !options->by_access &&
	    !ks_space_has_devices(exits->table.kind->space))
		groups->durations = ks_exit_table_group(&exits->table, KS_ANY_EXIT_OWNER);
	groups->vm_pid = interval->pid;
	if (is_by_task(exits))
		KS_VEC_PUSH(&exits->threads, groups);
	return groups;
}

static struct ks_frame guest_frame(const struct ks_exits *exits, const struct ks_interval *interval)
{
	struct ks_origin origin = { 0 };

	if (exits->followed & KS_EXIT_DETAIL_IP && interval->details.ip) {
		struct ks_event sample = ks_guest_sample(interval->pid, interval->tid,
							 interval->start_ns, interval->details.ip);

		ks_origin_of_sample(exits->session->machines, &sample, &origin);
	}
	return origin.frame;
}

static struct ks_exit_group *site_group(struct ks_exits *exits, const struct ks_exit_group *whole,
					const struct ks_interval *interval)
{
	const struct ks_exit_task *task = is_by_task(exits) ? interval->task : NULL;
	struct ks_frame frame = { 0 };
	struct ks_access access = { 0 };

	if (exits->options.by_symbol)
		frame = guest_frame(exits, interval);
	if (exits->view.by_access && interval->details.access.space)
		access = interval->details.access;

	/* All unmapped user space makes one row, so it needs no group for each address. */
	bool has_place = frame.place.dso || frame.mode != KS_MODE_GUEST_USER;
	const uint64_t identity[] = { (uintptr_t)whole, (uintptr_t)frame.place.dso,
				      frame.mode,	has_place ? frame.ip : 0,
				      access.space,	access.key,
				      (uintptr_t)task };
	uint32_t index = ks_intern(&exits->site_index, identity, sizeof(identity));

	if (index >= exits->sites.len) {
		struct site site = { ks_exit_table_add_group(&exits->table, whole->owner), frame };

		site.group->site.access = access;
		if (task)
			ks_exit_site_set_task(&site.group->site, &exits->view, task->pid,
					      task->comm);
		KS_VEC_PUSH(&exits->sites, site);
	}
	return exits->sites.items[index].group;
}

static void note_if_slow(struct ks_exits *exits, const struct ks_interval *interval,
			 uint64_t time_ns)
{
	if (time_ns <= exits->options.duration_ns ||
	    ks_kvm_is_halt(exits->table.kind, interval->key))
		return;
	exits->over_duration++;
	if (time_ns >= exits->slow.min_ns)
		ks_slow_exits_add(&exits->slow,
				  &(struct ks_slow_exit){ *interval, owner_of(exits, interval),
							  guest_frame(exits, interval) });
}

static bool wants_timeline(const struct ks_exits *exits)
{
	return exits->options.interval_ns || exits->range_bits;
}

static void count_task(struct thread_groups *thread, const struct ks_interval *interval)
{
	thread->count++;
	thread->without_task += !interval->task;
}

/* Counts everything but the duration, and returns the tally that the duration belongs in. */
static KS_NOINLINE struct ks_exit_tally *count_details(struct ks_exits *exits,
						       struct ks_exit_group *group,
						       const struct ks_interval *interval)
{
	const struct ks_exit_details *details = &interval->details;
	uint64_t time_ns = interval->end_ns - interval->start_ns, key = interval->key;

	if (exits->slow.limit)
		note_if_slow(exits, interval, time_ns);
	if (wants_timeline(exits))
		ks_exit_timeline_add(&exits->timeline, interval->start_ns, interval->end_ns);
	if (is_by_task(exits))
		count_task(*interval->thread_data, interval);
	exits->view.knows_tasks |= !!interval->task;
	if (exits->view.by_symbol || exits->view.by_access || is_by_task(exits))
		group = site_group(exits, group, interval);
	if (exits->range_bits)
		key = ks_range_key(key, exits->range_bits);

	struct ks_exit_tally *tally = ks_exit_table_tally(&exits->table, group, key);

	tally->vmm_count += details->to_vmm;
	tally->vmm_ns += details->to_vmm ? time_ns : 0;
	if (ks_interval_is_split(interval)) {
		tally->waiting_ns += details->waiting_ns;
		tally->sleeping_ns += details->sleeping_ns;
	} else {
		tally->unsplit_ns += time_ns;
	}
	return tally;
}

static inline void count_load(struct ks_exits *exits, struct ks_exit_load *load,
			      struct ks_exit_tally *tally, const struct ks_interval *interval)
{
	const struct ks_exit_details *details = &interval->details;
	struct ks_exit_sum sum = { 1, interval->end_ns - interval->start_ns };

	if (KS_UNLIKELY(details->waiting_ns) && ks_interval_is_split(interval))
		sum.time_ns -= details->waiting_ns;
	if (KS_UNLIKELY(!tally->load_number))
		tally->load_number = ks_exit_loads_number(&exits->loads, interval->key);
	load->start_ns = load->start_ns ?: interval->start_ns;
	load->end_ns = KS_MAX(load->end_ns, interval->end_ns);
	ks_exit_load_add(load, tally->load_number, sum);
	if (details->access.space && details->access.space != KS_SPACE_RAM)
		ks_exit_load_add_access(&exits->loads, load, details->access, sum);
}

static void count_interval(void *context, const struct ks_interval *interval)
{
	struct ks_exits *exits = context;
	struct thread_groups *groups = *interval->thread_data;
	uint64_t time_ns = interval->end_ns - interval->start_ns;

	if (KS_UNLIKELY(!groups))
		groups = *interval->thread_data = choose_groups(exits, interval);
	exits->seen++;
	if (groups == &exits->left_out ||
	    !ks_filter_takes_time(exits->options.filter, interval->start_ns))
		return;
	exits->counted++;

	struct ks_exit_group *group = groups->durations;
	struct ks_exit_tally *tally =
		KS_LIKELY(exits->plain) ? ks_exit_table_tally(&exits->table, group, interval->key)
					: count_details(exits, group, interval);

	ks_histogram_add(&tally->durations, time_ns);
	if (groups->load)
		count_load(exits, groups->load, tally, interval);
}

int ks_exits_options_check(const struct ks_exits_options *options, struct ks_error *err)
{
	uint64_t range = options->range_bytes;

	if (range && strcmp(options->event, "fault") != 0)
		return ks_fail(err, -EINVAL, "--range works only with --event fault");
	if (range && (range & (range - 1) || range < 1 << KS_MIN_RANGE_BITS))
		return ks_fail(err, -EINVAL, "--range takes a power of two from 4K up, such as 2M");
	if (options->slowest > MAX_SLOW_EXITS)
		return ks_fail(err, -EINVAL, "--slowest takes at most %d", MAX_SLOW_EXITS);
	if (options->by_access && strcmp(options->event, "vmexit") != 0)
		return ks_fail(err, -EINVAL, "--by cause works only with --event vmexit");
	return ks_exit_sort_key_check(options->sort_key, err);
}

struct ks_exit_view ks_exits_options_view(const struct ks_exits_options *options)
{
	return (struct ks_exit_view){
		.sort_key = options->sort_key,
		.by_vm = options->by_vm,
		.by_vcpu = options->by_vcpu,
		.by_symbol = options->by_symbol,
		.by_access = options->by_access,
		.by_comm = options->by_comm,
		.by_pid = options->by_pid,
		.histogram = options->histogram,
		.widen_ranges = !options->range_bytes,
	};
}

/* Chooses the detail events to follow, from the options and from what was recorded. */
static void plan(struct ks_exits *exits)
{
	const struct ks_exits_options *options = &exits->options;
	const struct ks_kvm_kind *kind = exits->table.kind;
	unsigned int wanted = KS_EXIT_DETAIL_VMM | KS_EXIT_DETAIL_SWITCH | KS_EXIT_DETAIL_WAKEUP;

	exits->slow.limit = options->slowest ?: options->duration_ns ? DEFAULT_SLOW_EXITS : 0;
	exits->timeline.wanted_ns = options->interval_ns;
	exits->range_bits = ks_kvm_range_bits(kind, options->range_bytes);
	if (!kind->space)
		wanted |= KS_EXIT_DETAIL_ACCESS;
	if (options->by_symbol || exits->slow.limit)
		wanted |= KS_EXIT_DETAIL_IP;
	if (is_by_task(exits) || exits->slow.limit)
		ks_pairing_follow_tasks(exits->pairing);
	exits->followed = ks_pairing_follow(exits->pairing, wanted);
	exits->plain = !((exits->followed | (wanted & KS_EXIT_DETAIL_IP)) &
			 ~(unsigned int)KS_EXIT_DETAIL_ACCESS) &&
		       !options->by_access && !is_by_task(exits) && !wants_timeline(exits);
	exits->selection = ks_filter_describe(options->filter);
	exits->view = ks_exits_options_view(options);
	exits->view.knows_vmm = exits->followed & KS_EXIT_DETAIL_VMM;
	exits->view.knows_split = exits->followed & KS_EXIT_DETAIL_SWITCH;
	exits->view.selection = exits->selection;
	exits->view.names = &exits->names;
	exits->view.find_devices = find_devices;
	exits->view.devices_context = exits->session->machines;
}

int ks_exits_new(struct ks_session *session, const struct ks_exits_options *options,
		 struct ks_exits **out, struct ks_error *err)
{
	KS_AUTO(ks_exits) exits = KS_NEW(struct ks_exits);
	const char *name = ks_recording_name(session->recording);
	const struct ks_kvm_arch *arch;

	exits->session = session;
	exits->options = *options;
	ks_session_choose_vms(session, options->filter);
	KS_TRY(ks_exits_options_check(options, err));
	if (ks_kvm_arch_of(session->header, &arch, err))
		return ks_error_prefix(err, "%s", name);
	KS_TRY(ks_kvm_kind_find(arch, options->event, &exits->table.kind, err));
	if (ks_pairing_new(session->header, exits->table.kind, count_interval, exits,
			   &exits->pairing, err))
		return ks_error_prefix(err, "%s", name);
	ks_key_names_load(&exits->names, exits->table.kind, session->header);
	if (exits->table.kind == arch->kinds)
		exits->loads = (struct ks_exit_loads){ arch->kinds, .names = &exits->names };
	plan(exits);
	*out = KS_TAKE(exits);
	return 0;
}

void ks_exits_free(struct ks_exits *exits)
{
	if (!exits)
		return;
	ks_pairing_free(exits->pairing);
	ks_exit_table_fini(&exits->table);
	ks_exit_loads_fini(&exits->loads);
	ks_interner_fini(&exits->site_index);
	free(exits->sites.items);
	free(exits->threads.items);
	ks_slow_exits_fini(&exits->slow);
	ks_exit_timeline_fini(&exits->timeline);
	ks_ints_fini(&exits->vm_pids);
	ks_ints_fini(&exits->vcpus);
	ks_key_names_fini(&exits->names);
	free(exits->selection);
	free(exits);
}

static void on_event(void *exits, const struct ks_event *ev)
{
	ks_pairing_add(((struct ks_exits *)exits)->pairing, ev);
}

static void on_sweep(void *context, struct ks_sweep *sweep)
{
	const struct ks_exits *exits = context;

	KS_VEC_FOR_EACH(site, &exits->sites)
		ks_sweep_keep_dso(sweep, site->frame.place.dso);
	KS_VEC_FOR_EACH(exit, &exits->slow.list) {
		ks_sweep_keep_string(sweep, exit->owner.vm);
		ks_sweep_keep_dso(sweep, exit->frame.place.dso);
	}
}

/* The batch path takes runs of tracepoint hits, and skips decoding them as whole samples. */
static void read_all(void *context)
{
	struct ks_exits *exits = context;
	struct ks_session *session = exits->session;
	const struct ks_hit *hits;

	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		ks_pairing_add(exits->pairing, ev);
		/* Checking a symbol file against the recording needs whole samples. */
		if (session->gathers_evidence && exits->followed & KS_EXIT_DETAIL_IP)
			continue;
		for (size_t count; (count = ks_recording_next_hits(session->recording, &hits));)
			ks_pairing_add_hits(exits->pairing, hits, count);
	}
}

struct ks_observer ks_exits_observer(struct ks_exits *exits)
{
	return (struct ks_observer){ on_event, on_sweep, exits, read_all };
}

static void explain_emptiness(const struct ks_exits *exits)
{
	KS_SCOPED(ks_buf) pids = { 0 };
	struct ks_notes *notes = exits->session->notes;

	KS_VEC_FOR_EACH(pid, &exits->vm_pids)
		ks_buf_format(&pids, " %d", *pid);
	for (size_t i = 0; exits->options.filter->vcpus.len && i < exits->vcpus.len; i++)
		ks_buf_format(&pids, "%s %d", i ? "" : ", and these vCPUs:", exits->vcpus.items[i]);
	if (exits->seen)
		ks_warn(notes,
			"none of the %" PRIu64 " %s events matches the selection; the recording "
			"has VMs with these pids:%s",
			exits->seen, exits->options.event, ks_buf_text(&pids));
	else if (ks_recording_stats(exits->session->recording)->records[PERF_RECORD_SAMPLE])
		ks_warn(notes,
			"the guests made no %s events; try another --event, or record longer",
			exits->options.event);
	else
		ks_warn(notes, "no vCPU ran while this was recorded; record again, with -a or with "
			       "-p and the pid of a running VMM");
}

KS_DEFINE_ORDER(compare_vms, struct thread_groups, vm_pid)

static void explain_missing_tasks(const struct ks_exits *exits)
{
	struct ks_machines *machines = exits->session->machines;
	KS_VEC(struct thread_groups) sums = { 0 };

	KS_VEC_FOR_EACH(thread, &exits->threads)
		KS_VEC_PUSH(&sums, **thread);
	KS_VEC_SORT(&sums, compare_vms);
	KS_VEC_FOR_EACH(sum, &sums) {
		if (sum + 1 < sums.items + sums.len && sum[1].vm_pid == sum->vm_pid) {
			sum[1].count += sum->count;
			sum[1].without_task += sum->without_task;
		} else if (sum->without_task) {
			const struct ks_machine *vm = ks_machines_guest(machines, sum->vm_pid);
			const char *usual = sum->without_task < sum->count
						    ? "its kernel was not known then, or the task "
						      "was not resident"
						    : "the recording has none; record with "
						      "`kvmscope stat record`";

			ks_warn(exits->session->notes,
				"%" PRIu64 " of the %" PRIu64
				" exits of VM %s have no guest task: %s",
				sum->without_task, sum->count, ks_machine_name(machines, vm),
				vm->exit_obstacle ?: usual);
		}
	}
	free(sums.items);
}

/* Warns where the result holds less than the options asked for. */
static void explain_limits(const struct ks_exits *exits)
{
	const struct ks_exits_options *options = &exits->options;
	struct ks_notes *notes = exits->session->notes;

	if (exits->lacks_vcpu_ids && (options->by_vcpu || options->filter->vcpus.len))
		ks_warn(notes,
			"the vCPU number of some threads is unknown, since neither their events "
			"nor their names give it; start QEMU with -name NAME,debug-threads=on");
	if (options->by_symbol && !(exits->followed & KS_EXIT_DETAIL_IP))
		ks_warn(notes,
			"the recording's exits lack the guest's address, so no function is named");
	if (options->by_access && !(exits->followed & KS_EXIT_DETAIL_ACCESS))
		ks_warn(notes, "the recording lacks the events that show an exit's cause; record "
			       "with `kvmscope stat record`");
	if (exits->view.knows_split && !(exits->followed & KS_EXIT_DETAIL_WAKEUP))
		ks_warn(notes,
			"the recording has no wake-ups, so the wait for a CPU after a sleep counts "
			"as sleeping; record sched:sched_wakeup too");
	if (options->duration_ns && !options->slowest && exits->over_duration > exits->slow.limit)
		ks_warn(notes,
			"%" PRIu64 " exits are over --duration, and the %zu slowest are listed; "
			"--slowest N lists more",
			exits->over_duration, exits->slow.limit);
	if (options->interval_ns && exits->timeline.slice_ns > options->interval_ns)
		ks_warn(notes, "--interval would give too many rows, so each covers %g s",
			(double)exits->timeline.slice_ns / KS_NS_PER_S);
}

static void finish_pairing(struct ks_exits *exits)
{
	if (!exits->is_paired)
		ks_pairing_finish(exits->pairing);
	exits->is_paired = true;
}

const struct ks_exit_loads *ks_exits_loads(struct ks_exits *exits)
{
	finish_pairing(exits);
	return exits->loads.kind ? &exits->loads : NULL;
}

const struct ks_exit_table *ks_exits_finish(struct ks_exits *exits,
					    const struct ks_exit_view **view)
{
	*view = &exits->view;
	if (exits->finished)
		return &exits->table;
	exits->finished = true;
	finish_pairing(exits);
	ks_slow_exits_settle(&exits->slow);
	KS_VEC_FOR_EACH(site, &exits->sites)
		ks_exit_site_name(&site->group->site, exits->session->machines, &site->frame);
	exits->view.lost_events = ks_recording_stats(exits->session->recording)->lost_events;
	if (!exits->counted)
		explain_emptiness(exits);
	explain_limits(exits);
	explain_missing_tasks(exits);
	return &exits->table;
}

struct ks_result *ks_exits_scoped(struct ks_exits *exits, const struct ks_scope *scope)
{
	const struct ks_exit_view *view;
	const struct ks_exit_table *table = ks_exits_finish(exits, &view);
	struct ks_result *result = ks_exit_table_scoped(table, view, scope);

	if (wants_timeline(exits) && scope->vm_pid < 0 && scope->vcpu < 0)
		ks_exit_timeline_show(&exits->timeline, result);
	if (exits->slow.limit)
		ks_slow_exits_show(&exits->slow, exits->session->machines, table, view, scope,
				   result);
	return result;
}

struct ks_result *ks_exits_result(struct ks_exits *exits)
{
	return ks_exits_scoped(exits, &KS_WHOLE_SCOPE(KS_LEVEL_ROWS));
}

/* ---- The row in the table of analyses ---- */

static int analysis_open(struct ks_session *session, const struct ks_filter *filter,
			 struct ks_observer *out, struct ks_error *err)
{
	const struct ks_exits_options options = { "vmexit", "sample", .by_vm = true,
						  .histogram = true, .filter = filter };
	struct ks_exits *exits = NULL;

	KS_TRY(ks_exits_new(session, &options, &exits, err));
	*out = ks_exits_observer(exits);
	return 0;
}

static void analysis_report(void *exits, struct ks_session *session, struct ks_page *page)
{
	const struct ks_exit_view *view;
	const struct ks_exit_table *table = ks_exits_finish(exits, &view);
	struct ks_exit_view summed = *view;

	summed.by_vm = false;

	struct ks_result *all =
		ks_exit_table_scoped(table, &summed, &KS_WHOLE_SCOPE(KS_LEVEL_ROWS));
	struct ks_result *by_vm = ks_exits_result(exits);

	ks_page_limit_rows(all, "rows", "count", MAX_PAGE_ROWS / 5, session->notes,
			   "most frequent exit reasons");
	ks_page_limit_rows(by_vm, "rows", "count", MAX_PAGE_ROWS, session->notes,
			   "most frequent pairs of VM and exit reason");
	KS_VEC_PUSH(&page->parts, (struct ks_page_part){ "exits", all });
	KS_VEC_PUSH(&page->parts, (struct ks_page_part){ "exits_by_vm", by_vm });
}

static void analysis_free(void *exits)
{
	ks_exits_free(exits);
}

const struct ks_analysis ks_exits_analysis = { "exits", analysis_open, analysis_report,
					       .free = analysis_free };
