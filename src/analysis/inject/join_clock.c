#include "analysis/inject/join_clock.h"

#include "perfdata/chunks/chunk.h"

/* KVM sets the offsets of a VM's vCPUs one by one, so they can differ a little. */
#define OFFSET_TOLERANCE 100000

enum source { GIVEN, RECORDED, DATE };

static const char *const source_names[] = {
	[GIVEN] = "the offset that was given",
	[RECORDED] = "the recorded TSC offset",
	[DATE] = "the time of day of both machines",
};

/* One way to convert the guest's times. */
struct clock_link {
	enum source source;
	struct ks_join_clock clock;
};

struct links {
	struct clock_link items[2];
	size_t len;
};

static void add_tsc(struct ks_clock_info *info, struct ks_cursor body, int32_t pid)
{
	struct ks_tsc_chunk tsc = ks_tsc_chunk_get(&body);

	if (body.failed || tsc.pid != pid)
		return;
	info->tsc_varies |= info->has_tsc &&
			    tsc.offset - info->tsc.offset + OFFSET_TOLERANCE > 2 * OFFSET_TOLERANCE;
	info->has_tsc = true;
	info->tsc = tsc;
}

static void add_mark(struct ks_clock_info *info, struct ks_cursor body)
{
	struct ks_clock_chunk mark = ks_clock_chunk_get(&body);

	if (body.failed)
		return;
	if (!info->first_mark.time_ns)
		info->first_mark = mark;
	info->last_mark = mark;
}

void ks_clock_info_add(struct ks_clock_info *info, const struct ks_event *ev, int32_t pid)
{
	/* With -k, event times come from another clock than the one that TIME_CONV describes. */
	if (ev->type == KS_RECORD_TIME_CONV && !info->header->attrs.list.items[0]->perf.use_clockid)
		info->conv = ks_time_conv_decode(ks_event_cursor(ev, ev->body));
	if (ev->type == KS_RECORD_EVENT_UPDATE && ev->chunk.kind == KS_CHUNK_TSC)
		add_tsc(info, ks_event_cursor(ev, ev->chunk.body), pid);
	if (ev->type == KS_RECORD_EVENT_UPDATE && ev->chunk.kind == KS_CHUNK_CLOCK)
		add_mark(info, ks_event_cursor(ev, ev->chunk.body));
	if (ev->type < KS_RECORD_ATTR && ev->time_ns && ev->time_ns != UINT64_MAX) {
		info->first_ns = info->first_ns ?: ev->time_ns;
		info->last_ns = KS_MAX(info->last_ns, ev->time_ns);
	}
}

uint64_t ks_join_host_time(const struct ks_join_clock *clock, uint64_t guest_ns)
{
	if (!guest_ns)
		return 0;

	uint64_t ticks = clock->guest.is_known ? ks_time_to_tsc(&clock->guest, guest_ns) : guest_ns;

	ticks -= clock->skew.offset;
	if (clock->skew.scale != 1)
		ticks = (uint64_t)KS_MIN((long double)ticks / clock->skew.scale,
					 (long double)INT64_MAX);

	uint64_t host_ns = clock->host.is_known ? ks_time_from_tsc(&clock->host, ticks) : ticks;

	/* A time from before the host's clock began is moved to its beginning. */
	return (int64_t)host_ns > 0 ? host_ns : 1;
}

static struct ks_time_conv tie_to_tsc(const struct ks_clock_info *info)
{
	return info->conv.is_known ? info->conv
				   : ks_time_conv_between(&info->first_mark, &info->last_mark);
}

static bool tie_to_date(const struct ks_clock_info *info, uint64_t *offset_ns)
{
	if (ks_wall_clock_offset(info->header, offset_ns))
		return true;
	*offset_ns = info->first_mark.wall_ns - info->first_mark.time_ns;
	return info->first_mark.time_ns;
}

