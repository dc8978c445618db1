#include "capture/vms/vm_probe.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/process.h"
#include "machine/model/vcpu_names.h"

#define VM_LINK "anon_inode:kvm-vm"
#define VCPU_LINK "anon_inode:kvm-vcpu:"
#define KVM_RUN_REQUEST 0xae80
#define MAX_COMMAND_LINE_BYTES ((size_t)4 << 20)

void ks_vm_probe_fini(struct ks_vm_probe *probe)
{
	ks_ints_fini(&probe->vm_fds);
	free(probe->vcpus.items);
	ks_vm_identity_fini(&probe->identity);
	free(probe->cgroup);
}

static struct ks_vm_vcpu *find_vcpu(const struct ks_vm_probe *probe, int32_t id)
{
	KS_VEC_FOR_EACH(vcpu, &probe->vcpus)
		if (vcpu->id == id)
			return vcpu;
	return NULL;
}

KS_DEFINE_ORDER(compare_vcpus, struct ks_vm_vcpu, id)

struct link {
	char text[32];
};

/* Reads enough of a link to recognise KVM's descriptors; the text is "" on failure. */
static struct link read_link(int folder, const char *path)
{
	struct link link = { 0 };

	if (readlinkat(folder, path, link.text, sizeof(link.text) - 1) < 0)
		*link.text = '\0';
	return link;
}

static bool names_vcpu(const struct link *link, int32_t *id)
{
	return ks_starts_with(link->text, VCPU_LINK) &&
	       ks_parse_s32(link->text + strlen(VCPU_LINK), id);
}

/* Whether errno means a refusal. A process that has ended meanwhile gives EACCES too. */
static bool was_refused(int32_t pid)
{
	if (errno != EACCES && errno != EPERM)
		return false;

	KS_AUTO_FREE char *path = ks_format("/proc/%d", pid);

	return !ks_access(path, F_OK) || errno != ENOENT;
}

void ks_vm_probe_descriptors(struct ks_vm_probe *probe)
{
	char path[32];
	int32_t fd, id;

	snprintf(path, sizeof(path), "/proc/%d/fd", probe->pid);

	DIR *folder = opendir(path);

	probe->is_hidden = !folder && was_refused(probe->pid);
	if (!folder)
		return;
	for (const struct dirent *entry; !probe->is_hidden && (entry = readdir(folder));) {
		if (!ks_parse_s32(entry->d_name, &fd))
			continue;

		struct link link = read_link(dirfd(folder), entry->d_name);

		if (!*link.text)
			probe->is_hidden = was_refused(probe->pid);
		else if (!strcmp(link.text, VM_LINK))
			KS_VEC_PUSH(&probe->vm_fds, fd);
		else if (names_vcpu(&link, &id) && !find_vcpu(probe, id))
			KS_VEC_PUSH(&probe->vcpus, (struct ks_vm_vcpu){ .id = id, .tid = -1 });
	}
	closedir(folder);
	KS_VEC_SORT(&probe->vcpus, compare_vcpus);
	/* A vCPU keeps its VM alive, so a VMM may close the VM's own descriptor. */
	probe->holds_vm = probe->vm_fds.len || probe->vcpus.len;
}

bool ks_vm_probe_is_inherited(const struct ks_vm_probe *probe)
{
	KS_SCOPED(ks_vm_probe) parent = { .pid = probe->forked_from };

	if (parent.pid)
		ks_vm_probe_descriptors(&parent);
	return parent.holds_vm;
}

static void set_thread(struct ks_vm_vcpu *vcpu, int32_t tid, bool certain)
{
	if (vcpu && vcpu->tid < 0) {
		vcpu->tid = tid;
		vcpu->tid_is_certain = certain;
	}
}

/* A VM's folder is named after the thread that created it, and its descriptor. */
static char *find_debugfs_folder(const struct ks_vm_probe *probe, const struct ks_ints *tids,
				 const char *debugfs)
{
	if (!*debugfs)
		return NULL;
	KS_VEC_FOR_EACH(tid, tids) {
		KS_VEC_FOR_EACH(fd, &probe->vm_fds) {
			KS_AUTO_FREE char *folder = ks_format("%s/kvm/%d-%d", debugfs, *tid, *fd);

			if (!ks_access(folder, F_OK))
				return KS_TAKE(folder);
		}
	}
	return NULL;
}

