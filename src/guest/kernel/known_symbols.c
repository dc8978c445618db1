#include "guest/kernel/known_symbols.h"

#define SYMBOL(member, name)                                                                       \
	{                                                                                          \
		offsetof(struct ks_known_symbols, member), name, sizeof(name) - 1, false           \
	}

#define PER_CPU(member, name)                                                                      \
	{                                                                                          \
		offsetof(struct ks_known_symbols, member), name, sizeof(name) - 1, true            \
	}

static const struct {
	size_t member;
	const char *name;
	size_t len;
	bool is_per_cpu;
} wanted[] = {
	SYMBOL(stext, "_stext"),
	SYMBOL(etext, "_etext"),
	SYMBOL(init_text, "_sinittext"),
	SYMBOL(init_text_end, "_einittext"),
	SYMBOL(end, "_end"),
	SYMBOL(banner, "linux_banner"),
	SYMBOL(jiffies, "jiffies_64"),
	SYMBOL(jiffies, "jiffies"),
	SYMBOL(jiffies_read, "jiffies_read"),
	SYMBOL(init_task, "init_task"),
	SYMBOL(root_table, "init_top_pgt"),
	SYMBOL(root_table, "swapper_pg_dir"),
	SYMBOL(notes, "__start_notes"),
	SYMBOL(notes_end, "__stop_notes"),
	SYMBOL(btf, "__start_BTF"),
	SYMBOL(btf_end, "__stop_BTF"),
	SYMBOL(init_stack, "__start_init_stack"),
	SYMBOL(init_stack, "__start_init_task"),
	SYMBOL(init_stack_end, "__end_init_stack"),
	SYMBOL(init_stack_end, "__end_init_task"),
	SYMBOL(modules, "modules"),
	SYMBOL(bpf_programs, "bpf_kallsyms"),
	SYMBOL(uevent_seqnum, "uevent_seqnum"),
	SYMBOL(cpu_count, "nr_cpu_ids"),
	SYMBOL(per_cpu_offsets, "__per_cpu_offset"),
	PER_CPU(current_task, "current_task"),
	PER_CPU(current_task, "pcpu_hot"),
	PER_CPU(current_task, "__entry_task"),
	SYMBOL(sections, "mem_section"),
	SYMBOL(vdso_image, "vdso_image_64"),
	SYMBOL(vdso_image, "vdso64_image"), /* from 7.0 */
	SYMBOL(vdso_start, "vdso_start"),
	SYMBOL(vdso_end, "vdso_end"),
	SYMBOL(btf_reader, "btf_vmlinux_read"),
	SYMBOL(btf_reader, "btf_vmlinux_init"),
	SYMBOL(module_printer, "print_modules"),
	SYMBOL(phys_base, "phys_base"),
	SYMBOL(max_pfn, "max_pfn"),
	SYMBOL(vmemmap_base, "vmemmap_base"),
	PER_CPU(apic_id, "x86_cpu_to_apicid"),
	SYMBOL(fred_entry, "asm_fred_entrypoint_user"),
	SYMBOL(kaslr, "kaslr_get_random_long"),
	PER_CPU(irq_stack, "hardirq_stack_ptr"),
	PER_CPU(irq_stack, "irq_stack_ptr"), /* before 5.2 */
	PER_CPU(irq_stack_flag, "hardirq_stack_inuse"),
	PER_CPU(irq_count, "irq_count"), /* before 5.12 */
	SYMBOL(switch_stacks, "__switch_to_asm"),
	SYMBOL(switch_tasks, "__switch_to"),
	PER_CPU(run_queues, "runqueues"),
	PER_CPU(tss, "cpu_tss_rw"),
	SYMBOL(orc_setup, "unwind_init"),
	SYMBOL(orc_ips, "__start_orc_unwind_ip"),
	SYMBOL(orc_ips_end, "__stop_orc_unwind_ip"),
	SYMBOL(orc_entries, "__start_orc_unwind"),
	SYMBOL(image_offset, "kimage_voffset"),
	SYMBOL(cpu_affinities, "__cpu_logical_map"),
	SYMBOL(trampoline, "tramp_vectors"),
	SYMBOL(trampoline_exit, "tramp_exit"),
	SYMBOL(trampoline_exit, "tramp_exit_native"),
	SYMBOL(trampoline_end, "__entry_tramp_text_end"),
};

static uint8_t hash_of(const char *name, size_t len)
{
	return (uint8_t)(7u * (uint8_t)name[len / 2] + 37u * (uint8_t)name[len - 1] + len);
}

void ks_known_symbols_add(struct ks_known_symbols *known, const struct ks_kallsyms_list *symbols,
			  uint64_t shift)
{
	/* By hash, a bit for each length of a wanted name. */
	uint64_t lengths[UINT8_MAX + 1] = { 0 };
	struct ks_known_symbols taken = { 0 };

	for (size_t i = 0; i < KS_ARRAY_LEN(wanted); i++)
		lengths[hash_of(wanted[i].name, wanted[i].len)] |= UINT64_C(1) << wanted[i].len;
	KS_VEC_FOR_EACH(entry, &symbols->entries) {
		const char *name = ks_kallsyms_entry_name(symbols, entry);
		size_t len = entry->name_len;

		if (!len || len >= 64 || !(lengths[hash_of(name, len)] >> len & 1))
			continue;
		for (size_t i = 0; i < KS_ARRAY_LEN(wanted); i++) {
			uint64_t *is_taken = ks_known_symbol_at(&taken, wanted[i].member);

			if (*is_taken || wanted[i].len != len || strcmp(name, wanted[i].name) != 0)
				continue;
			*is_taken = true;
			*ks_known_symbol_at(known, wanted[i].member) =
				ks_kallsyms_shifted(entry->address, shift);
		}
	}
}

void ks_known_symbols_add_per_cpu(struct ks_known_symbols *known,
				  uint64_t (*find)(const void *context, const char *name),
				  const void *context)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(wanted); i++) {
		uint64_t *address = ks_known_symbol_at(known, wanted[i].member);

		if (wanted[i].is_per_cpu && !*address)
			*address = find(context, wanted[i].name);
	}
}

uint64_t ks_known_symbol(const struct ks_known_symbols *known, const char *name)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(wanted); i++)
		if (!strcmp(name, wanted[i].name))
			return *(const uint64_t *)((const char *)known + wanted[i].member);
	return 0;
}
