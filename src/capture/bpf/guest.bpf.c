/*
 * guest.bpf.c - asks KVM where a VM's memory is, and captures a guest's task and stack at a sample.
 *
 * The second program runs on the sampling event itself. The current thread is then the vCPU's, so
 * guest RAM is its user memory, and the helper that reads it faults nothing in. It only copies:
 * unwinding is left to user space. Functions that are not static are verified once, not per call.
 * Linux 6 allows at most eight of them on the call stack.
 */
#include "capture/bpf/kernel.h"

#include <linux/perf_event.h>

#include "capture/bpf/guest.h"
#include "capture/bpf/guest_kernel.h"
#include "guest/kernel/struct_page.h"

#define KS_WALK_STEP __noinline
#include "program/python/walk.h"

#define NO_ADDRESS (~0ULL)
#define PIECE_BYTES 4096
/* With one more piece, a capture still fits in a record of perf_event. */
#define ALL_PIECES_BYTES 57344
#define STACK_PIECES 5
#define MAX_USER_FRAMES 126
#define CODE_BYTES 32
#define USER_STACK_PIECES 13
#define MAX_USER_STACK_BYTES 49152
/* This much is copied of a stack whose top is unknown, such as a coroutine's. */
#define OTHER_USER_STACK_BYTES 16384
/* A stack's top counts as known if it lies within this distance. */
#define MAX_STACK_SPAN (8 << 20)
/* Without sp, the copy begins this far below the lowest address that is known to be in the stack.
 */
#define WINDOW_MARGIN_BYTES 10240
/* Go's limit for sp lies at most this far above its stack's bottom, or is this number. */
#define MAX_GO_GUARD_BYTES 4096
#define GO_PREEMPT_GUARD (-1314ULL)
/* x86-64 lets a function keep data this far below sp. */
#define RED_ZONE_BYTES 128
#define GO_SWITCH_BYTES 1024
/* These are offsets in the structs of Go's runtime, up to Go 1.20. */
#define GO_G_M 48
#define GO_G_SCHED 56
#define GO_G_SCHED_BP 104
#define GO_M_CURG 192
/* The top of an interrupt stack points to where the task's stack was left. */
#define LINK_WORDS 32

#define X86_SP 4
#define X86_BP 5
#define X86_IP 16
#define X86_GOROUTINE 14
#define ARM64_GOROUTINE 28
#define ARM64_FP 29
#define SLOT_IS_READ_ONLY 2

const volatile __u32 wants_stacks, host_page_shift;

__s32 asked_pid;
struct ks_bpf_kvm_state state;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, __u64);
	__type(value, struct ks_bpf_vm);
} guests SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, struct ks_bpf_vcpu_key);
	__type(value, struct ks_bpf_guest_cpu);
} vcpus SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} rings SEC(".maps");

struct work {
	struct ks_bpf_guest guest;
	struct ks_bpf_guest_cpu vcpu;
	__u64 last_root, last_page, last_gpa; /* the latest translation */
	__u64 has_missed;		      /* a word could not be read, and was taken for 0 */
	__u64 may_switch_stacks; /* the sampled thread runs Go, and its frame records are being
				    copied */
	__u64 words[LINK_WORDS];
	struct ks_bpf_capture capture;
	char pieces[ALL_PIECES_BYTES + sizeof(struct ks_bpf_piece) + PIECE_BYTES];
	/* The verifier cannot see that a chain fits in @pieces, so this must come after them. */
	struct ks_python_walk python;
	__u64 python_root;
};

