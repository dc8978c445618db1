/*
 * result.h - what an analysis makes and a renderer shows.
 *
 * A result is a list of sections, and a section has facts and tables. A column or fact with a key
 * appears in JSON and CSV; one with a title appears in text. The result owns all that is in it
 * and copies the text of cells, so it outlives its recording. Keys, titles and formats are
 * borrowed, and are string literals as a rule.
 */
#pragma once
#include "base/interner.h"
#include "base/notes.h"
#include "result/tree.h"

#define KS_MAX_FINDINGS 3

enum ks_type {
	KS_TEXT, /* untrusted */
	KS_COUNT,
	KS_ID, /* signed: a pid, a CPU */
	KS_NS, /* in text: microseconds */
	KS_BYTES,
	KS_ADDRESS,
	KS_PERCENT,
	KS_REAL,
	KS_BOOL,
	KS_TABLE, /* nested; shown in JSON only */
	KS_BAR,	  /* stacked shares, for the eye: its column has a title and no key */
	KS_TREE,  /* a call graph; in text it stands below its row */
};

enum ks_colour { KS_GREY, KS_GREEN, KS_BLUE, KS_CYAN, KS_MAGENTA, KS_YELLOW, KS_RED };

struct ks_bar_part {
	const char *title; /* for the legend */
	char letter;	   /* the part is drawn with it, so that no colour is needed */
	enum ks_colour hue;
};

struct ks_bar {
	const struct ks_bar_part *parts; /* the same in all rows of a column */
	size_t count;
	uint64_t amounts[];
};

/* All zeroes is "unknown". It is packed, since cells make up most of a large result's memory. */
struct ks_cell {
	union {
		uint64_t number;
		int64_t id;
		double real;
		const char *text;
		struct ks_table *table;
		const struct ks_bar *bar;
		const struct ks_tree *tree;
	};
	bool known;
} __attribute__((packed));

/* Which columns give way where a terminal is too narrow for all. */
enum ks_priority { KS_ORDINARY, KS_MINOR, KS_ASKED_FOR };

struct ks_column {
	const char *key, *title;
	enum ks_type type;
	const char *before, *after; /* in text, around each known value */
	const char *if_unknown;	    /* in text; NULL for "-" */
	bool with_sign;		    /* in text, a percentage that is a change has a + too */
	uint8_t decimals;	    /* in text, of a KS_REAL; 0 for the usual two */
	enum ks_priority priority;
};

struct ks_table {
	struct ks_result *result;
	const char *key;     /* NULL: for text only */
	const char *heading; /* in text, above the table; may be NULL */
	bool not_in_text;
	bool titles_as_comment; /* in text they follow a #, as in perf's reports */
	const char *separator;	/* in text, between cells in place of padding; may be NULL */
	KS_VEC(struct ks_column) columns;
	KS_VEC(struct ks_cell *) rows;
};

struct ks_fact {
	struct ks_column column;
	struct ks_cell cell;
};

enum ks_placement {
	KS_AT_TOP,    /* its facts and tables are members of the JSON document itself */
	KS_AS_OBJECT, /* of an object under its key */
	KS_IN_LIST,   /* of an object in the array under its key */
};

struct ks_section {
	struct ks_result *result;
	enum ks_placement placement;
	const char *key;
	struct ks_strings heading, footer; /* lines, for text */
	KS_VEC(struct ks_fact) facts;
	KS_VEC(struct ks_table *) tables;
};

struct ks_result {
	KS_VEC(struct ks_section *) sections; /* the first is at the top, and always there */
	struct ks_strings warnings, findings;
	KS_VEC(struct ks_table *) all_tables;
	struct ks_interner texts;
	struct ks_arena arena;
};

struct ks_result *ks_result_new(void);
void ks_result_free(struct ks_result *result);
KS_DEFINE_AUTO(ks_result)

static inline struct ks_section *ks_result_top(const struct ks_result *result)
{
	return result->sections.items[0];
}

struct ks_section *ks_result_add_section(struct ks_result *result, enum ks_placement placement,
					 const char *key);

