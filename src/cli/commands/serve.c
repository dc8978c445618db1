#include "base/file.h"
#include "cli/live.h"
#include "cli/recording.h"
#include "cli/signals.h"
#include "serve/address.h"
#include "serve/server.h"

struct serve_args {
	struct ks_address address;
	struct ks_filter filter;
	bool no_bpf, no_vcpu, no_profiles, guest_memory;
	struct ks_record_args record;
};

static int parse_address(void *member, const char *text, struct ks_error *err)
{
	return ks_address_parse(text, member, err);
}

static const struct ks_option options[] = {
	KS_OPT_CUSTOM(struct serve_args, address, parse_address, .name = "listen",
		      .value = "[ADDRESS:]PORT", .preset = "127.0.0.1:9477",
		      .help = "where to answer; port 0 takes a free one"),
	KS_OPT_USE(struct serve_args, filter, ks_vm_filter_options, .pick = "--vm",
		   .help = "only these VMs, whenever they run"),
	KS_OPT_USE(struct serve_args, filter, ks_vm_filter_options, .pick = "--pid"),
	KS_OPT_USE(struct serve_args, no_bpf, ks_meter_options, .pick = "--no-bpf"),
	KS_OPT(struct serve_args, no_vcpu, .name = "no-vcpu-time",
	       .help = "leave out the vCPUs' time, which costs a little on each context switch"),
	KS_OPT_HEADING("Profiles"),
	KS_OPT(struct serve_args, no_profiles, .name = "no-profiles", .help = "serve only metrics"),
	KS_OPT(struct serve_args, record.frequency_hz, .name = "freq", .is_words = true,
	       .letter = 'F', .value = "HZ", .preset = "99",
	       .help = "samples a second on each CPU"),
	KS_OPT_USE(struct serve_args, record.guest, ks_side_options, .pick = "--host",
		   .help = "take in the host's code too"),
	KS_OPT(struct serve_args, guest_memory, .name = "guest-memory",
	       .help = "read guests' memory for their symbols, tasks and stacks"),
	KS_OPT_USE(struct serve_args, record.guest.symbols, ks_guest_symbol_options,
		   .pick = "--guestmount --guest-symfs --guest-btf"),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--no-profiles",
	  .ignores = "--freq --host --guest-memory --guestmount --guest-symfs --guest-btf" },
	{ 0 },
};

static int plan_profiles(const struct ks_cli *cli, const struct serve_args *args,
			 struct ks_record_plan *plan, struct ks_error *err)
{
	/* Scrapers want CPU time, which cycles give only while the clock rate is steady. */
	static const char *cpu_clock[] = { "cpu-clock" };
	struct ks_record_args record = args->record;

	if (!record.frequency_hz)
		return ks_fail(err, -EINVAL, "-F takes a number of samples a second, from 1 up");
	record.events = (struct ks_strings){ .items = cpu_clock, .len = 1 };
	record.call_chains = true;
	record.guest.symbols.no_guest_memory = !args->guest_memory;
	/* The filter alone would not keep the recorder from reading the other VMs' memory. */
	record.target = (struct ks_target_spec){ .all_cpus = !args->filter.pids.len,
						 .pids = args->filter.pids,
						 .vms = args->filter.vms };
	return ks_cli_fill_plan(cli, &record, plan, err);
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
	struct ks_record_plan profiles = { 0 };

	KS_TRY(plan_profiles(cli, args, &profiles, err));

	KS_AUTO_CLOSE int listener = ks_address_listen(&address, err);

	KS_TRY(listener);

	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);
	KS_SCOPED(ks_live)
	live = { .notes = &cli->notes, .filter = &args->filter, .no_bpf = args->no_bpf };
	struct ks_cli profile_log = { .verbose = true, .quiet = cli->quiet };
	const struct ks_server_options wanted = {
		.listener = listener,
		.no_vcpu_time = args->no_vcpu,
		.profiles = args->no_profiles ? NULL : &profiles,
		/* Without -v, a continuous profiler would repeat the same warnings all day. */
		.profile_notes = cli->verbose ? &profile_log.notes : NULL,
	};
	KS_AUTO(ks_server) server = NULL;

	KS_TRY(signal_fd);
	ks_cli_prepare_long_run(cli);
	ks_live_wake_on(&live, signal_fd, POLLIN);
	KS_TRY(ks_server_open(&live, &wanted, &server, err));
	/* A server may run for months, so a mistyped name is reported at the start. */
	ks_live_match_filter(&live);
	ks_filter_note_unmatched(cli->filter, "that runs now", &cli->notes);
	cli->filter = NULL;
	announce(cli, args, &address);
	while (!ks_signals_say_stop(signal_fd)) {
		KS_TRY(ks_server_turn(server, err));
		ks_cli_show_notes(cli);
		ks_cli_show_notes(&profile_log);
		ks_notes_fini(&profile_log.notes);
	}
	return KS_EXIT_OK;
}

const struct ks_command ks_cmd_serve = {
	.name = "serve",
	.summary = "serve metrics to Prometheus, and profiles to pprof",
	.topic = KS_TOPIC_OTHER,
	.examples = {
		{ "metrics at http://127.0.0.1:9477/metrics", "kvmscope serve" },
		{ "for a Prometheus on another machine",
		  "kvmscope serve --listen 0.0.0.0:9477 --no-profiles" },
		{ "profiles with the guests' functions, at /debug/pprof/profile?seconds=10",
		  "kvmscope serve --guest-memory" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct serve_args),
	.filter_end = KS_FILTER_IN(struct serve_args, filter),
	.run = run,
};
