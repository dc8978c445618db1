/* expression_parse.c - parses an expression by precedence climbing, and folds its constants. */
#include <ctype.h>

#include "base/text.h"
#include "tracepoint/expression.h"

#define MAX_DEPTH 200
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* After a failure the parser stands at the end of the text, and its results are discarded. */
struct parser {
	const char *at;
	const struct ks_tracepoint *tracepoint;
	struct ks_arena *arena;
	unsigned int depth;
	bool failed;
};

/* Two-character operators come first, so that "<<" is not taken for "<". */
static const struct infix {
	const char *text;
	enum ks_operation operation;
	int precedence;
} infixes[] = {
	{ "||", KS_OP_LOGICAL_OR, 1 },
	{ "&&", KS_OP_LOGICAL_AND, 2 },
	{ "==", KS_OP_EQUAL, 6 },
	{ "!=", KS_OP_UNEQUAL, 6 },
	{ "<=", KS_OP_LESS_OR_EQUAL, 7 },
	{ ">=", KS_OP_GREATER_OR_EQUAL, 7 },
	{ "<<", KS_OP_SHIFT_LEFT, 8 },
	{ ">>", KS_OP_SHIFT_RIGHT, 8 },
	{ "|", KS_OP_OR, 3 },
	{ "^", KS_OP_XOR, 4 },
	{ "&", KS_OP_AND, 5 },
	{ "<", KS_OP_LESS, 7 },
	{ ">", KS_OP_GREATER, 7 },
	{ "+", KS_OP_ADD, 9 },
	{ "-", KS_OP_SUBTRACT, 9 },
	{ "*", KS_OP_MULTIPLY, 10 },
	{ "/", KS_OP_DIVIDE, 10 },
	{ "%", KS_OP_REMAINDER, 10 },
};

static const struct helper {
	const char *name;
	enum ks_operation operation;
	size_t least_operands;
} helpers[] = {
	{ "__print_symbolic", KS_OP_SYMBOLIC, 1 }, { "__print_symbolic_u64", KS_OP_SYMBOLIC, 1 },
	{ "__print_flags", KS_OP_FLAGS, 2 },	   { "__print_flags_u64", KS_OP_FLAGS, 2 },
	{ "__print_hex", KS_OP_HEX, 2 },	   { "__get_str", KS_OP_FIELD, 0 },
	{ "__get_rel_str", KS_OP_FIELD, 0 },	   { "__get_dynamic_array", KS_OP_FIELD, 0 },
};

/* A type's size is that of the first of these words that occurs in its name. */
static const struct type_word {
	const char *text;
	uint32_t bytes;
} type_words[] = {
	{ "*", 8 }, { "long", 8 }, { "64", 8 },	 { "32", 4 },	    { "16", 2 },   { "short", 2 },
	{ "8", 1 }, { "char", 1 }, { "int", 4 }, { "unsigned", 4 }, { "bool", 8 }, { "_t", 8 },
};

static struct ks_expression *parse_conditional(struct parser *parser);
static struct ks_expression *parse_unary(struct parser *parser);

static void require(struct parser *parser, bool condition)
{
	if (!condition) {
		parser->failed = true;
		parser->at = "";
	}
}

static const char *peek(struct parser *parser)
{
	parser->at += strspn(parser->at, " \t\n");
	return parser->at;
}

static bool take(struct parser *parser, const char *text)
{
	bool found = ks_starts_with(peek(parser), text);

	parser->at += found ? strlen(text) : 0;
	return found;
}

static const char *take_name(struct parser *parser)
{
	size_t len = strspn(peek(parser), NAME_LETTERS);
	const char *name = ks_arena_copy(parser->arena, parser->at, len);

	parser->at += len;
	require(parser, len);
	return name;
}

/* Makes a node of @operands, which are linked by @next. Constant operands are folded. */
static struct ks_expression *make(struct parser *parser, struct ks_expression shape,
				  struct ks_expression *operands)
{
	struct ks_expression *made = ks_arena_copy(parser->arena, &shape, sizeof(shape));
	bool constant = operands && !shape.field.name;

