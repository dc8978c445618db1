#include "machine/kernel_fit.h"

#include "base/text.h"

/* A longer mapping ends at the first module or at the top of memory, and tells nothing. */
#define MAX_KERNEL_BYTES ((uint64_t)256 << 20)
/* Newer x86 kernels pad their text to this, so that different builds agree in its size. */
#define TEXT_PADDING ((uint64_t)2 << 20)

static uint64_t anchor_in(const struct ks_kernel *kernel, const struct ks_kallsyms *syms)
{
	return ks_text_compare(kernel->anchor, "_stext") ? syms->text : syms->stext;
}

/* KASLR keeps an x86-64 kernel within the top 2 GiB, and an arm64 one below that. */
static bool lies_elsewhere(uint64_t a, uint64_t b)
{
	const uint64_t top = (uint64_t)INT32_MIN;

	return (a >= top) != (b >= top) || (a > UINT32_MAX) != (b > UINT32_MAX);
}

/* perf's mapping runs from the anchor to _etext, or in later releases to _edata. */
enum ks_fit ks_kernel_compare_sizes(const struct ks_kernel *kernel, const struct ks_kallsyms *syms)
{
	uint64_t size = kernel->end - kernel->anchor_address, anchor = anchor_in(kernel, syms);

	if (!anchor || !syms->etext || !size || size > MAX_KERNEL_BYTES)
		return KS_FIT_UNKNOWN;
	if (size == syms->etext - anchor || size == syms->edata - anchor)
		return size % TEXT_PADDING ? KS_FIT_SAME : KS_FIT_UNKNOWN;
	return ks_maps_find(&kernel->modules, kernel->end) ? KS_FIT_UNKNOWN : KS_FIT_DIFFERENT;
}

bool ks_kernel_has_own_id(const struct ks_machines *machines, const struct ks_kernel *kernel)
{
	return kernel->dso->build_id.len &&
	       (kernel == &machines->host->kernel || machines->header->format_version ||
		!ks_build_id_equal(&kernel->dso->build_id, &machines->host->kernel.dso->build_id));
}

enum ks_fit ks_kernel_compare_ids(const struct ks_machines *machines,
				  const struct ks_kernel *kernel, const struct ks_build_id *found)
{
	if (!ks_kernel_has_own_id(machines, kernel) || !found->len)
		return KS_FIT_UNKNOWN;
	return ks_build_id_equal(&kernel->dso->build_id, found) ? KS_FIT_SAME : KS_FIT_DIFFERENT;
}

bool ks_kernel_refuse(struct ks_kernel *kernel, char *why)
{
	if (kernel->dso->doubt)
		free(why);
	else
		kernel->dso->doubt = why;
	return false;
}

static char *doubt_about(const struct ks_kernel *kernel, const char *path, bool anchored,
			 enum ks_fit verdict)
{
	if (kernel->symbols->as_linked && !anchored)
		return ks_format("the recording does not say where the kernel was loaded, so %s "
				 "fits only a boot with nokaslr; give a copy of /proc/kallsyms",
				 path);
	if (anchored && !kernel->symbols->etext)
		return ks_format("%s has no _etext, so it seems cut short; copy it again", path);
	if (kernel->shift && verdict == KS_FIT_UNKNOWN)
		return ks_format("%s is not from this boot, and nothing in the recording shows "
				 "that it is the same kernel",
				 path);
	return NULL;
}

bool ks_kernel_use_if_right(const struct ks_machines *machines, struct ks_kernel *kernel,
			    const struct ks_kallsyms *syms, const char *path,
			    bool trust_description)
{
	uint64_t anchor = anchor_in(kernel, syms);
	bool anchored = trust_description && kernel->described && kernel->anchor_address && anchor;
	enum ks_fit by_id = ks_kernel_compare_ids(machines, kernel, &syms->build_id);
	enum ks_fit verdict = by_id
				      ?: anchored ? ks_kernel_compare_sizes(kernel, syms)
						  : KS_FIT_UNKNOWN;
	const char *difference = NULL;

	if (verdict == KS_FIT_DIFFERENT)
		difference = by_id ? "build-id" : "text size";
	else if (verdict == KS_FIT_UNKNOWN && anchored &&
		 lies_elsewhere(anchor, kernel->anchor_address))
		difference = "address range";
	if (difference)
		return ks_kernel_refuse(
			kernel, ks_format("%s is from another kernel (its %s differs), so it "
					  "is not used; give the symbols of the kernel that "
					  "was recorded",
					  path, difference));
	kernel->symbols = syms;
	kernel->shift = anchored ? kernel->anchor_address - anchor : 0;
	kernel->dso->source = ks_strdup(path);
	free(kernel->dso->doubt);
	kernel->dso->doubt = doubt_about(kernel, path, anchored, verdict);
	return true;
}

bool ks_kallsyms_same_layout(const struct ks_kallsyms *a, const struct ks_kallsyms *b)
{
	const uint64_t size = a->etext - a->stext, probes = 64;

	if (size != b->etext - b->stext)
		return false;
	for (uint64_t i = 0; i < probes; i++) {
		const struct ks_symbol *x = ks_symtab_find(&a->table, a->stext + size / probes * i),
				       *y = ks_symtab_find(&b->table, b->stext + size / probes * i);

		if (ks_text_compare(x ? x->name : NULL, y ? y->name : NULL))
			return false;
	}
	return true;
}
