#include "machine/names/build_ids.h"

#include "machine/names/loaders.h"

static const struct ks_build_id unknown;

static struct ks_build_id of_file(struct ks_root root, const char *path)
{
	return *path == '/' ? ks_file_build_id(root, path) : unknown;
}

/* @root must hold the /sys of the very kernel that was recorded. */
static struct ks_build_id of_running(struct ks_root root, const struct ks_dso *dso)
{
	if (dso->kind == KS_DSO_KERNEL)
		return ks_kernel_build_id(root);
	return dso->kind == KS_DSO_MODULE && *dso->name == '[' ? ks_module_build_id(root, dso->name)
							       : unknown;
}

/* Asks the running kernel and processes, which is valid only on the recorded machine. */
static struct ks_build_id find_here(const struct ks_dso *dso)
{
	if (dso->kind != KS_DSO_FILE)
		return of_running((struct ks_root){ "", false }, dso);
	if (!strcmp(dso->path, "[vdso]")) {
		/* A 32-bit process has a different vdso under the same name. */
		KS_AUTO(ks_elf) vdso = dso->code.start > UINT32_MAX ? ks_elf_open_own_vdso() : NULL;

		return vdso ? ks_elf_build_id(vdso) : unknown;
	}

	/* A process in a container has files of its own. */
	KS_AUTO_FREE char *root = ks_format("/proc/%d/root", dso->mapper_pid);

	return of_file((struct ks_root){ root, true }, dso->path);
}

static struct ks_build_id find_on_host(struct ks_machines *machines, const struct ks_dso *dso)
{
	const char *symfs = machines->options.symfs, *hostname = machines->header->hostname;
	bool here = !symfs && ks_recorded_here(machines);

	if (here && *dso->path == '/' && ks_changed_since_recording(machines, dso, dso->path)) {
		machines->has_changed_files = true;
		ks_warn(machines->notes,
			"%s has changed since the recording, so it gives no build-id; if its code "
			"is the same, give --symfs /",
			dso->path);
		return unknown;
	}

	struct ks_build_id id = here ? find_here(dso) : unknown;

	if (!id.len && (here || symfs))
		id = of_file((struct ks_root){ symfs ?: "", false }, dso->path);
	if (!here && !symfs && dso->kind == KS_DSO_FILE && *dso->path == '/')
		ks_warn(machines->notes,
			"the recording is from %s, so this machine's files give it no build-ids; "
			"inject there, or give that machine's files with --symfs",
			hostname ?: "an unknown machine");
	return id;
}

static struct ks_build_id find_in_guest(const char *guestmount, const struct ks_dso *dso)
{
	KS_AUTO_FREE char *folder = ks_format("%s/%d", guestmount, dso->machine->pid);
	struct ks_root root = { folder, true };
	struct ks_build_id id = of_running(root, dso);

	return id.len ? id : of_file(root, dso->path);
}

struct ks_build_id ks_dso_find_build_id(struct ks_machines *machines, const struct ks_dso *dso)
{
	struct ks_build_id id = unknown;

	if (dso->kind != KS_DSO_KERNEL && dso->kind != KS_DSO_MODULE && dso->kind != KS_DSO_FILE)
		return unknown;
	if (dso->machine == machines->host)
		id = find_on_host(machines, dso);
	else if (machines->options.guestmount)
		id = find_in_guest(machines->options.guestmount, dso);
	if (!id.len)
		ks_detail(machines->notes, "no build-id was found for %s", dso->path);
	return id;
}
