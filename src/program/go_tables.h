/* go_tables.h - the tables in which a Go program keeps its functions' names and frame sizes. */
#pragma once
#include "program/image.h"
#include "program/rule.h"

void ks_go_tables_free(struct ks_go_tables *tables);

/* Returns false if @offset is in no Go function, or the tables that would tell are in a hole. */
bool ks_go_rule(struct ks_image *image, uint64_t offset, struct ks_unwind_rule *out);
