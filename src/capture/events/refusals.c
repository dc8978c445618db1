#include "capture/events/refusals.h"

#include <sys/syscall.h>
#include <time.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/diagnosis.h"

int ks_perf_event_open(const struct perf_event_attr *attr, int32_t tid, int32_t cpu, int leader_fd)
{
	long fd = syscall(SYS_perf_event_open, attr, tid, cpu, leader_fd, PERF_FLAG_FD_CLOEXEC);

	return fd < 0 ? -errno : (int)fd;
}

static int open_in_cgroup(const struct perf_event_attr *attr, int cgroup_fd, int32_t cpu,
			  int leader_fd)
{
	long fd = syscall(SYS_perf_event_open, attr, cgroup_fd, cpu, leader_fd,
			  PERF_FLAG_FD_CLOEXEC | PERF_FLAG_PID_CGROUP);

	return fd < 0 ? -errno : (int)fd;
}

int ks_perf_event_open_cgroup(const struct perf_event_attr *attr, const char *folder, int32_t cpu,
			      int leader_fd)
{
	KS_AUTO_CLOSE int cgroup_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int fd = cgroup_fd < 0 ? -ENOTDIR : open_in_cgroup(attr, cgroup_fd, cpu, leader_fd);

	if (fd != -ENOENT)
		return fd;

	/*
	 * That is also the answer for a cgroup without the perf_event controller, which cgroup2
	 * hands down only once some controller has been enabled at its root.
	 */
	struct perf_event_attr dummy = { PERF_TYPE_SOFTWARE, sizeof(dummy), PERF_COUNT_SW_DUMMY,
					 .disabled = 1 };
	KS_AUTO_CLOSE int probe_fd = open_in_cgroup(&dummy, cgroup_fd, cpu, -1);

	return probe_fd == -ENOENT ? -ENOTDIR : fd;
}

static bool means_absence(int code)
{
	return code == -ENOENT || code == -EOPNOTSUPP || code == -ENODEV || code == -ENXIO;
}

bool ks_host_lacks_cycles(void)
{
	struct perf_event_attr attr = {
		PERF_TYPE_HARDWARE,	  sizeof(attr),	 PERF_COUNT_HW_CPU_CYCLES,
		.sample_period = 1 << 20, .disabled = 1, .exclude_kernel = 1,
		.exclude_guest = 1
	};
	KS_AUTO_CLOSE int fd = ks_perf_event_open(&attr, 0, -1, -1);

	return means_absence(fd);
}

/* EINVAL has many causes, so a dummy event tests whether this one field is too new. */
static bool is_too_new(struct perf_event_attr field)
{
	field.size = sizeof(field);
	field.type = PERF_TYPE_SOFTWARE;
	field.config = PERF_COUNT_SW_DUMMY;
	field.disabled = field.exclude_kernel = 1;

	KS_AUTO_CLOSE int fd = ks_perf_event_open(&field, 0, -1, -1);

	return fd == -EINVAL;
}

static bool drop_new_field(struct perf_event_attr *attr)
{
	if (attr->read_format & PERF_FORMAT_LOST &&
	    is_too_new((struct perf_event_attr){ .read_format = PERF_FORMAT_LOST }))
		attr->read_format &= ~(uint64_t)PERF_FORMAT_LOST; /* Linux 6.0 */
	else if (attr->build_id && is_too_new((struct perf_event_attr){ .build_id = 1 }))
		attr->build_id = 0; /* Linux 5.12 */
	else if (attr->ksymbol && is_too_new((struct perf_event_attr){ .bpf_event = 1 }))
		attr->ksymbol = attr->bpf_event = 0; /* Linux 5.1 */
	else
		return false;
	return true;
}

/* Anybody may watch the user space of a process of their own. */
static bool drop_kernel(struct perf_event_attr *attr)
{
	bool has_chains = attr->sample_type & PERF_SAMPLE_CALLCHAIN;

	if (attr->type == PERF_TYPE_TRACEPOINT || attr->exclude_user ||
	    (attr->exclude_kernel && (!has_chains || attr->exclude_callchain_kernel)))
		return false;
	attr->exclude_kernel = attr->exclude_hv = 1;
	attr->exclude_callchain_kernel = has_chains;
	return true;
}

