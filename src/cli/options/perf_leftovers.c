#include "cli/options/perf_leftovers.h"

#include "cli/options/groups.h"

#define NO_BRANCHES "branch records are not analysed"
#define NO_ACCESSES "memory access samples are not analysed"
#define NO_REGISTERS "registers are recorded only for --call-graph dwarf"
#define NO_COUNTS "count with `kvmscope stat`"
#define NO_METRICS "perf's tables of metrics are not known; count their events with -e"
#define NO_PFM "give the event's event= and umask= with -e"
#define NO_CONTROL "start late with -D, and stop with a signal"
#define NO_SWITCHES "choose a span with --time"
#define NO_STACKS "use `kvmscope record`"
#define ANNOTATION "no code is disassembled or shown"
#define ONE_THREAD "one thread writes one file, five times a second"

#define NO_OP(long_name, short_name, value_name, reason, ...)                                      \
	{                                                                                          \
		long_name, short_name, value_name, reason, .kind = KS_OPTION_NO_OP, __VA_ARGS__    \
	}
#define OPTIONAL_VALUE .bare = "", .attached = true

static const struct ks_option sampling[] = {
	NO_OP("num-thread-synthesize", 0, "N", "one thread describes the running tasks"),
	KS_OPT_REFUSED("branch-any", 'b', NO_BRANCHES),
	KS_OPT_REFUSED("branch-filter", 'j', NO_BRANCHES),
	KS_OPT_REFUSED("pfm-events", 0, NO_PFM),
	{ 0 },
};

const struct ks_option ks_record_leftovers[] = {
	NO_OP("no-buildid", 'B', NULL,
	      "build-ids are noted as samples come, at no cost at the end"),
	NO_OP("no-buffering", 0, NULL, ONE_THREAD),
	NO_OP("aio", 0, "N", ONE_THREAD, OPTIONAL_VALUE),
	NO_OP("threads", 0, "SPEC", ONE_THREAD, OPTIONAL_VALUE),
	NO_OP("affinity", 0, "MODE", ONE_THREAD),
	NO_OP("mmap-flush", 0, "SIZE", ONE_THREAD),
	NO_OP("tail-synthesize", 0, NULL, "every file describes its tasks"),
	NO_OP("timestamp-boundary", 0, NULL, "readers find the first and the last sample"),
	NO_OP("debuginfod", 0, "URLS", "set DEBUGINFOD_URLS for the report", OPTIONAL_VALUE),
	KS_OPT_INCLUDE(sampling),
	KS_OPT_REFUSED("weight", 'W', NO_ACCESSES),
	KS_OPT_REFUSED("phys-data", 0, NO_ACCESSES),
	KS_OPT_REFUSED("data-page-size", 0, NO_ACCESSES),
	KS_OPT_REFUSED("code-page-size", 0, NO_ACCESSES),
	KS_OPT_REFUSED("transaction", 0, NO_ACCESSES),
	KS_OPT_REFUSED("intr-regs", 'I', NO_REGISTERS),
	KS_OPT_REFUSED("user-regs", 0, NO_REGISTERS),
	KS_OPT_REFUSED("stat", 's', NO_COUNTS " --per-thread"),
	KS_OPT_REFUSED("no-samples", 'n', NO_COUNTS),
	KS_OPT_REFUSED("running-time", 0, NO_COUNTS),
	KS_OPT_REFUSED("group", 0, "write the group as -e '{EVENT,EVENT}'"),
	KS_OPT_REFUSED("control", 0, NO_CONTROL),
	KS_OPT_REFUSED("switch-output-event", 0, "use --trigger, or SIGUSR2"),
	KS_OPT_REFUSED("setup-filter", 0, "only tracepoints can be filtered, which needs no setup"),
	/* `record` has these. */
	KS_OPT_REFUSED("off-cpu", 0, NO_STACKS),
	KS_OPT_REFUSED("strict-freq", 0, NO_STACKS),
	KS_OPT_REFUSED("call-graph", 'g', NO_STACKS),
	KS_OPT_REFUSED("kernel-callchains", 0, NO_STACKS),
	KS_OPT_REFUSED("user-callchains", 0, NO_STACKS),
	{ 0 },
};

const struct ks_option ks_stat_leftovers[] = {
	NO_OP("big-num", 'B', NULL, "digits are never grouped"),
	NO_OP("no-big-num", 0, NULL, "digits are never grouped"),
	NO_OP("no-merge", 0, NULL, "the events of several PMUs always have their own rows"),
	NO_OP("hybrid-merge", 0, NULL, "the counts of both kinds of core are always added"),
	NO_OP("bpf-counters", 0, NULL, "the counts are the same without BPF"),
	KS_OPT_REFUSED("metrics", 'M', NO_METRICS),
	KS_OPT_REFUSED("metric-only", 0, NO_METRICS),
	KS_OPT_REFUSED("metric-no-group", 0, NO_METRICS),
	KS_OPT_REFUSED("metric-no-merge", 0, NO_METRICS),
	KS_OPT_REFUSED("metric-no-threshold", 0, NO_METRICS),
	KS_OPT_REFUSED("topdown", 0, NO_METRICS),
	KS_OPT_REFUSED("td-level", 0, NO_METRICS),
	KS_OPT_REFUSED("record-tpebs", 0, NO_METRICS),
	KS_OPT_REFUSED("transaction", 'T', NO_METRICS),
	KS_OPT_REFUSED("smi-cost", 0, NO_METRICS),
	KS_OPT_REFUSED("iostat", 0, NO_METRICS),
	KS_OPT_REFUSED("bpf-prog", 'b', "events cannot be counted for a BPF program"),
	KS_OPT_REFUSED("bpf-attr-map", 0, "counters are not shared through BPF"),
	KS_OPT_REFUSED("per-cache", 0, "use --per-cluster, --per-die or -A"),
	KS_OPT_REFUSED("percore-show-thread", 0, "use --per-core or -A"),
	KS_OPT_REFUSED("cputype", 0, "name the PMU, as in -e cpu_atom/cycles/"),
	KS_OPT_REFUSED("table", 0, "-r 0 prints each run"),
	KS_OPT_REFUSED("group", 'g', "write the group as -e '{EVENT,EVENT}'"),
	KS_OPT_REFUSED("pfm-events", 0, NO_PFM),
	KS_OPT_REFUSED("control", 0, NO_CONTROL),
	{ 0 },
};

