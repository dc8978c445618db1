#include "fake_file.h"

#include <stdio.h>

#include "base/file.h"
#include "helpers.h"

static char scratch_folder[] = "/tmp/kvmscope-test-XXXXXX";

static bool read_file(void *context, uint64_t offset, void *to, size_t size)
{
	struct fake_file *file = context;

	assert_true(offset <= file->bytes.len && size <= file->bytes.len - offset);
	if (file->hides_sections && offset >= file->image->sections_offset &&
	    offset < file->image->sections_offset + 64 * (uint64_t)file->image->section_count)
		return false;
	for (size_t page = offset / FAKE_PAGE_BYTES; page * FAKE_PAGE_BYTES < offset + size;
	     page++) {
		if (file->allowance && file->read_serials[page] != file->image->serial) {
			if (file->pages_read++ >= file->allowance)
				return false;
			file->read_serials[page] = file->image->serial;
		}
		if (file->is_absent[page])
			return false;
	}
	memcpy(to, file->bytes.items + offset, size);
	return true;
}

struct fake_file *fake_file_new(struct ks_buf bytes)
{
	struct fake_file *file = KS_NEW(struct fake_file);

	file->bytes = bytes;
	file->page_count = bytes.len / FAKE_PAGE_BYTES + 1;
	file->is_absent = ks_calloc(file->page_count, sizeof(*file->is_absent));
	file->read_serials = ks_calloc(file->page_count, sizeof(*file->read_serials));
	file->image = ks_image_new((struct ks_image_source){ read_file, file, bytes.len });
	assert_non_null(file->image->abi);
	return file;
}

struct fake_file *fake_file_open(const char *path)
{
	struct ks_buf bytes = { 0 };

	assert_int_equal(ks_read_file(path, SIZE_MAX / 2, &bytes, NULL), 0);
	return fake_file_new(bytes);
}

void fake_file_free(struct fake_file *file)
{
	if (!file)
		return;
	ks_image_free(file->image);
	ks_buf_fini(&file->bytes);
	free(file->is_absent);
	free(file->read_serials);
	free(file);
}

void fake_file_punch(struct fake_file *file, uint64_t seed, unsigned int percent)
{
	for (size_t page = 1; page < file->page_count; page++)
		file->is_absent[page] = test_random(&seed, 100) < percent;
}

void fake_file_retry(struct fake_file *file)
{
	file->pages_read = 0;
	ks_image_retry(file->image);
}

int enter_scratch_folder(void **state KS_UNUSED)
{
	return !mkdtemp(scratch_folder) || chdir(scratch_folder);
}

int leave_scratch_folder(void **state KS_UNUSED)
{
	return chdir("/") || !run_shell("rm -r %s", scratch_folder);
}

bool run_shell(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);

	KS_AUTO_FREE char *command = ks_vformat(fmt, args);

	va_end(args);
	return !system(command); /* NOLINT(cert-env33-c): the commands are the tests' own */
}

void write_text(const char *path, const char *text)
{
	FILE *file = fopen(path, "w");

	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}
