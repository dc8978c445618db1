/* counts.h - what `stat` has counted in one span of time, ready to be shown. */
#pragma once
#include "result/result.h"

/* What gets a row of its own for each event. */
enum ks_aggregation {
	KS_PER_NOTHING,
	KS_PER_CPU,
	KS_PER_CORE,
	KS_PER_CLUSTER,
	KS_PER_DIE,
	KS_PER_SOCKET,
	KS_PER_NODE,
	KS_PER_THREAD,
	KS_PER_VM,
};

/* Returns "cpu", "core", ..., "vm"; or NULL. */
const char *ks_aggregation_name(enum ks_aggregation per);

/* Whether a row sums several CPUs, and says how many. */
static inline bool ks_aggregation_sums_cpus(enum ks_aggregation per)
{
	return per >= KS_PER_CORE && per <= KS_PER_NODE;
}

/* One CPU, core, socket, thread or VM. Its strings are untrusted. */
struct ks_count_place {
	char *label; /* as perf spells it: "CPU3", "S0-D0-C1", "qemu-4321" */
	char *name;  /* of a thread or VM; otherwise NULL */
	int32_t id;  /* the CPU, the thread or the VMM's pid */
};

/* A figure that relates a count to another, such as "1.25 insn per cycle". */
struct ks_count_metric {
	const char *unit; /* NULL if there is none */
	double value;
	int decimals;
	bool is_percent;
};

struct ks_count_row {
	const struct ks_count_place *place;
	size_t cpus; /* how many of the place's CPUs have the event */
	const char *event;
	const char *cgroup, *unit; /* may be NULL */
	const char *side;	   /* "guest", "host" or "both"; NULL if it is not supported */
	bool has_fraction;	   /* @amount is no whole number */
	uint64_t count;		   /* scaled up, if it shared the PMU */
	double amount;		   /* @count in @unit */
	double error_percent;	   /* the standard error of the mean over the runs */
	uint64_t raw_count, enabled_ns, running_ns;
	struct ks_count_metric metric;
};

struct ks_count_times {
	uint64_t elapsed_ns;
	uint64_t user_ns, system_ns; /* of a command that has ended */
	bool has_usage;		     /* those two are known */
};

/* All zeroes is an empty one. It borrows all strings and places. */
struct ks_counts {
	enum ks_aggregation per;
	KS_VEC(struct ks_count_row) rows;
	bool has_cgroups;
	enum { KS_COUNTS_ALONE, KS_COUNTS_OF_INTERVAL, KS_COUNTS_AFTER_INTERVALS } kind;
	uint64_t end_ns; /* since counting began */
	uint64_t runs;	 /* above 1, all figures are means */
	struct ks_count_times times;
	double elapsed_error_ns;
};

static inline void ks_counts_fini(struct ks_counts *counts)
{
	free(counts->rows.items);
}

/* Returns the counts for JSON and CSV. The caller owns the result. */
struct ks_result *ks_counts_result(const struct ks_counts *counts);
