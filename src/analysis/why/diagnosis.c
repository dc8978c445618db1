#include "analysis/why/diagnosis.h"

#include "analysis/exits/exits.h"
#include "analysis/records/triggers.h"
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/vcpu/vcpu_tracker.h"
#include "analysis/why/rules.h"
#include "analysis/why/seen_vms.h"
#include "perfdata/format/clocks.h"

static void open_cases_of_budget(struct ks_diagnosis *diagnosis, const struct ks_budget *budget,
				 const struct ks_scope *scope)
{
	struct ks_vcpu_summary *summary = &diagnosis->summary;

	ks_vcpu_summary_init(summary, budget, scope);
	diagnosis->duration_ns = budget->end_ns - budget->start_ns;
	KS_VEC_FOR_EACH(vm, &summary->vms) {
		struct ks_vm_names names = ks_vm_of_vcpu(summary, vm->vcpus[0]);

		KS_VEC_PUSH(&diagnosis->cases,
			    (struct ks_case){ names.name, names.label, vm->vcpus[0]->vm_pid,
					      .summary = summary, .vcpus = vm });
	}
}

/* Opens a case for a VM that has no budget, unless it has one already. */
static void open_case(struct ks_diagnosis *diagnosis, struct ks_vm_id id,
		      const struct ks_scope *scope)
{
	struct ks_vm_labels *labels = &diagnosis->summary.labels;
	size_t known = labels->names.len;
	const char *name = ks_vm_labels_get(labels, id).name;

	if (labels->names.len > known && ks_scope_takes(scope, id.pid, scope->vcpu))
		KS_VEC_PUSH(&diagnosis->cases, (struct ks_case){ name, .pid = id.pid });
}

/* A label is final only once all VMs are known. */
static void label_cases(struct ks_diagnosis *diagnosis)
{
	KS_VEC_FOR_EACH(c, &diagnosis->cases) {
		struct ks_vm_id id = { c->name, .pid = c->pid };

		c->label = ks_vm_labels_get(&diagnosis->summary.labels, id).label;
	}
}

static void open_cases_of_seen_vms(struct ks_diagnosis *diagnosis, const struct ks_seen_vms *seen,
				   struct ks_machines *machines, const struct ks_scope *scope)
{
	diagnosis->duration_ns = seen->end_ns - seen->start_ns;
	KS_VEC_FOR_EACH(vm, &seen->list)
		open_case(diagnosis,
			  (struct ks_vm_id){ ks_machine_name(machines, *vm), .pid = (*vm)->pid },
			  scope);
	label_cases(diagnosis);
}

/* Of the VMs that had one pid, each has a name of its own. */
static const struct ks_machine *find_machine(struct ks_machines *machines, const struct ks_case *c)
{
	const struct ks_machine *latest = ks_map_get(&machines->by_pid, (uint32_t)c->pid);

	for (const struct ks_machine *vm = latest; vm; vm = vm->predecessor)
		if (!strcmp(ks_machine_name(machines, vm), c->name))
			return vm;
	return latest;
}

/* Of two causes that cost the same, the earlier kind is the deeper one. */
static int compare_causes(const void *left, const void *right)
{
	const struct ks_cause *a = left, *b = right;

	return KS_COMPARE(b->share, a->share) ?:
		       KS_COMPARE(a->kind, b->kind)  ?:
						       strcmp(a->finding, b->finding);
}

static double worst_share(const struct ks_case *c)
{
	return c->causes.len ? c->causes.items[0].share : 0;
}

static int compare_cases(const void *left, const void *right)
{
	const struct ks_case *a = left, *b = right;

	return KS_COMPARE(worst_share(b), worst_share(a)) ?:
		       strcmp(a->name, b->name)		  ?:
							    KS_COMPARE(a->pid, b->pid);
}

