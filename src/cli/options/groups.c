#include "cli/options/groups.h"

#include <sys/stat.h>

#include "base/file.h"
#include "perfdata/read/magic.h"
#include "symbols/search.h"

const struct ks_option ks_guest_symbol_options[] = {
	KS_OPT(struct ks_symbol_options, guestmount, .name = "guestmount", .value = "DIR",
	       .is_input = true,
	       .help = "read each guest's symbols from DIR/PID/proc/kallsyms, where PID is its "
		       "VMM's"),
	KS_OPT(struct ks_symbol_options, guestkallsyms, .name = "guestkallsyms", .value = "FILE",
	       .is_input = true, .help = "a copy of one guest's /proc/kallsyms"),
	KS_OPT(struct ks_symbol_options, guestmodules, .name = "guestmodules", .value = "FILE",
	       .is_input = true, .help = "a copy of that guest's /proc/modules"),
	KS_OPT(struct ks_symbol_options, guestvmlinux, .name = "guestvmlinux", .value = "FILE",
	       .is_input = true, .help = "a guest's kernel image"),
	KS_OPT(struct ks_symbol_options, guest_symfs, .name = "guest-symfs", .value = "DIR",
	       .is_input = true,
	       .help = "look in DIR for the guests' programs, libraries and modules"),
	KS_OPT(struct ks_symbol_options, guest_btf, .name = "guest-btf", .value = "FILE",
	       .is_input = true,
	       .help = "a BTF file or vmlinux, for guests whose kernel has no BTF of its own"),
	KS_OPT(struct ks_symbol_options, guest_code, .name = "guest-code",
	       .help = "look for guests' code in their VMM, as for KVM's self-tests"),
	KS_OPT(struct ks_symbol_options, no_guest_memory, .name = "no-guest-memory",
	       .help = "never read a running guest's memory"),
	{ 0 },
};

const struct ks_option ks_host_symbol_options[] = {
	KS_OPT(struct ks_symbol_options, kallsyms, .name = "kallsyms", .value = "FILE",
	       .is_input = true, .help = "a copy of the host's /proc/kallsyms"),
	KS_OPT(struct ks_symbol_options, vmlinux, .name = "vmlinux", .value = "FILE",
	       .is_input = true, .help = "the host's kernel image"),
	KS_OPT(struct ks_symbol_options, ignore_vmlinux, .name = "ignore-vmlinux",
	       .help = "do not search for a kernel image"),
	KS_OPT(struct ks_symbol_options, symfs, .name = "symfs", .value = "DIR", .is_input = true,
	       .help = "look in DIR for the host's programs, libraries and modules"),
	KS_OPT(struct ks_symbol_options, buildid_dir, .name = "buildid-dir", .value = "DIR",
	       .is_input = true, .help = "perf's cache of files by build-id (default ~/.debug)"),
	KS_OPT(struct ks_symbol_options, no_demangle, .name = "no-demangle",
	       .help = "show C++ and Rust names in their mangled form"),
	{ 0 },
};

const struct ks_option ks_side_options[] = {
	KS_OPT(struct ks_guest_args, guest, .name = "guest",
	       .help = "include the guests (default); --no-guest has an effect only with --host"),
	KS_OPT(struct ks_guest_args, host, .name = "host",
	       .help = "include the host too; with --no-guest, only the host"),
	{ 0 },
};

const struct ks_option ks_guest_options[] = {
	KS_OPT_HEADING("Host and guests, and where to find their symbols", .goes_with_all = true),
	KS_OPT_INCLUDE(ks_side_options),
	KS_OPT_USE(struct ks_guest_args, symbols, ks_guest_symbol_options),
	KS_OPT_USE(struct ks_guest_args, symbols, ks_host_symbol_options),
	{ 0 },
};

const struct ks_option ks_recorded_guest_options[] = {
	KS_OPT_NO_OPS(ks_guest_symbol_options, "--no-guest-memory --guest-btf",
		      .help = "reading a recording never touches a guest's memory"),
	KS_OPT_INCLUDE(ks_guest_options),
	{ 0 },
};

