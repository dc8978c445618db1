/* Each option of perf works, or is refused by name and stands in the table of from-perf.md. */
#include "helpers.h"

#include <fnmatch.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"

#define PAGE FIXTURES "/../../docs/from-perf.md"
#define HEADING "\n## Options that are refused\n"

/* The options of perf 6.12, by a pattern for our commands that take its command lines. */
static const struct {
	const char *commands, *options;
} manuals[] = {
	{ "*record",
	  "-e,--event --filter --exclude-perf -p,--pid -t,--tid -r,--realtime --no-buffering "
	  "-R,--raw-samples -a,--all-cpus -C,--cpu -c,--count -o,--output -i,--no-inherit "
	  "--tail-synthesize --overwrite --no-bpf-event --strict-freq -F,--freq -m,--mmap-pages "
	  "--mmap-flush -g --call-graph -v,--verbose -q,--quiet -s,--stat -d,--data --phys-data "
	  "--data-page-size --code-page-size --sample-cpu --sample-identifier -T,--timestamp "
	  "-P,--period -n,--no-samples -N,--no-buildid-cache -B,--no-buildid -G,--cgroup "
	  "-D,--delay --kcore -u,--uid -b,--branch-any -j,--branch-filter -W,--weight "
	  "--transaction --per-thread -I,--intr-regs --user-regs --running-time -k,--clockid "
	  "-S,--snapshot --aux-sample --proc-map-timeout --namespaces --all-cgroups "
	  "--switch-events --all-kernel --all-user --kernel-callchains --user-callchains "
	  "--vmlinux --buildid-all --buildid-mmap --timestamp-filename --timestamp-boundary "
	  "--switch-output --switch-output-event --switch-max-files --dry-run --aio --affinity "
	  "-z,--compression-level --max-size --num-thread-synthesize --pfm-events --control "
	  "--synth --debuginfod --threads --off-cpu --setup-filter " },
	{ "stat",
	  "--per-thread --per-socket --per-die --per-cluster --per-cache --per-core --per-node "
	  "-A,--no-aggr -T,--transaction -e,--event --filter -i,--no-inherit -p,--pid -t,--tid "
	  "-b,--bpf-prog --bpf-counters --bpf-attr-map -a,--all-cpus --scale -v,--verbose "
	  "-r,--repeat --table -n,--null -d,--detailed -S,--sync -B,--big-num -C,--cpu --no-merge "
	  "--hybrid-merge -x,--field-separator -j,--json-output -G,--cgroup --for-each-cgroup "
	  "-o,--output --append --log-fd --pre --post -I,--interval-print --interval-count "
	  "--interval-clear --timeout -D,--delay --metric-only --metric-no-group "
	  "--metric-no-merge --metric-no-threshold --topdown --record-tpebs --td-level --smi-cost "
	  "-M,--metrics --all-kernel --all-user --percore-show-thread --summary --no-csv-summary "
	  "--quiet --cputype --pfm-events --control --iostat " },
	{ "report",
	  "-i,--input -v,--verbose -q,--quiet -D,--dump-raw-trace --stats --tasks --mmaps "
	  "-k,--vmlinux --ignore-vmlinux --kallsyms -f,--force -m,--modules -n,--show-nr-samples "
	  "-T,--threads --pretty --tui --gtk --stdio --header --header-only -s,--sort -F,--fields "
	  "--show-cpu-utilization --showcpuutilization -p,--parent -x,--exclude-other "
	  "-g,--call-graph --children --max-stack -G,--inverted --ignore-callees -d,--dsos "
	  "-c,--comms --pid --tid -S,--symbols --symbol-filter -w,--column-widths "
	  "-t,--field-separator -U,--hide-unresolved --symfs -C,--cpu -I,--show-info --source "
	  "--asm-raw -M,--disassembler-style --prefix --prefix-strip --show-total-period --group "
	  "--group-sort-idx -b,--branch-stack --branch-history --objdump --addr2line --demangle "
	  "--demangle-kernel --mem-mode --samples --percent-limit --percentage --itrace "
	  "--full-source-path --show-ref-call-graph --stitch-lbr --socket-filter --raw-trace "
	  "-H,--hierarchy --stdio-color --time --inline --percent-type --ns --time-quantum "
	  "--total-cycles --disable-order --skip-empty --switch-on --switch-off "
	  "--show-on-off-events " },
	{ "top",
	  "-e,--event --filter -c,--count -p,--pid -t,--tid -a,--all-cpus -C,--cpu -k,--vmlinux "
	  "--ignore-vmlinux --kallsyms -K,--hide_kernel_symbols -m,--mmap-pages -r,--realtime "
	  "-d,--delay -D,--dump-symtab -f,--count-filter -i,--no-inherit --sym-annotate -z,--zero "
	  "-F,--freq -E,--entries -U,--hide_user_symbols --tui --stdio -v,--verbose -s,--sort "
	  "--fields -n,--show-nr-samples -g --call-graph --children --max-stack --ignore-callees "
	  "--show-total-period --dsos --comms --symbols --source --asm-raw --demangle-kernel "
	  "--no-bpf-event --objdump --addr2line -M,--disassembler-style --prefix --prefix-strip "
	  "-u,--uid --percent-limit --percentage -w,--column-widths --proc-map-timeout "
	  "-b,--branch-any -j,--branch-filter --branch-history --raw-trace -H,--hierarchy "
	  "--overwrite --force --num-thread-synthesize -G,--cgroup --namespaces --all-cgroups "
	  "--group-sort-idx --stitch-lbr --pfm-events --switch-on --switch-off "
	  "--show-on-off-events " },
	{ "diff",
	  "-v,--verbose -q,--quiet -b,--baseline-only -c,--compute -p,--period -F,--formula "
	  "--cycles-hist -D,--dump-raw-trace -f,--force --kallsyms -m,--modules -d,--dsos "
	  "-C,--comms -S,--symbols -s,--sort -t,--field-separator --symfs -o,--order --percentage "
	  "--time --cpu --pid --tid --stream " },
	{ "buildid-list",
	  "-H,--with-hits -i,--input -f,--force -k,--kernel -m,--kernel-maps -v,--verbose " },
	{ "inject",
	  "-b,--build-ids --buildid-all -B,--mmap2-buildids --mmap2-buildid-all --known-build-ids "
	  "-i,--input -o,--output -s,--sched-stat -j,--jit -v,--verbose -k,--vmlinux "
	  "--ignore-vmlinux --kallsyms -f,--force --itrace --strip --vm-time-correlation "
	  "--guest-data --guestmount " },
	{ "kmem stat",
	  "-i,--input -v,--verbose --caller --alloc -s,--sort -l,--line --raw-ip -f,--force "
	  "--slab --page --live --time " },
	{ "stat report",
	  "-i,--input --vcpu --event -k,--key -p,--pid -f,--force --stdio -v,--verbose " },
	{ "stat live",
	  "-p,--pid -m,--mmap-pages -v,--verbose -a,--all-cpus -d,--display --event --vcpu "
	  "-k,--key --duration --proc-map-timeout " },
};

