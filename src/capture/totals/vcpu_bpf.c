#include "capture/totals/vcpu_bpf.h"

#include <bpf/bpf.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/annotate/vcpu_scheduling.h"
#include "capture/bpf/bpf_loader.h"
#include "capture/bpf/preempt_count.h"
#include "capture/host/cpu_quotas.h"
#include "capture/host/process.h"
#include "capture/host/topology.h"
#include "capture/totals/exit_hooks.h"
#include "capture/totals/thread_totals.h"
#include "kvm/exits/details.h"
#include "vcpu.skel.h"

/* On every architecture, the two reason fields of a halt's kvm_exit are below these. */
#define FIRST_REASONS 0x100
#define SECOND_REASONS 0x40

struct thread {
	struct ks_vcpu_baseline baseline;
	uint64_t serial;
	char *vm;	      /* a copy of the name, since the thread may outlive the VM's entry */
	uint64_t vm_start_ns; /* tells its VM from a later one of the same pid */
};

struct ks_vcpu_bpf {
	struct vcpu_bpf *skeleton;
	int exit_fd;
	const struct ks_kvm_arch *arch;
	struct ks_vms *vms;
	struct ks_map threads; /* by tid */
	struct ks_thread_totals others;
	KS_VEC(uint64_t) idle_ns; /* by CPU, as reported so far */
	struct ks_cpu_quotas quotas;
	struct ks_map quota_of_thread; /* by tid; only for those that were throttled last time */
	struct ks_budget *out;	       /* set during ks_vcpu_bpf_read() */
	uint64_t serials, read_ns, dropped_events;
};

static void free_thread(struct thread *thread)
{
	free(thread->vm);
	free(thread);
}

void ks_vcpu_bpf_free(struct ks_vcpu_bpf *bpf)
{
	if (!bpf)
		return;
	ks_auto_close(&bpf->exit_fd);
	vcpu_bpf__destroy(bpf->skeleton);
	KS_MAP_FOR_EACH(slot, &bpf->threads)
		free_thread(slot->value);
	ks_map_fini(&bpf->threads);
	ks_thread_totals_fini(&bpf->others);
	ks_map_fini(&bpf->quota_of_thread);
	ks_cpu_quotas_fini(&bpf->quotas);
	free(bpf->idle_ns.items);
	free(bpf);
}

/* ---- Starting ---- */

static struct ks_bpf_number number_at(struct ks_field field)
{
	return (struct ks_bpf_number){ field.offset, field.size == sizeof(uint32_t) };
}

static void list_halts(struct ks_bpf_vcpu_setup *setup, const struct ks_kvm_arch *arch)
{
	const struct ks_kvm_rule *rule = ks_kvm_exit_rule(arch);

	for (uint32_t at = 0; at < FIRST_REASONS * SECOND_REASONS; at++) {
		uint64_t fields[KS_RULE_FIELDS] = { at / SECOND_REASONS, at % SECOND_REASONS }, key;

		if (setup->halt_count < KS_BPF_MAX_HALTS && rule->decode &&
		    rule->decode(fields, &key) & KS_INTERVAL_KEY &&
		    ks_kvm_is_halt(arch->kinds, key)) {
			setup->halts[setup->halt_count][0] = (uint32_t)fields[0];
			setup->halts[setup->halt_count++][1] = (uint32_t)fields[1];
		}
	}
}

static int set_up(struct ks_bpf_vcpu_setup *setup, const struct ks_kvm_arch *arch,
		  const struct ks_tracepoint *exit, struct ks_error *err)
{
	struct ks_rule_fields reason;

	if (ks_rule_fields_find(&reason, ks_kvm_exit_rule(arch), exit))
		return ks_fail(err, -ENOTSUP,
			       "kvmscope does not understand the exit reason of kvm:kvm_exit on "
			       "this kernel");
	for (size_t i = 0; i < KS_MIN(reason.count, KS_ARRAY_LEN(setup->reason)); i++)
		setup->reason[i] = number_at(reason.list[i]);
	if (arch->vcpu_field)
		setup->vcpu_id = number_at(ks_tracepoint_field(exit, arch->vcpu_field));
	list_halts(setup, arch);
	if (arch == &ks_kvm_x86)
		setup->preempt_count_from_rq = ks_preempt_count_from_rq();
	return 0;
}

