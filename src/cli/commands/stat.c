#include "base/file.h"
#include "cli/counting.h"

static const struct ks_option options[] = {
	KS_OPT_USE(struct ks_count_args, capture, ks_capture_options, .pick = "--event",
		   .help = "count these, such as instructions or 'kvm:*'"),
	KS_OPT_USE(struct ks_count_args, capture.target, ks_target_options),
	KS_OPT_USE(struct ks_count_args, capture.target, ks_inherit_option),
	KS_OPT(struct ks_count_args, save, .name = "save", .value = "FILE",
	       .help = "also write the counts for `perf stat report`"),
	KS_OPT_USE(struct ks_count_args, output, ks_printing_options),
	KS_OPT_USE(struct ks_count_args, capture.guest, ks_side_options, .pick = "--guest",
		   .help = "count in the guests (default); --no-guest counts only with --host"),
	KS_OPT_USE(struct ks_count_args, capture.guest, ks_side_options, .pick = "--host",
		   .help = "count in the host too; with --no-guest, only there"),
	KS_OPT_NO_OPS(ks_guest_symbol_options,
		      "--guestmount --guestkallsyms --guestmodules --guestvmlinux --guest-code",
		      .help = KS_NAMES_NO_CODE),
	KS_OPT_NO_OPS(ks_host_symbol_options, "--buildid-dir", .help = KS_NAMES_NO_CODE),
	{ 0 },
};

static bool names_target(const struct ks_target_spec *target)
{
	return target->all_cpus || target->pids.len || target->tids.len || target->cpus.len ||
	       target->vms.len;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct ks_count_args *args = parsed;

	if (!cli->operands.len && !names_target(&args->capture.target))
		return ks_fail(
			err, -EINVAL,
			"name a command or a target to count; for exits by reason, use `stat "
			"live`, `stat record` or `stat report`");
	if (args->save && ks_path_is_stdout(args->save))
		return ks_fail(err, -EINVAL, "standard output has the counts; give --save a file");
	return ks_cli_count(cli, args, err);
}

const struct ks_command ks_cmd_stat = {
	.name = "stat",
	.summary = "count events, in guests unless told otherwise",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "what the guests execute in five seconds",
		  "kvmscope stat -a -e cycles,instructions sleep 5" },
		{ "each of KVM's events in one VM, until Ctrl-C",
		  "kvmscope stat --vm web -e 'kvm:*'" },
	},
	.options = options,
	.args_size = sizeof(struct ks_count_args),
	.run = run,
};
