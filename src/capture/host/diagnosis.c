#include "capture/host/diagnosis.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/private_mount.h"
#include "capture/host/process.h"

#define YAMA_SCOPE "/proc/sys/kernel/yama/ptrace_scope"
#define GUEST_COLUMN 9 /* "guest" in /proc/stat; "guest_nice" follows */

/* Less guest time than this may be one tick that happened to fall on a short run. */
#define CLEARLY_RAN_NS (30 * KS_NS_PER_MS)

static const char idle_vcpus[] =
	"the vCPUs were idle or paused all the while; give the guest work, "
	"or watch it for longer";

bool ks_host_has_kvm(void)
{
	return !ks_access("/dev/kvm", F_OK) || !ks_access("/sys/class/misc/kvm", F_OK);
}

bool ks_kernel_is_confidential(void)
{
	KS_AUTO_FREE char *mode = ks_read_text("/sys/kernel/security/lockdown");
	KS_SCOPED(ks_private_mount) own = { 0 };

	if (!mode)
		ks_private_mount_init(&own, "securityfs");
	if (*own.path)
		mode = ks_read_text("%s/lockdown", own.path);
	return mode && strstr(mode, "[confidentiality]");
}

int ks_explain_refusal(const char *event, struct ks_error *err)
{
	KS_AUTO_FREE char *paranoid = ks_read_text("/proc/sys/kernel/perf_event_paranoid");

	if (ks_kernel_is_confidential())
		return ks_fail(err, -EACCES,
			       "the kernel is locked down for confidentiality, which forbids %s; "
			       "boot it with lockdown=integrity",
			       event);
	if (!ks_is_in_host_user_namespace())
		return ks_fail(err, -EACCES,
			       "no permission to record %s from inside a user namespace; run as "
			       "root of the host",
			       event);
	if (ks_has_capability(CAP_SYS_ADMIN))
		return ks_fail(err, -EACCES,
			       "%s is forbidden even to root, by seccomp, a security module or "
			       "lockdown; allow perf_event_open there",
			       event);

	/* Debian and Ubuntu add levels above 2, at which only CAP_SYS_ADMIN counts. */
	bool only_root = paranoid && strtol(paranoid, NULL, 10) > 2;
	const char *other_way = only_root ? ", or set it to 2 and give kvmscope CAP_PERFMON"
					  : ", or with CAP_PERFMON";

	if (ks_has_capability(CAP_PERFMON))
		other_way = only_root ? ", or set it to 2, as above that CAP_PERFMON is not enough"
				      : "";
	return ks_fail(
		err, -EACCES,
		"no permission to record %s (kernel.perf_event_paranoid is %s); run as root%s",
		event, paranoid ?: "unknown", other_way);
}

/* Reading another user's files in /proc takes the right to open them, and then to ptrace. */
static const char *explain_lack_of_privilege(void)
{
	bool may_open =
		ks_has_capability(CAP_DAC_READ_SEARCH) || ks_has_capability(CAP_DAC_OVERRIDE);
	bool may_trace = ks_has_capability(CAP_SYS_PTRACE);

	if (!ks_is_in_host_user_namespace())
		return "kvmscope runs in a user namespace; run as root of the host";
	if (may_open && may_trace)
		return NULL;
	if (may_open)
		return "kvmscope lacks CAP_SYS_PTRACE; run as root with that capability";
	if (may_trace)
		return "kvmscope lacks CAP_DAC_READ_SEARCH; run as root with that capability";
	return "kvmscope lacks CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH; run as root with both";
}

const char *ks_explain_hidden_processes(void)
{
	return explain_lack_of_privilege()
		       ?: "a security module such as AppArmor or SELinux forbids it; allow "
			  "kvmscope ptrace access there";
}

bool ks_yama_forbids_reading(struct ks_error *err)
{
	KS_AUTO_FREE char *scope = ks_read_text(YAMA_SCOPE);

	if (ks_text_compare(scope, "3") != 0)
		return false;
	ks_error_set(err, -EACCES, KS_NO_OFFSET,
		     "kernel.yama.ptrace_scope is 3, which lets not even root read a VMM's memory; "
		     "set it to 2 from the host's next boot, or give the guests' symbols with "
		     "--guestmount");
	return true;
}

