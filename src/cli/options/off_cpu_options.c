#include "cli/options/off_cpu_options.h"

#include "perfdata/chunks/wait_chunks.h"

static unsigned int kinds_of(const char *word)
{
	for (enum ks_wait_kind kind = 0; kind < KS_WAIT_KINDS; kind++)
		if (!strcmp(word, ks_wait_kind_name(kind)))
			return KS_WAIT_BIT(kind);
	return strcmp(word, "all") ? 0 : KS_ALL_WAITS;
}

int ks_parse_wait_kinds(void *kinds, const char *words, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(words);
	unsigned int found = 0;
	bool is_valid = true;

	for (char *rest = copy, *word; (word = strsep(&rest, ", "));) {
		found |= kinds_of(word);
		is_valid &= !*word || kinds_of(word);
	}
	*(unsigned int *)kinds = found;
	if (found && is_valid)
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not a list of blocked, sleeping, idle or all", words);
}
