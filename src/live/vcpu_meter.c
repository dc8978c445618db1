#include "live/vcpu_meter.h"

#include "capture/host/online_cpus.h"
#include "capture/record/vcpu_companion.h"
#include "capture/totals/vcpu_bpf.h"
#include "live/vcpu_feed.h"

struct ks_vcpu_meter {
	const struct ks_filter *filter;
	struct ks_vcpu_bpf *bpf;
	struct ks_vms vms;	   /* for @bpf */
	struct ks_vcpu_feed *feed; /* in place of @bpf */
};

void ks_vcpu_meter_free(struct ks_vcpu_meter *meter)
{
	if (!meter)
		return;
	ks_vcpu_bpf_free(meter->bpf);
	ks_vms_fini(&meter->vms);
	ks_vcpu_feed_free(meter->feed);
	free(meter);
}

int ks_vcpu_meter_open(struct ks_cli *cli, const struct ks_filter *filter, bool no_bpf,
		       struct ks_vcpu_meter **out, struct ks_error *err)
{
	KS_AUTO(ks_vcpu_meter) meter = KS_NEW(struct ks_vcpu_meter);
	struct ks_error why_not;

	meter->filter = filter;
	KS_TRY(ks_vcpu_check_pid_namespace(err));
	if (!no_bpf)
		ks_vms_watch(&meter->vms);
	if (no_bpf || ks_vcpu_bpf_open(&meter->vms, &cli->notes, &meter->bpf, &why_not)) {
		KS_TRY(ks_vcpu_feed_open(cli, filter, &meter->feed, err));
		if (!no_bpf)
			ks_warn(&cli->notes,
				"%s; reading every event instead, which costs more with each exit",
				why_not.msg);
	}
	*out = KS_TAKE(meter);
	return 0;
}

int ks_vcpu_meter_fd(const struct ks_vcpu_meter *meter)
{
	return meter->bpf ? ks_vms_fd(&meter->vms) : ks_vcpu_feed_fd(meter->feed);
}

int ks_vcpu_meter_work(struct ks_vcpu_meter *meter, struct ks_error *err)
{
	if (!meter->bpf)
		return ks_vcpu_feed_work(meter->feed, err);
	ks_vms_update(&meter->vms);
	return 0;
}

static int read_bpf(struct ks_vcpu_meter *meter, struct ks_budget *out, struct ks_error *err)
{
	const struct ks_filter *filter = meter->filter;

	ks_vms_update(&meter->vms);
	KS_TRY(ks_vcpu_bpf_read(meter->bpf, out, err));
	KS_VEC_FOR_EACH(item, &out->accounts) {
		struct ks_vcpu_account *account = *item;
		struct ks_vm vm = { .pid = account->vm_pid, .name = account->vm };

		ks_filter_match_vm(filter, vm.pid, vm.name);
		account->left_out = !ks_vm_is_chosen(&vm, &filter->pids, &filter->vms) ||
				    !ks_filter_takes_vcpu(filter, account->vcpu);
	}
	ks_vms_forget_ended(&meter->vms);
	return 0;
}

/* The last task of a CPU that goes offline is the idle one, but it is no CPU to spare. */
static void leave_out_offline_cpus(struct ks_budget *budget)
{
	KS_SCOPED(ks_ints) online = { 0 };

	if (!ks_online_cpus(&online))
		return;
	for (size_t cpu = 0; cpu < budget->cpu_idle_ns.len; cpu++)
		if (!ks_ints_contain(&online, (int32_t)cpu))
			budget->cpu_idle_ns.items[cpu] = 0;
}

int ks_vcpu_meter_read(struct ks_vcpu_meter *meter, bool last, struct ks_budget *out,
		       struct ks_error *err)
{
	KS_TRY(meter->bpf ? read_bpf(meter, out, err)
			  : ks_vcpu_feed_read(meter->feed, last, out, err));
	leave_out_offline_cpus(out);
	return 0;
}

const char *ks_vcpu_meter_source(const struct ks_vcpu_meter *meter)
{
	return meter->bpf ? "bpf" : "perf_event";
}

double ks_vcpu_meter_error_percent(const struct ks_vcpu_meter *meter)
{
	return 100.0 / (2 << KS_HISTOGRAM_BITS) + (meter->bpf ? KS_VCPU_BPF_ERROR_PERCENT : 0);
}
