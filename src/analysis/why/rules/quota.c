/* quota: a vCPU is ready to run, but its cgroup has used up its CPU time. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/sufferer.h"

#define MIN_SHARE 0.05

static uint64_t throttled_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	return ks_case_unclaimed_ns(c, vcpu, KS_PART_THROTTLED);
}

/* libvirt puts each vCPU in a cgroup "vcpuN" below the domain's, and would undo a change there. */
static const char *libvirt_setting(const char *cgroup)
{
	const char *name = basename(cgroup);

	if (!strstr(cgroup, "libvirt") && !strstr(cgroup, "machine-qemu"))
		return NULL;
	return strncmp(name, "vcpu", strlen("vcpu")) ? "global_quota" : "vcpu_quota";
}

static const char *advise(struct ks_case *c, const char *cgroup)
{
	const char *setting = cgroup ? libvirt_setting(cgroup) : NULL;

	if (setting)
		return ks_case_format(c,
				      "Raise the quota, or lift it with `virsh schedinfo DOMAIN "
				      "%s=-1`. Moving the VM to other CPUs does not help.",
				      setting);
	return "Raise the quota, which is cpu.max in that cgroup (cpu.cfs_quota_us with cgroup "
	       "v1), "
	       "through whatever has set it. Moving the VM to other CPUs does not help.";
}

void ks_check_quota(struct ks_case *c)
{
	if (!ks_case_require_vcpus(c))
		return;
	if (!c->vcpus->knows_throttling) {
		ks_case_unchecked(c,
				  "its cgroup's throttling was not recorded, and counts as steal; "
				  "`kvmscope why` records it if it sees the host's /sys/fs/cgroup");
		return;
	}

	struct ks_sufferer worst = ks_find_sufferer(c, throttled_ns);

	if (worst.share < MIN_SHARE)
		return;

	const char *cgroup = worst.vcpu->quota_cgroup;
	const char *holder =
		cgroup ? ks_case_format(c, "the CPU quota of the cgroup %s", cgroup)
		       : ks_case_format(
				 c,
				 "a CPU quota, in the cgroup that `/proc/%d/cgroup` names or "
				 "in one above it",
				 worst.vcpu->tid);

	ks_case_add(
		c,
		(struct ks_cause){
			.share = worst.share,
			.subject =
				cgroup ?: ks_case_format(c, "cgroup of thread %d", worst.vcpu->tid),
			.finding = ks_case_format(c, "%s is throttled %.0f%% of the time by %s.",
						  worst.label, 100 * worst.share, holder),
			.detail = ks_case_format(
				c,
				"It was held back for %s of %s, which its guest counts as steal.",
				ks_case_time(c, (double)throttled_ns(c, worst.vcpu)),
				ks_case_time(c, (double)ks_wall_ns(worst.vcpu->counts.part_ns))),
			.advice = advise(c, cgroup),
		});
}
