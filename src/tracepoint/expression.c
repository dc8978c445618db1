#include "tracepoint/expression.h"

#include <inttypes.h>

static const struct ks_value unknown = { .kind = KS_VALUE_UNKNOWN };

static struct ks_value number(uint64_t bits, bool is_unsigned)
{
	return (struct ks_value){ KS_VALUE_NUMBER, is_unsigned, .number = bits };
}

static struct ks_value text_of(struct ks_buf *buf, struct ks_arena *scratch)
{
	return (struct ks_value){ KS_VALUE_TEXT,
				  .text = ks_arena_copy(scratch, buf->items, buf->len) };
}

struct ks_value ks_field_value(const struct ks_field *field, struct ks_span raw,
			       struct ks_arena *scratch)
{
	if (field->kind != KS_FIELD_NUMBER) {
		struct ks_span bytes = ks_field_bytes(field, raw);

		return (struct ks_value){ KS_VALUE_TEXT,
					  .text = ks_arena_copy(scratch, bytes.data, bytes.len) };
	}
	if (field->is_signed)
		return number((uint64_t)ks_field_s64(field, raw), false);
	return number(ks_field_u64(field, raw), field->size >= 4);
}

static uint64_t divide(uint64_t a, uint64_t b, bool is_unsigned)
{
	if (is_unsigned)
		return a / b;
	return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

/* All arithmetic is in 64 bits. The printf conversion later truncates the result to its size. */
static struct ks_value compute(enum ks_operation operation, struct ks_value left,
			       struct ks_value right)
{
	uint64_t a = left.number, b = right.number;
	bool is_unsigned = left.is_unsigned || right.is_unsigned;
	int order = is_unsigned ? KS_COMPARE(a, b) : KS_COMPARE((int64_t)a, (int64_t)b);
	const uint64_t results[] = {
		[KS_OP_LOGICAL_OR] = a || b,
		[KS_OP_LOGICAL_AND] = a && b,
		[KS_OP_OR] = a | b,
		[KS_OP_XOR] = a ^ b,
		[KS_OP_AND] = a & b,
		[KS_OP_EQUAL] = order == 0,
		[KS_OP_UNEQUAL] = order != 0,
		[KS_OP_LESS] = (order < 0),
		[KS_OP_LESS_OR_EQUAL] = order <= 0,
		[KS_OP_GREATER] = (order > 0),
		[KS_OP_GREATER_OR_EQUAL] = order >= 0,
		[KS_OP_SHIFT_LEFT] = b < 64 ? a << b : 0,
		[KS_OP_SHIFT_RIGHT] = b < 64 ? a >> b : 0,
		[KS_OP_ADD] = a + b,
		[KS_OP_SUBTRACT] = a - b,
		[KS_OP_MULTIPLY] = a * b,
	};

	if (left.kind != KS_VALUE_NUMBER || right.kind != KS_VALUE_NUMBER)
		return unknown;
	if (operation < KS_ARRAY_LEN(results))
		return number(results[operation], is_unsigned);
	if (!b)
		return unknown;

	uint64_t quotient = divide(a, b, is_unsigned);

	return number(operation == KS_OP_DIVIDE ? quotient : a - quotient * b, is_unsigned);
}

static struct ks_value cast(struct ks_value value, uint32_t bytes, bool is_unsigned)
{
	unsigned int unused_bits = 64 - 8 * bytes;
	uint64_t high = value.number << unused_bits;

	if (value.kind != KS_VALUE_NUMBER)
		return value;
	return number(is_unsigned ? high >> unused_bits : (uint64_t)((int64_t)high >> unused_bits),
		      is_unsigned);
}

static struct ks_value element(const struct ks_expression *array, uint64_t index,
			       struct ks_span raw)
{
	struct ks_span bytes = ks_field_bytes(&array->field, raw);

	if (index >= bytes.len / array->bytes)
		return unknown;
	return cast(number(ks_load_uint(bytes.data + index * array->bytes, array->bytes,
					array->field.swap),
			   true),
		    array->bytes, !array->field.is_signed);
}

/* An enum that the kernel left unresolved, or the NULL that ends a table, makes no pair. */
static bool is_pair(const struct ks_expression *pair)
{
	return pair->constant.kind == KS_VALUE_NUMBER && pair->next->constant.kind == KS_VALUE_TEXT;
}

static struct ks_value name_value(uint64_t value, const struct ks_expression *pair,
				  struct ks_arena *scratch)
{
	/* A table may say -1 for a field of 32 unsigned bits. */
	uint64_t widened = value > UINT32_MAX ? value : (uint64_t)(int32_t)value;

	for (; pair && pair->next; pair = pair->next->next)
		if (is_pair(pair) &&
		    (pair->constant.number == value || pair->constant.number == widened))
			return pair->next->constant;
	return (struct ks_value){ KS_VALUE_TEXT,
				  .text = ks_arena_format(scratch, "0x%" PRIx64, value) };
}

static struct ks_value name_flags(uint64_t flags, const struct ks_expression *separator,
				  struct ks_arena *scratch)
{
	const char *between = separator->constant.text ?: "";
	KS_SCOPED(ks_buf) names = { 0 };

	for (const struct ks_expression *pair = separator->next; pair && pair->next;
	     pair = pair->next->next) {
		uint64_t mask = pair->constant.number;

		if (!is_pair(pair) || !mask || (flags & mask) != mask)
			continue;
		ks_buf_format(&names, "%s%s", names.len ? between : "", pair->next->constant.text);
		flags &= ~mask;
	}
	if (flags)
		ks_buf_format(&names, "%s0x%" PRIx64, names.len ? between : "", flags);
	return text_of(&names, scratch);
}

static struct ks_value hex_bytes(const struct ks_expression *array, struct ks_span raw,
				 struct ks_arena *scratch)
{
	struct ks_value count = ks_expression_value(array->next, raw, scratch);
	KS_SCOPED(ks_buf) text = { 0 };

	if (array->operation != KS_OP_FIELD || count.kind != KS_VALUE_NUMBER)
		return unknown;

	struct ks_span bytes = ks_field_bytes(&array->field, raw);

	for (size_t i = 0; i < KS_MIN(count.number, bytes.len); i++)
		ks_buf_format(&text, "%s%02x", i ? " " : "", bytes.data[i]);
	return text_of(&text, scratch);
}

struct ks_value ks_expression_value(const struct ks_expression *expression, struct ks_span raw,
				    struct ks_arena *scratch)
{
	if (expression->operation == KS_OP_CONSTANT)
		return expression->constant;
	if (expression->operation == KS_OP_FIELD)
		return ks_field_value(&expression->field, raw, scratch);
	if (expression->operation == KS_OP_HEX)
		return hex_bytes(expression->operands, raw, scratch);

	struct ks_value first = ks_expression_value(expression->operands, raw, scratch);
	const struct ks_expression *second = expression->operands->next;

	if (expression->operation == KS_OP_CAST)
		return cast(first, expression->bytes, expression->constant.is_unsigned);
	if (first.kind != KS_VALUE_NUMBER)
		return unknown;

	switch (expression->operation) {
	case KS_OP_CONDITIONAL:
		return ks_expression_value(first.number ? second : second->next, raw, scratch);
	case KS_OP_ELEMENT:
		return element(expression, first.number, raw);
	case KS_OP_SYMBOLIC:
		return name_value(first.number, second, scratch);
	case KS_OP_FLAGS:
		return name_flags(first.number, second, scratch);
	default:
		return compute(expression->operation, first,
			       ks_expression_value(second, raw, scratch));
	}
}
