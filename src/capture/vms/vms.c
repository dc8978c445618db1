#include "capture/vms/vms.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "capture/host/diagnosis.h"
#include "capture/host/process.h"
#include "capture/host/uevents.h"
#include "capture/vms/vm_probe.h"

/* A new VM gets its vCPUs, their threads and its cgroup a little later; then it rarely changes. */
#define FIRST_PROBE_NS (20 * KS_NS_PER_MS)
#define SETTLED_NS (4 * KS_NS_PER_S)
/* An update probes for this long at most, because the rings fill meanwhile. */
#define PROBE_BUDGET_NS (5 * KS_NS_PER_MS)

/* Scans are a second apart at least, and take a fiftieth of the time at most. */
#define SCAN_INTERVAL_NS KS_NS_PER_S
#define SCAN_PAUSE_FACTOR 50

#define DEBUGFS "/sys/kernel/debug"
#define NAMES_IN_MESSAGE 8
#define NAME_BYTES_IN_MESSAGE 40

static void vm_free(struct ks_vm *vm)
{
	free(vm->name);
	free(vm->vmm);
	free(vm->cgroup);
	free(vm->vcpus.items);
	free(vm);
}

void ks_vms_fini(struct ks_vms *vms)
{
	KS_VEC_FOR_EACH(vm, &vms->list)
		vm_free(*vm);
	free(vms->list.items);
	ks_map_fini(&vms->by_pid);
	if (vms->has_uevents)
		close(vms->uevents_fd);
	ks_private_mount_fini(&vms->own_debugfs);
	*vms = (struct ks_vms){ 0 };
}

const struct ks_vm_vcpu *ks_vm_vcpu_of_thread(const struct ks_vm *vm, int32_t tid)
{
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		if (vcpu->tid == tid)
			return vcpu;
	return NULL;
}

static struct ks_vm_vcpu *vcpu_of_id(struct ks_vm *vm, int32_t id)
{
	size_t at = 0;

	while (at < vm->vcpus.len && vm->vcpus.items[at].id < id)
		at++;
	if (at == vm->vcpus.len || vm->vcpus.items[at].id != id) {
		KS_VEC_ADD(&vm->vcpus);
		memmove(&vm->vcpus.items[at + 1], &vm->vcpus.items[at],
			(vm->vcpus.len - 1 - at) * sizeof(*vm->vcpus.items));
		vm->vcpus.items[at] = (struct ks_vm_vcpu){ .id = id, .tid = -1 };
		vm->revision++;
	}
	return &vm->vcpus.items[at];
}

void ks_vm_set_vcpu(struct ks_vm *vm, int32_t id, int32_t tid, bool certain)
{
	struct ks_vm_vcpu *vcpu = vcpu_of_id(vm, id);

	if (tid < 0 || (vcpu->tid == tid && vcpu->tid_is_certain == certain))
		return;
	if (!certain && (vcpu->tid_is_certain || ks_vm_vcpu_of_thread(vm, tid)))
		return;
	KS_VEC_FOR_EACH(other, &vm->vcpus)
		if (other->tid == tid && !other->tid_is_certain)
			other->tid = -1;
	vcpu->tid = tid;
	vcpu->tid_is_certain = certain;
	vm->revision++;
}

static void end_vm(struct ks_vm *vm)
{
	vm->revision += !vm->ended;
	vm->ended = true;
}

static struct ks_vm *add_vm(struct ks_vms *vms, int32_t pid, uint64_t start_time_ns)
{
	struct ks_vm *vm = KS_NEW(struct ks_vm), *before = ks_vms_find(vms, pid);

	if (before)
		end_vm(before);
	vm->pid = pid;
	vm->start_time_ns = start_time_ns;
	vm->name = ks_format("vm:%d", pid);
	vm->vmm = ks_strdup("unknown");
	vm->revision = 1;
	vm->serial = ++vms->last_serial;
	vm->probe_interval_ns = FIRST_PROBE_NS;
	KS_VEC_PUSH(&vms->list, vm);
	ks_map_put(&vms->by_pid, (uint32_t)pid, vm);
	return vm;
}

static void replace_text(struct ks_vm *vm, char **member, char **text)
{
	if (!*text || !ks_text_compare(*member, *text))
		return;
	free(*member);
	*member = KS_TAKE(*text);
	vm->revision++;
}

