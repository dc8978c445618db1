#include "symbols/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>

#define MAX_MANGLED_BYTES 1024 /* libiberty's own limit for C++, which guards its stack */
#define MAX_READABLE_BYTES 16384

typedef int demangler_fn(const char *name, int options, demangle_callbackref emit, void *context);

struct output {
	struct ks_buf *text;
	jmp_buf too_long;
};

/* Back references can make the output grow exponentially, and only longjmp() stops libiberty. */
static void emit(const char *piece, size_t len, void *context)
{
	struct output *output = context;

	if (output->text->len + len > MAX_READABLE_BYTES)
		longjmp(output->too_long, 1);
	ks_buf_put(output->text, piece, len);
}

static KS_NOINLINE bool run(demangler_fn *demangler, const char *name, struct ks_buf *text)
{
	struct output output = { .text = text };

	text->len = 0;
	if (setjmp(output.too_long))
		return false;
	return demangler(name, DMGL_NO_OPTS, emit, &output) && text->len;
}

const char *ks_demangle(const char *name, struct ks_buf *out)
{
	size_t len = strcspn(name, "@");

	if (!ks_may_be_mangled(name) || len > MAX_MANGLED_BYTES)
		return NULL;

	KS_AUTO_FREE char *bare = ks_strndup(name, len);

	/* Rust is tried first: its legacy names are also valid C++, and would keep their hash. */
	if (!run(rust_demangle_callback, bare, out) && !run(cplus_demangle_v3_callback, bare, out))
		return NULL;
	ks_buf_put(out, name + len, strlen(name + len));
	return ks_buf_text(out);
}
