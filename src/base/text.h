/* text.h - strings from files, guests and users: making them safe to show, and parsing them. */
#pragma once
#include "base/buf.h"

/*
 * Appends @text with each byte of invalid UTF-8 written as \xNN. ks_text_printable() does the
 * same to control characters and to those that reorder text, so that nothing in it can steer a
 * terminal. Both return the buffer's whole content.
 */
char *ks_text_valid_utf8(struct ks_buf *out, const char *text);
char *ks_text_printable(struct ks_buf *out, const char *text);

/* Counts the columns that printable @text takes on a UTF-8 terminal, whatever the locale is. */
size_t ks_text_width(const char *text);

static inline bool ks_starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

bool ks_ends_with(const char *text, const char *suffix);

/* Removes trailing blanks in place, and returns the text after the leading ones. */
char *ks_text_trim(char *text);

/* Returns whether @text equals @trimmed once the blanks around it are ignored. */
bool ks_text_equals_trimmed(const char *text, const char *trimmed);

/* Compares like strcmp(), with NULL before every string. */
int ks_text_compare(const char *a, const char *b);

/* The whole of @text must be the number. @base is as for strtoull(). */
bool ks_parse_u64(const char *text, int base, uint64_t *out);
bool ks_parse_s32(const char *text, int32_t *out);

/* Parses a list such as "0-3,8", and appends its numbers to @out. */
bool ks_parse_ranges(const char *text, struct ks_ints *out);

/* Appends @numbers in the form "0-3,8", and returns the buffer's whole content. */
char *ks_text_ranges(struct ks_buf *out, const struct ks_ints *numbers);
