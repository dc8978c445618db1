/* layout.h - where the members that we read lie in the structs of a guest's kernel. */
#pragma once
#include "guest/kernel/btf.h"

/* Offsets and sizes in bytes, KS_BTF_ABSENT where this kernel has no such thing. */
struct ks_guest_layout {
	struct {
		uint32_t name, list, state, symbols, text, text_size, exports, export_count;
		uint32_t orc_count, orc_ips, orc_entries, sysfs_node;
	} module;
	struct {
		uint32_t table, count, strings, types;
	} symbols;
	struct {
		uint32_t start, end, name, list;
	} bpf;
	struct {
		uint32_t tid, pid, comm, stack, mm, exec_id, cgroups, tls;
		uint32_t tasks, thread_node, state, exit_state, flags, on_cpu, switches, saved_sp;
		uint32_t kthread;
		/* RHEL 8 has moved exec_id into a struct of its own, to which the task points. */
		uint32_t extension, extended_exec_id;
	} task;
	struct {
		uint32_t name, data;
	} kthread;
	struct {
		uint32_t pool, work, description;
	} worker;
	struct {
		uint32_t root, rb_root, maple_root, vdso, stack_top;
	} mm;
	struct {
		uint32_t start, end, mm, flags, file, page_offset, rb_node;
	} vma;
	struct {
		uint32_t pivots, slots;
	} maple, maple_with_gaps;
	struct {
		uint32_t dentry, mount, cache, inode;
	} file;
	struct {
		uint32_t number, generation, size, modified_s, modified_ns, cache, aliases, super;
	} inode;
	struct {
		uint32_t parent, name, alias, inode;
	} dentry;
	struct {
		uint32_t parent, point, inner, root, super, instance;
	} mount;
	struct {
		uint32_t root, host;
	} cache;
	struct {
		uint32_t shift, slots, tags;
		uint32_t mark; /* the low bits of a pointer to one */
	} xa_node;
	struct {
		uint32_t bytes, cache, index, head;
		uint32_t uptodate; /* the number of that flag's bit */
	} page;
	struct {
		uint32_t of_set, node, node_parent, node_name;
	} cgroup;
	uint32_t rb_left, rb_right, super_mounts;
	uint32_t run_queue_task, sysfs_id;
	uint32_t export_bytes, regs_bytes;
	struct {
		uint32_t task, irq_stack, irq_stack_flag;
	} hot; /* from 6.2 to 6.14 these per-CPU variables are in pcpu_hot */
	uint32_t regs_frame, frame_type; /* arm64 */
};

/* With a @btf of all zeroes, everything is absent. */
struct ks_guest_layout ks_guest_layout_find(const struct ks_btf *btf);

/* Whether the kernel has all of these members. */
#define KS_HAS_MEMBERS(...)                                                                        \
	ks_all_present((const uint32_t[]){ __VA_ARGS__ },                                          \
		       sizeof((const uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t))

static inline bool ks_all_present(const uint32_t *offsets, size_t count)
{
	while (count && offsets[count - 1] != KS_BTF_ABSENT)
		count--;
	return !count;
}
