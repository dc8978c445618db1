#include "capture/synthesize/kernels.h"

#include "base/file.h"
#include "base/parallel.h"
#include "machine/names/names.h"

#define TRAMPOLINE_BYTES 4096

/* A machine whose /proc can be read. */
struct source {
	int32_t pid;
	char *root;
	struct ks_kernel_file file;
};

static void put_map(struct ks_buf *out, int32_t machine_pid, struct ks_mmap mmap,
		    const struct ks_sample_id *stamp)
{
	mmap.pid = machine_pid;
	/* This is a plain MMAP, because perf 7 gives a guest's kernel no symbols from an MMAP2. */
	ks_encode_mmap(out, PERF_RECORD_MMAP,
		       machine_pid == KS_HOST_PID ? PERF_RECORD_MISC_KERNEL
						  : PERF_RECORD_MISC_GUEST_KERNEL,
		       &mmap, stamp);
}

void ks_describe_module(struct ks_buf *out, int32_t machine_pid, const struct ks_module *module,
			const struct ks_sample_id *stamp)
{
	KS_AUTO_FREE char *name = ks_format("[%s]", module->name);

	put_map(out, machine_pid,
		(struct ks_mmap){ .start = module->start, .len = module->size, .path = name },
		stamp);
}

void ks_describe_kernel(struct ks_buf *out, struct ks_machines *machines, int32_t machine_pid,
			const struct ks_kallsyms *symbols, const struct ks_sample_id *stamp)
{
	uint64_t start = symbols->text ?: symbols->stext;
	KS_AUTO_FREE char *name = ks_format("%s%s", ks_kernel_dso_name(machines, machine_pid),
					    symbols->text ? "_text" : "_stext");

	if (start)
		put_map(out, machine_pid,
			(struct ks_mmap){ .start = start,
					  .len = (symbols->etext ?: UINT64_MAX) - start,
					  .pgoff = start,
					  .path = name },
			stamp);
}

static uint64_t trampoline_original(const struct ks_kallsyms *symbols)
{
	KS_VEC_FOR_EACH(symbol, &ks_kallsyms_own_table(symbols)->symbols)
		if (!strcmp(symbol->name, "entry_SYSCALL_64_trampoline") ||
		    !strcmp(symbol->name, "_entry_trampoline"))
			return symbol->start + symbols->shared_shift;
	return 0;
}

/* Under page-table isolation, Linux 4.15 to 4.19 map the system call entry once for each CPU. */
static void describe_trampolines(struct ks_buf *out, int32_t machine_pid,
				 const struct ks_kallsyms *symbols,
				 const struct ks_sample_id *stamp)
{
	static const char copy_name[] = "__entry_SYSCALL_64_trampoline";
	struct ks_mmap mmap = { .len = TRAMPOLINE_BYTES, .path = copy_name };

	/* The copies lie below the kernel, and so come first. */
	KS_VEC_FOR_EACH(symbol, &symbols->table.symbols) {
		if (symbol->start >= (symbols->text ?: symbols->stext))
			break;
		if (strcmp(symbol->name, copy_name) != 0)
			continue;
		mmap.start = symbol->start;
		mmap.pgoff = mmap.pgoff ?: trampoline_original(symbols);
		put_map(out, machine_pid, mmap, stamp);
	}
}

static void describe_modules(struct ks_buf *out, int32_t pid, const char *list,
			     const struct ks_sample_id *stamp)
{
	KS_AUTO_FREE char *copy = ks_strdup(list ?: "");
	struct ks_module module;

	for (char *rest = copy; ks_modules_next(&rest, &module);)
		ks_describe_module(out, pid, &module, stamp);
}

/* Fails on a file that the user named and that holds neither symbols nor modules. */
static int check_given(const struct ks_given_files *given, struct ks_error *err)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(given->files); i++) {
		const struct ks_kernel_file *file = &given->files[i];

		/* The list of modules, which comes last, is empty for a kernel that has none. */
		if (file->path && !file->symbols && !file->modules &&
		    i + 1 < KS_ARRAY_LEN(given->files))
			return ks_fail(err, file->err.code, "%s", file->err.msg);
	}
	return 0;
}

