#include "base/file.h"
#include "cli/flight_worker.h"
#include "cli/live.h"
#include "cli/recording.h"
#include "cli/signals.h"
#include "serve/address.h"
#include "serve/server.h"

struct serve_args {
	struct ks_address address;
	struct ks_filter filter;
	bool no_bpf, no_vcpu, no_kprobes, no_profiles, guest_memory;
	const char *dump_folder;
	struct ks_record_args record;
};

static int parse_address(void *member, const char *text, struct ks_error *err)
{
	return ks_address_parse(text, member, err);
}

static const struct ks_option options[] = {
	KS_OPT_CUSTOM(struct serve_args, address, parse_address, .name = "listen",
		      .value = "[ADDRESS:]PORT", .preset = "127.0.0.1:9477",
		      .help = "the address to listen on; port 0 picks a free one"),
	KS_OPT_USE(struct serve_args, filter, ks_vm_filter_options, .pick = "--vm",
		   .help = "only these VMs, whenever they run"),
	KS_OPT_USE(struct serve_args, filter, ks_vm_filter_options, .pick = "--pid"),
	KS_OPT_USE(struct serve_args, no_bpf, ks_meter_options, .pick = "--no-bpf"),
	KS_OPT(struct serve_args, no_vcpu, .name = "no-vcpu-time",
	       .help = "do not measure vCPU time or the causes of `why`, which adds a cost to each "
		       "context switch"),
	KS_OPT(struct serve_args, no_kprobes, .name = "no-kprobes",
	       .help = "do not watch migrations and balloons, which needs two kprobes"),
	KS_OPT(struct serve_args, guest_memory, .name = "guest-memory",
	       .help = "read guests' memory for their disks, symbols, tasks and stacks"),
	KS_OPT_HEADING("Profiles"),
	KS_OPT(struct serve_args, no_profiles, .name = "no-profiles", .help = "serve only metrics"),
	KS_OPT(struct serve_args, record.frequency_hz, .name = "freq", .is_words = true,
	       .letter = 'F', .value = "HZ", .preset = "99",
	       .help = "samples a second on each CPU"),
	KS_OPT_USE(struct serve_args, record.guest, ks_side_options, .pick = "--host",
		   .help = "also sample the host's code"),
	KS_OPT_USE(struct serve_args, record.guest.symbols, ks_guest_symbol_options,
		   .pick = "--guestmount --guest-symfs --guest-btf"),
	KS_OPT_HEADING("The flight recorder"),
	KS_OPT(struct serve_args, dump_folder, .name = "dump-dir", .value = "DIR",
	       .help = "the folder for the dumps; --keep needs it"),
	KS_OPT_USE(struct serve_args, record.series, ks_flight_options),
	KS_OPT(struct serve_args, record.max_bytes, .name = "max-size", .value = "SIZE",
	       .unit = KS_UNIT_SIZE, .help = "the size limit for all dumps together (default: 2G)"),
	{ 0 },
};

static int check_options(const struct ks_cli *cli, const struct serve_args *args,
			 struct ks_error *err)
{
	bool flies = args->record.series.keep_ns;

	if (!args->record.frequency_hz)
		return ks_fail(err, -EINVAL, "-F takes a number of samples a second, from 1 up");
	if (!flies &&
	    ks_option_is_given(cli->options, "--dump-dir --trigger --keep-size --dump-interval "
					     "--switch-max-files --max-size"))
		return ks_fail(err, -EINVAL,
			       "the flight recorder's options need --keep, as in --keep 10s");
	if (flies && (!args->dump_folder || !*args->dump_folder))
		return ks_fail(err, -EINVAL,
			       "--keep needs a folder for the dumps; give --dump-dir DIR");
	if (args->no_profiles && !flies) {
		ks_options_ignore(cli->options, "--freq --host --guestmount --guest-symfs",
				  "--no-profiles");
		if (!args->guest_memory)
			ks_options_ignore(cli->options, "--guest-btf", "--no-profiles");
	}
	return ks_series_check(&args->record.series, err);
}

/* Returns what the profiles and the flight recorder both record by. */
static struct ks_record_args record_args_of(const struct serve_args *args)
{
	/* Scrapers want CPU time, which cycles give only while the clock rate is steady. */
	static const char *cpu_clock[] = { "cpu-clock" };
	struct ks_record_args record = args->record;

