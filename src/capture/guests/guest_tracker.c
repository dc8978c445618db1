#include "capture/guests/guest_tracker.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/parallel.h"
#include "capture/host/process.h"

#define MIN_SEARCHES 4 /* that may run side by side */
#define RETRY_NS (500 * KS_NS_PER_MS)
#define MAX_RETRY_NS (30 * KS_NS_PER_S)
/* A search waits at least this many times as long as the last one took. */
#define REST_FACTOR 10
/* Or until resident memory has grown by this much, and by one part in so many. */
#define MIN_PAGED_IN_BYTES (UINT64_C(1) << 20)
#define PAGED_IN_PARTS 128
/* A guest may take this long to boot. */
#define PATIENCE_NS (20 * KS_NS_PER_S)
/*
 * A kernel has stopped if its ticks stand still for this long while the guest runs code that it
 * does not explain. One vCPU counts the ticks, and the host can keep that one waiting while others
 * run, so it takes long where that code might be a program's.
 */
#define STOPPED_NS KS_NS_PER_S
#define STOPPED_FOR_OTHER_KERNEL_NS (100 * KS_NS_PER_MS)
/* Even an idle kernel has a timer that is due within this time. */
#define SILENCE_NS (10 * KS_NS_PER_S)
/* With no address to go by, searches rest for a quarter of the time since a sign of life. */
#define MIN_LOOK_REST_NS (2 * KS_NS_PER_S)
#define MAX_LOOK_REST_NS (600 * KS_NS_PER_S)
/* This is ten ticks at the lowest HZ. On a large host, several rounds fit into one tick. */
#define DOUBT_NS (100 * KS_NS_PER_MS)

static uint64_t monotonic_ns(void)
{
	return ks_clock_ns(CLOCK_MONOTONIC);
}

struct ks_guest_finder ks_guest_finder_of_host(struct ks_guest_bpf *bpf, bool no_guest_memory,
					       bool wants_stacks)
{
	const struct ks_guest_arch *arch = ks_guest_arch_of_host();

	return (struct ks_guest_finder){ bpf,
					 no_guest_memory,
					 wants_stacks,
					 arch ? arch->image_range_gva : UINT64_MAX,
					 ks_guest_open,
					 monotonic_ns,
					 .resident_bytes = ks_resident_bytes };
}

struct ks_guest_tracker *ks_guest_tracker_new(struct ks_guest_finder *finder, int32_t pid)
{
	struct ks_guest_tracker *tracker = KS_NEW(struct ks_guest_tracker);

	tracker->finder = finder;
	tracker->pid = pid;
	tracker->search.first_ns = finder->now_ns();
	return tracker;
}

static void join_search(struct ks_guest_tracker *tracker)
{
	if (!tracker->search.is_running)
		return;
	pthread_join(tracker->search.thread, NULL);
	tracker->search.is_running = false;
}

void ks_guest_tracker_free(struct ks_guest_tracker *tracker)
{
	if (!tracker)
		return;
	join_search(tracker);
	ks_guest_free(tracker->guest);
	ks_guest_free(tracker->previous);
	ks_guest_free(tracker->search.found);
	free(tracker);
}

/* ---- Finding the kernel ---- */

/* The tables are read here, so that no round has to wait for them. */
static void open_guest(struct ks_guest_tracker *tracker)
{
	const struct ks_guest_finder *finder = tracker->finder;
	__auto_type search = &tracker->search;

	search->err.code = 0;
	if (finder->no_guest_memory) {
		ks_error_set(&search->err, -ECANCELED, KS_NO_OFFSET, "--no-guest-memory was given");
		return;
	}
	if (finder->open(tracker->pid, finder->bpf, search->skips_full_scan, &search->found,
			 &search->err))
		return;
	ks_guest_offer_btf(search->found, finder->btf);
	if (finder->wants_stacks)
		ks_guest_code_has_orc(search->found->code);
}

