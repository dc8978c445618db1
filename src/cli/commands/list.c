#include "capture/vms/vm_list.h"
#include "cli/common.h"

struct list_args {
	struct ks_strings names;
	struct ks_ints pids;
	struct ks_output_args output;
};

static const struct ks_option options[] = {
	KS_OPT(struct list_args, names, .name = "vm", .value = "NAME,...",
	       .help = "only these VMs"),
	KS_OPT(struct list_args, pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "only the VMs of these VMMs"),
	KS_PRINTING_OPTIONS(struct list_args, output),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct list_args *args = parsed;
	KS_SCOPED(ks_vms) vms = { 0 };
	KS_SCOPED(ks_ints) named = { 0 };

	ks_vms_scan(&vms);
	KS_TRY(ks_vms_choose(&vms, &args->names, &named, err));
	KS_TRY(ks_vms_check_pids(&vms, &args->pids, err));

	KS_AUTO(ks_result) result = ks_vm_list_result(&vms, &args->pids, &args->names, &cli->notes);

	return ks_cli_finish(cli, &args->output, NULL, result);
}

static const char *const examples[] = {
	"every VM, by the name that --vm takes",
	"kvmscope list",
	"the thread of each vCPU of one VM",
	"kvmscope list --vm web --json",
	NULL,
};

const struct ks_command ks_cmd_list = {
	.name = "list",
	.summary = "show the VMs that run on this host",
	.topic = KS_TOPIC_OTHER,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct list_args),
	.run = run,
};
