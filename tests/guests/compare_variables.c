/*
 * compare_variables.c - holds the variables that are found without kallsyms against kallsyms.
 *
 *   compare_variables x86_64|aarch64 RAM [exports] [btf]
 *
 * The kernel in that image must list its variables. They are hidden, as Linux 6.1 hides them
 * without CONFIG_KALLSYMS_ALL, and so are its exports and its BTF unless these are named. Each line
 * has a variable, and "right", "WRONG" or "missed".
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "guest/kernel/search.h"
#include "guest/kernel/symbols.h"
#include "guest/kernel/tasks.h"
#include "guest/memory/ram_image.h"

static bool is_named(char **words, const char *word)
{
	while (*words && strcmp(*words, word) != 0)
		words++;
	return *words;
}

static void hide(const struct ks_guest_kernel *truth, char **kept, struct ks_guest_symbols *out)
{
	const struct ks_known_symbols *at = &truth->at;

	*out = *truth->symbols;
	memset(&out->list.entries, 0, sizeof(out->list.entries));
	KS_VEC_FOR_EACH(entry, &truth->symbols->list.entries) {
		const char *name = ks_kallsyms_entry_name(&out->list, entry);
		uint64_t gva = ks_kallsyms_shifted(entry->address, truth->shift);

		if (((gva >= at->stext && gva <= at->etext) ||
		     (gva >= at->init_text && gva <= at->init_text_end)) &&
		    (is_named(kept, "exports") || strcmp(name, "print_modules") != 0) &&
		    (is_named(kept, "btf") || !strstr(name, "btf_vmlinux_")))
			KS_VEC_PUSH(&out->list.entries, *entry);
	}
}

static void judge(const char *name, uint64_t found, uint64_t truth)
{
	if (found == truth && truth)
		printf("%s right\n", name);
	else if (found && truth)
		printf("%s WRONG %" PRIx64 " %" PRIx64 "\n", name, found, truth);
	else if (truth)
		printf("%s missed\n", name);
}

static uint64_t hash_of_cpus(struct ks_guest_kernel *kernel, bool with_stacks)
{
	KS_SCOPED(ks_guest_cpus) cpus = { 0 };
	uint64_t hash = 0;

	if (kernel->at.current_task && kernel->at.per_cpu_offsets)
		ks_guest_cpus_list(kernel, &cpus);
	KS_VEC_FOR_EACH(cpu, &cpus)
		hash = 31 * hash + (with_stacks ? cpu->irq_stack_gva + 7 * cpu->irq_flag_gva
						: cpu->task_gva + cpu->vcpu);
	return hash;
}

static uint64_t vdso_of(const struct ks_guest_kernel *kernel)
{
	return ks_guest_variable(kernel, kernel->at.vdso_image) ?: kernel->at.vdso_start;
}

static void compare(struct ks_guest_kernel *found, struct ks_guest_kernel *truth)
{
#define JUDGE(member) judge(#member, found->at.member, truth->at.member)
	JUDGE(jiffies);
	JUDGE(init_task);
	JUDGE(root_table);
	JUDGE(notes);
	JUDGE(btf);
	JUDGE(btf_end);
	JUDGE(modules);
	JUDGE(bpf_programs);
	JUDGE(uevent_seqnum);
	JUDGE(per_cpu_offsets);
	JUDGE(current_task);
	JUDGE(run_queues);
	JUDGE(phys_base);
	JUDGE(max_pfn);
	JUDGE(apic_id);
	JUDGE(tss);
	JUDGE(orc_ips);
	JUDGE(orc_ips_end);
	JUDGE(orc_entries);
	JUDGE(image_offset);
	JUDGE(cpu_affinities);
	judge("text", found->at.stext, truth->at.stext);
	judge("vmemmap", found->vmemmap_gva, truth->vmemmap_gva);
	judge("vdso", vdso_of(found), vdso_of(truth));
	judge("cpus", hash_of_cpus(found, false), hash_of_cpus(truth, false));
	judge("irq_stacks", hash_of_cpus(found, true), hash_of_cpus(truth, true));
	judge("release", *found->release ? 1u + !!strcmp(found->release, truth->release) : 0, 1);
	judge("init_pid_ns", ks_guest_symbol(found, "init_pid_ns"),
	      ks_guest_symbol(truth, "init_pid_ns"));
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;

	const struct ks_guest_arch *arch =
		strcmp(argv[1], ks_guest_arm64.machine) ? &ks_guest_x86_64 : &ks_guest_arm64;
	KS_AUTO(ks_guest_kernel) truth = NULL;
	KS_AUTO(ks_guest_kernel) found = NULL;
	KS_SCOPED(ks_ram) ram = { 0 };
	struct ks_guest_symbols symbols;
	struct ks_error err;
	KS_AUTO_CLOSE int fd = ks_open_regular(argv[2], &err);

	if (fd < 0 || ks_ram_of_image(&fd, &ram, &err) ||
	    ks_guest_kernel_find(arch, &ram, (struct ks_guest_hint){ 0 }, &truth, &err) ||
	    ks_guest_kernel_find(arch, &ram, (struct ks_guest_hint){ 0 }, &found, &err)) {
		fprintf(stderr, "%s\n", err.msg);
		return 1;
	}
	hide(truth, argv + 3, &symbols);

	/* All is forgotten but where the tables lie, and the kernel then reads itself anew. */
	uint64_t tokens_gpa = truth->tokens_gpa;
	const struct ks_ram_region *region = ks_ram_region_of(&truth->ram, tokens_gpa);
	static const struct ks_btf no_btf;

	ks_guest_copy_free(found->btf_copy);
	ks_ram_fini(&found->ram);
	*found = (struct ks_guest_kernel){
		arch,
		{ ram.source, .unplaced = true },
		.tokens_gpa = tokens_gpa - region->gpa + region->hva,
		.kallsyms_copy = found->kallsyms_copy,
		.symbols = &symbols,
		.btf = &no_btf,
		.layout = ks_guest_layout_find(&no_btf),
		.is_partial = true,
		.retry.pause_ns = 1,
	};
	KS_VEC_FOR_EACH(mapping, &ram.regions)
		ks_ram_add(&found->ram, *mapping);
	ks_guest_kernel_retry(found, 0);
	compare(found, truth);
	free(symbols.list.entries.items);
	return 0;
}
