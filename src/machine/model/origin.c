#include "machine/model/origin.h"

#include "kvm/exits/binding.h"
#include "machine/model/jit.h"
#include "machine/model/late_loads.h"
#include "machine/model/modules.h"

/* Linux keeps its image and modules in the top 2 GiB on x86-64. */
#define X86_LINUX_START 0xffffffff80000000

static const struct {
	const char *name;
	char letter;
} modes[] = {
	[KS_MODE_UNKNOWN] = { NULL, '?' },
	[KS_MODE_HOST_KERNEL] = { "host-kernel", 'k' },
	[KS_MODE_HOST_USER] = { "host-user", '.' },
	[KS_MODE_HYPERVISOR] = { "hypervisor", 'H' },
	[KS_MODE_GUEST_KERNEL] = { "guest-kernel", 'g' },
	[KS_MODE_GUEST_USER] = { "guest-user", 'u' },
};

const char *ks_mode_name(enum ks_mode mode)
{
	return modes[mode].name;
}

char ks_mode_letter(enum ks_mode mode)
{
	return modes[mode].letter;
}

/* Whether the user gave the guests the symbols of a kernel that is not Linux. */
static bool is_given_another_system(struct ks_machines *machines)
{
	if (KS_LIKELY(!machines->options.guestkallsyms && !machines->options.guestvmlinux))
		return false;

	const struct ks_kernel_file *files = ks_machines_given_files(machines, false)->files;
	const struct ks_kallsyms *syms = files[0].symbols ?: files[1].symbols;

	return syms && syms->as_linked && !syms->is_linux;
}

static bool is_known_as_linux(struct ks_machines *machines, struct ks_machine *vm, uint64_t ip)
{
	uint64_t anchor = vm->kernel.anchor_address;

	if (vm->release || vm->ran_linux_addresses)
		return true;
	/* No Linux has its kernel below 1 GiB. */
	if ((anchor && anchor < 1u << 30) || is_given_another_system(machines))
		return false;
	vm->ran_linux_addresses = ip >= X86_LINUX_START || (int64_t)anchor < 0;
	return vm->ran_linux_addresses || anchor || ks_kernel_symbols_given(machines, vm);
}

/*
 * Returns a guest sample's true mode. AMD hosts up to at least Linux 6.1 flag a sample with the
 * privilege level of an earlier exit, and an exit has no flag at all. For Linux the address gives
 * the mode. Other guests may run their kernel anywhere, so their flag is trusted, and their exit
 * counts as user mode if the kernel was seen in another part of the address space.
 */
static enum ks_mode guest_mode(struct ks_machines *machines, struct ks_machine *vm,
			       enum ks_mode flagged, uint64_t ip, bool is_exit)
{
	if (!machines->kernel_is_upper_half)
		return flagged;
	vm->ran_high_addresses |= (int64_t)ip < 0;
	if (KS_UNLIKELY(!vm->ran_linux_addresses) && !is_known_as_linux(machines, vm, ip) &&
	    (!is_exit || is_given_another_system(machines)))
		return flagged;
	if ((int64_t)ip < 0)
		return KS_MODE_GUEST_KERNEL;
	if (vm->ran_high_addresses || (int64_t)vm->kernel.anchor_address < 0 || ip > UINT32_MAX)
		return KS_MODE_GUEST_USER;

	/* A 32-bit Linux starts at a gigabyte boundary, with Arm's modules in the 16 MiB below. */
	uint64_t split = vm->kernel.anchor_address >> 30 << 30;

	if (split)
		return ip >= split - (16 << 20) ? KS_MODE_GUEST_KERNEL : KS_MODE_GUEST_USER;

	/* No 32-bit Linux has its kernel this low. */
	return ip < 1u << 30 && is_known_as_linux(machines, vm, ip) ? KS_MODE_GUEST_USER : flagged;
}

static bool is_beside_image(const struct ks_kernel *kernel, uint64_t ip)
{
	return kernel->described && !kernel->inherited &&
	       ip - kernel->anchor_address >= kernel->end - kernel->anchor_address;
}

struct ks_frame ks_origin_locate(struct ks_machines *machines, const struct ks_origin *origin,
				 enum ks_mode mode, uint64_t ip)
{
	struct ks_frame frame = { .place.address = ip, .ip = ip, .mode = mode };
	const struct ks_maps *maps = NULL;
	struct ks_process *compiler = NULL;

	if (mode == KS_MODE_HOST_USER ||
	    (KS_UNLIKELY(machines->options.guest_code) && ks_mode_is_guest(mode))) {
		struct ks_process *process = origin->thread->process;

		compiler = mode == KS_MODE_HOST_USER && process->jit ? process : NULL;
		maps = &process->maps;
	} else if (mode == KS_MODE_HOST_KERNEL || mode == KS_MODE_GUEST_KERNEL) {
		const struct ks_machine *machine =
			mode == KS_MODE_HOST_KERNEL ? machines->host : origin->machine;

		frame.place.dso = machine->kernel.dso;
		maps = &machine->kernel.modules;
	} else if (mode == KS_MODE_GUEST_USER) {
		maps = origin->user_maps;
	}

