/* kallsyms.h - the symbols of one running kernel and its modules. */
#pragma once
#include "base/buf.h"
#include "base/build_id.h"
#include "base/error.h"
#include "base/interner.h"
#include "symbols/symtab.h"

struct ks_kallsyms {
	struct ks_symtab table;	    /* once settled: functions only, each with its size */
	struct ks_interner modules; /* a symbol's module, less 1, is the number of its name here */
	KS_VEC(uint64_t) module_starts; /* likewise by number: the lowest function of each */
	struct ks_build_id build_id;	/* where the source tells it */
	bool as_linked; /* from an image: KASLR has not moved them, and there are no modules */

	bool is_linux; /* false for the ELF file of another kernel, such as a unikernel */

	/* The symbols of these names, with an underscore before them; 0 if absent. */
	uint64_t text, stext, etext, sinittext, einittext, edata;

	size_t hidden;	    /* symbols whose address was given as 0 */
	struct ks_buf file; /* names may point into it */
};

/* An empty one, to be filled by ks_kallsyms_add() and then settled. */
struct ks_kallsyms *ks_kallsyms_new(void);
void ks_kallsyms_free(struct ks_kallsyms *syms);
KS_DEFINE_AUTO(ks_kallsyms)

/* In any order. @name is borrowed, as by ks_symtab_add(); @module is copied, and may be NULL. */
void ks_kallsyms_add(struct ks_kallsyms *syms, uint64_t address, char type, const char *name,
		     const char *module);

/* Fails, with a reason that names no file, if there is no function with an address. */
KS_MUST_CHECK int ks_kallsyms_settle(struct ks_kallsyms *syms, struct ks_error *err);

/* Parses text in the form of /proc/kallsyms, and takes over @text's memory. */
KS_MUST_CHECK int ks_kallsyms_parse(struct ks_buf *text, struct ks_kallsyms **out,
				    struct ks_error *err);

/* NULL for a symbol of the kernel itself. */
const char *ks_kallsyms_module(const struct ks_kallsyms *syms, const struct ks_symbol *symbol);

struct ks_module {
	const char *name;
	uint64_t start, size;
};

/* Yields the next module of text in the form of /proc/modules, which it cuts up in place. */
bool ks_modules_next(char **text, struct ks_module *module);
