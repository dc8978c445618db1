/*
 * image.h - a 64-bit ELF program or library whose file may have holes, as in a guest's page cache.
 *
 * libelf and libdw need the whole file, and would take a hole for zeroes. Here each read can fail,
 * and whatever rests on a failed read is tried again after ks_image_retry(). All bytes are
 * untrusted. An "offset" is in the file, and an "address" is the one that the file was linked for.
 */
#pragma once
#include "base/build_id.h"
#include "base/cursor.h"
#include "base/vec.h"
#include "program/abi.h"

#define KS_NOT_IN_IMAGE UINT64_MAX

struct ks_image_source {
	/* Copies a range that lies within the file. Returns false if any of it is in a hole. */
	bool (*read)(void *context, uint64_t offset, void *to, size_t size);
	void *context;
	uint64_t size;
};

/* A segment, or a section. @size counts the bytes in the file. */
struct ks_image_part {
	uint32_t type, link; /* @link is that of a section */
	uint64_t flags, offset, address, size;
};

struct ks_image {
	struct ks_image_source source;
	uint64_t id;		 /* is unique among all images, those that were freed too */
	uint64_t unpacked_bytes; /* that were decompressed from it so far */
	uint64_t serial; /* is unique among all images, and changes with each ks_image_retry() */
	uint64_t misses; /* grows with each read that meets a hole */

	/* These come from the header. While that is unread or unsupported, @abi is NULL. */
	const struct ks_abi *abi;
	uint64_t entry_address;
	KS_VEC(struct ks_image_part) segments;
	struct ks_build_id build_id;
	uint64_t sections_offset;
	uint16_t section_count, names_section;

	/* The tables that other files of this folder read on demand. */
	struct ks_fde_index *fdes;
	struct ks_go_tables *go;
};

/* Reads the header if it can. What @source refers to must outlive the result. */
struct ks_image *ks_image_new(struct ks_image_source source);
/* The same for a whole file in memory. @bytes itself must outlive the result too. */
struct ks_image *ks_image_of_bytes(const struct ks_span *bytes);
void ks_image_free(struct ks_image *image);
KS_DEFINE_AUTO(ks_image)

/* These tell about how much memory its tables hold, and free them to be read again on demand. */
size_t ks_image_tables_bytes(const struct ks_image *image);
void ks_image_drop_tables(struct ks_image *image);

/* Says that holes may have been filled. */
void ks_image_retry(struct ks_image *image);

/* These return false for a hole, and for a range that is not all in the file. */
bool ks_image_read(struct ks_image *image, uint64_t offset, void *to, size_t size);
bool ks_image_read_address(struct ks_image *image, uint64_t address, void *to, size_t size);

/* Reads up to @room bytes, and stops at the first hole or the file's end. Returns how many. */
size_t ks_image_read_some(struct ks_image *image, uint64_t offset, void *to, size_t room);

/* These convert by the loaded segments, and return KS_NOT_IN_IMAGE outside them. */
uint64_t ks_image_offset_of(const struct ks_image *image, uint64_t address);
uint64_t ks_image_address_of(const struct ks_image *image, uint64_t offset);

/* Returns the first segment of @type, or NULL. */
const struct ks_image_part *ks_image_segment(const struct ks_image *image, uint32_t type);

/* These return false if there is no such section, or if the headers or names are in a hole. */
bool ks_image_section_at(struct ks_image *image, size_t index, struct ks_image_part *out);
bool ks_image_section_named(struct ks_image *image, const char *name, struct ks_image_part *out);

#define KS_ELF_FIELD(at, type, field)                                                              \
	ks_little_uint((at) + offsetof(type, field), sizeof(((type *)0)->field))