	const struct ks_mapping *mapping = maps ? ks_maps_find(maps, ip) : NULL;

	if (KS_UNLIKELY(compiler))
		mapping = ks_jit_find(machines, compiler, origin->time_ns, ip, mapping);
	if (mapping)
		frame.place =
			(struct ks_place){ mapping->dso, ip - mapping->start + mapping->offset };
	else if (mode == KS_MODE_GUEST_KERNEL &&
		 KS_UNLIKELY(is_beside_image(&origin->machine->kernel, ip)))
		ks_kernel_note_unplaced(&origin->machine->kernel, ip, origin->time_ns);
	if (mode == KS_MODE_GUEST_KERNEL && mapping && mapping->dso->loaded_ns &&
	    ks_loads_may_be_late(machines))
		frame.place.dso = ks_late_load_stand_in(machines, mapping->dso, origin);
	return frame;
}

struct ks_place ks_host_kernel_place(struct ks_machines *machines, uint64_t address,
				     uint64_t time_ns)
{
	const struct ks_origin host = { .machine = machines->host };
	struct ks_place now = ks_origin_locate(machines, &host, KS_MODE_HOST_KERNEL, address).place;

	if (now.dso->kind != KS_DSO_MODULE)
		return now;
	return (struct ks_place){ ks_kernel_code_at(&machines->host->kernel, address, time_ns),
				  address };
}

static void set_guest_task(struct ks_origin *origin, const struct ks_thread *task)
{
	origin->guest_pid = task->process->pid;
	origin->guest_comm = task->comm;
	origin->guest_cgroup = task->cgroup;
	origin->user_maps = &task->process->maps;
}

/*
 * A host tracepoint that interrupts a guest gets the guest's mode and address, but the task is that
 * of an earlier sample and may be stale. Its mappings are still used, since an address in them can
 * hardly be another program's, unless several programs are linked at fixed addresses.
 */
static void set_interrupted_task(struct ks_origin *origin, const struct ks_event *sample)
{
	const struct ks_thread *task = origin->thread->guest_task;

	if (sample->attr->perf.type != PERF_TYPE_TRACEPOINT)
		set_guest_task(origin, task);
	else if (sample->sample.ip > UINT32_MAX || !origin->machine->has_several_fixed_programs)
		origin->user_maps = &task->process->maps;
}

/* A guest's own perf records its modes as host modes. This converts them to guest modes. */
static enum ks_mode seen_from_host(enum ks_mode mode)
{
	return mode == KS_MODE_HOST_USER || mode == KS_MODE_GUEST_USER ? KS_MODE_GUEST_USER
								       : KS_MODE_GUEST_KERNEL;
}

/* A sample that was taken inside a guest has that guest's pid and tid. */
static KS_NOINLINE bool origin_in_guest(struct ks_machines *machines, const struct ks_event *sample,
					enum ks_mode mode, struct ks_origin *origin)
{
	const struct ks_guest_id *guest = ks_event_guest_id(machines->header, sample);

	if (!guest)
		return false;

	struct ks_thread *vcpu = ks_machines_vcpu_thread(machines, guest);

	*origin = (struct ks_origin){ .thread = vcpu, .machine = vcpu->process->vm };
	set_guest_task(origin,
		       ks_machine_thread(machines, origin->machine, sample->pid, sample->tid));
	origin->frame = ks_origin_locate(machines, origin, seen_from_host(mode), sample->sample.ip);
	return true;
}

/* In perf's recording of exits, kvm_entry may be the only sign of which threads are vCPUs. */
static KS_NOINLINE void learn_from_kvm_event(struct ks_machines *machines, struct ks_thread *thread,
					     const struct ks_event *sample)
{
	const struct ks_tracepoint *event = sample->attr->tracepoint;

	if (strcmp(event->system, "kvm") != 0 || strcmp(event->name, "kvm_entry") != 0 ||
	    sample->pid <= 0)
		return;
	struct ks_field vcpu = ks_tracepoint_field(event, "vcpu_id");

	ks_machines_get(machines, sample->pid);
	if (vcpu.size && sample->sample.raw.len) {
		thread->vcpu = (int32_t)ks_field_u64(&vcpu, sample->sample.raw);
		thread->vcpu_is_certain = true;
		machines->discoveries++;
	}
}

void ks_origin_of_sample(struct ks_machines *machines, const struct ks_event *sample,
			 struct ks_origin *origin)
{
	unsigned int cpumode = ks_event_cpumode(sample);
	/* enum ks_mode has the values of PERF_RECORD_MISC_KERNEL and its kin. */
	enum ks_mode mode = cpumode <= KS_MODE_GUEST_USER ? cpumode : KS_MODE_UNKNOWN;

