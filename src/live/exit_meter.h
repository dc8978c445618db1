/* exit_meter.h - the running host's exits, from BPF or else from perf_event. */
#pragma once
#include "analysis/exits/exit_reading.h"
#include "capture/vms/vms.h"
#include "cli/common.h"
#include "machine/filter.h"

/* All zeroes is every exit of every VM, by its reason. */
struct ks_exit_meter_options {
	const char *event;	 /* as for --event; NULL is "vmexit" */
	struct ks_filter filter; /* its pids, vms and vcpus; a name may be that of a VM to come */
	bool no_bpf;
	bool by_symbol, by_access; /* a group for each site too */
	uint64_t slow_ns;	   /* list the exits that take longer */
	uint64_t range_bytes;	   /* of guest memory, for each key of faults */
	uint64_t max_rows;	   /* in the BPF map; 0 goes by the number of CPUs */
	size_t ring_pages;	   /* without BPF */
	struct ks_guest_args guest;
};

struct ks_exit_meter;

/*
 * Starts measuring. Where BPF cannot be used, a note says why. @cli, and what @options points to,
 * must outlive *out. Several meters may run side by side.
 */
KS_MUST_CHECK int ks_exit_meter_open(struct ks_cli *cli,
				     const struct ks_exit_meter_options *options,
				     struct ks_exit_meter **out, struct ks_error *err);
void ks_exit_meter_free(struct ks_exit_meter *meter);
KS_DEFINE_AUTO(ks_exit_meter)

/* Call ks_exit_meter_work() when it can be read, and every KS_ROUND_MS. It may be -1. */
int ks_exit_meter_fd(const struct ks_exit_meter *meter);
KS_MUST_CHECK int ks_exit_meter_work(struct ks_exit_meter *meter, struct ks_error *err);

/*
 * Fills @out, which must be empty, with the exits that ended since the last call, each exactly
 * once. Calls may be any time apart, but each vCPU that ran is kept until the next. With BPF it
 * waits for an RCU grace period, some tens of milliseconds. With @last, measuring stops first.
 */
KS_MUST_CHECK int ks_exit_meter_read(struct ks_exit_meter *meter, bool last,
				     struct ks_exit_reading *out, struct ks_error *err);

/* For ks_key_name(). They live as long as @meter. */
const struct ks_kvm_kind *ks_exit_meter_kind(const struct ks_exit_meter *meter);
const struct ks_key_names *ks_exit_meter_names(const struct ks_exit_meter *meter);

/*
 * The host's VMs, as of the last call above. An owner of exits has ended if no running VM here has
 * its pid and start time; the first reading after its end has its last exits.
 */
const struct ks_vms *ks_exit_meter_vms(const struct ks_exit_meter *meter);

/* Marks the entries of @filter that name one of those VMs, or one of their vCPUs. */
void ks_exit_meter_match(const struct ks_exit_meter *meter, const struct ks_filter *filter);

/* "bpf" or "perf_event". */
const char *ks_exit_meter_source(const struct ks_exit_meter *meter);
/*
 * How far a percentile may be off. Counts, sums and extremes are exact, and so are the counts
 * below each power of two from 256 ns to 16 s.
 */
double ks_exit_meter_error_percent(const struct ks_exit_meter *meter);
