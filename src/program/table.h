/* table.h - reads an image's tables of records and of strings, around their holes. */
#pragma once
#include "base/buf.h"
#include "program/image.h"

/* Visits each record of a table once, as soon as it can be read. All zeroes is an empty table. */
struct ks_table_scan {
	uint64_t offset;
	size_t record_size, count;
	size_t next, left; /* the record to try next, and how many are still unvisited */
	uint8_t *visited;  /* a bit for each record */
};

/* Returns false to be given this record again, after the next ks_image_retry(). */
typedef bool ks_record_visitor(void *context, const uint8_t *record, uint64_t offset);

/* The table is cut to the file, and to a few million records. A record is at most 4,096 bytes. */
void ks_table_scan_init(struct ks_table_scan *scan, const struct ks_image *image, uint64_t offset,
			uint64_t size, size_t record_size);
void ks_table_scan_fini(struct ks_table_scan *scan);

/* Call it once after each ks_image_retry(). It stops after some holes, and then goes on there. */
void ks_table_scan_resume(struct ks_table_scan *scan, struct ks_image *image,
			  ks_record_visitor *visit, void *context);

static inline size_t ks_table_scan_bytes(const struct ks_table_scan *scan)
{
	return scan->visited ? scan->count / 8 : 0;
}

struct ks_string_table {
	uint64_t offset, size;
};

/* Replaces the content of @out, and returns it. Returns NULL unless the whole string was read. */
const char *ks_string_table_read(struct ks_string_table table, struct ks_image *image,
				 uint64_t index, struct ks_buf *out);
