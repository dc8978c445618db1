#include "guest/kernel/code.h"

#include "guest/kernel/symbols.h"

/* A guest can make us hold at most this much for its modules. Real guests need a tenth of it. */
#define MAX_MODULE_BYTES ((size_t)256 << 20)
#define MAX_TEXTS 32768

static void text_fini(struct ks_guest_text *text)
{
	ks_kallsyms_free(text->functions);
	ks_kallsyms_list_fini(&text->symbols);
	ks_orc_table_fini(&text->orc);
}

static size_t text_bytes(const struct ks_guest_text *text)
{
	return text->symbols.names.len + text->orc.own_ips.len + text->orc.own_entries.len +
	       text->symbols.entries.len *
		       (sizeof(struct ks_kallsyms_entry) + sizeof(struct ks_symbol));
}

static void drop_modules(struct ks_guest_code *code)
{
	KS_VEC_FOR_EACH(text, &code->modules) {
		if (!*text)
			continue;
		code->generation++;
		code->module_bytes -= text_bytes(*text);
		text_fini(*text);
		free(*text);
	}
	free(code->modules.items);
}

struct ks_guest_code *ks_guest_code_new(struct ks_guest_kernel *kernel)
{
	struct ks_guest_code *code = KS_NEW(struct ks_guest_code);

	code->kernel = kernel;
	ks_guest_code_refresh(code);
	return code;
}

void ks_guest_code_free(struct ks_guest_code *code)
{
	if (!code)
		return;
	drop_modules(code);
	text_fini(&code->image);
	ks_map_fini(&code->image_functions);
	ks_arena_fini(&code->arena);
	free(code);
}

KS_DEFINE_ORDER(compare_modules, struct ks_guest_module, text_gva)

static int compare_texts(const void *a, const void *b)
{
	return compare_modules(&(*(struct ks_guest_text *const *)a)->module,
			       &(*(struct ks_guest_text *const *)b)->module);
}

void ks_guest_code_read_uevents(struct ks_guest_code *code)
{
	uint64_t gva = code->kernel->at.uevent_seqnum;
	uint64_t count = gva ? ks_guest_variable(code->kernel, gva) : code->now.round;

	/* The count reads as 0 while its page is not resident, and has then not changed either. */
	code->now.uevent = KS_MAX(code->now.uevent, count);
}

/* Tables that could not be read may have become resident since. */
static void allow_another_read(struct ks_guest_text *text)
{
	text->functions_read = text->functions;
	text->orc_read = text->orc.own_ips.len || !text->module.orc_count;
}

static void refresh_image(struct ks_guest_code *code)
{
	const struct ks_guest_kernel *kernel = code->kernel;

	code->image.module.text_gva = kernel->at.stext;
	code->image.module.text_size = kernel->at.etext - kernel->at.stext;
	code->image.orc_read = false;
	code->generation += code->kernel_serial != kernel->serial;
	code->kernel_serial = kernel->serial;
}

/* Whether one of the sorted @modules lies where @text does. */
static bool is_displaced(const struct ks_guest_text *text, const struct ks_guest_modules *modules,
			 size_t *next)
{
	const struct ks_guest_module *own = &text->module, *items = modules->items;

	while (*next < modules->len &&
	       items[*next].text_gva + items[*next].text_size <= own->text_gva)
		++*next;
	return *next < modules->len && items[*next].text_gva < own->text_gva + own->text_size;
}