/* It has an entry for each CPU. The kernel has no per-CPU values of this size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct work);
} works SEC(".maps");

static __always_inline struct work *this_work(void)
{
	__u32 key = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&works, &key);
}

static __always_inline __u64 kernel_word(const void *base, __u64 index)
{
	__u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (const __u64 *)base + index);
	return word;
}

static __always_inline struct kvm_cpu_context *arm64_context(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_arch___arm64 *arch = (void *)&vcpu->arch;

	return bpf_core_field_exists(arch->ctxt) ? &arch->ctxt : NULL;
}

static __always_inline int on_x86(void)
{
	return bpf_core_field_exists(((struct kvm_vcpu_arch *)0)->cr3);
}

__noinline int add_slot(__u64 address)
{
	struct kvm_memory_slot *slot = (void *)address;
	__u64 count = state.slot_count;

	if (count >= KS_BPF_GUEST_SLOTS || BPF_CORE_READ(slot, flags) & SLOT_IS_READ_ONLY)
		return 0;
	state.slots[count] = (struct ks_bpf_region){
		.gpa = BPF_CORE_READ(slot, base_gfn) << host_page_shift,
		.hva = BPF_CORE_READ(slot, userspace_addr),
		.size = BPF_CORE_READ(slot, npages) << host_page_shift,
	};
	state.slot_count = count + 1;
	return 0;
}

static __always_inline void add_slots(struct kvm_memslots *slots)
{
	struct kvm_memslots___array *array = (void *)slots;

	if (bpf_core_field_exists(array->used_slots)) {
		__u64 size = bpf_core_type_size(struct kvm_memory_slot);
		int count = BPF_CORE_READ(array, used_slots);

		for (int i = 0; i < KS_BPF_GUEST_SLOTS && i < count; i++)
			add_slot((__u64)array + bpf_core_field_offset(array->memslots) + i * size);
		return;
	}

	__u64 link = bpf_core_field_offset(struct kvm_memory_slot, id_node) +
		     (__u64)BPF_CORE_READ(slots, node_idx) * 2 * sizeof(void *);

	for (int bucket = 0; bucket < 128; bucket++) {
		__u64 node = kernel_word(&slots->id_hash, bucket);

		for (int i = 0; node && i < KS_BPF_GUEST_SLOTS / 128; i++) {
			add_slot(node - link);
			node = kernel_word((void *)node, 0);
		}
	}
}

/* Returns the pid that the task has in the namespace of the process that runs this program. */
static __always_inline int pid_of(struct task_struct *task)
{
	struct task_struct *self = (void *)bpf_get_current_task();
	__u64 level = BPF_CORE_READ(self, thread_pid, level);
	struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
	struct upid *number = (void *)&pid->numbers + level * bpf_core_type_size(struct upid);

	return BPF_CORE_READ(number, nr);
}

/* A host that touches the memory of a protected guest of pKVM harms that guest, or itself. */
static __always_inline int is_protected_on_arm64(struct kvm *kvm)
{
	struct kvm_arch___arm64 *arch = (void *)&kvm->arch;

	if (bpf_core_field_exists(arch->pkvm.is_protected))
		return BPF_CORE_READ(arch, pkvm.is_protected);
	return bpf_core_field_exists(arch->pkvm.enabled) && BPF_CORE_READ(arch, pkvm.enabled);
}

SEC("iter/task_file")
int find_vm(struct bpf_iter__task_file *context)
{
	const __u64 kvm_vcpu = 0x757063762d6d766b; /* "kvm-vcpu" */
	struct task_struct *task = context->task;
	struct file *file = context->file;

	if (!task || !file || state.kvm || pid_of(task) != asked_pid ||
	    BPF_CORE_READ(file, private_data) == NULL ||
	    kernel_word(BPF_CORE_READ(file, f_path.dentry, d_name.name), 0) != kvm_vcpu)
		return 0;

	struct kvm_vcpu *vcpu = BPF_CORE_READ(file, private_data);
	struct kvm *kvm = BPF_CORE_READ(vcpu, kvm);

	state.kvm = (__u64)kvm;
	if (on_x86()) {
		state.root_gpa = BPF_CORE_READ(vcpu, arch.cr3) & 0x000ffffffffff000;
		/* On Intel that CR3 is often stale. Linux keeps kvmclock's date in its image. */
		state.data_gpa = BPF_CORE_READ(kvm, arch.wall_clock);
		if (bpf_core_field_exists(vcpu->arch.guest_state_protected))
			state.is_protected = BPF_CORE_READ(vcpu, arch.guest_state_protected);
	} else {
		const void *regs = &arm64_context(vcpu)->sys_regs;

		state.root_gpa =
			kernel_word(regs, bpf_core_enum_value(enum vcpu_sysreg, TTBR1_EL1)) &
			0x0000fffffffff000;
		state.code_gva = kernel_word(regs, bpf_core_enum_value(enum vcpu_sysreg, VBAR_EL1));
		state.is_protected = is_protected_on_arm64(kvm);
	}
	add_slots((void *)kernel_word(&kvm->memslots, 0));
	return 0;
}

