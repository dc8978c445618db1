#include "symbols/kallsyms.h"

#include "base/text.h"

/* Nothing marks the end of a module's last function, so it gets this size, as in perf. */
#define LAST_SYMBOL_BYTES 4096

struct ks_kallsyms *ks_kallsyms_new(void)
{
	struct ks_kallsyms *syms = KS_NEW(struct ks_kallsyms);

	syms->is_linux = true;
	return syms;
}

void ks_kallsyms_free(struct ks_kallsyms *syms)
{
	if (!syms)
		return;
	ks_kallsyms_leave_shared(syms);
	ks_symtab_fini(&syms->table);
	ks_interner_fini(&syms->modules);
	free(syms->module_starts.items);
	ks_buf_fini(&syms->file);
	free(syms);
}

static KS_NOINLINE void note_section_bound(struct ks_kallsyms *syms, const char *name,
					   uint64_t address)
{
	const struct {
		const char *name;
		uint64_t *address;
	} bounds[] = {
		{ "_text", &syms->text },	    { "_stext", &syms->stext },
		{ "_etext", &syms->etext },	    { "_sinittext", &syms->sinittext },
		{ "_einittext", &syms->einittext }, { "_edata", &syms->edata },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(bounds); i++)
		if (!strcmp(name, bounds[i].name))
			*bounds[i].address = address;
}

static bool is_code(char type)
{
	return (type | 0x20) == 't' || (type | 0x20) == 'w';
}

/* Returns the module's number, or 0 if there are too many. Its symbols are usually adjacent. */
static uint16_t number_module(struct ks_kallsyms *syms, const char *module)
{
	const struct ks_interner *modules = &syms->modules;
	size_t number = modules->keys.len;

	if (!number || strcmp(modules->keys.items[number - 1].data, module) != 0)
		number = (size_t)ks_intern(&syms->modules, module, strlen(module)) + 1;
	return number <= UINT16_MAX ? (uint16_t)number : 0;
}

KS_ALWAYS_INLINE void ks_kallsyms_add(struct ks_kallsyms *syms, uint64_t address, char type,
				      const char *name, const char *module)
{
	struct ks_symbol symbol = { .start = address, .name = name, .type = type };

	if (KS_UNLIKELY(!address)) {
		syms->hidden += is_code(type);
		return;
	}
	/* Arm's $x and $d only mark where code and data begin. */
	if (*name == '$')
		return;

	if (module)
		symbol.module = number_module(syms, module);
	else if (name[0] == '_' && name[1] != '_')
		note_section_bound(syms, name, address);
	/* A module's data symbols are kept for now, since they bound the function before them. */
	if (module ? symbol.module : is_code(type))
		ks_symtab_add(&syms->table, symbol);
}

/* Returns the highest possible end of @symbol, which is at most its start if it is not in text. */
static uint64_t text_limit(const struct ks_kallsyms *syms, const struct ks_symbol *symbol,
			   const struct ks_symbol *next)
{
	uint64_t start = symbol->start;

	if (symbol->module || !syms->etext) {
		if (next && next->module == symbol->module)
			return next->start;
		/* The list was cut short here, perhaps in the middle of this name. */
		if (!symbol->module && ks_kallsyms_text(syms))
			return 0;
		return KS_ALIGN_UP(start + LAST_SYMBOL_BYTES, LAST_SYMBOL_BYTES);
	}
	if (syms->sinittext && start >= syms->sinittext && start < syms->einittext)
		return syms->einittext;
	if (start >= ks_kallsyms_text(syms))
		return syms->etext;
	/* Linux 4.19 lists each CPU's copy of the system call entry: one page, below the text. */
	return strcmp(symbol->name, "__entry_SYSCALL_64_trampoline") ? 0 : start + 4096;
}

int ks_kallsyms_settle(struct ks_kallsyms *syms, struct ks_error *err)
{
	ks_symtab_settle(&syms->table);

	struct ks_symbol *symbols = syms->table.symbols.items;
	size_t count = syms->table.symbols.len, kept = 0;

	while (syms->module_starts.len < syms->modules.keys.len)
		KS_VEC_PUSH(&syms->module_starts, 0);
	for (size_t i = 0; i < count; i++) {
		const struct ks_symbol *next = i + 1 < count ? &symbols[i + 1] : NULL;
		uint64_t end = text_limit(syms, &symbols[i], next);

		if (next && next->start < end)
			end = next->start;
		if (!is_code(symbols[i].type) || end <= symbols[i].start)
			continue;
		symbols[i].size = (uint32_t)KS_MIN(end - symbols[i].start, UINT32_MAX);
		if (symbols[i].module && !syms->module_starts.items[symbols[i].module - 1])
			syms->module_starts.items[symbols[i].module - 1] = symbols[i].start;
		symbols[kept++] = symbols[i];
	}
	syms->table.symbols.len = kept;

	if (syms->hidden > kept)
		return ks_fail(err, -EACCES,
			       "its addresses are all zero; read /proc/kallsyms as root, with "
			       "kernel.kptr_restrict below 2");
	if (!kept)
		return ks_fail(err, -EBADMSG,
			       "it lists no kernel function; give a copy of "
			       "/proc/kallsyms");
	return 0;
}

