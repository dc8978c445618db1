/* follow_vcpus.c - the time of each vCPU and of the VMMs' other threads, and who stole it. */
#include <xxhash.h>

#include "analysis/overview/timeline.h"
#include "analysis/vcpu/tenants.h"
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/vcpu/vcpu_summary.h"

/* A host that forks without end has as many culprits. The page calls the rest "others". */
#define MAX_PAIRS 65536

struct row_data {
	const struct ks_vcpu_account *account;
	struct ks_host_task culprit; /* only in a row of steal */
};

enum { VCPUS, THREADS, STEAL, THREAD_STEAL, KINDS };

static const struct ks_breakdown_kind kinds[KINDS] = {
	{ "vcpus_over_time", KS_PART_MEASURES, .ranks = 1 << KS_PART_STEAL,
	  .data_bytes = sizeof(struct row_data), .max_rows = 2000, .max_bytes = 500000 },
	{ "threads_over_time", KS_PART_MEASURES, .ranks = 1 << KS_THREAD_RUNNING,
	  .data_bytes = sizeof(struct row_data), .max_rows = 600, .max_bytes = 150000 },
	{ "steal_over_time", "time_ns", .ranks = 1, .data_bytes = sizeof(struct row_data),
	  .max_rows = 1000, .max_bytes = 150000 },
	{ "thread_steal_over_time", "time_ns", .ranks = 1, .data_bytes = sizeof(struct row_data),
	  .max_rows = 600, .max_bytes = 80000 },
};

struct follower {
	struct ks_timeline *timeline;
	struct ks_breakdown breakdowns[KINDS];
};

static void add_steal(struct ks_breakdown *steal, const struct ks_machine *vm,
		      const struct ks_vcpu_span *span)
{
	const struct ks_host_task *task = span->culprit;
	uint64_t serial = span->account->serial;
	uint64_t key =
		task->tid ? XXH3_64bits_withSeed(task->comm, strlen(task->comm),
						 ks_process_key(task->tid, task->process_start_ns))
			  : 0;

	if (steal->rows.len >= MAX_PAIRS && !ks_breakdown_has_row(steal, serial, key))
		return;

	struct ks_breakdown_row *row = ks_breakdown_row(steal, vm, serial, key);

	*(struct row_data *)row->data = (struct row_data){ span->account, *task };
	ks_breakdown_spread(steal, row, 0, span->start_ns, span->end_ns,
			    span->end_ns - span->start_ns);
}

static void take_span(void *context, const struct ks_vcpu_span *span)
{
	struct follower *follower = context;
	struct ks_timeline *timeline = follower->timeline;
	const struct ks_vcpu_account *account = span->account;
	/* A thread of vhost may be a process of its own, so only its VM's pid tells its VM. */
	const struct ks_machine *vm =
		account->is_thread ? ks_map_get(&timeline->session->machines->by_pid,
						(uint32_t)account->vm_pid)
				   : ks_timeline_chosen_vm(timeline, account->vm_pid, account->tid);
	struct ks_breakdown *parts = &follower->breakdowns[account->is_thread ? THREADS : VCPUS];
	uint64_t time_ns = span->end_ns - span->start_ns;

	if (!vm)
		return;

	struct ks_breakdown_row *row = ks_breakdown_row(parts, vm, account->serial, 0);

	((struct row_data *)row->data)->account = account;
	ks_time_axis_reach(&timeline->axis, span->end_ns);
	ks_breakdown_spread(parts, row, span->part, span->start_ns, span->end_ns, time_ns);
	if (!account->is_thread)
		ks_timeline_add(timeline, vm, span->part, span->start_ns, span->end_ns, time_ns);
	if (span->culprit)
		add_steal(&follower->breakdowns[account->is_thread ? THREAD_STEAL : STEAL], vm,
			  span);
}

static void init(void *state, struct ks_timeline *timeline, void *tracker,
		 struct ks_breakdown **out)
{
	struct follower *follower = state;

	follower->timeline = timeline;
	for (size_t i = 0; i < KINDS; i++)
		ks_breakdown_init(out[i] = &follower->breakdowns[i], &kinds[i], &timeline->axis);
	ks_vcpu_tracker_set_sink(tracker, (struct ks_vcpu_sink){ take_span, follower, true });
}

struct naming {
	struct ks_vcpu_summary *summary;
	struct ks_map shown;		  /* by the serial of its account */
	const struct ks_tenants *tenants; /* NULL if the page may name all VMs */
};

static bool name_thread(void *context, const struct ks_breakdown_row *row, struct ks_row_names *out)
{
	const struct ks_vcpu_account *account = ((const struct row_data *)row->data)->account;

	out->tid = account->tid;
	return ks_map_get(&((struct naming *)context)->shown, account->serial);
}

static bool name_steal(void *context, const struct ks_breakdown_row *row, struct ks_row_names *out)
{
	const struct ks_host_task *culprit = &((const struct row_data *)row->data)->culprit;
	struct naming *naming = context;
	const struct ks_host_task *stand_in =
		naming->tenants ? ks_tenants_stand_in(naming->tenants, culprit) : NULL;

	out->name = stand_in ? stand_in->comm : ks_culprit_label(naming->summary, culprit);
	return name_thread(context, row, out);
}

static void report(void *state, struct ks_page *page)
{
	struct follower *follower = state;
	struct ks_timeline *timeline = follower->timeline;
	struct ks_machines *machines = timeline->session->machines;
	const struct ks_budget *budget = ks_vcpu_tracker_budget(timeline->tracker);
	KS_SCOPED(ks_vcpu_summary) summary;
	KS_SCOPED(ks_tenants) tenants;
	struct naming naming = { &summary,
				 .tenants = ks_timeline_chooses_vms(timeline) ? &tenants : NULL };

	ks_vcpu_summary_init(&summary, budget, &KS_WHOLE_SCOPE(KS_LEVEL_VCPUS));
	ks_tenants_init(&tenants, timeline->session, timeline->tracker);
	KS_VEC_FOR_EACH(vcpu, &summary.vcpus)
		ks_map_put(&naming.shown, (*vcpu)->serial, vcpu);
	KS_VEC_FOR_EACH(vm, &summary.vms)
		KS_VEC_FOR_EACH(thread, &vm->threads)
			ks_map_put(&naming.shown, (*thread)->serial, thread);
	for (size_t i = 0; i < KINDS; i++)
		ks_breakdown_report(&follower->breakdowns[i], machines,
				    i == STEAL || i == THREAD_STEAL ? name_steal : name_thread,
				    &naming, page);
	ks_map_fini(&naming.shown);

	struct ks_result *whole = ks_page_find(page, "budget");

	ks_page_keep_columns(whole, "vcpus", "vm vm_pid vcpu tid " KS_PART_MEASURES);
	ks_page_keep_columns(whole, "threads",
			     "vm vm_pid thread tid role running_ns "
			     "sleeping_ns " KS_PART_MEASURES);
	ks_page_keep_columns(whole, "steal",
			     "victim victim_tid victim_pid victim_vm culprit cpu time_ns");
	ks_page_keep_columns(whole, "thread_steal",
			     "victim_tid victim_pid victim_vm culprit time_ns");
}

const struct ks_follower ks_vcpu_follower = { &ks_vcpu_analysis, "budget", sizeof(struct follower),
					      init, .report = report };
