#include "machine/model/programs.h"

#include <xxhash.h>

#include "program/unwinder.h"

#define BLOCK_BYTES KS_PROGRAM_BLOCK_BYTES
/* A host runs more programs than we may have descriptors. */
#define MAX_OPEN_FILES 64
#define MAX_LIVE_BYTES ((size_t)64 << 20)

struct ks_program {
	struct ks_machines *machines;
	struct ks_program_block_chunk head; /* its path is "" if it is known by its build-id */
	struct ks_map blocks;		    /* by their offsets */
	struct ks_image *image;
	uint64_t retried_misses;

	struct ks_elf *file; /* NULL while it is closed */
	/* These tell how to open it. They are set for each use, since a sweep may free a dso. */
	struct ks_dso *dso;
	ks_program_opener *open;
};

struct ks_programs {
	KS_VEC(struct ks_program *) all;
	struct ks_map by_key;
	struct ks_arena arena;
	size_t bytes;

	struct ks_program *with_files[MAX_OPEN_FILES]; /* a ring */
	size_t open_count;

	struct ks_unwinder *unwinder;
	void (*on_read)(void *context, const struct ks_program_block_chunk *head,
			const uint8_t *bytes);
	void *context;
};

static struct ks_programs *programs_of(struct ks_machines *machines)
{
	return machines->programs = machines->programs ?: KS_NEW(struct ks_programs);
}

static void drop_all(struct ks_programs *programs)
{
	KS_VEC_FOR_EACH(program, &programs->all) {
		ks_image_free((*program)->image);
		ks_elf_free((*program)->file);
		ks_map_fini(&(*program)->blocks);
	}
	free(programs->all.items);
	ks_map_fini(&programs->by_key);
	ks_arena_fini(&programs->arena);
	*programs = (struct ks_programs){ .unwinder = programs->unwinder,
					  .on_read = programs->on_read,
					  .context = programs->context };
}

void ks_programs_free(struct ks_programs *programs)
{
	if (!programs)
		return;
	drop_all(programs);
	ks_unwinder_free(programs->unwinder);
	free(programs);
}

static void forget(struct ks_machines *machines)
{
	KS_VEC_FOR_EACH(dso, &machines->dsos)
		(*dso)->program = NULL;
	drop_all(programs_of(machines));
}

void ks_programs_trim(struct ks_machines *machines)
{
	if (machines->is_live && programs_of(machines)->bytes > MAX_LIVE_BYTES)
		forget(machines);
}

void ks_programs_watch(struct ks_machines *machines,
		       void (*on_read)(void *context, const struct ks_program_block_chunk *head,
				       const uint8_t *bytes),
		       void *context)
{
	forget(machines);
	machines->programs->on_read = on_read;
	machines->programs->context = context;
}

struct ks_unwinder *ks_programs_unwinder(struct ks_machines *machines)
{
	struct ks_programs *programs = programs_of(machines);

	return programs->unwinder = programs->unwinder ?: ks_unwinder_new();
}

/* ---- Finding a program ---- */

/* A guest can forge a build-id, so each machine has programs of its own. */
static uint64_t key_of(int32_t machine_pid, const struct ks_build_id *id, const char *path)
{
	return id && id->len
		       ? XXH3_64bits_withSeed(id->bytes, sizeof(id->bytes), (uint32_t)machine_pid)
		       : XXH3_64bits_withSeed(path, strlen(path), (uint32_t)machine_pid);
}

static struct ks_program *find_or_add(struct ks_machines *machines, int32_t machine_pid,
				      const struct ks_program_block_chunk *head)
{
	struct ks_programs *programs = programs_of(machines);
	uint64_t key = key_of(machine_pid, &head->build_id, head->path);
	struct ks_program *program = ks_map_get(&programs->by_key, key);

	if (!program) {
		program = KS_ARENA_NEW(&programs->arena, struct ks_program);
		program->machines = machines;
		program->head = *head;
		program->head.path = ks_arena_strdup(&programs->arena, head->path);
		KS_VEC_PUSH(&programs->all, program);
		ks_map_put(&programs->by_key, key, program);
	}
	/* A reader may meet the file's mappings before it learns their build-id. */
	if (*head->path)
		ks_map_put(&programs->by_key, key_of(machine_pid, NULL, head->path), program);
	return program;
}

