#include "capture/counters.h"

#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/file.h"

void ks_counters_fini(struct ks_counters *counters)
{
	KS_VEC_FOR_EACH(ring, &counters->rings)
		ks_ring_fini(ring);
	KS_VEC_FOR_EACH(counter, &counters->list)
		close(counter->fd);
	free(counters->rings.items);
	free(counters->list.items);
	*counters = (struct ks_counters){ 0 };
}

static bool raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur == limit.rlim_max)
		return false;
	limit.rlim_cur = limit.rlim_max;
	return !setrlimit(RLIMIT_NOFILE, &limit);
}

/* Returns a descriptor, or the kernel's own errno, negated. */
static int open_event(struct perf_event_attr *attr, int32_t tid, int32_t cpu)
{
	for (;;) {
		long fd = syscall(SYS_perf_event_open, attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
		int code = errno;

		if (fd >= 0 || code != EMFILE || !raise_descriptor_limit())
			return fd >= 0 ? (int)fd : -code;
	}
}

/* Asks for less, if that may cure @code. */
static bool settle_for_less(struct perf_event_attr *attr, int code, int32_t tid)
{
	if (code == -EINVAL && attr->read_format & PERF_FORMAT_LOST) {
		attr->read_format &= ~(uint64_t)PERF_FORMAT_LOST; /* before Linux 6.0 */
		return true;
	}
	if (code == -EACCES && tid > 0 && !attr->exclude_kernel &&
	    attr->type != PERF_TYPE_TRACEPOINT) {
		attr->exclude_kernel = attr->exclude_hv = 1;
		return true;
	}
	return false;
}

static int explain(int code, const char *name, struct ks_error *err)
{
	KS_AUTO_FREE char *paranoid = ks_read_text("/proc/sys/kernel/perf_event_paranoid");

	if (code == -EACCES || code == -EPERM)
		return ks_fail(
			err, -EACCES,
			"no permission to record %s (kernel.perf_event_paranoid is %s); run as "
			"root, or with CAP_PERFMON",
			name, paranoid ?: "unknown");
	if (code == -ENOENT || code == -EOPNOTSUPP || code == -ENODEV)
		return ks_fail(err, -ENOENT, "this machine cannot sample %s; try -e cpu-clock",
			       name);
	if (code == -EMFILE)
		return ks_fail(err, code,
			       "%s needs more descriptors than `ulimit -n` allows; raise "
			       "it, or use -a, which needs fewer",
			       name);
	if (code == -ESRCH)
		return ks_fail(err, code,
			       "the process has ended; give -p the pid of a running VMM");
	return ks_fail(err, -EIO, "the kernel refuses event %s: %s; check its modifiers, -F and -c",
		       name, strerror(-code));
}

int ks_counters_open(struct ks_counters *counters, const struct ks_target *target, const char *name,
		     struct perf_event_attr attr, struct ks_attrs *attrs, struct ks_notes *notes,
		     struct ks_error *err)
{
	bool wanted_kernel = !attr.exclude_kernel;
	struct ks_attr *opened = NULL;

	attr.size = sizeof(attr);
	for (size_t i = 0; i < target->cpus.len * target->tids.len; i++) {
		struct ks_counter counter = { .cpu_index = i % target->cpus.len,
					      .tid = target->tids.items[i / target->cpus.len] };

		counter.cpu = target->cpus.items[counter.cpu_index];
		do
			counter.fd = open_event(&attr, counter.tid, counter.cpu);
		while (counter.fd < 0 && !opened &&
		       settle_for_less(&attr, counter.fd, counter.tid));
		/* A thread may end at any moment. */
		if (counter.fd == -ESRCH)
			continue;
		if (counter.fd < 0)
			return explain(counter.fd, name, err);

		counter.attr = opened = opened ?: ks_attrs_add(attrs, &attr, name, false);
		ioctl(counter.fd, PERF_EVENT_IOC_ID, &counter.id);
		ks_attrs_add_id(attrs, opened, counter.id);
		KS_VEC_PUSH(&counters->list, counter);
	}
	if (wanted_kernel && attr.exclude_kernel)
		ks_warn(notes, "without root, only the host's user space is sampled, and no guest");
	return opened ? 0 : explain(-ESRCH, name, err);
}

static int map_rings(struct ks_counters *counters, size_t pages)
{
	KS_VEC_FOR_EACH(counter, &counters->list) {
		while (counters->rings.len <= counter->cpu_index)
			KS_VEC_ADD(&counters->rings);

		struct ks_ring *ring = &counters->rings.items[counter->cpu_index];

		if (!ring->control)
			KS_TRY(ks_ring_map(ring, counter->fd, pages));
		else if (ioctl(counter->fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd))
			return ks_errno();
	}
	return 0;
}

int ks_counters_map(struct ks_counters *counters, size_t pages, bool exact, struct ks_notes *notes,
		    struct ks_error *err)
{
	int ret;

	while ((ret = map_rings(counters, pages))) {
		KS_VEC_FOR_EACH(ring, &counters->rings)
			ks_ring_fini(ring);
		if (exact || pages == 1 || (ret != -EPERM && ret != -ENOMEM))
			return ks_fail(
				err, ret,
				"cannot map %zu pages for each CPU: %s; use a smaller -m, or "
				"raise kernel.perf_event_mlock_kb",
				pages, strerror(-ret));
		pages /= 2;
	}
	ks_detail(notes, "each CPU's ring has %zu pages", pages);
	return 0;
}

void ks_counters_enable(const struct ks_counters *counters, const struct ks_attr *attr, bool on)
{
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (!attr || counter->attr == attr)
			ioctl(counter->fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

uint64_t ks_counter_lost(const struct ks_counter *counter)
{
	uint64_t values[3]; /* count, id, lost */

	if (counter->attr->perf.read_format != (PERF_FORMAT_ID | PERF_FORMAT_LOST) ||
	    read(counter->fd, values, sizeof(values)) != sizeof(values))
		return 0;
	return values[2];
}
