#include "machine/verify/verify.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "machine/verify/function_entries.h"

/* A longer mapping ends at the first module or at the top of memory, and tells nothing. */
#define MAX_KERNEL_BYTES ((uint64_t)256 << 20)
/* Newer x86 kernels pad their text to this, so that different builds agree in its size. */
#define TEXT_PADDING ((uint64_t)2 << 20)
/* KASLR moves a kernel by a multiple of these: on x86, and elsewhere. */
#define X86_SHIFT_UNIT ((uint64_t)2 << 20)
#define SHIFT_UNIT ((uint64_t)64 << 10)

/* On x86-64 this range holds only the kernel's image and, without KASLR, its distant modules. */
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

#define MAX_IPS 65536
#define MAX_EVENT_IPS 1024
#define MAX_SEEDS 16
#define MAX_SEED_FUNCTION_BYTES 8192
#define MAX_SHIFTS_TRIED 64
/* A few odd addresses prove nothing, however often they were sampled. */
#define MIN_STRAY_IPS 5
#define MIN_STRAY_IPS_AMONG_MODULES 20

/* An address's value in evidence->ips is its hit count, above one bit for each kind. */
#define ONE_HIT ((uintptr_t)1 << KS_IP_KINDS)

void ks_kernel_evidence_fini(struct ks_kernel_evidence *evidence)
{
	ks_map_fini(&evidence->ips);
}

void ks_kernel_evidence_add(struct ks_kernel_evidence *evidence, uint64_t address,
			    enum ks_ip_kind kind)
{
	uintptr_t value = (uintptr_t)ks_map_get(&evidence->ips, address), bit = 1u << kind;

	if (!value && evidence->ips.len >= MAX_IPS + (kind == KS_IP_ANY ? 0 : MAX_EVENT_IPS))
		return;
	/* One exit or tracepoint can decide the verdict, whereas a sample is one among many. */
	if (!(value & bit) && kind != KS_IP_ANY)
		ks_kernel_evidence_mark_decisive(evidence);
	else if (!(value & bit))
		evidence->weight++;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the value is never used as a pointer. */
	ks_map_put(&evidence->ips, address, (void *)((value | bit) + ONE_HIT));
}

static bool has_kind(const struct ks_map_slot *slot, enum ks_ip_kind kind)
{
	return (uintptr_t)slot->value >> kind & 1;
}

static bool in_x86_image(uint64_t address)
{
	return address - X86_IMAGE_START < X86_IMAGE_BYTES;
}

bool ks_kallsyms_is_randomised(const struct ks_kallsyms *symbols)
{
	uint64_t text = ks_kallsyms_text(symbols);

	if (symbols->as_linked || text <= UINT32_MAX)
		return false;
	return in_x86_image(text) ? text != X86_LINKED_TEXT
				  : text % ARM64_LINKED_ALIGNMENT >= TEXT_PADDING;
}

/*
 * Whether a match in one part of the text proves a table. Such a match shows only where the kernel
 * was loaded. But if KASLR chose that address, a table that has it is from that very boot.
 */
static bool address_is_proof(const struct ks_kallsyms *syms, uint64_t shift)
{
	return !shift && ks_kallsyms_is_randomised(syms);
}

KS_PRINTF(2, 3) static void refute(struct ks_verification *result, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(result->why, sizeof(result->why), fmt, args);
	va_end(args);
	result->verdict = KS_REFUTED;
}

/* ---- The description: build-id, address and size ---- */

/* Returns the anchor symbol's address in the table, or 0 unless both sides have one. */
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

