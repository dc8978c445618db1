#include "machine/events/jit_events.h"

#include <inttypes.h>
#include <libgen.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "base/file.h"
#include "base/text.h"
#include "machine/model/jit.h"
#include "machine/names/loaders.h"
#include "symbols/jit_image.h"

/* This is for all files of a recording together, and holds some five million functions. */
#define MAX_LOG_MEMORY ((size_t)1 << 30)
/* A compiler maps its file when it creates it, so no function is much older than the marker. */
#define MAX_LEAD_NS (60 * KS_NS_PER_S)
#define MAX_OVERLAID_BYTES ((uint64_t)256 << 10)

void ks_jit_take_time_conv(struct ks_machines *machines, const struct ks_event *ev)
{
	if (!machines->is_live)
		ks_machines_jit(machines)->time_conv =
			ks_time_conv_decode(ks_event_cursor(ev, ev->body));
}

/* Converts the dump's times to the recording's. Returns false if they have nothing in common. */
static bool adopt_clock(const struct ks_jit *jit, struct ks_jitdump *dump,
			const struct ks_attr *attr)
{
	if (!attr || !attr->trailer.time)
		return false;
	if (!dump->counts_cycles)
		return attr->perf.use_clockid && attr->perf.clockid == CLOCK_MONOTONIC;
	/* With -k, event times come from another clock than the one that TIME_CONV describes. */
	if (attr->perf.use_clockid || !jit->time_conv.is_known)
		return false;
	KS_VEC_FOR_EACH(change, &dump->changes)
		change->time = ks_time_from_tsc(&jit->time_conv, change->time);
	return true;
}

/* Reads each file once, however many processes map it. */
static int read_log(struct ks_machines *machines, const struct ks_event *marker, int fd,
		    const struct stat *st, struct ks_jit_log **out, struct ks_error *err)
{
	struct ks_jit *jit = ks_machines_jit(machines);
	uint64_t key = ks_hash_pair(st->st_ino, st->st_dev);

	*out = ks_map_get(&jit->logs, key);
	if (*out)
		return 0;

	KS_AUTO_FREE struct ks_jit_log *log = KS_NEW(struct ks_jit_log);
	int ret = ks_jitdump_read(&log->dump, fd,
				  MAX_LOG_MEMORY - KS_MIN(jit->log_memory, MAX_LOG_MEMORY), err);

	if (ret) {
		ks_jitdump_fini(&log->dump);
		return ret;
	}
	jit->log_memory += sizeof(*log) + log->dump.memory;
	log->is_timed = adopt_clock(jit, &log->dump, marker->attr);
	log->dso = ks_machines_unlisted_dso(machines, machines->host, KS_DSO_ANONYMOUS,
					    marker->mmap.path);
	log->dso->name = ks_pool_string(&machines->strings, strrchr(marker->mmap.path, '/') + 1);
	log->dso->load_tried = true;
	log->dso->loaded = log->dump.functions;
	log->dump.functions = (struct ks_symtab){ 0 };
	*out = KS_TAKE(log);
	ks_map_put(&jit->logs, key, *out);
	return 0;
}

struct candidate {
	struct ks_root root;
	const char *path;
	bool is_users; /* the user has put it there for this recording */
};

/* Pids come round again, most of all in containers, so the name of a file proves little. */
static int check_origin(const struct ks_machines *machines, const struct ks_event *marker,
			const struct ks_jit_log *log, const struct candidate *candidate,
			const struct stat *st, struct ks_error *err)
{
	const struct ks_inode *inode = &marker->mmap.inode;
	bool is_other;

	if (log->is_timed) {
		uint64_t first_ns = log->dump.changes.len ? log->dump.changes.items[0].time : 0;
		uint64_t last_ns = machines->header->last_sample_ns ?: UINT64_MAX;

		is_other = first_ns &&
			   (first_ns > last_ns || (marker->time_ns > first_ns &&
						   marker->time_ns - first_ns > MAX_LEAD_NS));
	} else if (candidate->is_users) {
		is_other = false;
	} else if (!ks_recorded_here(machines)) {
		return ks_fail(err, -ESTALE, "the recording is from another machine");
	} else {
		is_other = inode->number && makedev(inode->major, inode->minor) == st->st_dev &&
			   inode->number != st->st_ino;
	}
	return is_other ? ks_fail(err, -ESTALE, "it is from another run") : 0;
}

static void warn_of_gaps(struct ks_machines *machines, struct ks_process *process,
			 const struct ks_jit_log *log)
{
	const struct ks_error *damage = &log->dump.damage;
	char *text;

	if (damage->code)
		text = ks_format("functions are missing from %s: %s at byte %" PRIu64, log->source,
				 damage->msg, damage->offset);
	else if (!log->is_timed)
		text = ks_format("%s has another clock than the recording, so it names no address "
				 "that held several functions; record %s",
				 log->source,
				 log->dump.counts_cycles ? "without -k" : "with -k mono");
	else
		return;
	ks_jit_defer_warning(machines, process, text);
}

