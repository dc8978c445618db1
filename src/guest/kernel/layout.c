#include "guest/kernel/layout.h"

#include "guest/kernel/xarray.h"

#define MEMBER(field, type, path) KS_BTF_MEMBER(struct ks_guest_layout, field, type, path)
#define SIZE(field, type) MEMBER(field, type, NULL)

static const struct ks_btf_member members[] = {
	MEMBER(module.name, "module", "name"),
	MEMBER(module.list, "module", "list"),
	MEMBER(module.state, "module", "state"),
	MEMBER(module.symbols, "module", "kallsyms"),
	MEMBER(module.text, "module", "mem.base"), /* from 6.4; text is the first part */
	MEMBER(module.text, "module", "core_layout.base"),
	MEMBER(module.text_size, "module", "mem.size"),
	MEMBER(module.text_size, "module", "core_layout.text_size"),
	MEMBER(module.exports, "module", "syms"),
	MEMBER(module.export_count, "module", "num_syms"),
	MEMBER(module.orc_count, "module", "arch.num_orcs"),
	MEMBER(module.orc_ips, "module", "arch.orc_unwind_ip"),
	MEMBER(module.orc_entries, "module", "arch.orc_unwind"),
	MEMBER(module.sysfs_node, "module", "mkobj.kobj.sd"),
	MEMBER(sysfs_id, "kernfs_node", "id"),
	MEMBER(symbols.table, "mod_kallsyms", "symtab"),
	MEMBER(symbols.count, "mod_kallsyms", "num_symtab"),
	MEMBER(symbols.strings, "mod_kallsyms", "strtab"),
	MEMBER(symbols.types, "mod_kallsyms", "typetab"), /* from 5.2 */
	MEMBER(bpf.start, "bpf_ksym", "start"),
	MEMBER(bpf.end, "bpf_ksym", "end"),
	MEMBER(bpf.name, "bpf_ksym", "name"),
	MEMBER(bpf.list, "bpf_ksym", "lnode"),
	MEMBER(task.tid, "task_struct", "pid"),
	MEMBER(task.pid, "task_struct", "tgid"),
	MEMBER(task.comm, "task_struct", "comm"),
	MEMBER(task.stack, "task_struct", "stack"),
	MEMBER(task.mm, "task_struct", "mm"),
	MEMBER(task.exec_id, "task_struct", "self_exec_id"),
	MEMBER(task.cgroups, "task_struct", "cgroups"),
	MEMBER(task.tls, "task_struct", "thread.fsbase"),
	MEMBER(task.tls, "task_struct", "thread.uw.tp_value"),
	MEMBER(task.tasks, "task_struct", "tasks"),
	MEMBER(task.thread_node, "task_struct", "thread_node"),
	MEMBER(task.state, "task_struct", "__state"), /* from 5.14 */
	MEMBER(task.state, "task_struct", "state"),
	MEMBER(task.exit_state, "task_struct", "exit_state"),
	MEMBER(task.flags, "task_struct", "flags"),
	MEMBER(task.on_cpu, "task_struct", "on_cpu"),
	MEMBER(task.switches, "task_struct", "nvcsw"),
	MEMBER(task.saved_sp, "task_struct", "thread.sp"),
	MEMBER(task.saved_sp, "task_struct", "thread.cpu_context.sp"),
	MEMBER(task.extension, "task_struct", "task_struct_rh"),
	MEMBER(task.extended_exec_id, "task_struct_rh", "self_exec_id"),
	MEMBER(task.kthread, "task_struct", "worker_private"), /* from 5.17 */
	MEMBER(task.kthread, "task_struct", "set_child_tid"),
	MEMBER(kthread.name, "kthread", "full_name"), /* from 5.17 */
	MEMBER(kthread.data, "kthread", "data"),
	MEMBER(worker.pool, "worker", "pool"),
	MEMBER(worker.work, "worker", "current_work"),
	MEMBER(worker.description, "worker", "desc"),
	MEMBER(mm.root, "mm_struct", "pgd"),
	MEMBER(mm.rb_root, "mm_struct", "mm_rb.rb_node"),
	MEMBER(mm.maple_root, "mm_struct", "mm_mt.ma_root"), /* from 6.1 */
	MEMBER(mm.vdso, "mm_struct", "context.vdso"),
	MEMBER(mm.stack_top, "mm_struct", "start_stack"),
	MEMBER(vma.start, "vm_area_struct", "vm_start"),
	MEMBER(vma.end, "vm_area_struct", "vm_end"),
	MEMBER(vma.mm, "vm_area_struct", "vm_mm"),
	MEMBER(vma.flags, "vm_area_struct", "vm_flags"),
	MEMBER(vma.file, "vm_area_struct", "vm_file"),
	MEMBER(vma.page_offset, "vm_area_struct", "vm_pgoff"),
	MEMBER(vma.rb_node, "vm_area_struct", "vm_rb"),
	MEMBER(maple.pivots, "maple_range_64", "pivot"),
	MEMBER(maple.slots, "maple_range_64", "slot"),
	MEMBER(maple_with_gaps.pivots, "maple_arange_64", "pivot"),
	MEMBER(maple_with_gaps.slots, "maple_arange_64", "slot"),
	MEMBER(file.dentry, "file", "f_path.dentry"),
	MEMBER(file.mount, "file", "f_path.mnt"),
	MEMBER(file.cache, "file", "f_mapping"),
	MEMBER(file.inode, "file", "f_inode"),
	MEMBER(inode.number, "inode", "i_ino"),
	MEMBER(inode.generation, "inode", "i_generation"),
	MEMBER(inode.size, "inode", "i_size"),
	MEMBER(inode.cache, "inode", "i_mapping"),
	MEMBER(inode.aliases, "inode", "i_dentry"),
	MEMBER(inode.super, "inode", "i_sb"),
	MEMBER(inode.modified_s, "inode", "i_mtime_sec"),      /* from 6.11 */
	MEMBER(inode.modified_s, "inode", "__i_mtime.tv_sec"), /* from 6.7 */
	MEMBER(inode.modified_s, "inode", "i_mtime.tv_sec"),
	MEMBER(inode.modified_ns, "inode", "i_mtime_nsec"),
	MEMBER(inode.modified_ns, "inode", "__i_mtime.tv_nsec"),
	MEMBER(inode.modified_ns, "inode", "i_mtime.tv_nsec"),
	MEMBER(dentry.parent, "dentry", "d_parent"),
	MEMBER(dentry.name, "dentry", "d_name.name"),
	MEMBER(dentry.alias, "dentry", "d_u.d_alias"),
	MEMBER(dentry.alias, "dentry", "d_alias"),
	MEMBER(dentry.inode, "dentry", "d_inode"),
	MEMBER(super_mounts, "super_block", "s_mounts"),
	MEMBER(mount.parent, "mount", "mnt_parent"),
	MEMBER(mount.point, "mount", "mnt_mountpoint"),
	MEMBER(mount.inner, "mount", "mnt"),
	MEMBER(mount.root, "mount", "mnt.mnt_root"),
	MEMBER(mount.super, "mount", "mnt.mnt_sb"),
	MEMBER(mount.instance, "mount", "mnt_instance"), /* before 6.18 */
	MEMBER(rb_left, "rb_node", "rb_left"),
	MEMBER(rb_right, "rb_node", "rb_right"),
	MEMBER(cache.root, "address_space", "i_pages.xa_head"),
	MEMBER(cache.host, "address_space", "host"),
	MEMBER(xa_node.shift, "xa_node", "shift"),
	MEMBER(xa_node.slots, "xa_node", "slots"),
	MEMBER(xa_node.tags, "xa_node", "tags"),
	SIZE(page.bytes, "page"),
	MEMBER(page.cache, "page", "mapping"),
	MEMBER(page.index, "page", "index"),
	MEMBER(page.index, "page", "__folio_index"), /* from 6.16 */
	MEMBER(page.head, "page", "compound_head"),
	MEMBER(page.head, "page", "compound_info"),
	MEMBER(cgroup.of_set, "css_set", "dfl_cgrp"),
	MEMBER(cgroup.node, "cgroup", "kn"),
	MEMBER(cgroup.node_parent, "kernfs_node", "__parent"), /* from 6.15 */
	MEMBER(cgroup.node_parent, "kernfs_node", "parent"),
	MEMBER(cgroup.node_name, "kernfs_node", "name"),
	MEMBER(run_queue_task, "rq", "curr"),
	SIZE(export_bytes, "kernel_symbol"),
	SIZE(regs_bytes, "pt_regs"),
	MEMBER(regs_frame, "pt_regs", "stackframe"),
	MEMBER(frame_type, "frame_record_meta", "type"), /* from 6.13 */
	MEMBER(hot.task, "pcpu_hot", "current_task"),
	MEMBER(hot.irq_stack, "pcpu_hot", "hardirq_stack_ptr"),
	MEMBER(hot.irq_stack_flag, "pcpu_hot", "hardirq_stack_inuse"),
};

struct ks_guest_layout ks_guest_layout_find(const struct ks_btf *btf)
{
	struct ks_guest_layout layout;

	ks_btf_members(btf, members, KS_ARRAY_LEN(members), &layout, sizeof(layout));
	if (KS_HAS_MEMBERS(layout.task.exec_id))
		layout.task.extension = layout.task.extended_exec_id = KS_BTF_ABSENT;
	if (KS_HAS_MEMBERS(layout.xa_node.slots))
		layout.xa_node.mark = KS_XARRAY_MARK;
	layout.page.uptodate = ks_btf_enumerator(btf, "pageflags", "PG_uptodate");
	return layout;
}