static struct ks_verification check_description(const struct ks_kallsyms *syms,
						const struct ks_kernel_evidence *evidence)
{
	uint64_t anchor = anchor_in(syms, evidence),
		 size = evidence->end - evidence->anchor_address;
	struct ks_verification result = { .shift = anchor ? evidence->anchor_address - anchor : 0 };
	bool has_size = anchor && syms->etext && evidence->end && size && size <= MAX_KERNEL_BYTES;

	if (evidence->build_id.len && syms->build_id.len) {
		if (!ks_build_id_equal(&evidence->build_id, &syms->build_id))
			refute(&result, "its build-id differs");
		else if (anchor || !ks_kallsyms_text(syms))
			result.verdict = KS_PROVED;
	} else if (has_size && size != syms->etext - anchor && size != syms->edata - anchor) {
		/* perf's mapping runs from the anchor to _etext, or in later releases to _edata. */
		refute(&result, "its text size differs");
	} else if (evidence->anchor_address && (anchor || !ks_kallsyms_text(syms)) &&
		   ks_kallsyms_own_table(syms)->symbols.len &&
		   lies_elsewhere(anchor ?: syms->table.symbols.items[0].start,
				  evidence->anchor_address)) {
		refute(&result, "its address range differs");
	} else if ((has_size && size % TEXT_PADDING) ||
		   (anchor && address_is_proof(syms, result.shift))) {
		result.verdict = KS_PROVED;
	}
	if (result.verdict == KS_PROVED && evidence->description_is_copied) {
		result.verdict = KS_UNCHECKED;
		result.matches_copy = true;
	}
	return result;
}

/* ---- Functions whose true names are known ---- */

static void check_names(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			struct ks_verification *result)
{
	size_t same = 0, renamed = 0, misplaced = 0;
	const struct ks_symbol *example = NULL;

	KS_VEC_FOR_EACH(known, &evidence->names->symbols) {
		uint64_t address = known->start + evidence->names_shift - result->shift;
		struct ks_symbol found = ks_kallsyms_find(syms, address);

		/*
		 * Modules are skipped as they can be reloaded, and a truncated file is not wrong.
		 */
		if (!found.name || found.module || known->module)
			continue;
		if (found.start == address && !strcmp(found.name, known->name)) {
			same++;
			continue;
		}
		*(found.start == address ? &renamed : &misplaced) += 1;
		example = example ?: known;
	}

	size_t all = same + renamed + misplaced;

	/* Renames are tolerated more: an image and kallsyms may prefer different aliases. */
	if (example && (100 * misplaced > all || 4 * renamed > all)) {
		refute(result, "%zu of %zu known functions are not where it has them, such as %s",
		       all - same, all, example->name);
	} else if (same >= 3 || (same && address_is_proof(syms, result->shift))) {
		result->verdict = KS_PROVED;
		result->by_observation = true;
	}
}

/* ---- Addresses outside the text ---- */

/* Whether only this kernel's own text, or that of a kernel which overlaps it, can lie here. */
static bool would_be_text(const struct ks_kallsyms *syms, uint64_t address, uint64_t shift)
{
	uint64_t text = ks_kallsyms_text(syms) + shift;

	if (in_x86_image(text))
		return in_x86_image(address);
	/* A 32-bit Linux gives its kernel whole gigabytes. */
	return text > UINT32_MAX ? (int64_t)(address ^ text) >= 0 && address > UINT32_MAX
				 : address >> 30 == text >> 30;
}

static void check_strays(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			 struct ks_verification *result)
{
	uint64_t text = ks_kallsyms_text(syms), size = syms->etext - text, reach = 2 * size;
	uint64_t hits = 0, inside = 0, near = 0;
	size_t near_ips = 0, stray_ips = 0;

	KS_MAP_FOR_EACH(ip, &evidence->ips) {
		uint64_t count = (uintptr_t)ip->value / ONE_HIT;
		uint64_t address = ip->key - result->shift;

		if (has_kind(ip, KS_IP_NESTED) || !would_be_text(syms, ip->key, result->shift))
			continue;
		hits += count;
		if (address - text < size || ks_kallsyms_find(syms, address).name) {
			inside += count;
			continue;
		}
		stray_ips++;
		if (address - (text - reach) < size + 2 * reach) {
			near += count;
			near_ips++;
		}
	}

	/*
	 * On x86, code far from the text gets no name from it, so a nested guest or a later boot
	 * does no harm there. Other architectures keep modules next to the text, so more strays
	 * pass.
	 */
	bool is_wrong = in_x86_image(text)
				? (near_ips >= MIN_STRAY_IPS && 50 * near >= hits) ||
					  (stray_ips >= MIN_STRAY_IPS && !inside)
				: stray_ips >= MIN_STRAY_IPS_AMONG_MODULES && 10 * inside <= hits;

	if (is_wrong)
		refute(result, "%" PRIu64 "%% of the samples lie outside its text",
		       100 * (hits - inside) / KS_MAX(hits, 1));
}

