/*
 * vms.h - the VMs that run on this host, found by their KVM descriptors and so under any VMM.
 * Nothing here talks to a VMM, or stops one. A process with several VMs counts as one.
 */
#pragma once
#include "base/error.h"
#include "base/map.h"
#include "base/vec.h"
#include "capture/host/private_mount.h"
#include "machine/model/vm_match.h"

struct ks_vm_vcpu {
	int32_t id;	     /* KVM's vcpu_id */
	int32_t tid;	     /* -1 until known */
	bool tid_is_certain; /* known from the kernel, not guessed from a thread's name */
};

/* A VM's strings are untrusted, and may be replaced by any call that changes the set. */
struct ks_vm {
	int32_t pid;
	uint64_t start_time_ns; /* of its VMM, since the host booted; 0 if never seen */
	uint32_t boot;		/* counted up by whoever sees the guest reboot */
	char *name;		/* "COMMAND:PID" unless @is_named */
	bool is_named;		/* the host shows a name for it */
	struct ks_vm_aliases aliases;
	char *vmm;			 /* "qemu", "firecracker", ..., or else the command */
	char *cgroup;			 /* such as "/machine.slice/x.scope"; NULL if unknown */
	KS_VEC(struct ks_vm_vcpu) vcpus; /* by rising id */
	bool ended;
	uint32_t revision; /* from 1; grows whenever one of the above changes */
	uint64_t serial;   /* from 1; no other VM of the set ever has it */

	/* The rest belongs to vms.c. */
	uint64_t next_probe_ns, probe_interval_ns;
	bool end_was_seen;
};

/* All zeroes is an empty set. A VM stays in place until ks_vms_forget_ended(). */
struct ks_vms {
	KS_VEC(struct ks_vm *) list; /* in the order found, ended ones too */
	struct ks_map by_pid;	     /* the latest of each pid */
	size_t hidden_processes;     /* those that the last scan was not allowed to probe */

	uint64_t last_serial;
	bool has_uevents; /* KVM's uevents arrive at @uevents_fd */
	int uevents_fd;
	const char *debugfs; /* NULL until it is needed; "" if it is out of reach */
	struct ks_private_mount own_debugfs;
	uint64_t next_scan_ns;
	bool needs_scan;
};

void ks_vms_fini(struct ks_vms *vms);

/* Probes every process once. */
void ks_vms_scan(struct ks_vms *vms);

/* Scans, and subscribes ks_vms_update() to KVM's uevents for VMs that start and end. */
void ks_vms_watch(struct ks_vms *vms);

/*
 * Returns a descriptor that is readable when ks_vms_update() has work; poll it to get the name of a
 * VM that lives only for a moment. It is -1 where uevents are of no use, as in a pid namespace.
 */
int ks_vms_fd(const struct ks_vms *vms);

/* Picks up new VMs, ended ones and new vCPUs. It is cheap enough to call many times a second. */
void ks_vms_update(struct ks_vms *vms);

/* Frees the VMs that were known to have ended at the call before this one. */
void ks_vms_forget_ended(struct ks_vms *vms);

/* Returns the latest known VM of this pid, even if it has ended; or NULL. */
static inline struct ks_vm *ks_vms_find(const struct ks_vms *vms, int32_t pid)
{
	return ks_map_get(&vms->by_pid, (uint32_t)pid);
}

/*
 * Probes a @pid that KVM's own events show to run a VM. It never returns NULL: a VM that ended
 * before it could be probed is named "vm:PID".
 */
struct ks_vm *ks_vms_look_up(struct ks_vms *vms, int32_t pid);

/* The vCPU that thread @tid runs, or NULL. */
const struct ks_vm_vcpu *ks_vm_vcpu_of_thread(const struct ks_vm *vm, int32_t tid);

/* Notes that vCPU @id exists, and with a @tid other than -1, which thread runs it. */
void ks_vm_set_vcpu(struct ks_vm *vm, int32_t id, int32_t tid, bool certain);

/* Whether --vm @name matches @vm. See ks_text_means_vm(). */
bool ks_vm_has_name(const struct ks_vm *vm, const char *name);

/* Whether -p or --vm names @vm. With neither, every VM is chosen. */
bool ks_vm_is_chosen(const struct ks_vm *vm, const struct ks_ints *pids,
		     const struct ks_strings *names);

/* Appends the pids of the running VMs of these @names. Fails on a name that none has. */
KS_MUST_CHECK int ks_vms_choose(const struct ks_vms *vms, const struct ks_strings *names,
				struct ks_ints *pids, struct ks_error *err);

/* Fails on a pid that is no VMM's. */
KS_MUST_CHECK int ks_vms_check_pids(const struct ks_vms *vms, const struct ks_ints *pids,
				    struct ks_error *err);

/* Why a scan may have missed VMs, or NULL. The caller frees the text. */
char *ks_explain_unseen_vms(const struct ks_vms *vms);
