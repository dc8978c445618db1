#include "analysis/inject/inject_ids.h"

#include <sys/mman.h>

#include "base/text.h"
#include "machine/names/build_ids.h"
#include "machine/names/sample_stack.h"
#include "perfdata/chunks/chunk.h"
#include "perfdata/format/encode.h"

/* MMAP and MMAP2 share their first 40 bytes. MMAP2 then has 32 more, with prot at byte 64. */
#define MMAP_COMMON_BYTES 40
#define MMAP2_PROT_AT 64
#define MMAP2_EXTRA_BYTES 32

struct id_entry {
	struct ks_file_id file;
	bool emitted; /* the output has a BUILD_ID record for it */
};

struct ks_id_injector {
	struct ks_machines *machines;
	struct ks_map known; /* by the interned path */

	struct ks_interner keys; /* numbers the entries */
	KS_VEC(struct id_entry) entries;
	bool differs_from_feature;

	struct ks_map found;   /* the build-id of each dso that was looked for */
	struct ks_map done;    /* the dsos that need no more records */
	struct ks_map awaited; /* sampled kernels with no build-id so far */
	struct ks_arena arena;

	struct ks_frame frames[KS_MAX_STACK_DEPTH];
};

static const char *intern(struct ks_id_injector *ids, const char *path)
{
	return ks_pool_string(&ids->machines->strings, path);
}

static struct id_entry *entry_of(struct ks_id_injector *ids, struct ks_file_id file)
{
	file.path = intern(ids, file.path);

	struct {
		const char *path;
		int32_t machine_pid;
		uint8_t bytes[KS_BUILD_ID_MAX_BYTES];
	} key = { file.path, file.machine_pid, { 0 } };

	memcpy(key.bytes, file.build_id.bytes, sizeof(key.bytes));

	uint32_t number = ks_intern(&ids->keys, &key, sizeof(key));

	if (number == ids->entries.len) {
		KS_VEC_PUSH(&ids->entries, (struct id_entry){ .file = file });
		ids->differs_from_feature = true;
	}
	return &ids->entries.items[number];
}

/* The user's list applies to host files, and to guest kernels, whose names tell their VM. */
static const struct ks_build_id *known_id(struct ks_id_injector *ids, int32_t machine_pid,
					  const char *path)
{
	if (machine_pid != KS_HOST_PID && !ks_starts_with(path, "[guest."))
		return NULL;
	return ks_map_get(&ids->known, (uintptr_t)intern(ids, path));
}

static bool correct(struct ks_id_injector *ids, struct ks_file_id *file)
{
	const struct ks_build_id *known = known_id(ids, file->machine_pid, file->path);

	if (known)
		file->build_id = *known;
	return known;
}

struct ks_id_injector *ks_id_injector_new(struct ks_machines *machines,
					  const struct ks_known_ids *known)
{
	struct ks_id_injector *ids = KS_NEW(struct ks_id_injector);
	bool corrected = false;

	ids->machines = machines;
	KS_VEC_FOR_EACH(item, known)
		ks_map_put(&ids->known, (uintptr_t)intern(ids, item->path), &item->build_id);
	KS_VEC_FOR_EACH(item, &machines->header->file_ids) {
		struct ks_file_id file = *item;

		corrected |= correct(ids, &file);
		entry_of(ids, file);
	}
	ids->differs_from_feature = corrected;
	return ids;
}

void ks_id_injector_free(struct ks_id_injector *ids)
{
	if (!ids)
		return;
	ks_map_fini(&ids->known);
	ks_interner_fini(&ids->keys);
	free(ids->entries.items);
	ks_map_fini(&ids->found);
	ks_map_fini(&ids->done);
	ks_map_fini(&ids->awaited);
	ks_arena_fini(&ids->arena);
	free(ids);
}

void ks_id_injector_mark_emitted(struct ks_id_injector *ids, const struct ks_file_id *file)
{
	if (!known_id(ids, file->machine_pid, file->path))
		entry_of(ids, *file)->emitted = true;
}

