#include "cli/options/series_options.h"

#include <ctype.h>

#include "base/text.h"
#include "cli/options/values.h"

#define KEEP_BYTES ((uint64_t)256 << 20)
#define OVERWRITE_BYTES ((uint64_t)16 << 20)
#define MIN_KEEP_BYTES ((uint64_t)1 << 20)
#define MAX_TIME_NS (365ULL * 24 * 3600 * KS_NS_PER_S)
#define AFTER_NS KS_NS_PER_S
#define MIN_PAUSE_NS (10 * KS_NS_PER_S)

static int parse_span(void *member, const char *text, struct ks_error *err)
{
	uint64_t *ns = member;

	if (ks_parse_quantity(text, KS_UNIT_SECONDS, ns) && *ns && *ns <= MAX_TIME_NS)
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a time such as 200ms, 10s or 2m", text);
}

static int parse_share(double *share, const char *text, struct ks_error *err)
{
	char *end;

	*share = strtod(text, &end) / 100;
	if (*share > 0 && *share <= 1 && !end[*end == '%'])
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a percentage above 0 and up to 100", text);
}

static int parse_triggers(void *member, const char *text, struct ks_error *err)
{
	struct ks_trigger_limits *limits = member;
	KS_AUTO_FREE char *copy = ks_strdup(text);

	for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
		const char *name = ks_text_trim(strsep(&value, "="));

		if (value && !strcasecmp(name, "stall"))
			KS_TRY(parse_span(&limits->stall_ns, ks_text_trim(value), err));
		else if (value && !strcasecmp(name, "steal"))
			KS_TRY(parse_share(&limits->steal_share, ks_text_trim(value), err));
		else
			return ks_fail(err, -EINVAL,
				       "'%s' is not a trigger; use stall=TIME or steal=PERCENT",
				       name);
	}
	return 0;
}

/* As in perf, the case tells "1M", a size, from "1m", a time. */
static int parse_switch(void *member, const char *text, struct ks_error *err)
{
	struct ks_series_args *args = member;
	KS_AUTO_FREE char *copy = ks_strdup(text);

	args->switches = true;
	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		word = ks_text_trim(word);

		unsigned char last = *word ? (unsigned char)word[strlen(word) - 1] : 0;
		bool is_size = last && strchr("BKMGkg", last);
		uint64_t *value = is_size ? &args->switch_bytes : &args->switch_ns;

		if (strcasecmp(word, "signal") != 0 &&
		    !(isalpha(last) &&
		      ks_parse_quantity(word, is_size ? KS_UNIT_SIZE : KS_UNIT_SECONDS, value) &&
		      *value))
			return ks_fail(
				err, -EINVAL,
				"'%s' is neither signal, a size such as 100M, nor a time such "
				"as 30s",
				word);
	}
	return 0;
}

const struct ks_option ks_flight_options[] = {
	KS_OPT_CUSTOM(struct ks_series_args, keep_ns, parse_span, .name = "keep", .value = "TIME",
		      .help = "hold the last TIME in memory, and write it only on a trigger"),
	KS_OPT_CUSTOM(struct ks_series_args, limits, parse_triggers, .name = "trigger",
		      .adds_up = true, .value = "WHAT,...",
		      .help = "stall=TIME, steal=PERCENT or both; SIGUSR2 is always a trigger"),
	KS_OPT(struct ks_series_args, keep_bytes, .name = "keep-size", .value = "SIZE",
	       .unit = KS_UNIT_SIZE,
	       .help = "the memory limit for the records that are held (default: 256M)"),
	KS_OPT_CUSTOM(struct ks_series_args, pause_ns, parse_span, .name = "dump-interval",
		      .value = "TIME",
		      .help = "the shortest time between dumps (default: the time of --keep, but "
			      "at least 10s)"),
	KS_OPT(struct ks_series_args, max_files, .name = "switch-max-files", .value = "N",
	       .help = "delete all but the newest N files (default with --keep: 16)"),
	{ 0 },
};

const struct ks_option ks_series_options[] = {
	KS_OPT_HEADING("The flight recorder, and several files"),
	KS_OPT_INCLUDE(ks_flight_options),
	KS_OPT(struct ks_series_args, overwrite, .name = "overwrite",
	       .help = "hold the latest records in memory, and write them at the end"),
	KS_OPT_PARSER(parse_switch, .name = "switch-output", .value = "WHEN,...", .bare = "signal",
		      .attached = true,
		      .help = "start a new file at SIGUSR2, or after a size or a time; each is "
			      "named OUTPUT.TIMESTAMP"),
	KS_OPT(struct ks_series_args, has_timestamp, .name = "timestamp-filename",
	       .help = "name the file OUTPUT.TIMESTAMP"),
	{ 0 },
};

int ks_series_check(const struct ks_series_args *args, struct ks_error *err)
{
	bool has_limits = ks_trigger_limits_are_set(args->limits);

	if (has_limits && !args->keep_ns)
		return ks_fail(err, -EINVAL, "--trigger needs --keep, as in --keep 10s");
	if (args->pause_ns && !has_limits)
		return ks_fail(err, -EINVAL, "--dump-interval needs --trigger");
	if (args->keep_ns && args->limits.stall_ns >= args->keep_ns)
		return ks_fail(err, -EINVAL,
			       "--keep is too short to hold a stall as long as that of --trigger; "
			       "make --keep longer");
	if (args->keep_bytes && !ks_series_keeps_window(args))
		return ks_fail(err, -EINVAL, "--keep-size needs --keep or --overwrite");
	if (args->keep_bytes && args->keep_bytes < MIN_KEEP_BYTES)
		return ks_fail(err, -EINVAL,
			       "--keep-size is too small to be of use; give 1M or more");
	if (args->switch_bytes && ks_series_keeps_window(args))
		return ks_fail(
			err, -EINVAL,
			"--switch-output cannot go by size while records are held in memory; give "
			"--switch-output a time, or limit the memory with --keep-size");
	if (args->max_files && !args->keep_ns && !args->switches)
		return ks_fail(err, -EINVAL, "--switch-max-files needs --switch-output or --keep");
	return 0;
}

struct ks_flight_options ks_series_flight_options(const struct ks_series_args *args,
						  uint64_t ring_bytes)
{
	uint64_t usual_bytes = args->keep_ns ? KEEP_BYTES : KS_MAX(ring_bytes, OVERWRITE_BYTES);

	return (struct ks_flight_options){
		.keep_ns = args->keep_ns,
		.max_bytes = args->keep_bytes ?: usual_bytes,
		.after_ns = args->keep_ns ? AFTER_NS : 0,
		.pause_ns = args->pause_ns ?: KS_MAX(args->keep_ns, MIN_PAUSE_NS),
		.limits = args->limits,
	};
}
