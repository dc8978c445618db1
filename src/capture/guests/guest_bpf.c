#include "capture/guests/guest_bpf.h"

#include <bpf/bpf.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "capture/bpf/bpf_loader.h"
#include "capture/bpf/guest.h"
#include "capture/bpf/kvm_btf.h"
#include "capture/guests/bpf_regions.h"
#include "capture/host/topology.h"
#include "guest.skel.h"
#include "guest/kernel/tasks.h"
#include "guest/user/page_cache.h"

#define MIN_VMS 1024
#define MIN_VCPUS 16384
/* An LRU map keeps up to 128 free entries for each CPU. */
#define EXIT_THREADS_PER_CPU 256
#define MIN_EXIT_THREADS 4096

_Static_assert(KS_BPF_ROOT_ENTRIES == KS_HALF_ROOT_ENTRIES, "BPF gets a copy of them");

struct ks_guest_bpf {
	struct ks_guest_bpf_options options;
	pthread_mutex_t lock; /* guards loading, and the program's one buffer for answers */
	struct guest_bpf *programs;
	struct ks_error failure;
	struct ks_notes log;
	struct ks_bpf_regions regions;
	int exit_link; /* or negative */
};

struct ks_guest_bpf *ks_guest_bpf_new(struct ks_guest_bpf_options options)
{
	struct ks_guest_bpf *bpf = KS_NEW(struct ks_guest_bpf);

	bpf->options = options;
	bpf->exit_link = -1;
	bpf->regions.capacity = KS_BPF_ALL_REGIONS;
	pthread_mutex_init(&bpf->lock, NULL);
	return bpf;
}

void ks_guest_bpf_free(struct ks_guest_bpf *bpf)
{
	if (!bpf)
		return;
	ks_auto_close(&bpf->exit_link);
	guest_bpf__destroy(bpf->programs);
	ks_bpf_regions_fini(&bpf->regions);
	ks_notes_fini(&bpf->log);
	pthread_mutex_destroy(&bpf->lock);
	free(bpf);
}

/* Modules have BTF from Linux 5.11. */
static bool lacks_kvm_types(void)
{
	return !access("/sys/module/kvm/initstate", F_OK) && access("/sys/kernel/btf/kvm", F_OK);
}

static void size_maps(struct guest_bpf *programs, const struct ks_guest_bpf_options *options)
{
	/* libbpf would count the possible CPUs, but their numbers may have gaps. */
	size_t cpus = ks_possible_cpu_count();
	bool has_guests = options->samples || options->exits;
	const __auto_type maps = &programs->maps;
	const struct {
		struct bpf_map *map;
		bool is_used;
		size_t entries;
	} sizes[] = {
		{ maps->guests, has_guests, KS_MAX(2 * options->vm_count, MIN_VMS) },
		{ maps->vcpus, has_guests, KS_MAX(2 * options->vcpu_count, MIN_VCPUS) },
		{ maps->regions, has_guests, KS_BPF_ALL_REGIONS },
		{ maps->rings, options->samples, cpus },
		{ maps->works, options->samples, cpus },
		{ maps->exit_rings, options->exits, cpus },
		{ maps->exit_threads, options->exits,
		  KS_MAX(2 * options->vcpu_count, MIN_EXIT_THREADS) + EXIT_THREADS_PER_CPU * cpus },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(sizes); i++)
		bpf_map__set_max_entries(sizes[i].map,
					 sizes[i].is_used ? (uint32_t)sizes[i].entries : 1);
}

static int load(struct ks_guest_bpf *bpf, struct ks_error *err)
{
	KS_SCOPED(ks_kvm_btf) btf;

	ks_kvm_btf_init(&btf);

	struct guest_bpf *programs = guest_bpf__open_opts(&btf.options);

	if (!programs)
		return ks_fail(err, ks_errno(), "cannot open the BPF programs: %m");
	programs->rodata->wants_stacks = bpf->options.stacks;
	programs->rodata->outputs_exit_tasks = !bpf->options.exits_in_map;
	programs->rodata->host_page_shift = (uint32_t)__builtin_ctz((unsigned int)getpagesize());
	size_maps(programs, &bpf->options);
	bpf_program__set_autoload(programs->progs.note_exit_task, bpf->options.exits);
	bpf_program__set_autoload(programs->progs.capture_guest, bpf->options.samples);
	if (ks_bpf_load(programs->skeleton, &bpf->log, err)) {
		guest_bpf__destroy(programs);
		if (err->code == -ENOTSUP && lacks_kvm_types())
			return ks_fail(err, -ENOTSUP,
				       "the host's KVM module has no BTF for BPF to use");
		return err->code;
	}
	bpf->programs = programs;
	return 0;
}