	if (KS_UNLIKELY(sample->attr->from_guest) &&
	    origin_in_guest(machines, sample, mode, origin))
		return;

	struct ks_thread *thread =
		ks_machine_thread(machines, machines->host, sample->pid, sample->tid);

	if (KS_UNLIKELY(sample->attr->tracepoint) && !thread->vcpu_is_certain)
		learn_from_kvm_event(machines, thread, sample);
	origin->thread = thread;
	origin->machine = machines->host;
	origin->time_ns = sample->time_ns;
	origin->guest_pid = -1;
	origin->guest_comm = origin->guest_cgroup = NULL;
	origin->user_maps = &thread->process->maps;
	if (ks_mode_is_guest(mode)) {
		bool is_exit = sample->attr == &ks_exit_place_attr;
		struct ks_machine *vm =
			thread->process->vm ?: ks_machines_guest(machines, sample->pid);

		if (KS_UNLIKELY(!vm->kernel.described))
			ks_machine_inherit_kernel(machines, vm);
		origin->machine = vm;
		origin->user_maps = NULL;
		if (KS_UNLIKELY(thread->guest_task))
			set_interrupted_task(origin, sample);
		if (KS_LIKELY(!machines->options.guest_code))
			mode = guest_mode(machines, vm, mode, sample->sample.ip, is_exit);
		/*
		 * With kvm_nested_vmexit recorded, an exit that comes here is never a nested one.
		 */
		if (KS_UNLIKELY(ks_thread_runs_nested_guest(thread)) &&
		    !(is_exit &&
		      ks_header_find_tracepoint(machines->header, "kvm", "kvm_nested_vmexit"))) {
			origin->frame = (struct ks_frame){ { ks_machine_nested_code(machines, vm),
							     sample->sample.ip },
							   sample->sample.ip,
							   .mode = mode };
			return;
		}
	}
	origin->frame = ks_origin_locate(machines, origin, mode, sample->sample.ip);
}

static enum ks_mode mode_of_context(uint64_t context, enum ks_mode before)
{
	switch (context) {
	case PERF_CONTEXT_KERNEL:
		return KS_MODE_HOST_KERNEL;
	case PERF_CONTEXT_USER:
		return KS_MODE_HOST_USER;
	case PERF_CONTEXT_HV:
		return KS_MODE_HYPERVISOR;
	case PERF_CONTEXT_GUEST_KERNEL:
		return KS_MODE_GUEST_KERNEL;
	case PERF_CONTEXT_GUEST_USER:
		return KS_MODE_GUEST_USER;
	default:
		return before;
	}
}

/*
 * From format version 3 on, a whole stack of a guest ends with a context marker. A marker counts
 * only after a frame, since the kernel gives a guest's sample a chain of nothing but markers.
 */
static enum ks_stack_end end_of_chain(const struct ks_machines *machines,
				      const struct ks_origin *origin, const struct ks_event *sample)
{
	struct ks_span chain = sample->sample.callchain;

	if (machines->header->format_version < 3 || !ks_mode_is_guest(origin->frame.mode) ||
	    sample->attr->from_guest)
		return KS_STACK_UNTOLD;
	if (chain.len < 16)
		return KS_STACK_CUT;

	const uint8_t *last = chain.data + chain.len - 8;

	return ks_load_u64(last, sample->swap) == (uint64_t)PERF_CONTEXT_USER &&
			       ks_load_u64(last - 8, sample->swap) < (uint64_t)PERF_CONTEXT_MAX
		       ? KS_STACK_WHOLE
		       : KS_STACK_CUT;
}

size_t ks_origin_stack(struct ks_machines *machines, const struct ks_origin *origin,
		       const struct ks_event *sample, struct ks_frame *frames, size_t room,
		       enum ks_stack_end *end)
{
	struct ks_span chain = sample->sample.callchain;
	enum ks_mode mode = origin->frame.mode;
	/* Guest frames carry host context markers, since perf drops a chain with any others. */
	bool in_guest = sample->attr->from_guest ||
			(origin->thread->task_from_ram && ks_mode_is_guest(mode));
	bool at_leaf = true;
	size_t count = 0;

	if (end)
		*end = end_of_chain(machines, origin, sample);
	frames[count++] = origin->frame;
	for (size_t at = 0; at < chain.len && count < room; at += 8) {
		uint64_t ip = ks_load_u64(chain.data + at, sample->swap);

		if (ip >= (uint64_t)PERF_CONTEXT_MAX) {
			/* This marker is followed by a cookie, and not by addresses. */
			if (ip == KS_CONTEXT_USER_DEFERRED)
				break;
			mode = mode_of_context(ip, mode);
			if (in_guest)
				mode = seen_from_host(mode);
			continue;
		}
		/* The kernel's chain starts with the sample's own address. */
		if (!at_leaf || ip != origin->frame.ip)
			frames[count++] = ks_origin_locate(machines, origin, mode, ip);
		at_leaf = false;
	}
	return count;
}
