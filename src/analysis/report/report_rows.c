/*
 * Stacks that differ only in addresses within their functions are merged into paths first. Those
 * are walked once for the children's sums, and once more for the few rows that get a call graph.
 */
#include "analysis/report/report_rows.h"

#include "base/parallel.h"
#include "perfdata/chunks/wait_chunks.h"

struct ks_path_weight {
	uint64_t samples, period;
};

/* The key of a path. */
struct call_path {
	uint32_t event, ctx;
	uint32_t task;	/* its number among the task names */
	uint32_t own;	/* the function that it counts for, which for a wait is not the leaf */
	uint32_t marks; /* 1 if the last function is the mark of a cut stack */
	uint32_t functions[]; /* leaf first */
};

/* Where a row's chain starts in one path. */
struct stack_part {
	uint32_t path, start;
};

struct ks_row_stacks {
	struct stack_part *items;
	size_t len, cap;
};

/* What the report has worked out about one of the profile's contexts. */
struct context_info {
	bool known, shown, wanted, on_other_side;
	uint32_t combination, task;
};

void ks_report_rows_fini(struct ks_report_rows *rows)
{
	KS_VEC_FOR_EACH(event, &rows->events) {
		KS_VEC_FOR_EACH(row, &event->rows)
			if (rows->graphs && (*row)->extras->stacks)
				free((*row)->extras->stacks->items);
		free(event->rows.items);
	}
	free(rows->events.items);
	free(rows->ctx_ranks);
	free(rows->code_ranks);
	free(rows->path_weights.items);
	ks_cut_stacks_fini(&rows->cuts);
	ks_vm_labels_fini(&rows->labels);
	ks_interner_fini(&rows->task_names);
	ks_interner_fini(&rows->path_keys);
	ks_report_functions_fini(&rows->functions);
	ks_arena_fini(&rows->arena);
}

static bool is_in_scope(const struct ks_report_rows *rows, const struct ks_exec_context *ctx)
{
	const struct ks_machine *vm = ks_exec_context_vm(ctx);

	return ks_scope_takes(&rows->scope, vm ? vm->pid : -1, ctx->vcpu) &&
	       (!rows->scope.is_one_process || ctx->guest_pid == rows->scope.guest_pid);
}

bool ks_report_rows_show(const struct ks_report_rows *rows, const struct ks_exec_context *ctx)
{
	return (ctx->guest ? rows->options->guest : rows->options->host) && is_in_scope(rows, ctx);
}

/* Returns NULL unless the layout lists tasks, so that they split no paths for nothing. */
static const char *task_of(const struct ks_report_rows *rows, const struct ks_exec_context *ctx)
{
	if (!rows->layout->lists_tasks)
		return NULL;
	return ctx->guest ? ctx->guest_comm : ctx->comm;
}

static struct context_info classify_context(struct ks_report_rows *rows,
					    const struct ks_exec_context *ctx)
{
	const struct ks_profile *profile = rows->functions.profile;
	struct ks_key_input named = { .machines = ks_profile_session(profile)->machines,
				      .result = rows->functions.result,
				      .labels = &rows->labels,
				      .ctx = ctx };
	const char *task = task_of(rows, ctx);

	return (struct context_info){
		.known = true,
		.shown = ks_report_rows_show(rows, ctx),
		.wanted = ks_filter_takes_comm(ks_profile_filter(profile), ctx->comm,
					       ctx->guest_comm),
		.on_other_side = is_in_scope(rows, ctx) && !ks_report_rows_show(rows, ctx),
		.combination = ks_key_group_classify(&rows->layout->ctx, &named),
		.task = ks_intern(&rows->task_names, &task, sizeof(task)),
	};
}

