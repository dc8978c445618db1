#include "fake_guest.h"

#include <bpf/btf.h>
#include <elf.h>

#define PAGE_BYTES 4096
#define TEXT_BYTES 4096
#define ROW_GPA (FAKE_TEXT_GPA + (1 << 19))
#define ROW_NUMBERS 8192
#define JIFFIES_READ_AT 992

struct builder {
	struct fake_guest *guest;
	KS_VEC(struct fake_symbol) symbols;
	struct ks_arena names;
	KS_VEC(struct fake_symbol) variables; /* also those that kallsyms does not list */
	uint64_t spare_text_gva;
};

uint8_t *fake_at(const struct fake_guest *guest, uint64_t gva)
{
	return guest->bytes + FAKE_TEXT_GPA + (gva - guest->text_gva);
}

static uint64_t gpa_of(const struct fake_guest *guest, uint64_t gva)
{
	return (uint64_t)(fake_at(guest, gva) - guest->bytes);
}

void fake_put(const struct fake_guest *guest, uint64_t gva, uint64_t word)
{
	ks_store_u64(fake_at(guest, gva), word, false);
}

void fake_add(const struct fake_guest *guest, uint64_t gva, int64_t amount)
{
	fake_put(guest, gva, ks_load_u64(fake_at(guest, gva), false) + (uint64_t)amount);
}

void fake_set_code_page(const struct fake_guest *guest, uint64_t gpa)
{
	fake_put(guest, guest->user_table_gva + 8, gpa | 3);
}

static uint64_t reserve(struct fake_guest *guest, size_t size)
{
	uint64_t align = size >= PAGE_BYTES ? PAGE_BYTES : size >= 256 ? 256 : 8;
	uint64_t gva = KS_ALIGN_UP(guest->end_gva, align);

	guest->end_gva = gva + size;
	return gva;
}

static uint64_t place(struct fake_guest *guest, const void *data, size_t size)
{
	uint64_t gva = reserve(guest, size);

	memcpy(fake_at(guest, gva), data, size);
	return gva;
}

#define WORDS(guest, ...)                                                                          \
	place(guest, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))
#define STRING(guest, text) place(guest, text, strlen(text) + 1)

static uint64_t name(struct builder *builder, const char *typed_name, uint64_t gva)
{
	if (*typed_name != 'T')
		KS_VEC_PUSH(&builder->variables, (struct fake_symbol){ gva, typed_name + 1 });
	if (*typed_name == 'T' || !builder->guest->options.no_variables)
		KS_VEC_PUSH(&builder->symbols, (struct fake_symbol){ gva, typed_name });
	return gva;
}

/* Maps a page, or with a @last_shift of 21 a block of 2 MiB. Returns the root's gva. */
static uint64_t map(struct fake_guest *guest, uint64_t gva, uint64_t gpa, unsigned int last_shift)
{
	bool x86 = guest->options.arch == &ks_guest_x86_64;
	uint64_t root = reserve(guest, PAGE_BYTES), table = root;

	for (unsigned int shift = guest->options.five_levels ? 48 : 39;; shift -= 9) {
		uint64_t slot = table + 8 * (gva >> shift & (shift == 48 && !x86 ? 15 : 511));

		if (shift == last_shift) {
			fake_put(guest, slot, gpa | (shift == 12 ? 3 : x86 ? 0x81 : 1));
			return root;
		}
		table = reserve(guest, PAGE_BYTES);
		fake_put(guest, slot, gpa_of(guest, table) | 3);
	}
}

static void put_branch(struct fake_guest *guest, uint8_t opcode, enum fake_function from,
		       unsigned int call, enum fake_function to)
{
	uint64_t after = fake_return(guest, from, call);

	if (guest->options.arch == &ks_guest_arm64) {
		ks_store_u32(fake_at(guest, after - 4), 0x94000000, false);
		return;
	}
	*fake_at(guest, after - 5) = opcode;
	ks_store_u32(fake_at(guest, after - 4), (uint32_t)(fake_function(guest, to) - after),
		     false);
}

