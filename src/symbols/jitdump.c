#include "symbols/jitdump.h"

#include "base/cursor.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

#define MAGIC 0x4a695444
#define HEADER_BYTES 40
#define RECORD_HEADER_BYTES 16
#define FLAG_ARCH_TIMESTAMP 1
enum { CODE_LOAD, CODE_MOVE };

#define MAX_FILE_BYTES ((uint64_t)16 << 30)
#define MAX_FUNCTION_BYTES ((uint64_t)64 << 20)
#define MAX_NAME_BYTES 4096
#define WINDOW_BYTES ((size_t)64 << 10)
/* This covers a function's symbol, and its entry among the indexes. */
#define FUNCTION_MEMORY 96

struct reader {
	struct ks_jitdump *dump;
	int fd;
	uint64_t window_at;
	size_t window_len;
	uint8_t *window;

	struct ks_map by_index; /* the latest load of each code_index */
	struct ks_arena arena;
	bool is_unordered;
};

static void reader_fini(struct reader *reader)
{
	free(reader->window);
	ks_map_fini(&reader->by_index);
	ks_arena_fini(&reader->arena);
}

/* Returns up to @size bytes at @at, which are valid until the next call. */
static struct ks_cursor view(struct reader *reader, uint64_t at, size_t size)
{
	if (at + size > reader->window_at + reader->window_len) {
		ssize_t got = ks_pread_all(reader->fd, reader->window, WINDOW_BYTES, at);

		reader->window_at = at;
		reader->window_len = got < 0 ? 0 : (size_t)got;
	}

	size_t skipped = at - reader->window_at;

	return ks_cursor_over(reader->window + skipped, KS_MIN(size, reader->window_len - skipped),
			      reader->dump->swap);
}

static int read_header(struct reader *reader, struct ks_error *err)
{
	struct ks_jitdump *dump = reader->dump;

	/* Files in /proc have no size either, and reading some of them consumes them. */
	if (!dump->size)
		return ks_fail(err, -EBADMSG, "it is empty");

	struct ks_cursor cur = view(reader, 0, HEADER_BYTES);
	uint32_t magic = ks_cursor_u32(&cur);

	cur.swap = dump->swap = magic == __builtin_bswap32(MAGIC);

	uint32_t version = ks_cursor_u32(&cur);

	dump->whole_size = ks_cursor_u32(&cur);
	dump->elf_machine = (uint16_t)ks_cursor_u32(&cur);
	ks_cursor_bytes(&cur,
			16); /* padding, the pid, and a time that V8 takes from another clock */

	uint64_t flags = ks_cursor_u64(&cur);

	if (cur.failed || (magic != MAGIC && !dump->swap) || dump->whole_size < HEADER_BYTES ||
	    dump->whole_size > dump->size)
		return ks_fail(err, -EBADMSG, "it is not a jitdump file");
	/* The format's version is 1, but its specification's is 2, and some writers give that. */
	if (version > 2 || flags & ~(uint64_t)FLAG_ARCH_TIMESTAMP)
		return ks_fail(err, -ENOTSUP, "it has a newer format than kvmscope knows");
	if (dump->size > MAX_FILE_BYTES)
		return ks_fail(err, -E2BIG, "it is larger than %d GiB",
			       (int)(MAX_FILE_BYTES >> 30));
	dump->counts_cycles = flags & FLAG_ARCH_TIMESTAMP;
	return 0;
}

static bool add_change(struct reader *reader, const struct ks_jit_change *change)
{
	struct ks_jitdump *dump = reader->dump;

	if (change->address > UINT64_MAX - change->size ||
	    change->old_address > UINT64_MAX - change->size)
		return false;
	if (!dump->changes.len)
		dump->pid = change->pid;
	else if (change->time < dump->changes.items[dump->changes.len - 1].time)
		reader->is_unordered = true;
	KS_VEC_PUSH(&dump->changes, *change);
	dump->memory += sizeof(*change);
	return true;
}