/* Returns 0 for an address that is not in RAM. */
__noinline __u64 hva_of(__u64 gpa)
{
	struct work *work = this_work();

	for (__u32 i = 0; work && i < KS_BPF_GUEST_REGIONS && i < work->guest.region_count; i++) {
		const struct ks_bpf_region *region = &work->guest.regions[i];

		if (gpa - region->gpa < region->size)
			return region->hva + gpa - region->gpa;
	}
	return 0;
}

static __always_inline __u64 word_at_gpa(__u64 gpa)
{
	__u64 word = 0;

	if (bpf_probe_read_user(&word, sizeof(word), (void *)hva_of(gpa))) {
		struct work *work = this_work();

		if (work)
			work->has_missed = 1;
	}
	return word;
}

static __always_inline __u64 low_bits(__u64 value, __u32 count)
{
	return value & ((1ULL << count) - 1);
}

__noinline __u64 entry_of(__u64 table, __u64 index)
{
	struct work *work = this_work();
	__u64 upper = index - KS_BPF_ROOT_ENTRIES;

	if (work && table == work->guest.root_gpa) {
		__u64 kvm = work->capture.kvm;
		const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &kvm);

		barrier_var(upper);
		if (vm && upper < KS_BPF_ROOT_ENTRIES && vm->root_entries[upper])
			return vm->root_entries[upper];
	}
	return word_at_gpa(table + 8 * index);
}

/* This is the same walk as in guest/memory/paging.c. */
__noinline __u64 gpa_of(__u64 root, __u64 gva)
{
	struct work *work = this_work();

	if (!work)
		return NO_ADDRESS;

	const struct ks_bpf_guest *guest = &work->guest;
	__u32 page = guest->page_shift, step = page - 3, top = guest->address_bits;
	__u32 shift = page + (top - page - 1) / step * step;
	__u64 table = root;

	if (root == work->last_root && gva >> page == work->last_page)
		return work->last_gpa + low_bits(gva, page);
	for (int level = 0; level < 5; level++) {
		__u64 entry = entry_of(table, low_bits(gva, top) >> shift);

		if (!(entry & 1))
			break;
		table = entry & guest->frame_mask;
		if (shift == page || (entry & guest->block_mask) == guest->block_value) {
			__u64 gpa = table - low_bits(table, shift) + low_bits(gva, shift);

			work->last_root = root;
			work->last_page = gva >> page;
			work->last_gpa = gpa - low_bits(gpa, page);
			return gpa;
		}
		top = shift;
		shift -= step;
	}
	return NO_ADDRESS;
}

__noinline __u64 word_at(__u64 root, __u64 gva)
{
	return word_at_gpa(gpa_of(root, gva));
}

/* Adds a piece, which ends at the end of its page at the latest. Returns its size. */
__noinline __u64 take(__u64 root, __u64 gva, __u64 size)
{
	struct work *work = this_work();
	__u64 hva = hva_of(gpa_of(root, gva)), room = PIECE_BYTES - gva % PIECE_BYTES;

	if (!work || !hva)
		return 0;

	__u64 at = work->capture.piece_bytes;

	size = size < room ? size : room;
	barrier_var(size);
	if (at > ALL_PIECES_BYTES || size > PIECE_BYTES)
		return 0;

	struct ks_bpf_piece *piece = (void *)&work->pieces[at];

	if (bpf_probe_read_user(piece + 1, size, (void *)hva))
		return 0;
	*piece = (struct ks_bpf_piece){ gva, size };
	work->capture.piece_bytes += sizeof(*piece) + (size + 7) / 8 * 8;
	return size;
}

