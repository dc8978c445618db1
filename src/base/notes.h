/*
 * notes.h - what a user should know beside a result: what was lost, unresolved or assumed.
 * Any layer adds to them; only a front end prints them. All zeroes is an empty list.
 */
#pragma once
#include "base/interner.h"

enum ks_note_level {
	KS_NOTE_WARNING, /* always shown, and part of JSON results */
	KS_NOTE_DETAIL,	 /* shown with -v */
};

struct ks_note {
	enum ks_note_level level;
	const char *text;
	const char *kind; /* the format string, which is compared by address */
};

struct ks_notes {
	KS_VEC(struct ks_note) list;
	size_t shown; /* how many of them the front end has printed */
	size_t warnings, details;
	bool few_details; /* keeps fewer details, for a command that runs for days */
	struct ks_interner texts;
};

void ks_notes_fini(struct ks_notes *notes);

/*
 * A repeated note is kept once, and their number is bounded. Of the warnings with one @fmt, all but
 * the first few become details. @notes may be NULL.
 */
KS_PRINTF(3, 4)
void ks_notes_add(struct ks_notes *notes, enum ks_note_level level, const char *fmt, ...);

#define ks_warn(notes, ...) ks_notes_add(notes, KS_NOTE_WARNING, __VA_ARGS__)
#define ks_detail(notes, ...) ks_notes_add(notes, KS_NOTE_DETAIL, __VA_ARGS__)