/* Adds the innermost quota above a thread to @watched, and returns it; NULL if none is added. */
static struct ks_cpu_quota *watch_quota(struct ks_vcpu_bpf *bpf, struct ks_map *watched,
					int32_t tid)
{
	struct ks_cpu_quota *quota;

	if (ks_map_get(watched, (uint32_t)tid) || !ks_cpu_quota_get(&bpf->quotas, tid, &quota) ||
	    !quota)
		return NULL;
	ks_map_put(watched, (uint32_t)tid, quota);
	return quota;
}

/* A thread that sleeps, or never gets a CPU, has no event that would put it into the map. */
static void add_known_vcpus(struct ks_vcpu_bpf *bpf)
{
	KS_VEC_FOR_EACH(vm, &bpf->vms->list) {
		KS_VEC_FOR_EACH(known, &(*vm)->vcpus) {
			struct ks_bpf_vcpu vcpu = { .state.since_ns = bpf->read_ns,
						    .first_ns = bpf->read_ns,
						    .pid = (*vm)->pid,
						    .tid = known->tid,
						    .vcpu = -1 };
			bool halted;

			if (known->tid <= 0 || (*vm)->ended)
				continue;
			watch_quota(bpf, &bpf->quota_of_thread, known->tid);
			if (ks_vcpu_is_asleep(known->tid, &halted))
				ks_vcpu_assume_asleep(&vcpu.state, halted);
			*ks_bpf_tid_mark(&bpf->skeleton->bss->marks, vcpu.tid) = true;
			bpf_map_update_elem(bpf_map__fd(bpf->skeleton->maps.vcpus), &vcpu.tid,
					    &vcpu, BPF_NOEXIST);
		}
	}
}

/* From Linux 7 on, a raw tracepoint's program can be preempted. */
static void choose_programs(const struct vcpu_bpf *skeleton)
{
	const __auto_type all = &skeleton->progs;
	bool preempts = ks_kernel_is_at_least(7, 0);

	bpf_program__set_autoload(all->on_exit_to_vmm, !preempts);
	bpf_program__set_autoload(all->on_halt_end, !preempts);
	bpf_program__set_autoload(all->on_exit_to_vmm_unpreempted, preempts);
	bpf_program__set_autoload(all->on_halt_end_unpreempted, preempts);
}

static int load(struct ks_vcpu_bpf *bpf, struct ks_notes *notes, struct ks_error *err)
{
	KS_SCOPED(ks_tracepoints) formats = { 0 };
	struct vcpu_bpf *skeleton = bpf->skeleton = vcpu_bpf__open();
	uint32_t cpu_count = ks_possible_cpu_count();
	const struct ks_tracepoint *exit;

	if (!skeleton)
		return ks_fail(err, ks_errno(), "the BPF program cannot be opened: %m");
	KS_TRY(ks_host_tracepoint(&formats, "kvm", "kvm_exit", &exit, err));
	KS_TRY(set_up(&skeleton->rodata->setup, bpf->arch, exit, err));
	while (bpf->idle_ns.len < cpu_count)
		KS_VEC_PUSH(&bpf->idle_ns, 0);
	bpf_map__set_max_entries(skeleton->maps.cpus, cpu_count);
	bpf_program__set_autoload(skeleton->progs.on_port, bpf->arch == &ks_kvm_x86);
	bpf_program__set_autoload(skeleton->progs.on_fast_mmio, bpf->arch == &ks_kvm_x86);
	bpf_program__set_autoload(skeleton->progs.on_x86_fault, bpf->arch == &ks_kvm_x86);
	bpf_program__set_autoload(skeleton->progs.on_page_missing, bpf->arch == &ks_kvm_x86);
	bpf_program__set_autoload(skeleton->progs.on_page_ready, bpf->arch == &ks_kvm_x86);
	bpf_program__set_autoload(skeleton->progs.on_arm64_fault, bpf->arch == &ks_kvm_arm64);
	bpf_program__set_autoload(skeleton->progs.on_msi, bpf->arch == &ks_kvm_x86);
	bpf_program__set_autoload(skeleton->progs.on_irq_line,
				  bpf->arch == &ks_kvm_x86 || bpf->arch == &ks_kvm_arm64);
	choose_programs(skeleton);

	KS_TRY(ks_bpf_load(skeleton->skeleton, notes, err));
	skeleton->bss->interval_start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	KS_TRY(ks_bpf_attach(skeleton->skeleton, notes, err));
	KS_TRY(bpf->exit_fd = ks_bpf_attach_tracepoint(bpf_program__fd(skeleton->progs.on_exit),
						       exit->id, err));
	return 0;
}

