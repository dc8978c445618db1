#include "base/notes.h"

#define MAX_WARNINGS 50
/* Without this limit, one warning for each VM of a large host would crowd out all others. */
#define MAX_WARNINGS_OF_A_KIND 10
#define MAX_DETAILS 10000
#define FEW_DETAILS 100

void ks_notes_fini(struct ks_notes *notes)
{
	free(notes->list.items);
	ks_interner_fini(&notes->texts);
	*notes = (struct ks_notes){ 0 };
}

static bool is_new(const struct ks_notes *notes, const char *text)
{
	return ks_interner_find(&notes->texts, text, strlen(text)) == KS_NOT_INTERNED;
}

static void add(struct ks_notes *notes, struct ks_note note)
{
	size_t *count = note.level == KS_NOTE_WARNING ? &notes->warnings : &notes->details;
	size_t limit = note.level == KS_NOTE_WARNING ? MAX_WARNINGS
		       : notes->few_details	     ? FEW_DETAILS
						     : MAX_DETAILS;

	if (*count > limit || !is_new(notes, note.text))
		return;
	note.text = ++*count <= limit ? ks_intern_string(&notes->texts, note.text)
				      : "more messages are left out";
	KS_VEC_PUSH(&notes->list, note);
}

static bool has_enough_warnings(const struct ks_notes *notes, const char *kind)
{
	size_t count = 0;

	KS_VEC_FOR_EACH(note, &notes->list)
		if (note->level == KS_NOTE_WARNING && note->kind == kind &&
		    ++count == MAX_WARNINGS_OF_A_KIND)
			return true;
	return false;
}

void ks_notes_add(struct ks_notes *notes, enum ks_note_level level, const char *fmt, ...)
{
	va_list args;

	if (!notes)
		return;
	va_start(args, fmt);
	KS_AUTO_FREE char *text = ks_vformat(fmt, args);

	va_end(args);
	if (level == KS_NOTE_WARNING && is_new(notes, text) && has_enough_warnings(notes, fmt)) {
		add(notes, (struct ks_note){ level,
					     "of warnings that are alike, only the first "
					     "ten are shown; -v shows the others",
					     NULL });
		level = KS_NOTE_DETAIL;
	}
	add(notes, (struct ks_note){ level, text, fmt });
}
