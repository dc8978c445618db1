#include "capture/stream/symbol_log.h"

#include "capture/stream/sink.h"
#include "kvm/exits/binding.h"
#include "machine/model/programs.h"
#include "machine/names/loaders.h"
#include "machine/names/names.h"
#include "machine/names/sample_stack.h"
#include "perfdata/chunks/chunk.h"

#define RECENT_PLACES 16384
#define MAX_POSTPONED_PLACES 262144

/* The symbols of one dso that the recording has, or will get at the next flush. */
struct dso_names {
	const struct ks_dso *dso;
	struct ks_map written; /* by start */
	struct ks_chunk_symbols unwritten;
	uint64_t unwritten_since_ns;

	/* For a kernel, these hold what the recording says so far about the user's symbol file. */
	char *file; /* NULL while none is in use */
	enum ks_verdict verdict;
	uint64_t shift;
};

/* A place in a kernel whose symbols the user gave. It is named at the end of the round. */
struct pending_place {
	struct ks_place place;
	uint64_t time_ns;
};

struct ks_symbol_log {
	struct ks_machines *machines;
	struct ks_exit_ip exit_ip;
	struct ks_map by_dso;
	KS_VEC(struct dso_names *) dsos;
	KS_VEC(struct pending_place) pending;
	struct ks_buf
		blocks;	  /* chunks with what unwinding has read of programs since the last flush */
	uint64_t time_ns; /* of the latest sample */
	KS_VEC(struct ks_place) postponed; /* their files await the scan of a folder */
	uint64_t latest_ns;		   /* of all events so far */
	struct ks_place recent[RECENT_PLACES];
	struct ks_frame frames[KS_MAX_STACK_DEPTH];
};

/* A reader needs the block before the sample, to unwind that. */
static void add_block(void *context, const struct ks_program_block_chunk *head,
		      const uint8_t *bytes)
{
	struct ks_symbol_log *log = context;
	size_t start = ks_chunk_begin(&log->blocks, KS_CHUNK_PROGRAM_BLOCK,
				      ks_sink_chunk_id(log->machines->header),
				      KS_MAX(log->time_ns, 1) - 1);

	ks_chunk_put(&log->blocks, KS_CHUNK_PROGRAM_BLOCK, head);
	ks_buf_put(&log->blocks, bytes, KS_PROGRAM_BLOCK_BYTES);
	ks_encode_end(&log->blocks, start, NULL);
}

struct ks_symbol_log *ks_symbol_log_new(struct ks_machines *machines)
{
	struct ks_symbol_log *log = KS_NEW(struct ks_symbol_log);

	log->machines = machines;
	log->exit_ip = ks_exit_ip_find(machines->header);
	ks_programs_watch(machines, add_block, log);
	return log;
}