/* ---- Addresses of events that only a few functions can cause ---- */

struct event_ip {
	uint64_t address;
	enum ks_ip_kind kind;
};

struct event_ips {
	struct event_ip *items;
	size_t len, cap;
};

struct tally {
	size_t matches[KS_IP_KINDS][3];	   /* counts by enum ks_ip_match */
	const char *mismatch[KS_IP_KINDS]; /* one impossible function */
	uint64_t lowest, highest;	   /* of the addresses in expected functions; 0 if none */
	uint64_t moved_by; /* distance to the same instruction in another boot; or 0 */
};

static int compare_event_ips(const void *left, const void *right)
{
	const struct event_ip *a = left, *b = right;

	return KS_COMPARE(a->kind, b->kind) ?: KS_COMPARE(a->address, b->address);
}

static void list_event_ips(const struct ks_kernel_evidence *evidence, struct event_ips *list)
{
	KS_MAP_FOR_EACH(ip, &evidence->ips)
		for (enum ks_ip_kind kind = KS_IP_ANY + 1; kind < KS_IP_NESTED; kind++)
			if (has_kind(ip, kind) && !has_kind(ip, KS_IP_NESTED))
				KS_VEC_PUSH(list, (struct event_ip){ ip->key, kind });
	KS_VEC_SORT(list, compare_event_ips);
	list->len = KS_MIN(list->len, MAX_EVENT_IPS);
}

/*
 * After a reboot the same instruction lies a multiple of the KASLR unit away. That matters where
 * the two texts overlap, which only x86's narrow range makes likely. Returns the distance, or 0.
 */
static uint64_t distance_to_other_boot(const struct ks_kallsyms *syms, const struct event_ips *list,
				       const struct event_ip *ip)
{
	if (!in_x86_image(ip->address) || !syms->etext)
		return 0;
	KS_VEC_FOR_EACH(other, list) {
		uint64_t distance =
			KS_MAX(other->address, ip->address) - KS_MIN(other->address, ip->address);

		if (other->kind == ip->kind && distance && !(distance % X86_SHIFT_UNIT) &&
		    distance < syms->etext - ks_kallsyms_text(syms))
			return distance;
	}
	return 0;
}

static struct tally tally_at(const struct ks_kallsyms *syms, const struct event_ips *list,
			     uint64_t shift)
{
	struct tally tally = { 0 };

	KS_VEC_FOR_EACH(event_ip, list) {
		struct ks_symbol symbol = ks_kallsyms_find(syms, event_ip->address - shift);

		if (!symbol.name || symbol.module)
			continue;

		enum ks_ip_match match = ks_ip_match(event_ip->kind, symbol.name);

		tally.matches[event_ip->kind][match]++;
		if (match == KS_IP_IMPOSSIBLE)
			tally.mismatch[event_ip->kind] = symbol.name;
		if (match == KS_IP_EXPECTED) {
			tally.lowest = KS_MIN(tally.lowest ?: UINT64_MAX, event_ip->address);
			tally.highest = KS_MAX(tally.highest, event_ip->address);
			tally.moved_by =
				tally.moved_by ?: distance_to_other_boot(syms, list, event_ip);
		}
	}
	return tally;
}

static bool is_expected(const struct tally *tally, enum ks_ip_kind kind)
{
	return tally->matches[kind][KS_IP_EXPECTED];
}

/* Idle code comes last in the text, so it moves whenever anything before it changes. */
static bool halts_match(const struct tally *tally)
{
	return is_expected(tally, KS_IP_HALT) || is_expected(tally, KS_IP_ARM64_WFX);
}

