/* expression_tree.h - what the parser of expressions hands to their evaluator. */
#pragma once
#include "tracepoint/expression.h"

enum ks_operation {
	KS_OP_CONSTANT,
	KS_OP_FIELD,
	KS_OP_CAST,
	KS_OP_CHOICE,
	KS_OP_ELEMENT,	/* of the array @field, whose items have @bytes */
	KS_OP_SYMBOLIC, /* the value, then pairs of a number and its name */
	KS_OP_FLAGS,	/* the value, the separator, then such pairs */
	KS_OP_HEX,	/* an array and its length */
	KS_OP_OR_ELSE,
	KS_OP_AND_THEN,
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
	struct ks_value constant; /* of a cast, only its signedness */
	struct ks_field field;
	uint32_t bytes;	 /* that a cast keeps */
	uint32_t height; /* of the tree below */
	struct ks_expression *operands, *next;
};
