#include "program/names/plt.h"

#include <elf.h>

#include "program/dynamic.h"
#include "program/eh_frame.h"
#include "symbols/plt_stub.h"

#define MAX_SLOTS ((size_t)1 << 17)

enum slot_kind {
	JUMP_SLOT, /* only a stub jumps through it */
	IRELATIVE, /* likewise, and it has no symbol */
	GLOB_DAT,  /* any code may jump through it */
};

struct got_slot {
	uint64_t address;
	uint32_t target; /* the index of a symbol, or the offset of an IFUNC's resolver */
	enum slot_kind kind;
};

struct ks_plt {
	struct ks_image *image;
	struct ks_symbol_index *symbols;
	uint64_t loaded_serial;
	bool is_located;
	struct ks_dynamic dynamic;
	struct ks_table_scan plt_relocations, relocations;
	KS_VEC(struct got_slot) slots;
	struct ks_buf target_name, name;
};

struct ks_plt *ks_plt_new(struct ks_image *image, struct ks_symbol_index *symbols)
{
	struct ks_plt *plt = KS_NEW(struct ks_plt);

	plt->image = image;
	plt->symbols = symbols;
	return plt;
}

void ks_plt_free(struct ks_plt *plt)
{
	if (!plt)
		return;
	ks_table_scan_fini(&plt->plt_relocations);
	ks_table_scan_fini(&plt->relocations);
	free(plt->slots.items);
	ks_buf_fini(&plt->target_name);
	ks_buf_fini(&plt->name);
	free(plt);
}

size_t ks_plt_bytes(const struct ks_plt *plt)
{
	return sizeof(*plt) + plt->slots.cap * sizeof(struct got_slot) + plt->target_name.cap +
	       ks_table_scan_bytes(&plt->plt_relocations) + ks_table_scan_bytes(&plt->relocations);
}

static bool add_slot(void *context, const uint8_t *record, uint64_t offset KS_UNUSED)
{
	struct ks_plt *plt = context;
	uint64_t info = KS_ELF_FIELD(record, Elf64_Rela, r_info), target = ELF64_R_SYM(info);
	enum slot_kind kind;

	switch (ELF64_R_TYPE(info)) {
	case R_X86_64_JUMP_SLOT:
	case R_AARCH64_JUMP_SLOT:
		kind = JUMP_SLOT;
		break;
	case R_X86_64_IRELATIVE:
	case R_AARCH64_IRELATIVE:
		kind = IRELATIVE;
		target = ks_image_offset_of(plt->image, KS_ELF_FIELD(record, Elf64_Rela, r_addend));
		break;
	case R_X86_64_GLOB_DAT:
	case R_AARCH64_GLOB_DAT:
		kind = GLOB_DAT;
		break;
	default:
		return true;
	}
	if (target <= UINT32_MAX && plt->slots.len < MAX_SLOTS)
		KS_VEC_PUSH(&plt->slots,
			    (struct got_slot){ KS_ELF_FIELD(record, Elf64_Rela, r_offset),
					       (uint32_t)target, kind });
	return true;
}

static bool locate(struct ks_plt *plt)
{
	struct ks_dynamic *dynamic = &plt->dynamic;
	struct ks_image *image = plt->image;
	struct ks_image_part section;

	if (!ks_dynamic_read(image, dynamic)) {
		/* A static program has stubs too, for its IFUNCs. */
		if (ks_image_segment(image, PT_DYNAMIC) ||
		    !ks_image_section_named(image, ".rela.plt", &section))
			return false;
		dynamic->plt_relocations.offset = section.offset;
		dynamic->plt_relocations.size = section.size;
	}

	uint64_t skipped =
		KS_MIN(dynamic->relative_count, dynamic->relocations.size / sizeof(Elf64_Rela)) *
		sizeof(Elf64_Rela);

	ks_table_scan_init(&plt->plt_relocations, image, dynamic->plt_relocations.offset,
			   dynamic->plt_relocations.size, sizeof(Elf64_Rela));
	if (dynamic->relocations.offset != KS_NOT_IN_IMAGE)
		ks_table_scan_init(&plt->relocations, image, dynamic->relocations.offset + skipped,
				   dynamic->relocations.size - skipped, sizeof(Elf64_Rela));
	return true;
}