/* Lists the possible conversions, the best first. */
static struct links find_links(const struct ks_clock_info *host, const struct ks_clock_info *guest,
			       const struct ks_clock_skew *given)
{
	struct ks_join_clock by_tsc = { tie_to_tsc(host), tie_to_tsc(guest), { 0, 1 } };
	bool both_have_tsc = by_tsc.host.is_known && by_tsc.guest.is_known;
	uint64_t host_wall_ns, guest_wall_ns;
	struct links links = { 0 };

	if (given) {
		/* perf has no clock marks, and takes the offset as nanoseconds without a TSC. */
		links.items[links.len++] =
			(struct clock_link){ GIVEN, { host->conv, guest->conv, *given } };
		by_tsc.skew = *given;
		if (both_have_tsc)
			links.items[links.len++] = (struct clock_link){ GIVEN, by_tsc };
		return links;
	}
	if (host->has_tsc && both_have_tsc) {
		by_tsc.skew.offset = host->tsc.offset;
		by_tsc.skew.scale = (long double)host->tsc.ratio /
				    (long double)(UINT64_C(1) << host->tsc.fraction_bits);
		links.items[links.len++] = (struct clock_link){ RECORDED, by_tsc };
	}
	if (tie_to_date(host, &host_wall_ns) && tie_to_date(guest, &guest_wall_ns))
		links.items[links.len++] = (struct clock_link){
			.source = DATE,
			.clock.skew = { host_wall_ns - guest_wall_ns, 1 },
		};
	return links;
}

static bool are_disjoint(const struct ks_join_clock *clock, const struct ks_clock_info *host,
			 const struct ks_clock_info *guest)
{
	return guest->first_ns && host->first_ns &&
	       (ks_join_host_time(clock, guest->first_ns) > host->last_ns ||
		ks_join_host_time(clock, guest->last_ns) < host->first_ns);
}

static char *missing_link(const struct ks_clock_info *host, const struct ks_clock_info *guest,
			  int32_t pid)
{
	if (!tie_to_tsc(guest).is_known)
		return ks_format(
			"%s does not tie its times to the TSC, as under kvmclock; record it "
			"with kvmscope, or both with -k mono, or boot with no-kvmclock",
			guest->path);
	if (!tie_to_tsc(host).is_known)
		return ks_format(
			"%s does not tie its times to the TSC; record it with kvmscope, or "
			"both with -k mono",
			host->path);
	return ks_format(
		"%s holds no TSC offset for VM %d; record it with `kvmscope record --vm` as root, "
		"or give OFFSET from /sys/kernel/debug/kvm/%d-*/vcpu0/tsc-offset",
		host->path, pid, pid);
}

/* Assumes an offset of 0, as perf does, but only if the recordings then overlap. */
static int assume_no_offset(struct ks_join_clock *clock, const struct ks_clock_info *host,
			    const struct ks_clock_info *guest, int32_t pid, struct ks_notes *notes,
			    struct ks_error *err)
{
	KS_AUTO_FREE char *missing = missing_link(host, guest, pid);

	*clock = (struct ks_join_clock){ host->conv, guest->conv, { 0, 1 } };
	if (are_disjoint(clock, host, guest))
		return ks_fail(err, -ENODATA, "the guest's clock cannot be converted: %s", missing);
	ks_warn(notes, "the offset of the guest's clock is taken to be 0, as %s", missing);
	return 0;
}

int ks_join_clock_settle(struct ks_join_clock *clock, const struct ks_clock_info *host,
			 const struct ks_clock_info *guest, int32_t pid,
			 const struct ks_clock_skew *given, struct ks_notes *notes,
			 struct ks_error *err)
{
	struct links links = find_links(host, guest, given);
	const struct clock_link *link = links.items;

	if (!links.len)
		return assume_no_offset(clock, host, guest, pid, notes, err);
	if (links.len > 1 && are_disjoint(&link[0].clock, host, guest) &&
	    !are_disjoint(&link[1].clock, host, guest))
		link++;
	*clock = link->clock;
	if (link->source == DATE)
		ks_warn(notes,
			"the recordings are joined by the time of day, so the guest's times are "
			"off by as much as its clock; without NTP or PTP that can be a second");
	else
		ks_detail(notes, "the guest's clock is converted by %s",
			  source_names[link->source]);
	if (are_disjoint(clock, host, guest))
		ks_warn(notes,
			"the recordings do not overlap: by %s the guest's spans %.3f to %.3f s, "
			"and the host's %.3f to %.3f s; check the pid and the offset",
			source_names[link->source],
			(double)ks_join_host_time(clock, guest->first_ns) / 1e9,
			(double)ks_join_host_time(clock, guest->last_ns) / 1e9,
			(double)host->first_ns / 1e9, (double)host->last_ns / 1e9);
	if (link->source == RECORDED && host->tsc_varies)
		ks_warn(notes,
			"the VM's TSC offset changed, or differs between its vCPUs; the last one "
			"is used, so some of the guest's times are off");
	return 0;
}
