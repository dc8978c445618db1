#include "analysis/io/doorbells.h"

#include "base/text.h"

#define MAX_ADDRESSES 4096
#define MAX_VCPUS 4096
/* A wake-up that is further from a write than this has another cause. */
#define PAIRING_NS KS_NS_PER_MS
/* In an event's common_flags: it came in a hard interrupt, a soft one or an NMI. */
#define IN_INTERRUPT (0x08 | 0x10 | 0x40)

/* KVM traces a write before the wake-up that it causes, but a fast write after it. */
struct ringing_vcpu {
	struct ks_doorbell_sum *written; /* NULL once it has woken a thread */
	uint64_t written_ns;
	struct ks_io_backend woken; /* by no write so far; its tid is 0 if there is none */
	uint64_t woken_ns;
};

static void free_values(struct ks_map *map)
{
	KS_MAP_FOR_EACH(slot, map)
		free(slot->value);
	ks_map_fini(map);
}

void ks_vm_doorbells_fini(struct ks_vm_doorbells *doorbells)
{
	free_values(&doorbells->by_access);
	free_values(&doorbells->by_vcpu);
}

static bool is_event(const struct ks_attr *attr, const char *system, const char *name)
{
	return !strcmp(attr->tracepoint->system, system) && !strcmp(attr->tracepoint->name, name);
}

struct ks_io_event ks_io_event_of(const struct ks_header *header, const struct ks_kvm_arch *arch,
				  const struct ks_attr *attr)
{
	struct ks_io_event event = { .access = ks_exit_detail_event_of(arch, attr,
								       KS_EXIT_DETAIL_ACCESS) };
	/* sched_wakeup may come on the sleeper's CPU, where it does not tell who woke it. */
	const char *wake = ks_header_find_tracepoint(header, "sched", "sched_waking")
				   ? "sched_waking"
				   : "sched_wakeup";

	if (!ks_attr_suits_rules(attr))
		return event;
	if (event.access.kind && ks_space_has_devices(event.access.space))
		event.type = KS_IO_ACCESS;
	else if (is_event(attr, "sched", wake))
		event.type = KS_IO_WAKE;
	else if (is_event(attr, "kvm", "kvm_entry"))
		event.type = KS_IO_ENTRY;
	else if (is_event(attr, "kvm", "kvm_msi_set_irq"))
		event.type = KS_IO_MSI;
	event.tid = ks_tracepoint_field(attr->tracepoint, "pid");
	event.comm = ks_tracepoint_field(attr->tracepoint, "comm");
	event.flags = ks_tracepoint_field(attr->tracepoint, "common_flags");
	return event;
}

/* Returns NULL if @map is full. */
static void *find_or_add(struct ks_map *map, uint64_t key, size_t size, size_t limit)
{
	void *value = ks_map_get(map, key);

	if (!value && map->len < limit)
		ks_map_put(map, key, value = ks_calloc(1, size));
	return value;
}

static struct ks_doorbell_sum *find_doorbell(struct ks_vm_doorbells *doorbells,
					     struct ks_access access)
{
	struct ks_doorbell_sum *doorbell =
		find_or_add(&doorbells->by_access, (uint64_t)access.space << 56 ^ access.key,
			    sizeof(*doorbell), MAX_ADDRESSES);

	if (doorbell)
		doorbell->access = access;
	return doorbell;
}

static void apply_access(struct ks_vm_doorbells *doorbells, struct ringing_vcpu *vcpu,
			 const struct ks_exit_detail_event *event, const struct ks_event *ev,
			 bool counts)
{
	struct ks_access access = { .space = event->space };
	struct ringing_vcpu before = *vcpu;
	uint64_t values[2] = { 0 };

	*vcpu = (struct ringing_vcpu){ 0 };
	ks_rule_fields_read(&event->fields, ev->sample.raw, values);
	event->rule->decode(values, &access.key);
	if (!(access.key & 1))
		return;

	struct ks_doorbell_sum *doorbell = find_doorbell(doorbells, access);

	if (!doorbell)
		return;
	doorbell->writes += counts;
	if (event->rule->shared != KS_SHARED_fast_mmio) {
		*vcpu = (struct ringing_vcpu){ doorbell, .written_ns = ev->time_ns };
		return;
	}
	doorbell->is_fast = true;
	if (before.woken.tid && ev->time_ns - before.woken_ns < PAIRING_NS)
		ks_io_backends_add(&doorbell->woken, &before.woken);
}

