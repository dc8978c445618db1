#include "analysis/overview/timeline.h"

#define MAX_TIMELINES 24

static const struct ks_breakdown_kind by_vm = {
	"vms_over_time",
	KS_PART_MEASURES " exits samples",
	.ranks = 1 << KS_TALLY_EXITS | 1 << KS_TALLY_SAMPLES,
	.max_rows = 1 + MAX_TIMELINES,
	.max_bytes = SIZE_MAX,
};

void ks_timeline_init(struct ks_timeline *timeline, struct ks_session *session,
		      const struct ks_filter *filter)
{
	*timeline = (struct ks_timeline){ session, .filter = filter };
	ks_breakdown_init(&timeline->vms, &by_vm, &timeline->axis);
	/* The sum of all VMs is the first row. */
	ks_breakdown_row(&timeline->vms, NULL, ks_breakdown_vm_key(NULL), 0);
}

void ks_timeline_fini(struct ks_timeline *timeline)
{
	ks_breakdown_fini(&timeline->vms);
}

bool ks_timeline_chooses_vms(const struct ks_timeline *timeline)
{
	return timeline->tracker ? ks_vcpu_tracker_chooses_vms(timeline->tracker)
				 : ks_filter_selects_vms(timeline->filter);
}

const struct ks_machine *ks_timeline_chosen_vm(const struct ks_timeline *timeline, int32_t pid,
					       int32_t tid)
{
	struct ks_machines *machines = timeline->session->machines;
	const struct ks_thread *thread = ks_machine_thread(machines, machines->host, pid, tid);
	const struct ks_machine *vm =
		thread->process->vm ?: ks_machines_get(machines, KS_MAX(pid, 0));
	bool is_chosen = timeline->tracker
				 ? ks_vcpu_tracker_takes(timeline->tracker, thread)
				 : ks_filter_takes_thread(timeline->filter, machines, thread);

	return is_chosen ? vm : NULL;
}

void ks_timeline_add(struct ks_timeline *timeline, const struct ks_machine *vm, uint32_t measure,
		     uint64_t from_ns, uint64_t to_ns, uint64_t value)
{
	struct ks_breakdown *vms = &timeline->vms;

	ks_breakdown_spread(vms, ks_breakdown_row(vms, vm, ks_breakdown_vm_key(vm), 0), measure,
			    from_ns, to_ns, value);
	ks_breakdown_spread(vms, vms->rows.items[0], measure, from_ns, to_ns, value);
}

bool ks_timeline_has_vm(const struct ks_timeline *timeline, const struct ks_machine *vm)
{
	return ks_breakdown_has_row(&timeline->vms, ks_breakdown_vm_key(vm), 0);
}

/* Without a VM there is no sum either. */
static bool name_vm(void *vms, const struct ks_breakdown_row *row KS_UNUSED,
		    struct ks_row_names *out KS_UNUSED)
{
	return ((const struct ks_breakdown *)vms)->rows.len > 1;
}

void ks_timeline_report(struct ks_timeline *timeline, struct ks_page *page)
{
	ks_breakdown_report(&timeline->vms, timeline->session->machines, name_vm, &timeline->vms,
			    page);
}
