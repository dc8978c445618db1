#include "analysis/why/rules/exit_cost.h"

#include <fnmatch.h>

#include "base/text.h"

/*
 * Host and guest each tick up to 1,000 times a second, a tick of the guest takes two exits, and
 * sampling adds its own. On hardware that costs next to nothing. Where it does not, as in a nested
 * or emulated host, it is still nothing that the VM's owner could change.
 */
#define ROUTINE_EXITS_PER_S 4000

/* The exits of interrupts, timers and the interrupt controller, on any architecture. */
static const char *const routine_reasons[] = {
	"*interrupt*",	    "vintr",  "*nmi*",	     "msr*",
	"apic_*",	    "avic_*", "eoi_induced", "tpr_below_*",
	"preemption_timer", "irq*",   "sys64",	     "*decrementer",
	"h_*irr*",	    "h_eoi",
};

static bool is_routine_reason(const char *name)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(routine_reasons); i++)
		if (!fnmatch(routine_reasons[i], name, FNM_CASEFOLD))
			return true;
	return false;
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

/* Exits summed under the name of their reason or device. */
struct named_sums {
	struct ks_interner names;
	KS_VEC(struct ks_exit_sum) list;
};

static void named_sums_fini(struct named_sums *sums)
{
	ks_interner_fini(&sums->names);
	free(sums->list.items);
}

static void add_sum(struct ks_exit_sum *total, struct ks_exit_sum more)
{
	total->count += more.count;
	total->time_ns += more.time_ns;
}

static void add_named(struct named_sums *sums, const char *name, struct ks_exit_sum sum)
{
	uint32_t index = ks_intern(&sums->names, name, strlen(name));

	add_sum(index < sums->list.len ? &sums->list.items[index] : KS_VEC_ADD(&sums->list), sum);
}

/* Returns the costliest of @sums, where one that @is_routine counts only by its @excess. */
static struct ks_exit_source costliest(struct ks_case *c, const struct named_sums *sums,
				       bool (*is_routine)(const char *), double excess,
				       double *time_ns)
{
	struct ks_exit_source source = { 0 };

	*time_ns = 0;
	for (size_t i = 0; i < sums->list.len; i++) {
		const char *name = sums->names.keys.items[i].data;
		double own_ns =
			(double)sums->list.items[i].time_ns * (is_routine(name) ? excess : 1);

		if (own_ns > *time_ns) {
			*time_ns = own_ns;
			source = (struct ks_exit_source){ name, .sum = sums->list.items[i] };
		}
	}
	source.name = source.name ? ks_case_format(c, "%s", source.name) : NULL;
	return source;
}

static void sum_reasons(const struct ks_exit_loads *loads, const struct ks_exit_load *load,
			struct named_sums *reasons)
{
	KS_SCOPED(ks_buf) name = { 0 };

	for (size_t i = 0; i < load->by_reason.len; i++) {
		if (!load->by_reason.items[i].count ||
		    ks_kvm_is_halt(loads->kind, loads->keys.items[i]))
			continue;
		name.len = 0;
		ks_key_name(loads->names, loads->kind, loads->keys.items[i], &name);
		add_named(reasons, ks_buf_text(&name), load->by_reason.items[i]);
	}
}

/* Without virtual interrupts, a guest reaches a memory-mapped controller through page faults. */
static void sum_devices(const struct ks_case *c, const struct ks_exit_load *load,
			struct named_sums *devices, struct ks_exit_sum *routine_faults)
{
	KS_SCOPED(ks_buf) name = { 0 };

	KS_MAP_FOR_EACH(slot, &load->by_access) {
		const struct ks_access_sum *total = slot->value;
		enum ks_space space = total->access.space;

		name.len = 0;
		ks_device_map_device(c->vm ? &c->vm->devices : NULL, total->access, &name);
		add_named(devices, ks_buf_text(&name), total->sum);
		if (space != KS_SPACE_MSR && space != KS_SPACE_SYSREG &&
		    is_interrupt_controller(ks_buf_text(&name)))
			add_sum(routine_faults, total->sum);
	}
}

struct ks_exit_cost ks_exit_cost_of_load(struct ks_case *c, const struct ks_exit_load *load,
					 uint64_t wall_ns)
{
	KS_SCOPED(named_sums) reasons = { 0 };
	KS_SCOPED(named_sums) devices = { 0 };
	struct ks_exit_sum routine = { 0 };
	uint64_t all_ns = 0;

	sum_reasons(c->exits, load, &reasons);
	sum_devices(c, load, &devices, &routine);
	for (size_t i = 0; i < reasons.list.len; i++) {
		all_ns += reasons.list.items[i].time_ns;
		if (is_routine_reason(reasons.names.keys.items[i].data))
			add_sum(&routine, reasons.list.items[i]);
	}

	uint64_t routine_ns = KS_MIN(routine.time_ns, all_ns);
	double excess = excess_of(routine.count, wall_ns), device_ns, reason_ns;
	struct ks_exit_cost cost = {
		all_ns - routine_ns + (uint64_t)((double)routine_ns * excess),
		costliest(c, &devices, is_interrupt_controller, excess, &device_ns),
	};
	struct ks_exit_source reason =
		costliest(c, &reasons, is_routine_reason, excess, &reason_ns);

	cost.source.is_device = true;
	if (device_ns <= reason_ns / 2)
		cost.source = reason;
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