/* The code is the end of the record, whose body has @body_size bytes. @body has only the start. */
static bool read_load(struct reader *reader, struct ks_jit_change change, struct ks_cursor body,
		      uint32_t body_size)
{
	struct ks_symtab *functions = &reader->dump->functions;

	change.address = ks_cursor_u64(&body);

	uint64_t size = ks_cursor_u64(&body), index = ks_cursor_u64(&body);

	if (body.failed || size >= body_size - body.pos || size > MAX_FUNCTION_BYTES)
		return false;
	if (!size) {
		ks_map_remove(&reader->by_index, index);
		return true;
	}
	change.size = (uint32_t)size;
	change.offset = change.position + RECORD_HEADER_BYTES + body_size - size;
	if (!add_change(reader, &change))
		return false;

	const char *name = (const char *)body.data + body.pos;
	size_t room = KS_MIN(ks_cursor_left(&body), body_size - body.pos - size);
	size_t len = strnlen(name, KS_MIN(room, MAX_NAME_BYTES));
	struct ks_symbol *symbol = KS_ARENA_NEW(&reader->arena, struct ks_symbol);

	*symbol = (struct ks_symbol){ change.offset, ks_arena_copy(&functions->names, name, len),
				      change.size, .type = 'T' };
	ks_map_put(&reader->by_index, index, symbol);
	if (len)
		ks_symtab_add(functions, *symbol);
	reader->dump->memory += FUNCTION_MEMORY + len;
	return true;
}

static bool read_move(struct reader *reader, struct ks_jit_change change, struct ks_cursor body)
{
	change.old_address = ks_cursor_u64(&body);
	change.address = ks_cursor_u64(&body);

	uint64_t size = ks_cursor_u64(&body);
	const struct ks_symbol *function = ks_map_get(&reader->by_index, ks_cursor_u64(&body));

	if (body.failed || !function)
		return !body.failed && !size;
	change.offset = function->start;
	change.size = function->size;
	return add_change(reader, &change);
}

/* Returns false if the record is malformed. */
static bool read_record(struct reader *reader, uint32_t kind, uint64_t time, uint32_t body_size)
{
	struct ks_jit_change change = { time, reader->dump->whole_size, .size = 0 };

	if (kind != CODE_LOAD && kind != CODE_MOVE)
		return true;

	struct ks_cursor body = view(reader, change.position + RECORD_HEADER_BYTES,
				     KS_MIN(body_size, 2 * MAX_NAME_BYTES));

	change.pid = ks_cursor_s32(&body);
	ks_cursor_bytes(&body, 12); /* the thread, and a virtual address that perf ignores too */
	return kind == CODE_LOAD ? read_load(reader, change, body, body_size)
				 : read_move(reader, change, body);
}

static void read_records(struct reader *reader, size_t max_memory)
{
	struct ks_jitdump *dump = reader->dump;

	while (dump->whole_size < dump->size) {
		uint64_t at = dump->whole_size;
		struct ks_cursor head = view(reader, at, RECORD_HEADER_BYTES);
		uint32_t kind = ks_cursor_u32(&head), size = ks_cursor_u32(&head);
		uint64_t time = ks_cursor_u64(&head);

		if (head.failed || size < RECORD_HEADER_BYTES || size > dump->size - at) {
			ks_error_set(&dump->damage, -EBADMSG, at, "it is cut short or corrupt");
			return;
		}
		if (dump->memory > max_memory) {
			ks_error_set(&dump->damage, -E2BIG, at,
				     "it has too many functions or moves");
			return;
		}
		if (!read_record(reader, kind, time, size - RECORD_HEADER_BYTES) &&
		    !dump->damage.code)
			ks_error_set(&dump->damage, -EBADMSG, at, "it has a malformed record");
		dump->whole_size += size;
	}
}

static int compare_changes(const void *a, const void *b)
{
	const struct ks_jit_change *first = a, *second = b;

	return KS_COMPARE(first->time, second->time)
		       ?: KS_COMPARE(first->position, second->position);
}

int ks_jitdump_read(struct ks_jitdump *dump, int fd, size_t max_memory, struct ks_error *err)
{
	KS_SCOPED(reader) reader = { dump, fd, .window = ks_realloc(NULL, WINDOW_BYTES, 1) };
	struct stat st;

	if (fstat(fd, &st))
		return ks_fail(err, ks_errno(), "it cannot be read: %m");
	dump->size = (uint64_t)st.st_size;
	KS_TRY(read_header(&reader, err));
	read_records(&reader, max_memory);
	/* A compiler's threads may read the clock before they take the file's lock. */
	if (reader.is_unordered)
		KS_VEC_SORT(&dump->changes, compare_changes);
	ks_symtab_settle(&dump->functions);
	return 0;
}

void ks_jitdump_fini(struct ks_jitdump *dump)
{
	ks_symtab_fini(&dump->functions);
	free(dump->changes.items);
}

bool ks_jitdump_is_path(const char *path, int32_t *pid)
{
	const char *name = basename(path);

	if (*path != '/' || !ks_starts_with(name, "jit-") || !ks_ends_with(name, ".dump"))
		return false;
	name += strlen("jit-");

	KS_AUTO_FREE char *number = ks_strndup(name, strlen(name) - strlen(".dump"));

	return ks_parse_s32(number, pid) && *pid >= 0;
}
