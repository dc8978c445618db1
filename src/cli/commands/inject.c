#include "analysis/inject/inject.h"

#include <libgen.h>
#include <unistd.h>

#include "analysis/inject/guest_data.h"
#include "base/file.h"
#include "cli/options/perf_leftovers.h"
#include "cli/output_file.h"
#include "cli/reading.h"
#include "cli/signals.h"

#define ADDS_IDS "--build-ids --buildid-all --mmap2-buildids --known-build-ids --guest-data"
#define NO_TRACES "instruction traces are copied, but not decoded; use perf inject for that"

struct inject_args {
	const char *input, *output, *guest_data;
	struct ks_strings known_ids;
	struct ks_symbol_options symbols;
	bool sampled, mapped, in_mmap2, guest_samples, jit, sched_stat;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct inject_args, input, ks_file_options, .pick = "--input", .preset = "-"),
	KS_OPT_USE(struct inject_args, output, ks_file_options, .pick = "--output", .preset = "-",
		   .help = "where to write; - is standard output, in pipe form"),
	KS_OPT(struct inject_args, sampled, .name = "build-ids", .letter = 'b',
	       .help = "add each build-id before the first sample that needs it"),
	KS_OPT(struct inject_args, mapped, .name = "buildid-all",
	       .help = "add the build-id of every mapped file"),
	KS_OPT(struct inject_args, in_mmap2, .name = "mmap2-buildids", .letter = 'B',
	       .help = "put the build-ids into the mapping records"),
	KS_OPT(struct inject_args, in_mmap2, .name = "mmap2-buildid-all"),
	KS_OPT(struct inject_args, known_ids, .name = "known-build-ids", .value = "'HEX PATH,...'",
	       .help = "use these build-ids for these paths; implies -b"),
	KS_OPT_USE(struct inject_args, symbols, ks_guest_symbol_options, .pick = "--guestmount",
		   .help = "look for each guest's files under DIR/PID, where PID is its VMM's"),
	KS_OPT_USE(struct inject_args, symbols, ks_host_symbol_options, .pick = "--symfs",
		   .help = "look in DIR for the host's files"),
	KS_OPT(struct inject_args, jit, .name = "jit", .letter = 'j',
	       .help = "add the code in jitdump files, for perf and for other machines"),
	KS_OPT(struct inject_args, sched_stat, .name = "sched-stat", .letter = 's',
	       .help = "weigh each sched_switch sample by the time that its task then waited"),
	KS_OPT(struct inject_args, guest_data, .name = "guest-data",
	       .value = "FILE,PID[,OFFSET[,SCALE]]",
	       .help = "merge in a recording made inside the guest of this VMM"),
	KS_OPT(struct inject_args, guest_samples, .name = "guest-samples",
	       .help = "with --guest-data, also merge in the guest's samples"),
	KS_OPT_NO_OPS(ks_perf_options, "--force"),
	KS_OPT_REFUSED("itrace", 0, NO_TRACES),
	KS_OPT_REFUSED("strip", 0, NO_TRACES),
	KS_OPT_REFUSED("vm-time-correlation", 0, NO_TRACES),
	KS_OPT_INCLUDE(ks_inject_leftovers),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--mmap2-buildids", .refuses = "--build-ids --buildid-all" },
	{ "--guestmount", .needs_one_of = ADDS_IDS },
	{ "--symfs", .needs_one_of = ADDS_IDS " --jit" },
	{ "--guest-data", .refuses = "--jit --sched-stat", .hint = "run inject once for each" },
	{ 0 },
};

static enum ks_id_style choose_ids(const struct inject_args *args)
{
	if (args->in_mmap2)
		return KS_IDS_IN_MMAP2;
	if (args->mapped)
		return KS_IDS_MAPPED;
	return args->sampled || args->known_ids.len ? KS_IDS_SAMPLED : KS_IDS_NONE;
}