static int try_candidate(struct ks_machines *machines, struct ks_process *process,
			 const struct ks_event *marker, int32_t named_pid,
			 const struct candidate *candidate, struct ks_error *err)
{
	KS_AUTO_FREE char *source = ks_format("%s%s", candidate->root.folder, candidate->path);
	KS_AUTO_CLOSE int fd = ks_root_open(candidate->root, candidate->path, err);
	struct ks_jit_log *log;
	struct stat st;

	KS_TRY(fd);
	if (fstat(fd, &st))
		return ks_fail(err, ks_errno(), "cannot read %s: %m", source);
	if (read_log(machines, marker, fd, &st, &log, err) ||
	    check_origin(machines, marker, log, candidate, &st, err))
		return ks_error_prefix(err, "%s", source);

	const struct ks_jit_watcher *watcher = &machines->jit->watcher;
	/* In a container the pids differ. So they do in a child that has inherited the marker. */
	bool is_writer = named_pid == process->pid || !log->writer || !log->writer->live_threads;

	log->source = log->source ?: KS_TAKE(source);
	log->writer = is_writer ? process : log->writer;
	ks_detail(machines->notes, "%zu functions of process %d: %s", log->dso->loaded.symbols.len,
		  process->pid, log->source);
	if (watcher->on_log)
		watcher->on_log(watcher->context, log, fd, marker);
	ks_jit_follow(machines, process, log, is_writer);
	warn_of_gaps(machines, process, log);
	return 0;
}

/* A process in a container has files of its own. Returns NULL if they are out of reach. */
static char *root_of_running(const struct ks_machines *machines, int32_t pid)
{
	KS_AUTO_FREE char *root = ks_format("/proc/%d/root", pid);

	return ks_recorded_here(machines) && !ks_access(root, X_OK) ? KS_TAKE(root) : NULL;
}

static void follow_marker(struct ks_machines *machines, struct ks_process *process,
			  const struct ks_event *marker, int32_t named_pid)
{
	const char *symfs = machines->options.symfs, *recording = machines->recording_path;
	const char *path = marker->mmap.path, *name = strrchr(path, '/');
	KS_AUTO_FREE char *container = root_of_running(machines, process->pid);
	KS_AUTO_FREE char *beside = recording ? ks_strdup(recording) : NULL;
	const struct candidate candidates[] = {
		{ { symfs, false }, path, true },
		{ { symfs, false }, name, true },
		{ { named_pid != process->pid ? container : NULL, true }, path, false },
		{ { "", false }, path, false },
		{ { container, true }, path, false },
		{ { beside ? dirname(beside) : NULL, false }, name, true },
	};
	struct ks_error why = { .code = -ENOENT }, miss;

	for (size_t i = 0; i < KS_ARRAY_LEN(candidates); i++) {
		if (!candidates[i].root.folder)
			continue;
		if (!try_candidate(machines, process, marker, named_pid, &candidates[i], &miss))
			return;
		if (why.code == -ENOENT)
			why = miss;
	}
	if (why.code == -ENOENT)
		ks_error_set(&why, -ENOENT, KS_NO_OFFSET, "%s is missing", path);

	char *text = ks_format(
		"no names for the compiled code of process %d: %s; %s", process->pid, why.msg,
		why.code == -EBADMSG && !recording
			? "if its writer still ran, save the recording and read it then"
			: "put its jitdump file beside the recording, or under --symfs");

	if (ks_machines_jit(machines)->watcher.on_log)
		ks_warn(machines->notes, "%s", text);
	ks_jit_defer_warning(machines, process, text);
}

bool ks_jit_take_mmap(struct ks_machines *machines, struct ks_process *process,
		      const struct ks_event *ev, const struct ks_mapping *mapping)
{
	int32_t named_pid;

	/* A compiler buffers what it writes, so a live session would find its file incomplete. */
	if (machines->is_live)
		return false;
	if (ks_starts_with(mapping->dso->name, KS_JIT_IMAGE_PREFIX) &&
	    mapping->offset > KS_JIT_IMAGE_TEXT_AT && ev->mmap.len <= MAX_OVERLAID_BYTES &&
	    !ev->mmap.flags) {
		ks_jit_place(machines, process, *mapping);
		return true;
	}
	if (process->jit)
		ks_jit_apply_mapping(machines, process, ev->time_ns, mapping);
	if (ks_jitdump_is_path(ev->mmap.path, &named_pid))
		follow_marker(machines, process, ev, named_pid);
	return false;
}

void ks_jit_note_unfinished(const struct ks_machines *machines)
{
	struct stat st;

	if (!machines->jit || machines->recording_path)
		return;
	KS_MAP_FOR_EACH(slot, &machines->jit->logs) {
		const struct ks_jit_log *log = slot->value;

		if (log->source && !stat(log->source, &st) && (uint64_t)st.st_size > log->dump.size)
			ks_warn(machines->notes,
				"%s grew after it was read, so names may be missing or out of "
				"date; save the recording and read it then",
				log->source);
	}
}
