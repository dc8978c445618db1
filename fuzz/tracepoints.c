/* A TRACING_DATA feature, one format's text, and fields read as they describe. */
#include "fuzz.h"

#include "perfdata/tracepoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_SCOPED(ks_tracepoints) set = { 0 };
	struct ks_span input = { data, size };

	if (ks_tracepoints_parse(&set, input, NULL))
		ks_tracepoints_add(&set, "fuzz", input, size & 1);
	KS_MAP_FOR_EACH(slot, &set.by_id) {
		const struct ks_tracepoint *tracepoint = slot->value;

		fuzz_touch_text(tracepoint->print_format);
		for (size_t i = 0; i < tracepoint->field_count; i++) {
			struct ks_span bytes = ks_field_bytes(&tracepoint->fields[i], input);
			int64_t number = ks_field_s64(&tracepoint->fields[i], input);

			fuzz_touch(bytes.data, bytes.len);
			fuzz_touch(&number, sizeof(number));
		}
	}
	return 0;
}
