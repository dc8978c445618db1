#include "analysis/why/rules/exit_cost.h"

#include "base/text.h"

/*
 * Host and guest each tick up to 1,000 times a second, a tick of the guest takes two exits, and
 * sampling adds its own. On hardware that costs next to nothing. Where it does not, as in a nested
 * or emulated host, it is still nothing that the VM's owner could change.
 */
#define ROUTINE_EXITS_PER_S 4000

/* A VM may have got its name after its first exit, so names count only where a pid was reused. */
static bool is_own(const struct ks_case *c, const struct ks_exit_load *load)
{
	bool has_name = false;

	for (const struct ks_exit_load *other = ks_map_get(&c->exits->by_pid, (uint32_t)c->pid);
	     other && !has_name; other = other->next_of_pid)
		has_name = !strcmp(other->owner.vm, c->name);
	return !has_name || !strcmp(load->owner.vm, c->name);
}

static const struct ks_exit_load *skip_others(const struct ks_case *c,
					      const struct ks_exit_load *load)
{
	while (load && !is_own(c, load))
		load = load->next_of_pid;
	return load;
}

const struct ks_exit_load *ks_case_first_load(const struct ks_case *c)
{
	return c->exits ? skip_others(c, ks_map_get(&c->exits->by_pid, (uint32_t)c->pid)) : NULL;
}

const struct ks_exit_load *ks_case_next_load(const struct ks_case *c,
					     const struct ks_exit_load *load)
{
	return skip_others(c, load->next_of_pid);
}

const struct ks_exit_load *ks_case_exit_load(const struct ks_case *c,
					     const struct ks_vcpu_account *vcpu)
{
	const struct ks_exit_load *load = ks_case_first_load(c);

	while (load && load->tid != vcpu->tid)
		load = ks_case_next_load(c, load);
	return load;
}

bool ks_exit_source_is_balloon(const struct ks_exit_source *source)
{
	return source->is_device && strstr(source->name, "balloon");
}

static bool is_interrupt_controller(const char *device)
{
	return !strcmp(device, "the APIC") || ks_ends_with(device, "GIC");
}

/* Returns the share of @count routine exits that ticks do not account for. */
static double excess_of(uint64_t count, uint64_t wall_ns)
{
	double usual = ROUTINE_EXITS_PER_S * (double)wall_ns / KS_NS_PER_S;

	return (double)count > usual ? 1 - usual / (double)count : 0;
}

static void add_sum(struct ks_exit_sum *total, struct ks_exit_sum more)
{
	total->count += more.count;
	total->time_ns += more.time_ns;
}

/* The exits of each device, over all its registers. */
struct device_sums {
	struct ks_interner names;
	KS_VEC(struct ks_exit_sum) list;
};

static void device_sums_fini(struct device_sums *sums)
{
	ks_interner_fini(&sums->names);
	free(sums->list.items);
}

/*
 * Returns the exits in which the guest has reached its interrupt controller through memory. With
 * @only_known, it leaves out MSRs, and addresses of which nothing says what they are.
 */
static struct ks_exit_sum sum_devices(const struct ks_case *c, const struct ks_exit_load *load,
				      bool only_known, struct device_sums *devices)
{
	const struct ks_device_map *map = c->vm ? &c->vm->devices : NULL;
	struct ks_exit_sum routine = { 0 };
	KS_SCOPED(ks_buf) name = { 0 };

	KS_MAP_FOR_EACH(slot, &load->by_access) {
		const struct ks_access_sum *total = slot->value;
		enum ks_space space = total->access.space;

		if (only_known &&
		    !(ks_space_has_devices(space) && (ks_access_is_well_known(total->access) ||
						      ks_device_map_find(map, total->access))))
			continue;
		name.len = 0;
		ks_device_map_device(map, total->access, &name);

		uint32_t index = ks_intern(&devices->names, name.items, name.len);

		add_sum(index < devices->list.len ? &devices->list.items[index]
						  : KS_VEC_ADD(&devices->list),
			total->sum);
		if (space != KS_SPACE_MSR && space != KS_SPACE_SYSREG &&
		    is_interrupt_controller(ks_buf_text(&name)))
			add_sum(&routine, total->sum);
	}
	return routine;
}

/* Routine exits count by their @excess. A device says more than a reason, and so counts double. */
static struct ks_exit_source find_source(struct ks_case *c, const struct ks_exit_load *load,
					 const struct device_sums *devices, double excess)
{
	struct ks_exit_source source = { 0 };
	double most_ns = 0;

	for (size_t i = 0; i < load->by_reason.len; i++) {
		const struct ks_exit_reason *reason = &c->exits->reasons.items[i];
		struct ks_exit_sum sum = load->by_reason.items[i];
		double time_ns = (double)sum.time_ns * (reason->is_routine ? excess : 1);

		if (!reason->is_halt && time_ns > most_ns) {
			most_ns = time_ns;
			source = (struct ks_exit_source){ reason->name, false, sum };
		}
	}
	for (size_t i = 0; i < devices->list.len; i++) {
		const char *name = devices->names.keys.items[i].data;
		struct ks_exit_sum sum = devices->list.items[i];
		double time_ns =
			2 * (double)sum.time_ns * (is_interrupt_controller(name) ? excess : 1);

		if (time_ns > most_ns) {
			most_ns = time_ns;
			source = (struct ks_exit_source){ name, true, sum };
		}
	}
	if (source.is_device)
		source.name = ks_case_format(c, "%s", source.name);
	return source;
}

