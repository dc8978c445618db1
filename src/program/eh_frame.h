/* eh_frame.h - finds the FDE of an instruction in an image's .eh_frame, and reads it and its CIE.
 */
#pragma once
#include "program/image.h"

struct ks_fde {
	uint64_t start, end; /* the offsets of its function */
	uint64_t code_factor;
	int64_t data_factor;
	uint64_t return_register;
	bool is_signal_frame;
	struct {
		uint64_t offset, size;
	} initial, own; /* the instructions of its CIE, and its own */
};

/*
 * Returns false if no FDE holds @offset, or if it is in a hole. In the second case .eh_frame_hdr
 * may still give out->start, and as out->end the start of the next function. Otherwise both are 0.
 */
bool ks_fde_find(struct ks_image *image, uint64_t offset, struct ks_fde *out);

/* These accept NULL. */
size_t ks_fde_index_bytes(const struct ks_fde_index *index);
void ks_fde_index_free(struct ks_fde_index *index);

uint64_t ks_cursor_uleb(struct ks_cursor *cur);
int64_t ks_cursor_sleb(struct ks_cursor *cur);
/* Reads a signed integer of @size bytes. */
int64_t ks_cursor_signed(struct ks_cursor *cur, size_t size);
