/*
 * fake_guest.h - the RAM of a made-up guest, with all that kvmscope reads in a real one: page
 * tables, kallsyms, BTF, ORC tables, a module, a BPF program, and a task with two mappings of
 * /mnt/bin/app.
 */
#pragma once
#include "fake_kallsyms.h"
#include "guest/kernel/search.h"
#include "guest/unwind/snapshot.h"

#define FAKE_RAM_BYTES ((size_t)4 << 20)
#define FAKE_TEXT_GPA ((uint64_t)2 << 20)
#define FAKE_USER_GVA UINT64_C(0x400000) /* the ELF header; the code is in the page after it */
#define FAKE_PID 77
#define FAKE_STACK_BYTES 16384
#define FAKE_ARM64_REGS_FRAME 304

enum fake_orc { FAKE_ORC_6_4, FAKE_ORC_OLD, FAKE_ORC_7, FAKE_NO_ORC };

struct fake_options {
	const struct ks_guest_arch *arch; /* NULL stands for x86-64 */
	int kallsyms_layout;
	enum fake_orc orc;
	bool five_levels, rb_tree;
	bool no_btf, no_variables, no_kallsyms;
	/* With no_variables and four levels: it has an init_task, and code that uses its variables.
	 */
	bool uses_variables;
	size_t more_functions; /* of 6 bytes each */
	bool rhel_8; /* its structs have the wrappers and renamed members of RHEL 8's stable ABI */
	const char *lacks; /* the name of a member that no struct has, or NULL */
	bool page_cache;   /* it holds the file's first page, and its pages 64 to 67 as one folio */
	uint64_t slide;	   /* as by KASLR; a multiple of 2 MiB */
};

/*
 * Each has 64 bytes, and a frame of FAKE_FRAME_BYTES with its return address, unless it is an
 * entry. The calls are: entry > read; read > copy and > wrapper, which jumps to mix; copy > mix;
 * interrupt > switch_stack > handler. dispatch calls through a pointer.
 */
enum fake_function {
	FAKE_ENTRY,
	FAKE_READ,
	FAKE_COPY,
	FAKE_WRAPPER,
	FAKE_MIX,
	FAKE_DISPATCH,
	FAKE_INTERRUPT,
	FAKE_SWITCH_STACK,
	FAKE_HANDLER,
	FAKE_FUNCTIONS,
};

#define FAKE_FRAME_BYTES 24

struct fake_guest {
	struct fake_options options;
	uint8_t *bytes;
	struct ks_ram ram;
	struct ks_guest_hint hint;

	uint64_t text_gva, end_gva; /* all that is in use lies between */
	uint64_t btf_gva, btf_end_gva, kallsyms_gva, init_task_gva;
	uint64_t jiffies_gva, uevents_gva, banner_gva;
	uint64_t module_gva, module_text_gva, module_load_id_gva, module_names_gva;
	uint64_t program_gva, program_text_gva;
	uint64_t file_name_gva, inode_gva, code_vma_gva, user_table_gva;
	uint64_t cache_gva, folio_gva, folio_gpa; /* with a page cache */
	struct ks_guest_task task;

	uint64_t absent_gpa, absent_bytes; /* this part is not resident */
	size_t copies;			   /* from its RAM so far */
};

/* Where members lie in the made-up structs. */
#define FAKE_MODULE_NAME 24
#define FAKE_PROGRAM_NAME 32
#define FAKE_INODE_MODIFIED 24
#define FAKE_INODE_MODIFIED_NS 32
#define FAKE_PAGE_CACHE 16
#define FAKE_PAGE_UPTODATE 8
#define FAKE_FOLIO_OFFSET (UINT64_C(64) * 4096)
#define FAKE_VMA_END 8
#define FAKE_TASK_MM 56
#define FAKE_FIRST_TICK (UINT64_C(1) << 32)

/* It must stay in place. */
void fake_guest_init(struct fake_guest *guest, struct fake_options options);
void fake_guest_fini(struct fake_guest *guest);

uint8_t *fake_at(const struct fake_guest *guest, uint64_t gva);
void fake_put(const struct fake_guest *guest, uint64_t gva, uint64_t word);

/* Adds to the word at @gva. */
void fake_add(const struct fake_guest *guest, uint64_t gva, int64_t amount);

/* Puts the task's code into the page at @gpa. */
void fake_set_code_page(const struct fake_guest *guest, uint64_t gpa);

static inline uint64_t fake_function(const struct fake_guest *guest, enum fake_function function)
{
	return guest->text_gva + UINT64_C(64) * function;
}

/* The address after a function's first call, or with @call 1 its second. */
static inline uint64_t fake_return(const struct fake_guest *guest, enum fake_function function,
				   unsigned int call)
{
	return fake_function(guest, function) + UINT64_C(16) * (call + 1);
}