/* A cause that was found is not listed as unchecked too. */
static void apply_rule(struct ks_case *c, enum ks_cause_kind kind)
{
	size_t causes = c->causes.len, unchecked = c->unchecked.len;

	c->checking = kind;
	ks_cause_rules[kind].check(c);
	if (c->causes.len > causes)
		c->unchecked.len = unchecked;
}

static void apply_rules(struct ks_diagnosis *diagnosis, const struct ks_exit_loads *exits,
			const struct ks_scope *scope)
{
	KS_VEC_FOR_EACH(c, &diagnosis->cases) {
		c->exits = exits;
		c->scope = *scope;
		c->arena = &diagnosis->arena;
		c->duration_ns = diagnosis->duration_ns;
		for (enum ks_cause_kind kind = 0; kind < KS_CAUSE_KINDS; kind++)
			apply_rule(c, kind);
		KS_VEC_SORT(&c->causes, compare_causes);
	}
	KS_VEC_SORT(&diagnosis->cases, compare_cases);
}

/* ---- A dump's triggers ---- */

static struct ks_case *find_case(const struct ks_diagnosis *diagnosis,
				 const struct ks_trigger *trigger)
{
	KS_VEC_FOR_EACH(c, &diagnosis->cases)
		for (size_t i = 0;
		     c->pid == trigger->vm_pid && c->vcpus && i < c->vcpus->vcpu_count; i++)
			if (c->vcpus->vcpus[i]->tid == trigger->tid)
				return c;
	return NULL;
}

/* What starves a vCPU often starves its VMM's other threads too, and for as long. */
static int compare_causes_of_trigger(const void *left, const void *right)
{
	const struct ks_cause *a = left, *b = right;

	return KS_COMPARE(a->kind == KS_CAUSE_BACKEND, b->kind == KS_CAUSE_BACKEND)
		       ?: compare_causes(left, right);
}

static void judge_span(struct ks_trigger_case *entry, const struct ks_analysis_set *set,
		       const struct ks_scope *scope)
{
	entry->of_span = KS_NEW(struct ks_diagnosis);
	ks_diagnosis_init(entry->of_span, set, scope);

	struct ks_case *c = find_case(entry->of_span, entry->trigger);

	if (!c)
		return;
	KS_VEC_KEEP(cause, &c->causes, !ks_cause_rules[cause->kind].spares_vcpus);
	KS_VEC_KEEP(unchecked, &c->unchecked, !ks_cause_rules[unchecked->kind].spares_vcpus);
	KS_VEC_SORT(&c->causes, compare_causes_of_trigger);
	entry->c = c;
}

static void judge_triggers(struct ks_diagnosis *diagnosis, const struct ks_analysis_set *set,
			   const struct ks_scope *scope)
{
	KS_VEC_FOR_EACH(incident, &set->incidents) {
		struct ks_trigger_case entry = { .trigger = &incident->trigger };

		if (entry.trigger->kind != KS_TRIGGER_SIGNAL) {
			struct ks_case *whole = find_case(diagnosis, entry.trigger);

			if (!whole)
				continue;
			whole->has_incident = true;
			entry.label = whole->label;
		}
		if (incident->analyses.rows.len)
			judge_span(&entry, &incident->analyses, scope);
		KS_VEC_PUSH(&diagnosis->triggers, entry);
	}
}

/* They leave room for one finding about the dump as a whole. */
static void add_findings_of_triggers(const struct ks_diagnosis *diagnosis, struct ks_result *result)
{
	KS_VEC_FOR_EACH(entry, &diagnosis->triggers) {
		if (!entry->c || result->findings.len + 1 >= KS_MAX_FINDINGS)
			continue;

		KS_AUTO_FREE char *text = ks_trigger_text(
			entry->trigger, entry->label, ks_recording_start_mark(diagnosis->header));
		const struct ks_cause *cause = entry->c->causes.len ? entry->c->causes.items : NULL;

		ks_result_finding(result, "%s.%s%s", text, cause ? " Meanwhile, " : "",
				  cause ? cause->finding : "");
	}
}

