#include "analysis/vcpu/vcpu_diff.h"

#include "analysis/vcpu/vcpu_rows.h"

/* A share that rose by fewer points comes and goes from run to run, and is no regression. */
#define MIN_RISE_POINTS 1

/* The sums of the selected vCPUs. */
struct sums {
	struct ks_vcpu_counts counts;
	struct ks_histogram wakeup_ns;
	bool knows_throttling, knows_io;
};

struct side {
	const struct ks_vcpu_side *given;
	struct ks_vcpu_summary summary;
	struct sums all;
};

/* Unknown time is left out, so that lost events change no share. */
static uint64_t known_ns(const struct ks_vcpu_counts *counts)
{
	return ks_wall_ns(counts->part_ns) - counts->part_ns[KS_PART_UNKNOWN];
}

static void side_init(struct side *side, const struct ks_vcpu_side *given)
{
	*side = (struct side){ given, .all.knows_io = given->budget->knows_io };
	ks_vcpu_summary_init(&side->summary, given->budget, &KS_WHOLE_SCOPE(KS_LEVEL_VCPUS));
	KS_VEC_FOR_EACH(vcpu, &side->summary.vcpus) {
		ks_vcpu_counts_add(&side->all.counts, &(*vcpu)->counts);
		ks_histogram_merge(&side->all.wakeup_ns, &(*vcpu)->wakeup_ns);
		side->all.knows_throttling |= (*vcpu)->knows_throttling;
	}
}

static void side_fini(struct side *side)
{
	ks_histogram_fini(&side->all.wakeup_ns);
	ks_vcpu_summary_fini(&side->summary);
}

int ks_vcpu_side_check(const struct ks_vcpu_side *side, struct ks_error *err)
{
	KS_VEC_FOR_EACH(vcpu, &side->budget->accounts)
		if (!(*vcpu)->left_out && known_ns(&(*vcpu)->counts))
			return 0;
	return ks_fail(
		err, -ENODATA,
		"%s: none of the selected vCPUs has any time, so there is nothing to compare; "
		"`kvmscope vcpu report` shows those that have",
		side->name);
}

/* ---- The parts ---- */

/* Two shares in percent, either of which may not have been measured. */
struct change {
	struct ks_cell before, after;
};

static struct ks_cell points_of(struct change change)
{
	return change.before.known && change.after.known
		       ? ks_real(change.after.real - change.before.real)
		       : ks_unknown();
}

static struct ks_cell share_if(bool known, uint64_t time_ns, const struct ks_vcpu_counts *counts)
{
	return known && known_ns(counts) ? ks_percent(time_ns, known_ns(counts)) : ks_unknown();
}

/* Where only one recording tells throttled time apart, it is compared as steal in both. */
static struct ks_cell share_of(const struct ks_vcpu_counts *counts, enum ks_part part,
			       bool knows_throttling)
{
	uint64_t time_ns = counts->part_ns[part];

	if (part == KS_PART_STEAL && !knows_throttling)
		time_ns += counts->part_ns[KS_PART_THROTTLED];
	return share_if(knows_throttling || part != KS_PART_THROTTLED, time_ns, counts);
}

static void put_points(struct ks_row *row, const char *key, const char *title, struct change change)
{
	ks_row_put_column(row, (struct ks_column){ key, title, KS_PERCENT, .with_sign = true },
			  points_of(change));
}

struct comparison {
	struct ks_row row;
	double limit_percent;
	size_t regressions;
};

static void add_part(struct comparison *comparison, const char *name, const char *within,
		     struct change change, bool is_lost)
{
	struct ks_row *row = &comparison->row;
	struct ks_cell points = points_of(change);
	bool has_limit = comparison->limit_percent >= 0;
	bool is_over = has_limit && is_lost && points.known && points.real >= MIN_RISE_POINTS &&
		       100 * points.real > comparison->limit_percent * change.before.real;
	KS_AUTO_FREE char *label = within ? ks_format("  %s", name) : ks_strdup(name);

	ks_row_put(row, NULL, "Part", KS_TEXT, ks_text(label));
	ks_row_put(row, "name", NULL, KS_TEXT, ks_text(name));
	ks_row_put(row, "within", NULL, KS_TEXT, ks_text(within));
	ks_row_put(row, "percent_before", "Share A", KS_PERCENT, change.before);
	ks_row_put(row, "percent_after", "Share B", KS_PERCENT, change.after);
	put_points(row, "change_points", "Change", change);
	ks_row_put_column(row,
			  (struct ks_column){ "over_limit", has_limit ? "Over limit" : NULL,
					      KS_TEXT, .if_unknown = "" },
			  ks_text(is_over ? "share" : NULL));
	ks_row_end(row);
	comparison->regressions += is_over;
}

static void add_parts(struct comparison *comparison, const struct sums *a, const struct sums *b)
{
	bool throttling = a->knows_throttling && b->knows_throttling;

	for (enum ks_part part = 0; part < KS_PART_UNKNOWN; part++) {
		add_part(comparison, ks_part_name(part), NULL,
			 (struct change){ share_of(&a->counts, part, throttling),
					  share_of(&b->counts, part, throttling) },
			 part != KS_PART_GUEST && part != KS_PART_IDLE);
		if (part == KS_PART_IDLE)
			add_part(comparison, "idle_io", "idle",
				 (struct change){
					 share_if(a->knows_io, a->counts.idle_io_ns, &a->counts),
					 share_if(b->knows_io, b->counts.idle_io_ns, &b->counts) },
				 true);
		if (part == KS_PART_BLOCKED)
			add_part(comparison, "blocked_memory", "blocked",
				 (struct change){
					 share_if(true, a->counts.blocked_memory_ns, &a->counts),
					 share_if(true, b->counts.blocked_memory_ns, &b->counts) },
				 true);
	}
}