int ks_vcpu_bpf_open(struct ks_vms *vms, struct ks_notes *notes, struct ks_vcpu_bpf **out,
		     struct ks_error *err)
{
	KS_AUTO(ks_vcpu_bpf) bpf = KS_NEW(struct ks_vcpu_bpf);
	struct utsname here;

	uname(&here);
	bpf->vms = vms;
	ks_cpu_quotas_init(&bpf->quotas);
	bpf->exit_fd = -1;
	KS_TRY(ks_kvm_arch_find(here.machine, &bpf->arch, err));
	KS_TRY(load(bpf, notes, err));
	/* The programs are attached one by one, so each thread has missed events until now. */
	bpf->read_ns = bpf->skeleton->bss->interval_start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	__atomic_store_n(&bpf->skeleton->bss->started, true, __ATOMIC_RELEASE);
	add_known_vcpus(bpf);
	bpf->others.threads_fd = bpf_map__fd(bpf->skeleton->maps.threads);
	bpf->others.marks = &bpf->skeleton->bss->marks;
	bpf->others.cpus_fd = bpf_map__fd(bpf->skeleton->maps.cpus);
	ks_thread_totals_update(&bpf->others, vms, bpf->read_ns);
	*out = KS_TAKE(bpf);
	return 0;
}

/* ---- Reading ---- */

static struct thread *thread_of(struct ks_vcpu_bpf *bpf, const struct ks_bpf_vcpu *vcpu)
{
	struct thread *thread = ks_map_get(&bpf->threads, (uint32_t)vcpu->tid);

	if (!thread) {
		const struct ks_vm *vm = ks_vms_look_up(bpf->vms, vcpu->pid);

		thread = KS_NEW(struct thread);
		thread->serial = ++bpf->serials;
		thread->vm = ks_strdup(vm->name);
		thread->vm_start_ns = vm->start_time_ns;
		ks_map_put(&bpf->threads, (uint32_t)vcpu->tid, thread);
	}
	return thread;
}

static struct ks_host_task host_task(const struct ks_vcpu_bpf *bpf, const struct ks_bpf_task *task)
{
	const struct thread *vcpu = ks_map_get(&bpf->threads, (uint32_t)task->tid);
	const struct ks_vm *vm = ks_vms_find(bpf->vms, task->pid);
	struct ks_host_task culprit = { .pid = task->pid, .tid = task->tid };

	if (vcpu || vm)
		culprit.process_start_ns = vcpu ? vcpu->vm_start_ns : vm->start_time_ns;
	memcpy(culprit.comm, task->comm, KS_COMM_BYTES - 1);
	return culprit;
}

static void blame(const struct ks_vcpu_bpf *bpf, struct ks_vcpu_account *victim,
		  const struct ks_bpf_task *task, int32_t cpu, uint64_t time_ns)
{
	struct ks_host_task culprit = host_task(bpf, task);

	ks_account_blame(victim, &culprit, cpu, time_ns);
}

/* The BPF program blames a wait only when it ends, which a starved vCPU's may never do. */
static void blame_long_wait(const struct ks_vcpu_bpf *bpf, const struct ks_bpf_wait *wait,
			    uint64_t from_ns, struct ks_vcpu_account *account)
{
	const struct ks_budget *budget = bpf->out;
	uint64_t to_ns = budget->end_ns;
	struct ks_bpf_cpu cpu;

	if (wait->starts_throttled || !ks_bpf_wait_is_long(from_ns, to_ns) ||
	    bpf_map_lookup_elem(bpf_map__fd(bpf->skeleton->maps.cpus), &wait->cpu, &cpu))
		return;
	if (ks_bpf_wait_is_long(from_ns, budget->start_ns))
		from_ns = budget->start_ns;
	for (uint64_t back = 1; back <= KS_MIN(cpu.count, KS_BPF_SLICES); back++) {
		const struct ks_bpf_slice *slice = &cpu.slices[(cpu.count - back) % KS_BPF_SLICES];
		uint64_t start_ns = KS_MAX(slice->start_ns, from_ns);

		if (start_ns >= to_ns)
			continue;
		blame(bpf, account, &slice->task, (int32_t)wait->cpu, to_ns - start_ns);
		to_ns = start_ns;
	}
}

/* No event tells a vCPU that its VMM keeps paused from one that has halted again, but /proc does.
 */
static void detect_pause(struct ks_bpf_vcpu *vcpu)
{
	bool halted;

	if (vcpu->state.sched == KS_SCHED_ASLEEP && ks_vcpu_was_called_out(&vcpu->state) &&
	    !vcpu->ended && ks_vcpu_is_asleep(vcpu->tid, &halted) && !halted)
		vcpu->state.halt = KS_HALT_NONE;
}

