#include "tracepoint/flag_names.h"

#include <ctype.h>
#include <inttypes.h>

#include "tracepoint/expression.h"

#define MAX_NAMES 1024
#define MAX_NAME_BYTES 64

void ks_flag_names_fini(struct ks_flag_names *names)
{
	free(names->list.items);
	ks_arena_fini(&names->arena);
}

static struct ks_value take_constant(const char **text, struct ks_arena *scratch)
{
	const struct ks_expression *parsed = ks_expression_parse(text, NULL, scratch);

	return parsed && parsed->operation == KS_OP_CONSTANT
		       ? parsed->constant
		       : (struct ks_value){ .kind = KS_VALUE_UNKNOWN };
}

/* @text follows the brace of `{MASK, "NAME"}`. An entry that we cannot evaluate is left out. */
static void parse_entry(struct ks_flag_names *names, const char *text, bool takes_zero)
{
	KS_SCOPED(ks_arena) scratch = { 0 };
	const char *rest = ks_arena_copy(&scratch, text, strcspn(text, "}"));
	struct ks_value mask = take_constant(&rest, &scratch);
	struct ks_value name = take_constant(&rest, &scratch);

	if (mask.kind != KS_VALUE_NUMBER || (!mask.number && !takes_zero) ||
	    name.kind != KS_VALUE_TEXT || !*name.text)
		return;

	const char *copy =
		ks_arena_copy(&names->arena, name.text, strnlen(name.text, MAX_NAME_BYTES));

	KS_VEC_PUSH(&names->list, (struct ks_flag_name){ mask.number, copy });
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
