#include "machine/model/machine.h"

#include "base/text.h"
#include "machine/model/jit.h"
#include "machine/model/programs.h"
#include "program/names/stripped.h"
#include "symbols/folder_index.h"

/* Each fork copies its parent's mappings, so a small file could exhaust memory. This is 256 MiB. */
#define MAX_INHERITED_MAPPINGS ((size_t)8 << 20)

const char *ks_machines_pool(struct ks_machines *machines, char *text)
{
	const char *copy = ks_pool_string(&machines->strings, text);

	free(text);
	return copy;
}

const char *ks_kernel_dso_name(struct ks_machines *machines, int32_t machine_pid)
{
	if (machine_pid == KS_HOST_PID)
		return ks_pool_string(&machines->strings, "[kernel.kallsyms]");
	if (machine_pid == KS_DEFAULT_GUEST_PID)
		return ks_pool_string(&machines->strings, "[guest.kernel.kallsyms]");
	return ks_machines_pool(machines, ks_format("[guest.kernel.kallsyms.%d]", machine_pid));
}

/* "/lib/modules/.../kvm-amd.ko.xz" is shown as the kernel names it: "[kvm_amd]". */
static const char *short_name(struct ks_machines *machines, enum ks_dso_kind kind, const char *path)
{
	const char *base = basename(path), *suffix = strstr(base, ".ko");

	if (kind == KS_DSO_ANONYMOUS && ks_starts_with(path, KS_JIT_MAP_PREFIX))
		return ks_machines_pool(
			machines, ks_format("[JIT] tid %ld",
					    strtol(path + strlen(KS_JIT_MAP_PREFIX), NULL, 10)));
	if (kind == KS_DSO_ANONYMOUS || kind == KS_DSO_GENERATED || *path == '[')
		return path;
	if (kind != KS_DSO_MODULE || !suffix)
		return ks_pool_string(&machines->strings, base);

	char *name = ks_format("[%.*s]", (int)(suffix - base), base);

	for (char *dash; (dash = strchr(name, '-'));)
		*dash = '_';
	return ks_machines_pool(machines, name);
}

enum ks_dso_kind ks_user_dso_kind(const char *path)
{
	static const char *const anonymous[] = { "//anon", "/dev/zero",	     "/anon_hugepage",
						 "/SYSV",  "[heap]",	     "[stack",
						 "[anon",  KS_JIT_MAP_PREFIX };

	for (size_t i = 0; i < KS_ARRAY_LEN(anonymous); i++)
		if (ks_starts_with(path, anonymous[i]))
			return KS_DSO_ANONYMOUS;
	return KS_DSO_FILE;
}

/* Pooled strings are aligned, which leaves room for the kind. */
static uint64_t dso_key(const char *pooled_path, enum ks_dso_kind kind)
{
	return (uintptr_t)pooled_path | kind;
}

struct ks_dso *ks_machines_unlisted_dso(struct ks_machines *machines, struct ks_machine *machine,
					enum ks_dso_kind kind, const char *path)
{
	struct ks_dso *dso = KS_NEW(struct ks_dso);

	dso->machine = machine;
	dso->kind = kind;
	dso->path = ks_pool_string(&machines->strings, path);
	dso->name = short_name(machines, kind, dso->path);
	KS_VEC_PUSH(&machines->dsos, dso);
	return dso;
}

struct ks_dso *ks_machine_new_dso(struct ks_machines *machines, struct ks_machine *machine,
				  enum ks_dso_kind kind, const char *path,
				  const struct ks_build_id *build_id)
{
	struct ks_dso *dso = ks_machines_unlisted_dso(machines, machine, kind, path);

	if (build_id)
		dso->build_id = *build_id;
	ks_map_put(&machine->dsos, dso_key(dso->path, kind), dso);
	return dso;
}

struct ks_dso *ks_machine_dso(struct ks_machines *machines, struct ks_machine *machine,
			      enum ks_dso_kind kind, const char *path,
			      const struct ks_build_id *build_id)
{
	struct ks_dso *dso =
		ks_map_get(&machine->dsos, dso_key(ks_pool_string(&machines->strings, path), kind));
	bool has_id = build_id && build_id->len;

	if (!dso || (has_id && dso->build_id.len && !ks_build_id_equal(build_id, &dso->build_id)))
		return ks_machine_new_dso(machines, machine, kind, path, build_id);
	if (has_id)
		dso->build_id = *build_id;
	return dso;
}

struct ks_dso *ks_machine_nested_code(struct ks_machines *machines, struct ks_machine *vm)
{
	return ks_machine_dso(machines, vm, KS_DSO_ANONYMOUS, "[nested guest]", NULL);
}

static void drop_symbols(struct ks_dso *dso)
{
	ks_symtab_fini(&dso->recorded);
	ks_symtab_fini(&dso->given);
	ks_symtab_fini(&dso->of_reloads);
	ks_symtab_fini(&dso->unnamed);
	ks_symtab_fini(&dso->loaded);
	ks_stripped_free(KS_TAKE(dso->stripped));
	free(KS_TAKE(dso->source));
	free(KS_TAKE(dso->doubt));
}

