#include "capture/events/count_sheet.h"

#include "base/file.h"
#include "capture/host/diagnosis.h"
#include "capture/host/topology.h"

#define EXIT_EVENT "kvm:kvm_exit"

static void group_free(struct ks_count_group *group)
{
	free(group->place.label);
	free(group->place.name);
	free(group);
}

void ks_count_sheet_fini(struct ks_count_sheet *sheet)
{
	KS_VEC_FOR_EACH(group, &sheet->groups)
		group_free(*group);
	free(sheet->groups.items);
	free(sheet->tools);
	free(sheet->opened);
	ks_map_fini(&sheet->by_id);
	*sheet = (struct ks_count_sheet){ sheet->events, sheet->per, sheet->no_scale,
					  sheet->forgets_ended,
					  .hides_zeroes = sheet->hides_zeroes };
}

/* ---- Groups ---- */

static struct ks_count_group *group_new(const struct ks_count_sheet *sheet)
{
	return ks_calloc(1, sizeof(struct ks_count_group) +
				    sheet->events->specs.len * sizeof(struct ks_count_cell));
}

static struct ks_count_group *add_group(struct ks_count_sheet *sheet, struct ks_count_place place,
					uint64_t key)
{
	struct ks_count_group *group = group_new(sheet);

	group->place = place;
	group->key = key;
	KS_VEC_PUSH(&sheet->groups, group);
	return group;
}

struct ks_count_group *ks_count_sheet_add_vm(struct ks_count_sheet *sheet, const char *label,
					     const char *name, int32_t pid)
{
	return add_group(sheet, (struct ks_count_place){ ks_strdup(label), ks_strdup(name), pid },
			 0);
}

/* Returns the label of the group that @cpu is in, and in *@key what that is sorted by. */
static char *label_of_cpu(enum ks_aggregation per, int32_t cpu, uint64_t *key)
{
	if (per == KS_PER_CPU || per == KS_PER_NODE) {
		int32_t id = per == KS_PER_CPU ? cpu : ks_node_of_cpu(cpu);

		*key = (uint32_t)id;
		return ks_format("%s%d", per == KS_PER_CPU ? "CPU" : "N", id);
	}

	int32_t socket = ks_topology_id(cpu, "physical_package_id");
	int32_t die = per == KS_PER_SOCKET ? 0 : ks_topology_id(cpu, "die_id");
	int32_t unit = per == KS_PER_CORE      ? ks_topology_id(cpu, "core_id")
		       : per == KS_PER_CLUSTER ? ks_topology_id(cpu, "cluster_id")
					       : 0;

	die = KS_MAX(die, 0);
	*key = ks_key_of_pair((uint32_t)socket << 12 | (uint32_t)die, (uint32_t)unit);
	if (per == KS_PER_SOCKET)
		return ks_format("S%d", socket);
	if (per == KS_PER_DIE)
		return ks_format("S%d-D%d", socket, die);
	return ks_format("S%d-D%d-%s%d", socket, die, per == KS_PER_CORE ? "C" : "CLS", unit);
}

static void add_cpu(struct ks_count_sheet *sheet, int32_t cpu)
{
	uint64_t key;
	KS_AUTO_FREE char *label = label_of_cpu(sheet->per, cpu, &key);
	struct ks_count_group *group = NULL;

	KS_VEC_FOR_EACH(known, &sheet->groups)
		if ((*known)->key == key)
			group = *known;
	if (!group)
		group = add_group(sheet, (struct ks_count_place){ KS_TAKE(label), .id = cpu }, key);
	group->cpus++;
	ks_map_put(&sheet->by_id, (uint32_t)cpu, group);
}

static void add_thread(struct ks_count_sheet *sheet, int32_t tid)
{
	char *comm = ks_read_text("/proc/%d/comm", tid) ?: ks_strdup("");
	struct ks_count_place place = { ks_format("%s-%d", comm, tid), comm, tid };

	ks_map_put(&sheet->by_id, (uint32_t)tid, add_group(sheet, place, (uint32_t)tid));
}

static int compare_groups(const void *a, const void *b)
{
	return KS_COMPARE((*(struct ks_count_group *const *)a)->key,
			  (*(struct ks_count_group *const *)b)->key);
}

void ks_count_sheet_add_places(struct ks_count_sheet *sheet, const struct ks_target *target)
{
	if (sheet->groups.len)
		return;
	if (!sheet->per)
		add_group(sheet, (struct ks_count_place){ 0 }, 0);
	else if (sheet->per == KS_PER_THREAD)
		KS_VEC_FOR_EACH(tid, &target->tids)
			add_thread(sheet, *tid);
	else
		KS_VEC_FOR_EACH(cpu, &target->cpus)
			add_cpu(sheet, *cpu);
	KS_VEC_SORT(&sheet->groups, compare_groups);
}

/* ---- Readings ---- */

static void add_reading(struct ks_counter_reading *sum, struct ks_counter_reading more)
{
	sum->count += more.count;
	sum->enabled_ns += more.enabled_ns;
	sum->running_ns += more.running_ns;
}

static bool is_for_guests(const struct perf_event_attr *attr)
{
	return attr->exclude_host && attr->type != PERF_TYPE_SOFTWARE;
}

static struct ks_count_group *group_of(const struct ks_count_sheet *sheet,
				       const struct ks_counter *counter)
{
	if (!sheet->per)
		return sheet->groups.items[0];
	return ks_map_get(&sheet->by_id,
			  (uint32_t)(sheet->per == KS_PER_THREAD ? counter->tid : counter->cpu));
}

