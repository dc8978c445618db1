#include "machine/judge/kernel_judge.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "machine/judge/function_entries.h"

/* A longer mapping ends at the first module or at the top of memory, and tells nothing. */
#define MAX_KERNEL_BYTES ((uint64_t)256 << 20)
/* Newer x86 kernels pad their text to this, so that different builds agree in its size. */
#define TEXT_PADDING ((uint64_t)2 << 20)
/* KASLR moves a kernel by a multiple of these. */
#define X86_SHIFT_UNIT ((uint64_t)2 << 20)
#define SHIFT_UNIT ((uint64_t)64 << 10)

/* On x86-64 only the kernel's image lies here, and without KASLR its modules, far from it. */
#define X86_IMAGE_START 0xffffffff80000000
#define X86_IMAGE_BYTES ((uint64_t)1 << 30)
#define X86_LINKED_TEXT 0xffffffff81000000
/* arm64 links its kernel just above a multiple of this. */
#define ARM64_LINKED_ALIGNMENT ((uint64_t)128 << 20)

/* Functions that lie closer together than this often keep their places from build to build. */
#define MIN_PROVING_SPREAD ((uint64_t)1 << 20)
/* Samples prove a table, or refute it, if chance explains them less often than this. */
#define PROVING_CHANCE 1e-4
#define REFUTING_CHANCE 1e-7

#define MAX_SITES 65536
#define MAX_LANDMARKS 1024
#define MAX_SEEDS 16
#define MAX_SEED_FUNCTION_BYTES 8192
#define MAX_SHIFTS_TRIED 64
/* A few odd addresses prove nothing, however often they were sampled. */
#define MIN_STRAY_SITES 5
#define MIN_STRAY_SITES_AMONG_MODULES 20

/* The value of a site is its count, above one bit for each of its kinds. */
#define ONE_HIT ((uintptr_t)1 << KS_SITE_KINDS)

void ks_kernel_evidence_fini(struct ks_kernel_evidence *evidence)
{
	ks_map_fini(&evidence->sites);
}

void ks_kernel_evidence_add(struct ks_kernel_evidence *evidence, uint64_t address,
			    enum ks_site_kind kind)
{
	uintptr_t site = (uintptr_t)ks_map_get(&evidence->sites, address), bit = 1u << kind;

	if (!site && evidence->sites.len >= MAX_SITES + (kind == KS_SITE_ANY ? 0 : MAX_LANDMARKS))
		return;
	/* One exit or tracepoint can decide the verdict, whereas a sample is one among many. */
	if (!(site & bit) && kind != KS_SITE_ANY)
		ks_kernel_evidence_mark_decisive(evidence);
	else if (!(site & bit))
		evidence->news++;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the value is never used as a pointer. */
	ks_map_put(&evidence->sites, address, (void *)((site | bit) + ONE_HIT));
}

static bool site_is(const struct ks_map_slot *site, enum ks_site_kind kind)
{
	return (uintptr_t)site->value >> kind & 1;
}

static uint64_t text_of(const struct ks_kallsyms *syms)
{
	return syms->text ?: syms->stext;
}

static bool in_x86_image(uint64_t address)
{
	return address - X86_IMAGE_START < X86_IMAGE_BYTES;
}

bool ks_kallsyms_is_randomised(const struct ks_kallsyms *symbols)
{
	uint64_t text = text_of(symbols);

	if (symbols->as_linked || text <= UINT32_MAX)
		return false;
	return in_x86_image(text) ? text != X86_LINKED_TEXT
				  : text % ARM64_LINKED_ALIGNMENT >= TEXT_PADDING;
}

/*
 * Whether a fit in one part of the text proves a table. It shows only where the kernel was loaded,
 * but if KASLR chose that address, a table that has it is of that very boot.
 */
static bool address_is_proof(const struct ks_kallsyms *syms, uint64_t shift)
{
	return !shift && ks_kallsyms_is_randomised(syms);
}

KS_PRINTF(2, 3) static void refute(struct ks_judgement *judgement, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(judgement->why, sizeof(judgement->why), fmt, args);
	va_end(args);
	judgement->verdict = KS_REFUTED;
}

/* ---- The description: build-id, address and size ---- */