static int write_output(struct ks_cli *cli, struct ks_session *session, const char *path,
			struct ks_inject_options *wanted, struct ks_error *err)
{
	KS_SCOPED(ks_output_file) output = { 0 };

	KS_TRY(ks_output_file_open(&output, path, cli->inputs, err));
	if (isatty(output.fd))
		return ks_fail(err, -ENOTTY,
			       "a recording is binary data, and is not written to a terminal; name "
			       "a file with -o");
	wanted->fd = output.fd;
	wanted->output_name = output.label;
	wanted->as_pipe = output.is_stream;
	KS_TRY(ks_inject(session, wanted, err));
	if (ks_inject_saved_nothing(session))
		return ks_output_file_commit_empty(&output, "no sample could be read", &cli->notes,
						   err);
	return ks_output_file_commit(&output, err);
}

static int inject(struct ks_cli *cli, const struct inject_args *args,
		  const struct ks_join_options *guest, struct ks_inject_options *wanted,
		  struct ks_error *err)
{
	KS_AUTO(ks_session) session = NULL;
	KS_AUTO(ks_join) join = NULL;

	ks_signals_wait_for_pipe(args->input);
	KS_TRY(ks_inject_open(guest->host_path, wanted, guest->guest_path, &args->symbols,
			      &cli->notes, &session, err));
	if (guest->guest_path)
		KS_TRY(ks_join_open(guest, session->header, &cli->notes, &join, err));
	wanted->join = join;
	ks_cli_show_progress(cli, session->recording);
	KS_TRY(write_output(cli, session, args->output, wanted, err));

	int status = ks_cli_end_session(session);

	return join && ks_join_is_damaged(join) ? KS_EXIT_DAMAGED : status;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct inject_args *args = parsed;
	KS_SCOPED(ks_known_ids) known = { 0 };
	KS_AUTO_FREE char *guest_data = args->guest_data ? ks_strdup(args->guest_data) : NULL;
	struct ks_join_options guest = { .host_path = args->input,
					 .with_samples = args->guest_samples };
	struct ks_inject_options wanted = { .ids = choose_ids(args),
					    .known_ids = &known,
					    .merges_sched_stat = args->sched_stat };
	KS_AUTO_FREE char *output = ks_strdup(args->output);

	KS_VEC_FOR_EACH(item, &args->known_ids)
		KS_TRY(ks_known_ids_add(&known, *item, err));
	if (guest_data)
		KS_TRY(ks_guest_data_parse(guest_data, &guest, err));
	else if (args->guest_samples)
		return ks_fail(err, -EINVAL, "--guest-samples needs --guest-data");
	KS_TRY(ks_check_symbol_options(&args->symbols, err));
	if (args->jit)
		wanted.jit_folder = ks_path_is_stream(output) ? "." : dirname(output);
	KS_TRY(ks_cli_add_recording(cli, &guest.host_path, err));
	if (guest.guest_path)
		KS_TRY(ks_cli_add_recording(cli, &guest.guest_path, err));
	return inject(cli, args, &guest, &wanted, err);
}

const struct ks_command ks_cmd_inject = {
	.name = "inject",
	.summary = "copy a recording, adding build-ids, compiled code or a guest's own records",
	.topic = KS_TOPIC_OTHER,
	.examples = {
		{ "add build-ids to a stream",
		  "kvmscope --host record -o - make | kvmscope inject -b | "
		  "kvmscope --host report -i -" },
		{ "turn a pipe recording, or an unfinished one, into a whole file",
		  "kvmscope inject -i killed.data -o repaired.data" },
		{ "let perf name the code that a JIT compiler made",
		  "kvmscope inject --jit -i perf.data -o jitted.data" },
		{ "show where tasks sleep, and for how long",
		  "kvmscope inject -s -i sched.data -o sleeps.data" },
		{ "merge in what was recorded inside the VM of process 4321",
		  "kvmscope inject -i host.data -o both.data --guest-data=guest.data,4321 "
		  "--guest-samples" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct inject_args),
	.run = run,
};
