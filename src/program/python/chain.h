/* chain.h - a copy of one thread's chain of CPython frames, and what is needed to make one. */
#pragma once
#include <linux/types.h>

#define KS_PYTHON_CHAIN_BYTES 16384
/* A longer name or path is cut. */
#define KS_PYTHON_TEXT_BYTES 512

/* How to read one process's interpreter. All but the addresses are in bytes. */
struct ks_python_layout {
	__u64 interpreters_address; /* of the variable that points to the first interpreter */
	__u64 code_type_address;
	__u32 interpreter_next, interpreter_threads;
	__u32 thread_next, thread_id;
	/* Up to 3.12 this member points to a _PyCFrame on the native stack, and then to a frame. */
	__u32 thread_frame;
	__u32 has_cframes, cframe_frame, cframe_previous;
	__u32 frame_previous, frame_code, frame_owner;
	/* From 3.12 on, a frame with this owner lies on the native stack and ends a run; else 0. */
	__u32 entry_owner;
	__u32 code_name, code_file, code_first_line;
	__u32 ascii_header; /* the size of a PyASCIIObject */
};

enum ks_python_item_kind {
	KS_PYTHON_TEXT = 1,
	KS_PYTHON_FRAME,
	/* The frames since the last item of this kind belong to one call of the native evaluator.
	 */
	KS_PYTHON_END_OF_RUN,
};

/* A chain is a series of these, from the innermost frame on. Texts precede their first use. */
struct ks_python_item {
	/* Where a text's object lay, or a variable in the native frame that a run belongs to. */
	__u64 address;
	__u8 kind;
	__u8 char_bytes; /* of a text: 1, 2 or 4 */
	__u16 size;	 /* of a text, whose characters follow and are padded to 8 bytes */
	/* These are a frame's, and give the offsets of two texts in the chain. */
	__u16 name_at, file_at;
};
