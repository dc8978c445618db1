/*
 * breakdown.h - the rows of one of the page's tables, over time. The page sums them for the span
 * that its reader chooses, and draws its timeline from them.
 */
#pragma once
#include "machine/model/machine.h"
#include "machine/sweep.h"
#include "result/page.h"

struct ks_breakdown_kind {
	const char *key;      /* in the page's data */
	const char *measures; /* the names of a row's series, with a space between them */
	uint32_t peaks;	      /* as in struct ks_series_set */
	uint32_t ranks;	      /* a bit for each measure whose sum decides which rows are kept */
	size_t data_bytes;    /* of each row's data */
	size_t max_rows, max_bytes;
};

struct ks_breakdown_row {
	const struct ks_machine *vm; /* NULL in a sum of all VMs */
	uint32_t first_series;
	void *data; /* the owner's own; all zeroes at first */
};

struct ks_breakdown {
	const struct ks_breakdown_kind *kind;
	struct ks_series_set series;
	KS_VEC(struct ks_breakdown_row *) rows;

	struct ks_interner keys;
	struct ks_arena arena;
};

/* @kind and @axis must outlive @breakdown. */
void ks_breakdown_init(struct ks_breakdown *breakdown, const struct ks_breakdown_kind *kind,
		       struct ks_time_axis *axis);
void ks_breakdown_fini(struct ks_breakdown *breakdown);

/* It is equal for all boots of one VM, and differs between VMs that had one pid. */
uint64_t ks_breakdown_vm_key(const struct ks_machine *vm);

/* Finds or adds the row that the two numbers identify. A row never moves. */
struct ks_breakdown_row *ks_breakdown_row(struct ks_breakdown *breakdown,
					  const struct ks_machine *vm, uint64_t key,
					  uint64_t subkey);
bool ks_breakdown_has_row(const struct ks_breakdown *breakdown, uint64_t key, uint64_t subkey);

static inline void ks_breakdown_spread(struct ks_breakdown *breakdown,
				       const struct ks_breakdown_row *row, uint32_t measure,
				       uint64_t from_ns, uint64_t to_ns, uint64_t value)
{
	ks_series_spread(&breakdown->series, row->first_series + measure, from_ns, to_ns, value);
}

void ks_breakdown_keep(const struct ks_breakdown *breakdown, struct ks_sweep *sweep);

/* What tells a row from the others of its VM. Rows with equal names become one. */
struct ks_row_names {
	int32_t tid;	  /* 0 if it is about no thread */
	const char *name; /* may be NULL; it has to last only until the next row is named */
};

/* Returns false if the page must not have @row. */
typedef bool ks_row_namer(void *context, const struct ks_breakdown_row *row,
			  struct ks_row_names *out);

/* Adds the breakdown to @page, after the last event. */
void ks_breakdown_report(const struct ks_breakdown *breakdown, struct ks_machines *machines,
			 ks_row_namer *namer, void *context, struct ks_page *page);