static bool has_expected_function(const struct ks_kallsyms *syms, enum ks_ip_kind kind)
{
	KS_VEC_FOR_EACH(symbol, &ks_kallsyms_own_table(syms)->symbols)
		if (!symbol->module && ks_ip_expected_in(kind, symbol->name))
			return true;
	return false;
}

/* Returns a kind of event that cannot come from where the table puts it, or KS_IP_ANY. */
static enum ks_ip_kind contradiction(const struct ks_kallsyms *syms, const struct tally *tally)
{
	for (enum ks_ip_kind kind = KS_IP_ANY + 1; kind < KS_IP_NESTED; kind++) {
		const size_t *count = tally->matches[kind];

		/* Unlike HLT, an MSR access or a WFE may be inlined in any function. */
		bool is_excused =
			kind != KS_IP_HALT && (is_expected(tally, kind) ||
					       count[KS_IP_IMPOSSIBLE] <= count[KS_IP_POSSIBLE] ||
					       (kind == KS_IP_MSR && halts_match(tally)));

		if (count[KS_IP_IMPOSSIBLE] && !is_excused && has_expected_function(syms, kind))
			return kind;
	}
	return KS_IP_ANY;
}

static void check_event_ips(const struct ks_kallsyms *syms, const struct event_ips *list,
			    struct ks_verification *result)
{
	struct tally tally = tally_at(syms, list, result->shift);
	enum ks_ip_kind wrong = contradiction(syms, &tally);

	if (wrong) {
		refute(result, "it does not fit %s, which it puts in %s", ks_ip_kind_name(wrong),
		       tally.mismatch[wrong]);
	} else if (tally.moved_by) {
		refute(result, "the kernel ran at two addresses, %" PRIu64 " MiB apart",
		       tally.moved_by >> 20);
	} else if (tally.highest &&
		   (address_is_proof(syms, result->shift) ||
		    tally.highest - tally.lowest >= MIN_PROVING_SPREAD || halts_match(&tally) ||
		    is_expected(&tally, KS_IP_KFREE) || is_expected(&tally, KS_IP_PAGE_ALLOC))) {
		result->verdict = KS_PROVED;
		result->by_observation = true;
	}
}

static void check_ips(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
		      const struct event_ips *list, struct ks_verification *result)
{
	if (ks_kallsyms_text(syms) && syms->etext)
		check_strays(syms, evidence, result);
	if (result->verdict != KS_REFUTED)
		check_event_ips(syms, list, result);
}

/* ---- Samples at the entries of functions ---- */

static void check_entries(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			  struct ks_verification *result)
{
	uint64_t text = ks_kallsyms_text(syms), shift = result->shift;
	uint64_t size = in_x86_image(text) && syms->etext ? syms->etext - text : 0;
	const struct ks_symtab *table = ks_kallsyms_own_table(syms);
	uint64_t table_shift = shift + syms->shared_shift;
	KS_VEC(uint64_t) sampled = { 0 };

	KS_MAP_FOR_EACH(ip, &evidence->ips)
		if (has_kind(ip, KS_IP_ANY) && !has_kind(ip, KS_IP_NESTED))
			KS_VEC_PUSH(&sampled, ip->key);

	struct ks_entry_match match =
		ks_match_function_entries(table, sampled.items, sampled.len, table_shift);

	if (match.chance < PROVING_CHANCE &&
	    (match.spread >= MIN_PROVING_SPREAD || address_is_proof(syms, shift))) {
		result->verdict = KS_PROVED;
		result->by_observation = true;
	}
	/* Another boot whose text overlaps this one's would get wrong names from the table. */
	for (uint64_t by = X86_SHIFT_UNIT; by < KS_MIN(size, MAX_KERNEL_BYTES);
	     by += X86_SHIFT_UNIT)
		for (int is_below = 0; is_below < 2; is_below++)
			if (ks_match_function_entries(table, sampled.items, sampled.len,
						      is_below ? table_shift - by
							       : table_shift + by)
				    .chance < REFUTING_CHANCE)
				refute(result, "samples fit a kernel that lay %" PRIu64 " MiB %s",
				       by >> 20, is_below ? "lower" : "higher");
	free(sampled.items);
}

