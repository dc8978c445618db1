#include "analysis/overview/slices.h"

#include "analysis/vcpu/tenants.h"
#include "analysis/vcpu/vcpu_tracker.h"
#include "kvm/exits/key_names.h"
#include "kvm/exits/pairing.h"
#include "machine/model/vm_names.h"

#define MAX_HELD_STEALS 65536
/* PID_MAX_LIMIT is 2^22. */
#define PID_BITS 22

/* A slice of steal is held back, since later events show whose task its culprit is. */
struct held_steal {
	struct ks_slice slice;
	struct ks_host_task culprit;
	const struct ks_vcpu_account *culprit_vcpu; /* NULL if the culprit is no vCPU */
};

struct ks_slices {
	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_track_sink sink;

	const struct ks_kvm_kind *exit_kind;
	struct ks_key_names exit_names;
	/* Guest time is paired like an exit in reverse: from an entry to the next exit. */
	struct ks_kvm_rule run_rules[3];
	struct ks_pairing *exits, *runs;
	struct ks_vcpu_tracker *tracker; /* NULL without scheduler events */

	KS_VEC(const struct ks_thread *) threads; /* the threads that have a slice */
	struct ks_map seen;
	KS_VEC(struct held_steal) steals;
	struct ks_vm_labels labels;
	struct ks_buf text;
};

static const struct ks_machine *vm_of(const struct ks_slices *slices,
				      const struct ks_thread *thread)
{
	return thread->process->vm
		       ?: ks_machines_get(slices->session->machines,
					  KS_MAX(thread->process->pid, 0));
}

/* Viewers tell tracks apart by id alone, so a VM with a reused pid gets ids above all pids. */
static int32_t track_id(const struct ks_machine *vm, int32_t id)
{
	return (int32_t)((uint32_t)id + (ks_machine_pid_reuses(vm) % 512 << PID_BITS));
}

/* Clips @slice to the filter's time and assigns its track. Returns false if it is filtered out. */
static bool place(struct ks_slices *slices, struct ks_slice *slice, int32_t vcpu)
{
	struct ks_machines *machines = slices->session->machines;
	const struct ks_time_range *time = &slices->filter->time;
	struct ks_thread *thread =
		ks_machine_thread(machines, machines->host, slice->vm_pid, slice->tid);
	const struct ks_machine *vm = vm_of(slices, thread);

	if (vcpu >= 0) {
		thread->vcpu = vcpu;
		thread->vcpu_is_certain = true;
	}
	slice->start_ns = KS_MAX(slice->start_ns, time->from_ns);
	slice->end_ns = KS_MIN(slice->end_ns, time->to_ns ?: UINT64_MAX);
	if (slice->start_ns > slice->end_ns ||
	    !(slices->tracker ? ks_vcpu_tracker_takes(slices->tracker, thread)
			      : ks_filter_takes_thread(slices->filter, machines, thread)))
		return false;
	if (!ks_map_get(&slices->seen, (uintptr_t)thread)) {
		ks_map_put(&slices->seen, (uintptr_t)thread, thread);
		KS_VEC_PUSH(&slices->threads, thread);
	}
	slice->vm_pid = track_id(vm, slice->vm_pid);
	slice->tid = track_id(vm, slice->tid);
	return true;
}

static void emit_interval(struct ks_slices *slices, const struct ks_interval *interval,
			  const char *category, const char *name)
{
	struct ks_slice slice = { interval->pid, interval->tid,	     category,	      name,
				  NULL,		 interval->start_ns, interval->end_ns };

	if (place(slices, &slice, interval->vcpu))
		slices->sink.slice(slices->sink.context, &slice);
}

static void take_run(void *slices, const struct ks_interval *interval)
{
	emit_interval(slices, interval, "guest", "guest");
}

static void take_exit(void *context, const struct ks_interval *interval)
{
	struct ks_slices *slices = context;

	slices->text.len = 0;
	ks_key_name(&slices->exit_names, slices->exit_kind, interval->key, &slices->text);
	emit_interval(slices, interval, "exit", ks_buf_text(&slices->text));
}

static const char *name_culprit(struct ks_slices *slices, const struct ks_tenants *tenants,
				const struct held_steal *steal)
{
	const struct ks_vcpu_account *culprit_vcpu = steal->culprit_vcpu;
	const struct ks_host_task *stand_in =
		ks_vcpu_tracker_chooses_vms(slices->tracker)
			? ks_tenants_stand_in(tenants, &steal->culprit)
			: NULL;

	if (!steal->culprit.tid)
		return "idle CPU";
	if (stand_in)
		return stand_in->comm;
	slices->text.len = 0;
	if (culprit_vcpu && culprit_vcpu->vcpu >= 0) {
		struct ks_vm_id vm = { culprit_vcpu->vm, .pid = culprit_vcpu->vm_pid };

		ks_buf_format(&slices->text, "%s vCPU %d",
			      ks_vm_labels_get(&slices->labels, vm).label, culprit_vcpu->vcpu);
	} else {
		ks_buf_format(&slices->text, "%s (%d)", steal->culprit.comm, steal->culprit.tid);
	}
	return ks_buf_text(&slices->text);
}