void ks_id_injector_emit(struct ks_id_injector *ids, struct ks_file_id file, struct ks_buf *out)
{
	correct(ids, &file);

	struct id_entry *entry = entry_of(ids, file);

	if (entry->emitted)
		return;
	entry->emitted = true;
	ks_encode_file_id(out, &entry->file);
	ks_detail(ids->machines->notes, "build-id %s for %s", ks_build_id_hex(&file.build_id).text,
		  file.path);
}

/* A recorded build-id wins over the file's, since the file may have been replaced. */
static struct ks_build_id build_id_of(struct ks_id_injector *ids, const struct ks_dso *dso)
{
	const struct ks_build_id *known = known_id(ids, dso->machine->pid, dso->path);

	if (known || dso->build_id.len)
		return known ? *known : dso->build_id;

	struct ks_build_id *found = ks_map_get(&ids->found, (uintptr_t)dso);

	if (!found) {
		found = KS_ARENA_NEW(&ids->arena, struct ks_build_id);
		*found = ks_dso_find_build_id(ids->machines, dso);
		ks_map_put(&ids->found, (uintptr_t)dso, found);
	}
	return *found;
}

static KS_NOINLINE void emit_dso(struct ks_id_injector *ids, struct ks_dso *dso, struct ks_buf *out)
{
	bool kernel = dso->kind == KS_DSO_KERNEL || dso->kind == KS_DSO_MODULE;
	struct ks_file_id file = { dso->machine->pid, .build_id = build_id_of(ids, dso),
				   .path = dso->path };

	ks_map_put(&ids->done, (uintptr_t)dso, dso);
	if (dso->machine == ids->machines->host)
		file.cpumode = kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
	else
		file.cpumode = kernel ? PERF_RECORD_MISC_GUEST_KERNEL : PERF_RECORD_MISC_GUEST_USER;
	/* A record names its machine by pid alone, so it can only mean the first with that pid. */
	if (file.build_id.len && !dso->machine->predecessor)
		ks_id_injector_emit(ids, file, out);
	if (!file.build_id.len && dso->kind == KS_DSO_KERNEL)
		ks_map_put(&ids->awaited, (uintptr_t)dso, dso);
}

void ks_id_injector_catch_up(struct ks_id_injector *ids, const struct ks_event *symbols,
			     struct ks_buf *out)
{
	struct ks_cursor body = ks_event_cursor(symbols, symbols->chunk.body);
	struct ks_symbols_chunk head = ks_symbols_chunk_get(&body);

	for (const struct ks_machine *machine =
		     ks_map_get(&ids->machines->by_pid, (uint32_t)head.machine_pid);
	     machine; machine = machine->predecessor) {
		struct ks_dso *dso = machine->kernel.dso;

		if (dso->build_id.len && ks_map_remove(&ids->awaited, (uintptr_t)dso))
			emit_dso(ids, dso, out);
	}
}

static inline void require_dso(struct ks_id_injector *ids, struct ks_dso *dso, struct ks_buf *out)
{
	if (dso && KS_UNLIKELY(!ks_map_get(&ids->done, (uintptr_t)dso)))
		emit_dso(ids, dso, out);
}

void ks_id_injector_for_sample(struct ks_id_injector *ids, const struct ks_event *sample,
			       struct ks_buf *out)
{
	struct ks_origin origin;

	ks_origin_of_sample(ids->machines, sample, &origin);

	size_t depth = ks_sample_stack(ids->machines, &origin, sample, ids->frames,
				       KS_ARRAY_LEN(ids->frames), NULL);

	for (size_t i = 0; i < depth; i++)
		require_dso(ids, ids->frames[i].place.dso, out);
}

void ks_id_injector_for_deferred(struct ks_id_injector *ids, const struct ks_event *chain,
				 struct ks_buf *out)
{
	struct ks_machines *machines = ids->machines;
	struct ks_cursor body = ks_event_cursor(chain, chain->body);
	const struct ks_thread *thread =
		ks_machine_thread(machines, machines->host, chain->pid, chain->tid);

