#include "analysis/exits.h"

#include <inttypes.h>

#include "kvm/pairing.h"

struct ks_exits {
	struct ks_session *session;
	struct ks_exits_options options;
	struct ks_pairing *pairing;
	struct ks_exit_table table;
	struct ks_exit_group left_out; /* stands for the threads that the filter rejects */
	struct ks_ints vm_pids;
	uint64_t seen, counted;
};

/* Runs once for each thread. */
static KS_NOINLINE struct ks_exit_group *choose_group(struct ks_exits *exits,
						      const struct ks_interval *interval)
{
	struct ks_machines *machines = exits->session->machines;
	const struct ks_exits_options *options = &exits->options;
	struct ks_machine *vm = ks_machines_get(machines, KS_MAX(interval->pid, 0));
	struct ks_thread *thread =
		ks_machine_thread(machines, machines->host, interval->pid, interval->tid);
	struct ks_exit_owner owner = { NULL, -1, -1 };

	if (interval->vcpu >= 0) {
		thread->vcpu = interval->vcpu;
		thread->vcpu_is_certain = true;
	}
	if (exits->vm_pids.len < 16 && !ks_ints_contain(&exits->vm_pids, interval->pid))
		KS_VEC_PUSH(&exits->vm_pids, interval->pid);
	if (!ks_filter_takes_thread(options->filter, machines, thread))
		return &exits->left_out;

	if (options->by_vm || options->by_vcpu)
		owner = (struct ks_exit_owner){ ks_machine_name(machines, vm), interval->pid,
						options->by_vcpu ? thread->vcpu : -1 };
	return ks_exit_table_group(&exits->table, owner);
}

static void count_interval(void *context, const struct ks_interval *interval)
{
	struct ks_exits *exits = context;
	struct ks_exit_group *group = *interval->thread_data;

	if (KS_UNLIKELY(!group))
		group = *interval->thread_data = choose_group(exits, interval);
	exits->seen++;
	if (group == &exits->left_out ||
	    !ks_filter_takes_time(exits->options.filter, interval->start_ns))
		return;
	exits->counted++;
	ks_histogram_add(ks_exit_table_durations(&exits->table, group, interval->key),
			 interval->end_ns - interval->start_ns);
}

int ks_exits_new(struct ks_session *session, const struct ks_exits_options *options,
		 struct ks_exits **out, struct ks_error *err)
{
	KS_AUTO(ks_exits) exits = KS_NEW(struct ks_exits);
	const char *name = ks_recording_name(session->recording);
	const struct ks_kvm_arch *arch;

	exits->session = session;
	exits->options = *options;
	KS_TRY(ks_exit_sort_key_check(options->sort_key, err));
	if (ks_kvm_arch_find(session->header->arch, &arch, err))
		return ks_error_prefix(err, "%s", name);
	KS_TRY(ks_kvm_kind_find(arch, options->event, &exits->table.kind, err));
	if (ks_pairing_new(session->header, exits->table.kind, count_interval, exits,
			   &exits->pairing, err))
		return ks_error_prefix(err, "%s", name);
	*out = KS_TAKE(exits);
	return 0;
}

void ks_exits_free(struct ks_exits *exits)
{
	if (!exits)
		return;
	ks_pairing_free(exits->pairing);
	ks_exit_table_fini(&exits->table);
	ks_ints_fini(&exits->vm_pids);
	free(exits);
}

void ks_exits_add(struct ks_exits *exits, const struct ks_event *ev)
{
	ks_pairing_add(exits->pairing, ev);
}

static void explain_emptiness(const struct ks_exits *exits)
{
	KS_SCOPED(ks_buf) pids = { 0 };
	struct ks_notes *notes = exits->session->notes;

	KS_VEC_FOR_EACH(pid, &exits->vm_pids)
		ks_buf_format(&pids, " %d", *pid);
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

struct ks_result *ks_exits_result(struct ks_exits *exits)
{
	KS_AUTO_FREE char *selection = ks_filter_describe(exits->options.filter);
	struct ks_exit_view view = {
		.sort_key = exits->options.sort_key,
		.by_vm = exits->options.by_vm,
		.by_vcpu = exits->options.by_vcpu,
		.selection = selection,
		.lost_events = ks_recording_stats(exits->session->recording)->lost_events,
	};

	ks_pairing_finish(exits->pairing);
	if (!exits->counted)
		explain_emptiness(exits);
	return ks_exit_table_result(&exits->table, &view);
}
