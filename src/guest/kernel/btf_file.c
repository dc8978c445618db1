#include "guest/kernel/btf_file.h"

#include "base/decompress.h"
#include "base/file.h"
#include "guest/kernel/symbols.h"
#include "symbols/elf.h"

#define MAX_BTF_BYTES ((size_t)256 << 20)
#define MAX_TASK_BYTES 65536
/* Without CONFIG_KALLSYMS_ALL, kallsyms lacks the functions that run when a module is removed. */
#define MAX_UNLISTED_PERCENT 5

void ks_btf_file_free(struct ks_btf_file *file)
{
	if (!file)
		return;
	ks_btf_fini(&file->btf);
	ks_buf_fini(&file->bytes);
	free(file->path);
	free(file);
}

static int take_section(struct ks_btf_file *file, const struct ks_elf *elf, struct ks_error *err)
{
	struct ks_span section = ks_elf_section_bytes(elf, ".BTF");

	if (!section.len)
		return ks_fail(
			err, -ENODATA,
			"it has no .BTF section; `pahole --btf_encode_detached=FILE vmlinux` "
			"makes BTF of a kernel's debug information");
	ks_buf_put(&file->bytes, section.data, section.len);
	file->build_id = ks_elf_build_id(elf);
	return 0;
}

/* A vmlinux is mostly debug information, so it is not read whole. */
static int read_bytes(struct ks_btf_file *file, struct ks_error *err)
{
	KS_AUTO_CLOSE int fd = ks_open_regular(file->path, err);
	KS_AUTO(ks_elf) elf = NULL;

	KS_TRY(fd);
	if (!ks_elf_open(file->path, &elf, NULL))
		return take_section(file, elf, err) ? ks_error_prefix(err, "%s", file->path) : 0;

	int ret = ks_read_fd(fd, MAX_BTF_BYTES, &file->bytes);

	if (ret)
		return ks_fail(err, ret, "cannot read %s: %s", file->path, strerror(-ret));
	if (ks_decompress_in_place(&file->bytes, MAX_BTF_BYTES, err))
		return ks_error_prefix(err, "%s", file->path);
	return 0;
}

int ks_btf_file_open(const char *path, struct ks_btf_file **out, struct ks_error *err)
{
	*out = NULL;
	if (!path)
		return 0;

	KS_AUTO(ks_btf_file) file = KS_NEW(struct ks_btf_file);
	const __auto_type task = &file->layout.task;

	file->path = ks_strdup(path);
	KS_TRY(read_bytes(file, err));
	if (ks_btf_init(&file->btf, (struct ks_span){ file->bytes.items, file->bytes.len }, NULL))
		return ks_fail(err, -EBADMSG,
			       "%s is neither a complete BTF file nor a vmlinux; give a copy of "
			       "/sys/kernel/btf/vmlinux, and unpack any tar archive first",
			       path);
	file->layout = ks_guest_layout_find(&file->btf);
	if (!KS_HAS_MEMBERS(task->tid, task->pid, task->comm))
		return ks_fail(
			err, -EBADMSG,
			"%s describes no task_struct; give the BTF of the kernel, not that of "
			"a module or a program",
			path);
	*out = KS_TAKE(file);
	return 0;
}

/* BTF has a function's name without the suffix that a compiler may have given it. */
static bool lists_its_functions(const struct ks_btf *btf, const struct ks_kallsyms_list *list)
{
	KS_SCOPED(ks_interner) listed = { 0 };
	size_t all = 0, unlisted = 0;

	KS_VEC_FOR_EACH(entry, &list->entries) {
		const char *name = ks_kallsyms_entry_name(list, entry);

		ks_intern(&listed, name, strcspn(name, "."));
	}
	for (uint32_t id = 1; id <= btf->offsets.len; id++) {
		const char *name = ks_btf_function_name(btf, id);

		all += !!name;
		unlisted += name &&
			    ks_interner_find(&listed, name, strcspn(name, ".")) == KS_NOT_INTERNED;
	}
	return 100 * unlisted <= MAX_UNLISTED_PERCENT * all;
}

static bool agrees_with_guest(const struct ks_guest_layout *given,
			      const struct ks_guest_layout *shown)
{
#define AT(member) offsetof(struct ks_guest_layout, member)
	static const size_t members[] = {
		AT(task.tid),	    AT(task.pid),	 AT(task.comm),	    AT(task.stack),
		AT(task.mm),	    AT(task.tasks),	 AT(task.saved_sp), AT(task.cgroups),
		AT(mm.root),	    AT(mm.maple_root),	 AT(mm.stack_top),  AT(vma.start),
		AT(vma.file),	    AT(vma.page_offset), AT(file.dentry),   AT(file.inode),
		AT(inode.size),	    AT(dentry.parent),	 AT(page.bytes),    AT(module.name),
		AT(module.symbols),
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(members); i++) {
		uint32_t a = *(const uint32_t *)((const char *)given + members[i]);
		uint32_t b = *(const uint32_t *)((const char *)shown + members[i]);

		if (KS_HAS_MEMBERS(a, b) && a != b)
			return false;
	}
	return true;
}

/* A member that the file lacks, or that lies beyond @task, refutes nothing. */
static bool may_hold(struct ks_span task, uint32_t offset, size_t size, uint64_t value)
{
	return offset > task.len - size || ks_guest_uint(task.data + offset, size) == value;
}

static bool describes_first_task(const struct ks_btf_file *file, struct ks_span task, uint64_t gva)
{
	const __auto_type at = &file->layout.task;
	uint32_t id = ks_btf_struct(&file->btf, "task_struct");

	return at->comm <= task.len - 8 && !memcmp(task.data + at->comm, "swapper", 7) &&
	       may_hold(task, at->tid, 4, 0) && may_hold(task, at->pid, 4, 0) &&
	       may_hold(task, at->mm, 8, 0) &&
	       may_hold(task, ks_btf_offset(&file->btf, id, "real_parent"), 8, gva) &&
	       may_hold(task, ks_btf_offset(&file->btf, id, "group_leader"), 8, gva);
}

const char *ks_btf_file_objection(const struct ks_btf_file *file, struct ks_guest_kernel *kernel,
				  bool *is_final)
{
	uint32_t size = ks_btf_size(&file->btf, ks_btf_struct(&file->btf, "task_struct"));
	/* The registers of the FPU come last, and most of that room is never touched. */
	size_t used =
		KS_MIN(KS_MIN((size_t)size, (size_t)file->layout.task.comm + 16), MAX_TASK_BYTES);
	KS_AUTO_FREE uint8_t *task = ks_calloc(KS_MAX(used, 8), 1);

	*is_final = true;
	if (file->build_id.len && kernel->build_id.len &&
	    !ks_build_id_equal(&file->build_id, &kernel->build_id))
		return "its build-id differs";
	if (!kernel->at.init_task ||
	    !ks_guest_image_read(kernel, kernel->at.init_task, task, KS_MAX(used, 8))) {
		*is_final = false;
		return "the guest's first task, which it is checked by, cannot be read";
	}
	if (!describes_first_task(file, (struct ks_span){ task, KS_MAX(used, 8) },
				  kernel->at.init_task))
		return "its task_struct does not fit the guest's first task";
	if (!agrees_with_guest(&file->layout, &kernel->layout))
		return "its structs differ from those in the guest's memory";
	if (kernel->symbols->is_complete &&
	    !lists_its_functions(&file->btf, &kernel->symbols->list))
		return "it has functions that the guest's kernel lacks";
	return NULL;
}