KS_DEFINE_ORDER(compare_slots, struct got_slot, address)

static const struct got_slot *find_slot(struct ks_plt *plt, uint64_t address)
{
	if (plt->loaded_serial != plt->image->serial) {
		size_t count = plt->slots.len;

		plt->loaded_serial = plt->image->serial;
		plt->is_located = plt->is_located || locate(plt);
		ks_table_scan_resume(&plt->plt_relocations, plt->image, add_slot, plt);
		ks_table_scan_resume(&plt->relocations, plt->image, add_slot, plt);
		if (plt->slots.len != count)
			KS_VEC_SORT(&plt->slots, compare_slots);
	}
	return plt->slots.len ? bsearch(&(struct got_slot){ .address = address }, plt->slots.items,
					plt->slots.len, sizeof(struct got_slot), compare_slots)
			      : NULL;
}

static const char *target_name(struct ks_plt *plt, const struct got_slot *slot)
{
	uint8_t symbol[sizeof(Elf64_Sym)];
	struct ks_function resolver;

	if (slot->kind == IRELATIVE)
		return ks_symbol_index_find(plt->symbols, slot->target, &resolver) &&
				       resolver.start == slot->target
			       ? resolver.name
			       : NULL;
	if (plt->dynamic.symbols_offset == KS_NOT_IN_IMAGE ||
	    !ks_image_read(plt->image, plt->dynamic.symbols_offset + slot->target * sizeof(symbol),
			   symbol, sizeof(symbol)))
		return NULL;
	return ks_string_table_read(plt->dynamic.names, plt->image,
				    KS_ELF_FIELD(symbol, Elf64_Sym, st_name), &plt->target_name);
}

static bool decode(struct ks_image *image, uint64_t offset, struct ks_plt_stub *out)
{
	uint8_t bytes[KS_MAX_PLT_STUB_BYTES];
	struct ks_span code = { bytes, ks_image_read_some(image, offset, bytes, sizeof(bytes)) };

	return ks_plt_stub_decode(image->abi->machine, code, ks_image_address_of(image, offset),
				  out);
}

/*
 * With -fno-plt, a function's tail call looks just like a stub of .plt.got. The linker gives that
 * section one FDE, which is a whole number of stubs long and has one at each end.
 */
static bool is_in_plt_got(struct ks_image *image, uint64_t offset, uint32_t stub_size)
{
	struct ks_image_part section;
	struct ks_plt_stub stub;
	struct ks_fde fde;

	if (ks_fde_find(image, offset, &fde))
		return (fde.end - fde.start) % stub_size == 0 && decode(image, fde.start, &stub) &&
		       decode(image, fde.end - stub_size, &stub);
	return ks_image_section_named(image, ".plt.got", &section) &&
	       offset - section.offset < section.size;
}

static bool find_stub(struct ks_image *image, uint64_t offset, uint64_t *start,
		      struct ks_plt_stub *out)
{
	uint64_t last = offset - offset % KS_PLT_STUB_ALIGNMENT;

	for (*start = last - KS_MIN(last, KS_MAX_PLT_STUB_BYTES - KS_PLT_STUB_ALIGNMENT);
	     *start <= last; *start += KS_PLT_STUB_ALIGNMENT)
		if (decode(image, *start, out) && offset - *start < out->size)
			return true;
	return false;
}

bool ks_plt_find(struct ks_plt *plt, uint64_t offset, struct ks_function *out)
{
	struct ks_plt_stub stub;
	uint64_t start;

	if (!find_stub(plt->image, offset, &start, &stub))
		return false;

	const struct got_slot *slot = find_slot(plt, stub.slot_address);

	if (!slot || (slot->kind == GLOB_DAT && !is_in_plt_got(plt->image, start, stub.size)))
		return false;

	const char *target = target_name(plt, slot);

	*out = (struct ks_function){ start, stub.size, NULL };
	if (target && *target) {
		plt->name.len = 0;
		ks_buf_format(&plt->name, KS_PLT_NAME_FORMAT, target);
		out->name = ks_buf_text(&plt->name);
	}
	return true;
}
