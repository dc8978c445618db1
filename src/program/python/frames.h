/*
 * frames.h - places the frames of a copied chain in the native stack of the same moment.
 *
 * Each call of CPython's evaluator runs one or more Python frames, and links a variable of its own
 * into the chain. The native frame whose part of the stack holds that variable is the run's.
 */
#pragma once
#include "base/buf.h"

struct ks_python_native_frame {
	uint64_t sp; /* 0 if unknown */
	bool is_in_interpreter;
};

/* A str object's characters. They are borrowed from the chain. */
struct ks_python_text {
	struct ks_span bytes;
	uint8_t char_bytes;
};

struct ks_python_frame {
	size_t native; /* the index of the evaluator's frame that runs it */
	struct ks_python_text name, file;
};

/*
 * Fills @out, innermost first, and returns how many. It gives only whole runs that lie within the
 * native stack, and none at all if the chain contradicts that stack.
 */
size_t ks_python_frames(struct ks_span chain, const struct ks_python_native_frame *native,
			size_t native_count, struct ks_python_frame *out, size_t room);

/* Appends @text as UTF-8 with no NUL, and returns the buffer's whole content. */
char *ks_python_text_utf8(struct ks_buf *out, struct ks_python_text text);
