/* options.h - option tables, from which parsing, help and manuals are all made. */
#pragma once
#include "base/arena.h"
#include "base/notes.h"
#include "cli/inputs.h"
#include "machine/filter.h"

/* A flag whose absence matters. */
struct ks_switch {
	bool given, on;
};

enum ks_option_kind {
	KS_OPTION_END,
	KS_OPTION_FLAG,	  /* also takes --no-NAME, or --NAME if its name starts with "no-" */
	KS_OPTION_SWITCH, /* likewise */
	KS_OPTION_STRING,
	KS_OPTION_NUMBER,
	KS_OPTION_REAL,
	KS_OPTION_INTS,	      /* "1,4-6"; repeats add up */
	KS_OPTION_STRINGS,    /* "a,b,file://LIST"; repeats add up */
	KS_OPTION_TIME_RANGE, /* "A,B" in seconds, "0%-10%" or "10%/1" */
	KS_OPTION_CUSTOM,
	KS_OPTION_GROUP,
	KS_OPTION_REFUSED,
	KS_OPTION_NO_OP,
};

enum ks_unit {
	KS_UNIT_NONE,
	KS_UNIT_SIZE, /* takes K, M and G */
	/* Into nanoseconds. They take ns, us, ms and s, and differ in what a bare number means. */
	KS_UNIT_SECONDS,
	KS_UNIT_MICROSECONDS,
};

struct ks_option {
	const char *name;
	char letter;
	const char *value;  /* what help calls the value; NULL if there is none */
	const char *help;   /* NULL hides it. For a group, its heading; if refused, the reason */
	const char *preset; /* parsed before the command line */
	const char *bare;   /* stands in if no value follows, or only another option */
	bool attached;	    /* with @bare: only -xVALUE and --name=VALUE give a value */
	bool whole;	    /* a list that is not split at commas */
	bool is_words;	    /* the value is a list of keywords, whose case does not matter */
	bool adds_up;	    /* a custom option that may be given with several values */
	bool goes_with_all; /* a group that no rule of the kind "ignores all but" concerns */
	bool only_before;   /* the subcommand. After it, the name and letter are free for others */
	bool is_input;	    /* the value names a file or folder that is read */
	enum ks_unit unit;

	enum ks_option_kind kind;
	size_t offset;
	const struct ks_option *group;
	/* Gets the member, and the value or NULL. For options whose order matters, and odd ones. */
	int (*parse)(void *member, const char *value, struct ks_error *err);
};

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
/* The options of @table, whose struct is @member. */
#define KS_OPT_GROUP(type, member, table, heading) \
	{ .kind = KS_OPTION_GROUP, .offset = offsetof(type, member), .group = table, .help = heading }
/* One of perf's that we do not support. Any other is refused too, but with no reason. */
#define KS_OPT_REFUSED(long_name, short_name, reason) \
	{ .kind = KS_OPTION_REFUSED, .name = long_name, .letter = short_name, .help = reason }
/* One of perf's that changes nothing here. Help lists it as such, with the @reason. */
#define KS_OPT_NO_OP(long_name, short_name, value_name, reason, ...) \
	{ .kind = KS_OPTION_NO_OP, .name = long_name, .letter = short_name, .value = value_name, \
	  .help = reason, __VA_ARGS__ }
/* clang-format on */

#define KS_NO_OP_HEADING "No-ops, accepted so that perf's and shared command lines work"

/* An option with its groups resolved. */
struct ks_bound_option {
	const struct ks_option *option;
	void *member; /* NULL if there is no struct */
	const char *heading;
	bool goes_with_all;
	bool is_given;	  /* on the command line, and not negated */
	const char *text; /* the value that was given last, or NULL */
};

/* Whether they are one option, or two spellings of one. */
bool ks_options_are_one(const struct ks_bound_option *a, const struct ks_bound_option *b);

/* "--name", or "-x" if it has no name. The caller frees it. */
char *ks_option_spelling(const struct ks_option *option);

struct ks_option_set {
	KS_VEC(struct ks_bound_option) list;
	struct ks_arena arena;	 /* holds the items of string lists */
	struct ks_inputs inputs; /* those that the parsed options name */
	struct ks_notes *notes;	 /* hears of what is given in vain; may be NULL */
};

/*
 * Adds the options of @table, which fill the struct at @args. That may be NULL, to only look. The
 * first option of a name wins, so a table can replace a member of a group that follows.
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
