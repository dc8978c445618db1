#include "program/names/functions.h"

#include "program/eh_frame.h"
#include "program/go_tables.h"
#include "program/names/plt.h"

struct ks_functions {
	struct ks_image *image;
	struct ks_symbol_index *symbols;
	struct ks_plt *plt;
	struct ks_buf go_name;
};

struct ks_functions *ks_functions_new(struct ks_image *image)
{
	struct ks_functions *functions = KS_NEW(struct ks_functions);

	functions->image = image;
	functions->symbols = ks_symbol_index_new(image);
	functions->plt = ks_plt_new(image, functions->symbols);
	return functions;
}

void ks_functions_free(struct ks_functions *functions)
{
	if (!functions)
		return;
	ks_plt_free(functions->plt);
	ks_symbol_index_free(functions->symbols);
	ks_buf_fini(&functions->go_name);
	free(functions);
}

static bool find_symbol(struct ks_functions *functions, uint64_t offset, struct ks_function *out)
{
	return ks_symbol_index_find(functions->symbols, offset, out);
}

static bool find_stub(struct ks_functions *functions, uint64_t offset, struct ks_function *out)
{
	return ks_plt_find(functions->plt, offset, out);
}

static bool find_in_go(struct ks_functions *functions, uint64_t offset, struct ks_function *out)
{
	struct ks_go_function function;

	if (!ks_go_function_find(functions->image, offset, &function))
		return false;
	*out = (struct ks_function){ function.start, function.end - function.start,
				     ks_go_function_name(functions->image, &function,
							 &functions->go_name) };
	return true;
}

/* A label has no size, so it names only code that no FDE gives to a later function. */
static bool find_label_or_fde(struct ks_functions *functions, uint64_t offset,
			      struct ks_function *out)
{
	uint64_t misses = functions->image->misses;
	struct ks_fde fde;
	bool has_fde = ks_fde_find(functions->image, offset, &fde);

	/* Where the FDE is in a hole, its function is taken to reach up to the next. */
	if (!has_fde && fde.end) {
		*out = (struct ks_function){ fde.start, fde.end - fde.start, NULL };
		return true;
	}
	if (!has_fde)
		return functions->image->misses == misses &&
		       ks_symbol_index_find_label(functions->symbols, offset, out);
	if (ks_symbol_index_find_label(functions->symbols, offset, out) && out->start >= fde.start)
		out->size = KS_MIN(out->size, fde.end - out->start);
	else
		*out = (struct ks_function){ fde.start, fde.end - fde.start, NULL };
	return true;
}

bool ks_functions_find(struct ks_functions *functions, uint64_t offset, struct ks_function *out)
{
	static bool (*const finders[])(struct ks_functions *, uint64_t,
				       struct ks_function *) = { find_symbol, find_stub, find_in_go,
								 find_label_or_fde };
	struct ks_function found;
	bool is_found = false;

	if (!functions->image->abi || offset >= functions->image->source.size)
		return false;
	/* The first name wins, and failing that the first bounds. */
	for (size_t i = 0; i < KS_ARRAY_LEN(finders) && !(is_found && out->name); i++) {
		if (finders[i](functions, offset, &found) && (found.name || !is_found)) {
			*out = found;
			is_found = true;
		}
	}
	return is_found;
}

size_t ks_functions_bytes(const struct ks_functions *functions)
{
	return sizeof(*functions) + ks_symbol_index_bytes(functions->symbols) +
	       ks_plt_bytes(functions->plt) + functions->go_name.cap;
}