struct table {
	void *args;
	struct ks_cli cli;
	struct ks_option_set set;
};

static void table_init(struct table *table, const struct ks_command *command)
{
	table->args = ks_calloc(1, command->args_size);
	ks_option_set_add(&table->set, command->options, table->args);
	ks_option_set_add(&table->set, ks_global_options, &table->cli);
}

static void table_fini(struct table *table)
{
	ks_option_set_fini(&table->set);
	free(table->args);
}

static bool is_negation(const struct ks_option *option, const char *name)
{
	const char *plain = ks_starts_with(name, "no-") ? name + 3 : NULL;

	return option->name &&
	       (option->kind == KS_OPTION_FLAG || option->kind == KS_OPTION_SWITCH) &&
	       (ks_starts_with(option->name, "no-") ? !strcmp(option->name + 3, name)
						    : !ks_text_compare(option->name, plain));
}

/* Finds "-x" or "--name" as it is taken after the subcommand, and not by a prefix. */
static const struct ks_bound_option *find(const struct table *table, const char *spelling)
{
	KS_VEC_FOR_EACH(bound, &table->set.list) {
		const struct ks_option *option = &bound->option;

		if (!option->only_before &&
		    (spelling[1] == '-' ? !ks_text_compare(option->name, spelling + 2) ||
						  is_negation(option, spelling + 2)
					: option->letter == spelling[1]))
			return bound;
	}
	return NULL;
}

