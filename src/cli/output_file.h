/*
 * output_file.h - the one way in which a command writes a file.
 *
 * The new file has mode 0600, and no name until it is whole. It then takes its name, and a file
 * that had that name is kept as NAME.old. A run that fails leaves both as they were. Standard
 * output ("-"), a character device and a FIFO are written in place. A process has one at a time.
 */
#pragma once
#include "base/error.h"
#include "base/notes.h"

/* Initialise it with zeroes. */
struct ks_output_file {
	/* The caller may set these two before opening it; see kcore_folder.h. */
	bool is_recording;    /* it may replace the folder of an earlier `record --kcore` */
	bool as_kcore_folder; /* the name is that of a folder, and @fd is the recording in it */
	int own_folder_fd;    /* of that folder, or -1 */

	int fd;
	bool is_stream;	   /* written in place, and perhaps not seekable */
	const char *label; /* for messages; NULL until it is opened */
	bool is_committed;

	/* The rest belongs to output_file.c. All names are relative to @folder_fd. */
	int folder_fd;
	const char *name;
	char *old_name;
	char *undo_name;      /* holds the file that a commit deletes, so that it can be put back */
	char *stale_name;     /* likewise for the file that a killed run has left at @undo_name */
	char *temporary_name; /* of the new file, on a file system that has no nameless files */
	bool moved_earlier;   /* the file that had @name is now at @old_name */
	const char *displaced; /* the former name of the file at @undo_name; or NULL */
	bool moved_stale;
	bool has_name;
};

/* Whether @path would be written in place. */
bool ks_path_is_stream(const char *path);

/* Fails if a file at @path would harm one of @inputs. @path must outlive @file. */
KS_MUST_CHECK int ks_output_file_open(struct ks_output_file *file, const char *path,
				      const struct ks_strings *inputs, struct ks_error *err);

/* Names the file before it is whole, so that it outlives a SIGKILL. This can still be undone. */
KS_MUST_CHECK int ks_output_file_publish(struct ks_output_file *file, struct ks_error *err);

/* Names the file for good, and deletes the former NAME.old. */
KS_MUST_CHECK int ks_output_file_commit(struct ks_output_file *file, struct ks_error *err);

/* Gives a published file the free name @path in its folder, and puts the earlier files back. */
KS_MUST_CHECK int ks_output_file_commit_as(struct ks_output_file *file, const char *path,
					   struct ks_error *err);

/* Commits the file of a run that gave nothing, as @why says, unless it would replace another. */
KS_MUST_CHECK int ks_output_file_commit_empty(struct ks_output_file *file, const char *why,
					      struct ks_notes *notes, struct ks_error *err);

/* Whether a commit would replace a file that holds something. */
bool ks_output_file_replaces(const struct ks_output_file *file);

/*
 * Keeps a published file although its run has failed. If it would replace another, it gets a name
 * of its own, which @notes is told.
 */
void ks_output_file_salvage(struct ks_output_file *file, struct ks_notes *notes);

/* Commits the file of a false start, or salvages it if it would replace another. */
KS_MUST_CHECK int ks_output_file_set_aside(struct ks_output_file *file, struct ks_notes *notes,
					   struct ks_error *err);

/* Unless the file was committed, discards it and puts the earlier files back. */
void ks_output_file_fini(struct ks_output_file *file);