/* Adds a plain sentence that the numbers support. Only the first KS_MAX_FINDINGS are kept. */
KS_PRINTF(2, 3) void ks_result_finding(struct ks_result *result, const char *fmt, ...);

/* Adds the warnings among @notes. Their text is borrowed, so @notes must outlive @result. */
void ks_result_add_warnings(struct ks_result *result, const struct ks_notes *notes);

/* Returns the result's copy of @text, so equal strings are equal pointers. NULL stays NULL. */
static inline const char *ks_result_text(struct ks_result *result, const char *text)
{
	return ks_intern_string(&result->texts, text);
}

/* Each of these adds one line. */
KS_PRINTF(2, 3) void ks_section_heading(struct ks_section *section, const char *fmt, ...);
KS_PRINTF(2, 3) void ks_section_footer(struct ks_section *section, const char *fmt, ...);

void ks_section_fact(struct ks_section *section, const char *key, const char *title,
		     enum ks_type type, struct ks_cell cell);

/* Makes a table that is in no section, to be the value of a cell. */
struct ks_table *ks_result_new_table(struct ks_result *result, const struct ks_column *columns,
				     size_t count);
struct ks_table *ks_section_add_table(struct ks_section *section, const char *key,
				      const struct ks_column *columns, size_t count);

/* Columns can be added only before the first row. */
void ks_table_add_column(struct ks_table *table, struct ks_column column);
/* Takes a cell for each column. Returns the table's copy of them. */
struct ks_cell *ks_table_add_row(struct ks_table *table, const struct ks_cell *cells);
/* Returns unknown cells, to be filled in. Their text must come from ks_result_text(). */
struct ks_cell *ks_table_add_blank_row(struct ks_table *table);

/* Returns the index of the column with this key, or -1. */
int ks_table_find_column(const struct ks_table *table, const char *key);

/* Rows that tie in @column go by the other columns in turn: numbers falling, all else rising. */
void ks_table_sort(struct ks_table *table, size_t column, bool descending);

/* An unknown cell sorts before every known one. */
int ks_cell_compare(enum ks_type type, const struct ks_cell *a, const struct ks_cell *b);

/* Returns whether @column identifies its row, rather than measuring something. */
static inline bool ks_column_names_row(const struct ks_column *column)
{
	return column->type == KS_TEXT || column->type == KS_ID || column->type == KS_ADDRESS;
}

static inline struct ks_cell ks_unknown(void)
{
	return (struct ks_cell){ 0 };
}

/* Makes a cell of KS_COUNT, KS_NS, KS_BYTES, KS_ADDRESS or KS_BOOL. */
static inline struct ks_cell ks_number(uint64_t number)
{
	return (struct ks_cell){ .known = true, .number = number };
}

static inline struct ks_cell ks_number_if(bool known, uint64_t number)
{
	return known ? ks_number(number) : ks_unknown();
}

/* A negative @id gives an unknown cell. */
static inline struct ks_cell ks_id(int64_t id)
{
	return id < 0 ? ks_unknown() : (struct ks_cell){ .known = true, .id = id };
}

static inline struct ks_cell ks_real(double real)
{
	return (struct ks_cell){ .known = true, .real = real };
}

/* Returns 0 if @whole is 0. */
static inline double ks_percent_of(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static inline struct ks_cell ks_percent(uint64_t part, uint64_t whole)
{
	return ks_real(ks_percent_of(part, whole));
}

/* NULL gives an unknown cell. */
static inline struct ks_cell ks_text(const char *text)
{
	return (struct ks_cell){ .known = text != NULL, .text = text };
}

static inline struct ks_cell ks_nested(struct ks_table *table)
{
	return (struct ks_cell){ .known = table != NULL, .table = table };
}

static inline struct ks_cell ks_tree(const struct ks_tree *tree)
{
	return (struct ks_cell){ .known = tree != NULL, .tree = tree };
}

/* Copies @amounts, one for each part, which together fill the bar. @parts is borrowed. */
struct ks_cell ks_bar(struct ks_result *result, const struct ks_bar_part *parts,
		      const uint64_t *amounts, size_t count);
