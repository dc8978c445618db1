#include "cli/options/exit_options.h"

#include "cli/options/groups.h"

static int parse_by(void *member, const char *words, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(words);
	struct ks_exits_options *wanted = member;

	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		if (!strcmp(word, "vm"))
			wanted->by_vm = true;
		else if (!strcmp(word, "vcpu"))
			wanted->by_vcpu = true;
		else if (!strcmp(word, "guest-sym"))
			wanted->by_symbol = true;
		else if (!strcmp(word, "guest-comm"))
			wanted->by_comm = true;
		else if (!strcmp(word, "guest-pid"))
			wanted->by_pid = wanted->by_vm = true; /* each VM has its own pids */
		else if (!strcmp(word, "cause"))
			wanted->by_access = true;
		else
			return ks_fail(err, -EINVAL,
				       "'%s' is not one of vm, vcpu, guest-comm, guest-pid, "
				       "guest-sym and cause",
				       word);
	}
	return 0;
}

const struct ks_option ks_exit_options[] = {
	KS_OPT(struct ks_exits_options, event, .name = "event", .is_words = true, .value = "KIND",
	       .preset = "vmexit",
	       .help = "vmexit, mmio, ioport, msr, cpuid, sysreg, hcall or fault"),
	KS_OPT(struct ks_exits_options, sort_key, .name = "key", .is_words = true, .letter = 'k',
	       .value = "KEY", .preset = "sample",
	       .help = "sort by sample, time, busy, max_t, min_t, mean_t, p50, p99 or ev_name"),
	KS_OPT_PARSER(
		parse_by, .adds_up = true, .name = "by", .is_words = true, .value = "WHAT,...",
		.help = "split the rows by vm, vcpu, guest-comm, guest-pid, guest-sym or cause"),
	KS_OPT(struct ks_exits_options, histogram, .name = "histogram",
	       .help = "show a histogram of each row's durations"),
	KS_OPT(struct ks_exits_options, duration_ns, .name = "duration", .value = "USECS",
	       .unit = KS_UNIT_MICROSECONDS, .help = "list the exits that took longer than this"),
	KS_OPT(struct ks_exits_options, range_bytes, .name = "range", .value = "SIZE",
	       .unit = KS_UNIT_SIZE,
	       .help = "with --event fault, how much guest memory each row covers"),
	KS_OPT_NO_OPS(ks_host_symbol_options, "--kallsyms",
		      .help = "exits are named from a guest's symbols; use --guestkallsyms"),
	KS_OPT_NO_OPS(ks_host_symbol_options, "--vmlinux",
		      .help = "exits are named from a guest's symbols; use --guestvmlinux"),
	{ 0 },
};

const struct ks_option_rule ks_exit_rules[] = {
	{ "--csv", .refuses = "--slowest --duration --interval --histogram",
	  .hint = "CSV holds only the rows, and --json has the rest" },
	{ 0 },
};
