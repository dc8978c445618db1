#include "cli/options/values.h"

#include <ctype.h>
#include <math.h>
#include <time.h>

#include "base/file.h"
#include "base/text.h"

#define FILE_PREFIX "file://"
#define MAX_FILE_BYTES ((size_t)64 << 20)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const struct suffix {
	bool is_time;
	const char *text;
	uint64_t factor;
} suffixes[] = {
	{ true, "ns", 1 },
	{ true, "us", KS_NS_PER_US },
	{ true, "ms", KS_NS_PER_MS },
	{ true, "s", KS_NS_PER_S },
	{ true, "m", 60 * KS_NS_PER_S },
	{ true, "h", 3600 * KS_NS_PER_S },
	{ true, "d", 86400 * KS_NS_PER_S },
	{ false, "B", 1 },
	{ false, "K", 1 << 10 },
	{ false, "M", 1 << 20 },
	{ false, "G", 1 << 30 },
};

static uint64_t factor_of(const char *suffix, enum ks_unit unit)
{
	if (!*suffix)
		return unit == KS_UNIT_SECONDS	      ? KS_NS_PER_S
		       : unit == KS_UNIT_MILLISECONDS ? KS_NS_PER_MS
		       : unit == KS_UNIT_SIZE	      ? 1
						      : KS_NS_PER_US;
	for (size_t i = 0; i < KS_ARRAY_LEN(suffixes); i++)
		if (suffixes[i].is_time == (unit != KS_UNIT_SIZE) &&
		    !strcasecmp(suffix, suffixes[i].text))
			return suffixes[i].factor;
	return 0;
}

/* This computes in integers, as a double cannot hold the nanoseconds of a long uptime. */
bool ks_parse_quantity(const char *text, enum ks_unit unit, uint64_t *out)
{
	if (unit == KS_UNIT_NONE)
		return ks_parse_u64(text, ks_starts_with(text, "0x") ? 16 : 10, out);

	unsigned __int128 value = 0, divisor = 1;
	size_t digits = 0;

	for (bool fraction = false; digits < 24; text++) {
		if (*text == '.' && !fraction) {
			fraction = true;
			continue;
		}
		if (!isdigit((unsigned char)*text))
			break;
		value = 10 * value + (unsigned int)(*text - '0');
		divisor *= fraction ? 10 : 1;
		digits++;
	}

	uint64_t factor = factor_of(text, unit);

	value = value * factor / divisor;
	*out = (uint64_t)value;
	return digits && factor && value <= UINT64_MAX;
}

static bool take_percent(const char **text, double *percent)
{
	char *end;

	if (!isdigit((unsigned char)**text) && **text != '.')
		return false;
	*percent = strtod(*text, &end);
	*text = end + (*end == '%');
	return *end == '%';
}

/* Parses "30%-40%", or "10%/4", which is the same slice. "10%" means "10%/1". */
static bool parse_slice(const char *text, double *from, double *to)
{
	uint64_t nth = 1;
	double first;

	if (!take_percent(&text, &first))
		return false;
	if (*text == '-') {
		text++;
		*from = first;
		return take_percent(&text, to) && !*text;
	}
	if (*text && (*text != '/' || !ks_parse_u64(text + 1, 10, &nth) || !nth))
		return false;
	*from = first * (double)(nth - 1);
	*to = first * (double)nth;
	return true;
}

/* A filter has one span, so each slice must start where the one before it ends. */
static bool parse_slices(char *list, struct ks_time_range *range)
{
	const double rounding = 1e-9;

	for (char *slice; (slice = strsep(&list, ","));) {
		double from, to;

		if (!parse_slice(ks_text_trim(slice), &from, &to) ||
		    !(from < to && to <= 100 + rounding))
			return false;
		if (range->to_percent == 0)
			range->from_percent = from;
		else if (from < range->to_percent - rounding || from > range->to_percent + rounding)
			return false;
		range->to_percent = to > 100 - rounding ? 100 : to;
	}
	return true;
}

/* Takes "13:25", "13:25:07.5", and either after a date such as "2026-12-31T" or "2026-12-31 ". */
static bool parse_time_of_day(const char *text, struct ks_time_of_day *out)
{
	struct tm date = { 0 }, time = { 0 };
	const char *rest = strptime(text, "%Y-%m-%d", &date);

	if (!*text)
		return true;
	if (rest)
		*out = (struct ks_time_of_day){ .year = date.tm_year + 1900,
						date.tm_mon + 1,
						date.tm_mday };
	rest = strptime(rest ? rest + (*rest == 'T') : text, " %H:%M", &time);
	out->is_given = true;
	out->hour = time.tm_hour;
	out->minute = time.tm_min;
	return rest &&
	       (!*rest || (*rest == ':' && ks_parse_quantity(rest + 1, KS_UNIT_SECONDS, &out->ns) &&
			   out->ns < 61 * KS_NS_PER_S));
}

static bool parse_time_range(const char *text, struct ks_time_range *range)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);

	*range = (struct ks_time_range){ 0 };
	if (strchr(copy, '%'))
		return parse_slices(copy, range);

	char *rest = copy;
	const char *from = ks_text_trim(strsep(&rest, ","));
	const char *to = rest ? ks_text_trim(rest) : "";

	if (strchr(text, ':'))
		return parse_time_of_day(from, &range->from_time) &&
		       parse_time_of_day(to, &range->to_time);
	range->from_start = *from == '+' || (!*from && *to == '+');
	if (*from && !ks_parse_quantity(from + range->from_start, KS_UNIT_SECONDS, &range->from_ns))
		return false;
	return !*to || (ks_parse_quantity(to + (range->from_start && *to == '+'), KS_UNIT_SECONDS,
					  &range->to_ns) &&
			range->to_ns >= (range->from_ns ?: 1));
}

