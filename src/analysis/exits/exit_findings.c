#include "analysis/exits/exit_findings.h"

#include <ctype.h>
#include <inttypes.h>

/* With fewer exits than this, their shares say too little for a finding. */
#define MIN_EXITS 100
#define MIN_DEVICE_PERCENT 33
#define MIN_WAITING_PERCENT 25
#define MIN_VMM_PERCENT 50

/* The exits that one device caused, or one VM. */
struct exit_share {
	const char *name;
	uint64_t count, time_ns;
};

struct shares {
	struct ks_interner names;
	KS_VEC(struct exit_share) list;
};

static void shares_fini(struct shares *shares)
{
	ks_interner_fini(&shares->names);
	free(shares->list.items);
}

static void add_share(struct shares *shares, const char *name, const struct ks_access_total *total)
{
	uint32_t index = ks_intern(&shares->names, name, strlen(name));
	struct exit_share *share =
		index < shares->list.len ? &shares->list.items[index] : KS_VEC_ADD(&shares->list);

	share->name = shares->names.keys.items[index].data;
	share->count += total->count;
	share->time_ns += total->time_ns;
}

static struct exit_share largest_share(const struct shares *shares)
{
	struct exit_share largest = { .name = "" };

	KS_VEC_FOR_EACH(share, &shares->list)
		if ((KS_COMPARE(share->count, largest.count)
			     ?: KS_COMPARE(share->time_ns, largest.time_ns)) > 0)
			largest = *share;
	return largest;
}

static const char *device_of(const struct ks_vm_access_total *item, struct ks_buf *text)
{
	text->len = 0;
	ks_access_device(item->total.access, text);
	return ks_buf_text(text);
}

/* Appends the VM that caused most of @device's exits, if there are several VMs. */
static void find_vm(struct ks_buf *out, const struct ks_exit_lines *lines,
		    const struct exit_share *device)
{
	KS_SCOPED(shares) vms = { 0 };
	KS_SCOPED(ks_buf) text = { 0 };

	KS_VEC_FOR_EACH(item, &lines->accesses)
		if (item->vm_label && !strcmp(device_of(item, &text), device->name))
			add_share(&vms, item->vm_label, &item->total);

	struct exit_share vm = largest_share(&vms);

	if (lines->has_several_vms && vm.count > device->count / 2)
		ks_buf_format(out, ", %s in VM %s", vm.count == device->count ? "all" : "mostly",
			      vm.name);
}

static void find_device(struct ks_result *result, const struct ks_kvm_kind *kind,
			const struct ks_exit_lines *lines)
{
	const struct ks_histogram *busy = &lines->busy.durations;
	const char *exits =
		busy->count < lines->all.durations.count ? "exits other than halts" : "exits";
	KS_SCOPED(shares) devices = { 0 };
	KS_SCOPED(ks_buf) text = { 0 };
	KS_SCOPED(ks_buf) where = { 0 };

	KS_VEC_FOR_EACH(item, &lines->accesses)
		add_share(&devices, device_of(item, &text), &item->total);

	struct exit_share device = largest_share(&devices);

	if (ks_percent_of(device.count, busy->count) < MIN_DEVICE_PERCENT)
		return;
	find_vm(&where, lines, &device);
	ks_result_finding(
		result, "%c%s causes %.0f%% of the %" PRIu64 " %s and %.0f%% of their time%s.",
		toupper(*device.name), device.name + 1, ks_percent_of(device.count, busy->count),
		busy->count, kind->space ? "accesses" : exits,
		ks_percent_of(device.time_ns, busy->sum), ks_buf_text(&where));
}

static void find_waiting(struct ks_result *result, const struct ks_exit_tally *busy)
{
	double share = ks_percent_of(busy->waiting_ns, busy->durations.sum);

	if (share >= MIN_WAITING_PERCENT)
		ks_result_finding(result,
				  "%.0f%% of the busy time is waiting for a CPU, not handling; "
				  "`kvmscope vcpu report` shows who had it.",
				  share);
}

/* The VMM's time includes waits for a CPU, so those are subtracted before the comparison. */
static void find_vmm(struct ks_result *result, const struct ks_exit_tally *busy)
{
	uint64_t own_ns = busy->vmm_ns - KS_MIN(busy->vmm_ns, busy->waiting_ns);

	if (ks_percent_of(own_ns, busy->durations.sum) >= MIN_VMM_PERCENT)
		ks_result_finding(
			result,
			"%" PRIu64 " exits went out to the VMM, and take %.0f%% of the busy time.",
			busy->vmm_count, ks_percent_of(busy->vmm_ns, busy->durations.sum));
}

void ks_exit_findings(struct ks_result *result, const struct ks_kvm_kind *kind,
		      const struct ks_exit_lines *lines)
{
	if (lines->busy.durations.count < MIN_EXITS)
		return;
	/* Waiting comes first, since it makes every kind of exit look slow. */
	find_waiting(result, &lines->busy);
	find_device(result, kind, lines);
	find_vmm(result, &lines->busy);
}
