#include "capture/guests/given_btf.h"
#include "capture/guests/print_kallsyms.h"
#include "cli/results.h"

struct kallsyms_args {
	struct ks_filter filter;
	struct ks_symbol_options symbols;
	const char *image;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct kallsyms_args, filter, ks_vm_filter_options, .pick = "--vm",
		   .value = "NAME", .help = "the VM to read; not needed if only one is running"),
	KS_OPT_USE(struct kallsyms_args, filter, ks_vm_filter_options, .pick = "--pid",
		   .value = "PID", .help = "choose the VM by the pid of its VMM instead"),
	KS_OPT(struct kallsyms_args, image, .name = "ram", .value = "FILE",
	       .help = "read a raw image of a guest's RAM instead, such as a snapshot"),
	KS_OPT_USE(struct kallsyms_args, symbols, ks_guest_symbol_options, .pick = "--guest-btf"),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct kallsyms_args *args = parsed;
	KS_AUTO(ks_btf_file) btf = NULL;
	KS_AUTO(ks_guest) guest = NULL;

	if (args->image && ks_filter_selects_vms(&args->filter))
		return ks_fail(err, -EINVAL,
			       "--ram reads a file instead of a running VM, so it cannot be used "
			       "with --vm or -p");
	KS_TRY(ks_btf_file_open(args->symbols.guest_btf, &btf, err));
	KS_TRY(args->image ? ks_guest_open_image(args->image, &guest, err)
			   : ks_guest_open_chosen(&args->filter, &cli->notes, &guest, err));
	ks_guest_offer_btf(guest, btf);
	ks_guest_note_refused_btf(guest, btf, "this guest", &cli->notes);
	ks_guest_print_kallsyms(stdout, guest, &cli->notes);
	ks_cli_show_notes(cli);
	return KS_EXIT_OK;
}

const struct ks_command ks_cmd_kallsyms = {
	.name = "kallsyms",
	.summary = "print a running guest's kernel symbols, read from its memory",
	.topic = KS_TOPIC_OTHER,
	.examples = {
		{ "save a guest's symbols, for perf or for a debugger",
		  "kvmscope kallsyms --vm db > db.kallsyms" },
	},
	.options = options,
	.args_size = sizeof(struct kallsyms_args),
	.run = run,
};
