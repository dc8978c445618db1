#include "cli/common.h"

#include <sys/stat.h>

#include "base/file.h"
#include "cli/progress.h"
#include "kvm/exits/salvage.h"
#include "output/csv.h"
#include "output/json.h"
#include "output/text.h"

const struct ks_option ks_guest_options[] = {
	KS_OPT(struct ks_guest_args, guest, .name = "guest",
	       .help = "take in the guests (default); --no-guest counts only with --host"),
	KS_OPT(struct ks_guest_args, host, .name = "host",
	       .help = "take in the host too; with --no-guest, only the host"),
	KS_OPT(struct ks_guest_args, symbols.guestmount, .name = "guestmount", .value = "DIR",
	       .is_input = true,
	       .help = "holds each guest's /proc/kallsyms as DIR/PID/proc/kallsyms"),
	KS_OPT(struct ks_guest_args, symbols.guestkallsyms, .name = "guestkallsyms",
	       .value = "FILE", .is_input = true, .help = "a copy of one guest's /proc/kallsyms"),
	KS_OPT(struct ks_guest_args, symbols.guestmodules, .name = "guestmodules", .value = "FILE",
	       .is_input = true, .help = "a copy of that guest's /proc/modules"),
	KS_OPT(struct ks_guest_args, symbols.guestvmlinux, .name = "guestvmlinux", .value = "FILE",
	       .is_input = true, .help = "a guest's kernel image"),
	KS_OPT(struct ks_guest_args, symbols.guest_symfs, .name = "guest-symfs", .value = "DIR",
	       .is_input = true, .help = "holds the guests' programs, libraries and modules"),
	KS_OPT(struct ks_guest_args, symbols.guest_code, .name = "guest-code",
	       .help = "guests run code of their VMM, as in KVM's self-tests"),
	KS_OPT(struct ks_guest_args, symbols.no_guest_memory, .name = "no-guest-memory",
	       .help = "never read a running guest's memory"),
	KS_OPT(struct ks_guest_args, symbols.kallsyms, .name = "kallsyms", .value = "FILE",
	       .is_input = true, .help = "a copy of the host's /proc/kallsyms"),
	KS_OPT(struct ks_guest_args, symbols.vmlinux, .name = "vmlinux", .value = "FILE",
	       .is_input = true, .help = "the host's kernel image"),
	KS_OPT(struct ks_guest_args, symbols.ignore_vmlinux, .name = "ignore-vmlinux",
	       .help = "look for no kernel image that was not named"),
	KS_OPT(struct ks_guest_args, symbols.symfs, .name = "symfs", .value = "DIR",
	       .is_input = true, .help = "holds the host's programs, libraries and modules"),
	KS_OPT(struct ks_guest_args, symbols.buildid_dir, .name = "buildid-dir", .value = "DIR",
	       .is_input = true, .help = "perf's cache of files by build-id (default ~/.debug)"),
	KS_OPT(struct ks_guest_args, symbols.no_demangle, .name = "no-demangle",
	       .help = "show C++ and Rust names as the linker has them"),
	{ 0 },
};

const struct ks_option ks_recorded_guest_options[] = {
	KS_OPT_NO_OP("no-guest-memory", 0, NULL, "a recording is read without any guest's memory"),
	{ .kind = KS_OPTION_GROUP, .group = ks_guest_options },
	{ 0 },
};

const struct ks_option ks_default_file_options[] = {
	KS_OPT(struct ks_guest_args, guest, .name = "guest",
	       .help = "without -i, read perf.data.guest (default)"),
	KS_OPT(struct ks_guest_args, host, .name = "host",
	       .help = "without -i, read perf.data.kvm; with --no-guest, perf.data.host"),
	{ 0 },
};

#define NO_NAMES "this command names no code"

