/*
 * verify.h - verifies that a symbol table is from one boot of one kernel. It is a pure
 * function from evidence to a verdict, and needs no recording.
 */
#pragma once
#include "base/map.h"
#include "machine/verify/ip_kinds.h"
#include "symbols/kallsyms.h"

/* What is known about the kernel that ran. Any member may be left zero. */
struct ks_kernel_evidence {
	struct ks_build_id build_id;

	/* The name and address of "_text" or "_stext", and the end of the text or of the data. */
	const char *anchor;
	uint64_t anchor_address, end;
	/*
	 * The build-id and these addresses were copied from a file that the recorder was given.
	 * That file may have been stale, so they prove nothing, and @ips can overrule them.
	 */
	bool description_is_copied;

	/* Some or all of the kernel's true functions. The table is borrowed, and settled. */
	const struct ks_symtab *names;
	uint64_t names_shift; /* is to be added to their addresses */

	struct ks_map ips; /* the addresses at which the kernel was seen to run */
	uint64_t weight;   /* grows with the evidence, so callers know when to verify again */
};

void ks_kernel_evidence_fini(struct ks_kernel_evidence *evidence);

/* Notes that the machine ran at @address. Only a bounded number of addresses is kept. */
void ks_kernel_evidence_add(struct ks_kernel_evidence *evidence, uint64_t address,
			    enum ks_ip_kind kind);

/* Callers verify again once @weight has grown by a fraction. Doubling it makes them do so now. */
static inline void ks_kernel_evidence_mark_decisive(struct ks_kernel_evidence *evidence)
{
	evidence->weight += KS_MIN(evidence->weight, (uint64_t)UINT32_MAX) + 1;
}

/* These values are stored in recordings. */
enum ks_verdict { KS_UNCHECKED, KS_PROVED, KS_REFUTED };

struct ks_verification {
	enum ks_verdict verdict;
	uint64_t shift;	     /* a run-time address minus its address in the table */
	bool by_observation; /* the proof rests on names or ips, not only on the description */
	bool matches_copy;   /* the description matches, but was copied from a file */
	char why[160];	     /* if refuted: "its build-id differs" */
};

struct ks_verification ks_kallsyms_verify(const struct ks_kallsyms *symbols,
					  const struct ks_kernel_evidence *evidence);

/* Whether KASLR chose the table's addresses, so that they hold for one boot only. */
bool ks_kallsyms_is_randomised(const struct ks_kallsyms *symbols);