static void take_vcpu(void *context, const void *key KS_UNUSED, const void *value)
{
	struct ks_vcpu_bpf *bpf = context;
	struct ks_budget *out = bpf->out;
	struct ks_bpf_vcpu copy = *(const struct ks_bpf_vcpu *)value, *vcpu = &copy;

	/* The BPF program sets the pid last, so this entry is not complete yet. */
	if (!vcpu->pid)
		return;

	struct thread *thread = thread_of(bpf, vcpu);
	struct ks_vcpu_account *account = ks_budget_account(out, thread->serial);
	const struct ks_vm *vm = ks_vms_find(bpf->vms, vcpu->pid);

	if (vm && vm->start_time_ns != thread->vm_start_ns)
		vm = NULL;
	if (vm && strcmp(vm->name, thread->vm) != 0) {
		free(thread->vm);
		thread->vm = ks_strdup(vm->name);
	}

	const struct ks_vm_vcpu *listed = vm ? ks_vm_vcpu_of_thread(vm, vcpu->tid) : NULL;

	ks_account_name_vm(account, thread->vm);
	account->vm_pid = vcpu->pid;
	account->vm_start_ns = thread->vm_start_ns;
	account->tid = vcpu->tid;
	account->vcpu = vcpu->vcpu >= 0 || !listed ? vcpu->vcpu : listed->id;
	account->knows_throttling = true;
	/* A thread from add_known_vcpus() may have ended before its entry was made. */
	account->ended = vcpu->ended || (!vm && ks_process_of_thread(vcpu->tid) != vcpu->pid);
	detect_pause(vcpu);
	ks_vcpu_delta(&thread->baseline, vcpu, out->end_ns, account);
	if (vcpu->state.sched == KS_SCHED_WAITING)
		blame_long_wait(bpf, &vcpu->wait, vcpu->state.since_ns, account);
}

static void take_thread(void *context, const void *key KS_UNUSED, const void *value)
{
	struct ks_vcpu_bpf *bpf = context;
	struct ks_bpf_thread thread = *(const struct ks_bpf_thread *)value;

	/* A vCPU's thread is like any other until it first enters its guest. */
	thread.ended |= !!ks_map_get(&bpf->threads, (uint32_t)thread.tid);

	struct ks_vcpu_account *account =
		ks_thread_totals_take(&bpf->others, bpf->vms, &thread, bpf->out);

	if (thread.part == KS_PART_STEAL && !thread.ended)
		blame_long_wait(bpf, &thread.wait, thread.since_ns, account);
}

/* Returns the interval's account of a vCPU or another thread, or NULL. */
static struct ks_vcpu_account *account_of(const struct ks_vcpu_bpf *bpf, int32_t tid)
{
	const struct thread *vcpu = ks_map_get(&bpf->threads, (uint32_t)tid);

	return vcpu ? ks_map_get(&bpf->out->by_serial, vcpu->serial)
		    : ks_thread_totals_find(&bpf->others, bpf->out, tid);
}

static void take_steal(void *context, const void *key, const void *value)
{
	const struct ks_bpf_steal_key *pair = key;
	const struct ks_bpf_steal *steal = value;
	struct ks_vcpu_account *account = account_of(context, pair->victim_tid);

	if (account)
		blame(context, account, &steal->culprit, steal->cpu, steal->time_ns);
}

static void take_waker(void *context, const void *key, const void *value)
{
	const struct ks_bpf_waker_key *pair = key;
	const struct ks_bpf_waker *waker = value;
	struct ks_vcpu_account *account = account_of(context, pair->vcpu_tid);
	struct ks_host_task task = host_task(context, &waker->task);

	if (account)
		ks_account_add_wakes(account, &task, waker->wakes);
}

static void take_cpu(void *context, const void *key, const void *value)
{
	struct ks_vcpu_bpf *bpf = context;
	struct ks_budget *out = bpf->out;
	uint32_t number = *(const uint32_t *)key;
	const struct ks_bpf_cpu *cpu = value;
	const struct ks_bpf_slice *last = &cpu->slices[(cpu->count - 1) % KS_BPF_SLICES];
	uint64_t idle_ns = cpu->idle_ns, *reported_ns = &bpf->idle_ns.items[number];

	if (cpu->count && !last->task.tid && last->start_ns < out->end_ns)
		idle_ns += out->end_ns - last->start_ns;
	if (idle_ns <= *reported_ns)
		return;
	ks_budget_add_idle(out, number,
			   KS_MIN(idle_ns - *reported_ns, out->end_ns - out->start_ns));
	*reported_ns = idle_ns;
}