/* A ks_map would hold the keys again, and take three times the memory while it grows. */
static struct ks_report_row **slot_of(const struct ks_event_rows *event, uint32_t ctx,
				      uint32_t code)
{
	for (size_t at = ks_hash_pair(ks_key_of_pair(ctx, code), 0);; at++) {
		struct ks_report_row **slot = &event->slots[at & (event->slot_count - 1)];

		if (!*slot || ((*slot)->ctx == ctx && (*slot)->code == code))
			return slot;
	}
}

static void grow_slots(struct ks_event_rows *event)
{
	free(event->slots);
	event->slot_count = event->slot_count ? 2 * event->slot_count : 64;
	event->slots = ks_calloc(event->slot_count, sizeof(struct ks_report_row *));
	KS_VEC_FOR_EACH(row, &event->rows)
		*slot_of(event, (*row)->ctx, (*row)->code) = *row;
}

static struct ks_report_row *find_row(struct ks_report_rows *rows, struct ks_event_rows *event,
				      uint32_t ctx, uint32_t code)
{
	if (2 * event->rows.len >= event->slot_count)
		grow_slots(event);

	struct ks_report_row **slot = slot_of(event, ctx, code), *row = *slot;

	if (row)
		return row;
	row = ks_arena_alloc(&rows->arena,
			     sizeof(*row) + rows->layout->sum_count * sizeof(*row->sums));
	row->ctx = ctx;
	row->code = code;
	if (rows->children || rows->graphs || rows->layout->lists_tasks)
		row->extras = KS_ARENA_NEW(&rows->arena, struct ks_row_extras);
	KS_VEC_PUSH(&event->rows, row);
	return *slot = row;
}

/* Returns false if the filter rejects the entry's code. */
static bool add_own(struct ks_report_rows *rows, struct ks_event_rows *event, uint32_t ctx,
		    const struct ks_profile_entry *entry)
{
	uint32_t number = ks_function_at(&rows->functions, entry->ctx->mode, entry->place);
	const struct ks_report_function *function = &rows->functions.list.items[number];

	if (!function->wanted)
		return false;

	struct ks_report_row *row = find_row(rows, event, ctx, function->combination);
	size_t of_mode = KS_SUM_OF_MODE + function->mode;

	if (rows->layout->lists_tasks)
		ks_row_tasks_add(&row->extras->tasks, task_of(rows, entry->ctx));
	row->sums[KS_SUM_SAMPLES] += entry->samples;
	row->sums[KS_SUM_PERIOD] += entry->period;
	if (of_mode < rows->layout->sum_count)
		row->sums[of_mode] += entry->period;
	event->samples += entry->samples;
	event->period += entry->period;
	event->unnamed += function->named ? 0 : entry->samples;
	return true;
}

/* The caller has set @path's event and context, and left room for any stack. */
static void add_path(struct ks_report_rows *rows, struct call_path *path,
		     const struct ks_profile_entry *entry, bool is_cut)
{
	size_t depth;
	const uint32_t *frames = ks_profile_stack_numbers(rows->functions.profile, entry, &depth);

	/* A stack that --max-stack ends gets no mark, since the user asked for that cut. */
	path->marks = is_cut && depth <= (rows->options->max_stack ?: depth);
	depth = KS_MIN(depth, rows->options->max_stack ?: depth);
	if (!depth)
		return;
	for (size_t i = 0; i < depth; i++)
		path->functions[i] = ks_function_of_frame(&rows->functions, frames[i]);
	path->own = rows->options->off_cpu
			    ? ks_function_at(&rows->functions, entry->ctx->mode, entry->place)
			    : *path->functions;
	/* With relative percentages, filtered-out samples must not count as children either. */
	if (rows->options->relative && !rows->functions.list.items[path->own].wanted)
		return;
	if (path->marks)
		path->functions[depth++] = ks_function_for_cuts(&rows->functions);

	uint32_t number =
		ks_intern(&rows->path_keys, path, sizeof(*path) + depth * sizeof(*path->functions));
	struct ks_path_weight *weight = number < rows->path_weights.len
						? &rows->path_weights.items[number]
						: KS_VEC_ADD(&rows->path_weights);

	weight->samples += entry->samples;
	weight->period += entry->period;
}

