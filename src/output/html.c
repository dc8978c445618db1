#include "output/html.h"

#include "output/html_flame.h"
#include "output/json.h"

#define MAX_DATA_BYTES 4850000
#define MAX_ON_CPU_BYTES 1200000
#define MAX_OFF_CPU_BYTES 300000
#define MIN_FLAME_BYTES 100000

/* page/page.html with its style and scripts, cut in two where the data goes. */
#include "page.inc"

struct script {
	FILE *out;
	size_t bytes; /* written so far */
};

/* In JSON, '<' stands only in strings. Without one, no name can end the script element. */
static ssize_t write_inside_script(void *cookie, const char *json, size_t size)
{
	struct script *script = cookie;

	for (size_t i = 0; i < size; i++) {
		if (json[i] == '<')
			fputs_unlocked("\\u003c", script->out);
		else
			fputc_unlocked(json[i], script->out);
		script->bytes += json[i] == '<' ? 6 : 1;
	}
	return (ssize_t)size;
}

/* A flame graph comes last, and shrinks to the room that the tables have left. */
static void put_flame(FILE *data, const struct script *script, const char *key,
		      const struct ks_page_profile *profile, size_t max_bytes)
{
	fprintf(data, "\"%s\":", key);
	fflush(data);

	size_t room = MAX_DATA_BYTES - KS_MIN(script->bytes, MAX_DATA_BYTES - MIN_FLAME_BYTES);

	ks_render_html_flame(data, profile, KS_MIN(room, max_bytes));
}

static void put_result(FILE *out, const char *key, const struct ks_result *result)
{
	fprintf(out, "\"%s\":", key);
	ks_render_json(out, result, true);
	fputc(',', out);
}

void ks_render_html(FILE *out, const struct ks_page *page)
{
	struct script script = { .out = out };
	FILE *data =
		fopencookie(&script, "w", (cookie_io_functions_t){ .write = write_inside_script });

	if (!data)
		ks_out_of_memory();
	fputs(page_before_data, out);
	fputc('{', data);
	put_result(data, "about", page->about);
	KS_VEC_FOR_EACH(part, &page->parts)
		put_result(data, part->key, part->result);
	put_flame(data, &script, "waits", &page->off_cpu, MAX_OFF_CPU_BYTES);
	fputc(',', data);
	put_flame(data, &script, "flame", &page->on_cpu, MAX_ON_CPU_BYTES);
	fputc('}', data);
	fclose(data);
	fputs(page_after_data, out);
}
