#include "capture/guests/kernel_log.h"

#include "capture/synthesize/kernels.h"
#include "guest/kernel/symbols.h"
#include "perfdata/chunks/chunk.h"

#define RECENT_ADDRESSES 1024
#define PAGE_BYTES 4096
#define MAX_KEPT 1000000
#define MAX_UNNAMED 65536
/* After this many single pages, the whole range between two loads is written as unknown at once. */
#define MAX_UNKNOWN_PAGES 256
/* A load has this announcement once the recording says that nothing is known in its range. */
#define WITHDRAWN UINT64_MAX

struct ks_kernel_log {
	struct ks_guest_loads *loads;
	const struct ks_guest_output *out;

	uint64_t recent[RECENT_ADDRESSES]; /* addresses in the image whose names are kept */
	struct ks_map kept; /* functions, by a hash of their start and their load's announcement */
	struct ks_chunk_symbols fresh; /* of the image, still to be written */
	struct ks_map gaps;	       /* ranges that were written as unknown, by their hash */
	struct ks_map unnamed;	/* addresses whose names may be in pages that were not resident */
	uint32_t kernel_serial; /* as of the last look at those */
	uint64_t announcements, announced_ns, gaps_written;
};

static void put_symbols(const struct ks_kernel_log *log, const struct ks_chunk_symbols *symbols,
			uint64_t time_ns)
{
	const struct ks_guest_output *out = log->out;
	struct ks_symbols_chunk head = {
		.machine_pid = out->vm->pid,
		.boot = out->vm->boot,
		.start_time_ns = out->vm->start_time_ns,
		.kernel = true,
		.build_id = log->loads->code->kernel->build_id,
		.path = ks_kernel_dso_name(out->machines, out->vm->pid),
	};

	if (symbols) {
		ks_symbols_chunks_encode(out->records, head, symbols, out->id, time_ns);
		return;
	}

	ks_symbols_chunk_encode(out->records, out->id, time_ns, &head);
}

struct ks_kernel_log *ks_kernel_log_new(struct ks_guest_loads *loads,
					const struct ks_guest_output *out)
{
	struct ks_kernel_log *log = KS_NEW(struct ks_kernel_log);

	log->loads = loads;
	log->out = out;
	return log;
}

void ks_kernel_log_describe(struct ks_kernel_log *log)
{
	const struct ks_guest_output *out = log->out;
	const struct ks_guest_kernel *kernel = log->loads->code->kernel;
	const struct ks_kallsyms *image = kernel->symbols->functions;
	struct ks_sample_id stamp = { out->layout, .time_ns = out->time_ns, .id = out->id };

	memset(log->recent, 0, sizeof(log->recent));
	ks_map_fini(&log->kept);
	ks_map_fini(&log->gaps);
	KS_VEC_FOR_EACH(text, &log->loads->code->modules)
		(*text)->announcement = 0;
	/* A reader places a file of symbols by these, so they must not be guessed. */
	if (image && kernel->has_bounds)
		ks_describe_kernel(out->records, out->machines, out->vm->pid,
				   &(struct ks_kallsyms){
					   .text = ks_kallsyms_shifted(image->text, kernel->shift),
					   .stext = kernel->at.stext,
					   .etext = kernel->at.etext },
				   &stamp);
	/* By its build-id a reader knows whether a file that it is given is the right one. */
	put_symbols(log, NULL, out->time_ns);
}

void ks_kernel_log_free(struct ks_kernel_log *log)
{
	if (!log)
		return;
	ks_map_fini(&log->kept);
	ks_map_fini(&log->gaps);
	ks_map_fini(&log->unnamed);
	free(log->fresh.items);
	free(log);
}

static void put_range(struct ks_kernel_log *log, struct ks_module range, uint64_t time_ns)
{
	const struct ks_guest_output *out = log->out;
	struct ks_sample_id stamp = { out->layout, .id = out->id,
				      .time_ns = ks_time_of_change(&log->announced_ns, time_ns) };

	ks_describe_module(out->records, out->vm->pid, &range, &stamp);
}

static void announce_load(struct ks_kernel_log *log, struct ks_guest_text *text, bool is_known,
			  uint64_t time_ns)
{
	const struct ks_guest_module *module = &text->module;

	if (text->announcement && (text->announcement != WITHDRAWN) == is_known)
		return;
	text->announcement = is_known ? ++log->announcements : WITHDRAWN;
	put_range(log,
		  (struct ks_module){ is_known ? module->name : KS_UNKNOWN_MODULE, module->text_gva,
				      module->text_size },
		  time_ns);
	ks_map_fini(&log->gaps);
}

/* Narrows the range from *start to *last, which holds @gva, so that it leaves out @text. */
static void leave_out(uint64_t *start, uint64_t *last, uint64_t gva,
		      const struct ks_guest_module *text)
{
	if (text->text_gva > gva)
		*last = KS_MIN(*last, text->text_gva - 1);
	else
		*start = KS_MAX(*start, text->text_gva + text->text_size);
}

