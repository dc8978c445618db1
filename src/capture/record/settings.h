/* settings.h - what a recorder is asked to do. All zeroes is the default of each. */
#pragma once
#include "capture/events/target.h"
#include "machine/machine.h"

/* What may be left out of the description of the host as it is when the recording starts. */
enum ks_synthesis { KS_SYNTH_TASKS = 1, KS_SYNTH_MAPS = 2, KS_SYNTH_CGROUPS = 4, KS_SYNTH_ALL = 7 };

/* Which records there are beside samples, and what samples hold. */
struct ks_record_content {
	bool data_addresses; /* and the mappings of data */
	bool switches, namespaces, cgroups;
	bool all_build_ids; /* of every mapped program, and in its mapping's record */
	bool no_bpf_symbols;
	bool no_code; /* no address gets a name: there are no mappings, and no kernels */
	unsigned int not_synthesized; /* of enum ks_synthesis */
	bool chose_clock;
	int clock;
};

struct ks_record_options {
	struct ks_target_spec target;
	bool host, guest;
	uint64_t frequency_hz, period; /* at most one */
	bool call_chains;
	size_t ring_pages; /* a power of two */
	struct ks_record_content content;
	struct ks_symbol_options symbols;

	uint64_t max_bytes;
	char *const *argv; /* ours, for the header */
};
