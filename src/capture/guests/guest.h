/* guest.h - the kernel of one running guest, read through its VMM. */
#pragma once
#include "capture/guests/guest_bpf.h"
#include "capture/guests/vmm_memory.h"
#include "guest/kernel/code.h"

struct ks_guest {
	struct ks_vmm_memory *memory;
	int image_fd; /* or -1 */
	struct ks_guest_kernel *kernel;
	struct ks_guest_code *code;
	uint64_t kvm;		   /* the address of its struct kvm; 0 without BPF */
	struct ks_error bpf_error; /* why @kvm is 0 */
	uint32_t slot_generation;  /* of the slots that its kernel's RAM is from */
	uint64_t next_ask_ns;
};

/*
 * Several threads may each open a guest with the same @bpf. Another try may do better after
 * -ENOENT, as while the guest boots, and after -ENODATA, which says that its kernel is not
 * resident. The message speaks of the guest as "it". With @skip_full_scan it also fails where only
 * probing all of a large RAM would find the kernel.
 */
KS_MUST_CHECK int ks_guest_open(int32_t pid, struct ks_guest_bpf *bpf, bool skip_full_scan,
				struct ks_guest **out, struct ks_error *err);
/* The same for RAM that was saved in a file, on a host of this architecture. */
KS_MUST_CHECK int ks_guest_open_image(const char *path, struct ks_guest **out,
				      struct ks_error *err);

/* Returns why BPF cannot read its tasks, or NULL. */
const char *ks_guest_task_obstacle(const struct ks_guest *guest);

/* Takes in RAM that was plugged in or taken out. It is cheap enough to call in every round. */
void ks_guest_follow_ram(struct ks_guest *guest, int32_t pid, struct ks_guest_bpf *bpf);

void ks_guest_free(struct ks_guest *guest);
KS_DEFINE_AUTO(ks_guest)