/* Returns where it stopped: at @end, or at a page that is not mapped. */
__noinline __u64 take_range(__u64 root, __u64 gva, __u64 end)
{
	for (int i = 0; i < STACK_PIECES && gva < end; i++) {
		__u64 size = take(root, gva, end - gva);

		if (!size)
			break;
		gva += size;
	}
	return gva;
}

/* Tries each page. The host may have paged out any that the guest has not touched lately. */
__noinline int take_pages(__u64 root, __u64 gva, __u64 end)
{
	for (int i = 0; i < STACK_PIECES && gva < end; i++) {
		take(root, gva, end - gva);
		gva += PIECE_BYTES - gva % PIECE_BYTES;
	}
	return 0;
}

/* Finds the lowest pointer into the task's stack just below @top, to decide how much to copy. */
__noinline __u64 link_below(__u64 top)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	__u64 hva = hva_of(gpa_of(work->guest.root_gpa, top - sizeof(work->words)));
	__u64 lowest = work->guest.stack_bytes;

	bpf_probe_read_user(work->words, sizeof(work->words), (void *)hva);
	for (int i = 0; i < LINK_WORDS; i++) {
		__u64 offset = work->words[i] - work->capture.stack;

		lowest = offset < lowest ? offset : lowest;
	}
	return work->capture.stack + (lowest < work->guest.stack_bytes ? lowest : 0);
}

/* Copies the stack from @sp up. If that is an interrupt stack, the task's stack follows. */
__noinline int take_known_stack(__u64 sp)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	__u64 root = work->guest.root_gpa, size = work->guest.stack_bytes;
	__u64 bottom = work->capture.stack;

	if (sp - bottom >= size)
		sp = link_below(take_range(root, sp, sp + size));
	take_pages(root, sp, bottom + size);
	return 0;
}

/* A context switch changes the run queue's task, then the stack, and last the current task. */
static __always_inline void take_next_stack(struct work *work)
{
	const struct ks_bpf_guest *guest = &work->guest;
	__u64 root = guest->root_gpa, next_gva = work->vcpu.next_task_gva;
	__u64 next = next_gva ? word_at(root, next_gva) : 0;

	if (!next || next == work->capture.task)
		return;
	work->capture.next_stack = word_at(root, next + guest->task_stack);

	__u64 top = work->capture.next_stack + guest->stack_bytes;

	take_pages(root, top - KS_BPF_BLIND_STACK_BYTES, top);
}

/* Copies all that the solver may try: the top of the stack in use, and those it leads back to. */
__noinline int take_blind_stack(void)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	const struct ks_bpf_guest_cpu *vcpu = &work->vcpu;
	__u64 root = work->guest.root_gpa, top = work->capture.stack + work->guest.stack_bytes;
	__u64 from = top - KS_BPF_BLIND_STACK_BYTES;

	if (vcpu->irq_flag_gva && (__u8)word_at(root, vcpu->irq_flag_gva) != vcpu->irq_idle_flag) {
		/* The pointer is to the stack's end, or a few words below. */
		__u64 end = (word_at(root, vcpu->irq_stack_gva) + PIECE_BYTES - 1) & -PIECE_BYTES;

		work->capture.irq_top = end;
		take_pages(root, end - KS_BPF_BLIND_STACK_BYTES, end);
		from = link_below(end);
	} else {
		take_next_stack(work);
		if (take(root, vcpu->entry_top_gva - KS_BPF_ENTRY_STACK_BYTES,
			 KS_BPF_ENTRY_STACK_BYTES))
			work->capture.entry_top = vcpu->entry_top_gva;
	}
	take_pages(root, from, top);
	return 0;
}

/* Copies a frame record unless it lies between @from and @to. Returns the next one, or 0. */
__noinline __u64 take_frame_record(__u64 root, __u64 fp, __u64 from, __u64 to)
{
	struct work *work = this_work();

	if (!work)
		return 0;
	if (fp < from || fp + 16 > to) {
		/* Before Go 1.21, the return address of a stack switch lies below the first record.
		 */
		if (work->may_switch_stacks)
			take_pages(root, fp - GO_SWITCH_BYTES, fp);
		work->may_switch_stacks = 0;
		if (take_range(root, fp, fp + 16) != fp + 16)
			return 0;
	}

	__u64 next = word_at(root, fp);

	return next == fp ? 0 : next;
}