/* Parses eight hex digits at once. Sets *bad if any of them is not a lower-case hex digit. */
static KS_ALWAYS_INLINE uint64_t parse_hex8(const char *text, bool *bad)
{
	const uint64_t ones = 0x0101010101010101;
	uint64_t chars = ks_load_u64(text, !KS_HOST_IS_BIG_ENDIAN);
	uint64_t value = ((chars & 15 * ones) + 9 * (chars >> 6 & ones)) & 15 * ones;
	uint64_t is_letter = (value + 6 * ones) >> 4 & ones;

	*bad |= value + '0' * ones + ('a' - '0' - 10) * is_letter != chars;
	value = (value | value >> 4) & 0x00ff00ff00ff00ff;
	value = (value | value >> 8) & 0x0000ffff0000ffff;
	return (value | value >> 16) & 0xffffffff;
}

static bool is_blank(char c)
{
	return c == ' ' || c == '\t' || c == '\r';
}

/* Also skips terminal escape sequences, which a saved terminal session has before its lines. */
static char *skip_blanks(char *text)
{
	for (;; text++) {
		if (text[0] == '\033' && text[1] == '[')
			text += 2 + strspn(text + 2, "0123456789;?");
		else if (!is_blank(*text))
			return text;
		if (!*text)
			return text;
	}
}

/* Returns what follows the address, or NULL if the line starts with none. */
static char *parse_address(char *line, size_t len, uint64_t *address)
{
	bool bad = len < 17 || line[16] != ' ';

	/* Nearly every address starts with "ffffffff". */
	if (!bad && ks_load_u64(line, false) == 0x6666666666666666)
		*address = (uint64_t)UINT32_MAX << 32 | parse_hex8(line + 8, &bad);
	else if (!bad)
		*address = parse_hex8(line, &bad) << 32 | parse_hex8(line + 8, &bad);
	if (KS_LIKELY(!bad))
		return line + 16;

	line = skip_blanks(line);
	line += ks_starts_with(line, "0x") ? 2 : 0;

	size_t digits = strspn(line, "0123456789abcdefABCDEF");

	*address = strtoull(line, NULL, 16);
	return digits >= 8 && digits <= 16 && is_blank(line[digits]) ? line + digits : NULL;
}

/* Parses "ADDRESS TYPE NAME [MODULE]". Other lines, such as a shell's prompt, are skipped. */
static void parse_line(struct ks_kallsyms *syms, char *line, char *end)
{
	uint64_t address;

	while (end > line && is_blank(end[-1]))
		end--;
	*end = '\0';

	char *type = parse_address(line, (size_t)(end - line), &address);

	if (!type)
		return;
	while (is_blank(*++type))
		;
	if (!*type || !is_blank(type[1]))
		return;

	char *name = type + 2;

	while (is_blank(*name))
		name++;

	char *bracket = end[-1] == ']' ? memrchr(name, '[', (size_t)(end - name)) : NULL;

	if (bracket) {
		end[-1] = '\0';
		for (end = bracket; end > name && is_blank(end[-1]);)
			end--;
		*end = '\0';
	}
	if (*name)
		ks_kallsyms_add(syms, address, *type, name, bracket ? bracket + 1 : NULL);
}

int ks_kallsyms_parse(struct ks_buf *text, struct ks_kallsyms **out, struct ks_error *err)
{
	KS_AUTO(ks_kallsyms) syms = ks_kallsyms_new();

	syms->file = *text;
	*text = (struct ks_buf){ 0 };

	char *line = ks_buf_text(&syms->file), *end = line + syms->file.len;

	/* Few lines are shorter than 32 bytes, so this reserves enough to avoid regrowing. */
	syms->table.symbols.cap = syms->file.len / 32 + 1;
	syms->table.symbols.items =
		ks_alloc_large(syms->table.symbols.cap * sizeof(struct ks_symbol));
	while (line < end) {
		char *line_end = memchr(line, '\n', (size_t)(end - line)) ?: end;

		parse_line(syms, line, line_end);
		line = line_end + 1;
	}
	KS_TRY(ks_kallsyms_settle(syms, err));
	*out = KS_TAKE(syms);
	return 0;
}

struct ks_symbol ks_kallsyms_find(const struct ks_kallsyms *syms, uint64_t address)
{
	const struct ks_symbol *shared =
		syms->shared ? ks_symtab_find(syms->shared, address - syms->shared_shift) : NULL;
	const struct ks_symbol *found = shared ?: ks_symtab_find(&syms->table, address);
	struct ks_symbol symbol = found ? *found : (struct ks_symbol){ 0 };

	symbol.start += shared ? syms->shared_shift : 0;
	return symbol;
}

const char *ks_kallsyms_module(const struct ks_kallsyms *syms, const struct ks_symbol *symbol)
{
	return symbol->module ? syms->modules.keys.items[symbol->module - 1].data : NULL;
}

bool ks_modules_next(char **text, struct ks_module *module)
{
	/* "kvm 1392640 1 kvm_amd, Live 0xffffffffc047d000 (E)" */
	for (char *line; (line = strsep(text, "\n"));) {
		line = skip_blanks(line);
		module->name = strsep(&line, " \t");
		if (!line)
			continue;

		const char *address = strstr(line, " 0x") ?: strstr(line, "\t0x");

		module->size = strtoull(line, NULL, 10);
		module->start = address ? strtoull(address, NULL, 16) : 0;
		if (module->start && module->size && module->size < UINT64_MAX - module->start)
			return true;
	}
	return false;
}
