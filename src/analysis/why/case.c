#include "analysis/why/case.h"

#include "analysis/vcpu/vcpu_report.h"

void ks_case_fini(struct ks_case *c)
{
	free(c->causes.items);
	free(c->unchecked.items);
	ks_map_fini(&c->claims);
}

void *ks_case_require(struct ks_case *c, const struct ks_analysis *analysis)
{
	void *state = ks_case_state(c, analysis);

	if (state)
		return state;

	const char *obstacle = c->analyses ? ks_analysis_obstacle(c->analyses, analysis)
					   : "this view does not measure it";
	/* Each analysis advises its own recording command, but only one records all evidence. */
	const char *advice = strstr(obstacle, "; record with ");

	if (advice)
		ks_case_unchecked(c, "%.*s; " KS_RECORD_EVIDENCE, (int)(advice - obstacle),
				  obstacle);
	else
		ks_case_unchecked(c, "%s", obstacle);
	return NULL;
}

const struct ks_vm_summary *ks_case_require_vcpus(struct ks_case *c)
{
	uint64_t longest_ns = 0;

	if (!c->vcpus && !ks_case_require(c, &ks_vcpu_analysis))
		return NULL;
	for (size_t i = 0; c->vcpus && i < c->vcpus->vcpu_count; i++) {
		const uint64_t *part_ns = c->vcpus->vcpus[i]->counts.part_ns;
		uint64_t wall_ns = ks_wall_ns(part_ns);

		longest_ns = KS_MAX(longest_ns, wall_ns);
		if (wall_ns >= KS_MIN_JUDGED_NS && part_ns[KS_PART_UNKNOWN] > wall_ns / 2)
			ks_case_unchecked(
				c, "most of the time of %s is unknown, because %s",
				ks_vcpu_label(c->summary, c->vcpus->vcpus[i]),
				c->summary->budget->lost_events
					? "events were lost; raise -m, or choose fewer VMs"
					: "no event shows its state");
	}
	if (longest_ns < KS_MIN_JUDGED_NS)
		ks_case_unchecked(c, KS_TOO_SHORT);
	return c->vcpus;
}

bool ks_case_is_about(const struct ks_case *c, const struct ks_machine *vm)
{
	return vm && c->vm && vm->pid == c->vm->pid &&
	       ks_machine_pid_reuses(vm) == ks_machine_pid_reuses(c->vm);
}

const char *ks_case_format(struct ks_case *c, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	const char *text = ks_arena_vformat(c->arena, fmt, args);

	va_end(args);
	return text;
}

const char *ks_case_time(struct ks_case *c, double time_ns)
{
	static const char *const units[] = { "ns", "µs", "ms", "s" };
	size_t unit = 0;

	for (; time_ns >= 999.5 && unit + 1 < KS_ARRAY_LEN(units); unit++)
		time_ns /= 1000;
	return ks_case_format(c, "%.*f %s", unit && time_ns < 9.95, time_ns, units[unit]);
}

int ks_rate_decimals(double rate)
{
	int decimals = rate > 0 && rate < 9.95;

	for (; rate > 0 && rate < 0.095; decimals++)
		rate *= 10;
	return decimals;
}

void ks_case_add(struct ks_case *c, struct ks_cause cause)
{
	cause.kind = c->checking;
	cause.share = KS_MIN(cause.share, 1.0);
	KS_VEC_PUSH(&c->causes, cause);
}

void ks_case_unchecked(struct ks_case *c, const char *fmt, ...)
{
	va_list args;

	if (c->unchecked.len && c->unchecked.items[c->unchecked.len - 1].kind == c->checking)
		return;
	va_start(args, fmt);
	KS_VEC_PUSH(&c->unchecked,
		    (struct ks_unchecked){ c->checking, ks_arena_vformat(c->arena, fmt, args) });
	va_end(args);
}

struct ks_cause *ks_case_find(struct ks_case *c, enum ks_cause_kind kind)
{
	struct ks_cause *found = NULL;

	KS_VEC_FOR_EACH(cause, &c->causes)
		if (cause->kind == kind && (!found || cause->share > found->share))
			found = cause;
	return found;
}

void ks_case_claim(struct ks_case *c, int32_t tid, enum ks_part part, uint64_t time_ns)
{
	uint64_t *claimed_ns = ks_map_get(&c->claims, (uint32_t)tid);

	if (!claimed_ns) {
		claimed_ns = ks_arena_alloc(c->arena, KS_PART_COUNT * sizeof(*claimed_ns));
		ks_map_put(&c->claims, (uint32_t)tid, claimed_ns);
	}
	claimed_ns[part] += KS_MIN(time_ns, UINT64_MAX - claimed_ns[part]);
}

uint64_t ks_case_unclaimed_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu,
			      enum ks_part part)
{
	const uint64_t *claimed_ns = ks_map_get(&c->claims, (uint32_t)vcpu->tid);
	uint64_t time_ns = vcpu->counts.part_ns[part];

	return time_ns - (claimed_ns ? KS_MIN(claimed_ns[part], time_ns) : 0);
}
