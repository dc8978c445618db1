#include "guest/kernel/pressure.h"

#include "guest/kernel/symbols.h"
#include "guest/kernel/tasks.h"

/* No kernel has nearly so many items in either of its enums. */
#define MAX_ITEMS 512

/* The members of enum vm_event_item. Only the first two count the reclaim within a cgroup too. */
static const struct event {
	const char *name;
	enum ks_guest_counter counter;
	bool counts_pages;
} events[] = {
	{ "PGSCAN_ANON", KS_GUEST_SCANNED_PAGES, false },
	{ "PGSCAN_FILE", KS_GUEST_SCANNED_PAGES, false },
	{ "PSWPIN", KS_GUEST_SWAP_INS, false },
	{ "ZSWPIN", KS_GUEST_SWAP_INS, false },
	{ "OOM_KILL", KS_GUEST_OOM_KILLS, false },
	{ "BALLOON_INFLATE", KS_GUEST_INFLATED_BYTES, true },
	{ "BALLOON_DEFLATE", KS_GUEST_DEFLATED_BYTES, true },
};

#define EVENT_COUNT KS_ARRAY_LEN(events)

struct cpu_totals {
	bool has_events, has_stall;
	uint64_t events[EVENT_COUNT];
	uint32_t stalled_ns;
};

struct ks_guest_pressure {
	/* These are per-CPU variables, or 0. */
	uint64_t events_gva, psi_gva;
	uint32_t event_offsets[EVENT_COUNT];
	uint32_t psi_offsets[2]; /* of the stalled time, and of the time of the latest change */
	KS_VEC(struct cpu_totals) cpus;

	uint64_t refaults_gva; /* of a total over all CPUs, or 0 */
	uint64_t refaults;
	bool has_refaults;
};

static uint32_t item_offset(const struct ks_btf *btf, const char *type, const char *name,
			    uint32_t base, uint32_t item_bytes)
{
	uint32_t item = ks_btf_enumerator(btf, type, name);

	return item < MAX_ITEMS && base != KS_BTF_ABSENT ? base + item * item_bytes : KS_BTF_ABSENT;
}

/* Before Linux 5.9 only the pages of files were counted, and the item's name did not say so. */
static uint64_t find_refaults(const struct ks_guest_kernel *kernel)
{
	uint32_t item =
		KS_MIN(ks_btf_enumerator(kernel->btf, "node_stat_item", "WORKINGSET_REFAULT_FILE"),
		       ks_btf_enumerator(kernel->btf, "node_stat_item", "WORKINGSET_REFAULT"));
	uint64_t totals_gva = item < MAX_ITEMS ? ks_guest_symbol(kernel, "vm_node_stat") : 0;

	return totals_gva ? totals_gva + item * sizeof(uint64_t) : 0;
}

struct ks_guest_pressure *ks_guest_pressure_new(const struct ks_guest_kernel *kernel)
{
	const struct ks_btf *btf = kernel->btf;
	uint32_t psi = ks_btf_struct(btf, "psi_group_cpu");
	struct ks_guest_pressure found = {
		.psi_offsets = { item_offset(btf, "psi_states", "PSI_MEM_SOME",
					     ks_btf_offset(btf, psi, "times"), sizeof(uint32_t)),
				 ks_btf_offset(btf, psi, "state_start") },
	};
	bool has_events = false;

	if (!kernel->space.paging || !kernel->at.per_cpu_offsets)
		return NULL;
	for (size_t i = 0; i < EVENT_COUNT; i++) {
		found.event_offsets[i] =
			item_offset(btf, "vm_event_item", events[i].name, 0, sizeof(uint64_t));
		has_events |= found.event_offsets[i] != KS_BTF_ABSENT;
	}
	if (has_events)
		found.events_gva = ks_guest_symbol(kernel, "vm_event_states");
	if (KS_HAS_MEMBERS(found.psi_offsets[0], found.psi_offsets[1]))
		found.psi_gva = ks_guest_symbol(kernel, "system_group_pcpu");
	if (!found.events_gva && !found.psi_gva)
		return NULL;
	found.refaults_gva = find_refaults(kernel);
	return memcpy(KS_NEW(struct ks_guest_pressure), &found, sizeof(found));
}