static void run_search(struct ks_guest_tracker *tracker)
{
	__auto_type search = &tracker->search;
	uint64_t began_ns = tracker->finder->now_ns();

	search->resident_bytes = tracker->finder->resident_bytes(tracker->pid);
	open_guest(tracker);

	uint64_t ended_ns = tracker->finder->now_ns();
	uint64_t rest_ns = KS_MAX(RETRY_NS, REST_FACTOR * (ended_ns - began_ns));
	int code = search->err.code;

	search->soonest_ns = ended_ns + KS_MAX(RETRY_NS, ended_ns - began_ns);
	/* The longer searches have failed, the less likely it is that the guest is only booting. */
	rest_ns =
		KS_MAX(rest_ns, KS_MIN((ended_ns - search->first_ns) / REST_FACTOR, MAX_RETRY_NS));
	if (code && code != -ENOENT && code != -ENODATA)
		search->next_ns = UINT64_MAX;
	else
		search->next_ns = search->skips_full_scan ? ended_ns : ended_ns + rest_ns;
}

static void *search_in_thread(void *context)
{
	struct ks_guest_tracker *tracker = context;

	run_search(tracker);
	__atomic_fetch_sub(&tracker->finder->searches, 1, __ATOMIC_RELAXED);
	__atomic_store_n(&tracker->search.has_ended, true, __ATOMIC_RELEASE);
	return NULL;
}

/* A guest that never shows an address of Linux costs one quick search. */
static bool is_search_due(const struct ks_guest_tracker *tracker, uint64_t by_ns)
{
	const __auto_type search = &tracker->search;

	return !tracker->guest && !search->is_running && search->next_ns <= by_ns &&
	       (search->saw_linux || !search->was_tried);
}

/* The rest after a search that lacked pages ends early once a fair number have come in. */
static void end_rest_if_paged_in(struct ks_guest_tracker *tracker, uint64_t now_ns)
{
	__auto_type search = &tracker->search;

	if (tracker->guest || search->is_running || search->err.code != -ENODATA ||
	    now_ns < search->soonest_ns || now_ns >= search->next_ns)
		return;
	search->soonest_ns = now_ns + RETRY_NS;
	if (tracker->finder->resident_bytes(tracker->pid) >=
	    search->resident_bytes +
		    KS_MAX(MIN_PAGED_IN_BYTES, search->resident_bytes / PAGED_IN_PARTS))
		search->next_ns = now_ns;
}

static void prepare_search(struct ks_guest_tracker *tracker)
{
	__auto_type search = &tracker->search;

	search->skips_full_scan = !search->saw_linux;
	search->has_ended = search->saw_linux = false;
	search->was_tried = true;
}

static void start_search(struct ks_guest_tracker *tracker)
{
	unsigned int *running = &tracker->finder->searches;

	if (__atomic_load_n(running, __ATOMIC_RELAXED) >= KS_MAX(MIN_SEARCHES, ks_thread_count()))
		return;
	__atomic_fetch_add(running, 1, __ATOMIC_RELAXED);
	prepare_search(tracker);
	tracker->search.is_running =
		ks_thread_start(&tracker->search.thread, search_in_thread, tracker);
	if (!tracker->search.is_running)
		search_in_thread(tracker);
}

static bool is_previous_boot(const struct ks_guest_tracker *tracker, const struct ks_guest *found)
{
	return tracker->previous &&
	       ks_guest_kernel_equal(tracker->previous->kernel, found->kernel) &&
	       ks_guest_ticks(found->kernel) == tracker->ticks;
}

