#include "machine/origin.h"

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

/* perf describes one "default" guest where it was given --guestkallsyms in place of a mount. */
static KS_NOINLINE void inherit_default_kernel(struct ks_machines *machines, struct ks_machine *vm)
{
	const struct ks_machine *model = ks_map_get(&machines->by_pid, KS_DEFAULT_GUEST_PID);
	struct ks_kernel *kernel = &vm->kernel;

	if (!model || !model->kernel.described)
		return;
	kernel->described = kernel->inherited = true;
	kernel->anchor = model->kernel.anchor;
	kernel->anchor_address = model->kernel.anchor_address;
	kernel->end = model->kernel.end;
	kernel->dso->name = model->kernel.dso->name;
	KS_VEC_FOR_EACH(module, &model->kernel.modules) {
		struct ks_mapping own = *module;

		own.dso = ks_machine_dso(machines, vm, KS_DSO_MODULE, module->dso->path, NULL);
		own.dso->code = own;
		ks_maps_insert(&kernel->modules, own);
	}
}

/*
 * AMD hosts up to at least Linux 6.1 flag a sample with the privilege level of an earlier exit.
 * In a 64-bit Linux guest the address tells. Any other guest may run its kernel at low addresses.
 */
static enum ks_mode guest_mode(const struct ks_machines *machines, struct ks_machine *vm,
			       enum ks_mode flagged, uint64_t ip)
{
	if (!machines->kernel_is_upper_half)
		return flagged;
	if ((int64_t)ip < 0) {
		vm->ran_high_addresses = true;
		return KS_MODE_GUEST_KERNEL;
	}
	if (vm->ran_high_addresses || (int64_t)vm->kernel.anchor_address < 0 || ip > UINT32_MAX)
		return KS_MODE_GUEST_USER;

	/*
	 * A 32-bit Linux gives its kernel whole gigabytes, and on Arm the 16 MiB
	 * below to modules.
	 */
	uint64_t split = vm->kernel.anchor_address >> 30 << 30;

	if (split)
		return ip >= split - (16 << 20) ? KS_MODE_GUEST_KERNEL : KS_MODE_GUEST_USER;

	/* Symbols were given, so it is Linux; and no 32-bit Linux has its kernel this low. */
	const struct ks_symbol_options *given = &machines->options;
	bool is_linux = given->guestmount || given->guestkallsyms || given->guestvmlinux;

	return is_linux && !vm->kernel.anchor_address && ip < 1u << 30 ? KS_MODE_GUEST_USER
								       : flagged;
}

static inline struct ks_frame locate(const struct ks_machines *machines,
				     const struct ks_origin *origin, enum ks_mode mode, uint64_t ip)
{
	struct ks_frame frame = { .place.address = ip, .ip = ip, .mode = mode };
	const struct ks_maps *maps = NULL;

	if (mode == KS_MODE_HOST_USER ||
	    (KS_UNLIKELY(machines->options.guest_code) && ks_mode_is_guest(mode))) {
		maps = &origin->thread->process->maps;
	} else if (mode == KS_MODE_HOST_KERNEL || mode == KS_MODE_GUEST_KERNEL) {
		const struct ks_machine *machine =
			mode == KS_MODE_HOST_KERNEL ? machines->host : origin->machine;

		frame.place.dso = machine->kernel.dso;
		maps = &machine->kernel.modules;
	} else if (mode == KS_MODE_GUEST_USER) {
		maps = origin->user_maps;
	}

	const struct ks_mapping *mapping = maps ? ks_maps_find(maps, ip) : NULL;

	if (mapping)
		frame.place =
			(struct ks_place){ mapping->dso, ip - mapping->start + mapping->offset };
	return frame;
}

struct ks_frame ks_origin_locate(struct ks_machines *machines, const struct ks_origin *origin,
				 enum ks_mode mode, uint64_t ip)
{
	return locate(machines, origin, mode, ip);
}

static void set_guest_task(struct ks_origin *origin, const struct ks_thread *task)
{
	origin->guest_pid = task->process->pid;
	origin->guest_comm = task->comm;
	origin->user_maps = &task->process->maps;
}

/* What a guest recorded as its own kernel and user space is a guest's to the host. */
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

/* In perf's recording of exits, nothing else need show which processes and threads run a guest. */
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
	/* The kernel numbers its modes as we do. */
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
	origin->guest_pid = -1;
	origin->guest_comm = NULL;
	origin->user_maps = &thread->process->maps;
	if (ks_mode_is_guest(mode)) {
		struct ks_machine *vm =
			thread->process->vm
				?: ks_machines_get(machines,
						   KS_MAX(sample->pid, KS_DEFAULT_GUEST_PID));

		if (KS_UNLIKELY(!vm->kernel.described))
			inherit_default_kernel(machines, vm);
		origin->machine = vm;
		origin->user_maps = NULL;
		if (KS_UNLIKELY(thread->guest_task))
			set_guest_task(origin, thread->guest_task);
		if (KS_LIKELY(!machines->options.guest_code))
			mode = guest_mode(machines, vm, mode, sample->sample.ip);
	}
	origin->frame = locate(machines, origin, mode, sample->sample.ip);
	if (KS_UNLIKELY(origin->guest_comm) && thread->guest_task->nested)
		origin->frame.place =
			(struct ks_place){ thread->guest_task->nested, sample->sample.ip };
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

size_t ks_origin_stack(struct ks_machines *machines, const struct ks_origin *origin,
		       const struct ks_event *sample, struct ks_frame *frames, size_t room)
{
	struct ks_span chain = sample->sample.callchain;
	enum ks_mode mode = origin->frame.mode;
	/* A guest's frames bear the host's marks, since perf drops a chain with any others. */
	bool in_guest =
		sample->attr->from_guest || (origin->thread->seen_task && ks_mode_is_guest(mode));
	bool at_leaf = true;
	size_t count = 0;

	frames[count++] = origin->frame;
	for (size_t at = 0; at < chain.len && count < room; at += 8) {
		uint64_t ip = ks_load_u64(chain.data + at, sample->swap);

		if (ip >= (uint64_t)PERF_CONTEXT_MAX) {
			/* What follows this mark is a cookie, and no address. */
			if (ip == KS_CONTEXT_USER_DEFERRED)
				break;
			mode = mode_of_context(ip, mode);
			if (in_guest)
				mode = seen_from_host(mode);
			continue;
		}
		/* The kernel's chain starts with the sample's own address. */
		if (!at_leaf || ip != origin->frame.ip)
			frames[count++] = locate(machines, origin, mode, ip);
		at_leaf = false;
	}
	return count;
}
