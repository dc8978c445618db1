#include "capture/host/tracefs.h"

#include <glob.h>
#include <stdio.h>

#include "base/file.h"
#include "capture/host/diagnosis.h"
#include "capture/host/private_mount.h"
#include "tracepoint/tracepoint.h"

#define USUAL_EVENTS "/sys/kernel/tracing/events"
#define OLD_TRACEFS "/sys/kernel/debug/tracing"
#define HOW_TO_READ                                                                                \
	"run as root, or have root run `mount -o remount,gid=GROUP,mode=750 /sys/kernel/tracing`"

struct tracefs {
	struct ks_private_mount mount;
	char events[48];
};

static void tracefs_fini(struct tracefs *fs)
{
	ks_private_mount_fini(&fs->mount);
}

static int find_events(struct tracefs *fs, struct ks_error *err)
{
	*fs = (struct tracefs){ .events = USUAL_EVENTS };
	if (!ks_access(fs->events, X_OK))
		return 0;

	bool denied = errno == EACCES;

	/* The path under debugfs is tried last, since looking there makes the kernel mount it. */
	ks_private_mount_init(&fs->mount, "tracefs");
	snprintf(fs->events, sizeof(fs->events), "%s/events",
		 *fs->mount.path ? fs->mount.path : OLD_TRACEFS);
	if (!ks_access(fs->events, X_OK))
		return 0;
	if (denied)
		return ks_fail(err, -EACCES,
			       "no permission to read the kernel's tracepoints in "
			       "/sys/kernel/tracing; " HOW_TO_READ);
	return ks_fail(err, -ENODEV,
		       "tracefs is not mounted, and cannot be; run as root, or have root run "
		       "`mount -t tracefs nodev /sys/kernel/tracing`");
}

static int no_such_tracepoint(const struct tracefs *fs, const char *system, const char *name,
			      struct ks_error *err)
{
	KS_AUTO_FREE char *folder = ks_format("%s/%s", fs->events, system);

	if (!strcmp(system, "kvm") && ks_access(folder, F_OK))
		return ks_fail(err, -ENOENT,
			       "this kernel has no KVM tracepoints; load KVM with "
			       "`modprobe kvm_intel` or `modprobe kvm_amd`");
	return ks_fail(err, -ENOENT,
		       "this kernel has no tracepoint %s:%s; " USUAL_EVENTS " lists those it has",
		       system, name);
}

int ks_tracefs_format(const char *system, const char *name, char **out, struct ks_error *err)
{
	KS_SCOPED(tracefs) fs;

	KS_TRY(find_events(&fs, err));
	*out = ks_read_text("%s/%s/%s/format", fs.events, system, name);
	if (*out)
		return 0;
	if (errno == EACCES || errno == EPERM) {
		KS_AUTO_FREE char *event = ks_format("%s:%s", system, name);

		if (ks_kernel_is_confidential())
			return ks_explain_refusal(event, err);
		return ks_fail(err, -EACCES, "no permission to read tracepoint %s; " HOW_TO_READ,
			       event);
	}
	return no_such_tracepoint(&fs, system, name, err);
}

int ks_tracefs_match(const char *systems, const char *names, struct ks_arena *arena,
		     struct ks_strings *out, struct ks_error *err)
{
	KS_SCOPED(tracefs) fs;
	glob_t found = { 0 };

	KS_TRY(find_events(&fs, err));

	/* Only an event that perf_event can use has an id. */
	KS_AUTO_FREE char *pattern = ks_format("%s/%s/%s/id", fs.events, systems, names);

	if (glob(pattern, 0, NULL, &found))
		return no_such_tracepoint(&fs, systems, names, err);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char *path = found.gl_pathv[i] + strlen(fs.events) + 1;
		const char *system = strsep(&path, "/"), *name = strsep(&path, "/");

		KS_VEC_PUSH(out, ks_arena_format(arena, "%s:%s", system, name));
	}
	globfree(&found);
	return 0;
}

void ks_tracefs_encode(struct ks_buf *out, const struct ks_format_text *formats, size_t count)
{
	KS_SCOPED(tracefs) fs;
	bool found = !find_events(&fs, NULL);
	KS_AUTO_FREE char *page = found ? ks_read_text("%s/header_page", fs.events) : NULL;
	KS_AUTO_FREE char *event = found ? ks_read_text("%s/header_event", fs.events) : NULL;
	/* libtraceevent needs the final newline, which ks_read_text() drops. */
	KS_AUTO_FREE char *page_text = ks_format("%s\n", page ?: "");
	KS_AUTO_FREE char *event_text = ks_format("%s\n", event ?: "");

	ks_tracing_data_encode(out, formats, count, page_text, event_text, (uint32_t)getpagesize());
}