/* Copies the frame pointers and return addresses that lie beyond the copy of the stack. */
static __always_inline void take_frame_records(__u64 root, __u64 fp, __u64 from, __u64 to)
{
	for (int i = 0; i < MAX_USER_FRAMES && (__s64)fp > 0; i++)
		fp = take_frame_record(root, fp, from, to);
}

/*
 * Returns where the stack that holds @sp ends, or 0. The main thread's ends below its arguments,
 * and the C library puts any other thread's TLS at the top of its stack.
 */
__noinline __u64 user_stack_top(__u64 sp)
{
	struct work *work = this_work();

	if (!work || !work->guest.task_tls)
		return 0;

	__u64 root = work->guest.root_gpa;
	__u64 top = word_at(root, work->capture.mm + work->guest.mm_stack_top);

	if (top - sp >= MAX_STACK_SPAN)
		top = word_at(root, work->capture.task + work->guest.task_tls);
	return top - sp < MAX_STACK_SPAN ? top : 0;
}

/* Go keeps a pointer to the bounds of its stack in a register. Returns the upper one, or 0. */
__noinline __u64 goroutine_stack_top(__u64 root, __u64 sp, __u64 goroutine)
{
	if ((__s64)goroutine <= 0 || gpa_of(root, goroutine) == NO_ADDRESS)
		return 0;

	__u64 low = word_at(root, goroutine), high = word_at(root, goroutine + 8);

	return low && low <= sp && sp < high && high - low <= MAX_STACK_SPAN ? high : 0;
}

/* A frame's large buffers may have pages that were never touched, so each page is tried. */
__noinline int take_user_pages(__u64 root, __u64 gva, __u64 end)
{
	for (int i = 0; i < USER_STACK_PIECES && gva < end; i++) {
		take(root, gva, end - gva);
		gva += PIECE_BYTES - gva % PIECE_BYTES;
	}
	return 0;
}

/* Before Go 1.21 a stack switch on arm64 clears x29, and keeps it in g->m->curg->sched.bp. */
__noinline __u64 take_saved_goroutine(__u64 root, __u64 goroutine)
{
	__u64 thread = word_at(root, goroutine + GO_G_M), user = word_at(root, thread + GO_M_CURG);

	if (!user || user == goroutine)
		return 0;
	take(root, goroutine + GO_G_M, 8);
	take(root, thread + GO_M_CURG, 8);
	take_range(root, user + GO_G_SCHED, user + GO_G_SCHED_BP + 8);
	return word_at(root, user + GO_G_SCHED_BP);
}

/* The bounds only decide how much is copied, so a wrong guess costs time or cuts a stack. */
__noinline int take_user_stack(__u64 root, __u64 ip, __u64 sp, __u64 fp, __u64 goroutine)
{
	__u64 thread_top = sp ? user_stack_top(sp) : 0;
	__u64 go_top = sp ? goroutine_stack_top(root, sp, goroutine) : 0;
	__u64 end = go_top ?: thread_top ?: sp + OTHER_USER_STACK_BYTES;

	end = end - sp < MAX_USER_STACK_BYTES ? end : sp + MAX_USER_STACK_BYTES;
	take(root, ip, CODE_BYTES);
	if (sp)
		take_user_pages(root, sp - RED_ZONE_BYTES, end);

	struct work *work = this_work();

	if (work)
		work->may_switch_stacks = go_top;
	/* Go's runtime switches stacks, and only frame pointers lead back. */
	if (go_top || end != thread_top)
		take_frame_records(root, fp, sp, sp ? end : 0);
	if (go_top && !on_x86())
		take_frame_records(root, take_saved_goroutine(root, goroutine), sp, end);
	return 0;
}

