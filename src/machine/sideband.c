#include "machine/sideband.h"

#include "base/text.h"
#include "perfdata/chunk.h"

static bool is_kernel_mode(unsigned int cpumode)
{
	return cpumode == PERF_RECORD_MISC_KERNEL || cpumode == PERF_RECORD_MISC_GUEST_KERNEL;
}

static bool is_guest_mode(unsigned int cpumode)
{
	return cpumode == PERF_RECORD_MISC_GUEST_KERNEL || cpumode == PERF_RECORD_MISC_GUEST_USER;
}

static bool names_kernel(const char *path)
{
	return ks_starts_with(path, "[kernel.kallsyms") ||
	       ks_starts_with(path, "[guest.kernel.kallsyms");
}

static enum ks_dso_kind user_dso_kind(const char *path)
{
	static const char *const anonymous[] = { "//anon", "/dev/zero", "/anon_hugepage", "/SYSV",
						 "[heap]", "[stack",	"[anon" };

	for (size_t i = 0; i < KS_ARRAY_LEN(anonymous); i++)
		if (ks_starts_with(path, anonymous[i]))
			return KS_DSO_ANONYMOUS;
	return KS_DSO_FILE;
}

static uint64_t end_of(const struct ks_mmap *mmap)
{
	return mmap->len > UINT64_MAX - mmap->start ? UINT64_MAX : mmap->start + mmap->len;
}

static void apply_kernel_mmap(struct ks_machines *machines, struct ks_machine *machine,
			      const struct ks_mmap *mmap)
{
	struct ks_kernel *kernel = &machine->kernel;

	if (names_kernel(mmap->path)) {
		const char *bracket = strchr(mmap->path, ']');

		kernel->described = true;
		kernel->anchor = ks_intern_string(&machines->strings, bracket ? bracket + 1 : "");
		kernel->anchor_address = mmap->pgoff;
		kernel->start = mmap->start;
		kernel->end = end_of(mmap);
		if (mmap->build_id.len)
			kernel->dso->build_id = mmap->build_id;
	} else if (*mmap->path == '[' || *mmap->path == '/') {
		struct ks_dso *dso = ks_machine_dso(machines, machine, KS_DSO_MODULE, mmap->path,
						    &mmap->build_id);

		ks_maps_insert(&kernel->modules,
			       (struct ks_mapping){ mmap->start, end_of(mmap), mmap->start, dso });
	}
}

static void apply_mmap(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_mmap *mmap = &ev->mmap;
	unsigned int cpumode = ks_event_cpumode(ev);
	struct ks_machine *machine = machines->host;

	if (is_guest_mode(cpumode))
		machine = ks_machines_get(machines, KS_MAX(mmap->pid, KS_DEFAULT_GUEST_PID));
	if (is_kernel_mode(cpumode)) {
		apply_kernel_mmap(machines, machine, mmap);
		return;
	}

	enum ks_dso_kind kind = user_dso_kind(mmap->path);
	struct ks_mapping mapping = {
		.start = mmap->start,
		.end = end_of(mmap),
		.offset = kind == KS_DSO_FILE ? mmap->pgoff : mmap->start,
		.dso = ks_machine_dso(machines, machine, kind, mmap->path, &mmap->build_id),
	};

	ks_maps_insert(&ks_machine_thread(machines, machine, mmap->pid, mmap->tid)->process->maps,
		       mapping);
}

/* The names that QEMU, Firecracker, Cloud Hypervisor, crosvm and kvmtool give vCPU threads. */
static int32_t vcpu_of_comm(const char *comm)
{
	static const char *const forms[][2] = {
		{ "CPU ", "/KVM" },    { "fc_vcpu ", "" },  { "vcpu", "" },
		{ "crosvm_vcpu", "" }, { "kvm-vcpu-", "" },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(forms); i++) {
		if (!ks_starts_with(comm, forms[i][0]))
			continue;

		const char *number = comm + strlen(forms[i][0]);
		size_t digits = strspn(number, "0123456789");

		if (digits && digits < 6 && !strcmp(number + digits, forms[i][1]))
			return (int32_t)strtol(number, NULL, 10);
	}
	return -1;
}

static void apply_comm(struct ks_machines *machines, const struct ks_event *ev)
{
	struct ks_thread *thread =
		ks_machine_thread(machines, machines->host, ev->task.pid, ev->task.tid);

	thread->comm = ks_intern_string(&machines->strings, ev->task.comm);
	if (!thread->vcpu_is_certain)
		thread->vcpu = vcpu_of_comm(thread->comm);
	/* The record that a tool makes up for a task's present name has no time. */
	if (ev->misc & PERF_RECORD_MISC_COMM_EXEC && ev->time_ns)
		thread->process->maps.len = 0;
}

static void apply_fork(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_task *task = &ev->task;
	struct ks_machine *host = machines->host;

	/* A tool makes these up for tasks that were there already; their maps follow. */
	if (ev->misc & PERF_RECORD_MISC_FORK_EXEC ||
	    (!ev->time_ns && ev->attr && ev->attr->trailer.time))
		return;

	const struct ks_thread *parent =
		ks_machine_thread(machines, host, task->parent_pid, task->parent_tid);

	if (task->pid != task->parent_pid)
		ks_maps_copy(&ks_machine_add_process(machines, host, task->pid)->maps,
			     &parent->process->maps);
	ks_machine_new_thread(machines, host, task->pid, task->tid)->comm = parent->comm;
}