static void note_events(struct ks_count_sheet *sheet, const struct ks_tally *tally)
{
	sheet->opened = sheet->opened ?: ks_calloc(tally->attrs.len + 1, sizeof(*sheet->opened));
	for (size_t i = 0; i < tally->attrs.len; i++)
		if (tally->attrs.items[i])
			sheet->opened[i] = tally->attrs.items[i]->perf;
}

void ks_count_sheet_add(struct ks_count_sheet *sheet, const struct ks_tally *tally,
			struct ks_count_group *vm)
{
	bool is_first = tally->read_count == 1 && !sheet->runs;

	if (is_first)
		note_events(sheet, tally);
	KS_VEC_FOR_EACH(reading, &tally->readings) {
		struct ks_count_group *group = vm ?: group_of(sheet, reading->counter);
		const struct ks_attr *attr = reading->counter->attr;

		if (!group)
			continue;
		group->cells[reading->event].cpus += is_first;
		add_reading(&group->cells[reading->event].interval, reading->growth);
		if (!reading->growth.count)
			continue;
		sheet->saw_guests |= is_for_guests(&attr->perf);
		sheet->saw_exits = sheet->saw_exits || !strcmp(attr->name, EXIT_EVENT);
	}
}

void ks_count_sheet_set_times(struct ks_count_sheet *sheet, struct ks_count_times times)
{
	const uint64_t values[] = { [KS_TOOL_DURATION] = times.elapsed_ns,
				    [KS_TOOL_USER_TIME] = times.user_ns,
				    [KS_TOOL_SYSTEM_TIME] = times.system_ns };

	sheet->interval = times;
	sheet->tools = sheet->tools ?: group_new(sheet);
	for (size_t i = 0; i < sheet->events->specs.len; i++) {
		enum ks_tool_event tool = sheet->events->specs.items[i].tool;
		uint64_t running_ns =
			tool == KS_TOOL_DURATION || times.has_usage ? times.elapsed_ns : 0;

		if (tool)
			sheet->tools->cells[i].interval =
				(struct ks_counter_reading){ values[tool], running_ns,
							     .running_ns = running_ns };
	}
}

/* ---- Intervals and runs ---- */

static void move_times(struct ks_count_times *sum, struct ks_count_times *more)
{
	sum->elapsed_ns += more->elapsed_ns;
	sum->user_ns += more->user_ns;
	sum->system_ns += more->system_ns;
	sum->has_usage |= more->has_usage;
	*more = (struct ks_count_times){ 0 };
}

static void end_interval(const struct ks_count_sheet *sheet, struct ks_count_group *group)
{
	for (size_t i = 0; i < sheet->events->specs.len; i++) {
		add_reading(&group->cells[i].run, group->cells[i].interval);
		group->cells[i].interval = (struct ks_counter_reading){ 0 };
	}
	group->is_past = group->has_ended;
}

void ks_count_sheet_end_interval(struct ks_count_sheet *sheet)
{
	end_interval(sheet, sheet->tools);
	KS_VEC_FOR_EACH(group, &sheet->groups) {
		end_interval(sheet, *group);
		if ((*group)->is_past && sheet->forgets_ended)
			group_free(KS_TAKE(*group));
	}
	KS_VEC_KEEP(group, &sheet->groups, *group);
	move_times(&sheet->run, &sheet->interval);
}

uint64_t ks_count_sheet_estimate(const struct ks_count_sheet *sheet, struct ks_counter_reading sum)
{
	if (sheet->no_scale || !sum.running_ns || sum.running_ns >= sum.enabled_ns)
		return sum.count;
	return (uint64_t)((unsigned __int128)sum.count * sum.enabled_ns / sum.running_ns);
}

/* @value is the @nth of the series. */
static void add_to_mean(struct ks_mean *mean, uint64_t value, uint64_t nth)
{
	double step = (double)value - mean->value;

	mean->value += step / (double)nth;
	mean->squares += step * ((double)value - mean->value);
}

static void end_run(const struct ks_count_sheet *sheet, struct ks_count_group *group)
{
	for (size_t i = 0; i < sheet->events->specs.len; i++) {
		struct ks_count_cell *cell = &group->cells[i];

		add_to_mean(&cell->estimate, ks_count_sheet_estimate(sheet, cell->run),
			    sheet->runs);
		add_reading(&cell->total, cell->run);
		cell->run = (struct ks_counter_reading){ 0 };
	}
}

void ks_count_sheet_end_run(struct ks_count_sheet *sheet)
{
	sheet->runs++;
	end_run(sheet, sheet->tools);
	KS_VEC_FOR_EACH(group, &sheet->groups)
		end_run(sheet, *group);
	add_to_mean(&sheet->elapsed_ns, sheet->run.elapsed_ns, sheet->runs);
	move_times(&sheet->total, &sheet->run);
}

void ks_count_sheet_note_silence(const struct ks_count_sheet *sheet, struct ks_notes *notes)
{
	for (size_t i = 0; sheet->opened && i < sheet->events->specs.len; i++) {
		if (!sheet->opened[i].size)
			continue;
		if (!sheet->saw_exits && !strcmp(sheet->events->specs.items[i].name, EXIT_EVENT) &&
		    ks_kvm_back_end_is_pvm()) {
			KS_AUTO_FREE char *cause = ks_explain_no_exits(0);

			ks_warn(notes, "no exit was counted: %s", cause);
		}
		if (!sheet->saw_guests && is_for_guests(&sheet->opened[i]))
			ks_warn(notes,
				"hardware events count only in guests, and nothing was counted "
				"there; choose a busy VM, or add --host");
	}
}
