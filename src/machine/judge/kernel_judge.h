/*
 * kernel_judge.h - whether a table of symbols is that of one boot of one kernel. Evidence goes in
 * and a verdict comes out, so it needs no recording.
 */
#pragma once
#include "base/map.h"
#include "machine/judge/sites.h"
#include "symbols/kallsyms.h"

/* All zeroes is no evidence, and any part may be left so. */
struct ks_kernel_evidence {
	struct ks_build_id build_id;

	/* Where "_text" or "_stext" lay, and where the text or the data after it ended. */
	const char *anchor;
	uint64_t anchor_address, end;
	/*
	 * The build-id and these addresses were copied from a file that the recorder was given.
	 * That file may have been stale, so they prove nothing, and sites can overrule them.
	 */
	bool description_is_copied;

	const struct ks_symtab
		*names; /* some or all of its true functions; borrowed, and settled */

	struct ks_map sites; /* by address */
	uint64_t news;	     /* measures the evidence, so that a caller knows when to judge again */
};

void ks_kernel_evidence_fini(struct ks_kernel_evidence *evidence);

/* The kernel, or its user space, was seen at @address. The number of addresses is bounded. */
void ks_kernel_evidence_add(struct ks_kernel_evidence *evidence, uint64_t address,
			    enum ks_site_kind kind);

/* Callers judge again once @news has grown by a fraction. This doubles it, to make them do so. */
static inline void ks_kernel_evidence_mark_decisive(struct ks_kernel_evidence *evidence)
{
	evidence->news += KS_MIN(evidence->news, (uint64_t)UINT32_MAX) + 1;
}

/* A recording holds these numbers. */
enum ks_verdict { KS_UNCHECKED, KS_PROVED, KS_REFUTED };

struct ks_judgement {
	enum ks_verdict verdict;
	uint64_t shift;	   /* an address at run time, less the same one in the table */
	bool by_landmarks; /* the proof rests on names or sites, and not only on the description */
	bool fits_copy;	   /* the description would have proved it, were that not copied */
	char why[160];	   /* it is refuted: "its build-id differs" */
};

struct ks_judgement ks_kernel_judge(const struct ks_kallsyms *symbols,
				    const struct ks_kernel_evidence *evidence);

/* Whether KASLR chose the table's addresses, so that they hold for one boot only. */
bool ks_kallsyms_is_randomised(const struct ks_kallsyms *symbols);
