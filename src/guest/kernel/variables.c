#include "guest/kernel/variables.h"

#include "base/map.h"
#include "guest/kernel/symbols.h"
#include "guest/kernel/tasks.h"

#define MIB (UINT64_C(1) << 20)
#define PAGE_BYTES 4096
#define MAX_FUNCTIONS 7
/* A check costs reads of the guest, and no function that is asked has more addresses than this. */
#define MAX_CANDIDATES 256
#define MAX_RUN_QUEUE_CANDIDATES 16
#define RUN_QUEUE_BYTES 8192
#define MAX_ORC_BYTES (16 * MIB)
/* These are the ids and affinities that KVM can give. */
#define MAX_VCPU_IDS 16384
#define ARM64_AFFINITY_MASK UINT64_C(0xffff0f)

struct finder {
	struct ks_guest_kernel *kernel;
	const struct ks_references *nearby; /* all those of the function at hand */
};

/* Returns the address of the variable that a reference to @gva stands for, or 0. */
typedef uint64_t variable_check(const struct finder *finder, uint64_t gva);

struct recipe {
	size_t member;
	const char *machine; /* NULL for all */
	unsigned int uses, min_votes;
	variable_check *check;
	const char *functions[MAX_FUNCTIONS];
};

/* ---- The image ---- */

static bool is_data(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	return gva > kernel->at.stext && gva - kernel->at.stext < KS_MAX_IMAGE_BYTES &&
	       (gva >= kernel->at.etext || !kernel->has_bounds);
}

static bool read_word(const struct finder *finder, uint64_t gva, uint64_t *out)
{
	uint8_t bytes[8];

	if (!is_data(finder->kernel, gva) ||
	    !ks_guest_image_read(finder->kernel, gva, bytes, sizeof(bytes)))
		return false;
	*out = ks_guest_uint(bytes, sizeof(bytes));
	return true;
}

/* Code reads init_mm.pgd. Without guest physical addresses, the next check completes this one. */
static uint64_t check_root_table(const struct finder *finder, uint64_t gva)
{
	const struct ks_guest_kernel *kernel = finder->kernel;
	uint64_t root;

	if (!read_word(finder, gva, &root) || root % PAGE_BYTES || !is_data(kernel, root))
		return 0;
	return kernel->ram.unplaced ||
			       ks_guest_paging_of(kernel, &kernel->ram, kernel->image_offset,
						  root - kernel->image_offset)
		       ? root
		       : 0;
}

/* Whether the page tables map the image, if its gvas lie @offset above its gpas. */
static bool is_image_offset(const struct ks_guest_kernel *kernel, uint64_t offset)
{
	if (!kernel->ram.unplaced)
		return offset == kernel->image_offset;

	uint64_t text_hva = kernel->at.stext - kernel->image_offset,
		 text_gpa = kernel->at.stext - offset;
	const struct ks_ram_region *own = ks_ram_region_of(&kernel->ram, text_hva);
	KS_SCOPED(ks_ram) placed = { .source = kernel->ram.source };

	if (!own || !kernel->at.root_table)
		return false;

	uint64_t below = KS_MIN(text_gpa, text_hva - own->hva);

	ks_ram_add(&placed, (struct ks_ram_region){ text_gpa - below, text_hva - below,
						    own->hva + own->size - text_hva + below });
	return ks_guest_paging_of(kernel, &placed, offset, kernel->at.root_table - offset);
}

static uint64_t check_phys_base(const struct finder *finder, uint64_t gva)
{
	uint64_t base;

	return read_word(finder, gva, &base) &&
			       is_image_offset(finder->kernel, KS_X86_KERNEL_MAP_GVA - base)
		       ? gva
		       : 0;
}

static uint64_t check_image_offset(const struct finder *finder, uint64_t gva)
{
	uint64_t offset;

	return read_word(finder, gva, &offset) && is_image_offset(finder->kernel, offset) ? gva : 0;
}

/* A guest has between 16 MiB and 64 TiB. */
static uint64_t check_max_pfn(const struct finder *finder, uint64_t gva)
{
	uint64_t count;

	return read_word(finder, gva, &count) && count >> 12 && !(count >> 34) ? gva : 0;
}

static uint64_t check_count(const struct finder *finder, uint64_t gva)
{
	uint64_t count;

	return read_word(finder, gva, &count) && count && !(count >> 40) ? gva : 0;
}

static bool has_notes(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	return is_data(kernel, gva) && ks_guest_build_id_at(kernel, gva, 0).len;
}

