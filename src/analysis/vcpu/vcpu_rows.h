/* vcpu_rows.h - what the tables of `vcpu report` and `vcpu diff` share. */
#pragma once
#include "analysis/vcpu/vcpu_summary.h"
#include "result/row.h"

/* A table with no @heading is only for JSON and CSV. */
static inline struct ks_row ks_vcpu_table(struct ks_result *result, const char *key,
					  const char *heading)
{
	struct ks_table *table = ks_section_add_table(ks_result_top(result), key, NULL, 0);

	table->heading = heading;
	table->not_in_text = !heading;
	return (struct ks_row){ .table = table };
}

static inline void ks_row_put_real(struct ks_row *row, const char *title, uint8_t decimals,
				   struct ks_cell cell)
{
	ks_row_put_column(row, (struct ks_column){ NULL, title, KS_REAL, .decimals = decimals },
			  cell);
}

/* A part's share of the time. On a narrow screen, only the bar shows the lesser parts. */
static inline void ks_row_put_share(struct ks_row *row, const char *title, enum ks_part part,
				    enum ks_part main_part, struct ks_cell cell)
{
	bool is_main = part == KS_PART_STEAL || part == KS_PART_THROTTLED || part == main_part;

	ks_row_put_column(row,
			  (struct ks_column){ NULL, title, KS_REAL, .decimals = 1,
					      .priority = is_main ? KS_ORDINARY : KS_MINOR },
			  cell);
}

static inline void ks_row_put_vm_of(struct ks_row *row, struct ks_vcpu_summary *summary,
				    const struct ks_vcpu_account *account)
{
	struct ks_vm_names vm = ks_vm_of_vcpu(summary, account);

	ks_row_put_vm(row, vm.label, vm.name, account->vm_pid);
}

static inline void ks_row_put_vcpu(struct ks_row *row, struct ks_vcpu_summary *summary,
				   const struct ks_vcpu_account *account)
{
	ks_row_put_vm_of(row, summary, account);
	ks_row_put(row, "vcpu", "vCPU", KS_ID, ks_id(account->vcpu));
	ks_row_put(row, "tid", NULL, KS_ID, ks_id(account->tid));
}
