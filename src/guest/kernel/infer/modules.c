/* modules.c - struct module and bpf_ksym, from what the guest has loaded. */
#include <ctype.h>
#include <elf.h>

#include "base/text.h"
#include "guest/kernel/infer/inference.h"

#define MAX_MODULES 32
#define MODULE_BYTES 2048
#define NODE_BYTES 160
#define MAX_SYMBOLS 4096
#define MAX_TEXT_BYTES (1u << 28)
#define MAX_COUNT (1u << 24)
/* So many entries of a table are checked. */
#define CHECKED_ENTRIES 8

/* Unless they are shuffled, these structs begin like this. */
enum { MODULE_STATE = 0, MODULE_LIST = 8, MODULE_NAME = 24, MODULE_NAME_BYTES = 56 };
enum { SYMBOLS_TABLE = 0, SYMBOLS_COUNT = 8, SYMBOLS_STRINGS = 16, SYMBOLS_TYPES = 24 };
enum { KOBJECT_NODE = 48 };
enum { BPF_START = 0, BPF_END = 8, BPF_NAME = 16 };

static bool is_identifier(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (!isalnum((uint8_t)text[i]) && text[i] != '_')
			return false;
	return len;
}

static const char *name_of(const struct ks_instance *module)
{
	return (const char *)module->bytes + MODULE_NAME;
}

/* Modules that are coming or going are left out. */
static void add_modules(struct ks_inference *inference, struct ks_instances *modules)
{
	struct ks_guest_kernel *kernel = inference->kernel;
	struct ks_guest_list list = ks_guest_list_at(kernel->at.modules, MAX_MODULES);

	while (list.head && ks_guest_list_next(kernel, &list)) {
		const struct ks_instance *module =
			ks_instances_add(inference, modules, list.node - MODULE_LIST, NULL);

		if (!module)
			continue;

		size_t len = module->size > MODULE_NAME + MODULE_NAME_BYTES
				     ? strnlen(name_of(module), MODULE_NAME_BYTES)
				     : 0;

		if (ks_int_at(module, MODULE_STATE) || len == MODULE_NAME_BYTES ||
		    !is_identifier(name_of(module), len))
			modules->len--;
	}
}

/* ---- Symbols and text ---- */

/* Once a module has started, this points to the member after it. */
static enum ks_evidence are_symbols(struct ks_inference *inference KS_UNUSED,
				    const struct ks_instance *module, uint32_t at)
{
	uint32_t own = at + 8;

	return ks_confirms_if(ks_word_at(module, at) == module->gva + own &&
			      ks_is_pointer(ks_word_at(module, own + SYMBOLS_TABLE)) &&
			      ks_int_at(module, own + SYMBOLS_COUNT) - 1 < MAX_COUNT &&
			      ks_is_kernel_gva(ks_word_at(module, own + SYMBOLS_STRINGS)));
}

/* From Linux 5.2 there is a table with each symbol's letter. The first symbol is empty. */
static enum ks_evidence are_types(struct ks_inference *inference, const struct ks_instance *module,
				  uint32_t at)
{
	char types[CHECKED_ENTRIES];

	if (ks_int_at(module, at - SYMBOLS_TYPES + SYMBOLS_COUNT) <= sizeof(types) ||
	    !ks_peek_bytes(inference, ks_word_at(module, at) + 1, types, sizeof(types)))
		return KS_NO_EVIDENCE;
	return ks_confirms_if(is_identifier(types, sizeof(types)));
}

/* Before Linux 5.0, a symbol's letter replaces its type. */
static bool is_function(uint8_t info)
{
	return tolower(info) == 't' ||
	       (ELF64_ST_TYPE(info) == STT_FUNC && ELF64_ST_BIND(info) <= STB_WEAK);
}

static void read_functions(struct ks_inference *inference, struct ks_instance *module)
{
	uint32_t at = inference->layout.module.symbols + 8;
	size_t count = KS_MIN(ks_int_at(module, at + SYMBOLS_COUNT), MAX_SYMBOLS);
	KS_AUTO_FREE uint8_t *table = ks_calloc(count + 1, sizeof(Elf64_Sym));
	const __auto_type functions = &module->functions;

	if (!ks_peek_bytes(inference, ks_word_at(module, at + SYMBOLS_TABLE), table,
			   count * sizeof(Elf64_Sym)))
		return;
	for (const uint8_t *symbol = table; count--; symbol += sizeof(Elf64_Sym)) {
		uint64_t gva = ks_guest_uint(symbol + offsetof(Elf64_Sym, st_value), 8);

		if (!is_function(symbol[offsetof(Elf64_Sym, st_info)]))
			continue;
		functions->first_gva = KS_MIN(functions->first_gva ?: gva, gva);
		functions->last_gva = KS_MAX(functions->last_gva, gva);
	}
}