void ks_guest_pressure_free(struct ks_guest_pressure *pressure)
{
	if (pressure)
		free(pressure->cpus.items);
	free(pressure);
}

static void read_events(const struct ks_guest_pressure *pressure, struct ks_vspace *space,
			uint64_t cpu_offset, struct cpu_totals *cpu, struct ks_guest_gains *gains)
{
	uint64_t now[EVENT_COUNT];

	if (!pressure->events_gva || !ks_vspace_members(space, cpu_offset + pressure->events_gva,
							pressure->event_offsets, EVENT_COUNT, now))
		return;
	for (size_t i = 0; i < EVENT_COUNT; i++) {
		/* A CPU that goes offline gives its counts to another. */
		uint64_t gain =
			cpu->has_events && now[i] > cpu->events[i] ? now[i] - cpu->events[i] : 0;

		gains->has[events[i].counter] |= pressure->event_offsets[i] != KS_BTF_ABSENT;
		gains->values[events[i].counter] +=
			events[i].counts_pages ? gain << space->paging->page_shift : gain;
		cpu->events[i] = now[i];
	}
	cpu->has_events = true;
}

/* A kernel that was booted with psi=0 has the struct, but never notes a change in it. */
static void read_stall(const struct ks_guest_pressure *pressure, struct ks_vspace *space,
		       uint64_t cpu_offset, struct cpu_totals *cpu, struct ks_guest_gains *gains)
{
	uint64_t now[2], *most_ns = &gains->values[KS_GUEST_STALLED_NS];

	if (!pressure->psi_gva ||
	    !ks_vspace_members(space, cpu_offset + pressure->psi_gva, pressure->psi_offsets, 2,
			       now) ||
	    !now[1])
		return;
	gains->has[KS_GUEST_STALLED_NS] = true;
	if (cpu->has_stall)
		*most_ns = KS_MAX(*most_ns, (uint32_t)((uint32_t)now[0] - cpu->stalled_ns));
	cpu->stalled_ns = (uint32_t)now[0];
	cpu->has_stall = true;
}

static void read_refaults(struct ks_guest_pressure *pressure, struct ks_vspace *space,
			  struct ks_guest_gains *gains)
{
	uint64_t now;

	if (!pressure->refaults_gva ||
	    !ks_vspace_members(space, pressure->refaults_gva, &(uint32_t){ 0 }, 1, &now))
		return;
	gains->has[KS_GUEST_REFAULTS] = true;
	if (pressure->has_refaults && now > pressure->refaults)
		gains->values[KS_GUEST_REFAULTS] = now - pressure->refaults;
	pressure->refaults = now;
	pressure->has_refaults = true;
}

struct ks_guest_gains ks_guest_pressure_read(struct ks_guest_pressure *pressure,
					     struct ks_guest_kernel *kernel)
{
	struct ks_vspace *space = &kernel->space;
	uint32_t count = ks_guest_cpu_count(kernel);
	struct ks_guest_gains gains = { 0 };

	while (pressure->cpus.len < count)
		KS_VEC_ADD(&pressure->cpus);
	for (uint32_t i = 0; i < count; i++) {
		uint64_t offset =
			ks_vspace_u64(space, kernel->at.per_cpu_offsets + sizeof(offset) * i);

		if (!offset)
			continue;
		read_events(pressure, space, offset, &pressure->cpus.items[i], &gains);
		read_stall(pressure, space, offset, &pressure->cpus.items[i], &gains);
	}
	read_refaults(pressure, space, &gains);
	return gains;
}

size_t ks_guest_pressure_cpu_count(const struct ks_guest_pressure *pressure)
{
	return pressure->cpus.len;
}
