#include "kvm/exits/pairing.h"

#include "base/interner.h"
#include "perfdata/chunks/chunk.h"

#define MAX_CPUS 16384
#define RECENT_THREADS 32768 /* the usual pid_max, so that tids seldom collide */

/* What one event of the recording means. */
struct bound_rule {
	const struct ks_kvm_rule *rule; /* NULL if the event only adds details */
	struct ks_rule_fields fields;
	struct ks_field vcpu;
	struct ks_exit_detail_event detail;
};

/* The hot members come first, because a large host has too many threads for the cache. */
struct vcpu_thread {
	bool has_key;
	int32_t start_cpu;
	uint64_t gaps_at_start; /* the interval is open only while this equals pairing->gaps */
	void *data;
	struct ks_interval open;
};

/*
 * The kernel reports lost events only once their CPU's ring has room again. A thread that has
 * migrated can end its interval before that report arrives. Such an interval therefore waits here
 * until the next event from the CPU on which it began.
 */
struct cpu {
	KS_VEC(struct ks_interval) waiting;
};

struct ks_pairing {
	const struct ks_header *header;
	const struct ks_kvm_arch *arch;
	struct bound_rule *rules; /* by attr index */
	size_t rule_count;
	ks_interval_sink *sink;
	void *context;
	uint64_t gaps;
	bool follows_switches, follows_tasks;
	/* This scratch space is not on the stack, where it would cost a stack-protector check. */
	uint64_t fields[KS_RULE_FIELDS], key;
	struct ks_map threads, details_by_tid; /* by tid */
	struct vcpu_thread *recent[RECENT_THREADS];
	KS_VEC(struct cpu) cpus;
	/* Waiting intervals may still point to an ended thread, so it is reused only later. */
	KS_VEC(struct vcpu_thread *) ended, spare;
	struct ks_arena arena;
	struct ks_interner tasks;
	struct ks_map task_by_tid; /* also of threads that have yet to enter */
};

static int bind_rule(struct ks_pairing *pairing, const struct ks_kvm_rule *rule,
		     struct ks_error *err)
{
	const struct ks_attr *attr =
		ks_header_find_tracepoint(pairing->header, rule->system, rule->event);

	if (!attr && rule->optional)
		return 0;
	if (!attr)
		return ks_fail(err, -ENODATA,
			       "it holds no %s:%s events; record with `kvmscope stat record`",
			       rule->system, rule->event);
	if (!ks_attr_suits_rules(attr))
		return ks_fail(err, -ENODATA,
			       "its %s events lack a thread, a time or their fields; record with "
			       "`kvmscope stat record`",
			       attr->name);

	struct bound_rule *bound = &pairing->rules[attr->index];
	const char *missing = ks_rule_fields_find(&bound->fields, rule, attr->tracepoint);

	if (missing)
		return ks_fail(err, -ENOTSUP, "its %s events have no field '%.*s'", attr->name,
			       (int)strcspn(missing, "|"), missing);
	bound->rule = rule;
	if (pairing->arch->vcpu_field)
		bound->vcpu = ks_tracepoint_field(attr->tracepoint, pairing->arch->vcpu_field);
	return 0;
}

int ks_pairing_new(const struct ks_header *header, const struct ks_kvm_kind *kind,
		   ks_interval_sink *sink, void *context, struct ks_pairing **out,
		   struct ks_error *err)
{
	KS_AUTO(ks_pairing) pairing = KS_NEW(struct ks_pairing);

	pairing->header = header;
	pairing->rule_count = header->attrs.list.len;
	pairing->rules = ks_calloc(pairing->rule_count, sizeof(*pairing->rules));
	pairing->sink = sink;
	pairing->context = context;
	pairing->gaps = 1;
	KS_TRY(ks_kvm_arch_of(header, &pairing->arch, err));
	for (const struct ks_kvm_rule *rule = kind->rules; rule->event; rule++)
		KS_TRY(bind_rule(pairing, rule, err));
	*out = KS_TAKE(pairing);
	return 0;
}

unsigned int ks_pairing_follow(struct ks_pairing *pairing, unsigned int wanted)
{
	unsigned int found = 0;

	for (size_t i = 0; i < pairing->rule_count; i++) {
		const struct ks_attr *attr = pairing->header->attrs.list.items[i];
		struct ks_exit_detail_event detail =
			ks_exit_detail_event_of(pairing->arch, attr, wanted);

		/* An event that was recorded twice must be applied only once. */
		if (detail.kind &&
		    attr == ks_header_find_tracepoint(pairing->header, attr->tracepoint->system,
						      attr->tracepoint->name)) {
			pairing->rules[i].detail = detail;
			found |= detail.kind;
		}
	}
	pairing->follows_switches = found & KS_EXIT_DETAIL_SWITCH;
	return found;
}

