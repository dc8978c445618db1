/*
 * staged_file.h - an output that gets its name only once it is whole. Until then a file of that
 * name is left alone, and a failure or a signal leaves nothing behind.
 */
#pragma once
#include "base/error.h"

struct ks_staged_file {
	int fd;
	bool is_stream;	 /* standard output, a pipe or a character device: written in place */
	char *path;	 /* NULL until it is opened */
	char *temporary; /* its name so far, on a file system that has no nameless files */
};

/* @file begins as all zeroes. Only its owner can read the new file. "-" is standard output. */
KS_MUST_CHECK int ks_staged_file_open(struct ks_staged_file *file, const char *path,
				      struct ks_error *err);

/* Gives it its name. As with ks_create_output(), a file that had that name is kept as PATH.old. */
KS_MUST_CHECK int ks_staged_file_commit(struct ks_staged_file *file, struct ks_error *err);

/* Discards it, unless it was committed. */
void ks_staged_file_fini(struct ks_staged_file *file);

/* Whether writing to @output would destroy @input, a file or a folder. Either may be "-". */
bool ks_output_harms_input(const char *output, const char *input);
