#include "analysis/report/functions.h"

#include <inttypes.h>

#include "result/stacks.h"

void ks_report_functions_fini(struct ks_report_functions *functions)
{
	free(functions->list.items);
	free(functions->of_frame);
	ks_interner_fini(&functions->identities);
}

static const char *label_of(const struct ks_report_functions *functions,
			    const struct ks_key_input *named)
{
	const struct ks_name *name = &named->name;
	uint64_t address = named->place.address;

	if (name->symbol && !functions->by_address)
		return ks_result_text(functions->result, name->symbol);

	KS_AUTO_FREE char *label =
		name->symbol ? ks_format("%s+0x%" PRIx64, name->symbol, address - name->start)
			     : ks_format("0x%" PRIx64, address);

	return ks_result_text(functions->result, label);
}

uint32_t ks_function_at(struct ks_report_functions *functions, enum ks_mode mode,
			struct ks_place place)
{
	struct ks_key_input named = {
		.machines = ks_profile_session(functions->profile)->machines,
		.result = functions->result,
		.mode = mode,
	};

	if (functions->with_names) {
		named.place = place;
		named.name = ks_place_name(named.machines, place);
	}

	/* Guests of one kernel share their functions. Only a filter looks beyond a dso's name. */
	const struct ks_filter *filter = ks_profile_filter(functions->profile);
	const void *dso = filter->dsos.len ? (const void *)named.place.dso : named.name.dso;
	const char *symbol = named.name.symbol;
	uint64_t offset = named.place.address - (symbol ? named.name.start : 0);
	const uint64_t identity[] = { (uintptr_t)symbol, (uintptr_t)dso, mode,
				      symbol && !functions->by_address ? 0 : offset };
	uint32_t number = ks_intern(&functions->identities, identity, sizeof(identity));

	if (number < functions->list.len)
		return number;

	struct ks_report_function function = {
		.label = functions->with_labels ? label_of(functions, &named) : NULL,
		.mode = mode,
		.combination = ks_key_group_classify(functions->keys, &named),
		.named = ks_name_is_real(&named.name),
		.wanted = ks_filter_takes_code(filter, named.place, &named.name),
	};

	KS_VEC_PUSH(&functions->list, function);
	return number;
}

uint32_t ks_function_for_cuts(struct ks_report_functions *functions)
{
	uint32_t number = ks_intern(&functions->identities, KS_CUT_FRAME, strlen(KS_CUT_FRAME));

	if (number == functions->list.len)
		KS_VEC_PUSH(&functions->list,
			    (struct ks_report_function){
				    .label = ks_result_text(functions->result, KS_CUT_FRAME) });
	return number;
}

uint32_t ks_function_of_frame(struct ks_report_functions *functions, uint32_t frame_number)
{
	if (!functions->of_frame)
		functions->of_frame =
			ks_calloc(ks_profile_frame_count(functions->profile), sizeof(uint32_t));
	if (!functions->of_frame[frame_number]) {
		const struct ks_frame *frame = ks_profile_frame(functions->profile, frame_number);

		functions->of_frame[frame_number] =
			ks_function_at(functions, frame->mode, frame->place) + 1;
	}
	return functions->of_frame[frame_number] - 1;
}
