/*
 * memory.bpf.c - watches what VMMs do to their guests' memory: dirty logging, and discarding.
 *
 * KVM has no tracepoint for either. Those of system calls would slow down every call on the host,
 * so these are kprobes. Both functions are reached through a table, and so are never inlined.
 */
#include "capture/bpf/kernel.h"
#include "capture/bpf/memory_maps.h"

/* The type and number of an ioctl, which are the same on every architecture. */
enum {
	GET_DIRTY_LOG = 0xae42,
	SET_USER_MEMORY_REGION = 0xae46,
	SET_USER_MEMORY_REGION2 = 0xae49,
	RESET_DIRTY_RINGS = 0xaec7,
};

enum { WILLNEED = 3, DONTNEED = 4, FREE = 8, REMOVE = 9, DONTNEED_LOCKED = 24 };

#define HUGE_PAGE_BYTES (2 << 20)
#define SLOT_BUCKETS 128
#define SLOTS_PER_BUCKET 4

/* Which word of struct pt_regs holds the @n-th argument, of a function or of a system call. */
#ifdef __TARGET_ARCH_x86
#define ARGUMENT(n) (14 - (n))
#else
#define ARGUMENT(n) (n)
#endif

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct___slots {
	int tgid;
};

struct file___slots {
	struct {
		struct dentry___slots *dentry;
	} f_path;
	void *private_data;
};

struct dentry___slots {
	struct {
		const char *name;
	} d_name;
};

struct bpf_iter__task_file {
	struct task_struct___slots *task;
	struct file___slots *file;
};

struct hlist_head___slots {
	void *first;
};

struct hlist_node___slots {
	void *next;
};

struct kvm_memory_slot___slots {
	struct hlist_node___slots id_node[2];
	unsigned long npages, userspace_addr;
	uint32_t flags;
	short id;
};

struct kvm_memslots___hashed {
	struct hlist_head___slots id_hash[SLOT_BUCKETS];
	int node_idx;
};

/* Before Linux 5.17. */
struct kvm_memslots___listed {
	int used_slots;
	struct kvm_memory_slot___slots memslots[];
};

struct kvm___slots {
	struct kvm_memslots___hashed *memslots[1];
};
#pragma clang attribute pop

const volatile uint32_t page_shift;
uint64_t dropped_events;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 21);
} events SEC(".maps");

/* It is preallocated: before Linux 6.1, a kprobe that uses any other makes the kernel warn. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_VMS);
	__type(key, int32_t);
	__type(value, struct ks_bpf_ram);
} rams SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_VMS);
	__type(key, int32_t);
	__type(value, struct ks_bpf_advice);
} advice SEC(".maps");

static __always_inline uint64_t word_at(uint64_t address, uint32_t index)
{
	uint64_t word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (uint64_t *)address + index);
	return word;
}

static __always_inline int submit(struct ks_bpf_slot_event *event)
{
	if (bpf_ringbuf_output(&events, event, sizeof(*event), BPF_RB_NO_WAKEUP))
		__sync_fetch_and_add(&dropped_events, 1);
	return 0;
}

/* Attached to kvm_vm_ioctl(file, command, argument). */
SEC("kprobe")
int on_vm_ioctl(uint64_t *registers)
{
	uint32_t command = (uint16_t)registers[ARGUMENT(1)];
	const void *argument = (void *)registers[ARGUMENT(2)];
	struct ks_bpf_slot_event event;
	long failed = 0;

	__builtin_memset(&event, 0, sizeof(event));
	if (command == SET_USER_MEMORY_REGION || command == SET_USER_MEMORY_REGION2) {
		event.action = KS_SLOT_SET;
		failed = bpf_probe_read_user(&event.slot, sizeof(event.slot), argument);
	} else if (command == GET_DIRTY_LOG) {
		event.action = KS_SLOT_LOG_READ;
		failed = bpf_probe_read_user(&event.slot.id, sizeof(event.slot.id), argument);
	} else if (command == RESET_DIRTY_RINGS) {
		event.action = KS_SLOT_RINGS_READ;
	} else {
		return 0;
	}

	uint64_t pid_tid = bpf_get_current_pid_tgid();

	event.time_ns = bpf_ktime_get_ns();
	event.pid = (int32_t)(pid_tid >> 32);
	event.tid = (int32_t)pid_tid;
	return failed ? 0 : submit(&event);
}

