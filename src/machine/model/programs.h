/*
 * programs.h - the bytes of programs and libraries that unwinding has needed so far.
 *
 * They are read from a file in small blocks, each of them once. The recorder stores every block
 * that it reads, so a reader of its recording unwinds the same stacks with no file at hand.
 */
#pragma once
#include "machine/model/machine.h"
#include "perfdata/chunks/chunk.h"
#include "program/image.h"
#include "symbols/elf.h"

/* Returns the file of @dso if that is shown to be the recorded one, and else NULL. */
typedef struct ks_elf *ks_program_opener(struct ks_machines *machines, struct ks_dso *dso);

/* Returns NULL if @dso's header is neither recorded nor in a file. Valid until the next trim. */
struct ks_image *ks_programs_image(struct ks_machines *machines, struct ks_dso *dso,
				   ks_program_opener *open);

/* Adds a recorded block of KS_PROGRAM_BLOCK_BYTES. */
void ks_programs_add_block(struct ks_machines *machines, const struct ks_program_block_chunk *head,
			   const uint8_t *bytes);

/* From now on @on_read gets each block that is read, including those that had been read before. */
void ks_programs_watch(struct ks_machines *machines,
		       void (*on_read)(void *context, const struct ks_program_block_chunk *head,
				       const uint8_t *bytes),
		       void *context);

/* Bounds the memory of a live session, which can read every block again. */
void ks_programs_trim(struct ks_machines *machines);

/* Returns the cache of rules that goes with these images. */
struct ks_unwinder *ks_programs_unwinder(struct ks_machines *machines);

void ks_programs_free(struct ks_programs *programs);
