/* fuzz.h - what every target shares. */
#pragma once
#include "base/buf.h"

/* libFuzzer calls this with each input. It returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Reads every byte, so that ASan sees a span or string that points astray. */
static inline void fuzz_touch(const void *data, size_t size)
{
	free(ks_memdup(data, size));
}

static inline void fuzz_touch_text(const char *text)
{
	if (text)
		fuzz_touch(text, strlen(text));
}

/* A copy of the input, for a parser that takes over or cuts up what it is given. */
static inline struct ks_buf fuzz_copy(const uint8_t *data, size_t size)
{
	struct ks_buf copy = { 0 };

	ks_buf_put(&copy, data, size);
	return copy;
}
