/* exit_findings.c - what stands out among exits. Halts are left out: they cost a guest nothing. */
#include <ctype.h>
#include <inttypes.h>

#include "analysis/exit_lines.h"

/* Shares of fewer say little. */
#define MIN_EXITS 100
#define MIN_DEVICE_PERCENT 33
#define MIN_WAITING_PERCENT 25
#define MIN_VMM_PERCENT 50

struct device {
	const char *name;
	uint64_t count, time_ns;
};

static double percent(uint64_t part, uint64_t whole)
{
	return ks_percent(part, whole).real;
}

static struct device busiest_device(const struct ks_exit_lines *lines, struct ks_interner *names)
{
	KS_VEC(struct device) devices = { 0 };
	KS_SCOPED(ks_buf) name = { 0 };
	struct device busiest = { .name = "" };

	KS_VEC_FOR_EACH(blame, &lines->blames) {
		name.len = 0;
		ks_access_device(blame->access, &name);

		uint32_t index = ks_intern(names, name.items, name.len);
		struct device *device =
			index < devices.len ? &devices.items[index] : KS_VEC_ADD(&devices);

		device->name = names->keys.items[index].data;
		device->count += blame->count;
		device->time_ns += blame->time_ns;
	}
	KS_VEC_FOR_EACH(device, &devices)
		if (device->count > busiest.count ||
		    (device->count == busiest.count && device->time_ns > busiest.time_ns))
			busiest = *device;
	free(devices.items);
	return busiest;
}

static void find_device(struct ks_result *result, const struct ks_kvm_kind *kind,
			const struct ks_exit_lines *lines)
{
	const struct ks_histogram *busy = &lines->busy.durations;
	KS_SCOPED(ks_interner) names = { 0 };
	struct device device = busiest_device(lines, &names);

	if (percent(device.count, busy->count) < MIN_DEVICE_PERCENT)
		return;
	ks_result_finding(result,
			  "%c%s causes %.0f%% of the %" PRIu64 " %s, and %.0f%% of their time.",
			  toupper(*device.name), device.name + 1,
			  percent(device.count, busy->count), busy->count,
			  kind->space				     ? "accesses"
			  : busy->count < lines->all.durations.count ? "exits that are no halts"
								     : "exits",
			  percent(device.time_ns, busy->sum));
}

static void find_waiting(struct ks_result *result, const struct ks_exit_tally *busy)
{
	double share = percent(busy->waiting_ns, busy->durations.sum);

	if (share >= MIN_WAITING_PERCENT)
		ks_result_finding(result,
				  "%.0f%% of the busy time is waiting for a CPU, not handling; "
				  "`kvmscope vcpu report` shows who had it.",
				  share);
}

/* A wait for a CPU would be put down to the VMM, so it must not be what makes the share. */
static void find_vmm(struct ks_result *result, const struct ks_exit_tally *busy)
{
	uint64_t own_ns = busy->vmm_ns - KS_MIN(busy->vmm_ns, busy->waiting_ns);

	if (percent(own_ns, busy->durations.sum) >= MIN_VMM_PERCENT)
		ks_result_finding(result,
				  "%" PRIu64
				  " exits went out to the VMM, and take %.0f%% of the busy time.",
				  busy->vmm_count, percent(busy->vmm_ns, busy->durations.sum));
}

void ks_exit_findings(struct ks_result *result, const struct ks_kvm_kind *kind,
		      const struct ks_exit_lines *lines)
{
	if (lines->busy.durations.count < MIN_EXITS)
		return;
	find_device(result, kind, lines);
	find_waiting(result, &lines->busy);
	find_vmm(result, &lines->busy);
}
