#include "program/go_tables.h"

void ks_go_tables_free(struct ks_go_tables *tables)
{
	free(tables);
}

bool ks_go_rule(struct ks_image *image KS_UNUSED, uint64_t offset KS_UNUSED,
		struct ks_unwind_rule *out KS_UNUSED)
{
	return false;
}