static const struct ks_option viewing[] = {
	NO_OP("column-widths", 'w', "N,...", "columns fit their content, which is never cut"),
	NO_OP("source", 0, NULL, ANNOTATION),
	NO_OP("no-source", 0, NULL, ANNOTATION),
	NO_OP("asm-raw", 0, NULL, ANNOTATION),
	NO_OP("disassembler-style", 'M', "STYLE", ANNOTATION),
	NO_OP("objdump", 0, "PATH", ANNOTATION),
	NO_OP("addr2line", 0, "PATH", ANNOTATION),
	NO_OP("prefix", 0, "PATH", ANNOTATION),
	NO_OP("prefix-strip", 0, "N", ANNOTATION),
	NO_OP("demangle-kernel", 0, NULL, "names are demangled unless --no-demangle is given"),
	KS_OPT_REFUSED("branch-history", 0, NO_BRANCHES),
	KS_OPT_REFUSED("stitch-lbr", 0, NO_BRANCHES),
	KS_OPT_REFUSED("group-sort-idx", 0, "each event has a table of its own"),
	KS_OPT_REFUSED("ignore-callees", 0, "limit stacks with --max-stack"),
	KS_OPT_REFUSED("raw-trace", 0, "`kvmscope script` shows tracepoints' fields"),
	KS_OPT_REFUSED("switch-on", 0, NO_SWITCHES),
	KS_OPT_REFUSED("switch-off", 0, NO_SWITCHES),
	KS_OPT_REFUSED("show-on-off-events", 0, NO_SWITCHES),
	{ 0 },
};

const struct ks_option ks_report_leftovers[] = {
	KS_OPT_INCLUDE(viewing),
	NO_OP("stdio-color", 0, "WHEN", "titles are bold on a terminal, unless NO_COLOR is set",
	      .bare = ""),
	NO_OP("skip-empty", 0, NULL, "an event without samples never has a table"),
	NO_OP("disable-order", 0, NULL, "records are always read in the order of time"),
	NO_OP("full-source-path", 0, NULL, ANNOTATION),
	NO_OP("percent-type", 0, "TYPE", ANNOTATION),
	KS_OPT_REFUSED("total-cycles", 0, NO_BRANCHES),
	KS_OPT_REFUSED("symbol-filter", 0, "name the functions with -S, or pipe the rows to grep"),
	KS_OPT_REFUSED("exclude-other", 'x', "it needs --parent, which is not supported"),
	KS_OPT_REFUSED("pretty", 0, "it needs --threads; use --sort tid instead"),
	KS_OPT_REFUSED("socket-filter", 0, "name the socket's CPUs with -C"),
	KS_OPT_REFUSED("show-ref-call-graph", 0, "each event shows its own stacks"),
	KS_OPT_REFUSED("samples", 0, "`kvmscope script` lists samples"),
	KS_OPT_REFUSED("time-quantum", 0, NO_SWITCHES),
	KS_OPT_REFUSED("ns", 0, NO_SWITCHES),
	KS_OPT_REFUSED("gtk", 0, "`kvmscope export -o FILE.html` makes a page"),
	{ 0 },
};

const struct ks_option ks_top_leftovers[] = {
	KS_OPT_INCLUDE(sampling),
	KS_OPT_INCLUDE(viewing),
	NO_OP("overwrite", 0, NULL, "each refresh always shows its own interval"),
	NO_OP("no-bpf-event", 0, NULL, "BPF programs are always named"),
	KS_OPT_REFUSED("realtime", 'r', "run it under chrt"),
	KS_OPT_REFUSED("dump-symtab", 'D', "`kvmscope kallsyms` prints a guest's symbols"),
	KS_OPT_REFUSED("namespaces", 0, "choose a cgroup with -G"),
	KS_OPT_REFUSED("all-cgroups", 0, "choose a cgroup with -G"),
	{ 0 },
};

const struct ks_option ks_diff_leftovers[] = {
	KS_OPT_NO_OPS(ks_perf_options, "--modules"),
	KS_OPT_REFUSED("cycles-hist", 0, NO_BRANCHES),
	KS_OPT_REFUSED("dump-raw-trace", 'D', "use `kvmscope report -D`"),
	{ 0 },
};

const struct ks_option ks_inject_leftovers[] = {
	KS_OPT_NO_OPS(ks_host_symbol_options, "--vmlinux", .letter = 'k', .help = KS_NAMES_NO_CODE),
	KS_OPT_NO_OPS(ks_host_symbol_options, "--ignore-vmlinux --kallsyms",
		      .help = KS_NAMES_NO_CODE),
	{ 0 },
};
