#include "guest/kernel/copies.h"

#include <pthread.h>

#define PAGE_BYTES KS_SPARSE_PAGE_BYTES
#define COMPARED_BYTES ((size_t)64 << 10)

/*
 * The copies that are whole. The lock is held while a table is read and parsed, so that guests
 * which are attached side by side do not each make their own.
 */
static struct ks_guest_copy *shared;
static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_parsed(struct ks_guest_copy *copy)
{
	if (copy->parsed)
		copy->kind->free(KS_TAKE(copy->parsed));
}

static void destroy(struct ks_guest_copy *copy)
{
	forget_parsed(copy);
	free(copy->data);
	free(copy->absent);
	free(copy);
}

void ks_guest_copy_free(struct ks_guest_copy *copy)
{
	if (!copy)
		return;
	pthread_mutex_lock(&shared_lock);

	bool is_last = !--copy->users;

	for (struct ks_guest_copy **link = &shared; is_last && *link; link = &(*link)->next) {
		if (*link == copy) {
			*link = copy->next;
			break;
		}
	}
	pthread_mutex_unlock(&shared_lock);
	if (is_last)
		destroy(copy);
}

/* @to holds @size bytes of a table, from the offset @at on. */
static void clear_relocated(const struct ks_table_extent *extent, uint8_t *to, size_t at,
			    size_t size)
{
	for (size_t i = extent->relocated_at; extent->relocated_at && i < extent->relocated_at + 8;
	     i++)
		if (i - at < size)
			to[i - at] = 0;
}

static bool equals_ram(const struct ks_guest_copy *copy, const struct ks_ram *ram, uint64_t gpa)
{
	KS_AUTO_FREE uint8_t *block = ks_realloc(NULL, COMPARED_BYTES, 1);
	const struct ks_table_extent *extent = &copy->extent;

	for (size_t at = 0, len; at < extent->size; at += len) {
		len = KS_MIN(extent->size - at, COMPARED_BYTES);
		if (!ks_ram_read(ram, gpa - extent->before + at, block, len))
			return false;
		clear_relocated(extent, block, at, len);
		if (memcmp(block, copy->data + at, len) != 0)
			return false;
	}
	return true;
}

static struct ks_guest_copy *share_with_ram(const struct ks_table_kind *kind,
					    const struct ks_ram *ram, uint64_t gpa, size_t size)
{
	for (struct ks_guest_copy *copy = shared; copy; copy = copy->next) {
		if (copy->kind == kind && (!size || size == copy->extent.size) &&
		    equals_ram(copy, ram, gpa)) {
			copy->users++;
			return copy;
		}
	}
	return NULL;
}

/* Returns the copy to use in place of @own, which has just become whole. */
static struct ks_guest_copy *share(struct ks_guest_copy *own)
{
	for (struct ks_guest_copy *copy = shared; copy; copy = copy->next) {
		if (copy->kind == own->kind &&
		    !memcmp(&copy->extent, &own->extent, sizeof(own->extent)) &&
		    !memcmp(copy->data, own->data, own->extent.size)) {
			destroy(own);
			copy->users++;
			return copy;
		}
	}
	own->content.absent = NULL;
	own->next = shared;
	return shared = own;
}

static size_t page_count(const struct ks_guest_copy *copy)
{
	return (copy->content.skew + copy->extent.size + PAGE_BYTES - 1) / PAGE_BYTES;
}

static struct ks_guest_copy *new_copy(const struct ks_table_kind *kind, const struct ks_ram *ram,
				      uint64_t gpa, size_t size)
{
	struct ks_table_extent extent = { .size = size };

	if (!size && (!kind->measure || !kind->measure(ram, gpa, &extent)))
		return NULL;

	struct ks_guest_copy *copy = KS_NEW(struct ks_guest_copy);

	*copy = (struct ks_guest_copy){ kind, extent, .users = 1 };
	copy->content.skew = (gpa - extent.before) % PAGE_BYTES;
	copy->absent_count = page_count(copy);
	copy->data = ks_realloc(NULL, extent.size, 1);
	copy->absent = ks_realloc(NULL, copy->absent_count, sizeof(*copy->absent));
	memset(copy->absent, true, copy->absent_count);
	copy->content.bytes = (struct ks_span){ copy->data, extent.size };
	copy->content.absent = copy->absent;
	return copy;
}

/* Reads the pages from @first up to @end, if all of them are resident. Returns the bytes found. */
static size_t read_pages(struct ks_guest_copy *copy, const struct ks_ram *ram, uint64_t start_gpa,
			 size_t first, size_t end)
{
	size_t skew = copy->content.skew, at = first ? first * PAGE_BYTES - skew : 0;
	size_t size = KS_MIN(end * PAGE_BYTES - skew, copy->extent.size) - at;
	size_t found = ks_ram_read_some(ram, start_gpa + at, copy->data + at, size);

	if (found < size) {
		memset(copy->data + at, 0xff, size);
		return found;
	}
	clear_relocated(&copy->extent, copy->data + at, at, size);
	memset(copy->absent + first, false, end - first);
	copy->absent_count -= end - first;
	return found;
}

static bool fill(struct ks_guest_copy *copy, const struct ks_ram *ram, uint64_t start_gpa)
{
	size_t before = copy->absent_count, count = page_count(copy);

	for (size_t first = 0, end; first < count; first = end + 1) {
		for (end = first; end < count && copy->absent[end];)
			end++;
		if (end == first || !read_pages(copy, ram, start_gpa, first, end))
			continue;
		for (size_t page = first; page < end; page++)
			if (copy->absent[page])
				read_pages(copy, ram, start_gpa, page, page + 1);
	}
	return copy->absent_count < before;
}

static bool update(struct ks_guest_copy **copy, const struct ks_table_kind *kind,
		   const struct ks_ram *ram, uint64_t gpa, size_t size)
{
	if (!*copy && (*copy = share_with_ram(kind, ram, gpa, size)))
		return true;

	struct ks_guest_copy *own = *copy ?: new_copy(kind, ram, gpa, size);

	if (!own || !fill(own, ram, gpa - own->extent.before)) {
		if (own && !*copy)
			destroy(own);
		return false;
	}
	forget_parsed(own);
	*copy = own->absent_count ? own : share(own);
	if (kind->parse && (*copy)->users == 1 && !(*copy)->parsed)
		(*copy)->parsed = kind->parse(*copy);
	return true;
}

bool ks_guest_copy_update(struct ks_guest_copy **copy, const struct ks_table_kind *kind,
			  const struct ks_ram *ram, uint64_t gpa, size_t size)
{
	if (ks_guest_copy_is_whole(*copy))
		return false;
	pthread_mutex_lock(&shared_lock);

	bool has_gained = update(copy, kind, ram, gpa, size);

	pthread_mutex_unlock(&shared_lock);
	return has_gained;
}
