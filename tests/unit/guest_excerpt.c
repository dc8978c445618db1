#include "guest_excerpt.h"

#include <err.h>
#include <stdio.h>

#include "base/decompress.h"
#include "base/file.h"

#define MAX_FILE_BYTES ((size_t)64 << 20)

#define NAME(member) [offsetof(struct ks_guest_layout, member) / sizeof(uint32_t)] = #member

static const char *const names[LAYOUT_MEMBERS] = {
	NAME(module.name),
	NAME(module.list),
	NAME(module.state),
	NAME(module.symbols),
	NAME(module.text),
	NAME(module.text_size),
	NAME(module.exports),
	NAME(module.export_count),
	NAME(module.orc_count),
	NAME(module.orc_ips),
	NAME(module.orc_entries),
	NAME(module.sysfs_node),
	NAME(symbols.table),
	NAME(symbols.count),
	NAME(symbols.strings),
	NAME(symbols.types),
	NAME(bpf.start),
	NAME(bpf.end),
	NAME(bpf.name),
	NAME(bpf.list),
	NAME(task.tid),
	NAME(task.pid),
	NAME(task.comm),
	NAME(task.stack),
	NAME(task.mm),
	NAME(task.exec_id),
	NAME(task.cgroups),
	NAME(task.tls),
	NAME(task.tasks),
	NAME(task.thread_node),
	NAME(task.state),
	NAME(task.exit_state),
	NAME(task.flags),
	NAME(task.on_cpu),
	NAME(task.switches),
	NAME(task.saved_sp),
	NAME(task.extension),
	NAME(task.extended_exec_id),
	NAME(task.kthread),
	NAME(kthread.name),
	NAME(kthread.data),
	NAME(worker.pool),
	NAME(worker.work),
	NAME(worker.description),
	NAME(mm.root),
	NAME(mm.rb_root),
	NAME(mm.maple_root),
	NAME(mm.vdso),
	NAME(mm.stack_top),
	NAME(vma.start),
	NAME(vma.end),
	NAME(vma.mm),
	NAME(vma.flags),
	NAME(vma.file),
	NAME(vma.page_offset),
	NAME(vma.rb_node),
	NAME(maple.pivots),
	NAME(maple.slots),
	NAME(maple_with_gaps.pivots),
	NAME(maple_with_gaps.slots),
	NAME(file.dentry),
	NAME(file.mount),
	NAME(file.cache),
	NAME(file.inode),
	NAME(inode.number),
	NAME(inode.generation),
	NAME(inode.size),
	NAME(inode.modified_s),
	NAME(inode.modified_ns),
	NAME(inode.cache),
	NAME(inode.aliases),
	NAME(inode.super),
	NAME(dentry.parent),
	NAME(dentry.name),
	NAME(dentry.alias),
	NAME(dentry.inode),
	NAME(mount.parent),
	NAME(mount.point),
	NAME(mount.inner),
	NAME(mount.root),
	NAME(mount.super),
	NAME(mount.instance),
	NAME(cache.root),
	NAME(cache.host),
	NAME(xa_node.shift),
	NAME(xa_node.slots),
	NAME(xa_node.tags),
	NAME(xa_node.mark),
	NAME(page.bytes),
	NAME(page.cache),
	NAME(page.index),
	NAME(page.head),
	NAME(page.uptodate),
	NAME(cgroup.of_set),
	NAME(cgroup.node),
	NAME(cgroup.node_parent),
	NAME(cgroup.node_name),
	NAME(rb_left),
	NAME(rb_right),
	NAME(super_mounts),
	NAME(run_queue_task),
	NAME(sysfs_id),
	NAME(export_bytes),
	NAME(regs_bytes),
	NAME(hot.task),
	NAME(hot.irq_stack),
	NAME(hot.irq_stack_flag),
	NAME(regs_frame),
	NAME(frame_type),
};

const char *layout_member_name(size_t member)
{
	return names[member];
}

#define WORD(member) offsetof(struct ks_guest_kernel, member)

static const size_t kernel_words[] = {
	WORD(space.root_gpa),	  WORD(image_offset),	   WORD(at.stext),
	WORD(at.init_task),	  WORD(at.modules),	   WORD(at.bpf_programs),
	WORD(at.per_cpu_offsets), WORD(at.current_task),   WORD(at.run_queues),
	WORD(at.init_stack),	  WORD(at.init_stack_end),
};

/* The pages follow it. */
struct header {
	uint64_t is_arm64, paging, end_gpa, vmemmap_gva;
	uint64_t kernel_words[KS_ARRAY_LEN(kernel_words)];
	char offsets[4096]; /* a line for each member, with its name and its offset */
};

/* ---- Reading ---- */

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	const struct guest_excerpt *excerpt = context;

	for (size_t i = 0; i < count; i++) {
		const void *page = ks_map_get(&excerpt->by_gpa, hva + i * EXCERPT_PAGE_BYTES);

		out[i] = page && page != excerpt->absent;
	}
}

static bool copy(void *context, uint64_t hva, void *to, size_t size)
{
	struct guest_excerpt *excerpt = context;

	excerpt->copies++;
	for (size_t done = 0, len; done < size; done += len, hva += len) {
		size_t at = hva % EXCERPT_PAGE_BYTES;
		const struct excerpt_page *page = ks_map_get(&excerpt->by_gpa, hva - at);

		if (!page)
			return false;
		len = KS_MIN(size - done, EXCERPT_PAGE_BYTES - at);
		memcpy((uint8_t *)to + done, page->bytes + at, len);
	}
	return true;
}

