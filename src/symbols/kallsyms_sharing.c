/* kallsyms_sharing.c - one table of a kernel's own functions serves all its boots and guests. */
#include <pthread.h>

#include "symbols/kallsyms.h"

struct ks_shared_functions {
	struct ks_symtab table; /* comes first, so that a pointer to it leads back here */
	size_t users;
	struct ks_shared_functions *next;
};

static struct ks_shared_functions *all_shared;
static pthread_mutex_t all_shared_lock = PTHREAD_MUTEX_INITIALIZER;

/* Only the functions themselves prove that two kernels are one. A guest can forge a build-id. */
static bool has_same(const struct ks_symtab *table, const struct ks_symbol *own, size_t count)
{
	const struct ks_symbol *theirs = table->symbols.items;

	if (table->symbols.len != count)
		return false;
	for (size_t i = 0; i < count; i++)
		if (own[i].start - own->start != theirs[i].start - theirs->start ||
		    own[i].size != theirs[i].size || own[i].type != theirs[i].type ||
		    strcmp(own[i].name, theirs[i].name) != 0)
			return false;
	return true;
}

static void copy_symbols(struct ks_symtab *to, const struct ks_symbol *from, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct ks_symbol symbol = from[i];

		symbol.name = ks_arena_strdup(&to->names, symbol.name);
		KS_VEC_PUSH(&to->symbols, symbol);
	}
	to->settled_len = to->symbols.len;
}

static const struct ks_symtab *share(const struct ks_symbol *own, size_t count)
{
	pthread_mutex_lock(&all_shared_lock);

	struct ks_shared_functions *shared = all_shared;

	while (shared && !has_same(&shared->table, own, count))
		shared = shared->next;
	if (!shared) {
		shared = KS_NEW(struct ks_shared_functions);
		KS_VEC_RESERVE(&shared->table.symbols, count);
		copy_symbols(&shared->table, own, count);
		shared->next = all_shared;
		all_shared = shared;
	}
	shared->users++;
	pthread_mutex_unlock(&all_shared_lock);
	return &shared->table;
}

void ks_kallsyms_share(struct ks_kallsyms *syms)
{
	const struct ks_symbol *symbols = syms->table.symbols.items;
	size_t count = syms->table.symbols.len, first = 0, end;
	struct ks_symtab rest = { 0 };

	while (first < count && symbols[first].start < ks_kallsyms_text(syms))
		first++;
	for (end = first; end < count && !symbols[end].module;)
		end++;
	if (syms->shared || end == first || !ks_kallsyms_text(syms))
		return;
	/* Verifying takes the shared table for all of the kernel's own functions. */
	for (size_t i = end; i < count; i++)
		if (!symbols[i].module)
			return;
	syms->shared = share(symbols + first, end - first);
	syms->shared_shift = symbols[first].start - syms->shared->symbols.items->start;
	KS_VEC_RESERVE(&rest.symbols, count - (end - first));
	copy_symbols(&rest, symbols, first);
	copy_symbols(&rest, symbols + end, count - end);
	ks_symtab_fini(&syms->table);
	ks_buf_fini(&syms->file);
	syms->table = rest;
}

void ks_kallsyms_leave_shared(struct ks_kallsyms *syms)
{
	struct ks_shared_functions *shared = (struct ks_shared_functions *)KS_TAKE(syms->shared);

	if (!shared)
		return;
	pthread_mutex_lock(&all_shared_lock);
	if (!--shared->users) {
		struct ks_shared_functions **link = &all_shared;

		while (*link != shared)
			link = &(*link)->next;
		*link = shared->next;
		ks_symtab_fini(&shared->table);
		free(shared);
	}
	pthread_mutex_unlock(&all_shared_lock);
}