/* Their symbol is weak in older kernels, so that arm64 loads its address from the GOT. */
static uint64_t check_notes(const struct finder *finder, uint64_t gva)
{
	uint64_t loaded = ks_guest_variable(finder->kernel, gva);

	if (has_notes(finder->kernel, gva))
		return gva;
	return has_notes(finder->kernel, loaded) ? loaded : 0;
}

/* Returns the code that the word at @gva points to, if it is one of ORC's addresses; or 0. */
static uint64_t orc_ip_at(const struct finder *finder, uint64_t gva)
{
	const struct ks_known_symbols *at = &finder->kernel->at;
	uint8_t bytes[4];

	if (!ks_guest_image_read(finder->kernel, gva, bytes, sizeof(bytes)))
		return 0;

	int32_t distance = (int32_t)ks_guest_uint(bytes, sizeof(bytes));
	uint64_t ip = gva + (uint64_t)(int64_t)distance;

	/* An entry of the other table, or padding, would point to its own neighbourhood. */
	return ip - at->stext < KS_MAX_IMAGE_BYTES && (distance > 0xffff || distance < -0xffff) ? ip
												: 0;
}

static uint64_t check_orc_ips(const struct finder *finder, uint64_t gva)
{
	uint64_t text = finder->kernel->at.stext, last = text;

	for (uint64_t slot = gva; slot < gva + 32; slot += 4) {
		uint64_t ip = is_data(finder->kernel, gva) ? orc_ip_at(finder, slot) : 0;

		if (ip < last || ip - text > MIB)
			return 0;
		last = ip;
	}
	return gva;
}

/* The last addresses are sorted, and lie in the code that runs at boot, or near it. */
static uint64_t check_orc_ips_end(const struct finder *finder, uint64_t gva)
{
	const struct ks_known_symbols *at = &finder->kernel->at;
	uint64_t size = gva - at->orc_ips, last = at->stext + MIB;

	if (!at->orc_ips || size > MAX_ORC_BYTES || size < 32 || size % 4)
		return 0;
	for (uint64_t slot = gva - 32; slot < gva; slot += 4) {
		uint64_t ip = orc_ip_at(finder, slot);

		if (ip < last)
			return 0;
		last = ip;
	}
	return orc_ip_at(finder, gva) - last < MIB ? 0 : gva;
}

/* The entries follow the addresses, after padding in older kernels. */
static uint64_t check_orc_entries(const struct finder *finder, uint64_t gva)
{
	uint64_t end = finder->kernel->at.orc_ips_end;

	if (!end || gva - end >= 6)
		return 0;
	KS_VEC_FOR_EACH(other, finder->nearby)
		if (other->gva > gva && other->gva - end < 6)
			return 0;
	return gva;
}

/* ---- What needs the page tables ---- */

static uint64_t check_list(const struct finder *finder, uint64_t gva)
{
	struct ks_vspace *space = &finder->kernel->space;
	uint64_t next, previous;

	if (!read_word(finder, gva, &next) || !read_word(finder, gva + 8, &previous) ||
	    !ks_is_kernel_gva(next) || !ks_is_kernel_gva(previous))
		return 0;
	return ks_vspace_u64(space, next + 8) == gva && ks_vspace_u64(space, previous) == gva ? gva
											      : 0;
}

static uint64_t check_sections(const struct finder *finder, uint64_t gva)
{
	return is_data(finder->kernel, gva) && ks_guest_vmemmap_by_sections(finder->kernel, gva)
		       ? gva
		       : 0;
}

/* The first CPU's run queue points to init_task, which is its idle task. */
static bool is_first_run_queue(struct ks_guest_kernel *kernel, uint64_t gva)
{
	uint8_t bytes[512];

	for (uint64_t at = gva / 8 * 8, len; at < gva + RUN_QUEUE_BYTES; at += len) {
		len = sizeof(bytes) - at % sizeof(bytes);
		if (!ks_vspace_read(&kernel->space, at, bytes, len))
			return false;
		for (size_t i = 0; i < len; i += 8)
			if (ks_guest_uint(bytes + i, 8) == kernel->at.init_task)
				return kernel->at.init_task;
	}
	return false;
}

static uint64_t check_per_cpu_offsets(const struct finder *finder, uint64_t gva)
{
	uint64_t first;

	if (!read_word(finder, gva, &first) || !first || first % PAGE_BYTES)
		return 0;
	KS_VEC_FOR_EACH(other, finder->nearby)
		if (other - finder->nearby->items < MAX_RUN_QUEUE_CANDIDATES &&
		    !is_data(finder->kernel, first + other->gva) &&
		    is_first_run_queue(finder->kernel, first + other->gva))
			return gva;
	return 0;
}