void ks_pairing_follow_tasks(struct ks_pairing *pairing)
{
	pairing->follows_tasks = true;
}

void ks_pairing_free(struct ks_pairing *pairing)
{
	if (!pairing)
		return;
	KS_VEC_FOR_EACH(cpu, &pairing->cpus)
		free(cpu->waiting.items);
	free(pairing->cpus.items);
	free(pairing->ended.items);
	free(pairing->spare.items);
	free(pairing->rules);
	ks_map_fini(&pairing->threads);
	ks_map_fini(&pairing->details_by_tid);
	ks_map_fini(&pairing->task_by_tid);
	ks_interner_fini(&pairing->tasks);
	ks_arena_fini(&pairing->arena);
	free(pairing);
}

static KS_NOINLINE void release_waiting(struct ks_pairing *pairing, struct cpu *cpu)
{
	KS_VEC_FOR_EACH(interval, &cpu->waiting)
		pairing->sink(pairing->context, interval);
	cpu->waiting.len = 0;
}

static KS_NOINLINE void hold_back(struct ks_pairing *pairing, const struct vcpu_thread *thread)
{
	while (pairing->cpus.len <= (size_t)thread->start_cpu)
		KS_VEC_ADD(&pairing->cpus);
	KS_VEC_PUSH(&pairing->cpus.items[thread->start_cpu].waiting, thread->open);
}

static void end_thread(struct ks_pairing *pairing, int32_t tid)
{
	struct vcpu_thread *thread = ks_map_remove(&pairing->threads, (uint32_t)tid);

	if (!thread)
		return;
	ks_map_remove(&pairing->details_by_tid, (uint32_t)tid);
	pairing->recent[(uint32_t)tid % RECENT_THREADS] = NULL;
	KS_VEC_PUSH(&pairing->ended, thread);
}

static KS_NOINLINE struct vcpu_thread *
find_thread(struct ks_pairing *pairing, const struct bound_rule *bound, const struct ks_hit *hit)
{
	struct vcpu_thread *thread = ks_map_get(&pairing->threads, (uint32_t)hit->tid);

	if (!thread || thread->open.pid != hit->pid) {
		if (!bound->rule || !bound->rule->is_entry)
			return NULL;
		end_thread(pairing, hit->tid);
		thread = pairing->spare.len ? pairing->spare.items[--pairing->spare.len]
					    : KS_ARENA_NEW(&pairing->arena, struct vcpu_thread);
		*thread = (struct vcpu_thread){ 0 };
		thread->open = (struct ks_interval){
			.pid = hit->pid,
			.tid = hit->tid,
			.vcpu = bound->vcpu.size ? (int32_t)ks_field_u64(&bound->vcpu, hit->raw)
						 : -1,
			.thread_data = &thread->data,
			.first_ns = hit->time_ns,
			.task = ks_map_get(&pairing->task_by_tid, (uint32_t)hit->tid),
		};
		ks_map_put(&pairing->threads, (uint32_t)hit->tid, thread);
		ks_map_put(&pairing->details_by_tid, (uint32_t)hit->tid, &thread->open.details);
	}
	return pairing->recent[(uint32_t)hit->tid % RECENT_THREADS] = thread;
}

static KS_ALWAYS_INLINE void add_to_thread(struct ks_pairing *pairing,
					   const struct bound_rule *bound, const struct ks_hit *hit)
{
	struct vcpu_thread *thread = pairing->recent[(uint32_t)hit->tid % RECENT_THREADS];

	if (KS_UNLIKELY(!thread || thread->open.tid != hit->tid || thread->open.pid != hit->pid) &&
	    !(thread = find_thread(pairing, bound, hit)))
		return;
	if (bound->detail.kind)
		ks_exit_details_apply(&bound->detail, hit, &thread->open.details, pairing->fields);
	if (!bound->rule)
		return;

	unsigned int actions = bound->rule->actions;

	if (bound->rule->decode) {
		ks_rule_fields_read(&bound->fields, hit->raw, pairing->fields);
		actions = bound->rule->decode(pairing->fields, &pairing->key);
	}
	if (actions & KS_INTERVAL_BEGIN) {
		thread->open.start_ns = hit->time_ns;
		thread->start_cpu = hit->cpu;
		thread->gaps_at_start = pairing->gaps;
		thread->has_key = false;
		if (KS_UNLIKELY(pairing->follows_switches))
			ks_exit_details_begin(&thread->open.details);
	}
	if (actions & KS_INTERVAL_KEY) {
		thread->open.key = pairing->key;
		thread->has_key = true;
	}
	if (!(actions & KS_INTERVAL_END))
		return;

	bool counts = thread->has_key && thread->gaps_at_start == pairing->gaps &&
		      hit->time_ns >= thread->open.start_ns;

	thread->gaps_at_start = 0;
	thread->open.end_ns = hit->time_ns;
	if (counts && KS_UNLIKELY(thread->start_cpu != hit->cpu) &&
	    (uint32_t)thread->start_cpu < MAX_CPUS)
		hold_back(pairing, thread);
	else if (counts)
		pairing->sink(pairing->context, &thread->open);
	if (bound->rule->is_entry)
		ks_exit_details_clear_cause(&thread->open.details);
}