static void keep_open(struct ks_program *program, struct ks_elf *file)
{
	struct ks_programs *programs = program->machines->programs;

	if (program->file) {
		ks_elf_free(file);
		return;
	}

	struct ks_program **oldest = &programs->with_files[programs->open_count++ % MAX_OPEN_FILES];

	if (*oldest)
		ks_elf_free(KS_TAKE((*oldest)->file));
	*oldest = program;
	program->file = file;
}

static struct ks_program *program_of(struct ks_machines *machines, struct ks_dso *dso,
				     ks_program_opener *open)
{
	struct ks_program *program =
		ks_map_get(&programs_of(machines)->by_key,
			   key_of(dso->machine->pid, &dso->build_id, dso->path));

	/* A live session's program of this path may have been replaced since it was read. */
	if (dso->lacks_program || (program && (dso->build_id.len || !machines->is_live)))
		return program;

	struct ks_elf *file = open(machines, dso);

	dso->lacks_program = !file;
	if (!file)
		return NULL;
	program = find_or_add(machines, dso->machine->pid,
			      &(struct ks_program_block_chunk){ ks_elf_build_id(file),
								dso->build_id.len ? "" : dso->path,
								.file_size = ks_elf_size(file) });
	keep_open(program, file);
	return program;
}

/* ---- Reading it ---- */

static const uint8_t *add_block(struct ks_program *program, uint64_t offset, const uint8_t *bytes)
{
	struct ks_programs *programs = program->machines->programs;
	uint8_t *block = ks_arena_copy(&programs->arena, bytes, BLOCK_BYTES);

	ks_map_put(&program->blocks, offset, block);
	programs->bytes += BLOCK_BYTES;
	return block;
}

void ks_programs_add_block(struct ks_machines *machines, const struct ks_program_block_chunk *head,
			   const uint8_t *bytes)
{
	struct ks_program *program = find_or_add(machines, KS_HOST_PID, head);

	if (ks_map_get(&program->blocks, head->offset))
		return;
	add_block(program, head->offset, bytes);
	if (program->image && program->image->misses != program->retried_misses) {
		program->retried_misses = program->image->misses;
		ks_image_retry(program->image);
	}
}

/* A stripped copy has the build-id of the original, and the same loaded segments. */
static bool is_file_of(const struct ks_program *program, const struct ks_elf *file)
{
	struct ks_build_id id = ks_elf_build_id(file);

	return program->head.build_id.len ? ks_build_id_equal(&id, &program->head.build_id)
					  : ks_elf_size(file) == program->head.file_size;
}

static bool has_file(struct ks_program *program)
{
	struct ks_dso *dso = program->dso;

	if (!program->file && dso && !dso->lacks_program) {
		KS_AUTO(ks_elf) file = program->open(program->machines, dso);

		dso->lacks_program = !file || !is_file_of(program, file);
		if (!dso->lacks_program)
			keep_open(program, KS_TAKE(file));
	}
	return program->file;
}

static const uint8_t *read_block(struct ks_program *program, uint64_t offset)
{
	struct ks_programs *programs = program->machines->programs;
	uint8_t bytes[BLOCK_BYTES] = { 0 };

	if (!has_file(program) ||
	    !ks_elf_read(program->file, offset, bytes,
			 KS_MIN(program->head.file_size - offset, BLOCK_BYTES)))
		return NULL;
	program->head.offset = offset;
	if (programs->on_read)
		programs->on_read(programs->context, &program->head, bytes);
	return add_block(program, offset, bytes);
}

static bool read_program(void *context, uint64_t offset, void *to, size_t size)
{
	struct ks_program *program = context;

	for (size_t done = 0, len; done < size; done += len, offset += len) {
		uint64_t start = offset - offset % BLOCK_BYTES;
		const uint8_t *block =
			ks_map_get(&program->blocks, start) ?: read_block(program, start);

		if (!block)
			return false;
		len = KS_MIN(size - done, start + BLOCK_BYTES - offset);
		memcpy((uint8_t *)to + done, block + (offset - start), len);
	}
	return true;
}

struct ks_image *ks_programs_image(struct ks_machines *machines, struct ks_dso *dso,
				   ks_program_opener *open)
{
	struct ks_program *program = dso->program = dso->program ?: program_of(machines, dso, open);

	if (!program)
		return NULL;
	program->dso = dso;
	program->open = open;
	if (!program->image)
		program->image = ks_image_new(
			(struct ks_image_source){ read_program, program, program->head.file_size });
	return program->image->abi ? program->image : NULL;
}