/* Marks @gva as unknown, or a reader would give it to an earlier or a later load at that place. */
static void announce_gap(struct ks_kernel_log *log, uint64_t gva, uint64_t time_ns)
{
	const struct ks_guest_code *code = log->loads->code;
	const struct ks_known_symbols *at = &code->kernel->at;
	size_t above = ks_guest_code_index_above(code, gva);
	uint64_t mask = log->gaps_written < MAX_UNKNOWN_PAGES ? PAGE_BYTES - 1 : INT64_MAX;
	uint64_t start = gva & ~mask, last = KS_MIN(gva | mask, UINT64_MAX - PAGE_BYTES);
	struct ks_guest_module image = { .text_gva = at->stext,
					 .text_size = ks_image_end(at) - at->stext };

	leave_out(&start, &last, gva, &image);
	if (above)
		leave_out(&start, &last, gva, &code->modules.items[above - 1]->module);
	if (above < code->modules.len)
		leave_out(&start, &last, gva, &code->modules.items[above]->module);
	if (gva < start || gva > last || ks_map_get(&log->gaps, ks_hash_pair(start, last)))
		return;
	ks_map_put(&log->gaps, ks_hash_pair(start, last), log);
	log->gaps_written++;
	put_range(log, (struct ks_module){ KS_UNKNOWN_MODULE, start, last + 1 - start }, time_ns);
}

/* @announcement is that of its load, or 0 for the image. */
static void keep_function(struct ks_kernel_log *log, const struct ks_symbol *function,
			  uint64_t announcement, uint64_t time_ns)
{
	struct ks_chunk_symbol symbol = { function->start, function->size, function->name };
	uint64_t key = ks_hash_pair(function->start, announcement);

	if (ks_map_get(&log->kept, key))
		return;
	if (log->kept.len == MAX_KEPT)
		ks_map_fini(&log->kept);
	ks_map_put(&log->kept, key, log);
	/* A reader gives a function to the load that lies there at the time of its chunk. */
	if (announcement)
		put_symbols(log, &(struct ks_chunk_symbols){ &symbol, .len = 1 },
			    ks_time_of_change(&log->announced_ns, time_ns));
	else
		KS_VEC_PUSH(&log->fresh, symbol);
}

bool ks_kernel_log_address(struct ks_kernel_log *log, uint64_t gva, uint64_t uevent,
			   uint64_t time_ns)
{
	struct ks_guest_code *code = log->loads->code;
	uint64_t *recent = &log->recent[ks_hash_pair(gva, 0) % RECENT_ADDRESSES];

	if (*recent == gva)
		return true;

	bool is_known = ks_guest_loads_find(log->loads, gva, uevent);
	struct ks_guest_text *text = ks_guest_code_text(code, gva);
	bool is_load = text && text != &code->image;
	const struct ks_symbol *function =
		is_load && !is_known ? NULL : ks_guest_code_function(code, gva);

	if (is_load)
		announce_load(log, text, is_known, time_ns);
	else if (function)
		*recent = gva;
	else if (!text && ks_guest_lists_modules(code->kernel))
		announce_gap(log, gva, time_ns);
	if (!function && text == &code->image && log->unnamed.len < MAX_UNNAMED &&
	    !ks_guest_copy_is_whole(code->kernel->kallsyms_copy))
		ks_map_put(&log->unnamed, gva, log);
	if (function)
		keep_function(log, function, is_load ? text->announcement : 0, time_ns);
	return function;
}

void ks_kernel_log_frames(struct ks_kernel_log *log, const struct ks_snapshot *snapshot,
			  struct ks_guest_stack *stack, uint64_t time_ns)
{
	uint64_t uevent = snapshot->uevent_seqnum;

	for (size_t i = 0; i < stack->kernel_count; i++) {
		uint64_t gva = stack->ips[i];

		/* A reader may name a return address by the call before it. */
		if (!ks_kernel_log_address(log, gva - !!i, uevent, time_ns) &&
		    ks_guest_code_has_orc(log->loads->code) &&
		    (i + 1 < stack->count || stack->has_user_frame)) {
			/* Another load's tables may have led to the frames beyond. */
			stack->count = stack->kernel_count = i + 1;
			stack->is_whole = stack->has_user_frame = stack->reaches_outermost = false;
		}
		if (i)
			ks_kernel_log_address(log, gva, uevent, time_ns);
	}
}

/* The image never changes, so a name that comes in late holds for earlier samples too. */
static void name_again(struct ks_kernel_log *log)
{
	struct ks_guest_code *code = log->loads->code;

	log->kernel_serial = code->kernel->serial;
	KS_MAP_FOR_EACH(slot, &log->unnamed) {
		const struct ks_symbol *function = ks_guest_text_holds(&code->image, slot->key)
							   ? ks_guest_code_function(code, slot->key)
							   : NULL;

		if (function)
			keep_function(log, function, 0, log->out->time_ns);
	}
	if (ks_guest_copy_is_whole(code->kernel->kallsyms_copy))
		ks_map_fini(&log->unnamed);
}

void ks_kernel_log_end_round(struct ks_kernel_log *log)
{
	if (log->kernel_serial != log->loads->code->kernel->serial)
		name_again(log);
	put_symbols(log, &log->fresh, log->out->time_ns);
	log->fresh.len = 0;
	ks_guest_loads_end_round(log->loads);
}