const struct ks_option ks_default_file_options[] = {
	KS_OPT_INCLUDE(ks_side_options, .pick = "--guest", .goes_with_all = true,
		       .help = "without -i, read perf.data.guest (default)"),
	KS_OPT_INCLUDE(ks_side_options, .pick = "--host", .goes_with_all = true,
		       .help = "without -i, read perf.data.kvm; with --no-guest, perf.data.host"),
	{ 0 },
};

const struct ks_option ks_unused_guest_options[] = {
	KS_OPT_NO_OPS(ks_side_options, NULL, .help = KS_ONLY_GUESTS_EXIT),
	KS_OPT_NO_OPS(ks_guest_symbol_options, NULL, .help = KS_NAMES_NO_CODE),
	KS_OPT_NO_OPS(ks_host_symbol_options, NULL, .help = KS_NAMES_NO_CODE),
	{ 0 },
};

const struct ks_option ks_file_options[] = {
	KS_OPT_SCALAR(const char *, .name = "input", .letter = 'i', .value = "FILE",
		      .help = "the recording; - is standard input"),
	KS_OPT_SCALAR(const char *, .name = "output", .letter = 'o', .value = "FILE",
		      .help = "where to write; - is standard output"),
	{ 0 },
};

const struct ks_option ks_input_options[] = {
	KS_OPT_USE(struct ks_input_args, path, ks_file_options, .pick = "--input",
		   .goes_with_all = true),
	/* Before its subcommand, `perf kvm` has one file name under both letters. */
	KS_OPT_USE(struct ks_input_args, path, ks_file_options, .pick = "--output",
		   .goes_with_all = true, .only_before = true, .is_hidden = true),
	KS_OPT_NO_OPS(ks_perf_options, "--force"),
	{ 0 },
};

const struct ks_option ks_output_options[] = {
	KS_OPT_HEADING("Output"),
	KS_OPT(struct ks_output_args, stdio, .name = "stdio",
	       .help = "print plain text instead of opening the terminal interface"),
	KS_OPT(struct ks_output_args, json, .name = "json", .help = "print JSON"),
	KS_OPT(struct ks_output_args, csv, .name = "csv", .help = "print the table as CSV"),
	{ 0 },
};

const struct ks_option ks_printing_options[] = {
	KS_OPT_NO_OPS(ks_output_options, "--stdio", .help = "the result is always printed"),
	KS_OPT_INCLUDE(ks_output_options),
	{ 0 },
};

const struct ks_option ks_vm_filter_options[] = {
	KS_OPT(struct ks_filter, pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "only the VMs whose VMM has one of these pids"),
	KS_OPT(struct ks_filter, vms, .name = "vm", .value = "NAME,...",
	       .help = "only these VMs, by name, UUID, id or a pattern such as web-*"),
	KS_OPT(struct ks_filter, vcpus, .name = "vcpu", .value = "N,...",
	       .help = "only these vCPUs"),
	KS_OPT(struct ks_filter, time, .name = "time", .value = "FROM,TO",
	       .help = "only this span: times of day (13:25,13:26), seconds from the start "
		       "(+2,+5), timestamps, or 0%-10%"),
	{ 0 },
};

const struct ks_option ks_sample_filter_options[] = {
	KS_OPT(struct ks_filter, comms, .name = "comms", .letter = 'c', .value = "NAME,...",
	       .help = "only these commands, of the host or in a guest"),
	KS_OPT(struct ks_filter, cpus, .name = "cpu", .letter = 'C', .value = "N,...",
	       .help = "only these CPUs of the host"),
	KS_OPT(struct ks_filter, dsos, .name = "dsos", .letter = 'd', .value = "NAME,...",
	       .help = "only these programs, libraries, kernels or modules"),
	KS_OPT(struct ks_filter, symbols, .name = "symbols", .letter = 'S', .value = "NAME,...",
	       .help = "only these functions"),
	KS_OPT(struct ks_filter, tids, .name = "tid", .value = "TID,...",
	       .help = "only these threads of the host"),
	KS_OPT(struct ks_filter, guest_pids, .name = "guest-pid", .value = "PID,...",
	       .help = "only these processes inside a guest"),
	KS_OPT(struct ks_filter, guest_comms, .name = "guest-comm", .value = "NAME,...",
	       .help = "only the tasks of these names inside a guest"),
	KS_OPT(struct ks_filter, named_only, .name = "hide-unresolved", .letter = 'U',
	       .help = "leave out code that has no name"),
	{ 0 },
};

