#include "machine/events/sideband.h"

#include <sys/mman.h>

#include "base/text.h"
#include "machine/events/chunks.h"
#include "machine/events/jit_events.h"
#include "machine/model/jit.h"
#include "machine/model/modules.h"
#include "machine/model/vcpu_names.h"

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

static uint64_t end_of(const struct ks_mmap *mmap)
{
	return mmap->len > UINT64_MAX - mmap->start ? UINT64_MAX : mmap->start + mmap->len;
}

/* Returns the machine whose pids and addresses the event refers to. */
static struct ks_machine *machine_of(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_guest_id *guest = ks_event_guest_id(machines->header, ev);

	if (guest)
		return ks_machines_vcpu_thread(machines, guest)->process->vm;
	/* perf and kvmscope record a guest's kernel and modules under the pid of its VMM. */
	if ((ev->type == PERF_RECORD_MMAP || ev->type == PERF_RECORD_MMAP2) &&
	    is_guest_mode(ks_event_cpumode(ev)))
		return ks_machines_guest(machines, ev->mmap.pid);
	return machines->host;
}

static void apply_kernel_mmap(struct ks_machines *machines, struct ks_machine *machine,
			      const struct ks_event *ev)
{
	const struct ks_mmap *mmap = &ev->mmap;
	struct ks_kernel *kernel = &machine->kernel;

	if (names_kernel(mmap->path)) {
		const char *bracket = strchr(mmap->path, ']');

		/* A killed perf never writes the header that names the architecture. */
		if (!machines->header->arch && (int64_t)mmap->pgoff < 0)
			machines->kernel_is_upper_half = true;
		/* If the kernel has moved, the modules listed so far are from another boot. */
		if (kernel->described && kernel->anchor_address != mmap->pgoff && ev->time_ns)
			ks_kernel_forget_listed_modules(kernel);
		ks_kernel_evidence_mark_decisive(&kernel->evidence);
		/*
		 * Our recorder's timed records come from guest RAM, and a guest's own perf saw its
		 * own kernel. Other descriptions may be copied from a user's file.
		 */
		kernel->description_is_true = (machines->header->format_version && ev->time_ns) ||
					      machine->release ||
					      ks_event_guest_id(machines->header, ev);
		kernel->described = true;
		kernel->inherited = false;
		kernel->anchor = ks_pool_string(&machines->strings, bracket ? bracket + 1 : "");
		kernel->anchor_address = mmap->pgoff;
		kernel->end = end_of(mmap);
		if (mmap->build_id.len)
			kernel->dso->build_id = mmap->build_id;
	} else if (*mmap->path == '[' || *mmap->path == '/') {
		ks_machine_load_module(machines, machine,
				       (struct ks_module_load){ mmap->path, &mmap->build_id,
								mmap->start, end_of(mmap),
								ev->time_ns });
	}
}

static void apply_user_mmap(struct ks_machines *machines, struct ks_machine *machine,
			    const struct ks_event *ev)
{
	const struct ks_mmap *mmap = &ev->mmap;
	enum ks_dso_kind kind = ks_user_dso_kind(mmap->path);
	/* Some tools leave the protection out of the records that they synthesize. */
	bool is_code =
		mmap->prot ? mmap->prot & PROT_EXEC : !(ev->misc & PERF_RECORD_MISC_MMAP_DATA);
	KS_AUTO_FREE char *jit_map = kind == KS_DSO_ANONYMOUS && is_code
					     ? ks_format(KS_JIT_MAP_PREFIX "%d.map", mmap->pid)
					     : NULL;
	struct ks_mapping mapping = {
		.start = mmap->start,
		.end = end_of(mmap),
		.offset = kind == KS_DSO_FILE ? mmap->pgoff : mmap->start,
		.dso = ks_machine_dso(machines, machine, kind, jit_map ?: mmap->path,
				      &mmap->build_id),
	};

	if (is_code) {
		mapping.dso->code = mapping;
		mapping.dso->mapper_pid = mmap->pid;
		mapping.dso->inode = mmap->inode;
		machines->last_mapping_ns = KS_MAX(machines->last_mapping_ns, ev->time_ns);
	}

	struct ks_process *process =
		ks_machine_thread(machines, machine, mmap->pid, mmap->tid)->process;

	if (machine != machines->host || !ks_jit_take_mmap(machines, process, ev, &mapping))
		ks_maps_insert(&process->maps, mapping);
}

static void apply_ksymbol(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_ksymbol *function = &ev->ksymbol;
	struct ks_machine *machine = machine_of(machines, ev);
	struct ks_mapping mapping = { .start = function->address,
				      .end = function->address + function->len };

	if (!(function->flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER)) {
		struct ks_dso *dso =
			ks_machine_dso(machines, machine, KS_DSO_GENERATED, function->name, NULL);
		struct ks_symtab *table = &dso->loaded;

		/* Trampolines share a name, and differ in size. */
		if (!table->symbols.len)
			ks_symtab_add(table, (struct ks_symbol){ .name = dso->path, .type = 'T' });
		table->symbols.items[0].size = KS_MAX(table->symbols.items[0].size, function->len);
		dso->load_tried = true;
		mapping.dso = dso;
	}
	ks_maps_insert(&machine->kernel.modules, mapping);
}

