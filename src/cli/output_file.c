#include "cli/output_file.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/inputs.h"
#include "cli/kcore_folder.h"

/* A FIFO's reader may be started just after us. Signals may be blocked, so the wait has an end. */
#define READER_WAIT_MS 5000
#define READER_POLL_MS 20

#define ANOTHER "; name another file"

static const int fatal_signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE };

/* The file whose temporary name a fatal signal has to remove. */
static const struct ks_output_file *volatile in_progress;

static int cannot_write(const char *path, struct ks_error *err)
{
	return ks_fail(err, ks_errno(), "cannot write %s: %m" ANOTHER, path);
}

/* ---- Streams ---- */

/* The trusted owners are our own user, root, and the user who started us through sudo. */
static bool is_trusted(uid_t owner)
{
	const char *invoker = secure_getenv("SUDO_UID");
	uint64_t uid;

	return !owner || owner == geteuid() ||
	       (invoker && ks_parse_u64(invoker, 10, &uid) && uid == owner);
}

/* @entry is what stands at @path, and @stream the device or FIFO that it is or leads to. */
static int open_stream(const char *path, const struct stat *entry, const struct stat *stream,
		       struct ks_error *err)
{
	struct stat opened;
	int fd;

	/* A link could have root write to any device, and a FIFO would give the result away. */
	if (!S_ISCHR(entry->st_mode) && !is_trusted(entry->st_uid))
		return ks_fail(err, -EPERM, "%s is a %s of another user" ANOTHER, path,
			       S_ISLNK(entry->st_mode) ? "symbolic link" : "FIFO");
	for (int waited_ms = 0;; waited_ms += READER_POLL_MS) {
		fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
		if (fd >= 0)
			break;
		if (errno != ENXIO || !S_ISFIFO(stream->st_mode))
			return cannot_write(path, err);
		if (waited_ms >= READER_WAIT_MS)
			return ks_fail(err, -ENXIO,
				       "nobody reads the FIFO %s; start its reader first", path);
		usleep(READER_POLL_MS * 1000);
	}
	if (!fstat(fd, &opened) && ks_is_same_file(&opened, stream) && !fcntl(fd, F_SETFL, 0))
		return fd;
	close(fd);
	return ks_fail(err, -ESTALE, "%s was replaced meanwhile" ANOTHER, path);
}

static int would_overwrite(const char *what, const char *input, struct ks_error *err)
{
	return ks_fail(err, -EEXIST, "writing %s would overwrite the input %s" ANOTHER, what,
		       strcmp(input, "-") ? input : "on standard input");
}

static int open_stdout(const struct ks_strings *inputs, struct ks_error *err)
{
	const char *input = ks_inputs_find_fd(inputs, STDOUT_FILENO);

	if (input)
		return would_overwrite("to standard output", input, err);

	int fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);

	return fd < 0 ? cannot_write("standard output", err) : fd;
}

/* ---- The earlier files ---- */

static bool stat_entry(const struct ks_output_file *file, const char *name, struct stat *st)
{
	return !fstatat(file->folder_fd, name, st, AT_SYMLINK_NOFOLLOW);
}

static bool holds_something(const struct stat *st)
{
	return st->st_size || S_ISDIR(st->st_mode);
}

/* Returns the descriptor of what gets the output's name. */
static int named_fd(const struct ks_output_file *file)
{
	return file->as_kcore_folder ? file->own_folder_fd : file->fd;
}

static int move(const struct ks_output_file *file, const char *from, const char *to)
{
	return renameat(file->folder_fd, from, file->folder_fd, to);
}

/* Whether @name, which is the output's own name plus @suffix, may be moved out of the way. */
static int check_movable(const struct ks_output_file *file, const char *name, const char *suffix,
			 struct ks_error *err)
{
	struct stat st;

