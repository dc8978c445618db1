/*
 * walk.h - copies the chain of CPython frames of a thread that stands still.
 *
 * Names are copied too, since a code object may be freed and another put in its place at any time.
 * This compiles for BPF and natively. The file that includes it defines KS_WALK_STEP, which is how
 * a function with a loop's body is declared, and the four functions that are only declared here.
 * Each step takes scalars alone, so that BPF's verifier can check it once.
 */
#pragma once
#include "program/python/chain.h"

#define KS_PYTHON_MAX_THREADS 256
#define KS_PYTHON_MAX_FRAMES 256
#define KS_PYTHON_RECENT_TEXTS 128
/* pthread_self() is the thread pointer on x86-64, and lies a little below that on arm64. */
#define KS_PYTHON_MAX_PTHREAD_BYTES 4096
/* From 3.14 on, the low bits of a frame's reference to its code are flags. */
#define KS_PYTHON_REFERENCE_FLAGS 3ULL

/* These are the same in all versions that are read. */
#define KS_PYTHON_OBJECT_TYPE 8
#define KS_PYTHON_STRING_LENGTH 16
#define KS_PYTHON_STRING_STATE 32
#define KS_PYTHON_STRING_IS_COMPACT 0x20
#define KS_PYTHON_STRING_IS_ASCII 0x40

struct ks_python_walk {
	struct ks_python_layout layout;
	__u64 interpreter, thread, cframe, frame; /* those to look at next */
	__u64 size;
	__u16 recent[KS_PYTHON_RECENT_TEXTS]; /* the offsets of texts, by a hash of their address */
	__u8 chain[KS_PYTHON_CHAIN_BYTES + sizeof(struct ks_python_item) +
		   2 * KS_PYTHON_TEXT_BYTES];
};

/* It may return NULL. */
static inline struct ks_python_walk *python_walk(void);
/* Reads an aligned word of the process, or returns 0 and notes the miss. */
static inline __u64 python_word(__u64 address);
static inline int python_has_missed(void);
/* Copies bytes that lie in one page of 4 KiB, and returns whether it could. */
static inline int python_copy(void *to, __u64 address, __u64 size);

/* This keeps the compiler from moving a check of bounds to where the verifier cannot follow it. */
#define KS_PYTHON_PIN(variable) __asm__ volatile("" : "+r"(variable))
#define KS_PYTHON_NO_TEXT KS_PYTHON_CHAIN_BYTES

/* Reads a member of up to 4 bytes into the low bits of the result. */
static inline __attribute__((always_inline)) __u64 python_member(__u64 address)
{
	return python_word(address & ~7ULL) >> address % 8 * 8;
}

/* Returns NULL at and beyond the end of the chain's room. */
static inline __attribute__((always_inline)) struct ks_python_item *
python_item_at(struct ks_python_walk *walk, __u64 at)
{
	KS_PYTHON_PIN(at);
	return at < KS_PYTHON_CHAIN_BYTES ? (struct ks_python_item *)&walk->chain[at] : NULL;
}

/* Returns 0 if the chain is full, or if anything that led to @item could not be read. */
static inline __attribute__((always_inline)) int python_add(struct ks_python_walk *walk,
							    struct ks_python_item item)
{
	struct ks_python_item *end = python_item_at(walk, walk->size);

	if (!end || python_has_missed())
		return 0;
	*end = item;
	walk->size += sizeof(item) + (item.size + 7ULL) / 8 * 8;
	return 1;
}

/* Copies characters to their place after the next item, up to the end of their page. */
static inline __attribute__((always_inline)) __u64
python_copy_part(struct ks_python_walk *walk, __u64 from, __u64 done, __u64 size)
{
	__u64 at = walk->size + done, room = 4096 - (from + done) % 4096;
	__u64 part = size - done < room ? size - done : room;

	KS_PYTHON_PIN(at);
	KS_PYTHON_PIN(part);
	if (at >= KS_PYTHON_CHAIN_BYTES + KS_PYTHON_TEXT_BYTES || part > KS_PYTHON_TEXT_BYTES ||
	    !python_copy(&walk->chain[at + sizeof(struct ks_python_item)], from + done, part))
		return 0;
	return part;
}