/* Returns the top of the stack that @goroutine describes, if it is one of Go's. Otherwise 0. */
__noinline __u64 running_goroutine_top(__u64 root, __u64 goroutine)
{
	if ((__s64)goroutine <= 0 || gpa_of(root, goroutine) == NO_ADDRESS)
		return 0;

	__u64 low = word_at(root, goroutine), high = word_at(root, goroutine + 8);
	__u64 guard = word_at(root, goroutine + 16);

	if (guard != GO_PREEMPT_GUARD && (guard - low - 1 >= MAX_GO_GUARD_BYTES || guard >= high))
		return 0;
	return low && low < high && high - low <= MAX_STACK_SPAN ? high : 0;
}

/* Returns the lowest of @lowest and those registers that point into the stack just below @top. */
__noinline __u64 lowest_register(__u64 lowest, __u64 top)
{
	struct work *work = this_work();

	for (int i = 0; work && i < X86_IP; i++) {
		__u64 value = work->capture.regs[i];

		if (i != X86_SP && value < lowest && top - value < MAX_USER_STACK_BYTES)
			lowest = value;
	}
	return lowest;
}

/*
 * Copies the part of a user stack in which its pointer will be sought. A busy task enters its
 * kernel at every tick, so the pointer that was saved then is seldom far off.
 */
__noinline int take_user_window(__u64 root, __u64 ip)
{
	struct work *work = this_work();

	if (!work)
		return 0;

	struct ks_bpf_capture *capture = &work->capture;
	__u64 near = word_at(work->guest.root_gpa, capture->stack + work->guest.user_sp);
	__u64 goroutine = capture->regs[X86_GOROUTINE], bottom = 0;
	__u64 go_top = running_goroutine_top(root, goroutine);
	__u64 known_top = go_top ?: user_stack_top(near);
	__u64 top = known_top ?: near + OTHER_USER_STACK_BYTES;

	if (go_top) {
		bottom = word_at(root, goroutine);
		near = near - bottom < top - bottom ? near : top;
	}
	near = lowest_register(near, top);

	__u64 from = near - WINDOW_MARGIN_BYTES;

	from = from > bottom && from < near ? from : bottom;
	/* Every answer needs the outermost frame. Where that is out of reach, a few frames may do.
	 */
	if (top - from > MAX_USER_STACK_BYTES) {
		from = top - MAX_USER_STACK_BYTES < near ? top - MAX_USER_STACK_BYTES : near;
		top = from + MAX_USER_STACK_BYTES;
	}
	capture->window = from;
	capture->window_top = top;
	take(root, ip, CODE_BYTES);
	take_user_pages(root, from, top);
	work->may_switch_stacks = go_top;
	if (go_top || top != known_top)
		take_frame_records(root, capture->regs[X86_BP], from, top);
	return 0;
}

static __always_inline __u32 x86_available(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_arch___word *word = (void *)&vcpu->arch;
	struct kvm_vcpu_arch___bitmap *bitmap = (void *)&vcpu->arch;

	if (bpf_core_field_exists(word->regs_avail))
		return kernel_word(&word->regs_avail, 0);
	return kernel_word(&bitmap->regs_avail, 0);
}

/*
 * Returns the guest's ip, or NO_ADDRESS where KVM has yet to fetch it. That is so on Intel before
 * Linux 6.3, which prepares a sample only after this program has run.
 */
static __always_inline __u64 take_registers(struct ks_bpf_capture *capture, struct kvm_vcpu *vcpu)
{
	if (!on_x86()) {
		struct kvm_cpu_context *context = arm64_context(vcpu);

		/* This sp is the user's. The kernel's stays in the CPU, and is not needed. */
		bpf_probe_read_kernel(capture->regs, sizeof(capture->regs), &context->regs.regs);
		capture->sp = BPF_CORE_READ(context, regs.sp);
		capture->has_sp = 1;
		return BPF_CORE_READ(context, regs.pc);
	}

	__u32 available = x86_available(vcpu);

	bpf_probe_read_kernel(capture->regs, X86_IP * sizeof(__u64), &vcpu->arch.regs);
	capture->has_sp = available >> X86_SP & 1;
	capture->sp = capture->has_sp ? capture->regs[X86_SP] : 0;
	if (!(available >> X86_IP & 1))
		return NO_ADDRESS;
	if (bpf_core_field_exists(vcpu->arch.rip))
		return BPF_CORE_READ(vcpu, arch.rip);
	return kernel_word(&vcpu->arch.regs, X86_IP);
}

