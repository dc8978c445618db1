#include "cli/options/options.h"

#include <assert.h>

#include "base/text.h"
#include "cli/options/values.h"

static bool has_name(const struct ks_option_set *set, const char *name)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (!bound->option.only_before && !ks_text_compare(bound->option.name, name))
			return true;
	return false;
}

/* @option as the row @use wants it, which refers to its table. */
static struct ks_option adapt(struct ks_option option, const struct ks_option *use)
{
	if (use->kind == KS_OPTION_NO_OP)
		option = (struct ks_option){ .kind = KS_OPTION_NO_OP,
					     .name = option.name,
					     .letter = option.letter,
					     .value = option.value,
					     .help = option.help };
	if (use->letter)
		option.letter = (char)(use->letter == KS_NO_LETTER ? 0 : use->letter);
	option.name = use->letter_only ? NULL : option.name;
	option.help = use->letter_only || use->is_hidden ? NULL : use->help ?: option.help;
	option.value = use->value ?: option.value;
	option.preset = use->preset ?: option.preset;
	option.only_before |= use->only_before;
	return option;
}

static const struct ks_option *find_row(const struct ks_option *table, const char *name)
{
	while (table->kind && ks_text_compare(table->name, name) != 0)
		table++;
	assert(table->kind);
	return table;
}

static void add_group(struct ks_option_set *set, const struct ks_option *use,
		      struct ks_bound_option outer);

/* @bound comes with the struct that @row's table fills, and with what the row inherits. */
static void add_row(struct ks_option_set *set, struct ks_option row, struct ks_bound_option bound)
{
	bound.option = row;
	bound.member = bound.member ? (char *)bound.member + row.offset : NULL;
	bound.goes_with_all |= row.goes_with_all || row.kind == KS_OPTION_NO_OP;
	if (row.kind == KS_OPTION_NO_OP)
		bound.heading = KS_NO_OP_HEADING;
	if (row.group)
		add_group(set, &row, bound);
	else if (!row.name || !has_name(set, row.name))
		KS_VEC_PUSH(&set->list, bound);
}

static void add_group(struct ks_option_set *set, const struct ks_option *use,
		      struct ks_bound_option outer)
{
	if (use->pick) {
		KS_AUTO_FREE char *names = ks_strdup(use->pick);

		for (char *rest = names, *name; (name = strsep(&rest, " "));)
			add_row(set, adapt(*find_row(use->group, name + strlen("--")), use), outer);
		return;
	}
	for (const struct ks_option *row = use->group; row->kind; row++) {
		if (row->kind == KS_OPTION_HEADING) {
			outer.heading = row->help;
			outer.goes_with_all |= row->goes_with_all;
		} else {
			add_row(set, row->group ? *row : adapt(*row, use), outer);
		}
	}
}

void ks_option_set_add(struct ks_option_set *set, const struct ks_option *table, void *args)
{
	add_group(set, &(struct ks_option)KS_OPT_INCLUDE(table),
		  (struct ks_bound_option){ .member = args, .heading = "Options" });
}

void ks_option_set_fini(struct ks_option_set *set)
{
	/* Two options may share one list. */
	KS_VEC_FOR_EACH(bound, &set->list) {
		if (bound->member && bound->option.kind == KS_OPTION_INTS)
			free(KS_TAKE(((struct ks_ints *)bound->member)->items));
		if (bound->member && bound->option.kind == KS_OPTION_STRINGS)
			free(KS_TAKE(((struct ks_strings *)bound->member)->items));
		if (bound->member && bound->option.fini)
			bound->option.fini(bound->member);
	}
	free(set->list.items);
	ks_arena_fini(&set->arena);
	ks_strings_fini(&set->inputs);
}

bool ks_options_are_one(const struct ks_bound_option *a, const struct ks_bound_option *b)
{
	/* From KS_OPTION_CUSTOM on, options that have one member may still do different things. */
	return a == b || (a->member && a->member == b->member && a->option.kind == b->option.kind &&
			  a->option.kind < KS_OPTION_CUSTOM);
}

char *ks_option_spelling(const struct ks_option *option)
{
	return option->name ? ks_format("--%s", option->name) : ks_format("-%c", option->letter);
}

static int store(struct ks_option_set *set, const struct ks_bound_option *bound, const char *text,
		 bool on, struct ks_error *err)
{
	KS_AUTO_FREE char *name = ks_option_spelling(&bound->option);

	if (bound->option.kind == KS_OPTION_REFUSED)
		return ks_fail(err, -EINVAL, "%s is not supported: %s", name, bound->option.help);
	if (bound->option.value && !text)
		return ks_fail(err, -EINVAL, "%s needs a value: %s", name, bound->option.value);
	if (!bound->option.value && text)
		return ks_fail(err, -EINVAL, "%s takes no value", name);
	if (bound->member && bound->option.kind != KS_OPTION_NO_OP &&
	    ks_option_store(&bound->option, bound->member, text, on, set, err))
		return ks_error_prefix(err, "%s", name);
	if (bound->option.is_input)
		KS_VEC_PUSH(&set->inputs, text);
	return 0;
}

static bool takes_one_value(const struct ks_option *option)
{
	return option->value && !option->adds_up && option->kind != KS_OPTION_INTS &&
	       option->kind != KS_OPTION_STRINGS && option->kind != KS_OPTION_NO_OP;
}

/*
 * A later value replaces an earlier one, since wrapper scripts put their defaults first. A second
 * span of time is refused, because its user means both spans.
 */
