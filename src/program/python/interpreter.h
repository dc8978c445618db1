/* interpreter.h - recognizes CPython in a program or library, and tells how to read its state. */
#pragma once
#include "program/image.h"
#include "program/python/chain.h"

/* Its addresses are those that the image was linked for. */
struct ks_python_interpreter {
	struct ks_python_layout layout;
	uint64_t evaluator_address; /* of _PyEval_EvalFrameDefault() */
	size_t prologue_bytes;
};

/*
 * Returns whether @image holds a final release of CPython 3.11 to 3.14 that has the GIL. If it does
 * not and image->misses has grown, ask again after ks_image_retry().
 */
bool ks_python_recognize(struct ks_image *image, struct ks_python_interpreter *out);

/* Returns the layout for a process that has the image @bias bytes above its linked addresses. */
struct ks_python_layout ks_python_layout_at(const struct ks_python_interpreter *interpreter,
					    uint64_t bias);

/*
 * Whether code that was interrupted at this address of the image may have linked a new run into its
 * thread's chain, but not filled it in yet.
 */
bool ks_python_is_entering(const struct ks_python_interpreter *interpreter, uint64_t address);