void ks_symbol_log_free(struct ks_symbol_log *log)
{
	if (!log)
		return;
	KS_VEC_FOR_EACH(names, &log->dsos) {
		ks_map_fini(&(*names)->written);
		free((*names)->unwritten.items);
		free((*names)->file);
		free(*names);
	}
	free(log->dsos.items);
	free(log->pending.items);
	ks_programs_watch(log->machines, NULL, NULL);
	ks_buf_fini(&log->blocks);
	free(log->postponed.items);
	ks_map_fini(&log->by_dso);
	free(log);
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

static struct dso_names *names_of(struct ks_symbol_log *log, const struct ks_dso *dso)
{
	struct dso_names *names = ks_map_get(&log->by_dso, (uintptr_t)dso);

	if (!names) {
		names = KS_NEW(struct dso_names);
		names->dso = dso;
		ks_map_put(&log->by_dso, (uintptr_t)dso, names);
		KS_VEC_PUSH(&log->dsos, names);
	}
	return names;
}

static struct ks_place *recent_slot(struct ks_symbol_log *log, struct ks_place place)
{
	return &log->recent[ks_hash_pair(place.address, (uintptr_t)place.dso) % RECENT_PLACES];
}

/* A GUEST_FUNCTION chunk belongs to whichever boot has its pid at the chunk's time. */
static bool is_present_boot(const struct ks_machines *machines, const struct ks_machine *vm)
{
	return ks_map_get(&machines->by_pid, (uint32_t)vm->pid) == vm;
}

static void add_name(struct ks_symbol_log *log, struct ks_place place, uint64_t time_ns)
{
	struct ks_name name = ks_place_name(log->machines, place);
	struct dso_names *names = names_of(log, place.dso);

	if (place.dso->awaits_scan && !ks_name_is_real(&name)) {
		*recent_slot(log, place) = place;
		if (log->postponed.len < MAX_POSTPONED_PLACES)
			KS_VEC_PUSH(&log->postponed, place);
		return;
	}
	/* A place with no name is tried again, since a guest's symbols may yet be found. */
	if (!name.symbol)
		return;
	*recent_slot(log, place) = place;
	if (ks_map_get(&names->written, name.start))
		return;
	/* The annotator has written what it found in the guest's page cache. */
	if (place.dso->number
		    ? name.is_recorded || !is_present_boot(log->machines, place.dso->machine)
		    : name.is_bounds_only)
		return;
	ks_map_put(&names->written, name.start, names);
	if (!names->unwritten.len)
		names->unwritten_since_ns = time_ns;
	KS_VEC_PUSH(&names->unwritten,
		    (struct ks_chunk_symbol){ name.start, name.size,
					      name.is_bounds_only ? "" : name.linkage });
}

void ks_symbol_log_add(struct ks_symbol_log *log, struct ks_place place, uint64_t time_ns)
{
	const struct ks_place *recent = recent_slot(log, place);
	const struct ks_dso *dso = place.dso;

	if (!dso || (recent->dso == dso && recent->address == place.address))
		return;
	/*
	 * A user's file is checked against all samples of a round before it names any. Names from a
	 * guest's RAM are in the recording already.
	 */
	if (is_of_kernel(dso) && is_named_by_user(log->machines, dso->machine))
		KS_VEC_PUSH(&log->pending, (struct pending_place){ place, time_ns });
	else if (dso->machine == log->machines->host || !is_of_kernel(dso))
		add_name(log, place, time_ns);
}

static void add_stack(struct ks_symbol_log *log, const struct ks_event *sample)
{
	struct ks_origin origin;

	ks_origin_of_sample(log->machines, sample, &origin);

	size_t depth = ks_sample_stack(log->machines, &origin, sample, log->frames,
				       KS_ARRAY_LEN(log->frames), NULL);

	for (size_t i = 0; i < depth; i++)
		ks_symbol_log_add(log, log->frames[i].place, sample->time_ns);
}

void ks_symbol_log_add_sample(struct ks_symbol_log *log, const struct ks_event *sample)
{
	log->time_ns = sample->time_ns;
	/* BPF's samples have no address of the host. */
	if (sample->sample.ip || sample->sample.callchain.len || sample->sample.rest.len)
		add_stack(log, sample);
	/* An exit also holds the guest's instruction pointer. */
	if (sample->attr == log->exit_ip.attr) {
		uint64_t ip = ks_field_u64(&log->exit_ip.field, sample->sample.raw);
		struct ks_event guest =
			ks_guest_sample(sample->pid, sample->tid, sample->time_ns, ip);

		add_stack(log, &guest);
	}
}

static void flush_numbered_file(struct dso_names *names, uint64_t id, struct ks_buf *out)
{
	const struct ks_dso *file = names->dso;

	KS_VEC_FOR_EACH(symbol, &names->unwritten)
		ks_guest_function_chunk_encode(out, id, names->unwritten_since_ns,
					       &(struct ks_guest_function_chunk){
						       file->machine->pid, file->number,
						       symbol->start, symbol->size, symbol->name });
	names->unwritten.len = 0;
}

static void flush_names(struct dso_names *names, uint64_t id, struct ks_buf *out)
{
	/* A reader gives a kernel's function to the module that held its address at the time. */
	const struct ks_dso *dso =
		is_of_kernel(names->dso) ? names->dso->machine->kernel.dso : names->dso;
	/* Names from a user's file carry that file's path, so a reader knows their source. */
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

	ks_symbols_chunks_encode(out, head, &names->unwritten, id, names->unwritten_since_ns);
	names->unwritten.len = 0;
}

static void put_verdict(const struct dso_names *names, enum ks_verdict verdict, uint64_t time_ns,
			uint64_t id, struct ks_buf *out)
{
	const struct ks_machine *machine = names->dso->machine;

	ks_verdict_chunk_encode(out, id, time_ns,
				&(struct ks_verdict_chunk){ machine->pid, machine->boot,
							    machine->start_time_ns,
							    (uint8_t)verdict, names->file });
}

static void forget_kernel(struct ks_symbol_log *log, const struct ks_machine *machine)
{
	KS_VEC_FOR_EACH(names, &log->dsos)
		if ((*names)->dso->machine == machine && is_of_kernel((*names)->dso))
			ks_map_fini(&(*names)->written);
	memset(log->recent, 0, sizeof(log->recent));
}

/* Writes the verdict on a user's file whenever it changes, ahead of the names that it is about. */
static void follow_verdict(struct ks_symbol_log *log, const struct pending_place *pending,
			   uint64_t id, struct ks_buf *out)
{
	const struct ks_machine *machine = pending->place.dso->machine;
	const struct ks_kernel *kernel = &machine->kernel;
	struct dso_names *names = names_of(log, kernel->dso);

	/* Naming a place loads the file, or checks it again against the new samples. */
	ks_place_name(log->machines, pending->place);
	/*
	 * The names written so far are void if the file was rejected, or its KASLR shift changed.
	 */
	if (names->file && (!kernel->symbols || kernel->shift != names->shift)) {
		put_verdict(names, KS_REFUTED, pending->time_ns, id, out);
		free(KS_TAKE(names->file));
		forget_kernel(log, machine);
	}
	if (!kernel->symbols || (names->file && names->verdict == kernel->verdict))
		return;
	names->file = names->file ?: ks_strdup(kernel->dso->source);
	names->verdict = kernel->verdict;
	names->shift = kernel->shift;
	put_verdict(names, names->verdict, pending->time_ns, id, out);
}

void ks_symbol_log_mark(const struct ks_symbol_log *log, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(names, &log->dsos)
		ks_sweep_keep_dso(sweep, (*names)->dso);
}

void ks_symbol_log_pass_time(struct ks_symbol_log *log, uint64_t time_ns)
{
	log->latest_ns = KS_MAX(log->latest_ns, time_ns);
}

/* The names get the present time, because a reader has long passed that of their samples. */
static void add_postponed(struct ks_symbol_log *log)
{
	struct ks_place *places = KS_TAKE(log->postponed.items);
	size_t count = log->postponed.len;

	log->postponed.len = log->postponed.cap = 0;
	for (size_t i = 0; i < count; i++)
		add_name(log, places[i], log->latest_ns);
	free(places);
}

void ks_symbol_log_flush(struct ks_symbol_log *log, uint64_t id, struct ks_buf *out)
{
	ks_buf_put(out, log->blocks.items, log->blocks.len);
	ks_buf_fini(&log->blocks);
	if (log->postponed.len && !ks_dso_awaits_scan(log->machines, log->postponed.items->dso))
		add_postponed(log);
	KS_VEC_FOR_EACH(pending, &log->pending) {
		follow_verdict(log, pending, id, out);
		add_name(log, pending->place, pending->time_ns);
	}
	log->pending.len = 0;
	KS_VEC_FOR_EACH(names, &log->dsos)
		((*names)->dso->number ? flush_numbered_file : flush_names)(*names, id, out);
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

void ks_symbol_log_build_ids(const struct ks_symbol_log *log, struct ks_buf *out)
{
	const struct ks_machines *machines = log->machines;

	/* An entry names its machine by pid alone, so it can only be for the first of that pid. */
	KS_VEC_FOR_EACH(machine, &machines->all)
		if (!(*machine)->predecessor)
			put_build_id(machines, (*machine)->kernel.dso, out);
	KS_VEC_FOR_EACH(names, &log->dsos)
		if ((*names)->dso->kind == KS_DSO_FILE)
			put_build_id(machines, (*names)->dso, out);
	/* These files had no sample, but their mapping records gave their build-ids. */
	KS_VEC_FOR_EACH(dso, &machines->dsos)
		if ((*dso)->machine == machines->host && (*dso)->kind == KS_DSO_FILE &&
		    !(*dso)->load_tried)
			put_build_id(machines, *dso, out);
}
