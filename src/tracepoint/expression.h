/*
 * expression.h - the C expressions in a tracepoint's print format: fields, numbers, strings,
 * operators, casts, and the kernel's helpers for naming values and flags.
 */
#pragma once
#include "tracepoint/tracepoint.h"

struct ks_expression;

enum ks_value_kind { KS_VALUE_UNKNOWN, KS_VALUE_NUMBER, KS_VALUE_TEXT };

/* What depends on a variable of the kernel is unknown. */
struct ks_value {
	enum ks_value_kind kind;
	bool is_unsigned;
	uint64_t number;
	const char *text;
};

/*
 * Parses one expression off *text, and the comma after it. It lives in @arena. NULL if it is
 * malformed, too deep, or calls a function that we do not know.
 */
const struct ks_expression *ks_expression_parse(const char **text,
						const struct ks_tracepoint *tracepoint,
						struct ks_arena *arena);

/* Its value for a sample's raw data. Text may be allocated in @scratch. */
struct ks_value ks_expression_value(const struct ks_expression *expression, struct ks_span raw,
				    struct ks_arena *scratch);

/* A number, or the text that an array holds. */
struct ks_value ks_field_value(const struct ks_field *field, struct ks_span raw,
			       struct ks_arena *scratch);