static void flush_steals(struct ks_slices *slices)
{
	struct ks_machines *machines = slices->session->machines;
	KS_SCOPED(ks_tenants) tenants = { 0 };

	if (!slices->steals.len)
		return;
	ks_tenants_init(&tenants, slices->session, slices->tracker);
	ks_vm_labels_add_machines(&slices->labels, machines);
	KS_VEC_FOR_EACH(steal, &slices->steals) {
		steal->slice.culprit = name_culprit(slices, &tenants, steal);
		slices->sink.slice(slices->sink.context, &steal->slice);
	}
	slices->steals.len = 0;
}

/* Guest time has its slices already, and the uncovered part of an exit's slice is KVM's time. */
static void take_span(void *context, const struct ks_vcpu_span *span)
{
	struct ks_slices *slices = context;
	const struct ks_vcpu_account *account = span->account;
	struct ks_slice slice = {
		account->vm_pid, account->tid, "wait", ks_part_name(span->part), NULL,
		span->start_ns,	 span->end_ns
	};

	if (span->part == KS_PART_GUEST || span->part == KS_PART_KVM ||
	    span->part == KS_PART_UNKNOWN || !place(slices, &slice, account->vcpu))
		return;
	if (span->culprit)
		KS_VEC_PUSH(&slices->steals,
			    (struct held_steal){ slice, *span->culprit, span->culprit_account });
	else
		slices->sink.slice(slices->sink.context, &slice);
	if (slices->steals.len == MAX_HELD_STEALS)
		flush_steals(slices);
}

static int pair_runs(struct ks_slices *slices, const struct ks_kvm_arch *arch, struct ks_error *err)
{
	const struct ks_kvm_rule *entry = slices->exit_kind->rules, *leave = ks_kvm_exit_rule(arch);

	while (!entry->is_entry)
		entry++;
	slices->run_rules[0] =
		(struct ks_kvm_rule){ entry->system, entry->event, .is_entry = true,
				      .actions = KS_INTERVAL_BEGIN | KS_INTERVAL_KEY };
	slices->run_rules[1] =
		(struct ks_kvm_rule){ leave->system, leave->event, .actions = KS_INTERVAL_END };
	return ks_pairing_new(slices->session->header,
			      &(struct ks_kvm_kind){ "guest", .rules = slices->run_rules },
			      take_run, slices, &slices->runs, err);
}

int ks_slices_new(struct ks_session *session, const struct ks_filter *filter,
		  struct ks_track_sink sink, struct ks_slices **out, struct ks_error *err)
{
	KS_AUTO(ks_slices) slices = KS_NEW(struct ks_slices);
	const struct ks_header *header = session->header;
	const struct ks_kvm_arch *arch;
	struct ks_error why;

	*slices = (struct ks_slices){ session, filter, .sink = sink };
	KS_TRY(ks_kvm_arch_find(header->arch, &arch, err));
	slices->exit_kind = arch->kinds;
	KS_TRY(ks_pairing_new(header, slices->exit_kind, take_exit, slices, &slices->exits, err));
	KS_TRY(pair_runs(slices, arch, err));
	ks_key_names_load(&slices->exit_names, slices->exit_kind, header);
	if (ks_vcpu_tracker_new(session, filter, &slices->tracker, &why))
		ks_warn(session->notes, "steal is not shown: %s", why.msg);
	else
		ks_vcpu_tracker_set_sink(slices->tracker,
					 (struct ks_vcpu_sink){ take_span, .context = slices });
	*out = KS_TAKE(slices);
	return 0;
}

void ks_slices_free(struct ks_slices *slices)
{
	if (!slices)
		return;
	ks_vcpu_tracker_free(slices->tracker);
	ks_pairing_free(slices->runs);
	ks_pairing_free(slices->exits);
	ks_key_names_fini(&slices->exit_names);
	ks_map_fini(&slices->seen);
	ks_buf_fini(&slices->text);
	ks_vm_labels_fini(&slices->labels);
	free(slices->steals.items);
	free(slices->threads.items);
	free(slices);
}

void ks_slices_add(struct ks_slices *slices, const struct ks_event *ev)
{
	ks_pairing_add(slices->runs, ev);
	ks_pairing_add(slices->exits, ev);
	if (slices->tracker)
		ks_vcpu_tracker_observer(slices->tracker).on_event(slices->tracker, ev);
}

void ks_slices_finish(struct ks_slices *slices)
{
	struct ks_machines *machines = slices->session->machines;

	ks_pairing_finish(slices->runs);
	ks_pairing_finish(slices->exits);
	if (slices->tracker)
		ks_vcpu_tracker_finish(slices->tracker);
	flush_steals(slices);
	if (!slices->threads.len)
		ks_warn(slices->session->notes,
			"no vCPU ran within the selection; `kvmscope stat report --by vcpu` shows "
			"those of the recording");
	KS_VEC_FOR_EACH(item, &slices->threads) {
		const struct ks_thread *thread = *item;
		const struct ks_machine *vm = vm_of(slices, thread);

		slices->sink.track(
			slices->sink.context,
			&(struct ks_track){ track_id(vm, thread->process->pid),
					    track_id(vm, thread->tid), thread->vcpu,
					    ks_machine_label(&slices->labels, machines, vm) });
	}
}
