/*
 * flow.h - what the code of an x86-64 file tells of its calls and jumps. Distances count from the
 * place that was asked about, so that they hold wherever the file is mapped.
 */
#pragma once
#include "base/map.h"
#include "program/arch/x86_decode.h"
#include "program/unwinder.h"

#define KS_MAX_EXITS 16

/* A cache, which serves any number of images. All zeroes is an empty one. */
struct ks_flow_cache {
	struct ks_map calls, functions, stretches, prologues;
};

void ks_flow_cache_fini(struct ks_flow_cache *cache);

struct ks_flow_reader {
	struct ks_flow_cache *cache;
	struct ks_unwinder *unwinder;
	const struct ks_process_view *process;
	/* Each question subtracts its work, in steps that take about as long as one of an unwind.
	 */
	int64_t steps_left;
	struct ks_flow_item *item; /* the one that is being read */
};

/* Any question ends the life of earlier answers, and of the rules that the unwinder returned. */
const struct ks_unwind_rule *ks_flow_rule(struct ks_flow_reader *reader, struct ks_code_place place,
					  bool is_interrupted);
const struct ks_unwind_rule *ks_flow_rule_of(struct ks_flow_reader *reader,
					     const struct ks_registers *registers,
					     struct ks_code_place place);

struct ks_return_site {
	struct ks_x86_instruction call; /* the one that ends here; its size is 0 if there is none */
	bool may_be_planted;		/* the kernel and some runtimes make up return addresses */
	int32_t caller_bytes;		/* belongs to ks_flow_caller_bytes() */
};

struct ks_return_site ks_flow_return_site(struct ks_flow_reader *reader,
					  struct ks_code_place place);

/* Returns how far the next return address lies above one that points to @place; 0 if that varies.
 */
int32_t ks_flow_caller_bytes(struct ks_flow_reader *reader, struct ks_code_place place);

/* A function, and the jumps that leave it: tail calls, and those to its cold part and back. */
struct ks_function_flow {
	int64_t start, end;
	bool is_stub;	  /* it only jumps through a slot, as an entry of the PLT does */
	bool is_open;	  /* it may go on anywhere: through a pointer, or in unknown code */
	bool is_measured; /* no table gives its end, which may lie further on */
	size_t exit_count;
	struct ks_function_exit {
		int64_t distance;
		bool is_slot; /* the jump leads to where the word there points */
	} exits[KS_MAX_EXITS];
};

/* Describes the function that is entered at @place. */
const struct ks_function_flow *ks_flow_function(struct ks_flow_reader *reader,
						struct ks_code_place place);

/* Returns how far below its CFA the prologue at @entry leaves sp, or 0 if that varies. */
int32_t ks_flow_frame_bytes(struct ks_flow_reader *reader, struct ks_code_place entry);

enum ks_path { KS_NO_PATH, KS_PERHAPS_PATH, KS_PATH };

/* Tells whether control can get from @place to the instruction at @distance without any call. */
enum ks_path ks_flow_path(struct ks_flow_reader *reader, struct ks_code_place place,
			  int64_t distance);