const struct ks_option ks_selection_options[] = {
	KS_OPT_HEADING("Which samples"),
	KS_OPT_INCLUDE(ks_sample_filter_options, .pick = "--comms --cpu --dsos --symbols"),
	KS_OPT_INCLUDE(ks_vm_filter_options, .pick = "--pid", .letter = KS_NO_LETTER,
		       .help = "only these processes or VMs"),
	KS_OPT_INCLUDE(ks_sample_filter_options, .pick = "--tid"),
	KS_OPT_INCLUDE(ks_vm_filter_options, .pick = "--vm --vcpu --time"),
	KS_OPT_INCLUDE(ks_sample_filter_options, .pick = "--guest-pid --guest-comm"),
	{ 0 },
};

#define PERF_OPTION(long_name, short_name, value_name, reason)                                     \
	{                                                                                          \
		long_name, short_name, value_name, reason, .kind = KS_OPTION_NO_OP                 \
	}

const struct ks_option ks_perf_options[] = {
	PERF_OPTION("force", 'f', NULL, "the owner of a file is never checked"),
	PERF_OPTION("tui", 0, NULL, "the terminal interface is the default on a terminal"),
	PERF_OPTION("zero", 'z', NULL, "each refresh always shows its own interval"),
	PERF_OPTION("modules", 'm', NULL, "modules are always named"),
	PERF_OPTION("no-inline", 0, NULL, "inlined frames are never shown"),
	PERF_OPTION("no-group", 0, NULL, "each event always has a table of its own"),
	PERF_OPTION("proc-map-timeout", 0, "MS", "every process's maps are read to their end"),
	PERF_OPTION("raw-samples", 'R', NULL, "a tracepoint's fields are always recorded"),
	PERF_OPTION("timestamp", 'T', NULL, "every sample has its time"),
	PERF_OPTION("period", 'P', NULL, "every sample's period is known"),
	PERF_OPTION("sample-cpu", 0, NULL, "every sample has its CPU"),
	PERF_OPTION("sample-identifier", 0, NULL, "every sample has its event's id"),
	PERF_OPTION("no-buildid-cache", 'N', NULL, "perf's cache is never written"),
	{ 0 },
};

const char *ks_default_file(const struct ks_guest_args *args)
{
	if (!ks_wants_host(args))
		return "perf.data.guest";
	return ks_wants_guest(args) ? "perf.data.kvm" : "perf.data.host";
}

/* Checks the paths that the options of @table have put into @symbols. */
static int check_paths(const struct ks_option *table, const struct ks_symbol_options *symbols,
		       struct ks_error *err)
{
	for (const struct ks_option *option = table; option->kind; option++) {
		if (!option->is_input)
			continue;

		const char *path = *(const char *const *)((const char *)symbols + option->offset);
		bool is_folder = !strcmp(option->value, "DIR");
		struct stat st;

		if (path && is_folder &&
		    (ks_file_starts_as(path, ks_is_bzip2) || ks_file_starts_as(path, ks_is_tar)))
			return ks_fail(err, -ENOTDIR,
				       "--%s takes a folder, not an archive; if this is from `perf "
				       "archive`, " KS_ARCHIVE_ADVICE,
				       option->name, path);
		/* perf creates its cache on demand, so that folder need not exist. */
		if (!strcmp(option->name, "buildid-dir"))
			continue;
		if (path && (ks_access(path, R_OK) || stat(path, &st)))
			return ks_fail(err, ks_errno(),
				       "cannot read %s: %m; check the path after --%s", path,
				       option->name);
		if (path && S_ISDIR(st.st_mode) != is_folder)
			return ks_fail(err, is_folder ? -ENOTDIR : -EISDIR,
				       "%s is %s folder; --%s takes a %s", path,
				       is_folder ? "not a" : "a", option->name,
				       is_folder ? "folder" : "file");
	}
	return 0;
}

int ks_check_symbol_options(const struct ks_symbol_options *options, struct ks_error *err)
{
	KS_TRY(check_paths(ks_host_symbol_options, options, err));
	return check_paths(ks_guest_symbol_options, options, err);
}