	if (!stat_entry(file, name, &st))
		return errno == ENOENT ? 0 : cannot_write(file->label, err);
	/*
	 * A link at NAME.old is simply replaced. One at NAME is refused: the user would mean its
	 * target, but somebody else may have planted the link for root to write through.
	 */
	if (S_ISLNK(st.st_mode) && *suffix)
		return 0;
	if (!S_ISREG(st.st_mode) &&
	    !(file->is_recording && ks_is_kcore_folder(file->folder_fd, name)))
		return ks_fail(err, -EEXIST, "%s%s is a %s" ANOTHER, file->label, suffix,
			       S_ISLNK(st.st_mode)   ? "symbolic link"
			       : S_ISDIR(st.st_mode) ? "folder"
						     : "device, FIFO or socket");

	KS_AUTO_CLOSE int fd = openat(file->folder_fd, name,
				      O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);

	if (fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK)
		return ks_fail(err, -EBUSY, "%s%s is being written by another kvmscope" ANOTHER,
			       file->label, suffix);
	return 0;
}

bool ks_output_file_replaces(const struct ks_output_file *file)
{
	struct stat st;

	if (file->has_name)
		return file->moved_earlier;
	return !file->is_stream && stat_entry(file, file->name, &st) && holds_something(&st);
}

static int check_earlier_files(const struct ks_output_file *file, struct ks_error *err)
{
	KS_TRY(check_movable(file, file->name, "", err));
	return ks_output_file_replaces(file) ? check_movable(file, file->old_name, ".old", err) : 0;
}

static const char *find_input(const struct ks_output_file *file, const struct ks_strings *inputs,
			      const char *name)
{
	return ks_inputs_find_name(inputs, file->folder_fd, name)
		       ?: ks_kcore_folder_find_input(inputs, file->folder_fd, name);
}

static int check_inputs(const struct ks_output_file *file, const struct ks_strings *inputs,
			struct ks_error *err)
{
	const char *const names[] = { file->name, file->undo_name, file->stale_name };
	const char *input;

	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++) {
		input = find_input(file, inputs, names[i]);
		if (input)
			return would_overwrite(file->label, input, err);
	}
	input = ks_output_file_replaces(file) ? find_input(file, inputs, file->old_name) : NULL;
	if (!input)
		return 0;

	KS_AUTO_FREE char *what =
		ks_format("%s, whose present content is kept as .old,", file->label);

	return would_overwrite(what, input, err);
}

/* Frees the output's name by renaming. Only what two killed runs in a row left is deleted. */
static int move_earlier_files(struct ks_output_file *file)
{
	struct stat st;

	if (!stat_entry(file, file->name, &st))
		return 0;

	/* An empty file, such as mktemp makes, is dropped so that it does not replace NAME.old. */
	bool is_kept = holds_something(&st);
	const char *to_delete = is_kept ? file->old_name : file->name;

	if (stat_entry(file, file->undo_name, &st)) {
		ks_remove_file_or_kcore_folder(file->folder_fd, file->stale_name);
		if (move(file, file->undo_name, file->stale_name))
			return -1;
		file->moved_stale = true;
	}
	if (!move(file, to_delete, file->undo_name))
		file->displaced = to_delete;
	else if (errno != ENOENT)
		return -1;
	if (is_kept && move(file, file->name, file->old_name))
		return -1;
	file->moved_earlier = is_kept;
	return 0;
}

/* Somebody may have renamed the new file meanwhile, and given its name to another. */
static bool still_has_name(const struct ks_output_file *file)
{
	struct stat named, own;

	return file->has_name && stat_entry(file, file->name, &named) &&
	       !fstat(named_fd(file), &own) && ks_is_same_file(&named, &own);
}

static void restore_earlier_files(struct ks_output_file *file)
{
	struct stat st;

	if (still_has_name(file))
		ks_remove_file_or_kcore_folder(file->folder_fd, file->name);
	if (file->moved_earlier && !stat_entry(file, file->name, &st))
		move(file, file->old_name, file->name);
	if (file->displaced && !stat_entry(file, file->displaced, &st))
		move(file, file->undo_name, file->displaced);
	if (file->moved_stale && !stat_entry(file, file->undo_name, &st))
		move(file, file->stale_name, file->undo_name);
	file->displaced = NULL;
	file->moved_stale = file->moved_earlier = file->has_name = false;
}

