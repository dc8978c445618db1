#include "capture/annotate/host_modules.h"

#include "base/file.h"
#include "base/text.h"
#include "capture/record/recorder.h"
#include "capture/synthesize/kernels.h"
#include "perfdata/chunks/chunk.h"

struct load {
	struct ks_module module;
	ino_t id; /* the inode of its folder in sysfs, which is new for each load */
};

/* What /proc/modules listed at one moment, by address. */
struct listing {
	char *text;
	KS_VEC(struct load) loads;
	uint64_t time_ns;
	char *uevents;	     /* uevent_seqnum, which grows when a module comes or goes */
	bool follows_unload; /* a module had gone, maybe only after @time_ns */
};

static void listing_fini(struct listing *listing)
{
	free(listing->text);
	free(listing->loads.items);
	free(listing->uevents);
}

KS_DEFINE_ORDER(compare_starts, struct load, module.start)

static char *count_uevents(void)
{
	return ks_read_text("/sys/kernel/uevent_seqnum");
}

static struct listing list_modules(struct ks_recorder *recorder)
{
	struct listing listing = { .time_ns = ks_recorder_time_ns(recorder),
				   .uevents = count_uevents() };
	struct ks_module module;

	listing.text = ks_read_text("/proc/modules");
	for (char *rest = listing.text; ks_modules_next(&rest, &module);) {
		KS_AUTO_FREE char *folder = ks_format("/sys/module/%s", module.name);
		struct stat status;

		KS_VEC_PUSH(&listing.loads,
			    (struct load){ module, stat(folder, &status) ? 0 : status.st_ino });
	}
	KS_VEC_SORT(&listing.loads, compare_starts);
	return listing;
}

static bool has_load(const struct listing *listing, const struct load *load)
{
	const struct load *found = listing->loads.len
					   ? bsearch(load, listing->loads.items, listing->loads.len,
						     sizeof(*load), compare_starts)
					   : NULL;

	return found && found->id == load->id && !strcmp(found->module.name, load->module.name);
}

static bool has_extra_loads(const struct listing *listing, const struct listing *other)
{
	KS_VEC_FOR_EACH(load, &listing->loads)
		if (!has_load(other, load))
			return true;
	return false;
}

/* Appends a mapping for each module that @other lacks; unless @is_known, as unknown code. */
static void describe_extra_loads(const struct listing *listing, const struct listing *other,
				 bool is_known, const struct ks_sample_id *stamp,
				 struct ks_buf *out)
{
	const struct load *end = listing->loads.items + listing->loads.len;

	KS_VEC_FOR_EACH(load, &listing->loads) {
		struct ks_module shown = load->module;

		if (has_load(other, load))
			continue;
		/* Since Linux 6.4 the size sums separate ranges, and can cover the next module. */
		if (load + 1 < end)
			shown.size = KS_MIN(shown.size, load[1].module.start - shown.start);
		if (!is_known)
			shown.name = KS_UNKNOWN_MODULE;
		ks_describe_module(out, KS_HOST_PID, &shown, stamp);
	}
}

static int start(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	*(struct listing *)context = list_modules(recorder);
	return 0;
}

static int update(void *context, struct ks_recorder *recorder, struct ks_buf *records,
		  struct ks_error *err KS_UNUSED)
{
	struct listing *before = context;
	KS_AUTO_FREE char *uevents = count_uevents();

	if (uevents && !ks_text_compare(uevents, before->uevents)) {
		before->time_ns = ks_recorder_time_ns(recorder);
		before->follows_unload = false;
		return 0;
	}

	struct listing now = list_modules(recorder);
	struct ks_stream *stream = ks_recorder_stream(recorder);
	struct ks_sample_id earliest = { ks_stream_session(stream)->header->attrs.list.items[0],
					 .time_ns = before->time_ns,
					 .id = ks_stream_chunk_id(stream) };
	struct ks_sample_id latest = earliest;

	now.follows_unload = has_extra_loads(before, &now);

	/* If one module went and another came, samples since the last listing may be of either. */
	bool is_swap =
		(now.follows_unload || before->follows_unload) && has_extra_loads(&now, before);

	latest.time_ns = now.time_ns;
	describe_extra_loads(before, &now, false, is_swap ? &earliest : &latest, records);
	describe_extra_loads(&now, before, true, is_swap ? &latest : &earliest, records);
	listing_fini(before);
	*before = now;
	return 0;
}

static void free_listing(void *context)
{
	listing_fini(context);
	free(context);
}

struct ks_annotator ks_host_module_annotator(void)
{
	return (struct ks_annotator){ KS_NEW(struct listing), .start = start, .round = update,
				      .free = free_listing };
}