static void add_text(struct builder *builder)
{
	static const char *const names[] = {
		"Tentry",    "Tread",	   "Tcopy",	    "Twrapper", "Tmix",
		"Tdispatch", "Tinterrupt", "Tswitch_stack", "Thandler",
	};
	struct fake_guest *guest = builder->guest;

	size_t more = guest->options.more_functions;

	name(builder, "T_stext", reserve(guest, TEXT_BYTES + 6 * more));
	builder->spare_text_gva = reserve(guest, guest->options.uses_variables ? PAGE_BYTES : 0);
	for (enum fake_function function = 0; function < FAKE_FUNCTIONS; function++)
		name(builder, names[function], fake_function(guest, function));
	name(builder, "Tjiffies_read", guest->text_gva + JIFFIES_READ_AT);
	for (size_t i = 0; i < 512 + more; i++)
		name(builder, ks_arena_format(&builder->names, "Tfiller_%zu", i),
		     guest->text_gva + 1024 + 6 * i);
	name(builder, "T_etext", guest->end_gva);
	put_branch(guest, 0xe8, FAKE_ENTRY, 0, FAKE_READ);
	put_branch(guest, 0xe8, FAKE_READ, 0, FAKE_COPY);
	put_branch(guest, 0xe8, FAKE_READ, 1, FAKE_WRAPPER);
	put_branch(guest, 0xe8, FAKE_COPY, 0, FAKE_MIX);
	put_branch(guest, 0xe9, FAKE_WRAPPER, 0, FAKE_MIX);
	put_branch(guest, 0xe8, FAKE_INTERRUPT, 0, FAKE_SWITCH_STACK);
	put_branch(guest, 0xe8, FAKE_SWITCH_STACK, 0, FAKE_HANDLER);
	for (enum fake_function caller = FAKE_ENTRY; caller <= FAKE_DISPATCH;
	     caller += FAKE_DISPATCH)
		memcpy(fake_at(guest, fake_return(guest, caller, 1) - 2), "\xff\xd0", 2);
}

static void add_orc(struct builder *builder)
{
	struct fake_guest *guest = builder->guest;
	enum fake_orc format = guest->options.orc;
	uint64_t ips = name(builder, "R__start_orc_unwind_ip",
			    reserve(guest, sizeof(int32_t) * FAKE_FUNCTIONS));

	name(builder, "R__stop_orc_unwind_ip", guest->end_gva);

	uint64_t entries =
		name(builder, "R__start_orc_unwind", reserve(guest, (size_t)6 * FAKE_FUNCTIONS));

	for (size_t i = 0; i < FAKE_FUNCTIONS; i++) {
		bool is_entry = i == FAKE_ENTRY || i == FAKE_INTERRUPT;
		uint8_t *entry = fake_at(guest, entries + 6 * i);

		ks_store_u32(
			fake_at(guest, ips + 4 * i),
			(uint32_t)(fake_function(guest, (enum fake_function)i) - (ips + 4 * i)),
			false);
		entry[0] = is_entry ? 0 : FAKE_FRAME_BYTES;
		entry[4] = i == FAKE_SWITCH_STACK ? 9 : format == FAKE_ORC_7 ? 3 : 5;
		entry[5] = (uint8_t)((format == FAKE_ORC_OLD ? 0 : 2) + is_entry);
	}
}

/* Each struct is its members in turn, a word each, unless a type or a count of words follows. */
static const char *const structs[] = {
	"module_memory base size",
	"kernfs_node id parent name",
	"kobject sd",
	"module_kobject kobj:kobject",
	"module state list/2 name/7 kallsyms mem:module_memory syms num_syms mkobj:module_kobject",
	"bpf_ksym lnode/2 start end name/4",
	"kernel_symbol value_offset",
	"ids pid tgid",
	"rb_node color rb_right rb_left",
	"rb_root rb_node",
	"maple_tree ma_root",
	"maple_range_64 parent pivot/15 slot/16",
	"maple_arange_64 parent pivot/9 slot/10",
	"vm_area_struct vm_start vm_end vm_mm vm_flags vm_file vm_pgoff vm_rb:rb_node",
	"path mnt dentry",
	"file f_path:path f_inode f_mapping",
	"inode i_ino i_generation i_size i_mtime_sec i_mtime_nsec i_mapping i_dentry i_sb",
	"super_block s_mounts",
	"xarray xa_head",
	"address_space host i_pages:xarray",
	"xa_node shift slots/64 tags",
	"page flags compound_head mapping index",
	"cgroup kn",
	"qstr name",
	"dentry d_parent d_name:qstr d_inode d_alias",
	"vfsmount mnt_root mnt_sb",
	"mount mnt_parent mnt_mountpoint mnt:vfsmount",
};