/* 0 unless the evidence has the address of a symbol that the table has too. */
static uint64_t anchor_in(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence)
{
	if (!evidence->anchor_address)
		return 0;
	return ks_text_compare(evidence->anchor, "_stext") ? syms->text : syms->stext;
}

/* KASLR keeps an x86-64 kernel within the top 2 GiB, and an arm64 one below that. */
static bool lies_elsewhere(uint64_t a, uint64_t b)
{
	return (a >= X86_IMAGE_START) != (b >= X86_IMAGE_START) ||
	       (a > UINT32_MAX) != (b > UINT32_MAX);
}

static struct ks_judgement judge_description(const struct ks_kallsyms *syms,
					     const struct ks_kernel_evidence *evidence)
{
	uint64_t anchor = anchor_in(syms, evidence),
		 size = evidence->end - evidence->anchor_address;
	struct ks_judgement judgement = { .shift = anchor ? evidence->anchor_address - anchor : 0 };
	bool has_size = anchor && syms->etext && evidence->end && size && size <= MAX_KERNEL_BYTES;

	if (evidence->build_id.len && syms->build_id.len) {
		if (!ks_build_id_equal(&evidence->build_id, &syms->build_id))
			refute(&judgement, "its build-id differs");
		else if (anchor || !text_of(syms))
			judgement.verdict = KS_PROVED;
	} else if (has_size && size != syms->etext - anchor && size != syms->edata - anchor) {
		/* perf's mapping runs from the anchor to _etext, or in later releases to _edata. */
		refute(&judgement, "its text size differs");
	} else if (evidence->anchor_address && (anchor || !text_of(syms)) &&
		   syms->table.symbols.len &&
		   lies_elsewhere(anchor ?: syms->table.symbols.items[0].start,
				  evidence->anchor_address)) {
		refute(&judgement, "its address range differs");
	} else if ((has_size && size % TEXT_PADDING) ||
		   (anchor && address_is_proof(syms, judgement.shift))) {
		judgement.verdict = KS_PROVED;
	}
	if (judgement.verdict == KS_PROVED && evidence->description_is_copied) {
		judgement.verdict = KS_UNCHECKED;
		judgement.fits_copy = true;
	}
	return judgement;
}

/* ---- Functions whose true names are known ---- */

static void judge_names(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			struct ks_judgement *judgement)
{
	size_t same = 0, renamed = 0, misplaced = 0;
	const struct ks_symbol *example = NULL;

	KS_VEC_FOR_EACH(known, &evidence->names->symbols) {
		uint64_t address = known->start - judgement->shift;
		const struct ks_symbol *found = ks_symtab_find(&syms->table, address);

		/* Modules come and go, and a file that was cut short is right as far as it goes. */
		if (!found || found->module || known->module)
			continue;
		if (found->start == address && !strcmp(found->name, known->name)) {
			same++;
			continue;
		}
		*(found->start == address ? &renamed : &misplaced) += 1;
		example = example ?: known;
	}

	size_t all = same + renamed + misplaced;

	/* Of several names for one address, an image may prefer another than kallsyms does. */
	if (example && (100 * misplaced > all || 4 * renamed > all)) {
		refute(judgement,
		       "%zu of %zu known functions are not where it has them, such as %s",
		       all - same, all, example->name);
	} else if (same >= 3 || (same && address_is_proof(syms, judgement->shift))) {
		judgement->verdict = KS_PROVED;
		judgement->by_landmarks = true;
	}
}

/* ---- Addresses outside the text ---- */

/* Whether only this kernel's own text, or that of a kernel which overlaps it, can lie here. */
static bool would_be_text(const struct ks_kallsyms *syms, uint64_t address, uint64_t shift)
{
	uint64_t text = text_of(syms) + shift;

	if (in_x86_image(text))
		return in_x86_image(address);
	/* A 32-bit Linux gives its kernel whole gigabytes. */
	return text > UINT32_MAX ? (int64_t)(address ^ text) >= 0 && address > UINT32_MAX
				 : address >> 30 == text >> 30;
}

