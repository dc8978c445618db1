/*
 * follow_memory.c - the page's tables of memory and migration, and each VM's sizes and counters
 * over time. It follows the analysis's running totals from one reading to the next.
 */
#include "analysis/memory/memory_report.h"
#include "analysis/overview/timeline.h"

#define MAX_PAGE_ROWS 500

enum {
	RESIDENT,
	SWAPPED,
	STALLED,
	SWAP_INS,
	OOM_KILLS,
	HOST_INFLATED,
	HOST_DEFLATED,
	GUEST_INFLATED,
	GUEST_DEFLATED,
	VM_MEASURES
};

struct vm_row {
	uint64_t totals[VM_MEASURES];
	uint64_t host_read_ns; /* 0 before the first reading */
	const struct ks_vm_memory *memory;
};

static const struct ks_breakdown_kind vm_kind = {
	"memory_over_time",
	"resident_bytes swapped_bytes stalled_ns swap_ins oom_kills host_inflated host_deflated "
	"guest_inflated guest_deflated",
	.peaks = 1 << RESIDENT | 1 << SWAPPED,
	.ranks = 1 << RESIDENT,
	.data_bytes = sizeof(struct vm_row),
	.max_rows = MAX_PAGE_ROWS,
	.max_bytes = 120000,
};

struct follower {
	struct ks_timeline *timeline;
	const struct ks_memory *memory;
	struct ks_breakdown vms;
};

/* The time that one reading covers. */
struct reading {
	uint64_t from_ns, to_ns;
};

static void follow_total(struct ks_breakdown *breakdown, struct ks_breakdown_row *row,
			 uint32_t measure, struct reading reading, uint64_t total)
{
	uint64_t *known = &((struct vm_row *)row->data)->totals[measure];

	if (total == KS_NO_COUNTER || total <= *known)
		return;
	ks_breakdown_spread(breakdown, row, measure, reading.from_ns, reading.to_ns,
			    total - *known);
	*known = total;
}

static void follow_balloon(struct follower *follower, struct ks_breakdown_row *row,
			   uint32_t inflated, const struct ks_balloon *balloon,
			   struct reading reading)
{
	follow_total(&follower->vms, row, inflated, reading, balloon->inflated_bytes);
	follow_total(&follower->vms, row, inflated + 1, reading, balloon->deflated_bytes);
}

/* Returns NULL if the analysis knows no such VM. */
static struct ks_breakdown_row *row_of(struct follower *follower, int32_t pid)
{
	const struct ks_vm_memory *memory = ks_memory_of_pid(follower->memory, pid);
	const struct ks_machine *vm =
		ks_map_get(&follower->timeline->session->machines->by_pid, (uint32_t)pid);

	if (!memory || !vm)
		return NULL;

	struct ks_breakdown_row *row = ks_breakdown_row(&follower->vms, vm, (uintptr_t)memory, 0);

	((struct vm_row *)row->data)->memory = memory;
	return row;
}

/* The analysis counts only what lies in the chosen time, so a reading is cut to that too. */
static struct reading reading_of(const struct follower *follower, uint64_t from_ns, uint64_t to_ns)
{
	return (struct reading){ from_ns,
				 KS_MIN(to_ns, follower->timeline->filter->time.to_ns ?: to_ns) };
}

static void take_sizes(struct follower *follower, struct ks_vm_memory_chunk sizes, uint64_t now_ns)
{
	struct ks_breakdown_row *row = row_of(follower, sizes.pid);

	if (!row)
		return;

	struct vm_row *data = row->data;
	struct reading reading = reading_of(follower, data->host_read_ns, now_ns);

	data->host_read_ns = now_ns;
	follow_balloon(follower, row, HOST_INFLATED, &data->memory->balloons[KS_BALLOON_BY_HOST],
		       reading);
	if (now_ns < follower->timeline->filter->time.from_ns || reading.from_ns > reading.to_ns)
		return;
	ks_breakdown_spread(&follower->vms, row, RESIDENT, reading.from_ns, reading.to_ns,
			    ks_resident_bytes(&sizes));
	ks_breakdown_spread(&follower->vms, row, SWAPPED, reading.from_ns, reading.to_ns,
			    sizes.swapped_bytes);
}

