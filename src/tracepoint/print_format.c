#include "tracepoint/print_format.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "tracepoint/expression.h"

#define MAX_ARGUMENTS 64
#define MAX_WIDTH 256

struct ks_print_format {
	const struct ks_tracepoint *tracepoint;
	uint8_t long_size;
	const char *template; /* NULL if we cannot evaluate the format */
	size_t count;
	const struct ks_expression *arguments[MAX_ARGUMENTS];
};

/* The state of printing one sample. */
struct printing {
	const struct ks_print_format *format;
	struct ks_span raw;
	const struct ks_address_namer *namer;
	struct ks_buf *out;
	const char *at;
	size_t used; /* arguments */
	struct ks_arena scratch;
};

struct conversion {
	char flags[6];
	int width, precision;
	unsigned int bytes;
};

const struct ks_print_format *ks_print_format_new(const struct ks_tracepoint *tracepoint,
						  uint8_t long_size, struct ks_arena *arena)
{
	struct ks_print_format *format = KS_ARENA_NEW(arena, struct ks_print_format);
	const char *text = tracepoint->print_format;
	const struct ks_expression *template = ks_expression_parse(&text, tracepoint, arena);
	bool parsed = template;

	format->tracepoint = tracepoint;
	format->long_size = long_size == 4 ? 4 : 8;
	for (; parsed && *text && format->count < MAX_ARGUMENTS; format->count++) {
		format->arguments[format->count] = ks_expression_parse(&text, tracepoint, arena);
		parsed = format->arguments[format->count] != NULL;
	}
	/* A format without arguments shows no field, so the list of fields is printed instead. */
	if (parsed && format->count)
		format->template = ks_expression_value(template, (struct ks_span){ 0 }, arena).text;
	return format;
}

static struct ks_value next_argument(struct printing *printing)
{
	if (printing->used == printing->format->count)
		return (struct ks_value){ .kind = KS_VALUE_UNKNOWN };
	return ks_expression_value(printing->format->arguments[printing->used++], printing->raw,
				   &printing->scratch);
}

static int take_width(struct printing *printing)
{
	uint64_t width = 0;

	if (*printing->at == '*') {
		printing->at++;
		width = next_argument(printing).number;
	}
	for (; isdigit((unsigned char)*printing->at); printing->at++)
		width = 10 * KS_MIN(width, MAX_WIDTH) + (uint64_t)(*printing->at - '0');
	return (int)KS_MIN(width, MAX_WIDTH);
}

/* Parses the flags, width, precision and length between a % and its conversion letter. */
static struct conversion take_conversion(struct printing *printing)
{
	struct conversion conversion = { .precision = -1, .bytes = 4 };
	size_t flags = strspn(printing->at, "-+ #0"), longs;

	memcpy(conversion.flags, printing->at, KS_MIN(flags, sizeof(conversion.flags) - 1));
	printing->at += flags;
	conversion.width = take_width(printing);
	if (*printing->at == '.') {
		printing->at++;
		conversion.precision = take_width(printing);
	}
	for (; *printing->at == 'h'; printing->at++)
		conversion.bytes = KS_MAX(conversion.bytes / 2, 1);
	longs = strspn(printing->at, "lLztZ");
	if (longs)
		conversion.bytes =
			longs > 1 || *printing->at == 'L' ? 8 : printing->format->long_size;
	printing->at += longs;
	return conversion;
}

static void put_integer(struct ks_buf *out, const struct conversion *conversion, char letter,
			uint64_t number)
{
	unsigned int unused_bits = 64 - 8 * conversion->bytes;
	char template[sizeof(conversion->flags) + 8];

	number <<= unused_bits;
	number = strchr("di", letter) ? (uint64_t)((int64_t)number >> unused_bits)
				      : number >> unused_bits;
	snprintf(template, sizeof(template), "%%%s*.*ll%c", conversion->flags, letter);
	ks_buf_format(out, template, conversion->width, conversion->precision,
		      (unsigned long long)number);
}