static void judge_strays(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			 struct ks_judgement *judgement)
{
	uint64_t text = text_of(syms), size = syms->etext - text, reach = 2 * size;
	uint64_t hits = 0, inside = 0, near = 0;
	size_t near_sites = 0, stray_sites = 0;

	KS_MAP_FOR_EACH(site, &evidence->sites) {
		uint64_t count = (uintptr_t)site->value / ONE_HIT;
		uint64_t address = site->key - judgement->shift;

		if (site_is(site, KS_SITE_NESTED) ||
		    !would_be_text(syms, site->key, judgement->shift))
			continue;
		hits += count;
		if (address - text < size || ks_symtab_find(&syms->table, address)) {
			inside += count;
			continue;
		}
		stray_sites++;
		if (address - (text - reach) < size + 2 * reach) {
			near += count;
			near_sites++;
		}
	}

	/*
	 * Code that lies far from the text gets no name from it, so a nested guest or a later boot
	 * does no harm there. Other architectures keep their modules next to the text.
	 */
	bool is_wrong = in_x86_image(text) ? (near_sites >= MIN_STRAY_SITES && 50 * near >= hits) ||
						     (stray_sites >= MIN_STRAY_SITES && !inside)
					   : stray_sites >= MIN_STRAY_SITES_AMONG_MODULES &&
						     10 * inside <= hits;

	if (is_wrong)
		refute(judgement, "%" PRIu64 "%% of the samples lie outside its text",
		       100 * (hits - inside) / KS_MAX(hits, 1));
}

/* ---- Landmarks: sites that only a few functions can be ---- */

struct landmark {
	uint64_t address;
	enum ks_site_kind kind;
};

struct landmarks {
	struct landmark *items;
	size_t len, cap;
};

struct tally {
	size_t fits[KS_SITE_KINDS][3];	   /* by enum ks_site_fit */
	const char *misfit[KS_SITE_KINDS]; /* one impossible function */
	uint64_t lowest, highest; /* of the sites in expected functions; 0 if there is none */
	uint64_t moved_by;	  /* from such a site to the same one in another boot; or 0 */
};

static int compare_landmarks(const void *left, const void *right)
{
	const struct landmark *a = left, *b = right;

	return KS_COMPARE(a->kind, b->kind) ?: KS_COMPARE(a->address, b->address);
}

static void list_landmarks(const struct ks_kernel_evidence *evidence, struct landmarks *list)
{
	KS_MAP_FOR_EACH(site, &evidence->sites)
		for (enum ks_site_kind kind = KS_SITE_ANY + 1; kind < KS_SITE_NESTED; kind++)
			if (site_is(site, kind) && !site_is(site, KS_SITE_NESTED))
				KS_VEC_PUSH(list, (struct landmark){ site->key, kind });
	KS_VEC_SORT(list, compare_landmarks);
	list->len = KS_MIN(list->len, MAX_LANDMARKS);
}

/*
 * After a reboot the same instruction lies a multiple of the KASLR unit away. That matters where
 * the two texts overlap, which only x86's narrow range makes likely. Returns the distance, or 0.
 */
static uint64_t distance_to_twin(const struct ks_kallsyms *syms, const struct landmarks *list,
				 const struct landmark *site)
{
	if (!in_x86_image(site->address) || !syms->etext)
		return 0;
	KS_VEC_FOR_EACH(other, list) {
		uint64_t distance = KS_MAX(other->address, site->address) -
				    KS_MIN(other->address, site->address);

		if (other->kind == site->kind && distance && !(distance % X86_SHIFT_UNIT) &&
		    distance < syms->etext - text_of(syms))
			return distance;
	}
	return 0;
}

static struct tally tally_at(const struct ks_kallsyms *syms, const struct landmarks *list,
			     uint64_t shift)
{
	struct tally tally = { 0 };

	KS_VEC_FOR_EACH(landmark, list) {
		const struct ks_symbol *symbol =
			ks_symtab_find(&syms->table, landmark->address - shift);

		if (!symbol || symbol->module)
			continue;

		enum ks_site_fit fit = ks_site_fit(landmark->kind, symbol->name);

		tally.fits[landmark->kind][fit]++;
		if (fit == KS_SITE_IMPOSSIBLE)
			tally.misfit[landmark->kind] = symbol->name;
		if (fit == KS_SITE_EXPECTED) {
			tally.lowest = KS_MIN(tally.lowest ?: UINT64_MAX, landmark->address);
			tally.highest = KS_MAX(tally.highest, landmark->address);
			tally.moved_by = tally.moved_by ?: distance_to_twin(syms, list, landmark);
		}
	}
	return tally;
}