static void switch_task(struct ks_pairing *pairing, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	struct ks_exit_task_chunk found = ks_exit_task_chunk_get(&body);
	struct vcpu_thread *thread = ks_map_get(&pairing->threads, (uint32_t)found.vcpu_tid);
	struct ks_exit_task task = { .pid = found.pid };
	const void *kept = NULL;

	ks_map_remove(&pairing->task_by_tid, (uint32_t)found.vcpu_tid);
	if (!body.failed && found.pid >= 0) {
		memcpy(task.comm, found.comm, strnlen(found.comm, sizeof(task.comm) - 1));

		uint32_t number = ks_intern(&pairing->tasks, &task, sizeof(task));

		kept = pairing->tasks.keys.items[number].data;
		ks_map_put(&pairing->task_by_tid, (uint32_t)found.vcpu_tid, (void *)kept);
	}
	if (thread)
		thread->open.task = kept;
}

static KS_NOINLINE void add_other(struct ks_pairing *pairing, const struct ks_event *ev)
{
	/* An event recorded inside a guest has that guest's tids and CPUs, not the host's. */
	if (ks_event_guest_id(pairing->header, ev))
		return;
	if ((ev->type == PERF_RECORD_FORK || ev->type == PERF_RECORD_EXIT) && ev->time_ns) {
		end_thread(pairing, ev->task.tid);
		ks_map_remove(&pairing->task_by_tid, (uint32_t)ev->task.tid);
	}
	if (pairing->follows_tasks && ev->type == KS_RECORD_EVENT_UPDATE &&
	    ev->chunk.kind == KS_CHUNK_EXIT_TASK)
		switch_task(pairing, ev);
	/* A record that cannot be decoded counts as lost. */
	if (ev->type != PERF_RECORD_LOST && ev->type != KS_RECORD_UNDECODED)
		return;

	/* Any thread may have run on the CPU that lost events, so all open intervals are void. */
	pairing->gaps++;
	for (size_t i = 0; i < pairing->cpus.len; i++)
		if (ev->cpu < 0 || (size_t)ev->cpu == i)
			pairing->cpus.items[i].waiting.len = 0;
}

static KS_ALWAYS_INLINE void add_hit(struct ks_pairing *pairing, const struct ks_hit *hit)
{
	if ((uint32_t)hit->cpu < pairing->cpus.len &&
	    KS_UNLIKELY(pairing->cpus.items[hit->cpu].waiting.len))
		release_waiting(pairing, &pairing->cpus.items[hit->cpu]);
	if (KS_UNLIKELY(hit->attr_index >= pairing->rule_count))
		return;

	const struct bound_rule *bound = &pairing->rules[hit->attr_index];

	if (bound->rule || bound->detail.kind & KS_EXIT_DETAILS_OF_OWN_THREAD)
		add_to_thread(pairing, bound, hit);
	else if (bound->detail.kind)
		ks_exit_details_apply_sched(&bound->detail, hit, &pairing->details_by_tid);
}

void ks_pairing_add_hits(struct ks_pairing *pairing, const struct ks_hit *hits, size_t count)
{
	for (const struct ks_hit *hit = hits; hit < hits + count; hit++)
		add_hit(pairing, hit);
}

void ks_pairing_add(struct ks_pairing *pairing, const struct ks_event *ev)
{
	if (ev->type != PERF_RECORD_SAMPLE) {
		add_other(pairing, ev);
		return;
	}

	struct ks_hit hit = ks_hit_of(ev);

	ks_pairing_add_hits(pairing, &hit, 1);
}

void ks_pairing_finish(struct ks_pairing *pairing)
{
	KS_VEC_FOR_EACH(cpu, &pairing->cpus)
		release_waiting(pairing, cpu);
	KS_VEC_FOR_EACH(thread, &pairing->ended)
		KS_VEC_PUSH(&pairing->spare, *thread);
	pairing->ended.len = 0;
}

void ks_pairing_list_open(const struct ks_pairing *pairing, ks_interval_sink *sink, void *context)
{
	KS_MAP_FOR_EACH(slot, &pairing->threads) {
		const struct vcpu_thread *thread = slot->value;

		if (thread->has_key && thread->gaps_at_start == pairing->gaps)
			sink(context, &thread->open);
	}
}