/* ---- The whole ---- */

void ks_diagnosis_init(struct ks_diagnosis *diagnosis, const struct ks_analysis_set *set,
		       const struct ks_scope *scope)
{
	struct ks_vcpu_tracker *tracker = ks_analysis_state(set, &ks_vcpu_analysis);
	struct ks_exits *exits = ks_analysis_state(set, &ks_exits_analysis);
	struct ks_machines *machines = set->session->machines;

	*diagnosis = (struct ks_diagnosis){ .header = set->session->header };
	if (tracker)
		open_cases_of_budget(diagnosis, ks_vcpu_tracker_budget(tracker), scope);
	else
		open_cases_of_seen_vms(diagnosis, ks_analysis_state(set, &ks_seen_vms_analysis),
				       machines, scope);
	KS_VEC_FOR_EACH(c, &diagnosis->cases) {
		c->vm = find_machine(machines, c);
		c->session = set->session;
		c->analyses = set;
	}
	judge_triggers(diagnosis, set, scope);
	apply_rules(diagnosis, exits ? ks_exits_loads(exits) : NULL, scope);
}

void ks_diagnosis_init_from_totals(struct ks_diagnosis *diagnosis, const struct ks_budget *budget,
				   const struct ks_analysis_set *totals,
				   const struct ks_scope *scope)
{
	*diagnosis = (struct ks_diagnosis){ 0 };
	open_cases_of_budget(diagnosis, budget, scope);
	KS_VEC_FOR_EACH(c, &diagnosis->cases)
		c->analyses = totals;
	apply_rules(diagnosis, NULL, scope);
}

void ks_diagnosis_init_from_budget(struct ks_diagnosis *diagnosis, const struct ks_budget *budget,
				   const struct ks_scope *scope)
{
	ks_diagnosis_init_from_totals(diagnosis, budget, NULL, scope);
}

void ks_diagnosis_init_from_exits(struct ks_diagnosis *diagnosis, const struct ks_exit_loads *loads,
				  struct ks_machines *machines, const struct ks_scope *scope)
{
	*diagnosis = (struct ks_diagnosis){ 0 };
	KS_VEC_FOR_EACH(load, &loads->list)
		open_case(diagnosis,
			  (struct ks_vm_id){ (*load)->owner.vm, .pid = (*load)->owner.vm_pid },
			  scope);
	label_cases(diagnosis);
	KS_VEC_FOR_EACH(c, &diagnosis->cases)
		c->vm = machines ? find_machine(machines, c) : NULL;
	apply_rules(diagnosis, loads, scope);
}

void ks_diagnosis_fini(struct ks_diagnosis *diagnosis)
{
	KS_VEC_FOR_EACH(c, &diagnosis->cases)
		ks_case_fini(c);
	free(diagnosis->cases.items);
	KS_VEC_FOR_EACH(entry, &diagnosis->triggers) {
		if (entry->of_span)
			ks_diagnosis_fini(entry->of_span);
		free(entry->of_span);
	}
	free(diagnosis->triggers.items);
	ks_vcpu_summary_fini(&diagnosis->summary);
	ks_arena_fini(&diagnosis->arena);
}

void ks_diagnosis_add_findings(const struct ks_diagnosis *diagnosis, struct ks_result *result)
{
	KS_VEC(struct ks_cause) all = { 0 };

	add_findings_of_triggers(diagnosis, result);
	KS_VEC_FOR_EACH(c, &diagnosis->cases)
		KS_VEC_FOR_EACH(cause, &c->causes)
			KS_VEC_PUSH(&all, *cause);
	KS_VEC_SORT(&all, compare_causes);
	/* Two VMs that wait for each other have one finding. */
	KS_VEC_FOR_EACH(cause, &all)
		if (!ks_strings_contain(&result->findings, cause->finding))
			ks_result_finding(result, "%s", cause->finding);
	free(all.items);
}
