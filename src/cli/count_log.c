#include "cli/count_log.h"

#include <time.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/inputs.h"
#include "output/csv.h"
#include "output/json.h"
#include "output/perf_stat.h"

#define INTERVALS_UNDER_TITLES 25
#define CLEAR_SCREEN "\033[H\033[2J"

void ks_count_log_fini(struct ks_count_log *log)
{
	if (log->out)
		fclose(log->out);
	ks_output_file_fini(&log->file);
}

bool ks_count_log_owns_stdout(const struct ks_count_log_args *args)
{
	bool is_stdout = args->path	? ks_path_is_stdout(args->path)
			 : args->fd.len ? args->fd.items[0] == STDOUT_FILENO
					: true;

	return is_stdout && (args->output.json || args->output.csv);
}

/* Returns the descriptor of ours that the counts go to, or -1 if they go to a path. */
static int inherited_fd(const struct ks_count_log_args *args)
{
	static const char fds[] = "/dev/fd/";
	uint64_t number;

	if (args->fd.len)
		return args->fd.items[0];
	if (!args->path)
		return args->separator || args->as_objects ? STDERR_FILENO : STDOUT_FILENO;
	if (ks_starts_with(args->path, fds) &&
	    ks_parse_u64(args->path + strlen(fds), 10, &number) && number <= INT32_MAX)
		return (int)number;
	if (!strcmp(args->path, "/dev/stderr"))
		return STDERR_FILENO;
	return ks_path_is_stdout(args->path) ? STDOUT_FILENO : -1;
}

static int copy_fd(int fd, struct ks_error *err)
{
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
		return ks_fail(err, -EBADF,
			       "descriptor %d is not open for writing; open it, as with %d>FILE",
			       fd, fd);

	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);

	return copy < 0 ? ks_fail(err, ks_errno(), "cannot write the counts: %m") : copy;
}

/* A script that made an empty file for the counts may hold it open, so that one is not replaced. */
static bool is_written_in_place(const struct ks_count_log_args *args)
{
	struct stat info;

	if (lstat(args->path, &info))
		return args->append;
	return S_ISREG(info.st_mode) && (args->append || !info.st_size);
}

static int open_in_place(const struct ks_count_log *log, struct ks_error *err)
{
	const char *path = log->args->path;
	int flags = O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	/* With O_CREAT, the kernel keeps root from adding to a stranger's file in /tmp. */
	KS_AUTO_CLOSE int fd = open(path, flags | (log->args->append ? O_CREAT : 0), 0666);
	struct stat info;

	if (fd < 0)
		return ks_fail(err, ks_errno(), "cannot write %s: %m; name another file", path);
	if (fstat(fd, &info) || !S_ISREG(info.st_mode) || info.st_nlink > 1)
		return ks_fail(err, -EEXIST,
			       "%s is not a regular file, or has hard links; name another file",
			       path);
	if (ks_inputs_find_fd(log->cli->inputs, fd))
		return ks_fail(err, -EEXIST, "%s is an input of this command; name another file",
			       path);
	return copy_fd(fd, err);
}

/*
 * Counts hold nothing of a guest's memory, and `sudo ... -o FILE` is read without sudo. A file that
 * takes another's place gets its owner and mode; if it cannot have that owner, it stays private.
 */
static void set_access(int fd, const char *path)
{
	mode_t mask = umask(0);
	struct stat earlier;

	umask(mask);
	if (lstat(path, &earlier) || !S_ISREG(earlier.st_mode))
		fchmod(fd, 0666 & ~mask);
	else if (!fchown(fd, earlier.st_uid, earlier.st_gid))
		fchmod(fd, earlier.st_mode & 0666);
}

static int open_anew(struct ks_count_log *log, struct ks_error *err)
{
	if (log->args->append && !ks_path_is_stream(log->args->path))
		return open_in_place(log, err);
	KS_TRY(ks_output_file_open(&log->file, log->args->path, log->cli->inputs, err));
	if (!log->file.is_stream)
		set_access(log->file.fd, log->args->path);
	KS_TRY(ks_output_file_publish(&log->file, err));
	return copy_fd(log->file.fd, err);
}

