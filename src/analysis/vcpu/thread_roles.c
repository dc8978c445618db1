#include "analysis/vcpu/thread_roles.h"

#include "base/text.h"

/* The first prefix that fits decides. Linux cuts a name to 15 characters. */
static const struct {
	const char *prefix;
	enum ks_thread_role role;
} names[] = {
	{ "vhost-", KS_ROLE_VHOST },
	{ "iou-", KS_ROLE_WORKER }, /* io_uring's */
	/* QEMU, with -name debug-threads=on */
	{ "IO mon_", KS_ROLE_OTHER },
	{ "IO ", KS_ROLE_IO },
	{ "worker", KS_ROLE_WORKER },
	{ "live_migration", KS_ROLE_MIGRATION },
	{ "mig/", KS_ROLE_MIGRATION },
	{ "multifd", KS_ROLE_MIGRATION },
	{ "return path", KS_ROLE_MIGRATION },
	{ "postcopy/", KS_ROLE_MIGRATION },
	/* Cloud Hypervisor, crosvm and kvmtool */
	{ "_disk", KS_ROLE_IO },
	{ "_net", KS_ROLE_IO },
	{ "v_", KS_ROLE_IO },
	{ "virtio", KS_ROLE_IO },
	{ "ioeventfd", KS_ROLE_IO },
	{ "threadpool", KS_ROLE_WORKER },
};

enum ks_thread_role ks_thread_role(const struct ks_vcpu_account *thread)
{
	if (thread->tid == thread->vm_pid)
		return KS_ROLE_MAIN;
	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		if (ks_starts_with(thread->comm, names[i].prefix))
			return names[i].role;
	return KS_ROLE_OTHER;
}

const char *ks_thread_role_name(enum ks_thread_role role)
{
	static const char *const role_names[KS_ROLE_COUNT] = {
		"other", "main", "io", "worker", "vhost", "migration",
	};

	return role_names[role];
}