static void replace_aliases(struct ks_vm *vm, const struct ks_vm_aliases *aliases)
{
	if ((!*aliases->uuid && !*aliases->id) || !memcmp(&vm->aliases, aliases, sizeof(*aliases)))
		return;
	vm->aliases = *aliases;
	vm->revision++;
}

/* Applies the probe of a running VMM to the set. */
static struct ks_vm *apply_probe(struct ks_vms *vms, struct ks_vm_probe *probe)
{
	struct ks_vm *vm = ks_vms_find(vms, probe->pid);

	if (!vm || vm->start_time_ns != probe->start_time_ns)
		vm = add_vm(vms, probe->pid, probe->start_time_ns);
	if (vm->ended && probe->holds_vm) {
		vm->ended = false;
		vm->vcpus.len = 0;
		vm->probe_interval_ns = FIRST_PROBE_NS;
		vm->next_probe_ns = 0;
		vm->revision++;
	}
	/* A process that is ending has lost its command line already. */
	if (probe->identity.is_named || !vm->is_named) {
		vm->is_named = probe->identity.is_named;
		replace_text(vm, &vm->name, &probe->identity.name);
		replace_text(vm, &vm->vmm, &probe->identity.vmm);
	}
	replace_aliases(vm, &probe->identity.aliases);
	replace_text(vm, &vm->cgroup, &probe->cgroup);
	KS_VEC_FOR_EACH(vcpu, &probe->vcpus)
		ks_vm_set_vcpu(vm, vcpu->id, vcpu->tid, vcpu->tid_is_certain);
	vm->next_probe_ns = vm->next_probe_ns ?: ks_clock_ns(CLOCK_MONOTONIC) + FIRST_PROBE_NS;
	return vm;
}

/* debugfs names threads by the host's pids, so it is of no use in a pid namespace. */
static const char *debugfs_of(struct ks_vms *vms)
{
	if (vms->debugfs)
		return vms->debugfs;
	if (!ks_access(DEBUGFS "/kvm", X_OK) && ks_sees_host_pids())
		return vms->debugfs = DEBUGFS;
	if (ks_sees_host_pids())
		ks_private_mount_init(&vms->own_debugfs, "debugfs");
	return vms->debugfs = vms->own_debugfs.path;
}

struct ks_vm *ks_vms_look_up(struct ks_vms *vms, int32_t pid)
{
	KS_SCOPED(ks_vm_probe) probe = { .pid = pid };

	ks_vm_probe_descriptors(&probe);
	if (ks_vm_probe_details(&probe, debugfs_of(vms)))
		return apply_probe(vms, &probe);

	struct ks_vm *vm = ks_vms_find(vms, pid) ?: add_vm(vms, pid, 0);

	end_vm(vm);
	return vm;
}

static void probe_again(struct ks_vms *vms, struct ks_vm *vm)
{
	KS_SCOPED(ks_vm_probe) probe = { .pid = vm->pid };

	ks_vm_probe_descriptors(&probe);
	if ((probe.holds_vm || probe.is_hidden) && ks_vm_probe_details(&probe, debugfs_of(vms)) &&
	    (probe.holds_vm || probe.start_time_ns == vm->start_time_ns))
		apply_probe(vms, &probe);
	else
		end_vm(vm);
}

static bool is_settled(const struct ks_vm *vm)
{
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		if (!vcpu->tid_is_certain)
			return false;
	return vm->vcpus.len && vm->probe_interval_ns >= SETTLED_NS;
}

struct scan {
	const struct ks_vms *vms;
	struct ks_vm_probe *probes;
};

static void scan_process(void *context, size_t index)
{
	const struct scan *scan = context;
	struct ks_vm_probe *probe = &scan->probes[index];
	const struct ks_vm *known = ks_vms_find(scan->vms, probe->pid);

	ks_vm_probe_descriptors(probe);
	if (!probe->holds_vm && !(probe->is_hidden && known))
		return;

	struct ks_process_stat stat;
	bool is_same = known && !known->ended && ks_process_stat(probe->pid, &stat) &&
		       stat.start_time_ns == known->start_time_ns;

	/* A known VM is not probed in detail, so it stays as it is. */
	if (is_same) {
		probe->holds_vm = true;
		probe->start_time_ns = known->start_time_ns;
	} else if (probe->holds_vm) {
		probe->holds_vm = ks_vm_probe_details(probe, scan->vms->debugfs) &&
				  !ks_vm_probe_is_inherited(probe);
	}
}