static bool fits(const struct tally *tally, enum ks_site_kind kind)
{
	return tally->fits[kind][KS_SITE_EXPECTED];
}

/* Idle code comes last in the text, so it moves whenever anything before it changes. */
static bool halts_fit(const struct tally *tally)
{
	return fits(tally, KS_SITE_HALT) || fits(tally, KS_SITE_ARM64_WFX);
}

static bool tracepoints_fit(const struct tally *tally)
{
	return fits(tally, KS_SITE_KFREE) || fits(tally, KS_SITE_PAGE_ALLOC);
}

static bool has_expected_function(const struct ks_kallsyms *syms, enum ks_site_kind kind)
{
	KS_VEC_FOR_EACH(symbol, &syms->table.symbols)
		if (!symbol->module && ks_site_expects(kind, symbol->name))
			return true;
	return false;
}

/* A kind of event that cannot have come from where the table puts it; or KS_SITE_ANY. */
static enum ks_site_kind contradiction(const struct ks_kallsyms *syms, const struct tally *tally)
{
	for (enum ks_site_kind kind = KS_SITE_ANY + 1; kind < KS_SITE_NESTED; kind++) {
		const size_t *count = tally->fits[kind];

		/* Unlike HLT, an MSR access or a WFE may be inlined in any function. */
		bool is_excused = kind != KS_SITE_HALT &&
				  (fits(tally, kind) ||
				   count[KS_SITE_IMPOSSIBLE] <= count[KS_SITE_UNTELLING] ||
				   (kind == KS_SITE_MSR && halts_fit(tally)));

		if (count[KS_SITE_IMPOSSIBLE] && !is_excused && has_expected_function(syms, kind))
			return kind;
	}
	return KS_SITE_ANY;
}

static void judge_landmarks(const struct ks_kallsyms *syms, const struct landmarks *list,
			    struct ks_judgement *judgement)
{
	struct tally tally = tally_at(syms, list, judgement->shift);
	enum ks_site_kind wrong = contradiction(syms, &tally);

	if (wrong) {
		refute(judgement, "it does not fit %s, which it puts in %s",
		       ks_site_kind_name(wrong), tally.misfit[wrong]);
	} else if (tally.moved_by) {
		refute(judgement, "the kernel ran at two addresses, %" PRIu64 " MiB apart",
		       tally.moved_by >> 20);
	} else if (tally.highest && (address_is_proof(syms, judgement->shift) ||
				     tally.highest - tally.lowest >= MIN_PROVING_SPREAD ||
				     halts_fit(&tally) || tracepoints_fit(&tally))) {
		judgement->verdict = KS_PROVED;
		judgement->by_landmarks = true;
	}
}

static void judge_sites(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			const struct landmarks *list, struct ks_judgement *judgement)
{
	if (text_of(syms) && syms->etext)
		judge_strays(syms, evidence, judgement);
	if (judgement->verdict != KS_REFUTED)
		judge_landmarks(syms, list, judgement);
}

/* ---- Samples at the entries of functions ---- */

static void judge_entries(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			  struct ks_judgement *judgement)
{
	uint64_t text = text_of(syms), shift = judgement->shift;
	uint64_t size = in_x86_image(text) && syms->etext ? syms->etext - text : 0;
	KS_VEC(uint64_t) sampled = { 0 };

	KS_MAP_FOR_EACH(site, &evidence->sites)
		if (site_is(site, KS_SITE_ANY) && !site_is(site, KS_SITE_NESTED))
			KS_VEC_PUSH(&sampled, site->key);

	struct ks_entry_match match =
		ks_match_function_entries(&syms->table, sampled.items, sampled.len, shift);

	if (match.chance < PROVING_CHANCE &&
	    (match.spread >= MIN_PROVING_SPREAD || address_is_proof(syms, shift))) {
		judgement->verdict = KS_PROVED;
		judgement->by_landmarks = true;
	}
	/* A boot whose text overlaps this one's would get wrong names from it. */
	for (uint64_t by = X86_SHIFT_UNIT; by < KS_MIN(size, MAX_KERNEL_BYTES);
	     by += X86_SHIFT_UNIT)
		for (int is_below = 0; is_below < 2; is_below++)
			if (ks_match_function_entries(&syms->table, sampled.items, sampled.len,
						      is_below ? shift - by : shift + by)
				    .chance < REFUTING_CHANCE)
				refute(judgement,
				       "samples fit a kernel that lay %" PRIu64 " MiB %s", by >> 20,
				       is_below ? "lower" : "higher");
	free(sampled.items);
}