/* Returns the offset in the chain of the str object at @string, or KS_PYTHON_NO_TEXT. */
KS_WALK_STEP __u64 python_add_text(__u64 string)
{
	struct ks_python_walk *walk = python_walk();
	__u64 slot = (string >> 4 ^ string >> 11) % KS_PYTHON_RECENT_TEXTS;

	if (!walk)
		return KS_PYTHON_NO_TEXT;

	const struct ks_python_item *known = python_item_at(walk, walk->recent[slot]);
	__u64 at = walk->size;

	if (at && known && known->address == string)
		return walk->recent[slot];

	__u64 state = python_word(string + KS_PYTHON_STRING_STATE), char_bytes = state >> 2 & 7;
	__u64 size = python_word(string + KS_PYTHON_STRING_LENGTH) * char_bytes;
	__u64 from = string + walk->layout.ascii_header;

	/* Any other string has two more members for its UTF-8, and in 3.11 one for wchar_t. */
	if (!(state & KS_PYTHON_STRING_IS_ASCII))
		from += walk->layout.entry_owner ? 16 : 24;
	size = size < KS_PYTHON_TEXT_BYTES ? size : KS_PYTHON_TEXT_BYTES;

	__u64 done = size ? python_copy_part(walk, from, 0, size) : 0;

	if (done < size)
		done += python_copy_part(walk, from, done, size);
	if (done < size || !(state & KS_PYTHON_STRING_IS_COMPACT) ||
	    !python_add(walk, (struct ks_python_item){ string, KS_PYTHON_TEXT, (__u8)char_bytes,
						       .size = (__u16)size }))
		return KS_PYTHON_NO_TEXT;
	walk->recent[slot] = (__u16)at;
	return at;
}

static inline __attribute__((always_inline)) int python_add_frame(struct ks_python_walk *walk,
								  __u64 frame)
{
	const struct ks_python_layout *layout = &walk->layout;
	__u64 code = python_word(frame + layout->frame_code) & ~KS_PYTHON_REFERENCE_FLAGS;

	if (python_word(code + KS_PYTHON_OBJECT_TYPE) != layout->code_type_address)
		return 0;

	__u64 name = python_word(code + layout->code_name);
	__u64 file = python_word(code + layout->code_file);

	/* From 3.13 on, a call of __init__ may have an extra frame, which tracebacks leave out. */
	if (name == file && !(__u32)python_member(code + layout->code_first_line))
		return 1;
	name = python_add_text(name);
	file = python_add_text(file);
	return name != KS_PYTHON_NO_TEXT && file != KS_PYTHON_NO_TEXT &&
	       python_add(walk, (struct ks_python_item){ .kind = KS_PYTHON_FRAME,
							 .name_at = (__u16)name,
							 .file_at = (__u16)file });
}

static inline __attribute__((always_inline)) int python_end_run(struct ks_python_walk *walk,
								__u64 address)
{
	return python_add(walk, (struct ks_python_item){ address, .kind = KS_PYTHON_END_OF_RUN });
}

/* Takes one frame, and returns whether to go on. */
KS_WALK_STEP int python_take_frame(void)
{
	struct ks_python_walk *walk = python_walk();

	if (!walk || !walk->frame)
		return 0;

	const struct ks_python_layout *layout = &walk->layout;
	__u64 frame = walk->frame, cframe = walk->cframe;

	walk->frame = python_word(frame + layout->frame_previous);
	if (layout->entry_owner)
		return (__u8)python_member(frame + layout->frame_owner) == layout->entry_owner
			       ? python_end_run(walk, frame)
			       : python_add_frame(walk, frame);
	if (!python_add_frame(walk, frame))
		return 0;

	/* 3.11's own mark, is_entry, is also set in a generator that throw() only passes through.
	 */
	__u64 outer = python_word(cframe + layout->cframe_previous);

	if (walk->frame != python_word(outer + layout->cframe_frame))
		return 1;
	walk->cframe = outer;
	return python_end_run(walk, cframe);
}

/* Looks at one thread state or interpreter, and returns whether to go on. */
KS_WALK_STEP int python_try_thread(__u64 thread_pointer)
{
	struct ks_python_walk *walk = python_walk();

	if (!walk || (!walk->thread && !walk->interpreter))
		return 0;

	const struct ks_python_layout *layout = &walk->layout;
	__u64 thread = walk->thread;

	if (!thread) {
		walk->thread = python_word(walk->interpreter + layout->interpreter_threads);
		walk->interpreter = python_word(walk->interpreter + layout->interpreter_next);
		return 1;
	}
	walk->thread = python_word(thread + layout->thread_next);
	if (thread_pointer - python_word(thread + layout->thread_id) >= KS_PYTHON_MAX_PTHREAD_BYTES)
		return 1;
	walk->frame = walk->cframe = python_word(thread + layout->thread_frame);
	if (layout->has_cframes)
		walk->frame = python_word(walk->cframe + layout->cframe_frame);
	/* The state of a thread that has yet to start may bear the id of the one that made it. */
	return !walk->frame;
}

/* Fills @walk->chain and @walk->size for the thread with this TLS pointer, given @walk->layout. */
static inline __attribute__((always_inline)) void python_take_chain(struct ks_python_walk *walk,
								    __u64 thread_pointer)
{
	__builtin_memset(walk->recent, 0, sizeof(walk->recent));
	walk->size = walk->thread = walk->frame = 0;
	walk->interpreter = python_word(walk->layout.interpreters_address);
	for (int i = 0; i < KS_PYTHON_MAX_THREADS && python_try_thread(thread_pointer); i++)
		;
	for (int i = 0; i < KS_PYTHON_MAX_FRAMES && python_take_frame(); i++)
		;
}
