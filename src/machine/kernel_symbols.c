/* kernel_symbols.c - finds a kernel's symbols, and checks that they are this kernel's. */
#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "machine/loaders.h"

/* A longer mapping ends at the first module or at the top of memory, and tells nothing. */
#define MAX_KERNEL_BYTES ((uint64_t)256 << 20)

enum verdict { UNKNOWN, SAME, DIFFERENT };

bool ks_recorded_here(const struct ks_machines *machines)
{
	struct utsname here;

	return !uname(&here) && !ks_text_compare(machines->header->hostname, here.nodename) &&
	       !ks_text_compare(machines->header->os_release, here.release);
}

bool ks_kernel_symbols_given(const struct ks_machines *machines, const struct ks_machine *machine)
{
	if (machine == machines->host)
		return machines->options.kallsyms;
	return machines->options.guestmount || machines->options.guestkallsyms;
}

static uint64_t anchor_in(const struct ks_kernel *kernel, const struct ks_kallsyms *syms)
{
	return ks_text_compare(kernel->anchor, "_stext") ? syms->text : syms->stext;
}

/* perf's mapping runs from the anchor to _etext, or in later releases to _edata. */
static enum verdict compare_sizes(const struct ks_kernel *kernel, const struct ks_kallsyms *syms)
{
	uint64_t size = kernel->end - kernel->anchor_address, anchor = anchor_in(kernel, syms);

	if (!anchor || !syms->etext || !size || size > MAX_KERNEL_BYTES)
		return UNKNOWN;
	if (size == syms->etext - anchor || size == syms->edata - anchor)
		return SAME;
	return ks_maps_find(&kernel->modules, kernel->end) ? UNKNOWN : DIFFERENT;
}

static enum verdict compare_ids(const struct ks_machines *machines, const struct ks_kernel *kernel,
				const struct ks_build_id *found)
{
	const struct ks_build_id *recorded = &kernel->dso->build_id;

	if (!recorded->len || !found->len)
		return UNKNOWN;
	if (ks_build_id_equal(recorded, found))
		return SAME;
	/* perf 7 can write the host's build-id into a guest's mapping. */
	if (kernel != &machines->host->kernel &&
	    ks_build_id_equal(recorded, &machines->host->kernel.dso->build_id))
		return UNKNOWN;
	return DIFFERENT;
}

/* Gives @syms to the kernel, unless they are shown to be another's. */
static void use_if_right(const struct ks_machines *machines, struct ks_kernel *kernel,
			 const struct ks_kallsyms *syms, const char *path, bool trust_description)
{
	uint64_t anchor = anchor_in(kernel, syms);
	bool comparable = trust_description && kernel->described && kernel->anchor_address;
	enum verdict by_id = compare_ids(machines, kernel, &syms->build_id);
	enum verdict verdict = by_id ?: comparable ? compare_sizes(kernel, syms) : UNKNOWN;

	if (verdict == DIFFERENT) {
		kernel->dso->doubt = ks_format(
			"%s is from another kernel (its %s differs), so it is not used; give the "
			"kallsyms of the kernel that was recorded",
			path, by_id ? "build-id" : "text size");
		return;
	}
	kernel->symbols = syms;
	kernel->shift = comparable && anchor ? kernel->anchor_address - anchor : 0;
	kernel->dso->source = ks_strdup(path);
	if (kernel->shift && verdict == UNKNOWN)
		kernel->dso->doubt = ks_format("%s is from another boot, and nothing in the "
					       "recording shows that it is the same kernel",
					       path);
}

/* @root is a machine's own root folder, or NULL to read only @path. */
static void load_own(const struct ks_machines *machines, struct ks_kernel *kernel, const char *path,
		     const char *root)
{
	struct ks_error err;

	if (ks_kallsyms_load(path, &kernel->own_symbols, &err)) {
		kernel->dso->doubt = ks_strdup(err.msg);
		return;
	}
	if (root)
		kernel->own_symbols->build_id = ks_kernel_build_id(root);
	use_if_right(machines, kernel, kernel->own_symbols, path, !kernel->inherited);
}

static void load_host(const struct ks_machines *machines, struct ks_kernel *kernel)
{
	if (machines->options.kallsyms) {
		load_own(machines, kernel, machines->options.kallsyms, NULL);
		return;
	}

	struct ks_build_id running = ks_kernel_build_id("");
	enum verdict verdict = compare_ids(machines, kernel, &running);

	if (verdict == SAME || (verdict == UNKNOWN && ks_recorded_here(machines)))
		load_own(machines, kernel, "/proc/kallsyms", "");
	else
		kernel->dso->doubt =
			ks_strdup("it is not the kernel that runs here; give a copy of "
				  "its /proc/kallsyms with --kallsyms");
}

static char *mounted_root(const struct ks_machines *machines, const struct ks_machine *vm)
{
	if (!machines->options.guestmount)
		return NULL;

	KS_AUTO_FREE char *root = ks_format("%s/%d", machines->options.guestmount, vm->pid);

	return machines->options.guestkallsyms && access(root, F_OK) ? NULL : KS_TAKE(root);
}

void ks_prepare_kernel_symbols(struct ks_machines *machines, const struct ks_machine *machine)
{
	const char *path = machines->options.guestkallsyms;
	struct ks_error *err = &machines->default_guest_error;

	if (machine != machines->host && path && !machines->default_guest_symbols && !err->code &&
	    ks_kallsyms_load(path, &machines->default_guest_symbols, err))
		machines->default_guest_symbols = NULL;
}

static void load_guest(const struct ks_machines *machines, struct ks_machine *vm)
{
	struct ks_kernel *kernel = &vm->kernel;
	KS_AUTO_FREE char *root = mounted_root(machines, vm);

	if (root) {
		KS_AUTO_FREE char *path = ks_format("%s/proc/kallsyms", root);

		load_own(machines, kernel, path, root);
	} else if (machines->default_guest_symbols) {
		use_if_right(machines, kernel, machines->default_guest_symbols,
			     machines->options.guestkallsyms, true);
	} else if (machines->options.guestkallsyms) {
		kernel->dso->doubt = ks_strdup(machines->default_guest_error.msg);
	} else {
		kernel->dso->doubt =
			ks_strdup("no symbols were given; name a copy of its "
				  "/proc/kallsyms with --guestkallsyms or --guestmount");
	}
}

void ks_load_kernel_symbols(const struct ks_machines *machines, struct ks_machine *machine)
{
	if (machine == machines->host)
		load_host(machines, &machine->kernel);
	else
		load_guest(machines, machine);
}