/*
 * Since Linux 6.0, debugfs shows each vCPU's thread, or 0 if it has yet to run. Returns whether it
 * did so for every vCPU.
 */
static bool threads_from_debugfs(struct ks_vm_probe *probe, const struct ks_ints *tids,
				 const char *debugfs)
{
	KS_AUTO_FREE char *folder = find_debugfs_folder(probe, tids, debugfs);
	int32_t tid;

	KS_VEC_FOR_EACH(vcpu, &probe->vcpus) {
		KS_AUTO_FREE char *text =
			folder ? ks_read_text("%s/vcpu%d/pid", folder, vcpu->id) : NULL;

		if (!text || !ks_parse_s32(text, &tid))
			return false;
		if (tid > 0)
			set_thread(vcpu, tid, true);
	}
	return true;
}

/* A thread that sleeps in KVM_RUN shows that call's descriptor. A running one shows nothing. */
static void thread_from_syscall(struct ks_vm_probe *probe, int32_t tid)
{
	KS_AUTO_FREE char *call = ks_read_text("/proc/%d/task/%d/syscall", probe->pid, tid);
	char *rest, path[48];
	int32_t id;

	if (!call || strtol(call, &rest, 10) != SYS_ioctl)
		return;

	unsigned long fd = strtoul(rest, &rest, 16);

	if ((uint32_t)strtoul(rest, NULL, 16) != KVM_RUN_REQUEST)
		return;
	snprintf(path, sizeof(path), "/proc/%d/fd/%u", probe->pid, (unsigned int)fd);

	struct link link = read_link(-1, path);

	if (names_vcpu(&link, &id))
		set_thread(find_vcpu(probe, id), tid, true);
}

/* VMMs number their threads 0, 1, 2, ... even where KVM's ids have gaps, as APIC ids do. */
static void guess_from_name(struct ks_vm_probe *probe, int32_t tid)
{
	KS_AUTO_FREE char *comm = ks_read_text("/proc/%d/task/%d/comm", probe->pid, tid);
	int32_t index = comm ? ks_vcpu_index_of_thread_name(comm) : -1;

	if (index >= 0 && (size_t)index < probe->vcpus.len)
		set_thread(&probe->vcpus.items[index], tid, false);
}

static void find_threads(struct ks_vm_probe *probe, const char *debugfs)
{
	KS_SCOPED(ks_ints) tids = { 0 };

	ks_list_numbered(&tids, "/proc/%d/task", probe->pid);
	if (!threads_from_debugfs(probe, &tids, debugfs))
		KS_VEC_FOR_EACH(tid, &tids)
			thread_from_syscall(probe, *tid);
	KS_VEC_FOR_EACH(vcpu, &probe->vcpus) {
		if (vcpu->tid >= 0)
			continue;
		KS_VEC_FOR_EACH(tid, &tids)
			guess_from_name(probe, *tid);
		return;
	}
}

static void identify(struct ks_vm_probe *probe, const char *comm)
{
	KS_AUTO_FREE char *path = ks_format("/proc/%d/cmdline", probe->pid);
	KS_SCOPED(ks_buf) line = { 0 };
	KS_SCOPED(ks_strings) words = { 0 };

	if (!ks_read_file(path, MAX_COMMAND_LINE_BYTES, &line, NULL))
		for (size_t at = 0; at < line.len; at += strlen((char *)line.items + at) + 1)
			KS_VEC_PUSH(&words, (char *)line.items + at);
	probe->identity = ks_vm_identify(probe->pid, comm, &words, probe->cgroup);
}

bool ks_vm_probe_details(struct ks_vm_probe *probe, const char *debugfs)
{
	struct ks_process_stat stat;

	if (!ks_process_stat(probe->pid, &stat) || stat.is_zombie)
		return false;
	probe->start_time_ns = stat.start_time_ns;
	probe->forked_from = stat.only_forked ? stat.parent_pid : 0;
	probe->cgroup = ks_process_cgroup(probe->pid);
	identify(probe, stat.comm);
	if (probe->vcpus.len)
		find_threads(probe, debugfs);
	return true;
}