static const char *const upstream_structs[] = {
	"mod_kallsyms symtab num_symtab strtab typetab",
	"task_struct real_parent parent :ids comm/2 stack mm self_exec_id",
	NULL,
};

/* RH_KABI_USE and RH_KABI_REPLACE make a union of the old member and the new. */
static const char *const rhel_8_structs[] = {
	"mod_kallsyms symtab num_symtab strtab",
	"task_struct_rh parent_exec_id self_exec_id",
	"hidden_slot rh_reserved4",
	"|used_slot task_struct_rh rh_kabi_hidden_4:hidden_slot",
	"hidden_member unused stack",
	"|replaced rh_kabi_hidden_9:hidden_member comm/2",
	"rest mm rh_reserved_self_exec_id :used_slot",
	"task_struct real_parent parent :ids :replaced stack :rest",
	NULL,
};

static void add_struct(struct btf *btf, int word, const char *text, const char *lacks)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);
	char *rest = copy;
	bool is_union = *text == '|';
	int id = (is_union ? btf__add_union : btf__add_struct)(btf, strsep(&rest, " ") + is_union,
							       0);
	uint32_t size = 0;

	for (char *member; (member = strsep(&rest, " "));) {
		char *suffix = member + strcspn(member, ":/"), mark = *suffix;
		int type = mark == ':' ? btf__find_by_name(btf, suffix + 1) : word;

		*suffix = '\0';
		if (!lacks || strcmp(member, lacks) != 0)
			btf__add_field(btf, member, type, is_union ? 0 : 8 * size, 0);

		uint32_t bytes = btf__type_by_id(btf, (uint32_t)type)->size *
				 (mark == '/' ? (uint32_t)strtoul(suffix + 1, NULL, 10) : 1);

		size = is_union ? KS_MAX(size, bytes) : size + bytes;
	}
	((struct btf_type *)btf__type_by_id(btf, (uint32_t)id))->size = size;
}

static void add_btf(struct builder *builder)
{
	const struct fake_options *options = &builder->guest->options;
	struct btf *btf = btf__new_empty();
	int word = btf__add_int(btf, "long", 8, 0);
	uint32_t size;

	for (size_t i = 0; i < KS_ARRAY_LEN(structs); i++)
		add_struct(btf, word, structs[i], options->lacks);
	for (const char *const *text = options->rhel_8 ? rhel_8_structs : upstream_structs; *text;
	     text++)
		add_struct(btf, word, *text, options->lacks);
	add_struct(btf, word,
		   options->rb_tree ? "mm_struct pgd mm_rb:rb_root"
				    : "mm_struct pgd mm_mt:maple_tree",
		   options->lacks);
	add_struct(btf, word,
		   options->arch == &ks_guest_x86_64 ? "pt_regs all/21"
						     : "pt_regs all/38 stackframe/4",
		   options->lacks);
	btf__add_enum(btf, "pageflags", 4);
	btf__add_enum_value(btf, "PG_uptodate", __builtin_ctz(FAKE_PAGE_UPTODATE));

	const void *data = btf__raw_data(btf, &size);

	builder->guest->btf_gva = name(builder, "R__start_BTF", place(builder->guest, data, size));
	builder->guest->btf_end_gva = name(builder, "R__stop_BTF", builder->guest->end_gva);
	btf__free(btf);
}

static void add_module(struct builder *builder)
{
	static const char strings[] = "\0fs_open\0fs_helper\0__ksymtab_fs_open";
	struct fake_guest *guest = builder->guest;
	uint64_t text = guest->module_text_gva = reserve(guest, 256), exports = reserve(guest, 8);
	uint64_t exported = STRING(guest, "fs_open");
	Elf64_Sym table[] = { { 0 },
			      { .st_name = 1, .st_value = text },
			      { .st_name = 9, .st_value = text + 64 },
			      { .st_name = 19, .st_value = exports } };

	for (size_t i = 0; guest->options.rhel_8 && i < KS_ARRAY_LEN(table); i++)
		table[i].st_info = (uint8_t) "UTTr"[i];

	uint64_t names = guest->module_names_gva = place(guest, strings, sizeof(strings));
	uint64_t symbols = WORDS(guest, place(guest, table, sizeof(table)), KS_ARRAY_LEN(table),
				 names, STRING(guest, "UTTr"));
	uint64_t head = name(builder, "Dmodules", reserve(guest, 16));

	fake_put(guest, exports, (exported - exports - 4) << 32 | (uint32_t)(text - exports));
	guest->module_load_id_gva = WORDS(guest, 1);
	guest->module_gva = WORDS(guest, 0, head, head, 0, 0, 0, 0, 0, 0, 0, symbols, text, 256,
				  exports, 1, guest->module_load_id_gva);
	memcpy(fake_at(guest, guest->module_gva + FAKE_MODULE_NAME), "fakefs", 7);
	fake_put(guest, head, guest->module_gva + 8);
	fake_put(guest, head + 8, guest->module_gva + 8);
}