static void add_entries(struct ks_report_rows *rows)
{
	const struct ks_profile *profile = rows->functions.profile;
	KS_AUTO_FREE struct context_info *contexts =
		ks_calloc(ks_profile_context_count(profile), sizeof(*contexts));
	KS_AUTO_FREE struct call_path *path =
		ks_calloc(1, sizeof(*path) + (KS_MAX_STACK_DEPTH + 1) * sizeof(*path->functions));

	KS_VEC_FOR_EACH(entry, ks_profile_entries(profile)) {
		struct context_info *ctx = &contexts[entry->ctx->number];
		struct ks_event_rows *event = &rows->events.items[entry->ctx->attr->index];

		if (!ctx->known)
			*ctx = classify_context(rows, entry->ctx);
		event->other_side += ctx->on_other_side ? entry->samples : 0;
		if (!ctx->shown)
			continue;

		bool is_cut = rows->cuts.profile && ks_stack_is_cut(&rows->cuts, entry);

		event->total_period += entry->period;
		if (!ctx->wanted || !add_own(rows, event, ctx->combination, entry))
			event->filtered_out = true;
		else if (is_cut)
			event->cut += entry->samples;
		if (ctx->wanted && (rows->children || rows->graphs)) {
			path->event = entry->ctx->attr->index;
			path->ctx = ctx->combination;
			path->task = ctx->task;
			add_path(rows, path, entry, is_cut);
		}
	}
}

static const struct call_path *path_at(const struct ks_report_rows *rows, uint32_t number,
				       uint32_t *depth)
{
	const struct ks_interned *key = &rows->path_keys.keys.items[number];

	*depth = (uint32_t)((key->size - sizeof(struct call_path)) / sizeof(uint32_t));
	return key->data;
}

typedef void visit_fn(struct ks_report_rows *rows, struct ks_report_row *row,
		      struct stack_part part);

/*
 * Visits each row that a path counts for, once even if it recurses. As in perf, the leaf's row gets
 * the whole chain, and a caller's what follows its first frame in the order of the graph.
 */
static void walk_path(struct ks_report_rows *rows, uint32_t number, visit_fn *visit)
{
	uint32_t depth;
	const struct call_path *path = path_at(rows, number, &depth);
	bool from_root = rows->graph.order == KS_CALLER_FIRST;

	for (uint32_t i = 0; i < (rows->children ? depth : 1); i++) {
		uint32_t at = from_root && i ? depth - i : i;
		const struct ks_report_function *function =
			&rows->functions.list
				 .items[rows->children ? path->functions[at] : path->own];

		if (!function->wanted)
			continue;

		struct ks_report_row *row = find_row(rows, &rows->events.items[path->event],
						     path->ctx, function->combination);

		if (row->extras->last_path != number + 1)
			visit(rows, row,
			      (struct stack_part){ number, from_root && !i ? depth - 1 : at });
		row->extras->last_path = number + 1;
	}
}

static void add_to_children(struct ks_report_rows *rows, struct ks_report_row *row,
			    struct stack_part part)
{
	uint32_t depth, task = path_at(rows, part.path, &depth)->task;

	ks_row_tasks_add(&row->extras->tasks,
			 *(const char *const *)rows->task_names.keys.items[task].data);
	row->sums[KS_SUM_CHILDREN_SAMPLES] += rows->path_weights.items[part.path].samples;
	row->sums[KS_SUM_CHILDREN_PERIOD] += rows->path_weights.items[part.path].period;
}

static void add_to_graph(struct ks_report_rows *rows KS_UNUSED, struct ks_report_row *row,
			 struct stack_part part)
{
	if (row->extras->stacks)
		KS_VEC_PUSH(row->extras->stacks, part);
}