/* Reads a CPU's own copy of a variable. */
static bool read_per_cpu(const struct finder *finder, uint32_t cpu, uint64_t gva, uint64_t *out)
{
	struct ks_guest_kernel *kernel = finder->kernel;
	uint64_t offset;
	uint8_t bytes[8];

	/* All of them lie together, in the image or at the lowest addresses. */
	if (kernel->at.current_task ? gva - kernel->at.current_task + MIB > 2 * MIB
				    : gva > MIB && !is_data(kernel, gva))
		return false;
	if (!read_word(finder, kernel->at.per_cpu_offsets + sizeof(offset) * cpu, &offset) ||
	    !ks_vspace_read(&kernel->space, offset + gva, bytes, sizeof(bytes)))
		return false;
	*out = ks_guest_uint(bytes, sizeof(bytes));
	return true;
}

static uint64_t check_current_task(const struct finder *finder, uint64_t gva)
{
	uint64_t task;

	return read_per_cpu(finder, 0, gva, &task) && ks_is_kernel_gva(task) && !(task % 8) &&
			       ks_vspace_translate(&finder->kernel->space, task) != KS_NO_GPA
		       ? gva
		       : 0;
}

static uint64_t check_run_queues(const struct finder *finder, uint64_t gva)
{
	struct ks_guest_kernel *kernel = finder->kernel;
	uint64_t word;

	return !(gva % 64) && read_per_cpu(finder, 0, gva, &word) &&
			       is_first_run_queue(
				       kernel,
				       gva + ks_guest_variable(kernel, kernel->at.per_cpu_offsets))
		       ? gva
		       : 0;
}

static uint64_t check_apic_id(const struct finder *finder, uint64_t gva)
{
	uint64_t first, second;

	if (!finder->kernel->at.current_task || !read_per_cpu(finder, 0, gva, &first) ||
	    (uint16_t)first >= MAX_VCPU_IDS)
		return 0;
	if (ks_guest_cpu_count(finder->kernel) < 2)
		return (uint16_t)first ? 0 : gva;
	return read_per_cpu(finder, 1, gva, &second) && (uint16_t)first != (uint16_t)second ? gva
											    : 0;
}

/* The affinity of a CPU that does not exist has all bits set. */
static uint64_t check_affinities(const struct finder *finder, uint64_t gva)
{
	uint64_t first, second;

	return read_word(finder, gva, &first) && read_word(finder, gva + 8, &second) &&
			       first != second && !(first & ~ARM64_AFFINITY_MASK) &&
			       (second == UINT64_MAX || !(second & ~ARM64_AFFINITY_MASK))
		       ? gva
		       : 0;
}

/* The pointer is to the end of a page, or a few words below. */
static uint64_t check_irq_stack(const struct finder *finder, uint64_t gva)
{
	uint64_t top;

	return gva != finder->kernel->at.current_task && read_per_cpu(finder, 0, gva, &top) &&
			       ks_is_kernel_gva(top) && -top % PAGE_BYTES <= 64 &&
			       ks_vspace_translate(&finder->kernel->space, top - 8) != KS_NO_GPA
		       ? gva
		       : 0;
}

static uint64_t check_flag(const struct finder *finder, uint64_t gva)
{
	uint64_t flag;

	return read_per_cpu(finder, 0, gva, &flag) && (uint8_t)flag <= 1 ? gva : 0;
}

/* The count is -1 outside interrupts. */
static uint64_t check_irq_count(const struct finder *finder, uint64_t gva)
{
	uint64_t count;

	return read_per_cpu(finder, 0, gva, &count) && (uint32_t)count == UINT32_MAX ? gva : 0;
}

/* A system call keeps the user's sp in the third of the TSS's stack pointers. */
static uint64_t check_tss(const struct finder *finder, uint64_t gva)
{
	const uint64_t first_at = 4, third_at = 20;
	uint64_t top;

	return gva % PAGE_BYTES == third_at &&
			       read_per_cpu(finder, 0, gva - third_at + first_at, &top) &&
			       ks_is_kernel_gva(top) && !(top % 256)
		       ? gva - third_at
		       : 0;
}

/* ---- The recipes. Each may use what those before it have found. ---- */

#define AT(member) offsetof(struct ks_known_symbols, member)
#define X86 "x86_64"
#define ARM64 "aarch64"
#define ANY_USE (KS_USE_ADDRESS | KS_USE_ACCESS)
#define ORC_READERS                                                                                \
	{                                                                                          \
		"orc_find", "unwind_next_frame"                                                    \
	}

