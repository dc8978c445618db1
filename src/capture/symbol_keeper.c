#include "capture/symbol_keeper.h"

#include "machine/names.h"
#include "perfdata/chunk.h"

#define RECENT_PLACES 16384
/* Leaves room in a chunk for its head and one more symbol, each with the longest name. */
#define FULL_CHUNK_BYTES (KS_MAX_CHUNK_BYTES - 10000)

/* The symbols of one dso, or of one kernel with its modules. */
struct shelf {
	const struct ks_dso *dso;
	struct ks_map kept; /* by start */
	KS_VEC(struct ks_chunk_symbol) fresh;
	uint64_t fresh_time_ns;
};

struct ks_symbol_keeper {
	struct ks_machines *machines;
	struct ks_map by_dso;
	KS_VEC(struct shelf *) shelves;
	struct ks_place recent[RECENT_PLACES];
	struct ks_frame frames[KS_MAX_STACK_DEPTH];
};

struct ks_symbol_keeper *ks_symbol_keeper_new(struct ks_machines *machines)
{
	struct ks_symbol_keeper *keeper = KS_NEW(struct ks_symbol_keeper);

	keeper->machines = machines;
	return keeper;
}

void ks_symbol_keeper_free(struct ks_symbol_keeper *keeper)
{
	if (!keeper)
		return;
	KS_VEC_FOR_EACH(shelf, &keeper->shelves) {
		ks_map_fini(&(*shelf)->kept);
		free((*shelf)->fresh.items);
		free(*shelf);
	}
	free(keeper->shelves.items);
	ks_map_fini(&keeper->by_dso);
	free(keeper);
}

static struct shelf *shelf_of(struct ks_symbol_keeper *keeper, const struct ks_dso *dso)
{
	if (dso->kind == KS_DSO_MODULE)
		dso = dso->machine->kernel.dso;

	struct shelf *shelf = ks_map_get(&keeper->by_dso, (uintptr_t)dso);

	if (!shelf) {
		shelf = KS_NEW(struct shelf);
		shelf->dso = dso;
		ks_map_put(&keeper->by_dso, (uintptr_t)dso, shelf);
		KS_VEC_PUSH(&keeper->shelves, shelf);
	}
	return shelf;
}

void ks_symbol_keeper_add(struct ks_symbol_keeper *keeper, struct ks_place place, uint64_t time_ns)
{
	struct ks_place *recent =
		&keeper->recent[ks_hash_pair(place.address, (uintptr_t)place.dso) % RECENT_PLACES];

	if (!place.dso || (recent->dso == place.dso && recent->address == place.address))
		return;

	struct ks_name name = ks_place_name(keeper->machines, place);
	struct shelf *shelf = shelf_of(keeper, place.dso);

	/* A place with no name is tried again, since a guest's symbols may yet be found. */
	if (!name.symbol)
		return;
	*recent = place;
	if (ks_map_get(&shelf->kept, name.start))
		return;
	ks_map_put(&shelf->kept, name.start, shelf);
	if (!shelf->fresh.len)
		shelf->fresh_time_ns = time_ns;
	KS_VEC_PUSH(&shelf->fresh, (struct ks_chunk_symbol){ name.start, name.size, name.symbol });
}

void ks_symbol_keeper_add_sample(struct ks_symbol_keeper *keeper, const struct ks_event *sample)
{
	struct ks_origin origin;

	ks_origin_of_sample(keeper->machines, sample, &origin);

	size_t depth = ks_origin_stack(keeper->machines, &origin, sample, keeper->frames,
				       KS_ARRAY_LEN(keeper->frames));

	for (size_t i = 0; i < depth; i++)
		ks_symbol_keeper_add(keeper, keeper->frames[i].place, sample->time_ns);
}

/* Writes one chunk, of the fresh symbols from @first on. Returns how many it holds. */
static size_t put_chunk(const struct shelf *shelf, size_t first, uint64_t id, struct ks_buf *out)
{
	const struct ks_dso *dso = shelf->dso;
	KS_SCOPED(ks_buf) symbols = { 0 };
	struct ks_symbols_chunk head = {
		.machine_pid = dso->machine->pid,
		.boot = dso->machine->boot,
		.start_time_ns = dso->machine->start_time_ns,
		.kernel = dso->kind == KS_DSO_KERNEL,
		.build_id = dso->build_id,
		.path = dso->path,
	};

	while (first + head.count < shelf->fresh.len && symbols.len < FULL_CHUNK_BYTES)
		ks_chunk_symbol_put(&symbols, &shelf->fresh.items[first + head.count++]);

	size_t start = ks_chunk_begin(out, KS_CHUNK_SYMBOLS, id, shelf->fresh_time_ns);

	ks_symbols_chunk_put(out, &head);
	ks_buf_put(out, symbols.items, symbols.len);
	ks_encode_end(out, start, NULL);
	return head.count;
}

void ks_symbol_keeper_flush(struct ks_symbol_keeper *keeper, uint64_t id, struct ks_buf *out)
{
	KS_VEC_FOR_EACH(shelf, &keeper->shelves) {
		for (size_t done = 0; done < (*shelf)->fresh.len;)
			done += put_chunk(*shelf, done, id, out);
		(*shelf)->fresh.len = 0;
	}
}

static void put_build_id(const struct ks_machines *machines, const struct ks_dso *dso,
			 struct ks_buf *out)
{
	bool host = dso->machine == machines->host, kernel = dso->kind == KS_DSO_KERNEL;
	struct ks_file_id file = { dso->machine->pid, .build_id = dso->build_id,
				   .path = dso->path };

	if (host)
		file.cpumode = kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
	else
		file.cpumode = kernel ? PERF_RECORD_MISC_GUEST_KERNEL : PERF_RECORD_MISC_GUEST_USER;
	if (dso->build_id.len)
		ks_encode_file_id(out, &file);
}

void ks_symbol_keeper_build_ids(const struct ks_symbol_keeper *keeper, struct ks_buf *out)
{
	/* An entry names its machine by pid alone, so it can only be for the first of that pid. */
	KS_VEC_FOR_EACH(machine, &keeper->machines->all)
		if (!(*machine)->predecessor)
			put_build_id(keeper->machines, (*machine)->kernel.dso, out);
	KS_VEC_FOR_EACH(shelf, &keeper->shelves)
		if ((*shelf)->dso->kind == KS_DSO_FILE)
			put_build_id(keeper->machines, (*shelf)->dso, out);
}
