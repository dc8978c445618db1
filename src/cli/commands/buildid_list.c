#include "analysis/records/build_ids.h"
#include "base/file.h"
#include "cli/common.h"
#include "symbols/elf.h"

#define KERNEL_NOTES "/sys/kernel/notes"
#define MAX_NOTES_BYTES (1 << 20)

struct buildid_list_args {
	struct ks_input_args input;
	struct ks_guest_args guest;
	struct ks_output_args output;
	bool with_hits, kernel;
};

static const struct ks_option options[] = {
	KS_INPUT_OPTIONS(struct buildid_list_args, input),
	KS_OPT(struct buildid_list_args, with_hits, .name = "with-hits", .letter = 'H',
	       .help = "only the files that samples fell in"),
	KS_OPT(struct buildid_list_args, kernel, .name = "kernel", .letter = 'k',
	       .help = "show the running kernel's build-id instead"),
	KS_OUTPUT_OPTIONS(struct buildid_list_args, output),
	KS_GUEST_OPTIONS(struct buildid_list_args, guest),
	KS_OPT_REFUSED("kernel-maps", 'm', "-k shows the kernel's, and -i a module file's"),
	{ 0 },
};

static int read_kernel_id(struct ks_build_id *id, struct ks_error *err)
{
	KS_SCOPED(ks_buf) notes = { 0 };

	KS_TRY(ks_read_file(KERNEL_NOTES, MAX_NOTES_BYTES, &notes, err));
	*id = ks_build_id_from_notes((struct ks_span){ notes.items, notes.len });
	return id->len ? 0
		       : ks_fail(err, -ENOENT,
				 KERNEL_NOTES " holds no build-id; this kernel has none");
}

/* Unknown if it is anything else, such as a recording. */
static struct ks_build_id id_of_elf_file(const char *path)
{
	KS_AUTO(ks_elf) elf = NULL;
	struct ks_error ignored;

	return ks_elf_open(path, &elf, &ignored) ? (struct ks_build_id){ 0 } : ks_elf_build_id(elf);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct buildid_list_args *args = parsed;
	const char *path = args->input.path ?: ks_default_file(&args->guest);
	KS_AUTO(ks_session) session = NULL;
	struct ks_build_id id;

	if (args->kernel)
		KS_TRY(read_kernel_id(&id, err));
	else
		id = id_of_elf_file(path);
	if (!id.len)
		KS_TRY(ks_cli_open(cli, path, &args->guest.symbols, &session, err));

	KS_AUTO(ks_result)
	result = session ? ks_build_ids_result(session, args->with_hits) : ks_build_id_result(&id);

	return ks_cli_finish(cli, &args->output, session, result, err);
}

static const char *const examples[] = {
	"which debug files a recording needs",
	"kvmscope buildid-list --with-hits",
	"the build-id of a program or kernel image",
	"kvmscope buildid-list -i vmlinux",
	NULL,
};

const struct ks_command ks_cmd_buildid_list = {
	.name = "buildid-list",
	.summary = "list the build-ids of a recording's code",
	.topic = KS_TOPIC_PROFILE,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct buildid_list_args),
	.run = run,
};