int ks_explain_memory_refusal(int32_t pid, struct ks_error *err)
{
	if (ks_yama_forbids_reading(err))
		return -EACCES;
	return ks_fail(err, -EACCES, "the memory of process %d may not be read, as %s", pid,
		       ks_explain_hidden_processes());
}

const char *ks_kvm_back_end(void)
{
	static const char *const modules[] = { "kvm_intel", "kvm_amd", "kvm_hv", "kvm_pr",
					       "kvm_pvm" };

	for (size_t i = 0; i < KS_ARRAY_LEN(modules); i++) {
		KS_AUTO_FREE char *path = ks_format("/sys/module/%s", modules[i]);

		if (!ks_access(path, F_OK))
			return modules[i];
	}
	return NULL;
}

bool ks_kvm_back_end_is_pvm(void)
{
	return !ks_text_compare(ks_kvm_back_end(), "kvm_pvm");
}

static uint64_t host_guest_time_ns(void)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/stat");
	uint64_t ticks = 0;

	if (!text || !ks_starts_with(text, "cpu "))
		return 0;

	char *at = text + strlen("cpu ");

	for (int column = 1; column <= GUEST_COLUMN + 1; column++) {
		uint64_t value = strtoull(at, &at, 10);

		ticks += column >= GUEST_COLUMN ? value : 0;
	}
	return ks_ticks_to_ns(ticks);
}

uint64_t ks_guest_time_ns(const struct ks_ints *pids)
{
	struct ks_process_stat stat;
	uint64_t sum_ns = 0;

	KS_VEC_FOR_EACH(pid, pids)
		if (ks_process_stat(*pid, &stat))
			sum_ns += stat.guest_time_ns;
	return pids->len ? sum_ns : host_guest_time_ns();
}

bool ks_guests_clearly_ran(uint64_t guest_time_ns)
{
	return guest_time_ns >= CLEARLY_RAN_NS;
}

char *ks_explain_no_exits(uint64_t guest_time_ns)
{
	if (ks_kvm_back_end_is_pvm())
		return ks_strdup(
			"this host's KVM back end, PVM, reports exits only in some kernels; if a "
			"guest was busy, take samples with `kvmscope record`, or use another "
			"kernel");
	if (!ks_guests_clearly_ran(guest_time_ns))
		return ks_strdup(idle_vcpus);
	return ks_format(
		"guests ran for %" PRIu64 " ms, yet KVM reported no exit; take in the vCPUs "
		"with any -C or -t, and use a back end that has exit events, such as kvm_intel",
		guest_time_ns / KS_NS_PER_MS);
}

/* On these architectures the kernel never marks a sample as a guest's. */
static bool architecture_hides_guests(void)
{
	struct utsname here;

	return !uname(&here) &&
	       (ks_starts_with(here.machine, "loongarch") || ks_starts_with(here.machine, "ppc"));
}

static const char *cause_in_event(const struct perf_event_attr *attr)
{
	bool is_clock =
		attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK;

	if (attr->type == PERF_TYPE_SOFTWARE && !is_clock)
		return "happens only in the host; use cycles or cpu-clock";
	if (attr->exclude_guest)
		return "leaves guests out; use :G in place of :H";
	if (is_clock && attr->exclude_kernel)
		return "leaves out the host's kernel, where its timer finds a guest; run as root, "
		       "and without :u";
	if (attr->precise_ip)
		return "is precise, and the hardware takes no precise samples in a guest; leave "
		       "out :p";
	if (architecture_hides_guests())
		return "is not told apart from the host on this architecture; record with --host";
	return NULL;
}

char *ks_explain_no_samples(const struct ks_attr *attr, uint64_t guest_time_ns)
{
	const char *cause = cause_in_event(&attr->perf);

	if (cause)
		return ks_format("%s %s", attr->name, cause);
	if (!ks_guests_clearly_ran(guest_time_ns))
		return ks_strdup(idle_vcpus);
	return ks_format("guests ran for %" PRIu64 " ms, yet %s took no sample in one; %s",
			 guest_time_ns / KS_NS_PER_MS, attr->name,
			 attr->perf.type == PERF_TYPE_SOFTWARE
				 ? "raise -F, and check that -C and -t take in the vCPUs"
				 : "the guest may own the PMU, so try -e cpu-clock");
}