void ks_kernel_drop_symbols(struct ks_kernel *kernel)
{
	drop_symbols(kernel->dso);
	ks_maps_fini(&kernel->modules);
	ks_maps_fini(&kernel->first_loads);
	ks_map_fini(&kernel->alike_loads);
	ks_map_fini(&kernel->unplaced_pages);
	ks_map_fini(&kernel->stand_ins);
	kernel->unknown = NULL;
	free(KS_TAKE(kernel->loads.items));
	kernel->loads.len = kernel->loads.cap = 0;
	ks_kernel_evidence_fini(&kernel->evidence);
	ks_kallsyms_free(KS_TAKE(kernel->own_symbols));
	kernel->symbols = NULL;
}

void ks_process_inherit(struct ks_machines *machines, struct ks_process *child,
			const struct ks_process *parent)
{
	if (machines->inherited_mappings + parent->maps.count > MAX_INHERITED_MAPPINGS) {
		ks_warn(machines->notes,
			"processes inherit more than %zu mappings at once; the code of further "
			"ones gets no names",
			MAX_INHERITED_MAPPINGS);
		return;
	}
	ks_maps_copy(&child->maps, &parent->maps);
	child->inherited = parent->maps.count;
	machines->inherited_mappings += child->inherited;
}

void ks_process_unmap_all(struct ks_machines *machines, struct ks_process *process)
{
	if (process->jit)
		ks_jit_forget(machines, process);
	ks_maps_fini(&process->maps);
	machines->inherited_mappings -= process->inherited;
	process->inherited = 0;
}

struct ks_process *ks_machines_blank_process(struct ks_machines *machines)
{
	KS_VEC_PUSH(&machines->processes, KS_NEW(struct ks_process));
	return machines->processes.items[machines->processes.len - 1];
}

struct ks_thread *ks_machines_blank_thread(struct ks_machines *machines)
{
	KS_VEC_PUSH(&machines->threads, KS_NEW(struct ks_thread));
	return machines->threads.items[machines->threads.len - 1];
}

struct ks_process *ks_machine_add_process(struct ks_machines *machines, struct ks_machine *machine,
					  int32_t pid)
{
	struct ks_process *old = ks_map_get(&machine->processes, (uint32_t)pid);
	struct ks_process *process = ks_machines_blank_process(machines);

	if (old)
		ks_process_unmap_all(machines, old);
	*process = (struct ks_process){ .pid = pid };
	ks_map_put(&machine->processes, (uint32_t)pid, process);
	return process;
}

struct ks_thread *ks_machine_new_thread(struct ks_machines *machines, struct ks_machine *machine,
					int32_t pid, int32_t tid)
{
	struct ks_thread *thread = ks_machines_blank_thread(machines);

	*thread = (struct ks_thread){ .tid = tid, .vcpu = -1 };
	thread->comm = tid ? NULL : ks_pool_string(&machines->strings, "swapper");
	thread->process = ks_map_get(&machine->processes, (uint32_t)pid)
				  ?: ks_machine_add_process(machines, machine, pid);
	thread->process->live_threads++;
	ks_map_put(&machine->threads, (uint32_t)tid, thread);
	if (thread->process->vm && pid == tid)
		thread->process->vm->leader = thread;
	return thread;
}

void ks_machines_end_thread(struct ks_machines *machines, struct ks_thread *thread)
{
	if (thread->exited)
		return;
	thread->exited = true;
	if (--thread->process->live_threads)
		return;

	struct ks_process **oldest =
		&machines->recent_exits[machines->exit_count++ % KS_RECENT_EXITS];

	if (*oldest && !(*oldest)->live_threads)
		ks_process_unmap_all(machines, *oldest);
	*oldest = thread->process;
}

struct ks_thread *ks_machines_vcpu_thread(struct ks_machines *machines,
					  const struct ks_guest_id *guest)
{
	struct ks_thread *thread =
		ks_machine_thread(machines, machines->host, guest->machine_pid, guest->tid);

	if (!thread->process->vm)
		thread->process->vm = ks_machines_get(machines, guest->machine_pid);
	if (!thread->vcpu_is_certain)
		thread->vcpu = guest->vcpu;
	return thread;
}

struct ks_machine *ks_machines_add(struct ks_machines *machines, int32_t pid)
{
	struct ks_machine *machine = KS_NEW(struct ks_machine);

	machine->pid = pid;
	machine->predecessor = ks_map_get(&machines->by_pid, (uint32_t)pid);
	machine->ordinal = machine->predecessor ? machine->predecessor->ordinal + 1 : 0;
	machine->kernel.dso = ks_machine_dso(machines, machine, KS_DSO_KERNEL,
					     ks_kernel_dso_name(machines, pid), NULL);
	KS_VEC_PUSH(&machines->all, machine);
	machines->discoveries++;
	ks_map_put(&machines->by_pid, (uint32_t)pid, machine);
	if (pid != KS_HOST_PID && machines->options.guestmount) {
		KS_AUTO_FREE char *folder = ks_format("%s/%d", machines->options.guestmount, pid);

		machine->mount_index = ks_folder_index_new(folder);
	}
	if (pid > 0) {
		machine->leader = ks_machine_thread(machines, machines->host, pid, pid);
		machine->leader->process->vm = machine;
	}
	return machine;
}

