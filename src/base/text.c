#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <pthread.h>
#include <wchar.h>

#define BLANKS " \t"
#define MAX_RANGE_LEN 65536

/* Returns the length of the character at @at, or 0 if it is not valid UTF-8. */
static size_t decode_utf8(const uint8_t *at, uint32_t *code)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t len = (size_t)__builtin_clz(~((uint32_t)*at << 24));

	*code = *at & (0xffu >> len);
	if (!len)
		return 1;
	if (len == 1 || len > 4)
		return 0;
	for (size_t i = 1; i < len; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (at[i] & 0x3fu);
	}
	if (*code < smallest[len] || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff))
		return 0;
	return len;
}

static bool steers_terminal(uint32_t code)
{
	return code < 0x20 || (code >= 0x7f && code <= 0x9f) ||
	       (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

static char *escape(struct ks_buf *out, const char *text, bool controls_too)
{
	const uint8_t *clean = (const uint8_t *)text, *at = clean;

	while (*at) {
		if (KS_LIKELY(*at >= ' ' && *at < 0x7f)) {
			at++;
			continue;
		}

		uint32_t code;
		size_t len = decode_utf8(at, &code);

		if (len && !(controls_too && steers_terminal(code))) {
			at += len;
			continue;
		}
		ks_buf_put(out, clean, (size_t)(at - clean));
		ks_buf_format(out, "\\x%02x", *at);
		clean = ++at;
	}
	ks_buf_put(out, clean, (size_t)(at - clean));
	return ks_buf_text(out);
}

char *ks_text_valid_utf8(struct ks_buf *out, const char *text)
{
	return escape(out, text, false);
}

char *ks_text_printable(struct ks_buf *out, const char *text)
{
	return escape(out, text, true);
}

/* Our text is UTF-8 in any locale. Where this one is not installed, the thread keeps its own. */
static locale_t utf8_locale;

static void load_utf8_locale(void)
{
	utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

static KS_NOINLINE size_t utf8_width(const uint8_t *at)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	size_t width = 0;

	pthread_once(&once, load_utf8_locale);

	locale_t own = uselocale(utf8_locale);

	while (*at) {
		uint32_t code;
		size_t len = decode_utf8(at, &code);
		int columns = len ? wcwidth((wchar_t)code) : -1;

		width += columns < 0 ? 1 : (size_t)columns;
		at += len ?: 1;
	}
	uselocale(own);
	return width;
}

size_t ks_text_width(const char *text)
{
	const uint8_t *bytes = (const uint8_t *)text;
	size_t ascii = 0;

	while (bytes[ascii] && bytes[ascii] < 0x80)
		ascii++;
	return KS_LIKELY(!bytes[ascii]) ? ascii : ascii + utf8_width(bytes + ascii);
}

bool ks_ends_with(const char *text, const char *suffix)
{
	size_t len = strlen(text), suffix_len = strlen(suffix);

	return len >= suffix_len && !strcmp(text + len - suffix_len, suffix);
}

char *ks_text_trim(char *text)
{
	for (size_t len = strlen(text); len && strchr(BLANKS, text[len - 1]);)
		text[--len] = '\0';
	return text + strspn(text, BLANKS);
}

bool ks_text_equals_trimmed(const char *text, const char *trimmed)
{
	size_t len = strlen(trimmed);

	text += strspn(text, BLANKS);
	return !strncmp(text, trimmed, len) && !text[len + strspn(text + len, BLANKS)];
}

int ks_text_compare(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) : !!a - !!b;
}

bool ks_parse_u64(const char *text, int base, uint64_t *out)
{
	char *end;

	errno = 0;
	*out = strtoull(text, &end, base);
	return isxdigit((unsigned char)*text) && !*end && !errno;
}

bool ks_parse_s32(const char *text, int32_t *out)
{
	bool negative = *text == '-';
	uint64_t size;

	if (!ks_parse_u64(text + negative, 10, &size) || size > INT32_MAX)
		return false;
	*out = negative ? -(int32_t)size : (int32_t)size;
	return true;
}

bool ks_parse_ranges(const char *text, struct ks_ints *out)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);

	for (char *rest = copy, *range; (range = strsep(&rest, ","));) {
		const char *from = strsep(&range, "-");
		int32_t first, last;

		if (!ks_parse_s32(from, &first) || !ks_parse_s32(range ?: from, &last) ||
		    last < first || last - first > MAX_RANGE_LEN)
			return false;
		for (int32_t i = 0; i <= last - first; i++)
			KS_VEC_PUSH(out, first + i);
	}
	return true;
}

char *ks_text_ranges(struct ks_buf *out, const struct ks_ints *numbers)
{
	const int32_t *items = numbers->items;

	for (size_t first = 0, last; first < numbers->len; first = last + 1) {
		for (last = first; last + 1 < numbers->len && items[last + 1] - 1 == items[last];)
			last++;
		ks_buf_format(out, "%s%d", first ? "," : "", items[first]);
		if (last > first)
			ks_buf_format(out, "-%d", items[last]);
	}
	return ks_buf_text(out);
}
