/* A TRACING_DATA feature, one format's text, and fields read and printed as they describe. */
#include "fuzz.h"

#include "tracepoint/print_format.h"

static bool name_nothing(void *context KS_UNUSED, uint64_t address KS_UNUSED,
			 bool with_offset KS_UNUSED, struct ks_buf *out KS_UNUSED)
{
	return false;
}

static const struct ks_address_namer namer = { .name = name_nothing };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_SCOPED(ks_tracepoints) set = { 0 };
	struct ks_span input = { data, size };

	if (ks_tracepoints_parse(&set, input, NULL))
		ks_tracepoints_add(&set, "fuzz", input, size & 1);
	KS_MAP_FOR_EACH(slot, &set.by_id) {
		const struct ks_tracepoint *tracepoint = slot->value;
		KS_SCOPED(ks_buf) text = { 0 };

		ks_print_format_apply(ks_print_format_new(tracepoint, set.long_size, &set.arena),
				      input, &namer, &text);
		for (size_t i = 0; i < tracepoint->field_count; i++) {
			struct ks_span bytes = ks_field_bytes(&tracepoint->fields[i], input);
			int64_t number = ks_field_s64(&tracepoint->fields[i], input);

			fuzz_touch(bytes.data, bytes.len);
			fuzz_touch(&number, sizeof(number));
		}
	}
	return 0;
}