const struct ks_option ks_unused_perf_options[] = {
	KS_OPT_NO_OP("guest", 0, NULL, "exits are always the guests'"),
	KS_OPT_NO_OP("host", 0, NULL, "exits are always the guests'"),
	KS_OPT_NO_OP("guestmount", 0, "DIR", NO_NAMES),
	KS_OPT_NO_OP("guestkallsyms", 0, "FILE", NO_NAMES),
	KS_OPT_NO_OP("guestmodules", 0, "FILE", NO_NAMES),
	KS_OPT_NO_OP("guestvmlinux", 0, "FILE", NO_NAMES),
	KS_OPT_NO_OP("guest-code", 0, NULL, NO_NAMES),
	KS_OPT_NO_OP("buildid-dir", 0, "DIR", NO_NAMES),
	{ 0 },
};

const struct ks_option ks_unused_guest_options[] = {
	{ .kind = KS_OPTION_GROUP, .group = ks_unused_perf_options },
	KS_OPT_NO_OP("guest-symfs", 0, "DIR", NO_NAMES),
	KS_OPT_NO_OP("no-guest-memory", 0, NULL, NO_NAMES),
	KS_OPT_NO_OP("kallsyms", 0, "FILE", NO_NAMES),
	KS_OPT_NO_OP("vmlinux", 0, "FILE", NO_NAMES),
	KS_OPT_NO_OP("ignore-vmlinux", 0, NULL, NO_NAMES),
	KS_OPT_NO_OP("symfs", 0, "DIR", NO_NAMES),
	KS_OPT_NO_OP("no-demangle", 0, NULL, NO_NAMES),
	{ 0 },
};

const struct ks_option ks_input_options[] = {
	KS_OPT(struct ks_input_args, path, .name = "input", .letter = 'i', .value = "FILE",
	       .help = "the recording; - is standard input"),
	/* Before its subcommand, perf kvm has one file name under both letters. */
	KS_OPT(struct ks_input_args, path, .name = "output", .letter = 'o', .value = "FILE",
	       .only_before = true),
	KS_FORCE_OPTION,
	{ 0 },
};

const struct ks_option ks_output_options[] = {
	KS_OPT(struct ks_output_args, stdio, .name = "stdio",
	       .help = "print the result, also on a terminal"),
	KS_OPT(struct ks_output_args, json, .name = "json", .help = "print JSON"),
	KS_OPT(struct ks_output_args, csv, .name = "csv", .help = "print the table as CSV"),
	{ 0 },
};

const struct ks_option ks_printing_options[] = {
	KS_STDIO_NO_OP,
	{ .kind = KS_OPTION_GROUP, .group = ks_output_options },
	{ 0 },
};

const struct ks_option ks_filter_options[] = {
	KS_OPT(struct ks_filter, vms, .name = "vm", .value = "NAME,...", .help = "only these VMs"),
	KS_OPT(struct ks_filter, vcpus, .name = "vcpu", .value = "N,...",
	       .help = "only these vCPUs"),
	KS_OPT(struct ks_filter, time, .name = "time", .value = "FROM,TO",
	       .help = "only this span: seconds of the recording's clock, 0%-10% or 10%/1"),
	{ 0 },
};

const char *ks_default_file(const struct ks_guest_args *args)
{
	if (!ks_wants_host(args))
		return "perf.data.guest";
	return ks_wants_guest(args) ? "perf.data.kvm" : "perf.data.host";
}

int ks_check_symbol_options(const struct ks_symbol_options *options, struct ks_error *err)
{
	const struct {
		const char *option, *path;
		bool is_folder;
	} named[] = {
		{ "kallsyms", options->kallsyms, false },
		{ "vmlinux", options->vmlinux, false },
		{ "symfs", options->symfs, true },
		{ "guestmount", options->guestmount, true },
		{ "guestkallsyms", options->guestkallsyms, false },
		{ "guestvmlinux", options->guestvmlinux, false },
		{ "guestmodules", options->guestmodules, false },
		{ "guest-symfs", options->guest_symfs, true },
	};

	for (__auto_type item = named; item < named + KS_ARRAY_LEN(named); item++) {
		struct stat st;

		if (!item->path)
			continue;
		if (ks_access(item->path, R_OK) || stat(item->path, &st))
			return ks_fail(err, ks_errno(),
				       "cannot read %s: %m; check the path after --%s", item->path,
				       item->option);
		if (S_ISDIR(st.st_mode) != item->is_folder)
			return ks_fail(err, item->is_folder ? -ENOTDIR : -EISDIR,
				       "%s is %s folder; --%s takes a %s", item->path,
				       item->is_folder ? "no" : "a", item->option,
				       item->is_folder ? "folder" : "file");
	}
	return 0;
}