bool ks_attr_fall_back(const struct ks_counter_request *request, int32_t tid, int code,
		       struct perf_event_attr *attr)
{
	if ((code == -EINVAL && drop_new_field(attr)) ||
	    (code == -EACCES && tid > 0 && drop_kernel(attr)))
		return true;
	/* AMD hands precise events to IBS, which takes no exclude_* flag. */
	if (code == -EINVAL && attr->precise_ip && attr->exclude_guest) {
		attr->exclude_guest = 0;
		return true;
	}
	if (!request->spec->most_precise || !attr->precise_ip || code == -ESRCH)
		return false;
	attr->precise_ip--;
	attr->exclude_guest = request->attr.exclude_guest;
	return true;
}

uint64_t ks_max_sample_rate(void)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/sys/kernel/perf_event_max_sample_rate");
	uint64_t hz;

	return text && ks_parse_u64(text, 10, &hz) ? hz : UINT64_MAX;
}

/* Returns the likeliest cause of an EINVAL, and the fix. */
static const char *likeliest_mistake(const struct ks_counter_request *request)
{
	const struct perf_event_attr *attr = &request->attr;

	if (attr->use_clockid && attr->type != PERF_TYPE_SOFTWARE &&
	    attr->clockid != CLOCK_MONOTONIC && attr->clockid != CLOCK_MONOTONIC_RAW)
		return "only software events can use that clock; choose -k monotonic or "
		       "monotonic_raw";
	if (attr->freq && attr->sample_freq > ks_max_sample_rate())
		return "its rate is above kernel.perf_event_max_sample_rate; lower -F";
	if (attr->precise_ip)
		return "it cannot be precise and also be limited to guests, :u or :k; leave out :p";
	if (request->spec->is_member && request->spec->cgroup)
		return "it does not fit into its group; give all of a group one cgroup and one PMU";
	if (request->spec->is_member)
		return "it does not fit into its group; use smaller groups, each of one PMU";
	if (request->spec->is_uncore && attr->sample_period)
		return "its PMU may take no samples; count it with `kvmscope stat`";
	return "it is not valid here; check its terms and modifiers, -F and -c";
}

int ks_explain_open_failure(const struct ks_counter_request *request, int code,
			    struct ks_error *err)
{
	const char *name = request->spec->name;

	if (code == -EACCES || code == -EPERM)
		return ks_explain_refusal(name, err);
	if (code == -EOPNOTSUPP && request->attr.precise_ip)
		return ks_fail(err, -ENOENT,
			       "this machine cannot sample %s so precisely; leave out :p", name);
	if (code == -ENOTDIR)
		return ks_fail(err, code,
			       "the cgroup '%s' is gone, or has no perf_event controller; for "
			       "that, write +cpu to the root's cgroup.subtree_control",
			       request->spec->cgroup);
	if (means_absence(code))
		return ks_fail(err, -ENOENT, "this machine cannot %s %s; try -e cpu-clock",
			       request->attr.sample_period ? "sample" : "count", name);
	if (code == -EBUSY)
		return ks_fail(err, -ENOENT,
			       "another program has exclusive use of the PMU of %s; end that "
			       "program, or try -e cpu-clock",
			       name);
	if (code == -ENOSYS)
		return ks_fail(err, code,
			       "this kernel has no perf_event; use one that was built "
			       "with CONFIG_PERF_EVENTS");
	if (code == -EMFILE)
		return ks_fail(err, code,
			       "%s needs more descriptors than `ulimit -n` allows; raise it, or "
			       "choose fewer events",
			       name);
	if (code == -ESRCH)
		return ks_fail(err, code,
			       "the process has ended; give -p the pid of a running VMM");
	if (code == -EINVAL)
		return ks_fail(err, -EIO, "the kernel refuses event %s: %s", name,
			       likeliest_mistake(request));
	return ks_fail(err, -EIO, "the kernel refuses event %s: %s; run `kvmscope doctor`", name,
		       strerror(-code));
}
