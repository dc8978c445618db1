/* code.h - all the code of a guest's kernel, by address: its image, modules and BPF programs. */
#pragma once
#include "base/map.h"
#include "guest/kernel/modules.h"
#include "guest/kernel/orc.h"

/* A point in time, as finely as it can be placed among loads of modules. Both numbers only grow. */
struct ks_guest_moment {
	uint64_t round;	 /* see loads.h */
	uint64_t uevent; /* the guest's own count, which grows when a module comes or goes */
};

/* The image, or one load of a module. Its tables are read when they are first needed. */
struct ks_guest_text {
	struct ks_guest_module module; /* the image has no name */
	uint64_t announcement;	       /* for the caller's use; 0 in a new one */
	struct ks_guest_moment first_seen, last_seen;
	uint64_t missed_round; /* the latest round in which it was not found loaded */

	struct ks_kallsyms_list symbols; /* the image has its kernel's, and these stay empty */
	struct ks_kallsyms *functions;
	struct ks_orc_table orc;
	bool functions_read, orc_read;
};

/* What the unwinder needs to know about an instruction. */
struct ks_guest_site {
	uint64_t gva;
	const struct ks_symbol *function; /* or NULL */
	struct ks_orc_rule rule;
};

struct ks_guest_code {
	struct ks_guest_kernel *kernel; /* borrowed */
	struct ks_guest_text image;
	KS_VEC(struct ks_guest_text *) modules; /* by address */
	struct ks_symbol trampolines[2];
	/* The image's table is shared, so each function that is asked for is copied, and shifted.
	 */
	struct ks_map image_functions;
	struct ks_arena arena;
	uint32_t kernel_serial;
	struct ks_orc_format orc_format;
	size_t module_bytes; /* of the tables that were read from modules */
	uint32_t generation; /* grows whenever a module comes or goes, or the kernel gains */
	uint32_t orc_serial; /* grows whenever pages of the image's ORC table have come in */
	struct ks_guest_site recent[8192];

	struct ks_guest_moment now;	  /* as of the round's beginning, or a refresh in it */
	struct ks_guest_moment refreshed; /* as of the latest refresh */
};

struct ks_guest_code *ks_guest_code_new(struct ks_guest_kernel *kernel);
void ks_guest_code_free(struct ks_guest_code *code);
KS_DEFINE_AUTO(ks_guest_code)

/* Reads the guest's count of uevents into code->now. */
void ks_guest_code_read_uevents(struct ks_guest_code *code);

/* Reads the lists of modules again. This may free texts and symbols that were handed out. */
void ks_guest_code_refresh(struct ks_guest_code *code);

static inline bool ks_guest_text_holds(const struct ks_guest_text *text, uint64_t gva)
{
	return gva - text->module.text_gva < text->module.text_size;
}

/* Returns the index of the first module that begins above @gva. */
size_t ks_guest_code_index_above(const struct ks_guest_code *code, uint64_t gva);

/* These two answer as of the latest refresh, and return NULL if nothing is known at @gva. */
struct ks_guest_text *ks_guest_code_text(struct ks_guest_code *code, uint64_t gva);
const struct ks_symbol *ks_guest_code_function(struct ks_guest_code *code, uint64_t gva);

/* Whether the kernel unwinds by ORC tables. If not, it keeps frame pointers. */
bool ks_guest_code_has_orc(struct ks_guest_code *code);

/* How to unwind from the instruction at @gva. */
struct ks_orc_rule ks_guest_code_rule(struct ks_guest_code *code, uint64_t gva);

/* Returns both the function and the rule, through a cache. */
struct ks_guest_site ks_guest_code_site(struct ks_guest_code *code, uint64_t gva);

/* Puts a site into that cache, until the next refresh at most. */
void ks_guest_code_keep_site(struct ks_guest_code *code, struct ks_guest_site site);
