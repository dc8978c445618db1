#include "capture/events/target.h"

#include <pwd.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/cgroups.h"
#include "capture/host/online_cpus.h"
#include "capture/host/process.h"

#define MAX_REOPENINGS 8

const struct ks_ints ks_any_one = { .items = (int32_t[]){ -1 }, .len = 1 };

void ks_target_fini(struct ks_target *target)
{
	ks_ints_fini(&target->cpus);
	ks_ints_fini(&target->online_cpus);
	ks_ints_fini(&target->pids);
	ks_ints_fini(&target->tids);
	ks_ints_fini(&target->cgroup_pids);
}

static int choose_cpus(struct ks_target *target, const struct ks_ints *wanted, struct ks_error *err)
{
	if (!ks_online_cpus(&target->online_cpus))
		return ks_fail(err, -ENOENT,
			       "cannot tell which CPUs are online; mount sysfs on /sys");
	KS_VEC_FOR_EACH(cpu, &target->online_cpus)
		if (!wanted->len || ks_ints_contain(wanted, *cpu))
			KS_VEC_PUSH(&target->cpus, *cpu);
	if (!target->cpus.len)
		return ks_fail(err, -ENODEV,
			       "no CPU that -C names is online; `lscpu` lists those that are");
	return 0;
}

static int add_process(struct ks_target *target, int32_t given, struct ks_error *err)
{
	int32_t pid = ks_process_of_thread(given);

	if (ks_ints_contain(&target->pids, pid))
		return 0;
	if (pid < 0 || !ks_list_numbered(&target->tids, "/proc/%d/task", pid))
		return ks_fail(err, -ESRCH,
			       "there is no process %d; give -p the pid of a running VMM", given);
	KS_VEC_PUSH(&target->pids, pid);
	return 0;
}

static int add_thread(struct ks_target *target, int32_t tid, struct ks_error *err)
{
	int32_t pid = ks_process_of_thread(tid);

	if (pid < 0)
		return ks_fail(err, -ESRCH,
			       "there is no thread %d; `kvmscope list` shows those of the vCPUs",
			       tid);
	if (!ks_ints_contain(&target->pids, pid))
		KS_VEC_PUSH(&target->pids, pid);
	if (!ks_ints_contain(&target->tids, tid))
		KS_VEC_PUSH(&target->tids, tid);
	return 0;
}

/* Adds the processes of *@uid, or with NULL of all users, except ourselves. */
static void add_processes(struct ks_target *target, const uid_t *uid)
{
	KS_SCOPED(ks_ints) pids = { 0 };

	ks_list_numbered(&pids, "/proc");
	KS_VEC_FOR_EACH(pid, &pids) {
		KS_AUTO_FREE char *path = ks_format("/proc/%d", *pid);
		struct stat info;

		if (*pid != getpid() && !stat(path, &info) && (!uid || info.st_uid == *uid) &&
		    ks_list_numbered(&target->tids, "%s/task", path))
			KS_VEC_PUSH(&target->pids, *pid);
	}
}

/* A static program cannot load the modules of NSS, and the users that run VMs are local ones. */
static bool find_user(const char *name, uid_t *uid)
{
	FILE *users = fopen("/etc/passwd", "re");
	const struct passwd *entry = NULL;
	uint64_t number;

	while (users && (entry = fgetpwent(users)) && strcmp(entry->pw_name, name) != 0)
		continue;
	if (users)
		fclose(users);
	if (!entry && (!ks_parse_u64(name, 10, &number) || number >= UINT32_MAX))
		return false;
	*uid = entry ? entry->pw_uid : (uid_t)number;
	return true;
}

static int add_user(struct ks_target *target, const char *user, struct ks_error *err)
{
	uid_t uid;

	if (!find_user(user, &uid))
		return ks_fail(
			err, -ENOENT,
			"/etc/passwd has no user '%s'; give -u the number that `id -u` shows",
			user);
	add_processes(target, &uid);
	target->user = user;
	if (!target->pids.len)
		return ks_fail(err, -ESRCH, "user %s has no process; start its VM first", user);
	return 0;
}

/* Only with -a or a command can a VM be meant that does not run yet. */
static int add_vms(struct ks_target *target, const struct ks_target_spec *spec,
		   const struct ks_vms *vms, struct ks_error *err)
{
	KS_SCOPED(ks_ints) pids = { 0 };
	bool alone = spec->vms.len && !spec->pids.len && !spec->tids.len;
	int ret = ks_vms_choose(vms, &spec->vms, &pids, err);

	if (alone && (spec->all_cpus || (ret && spec->command_pid))) {
		target->awaited_vms = spec->vms;
		target->is_filtered = true;
		return 0;
	}
	KS_TRY(ret);
	KS_VEC_FOR_EACH(pid, &pids)
		KS_TRY(add_process(target, *pid, err));
	return 0;
}

