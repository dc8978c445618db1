#include "base/clock.h"
#include "base/file.h"
#include "cli/live.h"
#include "cli/signals.h"
#include "live/exit_meter.h"
#include "live/timed_profile.h"
#include "live/vcpu_meter.h"
#include "output/pprof.h"
#include "serve/address.h"
#include "serve/server.h"

struct serve_args {
	struct ks_address address;
	struct ks_filter filter;
	bool no_bpf, no_vcpu, no_profiles, guest_memory;
	struct ks_record_args record;
};

struct sources {
	struct ks_cli *cli;
	const struct serve_args *args;
	int signal_fd;
	struct ks_exit_meter *exits;
	struct ks_vcpu_meter *vcpus; /* NULL with --no-vcpu-time */
};

static int parse_address(void *member, const char *text, struct ks_error *err)
{
	return ks_address_parse(text, member, err);
}

static const struct ks_option profile_options[] = {
	KS_OPT(struct serve_args, no_profiles, .name = "no-profiles", .help = "serve only metrics"),
	KS_OPT(struct serve_args, record.frequency_hz, .name = "freq", .is_words = true,
	       .letter = 'F', .value = "HZ", .preset = "99",
	       .help = "samples a second on each CPU"),
	KS_OPT(struct serve_args, record.guest.host, .name = "host",
	       .help = "take in the host's code too"),
	KS_OPT(struct serve_args, guest_memory, .name = "guest-memory",
	       .help = "read guests' memory for their symbols, tasks and stacks"),
	KS_OPT(struct serve_args, record.guest.symbols.guestmount, .name = "guestmount",
	       .value = "DIR",
	       .help = "holds each guest's /proc/kallsyms as DIR/PID/proc/kallsyms"),
	KS_OPT(struct serve_args, record.guest.symbols.guest_symfs, .name = "guest-symfs",
	       .value = "DIR", .help = "holds the guests' programs, libraries and modules"),
	{ 0 },
};

static const struct ks_option options[] = {
	KS_OPT_CUSTOM(struct serve_args, address, parse_address, .name = "listen",
		      .value = "[ADDRESS:]PORT", .preset = "127.0.0.1:9477",
		      .help = "where to answer; port 0 takes a free one"),
	KS_OPT(struct serve_args, filter.vms, .name = "vm", .value = "NAME,...",
	       .help = "only these VMs, whenever they run"),
	KS_OPT(struct serve_args, filter.pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "only the VMs of these VMMs"),
	KS_OPT(struct serve_args, no_bpf, .name = "no-bpf",
	       .help = "read every event through perf_event, in place of summing in the kernel"),
	KS_OPT(struct serve_args, no_vcpu, .name = "no-vcpu-time",
	       .help = "leave out the vCPUs' time, which costs a little on each context switch"),
	KS_OPT_HEADING("Profiles"),
	KS_OPT_INCLUDE(profile_options),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--no-profiles", .ignores = "--freq --host --guest-memory --guestmount --guest-symfs" },
	{ 0 },
};

static void sources_fini(struct sources *sources)
{
	ks_exit_meter_free(sources->exits);
	ks_vcpu_meter_free(sources->vcpus);
	ks_auto_close(&sources->signal_fd);
}

static int open_sources(struct sources *sources, struct ks_error *err)
{
	const struct serve_args *args = sources->args;
	const struct ks_exit_meter_options wanted = { .filter = args->filter,
						      .no_bpf = args->no_bpf,
						      .guest.symbols.no_guest_memory = true };

	KS_TRY(sources->signal_fd = ks_signals_open(err));
	KS_TRY(ks_exit_meter_open(sources->cli, &wanted, &sources->exits, err));
	if (args->no_vcpu)
		return 0;
	return ks_vcpu_meter_open(sources->cli, &args->filter, args->no_bpf, &sources->vcpus, err);
}

static int work(void *context, struct ks_error *err)
{
	struct sources *sources = context;

	KS_TRY(ks_exit_meter_work(sources->exits, err));
	if (sources->vcpus)
		KS_TRY(ks_vcpu_meter_work(sources->vcpus, err));
	ks_cli_show_notes(sources->cli);
	return ks_signals_say_stop(sources->signal_fd);
}

static int read_meters(void *context, struct ks_series *series, struct ks_health *health,
		       struct ks_error *err)
{
	struct sources *sources = context;
	KS_SCOPED(ks_exit_reading) exits = { 0 };
	KS_SCOPED(ks_budget) budget = { 0 };

