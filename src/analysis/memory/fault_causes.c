#include "analysis/memory/fault_causes.h"

const char *ks_fault_cause_name(enum ks_fault_cause cause)
{
	static const char *const names[KS_FAULT_CAUSES] = {
		"first-touch",	  "swap-in", "file",	"dirty-logging",
		"numa-balancing", "remap",   "unknown",
	};

	return names[cause];
}

/*
 * When the host copies a page for a write, as it does the zero page, it also takes the page from
 * KVM. The write then faults again, on an absent page. Those two count as one.
 */
void ks_fault_batch_add(struct ks_fault_batch *batch, struct ks_fault_tally fault, uint64_t page,
			bool is_protected)
{
	struct ks_fault_tally before =
		batch->latest_page == page ? batch->latest : (struct ks_fault_tally){ 0 };

	batch->latest = is_protected ? fault : (struct ks_fault_tally){ 0 };
	batch->latest_page = page;
	if (is_protected) {
		ks_fault_tally_add(&batch->protected, fault);
		return;
	}
	batch->protected.count -= before.count;
	batch->protected.handling_ns -= before.handling_ns;
	batch->protected.waiting_ns -= before.waiting_ns;
	fault.handling_ns += before.handling_ns;
	fault.waiting_ns += before.waiting_ns;

	unsigned int power = 63 - (unsigned int)__builtin_clzll(ks_fault_lost_ns(&fault) | 1);

	ks_fault_tally_add(&batch->absent[KS_MIN(power, KS_FAULT_BUCKETS - 1)], fault);
}

static uint64_t count_absent(const struct ks_fault_batch *batch)
{
	uint64_t count = 0;

	for (size_t i = 0; i < KS_FAULT_BUCKETS; i++)
		count += batch->absent[i].count;
	return count;
}

uint64_t ks_fault_batch_minor(const struct ks_fault_batch *batch)
{
	uint64_t absent = count_absent(batch);

	return KS_MIN(batch->minor + batch->spare_minor,
		      absent - KS_MIN(absent, batch->major + batch->spare_major) +
			      batch->protected.count);
}

bool ks_fault_batch_has_reads(const struct ks_fault_batch *batch)
{
	return batch->deferred.count || (batch->major && count_absent(batch));
}

static uint64_t part_of(uint64_t amount, uint64_t part, uint64_t whole)
{
	return whole ? (uint64_t)((unsigned __int128)amount * part / whole) : 0;
}

/* Moves up to @count faults, each with the mean time of @from. Returns how many are missing. */
static uint64_t move(struct ks_fault_tally *from, struct ks_fault_tally *to, uint64_t count)
{
	uint64_t moved = KS_MIN(count, from->count);
	struct ks_fault_tally part = { moved, part_of(from->handling_ns, moved, from->count),
				       part_of(from->waiting_ns, moved, from->count) };

	ks_fault_tally_add(to, part);
	from->count -= part.count;
	from->handling_ns -= part.handling_ns;
	from->waiting_ns -= part.waiting_ns;
	return count - moved;
}

static uint64_t move_slowest(struct ks_fault_batch *batch, struct ks_fault_tally *to,
			     uint64_t count)
{
	for (size_t i = KS_FAULT_BUCKETS; count && i--;)
		count = move(&batch->absent[i], to, count);
	return count;
}

/* A write to the zero page, or to one that KSM shares, is protected and a minor fault too. */
static void settle_minor(struct ks_fault_batch *batch, const struct ks_fault_evidence *evidence,
			 struct ks_fault_tally *causes, uint64_t count)
{
	uint64_t numa = part_of(count, evidence->numa, evidence->minor);
	uint64_t cached = part_of(count, evidence->swap_cached, evidence->minor);
	uint64_t left = move_slowest(batch, &causes[KS_FAULT_FIRST_TOUCH], count - numa - cached);

	left += move_slowest(batch, &causes[KS_FAULT_SWAP_IN], cached);
	left += move_slowest(batch, &causes[KS_FAULT_NUMA], numa);
	move(&batch->protected, &causes[KS_FAULT_FIRST_TOUCH], left);
}

void ks_fault_batch_settle(struct ks_fault_batch *batch, const struct ks_fault_evidence *evidence,
			   struct ks_fault_tally causes[KS_FAULT_CAUSES])
{
	struct ks_fault_tally *read =
		&causes[evidence->reads_swap ? KS_FAULT_SWAP_IN : KS_FAULT_FILE];
	uint64_t minor = ks_fault_batch_minor(batch);
	uint64_t spare_major = move_slowest(batch, read, batch->major + batch->spare_major);
	/* KVM drops or splits its huge pages for logging, and then maps small ones as needed. */
	enum ks_fault_cause rest = !evidence->has_counters ? KS_FAULT_UNKNOWN
				   : evidence->logs_ram	   ? KS_FAULT_LOGGING
							   : KS_FAULT_REMAP;

	ks_fault_tally_add(read, batch->deferred);
	settle_minor(batch, evidence, causes, minor);
	move_slowest(batch, &causes[rest], UINT64_MAX);
	ks_fault_tally_add(&causes[KS_FAULT_LOGGING], batch->protected);
	*batch = (struct ks_fault_batch){
		.spare_minor = KS_MIN(batch->minor, batch->minor + batch->spare_minor - minor),
		.spare_major = KS_MIN(batch->major, spare_major),
	};
}