static void add_program(struct builder *builder)
{
	struct fake_guest *guest = builder->guest;
	uint64_t text = guest->program_text_gva = reserve(guest, 64);
	uint64_t head = name(builder, "Dbpf_kallsyms", reserve(guest, 16));

	guest->program_gva = WORDS(guest, head, head, text, text + 64, 0, 0, 0, 0);
	memcpy(fake_at(guest, guest->program_gva + FAKE_PROGRAM_NAME), "bpf_prog_a", 11);
	fake_put(guest, head, guest->program_gva);
	fake_put(guest, head + 8, guest->program_gva);
}

/* A file "bin/app" in a file system that is mounted on /mnt. */
static uint64_t add_file(struct fake_guest *guest)
{
	uint64_t roots[2], slash = STRING(guest, "/");

	for (size_t i = 0; i < KS_ARRAY_LEN(roots); i++) {
		roots[i] = WORDS(guest, 0, slash);
		fake_put(guest, roots[i], roots[i]);
	}

	uint64_t outer = WORDS(guest, 0, roots[0], roots[0]);
	uint64_t inner =
		WORDS(guest, outer, WORDS(guest, roots[0], STRING(guest, "mnt")), roots[1], 0);
	uint64_t folder = WORDS(guest, roots[1], STRING(guest, "bin"));

	fake_put(guest, outer, outer);
	guest->file_name_gva = STRING(guest, "app");

	uint64_t dentry = WORDS(guest, folder, guest->file_name_gva, 0, 0),
		 super = WORDS(guest, inner);

	guest->inode_gva = WORDS(guest, 12, 0, 1 << 20, 0, 0, 0, dentry + 24, super);
	fake_put(guest, dentry + 16, guest->inode_gva);
	fake_put(guest, inner + 24, super);
	return WORDS(guest, inner + 16, dentry, guest->inode_gva);
}

/* The folio's pages follow the header's in RAM, and each begins with its own index. */
static void add_page_cache(struct builder *builder, uint64_t header_gva)
{
	const uint64_t page_bytes = 32, node_bytes = 66 * UINT64_C(8);
	struct fake_guest *guest = builder->guest;
	uint64_t data = reserve(guest, UINT64_C(4) * PAGE_BYTES), root = reserve(guest, node_bytes);
	uint64_t low = reserve(guest, node_bytes), high = reserve(guest, node_bytes);
	uint64_t cache = guest->cache_gva = WORDS(guest, guest->inode_gva, root + 2);
	uint64_t first = WORDS(guest, FAKE_PAGE_UPTODATE, 0, cache, 0);

	guest->folio_gva = WORDS(guest, FAKE_PAGE_UPTODATE, 0, cache, 64);
	guest->folio_gpa = gpa_of(guest, data);
	for (uint64_t i = 0; i < 4; i++) {
		if (i)
			WORDS(guest, 0, guest->folio_gva + 1, 0, 0);
		fake_put(guest, high + 8 + 8 * i, i ? 2 : guest->folio_gva);
		fake_put(guest, data + i * PAGE_BYTES, 64 + i);
	}
	fake_put(guest, root, 6);
	fake_put(guest, root + 8, low + 2);
	fake_put(guest, root + 16, high + 2);
	fake_put(guest, low + 8, first);
	fake_put(guest, guest->inode_gva + 40, cache);
	name(builder, "Dvmemmap_base",
	     WORDS(guest, first - gpa_of(guest, header_gva) / PAGE_BYTES * page_bytes));
}