int ks_target_init(struct ks_target *target, const struct ks_target_spec *spec,
		   const struct ks_vms *vms, struct ks_error *err)
{
	bool names_tasks = spec->pids.len || spec->tids.len || spec->vms.len;

	if (names_tasks + !!spec->user + spec->is_by_cgroup > 1)
		return ks_fail(
			err, -EINVAL,
			"choose tasks in one way: by cgroup, by user, or with --vm, -p and -t");
	if (!ks_proc_is_ours())
		return ks_fail(err, -ENOENT,
			       "/proc does not show this pid namespace, so tasks would get wrong "
			       "names; mount proc there, as `unshare --mount-proc` does");
	KS_TRY(choose_cpus(target, &spec->cpus, err));
	KS_TRY(add_vms(target, spec, vms, err));
	KS_VEC_FOR_EACH(pid, &spec->pids)
		KS_TRY(add_process(target, *pid, err));
	KS_VEC_FOR_EACH(tid, &spec->tids)
		KS_TRY(add_thread(target, *tid, err));
	if (spec->user)
		KS_TRY(add_user(target, spec->user, err));
	if (spec->each_process && !target->pids.len)
		add_processes(target, NULL);

	target->starts_at_exec = spec->command_pid && !spec->all_cpus && !spec->cpus.len &&
				 !spec->is_by_cgroup && !spec->vms.len && !target->pids.len;
	/* As in perf, -t means these threads and no others. */
	target->follows_children = !spec->no_inherit && !spec->tids.len;
	return target->starts_at_exec ? add_process(target, spec->command_pid, err) : 0;
}

void ks_target_narrow_to_cgroups(struct ks_target *target, const struct ks_event_list *events)
{
	KS_SCOPED(ks_strings) folders = { 0 };

	KS_VEC_FOR_EACH(spec, &events->specs)
		if (!spec->cgroup && !spec->whole_host)
			return;
	KS_VEC_FOR_EACH(spec, &events->specs) {
		if (!spec->cgroup || ks_strings_contain(&folders, spec->cgroup_folder))
			continue;
		KS_VEC_PUSH(&folders, spec->cgroup_folder);
		ks_cgroup_list_processes(spec->cgroup_folder, &target->cgroup_pids);
		target->cgroup = target->cgroup ?: spec->cgroup;
		target->is_filtered = true;
	}
}

void ks_target_note_absent_cpus(const struct ks_target *target, const struct ks_target_spec *spec,
				struct ks_notes *notes)
{
	KS_SCOPED(ks_ints) absent = { 0 };
	KS_SCOPED(ks_buf) text = { 0 };

	KS_VEC_FOR_EACH(cpu, &spec->cpus)
		if (!ks_ints_contain(&target->online_cpus, *cpu))
			KS_VEC_PUSH(&absent, *cpu);
	if (absent.len)
		ks_warn(notes, "CPU %s of -C is not online; `lscpu` lists those that are",
			ks_text_ranges(&text, &absent));
}

char *ks_target_explain_no_vm(const struct ks_target *target)
{
	KS_SCOPED(ks_buf) text = { 0 };

	KS_VEC_FOR_EACH(name, &target->awaited_vms)
		ks_buf_format(&text, "%s'%s'", text.len ? " or " : "", *name);
	if (text.len)
		return ks_format("no VM named %s ran; `kvmscope list` shows the names",
				 ks_buf_text(&text));
	if (target->cgroup)
		return ks_format(
			"no VM ran in the cgroup %s; `kvmscope list --json` shows each VM's",
			target->cgroup);
	if (target->user)
		return ks_format("user %s ran no VM; give -u the user of a VMM", target->user);
	if (target->pids.len)
		return ks_format("process %s ran no VM; give -p the pid of a VMM",
				 ks_text_ranges(&text, &target->pids));
	return NULL;
}

bool ks_target_has_grown(struct ks_target *target, struct ks_notes *notes)
{
	KS_SCOPED(ks_ints) now = { 0 };
	KS_SCOPED(ks_map) known = { 0 };
	bool has_grown = false;

	if (!ks_target_is_by_thread(target) || !target->follows_children || target->starts_at_exec)
		return false;
	KS_VEC_FOR_EACH(tid, &target->tids)
		ks_map_put(&known, (uint32_t)*tid, target);
	KS_VEC_FOR_EACH(pid, &target->pids)
		ks_list_numbered(&now, "/proc/%d/task", *pid);
	KS_VEC_FOR_EACH(tid, &now)
		has_grown = has_grown || !ks_map_get(&known, (uint32_t)*tid);
	if (!has_grown)
		return false;
	if (++target->reopenings > MAX_REOPENINGS) {
		ks_warn(notes,
			"the target starts threads so fast that some may be left out; use -a");
		return false;
	}
	ks_ints_fini(&target->tids);
	target->tids = now;
	now = (struct ks_ints){ 0 };
	return true;
}

bool ks_target_has_ended(const struct ks_target *target)
{
	struct ks_process_stat stat;

	KS_VEC_FOR_EACH(pid, &target->pids)
		if (ks_process_stat(*pid, &stat) && !stat.is_zombie)
			return false;
	return target->pids.len;
}