double ks_report_row_percent(const struct ks_report_rows *rows, const struct ks_event_rows *event,
			     const struct ks_report_row *row)
{
	return ks_percent_of(row->sums[rows->children ? KS_SUM_CHILDREN_PERIOD : KS_SUM_PERIOD],
			     event->total_period);
}

static void gather_graphs(struct ks_report_rows *rows)
{
	double least = KS_MAX(rows->graph.relative ? 0 : rows->graph.threshold,
			      rows->options->percent_limit);

	KS_VEC_FOR_EACH(event, &rows->events) {
		KS_VEC_FOR_EACH(row, &event->rows) {
			struct ks_row_extras *extras = (*row)->extras;

			extras->last_path = 0;
			if (ks_report_row_percent(rows, event, *row) >= least)
				extras->stacks = KS_ARENA_NEW(&rows->arena, struct ks_row_stacks);
		}
	}
	for (uint32_t number = 0; number < rows->path_weights.len; number++)
		walk_path(rows, number, add_to_graph);
}

void ks_report_rows_sum(struct ks_report_rows *rows)
{
	const struct ks_header *header = ks_profile_session(rows->functions.profile)->header;

	while (rows->events.len < (rows->options->off_cpu ? KS_WAIT_KINDS : header->attrs.list.len))
		KS_VEC_PUSH(&rows->events, (struct ks_event_rows){ 0 });
	add_entries(rows);
	if (rows->options->relative)
		KS_VEC_FOR_EACH(event, &rows->events)
			event->total_period = event->period;
	for (uint32_t number = 0; rows->children && number < rows->path_weights.len; number++)
		walk_path(rows, number, add_to_children);
	if (rows->graphs)
		gather_graphs(rows);
	/* The result's cells need this memory next. */
	KS_VEC_FOR_EACH(event, &rows->events)
		free(KS_TAKE(event->slots));
	ks_interner_fini(&rows->functions.identities);
	rows->ctx_ranks = ks_key_group_ranks(&rows->layout->ctx);
	rows->code_ranks = ks_key_group_ranks(&rows->layout->code);
}

struct graph_work {
	const struct ks_report_rows *rows;
	const struct ks_event_rows *event;
	struct ks_graph_plan plan;
};

static void build_graph(void *context, size_t index)
{
	const struct graph_work *work = context;
	const struct ks_report_rows *rows = work->rows;
	struct ks_row_extras *extras = work->event->rows.items[index]->extras;
	const struct ks_row_stacks *stacks = extras->stacks;

	if (!stacks)
		return;

	KS_AUTO_FREE struct ks_chain *chains = ks_calloc(stacks->len, sizeof(*chains));
	struct ks_chain *chain = chains;
	bool any_caller = false;

	KS_VEC_FOR_EACH(part, stacks) {
		uint32_t depth;
		const struct call_path *path = path_at(rows, part->path, &depth);
		const struct ks_path_weight *weight = &rows->path_weights.items[part->path];

		/* A large profile's paths miss the CPU's caches, and the graph reads this next. */
		__builtin_prefetch(&path->functions[part->start]);
		any_caller = any_caller || depth - path->marks > 1;
		*chain++ = (struct ks_chain){
			.at = &path->functions[part->start],
			.left = rows->graph.order == KS_CALLER_FIRST ? part->start + 1
								     : depth - part->start,
			.samples = weight->samples,
			.period = weight->period,
		};
	}
	if (any_caller)
		extras->graph = ks_call_graph(&work->plan, chains, stacks->len);
}

void ks_report_rows_build_graphs(const struct ks_report_rows *rows,
				 const struct ks_event_rows *event, size_t count)
{
	pthread_mutex_t arena_lock = PTHREAD_MUTEX_INITIALIZER;
	struct graph_work work = {
		rows, event, { &rows->functions, rows->graph, event->total_period, &arena_lock }
	};

	ks_parallel_for(count, build_graph, &work);
	pthread_mutex_destroy(&arena_lock);
}
