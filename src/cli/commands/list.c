#include "capture/vms/vm_list.h"
#include "cli/results.h"

struct list_args {
	struct ks_filter filter;
	struct ks_output_args output;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct list_args, filter, ks_vm_filter_options, .pick = "--vm --pid"),
	KS_OPT_USE(struct list_args, output, ks_printing_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct list_args *args = parsed;
	KS_SCOPED(ks_vms) vms = { 0 };
	KS_SCOPED(ks_ints) named = { 0 };

	ks_vms_scan(&vms);
	KS_TRY(ks_vms_choose(&vms, &args->filter.vms, &named, err));
	KS_TRY(ks_vms_check_pids(&vms, &args->filter.pids, err));
	return ks_cli_print(
		cli, &args->output, NULL,
		ks_vm_list_result(&vms, &args->filter.pids, &args->filter.vms, &cli->notes));
}

const struct ks_command ks_cmd_list = {
	.name = "list",
	.summary = "show the VMs that run on this host",
	.topic = KS_TOPIC_OTHER,
	.examples = {
		{ "every VM, by the name that --vm takes", "kvmscope list" },
		{ "the thread of each vCPU of one VM", "kvmscope list --vm web --json" },
	},
	.options = options,
	.args_size = sizeof(struct list_args),
	.run = run,
};