static int override(struct ks_option_set *set, struct ks_bound_option *earlier, const char *text,
		    struct ks_error *err)
{
	KS_AUTO_FREE char *name = ks_option_spelling(&earlier->option);

	if (earlier->option.kind == KS_OPTION_TIME_RANGE)
		return ks_fail(err, -EINVAL,
			       "%s is given twice, as '%s' and as '%s'; give one span", name,
			       earlier->text, text);
	ks_warn(set->notes, "%s '%s' has no effect, as the later '%s' replaces it", name,
		earlier->text, text);
	earlier->text = NULL;
	return 0;
}

/* Stores a value from the command line, and notes that the option was given. */
static int take(struct ks_option_set *set, struct ks_bound_option *bound, const char *text, bool on,
		struct ks_error *err)
{
	KS_TRY(store(set, bound, text, on, err));
	KS_VEC_FOR_EACH(other, &set->list) {
		if (!ks_options_are_one(bound, other))
			continue;
		if (takes_one_value(&bound->option) && other->text && text != bound->option.bare &&
		    ks_text_compare(other->text, text) != 0)
			KS_TRY(override(set, other, text, err));
		other->is_given &= on;
	}
	bound->is_given = on;
	/* An assumed value is not noted, so that a later one replaces it without a warning. */
	if (text != bound->option.bare)
		bound->text = text;
	return 0;
}

int ks_option_set_presets(struct ks_option_set *set, struct ks_error *err)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (bound->option.preset)
			KS_TRY(store(set, bound, bound->option.preset, true, err));
	return 0;
}

/* Takes the next word as the value of an option that has none attached. */
static const char *take_value(const struct ks_option *option, char **argv, size_t *at)
{
	const char *next = argv[*at];

	if (!option->value)
		return NULL;
	if (option->bare && (option->attached || !next || *next == '-'))
		return option->bare;
	*at += next != NULL;
	return next;
}

static bool can_negate(const struct ks_option *option)
{
	return option->kind == KS_OPTION_FLAG || option->kind == KS_OPTION_SWITCH;
}

static bool spells(const char *name, const char *typed, bool prefix)
{
	return prefix ? ks_starts_with(name, typed) : !strcmp(name, typed);
}

/* Whether @typed is the option's name or its negation; with @prefix, the start of one. */
static bool matches(const struct ks_option *option, const char *typed, bool prefix, bool *on)
{
	const char *name = option->name;

	*on = name && spells(name, typed, prefix);
	if (*on || !name || !can_negate(option))
		return *on;
	if (ks_starts_with(name, "no-"))
		return !prefix && !strcmp(name + 3, typed);
	return ks_starts_with(typed, "no-") && spells(name, typed + 3, prefix);
}

/* "--no-timestamp" negates --timestamp or nothing, though --timestamp-filename begins with it. */
static bool negates_whole_name(const struct ks_option_set *set, const char *typed)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (ks_starts_with(typed, "no-") && !ks_text_compare(bound->option.name, typed + 3))
			return true;
	return false;
}

static int find_long(const struct ks_option_set *set, const char *typed, bool before,
		     struct ks_bound_option **out, bool *on, struct ks_error *err)
{
	/* A refused option makes no prefix of a supported one ambiguous. */
	enum { WHOLE, OF_SUPPORTED, OF_ANY } last = negates_whole_name(set, typed) ? WHOLE : OF_ANY;

	*out = NULL;
	for (unsigned int prefix = WHOLE; prefix <= last && !*out; prefix++) {
		KS_VEC_FOR_EACH(bound, &set->list) {
			bool sense;

			if ((bound->option.only_before && !before) ||
			    (prefix == OF_SUPPORTED && bound->option.kind == KS_OPTION_REFUSED) ||
			    !matches(&bound->option, typed, prefix, &sense))
				continue;
			if (*out && prefix && strcmp((*out)->option.name, bound->option.name) != 0)
				return ks_fail(err, -EINVAL, "--%s could be --%s or --%s", typed,
					       (*out)->option.name, bound->option.name);
			if (!*out) {
				*out = bound;
				*on = sense;
			}
		}
	}
	return *out ? 0 : ks_fail(err, -EINVAL, "option --%s is not supported", typed);
}

static int parse_long(struct ks_option_set *set, const char *word, char **argv, size_t *at,
		      bool before, struct ks_error *err)
{
	const char *equals = strchr(word, '=');
	KS_AUTO_FREE char *typed = ks_strndup(word, strcspn(word, "="));
	struct ks_bound_option *bound;
	bool on = true;

	KS_TRY(find_long(set, typed, before, &bound, &on, err));
	return take(set, bound, equals ? equals + 1 : take_value(&bound->option, argv, at), on,
		    err);
}

static struct ks_bound_option *find_short(const struct ks_option_set *set, char letter, bool before)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (bound->option.letter == letter && (before || !bound->option.only_before))
			return bound;
	return NULL;
}

int ks_option_set_parse(struct ks_option_set *set, char **argv, size_t *at, bool before_subcommand,
			struct ks_error *err)
{
	const char *word = argv[(*at)++] + 1;

	if (*word == '-')
		return parse_long(set, word + 1, argv, at, before_subcommand, err);

	for (; *word; word++) {
		struct ks_bound_option *bound = find_short(set, *word, before_subcommand);

		if (!bound)
			return ks_fail(err, -EINVAL, "option -%c is not supported", *word);
		if (bound->option.value)
			return take(set, bound,
				    word[1] ? word + 1 : take_value(&bound->option, argv, at), true,
				    err);
		KS_TRY(take(set, bound, NULL, true, err));
	}
	return 0;
}
