/*
 * options.h - option tables, from which parsing, help, manuals and completions are all made.
 *
 * An option is declared once, by a row that fills one member of a struct. The options that several
 * commands share are declared in groups, one for each meaning, and a command's table refers to
 * those. The first option of a name wins, so a row can replace one option of a group that follows.
 */
#pragma once
#include "base/alloc.h"
#include "base/notes.h"
#include "machine/model/filter.h"

/* A flag for which "not given" differs from "off". */
struct ks_switch {
	bool given, on;
};

enum ks_option_kind {
	KS_OPTION_END,
	KS_OPTION_FLAG,	  /* also takes --no-NAME, or --NAME if its name starts with "no-" */
	KS_OPTION_SWITCH, /* is negated as a flag is */
	KS_OPTION_STRING,
	KS_OPTION_NUMBER,
	KS_OPTION_REAL,
	KS_OPTION_INTS,	      /* "1,4-6"; repeats add up */
	KS_OPTION_STRINGS,    /* "a,b,file://LIST"; repeats add up */
	KS_OPTION_TIME_RANGE, /* "A,B" in seconds, "0%-10%" or "10%/1" */
	KS_OPTION_CUSTOM,
	KS_OPTION_GROUP,
	KS_OPTION_HEADING,
	KS_OPTION_REFUSED,
	KS_OPTION_NO_OP,
};

enum ks_unit {
	KS_UNIT_NONE,
	KS_UNIT_SIZE, /* takes K, M and G */
	/* Times take ns, us, ms and s, and are stored in ns. A bare number has the named unit. */
	KS_UNIT_SECONDS,
	KS_UNIT_MILLISECONDS,
	KS_UNIT_MICROSECONDS,
};

struct ks_option {
	const char *name;
	char letter;
	const char *value;  /* what help calls the value; NULL if there is none */
	const char *help;   /* NULL hides the option; of a refused one or a no-op, the reason */
	const char *preset; /* the default, parsed before the command line */
	const char *bare;   /* the value to assume if none follows */
	bool attached;	    /* with @bare: only -xVALUE and --name=VALUE give a value */
	bool whole;	    /* the value of a list is not split at commas */
	bool is_words;	    /* the value is a list of keywords, whose case does not matter */
	bool adds_up;	    /* a custom option that may be given with several values */
	bool goes_with_all; /* exempt from every rule's @ignores_all_but */
	bool only_before;   /* valid only before the subcommand, which frees its name and letter */
	bool is_input;	    /* the value names a file or folder that is read */
	enum ks_unit unit;

	enum ks_option_kind kind;
	size_t offset;
	/* Of a custom option: gets the member, and the value or NULL. */
	int (*parse)(void *member, const char *value, struct ks_error *err);
	void (*fini)(void *member); /* frees what @parse has allocated; may be NULL */

	/*
	 * A row with a @group stands for that table's options, or for those that @pick names, as in
	 * "--vm --pid". Its @letter, @value, @help, @preset and @only_before replace their own.
	 */
	const struct ks_option *group;
	const char *pick;
	bool is_hidden;	  /* help leaves them out */
	bool letter_only; /* the option is hidden, and has only its letter */
};

/* As a row's @letter, this takes away the letter that the group gives. */
#define KS_NO_LETTER ' '

/* clang-format off */
#define KS_OPTION_KIND_OF(member) _Generic((member), \
	bool: KS_OPTION_FLAG, struct ks_switch: KS_OPTION_SWITCH, \
	const char *: KS_OPTION_STRING, uint64_t: KS_OPTION_NUMBER, double: KS_OPTION_REAL, \
	struct ks_ints: KS_OPTION_INTS, struct ks_strings: KS_OPTION_STRINGS, \
	struct ks_time_range: KS_OPTION_TIME_RANGE)

/* KS_OPT picks the parser from the member's type, so the two cannot differ. */
#define KS_OPT(type, member, ...) \
	{ .kind = KS_OPTION_KIND_OF(((type *)0)->member), .offset = offsetof(type, member), __VA_ARGS__ }
#define KS_OPT_CUSTOM(type, member, parser, ...) \
	{ .kind = KS_OPTION_CUSTOM, .offset = offsetof(type, member), .parse = parser, __VA_ARGS__ }
/* For a table that fills a single variable of @type, and no struct. */
#define KS_OPT_SCALAR(type, ...) { .kind = KS_OPTION_KIND_OF(*(type *)0), __VA_ARGS__ }
/* For an option whose @parser needs the table's whole struct. */
#define KS_OPT_PARSER(parser, ...) { .kind = KS_OPTION_CUSTOM, .parse = parser, __VA_ARGS__ }
/* The options of @table, which fill @member. */
#define KS_OPT_USE(type, member, table, ...) \
	{ .kind = KS_OPTION_GROUP, .offset = offsetof(type, member), .group = table, __VA_ARGS__ }
/* The options of @table, which fill the same struct as this table. */
#define KS_OPT_INCLUDE(table, ...) { .kind = KS_OPTION_GROUP, .group = table, __VA_ARGS__ }
/* Accepts the options @names of @table (NULL: all) without effect, for the reason in @help. */
#define KS_OPT_NO_OPS(table, names, ...) \
	{ .kind = KS_OPTION_NO_OP, .group = table, .pick = names, __VA_ARGS__ }
/* An option of perf that is not supported. Unknown ones are refused too, but with no reason. */
#define KS_OPT_REFUSED(long_name, short_name, reason) \
	{ .kind = KS_OPTION_REFUSED, .name = long_name, .letter = short_name, .help = reason }
/* Help lists the rest of this table under @text, except where options are picked from it. */
#define KS_OPT_HEADING(text, ...) { .kind = KS_OPTION_HEADING, .help = text, __VA_ARGS__ }
/* clang-format on */

#define KS_NO_OP_HEADING "No-ops, accepted so that perf's and shared command lines work"

/* An option as one command has it, bound to the member that it fills. */
struct ks_bound_option {
	struct ks_option option;
	void *member; /* NULL if there is no struct */
	const char *heading;
	bool goes_with_all;
	bool is_given;	  /* on the command line, and not negated */
	const char *text; /* the value that was given last, or NULL */
};

/* Whether @a and @b are the same option, or two spellings of one. */
bool ks_options_are_one(const struct ks_bound_option *a, const struct ks_bound_option *b);

/* "--name", or "-x" if it has no name. The caller frees it. */
char *ks_option_spelling(const struct ks_option *option);

struct ks_option_set {
	KS_VEC(struct ks_bound_option) list;
	struct ks_arena arena;	  /* holds the items of string lists */
	struct ks_strings inputs; /* the files that the parsed options name */
	struct ks_notes *notes;	  /* gets the warnings about options without effect; may be NULL */
};

/* Adds the options of @table, which fill the struct at @args. That is NULL if none is to be filled.
 */
void ks_option_set_add(struct ks_option_set *set, const struct ks_option *table, void *args);
/* Also frees the lists in the structs. */
void ks_option_set_fini(struct ks_option_set *set);

KS_MUST_CHECK int ks_option_set_presets(struct ks_option_set *set, struct ks_error *err);

/*
 * Parses the option at argv[*at], and moves *at past it and its value, also if it fails. Unique
 * prefixes of long names work, as in perf. Of two values for one option the last counts.
 */
KS_MUST_CHECK int ks_option_set_parse(struct ks_option_set *set, char **argv, size_t *at,
				      bool before_subcommand, struct ks_error *err);
