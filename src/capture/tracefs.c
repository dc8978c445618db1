#include "capture/tracefs.h"

#include "base/file.h"
#include "perfdata/tracepoint.h"

static const char *const event_folders[] = { "/sys/kernel/tracing/events",
					     "/sys/kernel/debug/tracing/events" };

static int find_events(const char **folder, struct ks_error *err)
{
	bool denied = false;

	for (size_t i = 0; i < KS_ARRAY_LEN(event_folders); i++) {
		*folder = event_folders[i];
		if (!access(*folder, X_OK))
			return 0;
		denied |= errno == EACCES;
	}
	if (denied)
		return ks_fail(err, -EACCES,
			       "no permission to read the kernel's tracepoints in "
			       "/sys/kernel/tracing; run as root");
	return ks_fail(err, -ENODEV,
		       "tracefs is not mounted; run `mount -t tracefs nodev "
		       "/sys/kernel/tracing` as root");
}

int ks_tracefs_format(const char *system, const char *name, char **out, struct ks_error *err)
{
	const char *folder;

	KS_TRY(find_events(&folder, err));
	*out = ks_read_text("%s/%s/%s/format", folder, system, name);
	if (*out)
		return 0;
	if (errno == EACCES || errno == EPERM)
		return ks_fail(err, -EACCES, "no permission to read tracepoint %s:%s; run as root",
			       system, name);

	KS_AUTO_FREE char *system_folder = ks_format("%s/%s", folder, system);

	if (!strcmp(system, "kvm") && access(system_folder, F_OK))
		return ks_fail(err, -ENOENT,
			       "this kernel has no KVM tracepoints; load KVM with "
			       "`modprobe kvm_intel` or `modprobe kvm_amd`");
	return ks_fail(err, -ENOENT, "this kernel has no tracepoint %s:%s; %s lists those it has",
		       system, name, folder);
}

void ks_tracefs_encode(struct ks_buf *out, const struct ks_format_text *formats, size_t count)
{
	const char *folder = event_folders[0];
	bool found = !find_events(&folder, NULL);
	KS_AUTO_FREE char *page = found ? ks_read_text("%s/header_page", folder) : NULL;
	KS_AUTO_FREE char *event = found ? ks_read_text("%s/header_event", folder) : NULL;
	/* libtraceevent needs the last line's end, which reading has dropped. */
	KS_AUTO_FREE char *page_text = ks_format("%s\n", page ?: "");
	KS_AUTO_FREE char *event_text = ks_format("%s\n", event ?: "");

	ks_tracing_data_encode(out, formats, count, page_text, event_text, (uint32_t)getpagesize());
}