	/* The exits' meter comes last, so that its list of VMs has all that either has seen. */
	if (sources->vcpus) {
		KS_TRY(ks_vcpu_meter_read(sources->vcpus, false, &budget, err));
		health->sources[KS_COLLECTOR_VCPU] = ks_vcpu_meter_source(sources->vcpus);
		health->lost_events[KS_COLLECTOR_VCPU] += budget.lost_events;
	}
	KS_TRY(ks_exit_meter_read(sources->exits, false, &exits, err));
	health->sources[KS_COLLECTOR_EXITS] = ks_exit_meter_source(sources->exits);
	health->lost_events[KS_COLLECTOR_EXITS] += exits.lost_events;

	ks_series_follow(series, ks_exit_meter_vms(sources->exits), ks_clock_ns(CLOCK_MONOTONIC));
	ks_series_add_exits(series, &exits.table, ks_exit_meter_names(sources->exits));
	ks_series_add_budget(series, &budget);
	return 0;
}

static int profile(void *context, uint64_t duration_ns, struct ks_job_result *out,
		   struct ks_error *err)
{
	const struct sources *sources = context;
	const struct serve_args *args = sources->args;
	struct ks_record_args record = args->record;
	KS_AUTO(ks_stacks) stacks = NULL;

	/* Scrapers want CPU time, and cycles tell it only as far as the clock rate is steady. */
	record.events = (struct ks_strings){ .items = (const char *[]){ "cpu-clock" }, .len = 1 };
	record.guest.symbols.no_guest_memory = !args->guest_memory;
	/* So that the memory of no other VM is read. */
	record.target = (struct ks_target_spec){ .all_cpus = !args->filter.pids.len,
						 .pids = args->filter.pids,
						 .vms = args->filter.vms };
	KS_TRY(ks_cli_timed_profile(sources->cli, &record, &args->filter, duration_ns, &stacks,
				    &out->lost_events, err));
	ks_render_pprof(&out->bytes, stacks);
	/* A continuous profiler would have the same warnings repeated all day. */
	if (sources->cli->verbose)
		ks_cli_show_notes(sources->cli);
	return 0;
}

static void announce(struct ks_cli *cli, const struct serve_args *args,
		     const struct ks_address *address)
{
	KS_AUTO_FREE char *text = ks_address_text(address);

	if (!ks_address_is_loopback(address))
		ks_warn(&cli->notes,
			"whoever reaches %s learns what the VMs do, as there is no TLS and no "
			"login; keep it behind a firewall or a proxy",
			text);
	if (args->guest_memory && !args->no_profiles)
		ks_warn(&cli->notes, "each profile reads the guests' memory, for --guest-memory");
	ks_cli_show_notes(cli);
	if (!cli->quiet)
		ks_cli_say("serving http://%s/metrics", text);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct serve_args *args = parsed;
	struct ks_address address = args->address;
	KS_SCOPED(sources) sources = { cli, args, .signal_fd = -1 };

	if (!args->record.frequency_hz)
		return ks_fail(err, -EINVAL, "-F takes a number of samples a second, from 1 up");
	KS_TRY(ks_check_symbol_options(&args->record.guest.symbols, err));

	KS_AUTO_CLOSE int listener = ks_address_listen(&address, err);

	KS_TRY(listener);
	ks_cli_prepare_long_run(cli);
	KS_TRY(open_sources(&sources, err));
	/* A server may run for months, so a mistyped name is told of at the start. */
	ks_exit_meter_match(sources.exits, cli->filter);
	ks_filter_note_unmatched(cli->filter, "that runs now", &cli->notes);
	cli->filter = NULL;
	announce(cli, args, &address);

	const struct ks_server_source source = {
		.context = &sources,
		.fds = { sources.signal_fd, ks_exit_meter_fd(sources.exits),
			 sources.vcpus ? ks_vcpu_meter_fd(sources.vcpus) : -1 },
		.work = work,
		.read = read_meters,
		.profile = args->no_profiles ? NULL : profile,
	};

	return ks_serve(listener, &args->filter, &source, err);
}

static const char *const examples[] = {
	"metrics at http://127.0.0.1:9477/metrics",
	"kvmscope serve",
	"for a Prometheus on another machine",
	"kvmscope serve --listen 0.0.0.0:9477 --no-profiles",
	"profiles with the guests' functions, at /debug/pprof/profile?seconds=10",
	"kvmscope serve --guest-memory",
	NULL,
};

const struct ks_command ks_cmd_serve = {
	.name = "serve",
	.summary = "serve metrics to Prometheus, and profiles to pprof",
	.topic = KS_TOPIC_OTHER,
	.examples = examples,
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct serve_args),
	.filter_end = KS_FILTER_IN(struct serve_args, filter),
	.run = run,
};