/* Takes over what the last search has found, if that is a kernel that runs. */
static bool adopt(struct ks_guest_tracker *tracker)
{
	/* What is found beside a known kernel waits for is_replaced(). */
	KS_AUTO(ks_guest) found = tracker->guest ? NULL : KS_TAKE(tracker->search.found);

	if (!found)
		return false;
	if (is_previous_boot(tracker, found)) {
		ks_error_set(&tracker->search.err, -ENOENT, KS_NO_OFFSET,
			     "its kernel has stopped, and no other was found");
		return false;
	}
	ks_guest_free(KS_TAKE(tracker->previous));
	tracker->guest = KS_TAKE(found);
	tracker->ticks = ks_guest_ticks(tracker->guest->kernel);
	tracker->ticked_ns = tracker->finder->now_ns();
	tracker->loads = (struct ks_guest_loads){ .code = tracker->guest->code };
	ks_guest_loads_begin_round(&tracker->loads, tracker->ticked_ns);
	/* Several threads may adopt guests at once, but one runs all later rounds. */
	tracker->loads.retries_paid_ns = &tracker->finder->retries_paid_ns;
	return true;
}

bool ks_guest_tracker_wait(struct ks_guest_tracker *tracker, bool is_last_chance)
{
	join_search(tracker);
	if (adopt(tracker))
		return true;
	if (!is_search_due(tracker, is_last_chance ? UINT64_MAX - 1 : tracker->finder->now_ns()))
		return false;
	prepare_search(tracker);
	run_search(tracker);
	return adopt(tracker);
}

const struct ks_error *ks_guest_tracker_obstacle(const struct ks_guest_tracker *tracker,
						 bool is_patient)
{
	const __auto_type search = &tracker->search;

	if (tracker->guest || search->is_running || !search->err.code)
		return NULL;
	if (is_patient && search->next_ns != UINT64_MAX &&
	    tracker->finder->now_ns() - search->first_ns < PATIENCE_NS)
		return NULL;
	return &search->err;
}

/* ---- Noticing that it has stopped ---- */

void ks_guest_tracker_see(struct ks_guest_tracker *tracker, uint64_t gva)
{
	struct ks_guest_unexplained *unexplained = &tracker->unexplained;

	if (!ks_is_kernel_gva(gva)) {
		unexplained->is_low |= gva <= UINT32_MAX;
	} else if (!tracker->guest || !ks_guest_text_holds(&tracker->guest->code->image, gva)) {
		tracker->search.saw_linux |= gva >= tracker->finder->lowest_linux_gva;
		unexplained->kernel[ks_hash_pair(gva, 0) % KS_ARRAY_LEN(unexplained->kernel)] = gva;
	}
}

/* The guest may then be running Linux while none is known, and anything once its ticks stop. */
void ks_guest_tracker_see_nothing(struct ks_guest_tracker *tracker)
{
	tracker->search.saw_linux |= !tracker->guest;
	tracker->unexplained.is_low |= tracker->finder->now_ns() - tracker->ticked_ns >= SILENCE_NS;
}

void ks_guest_tracker_look_again(struct ks_guest_tracker *tracker)
{
	__auto_type search = &tracker->search;
	uint64_t now_ns = tracker->finder->now_ns();
	uint64_t waited_ns = now_ns - (tracker->guest ? tracker->ticked_ns : search->first_ns);

	if (tracker->guest && waited_ns < SILENCE_NS) {
		search->next_look_ns = 0;
		return;
	}
	if (search->is_running || search->found || now_ns < search->next_look_ns)
		return;
	search->next_look_ns =
		now_ns + KS_MIN(KS_MAX(waited_ns / 4, MIN_LOOK_REST_NS), MAX_LOOK_REST_NS);
	search->was_tried = false;
	if (tracker->guest) {
		search->saw_linux = false;
		start_search(tracker);
	}
}

/* Whether a search beside the known kernel has found another. */
static bool is_replaced(struct ks_guest_tracker *tracker)
{
	__auto_type search = &tracker->search;

	if (search->is_running || !search->found)
		return false;
	if (!ks_guest_kernel_equal(tracker->guest->kernel, search->found->kernel))
		return true;
	ks_guest_free(KS_TAKE(search->found));
	return false;
}