/* ---- Finding where KASLR put the kernel ---- */

static bool is_seed(enum ks_ip_kind kind)
{
	return kind == KS_IP_HALT || kind == KS_IP_ARM64_WFX || kind == KS_IP_KFREE ||
	       kind == KS_IP_PAGE_ALLOC;
}

static bool is_proved_at(const struct ks_kallsyms *syms, const struct ks_kernel_evidence *evidence,
			 const struct event_ips *list, uint64_t shift)
{
	struct ks_verification result = { .shift = shift };

	check_ips(syms, evidence, list, &result);
	return result.verdict == KS_PROVED;
}

/*
 * Tries the shifts that put a halt or a tracepoint in an expected function. Returns the only one
 * that is proved, or 0.
 */
static uint64_t find_shift(const struct ks_kallsyms *syms,
			   const struct ks_kernel_evidence *evidence, const struct event_ips *list)
{
	uint64_t unit = in_x86_image(ks_kallsyms_text(syms)) ? X86_SHIFT_UNIT : SHIFT_UNIT,
		 found = 0;
	size_t seeds = 0, tried = 0;

	KS_VEC_FOR_EACH(event_ip, list) {
		if (!is_seed(event_ip->kind) ||
		    lies_elsewhere(event_ip->address, ks_kallsyms_text(syms)) ||
		    seeds++ >= MAX_SEEDS)
			continue;
		KS_VEC_FOR_EACH(symbol, &ks_kallsyms_own_table(syms)->symbols) {
			uint64_t distance = event_ip->address - symbol->start - syms->shared_shift;
			uint64_t shift = distance - distance % unit;

			/* Long functions are skipped, since some shift puts any address in one. */
			if (distance % unit >= symbol->size ||
			    symbol->size > MAX_SEED_FUNCTION_BYTES || shift == found ||
			    symbol->module || !ks_ip_expected_in(event_ip->kind, symbol->name) ||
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

static struct ks_verification verify(const struct ks_kallsyms *symbols,
				     const struct ks_kernel_evidence *evidence)
{
	struct ks_verification result = check_description(symbols, evidence);
	bool is_same_build = evidence->build_id.len && symbols->build_id.len;
	bool is_anchored = anchor_in(symbols, evidence);

	if (result.verdict != KS_REFUTED && evidence->names &&
	    (!is_same_build || !is_anchored || evidence->description_is_copied))
		check_names(symbols, evidence, &result);
	/* Known function names are stronger evidence than sampled addresses. */
	if (result.verdict == KS_REFUTED || result.by_observation)
		return result;

	struct event_ips list = { 0 };

	list_event_ips(evidence, &list);
	check_ips(symbols, evidence, &list, &result);
	if (result.verdict == KS_UNCHECKED)
		check_entries(symbols, evidence, &result);

	uint64_t shift = is_anchored || result.verdict == KS_PROVED
				 ? 0
				 : find_shift(symbols, evidence, &list);

	free(list.items);
	return shift ? (struct ks_verification){ KS_PROVED, shift, .by_observation = true }
		     : result;
}

struct ks_verification ks_kallsyms_verify(const struct ks_kallsyms *symbols,
					  const struct ks_kernel_evidence *evidence)
{
	struct ks_verification described = verify(symbols, evidence);

	if (!evidence->description_is_copied || described.verdict == KS_PROVED)
		return described;

	/* The table may be right although the recorder's file was not, so try without that file. */
	const struct ks_kernel_evidence seen = { .names = evidence->names,
						 .names_shift = evidence->names_shift,
						 .ips = evidence->ips };
	struct ks_verification alone = verify(symbols, &seen);

	return alone.verdict == KS_PROVED ? alone : described;
}
