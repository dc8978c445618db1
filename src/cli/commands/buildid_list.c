#include "analysis/records/build_ids.h"
#include "cli/reading.h"
#include "symbols/elf.h"

struct buildid_list_args {
	struct ks_input_args input;
	struct ks_output_args output;
	bool with_hits, kernel, kernel_maps;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct buildid_list_args, input, ks_input_options),
	KS_OPT(struct buildid_list_args, with_hits, .name = "with-hits", .letter = 'H',
	       .help = "list only the files that have samples"),
	KS_OPT(struct buildid_list_args, kernel, .name = "kernel", .letter = 'k',
	       .help = "show the running kernel's build-id instead"),
	KS_OPT(struct buildid_list_args, kernel_maps, .name = "kernel-maps", .letter = 'm',
	       .help = "list the running kernel and its modules, with their addresses"),
	KS_OPT_USE(struct buildid_list_args, output, ks_printing_options),
	KS_OPT_USE(struct buildid_list_args, input.guest.symbols, ks_guest_symbol_options,
		   .pick = "--guest-code",
		   .help = "with -H, look for guests' code in their VMM, as for KVM's self-tests"),
	KS_OPT_USE(struct buildid_list_args, input.guest, ks_default_file_options),
	KS_OPT_INCLUDE(ks_unused_guest_options),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--kernel-maps", .ignores = "--kernel --with-hits --input" },
	{ "--kernel", .ignores = "--with-hits --input" },
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct buildid_list_args *args = parsed;
	const char *path = ks_input_path(&args->input);
	KS_AUTO(ks_session) session = NULL;
	struct ks_result *result = NULL;
	const struct ks_root here = { .folder = "" };
	struct ks_build_id id =
		args->kernel ? ks_kernel_build_id(here) : ks_file_build_id(here, path);

	if (args->kernel_maps) {
		KS_TRY(ks_kernel_maps_result(here, &result, err));
	} else if (id.len) {
		result = ks_build_id_result(&id);
	} else if (args->kernel) {
		return ks_fail(err, -ENOENT,
			       "/sys/kernel/notes gives no build-id; give -i a vmlinux");
	} else {
		KS_TRY(ks_cli_read(cli, &args->input, &session, err));
		result = ks_build_ids_result(session, args->with_hits);
	}
	return ks_cli_print(cli, &args->output, session, result);
}

const struct ks_command ks_cmd_buildid_list = {
	.name = "buildid-list",
	.summary = "list the build-ids of a recording's code",
	.topic = KS_TOPIC_PROFILE,
	.examples = {
		{ "which debug files a recording needs", "kvmscope buildid-list --with-hits" },
		{ "the build-id of a program or kernel image", "kvmscope buildid-list -i vmlinux" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct buildid_list_args),
	.run = run,
};
