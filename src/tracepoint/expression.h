/*
 * expression.h - the C expressions in a tracepoint's print format: fields, numbers, strings,
 * operators, casts, and the kernel's helpers for naming values and flags.
 */
#pragma once
#include "tracepoint/tracepoint.h"

enum ks_value_kind { KS_VALUE_UNKNOWN, KS_VALUE_NUMBER, KS_VALUE_TEXT };

/* A value is unknown if it depends on a kernel variable, which no recording holds. */
struct ks_value {
	enum ks_value_kind kind;
	bool is_unsigned;
	uint64_t number;
	const char *text;
};

enum ks_operation {
	KS_OP_CONSTANT,
	KS_OP_FIELD,
	KS_OP_CAST,
	KS_OP_CONDITIONAL,
	KS_OP_ELEMENT,	/* of the array @field, whose items have @bytes */
	KS_OP_SYMBOLIC, /* the value, then pairs of a number and its name */
	KS_OP_FLAGS,	/* the value, the separator, then such pairs */
	KS_OP_HEX,	/* an array and its length */
	KS_OP_LOGICAL_OR,
	KS_OP_LOGICAL_AND,
	KS_OP_OR,
	KS_OP_XOR,
	KS_OP_AND,
	KS_OP_EQUAL,
	KS_OP_UNEQUAL,
	KS_OP_LESS,
	KS_OP_LESS_OR_EQUAL,
	KS_OP_GREATER,
	KS_OP_GREATER_OR_EQUAL,
	KS_OP_SHIFT_LEFT,
	KS_OP_SHIFT_RIGHT,
	KS_OP_ADD,
	KS_OP_SUBTRACT,
	KS_OP_MULTIPLY,
	KS_OP_DIVIDE,
	KS_OP_REMAINDER,
};

struct ks_expression {
	enum ks_operation operation;
	struct ks_value constant; /* a cast uses only its is_unsigned */
	struct ks_field field;
	uint32_t bytes;	 /* the size of a cast's type, or of an array's item */
	uint32_t height; /* of the tree below */
	struct ks_expression *operands, *next;
};

/*
 * Parses one expression, and advances *text past the comma after it. The result lives in @arena.
 * Returns NULL if the expression is malformed, is too deep, or calls a function that we do not
 * know. @tracepoint supplies the fields, and may be NULL.
 */
const struct ks_expression *ks_expression_parse(const char **text,
						const struct ks_tracepoint *tracepoint,
						struct ks_arena *arena);

/* Evaluates @expression on a sample's raw data. A text result may be allocated in @scratch. */
struct ks_value ks_expression_value(const struct ks_expression *expression, struct ks_span raw,
				    struct ks_arena *scratch);

/* Returns a number field's value, or an array field's content as text. */
struct ks_value ks_field_value(const struct ks_field *field, struct ks_span raw,
			       struct ks_arena *scratch);
