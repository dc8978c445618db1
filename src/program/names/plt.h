/* plt.h - names an image's PLT stubs, by their code and by the relocations of their GOT slots. */
#pragma once
#include "program/names/symbol_index.h"

struct ks_plt;

/* @symbols names the resolvers of IFUNCs. Both arguments must outlive the result. */
struct ks_plt *ks_plt_new(struct ks_image *image, struct ks_symbol_index *symbols);
void ks_plt_free(struct ks_plt *plt);
size_t ks_plt_bytes(const struct ks_plt *plt);

/* Returns false unless @offset is in a stub. Its name is NULL if that of its target is unknown. */
bool ks_plt_find(struct ks_plt *plt, uint64_t offset, struct ks_function *out);