void ks_guest_code_refresh(struct ks_guest_code *code)
{
	KS_SCOPED(ks_guest_modules) modules = { 0 };
	__typeof__(code->modules) texts = { 0 };
	struct ks_guest_text **known = code->modules.items;
	size_t next = 0;

	ks_vspace_forget(&code->kernel->space);
	memset(code->recent, 0, sizeof(code->recent));
	ks_guest_code_read_uevents(code);
	code->refreshed = code->now;
	refresh_image(code);

	bool is_whole = ks_guest_modules_list(code->kernel, &modules);

	/* Count again, since a listed module may have been loaded during the walk. */
	ks_guest_code_read_uevents(code);
	KS_VEC_SORT(&modules, compare_modules);
	KS_VEC_FOR_EACH(module, &modules) {
		struct ks_guest_text *text;

		while (next < code->modules.len && known[next]->module.text_gva < module->text_gva)
			next++;
		if (next < code->modules.len &&
		    ks_guest_module_equal(&known[next]->module, module)) {
			text = KS_TAKE(known[next]);
			next++;
			allow_another_read(text);
		} else {
			text = KS_NEW(struct ks_guest_text);
			*text = (struct ks_guest_text){ *module, .first_seen = code->now };
			code->generation++;
		}
		text->last_seen = code->refreshed;
		KS_VEC_PUSH(&texts, text);
	}
	/* A list that broke off, as at a page that is not resident, tells nothing of the rest. */
	next = 0;
	KS_VEC_FOR_EACH(text, &code->modules)
		if (*text && !is_whole && texts.len < MAX_TEXTS &&
		    !is_displaced(*text, &modules, &next))
			KS_VEC_PUSH(&texts, KS_TAKE(*text));
	drop_modules(code);
	KS_VEC_SORT(&texts, compare_texts);
	code->modules = texts;
}