static void apply_comm(struct ks_machines *machines, const struct ks_event *ev)
{
	struct ks_machine *machine = machine_of(machines, ev);
	struct ks_thread *thread = ks_machine_thread(machines, machine, ev->task.pid, ev->task.tid);
	/* A synthesized COMM record has no time, and is not a real exec. */
	bool is_exec = ev->misc & PERF_RECORD_MISC_COMM_EXEC && ev->time_ns;

	/* A thread that calls exec takes over the leader's tid, after the leader has exited. */
	if (is_exec && thread->exited)
		thread = ks_machine_new_thread(machines, machine, ev->task.pid, ev->task.tid);
	thread->comm = ks_pool_string(&machines->strings, ev->task.comm);
	if (!thread->vcpu_is_certain)
		thread->vcpu = ks_vcpu_index_of_thread_name(thread->comm);
	/* perf does not list VMs, so a vCPU's name marks its VMM before any guest sample does. */
	if (thread->vcpu >= 0 && machine == machines->host && ev->task.pid > 0 &&
	    !machines->header->format_version)
		ks_machines_get(machines, ev->task.pid);
	if (is_exec)
		ks_process_unmap_all(machines, thread->process);
}

static void apply_fork(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_task *task = &ev->task;
	struct ks_machine *machine = machine_of(machines, ev);

	/* Forks are synthesized for tasks that already existed, and their mappings follow. */
	if (ev->misc & PERF_RECORD_MISC_FORK_EXEC ||
	    (!ev->time_ns && ev->attr && ev->attr->trailer.time))
		return;

	const struct ks_thread *parent =
		ks_machine_thread(machines, machine, task->parent_pid, task->parent_tid);

	if (task->pid != task->parent_pid) {
		struct ks_process *child = ks_machine_add_process(machines, machine, task->pid);

		ks_process_inherit(machines, child, parent->process);
		if (parent->process->jit)
			ks_jit_inherit(machines, child, parent->process, ev->time_ns);
	}
	ks_machine_new_thread(machines, machine, task->pid, task->tid)->comm = parent->comm;
}

static void apply_exit(struct ks_machines *machines, const struct ks_event *ev)
{
	struct ks_thread *thread =
		ks_map_get(&machine_of(machines, ev)->threads, (uint32_t)ev->task.tid);

	if (thread && thread->process->pid == ev->task.pid)
		ks_machines_end_thread(machines, thread);
}

/* A guest's own switches tell which of its tasks the host's samples of a vCPU belong to. */
static void apply_switch(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_guest_id *guest = ks_event_guest_id(machines->header, ev);

	if (!guest)
		return;

	struct ks_thread *vcpu = ks_machines_vcpu_thread(machines, guest);
	int32_t pid = ev->pid, tid = ev->tid;

	/* A task read from guest RAM is preferred, since it does not depend on aligned clocks. */
	if (vcpu->guest_task && vcpu->guest_task == vcpu->task_from_ram)
		return;
	if (ev->misc & PERF_RECORD_MISC_SWITCH_OUT) {
		/* Only the CPU-wide form has a body, which names the next task. */
		struct ks_cursor next = ks_event_cursor(ev, ev->body);

		pid = ks_cursor_s32(&next);
		tid = ks_cursor_s32(&next);
		if (next.failed)
			pid = -1;
	}
	vcpu->guest_task =
		pid < 0 ? NULL : ks_machine_thread(machines, vcpu->process->vm, pid, tid);
}

static void apply_file_id(struct ks_machines *machines, const struct ks_file_id *file)
{
	struct ks_machine *machine = is_guest_mode(file->cpumode)
					     ? ks_machines_guest(machines, file->machine_pid)
					     : machines->host;

	if (!is_kernel_mode(file->cpumode))
		ks_machine_dso(machines, machine, ks_user_dso_kind(file->path), file->path,
			       &file->build_id);
	else if (names_kernel(file->path) || strstr(basename(file->path), "vmlinux"))
		machine->kernel.dso->build_id = file->build_id;
	else
		ks_machine_dso(machines, machine, KS_DSO_MODULE, file->path, &file->build_id);
}

void ks_machines_apply_header(struct ks_machines *machines)
{
	KS_VEC_FOR_EACH(file, &machines->header->file_ids)
		apply_file_id(machines, file);
}

void ks_machines_apply(struct ks_machines *machines, const struct ks_event *ev)
{
	switch (ev->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		if (is_kernel_mode(ks_event_cpumode(ev)))
			apply_kernel_mmap(machines, machine_of(machines, ev), ev);
		else
			apply_user_mmap(machines, machine_of(machines, ev), ev);
		break;
	case PERF_RECORD_COMM:
		apply_comm(machines, ev);
		break;
	case PERF_RECORD_FORK:
		apply_fork(machines, ev);
		break;
	case PERF_RECORD_EXIT:
		apply_exit(machines, ev);
		break;
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		apply_switch(machines, ev);
		break;
	case PERF_RECORD_KSYMBOL:
		apply_ksymbol(machines, ev);
		break;
	case KS_RECORD_TIME_CONV:
		ks_jit_take_time_conv(machines, ev);
		break;
	case KS_RECORD_BUILD_ID:
		apply_file_id(machines, &ev->file_id);
		break;
	case KS_RECORD_EVENT_UPDATE:
		ks_machines_apply_chunk(machines, ev);
		break;
	default:
		break;
	}
}