static bool put_pointer(struct printing *printing, struct ks_value value)
{
	const struct ks_address_namer *namer = printing->namer;
	const char *kind = printing->at;

	while (isalnum((unsigned char)*printing->at))
		printing->at++;

	bool has_kind = printing->at > kind, is_code = has_kind && strchr("SsFfB", *kind);

	/* The other kinds, such as network addresses, print what the pointer leads to. */
	if (value.kind == KS_VALUE_TEXT || (has_kind && !is_code && !strchr("Kx", *kind)))
		return false;
	if (value.kind == KS_VALUE_UNKNOWN)
		ks_buf_u8(printing->out, '?');
	else if (!value.number)
		ks_buf_format(printing->out, "(nil)");
	else if (!is_code || !namer->name(namer->context, value.number,
					  isupper((unsigned char)*kind), printing->out))
		ks_buf_format(printing->out, "0x%" PRIx64, value.number);
	return true;
}

static bool put_conversion(struct printing *printing)
{
	struct conversion conversion = take_conversion(printing);
	struct ks_value value = next_argument(printing);
	char letter = *printing->at;

	if (!letter)
		return false;
	printing->at++;
	if (letter == 'p')
		return put_pointer(printing, value);
	if (letter == 's' && value.kind == KS_VALUE_TEXT)
		ks_buf_format(printing->out, "%*.*s",
			      strchr(conversion.flags, '-') ? -conversion.width : conversion.width,
			      conversion.precision, value.text);
	else if (letter == 'c' && value.kind == KS_VALUE_NUMBER)
		ks_buf_u8(printing->out, (uint8_t)value.number ?: ' ');
	else if (strchr("diuxXo", letter) && value.kind == KS_VALUE_NUMBER)
		put_integer(printing->out, &conversion, letter, value.number);
	else
		return false;
	return true;
}

static bool put_by_template(struct printing *printing)
{
	while (*printing->at) {
		size_t plain = strcspn(printing->at, "%");

		ks_buf_put(printing->out, printing->at, plain);
		printing->at += plain;
		if (ks_starts_with(printing->at, "%%")) {
			ks_buf_u8(printing->out, '%');
			printing->at += 2;
		} else if (*printing->at) {
			printing->at++;
			if (!put_conversion(printing))
				return false;
		}
	}
	return true;
}

static void put_field(struct printing *printing, const struct ks_field *field)
{
	struct ks_value value = ks_field_value(field, printing->raw, &printing->scratch);
	const char *type = field->type ?: "";

	if (value.kind == KS_VALUE_NUMBER && field->is_signed) {
		ks_buf_format(printing->out, "%" PRId64, (int64_t)value.number);
	} else if (value.kind == KS_VALUE_NUMBER) {
		/*
		 * A value of 2^20 or more is usually an address or a mask, and reads best in hex.
		 */
		ks_buf_format(printing->out, value.number >> 20 ? "0x%" PRIx64 : "%" PRIu64,
			      value.number);
	} else if (strstr(type, "char") && !strstr(type, "unsigned")) {
		ks_buf_format(printing->out, "%s", value.text);
	} else {
		struct ks_span bytes = ks_field_bytes(field, printing->raw);

		for (size_t i = 0; i < bytes.len; i++)
			ks_buf_format(printing->out, "%02x", bytes.data[i]);
	}
}

void ks_print_format_apply(const struct ks_print_format *format, struct ks_span raw,
			   const struct ks_address_namer *namer, struct ks_buf *out)
{
	struct printing printing = { format, raw, namer, out, .at = format->template };
	size_t start = out->len;

	if (!format->template || !put_by_template(&printing)) {
		out->len = start;
		for (size_t i = 0; i < format->tracepoint->field_count; i++) {
			const struct ks_field *field = &format->tracepoint->fields[i];

			if (ks_starts_with(field->name, "common_"))
				continue;
			ks_buf_format(out, "%s%s=", out->len > start ? " " : "", field->name);
			put_field(&printing, field);
		}
	}
	ks_arena_fini(&printing.scratch);
}