/* The range that is kept for kernel images is twice as large with KASLR. */
static bool is_in_other_image(struct ks_guest_code *code, uint64_t gva)
{
	const struct ks_guest_kernel *kernel = code->kernel;
	uint64_t range_bytes = (uint64_t)(kernel->at.kaslr ? 1024 : 512) << 20;

	return kernel->arch->image_range_gva && gva - kernel->arch->image_range_gva < range_bytes &&
	       !ks_guest_code_function(code, gva);
}

/* Returns how long the ticks must stand still to show a stop, or 0 if no address suggests one. */
static uint64_t standstill_to_stop_ns(const struct ks_guest_tracker *tracker)
{
	const struct ks_guest_unexplained *unexplained = &tracker->unexplained;
	struct ks_guest_kernel *kernel = tracker->guest->kernel;
	bool is_unexplained = unexplained->is_low;

	ks_vspace_forget(&kernel->space);
	for (size_t i = 0; i < KS_ARRAY_LEN(unexplained->kernel); i++) {
		uint64_t gva = unexplained->kernel[i];

		if (gva && is_in_other_image(tracker->guest->code, gva))
			return STOPPED_FOR_OTHER_KERNEL_NS;
		is_unexplained |= gva && ks_vspace_translate(&kernel->space, gva) == KS_NO_GPA &&
				  !ks_guest_code_function(tracker->guest->code, gva);
	}
	/* The ticks of a kernel whose count was not found seem to stand still for ever. */
	return is_unexplained && kernel->at.jiffies ? STOPPED_NS : 0;
}

/* A hung kernel has no ticks either, but it still runs its own code, and keeps its names. */
static bool has_stopped(struct ks_guest_tracker *tracker, uint64_t now_ns)
{
	const struct ks_guest_kernel *kernel = tracker->guest->kernel;
	uint64_t ticks = ks_guest_ticks(kernel);

	if ((ticks && ticks < tracker->ticks) || ks_guest_kernel_is_overwritten(kernel))
		return true;
	if (ticks > tracker->ticks) {
		tracker->ticks = ticks;
		tracker->ticked_ns = now_ns;
		tracker->stalled_ns = 0;
		return false;
	}

	uint64_t needed_ns = standstill_to_stop_ns(tracker);

	if (!needed_ns)
		return false;
	tracker->stalled_ns = tracker->stalled_ns ?: now_ns;
	return now_ns - tracker->stalled_ns >= needed_ns;
}

struct ks_guest_changes ks_guest_tracker_update(struct ks_guest_tracker *tracker)
{
	__auto_type search = &tracker->search;
	uint64_t now_ns = tracker->finder->now_ns();

	if (search->is_running && __atomic_load_n(&search->has_ended, __ATOMIC_ACQUIRE))
		join_search(tracker);
	if (tracker->guest)
		ks_guest_follow_ram(tracker->guest, tracker->pid, tracker->finder->bpf);

	struct ks_guest_changes changes = { .has_rebooted = tracker->guest &&
							    (is_replaced(tracker) ||
							     has_stopped(tracker, now_ns)) };

	tracker->unexplained = (struct ks_guest_unexplained){ 0 };
	if (changes.has_rebooted) {
		join_search(tracker);
		tracker->previous = KS_TAKE(tracker->guest);
		tracker->stalled_ns = 0;
		search->first_ns = search->next_ns = search->next_look_ns = now_ns;
	}
	tracker->is_in_doubt = tracker->stalled_ns && now_ns - tracker->ticked_ns >= DOUBT_NS;
	if (tracker->guest) {
		ks_guest_loads_begin_round(&tracker->loads, now_ns);
		return changes;
	}
	changes.is_found = !search->is_running && adopt(tracker);
	end_rest_if_paged_in(tracker, now_ns);
	if (is_search_due(tracker, now_ns))
		start_search(tracker);
	return changes;
}
