#include "analysis/why/seen_vms.h"

#include "analysis/vcpu/vcpu_report.h"
#include "machine/sweep.h"

static bool is_of_vcpu(const struct ks_event *sample)
{
	const struct ks_tracepoint *tracepoint = sample->attr->tracepoint;
	unsigned int mode = ks_event_cpumode(sample);

	if (tracepoint)
		return !strcmp(tracepoint->name, "kvm_entry") ||
		       !strcmp(tracepoint->name, "kvm_exit");
	return mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
}

static void on_event(void *context, const struct ks_event *ev)
{
	struct ks_seen_vms *seen = context;
	struct ks_machines *machines = seen->session->machines;

	if (!seen->is_needed || ev->type != PERF_RECORD_SAMPLE ||
	    !ks_filter_takes_time(seen->filter, ev->time_ns))
		return;
	seen->start_ns = seen->start_ns ?: ev->time_ns;
	seen->end_ns = KS_MAX(seen->end_ns, ev->time_ns);
	if (ev->pid <= 0 || !is_of_vcpu(ev))
		return;

	struct ks_machine *vm = ks_machines_get(machines, ev->pid);

	if (ks_map_get(&seen->listed, (uintptr_t)vm) ||
	    !ks_filter_takes_thread(seen->filter, machines,
				    ks_machine_thread(machines, machines->host, ev->pid, ev->tid)))
		return;
	ks_map_put(&seen->listed, (uintptr_t)vm, vm);
	KS_VEC_PUSH(&seen->list, vm);
}

static void on_sweep(void *seen, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(vm, &((struct ks_seen_vms *)seen)->list)
		ks_sweep_keep_machine(sweep, *vm);
}

static int analysis_open(struct ks_session *session, const struct ks_filter *filter,
			 struct ks_observer *out, struct ks_error *err KS_UNUSED)
{
	struct ks_seen_vms *seen = KS_NEW(struct ks_seen_vms);

	*seen = (struct ks_seen_vms){ .session = session, .filter = filter };
	*out = (struct ks_observer){ on_event, on_sweep, .context = seen };
	return 0;
}

static void analysis_link(void *seen, const struct ks_analysis_set *set)
{
	((struct ks_seen_vms *)seen)->is_needed = !ks_analysis_state(set, &ks_vcpu_analysis);
}

static void analysis_free(void *state)
{
	struct ks_seen_vms *seen = state;

	free(seen->list.items);
	ks_map_fini(&seen->listed);
	free(seen);
}

const struct ks_analysis ks_seen_vms_analysis = { "VMs", analysis_open, .free = analysis_free,
						  .link = analysis_link };