void ks_vms_scan(struct ks_vms *vms)
{
	uint64_t start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	KS_SCOPED(ks_ints) pids = { 0 };
	KS_SCOPED(ks_map) seen = { 0 };

	debugfs_of(vms);
	ks_list_numbered(&pids, "/proc");

	KS_AUTO_FREE struct ks_vm_probe *probes = ks_calloc(pids.len, sizeof(*probes));

	for (size_t i = 0; i < pids.len; i++)
		probes[i].pid = pids.items[i];
	ks_parallel_for(pids.len, scan_process, &(struct scan){ vms, probes });

	vms->hidden_processes = 0;
	for (size_t i = 0; i < pids.len; i++) {
		if (probes[i].holds_vm)
			ks_map_put(&seen, (uint32_t)probes[i].pid, apply_probe(vms, &probes[i]));
		vms->hidden_processes += probes[i].is_hidden;
		ks_vm_probe_fini(&probes[i]);
	}
	KS_VEC_FOR_EACH(vm, &vms->list)
		if (ks_map_get(&seen, (uint32_t)(*vm)->pid) != *vm)
			end_vm(*vm);

	uint64_t end_ns = ks_clock_ns(CLOCK_MONOTONIC);

	vms->needs_scan = false;
	vms->next_scan_ns =
		end_ns + KS_MAX(SCAN_INTERVAL_NS, (end_ns - start_ns) * SCAN_PAUSE_FACTOR);
}

void ks_vms_watch(struct ks_vms *vms)
{
	/* uevents name tasks by the host's pids. */
	if (!vms->has_uevents && ks_sees_host_pids()) {
		vms->uevents_fd = ks_uevents_open();
		vms->has_uevents = vms->uevents_fd >= 0;
	}
	ks_vms_scan(vms);
	/* Most of these VMs are old and there may be a thousand, so they are probed rarely. */
	KS_VEC_FOR_EACH(vm, &vms->list) {
		(*vm)->probe_interval_ns = SETTLED_NS / 2;
		(*vm)->next_probe_ns += SETTLED_NS / 2;
	}
}

int ks_vms_fd(const struct ks_vms *vms)
{
	return vms->has_uevents ? vms->uevents_fd : -1;
}

static void apply_uevent(struct ks_vms *vms, const struct ks_uevent *event)
{
	const char *what = ks_uevent_value(event, "EVENT="), *id = ks_uevent_value(event, "PID=");
	int32_t tid;

	if (!ks_ends_with(event->text, "/misc/kvm") || !what || !id || !ks_parse_s32(id, &tid))
		return;

	/* The kernel names the thread that created the VM, which need not be the main thread. */
	int32_t pid = ks_process_of_thread(tid);
	struct ks_vm *vm = ks_vms_find(vms, pid > 0 ? pid : tid);

	if (!strcmp(what, "create")) {
		/* KVM announces a VM just before it has a descriptor, so it may look ended. */
		if (pid <= 0 || ks_vms_look_up(vms, pid)->ended)
			vms->needs_scan = true;
	} else if (!strcmp(what, "destroy")) {
		if (!vm)
			vms->needs_scan = true;
		else if (!vm->ended)
			probe_again(vms, vm);
	}
}

void ks_vms_update(struct ks_vms *vms)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	struct ks_uevent event;

	for (int got; vms->has_uevents && (got = ks_uevents_next(vms->uevents_fd, &event));) {
		if (got > 0)
			apply_uevent(vms, &event);
		else
			vms->needs_scan = true;
	}
	if ((!vms->has_uevents || vms->needs_scan) && now_ns >= vms->next_scan_ns)
		ks_vms_scan(vms);

	/* This loop uses an index, since the list grows when a pid has gone to another VM. */
	for (size_t i = 0; i < vms->list.len; i++) {
		struct ks_vm *vm = vms->list.items[i];

		if (vm->ended || now_ns < vm->next_probe_ns || is_settled(vm))
			continue;
		vm->probe_interval_ns *= 2;
		vm->next_probe_ns = now_ns + vm->probe_interval_ns;
		probe_again(vms, vm);
		if (ks_clock_ns(CLOCK_MONOTONIC) - now_ns > PROBE_BUDGET_NS)
			break;
	}
}

