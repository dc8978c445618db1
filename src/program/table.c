#include "program/table.h"

#define PAGE_BYTES 4096
#define MAX_RECORDS ((size_t)1 << 22)
/* Trying a hole costs as much as a read, so a large absent table must not be tried all at once. */
#define MAX_HOLES_PER_TURN 64
/* C++ templates make names of several thousand bytes. */
#define MAX_STRING_BYTES 16384
#define STRING_STEP_BYTES 128

void ks_table_scan_init(struct ks_table_scan *scan, const struct ks_image *image, uint64_t offset,
			uint64_t size, size_t record_size)
{
	uint64_t room = offset < image->source.size ? image->source.size - offset : 0;
	size_t count = KS_MIN(KS_MIN(size, room) / record_size, MAX_RECORDS);

	*scan = (struct ks_table_scan){ offset, record_size, count, .left = count,
					.visited = ks_calloc(count / 8 + 1, 1) };
}

void ks_table_scan_fini(struct ks_table_scan *scan)
{
	free(KS_TAKE(scan->visited));
	scan->left = 0;
}

static bool is_visited(const struct ks_table_scan *scan, size_t index)
{
	return scan->visited[index / 8] >> index % 8 & 1;
}

/* Visits the records from scan->next on that begin in one page. Returns how many those are. */
static size_t visit_page(struct ks_table_scan *scan, struct ks_image *image,
			 ks_record_visitor *visit, void *context)
{
	uint8_t bytes[2 * PAGE_BYTES];
	size_t size = scan->record_size;
	uint64_t offset = scan->offset + scan->next * size;
	size_t count = KS_MIN((PAGE_BYTES - offset % PAGE_BYTES + size - 1) / size,
			      scan->count - scan->next);
	size_t got = ks_image_read_some(image, offset, bytes, count * size) / size;

	for (size_t i = 0, index = scan->next; i < got; i++, index++) {
		if (is_visited(scan, index) || !visit(context, bytes + i * size, offset + i * size))
			continue;
		scan->visited[index / 8] |= (uint8_t)(1 << index % 8);
		scan->left--;
	}
	return count;
}

void ks_table_scan_resume(struct ks_table_scan *scan, struct ks_image *image,
			  ks_record_visitor *visit, void *context)
{
	uint64_t misses = image->misses;

	for (size_t passed = 0, step;
	     scan->left && passed < scan->count && image->misses - misses < MAX_HOLES_PER_TURN;
	     passed += step) {
		step = is_visited(scan, scan->next) ? 1 : visit_page(scan, image, visit, context);
		scan->next = scan->next + step < scan->count ? scan->next + step : 0;
	}
	if (!scan->left)
		ks_table_scan_fini(scan);
}

const char *ks_string_table_read(struct ks_string_table table, struct ks_image *image,
				 uint64_t index, struct ks_buf *out)
{
	size_t room = index < table.size ? KS_MIN(table.size - index, MAX_STRING_BYTES) : 0;

	for (out->len = 0; out->len < room;) {
		uint64_t offset = table.offset + index + out->len;
		/* A step ends with its page, since the string may end before a hole. */
		size_t size =
			KS_MIN(room - out->len, STRING_STEP_BYTES - offset % STRING_STEP_BYTES);
		uint8_t *part = ks_buf_zeroes(out, size);

		if (!ks_image_read(image, offset, part, size))
			break;
		if (memchr(part, 0, size))
			return (const char *)out->items;
	}
	return NULL;
}