/* Attached to the wrapper of the system call madvise(start, length, advice). */
SEC("kprobe")
int on_madvise(uint64_t *registers)
{
	int32_t pid = (int32_t)(bpf_get_current_pid_tgid() >> 32);
	const struct ks_bpf_ram *ram = bpf_map_lookup_elem(&rams, &pid);
	struct ks_bpf_advice *totals = ram ? bpf_map_lookup_elem(&advice, &pid) : NULL;

	if (!ram || !totals)
		return 0;

	uint64_t call = registers[ARGUMENT(0)];
	uint64_t hva = word_at(call, ARGUMENT(0)), bytes = word_at(call, ARGUMENT(1));
	uint32_t kind = (uint32_t)word_at(call, ARGUMENT(2)), range = 0;

	while (range < KS_BPF_RAM_RANGES &&
	       hva - ram->ranges[range].hva >= ram->ranges[range].bytes)
		range++;
	if (range == KS_BPF_RAM_RANGES)
		return 0;
	if (kind == WILLNEED && bytes < HUGE_PAGE_BYTES)
		__sync_fetch_and_add(&totals->deflated_bytes, bytes);
	if (kind != DONTNEED && kind != FREE && kind != REMOVE && kind != DONTNEED_LOCKED)
		return 0;
	if (bytes < HUGE_PAGE_BYTES)
		__sync_fetch_and_add(&totals->inflated_bytes, bytes);
	else
		__sync_fetch_and_add(&totals->discarded_bytes, bytes);
	return 0;
}

/* This function is global, so that the verifier checks it once and not for each turn of a loop. */
__noinline int report_slot(int32_t pid, uint64_t address)
{
	struct kvm_memory_slot___slots *slot = (void *)address;
	struct ks_bpf_slot_event event;

	__builtin_memset(&event, 0, sizeof(event));
	event.pid = pid;
	event.action = KS_SLOT_FOUND;
	event.slot.id = (uint16_t)BPF_CORE_READ(slot, id);
	event.slot.flags = BPF_CORE_READ(slot, flags);
	event.slot.bytes = BPF_CORE_READ(slot, npages) << page_shift;
	event.slot.hva = BPF_CORE_READ(slot, userspace_addr);
	return submit(&event);
}

__noinline int report_chain(int32_t pid, uint64_t node, uint64_t link_offset)
{
	for (int i = 0; node && i < SLOTS_PER_BUCKET; i++, node = word_at(node, 0))
		report_slot(pid, node - link_offset);
	return 0;
}

/* Reports the slots of every VM of the host, so that a migration under way is known too. */
SEC("iter/task_file")
int list_slots(struct bpf_iter__task_file *context)
{
	const uint64_t kvm_vm = 0x6d762d6d766b, seven_bytes = UINT64_MAX >> 8; /* "kvm-vm" */
	struct task_struct___slots *task = context->task;
	struct file___slots *file = context->file;

	if (!task || !file ||
	    (word_at((uint64_t)BPF_CORE_READ(file, f_path.dentry, d_name.name), 0) & seven_bytes) !=
		    kvm_vm)
		return 0;

	struct kvm___slots *kvm = BPF_CORE_READ(file, private_data);
	struct kvm_memslots___hashed *hashed = (void *)word_at((uint64_t)&kvm->memslots, 0);
	struct kvm_memslots___listed *listed = (void *)hashed;
	int32_t pid = BPF_CORE_READ(task, tgid);

	if (bpf_core_field_exists(listed->used_slots)) {
		uint64_t first = (uint64_t)listed + bpf_core_field_offset(listed->memslots);
		int count = BPF_CORE_READ(listed, used_slots);

		for (int i = 0; i < SLOT_BUCKETS * SLOTS_PER_BUCKET && i < count; i++)
			report_slot(pid,
				    first + i * bpf_core_type_size(struct kvm_memory_slot___slots));
		return 0;
	}

	uint64_t link_offset = bpf_core_field_offset(struct kvm_memory_slot___slots, id_node) +
			       (uint64_t)BPF_CORE_READ(hashed, node_idx) * 2 * sizeof(void *);

	for (uint32_t bucket = 0; bucket < SLOT_BUCKETS; bucket++)
		report_chain(pid, word_at((uint64_t)&hashed->id_hash, bucket), link_offset);
	return 0;
}
