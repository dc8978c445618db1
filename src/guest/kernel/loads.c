#include "guest/kernel/loads.h"

#include "base/clock.h"

/* Nothing announces a BPF program, so the lists are walked this often in any case. */
#define REFRESH_NS (2 * KS_NS_PER_S)
/* An unknown address causes a refresh at most this often. Those of ftrace's trampolines stay so. */
#define EAGER_REFRESH_NS (300 * KS_NS_PER_MS)
/* A refresh waits at least this many times as long as the last one took. */
#define REST_FACTOR 10

/* Guests may owe this much rest for their retries, before the next one has to wait. */
#define MAX_OWED_REST_NS (200 * KS_NS_PER_MS)

static bool retry_kernel(struct ks_guest_loads *loads)
{
	struct ks_guest_kernel *kernel = loads->code->kernel;
	uint64_t own_ns = 0, *paid_ns = loads->retries_paid_ns ?: &own_ns;

	if (!kernel->is_partial || *paid_ns > loads->now_ns + MAX_OWED_REST_NS)
		return false;

	uint64_t began_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	bool has_gained = ks_guest_kernel_retry(kernel, loads->now_ns);

	*paid_ns = KS_MAX(*paid_ns, loads->now_ns) +
		   REST_FACTOR * (ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
	return has_gained;
}

void ks_guest_loads_begin_round(struct ks_guest_loads *loads, uint64_t now_ns)
{
	struct ks_guest_code *code = loads->code;

	loads->now_ns = now_ns;
	loads->earliest = code->now.round ? loads->latest : code->now;
	code->now.round++;
	ks_vspace_forget(&code->kernel->space);
	ks_guest_code_read_uevents(code);
	if (retry_kernel(loads))
		ks_guest_code_refresh(code);
	loads->latest = code->now;
}

static bool refresh_after(struct ks_guest_loads *loads, uint64_t rest_ns)
{
	struct ks_guest_code *code = loads->code;
	uint64_t age_ns = loads->now_ns - loads->refreshed_ns;

	if (code->refreshed.round == code->now.round ||
	    age_ns < REST_FACTOR * loads->refresh_cost_ns ||
	    (age_ns < rest_ns && code->refreshed.uevent == code->now.uevent))
		return false;

	uint64_t began_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);

	ks_guest_code_refresh(code);
	loads->refreshed_ns = loads->now_ns;
	loads->refresh_cost_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
	return true;
}

/* BPF programs come and go without a uevent. */
static uint64_t time_for(const struct ks_guest_text *text, struct ks_guest_moment moment)
{
	return text->module.is_bpf ? moment.round : moment.uevent;
}

/* Whether the load lasted until @moment. The guest is read at most once a round for each load. */
static bool is_seen_until(struct ks_guest_loads *loads, struct ks_guest_text *text,
			  struct ks_guest_moment moment)
{
	if (time_for(text, text->last_seen) >= time_for(text, moment))
		return true;
	if (text->missed_round == loads->latest.round)
		return false;
	if (ks_guest_module_is_loaded(loads->code->kernel, &text->module))
		text->last_seen = loads->latest;
	else
		text->missed_round = loads->latest.round;
	return time_for(text, text->last_seen) >= time_for(text, moment);
}

struct ks_guest_text *ks_guest_loads_find(struct ks_guest_loads *loads, uint64_t gva,
					  uint64_t uevent)
{
	struct ks_guest_text *text = ks_guest_code_text(loads->code, gva);
	struct ks_guest_moment from = loads->earliest, to = loads->latest;

	if (uevent)
		loads->earliest.uevent = from.uevent = to.uevent = uevent;
	if (text == &loads->code->image)
		return text;
	if (!text || !is_seen_until(loads, text, to)) {
		if (!refresh_after(loads, text ? 0 : EAGER_REFRESH_NS))
			return NULL;
		text = ks_guest_code_text(loads->code, gva);
	}
	if (!text || !is_seen_until(loads, text, to))
		return NULL;
	return time_for(text, text->first_seen) <= time_for(text, from) ? text : NULL;
}

void ks_guest_loads_end_round(struct ks_guest_loads *loads)
{
	refresh_after(loads, REFRESH_NS);
}
