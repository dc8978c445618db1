/* kallsyms.h - the symbols of one running kernel and its modules. */
#pragma once
#include "base/buf.h"
#include "base/build_id.h"
#include "base/error.h"
#include "base/interner.h"
#include "symbols/symtab.h"

struct ks_kallsyms {
	struct ks_symtab table; /* once settled: functions only, each with its size */
	/* Once shared, the kernel's own functions are here instead, at other addresses. */
	const struct ks_symtab *shared;
	uint64_t shared_shift;		/* is to be added to those */
	struct ks_interner modules;	/* module names, indexed by symbol->module - 1 */
	KS_VEC(uint64_t) module_starts; /* each module's lowest function, by the same index */
	struct ks_build_id build_id;	/* empty unless the source has one */
	bool as_linked; /* read from an image: link-time addresses, and no modules */

	bool is_linux; /* false for the ELF file of another kernel, such as a unikernel */

	/* The addresses of _text, _stext and so on; 0 if absent. */
	uint64_t text, stext, etext, sinittext, einittext, edata;

	size_t hidden;	    /* functions listed at address 0, as kptr_restrict does */
	struct ks_buf file; /* names may point into it */
};

/* Returns the start of the kernel's text, or 0 if the table does not say. */
static inline uint64_t ks_kallsyms_text(const struct ks_kallsyms *syms)
{
	return syms->text ?: syms->stext;
}

/* Returns an empty table, to be filled by ks_kallsyms_add() and then settled. */
struct ks_kallsyms *ks_kallsyms_new(void);
void ks_kallsyms_free(struct ks_kallsyms *syms);
KS_DEFINE_AUTO(ks_kallsyms)

/* Symbols may come in any order. @name is borrowed; @module is copied, and may be NULL. */
void ks_kallsyms_add(struct ks_kallsyms *syms, uint64_t address, char type, const char *name,
		     const char *module);

/* Sorts and sizes the functions. Fails if none has an address; the message names no file. */
KS_MUST_CHECK int ks_kallsyms_settle(struct ks_kallsyms *syms, struct ks_error *err);

/* Parses text in the form of /proc/kallsyms, and takes over @text's memory. */
KS_MUST_CHECK int ks_kallsyms_parse(struct ks_buf *text, struct ks_kallsyms **out,
				    struct ks_error *err);

/*
 * Moves the kernel's own functions of a settled table to one that all tables with the same
 * functions share, whatever KASLR did to them. Names that were taken from it before are void.
 */
void ks_kallsyms_share(struct ks_kallsyms *syms);
/* This is a part of ks_kallsyms_free(). */
void ks_kallsyms_leave_shared(struct ks_kallsyms *syms);

/* Returns the table that has the kernel's own functions. Add syms->shared_shift to its addresses.
 */
static inline const struct ks_symtab *ks_kallsyms_own_table(const struct ks_kallsyms *syms)
{
	return syms->shared ?: &syms->table;
}

/* Returns the function that covers @address, or one whose name is NULL. */
struct ks_symbol ks_kallsyms_find(const struct ks_kallsyms *syms, uint64_t address);

/* Returns the name of @symbol's module, or NULL for a symbol of the kernel itself. */
const char *ks_kallsyms_module(const struct ks_kallsyms *syms, const struct ks_symbol *symbol);

struct ks_module {
	const char *name;
	uint64_t start, size;
};

/* Parses the next module from /proc/modules text, which it modifies. Returns false at the end. */
bool ks_modules_next(char **text, struct ks_module *module);
