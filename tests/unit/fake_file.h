/* fake_file.h - a program's file as a guest's page cache would offer it, and tools to make one. */
#pragma once
#include "base/buf.h"
#include "program/image.h"

#define FAKE_PAGE_BYTES 4096

struct fake_file {
	struct ks_buf bytes;
	struct ks_image *image;
	size_t page_count;
	bool *is_absent;	/* for each page */
	bool hides_sections;	/* the section headers are absent */
	uint64_t *read_serials; /* for each page, the image's serial when it was last read */
	size_t allowance;	/* of pages between two retries, or 0 for no limit */
	size_t pages_read;
};

/* Takes over @bytes. */
struct fake_file *fake_file_new(struct ks_buf bytes);
struct fake_file *fake_file_open(const char *path);
void fake_file_free(struct fake_file *file);
KS_DEFINE_AUTO(fake_file)

/* Makes about @percent of the pages after the first absent, and all others present. */
void fake_file_punch(struct fake_file *file, uint64_t seed, unsigned int percent);
void fake_file_retry(struct fake_file *file);

/* These keep a folder for a group of tests, and are in it meanwhile. */
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);

/* Runs a shell command, and returns whether it succeeded. */
KS_PRINTF(1, 2) bool run_shell(const char *fmt, ...);
void write_text(const char *path, const char *text);
