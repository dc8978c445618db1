#include "capture/record/symbol_keeper.h"

#include "kvm/exits/binding.h"
#include "machine/names/loaders.h"
#include "machine/names/names.h"
#include "perfdata/chunks/chunk.h"

#define RECENT_PLACES 16384

/* The symbols of one dso. */
struct shelf {
	const struct ks_dso *dso;
	struct ks_map kept; /* by start */
	struct ks_chunk_symbols fresh;
	uint64_t fresh_time_ns;

	/* Of a kernel: what the recording says so far of the user's file. */
	char *file; /* NULL while none is in use */
	enum ks_verdict verdict;
	uint64_t shift;
};

struct sighting {
	struct ks_place place;
	uint64_t time_ns;
};

struct ks_symbol_keeper {
	struct ks_machines *machines;
	struct ks_exit_ip exit_ip;
	struct ks_map by_dso;
	KS_VEC(struct shelf *) shelves;
	KS_VEC(struct sighting) in_given_kernels; /* of this round */
	struct ks_place recent[RECENT_PLACES];
	struct ks_frame frames[KS_MAX_STACK_DEPTH];
};

struct ks_symbol_keeper *ks_symbol_keeper_new(struct ks_machines *machines)
{
	struct ks_symbol_keeper *keeper = KS_NEW(struct ks_symbol_keeper);

	keeper->machines = machines;
	keeper->exit_ip = ks_exit_ip_find(machines->header);
	return keeper;
}

void ks_symbol_keeper_free(struct ks_symbol_keeper *keeper)
{
	if (!keeper)
		return;
	KS_VEC_FOR_EACH(shelf, &keeper->shelves) {
		ks_map_fini(&(*shelf)->kept);
		free((*shelf)->fresh.items);
		free((*shelf)->file);
		free(*shelf);
	}
	free(keeper->shelves.items);
	free(keeper->in_given_kernels.items);
	ks_map_fini(&keeper->by_dso);
	free(keeper);
}

static bool is_of_kernel(const struct ks_dso *dso)
{
	return dso->kind == KS_DSO_KERNEL || dso->kind == KS_DSO_MODULE;
}

/* Whether the names of @machine's kernel come from a user's file, and not from this /proc. */
static bool is_named_by_user(const struct ks_machines *machines, const struct ks_machine *machine)
{
	return ks_kernel_symbols_given(machines, machine) &&
	       !(machine->kernel.symbols && machine->kernel.origin == KS_FILE_KEPT);
}

static struct shelf *shelf_of(struct ks_symbol_keeper *keeper, const struct ks_dso *dso)
{
	struct shelf *shelf = ks_map_get(&keeper->by_dso, (uintptr_t)dso);

	if (!shelf) {
		shelf = KS_NEW(struct shelf);
		shelf->dso = dso;
		ks_map_put(&keeper->by_dso, (uintptr_t)dso, shelf);
		KS_VEC_PUSH(&keeper->shelves, shelf);
	}
	return shelf;
}

static struct ks_place *recent_slot(struct ks_symbol_keeper *keeper, struct ks_place place)
{
	return &keeper->recent[ks_hash_pair(place.address, (uintptr_t)place.dso) % RECENT_PLACES];
}

static void keep(struct ks_symbol_keeper *keeper, struct ks_place place, uint64_t time_ns)
{
	struct ks_name name = ks_place_name(keeper->machines, place);
	struct shelf *shelf = shelf_of(keeper, place.dso);

	/* A place with no name is tried again, since a guest's symbols may yet be found. */
	if (!name.symbol)
		return;
	*recent_slot(keeper, place) = place;
	if (ks_map_get(&shelf->kept, name.start))
		return;
	ks_map_put(&shelf->kept, name.start, shelf);
	if (!shelf->fresh.len)
		shelf->fresh_time_ns = time_ns;
	KS_VEC_PUSH(&shelf->fresh, (struct ks_chunk_symbol){ name.start, name.size, name.linkage });
}

void ks_symbol_keeper_add(struct ks_symbol_keeper *keeper, struct ks_place place, uint64_t time_ns)
{
	const struct ks_place *recent = recent_slot(keeper, place);
	const struct ks_dso *dso = place.dso;

	if (!dso || (recent->dso == dso && recent->address == place.address))
		return;
	/* A file is judged by the whole round. Names from RAM are in the recording already. */
	if (is_of_kernel(dso) && is_named_by_user(keeper->machines, dso->machine))
		KS_VEC_PUSH(&keeper->in_given_kernels, (struct sighting){ place, time_ns });
	else if (dso->machine == keeper->machines->host || !is_of_kernel(dso))
		keep(keeper, place, time_ns);
}

static void add_stack(struct ks_symbol_keeper *keeper, const struct ks_event *sample)
{
	struct ks_origin origin;

	ks_origin_of_sample(keeper->machines, sample, &origin);

	size_t depth = ks_origin_stack(keeper->machines, &origin, sample, keeper->frames,
				       KS_ARRAY_LEN(keeper->frames));

	for (size_t i = 0; i < depth; i++)
		ks_symbol_keeper_add(keeper, keeper->frames[i].place, sample->time_ns);
}