static uint64_t add_elf_header(struct fake_guest *guest)
{
	struct {
		Elf64_Ehdr head;
		Elf64_Phdr notes;
		Elf64_Nhdr note;
		char name[4], id[4];
	} file = {
		{ { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB },
		  .e_machine = EM_X86_64,
		  .e_phoff = sizeof(Elf64_Ehdr),
		  .e_phnum = 1 },
		{ PT_NOTE, .p_offset = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr), .p_filesz = 20 },
		{ 4, 4, NT_GNU_BUILD_ID },
		"GNU",
		{ 0x12, 0x34, 0x56, 0x78 },
	};
	uint64_t page = reserve(guest, PAGE_BYTES);

	memcpy(fake_at(guest, page), &file, sizeof(file));
	return page;
}

static uint64_t add_maple_tree(struct fake_guest *guest, uint64_t header, uint64_t code)
{
	uint64_t root = reserve(guest, 256), empty = reserve(guest, 256),
		 leaf = reserve(guest, 256);

	fake_put(guest, root + 8, 0xffff);
	fake_put(guest, root + 80, empty | 1 << 3 | 4);
	fake_put(guest, root + 88, leaf | 1 << 3 | 4);
	for (uint64_t i = 0; i < 3; i++)
		fake_put(guest, leaf + 8 + 8 * i, FAKE_USER_GVA + i * PAGE_BYTES - 1);
	fake_put(guest, leaf + 136, header);
	fake_put(guest, leaf + 144, code);
	return root | 3 << 3 | 6;
}

static void add_task(struct builder *builder)
{
	struct fake_guest *guest = builder->guest;
	uint64_t user = FAKE_USER_GVA, file = add_file(guest);
	uint64_t elf_header = add_elf_header(guest);

	if (guest->options.page_cache)
		add_page_cache(builder, elf_header);

	uint64_t mm = WORDS(guest, map(guest, user, gpa_of(guest, elf_header), 12), 0);
	uint64_t code = WORDS(guest, user + 0x1000, user + 0x2000, mm, 5, file, 1, 0, 0, 0);
	uint64_t header = WORDS(guest, user, user + 0x1000, mm, 1, file, 0, 0, code + 48, 0);
	uint64_t stack = guest->text_gva - UINT64_C(0x100000);

	/* The lowest of the task's page tables was made last, just before its mm_struct. */
	guest->user_table_gva = mm - PAGE_BYTES;
	guest->code_vma_gva = code;
	fake_put(guest, mm + 8,
		 guest->options.rb_tree ? header + 48 : add_maple_tree(guest, header, code));

	uint64_t extension = WORDS(guest, 0, 1);

	guest->task = (struct ks_guest_task){
		WORDS(guest, 0, 0, FAKE_PID, FAKE_PID, 0, 0, stack, mm, !guest->options.rhel_8,
		      extension),
		stack,
		mm,
		1,
		FAKE_PID,
		FAKE_PID,
		.comm = "app",
	};

	uint64_t slice =
		WORDS(guest, 0, WORDS(guest, 0, 0, STRING(guest, "")), STRING(guest, "web.slice"));

	guest->task.cgroup_gva = WORDS(guest, WORDS(guest, 0, slice, STRING(guest, "app.scope")));
	fake_put(guest, name(builder, "Dinit_task", guest->task.gva), guest->task.gva);
	fake_put(guest, guest->task.gva + 8, guest->task.gva);
}

/* Two CPUs, of which the second is vCPU 18. */
static void add_cpus(struct builder *builder)
{
	struct fake_guest *guest = builder->guest;
	uint64_t first = WORDS(guest, guest->task.gva, 0, guest->task.gva, 18);

	name(builder, "Dcurrent_task", first);
	name(builder, "Dx86_cpu_to_apicid", first + 8);
	name(builder, "D__cpu_logical_map", WORDS(guest, 0, 0x102));
	name(builder, "D__per_cpu_offset", WORDS(guest, 0, 16));
	name(builder, "Dnr_cpu_ids", WORDS(guest, 2));
}

/* mov jiffies(%rip), %rax after a tracing stub; or bti, adrp and ldr. Then ret. */
static void put_jiffies_read(const struct fake_guest *guest)
{
	uint64_t gva = guest->text_gva + JIFFIES_READ_AT, jiffies = guest->jiffies_gva;
	uint32_t pages = (uint32_t)((jiffies >> 12) - (gva >> 12));
	uint8_t *code = fake_at(guest, gva);

	if (guest->options.arch == &ks_guest_x86_64) {
		memcpy(code, (uint8_t[]){ 0x0f, 0x1f, 0x44, 0, 0, 0x48, 0x8b, 0x05 }, 8);
		ks_store_u32(code + 8, (uint32_t)(jiffies - (gva + 12)), false);
		code[12] = 0xc3;
		return;
	}
	ks_store_u32(code, 0xd503245f, false);
	ks_store_u32(code + 4, 0x90000001 | (pages & 3) << 29 | pages >> 2 << 5, false);
	ks_store_u32(code + 8, 0xf9400020 | (uint32_t)(jiffies % PAGE_BYTES / 8) << 10, false);
	ks_store_u32(code + 12, 0xd65f03c0, false);
}