static enum ks_evidence is_text(struct ks_inference *inference KS_UNUSED,
				const struct ks_instance *module, uint32_t at)
{
	uint64_t text = ks_word_at(module, at), first = module->functions.first_gva;

	if (!first)
		return KS_NO_EVIDENCE;
	if (text % 4096 || first - text > MAX_TEXT_BYTES)
		return KS_REFUTES;
	return ks_confirms_if(first - text < 4096);
}

/*
 * Before Linux 6.4, the size of all of the module comes before it, which includes the struct
 * module, and the size of its text and its constants comes after it.
 */
static enum ks_evidence is_text_size(struct ks_inference *inference,
				     const struct ks_instance *module, uint32_t at)
{
	uint64_t text = ks_word_at(module, inference->layout.module.text);
	uint32_t size = ks_int_at(module, at);

	if (!module->functions.first_gva)
		return KS_NO_EVIDENCE;
	return ks_decided_by(size <= MAX_TEXT_BYTES && module->functions.last_gva - text < size &&
			     module->gva - text >= size);
}

/* The count of ORC entries is followed by their sorted addresses, and then by the entries. */
static enum ks_evidence is_orc_count(struct ks_inference *inference,
				     const struct ks_instance *module, uint32_t at)
{
	const __auto_type of_module = &inference->layout.module;
	uint64_t ips = ks_word_at(module, at + 8), text = ks_word_at(module, of_module->text);
	uint64_t previous = text;
	uint8_t distances[4 * CHECKED_ENTRIES];
	size_t in_text = 0;

	if (ks_int_at(module, at) > MAX_COUNT)
		return KS_REFUTES;
	if (ks_int_at(module, at) < CHECKED_ENTRIES ||
	    !ks_is_kernel_gva(ks_word_at(module, at + 16)) ||
	    !ks_peek_bytes(inference, ips, distances, sizeof(distances)))
		return KS_NO_EVIDENCE;
	for (size_t i = 0; i < sizeof(distances); i += 4) {
		uint64_t ip = ips + i + (uint64_t)(int64_t)(int32_t)ks_guest_uint(distances + i, 4);

		in_text += ip >= previous && ip - text <= ks_int_at(module, of_module->text_size);
		previous = ip;
	}
	return ks_confirms_if(in_text == CHECKED_ENTRIES);
}

/* ---- sysfs ---- */

/* A kobject begins with its name. */
static enum ks_evidence is_kobject(struct ks_inference *inference, const struct ks_instance *module,
				   uint32_t at)
{
	return ks_confirms_if(ks_peek_equals(inference, ks_word_at(module, at), name_of(module)));
}

/* The id is beside the node's pointer to its kobject. No two nodes have the same one. */
static enum ks_evidence is_node_id(struct ks_inference *inference, const struct ks_instance *node,
				   uint32_t at)
{
	uint64_t kobject = node->owner->gva + inference->layout.module.sysfs_node - KOBJECT_NODE;
	uint64_t id = ks_word_at(node, at);

	/* Beside it may also be the count of changes to the module's folder, which is small. */
	return ks_decided_by(
		(ks_word_at(node, at - 8) == kobject || ks_word_at(node, at + 8) == kobject) &&
		(uint32_t)id > UINT8_MAX && id >> 32 <= UINT16_MAX);
}

static void find_load_id(struct ks_inference *inference, const struct ks_instances *modules)
{
	struct ks_guest_layout *layout = &inference->layout;
	struct ks_instances nodes = ks_instances_new(inference, MAX_MODULES, NODE_BYTES);
	struct ks_offsets after_name = ks_words(MODULE_NAME + MODULE_NAME_BYTES, 64);

	layout->module.sysfs_node =
		ks_beside(ks_only_offset(inference, modules, after_name, is_kobject), KOBJECT_NODE);
	ks_instances_follow(inference, &nodes, modules, layout->module.sysfs_node);
	layout->sysfs_id = ks_only_offset(inference, &nodes, ks_words(0, NODE_BYTES), is_node_id);
}

/* ---- Exports ---- */

/* They follow the kobject of the folder "holders". */
static enum ks_evidence are_exports(struct ks_inference *inference,
				    const struct ks_instance *module, uint32_t at)
{
	return ks_confirms_if(ks_peek_equals(
		inference, ks_peek(inference, ks_word_at(module, at - 8)), "holders"));
}