static uint32_t offset_in(const struct header *header, const char *name)
{
	char key[64];

	snprintf(key, sizeof(key), "\n%s ", name);

	const char *line = strstr(header->offsets, key);

	return line ? (uint32_t)strtoul(line + strlen(key), NULL, 10) : KS_BTF_ABSENT;
}

void guest_excerpt_init(struct guest_excerpt *excerpt, const char *path)
{
	struct ks_guest_kernel *kernel = &excerpt->kernel;
	struct ks_error error;

	memset(excerpt, 0, sizeof(*excerpt));
	if (ks_read_file(path, MAX_FILE_BYTES, &excerpt->file, &error) ||
	    ks_decompress_in_place(&excerpt->file, MAX_FILE_BYTES, &error))
		errx(1, "%s: %s", path, error.msg);

	struct header *header = (struct header *)excerpt->file.items;

	if (!header || excerpt->file.len < sizeof(*header))
		errx(1, "%s is too short", path);

	excerpt->pages = (struct excerpt_page *)(header + 1);
	excerpt->page_count = (excerpt->file.len - sizeof(*header)) / sizeof(*excerpt->pages);
	for (size_t i = 0; i < excerpt->page_count; i++)
		ks_map_put(&excerpt->by_gpa, excerpt->pages[i].gpa, &excerpt->pages[i]);

	kernel->arch = header->is_arm64 ? &ks_guest_arm64 : &ks_guest_x86_64;
	kernel->ram.source = (struct ks_ram_source){ .resident = find_resident,
						     .copy = copy,
						     .context = excerpt,
						     .page_bytes = EXCERPT_PAGE_BYTES };
	ks_ram_add(&kernel->ram, (struct ks_ram_region){ .size = header->end_gpa });
	kernel->space.ram = &kernel->ram;
	kernel->space.paging = &kernel->arch->pagings[header->paging];
	for (size_t i = 0; i < KS_ARRAY_LEN(kernel_words); i++)
		memcpy((char *)kernel + kernel_words[i], &header->kernel_words[i], 8);
	memset(&kernel->layout, 0xff, sizeof(kernel->layout));

	excerpt->truth = (struct ks_inferred){ kernel->layout, header->vmemmap_gva };
	for (size_t i = 0; i < LAYOUT_MEMBERS; i++)
		if (names[i])
			((uint32_t *)&excerpt->truth.layout)[i] = offset_in(header, names[i]);
}

void guest_excerpt_fini(struct guest_excerpt *excerpt)
{
	ks_ram_fini(&excerpt->kernel.ram);
	ks_map_fini(&excerpt->by_gpa);
	ks_buf_fini(&excerpt->file);
}

/* ---- Making ---- */

struct maker {
	struct ks_ram ram;
	struct ks_map seen;
	struct ks_buf *out;
};

static void find_resident_in_ram(void *context, uint64_t gpa, size_t count, bool *out)
{
	struct maker *maker = context;

	for (size_t i = 0; i < count; i++) {
		struct excerpt_page page = { .gpa = gpa + i * EXCERPT_PAGE_BYTES };

		out[i] = ks_ram_read(&maker->ram, page.gpa, page.bytes, sizeof(page.bytes));
		if (out[i] && !ks_map_get(&maker->seen, page.gpa)) {
			ks_map_put(&maker->seen, page.gpa, maker);
			ks_buf_put(maker->out, &page, sizeof(page));
		}
	}
}

static bool copy_from_ram(void *context, uint64_t gpa, void *to, size_t size)
{
	return ks_ram_read(&((struct maker *)context)->ram, gpa, to, size);
}

void guest_excerpt_make(struct ks_guest_kernel *kernel, struct ks_buf *out)
{
	struct maker maker = { kernel->ram, .out = out };
	const struct ks_ram_region *last = &maker.ram.regions.items[maker.ram.regions.len - 1];
	struct ks_guest_layout truth = ks_guest_layout_find(kernel->btf);
	struct header header = { kernel->arch == &ks_guest_arm64,
				 (uint64_t)(kernel->space.paging - kernel->arch->pagings),
				 last->gpa + last->size, .vmemmap_gva = kernel->vmemmap_gva };
	KS_SCOPED(ks_buf) offsets = { 0 };

	for (size_t i = 0; i < KS_ARRAY_LEN(kernel_words); i++)
		memcpy(&header.kernel_words[i], (char *)kernel + kernel_words[i], 8);
	for (size_t i = 0; i < LAYOUT_MEMBERS; i++)
		if (names[i])
			ks_buf_format(&offsets, "\n%s %u", names[i], layout_member(&truth, i));
	snprintf(header.offsets, sizeof(header.offsets), "%s", ks_buf_text(&offsets));
	ks_buf_put(out, &header, sizeof(header));

	kernel->space.upper_root = NULL;
	kernel->ram = (struct ks_ram){ .source = { .resident = find_resident_in_ram,
						   .copy = copy_from_ram,
						   .context = &maker,
						   .page_bytes = EXCERPT_PAGE_BYTES } };
	ks_ram_add(&kernel->ram, (struct ks_ram_region){ .size = header.end_gpa });
	ks_guest_infer(kernel);
	ks_ram_fini(&kernel->ram);
	kernel->ram = maker.ram;
	ks_map_fini(&maker.seen);
}
