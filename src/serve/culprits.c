#include "serve/culprits.h"

#include "base/text.h"
#include "output/metrics.h"

/* A culprit deserves a place if it causes this much in one interval, which lasts 2 s at most. */
#define MAJOR_NS (20 * KS_NS_PER_MS)

void ks_culprit_totals_fini(struct ks_culprit_totals *totals)
{
	KS_VEC_FOR_EACH(total, &totals->named)
		free(total->labels);
	free(totals->named.items);
}

/* The kernel numbers its own threads, as in "kworker/3:1" and "vhost-4321". */
static size_t length_without_number(const char *comm)
{
	size_t len = ks_starts_with(comm, "vhost-") ? strlen("vhost") : strcspn(comm, "/");

	return len ?: strlen(comm);
}

static struct ks_culprit_total culprit_named(const char *kind, const char *name)
{
	return (struct ks_culprit_total){ .labels = ks_metric_labels(kind, "culprit", name) };
}

static struct ks_culprit_total identify(const struct ks_vcpu_summary *summary,
					const struct ks_host_task *task)
{
	const struct ks_vcpu_account *of_vm =
		ks_map_get(&summary->by_vmm, ks_process_key(task->pid, task->process_start_ns));

	if (!task->tid)
		return culprit_named("kind=\"idle\"", "idle CPU");
	if (of_vm)
		return culprit_named("kind=\"vm\"",
				     of_vm->left_out ? KS_ANOTHER_VM_NAME : of_vm->vm);

	KS_AUTO_FREE char *name = ks_strndup(task->comm, length_without_number(task->comm));

	return culprit_named("kind=\"task\"", *name ? name : "unknown");
}

static struct ks_culprit_total *find(const struct ks_culprit_totals *totals,
				     const struct ks_culprit_total *wanted)
{
	KS_VEC_FOR_EACH(total, &totals->named)
		if (!strcmp(total->labels, wanted->labels))
			return total;
	return NULL;
}

static void sum_interval(struct ks_culprit_totals *out, const struct ks_vcpu_summary *summary,
			 const struct ks_vm_summary *vm)
{
	for (size_t i = 0; i < vm->vcpu_count; i++) {
		KS_VEC_FOR_EACH(culprit, &vm->vcpus[i]->culprits) {
			struct ks_culprit_total found = identify(summary, &culprit->task);
			struct ks_culprit_total *total = find(out, &found);

			if (total)
				free(found.labels);
			else
				*(total = KS_VEC_ADD(&out->named)) = found;
			total->time_ns += culprit->time_ns;
		}
	}
}

/* Returns a cleared place, or NULL if all are deserved. */
static struct ks_culprit_total *make_room(struct ks_culprit_totals *totals, uint64_t now_ns)
{
	if (totals->named.len < KS_MAX_CULPRIT_SERIES)
		return KS_VEC_ADD(&totals->named);

	struct ks_culprit_total *stalest = totals->named.items;

	KS_VEC_FOR_EACH(total, &totals->named)
		if (total->major_ns < stalest->major_ns)
			stalest = total;
	if (now_ns - stalest->major_ns < KS_CULPRIT_MEMORY_NS)
		return NULL;
	free(stalest->labels);
	*stalest = (struct ks_culprit_total){ 0 };
	return stalest;
}

static int compare_times(const void *left, const void *right)
{
	const struct ks_culprit_total *a = left, *b = right;

	return KS_COMPARE(b->time_ns, a->time_ns);
}

void ks_culprit_totals_add(struct ks_culprit_totals *totals, const struct ks_vcpu_summary *summary,
			   const struct ks_vm_summary *vm, uint64_t now_ns)
{
	KS_SCOPED(ks_culprit_totals) interval = { 0 };

	sum_interval(&interval, summary, vm);
	KS_VEC_SORT(&interval.named, compare_times);
	KS_VEC_FOR_EACH(more, &interval.named) {
		struct ks_culprit_total *total = find(totals, more);
		bool is_major = more->time_ns >= MAJOR_NS;

		if (!total && is_major && (total = make_room(totals, now_ns)))
			total->labels = KS_TAKE(more->labels);
		if (total && is_major)
			total->major_ns = now_ns;
		*(total ? &total->time_ns : &totals->rest_ns) += more->time_ns;
	}
}
