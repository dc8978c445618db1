#include "analysis/inject/inject_jit.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "machine/model/jit.h"
#include "perfdata/format/encode.h"
#include "symbols/jit_image.h"

struct image {
	struct ks_file_id file;
	struct ks_sample_id stamp; /* that of the marker */
	bool is_new;		   /* no file had its name before */
};

struct ks_jit_injector {
	struct ks_machines *machines;
	struct ks_id_injector *ids;
	const char *folder;
	struct ks_buf *out;

	struct ks_map images; /* by the dso of their log */
	struct ks_arena arena;
	uint64_t last_ns;  /* of the events so far */
	bool is_at_marker; /* the current event has led to an image */
	bool saw_marker, is_finished;
	struct ks_error failure;
};

/*
 * Nothing in the path comes from the recording's text. The name is a hash of the content, so a file
 * that it replaces was the same; and rename(2) replaces a link instead of following it.
 */
static int write_image(struct ks_jit_injector *jit, const struct ks_jit_log *log, int dump_fd,
		       int32_t pid, struct image *image)
{
	KS_AUTO_FREE char *folder = realpath(jit->folder, NULL);

	if (!folder)
		return ks_errno();

	KS_AUTO_FREE char *temporary = ks_format("%s/." KS_JIT_IMAGE_PREFIX "XXXXXX", folder);
	KS_AUTO_CLOSE int fd = mkostemp(temporary, O_CLOEXEC);

	if (fd < 0)
		return ks_errno();

	int ret = ks_jit_image_write(fd, &log->dump, &log->dso->loaded, dump_fd,
				     &image->file.build_id);
	struct stat st;

	image->file.path = ks_arena_format(&jit->arena, "%s/" KS_JIT_IMAGE_PREFIX "%d-%.16s.so",
					   folder[1] ? folder : "", pid,
					   ks_build_id_hex(&image->file.build_id).text);
	image->is_new = lstat(image->file.path, &st);
	if (!ret && rename(temporary, image->file.path))
		ret = ks_errno();
	if (ret)
		unlink(temporary);
	return ret;
}

static void add_image(void *context, const struct ks_jit_log *log, int fd,
		      const struct ks_event *marker)
{
	struct ks_jit_injector *jit = context;

	jit->is_at_marker = true;
	if (ks_map_get(&jit->images, (uintptr_t)log->dso))
		return;

	struct image *image = KS_ARENA_NEW(&jit->arena, struct image);

	image->file = (struct ks_file_id){ KS_HOST_PID, .cpumode = PERF_RECORD_MISC_USER };
	image->stamp = (struct ks_sample_id){ marker->attr, .id = marker->id, .cpu = marker->cpu };

	int ret = write_image(jit, log, fd, marker->mmap.pid, image);

	if (ret) {
		ks_error_set(&jit->failure, ret, KS_NO_OFFSET,
			     "cannot copy the code of %s into %s: %s; name an output in another "
			     "folder with -o",
			     log->source, jit->folder, strerror(-ret));
		return;
	}
	ks_map_put(&jit->images, (uintptr_t)log->dso, image);
	ks_id_injector_emit(jit->ids, image->file, jit->out);
}

static void add_mapping(void *context, int32_t pid, uint64_t time_ns, struct ks_mapping mapping)
{
	struct ks_jit_injector *jit = context;
	const struct image *image = ks_map_get(&jit->images, (uintptr_t)mapping.dso);

	if (!image)
		return;

	/* No real mapping has flags of 0, by which our readers tell these apart. */
	const struct ks_mmap mmap = { .pid = pid,
				      .tid = pid,
				      .start = mapping.start,
				      .len = mapping.end - mapping.start,
				      .pgoff = KS_JIT_IMAGE_TEXT_AT + mapping.offset,
				      .prot = PROT_READ | PROT_EXEC,
				      .build_id = image->file.build_id,
				      .path = image->file.path };
	struct ks_sample_id stamp = image->stamp;

	/* Code that is older than the recording must not break the order of its rounds. */
	stamp.time_ns = KS_MAX(time_ns, jit->last_ns);
	stamp.pid = stamp.tid = pid;
	ks_encode_mmap(jit->out, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, &mmap, &stamp);
}

struct ks_jit_injector *ks_jit_injector_new(struct ks_machines *machines,
					    struct ks_id_injector *ids, const char *folder,
					    struct ks_buf *out)
{
	struct ks_jit_injector *jit = KS_NEW(struct ks_jit_injector);

	*jit = (struct ks_jit_injector){ machines, ids, folder, .out = out };
	ks_machines_jit(machines)->watcher = (struct ks_jit_watcher){ add_image, add_mapping, jit };
	return jit;
}

void ks_jit_injector_free(struct ks_jit_injector *jit)
{
	if (!jit)
		return;
	KS_MAP_FOR_EACH(slot, &jit->images) {
		const struct image *image = slot->value;

		if (image->is_new && !jit->is_finished)
			unlink(image->file.path);
	}
	jit->machines->jit->watcher = (struct ks_jit_watcher){ 0 };
	ks_map_fini(&jit->images);
	ks_arena_fini(&jit->arena);
	free(jit);
}

/* To perf, a compiler that only changes the protection of its memory has unmapped its code. */
static bool would_hide_code(const struct ks_jit_injector *jit, const struct ks_mmap *mmap)
{
	const struct ks_process *process =
		ks_map_get(&jit->machines->host->processes, (uint32_t)mmap->pid);

	return process && process->jit && ks_jit_is_scratch(mmap->path) &&
	       ks_jit_overlaps(process, mmap->start, mmap->start + mmap->len);
}

int ks_jit_injector_take(struct ks_jit_injector *jit, const struct ks_event *ev,
			 struct ks_error *err)
{
	if (jit->failure.code) {
		*err = jit->failure;
		return err->code;
	}
	/* The machines may have applied an event without a time, such as a late marker. */
	ks_jit_advance_all(jit->machines, KS_MAX(ev->time_ns, jit->last_ns));
	jit->last_ns = KS_MAX(ev->time_ns, jit->last_ns);
	if (ev->type != PERF_RECORD_MMAP && ev->type != PERF_RECORD_MMAP2)
		return 1;

	int32_t pid;
	bool is_replaced = jit->is_at_marker;

	jit->is_at_marker = false;
	jit->saw_marker |= ks_jitdump_is_path(ev->mmap.path, &pid);
	return !is_replaced &&
	       (ks_event_guest_id(jit->machines->header, ev) || !would_hide_code(jit, &ev->mmap));
}

void ks_jit_injector_finish(struct ks_jit_injector *jit)
{
	jit->is_finished = true;
	if (!jit->saw_marker)
		ks_warn(jit->machines->notes,
			"--jit has no effect, since no process mapped a file named jit-PID.dump; "
			"have the compiler write one, as `node --perf-prof` does");
}
