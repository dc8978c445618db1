/*
 * doorbells.bpf.c - counts vCPUs' writes to each address, the threads that they wake within the
 * same exit, and each thread's MSIs, as analysis/io/doorbells.c does with a recording's events.
 */
#include "capture/bpf/doorbell_maps.h"
#include "capture/bpf/kernel.h"

#define MMIO_WRITE 2
#define PORT_WRITE 1

struct task_struct___doorbells {
	int pid, tgid;
	char comm[16];
} __attribute__((preserve_access_index));

/* The exit that a CPU is handling. KVM traces a write before its wake-up, but a fast one after. */
struct cpu_state {
	uint32_t tid; /* of the vCPU that last entered its guest here */
	bool has_written;
	uint64_t written;
	uint64_t woken; /* a task that no write has woken so far; or 0 */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, uint32_t);
	__type(value, struct cpu_state);
} cpus SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_DOORBELL_ROWS);
	__type(key, struct ks_bpf_doorbell_key);
	__type(value, struct ks_bpf_doorbell_row);
} rows SEC(".maps");

uint64_t map_full_events;

static __always_inline struct cpu_state *this_cpu(void)
{
	return bpf_map_lookup_elem(&cpus, &(uint32_t){ 0 });
}

static __always_inline void count(uint64_t what, uint64_t woken_task)
{
	const struct task_struct___doorbells *woken = (void *)woken_task;
	uint64_t ids = bpf_get_current_pid_tgid();
	struct ks_bpf_doorbell_key key = { what, (uint32_t)ids,
					   woken ? BPF_CORE_READ(woken, pid) : 0 };
	struct ks_bpf_doorbell_row *row = bpf_map_lookup_elem(&rows, &key);

	if (row) {
		row->count++;
		return;
	}

	struct ks_bpf_doorbell_row first = { 1, .pid = ids >> 32 };

	if (woken) {
		first.woken_pid = BPF_CORE_READ(woken, tgid);
		BPF_CORE_READ_STR_INTO(&first.woken_comm, woken, comm);
	}
	if (bpf_map_update_elem(&rows, &key, &first, BPF_ANY))
		__sync_fetch_and_add(&map_full_events, 1);
}

static __always_inline int count_write(uint64_t address, uint64_t kind)
{
	uint64_t what = address << KS_BPF_ADDRESS_SHIFT | kind;
	uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();
	struct cpu_state *cpu = this_cpu();

	if (!cpu)
		return 0;
	count(what, 0);
	if (kind == KS_BPF_FAST_MMIO && cpu->woken && cpu->tid == tid)
		count(what, cpu->woken);
	*cpu = (struct cpu_state){ tid, kind != KS_BPF_FAST_MMIO, .written = what };
	return 0;
}

SEC("raw_tp/kvm_entry")
int on_entry(struct bpf_raw_tracepoint_args *event)
{
	struct cpu_state *cpu = this_cpu();

	if (cpu)
		*cpu = (struct cpu_state){ .tid = (uint32_t)bpf_get_current_pid_tgid() };
	return 0;
}

/* The arguments are the type, the length and the gpa. */
SEC("raw_tp/kvm_mmio")
int on_mmio(struct bpf_raw_tracepoint_args *event)
{
	return (uint32_t)event->args[0] == MMIO_WRITE ? count_write(event->args[2], KS_BPF_MMIO)
						      : 0;
}

SEC("raw_tp/kvm_fast_mmio")
int on_fast_mmio(struct bpf_raw_tracepoint_args *event)
{
	return count_write(event->args[0], KS_BPF_FAST_MMIO);
}

/* The arguments are the direction and the port. */
SEC("raw_tp/kvm_pio")
int on_port(struct bpf_raw_tracepoint_args *event)
{
	return (uint32_t)event->args[0] == PORT_WRITE
		       ? count_write((uint32_t)event->args[1], KS_BPF_PORT)
		       : 0;
}

SEC("raw_tp/kvm_msi_set_irq")
int on_msi(struct bpf_raw_tracepoint_args *event)
{
	count(KS_BPF_MSI, 0);
	return 0;
}

SEC("raw_tp/sched_waking")
int on_waking(struct bpf_raw_tracepoint_args *event)
{
	struct cpu_state *cpu = this_cpu();

	if (!cpu || cpu->tid != (uint32_t)bpf_get_current_pid_tgid())
		return 0;
	if (cpu->has_written)
		count(cpu->written, event->args[0]);
	else
		cpu->woken = event->args[0];
	cpu->has_written = false;
	return 0;
}
