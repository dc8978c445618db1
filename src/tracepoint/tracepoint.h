/* tracepoint.h - the formats of a recording's tracepoints, and their fields by name. */
#pragma once
#include "base/buf.h"
#include "base/cursor.h"
#include "base/map.h"

enum ks_field_kind {
	KS_FIELD_NUMBER,
	KS_FIELD_ARRAY,	   /* of fixed size */
	KS_FIELD_DATA_LOC, /* holds the offset and length of its content */
	KS_FIELD_REL_LOC,  /* the same, counted from the field's end */
};

/* A field's place in the raw data. Readers keep a copy. All zeroes stands for an absent field. */
struct ks_field {
	const char *name, *type;
	uint32_t offset, size;
	enum ks_field_kind kind;
	bool is_signed, swap;

	/*
	 * If @word_end is not 0, the value is the little-endian u64 that ends at that offset,
	 * shifted right by @word_shift.
	 */
	uint32_t word_end;
	uint8_t word_shift;
};

struct ks_tracepoint {
	uint64_t id; /* the config of its attr */
	const char *system, *name;
	const char *print_format; /* "" if there is none */
	const struct ks_field *fields;
	size_t field_count;
};

/* All zeroes is an empty set. A tracepoint never moves. */
struct ks_tracepoints {
	struct ks_map by_id;
	uint32_t page_size; /* of the recorded machine; 0 if unknown */
	uint8_t long_size;
	struct ks_arena arena;
};

void ks_tracepoints_fini(struct ks_tracepoints *set);

/* Parses and adds a "format" file of tracefs. Returns NULL if it has no name or id. */
const struct ks_tracepoint *ks_tracepoints_add(struct ks_tracepoints *set, const char *system,
					       struct ks_span text, bool swap);

/* Adds the formats in a TRACING_DATA feature, which states its own byte order. */
KS_MUST_CHECK int ks_tracepoints_parse(struct ks_tracepoints *set, struct ks_span data,
				       struct ks_error *err);

struct ks_format_text {
	const char *system, *text;
};

/* Appends a TRACING_DATA feature. @header_page and @header_event are those files of tracefs. */
void ks_tracing_data_encode(struct ks_buf *out, const struct ks_format_text *formats, size_t count,
			    const char *header_page, const char *header_event, uint32_t page_size);

/* Appends @first, with the formats of @second added to it and their ids raised by @id_base. */
KS_MUST_CHECK int ks_tracing_data_merge(struct ks_buf *out, struct ks_span first,
					struct ks_span second, uint64_t id_base,
					struct ks_error *err);

/* Returns an absent field if there is none called @name, or if @tracepoint is NULL. */
struct ks_field ks_tracepoint_field(const struct ks_tracepoint *tracepoint, const char *name);

uint64_t ks_field_u64_slowly(const struct ks_field *field, struct ks_span raw);

/* Reads a number field of a sample's raw data, zero-extended; 0 if absent or out of bounds. */
static inline uint64_t ks_field_u64(const struct ks_field *field, struct ks_span raw)
{
	if (KS_UNLIKELY((size_t)field->word_end - 1 >= raw.len))
		return ks_field_u64_slowly(field, raw);
	return ks_load_u64(raw.data + field->word_end - 8, KS_HOST_IS_BIG_ENDIAN) >>
	       field->word_shift;
}

static inline int64_t ks_field_s64(const struct ks_field *field, struct ks_span raw)
{
	unsigned int unused_bits = (64 - 8 * field->size) & 63;

	return (int64_t)(ks_field_u64(field, raw) << unused_bits) >> unused_bits;
}

/* Returns the content of an array or string field. A string in it need not end with a NUL. */
struct ks_span ks_field_bytes(const struct ks_field *field, struct ks_span raw);