static void add_variables(struct builder *builder)
{
	struct fake_guest *guest = builder->guest;
	uint64_t root = map(guest, guest->text_gva, FAKE_TEXT_GPA, 21);
	uint64_t offset = guest->text_gva - FAKE_TEXT_GPA;

	guest->hint = (struct ks_guest_hint){ gpa_of(guest, root), .code_gva = guest->text_gva };
	guest->jiffies_gva = name(builder, "Djiffies_64", WORDS(guest, FAKE_FIRST_TICK));
	guest->uevents_gva = name(builder, "Duevent_seqnum", WORDS(guest, 100));
	put_jiffies_read(guest);
	name(builder, "Dinit_top_pgt", root);
	guest->banner_gva =
		name(builder, "Dlinux_banner", STRING(guest, "Linux version 6.99-fake (a@b)"));
	name(builder, "Dphys_base", WORDS(guest, KS_X86_KERNEL_MAP_GVA - offset));
	name(builder, "Dkimage_voffset", WORDS(guest, offset));
	name(builder, "Dmax_pfn", WORDS(guest, FAKE_RAM_BYTES / PAGE_BYTES));
}

static uint64_t variable(const struct builder *builder, const char *wanted)
{
	KS_VEC_FOR_EACH(symbol, &builder->variables)
		if (!strcmp(symbol->name, wanted))
			return symbol->address;
	return 0;
}

/* "mov gva(%rip), %rax", for this CPU with a prefix; or adrp, add and ldr. */
static uint64_t put_load(const struct fake_guest *guest, uint64_t at, uint64_t gva,
			 bool of_this_cpu)
{
	uint8_t *code = fake_at(guest, at);
	uint32_t pages = (uint32_t)((gva >> 12) - (at >> 12));

	if (guest->options.arch == &ks_guest_x86_64) {
		memcpy(code, (uint8_t[]){ of_this_cpu ? 0x65 : 0x90, 0x48, 0x8b, 0x05 }, 4);
		ks_store_u32(code + 4, (uint32_t)(gva - (at + 8)), false);
		return at + 8;
	}
	ks_store_u32(code, 0x90000001 | (pages & 3) << 29 | pages >> 2 << 5, false);
	ks_store_u32(code + 4, 0x91000021 | (uint32_t)(gva % PAGE_BYTES) << 10, false);
	ks_store_u32(code + 8, 0xf9400020, false);
	return at + 12;
}

/* Each function first reads a variable that is not the one sought. */
static void add_user(struct builder *builder, const char *function, uint64_t first, uint64_t second,
		     bool of_this_cpu)
{
	const struct fake_guest *guest = builder->guest;
	uint64_t at = name(builder, function, builder->spare_text_gva);

	at = put_load(guest, put_load(guest, at, guest->banner_gva, false), first, of_this_cpu);
	put_load(guest, at, second ?: guest->banner_gva, false);
	builder->spare_text_gva += 64;
}