static const struct recipe image_recipes[] = {
	{ AT(root_table),
	  NULL,
	  KS_USE_ACCESS,
	  1,
	  check_root_table,
	  { "vmalloc_to_page", "lookup_address" } },
	{ AT(phys_base),
	  X86,
	  KS_USE_ACCESS,
	  2,
	  check_phys_base,
	  { "__virt_addr_valid", "per_cpu_ptr_to_phys", "pgd_alloc", "free_pages", "kfree" } },
	{ AT(image_offset),
	  ARM64,
	  KS_USE_ACCESS,
	  1,
	  check_image_offset,
	  { "cpu_psci_cpu_boot", "per_cpu_ptr_to_phys", "set_swapper_pgd", "patch_map" } },
	{ AT(max_pfn),
	  X86,
	  KS_USE_ACCESS,
	  1,
	  check_max_pfn,
	  { "dma_direct_get_required_mask", "dma_get_required_mask", "dma_direct_supported",
	    "kpageflags_read" } },
	{ AT(uevent_seqnum),
	  NULL,
	  KS_USE_ACCESS,
	  2,
	  check_count,
	  { "uevent_seqnum_show", "kobject_uevent_env" } },
	{ AT(notes), NULL, ANY_USE, 1, check_notes, { "notes_read" } },
};

static const struct recipe orc_recipes[] = {
	{ AT(orc_ips), X86, ANY_USE, 1, check_orc_ips, ORC_READERS },
	{ AT(orc_ips_end), X86, ANY_USE, 1, check_orc_ips_end, ORC_READERS },
	{ AT(orc_entries), X86, ANY_USE, 1, check_orc_entries, ORC_READERS },
};

static const struct recipe task_recipes[] = {
	{ AT(per_cpu_offsets),
	  NULL,
	  KS_USE_ACCESS,
	  1,
	  check_per_cpu_offsets,
	  { "idle_task", "idle_cpu", "available_idle_cpu", "nr_iowait_cpu" } },
	{ AT(current_task),
	  X86,
	  KS_USE_THIS_CPU,
	  2,
	  check_current_task,
	  { "__x64_sys_gettid", "__x64_sys_getpid", "__x64_sys_umask", "sys_gettid", "sys_umask",
	    "__switch_to" } },
	{ AT(current_task),
	  ARM64,
	  KS_USE_ACCESS,
	  2,
	  check_current_task,
	  { "__switch_to", "el0t_64_sync", "el0t_64_irq", "el0_sync", "el0_irq" } },
};

static const struct recipe other_recipes[] = {
	{ AT(modules),
	  NULL,
	  KS_USE_ACCESS,
	  2,
	  check_list,
	  { "find_module_all", "module_get_kallsym", "print_modules",
	    "module_kallsyms_lookup_name" } },
	{ AT(bpf_programs),
	  NULL,
	  KS_USE_ACCESS,
	  1,
	  check_list,
	  { "bpf_get_kallsym", "bpf_ksym_add" } },
	{ AT(sections),
	  NULL,
	  KS_USE_ACCESS,
	  1,
	  check_sections,
	  { "get_pfnblock_flags_mask", "set_pfnblock_flags_mask", "set_pageblock_migratetype",
	    "__virt_addr_valid", "pfn_to_online_page", "pfn_valid" } },
	{ AT(run_queues),
	  NULL,
	  KS_USE_ADDRESS,
	  2,
	  check_run_queues,
	  { "idle_task", "nr_iowait_cpu", "nr_running", "nr_context_switches" } },
	{ AT(apic_id),
	  X86,
	  ANY_USE,
	  2,
	  check_apic_id,
	  { "apic_default_calc_apicid", "default_cpu_present_to_apicid",
	    "default_send_IPI_single_phys", "arch_match_cpu_phys_id", "x2apic_send_IPI" } },
	{ AT(cpu_affinities),
	  ARM64,
	  KS_USE_ACCESS,
	  1,
	  check_affinities,
	  { "cpu_logical_map", "arch_match_cpu_phys_id", "cpu_psci_cpu_boot" } },
	{ AT(irq_stack),
	  X86,
	  KS_USE_THIS_CPU,
	  2,
	  check_irq_stack,
	  { "common_interrupt", "sysvec_apic_timer_interrupt", "do_softirq", "do_softirq_own_stack",
	    "interrupt_entry" } },
	{ AT(tss), X86, KS_USE_THIS_CPU, 1, check_tss, { "entry_SYSCALL_64" } },
};

