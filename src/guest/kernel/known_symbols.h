/* known_symbols.h - the addresses of those functions and variables of a kernel that we need. */
#pragma once
#include "symbols/kallsyms_tables.h"

/* Each is 0 while it is unknown. That of a per-CPU variable lacks the CPU's offset. */
struct ks_known_symbols {
	uint64_t stext, etext, init_text, init_text_end, end;
	uint64_t banner, jiffies, jiffies_read, init_task, root_table;
	uint64_t notes, notes_end, btf, btf_end, init_stack, init_stack_end;
	uint64_t modules, bpf_programs, uevent_seqnum;
	uint64_t cpu_count, per_cpu_offsets, current_task;
	uint64_t sections, vdso_image, vdso_start, vdso_end;
	/* A kernel has these functions only if it is built with BTF, and with modules. */
	uint64_t btf_reader, module_printer;

	/* x86-64 */
	uint64_t phys_base, max_pfn, vmemmap_base, apic_id, fred_entry, kaslr;
	uint64_t irq_stack, irq_stack_flag, irq_count, switch_stacks, switch_tasks, run_queues;
	uint64_t tss, orc_setup, orc_ips, orc_ips_end, orc_entries;
	/* arm64 */
	uint64_t image_offset, cpu_affinities, trampoline, trampoline_exit, trampoline_end;
};

/* The highest address that is known to be in the image. */
static inline uint64_t ks_image_end(const struct ks_known_symbols *known)
{
	return KS_MAX(known->end, KS_MAX(known->init_text_end, known->etext));
}

static inline uint64_t *ks_known_symbol_at(struct ks_known_symbols *known, size_t member)
{
	return (uint64_t *)((char *)known + member);
}

/* Fills in those that @symbols has. @shift is added to all but x86-64's low per-CPU addresses. */
void ks_known_symbols_add(struct ks_known_symbols *known, const struct ks_kallsyms_list *symbols,
			  uint64_t shift);

/* Fills in the unknown ones that are per-CPU variables, by what @find returns for their names. */
void ks_known_symbols_add_per_cpu(struct ks_known_symbols *known,
				  uint64_t (*find)(const void *context, const char *name),
				  const void *context);

/* Returns 0 if @name is none of them. */
uint64_t ks_known_symbol(const struct ks_known_symbols *known, const char *name);
