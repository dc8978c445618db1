#include "analysis/profile/off_cpu.h"

#include "machine/model/vm_names.h"

#define EVENT(kind, text)                                                                          \
	[kind] = { kind, text,                                                                     \
		   .perf = { .type = PERF_TYPE_SOFTWARE,                                           \
			     .config = PERF_COUNT_SW_TASK_CLOCK,                                   \
			     .sample_type = PERF_SAMPLE_CALLCHAIN } }

const struct ks_attr *ks_off_cpu_event(enum ks_wait_kind kind)
{
	static const struct ks_attr events[KS_WAIT_KINDS] = {
		EVENT(KS_WAIT_BLOCKED, "off-cpu:blocked"),
		EVENT(KS_WAIT_SLEEPING, "off-cpu:sleeping"),
		EVENT(KS_WAIT_IDLE, "off-cpu:idle"),
	};

	return &events[kind];
}

/* Leaves out the @skipped innermost frames. */
static uint32_t add_wait(struct ks_profile *profile, const struct ks_task_wait *wait,
			 uint32_t skipped)
{
	const struct ks_origin origin = {
		.thread = wait->vm->leader,
		.machine = wait->vm,
		.frame = wait->depth ? wait->frames[wait->wchan]
				     : (struct ks_frame){ .mode = KS_MODE_GUEST_KERNEL },
		.guest_pid = wait->pid,
		.guest_comm = wait->comm,
		.guest_cgroup = wait->cgroup,
	};

	return ks_profile_add_summed(
		profile, &(struct ks_summed_samples){ ks_off_cpu_event(wait->kind), &origin,
						      wait->frames + skipped, wait->depth - skipped,
						      wait->end, wait->samples, wait->waited_ns });
}

static void summarize_vms(const struct ks_waits *waits, struct ks_off_cpu_summary *summary,
			  struct ks_notes *notes)
{
	KS_SCOPED(ks_vm_labels) labels = { 0 };

	KS_VEC_FOR_EACH(item, &waits->vms) {
		const struct ks_waits_of_vm *of_vm = *item;
		const char *label = ks_machine_label(&labels, waits->machines, of_vm->vm);

		summary->kinds |= of_vm->kinds;
		summary->sampled_ns = KS_MAX(summary->sampled_ns, of_vm->sampled_ns);
		if (of_vm->obstacle)
			ks_warn(notes, "the waits of VM %s %s: %s", label,
				of_vm->sampled_ns ? "have no stacks" : "were not sampled",
				of_vm->obstacle);
		if (of_vm->is_partial)
			ks_warn(notes,
				"waits of VM %s are missing: a part of its task list was not "
				"resident "
				"on the host, or was damaged",
				label);
	}
}

static int check_kinds(const struct ks_session *session, const struct ks_waits *waits,
		       unsigned int sampled, unsigned int wanted, struct ks_error *err)
{
	if (!waits->was_recorded || (sampled && !(sampled & wanted)))
		return ks_fail(err, -ENODATA, "%s holds no %swaits; record with --off-cpu",
			       ks_recording_name(session->recording),
			       waits->was_recorded ? "such " : "");
	return 0;
}

static bool is_wanted(const struct ks_task_wait *wait, unsigned int kinds)
{
	return wait->samples && kinds & KS_WAIT_BIT(wait->kind);
}

int ks_off_cpu_add(struct ks_profile *profile, const struct ks_waits *waits, unsigned int kinds,
		   struct ks_notes *notes, struct ks_error *err)
{
	KS_AUTO_FREE uint32_t *entry_of = ks_calloc(waits->list.len, sizeof(*entry_of));
	struct ks_off_cpu_summary summary = { 0 };

	summarize_vms(waits, &summary, notes);
	KS_TRY(check_kinds(ks_profile_session(profile), waits, summary.kinds, kinds, err));
	KS_VEC_FOR_EACH(item, &waits->list) {
		const struct ks_task_wait *wait = *item;
		uint32_t entry = is_wanted(wait, kinds)
					 ? add_wait(profile, wait, wait->depth ? wait->wchan : 0)
					 : KS_NO_ENTRY;

		entry_of[wait->number] = entry == KS_NO_ENTRY ? KS_NO_ROW : entry;
	}
	ks_series_regroup(waits->times, entry_of);
	return 0;
}

int ks_off_cpu_read(struct ks_profile *profile, unsigned int kinds,
		    struct ks_off_cpu_summary *summary, struct ks_error *err)
{
	struct ks_session *session = ks_profile_session(profile);
	KS_SCOPED(ks_waits) waits = { session->machines, .filter = ks_profile_filter(profile) };

	session->ignores_samples = true;
	ks_session_observe(session, ks_waits_observer(&waits));
	ks_session_run(session);
	session->observers.len--;
	*summary = (struct ks_off_cpu_summary){ 0 };
	summarize_vms(&waits, summary, session->machines->notes);
	KS_TRY(check_kinds(session, &waits, summary->kinds, kinds, err));
	KS_VEC_FOR_EACH(wait, &waits.list) {
		summary->waited_ns[(*wait)->kind] += (*wait)->waited_ns;
		if (is_wanted(*wait, kinds))
			add_wait(profile, *wait, 0);
	}
	if (!waits.vms.len && ks_filter_selects_threads(waits.filter))
		ks_filter_note_no_match(waits.filter, session->machines);
	return 0;
}
