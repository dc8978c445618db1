#include "guest/kernel/infer/infer.h"

#include "guest/kernel/infer/inference.h"

/* A usual guest takes a tenth of these. */
#define MAX_READS 65536

struct ks_inferred ks_guest_infer(struct ks_guest_kernel *kernel)
{
	struct ks_inference inference = { kernel, .reads_left = MAX_READS };

	memset(&inference.layout, 0xff, sizeof(inference.layout));
	ks_vspace_forget(&kernel->space);
	if (kernel->space.paging && ks_infer_tasks(&inference)) {
		ks_infer_kthreads(&inference);
		ks_infer_modules(&inference);
		ks_infer_cgroups(&inference);
		if (ks_infer_mappings(&inference) && ks_infer_files(&inference))
			ks_infer_page_cache(&inference);
	}
	ks_arena_fini(&inference.arena);
	return (struct ks_inferred){ inference.layout, inference.vmemmap_gva };
}

void ks_guest_infer_layout(struct ks_guest_kernel *kernel)
{
	struct ks_inferred inferred = ks_guest_infer(kernel);
	const uint32_t *found = (const uint32_t *)&inferred.layout;
	uint32_t *known = (uint32_t *)&kernel->layout;

	for (size_t i = 0; i < sizeof(kernel->layout) / sizeof(*known); i++)
		if (known[i] == KS_BTF_ABSENT)
			known[i] = found[i];
	kernel->vmemmap_gva = kernel->vmemmap_gva ?: inferred.vmemmap_gva;
}