static bool parse_ints(const char *text, struct ks_ints *list)
{
	/* In perf, -1 means all. */
	if (strcmp(text, "-1") != 0)
		return ks_parse_ranges(text, list);
	KS_VEC_PUSH(list, -1);
	return true;
}

/* Cuts the next entry that is not empty out of *rest. NULL at the end. */
static char *next_entry(char **rest, const char *separators)
{
	for (char *entry; (entry = strsep(rest, separators));) {
		/* Concatenated files may have a byte order mark at the start of any line. */
		if (ks_starts_with(entry, BYTE_ORDER_MARK))
			entry += strlen(BYTE_ORDER_MARK);
		entry = ks_text_trim(entry);
		if (*entry)
			return entry;
	}
	return NULL;
}

/* Drops the empty entries of a list, and the blanks around the others. */
static char *tidy_list(const char *text, struct ks_arena *arena)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);
	KS_SCOPED(ks_buf) tidy = { 0 };

	for (char *rest = copy, *entry; (entry = next_entry(&rest, ",\r\n"));)
		ks_buf_format(&tidy, "%s%s", tidy.len ? "," : "", entry);
	return ks_arena_strdup(arena, ks_buf_text(&tidy));
}

static int add_lines(const char *path, struct ks_strings *names, struct ks_option_set *set,
		     struct ks_error *err)
{
	KS_SCOPED(ks_buf) text = { 0 };

	KS_VEC_PUSH(&set->inputs, path);
	KS_TRY(ks_read_file(path, MAX_FILE_BYTES, &text, err));
	if (memchr(text.items, 0, text.len))
		return ks_fail(
			err, -EILSEQ,
			"%s holds NUL bytes, as UTF-16 does; save it as UTF-8, with one name "
			"on each line",
			path);
	for (char *rest = ks_buf_text(&text), *line; (line = next_entry(&rest, "\r\n"));)
		KS_VEC_PUSH(names, ks_arena_strdup(&set->arena, line));
	return 0;
}

/* Appends the names in "a, b,file://LIST". */
static int add_names(const char *text, struct ks_strings *names, struct ks_option_set *set,
		     struct ks_error *err)
{
	for (char *rest = ks_arena_strdup(&set->arena, text), *entry;
	     (entry = next_entry(&rest, ",\r\n"));) {
		if (ks_starts_with(entry, FILE_PREFIX))
			KS_TRY(add_lines(entry + strlen(FILE_PREFIX), names, set, err));
		else
			KS_VEC_PUSH(names, entry);
	}
	/* An empty list would mean that the option was not given, and so choose everything. */
	if (!names->len)
		KS_VEC_PUSH(names, "");
	return 0;
}

static const char *as_keywords(const char *text, struct ks_arena *arena)
{
	char *words = tidy_list(text, arena);

	for (char *at = words; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return words;
}

static bool parse_real(const char *text, double *out)
{
	char *end;

	*out = strtod(text, &end);
	return end != text && !*end && isfinite(*out);
}

static int expected(const char *what, const char *text, struct ks_error *err)
{
	return ks_fail(err, -EINVAL, "'%s' is not %s", text, what);
}

int ks_option_store(const struct ks_option *option, void *member, const char *text, bool on,
		    struct ks_option_set *set, struct ks_error *err)
{
	static const char *const quantities[] = {
		[KS_UNIT_NONE] = "a whole number",
		[KS_UNIT_SIZE] = "a size, such as 512K or 2G",
		[KS_UNIT_SECONDS] = "a time, such as 2 or 500ms",
		[KS_UNIT_MILLISECONDS] = "a time, such as 500 or 2s",
		[KS_UNIT_MICROSECONDS] = "a time, such as 50us or 2ms",
	};

	if (option->is_words)
		text = as_keywords(text, &set->arena);
	switch (option->kind) {
	case KS_OPTION_FLAG:
		*(bool *)member = on;
		return 0;
	case KS_OPTION_SWITCH:
		*(struct ks_switch *)member = (struct ks_switch){ true, on };
		return 0;
	case KS_OPTION_STRING:
		*(const char **)member = text;
		return 0;
	case KS_OPTION_NUMBER:
		return ks_parse_quantity(text, option->unit, member)
			       ? 0
			       : expected(quantities[option->unit], text, err);
	case KS_OPTION_REAL:
		return parse_real(text, member) ? 0 : expected("a number", text, err);
	case KS_OPTION_INTS:
		return parse_ints(tidy_list(text, &set->arena), member)
			       ? 0
			       : expected("a list such as 1,4-6", text, err);
	case KS_OPTION_STRINGS:
		if (!option->whole)
			return add_names(text, member, set, err);
		KS_VEC_PUSH((struct ks_strings *)member, text);
		return 0;
	case KS_OPTION_TIME_RANGE:
		return parse_time_range(text, member)
			       ? 0
			       : expected("one span of time, such as 81.5,82 or +2,+5 or "
					  "13:25,13:26 or 0%-10%",
					  text, err);
	default:
		return option->parse(member, text, err);
	}
}