struct ks_exit_cost ks_exit_cost_of_load(struct ks_case *c, const struct ks_exit_load *load,
					 uint64_t wall_ns)
{
	KS_SCOPED(device_sums) devices = { 0 };
	struct ks_exit_sum routine = sum_devices(c, load, false, &devices);
	uint64_t all_ns = 0;

	for (size_t i = 0; i < load->by_reason.len; i++) {
		const struct ks_exit_reason *reason = &c->exits->reasons.items[i];

		all_ns += reason->is_halt ? 0 : load->by_reason.items[i].time_ns;
		if (reason->is_routine)
			add_sum(&routine, load->by_reason.items[i]);
	}

	uint64_t routine_ns = KS_MIN(routine.time_ns, all_ns);
	double excess = excess_of(routine.count, wall_ns);

	return (struct ks_exit_cost){ all_ns - routine_ns + (uint64_t)((double)routine_ns * excess),
				      find_source(c, load, &devices, excess) };
}

static void add_source(struct ks_exit_cost *cost, struct ks_exit_source source)
{
	cost->time_ns += source.sum.time_ns;
	if (source.sum.time_ns > cost->source.sum.time_ns)
		cost->source = source;
}

/* The exits for these reasons are counted by their devices. */
static bool reaches_devices(const char *reason)
{
	return !strcasecmp(reason, "io") || !strcasecmp(reason, "io_instruction") ||
	       !strcasecmp(reason, "ept_misconfig");
}

struct ks_exit_cost ks_exit_cost_beside_memory(struct ks_case *c, const struct ks_exit_load *load)
{
	KS_SCOPED(device_sums) devices = { 0 };
	struct ks_exit_cost cost = { 0 };

	sum_devices(c, load, true, &devices);
	for (size_t i = 0; i < devices.list.len; i++) {
		struct ks_exit_source device = { devices.names.keys.items[i].data, true,
						 devices.list.items[i] };

		if (!is_interrupt_controller(device.name) && !ks_exit_source_is_balloon(&device))
			add_source(&cost, device);
	}
	for (size_t i = 0; i < load->by_reason.len; i++) {
		const struct ks_exit_reason *reason = &c->exits->reasons.items[i];
		struct ks_exit_source source = { reason->name, false, load->by_reason.items[i] };

		if (!reason->is_halt && !reason->is_routine && !reaches_devices(reason->name) &&
		    !ks_exit_reason_is_fault(reason->name))
			add_source(&cost, source);
	}
	if (cost.source.is_device)
		cost.source.name = ks_case_format(c, "%s", cost.source.name);
	return cost;
}

static struct ks_access access_of(const struct ks_kvm_arch *arch, uint64_t device)
{
	struct ks_access access = { KS_SPACE_PORT, ks_access_key(device & ~KS_DEVICE_PORT, false) };
	const struct ks_kvm_kind *mmio;

	if (!(device & KS_DEVICE_PORT))
		access.space =
			ks_kvm_kind_find(arch, "mmio", &mmio, NULL) ? KS_SPACE_MMIO : mmio->space;
	return access;
}

struct ks_exit_cost ks_exit_cost_of_account(struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const struct ks_vcpu_counts *counts = &vcpu->counts;
	uint64_t device_exits = KS_MIN(counts->busiest.exits, counts->exits);
	KS_SCOPED(ks_buf) name = { 0 };

	ks_device_map_device(c->vm ? &c->vm->devices : NULL,
			     access_of(c->summary->budget->arch, counts->busiest.device), &name);
	if (is_interrupt_controller(ks_buf_text(&name)))
		device_exits = 0;

	double others = 1 - ks_share_of(device_exits, counts->exits);
	double excess = excess_of(counts->exits - device_exits, ks_wall_ns(counts->part_ns));
	struct ks_exit_cost cost = {
		.time_ns = counts->part_ns[KS_PART_VMM] + counts->part_ns[KS_PART_BLOCKED] +
			   (uint64_t)((double)counts->part_ns[KS_PART_KVM] *
				      (1 - others * (1 - excess))),
	};

	if (counts->busiest.exits > counts->exits / 4)
		cost.source = (struct ks_exit_source){ ks_case_format(c, "%s", ks_buf_text(&name)),
						       true,
						       { .count = counts->busiest.exits } };
	return cost;
}