/* Returns whether a file gives the kernel's run-time address, which a vmlinux does not. */
static bool describe_given(struct ks_buf *out, struct ks_machines *machines, int32_t pid,
			   const struct ks_given_files *given, const struct ks_sample_id *stamp)
{
	const struct ks_kallsyms *symbols = NULL;

	for (size_t i = 0; i < KS_ARRAY_LEN(given->files); i++) {
		const struct ks_kernel_file *file = &given->files[i];

		/* perf wants a guest's modules before its kernel. */
		describe_modules(out, pid, file->modules, stamp);
		if (!symbols && file->symbols && !file->symbols->as_linked)
			symbols = file->symbols;
	}
	if (!symbols)
		return false;
	ks_describe_kernel(out, machines, pid, symbols, stamp);
	describe_trampolines(out, pid, symbols, stamp);
	return true;
}

static void load(void *context, size_t index)
{
	struct source *source = (struct source *)context + index;

	ks_kernel_file_read_root(&source->file,
				 (struct ks_root){ source->root, source->pid != KS_HOST_PID });
}

static void describe(struct ks_buf *out, struct ks_machines *machines, struct source *source,
		     const struct ks_sample_id *stamp)
{
	struct ks_kernel_file *file = &source->file;

	if (!file->symbols) {
		ks_warn(machines->notes, "a kernel's functions get no names: %s", file->err.msg);
		return;
	}
	describe_modules(out, source->pid, file->modules, stamp);
	ks_describe_kernel(out, machines, source->pid, file->symbols, stamp);
	describe_trampolines(out, source->pid, file->symbols, stamp);

	struct ks_machine *machine = ks_machines_get(machines, source->pid);

	/* A file under --guestmount may be a stale copy, so it is checked later like any other. */
	if (machine == machines->host)
		ks_machine_adopt_symbols(machine, KS_TAKE(file->symbols), file->path);
	else
		machine->kernel.dso->build_id = file->symbols->build_id;
}

/* Where /proc/kallsyms is not read, the rest still comes from this machine. */
static void describe_host_extras(struct ks_buf *out, struct ks_machines *machines,
				 const struct ks_sample_id *stamp)
{
	KS_AUTO_FREE char *modules = ks_read_text("/proc/modules");

	describe_modules(out, KS_HOST_PID, modules, stamp);
	machines->host->kernel.dso->build_id = ks_kernel_build_id((struct ks_root){ .folder = "" });
}

/* The kernel takes half a billion instructions to print its symbols, and it never moves. */
static void describe_host_again(struct ks_buf *out, struct ks_machines *machines,
				const struct ks_sample_id *stamp)
{
	const struct ks_kallsyms *symbols = machines->host->kernel.symbols;

	if (!symbols || symbols->as_linked)
		return;
	describe_host_extras(out, machines, stamp);
	ks_describe_kernel(out, machines, KS_HOST_PID, symbols, stamp);
	describe_trampolines(out, KS_HOST_PID, symbols, stamp);
}

int ks_describe_kernels(struct ks_buf *out, struct ks_machines *machines,
			const struct ks_ints *guests, const struct ks_attr *layout, bool is_repeat,
			struct ks_error *err)
{
	const struct ks_given_files *for_host = ks_machines_given_files(machines, true);
	const struct ks_given_files *for_guest = ks_machines_given_files(machines, false);
	struct ks_sample_id stamp = { .attr = layout };
	KS_VEC(struct source) sources = { 0 };

	KS_TRY(check_given(for_host, err));
	KS_TRY(check_given(for_guest, err));
	if (describe_given(out, machines, KS_HOST_PID, for_host, &stamp))
		describe_host_extras(out, machines, &stamp);
	else if (is_repeat)
		describe_host_again(out, machines, &stamp);
	else
		KS_VEC_PUSH(&sources, (struct source){ KS_HOST_PID, .root = ks_strdup("") });
	KS_VEC_FOR_EACH(pid, guests)
		KS_VEC_PUSH(&sources,
			    (struct source){ *pid, .root = ks_format("%s/%d",
								     machines->options.guestmount,
								     *pid) });
	ks_parallel_for(sources.len, load, sources.items);
	KS_VEC_FOR_EACH(source, &sources) {
		describe(out, machines, source, &stamp);
		ks_kernel_file_fini(&source->file);
		free(source->root);
	}
	free(sources.items);
	describe_given(out, machines, KS_DEFAULT_GUEST_PID, for_guest, &stamp);
	return 0;
}
