/* settings.h - what a recorder is asked to do. Zero is the default of every member. */
#pragma once
#include "capture/events/target.h"
#include "machine/model/machine.h"

/* The parts of the host's initial state that --synth can leave out. */
enum ks_synthesis { KS_SYNTH_TASKS = 1, KS_SYNTH_MAPS = 2, KS_SYNTH_CGROUPS = 4, KS_SYNTH_ALL = 7 };

/* Which records there are beside samples, and what samples hold. */
struct ks_record_content {
	bool data_addresses;
	bool data_maps; /* the recorder sets this where it is needed */
	bool switches, namespaces, cgroups;
	bool all_build_ids; /* of every mapped program, also in its MMAP2 record */
	bool no_bpf_symbols;
	bool no_code;		      /* no mappings or kernels, so no address gets a name */
	unsigned int not_synthesized; /* of enum ks_synthesis */
	/* The recorder sets these two for a trace's decoder. They cover all tasks of the host. */
	bool cpu_switches, code_patches;
	bool chose_clock;
	int clock;
};

/* How an AUX trace is recorded, if an event makes one. */
struct ks_aux_options {
	size_t ring_pages;		       /* a power of two */
	bool takes_snapshots, snapshot_at_end; /* only the latest bytes are written, on request */
	uint64_t snapshot_bytes;	       /* 0: the whole ring */
	bool no_switches;
	bool kcore; /* the kernel's code is kept beside the recording, with or without a trace */
};

struct ks_record_options {
	struct ks_target_spec target;
	bool host, guest;
	uint64_t frequency_hz, period; /* at most one */
	bool strict_frequency; /* a rate above the kernel's limit fails, and is not lowered */
	uint64_t delay_ns;     /* if set, sampling waits for ks_recorder_begin_sampling() */
	bool call_chains;
	bool only_user_frames, only_kernel_frames; /* of the host's stacks */
	uint32_t dump_bytes; /* of the host's user stacks, for DWARF; 0: follow frame pointers */
	size_t ring_pages;   /* a power of two */
	bool tries_bpf; /* for the events of KVM and the scheduler that the command itself adds */
	struct ks_record_content content;
	struct ks_aux_options aux;
	struct ks_symbol_options symbols;

	/*
	 * If set, the recorder borrows this list of VMs and updates it in each round. Its owner has
	 * called ks_vms_watch(), and forgets ended VMs at most once a second, between rounds.
	 */
	struct ks_vms *vms;
	char *const *argv; /* kvmscope's own, for the header */
};
