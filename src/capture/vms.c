#include "capture/vms.h"

#include "base/file.h"

static bool holds_vm(int32_t pid)
{
	static const char vm_link[] = "anon_inode:kvm-vm";
	KS_SCOPED(ks_ints) fds = { 0 };
	char link[sizeof(vm_link)];

	ks_list_numbered(&fds, "/proc/%d/fd", pid);
	KS_VEC_FOR_EACH(fd, &fds) {
		KS_AUTO_FREE char *path = ks_format("/proc/%d/fd/%d", pid, *fd);

		if (readlink(path, link, sizeof(link)) == sizeof(link) - 1 &&
		    !memcmp(link, vm_link, sizeof(link) - 1))
			return true;
	}
	return false;
}

void ks_find_vm_pids(struct ks_ints *pids)
{
	KS_SCOPED(ks_ints) everyone = { 0 };

	ks_list_numbered(&everyone, "/proc");
	KS_VEC_FOR_EACH(pid, &everyone)
		if (holds_vm(*pid))
			KS_VEC_PUSH(pids, *pid);
}