	record.events = (struct ks_strings){ .items = cpu_clock, .len = 1 };
	record.call_chains = true;
	record.guest.symbols.no_guest_memory = !args->guest_memory;
	/* The filter alone would not keep the recorder from reading the other VMs' memory. */
	record.target = (struct ks_target_spec){ .all_cpus = !args->filter.pids.len,
						 .pids = args->filter.pids,
						 .vms = args->filter.vms };
	return record;
}

static int plan_profiles(const struct ks_cli *cli, const struct serve_args *args,
			 struct ks_record_plan *plan, struct ks_error *err)
{
	struct ks_record_args record = record_args_of(args);

	record.call_chains = !args->no_profiles;
	/* On a large host, reading every process's mappings is most of a recorder's start. */
	if (!ks_wants_host(&record.guest)) {
		record.content.not_synthesized = KS_SYNTH_MAPS;
		record.content.no_bpf_symbols = true;
	}
	return ks_cli_fill_plan(cli, &record, plan, err);
}

static void announce(struct ks_cli *cli, const struct serve_args *args,
		     const struct ks_address *address)
{
	KS_AUTO_FREE char *text = ks_address_text(address);

	if (!ks_address_is_loopback(address))
		ks_warn(&cli->notes,
			"whoever reaches %s can see what the VMs do, as there is no TLS and no "
			"login; keep it behind a firewall or a proxy",
			text);
	if (args->guest_memory)
		ks_warn(&cli->notes, "reading the guests' memory, for --guest-memory");
	ks_cli_show_notes(cli);
	if (!cli->quiet)
		ks_cli_say("serving http://%s/metrics", text);
}

/* The workers' notes are shown each time that they come, and so are kept only for one turn. */
static int serve(struct ks_cli *cli, struct ks_server *server, struct ks_cli *log, int signal_fd,
		 struct ks_error *err)
{
	for (struct ks_signals signals; !(signals = ks_signals_read(signal_fd)).say_stop;) {
		if (signals.has_usr2 && !ks_server_request_dump(server))
			ks_warn(&log->notes, "got SIGUSR2, but no flight recorder is running");
		KS_TRY(ks_server_turn(server, err));
		ks_cli_show_notes(cli);
		ks_cli_show_notes(log);
		ks_notes_fini(&log->notes);
	}
	return KS_EXIT_OK;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct serve_args *args = parsed;
	struct ks_address address = args->address;
	struct ks_record_plan profiles = { 0 };
	KS_SCOPED(ks_flight_worker)
	flight = { cli, record_args_of(args), &args->filter, .no_bpf = args->no_bpf };

	KS_TRY(check_options(cli, args, err));
	KS_TRY(plan_profiles(cli, args, &profiles, err));

	KS_AUTO_CLOSE int listener = ks_address_listen(&address, err);

	KS_TRY(listener);
	if (args->dump_folder)
		KS_TRY(ks_flight_worker_prepare(&flight, args->dump_folder, err));

	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);
	KS_SCOPED(ks_live)
	live = { .notes = &cli->notes, .filter = &args->filter, .no_bpf = args->no_bpf };
	struct ks_cli log = { .verbose = true, .quiet = cli->quiet };
	const struct ks_server_options wanted = {
		.listener = listener,
		.no_vcpu_time = args->no_vcpu,
		.no_kprobes = args->no_kprobes,
		.no_profiles = args->no_profiles,
		.profiles = &profiles,
		/* Without -v, a continuous profiler would repeat the same warnings all day. */
		.profile_notes = cli->verbose ? &log.notes : NULL,
		.log = &log.notes,
		.fly = args->dump_folder ? ks_flight_worker_run : NULL,
		.flight_context = &flight,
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
	return serve(cli, server, &log, signal_fd, err);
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
		{ "also write the last ten seconds whenever a vCPU stalls for 200 ms",
		  "kvmscope serve --keep 10s --trigger stall=200ms --dump-dir /var/lib/kvmscope" },
	},
	.options = options,
	.args_size = sizeof(struct serve_args),
	.filter_end = KS_FILTER_IN(struct serve_args, filter),
	.run = run,
};