/* Notes the page of a user address, and the file that it is of. The process may end very soon. */
__noinline int take_page(__u64 user_root, __u64 gva, __u64 is_saved)
{
	struct work *work = this_work();
	__u64 gpa = gpa_of(user_root, gva);

	if (!work || gpa == NO_ADDRESS)
		return 0;

	const struct ks_bpf_guest *guest = &work->guest;
	struct ks_bpf_page found = { .gpa = gpa };
	__u64 root = guest->root_gpa;

	if (guest->vmemmap) {
		__u64 page = guest->vmemmap + (gpa >> guest->page_shift) * guest->page_bytes;
		__u64 head = ks_head_page(page, word_at(root, page + guest->page_head));
		__u64 cache = word_at(root, head + guest->page_cache);

		if ((__s64)cache < 0 && !(cache & 3)) {
			found.inode = word_at(root, cache + guest->cache_inode);
			found.modified_ns = word_at(root, found.inode + guest->inode_modified_ns);
		}
	}
	if (is_saved)
		work->capture.saved_ip_page = found;
	else
		work->capture.ip_page = found;
	return 0;
}

#include "capture/bpf/guest_python.h"

static __always_inline void take_stacks(struct work *work, __u64 ip, __u64 user_root)
{
	const struct ks_bpf_guest *guest = &work->guest;
	struct ks_bpf_capture *capture = &work->capture;
	__u64 root = guest->root_gpa, fp = capture->regs[on_x86() ? X86_BP : ARM64_FP];

	if ((__s64)ip < 0) {
		if (capture->has_sp)
			take_known_stack(on_x86() ? capture->sp : fp);
		else if (on_x86())
			take_blind_stack();

		__u64 saved_ip = word_at(root, capture->stack + guest->user_ip);
		__u64 saved_fp = word_at(root, capture->stack + guest->user_fp);

		if (user_root && (__s64)saved_ip > 0) {
			take_page(user_root, saved_ip, 1);
			take_user_stack(user_root, saved_ip,
					word_at(root, capture->stack + guest->user_sp), saved_fp,
					word_at(root, capture->stack + guest->user_goroutine));
		}
	}
	if (!user_root || ((__s64)ip < 0 && ip != NO_ADDRESS))
		return;
	if (!capture->has_sp)
		take_user_window(user_root, ip);
	else
		take_user_stack(user_root, ip, capture->sp, fp,
				capture->regs[on_x86() ? X86_GOROUTINE : ARM64_GOROUTINE]);
}

/* Notes what will tell which code ran, even once the guest has put other code at its address. */
static __always_inline void take_code_and_stacks(struct work *work, struct kvm_vcpu *vcpu)
{
	struct ks_bpf_capture *capture = &work->capture;
	__u64 ip = take_registers(capture, vcpu), root = work->guest.root_gpa, user_root = 0;

	/* These are the task's own page tables, since KVM's copy of CR3 may be stale. */
	if (capture->mm)
		user_root = gpa_of(root, word_at(root, capture->mm + work->guest.mm_root));
	if (user_root && (__s64)ip >= 0)
		take_page(user_root, ip, 0);
	if ((__s64)ip < 0 && work->guest.uevent_seqnum_gpa)
		capture->uevent_seqnum = word_at_gpa(work->guest.uevent_seqnum_gpa);
	if (wants_stacks)
		take_stacks(work, ip, user_root);
	if (wants_stacks && user_root)
		take_python_chain(user_root);
}