/* ---- Each VM ---- */

/* Namesakes in one recording, as a migration or a restart leaves them, count as one VM. */
struct named_vm {
	const char *name;
	struct ks_vcpu_counts counts[2];
};

static void add_vms(struct ks_result *result, struct side sides[2])
{
	bool throttling = sides[0].all.knows_throttling && sides[1].all.knows_throttling;
	KS_VEC(struct named_vm) vms = { 0 };
	KS_SCOPED(ks_map) by_name = { 0 };

	KS_VEC_RESERVE(&vms, sides[0].summary.vms.len + sides[1].summary.vms.len);
	for (size_t side = 0; side < 2; side++) {
		KS_VEC_FOR_EACH(vm, &sides[side].summary.vms) {
			const char *name = ks_result_text(result, vm->vcpus[0]->vm);
			struct named_vm *named =
				ks_map_get(&by_name, (uintptr_t)name) ?: KS_VEC_ADD(&vms);

			named->name = name;
			ks_map_put(&by_name, (uintptr_t)name, named);
			ks_vcpu_counts_add(&named->counts[side], &vm->counts);
		}
	}

	static const char *const keys[KS_PART_UNKNOWN] = {
		"guest_points", "kvm_points",	  "vmm_points",	  "poll_points",
		"idle_points",	"blocked_points", "steal_points", "throttled_points",
	};
	struct ks_row row =
		ks_vcpu_table(result, "vms", vms.len > 1 ? "The change for each VM" : NULL);

	KS_VEC_FOR_EACH(vm, &vms) {
		const struct ks_vcpu_counts *a = &vm->counts[0], *b = &vm->counts[1];

		ks_row_put(&row, "vm", "VM", KS_TEXT, ks_text(vm->name));
		ks_row_put(&row, "vcpu_before_ns", NULL, KS_NS, ks_number(known_ns(a)));
		ks_row_put(&row, "vcpu_after_ns", NULL, KS_NS, ks_number(known_ns(b)));
		ks_row_put(&row, NULL, "In", KS_TEXT,
			   ks_text(!known_ns(b)	  ? "A"
				   : !known_ns(a) ? "B"
						  : "both"));
		for (enum ks_part part = 0; part < KS_PART_UNKNOWN; part++)
			put_points(&row, keys[part], ks_part_name(part),
				   (struct change){ share_of(a, part, throttling),
						    share_of(b, part, throttling) });
		ks_row_end(&row);
	}
	free(vms.items);
}

/* ---- The whole ---- */

static void describe_side(struct ks_result *result, const char *key, char letter,
			  const struct side *side)
{
	struct ks_section *section = ks_result_add_section(result, KS_AS_OBJECT, key);
	const struct ks_vcpu_counts *counts = &side->all.counts;
	const struct ks_histogram *latency = &side->all.wakeup_ns;
	double seconds = (double)known_ns(counts) / KS_NS_PER_S;
	uint64_t p99_ns = ks_histogram_percentile(latency, 99);
	KS_AUTO_FREE char *tail =
		latency->count ? ks_format(" with a p99 of %.1f us", (double)p99_ns / KS_NS_PER_US)
			       : ks_strdup("");

	ks_section_fact(section, "file", NULL, KS_TEXT, ks_text(side->given->name));
	ks_section_fact(section, "vcpu_count", NULL, KS_COUNT, ks_number(side->summary.vcpus.len));
	ks_section_fact(section, "vcpu_ns", NULL, KS_NS, ks_number(known_ns(counts)));
	ks_section_fact(section, "unknown_ns", NULL, KS_NS,
			ks_number(counts->part_ns[KS_PART_UNKNOWN]));
	ks_section_fact(section, "exits", NULL, KS_COUNT, ks_number(counts->exits));
	ks_section_fact(section, "wakeups", NULL, KS_COUNT, ks_number(latency->count));
	ks_section_fact(section, "wakeup_p99_ns", NULL, KS_NS,
			ks_number_if(latency->count, p99_ns));
	ks_section_fact(section, "lost_events", NULL, KS_COUNT,
			ks_number(side->given->budget->lost_events));
	ks_section_heading(ks_result_top(result),
			   "%c: %s, %.3f s of vCPU time, %.1f exits/s, %.1f wake-ups/s%s", letter,
			   side->given->name, seconds, (double)counts->exits / seconds,
			   (double)latency->count / seconds, tail);
}

struct ks_result *ks_vcpu_diff(const struct ks_vcpu_side *before, const struct ks_vcpu_side *after,
			       double limit_percent, size_t *regressions)
{
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct comparison comparison = { { .table = ks_section_add_table(top, "rows", NULL, 0) },
					 .limit_percent = limit_percent };
	struct side sides[2];

	side_init(&sides[0], before);
	side_init(&sides[1], after);
	add_parts(&comparison, &sides[0].all, &sides[1].all);
	add_vms(result, sides);
	*regressions = comparison.regressions;
	ks_section_fact(top, "regressions", NULL, KS_COUNT,
			ks_number_if(limit_percent >= 0, *regressions));
	describe_side(result, "before", 'A', &sides[0]);
	describe_side(result, "after", 'B', &sides[1]);
	side_fini(&sides[0]);
	side_fini(&sides[1]);
	return result;
}