/* ---- Finding where KASLR put the kernel ---- */

static bool is_seed(enum ks_site_kind kind)
{
	return kind == KS_SITE_HALT || kind == KS_SITE_ARM64_WFX || kind == KS_SITE_KFREE ||
	       kind == KS_SITE_PAGE_ALLOC;
}

static bool is_proved_at(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			 const struct landmarks *list, uint64_t shift)
{
	struct ks_judgement judgement = { .shift = shift };

	judge_sites(syms, evidence, list, &judgement);
	return judgement.verdict == KS_PROVED;
}

/* Tries the shifts that put a halt or a tracepoint where it is expected. 0 unless one is proved. */
static uint64_t find_shift(const struct ks_kallsyms *syms,
			   const struct ks_kernel_evidence *evidence, const struct landmarks *list)
{
	uint64_t unit = in_x86_image(text_of(syms)) ? X86_SHIFT_UNIT : SHIFT_UNIT, found = 0;
	size_t seeds = 0, tried = 0;

	KS_VEC_FOR_EACH(landmark, list) {
		if (!is_seed(landmark->kind) || lies_elsewhere(landmark->address, text_of(syms)) ||
		    seeds++ >= MAX_SEEDS)
			continue;
		KS_VEC_FOR_EACH(symbol, &syms->table.symbols) {
			uint64_t distance = landmark->address - symbol->start;
			uint64_t shift = distance - distance % unit;

			/* Some shift puts any address in a long function. */
			if (distance % unit >= symbol->size ||
			    symbol->size > MAX_SEED_FUNCTION_BYTES || shift == found ||
			    symbol->module || !ks_site_expects(landmark->kind, symbol->name) ||
			    tried++ >= MAX_SHIFTS_TRIED ||
			    !is_proved_at(syms, evidence, list, shift))
				continue;
			if (found)
				return 0;
			found = shift;
		}
	}
	return found;
}

static struct ks_judgement judge(const struct ks_kallsyms *symbols,
				 const struct ks_kernel_evidence *evidence)
{
	struct ks_judgement judgement = judge_description(symbols, evidence);
	bool is_same_build = evidence->build_id.len && symbols->build_id.len;
	bool is_anchored = anchor_in(symbols, evidence);

	if (judgement.verdict != KS_REFUTED && evidence->names &&
	    (!is_same_build || !is_anchored || evidence->description_is_copied))
		judge_names(symbols, evidence, &judgement);
	/* What the sites suggest cannot overrule true names. */
	if (judgement.verdict == KS_REFUTED || judgement.by_landmarks)
		return judgement;

	struct landmarks list = { 0 };

	list_landmarks(evidence, &list);
	judge_sites(symbols, evidence, &list, &judgement);
	if (judgement.verdict == KS_UNCHECKED)
		judge_entries(symbols, evidence, &judgement);

	uint64_t shift = is_anchored || judgement.verdict == KS_PROVED
				 ? 0
				 : find_shift(symbols, evidence, &list);

	free(list.items);
	return shift ? (struct ks_judgement){ KS_PROVED, shift, .by_landmarks = true } : judgement;
}

struct ks_judgement ks_kernel_judge(const struct ks_kallsyms *symbols,
				    const struct ks_kernel_evidence *evidence)
{
	struct ks_judgement described = judge(symbols, evidence);

	if (!evidence->description_is_copied || described.verdict == KS_PROVED)
		return described;

	/* The table may be right where the recorder's file was not. */
	const struct ks_kernel_evidence seen = { .names = evidence->names,
						 .sites = evidence->sites };
	struct ks_judgement alone = judge(symbols, &seen);

	return alone.verdict == KS_PROVED ? alone : described;
}
