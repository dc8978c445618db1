#include "capture/events/aux_pmu.h"

#include "base/file.h"
#include "base/text.h"
#include "capture/events/pmu.h"

static const struct ks_aux_pmu *const supported[] = { &ks_aux_intel_pt, &ks_aux_arm_spe,
						      &ks_aux_cs_etm };
static const char *const unsupported[] = { "intel_bts", "hisi_ptt" };

/* Whether @name is @kind, or one of several PMUs of that kind. */
static bool is_of_kind(const char *name, const char *kind)
{
	size_t len = strlen(kind);
	int32_t number;

	return ks_starts_with(name, kind) &&
	       (!name[len] || (name[len] == '_' && ks_parse_s32(name + len + 1, &number)));
}

static const struct ks_aux_pmu *kind_of(const char *name)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(supported); i++)
		if (is_of_kind(name, supported[i]->name))
			return supported[i];
	return NULL;
}

bool ks_pmu_makes_aux_traces(const char *name)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(unsupported); i++)
		if (ks_starts_with(name, unsupported[i]))
			return true;
	return kind_of(name);
}

int ks_aux_specs_find(struct ks_aux_specs *specs, struct ks_event_list *list, const char *name,
		      struct ks_error *err)
{
	const struct ks_aux_pmu *kind = kind_of(name);
	KS_SCOPED(ks_pmus) pmus = { 0 };

	if (!kind)
		return ks_fail(err, -EINVAL,
			       "the AUX trace of %s is not supported (only those of intel_pt, "
			       "arm_spe and cs_etm are); record it with perf",
			       name);
	if (!list->takes_traces)
		return ks_fail(err, -EINVAL,
			       "%s makes an AUX trace, which only perf decodes; write it to a file "
			       "with `kvmscope record`",
			       name);
	ks_pmus_init(&pmus, list->pmu_folder, false);
	KS_VEC_FOR_EACH(pmu, &pmus) {
		if (!is_of_kind(pmu->name, name))
			continue;

		struct ks_event_spec *spec = KS_VEC_ADD(specs);

		KS_TRY(ks_pmu_choose(list, pmu->name, spec, err));
		spec->aux = kind;
		spec->aux_pmu = ks_arena_strdup(&list->arena, pmu->name);
		spec->is_uncore = false;
		spec->no_call_chains = true;
		kind->set_defaults(list, spec);
	}
	if (!specs->len)
		return ks_fail(err, -ENOENT,
			       "this machine has no PMU '%s'; it needs that hardware and its "
			       "driver, which a VM seldom has",
			       name);
	return 0;
}

uint64_t ks_aux_read(const struct ks_event_list *list, const struct ks_event_spec *spec,
		     const char *file, int base, uint64_t otherwise)
{
	KS_AUTO_FREE char *text = ks_pmu_read(list, spec->aux_pmu, file);

	/* This takes "-1" too, for all ones. */
	return text ? strtoull(text, NULL, base) : otherwise;
}

uint64_t ks_aux_term_mask(const struct ks_event_list *list, const struct ks_event_spec *spec,
			  const char *term)
{
	KS_AUTO_FREE char *file = ks_format("format/%s", term);
	KS_AUTO_FREE char *format = ks_pmu_read(list, spec->aux_pmu, file);
	KS_SCOPED(ks_ints) bits = { 0 };
	uint64_t mask = 0;

	if (format && ks_starts_with(format, "config:"))
		ks_parse_ranges(format + strlen("config:"), &bits);
	KS_VEC_FOR_EACH(bit, &bits)
		mask |= UINT64_C(1) << (unsigned int)*bit % 64;
	return mask;
}

/* The terms of these PMUs are each one run of bits. */
uint64_t ks_aux_term(const struct ks_event_list *list, const struct ks_event_spec *spec,
		     const char *term)
{
	uint64_t mask = ks_aux_term_mask(list, spec, term);

	return mask ? (spec->attr.config & mask) >> __builtin_ctzll(mask) : 0;
}

void ks_aux_set_term(const struct ks_event_list *list, struct ks_event_spec *spec, const char *term,
		     uint64_t value)
{
	uint64_t mask = ks_aux_term_mask(list, spec, term);

	if (mask)
		spec->attr.config =
			(spec->attr.config & ~mask) | (value << __builtin_ctzll(mask) & mask);
}