size_t ks_guest_code_index_above(const struct ks_guest_code *code, uint64_t gva)
{
	size_t low = 0, high = code->modules.len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (code->modules.items[middle]->module.text_gva <= gva)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct ks_guest_text *ks_guest_code_text(struct ks_guest_code *code, uint64_t gva)
{
	if (ks_guest_text_holds(&code->image, gva))
		return &code->image;

	size_t above = ks_guest_code_index_above(code, gva);
	struct ks_guest_text *text = above ? code->modules.items[above - 1] : NULL;

	return text && ks_guest_text_holds(text, gva) ? text : NULL;
}

/* A module's functions end where its text does, which its symbols alone do not show. */
static void read_functions(struct ks_guest_code *code, struct ks_guest_text *text)
{
	size_t before = text_bytes(text);

	text->functions_read = true;
	if (code->module_bytes > MAX_MODULE_BYTES)
		return;
	ks_kallsyms_list_fini(&text->symbols);
	ks_guest_module_symbols(code->kernel, &text->module, &text->symbols);
	code->module_bytes += text_bytes(text) - before;
	text->functions = ks_kallsyms_new();
	text->functions->stext = text->module.text_gva;
	text->functions->etext = text->module.text_gva + text->module.text_size;
	KS_VEC_FOR_EACH(entry, &text->symbols.entries)
		if (ks_guest_text_holds(text, entry->address))
			ks_kallsyms_add(text->functions, entry->address, entry->type,
					ks_kallsyms_entry_name(&text->symbols, entry), NULL);
	if (ks_kallsyms_settle(text->functions, NULL))
		ks_kallsyms_free(KS_TAKE(text->functions));
}

/* A table that is still growing is freed when it does, so its names are copied too. */
static const struct ks_symbol *find_in_image(struct ks_guest_code *code, uint64_t gva)
{
	const struct ks_guest_kernel *kernel = code->kernel;
	const struct ks_kallsyms *functions = kernel->symbols->functions;
	const struct ks_symbol *shared =
		functions && ks_is_kernel_gva(gva)
			? ks_symtab_find(&functions->table, gva - kernel->shift)
			: NULL;
	struct ks_symbol *own = shared ? ks_map_get(&code->image_functions, shared->start) : NULL;

	if (own || !shared)
		return own;
	own = KS_ARENA_NEW(&code->arena, struct ks_symbol);
	*own = *shared;
	own->start += kernel->shift;
	if (!ks_guest_copy_is_whole(kernel->kallsyms_copy))
		own->name = ks_arena_strdup(&code->arena, shared->name);
	ks_map_put(&code->image_functions, shared->start, own);
	return own;
}

/* With page-table isolation, arm64 enters and leaves its kernel through a second mapping. */
static const struct ks_symbol *find_trampoline(struct ks_guest_code *code, uint64_t gva)
{
	struct ks_guest_kernel *kernel = code->kernel;
	const struct ks_known_symbols *at = &kernel->at;

	if (!at->trampoline || !at->trampoline_exit || !ks_is_kernel_gva(gva))
		return NULL;

	uint64_t gpa = ks_vspace_translate(&kernel->space, gva), own = gpa + kernel->image_offset;

	if (gpa == KS_NO_GPA || own < at->trampoline || own >= at->trampoline_end)
		return NULL;

	bool is_exit = own >= at->trampoline_exit;
	uint64_t start = is_exit ? at->trampoline_exit : at->trampoline;
	uint64_t end = is_exit ? at->trampoline_end : at->trampoline_exit;

	code->trampolines[is_exit] =
		(struct ks_symbol){ gva - (own - start), is_exit ? "tramp_exit" : "tramp_vectors",
				    (uint32_t)(end - start), .type = 't' };
	return &code->trampolines[is_exit];
}

const struct ks_symbol *ks_guest_code_function(struct ks_guest_code *code, uint64_t gva)
{
	/* The image also has the code that runs at boot, outside its text. */
	struct ks_guest_text *text = ks_guest_code_text(code, gva) ?: &code->image;

	if (text == &code->image)
		return find_in_image(code, gva) ?: find_trampoline(code, gva);
	if (!text->functions_read)
		read_functions(code, text);
	return text->functions ? ks_symtab_find(&text->functions->table, gva) : NULL;
}

static const struct ks_orc_table *orc_of(struct ks_guest_code *code, struct ks_guest_text *text)
{
	const struct ks_guest_module *module = &text->module;
	size_t before = text_bytes(text);

	if (text->orc_read || code->module_bytes > MAX_MODULE_BYTES)
		return &text->orc;
	text->orc_read = true;
	ks_orc_table_read(&text->orc, &code->kernel->space, module->orc_ips_gva,
			  module->orc_entries_gva, module->orc_count);
	/* If the module is gone, what was read may be of the one that took its place. */
	if (!ks_guest_module_is_loaded(code->kernel, module))
		ks_orc_table_fini(&text->orc);
	code->module_bytes += text_bytes(text) - before;
	return &text->orc;
}

bool ks_guest_code_has_orc(struct ks_guest_code *code)
{
	const struct ks_guest_kernel *kernel = code->kernel;

	if (!code->image.orc_read) {
		code->orc_serial += ks_orc_table_update(&code->image.orc, kernel);
		code->orc_format = ks_orc_format_of(&code->image.orc);
		code->image.orc_read = true;
	}
	/* While symbols are missing, so may be those that show ORC. Only x86-64 can have it. */
	return kernel->at.orc_ips || (kernel->arch == &ks_guest_x86_64 &&
				      (kernel->at.orc_setup || !kernel->symbols->is_complete));
}

struct ks_orc_rule ks_guest_code_rule(struct ks_guest_code *code, uint64_t gva)
{
	struct ks_guest_text *text = ks_guest_code_text(code, gva);

	if (!ks_guest_code_has_orc(code))
		return (struct ks_orc_rule){ 0 };
	/* The BPF compiler always keeps a frame pointer. */
	if (text && text->module.is_bpf)
		return KS_ORC_FRAME_POINTER;
	/* Only the image's table shows the format. */
	if (text && text != &code->image)
		return code->image.orc.entries_copy
			       ? ks_orc_find(orc_of(code, text), code->orc_format, gva)
			       : (struct ks_orc_rule){ .is_absent = true };
	/* The first CPU's idle task was called by the code that ran at boot. */
	if (text || ks_guest_code_function(code, gva))
		return ks_orc_find(&code->image.orc, code->orc_format, gva);
	return (struct ks_orc_rule){ 0 };
}

static struct ks_guest_site *slot_of(struct ks_guest_code *code, uint64_t gva)
{
	return &code->recent[ks_hash_pair(gva, 0) % KS_ARRAY_LEN(code->recent)];
}

void ks_guest_code_keep_site(struct ks_guest_code *code, struct ks_guest_site site)
{
	*slot_of(code, site.gva) = site;
}

struct ks_guest_site ks_guest_code_site(struct ks_guest_code *code, uint64_t gva)
{
	struct ks_guest_site *site = slot_of(code, gva);

	if (site->gva != gva)
		*site = (struct ks_guest_site){ gva, ks_guest_code_function(code, gva),
						ks_guest_code_rule(code, gva) };
	return *site;
}