static enum ks_evidence is_export_count(struct ks_inference *inference,
					const struct ks_instance *module, uint32_t at)
{
	uint32_t count = ks_int_at(module, at);

	if (!ks_word_at(module, inference->layout.module.exports))
		return ks_refutes_unless(!count);
	return ks_decided_by(count && count <= UINT16_MAX);
}

/* An entry has the symbol and its name, and from Linux 5.4 a namespace: as pointers or distances.
 */
static enum ks_evidence is_export_size(struct ks_inference *inference,
				       const struct ks_instance *module, uint32_t size)
{
	const __auto_type at = &inference->layout.module;
	uint32_t count = KS_MIN(ks_int_at(module, at->export_count), CHECKED_ENTRIES);
	char name[64];

	for (uint32_t i = 0; i < count; i++) {
		uint64_t entry = ks_word_at(module, at->exports) + (uint64_t)i * size;
		int64_t distance = (int32_t)ks_peek(inference, entry + 4);
		uint64_t gva =
			size < 16 ? entry + 4 + (uint64_t)distance : ks_peek(inference, entry + 8);

		if (!is_identifier(name, ks_peek_string(inference, gva, name, sizeof(name))))
			return KS_NO_EVIDENCE;
	}
	return ks_confirms_if(count > 2);
}

static void find_exports(struct ks_inference *inference, const struct ks_instances *modules)
{
	const __auto_type at = &inference->layout.module;

	at->exports =
		ks_only_offset(inference, modules, ks_words(at->sysfs_node, 256), are_exports);
	at->export_count = ks_only_offset(
		inference, modules, ks_words(ks_beside(at->exports, 16), 16), is_export_count);
	inference->layout.export_bytes =
		ks_only_offset(inference, modules, ks_ints(8, 20), is_export_size);
}

/* ---- BPF programs ---- */

/* The list's node follows the name, for which Linux 6.1 has raised the room from 128 bytes. */
static void find_bpf(struct ks_inference *inference)
{
	const __auto_type at = &inference->layout.bpf;
	uint64_t head = inference->kernel->at.bpf_programs, node = ks_peek(inference, head);
	char name[8];

	for (uint32_t room = 128; node != head && room <= 512; room *= 4) {
		uint64_t program = node - room - BPF_NAME;
		uint64_t start = ks_peek(inference, program + BPF_START);

		ks_peek_string(inference, program + BPF_NAME, name, sizeof(name));
		if (ks_starts_with(name, "bpf_") && ks_is_kernel_gva(start) &&
		    ks_peek(inference, program + BPF_END) - start <= MAX_TEXT_BYTES) {
			*at = (__typeof__(*at)){ .start = BPF_START,
						 .end = BPF_END,
						 .name = BPF_NAME,
						 .list = BPF_NAME + room };
			return;
		}
	}
}

void ks_infer_modules(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	struct ks_instances modules = ks_instances_new(inference, MAX_MODULES, MODULE_BYTES);
	const struct ks_offsets all = ks_words(0, MODULE_BYTES);
	const __auto_type at = &layout->module;

	find_bpf(inference);
	add_modules(inference, &modules);
	at->symbols = ks_only_offset(inference, &modules, all, are_symbols);
	if (!KS_HAS_MEMBERS(at->symbols))
		return;
	at->state = MODULE_STATE;
	at->list = MODULE_LIST;
	at->name = MODULE_NAME;
	layout->symbols.table = SYMBOLS_TABLE;
	layout->symbols.count = SYMBOLS_COUNT;
	layout->symbols.strings = SYMBOLS_STRINGS;
	if (ks_only_offset(inference, &modules, ks_words(at->symbols + 8 + SYMBOLS_TYPES, 8),
			   are_types) != KS_BTF_ABSENT)
		layout->symbols.types = SYMBOLS_TYPES;

	KS_VEC_FOR_EACH(module, &modules)
		read_functions(inference, module);
	at->text = ks_only_offset(inference, &modules, ks_words(0, at->symbols), is_text);
	at->text_size = ks_first_offset(inference, &modules, ks_ints(ks_beside(at->text, 8), 16),
					is_text_size);
	at->orc_count =
		ks_only_offset(inference, &modules, ks_words(at->text, MODULE_BYTES), is_orc_count);
	at->orc_ips = ks_beside(at->orc_count, 8);
	at->orc_entries = ks_beside(at->orc_count, 16);
	find_load_id(inference, &modules);
	find_exports(inference, &modules);
}