static void apply_file_id(struct ks_machines *machines, const struct ks_file_id *file)
{
	struct ks_machine *machine = machines->host;

	if (is_guest_mode(file->cpumode))
		machine =
			ks_machines_get(machines, KS_MAX(file->machine_pid, KS_DEFAULT_GUEST_PID));

	if (!is_kernel_mode(file->cpumode))
		ks_machine_dso(machines, machine, user_dso_kind(file->path), file->path,
			       &file->build_id);
	else if (names_kernel(file->path) || strstr(ks_base_name(file->path), "vmlinux"))
		machine->kernel.dso->build_id = file->build_id;
	else
		ks_machine_dso(machines, machine, KS_DSO_MODULE, file->path, &file->build_id);
}

void ks_machines_apply_header(struct ks_machines *machines)
{
	KS_VEC_FOR_EACH(file, &machines->header->file_ids)
		apply_file_id(machines, file);
}

static void apply_vm(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_vm_chunk vm = ks_vm_chunk_get(body);

	if (body->failed || vm.pid <= 0)
		return;

	struct ks_machine *machine = ks_machines_get(machines, vm.pid);

	if (machine->start_time_ns &&
	    (machine->start_time_ns != vm.start_time_ns || machine->boot != vm.boot))
		machine = ks_machines_add(machines, vm.pid);
	machine->start_time_ns = vm.start_time_ns;
	machine->boot = vm.boot;
	machine->name = *vm.name ? ks_intern_string(&machines->strings, vm.name) : NULL;
	machine->vmm = *vm.vmm ? ks_intern_string(&machines->strings, vm.vmm) : NULL;
}

static void apply_vcpu(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_vcpu_chunk vcpu = ks_vcpu_chunk_get(body);

	if (body->failed)
		return;

	struct ks_thread *thread = ks_machine_thread(machines, machines->host, vcpu.pid, vcpu.tid);

	thread->vcpu = vcpu.vcpu;
	thread->vcpu_is_certain = true;
}

/* Symbols are written a little after the samples that need them: a VM may be gone by then. */
static struct ks_machine *owner_of_symbols(struct ks_machines *machines,
					   const struct ks_symbols_chunk *head)
{
	struct ks_machine *latest = ks_map_get(&machines->by_pid, (uint32_t)head->machine_pid);

	for (struct ks_machine *machine = latest; machine; machine = machine->predecessor)
		if (machine->start_time_ns == head->start_time_ns && machine->boot == head->boot)
			return machine;
	return latest ?: ks_machines_get(machines, KS_MAX(head->machine_pid, KS_HOST_PID));
}

static void apply_symbols(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_symbols_chunk head = ks_symbols_chunk_get(body);

	if (body->failed)
		return;

	struct ks_machine *machine = owner_of_symbols(machines, &head);
	struct ks_dso *dso = head.kernel
				     ? machine->kernel.dso
				     : ks_machine_dso(machines, machine, user_dso_kind(head.path),
						      head.path, &head.build_id);

	if (!dso->build_id.len)
		dso->build_id = head.build_id;
	for (uint32_t i = 0; i < head.count; i++) {
		struct ks_chunk_symbol found = ks_chunk_symbol_get(body);

		if (body->failed)
			return;
		ks_symtab_add(&dso->recorded,
			      (struct ks_symbol){
				      .start = found.start,
				      .size = (uint32_t)KS_MIN(found.size, UINT32_MAX),
				      .name = ks_intern_string(&machines->strings, found.name),
				      .type = 'T',
			      });
		dso->recorded_unsettled = true;
	}
}

static void apply_chunk(struct ks_machines *machines, const struct ks_event *ev)
{
	static void (*const handlers[])(struct ks_machines *, struct ks_cursor *) = {
		[KS_CHUNK_VM] = apply_vm,
		[KS_CHUNK_VCPU] = apply_vcpu,
		[KS_CHUNK_SYMBOLS] = apply_symbols,
	};
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);

	if (ev->chunk.kind < KS_ARRAY_LEN(handlers) && handlers[ev->chunk.kind])
		handlers[ev->chunk.kind](machines, &body);
	if (body.failed)
		ks_warn(machines->notes,
			"a kvmscope record is malformed; some names may be missing");
}

void ks_machines_apply(struct ks_machines *machines, const struct ks_event *ev)
{
	switch (ev->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		apply_mmap(machines, ev);
		break;
	case PERF_RECORD_COMM:
		apply_comm(machines, ev);
		break;
	case PERF_RECORD_FORK:
		apply_fork(machines, ev);
		break;
	case KS_RECORD_BUILD_ID:
		apply_file_id(machines, &ev->file_id);
		break;
	case KS_RECORD_EVENT_UPDATE:
		apply_chunk(machines, ev);
		break;
	default:
		break;
	}
}
