#include "capture/bpf/bpf_loader.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "capture/host/diagnosis.h"
#include "capture/host/process.h"

#define LOG_LINES 25
#define BATCH 256

/* libbpf's print callback takes no context. */
static _Thread_local struct ks_buf *current_log;

static KS_PRINTF(2, 0) int keep_message(enum libbpf_print_level level, const char *fmt,
					va_list args)
{
	if (level == LIBBPF_DEBUG || !current_log)
		return 0;

	KS_AUTO_FREE char *text = ks_vformat(fmt, args);

	ks_buf_put(current_log, text, strlen(text));
	return 0;
}

/* The verifier's log is long, and its verdict comes last. */
static void note_last_lines(struct ks_buf *log, struct ks_notes *notes)
{
	KS_SCOPED(ks_strings) lines = { 0 };
	char *rest = ks_buf_text(log);

	for (char *line; (line = strsep(&rest, "\n"));)
		if (*line)
			KS_VEC_PUSH(&lines, line);
	for (size_t i = lines.len - KS_MIN(lines.len, LOG_LINES); i < lines.len; i++)
		ks_detail(notes, "%s", lines.items[i]);
}

bool ks_kernel_is_at_least(unsigned long major, unsigned long minor)
{
	struct utsname here;
	char *rest;

	uname(&here);

	unsigned long first = strtoul(here.release, &rest, 10);

	return first > major ||
	       (first == major && *rest == '.' && strtoul(rest + 1, NULL, 10) >= minor);
}

static bool may_trace(void)
{
	return ks_is_in_host_user_namespace() &&
	       (ks_has_capability(CAP_SYS_ADMIN) ||
		(ks_has_capability(CAP_BPF) && ks_has_capability(CAP_PERFMON)));
}

static int explain(int code, const char *log, struct ks_error *err)
{
	if (code == ENOSYS)
		return ks_fail(err, -ENOTSUP, "this kernel has no BPF");
	if (!may_trace())
		return ks_fail(err, -EPERM, "BPF needs root, or CAP_BPF and CAP_PERFMON");
	if (ks_kernel_is_confidential())
		return ks_fail(err, -EPERM, "the kernel's lockdown forbids BPF");
	if (code == EPERM)
		return ks_fail(err, -EPERM, "seccomp or a security module forbids BPF");
	if (access("/sys/kernel/btf/vmlinux", R_OK))
		return ks_fail(err, -ENOTSUP, "this kernel has no BTF for BPF to use");
	if (strstr(log, "PROG LOAD LOG"))
		return ks_fail(err, -ENOTSUP,
			       "the kernel's verifier refused our BPF program (-v shows why)");
	return ks_fail(err, -ENOTSUP, "BPF failed: %s (-v shows more)", strerror(code));
}

int ks_bpf_explain(int code, struct ks_error *err)
{
	return explain(-code, "", err);
}

static int run_logged(int (*step)(struct bpf_object_skeleton *skeleton),
		      struct bpf_object_skeleton *skeleton, struct ks_notes *notes,
		      struct ks_error *err)
{
	KS_SCOPED(ks_buf) log = { 0 };

	libbpf_set_print(keep_message);
	current_log = &log;

	int ret = step(skeleton);

	current_log = NULL;
	if (ret)
		ret = explain(-ret, ks_buf_text(&log), err);
	note_last_lines(&log, notes);
	return ret;
}

/* libbpf loads an object whose globals the kernel cannot map, and leaves their pointers NULL. */
static bool has_mapped_globals(const struct bpf_object_skeleton *skeleton)
{
	for (int i = 0; i < skeleton->map_cnt; i++)
		if (skeleton->maps[i].mmaped && !*skeleton->maps[i].mmaped)
			return false;
	return true;
}

static bool can_read_batches(void)
{
	KS_AUTO_CLOSE int fd = bpf_map_create(BPF_MAP_TYPE_HASH, NULL, sizeof(uint32_t),
					      sizeof(uint32_t), 1, NULL);
	uint32_t key, value, count = 1;
	uint64_t place;

	return bpf_map_lookup_batch(fd, NULL, &place, &key, &value, &count, NULL) == -ENOENT;
}

int ks_bpf_load(struct bpf_object_skeleton *skeleton, struct ks_notes *notes, struct ks_error *err)
{
	KS_TRY(run_logged(bpf_object__load_skeleton, skeleton, notes, err));
	if (!has_mapped_globals(skeleton) || !can_read_batches())
		return ks_fail(
			err, -ENOTSUP,
			"this kernel's BPF lacks the mapped globals and batch reads of Linux 5.6");
	return 0;
}

int ks_bpf_attach(struct bpf_object_skeleton *skeleton, struct ks_notes *notes,
		  struct ks_error *err)
{
	return run_logged(bpf_object__attach_skeleton, skeleton, notes, err);
}

/* The kernel attaches the program to the tracepoint for all tasks, so the event can stay disabled.
 */
int ks_bpf_attach_tracepoint(int program_fd, uint64_t id, struct ks_error *err)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_TRACEPOINT, .size = sizeof(attr), .config = id, .disabled = 1
	};
	int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);

	if (fd >= 0 && !ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd))
		return fd;

	int ret = ks_fail(err, ks_errno(), "BPF cannot be attached to a tracepoint: %m");

	ks_auto_close(&fd);
	return ret;
}

void ks_bpf_detach_all(struct ks_ints *links)
{
	KS_VEC_FOR_EACH(link, links)
		close(*link);
	links->len = 0;
}

uint64_t ks_bpf_skipped_runs(int program_fd)
{
	struct bpf_prog_info info = { 0 };
	uint32_t size = sizeof(info);

	return bpf_obj_get_info_by_fd(program_fd, &info, &size) ? 0 : info.recursion_misses;
}

int ks_bpf_read_map(int fd, size_t key_size, size_t value_size, bool empty_it,
		    void (*take)(void *context, const void *key, const void *value), void *context,
		    struct ks_error *err)
{
	KS_AUTO_FREE uint8_t *keys = ks_realloc(NULL, BATCH, key_size);
	KS_AUTO_FREE uint8_t *values = ks_realloc(NULL, BATCH, value_size);
	uint64_t place = 0;
	int ret = 0;

	for (void *from = NULL; !ret; from = &place) {
		uint32_t count = BATCH;

		ret = (empty_it ? bpf_map_lookup_and_delete_batch : bpf_map_lookup_batch)(
			fd, from, &place, keys, values, &count, NULL);
		if (ret && ret != -ENOENT)
			return ks_fail(err, ks_errno(), "cannot read a BPF map: %m; try --no-bpf");
		for (size_t i = 0; i < count; i++)
			take(context, keys + i * key_size, values + i * value_size);
	}
	return 0;
}
