/* guest_bpf.h - the BPF programs that look into guests. They are loaded when first needed. */
#pragma once
#include "capture/events/counters.h"
#include "capture/vms/vms.h"
#include "guest/kernel/search.h"
#include "guest/kernel/tasks.h"
#include "program/python/chain.h"

struct ks_guest_bpf_options {
	bool samples; /* it will be attached to a sampling event */
	bool stacks;
	bool exits;		     /* it will note the task of each exit */
	bool exits_in_map;	     /* and leave it in a map, with no output */
	size_t vm_count, vcpu_count; /* on the host now; there is room for more */
};

struct ks_guest_bpf;

struct ks_guest_bpf *ks_guest_bpf_new(struct ks_guest_bpf_options options);
void ks_guest_bpf_free(struct ks_guest_bpf *bpf);
KS_DEFINE_AUTO(ks_guest_bpf)

/* Any thread may load and ask. Loading is tried once, and later calls repeat its failure. */
KS_MUST_CHECK int ks_guest_bpf_load(struct ks_guest_bpf *bpf, struct ks_error *err);

/* Adds libbpf's messages to @notes, as details. */
void ks_guest_bpf_tell(struct ks_guest_bpf *bpf, struct ks_notes *notes);

struct ks_kvm_state {
	uint64_t kvm;
	bool is_protected;
	uint32_t slot_generation;
	struct ks_guest_hint hint;
};

/* Reads KVM's state of the VM that the process @pid runs, and adds its memory slots to @ram. */
KS_MUST_CHECK int ks_guest_bpf_ask(struct ks_guest_bpf *bpf, int32_t pid,
				   struct ks_kvm_state *state, struct ks_ram *ram,
				   struct ks_error *err);

/* ---- All that follows needs a loaded @bpf ---- */

/* Whether the slots of the VM @kvm are no longer those of this generation. It costs one call. */
bool ks_guest_bpf_slots_changed(struct ks_guest_bpf *bpf, uint64_t kvm, uint32_t generation);

/* Makes each sample of the event @fd leave a capture in its CPU's ring, of the map below. */
KS_MUST_CHECK int ks_guest_bpf_attach(struct ks_guest_bpf *bpf, int fd, struct ks_error *err);
int ks_guest_bpf_capture_rings(const struct ks_guest_bpf *bpf);

/* Makes each exit of another task than its vCPU's last leave that task in a ring of this map. */
KS_MUST_CHECK int ks_guest_bpf_attach_exits(struct ks_guest_bpf *bpf, struct ks_error *err);
int ks_guest_bpf_exit_rings(const struct ks_guest_bpf *bpf);
/* The map that has each vCPU's task, for another program to share. */
int ks_guest_bpf_exit_threads(const struct ks_guest_bpf *bpf);
/* Makes the next exit of every vCPU leave its task, changed or not. */
void ks_guest_bpf_repeat_exit_tasks(struct ks_guest_bpf *bpf);

/* Only guests that were added are captured. Adding one again takes in its new vCPUs and RAM. */
KS_MUST_CHECK int ks_guest_bpf_add(struct ks_guest_bpf *bpf, uint64_t kvm, const struct ks_vm *vm,
				   struct ks_guest_kernel *kernel, struct ks_error *err);
void ks_guest_bpf_remove(struct ks_guest_bpf *bpf, uint64_t kvm);

/* Has the Python frames of @task's process copied from now on. A failure only leaves them out. */
void ks_guest_bpf_add_python(struct ks_guest_bpf *bpf, uint64_t kvm,
			     const struct ks_guest_task *task,
			     const struct ks_python_layout *layout);