struct ks_machine *ks_machines_get(struct ks_machines *machines, int32_t pid)
{
	struct ks_machine *machine = ks_map_get(&machines->by_pid, (uint32_t)pid);

	if (machine && pid > 0) {
		const struct ks_process *vmm =
			ks_map_get(&machines->host->processes, (uint32_t)pid);

		/* Another process has reused the pid since. */
		if (!vmm || vmm->vm != machine)
			machine = NULL;
	}
	return machine ?: ks_machines_add(machines, pid);
}

bool ks_kernel_symbols_given(const struct ks_machines *machines, const struct ks_machine *machine)
{
	const struct ks_symbol_options *options = &machines->options;

	if (machine == machines->host)
		return options->kallsyms || options->vmlinux;
	return options->guestmount || options->guestkallsyms || options->guestvmlinux;
}

const struct ks_given_files *ks_machines_given_files(struct ks_machines *machines, bool of_host)
{
	const struct ks_symbol_options *options = &machines->options;
	struct ks_given_files *given = of_host ? &machines->host_files : &machines->guest_files;
	const char *const paths[] = {
		of_host ? options->kallsyms : options->guestkallsyms,
		of_host ? options->vmlinux : options->guestvmlinux,
		of_host ? NULL : options->guestmodules,
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(paths); i++)
		if (paths[i] && !given->files[i].path)
			ks_kernel_file_read(&given->files[i], paths[i]);
	return given;
}

static bool has_upper_half_kernel(const char *arch)
{
	static const char *const names[] = { "x86_64", "aarch64", "arm64", "riscv64",
					     "loongarch64" };

	for (size_t i = 0; arch && i < KS_ARRAY_LEN(names); i++)
		if (ks_starts_with(arch, names[i]))
			return true;
	return false;
}

struct ks_machines *ks_machines_new(const struct ks_header *header,
				    const struct ks_symbol_options *options, struct ks_notes *notes)
{
	struct ks_machines *machines = KS_NEW(struct ks_machines);

	machines->header = header;
	machines->options = *options;
	machines->notes = notes;
	machines->symfs_index =
		options->guest_symfs ? ks_folder_index_new(options->guest_symfs) : NULL;
	machines->scan_deadline_ns = UINT64_MAX;
	pthread_mutex_init(&machines->verify_lock, NULL);
	machines->kernel_is_upper_half = has_upper_half_kernel(header->arch);
	machines->host = ks_machines_add(machines, KS_HOST_PID);
	return machines;
}

static void free_dso(struct ks_dso *dso)
{
	drop_symbols(dso);
	free(dso);
}

static void free_process(struct ks_process *process)
{
	ks_maps_fini(&process->maps);
	free(process);
}

static void free_machine(struct ks_machine *machine)
{
	ks_kernel_drop_symbols(&machine->kernel);
	ks_map_fini(&machine->threads);
	ks_map_fini(&machine->processes);
	ks_map_fini(&machine->spaces);
	ks_map_fini(&machine->files);
	ks_folder_index_free(machine->mount_index);
	ks_map_fini(&machine->dsos);
	ks_device_map_fini(&machine->devices);
	free(machine->device_obstacle);
	free(machine);
}

#define KEEP_ONLY(list, kept, free_item)                                                           \
	do {                                                                                       \
		size_t left = 0;                                                                   \
		KS_VEC_FOR_EACH(item, list) {                                                      \
			if (ks_map_get(kept, (uintptr_t)*item))                                    \
				(list)->items[left++] = *item;                                     \
			else                                                                       \
				free_item(*item);                                                  \
		}                                                                                  \
		(list)->len = left;                                                                \
	} while (0)

void ks_machines_keep_only(struct ks_machines *machines, const struct ks_map *kept)
{
	KEEP_ONLY(&machines->all, kept, free_machine);
	KEEP_ONLY(&machines->dsos, kept, free_dso);
	KEEP_ONLY(&machines->processes, kept, free_process);
	KEEP_ONLY(&machines->threads, kept, free);
	ks_map_fini(&machines->readable_names);
	ks_string_pool_keep_only(&machines->strings, kept);
}

void ks_machines_free(struct ks_machines *machines)
{
	if (!machines)
		return;
	ks_machines_keep_only(machines, &(struct ks_map){ 0 });
	ks_programs_free(machines->programs);
	ks_jit_free(machines->jit);
	free(machines->all.items);
	free(machines->dsos.items);
	free(machines->processes.items);
	free(machines->threads.items);
	ks_map_fini(&machines->by_pid);
	ks_folder_index_free(machines->symfs_index);
	pthread_mutex_destroy(&machines->verify_lock);
	for (size_t i = 0; i < KS_ARRAY_LEN(machines->host_files.files); i++) {
		ks_kernel_file_fini(&machines->host_files.files[i]);
		ks_kernel_file_fini(&machines->guest_files.files[i]);
	}
	free(machines);
}