/* The kernel's own helpers are woken from whatever task happens to run. */
static bool can_be_backend(const struct ks_machines *machines, const struct ks_io_backend *woken)
{
	static const char *const helpers[] = { "ksoftirqd/", "kworker/", "migration/", "rcu" };
	const struct ks_thread *thread = ks_map_get(&machines->host->threads, (uint32_t)woken->tid);

	for (size_t i = 0; i < KS_ARRAY_LEN(helpers); i++)
		if (ks_starts_with(woken->comm, helpers[i]))
			return false;
	return !thread || thread->vcpu < 0;
}

static void apply_wake(struct ringing_vcpu *vcpu, const struct ks_machines *machines,
		       const struct ks_io_event *event, const struct ks_event *ev, bool counts)
{
	struct ks_io_backend woken = { (int32_t)ks_field_u64(&event->tid, ev->sample.raw),
				       .wakes = counts };
	struct ks_span comm = ks_field_bytes(&event->comm, ev->sample.raw);

	if (comm.len)
		memcpy(woken.comm, comm.data, KS_MIN(comm.len, sizeof(woken.comm) - 1));
	if (ks_field_u64(&event->flags, ev->sample.raw) & IN_INTERRUPT || woken.tid == ev->tid ||
	    !can_be_backend(machines, &woken))
		return;
	if (vcpu->written && ev->time_ns - vcpu->written_ns < PAIRING_NS)
		ks_io_backends_add(&vcpu->written->woken, &woken);
	*vcpu = (struct ringing_vcpu){ .woken = woken, .woken_ns = ev->time_ns };
}

void ks_vm_doorbells_apply(struct ks_vm_doorbells *doorbells, const struct ks_machines *machines,
			   const struct ks_io_event *event, const struct ks_event *ev, bool counts)
{
	struct ringing_vcpu *vcpu =
		find_or_add(&doorbells->by_vcpu, (uint32_t)ev->tid, sizeof(*vcpu), MAX_VCPUS);

	if (!vcpu)
		return;
	if (event->type == KS_IO_ACCESS)
		apply_access(doorbells, vcpu, &event->access, ev, counts);
	else if (event->type == KS_IO_WAKE)
		apply_wake(vcpu, machines, event, ev, counts);
	else
		*vcpu = (struct ringing_vcpu){ 0 };
}

void ks_vm_doorbells_add(struct ks_vm_doorbells *doorbells, const struct ks_machines *machines,
			 const struct ks_doorbell_sum *more)
{
	struct ks_doorbell_sum *doorbell = find_doorbell(doorbells, more->access);

	if (!doorbell)
		return;
	doorbell->writes += more->writes;
	doorbell->is_fast |= more->is_fast;
	for (size_t i = 0; i < more->woken.len; i++)
		if (can_be_backend(machines, &more->woken.list[i]))
			ks_io_backends_add(&doorbell->woken, &more->woken.list[i]);
}

/* A backend that polls or is always busy is not woken again, and so has to be remembered. */
void ks_vm_doorbells_restart(struct ks_vm_doorbells *doorbells)
{
	struct ks_map kept = { 0 };

	KS_MAP_FOR_EACH(slot, &doorbells->by_access) {
		struct ks_doorbell_sum *doorbell = slot->value;

		if (!doorbell->woken.len || kept.len >= MAX_ADDRESSES / 2) {
			free(doorbell);
			continue;
		}
		doorbell->writes = doorbell->woken.list[0].wakes = 0;
		doorbell->woken.len = 1;
		ks_map_put(&kept, slot->key, doorbell);
	}
	ks_map_fini(&doorbells->by_access);
	doorbells->by_access = kept;
	free_values(&doorbells->by_vcpu);
}
