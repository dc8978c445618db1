#include "base/notes.h"

#define MAX_WARNINGS 50
#define MAX_DETAILS 10000
#define FEW_DETAILS 100

void ks_notes_fini(struct ks_notes *notes)
{
	free(notes->list.items);
	ks_interner_fini(&notes->texts);
	*notes = (struct ks_notes){ 0 };
}

void ks_notes_add(struct ks_notes *notes, enum ks_note_level level, const char *fmt, ...)
{
	if (!notes)
		return;

	size_t *count = level == KS_NOTE_WARNING ? &notes->warnings : &notes->details;
	size_t limit = level == KS_NOTE_WARNING ? MAX_WARNINGS
		       : notes->few_details	? FEW_DETAILS
						: MAX_DETAILS;
	va_list args;

	if (*count > limit)
		return;
	va_start(args, fmt);
	KS_AUTO_FREE char *text = ks_vformat(fmt, args);

	va_end(args);
	if (ks_interner_find(&notes->texts, text, strlen(text)) != KS_NOT_INTERNED)
		return;

	struct ks_note note = { level, "more messages are left out" };

	if (++*count <= limit)
		note.text = ks_intern_string(&notes->texts, text);
	KS_VEC_PUSH(&notes->list, note);
}