	ks_cursor_u64(&body); /* the cookie of its samples */
	for (size_t left = ks_cursor_bound(&body, ks_cursor_u64(&body), 8); left; left--) {
		const struct ks_mapping *mapping =
			ks_maps_find(&thread->process->maps, ks_cursor_u64(&body));

		require_dso(ids, mapping ? mapping->dso : NULL, out);
	}
}

/* Returns NULL if the machines did not keep the mapping. */
static struct ks_dso *dso_of_mmap(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_guest_id *guest = ks_event_guest_id(machines->header, ev);
	unsigned int mode = ks_event_cpumode(ev);
	struct ks_machine *machine = machines->host;

	if (guest || mode >= PERF_RECORD_MISC_GUEST_KERNEL)
		machine = ks_machines_get(machines,
					  guest ? guest->machine_pid
						: KS_MAX(ev->mmap.pid, KS_DEFAULT_GUEST_PID));

	bool kernel = mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_GUEST_KERNEL;

	if (kernel && strstr(ev->mmap.path, "kernel.kallsyms"))
		return machine->kernel.dso;

	const struct ks_maps *maps =
		kernel ? &machine->kernel.modules
		       : &ks_machine_thread(machines, machine, ev->mmap.pid, ev->mmap.tid)
				  ->process->maps;
	const struct ks_mapping *mapping = ks_maps_find(maps, ev->mmap.start);

	return mapping && !strcmp(mapping->dso->path, ev->mmap.path) ? mapping->dso : NULL;
}

void ks_id_injector_for_mmap(struct ks_id_injector *ids, const struct ks_event *mmap,
			     struct ks_buf *out)
{
	require_dso(ids, dso_of_mmap(ids->machines, mmap), out);
}

static void put_mmap2(struct ks_buf *out, const struct ks_event *ev, const struct ks_build_id *id)
{
	size_t start =
		ks_encode_begin(out, PERF_RECORD_MMAP2, ev->misc | PERF_RECORD_MISC_MMAP_BUILD_ID);
	size_t rest_at = ev->type == PERF_RECORD_MMAP2 ? MMAP2_PROT_AT : MMAP_COMMON_BYTES;

	ks_buf_put(out, ev->record.data + KS_RECORD_HEADER_BYTES,
		   MMAP_COMMON_BYTES - KS_RECORD_HEADER_BYTES);
	*ks_buf_zeroes(out, 4) = id->len;
	ks_buf_put(out, id->bytes, sizeof(id->bytes));
	if (ev->type == PERF_RECORD_MMAP) {
		ks_buf_u32(out, ev->mmap.prot);
		ks_buf_u32(out, MAP_PRIVATE);
	}
	ks_buf_put(out, ev->record.data + rest_at, ev->record.len - rest_at);
	ks_store_u16(out->items + start + 6, (uint16_t)(out->len - start), out->swap);
}

bool ks_id_injector_embed(struct ks_id_injector *ids, const struct ks_event *mmap,
			  struct ks_buf *out)
{
	struct ks_dso *dso = dso_of_mmap(ids->machines, mmap);

	if (!dso)
		return false;
	/* perf 7 gives a guest's kernel no symbols if an MMAP2 describes it. */
	if (ks_event_cpumode(mmap) == PERF_RECORD_MISC_GUEST_KERNEL ||
	    mmap->record.len + MMAP2_EXTRA_BYTES > KS_MAX_RECORD_BYTES) {
		require_dso(ids, dso, out);
		return false;
	}

	struct ks_build_id id = build_id_of(ids, dso);

	if (id.len)
		put_mmap2(out, mmap, &id);
	return id.len;
}

bool ks_id_injector_feature(const struct ks_id_injector *ids, struct ks_buf *out)
{
	if (!ids->differs_from_feature)
		return false;
	KS_VEC_FOR_EACH(entry, &ids->entries)
		ks_encode_file_id(out, &entry->file);
	return true;
}