void ks_symbol_keeper_add_sample(struct ks_symbol_keeper *keeper, const struct ks_event *sample)
{
	add_stack(keeper, sample);
	/* An exit also says where its guest stood. */
	if (sample->attr == keeper->exit_ip.attr) {
		uint64_t ip = ks_field_u64(&keeper->exit_ip.field, sample->sample.raw);
		struct ks_event guest =
			ks_guest_sample(sample->pid, sample->tid, sample->time_ns, ip);

		add_stack(keeper, &guest);
	}
}

static void flush_shelf(struct shelf *shelf, uint64_t id, struct ks_buf *out)
{
	/* A reader gives a kernel's function to the module that held its address at the time. */
	const struct ks_dso *dso =
		is_of_kernel(shelf->dso) ? shelf->dso->machine->kernel.dso : shelf->dso;
	/* The path of their file tells these names from true ones. */
	bool is_given =
		is_of_kernel(dso) && dso->source && dso->machine->kernel.origin >= KS_FILE_GIVEN;
	struct ks_symbols_chunk head = {
		.machine_pid = dso->machine->pid,
		.boot = dso->machine->boot,
		.start_time_ns = dso->machine->start_time_ns,
		.kernel = dso->kind == KS_DSO_KERNEL,
		.build_id = dso->build_id,
		.path = is_given ? dso->source : dso->path,
	};

	ks_symbols_chunks_encode(out, head, &shelf->fresh, id, shelf->fresh_time_ns);
	shelf->fresh.len = 0;
}

static void put_verdict(const struct shelf *shelf, enum ks_verdict verdict, uint64_t time_ns,
			uint64_t id, struct ks_buf *out)
{
	const struct ks_machine *machine = shelf->dso->machine;
	size_t start = ks_chunk_begin(out, KS_CHUNK_VERDICT, id, time_ns);

	ks_verdict_chunk_put(out, &(struct ks_verdict_chunk){ machine->pid, machine->boot,
							      machine->start_time_ns,
							      (uint8_t)verdict, shelf->file });
	ks_encode_end(out, start, NULL);
}

static void forget_kernel(struct ks_symbol_keeper *keeper, const struct ks_machine *machine)
{
	KS_VEC_FOR_EACH(shelf, &keeper->shelves)
		if ((*shelf)->dso->machine == machine && is_of_kernel((*shelf)->dso))
			ks_map_fini(&(*shelf)->kept);
	memset(keeper->recent, 0, sizeof(keeper->recent));
}

/* Writes the verdict on a user's file whenever it changes, ahead of the names that it is about. */
static void follow_verdict(struct ks_symbol_keeper *keeper, const struct sighting *seen,
			   uint64_t id, struct ks_buf *out)
{
	const struct ks_machine *machine = seen->place.dso->machine;
	const struct ks_kernel *kernel = &machine->kernel;
	struct shelf *shelf = shelf_of(keeper, kernel->dso);

	/* This loads the file, or judges it by what is new. */
	ks_place_name(keeper->machines, seen->place);
	/* The names so far are as wrong if the file has been moved to another address. */
	if (shelf->file && (!kernel->symbols || kernel->shift != shelf->shift)) {
		put_verdict(shelf, KS_REFUTED, seen->time_ns, id, out);
		free(KS_TAKE(shelf->file));
		forget_kernel(keeper, machine);
	}
	if (!kernel->symbols || (shelf->file && shelf->verdict == kernel->verdict))
		return;
	shelf->file = shelf->file ?: ks_strdup(kernel->dso->source);
	shelf->verdict = kernel->verdict;
	shelf->shift = kernel->shift;
	put_verdict(shelf, shelf->verdict, seen->time_ns, id, out);
}

void ks_symbol_keeper_flush(struct ks_symbol_keeper *keeper, uint64_t id, struct ks_buf *out)
{
	KS_VEC_FOR_EACH(seen, &keeper->in_given_kernels) {
		follow_verdict(keeper, seen, id, out);
		keep(keeper, seen->place, seen->time_ns);
	}
	keeper->in_given_kernels.len = 0;
	KS_VEC_FOR_EACH(shelf, &keeper->shelves)
		flush_shelf(*shelf, id, out);
}

static void put_build_id(const struct ks_machines *machines, const struct ks_dso *dso,
			 struct ks_buf *out)
{
	bool host = dso->machine == machines->host, kernel = dso->kind == KS_DSO_KERNEL;
	struct ks_file_id file = { dso->machine->pid, .build_id = dso->build_id,
				   .path = dso->path };

	/* perf would make that VM a machine of its own, without the default guest's symbols. */
	if (dso->machine->pid > 0 &&
	    (machines->options.guestkallsyms || machines->options.guestvmlinux))
		return;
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