	made->operands = operands;
	for (; operands; operands = operands->next) {
		constant &= operands->operation == KS_OP_CONSTANT;
		made->height = KS_MAX(made->height, operands->height + 1);
	}
	require(parser, made->height < MAX_DEPTH);
	if (constant && !parser->failed)
		*made = (struct ks_expression){
			.constant = ks_expression_value(made, (struct ks_span){ 0 }, parser->arena)
		};
	return made;
}

static struct ks_expression *make_constant(struct parser *parser, struct ks_value value)
{
	return make(parser, (struct ks_expression){ .constant = value }, NULL);
}

static struct ks_expression *make_number(struct parser *parser, uint64_t number)
{
	return make_constant(parser, (struct ks_value){ KS_VALUE_NUMBER, .number = number });
}

static struct ks_expression *make_binary(struct parser *parser, enum ks_operation operation,
					 struct ks_expression *left, struct ks_expression *right)
{
	left->next = right;
	return make(parser, (struct ks_expression){ .operation = operation }, left);
}

/* Adjacent string literals are joined, as in C. A newline or tab becomes a blank. */
static struct ks_expression *parse_string(struct parser *parser)
{
	KS_SCOPED(ks_buf) text = { 0 };

	while (take(parser, "\"")) {
		for (; *parser->at && *parser->at != '"'; parser->at++) {
			bool escaped = parser->at[0] == '\\' && parser->at[1];

			parser->at += escaped;
			ks_buf_u8(&text, escaped && strchr("nt", *parser->at)
						 ? ' '
						 : (uint8_t)*parser->at);
		}
		require(parser, take(parser, "\""));
	}
	return make_constant(
		parser,
		(struct ks_value){ KS_VALUE_TEXT,
				   .text = ks_arena_strdup(parser->arena, ks_buf_text(&text)) });
}

static struct ks_expression *parse_number(struct parser *parser)
{
	char *end;
	struct ks_value value = { KS_VALUE_NUMBER, .number = strtoull(parser->at, &end, 0) };

	for (; *end && strchr("uUlL", *end); end++)
		value.is_unsigned |= tolower((unsigned char)*end) == 'u';
	parser->at = end;
	return make_constant(parser, value);
}

static struct ks_expression *parse_field(struct parser *parser)
{
	struct ks_expression shape = {
		KS_OP_FIELD, .field = ks_tracepoint_field(parser->tracepoint, take_name(parser))
	};

	require(parser, shape.field.name);
	return make(parser, shape, NULL);
}

/* The braces in a table of names are skipped, which leaves a flat list of values and names. */
static struct ks_expression *parse_arguments(struct parser *parser, size_t least)
{
	struct ks_expression *first = NULL, **link = &first;
	size_t count = 0;

	while (!parser->failed && !take(parser, ")")) {
		if (take(parser, "{") || take(parser, "}") || take(parser, ","))
			continue;
		*link = parse_conditional(parser);
		link = &(*link)->next;
		count++;
	}
	require(parser, count >= least);
	return first;
}

static struct ks_expression *parse_name(struct parser *parser)
{
	const char *name = take_name(parser);

	if (!strcmp(name, "REC")) {
		require(parser, take(parser, "->"));
		return parse_field(parser);
	}
	if (!take(parser, "("))
		return make_constant(parser, (struct ks_value){ .kind = KS_VALUE_UNKNOWN });

	for (const struct helper *helper = helpers; helper < helpers + KS_ARRAY_LEN(helpers);
	     helper++) {
		if (strcmp(name, helper->name) != 0)
			continue;
		if (helper->operation != KS_OP_FIELD)
			return make(parser,
				    (struct ks_expression){ .operation = helper->operation },
				    parse_arguments(parser, helper->least_operands));

		struct ks_expression *field = parse_field(parser);

		require(parser, take(parser, ")"));
		return field;
	}
	require(parser, false);
	return make_number(parser, 0);
}

/* Returns the size of the named type, or 0 if @type does not look like a type. */
static uint32_t size_of_type(const char *type)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(type_words); i++)
		if (strstr(type, type_words[i].text))
			return type_words[i].bytes;
	return ks_starts_with(type, "enum ") ? 4 : 0;
}

static bool is_unsigned_type(const char *type)
{
	return type[strspn(type, "_")] == 'u' || strchr(type, '*');
}