int ks_guest_bpf_load(struct ks_guest_bpf *bpf, struct ks_error *err)
{
	pthread_mutex_lock(&bpf->lock);

	int ret = bpf->programs ? 0 : bpf->failure.code ?: load(bpf, &bpf->failure);

	pthread_mutex_unlock(&bpf->lock);
	return ret ? ks_fail(err, ret, "%s", bpf->failure.msg) : 0;
}

void ks_guest_bpf_tell(struct ks_guest_bpf *bpf, struct ks_notes *notes)
{
	pthread_mutex_lock(&bpf->lock);
	KS_VEC_FOR_EACH(line, &bpf->log.list)
		ks_detail(notes, "%s", line->text);
	pthread_mutex_unlock(&bpf->lock);
}

/* From Linux 6.1 the walk keeps to one task's files. Older kernels ignore that wish. */
static int link_to_files_of(const struct guest_bpf *programs, int32_t pid)
{
	union bpf_iter_link_info task = { .task.tid = (uint32_t)pid };
	struct bpf_link_create_opts options;

	memset(&options, 0, sizeof(options));
	options.sz = sizeof(options);
	options.iter_info = &task;
	options.iter_info_len = sizeof(task);
	return bpf_link_create(bpf_program__fd(programs->progs.find_vm), 0, BPF_TRACE_ITER,
			       &options);
}

static int ask(struct guest_bpf *programs, int32_t pid, struct ks_kvm_state *state,
	       struct ks_ram *ram, struct ks_error *err)
{
	struct ks_bpf_kvm_state *answer = &programs->bss->state;
	KS_AUTO_CLOSE int link = link_to_files_of(programs, pid);
	KS_AUTO_CLOSE int fd = link < 0 ? link : bpf_iter_create(link);
	ssize_t size = -1;
	char nothing;

	memset(answer, 0, offsetof(struct ks_bpf_kvm_state, slots));
	programs->bss->asked_pid = pid;
	/* The program writes no output, and the kernel pauses after each million files. */
	while (fd >= 0 && (size = read(fd, &nothing, 1)) < 0 && (errno == EAGAIN || errno == EINTR))
		;
	if (size < 0)
		return ks_fail(err, ks_errno(), "BPF cannot walk the open files: %m");
	if (!answer->kvm || !answer->slot_count)
		return ks_fail(err, -ENOENT, "BPF found no vCPU with memory in its VMM");

	*state = (struct ks_kvm_state){
		.kvm = answer->kvm,
		.is_protected = answer->is_protected,
		.slot_generation = answer->slot_generation,
		.hint = { .root_gpa = answer->root_gpa,
			  .code_gva = answer->code_gva,
			  .data_gpa = answer->data_gpa },
	};
	for (size_t i = 0; i < KS_MIN(answer->slot_count, KS_BPF_GUEST_SLOTS); i++) {
		const struct ks_bpf_region *slot = &answer->slots[i];

		ks_ram_add(ram, (struct ks_ram_region){ slot->gpa, slot->hva, slot->size });
	}
	return 0;
}

int ks_guest_bpf_ask(struct ks_guest_bpf *bpf, int32_t pid, struct ks_kvm_state *state,
		     struct ks_ram *ram, struct ks_error *err)
{
	KS_TRY(ks_guest_bpf_load(bpf, err));
	pthread_mutex_lock(&bpf->lock);

	int ret = ask(bpf->programs, pid, state, ram, err);

	pthread_mutex_unlock(&bpf->lock);
	return ret;
}

bool ks_guest_bpf_slots_changed(struct ks_guest_bpf *bpf, uint64_t kvm, uint32_t generation)
{
	struct bpf_test_run_opts run;

	memset(&run, 0, sizeof(run));
	run.sz = sizeof(run);
	run.ctx_in = &kvm;
	run.ctx_size_in = sizeof(kvm);
	return !bpf_prog_test_run_opts(bpf_program__fd(bpf->programs->progs.get_slot_generation),
				       &run) &&
	       run.retval != generation;
}

