/*
 * guest_tracker.h - follows the kernel of one running VM from boot to boot. It looks for the kernel
 * in the background, again and again if need be, and notices when that kernel has stopped running.
 * Every command that takes names from a guest's memory goes through a tracker.
 *
 * The caller works in rounds. In each it shows the tracker the addresses that the guest has been
 * seen at since the last one, updates the tracker, and then asks for their names.
 */
#pragma once
#include <pthread.h>

#include "capture/guests/given_btf.h"
#include "guest/kernel/loads.h"

/* What the trackers of one command share. It must outlive them. */
struct ks_guest_finder {
	struct ks_guest_bpf *bpf;
	bool no_guest_memory;
	bool wants_stacks;	   /* the unwinder's tables are then read along with the symbols */
	uint64_t lowest_linux_gva; /* Linux has no code at lower kernel addresses */
	/* Outside tests: ks_guest_open(), the monotonic clock and ks_resident_bytes(). */
	int (*open)(int32_t pid, struct ks_guest_bpf *bpf, bool skip_full_scan,
		    struct ks_guest **out, struct ks_error *err);
	uint64_t (*now_ns)(void);
	uint64_t (*resident_bytes)(int32_t pid);
	struct ks_btf_file
		*btf; /* the user's, or NULL; whoever makes the finder sets and frees it */
	uint64_t retries_paid_ns; /* see struct ks_guest_loads */
	unsigned int searches;	  /* that are running in the background */
};

/* Makes a finder for the guests of this host. @bpf is borrowed. */
struct ks_guest_finder ks_guest_finder_of_host(struct ks_guest_bpf *bpf, bool no_guest_memory,
					       bool wants_stacks);

/* Since the last update, the guest was seen at addresses that its known kernel may not explain. */
struct ks_guest_unexplained {
	bool is_low;	     /* below 4 GiB, where firmware and boot loaders run */
	uint64_t kernel[32]; /* some of the kernel addresses outside its text; or 0 */
};

struct ks_guest_tracker {
	struct ks_guest *guest;	     /* of the present boot; NULL while that is unknown */
	struct ks_guest_loads loads; /* of @guest's code */
	bool is_in_doubt; /* @guest seems to have stopped, though it is too early to be sure */

	/* The rest belongs to guest_tracker.c. */
	struct ks_guest_finder *finder;
	int32_t pid;
	struct {
		pthread_t thread;
		bool is_running, has_ended, was_tried, skips_full_scan;
		bool saw_linux; /* an address that Linux can run at, since the last search began */
		struct ks_guest *found;
		struct ks_error err;
		uint64_t first_ns, next_ns, next_look_ns;
		/* What was resident when the last began, and when that is next looked at. */
		uint64_t resident_bytes, soonest_ns;
	} search;
	struct ks_guest_unexplained unexplained;
	uint64_t ticks, ticked_ns; /* its count, and when that was last seen to grow */
	uint64_t stalled_ns;	   /* when an unexplained address came with no tick since; or 0 */
	struct ks_guest *previous; /* the boot before, whose remains may still be in RAM */
};

struct ks_guest_tracker *ks_guest_tracker_new(struct ks_guest_finder *finder, int32_t pid);
void ks_guest_tracker_free(struct ks_guest_tracker *tracker);
KS_DEFINE_AUTO(ks_guest_tracker)

void ks_guest_tracker_see(struct ks_guest_tracker *tracker, uint64_t gva);
/* Stands in for that in each round of a caller that never learns where the guest runs. */
void ks_guest_tracker_see_nothing(struct ks_guest_tracker *tracker);
/*
 * The same for a caller that runs for months and samples only now and then. A guest that shows no
 * ticks keeps its kernel until a search finds another, and searches that find nothing grow rare.
 */
void ks_guest_tracker_look_again(struct ks_guest_tracker *tracker);

struct ks_guest_changes {
	bool has_rebooted; /* the known kernel no longer runs, so drop all that refers to it */
	bool is_found;	   /* tracker->guest is new */
};

/* Begins a round, without waiting for any search. */
struct ks_guest_changes ks_guest_tracker_update(struct ks_guest_tracker *tracker);

/*
 * Waits for a search that is running or due, and returns whether tracker->guest is new. With
 * @is_last_chance a search is due however recently one failed. Different trackers may do this side
 * by side.
 */
bool ks_guest_tracker_wait(struct ks_guest_tracker *tracker, bool is_last_chance);

/*
 * Returns why the kernel is unknown, or NULL if it is known or still being looked for. With
 * @is_patient it also returns NULL while the guest may only be booting.
 */
const struct ks_error *ks_guest_tracker_obstacle(const struct ks_guest_tracker *tracker,
						 bool is_patient);
