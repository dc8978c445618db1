#include "capture/guests/guest.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/file.h"
#include "guest/kernel/search.h"
#include "guest/memory/ram_image.h"

/* A guest can change its slots at will, so asking takes this share of the time at most. */
#define ASK_REST_FACTOR 20

void ks_guest_free(struct ks_guest *guest)
{
	if (!guest)
		return;
	ks_guest_code_free(guest->code);
	ks_guest_kernel_free(guest->kernel);
	ks_vmm_memory_free(guest->memory);
	ks_auto_close(&guest->image_fd);
	free(guest);
}

static int find_arch(const struct ks_guest_arch **arch, struct ks_error *err)
{
	*arch = ks_guest_arch_of_host();
	return *arch ? 0 : ks_fail(err, -ENOTSUP, "guest memory is read only on x86-64 and arm64");
}

static bool has_open(int32_t pid, const char *name)
{
	KS_SCOPED(ks_ints) fds = { 0 };

	ks_list_numbered(&fds, "/proc/%d/fd", pid);
	KS_VEC_FOR_EACH(fd, &fds) {
		KS_AUTO_FREE char *path = ks_format("/proc/%d/fd/%d", pid, *fd);
		char link[32] = "";

		if (readlink(path, link, sizeof(link) - 1) > 0 && !strcmp(link, name))
			return true;
	}
	return false;
}

/*
 * Plain SEV leaves no mark on a vCPU, but its VMM has to talk to the security processor. Our own
 * /dev tells nothing: in the service or a container it lacks that device.
 */
static bool uses_sev(int32_t pid)
{
	return has_open(pid, "/dev/sev");
}

/*
 * A search sees only resident pages. One that a vCPU's page tables led (@was_led) has said itself
 * whether the kernel's are absent. For any other, swap is one of the possible causes.
 */
static int explain(const struct ks_guest *guest, int32_t pid, bool was_led, int code,
		   struct ks_error *err)
{
	uint64_t swapped_mib = ks_vmm_memory_swapped_bytes(guest->memory) >> 20;

	if (code != -ENOENT)
		return code;
	/*
	 * KVM gives a guest the pages of a guest_memfd without going through its VMM's page tables.
	 * Newer kernels give that file the second name.
	 */
	if (has_open(pid, "anon_inode:[kvm-gmem]") || has_open(pid, "/[kvm-gmem] (deleted)"))
		return ks_fail(err, code,
			       "no kernel is found in the part of its guest_memfd that its VMM has "
			       "touched, and no other part is read");
	if (swapped_mib && !was_led)
		return ks_fail(err, -ENODATA,
			       "no kernel is found in its resident memory: its symbol tables are "
			       "among the %" PRIu64
			       " MiB that the host has swapped out, or it runs no 64-bit Linux",
			       swapped_mib);
	return code;
}

int ks_guest_open(int32_t pid, struct ks_guest_bpf *bpf, bool skip_full_scan, struct ks_guest **out,
		  struct ks_error *err)
{
	KS_AUTO(ks_guest) guest = KS_NEW(struct ks_guest);
	const struct ks_guest_arch *arch;

	guest->image_fd = -1;
	KS_TRY(find_arch(&arch, err));
	KS_TRY(ks_vmm_memory_open(pid, &guest->memory, err));

	KS_SCOPED(ks_ram) guessed = ks_vmm_memory_guess_ram(guest->memory);
	KS_SCOPED(ks_ram) slots = { .source = guessed.source };
	struct ks_kvm_state state = { 0 };

	if (!guessed.regions.len)
		return explain(guest, pid, true,
			       ks_fail(err, -ENOENT, "it has too little RAM to run Linux"), err);
	if (!ks_guest_bpf_ask(bpf, pid, &state, &slots, &guest->bpf_error))
		guest->kvm = state.kvm;
	guest->slot_generation = state.slot_generation;
	ks_vmm_memory_drop_devices(guest->memory, NULL, &slots);
	if (state.is_protected || uses_sev(pid))
		return ks_fail(err, -EPERM, "its memory is encrypted or protected from the host");
	state.hint.skip_full_scan = skip_full_scan;

	int ret = ks_guest_kernel_find(arch, guest->kvm ? &slots : &guessed, state.hint,
				       &guest->kernel, err);

	if (ret)
		return explain(guest, pid, state.hint.root_gpa, ret, err);
	guest->code = ks_guest_code_new(guest->kernel);
	*out = KS_TAKE(guest);
	return 0;
}

const char *ks_guest_task_obstacle(const struct ks_guest *guest)
{
	return guest->kvm ? guest->kernel->obstacle : guest->bpf_error.msg;
}

void ks_guest_follow_ram(struct ks_guest *guest, int32_t pid, struct ks_guest_bpf *bpf)
{
	uint64_t began_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (!guest->kvm || began_ns < guest->next_ask_ns ||
	    !ks_guest_bpf_slots_changed(bpf, guest->kvm, guest->slot_generation))
		return;

	struct ks_ram slots = { .source = guest->kernel->ram.source };
	struct ks_kvm_state state;

	if (!ks_guest_bpf_ask(bpf, pid, &state, &slots, NULL) && state.kvm == guest->kvm)
		ks_vmm_memory_drop_devices(guest->memory, NULL, &slots);
	else
		slots.regions.len = 0;
	if (slots.regions.len) {
		ks_vmm_memory_remapped(guest->memory);
		ks_ram_fini(&guest->kernel->ram);
		guest->kernel->ram = slots;
		guest->slot_generation = state.slot_generation;
	} else {
		ks_ram_fini(&slots);
	}

	uint64_t ended_ns = ks_clock_ns(CLOCK_MONOTONIC);

	guest->next_ask_ns = ended_ns + ASK_REST_FACTOR * (ended_ns - began_ns);
}

int ks_guest_open_image(const char *path, struct ks_guest **out, struct ks_error *err)
{
	KS_AUTO(ks_guest) guest = KS_NEW(struct ks_guest);
	KS_SCOPED(ks_ram) ram = { 0 };
	const struct ks_guest_arch *arch;

	guest->image_fd = ks_open_regular(path, err);
	KS_TRY(guest->image_fd);
	if (find_arch(&arch, err) || ks_ram_of_image(&guest->image_fd, &ram, err) ||
	    ks_guest_kernel_find(arch, &ram, (struct ks_guest_hint){ 0 }, &guest->kernel, err))
		return ks_error_prefix(err, "no symbols for the guest in %s", path);
	guest->code = ks_guest_code_new(guest->kernel);
	*out = KS_TAKE(guest);
	return 0;
}
