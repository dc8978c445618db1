#include "capture/totals/exit_batch.h"

#include "kvm/exits/details.h"

struct ks_exit_rules ks_exit_request_rules(const struct ks_exit_request *request)
{
	const struct ks_kvm_rule *exit = ks_kvm_exit_rule(request->arch);
	struct ks_access_rule accesses[KS_MAX_ACCESS_RULES];
	size_t access_count = request->by_access ? ks_access_rules(request->arch, accesses) : 0;
	struct ks_exit_rules rules = { 0 };
	bool has_exit = false;

	for (const struct ks_kvm_rule *rule = request->kind->rules; rule->event; rule++) {
		rules.list[rules.count++].rule = *rule;
		has_exit |= rule->is_exit;
	}
	if (request->by_ip && !has_exit)
		rules.list[rules.count++].rule =
			(struct ks_kvm_rule){ exit->system, exit->event, .is_exit = true };
	for (size_t i = 0; i < access_count; i++)
		rules.list[rules.count++] =
			(struct ks_exit_rule){ *accesses[i].rule, accesses[i].space };
	return rules;
}

void ks_exit_batch_fini(struct ks_exit_batch *batch)
{
	KS_VEC_FOR_EACH(row, &batch->rows)
		ks_histogram_fini(&row->durations);
	free(batch->rows.items);
	free(batch->open.items);
	free(batch->slow.items);
}
