#include "capture/kernels.h"

#include "base/file.h"
#include "base/parallel.h"
#include "machine/names.h"

#define TRAMPOLINE_BYTES 4096

/* One machine's files, and what was in them. */
struct kernel_files {
	int32_t pid;
	char *kallsyms_path, *modules_path;
	char *root; /* of its /sys; NULL if there is none */
	bool named_by_user;

	struct ks_kallsyms *symbols;
	char *modules;
	struct ks_error err;
};

struct file_list {
	struct kernel_files *items;
	size_t len, cap;
};

static void put_map(struct ks_buf *out, int32_t machine_pid, struct ks_mmap mmap,
		    const struct ks_stamp *stamp)
{
	mmap.pid = machine_pid;
	/* Plain MMAP: from an MMAP2, perf 7 gives a guest's kernel no symbols. */
	ks_encode_mmap(out, PERF_RECORD_MMAP,
		       machine_pid == KS_HOST_PID ? PERF_RECORD_MISC_KERNEL
						  : PERF_RECORD_MISC_GUEST_KERNEL,
		       &mmap, stamp);
}

void ks_describe_module(struct ks_buf *out, int32_t machine_pid, const struct ks_module *module,
			const struct ks_stamp *stamp)
{
	KS_AUTO_FREE char *name = ks_format("[%s]", module->name);

	put_map(out, machine_pid,
		(struct ks_mmap){ .start = module->start, .len = module->size, .path = name },
		stamp);
}

void ks_describe_kernel(struct ks_buf *out, struct ks_machines *machines, int32_t machine_pid,
			const struct ks_kallsyms *symbols, const struct ks_stamp *stamp)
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
	KS_VEC_FOR_EACH(symbol, &symbols->table.symbols)
		if (!strcmp(symbol->name, "entry_SYSCALL_64_trampoline") ||
		    !strcmp(symbol->name, "_entry_trampoline"))
			return symbol->start;
	return 0;
}

/* Under page-table isolation, Linux 4.15 to 4.19 map the system call entry once for each CPU. */
static void describe_trampolines(struct ks_buf *out, int32_t machine_pid,
				 const struct ks_kallsyms *symbols, const struct ks_stamp *stamp)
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

static struct kernel_files *add_root(struct file_list *list, int32_t pid, char *root)
{
	struct kernel_files *files = KS_VEC_ADD(list);

	files->pid = pid;
	files->root = root;
	files->kallsyms_path = ks_format("%s/proc/kallsyms", root);
	files->modules_path = ks_format("%s/proc/modules", root);
	return files;
}

static void list_files(struct file_list *list, const struct ks_symbol_options *options)
{
	struct kernel_files *files = add_root(list, KS_HOST_PID, ks_strdup(""));
	KS_SCOPED(ks_ints) pids = { 0 };

	if (options->kallsyms) {
		free(files->kallsyms_path);
		files->kallsyms_path = ks_strdup(options->kallsyms);
		files->named_by_user = true;
	}
	if (options->guestmount)
		ks_list_numbered(&pids, "%s", options->guestmount);
	KS_VEC_FOR_EACH(pid, &pids)
		if (*pid > 0)
			add_root(list, *pid, ks_format("%s/%d", options->guestmount, *pid));
	if (options->guestkallsyms) {
		files = KS_VEC_ADD(list);
		files->pid = KS_DEFAULT_GUEST_PID;
		files->kallsyms_path = ks_strdup(options->guestkallsyms);
		files->modules_path =
			options->guestmodules ? ks_strdup(options->guestmodules) : NULL;
		files->named_by_user = true;
	}
}

static void load(void *context, size_t index)
{
	struct kernel_files *files = &((struct file_list *)context)->items[index];

	if (ks_kallsyms_load(files->kallsyms_path, &files->symbols, &files->err))
		return;
	if (files->modules_path)
		files->modules = ks_read_text("%s", files->modules_path);
	if (files->root)
		files->symbols->build_id = ks_kernel_build_id(files->root);
}

static void describe(struct ks_buf *out, struct ks_machines *machines, struct kernel_files *files,
		     const struct ks_stamp *stamp)
{
	struct ks_module module;

	if (!files->symbols) {
		ks_warn(machines->notes, "a kernel's functions get no names: %s", files->err.msg);
		return;
	}
	/* perf wants a guest's modules before its kernel. */
	for (char *rest = files->modules; ks_modules_next(&rest, &module);)
		ks_describe_module(out, files->pid, &module, stamp);
	ks_describe_kernel(out, machines, files->pid, files->symbols, stamp);
	describe_trampolines(out, files->pid, files->symbols, stamp);

	if (files->pid == KS_DEFAULT_GUEST_PID)
		machines->default_guest_symbols = KS_TAKE(files->symbols);
	else
		ks_machine_adopt_symbols(ks_machines_get(machines, files->pid),
					 KS_TAKE(files->symbols), files->kallsyms_path);
}

int ks_describe_kernels(struct ks_buf *out, struct ks_machines *machines,
			const struct ks_attr *layout, struct ks_error *err)
{
	struct ks_stamp stamp = { .attr = layout };
	struct file_list list = { 0 };
	int ret = 0;

	list_files(&list, &machines->options);
	ks_parallel_for(list.len, load, &list);
	KS_VEC_FOR_EACH(files, &list) {
		if (!files->symbols && files->named_by_user)
			ret = ks_fail(err, files->err.code, "%s", files->err.msg);
		else
			describe(out, machines, files, &stamp);
		free(files->kallsyms_path);
		free(files->modules_path);
		free(files->root);
		free(files->modules);
	}
	free(list.items);
	return ret;
}
