#include "analysis/report/report_options.h"

#include "base/text.h"

enum aspect { SHAPE, FRACTAL, NONE, ORDER, KEY, VALUE };

static const struct graph_word {
	const char *text;
	enum aspect aspect;
	unsigned int choice;
} graph_words[] = {
	{ "graph", SHAPE, KS_TREE_BRANCHES },
	{ "flat", SHAPE, KS_TREE_FLAT },
	{ "folded", SHAPE, KS_TREE_FOLDED },
	{ "fractal", FRACTAL, KS_TREE_BRANCHES },
	{ "none", NONE, KS_TREE_BRANCHES },
	{ "caller", ORDER, KS_CALLER_FIRST },
	{ "callee", ORDER, KS_CALLEE_FIRST },
	{ "function", KEY, false },
	{ "address", KEY, true },
	{ "percent", VALUE, KS_TREE_PERCENT },
	{ "period", VALUE, KS_TREE_PERIOD },
	{ "count", VALUE, KS_TREE_SAMPLES },
};

/* As in perf, the start of a word is enough. */
static const struct graph_word *find_word(const char *typed)
{
	for (size_t i = 0; *typed && i < KS_ARRAY_LEN(graph_words); i++)
		if (ks_starts_with(graph_words[i].text, typed))
			return &graph_words[i];
	return NULL;
}

static void take_word(struct ks_graph_options *graph, const struct graph_word *word)
{
	if (word->aspect == ORDER) {
		graph->order = word->choice;
	} else if (word->aspect == KEY) {
		graph->by_address = word->choice;
	} else if (word->aspect == VALUE) {
		graph->value = word->choice;
	} else {
		graph->shape = word->choice;
		graph->relative = word->aspect == FRACTAL;
		graph->off = word->aspect == NONE;
	}
}

/* The first number is the threshold, and the second the limit. */
static bool take_number(struct ks_graph_options *graph, const char *text, bool is_first)
{
	char *end;

	if (!is_first)
		return ks_parse_u64(text, 10, &graph->limit);
	graph->threshold = strtod(text, &end);
	graph->threshold_given = true;
	return !*end && graph->threshold >= 0 && graph->threshold <= 100;
}

int ks_graph_options_parse(void *options, const char *words, struct ks_error *err)
{
	struct ks_graph_options *graph = options;
	KS_AUTO_FREE char *copy = ks_strdup(words);
	size_t numbers = 0;

	graph->given = true;
	for (char *rest = copy, *text; (text = strsep(&rest, ","));) {
		const struct graph_word *word = find_word(text);

		if (word)
			take_word(graph, word);
		else if (*text && !take_number(graph, text, !numbers++))
			return ks_fail(
				err, -EINVAL,
				"'%s' is not supported; use graph, fractal, flat, folded or "
				"none; a threshold in percent; caller or callee; function or "
				"address; percent, period or count",
				text);
	}
	return 0;
}