int ks_count_log_open(struct ks_count_log *log, struct ks_error *err)
{
	const struct ks_count_log_args *args = log->args;
	int given = inherited_fd(args);
	int fd = given >= 0		     ? copy_fd(given, err)
		 : is_written_in_place(args) ? open_in_place(log, err)
					     : open_anew(log, err);

	KS_TRY(fd);
	log->is_stderr = given == STDERR_FILENO;
	log->out = fdopen(fd, args->append ? "a" : "w");
	if (!log->out)
		ks_out_of_memory();
	return 0;
}

static int flush(const struct ks_count_log *log, struct ks_error *err)
{
	if (fflush(log->out) || ferror(log->out))
		return ks_fail(err, ks_errno(), "cannot write the counts: %m");
	return 0;
}

int ks_count_log_begin(struct ks_count_log *log, struct ks_error *err)
{
	const struct ks_count_log_args *args = log->args;
	time_t now = time(NULL);
	char date[32];

	if (args->path && strcmp(args->path, "-") != 0 && !args->output.json && !args->output.csv &&
	    !log->cli->quiet)
		fprintf(log->out, "# started on %s\n", ctime_r(&now, date));
	return flush(log, err);
}

static bool awaits_commit(const struct ks_count_log *log)
{
	return log->file.label && !log->file.is_committed;
}

int ks_count_log_commit(struct ks_count_log *log, struct ks_error *err)
{
	return awaits_commit(log) ? ks_output_file_commit(&log->file, err) : 0;
}

void ks_count_log_salvage(struct ks_count_log *log)
{
	if (awaits_commit(log))
		ks_output_file_salvage(&log->file, &log->cli->notes);
}

void ks_count_log_show_notes(const struct ks_count_log *log)
{
	struct ks_notes *notes = &log->cli->notes;

	for (; log->is_stderr && notes->shown < notes->list.len; notes->shown++) {
		const struct ks_note *note = &notes->list.items[notes->shown];
		bool is_warning = note->level == KS_NOTE_WARNING;

		if (log->cli->verbose || (is_warning && !log->cli->quiet)) {
			fputs("# ", stderr);
			ks_cli_say("%s%s", is_warning ? "warning: " : "", note->text);
		}
	}
	ks_cli_show_notes(log->cli);
}

static void put_csv(const struct ks_count_log *log, const struct ks_result *result)
{
	KS_AUTO_FREE char *text = NULL;
	size_t size;
	FILE *memory = open_memstream(&text, &size);

	if (!memory)
		ks_out_of_memory();
	ks_render_csv(memory, result);
	fclose(memory);

	/* The first line has the titles. */
	const char *rows = strchr(text, '\n');

	fputs(log->printed && rows ? rows + 1 : text, log->out);
}

static void put_result(const struct ks_count_log *log, const struct ks_counts *counts)
{
	KS_AUTO(ks_result) result = ks_counts_result(counts);

	ks_result_add_warnings(result, &log->cli->notes);
	if (log->args->output.json)
		ks_render_json(log->out, result, counts->kind != KS_COUNTS_ALONE);
	else
		put_csv(log, result);
}

static void put_text(const struct ks_count_log *log, const struct ks_counts *counts,
		     const char *subject)
{
	if (counts->kind == KS_COUNTS_OF_INTERVAL) {
		if (log->args->clears)
			fputs(CLEAR_SCREEN, log->out);
		if (log->args->clears || log->printed % INTERVALS_UNDER_TITLES == 0)
			ks_render_interval_titles(log->out, counts->per);
	}
	ks_render_counts(log->out, counts, subject);
}

int ks_count_log_print(struct ks_count_log *log, const struct ks_counts *counts,
		       const char *subject, struct ks_error *err)
{
	const struct ks_count_log_args *args = log->args;

	ks_count_log_show_notes(log);
	if (args->output.json || args->output.csv)
		put_result(log, counts);
	else if (args->separator)
		ks_render_counts_separated(log->out, counts, args->separator,
					   !args->no_summary_mark);
	else if (args->as_objects)
		ks_render_counts_as_objects(log->out, counts);
	else
		put_text(log, counts, subject);
	log->printed++;
	return flush(log, err);
}