void ks_vms_forget_ended(struct ks_vms *vms)
{
	size_t kept = 0;

	KS_VEC_FOR_EACH(vm, &vms->list) {
		if (!(*vm)->ended || !(*vm)->end_was_seen) {
			(*vm)->end_was_seen = (*vm)->ended;
			vms->list.items[kept++] = *vm;
			continue;
		}
		if (ks_vms_find(vms, (*vm)->pid) == *vm)
			ks_map_remove(&vms->by_pid, (uint32_t)(*vm)->pid);
		vm_free(*vm);
	}
	vms->list.len = kept;
}

bool ks_vm_has_name(const struct ks_vm *vm, const char *name)
{
	return ks_text_means_vm(name, vm->name, vm->pid, &vm->aliases);
}

bool ks_vm_is_chosen(const struct ks_vm *vm, const struct ks_ints *pids,
		     const struct ks_strings *names)
{
	KS_VEC_FOR_EACH(name, names)
		if (ks_vm_has_name(vm, *name))
			return true;
	return ks_ints_contain(pids, vm->pid) || (!pids->len && !names->len);
}

static int no_such_vm(const struct ks_vms *vms, const char *name, struct ks_error *err)
{
	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(vms);
	KS_SCOPED(ks_buf) running = { 0 };
	size_t count = 0;

	KS_VEC_FOR_EACH(vm, &vms->list)
		if (!(*vm)->ended && count++ < NAMES_IN_MESSAGE)
			ks_buf_format(&running, "%s%.*s", running.len ? ", " : "",
				      (int)KS_MIN(ks_vm_short_name_len((*vm)->name),
						  NAME_BYTES_IN_MESSAGE),
				      (*vm)->name);
	if (why_unseen && ks_host_has_kvm())
		return ks_fail(err, -ESRCH, "no VM named '%s' was found%s%s: %s", name,
			       count ? " beside " : "", ks_buf_text(&running), why_unseen);
	if (!count)
		return ks_fail(err, -ESRCH, "there is no VM named '%s'; no VM is running", name);
	return ks_fail(err, -ESRCH, "there is no VM named '%s'; `kvmscope list` shows %s%s", name,
		       ks_buf_text(&running), count > NAMES_IN_MESSAGE ? " and more" : "");
}

int ks_vms_choose(const struct ks_vms *vms, const struct ks_strings *names, struct ks_ints *pids,
		  struct ks_error *err)
{
	KS_VEC_FOR_EACH(name, names) {
		bool found = false;

		KS_VEC_FOR_EACH(vm, &vms->list) {
			if ((*vm)->ended || !ks_vm_has_name(*vm, *name))
				continue;
			found = true;
			if (!ks_ints_contain(pids, (*vm)->pid))
				KS_VEC_PUSH(pids, (*vm)->pid);
		}
		if (!found)
			return no_such_vm(vms, *name, err);
	}
	return 0;
}

int ks_vms_check_pids(const struct ks_vms *vms, const struct ks_ints *pids, struct ks_error *err)
{
	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(vms);

	KS_VEC_FOR_EACH(pid, pids)
		if (!ks_vms_find(vms, *pid))
			return ks_fail(err, -ESRCH, "process %d runs no VM%s%s", *pid,
				       why_unseen ? " that can be seen: " : "; ",
				       why_unseen ?: "`kvmscope list` shows those that do");
	return 0;
}

char *ks_explain_unseen_vms(const struct ks_vms *vms)
{
	if (!vms->list.len && !ks_host_has_kvm())
		return ks_strdup(KS_NO_KVM);
	if (vms->hidden_processes)
		return ks_format("%zu processes could not be looked into, as %s",
				 vms->hidden_processes, ks_explain_hidden_processes());
	/* Mounted with hidepid, /proc does not even list what we may not trace. */
	if (ks_proc_is_ours() && ks_access("/proc/1", F_OK))
		return ks_format("/proc hides other users' processes, as %s",
				 ks_explain_hidden_processes());
	if (!ks_sees_host_pids())
		return ks_strdup("only this pid namespace can be seen; run in the host's, as with "
				 "`docker run --pid=host`");
	return NULL;
}