/* ---- The new file ---- */

static void remove_and_die(int number)
{
	const struct ks_output_file *file = in_progress;

	if (file)
		ks_remove_file_or_kcore_folder(file->folder_fd, file->temporary_name);
	raise(number);
}

/* A signal that is ignored, or that the command handles itself, does not end the process. */
static void remove_on_signal(const struct ks_output_file *file)
{
	struct sigaction action = { .sa_handler = remove_and_die, .sa_flags = (int)SA_RESETHAND };
	struct sigaction before;

	in_progress = file;
	for (size_t i = 0; i < KS_ARRAY_LEN(fatal_signals); i++)
		if (!sigaction(fatal_signals[i], NULL, &before) && before.sa_handler == SIG_DFL)
			sigaction(fatal_signals[i], &action, NULL);
}

static int create(struct ks_output_file *file, struct ks_error *err)
{
	/* A nameless file is linked through /proc. NFS, 9p and FAT have no such files. */
	if (!file->as_kcore_folder && !ks_access("/proc/self/fd", X_OK))
		file->fd = openat(file->folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	if (file->fd < 0) {
		file->temporary_name =
			ks_format("kvmscope-%d-%" PRIx64, getpid(), ks_clock_ns(CLOCK_REALTIME));
		remove_on_signal(file);
		file->fd = file->as_kcore_folder
				   ? ks_kcore_folder_create(file->folder_fd, file->temporary_name,
							    &file->own_folder_fd)
				   : openat(file->folder_fd, file->temporary_name,
					    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	}
	if (file->fd < 0)
		return cannot_write(file->label, err);
	/* The lock ends with the descriptor. On a file system without locks we do without. */
	flock(named_fd(file), LOCK_EX | LOCK_NB);
	return 0;
}

/* The folder is held open, so that renaming it or a link above it cannot redirect a later step. */
static int open_folder(struct ks_output_file *file, const char *path, struct ks_error *err)
{
	file->name = basename(path);
	file->old_name = ks_format("%s.old", file->name);
	file->undo_name = ks_format("%s.old.kvmscope", file->name);
	file->stale_name = ks_format("%s.old.kvmscope.2", file->name);

	KS_AUTO_FREE char *folder = ks_format("%.*s.", (int)(file->name - path), path);

	if (!*file->name)
		return ks_fail(err, -EISDIR, "'%s' is not the name of a file" ANOTHER, path);
	file->folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return file->folder_fd < 0 ? cannot_write(path, err) : 0;
}

/* Unless @path is standard output, this also fills in what open_stream() needs. */
static bool leads_to_stream(const char *path, struct stat *entry, struct stat *target)
{
	return ks_path_is_stdout(path) || (!lstat(path, entry) && !stat(path, target) &&
					   (S_ISCHR(target->st_mode) || S_ISFIFO(target->st_mode)));
}

bool ks_path_is_stream(const char *path)
{
	struct stat entry, target;

	return leads_to_stream(path, &entry, &target);
}

int ks_output_file_open(struct ks_output_file *file, const char *path,
			const struct ks_strings *inputs, struct ks_error *err)
{
	bool is_stdout = ks_path_is_stdout(path);
	struct stat entry = { 0 }, target = { 0 };

	file->fd = file->folder_fd = file->own_folder_fd = -1;
	file->label = is_stdout ? "standard output" : path;
	file->is_stream = leads_to_stream(path, &entry, &target);
	/* Without SIGXFSZ, a file size limit is an error of write(2), as a full disk is. */
	signal(SIGXFSZ, SIG_IGN);
	if (file->is_stream) {
		file->fd = is_stdout ? open_stdout(inputs, err)
				     : open_stream(path, &entry, &target, err);
		return KS_MIN(file->fd, 0);
	}
	KS_TRY(open_folder(file, path, err));
	KS_TRY(check_inputs(file, inputs, err));
	KS_TRY(check_earlier_files(file, err));
	return create(file, err);
}

static int link_new_file(struct ks_output_file *file)
{
	KS_AUTO_FREE char *self = ks_format("/proc/self/fd/%d", file->fd);

	if (file->temporary_name)
		return move(file, file->temporary_name, file->name);
	return linkat(AT_FDCWD, self, file->folder_fd, file->name, AT_SYMLINK_FOLLOW);
}

int ks_output_file_publish(struct ks_output_file *file, struct ks_error *err)
{
	if (file->is_stream || file->has_name)
		return 0;
	KS_TRY(check_earlier_files(file, err));
	if (move_earlier_files(file) || link_new_file(file)) {
		int ret = ks_fail(err, ks_errno(), "cannot replace %s: %m" ANOTHER, file->label);

		restore_earlier_files(file);
		return ret;
	}
	file->has_name = true;
	return 0;
}

static void delete_displaced(struct ks_output_file *file)
{
	if (file->displaced)
		ks_remove_file_or_kcore_folder(file->folder_fd, file->undo_name);
	if (file->moved_stale)
		ks_remove_file_or_kcore_folder(file->folder_fd, file->stale_name);
	file->is_committed = true;
}

int ks_output_file_commit(struct ks_output_file *file, struct ks_error *err)
{
	sigset_t all, before;

	/* NFS reports a full disk only when a descriptor is closed. */
	if (close(dup(file->fd)))
		return cannot_write(file->label, err);
	/* A signal between two renames would leave the name without a file. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);

	int ret = ks_output_file_publish(file, err);

	if (!ret)
		delete_displaced(file);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return ret;
}

int ks_output_file_commit_as(struct ks_output_file *file, const char *path, struct ks_error *err)
{
	if (close(dup(file->fd)))
		return cannot_write(file->label, err);
	if (!still_has_name(file))
		return ks_fail(err, -ESTALE, "%s was moved or removed while it was written",
			       file->label);
	if (move(file, file->name, basename(path)))
		return cannot_write(path, err);
	restore_earlier_files(file);
	file->is_committed = true;
	return 0;
}

int ks_output_file_commit_empty(struct ks_output_file *file, const char *why,
				struct ks_notes *notes, struct ks_error *err)
{
	if (!ks_output_file_replaces(file))
		return ks_output_file_commit(file, err);
	ks_warn(notes, "%s, so %s is left as it was", why, file->label);
	return 0;
}

void ks_output_file_salvage(struct ks_output_file *file, struct ks_notes *notes)
{
	if (!still_has_name(file))
		return;
	if (!ks_output_file_replaces(file)) {
		delete_displaced(file);
		return;
	}
	for (unsigned int number = 1;; number++) {
		KS_AUTO_FREE char *name = ks_format("%s.failed.%u", file->name, number);
		struct stat st;

		if (stat_entry(file, name, &st))
			continue;
		if (!move(file, file->name, name))
			ks_warn(notes, "%s is left as it was, and what was recorded is in %s%s",
				file->label, file->label, name + strlen(file->name));
		return;
	}
}

int ks_output_file_set_aside(struct ks_output_file *file, struct ks_notes *notes,
			     struct ks_error *err)
{
	if (!ks_output_file_replaces(file))
		return ks_output_file_commit(file, err);
	KS_TRY(ks_output_file_publish(file, err));
	ks_output_file_salvage(file, notes);
	return 0;
}

void ks_output_file_fini(struct ks_output_file *file)
{
	if (!file->label)
		return;
	if (!file->is_committed)
		restore_earlier_files(file);
	/* On NFS, a file that is removed while it is open lingers under another name. */
	ks_auto_close(&file->fd);
	ks_auto_close(&file->own_folder_fd);
	if (file->temporary_name)
		ks_remove_file_or_kcore_folder(file->folder_fd, file->temporary_name);
	in_progress = NULL;
	ks_auto_close(&file->folder_fd);
	free(file->temporary_name);
	free(file->stale_name);
	free(file->undo_name);
	free(file->old_name);
}