static void take_pressure(struct follower *follower, struct ks_guest_pressure_chunk more,
			  uint64_t now_ns)
{
	struct ks_breakdown_row *row = row_of(follower, more.pid);
	struct reading reading = reading_of(follower, ks_gain(now_ns, more.span_ns), now_ns);

	if (!row)
		return;

	const struct ks_vm_memory *memory = ((struct vm_row *)row->data)->memory;

	follow_total(&follower->vms, row, STALLED, reading, memory->pressure.stalled_ns);
	follow_total(&follower->vms, row, SWAP_INS, reading, memory->pressure.swap_ins);
	follow_total(&follower->vms, row, OOM_KILLS, reading, memory->pressure.oom_kills);
	follow_balloon(follower, row, GUEST_INFLATED, &memory->balloons[KS_BALLOON_BY_GUEST],
		       reading);
}

static void on_event(void *follower, const struct ks_event *ev)
{
	if (KS_LIKELY(ev->type != KS_RECORD_EVENT_UPDATE))
		return;

	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);

	if (ev->chunk.kind == KS_CHUNK_VM_MEMORY) {
		struct ks_vm_memory_chunk sizes = ks_vm_memory_chunk_get(&body);

		if (!body.failed)
			take_sizes(follower, sizes, ev->time_ns);
	} else if (ev->chunk.kind == KS_CHUNK_GUEST_PRESSURE) {
		struct ks_guest_pressure_chunk more = ks_guest_pressure_chunk_get(&body);

		if (!body.failed)
			take_pressure(follower, more, ev->time_ns);
	}
}

static void init(void *state, struct ks_timeline *timeline, void *memory, struct ks_breakdown **out)
{
	struct follower *follower = state;

	follower->timeline = timeline;
	follower->memory = memory;
	ks_breakdown_init(*out = &follower->vms, &vm_kind, &timeline->axis);
}

static bool name_vm(void *state, const struct ks_breakdown_row *row,
		    struct ks_row_names *out KS_UNUSED)
{
	return ((const struct vm_row *)row->data)->memory->last.pid &&
	       ks_timeline_has_vm(((struct follower *)state)->timeline, row->vm);
}

static struct ks_result *whole_result(const struct follower *follower, struct ks_page *page)
{
	static const struct {
		const char *key, *rank, *what, *columns;
	} tables[] = {
		{ "faults", "time_ns", "costliest pairs of vCPU and cause of faults",
		  "vm vm_pid vcpu tid cause count handling_ns waiting_ns wall_ns" },
		{ "guests", "stalled_ns", "guests that stalled most on memory",
		  "vm vm_pid duration_ns stalled_ns swap_ins oom_kills" },
		{ "balloons", "inflated_bytes", "largest balloons", "vm vm_pid counted_by" },
		{ "migrations", "bytes", "largest migrations",
		  "vm vm_pid role state start_ns end_ns bytes rounds stop_start_ns stop_ns" },
		{ "rounds", "duration_ns", "longest rounds of migrations",
		  "vm vm_pid round start_ns duration_ns faults fault_ns throttled_ns" },
	};
	const struct ks_memory *memory = follower->memory;
	struct ks_result *result = ks_memory_result(memory, "", NULL);

	for (size_t i = 0; i < KS_ARRAY_LEN(tables); i++) {
		ks_page_limit_rows(result, tables[i].key, tables[i].rank, MAX_PAGE_ROWS,
				   follower->timeline->session->notes, tables[i].what);
		ks_page_keep_columns(result, tables[i].key, tables[i].columns);
	}
	ks_page_limit_rows(result, "vms", "resident_bytes", 0, NULL, "VMs");
	ks_section_fact(ks_result_top(result), "sees_faults", NULL, KS_BOOL,
			ks_number(memory->sees_faults));
	if (!memory->sees_faults || !memory->setup.page_bytes)
		ks_page_add_gap(page, "memory", NULL, -1, ks_memory_gap(memory));
	if (!memory->setup.page_bytes)
		ks_page_add_gap(
			page, "migration", NULL, -1,
			"the recording has no dirty logs; record with `kvmscope record --full`");
	else if (!memory->setup.watches_slots)
		ks_page_add_gap(page, "migration", NULL, -1, memory->setup.obstacle);
	else if (!memory->setup.knows_old_slots)
		ks_page_add_gap(page, "migration", NULL, -1,
				"the host's KVM has no BTF, so a migration that began before the "
				"recording is not seen");
	return result;
}

static void report(void *state, struct ks_page *page)
{
	struct follower *follower = state;
	struct ks_machines *machines = follower->timeline->session->machines;

	KS_VEC_PUSH(&page->parts, (struct ks_page_part){ "memory", whole_result(follower, page) });
	ks_breakdown_report(&follower->vms, machines, name_vm, follower, page);
}

const struct ks_follower ks_memory_follower = {
	&ks_memory_analysis, "memory", sizeof(struct follower), init, on_event, .report = report,
};