/* From Linux 5.12 a flag tells that the interrupt stack is in use, and before that a count. */
static const struct recipe irq_recipes[] = {
	{ AT(irq_stack_flag),
	  X86,
	  KS_USE_THIS_CPU_FLAG,
	  3,
	  check_flag,
	  { "common_interrupt", "sysvec_apic_timer_interrupt", "do_softirq" } },
	{ AT(irq_count),
	  X86,
	  KS_USE_THIS_CPU,
	  2,
	  check_irq_count,
	  { "common_interrupt", "sysvec_apic_timer_interrupt", "do_softirq_own_stack",
	    "interrupt_entry" } },
};

struct candidate {
	uint64_t reference, variable; /* the latter is 0 if the check failed */
	unsigned int voters;	      /* a bit for each function that has it */
};

struct poll {
	struct candidate candidates[MAX_CANDIDATES];
	size_t count;
};

static void vote(struct poll *poll, const struct finder *finder, const struct recipe *recipe,
		 uint64_t gva, unsigned int voter)
{
	struct candidate *candidate = poll->candidates;

	while (candidate < poll->candidates + poll->count && candidate->reference != gva)
		candidate++;
	if (candidate == poll->candidates + MAX_CANDIDATES)
		return;
	if (candidate == poll->candidates + poll->count)
		poll->candidates[poll->count++] =
			(struct candidate){ gva, .variable = recipe->check(finder, gva) };
	candidate->voters |= 1u << voter;
}

static uint64_t winner(const struct poll *poll, unsigned int min_votes)
{
	unsigned int most = min_votes - 1;
	uint64_t found = 0;

	for (const struct candidate *next = poll->candidates; next < poll->candidates + poll->count;
	     next++) {
		unsigned int votes =
			next->variable ? (unsigned int)__builtin_popcount(next->voters) : 0;

		if (votes > most)
			found = next->variable;
		else if (votes == most && next->variable != found)
			found = 0;
		most = KS_MAX(most, votes);
	}
	return found;
}

/* Returns false if the variable stays unknown although enough of its functions exist. */
static bool follow(struct ks_guest_kernel *kernel, const struct recipe *recipe)
{
	uint64_t *variable = ks_known_symbol_at(&kernel->at, recipe->member);
	uint64_t functions[MAX_FUNCTIONS] = { 0 };
	struct poll poll = { .count = 0 };
	unsigned int voters = 0;

	if (*variable || (recipe->machine && strcmp(recipe->machine, kernel->arch->machine) != 0))
		return true;
	for (size_t i = 0; i < MAX_FUNCTIONS && recipe->functions[i]; i++) {
		KS_SCOPED(ks_references) references = { 0 };
		uint64_t function =
			ks_guest_function_references(kernel, recipe->functions[i], &references);
		const struct finder finder = { kernel, &references };
		unsigned int voter = 0;

		/* Two names of one function have one vote. */
		while (functions[voter] && functions[voter] != function)
			voter++;
		voters += function && !functions[voter];
		functions[voter] = function;
		KS_VEC_FOR_EACH(reference, &references)
			if (reference->use & recipe->uses)
				vote(&poll, &finder, recipe, reference->gva, voter);
	}
	*variable = winner(&poll, recipe->min_votes);
	return *variable || voters < recipe->min_votes;
}

static bool follow_all(struct ks_guest_kernel *kernel, const struct recipe *recipes, size_t count)
{
	bool has_all = true;

	for (size_t i = 0; i < count; i++)
		has_all &= follow(kernel, &recipes[i]);
	return has_all;
}

#define FOLLOW_ALL(kernel, recipes) follow_all(kernel, recipes, KS_ARRAY_LEN(recipes))

bool ks_guest_find_image_variables(struct ks_guest_kernel *kernel)
{
	bool has_all = FOLLOW_ALL(kernel, image_recipes);

	return (!kernel->at.orc_setup || FOLLOW_ALL(kernel, orc_recipes)) && has_all;
}

static uint64_t find_in_btf(const void *kernel, const char *name)
{
	return ks_guest_per_cpu_symbol(kernel, name);
}

bool ks_guest_find_variables(struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;
	bool has_all = FOLLOW_ALL(kernel, task_recipes);

	ks_known_symbols_add_per_cpu(&kernel->at, find_in_btf, kernel);
	has_all &= FOLLOW_ALL(kernel, other_recipes);
	if (!at->irq_stack || kernel->arch != &ks_guest_x86_64)
		return has_all;
	for (size_t i = 0; i < KS_ARRAY_LEN(irq_recipes); i++)
		if (!at->irq_stack_flag && !at->irq_count)
			follow(kernel, &irq_recipes[i]);
	return has_all && (at->irq_stack_flag || at->irq_count);
}
