/*
 * go_tables.h - the tables in which a Go program keeps its functions' names and frame sizes. Its
 * runtime needs this "pclntab", so stripping leaves it. The formats since Go 1.16 are read.
 */
#pragma once
#include "program/process.h"
#include "program/rule.h"
#include "program/table.h"

struct ks_go_function {
	uint64_t start, end; /* in the file */
	bool has_record;     /* if not, that is in a hole, and the rest is unknown */
	uint32_t name_index, pcsp_index;
	bool is_special; /* the runtime's own unwinder knows it by a number */
	/* Go 1.16 has none of these flags, and 1.17 lacks the last. */
	bool is_top_frame, writes_sp, is_assembly;
};

/* By how much the stack pointer lies below its value at the function's start. */
struct ks_go_sp_delta {
	int32_t bytes;
	uint64_t end; /* the offset up to which that holds */
};

/* These accept NULL. */
size_t ks_go_tables_bytes(const struct ks_go_tables *tables);
void ks_go_tables_free(struct ks_go_tables *tables);

/* Returns false if @offset is in no Go function, or the tables that would tell are in a hole. */
bool ks_go_function_find(struct ks_image *image, uint64_t offset, struct ks_go_function *out);

/* These fail for a hole. The name replaces the content of @out. */
const char *ks_go_function_name(struct ks_image *image, const struct ks_go_function *function,
				struct ks_buf *out);
bool ks_go_sp_delta_at(struct ks_image *image, const struct ks_go_function *function,
		       uint64_t offset, struct ks_go_sp_delta *out);

/*
 * Returns false if @offset is in no Go function, or if a hole leaves only the frame pointer to go
 * by. The rule is KS_RULE_NONE where that would mislead.
 */
bool ks_go_rule(struct ks_image *image, uint64_t offset, struct ks_unwind_rule *out);

/* Whether @offset is the return address that a goroutine's first function is given. */
bool ks_go_is_goroutine_base(struct ks_image *image, uint64_t offset);

/* Works out a CFA of the kind KS_PAST_GO_SWITCH, for a frame whose ip lies at @place. */
bool ks_go_find_cfa(struct ks_code_place place, const struct ks_process_view *process,
		    const struct ks_registers *registers, const struct ks_unwind_rule *rule,
		    uint64_t *out);