/* Adds a line to @faults unless @spellings, such as "-e,--event", are one option of the command. */
static void check_option(const struct table *table, const char *command, char *spellings,
			 struct ks_buf *faults)
{
	const char *first = strsep(&spellings, ",");
	const struct ks_bound_option *one = find(table, first),
				     *other = find(table, spellings ?: first);

	if (!one || !other || !ks_options_are_one(one, other))
		ks_buf_format(faults, "%s does not know %s %s\n", command, first, spellings ?: "");
}

TEST(each_option_of_perf_is_known_under_both_its_spellings)
{
	KS_SCOPED(ks_buf) faults = { 0 };
	size_t checked = 0;

	for (const struct ks_command *const *command = ks_commands; *command; command++) {
		KS_SCOPED(table) table = { 0 };

		table_init(&table, *command);
		for (size_t i = 0; i < KS_ARRAY_LEN(manuals); i++) {
			KS_AUTO_FREE char *copy = ks_strdup(manuals[i].options);

			if (fnmatch(manuals[i].commands, (*command)->name, 0))
				continue;
			for (char *rest = copy, *word; *(word = strsep(&rest, " ")); checked++)
				check_option(&table, (*command)->name, word, &faults);
		}
	}
	assert_string_equal(ks_buf_text(&faults), "");
	assert_true(checked > 500);
}

/* Cuts the next text between backquotes out of *rest. */
static char *next_quoted(char **rest)
{
	strsep(rest, "`");
	return strsep(rest, "`");
}

/* Appends the options that the page's table lists for @command. They point into @page. */
static void list_documented(char *page, const char *command, struct ks_strings *options)
{
	char *rest = strstr(page, HEADING);

	assert_non_null(rest);
	rest += strlen(HEADING);
	for (char *line; (line = strsep(&rest, "\n")) && *line != '#';) {
		bool is_meant = false;

		strsep(&line, "|");
		for (char *cell = strsep(&line, "|"), *pattern; (pattern = next_quoted(&cell));)
			is_meant |= !fnmatch(pattern, command, 0);
		for (char *cell = strsep(&line, "|"), *word;
		     is_meant && (word = next_quoted(&cell));)
			KS_VEC_PUSH(options, word);
	}
}

static void check_listed(const struct table *table, const struct ks_strings *listed,
			 const char *command, const char *spelling, struct ks_buf *faults)
{
	const struct ks_bound_option *bound = find(table, spelling);
	bool is_refused = bound && bound->option.kind == KS_OPTION_REFUSED;

	if (is_refused != ks_strings_contain(listed, spelling))
		ks_buf_format(faults, "%s %s is %s\n", command, spelling,
			      is_refused ? "refused, and not listed" : "listed, and not refused");
}

TEST(the_page_lists_exactly_the_refused_options)
{
	KS_SCOPED(ks_buf) faults = { 0 };

	for (const struct ks_command *const *command = ks_commands; *command; command++) {
		KS_AUTO_FREE char *page = ks_read_text(PAGE);
		const char *name = (*command)->name;
		KS_SCOPED(ks_strings) listed = { 0 };
		KS_SCOPED(table) table = { 0 };

		assert_non_null(page);
		table_init(&table, *command);
		list_documented(page, name, &listed);
		KS_VEC_FOR_EACH(spelling, &listed)
			check_listed(&table, &listed, name, *spelling, &faults);
		KS_VEC_FOR_EACH(bound, &table.set.list) {
			KS_AUTO_FREE char *spelling = ks_option_spelling(&bound->option);

			check_listed(&table, &listed, name, spelling, &faults);
			if (bound->option.letter)
				check_listed(&table, &listed, name,
					     (char[]){ '-', bound->option.letter, 0 }, &faults);
		}
	}
	assert_string_equal(ks_buf_text(&faults), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_option_of_perf_is_known_under_both_its_spellings),
		cmocka_unit_test(the_page_lists_exactly_the_refused_options),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