int ks_guest_bpf_attach(struct ks_guest_bpf *bpf, int fd, struct ks_error *err)
{
	if (ioctl(fd, PERF_EVENT_IOC_SET_BPF, bpf_program__fd(bpf->programs->progs.capture_guest)))
		return ks_fail(err, ks_errno(), "cannot attach BPF to the sampling event: %m");
	return 0;
}

int ks_guest_bpf_capture_rings(const struct ks_guest_bpf *bpf)
{
	return bpf_map__fd(bpf->programs->maps.rings);
}

int ks_guest_bpf_attach_exits(struct ks_guest_bpf *bpf, struct ks_error *err)
{
	bpf->exit_link = bpf_raw_tracepoint_open(
		"kvm_exit", bpf_program__fd(bpf->programs->progs.note_exit_task));
	if (bpf->exit_link < 0)
		return ks_fail(err, bpf->exit_link, "BPF cannot be attached to kvm_exit: %m");
	return 0;
}

int ks_guest_bpf_exit_rings(const struct ks_guest_bpf *bpf)
{
	return bpf_map__fd(bpf->programs->maps.exit_rings);
}

int ks_guest_bpf_exit_threads(const struct ks_guest_bpf *bpf)
{
	return bpf_map__fd(bpf->programs->maps.exit_threads);
}

void ks_guest_bpf_repeat_exit_tasks(struct ks_guest_bpf *bpf)
{
	__atomic_fetch_add(&bpf->programs->bss->exit_epoch, 1, __ATOMIC_RELEASE);
}

static int put(const struct bpf_map *map, const void *key, const void *value, struct ks_error *err)
{
	if (bpf_map_update_elem(bpf_map__fd(map), key, value, BPF_ANY))
		return ks_fail(err, ks_errno(), "cannot add to the BPF map '%s': %m",
			       bpf_map__name(map));
	return 0;
}

/* Points @guest to its regions. Returns 1 if they are new, or else 0 or a negative errno. */
static int put_ram(struct ks_guest_bpf *bpf, uint64_t kvm, const struct ks_ram *ram,
		   struct ks_bpf_guest *guest, struct ks_error *err)
{
	bool is_new;
	const struct ks_region_run *run = ks_bpf_regions_place(&bpf->regions, kvm, ram, &is_new);

	if (!run)
		return ks_fail(err, -ENOSPC,
			       "BPF has no room for its %zu regions of RAM; record fewer VMs",
			       ram->regions.len);
	guest->first_region = run->first;
	guest->region_count = run->count;
	for (uint32_t i = 0; is_new && i < run->count; i++) {
		const struct ks_ram_region *region = &run->regions[i];

		KS_TRY(put(bpf->programs->maps.regions, &(uint32_t){ run->first + i },
			   &(struct ks_bpf_region){ region->gpa, region->hva, region->size }, err));
	}
	return is_new;
}

static struct ks_bpf_guest describe(const struct ks_guest_kernel *kernel)
{
	const struct ks_paging *paging = kernel->space.paging;
	const struct ks_guest_layout *layout = &kernel->layout;
	const __auto_type saved = &kernel->arch->pt_regs;
	uint32_t user_regs = ks_guest_user_regs_offset(kernel);
	struct ks_bpf_guest guest = {
		.root_gpa = kernel->space.root_gpa,
		.frame_mask = paging->frame_mask,
		.block_mask = paging->block_mask,
		.block_value = paging->block_value,
		.page_shift = paging->page_shift,
		.address_bits = paging->address_bits,
		.task_tid = layout->task.tid,
		.task_pid = layout->task.pid,
		.task_comm = layout->task.comm,
		.task_stack = layout->task.stack,
		.task_mm = layout->task.mm,
		.task_extension = layout->task.extension,
		.task_exec_id = KS_MIN(layout->task.exec_id, layout->task.extended_exec_id),
		.mm_root = layout->mm.root,
		.stack_bytes = ks_guest_stack_bytes(kernel),
		.user_ip = user_regs + saved->ip,
		.user_sp = user_regs + saved->sp,
		.user_goroutine = user_regs + saved->registers[kernel->arch->go_register],
		.user_fp = user_regs + saved->registers[kernel->arch->fp_register],
	};