/* Parses what follows an opening parenthesis, which is a cast or a subexpression. */
static struct ks_expression *parse_parenthesis(struct parser *parser)
{
	size_t len = strspn(peek(parser), NAME_LETTERS " *");
	KS_AUTO_FREE char *type = ks_strndup(parser->at, len);
	struct ks_expression cast = { KS_OP_CAST, .constant.is_unsigned = is_unsigned_type(type),
				      .bytes = size_of_type(type) };

	if (parser->at[len] == ')' && cast.bytes &&
	    (*type == '_' || islower((unsigned char)*type))) {
		parser->at += len + 1;
		/* If no operand follows, this was a variable in parentheses and not a cast. */
		if (!*peek(parser) || strchr("),?:+*/|&<>=}", *parser->at))
			return make_constant(parser, (struct ks_value){ .kind = KS_VALUE_UNKNOWN });
		return make(parser, cast, parse_unary(parser));
	}

	struct ks_expression *inner = parse_conditional(parser);

	require(parser, take(parser, ")"));
	return inner;
}

static struct ks_expression *parse_primary(struct parser *parser)
{
	const char *at = peek(parser);

	if (*at == '"')
		return parse_string(parser);
	if (isdigit((unsigned char)*at))
		return parse_number(parser);
	if (at[0] == '\'' && at[1] && at[2] == '\'') {
		parser->at += 3;
		return make_number(parser, (uint8_t)at[1]);
	}

	struct ks_expression *operand =
		take(parser, "(") ? parse_parenthesis(parser) : parse_name(parser);

	if (operand->operation != KS_OP_FIELD || !take(parser, "["))
		return operand;

	struct ks_expression element = { KS_OP_ELEMENT, .field = operand->field,
					 .bytes = size_of_type(operand->field.type ?: "") };

	operand = make(parser, element, parse_conditional(parser));
	require(parser, element.bytes && take(parser, "]"));
	return operand;
}

static struct ks_expression *parse_unary(struct parser *parser)
{
	struct ks_expression *parsed;

	require(parser, ++parser->depth < MAX_DEPTH);
	if (take(parser, "-"))
		parsed = make_binary(parser, KS_OP_SUBTRACT, make_number(parser, 0),
				     parse_unary(parser));
	else if (take(parser, "~"))
		parsed = make_binary(parser, KS_OP_XOR, make_number(parser, UINT64_MAX),
				     parse_unary(parser));
	else if (take(parser, "!"))
		parsed = make_binary(parser, KS_OP_EQUAL, make_number(parser, 0),
				     parse_unary(parser));
	else
		parsed = parse_primary(parser);
	parser->depth--;
	return parsed;
}

static const struct infix *next_infix(struct parser *parser)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(infixes); i++)
		if (ks_starts_with(peek(parser), infixes[i].text))
			return &infixes[i];
	return NULL;
}

static struct ks_expression *parse_binary(struct parser *parser, int min_precedence)
{
	struct ks_expression *left = parse_unary(parser);

	for (const struct infix *infix;
	     (infix = next_infix(parser)) && infix->precedence >= min_precedence;) {
		parser->at += strlen(infix->text);
		left = make_binary(parser, infix->operation, left,
				   parse_binary(parser, infix->precedence + 1));
	}
	return left;
}

static struct ks_expression *parse_conditional(struct parser *parser)
{
	struct ks_expression *condition = parse_binary(parser, 1);

	if (!take(parser, "?"))
		return condition;
	require(parser, ++parser->depth < MAX_DEPTH);
	condition->next = parse_conditional(parser);
	require(parser, take(parser, ":"));
	condition->next->next = parse_conditional(parser);
	parser->depth--;
	return make(parser, (struct ks_expression){ .operation = KS_OP_CONDITIONAL }, condition);
}

const struct ks_expression *ks_expression_parse(const char **text,
						const struct ks_tracepoint *tracepoint,
						struct ks_arena *arena)
{
	struct parser parser = { *text, tracepoint, .arena = arena };
	const struct ks_expression *expression = parse_conditional(&parser);

	require(&parser, take(&parser, ",") || !*parser.at);
	*text = parser.at;
	return parser.failed ? NULL : expression;
}