/* The CPUs' areas are two pages of the image, which a second entry of the root table maps too. */
static void add_users(struct builder *builder)
{
	struct fake_guest *guest = builder->guest;
	const uint64_t alias = -(UINT64_C(16) << 39), root = variable(builder, "init_top_pgt");
	uint64_t slot = root + 8 * (guest->text_gva >> 39 & 511),
		 modules = variable(builder, "modules");
	uint64_t areas = reserve(guest, (size_t)3 * PAGE_BYTES), first = reserve(guest, 256);
	uint64_t offsets = WORDS(guest, alias, alias + PAGE_BYTES, 0);

	fake_put(guest, slot - UINT64_C(8) * 16, ks_load_u64(fake_at(guest, slot), false));
	guest->init_task_gva = first;
	for (uint64_t at = 0; at < 3; at++)
		fake_put(guest, first + (at < 2 ? 8 * at : 128), first);
	memcpy(fake_at(guest, first + 32), "swapper/0", 10);
	fake_put(guest, areas, guest->task.gva);
	fake_put(guest, areas + 64, first);
	fake_put(guest, areas + PAGE_BYTES, guest->task.gva);
	fake_put(guest, areas + PAGE_BYTES + 8, 18);

	add_user(builder, "Tvmalloc_to_page", WORDS(guest, root), 0, false);
	add_user(builder, "T__virt_addr_valid", variable(builder, "phys_base"), 0, false);
	add_user(builder, "Tper_cpu_ptr_to_phys", variable(builder, "phys_base"),
		 variable(builder, "kimage_voffset"), false);
	add_user(builder, "Tidle_task", offsets, areas + 64, false);
	add_user(builder, "T__switch_to", areas, 0, true);
	add_user(builder, guest->options.arch == &ks_guest_x86_64 ? "Tsys_gettid" : "Tel0_sync",
		 areas, 0, true);
	add_user(builder, "Tapic_default_calc_apicid", areas + 8, 0, false);
	add_user(builder, "Tarch_match_cpu_phys_id.isra.0", areas + 8,
		 variable(builder, "__cpu_logical_map"), false);
	add_user(builder, "Tprint_modules", modules, variable(builder, "bpf_kallsyms"), false);
	add_user(builder, "Tfind_module_all", modules, 0, false);
	if (!guest->options.no_btf)
		add_user(builder, "Tbtf_vmlinux_read", 0, 0, false);
}

static int compare_symbols(const void *a, const void *b)
{
	return KS_COMPARE(((const struct fake_symbol *)a)->address,
			  ((const struct fake_symbol *)b)->address);
}

/*
 * A real table of addresses is so long that a probe hits it.
 * A row of numbers stands in for that.
 */
static void add_kallsyms(struct builder *builder)
{
	struct fake_guest *guest = builder->guest;
	KS_SCOPED(ks_buf) tables = { 0 };

	for (uint32_t i = 0; i < ROW_NUMBERS; i++)
		ks_store_u32(guest->bytes + ROW_GPA + sizeof(i) * i, 16 * i, false);
	guest->end_gva = KS_ALIGN_UP(guest->end_gva, PAGE_BYTES);
	guest->kallsyms_gva = guest->end_gva;
	KS_VEC_SORT(&builder->symbols, compare_symbols);
	fake_kallsyms_write(&tables, guest->end_gva, guest->options.kallsyms_layout,
			    builder->symbols.items, builder->symbols.len);
	place(guest, tables.items, tables.len);
}

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	const struct fake_guest *guest = context;

	for (size_t i = 0; i < count; i++)
		out[i] = hva + i * PAGE_BYTES - guest->absent_gpa >= guest->absent_bytes;
}

static bool copy_out(void *context, uint64_t hva, void *to, size_t size)
{
	struct fake_guest *guest = context;

	guest->copies++;
	memcpy(to, guest->bytes + hva, size);
	return true;
}

void fake_guest_init(struct fake_guest *guest, struct fake_options options)
{
	struct builder builder = { .guest = guest };

	options.arch = options.arch ?: &ks_guest_x86_64;
	*guest = (struct fake_guest){ options, .bytes = ks_calloc(1, FAKE_RAM_BYTES) };
	guest->ram.source = (struct ks_ram_source){ find_resident, copy_out, guest, PAGE_BYTES };
	ks_ram_add(&guest->ram, (struct ks_ram_region){ .size = FAKE_RAM_BYTES });
	guest->text_gva = guest->end_gva =
		options.slide + (options.arch == &ks_guest_x86_64 ? UINT64_C(0xffffffff9a000000)
								  : UINT64_C(0xffffb3c480200000));
	add_text(&builder);
	if (options.arch == &ks_guest_x86_64 && options.orc != FAKE_NO_ORC)
		add_orc(&builder);
	if (!options.no_btf)
		add_btf(&builder);
	add_module(&builder);
	add_program(&builder);
	add_task(&builder);
	add_cpus(&builder);
	add_variables(&builder);
	if (options.uses_variables)
		add_users(&builder);
	if (!options.no_kallsyms)
		add_kallsyms(&builder);
	free(builder.symbols.items);
	free(builder.variables.items);
	ks_arena_fini(&builder.names);
}

void fake_guest_fini(struct fake_guest *guest)
{
	ks_ram_fini(&guest->ram);
	free(guest->bytes);
}