	if (KS_HAS_MEMBERS(layout->task.cgroups, layout->cgroup.of_set)) {
		guest.task_cgroups = layout->task.cgroups;
		guest.set_cgroup = layout->cgroup.of_set;
	}
	if (KS_HAS_MEMBERS(layout->task.tls, layout->mm.stack_top)) {
		guest.task_tls = layout->task.tls;
		guest.mm_stack_top = layout->mm.stack_top;
	}
	if (ks_guest_shows_page_cache(kernel) && KS_HAS_MEMBERS(layout->inode.modified_ns)) {
		guest.vmemmap = kernel->vmemmap_gva;
		guest.page_bytes = layout->page.bytes;
		guest.page_head = layout->page.head;
		guest.page_cache = layout->page.cache;
		guest.cache_inode = layout->cache.host;
		guest.inode_modified_ns = layout->inode.modified_ns;
	}
	if (kernel->at.uevent_seqnum)
		guest.uevent_seqnum_gpa = kernel->at.uevent_seqnum - kernel->image_offset;
	return guest;
}

static bool has_vcpu(const struct ks_vm *vm, uint32_t id)
{
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		if ((uint32_t)vcpu->id == id)
			return true;
	return false;
}

static bool holds(const struct bpf_map *vcpus, const struct ks_bpf_vcpu_key *key,
		  const struct ks_bpf_guest_cpu *vcpu)
{
	struct ks_bpf_guest_cpu known;

	return !bpf_map_lookup_elem(bpf_map__fd(vcpus), key, &known) &&
	       !memcmp(&known, vcpu, sizeof(known));
}

int ks_guest_bpf_add(struct ks_guest_bpf *bpf, uint64_t kvm, const struct ks_vm *vm,
		     struct ks_guest_kernel *kernel, struct ks_error *err)
{
	struct ks_bpf_vm value = { .guest = describe(kernel) };
	KS_SCOPED(ks_guest_cpus) cpus = { 0 };
	int has_changed = put_ram(bpf, kvm, &kernel->ram, &value.guest, err);

	KS_TRY(has_changed);
	memcpy(value.root_entries, kernel->upper_root, sizeof(value.root_entries));
	ks_guest_cpus_list(kernel, &cpus);
	KS_VEC_FOR_EACH(cpu, &cpus) {
		struct ks_bpf_vcpu_key key = { kvm, cpu->vcpu };
		struct ks_bpf_guest_cpu vcpu = { cpu->task_gva,	     cpu->irq_stack_gva,
						 cpu->irq_flag_gva,  cpu->irq_idle_flag,
						 cpu->next_task_gva, cpu->entry_top_gva };

		/* All VMs share the map, so no guest may fill it with ids of its own making. */
		if (!has_vcpu(vm, cpu->vcpu) || holds(bpf->programs->maps.vcpus, &key, &vcpu))
			continue;
		has_changed = true;
		KS_TRY(put(bpf->programs->maps.vcpus, &key, &vcpu, err));
	}
	KS_TRY(put(bpf->programs->maps.guests, &kvm, &value, err));
	if (has_changed)
		ks_guest_bpf_repeat_exit_tasks(bpf);
	return 0;
}

void ks_guest_bpf_remove(struct ks_guest_bpf *bpf, uint64_t kvm)
{
	int vcpus = bpf_map__fd(bpf->programs->maps.vcpus);
	KS_VEC(struct ks_bpf_vcpu_key) own = { 0 };
	struct ks_bpf_vcpu_key key;

	bpf_map_delete_elem(bpf_map__fd(bpf->programs->maps.guests), &kvm);
	for (const void *last = NULL; !bpf_map_get_next_key(vcpus, last, &key); last = &key)
		if (key.kvm == kvm)
			KS_VEC_PUSH(&own, key);
	KS_VEC_FOR_EACH(spent, &own)
		bpf_map_delete_elem(vcpus, spent);
	free(own.items);
	ks_bpf_regions_remove(&bpf->regions, kvm);
	ks_guest_bpf_repeat_exit_tasks(bpf);
}

void ks_guest_bpf_add_python(struct ks_guest_bpf *bpf, uint64_t kvm,
			     const struct ks_guest_task *task,
			     const struct ks_python_layout *layout)
{
	struct ks_bpf_process_key key = { kvm, task->mm_gva, (uint32_t)task->pid,
					  (uint32_t)task->exec_id };

	bpf_map_update_elem(bpf_map__fd(bpf->programs->maps.interpreters), &key, layout, BPF_ANY);
}