static bool lacks_formats(const struct ks_header *header)
{
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		if (ks_attr_lacks_format(*attr))
			return true;
	return false;
}

static void make_up_for_formats(struct ks_cli *cli, struct ks_recording *recording)
{
	const char *name = ks_recording_name(recording);
	bool salvaged = ks_kvm_salvage_formats(recording);
	const struct ks_error *damage = ks_recording_damage(recording);

	if (salvaged)
		ks_warn(&cli->notes,
			"%s lacks its tracepoint formats; kvm_entry and kvm_exit were recognised "
			"by their content, and other tracepoints cannot be read",
			name);
	if (damage)
		ks_error_set(
			&cli->input_fault, -ENODATA, damage->offset,
			"%s is damaged (%s), and the formats of the tracepoints that this needs "
			"are lost; copy it again, or record with kvmscope, whose files stay "
			"readable when cut",
			name, damage->msg);
}

static int fit_time(struct ks_cli *cli, const struct ks_recording *recording, struct ks_error *err)
{
	const struct ks_header *header = ks_recording_header(recording);
	struct ks_time_range *time = &cli->filter->time;

	if (ks_time_range_resolve(time, header, err))
		return ks_error_prefix(err, "%s", ks_recording_name(recording));
	/* It is easily taken to count from the start of the recording. */
	if (header->last_sample_ns && (time->from_ns > header->last_sample_ns ||
				       (time->to_ns && time->to_ns < header->first_sample_ns)))
		ks_warn(&cli->notes, "--time lies outside %s, whose samples run from %.6f to %.6f",
			ks_recording_name(recording), (double)header->first_sample_ns / KS_NS_PER_S,
			(double)header->last_sample_ns / KS_NS_PER_S);
	return 0;
}

int ks_cli_open(struct ks_cli *cli, const char *path, const struct ks_symbol_options *symbols,
		struct ks_session **out, struct ks_error *err)
{
	KS_AUTO(ks_recording) recording = NULL;

	KS_TRY(ks_check_symbol_options(symbols, err));
	KS_TRY(ks_recording_open(path, KS_TIME_ORDER, &recording, err));
	ks_inputs_add(cli->inputs, path);
	cli->input_fault.code = 0;
	if (cli->filter)
		KS_TRY(fit_time(cli, recording, err));
	if (lacks_formats(ks_recording_header(recording)))
		make_up_for_formats(cli, recording);
	ks_progress_show(cli, recording);
	*out = ks_session_new(KS_TAKE(recording), symbols, &cli->notes);
	return 0;
}

static bool wants_colour(void)
{
	const char *no_color = getenv("NO_COLOR"), *term = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(no_color && *no_color) && term &&
	       strcmp(term, "dumb") != 0;
}

int ks_cli_finish(struct ks_cli *cli, const struct ks_output_args *output,
		  const struct ks_session *session, struct ks_result *result)
{
	if (!cli->is_live)
		ks_cli_note_unmatched(cli);
	if (session)
		ks_session_note_faults(session);
	ks_result_add_warnings(result, &cli->notes);
	ks_cli_show_notes(cli);

	if (output->json)
		ks_render_json(stdout, result, false);
	else if (output->csv)
		ks_render_csv(stdout, result);
	else
		ks_render_text(stdout, result, &(struct ks_text_style){ .colour = wants_colour() });
	return session && ks_recording_damage(session->recording) ? KS_EXIT_DAMAGED : KS_EXIT_OK;
}
