#include "tracepoint/flag_names.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"

/* GFP_TRANSHUGE expands to some 20 levels of brackets. */
#define MAX_NESTING 128
#define MAX_NAMES 1024
#define MAX_NAME_BYTES 64

/* A mask is a C expression, as the preprocessor left it. */
struct parser {
	const char *at;
	unsigned int depth;
	bool failed;
};

enum operator_kind { OR, XOR, AND, SHIFT_LEFT, SHIFT_RIGHT, ADD, SUBTRACT };

static const struct {
	const char *text;
	int precedence;
} operators[] = {
	[OR] = { "|", 1 },	    [XOR] = { "^", 2 },		 [AND] = { "&", 3 },
	[SHIFT_LEFT] = { "<<", 4 }, [SHIFT_RIGHT] = { ">>", 4 }, [ADD] = { "+", 5 },
	[SUBTRACT] = { "-", 5 },
};

void ks_flag_names_fini(struct ks_flag_names *names)
{
	free(names->list.items);
	ks_arena_fini(&names->arena);
}

static bool accept_text(struct parser *parser, const char *text)
{
	parser->at += strspn(parser->at, " \t\n");
	if (!ks_starts_with(parser->at, text))
		return false;
	parser->at += strlen(text);
	return true;
}

/* After a bracket. Only what follows tells "(gfp_t)" from a constant that was never expanded. */
static bool accept_cast(struct parser *parser)
{
	const char *at = parser->at + strspn(parser->at, " ");

	if (!isalpha((unsigned char)*at) && *at != '_')
		return false;
	while (isalnum((unsigned char)*at) || *at == '_' || *at == ' ')
		at++;
	if (*at != ')')
		return false;
	at += 1 + strspn(at + 1, " ");
	if (*at != '(' && *at != '~' && !isdigit((unsigned char)*at))
		return false;
	parser->at = at;
	return true;
}

static uint64_t apply(enum operator_kind kind, uint64_t left, uint64_t right)
{
	switch (kind) {
	case OR:
		return left | right;
	case XOR:
		return left ^ right;
	case AND:
		return left & right;
	case SHIFT_LEFT:
		return right < 64 ? left << right : 0;
	case SHIFT_RIGHT:
		return right < 64 ? left >> right : 0;
	case ADD:
		return left + right;
	default:
		return left - right;
	}
}

static uint64_t parse_expression(struct parser *parser, int min_precedence);

static uint64_t parse_number(struct parser *parser)
{
	char *end;
	uint64_t value = strtoull(parser->at, &end, 0);

	parser->failed |= !isdigit((unsigned char)*parser->at);
	parser->at = end + strspn(end, "uUlL");
	return value;
}

static uint64_t parse_operand(struct parser *parser)
{
	uint64_t value = 0;

	if (++parser->depth > MAX_NESTING) {
		parser->failed = true;
	} else if (accept_text(parser, "~")) {
		value = ~parse_operand(parser);
	} else if (accept_text(parser, "-")) {
		value = -parse_operand(parser);
	} else if (!accept_text(parser, "(")) {
		value = parse_number(parser);
	} else if (accept_cast(parser)) {
		value = parse_operand(parser);
	} else {
		value = parse_expression(parser, 0);
		parser->failed |= !accept_text(parser, ")");
	}
	parser->depth--;
	return value;
}

static uint64_t parse_expression(struct parser *parser, int min_precedence)
{
	uint64_t value = parse_operand(parser);

	for (size_t i = 0; i < KS_ARRAY_LEN(operators) && !parser->failed;) {
		int precedence = operators[i].precedence;

		if (precedence > min_precedence && accept_text(parser, operators[i].text)) {
			value = apply((enum operator_kind)i, value,
				      parse_expression(parser, precedence));
			i = 0;
		} else {
			i++;
		}
	}
	return value;
}

/* After the brace of `{MASK, "NAME"}`. The name may come in pieces, as in "0xB2" " " "SCK". */
static void parse_entry(struct ks_flag_names *names, const char *text, bool takes_zero)
{
	struct parser parser = { .at = text };
	uint64_t mask = parse_expression(&parser, 0);
	KS_SCOPED(ks_buf) name = { 0 };

	if (parser.failed || (!mask && !takes_zero) || !accept_text(&parser, ","))
		return;
	while (accept_text(&parser, "\"")) {
		size_t len = strcspn(parser.at, "\"");

		ks_buf_put(&name, parser.at, KS_MIN(len, MAX_NAME_BYTES - name.len));
		parser.at += len + !!parser.at[len];
	}
	if (name.len)
		KS_VEC_PUSH(&names->list,
			    (struct ks_flag_name){
				    mask, ks_arena_copy(&names->arena, name.items, name.len) });
}

static void parse_list(struct ks_flag_names *names, const char *at, bool takes_zero)
{
	for (size_t count = 0; at && count < MAX_NAMES && (at = strchr(at, '{')); count++) {
		parse_entry(names, at + 1, takes_zero);
		at = strchr(at, '}');
		if (at && at[1 + strspn(at + 1, " ")] != ',')
			break;
	}
}

void ks_flag_names_parse(struct ks_flag_names *names, const char *print_format, const char *field)
{
	KS_AUTO_FREE char *call = ks_format("__print_flags(REC->%s,", field);

	parse_list(names, strstr(print_format, call), false);
}

void ks_value_names_parse(struct ks_flag_names *names, const char *print_format, const char *field,
			  unsigned int nth)
{
	KS_AUTO_FREE char *use = ks_format("REC->%s", field);

	for (const char *at = print_format; (at = strstr(at, "__print_symbolic("));) {
		size_t len = strcspn(at, "{");
		const char *found = memmem(at, len, use, strlen(use));
		const char *after = found ? found + strlen(use) : NULL;

		at += len;
		if (after && !isalnum((unsigned char)*after) && *after != '_' && !nth--) {
			parse_list(names, at, true);
			return;
		}
	}
}

char *ks_flag_names_format(const struct ks_flag_names *names, uint64_t value, struct ks_buf *out)
{
	const char *separator = "";

	if (!value)
		ks_buf_format(out, "none");
	KS_VEC_FOR_EACH(flag, &names->list) {
		if ((value & flag->mask) != flag->mask)
			continue;
		ks_buf_format(out, "%s%s", separator, flag->name);
		value &= ~flag->mask;
		separator = "|";
	}
	if (value)
		ks_buf_format(out, "%s%#" PRIx64, separator, value);
	return ks_buf_text(out);
}