static __always_inline int take_task(struct work *work)
{
	const struct ks_bpf_guest *guest = &work->guest;
	struct ks_bpf_capture *capture = &work->capture;
	__u64 root = guest->root_gpa, task = word_at(root, work->vcpu.task_gva);
	__u64 *comm = (void *)capture->comm;

	capture->task = task;
	capture->stack = word_at(root, task + guest->task_stack);
	capture->mm = word_at(root, task + guest->task_mm);
	capture->pid = word_at(root, task + guest->task_pid);
	capture->tid = word_at(root, task + guest->task_tid);
	capture->exec_id = word_at(root, task + guest->task_exec_id);
	comm[0] = word_at(root, task + guest->task_comm);
	comm[1] = word_at(root, task + guest->task_comm + 8);
	/* A page that is swapped out reads as zeroes, which would look like the idle task. */
	return !work->has_missed && (__s64)task < 0 && (__s64)capture->stack < 0;
}

/* KVM hangs this notifier on a thread for as long as that has a vCPU loaded. */
static __always_inline struct kvm_vcpu *sampled_vcpu(void)
{
	struct task_struct *self = (void *)bpf_get_current_task();
	void *notifier = BPF_CORE_READ(self, preempt_notifiers.first);
	struct kvm_vcpu *vcpu = notifier - bpf_core_field_offset(struct kvm_vcpu, preempt_notifier);

	if (!notifier)
		return NULL;
	if (bpf_core_field_exists(vcpu->arch.handling_intr_from_guest) &&
	    !BPF_CORE_READ(vcpu, arch.handling_intr_from_guest))
		return NULL;
	return vcpu;
}

static __always_inline __u64 time_of_sample(void *context)
{
	struct perf_sample_data *data =
		BPF_CORE_READ((struct bpf_perf_event_data_kern *)context, data);

	if (!bpf_core_field_exists(data->sample_flags) ||
	    !(BPF_CORE_READ(data, sample_flags) & PERF_SAMPLE_TIME))
		return 0;
	return BPF_CORE_READ(data, time);
}

/* Returns 1 whatever happens, which lets the kernel write the sample. */
SEC("perf_event")
int capture_guest(void *context)
{
	struct kvm_vcpu *vcpu = sampled_vcpu();

	if (!vcpu)
		return 1;

	struct ks_bpf_vcpu_key key = { (__u64)BPF_CORE_READ(vcpu, kvm),
				       BPF_CORE_READ(vcpu, vcpu_id) };
	const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &key.kvm);
	const struct ks_bpf_guest_cpu *variables = bpf_map_lookup_elem(&vcpus, &key);
	struct work *work = this_work();

	if (!vm || !variables || !work)
		return 1;
	bpf_probe_read_kernel(&work->guest, sizeof(work->guest), &vm->guest);
	work->vcpu = *variables;
	work->last_root = NO_ADDRESS;
	work->has_missed = 0;
	work->capture.ip_page = work->capture.saved_ip_page = (struct ks_bpf_page){ 0 };
	work->capture.irq_top = work->capture.cgroup = work->capture.window_top = 0;
	work->capture.uevent_seqnum = work->capture.next_stack = work->capture.entry_top = 0;
	work->capture.time_ns = time_of_sample(context);
	work->capture.kvm = key.kvm;
	work->capture.has_sp = work->capture.piece_bytes = 0;
	if (!take_task(work))
		return 1;
	/* While a guest runs a guest of its own, the registers are that one's. */
	work->capture.is_nested = bpf_core_field_exists(vcpu->stat.guest_mode) &&
				  BPF_CORE_READ(vcpu, stat.guest_mode);
	if (work->guest.task_cgroups)
		work->capture.cgroup =
			word_at(work->guest.root_gpa,
				word_at(work->guest.root_gpa,
					work->capture.task + work->guest.task_cgroups) +
					work->guest.set_cgroup);
	if (!work->capture.is_nested)
		take_code_and_stacks(work, vcpu);

	__u64 size = work->capture.piece_bytes;

	if (size <= sizeof(work->pieces))
		bpf_perf_event_output(context, &rings, BPF_F_CURRENT_CPU, &work->capture,
				      sizeof(work->capture) + size);
	return 1;
}