static int read_map(struct ks_vcpu_bpf *bpf, const struct bpf_map *map, bool empty_it,
		    void (*take)(void *context, const void *key, const void *value),
		    struct ks_error *err)
{
	return ks_bpf_read_map(bpf_map__fd(map), bpf_map__key_size(map), bpf_map__value_size(map),
			       empty_it, take, bpf, err);
}

/* The programs that only count devices are left out, since no time is missing without them. */
static uint64_t skipped_steps(const struct vcpu_bpf *skeleton)
{
	const __auto_type all = &skeleton->progs;
	const struct bpf_program *programs[] = {
		all->on_entry,	     all->on_exit,
		all->on_exit_to_vmm, all->on_exit_to_vmm_unpreempted,
		all->on_halt_end,    all->on_halt_end_unpreempted
	};
	uint64_t count = 0;

	for (size_t i = 0; i < KS_ARRAY_LEN(programs); i++)
		if (bpf_program__autoload(programs[i]))
			count += ks_bpf_skipped_runs(bpf_program__fd(programs[i]));
	return count;
}

/* A run queue tells for how long it was throttled, and only the cgroups tell by whose quota. */
static void blame_quotas(struct ks_vcpu_bpf *bpf)
{
	KS_SCOPED(ks_map) before = bpf->quota_of_thread;

	bpf->quota_of_thread = (struct ks_map){ 0 };
	KS_VEC_FOR_EACH(quota, &bpf->quotas.list)
		ks_cpu_quota_read(&bpf->quotas, *quota);
	KS_MAP_FOR_EACH(slot, &bpf->out->by_serial) {
		struct ks_vcpu_account *account = slot->value;
		uint64_t throttled_ns = account->counts.part_ns[KS_PART_THROTTLED];
		const struct ks_cpu_quota *quota =
			throttled_ns ? watch_quota(bpf, &bpf->quota_of_thread, account->tid) : NULL;

		if (quota)
			ks_account_blame_quota(account, quota->tightest, throttled_ns);
	}
	KS_MAP_FOR_EACH(slot, &before)
		ks_cpu_quota_put(&bpf->quotas, slot->value);
}

int ks_vcpu_bpf_read(struct ks_vcpu_bpf *bpf, struct ks_budget *out, struct ks_error *err)
{
	struct vcpu_bpf *skeleton = bpf->skeleton;
	uint64_t dropped = skeleton->bss->dropped_events + skipped_steps(skeleton);

	bpf->out = out;
	out->arch = bpf->arch;
	/* Without it, the program cannot tell an interrupt from the thread that it hits. */
	out->knows_wakes = out->knows_io = skeleton->bss->hardirq_mask;
	out->start_ns = bpf->read_ns;
	out->end_ns = bpf->read_ns = skeleton->bss->interval_start_ns =
		ks_clock_ns(CLOCK_MONOTONIC);
	out->lost_events = dropped - bpf->dropped_events;
	bpf->dropped_events = dropped;
	KS_TRY(read_map(bpf, skeleton->maps.vcpus, false, take_vcpu, err));
	KS_TRY(read_map(bpf, skeleton->maps.threads, false, take_thread, err));
	KS_TRY(read_map(bpf, skeleton->maps.wakers, true, take_waker, err));
	KS_TRY(read_map(bpf, skeleton->maps.steals, true, take_steal, err));
	KS_TRY(read_map(bpf, skeleton->maps.cpus, false, take_cpu, err));
	blame_quotas(bpf);

	KS_VEC_FOR_EACH(account, &out->accounts) {
		if (!(*account)->ended)
			continue;
		bpf_map_delete_elem(bpf_map__fd(skeleton->maps.vcpus), &(*account)->tid);
		free_thread(ks_map_remove(&bpf->threads, (uint32_t)(*account)->tid));
		bpf_map_delete_elem(bpf_map__fd(skeleton->maps.doorbells), &(*account)->vm_pid);
	}
	KS_VEC_FOR_EACH(thread, &out->threads)
		if ((*thread)->ended)
			ks_thread_totals_remove(&bpf->others, (*thread)->tid);
	ks_thread_totals_update(&bpf->others, bpf->vms, bpf->read_ns);
	return 0;
}
