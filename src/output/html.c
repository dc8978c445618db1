#include "output/html.h"

#include <jansson.h>

#include "base/text.h"
#include "output/json.h"
#include "result/flame.h"

#define MAX_FLAME_NODES 15000
#define MAX_NAME_BYTES 240

/* page/page.html with its style and scripts, cut in two where the data goes. */
#include "page.inc"

/* In JSON, '<' stands only in strings. Without one, no name can end the script element. */
static ssize_t write_inside_script(void *out, const char *json, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (json[i] == '<')
			fputs_unlocked("\\u003c", out);
		else
			fputc_unlocked(json[i], out);
	}
	return (ssize_t)size;
}

static json_t *from_name(const char *name)
{
	KS_AUTO_FREE char *cut = ks_strndup(name, MAX_NAME_BYTES);
	KS_SCOPED(ks_buf) valid = { 0 };

	return json_string_nocheck(ks_text_valid_utf8(&valid, cut));
}

static void put_flame(FILE *out, const struct ks_stacks *stacks)
{
	KS_SCOPED(ks_flame) flame = { 0 };
	KS_SCOPED(ks_interner) numbers = { 0 };
	json_t *names = json_array(), *nodes = json_array();

	ks_flame_init(&flame, stacks, MAX_FLAME_NODES, 1);
	KS_VEC_FOR_EACH(node, &flame.nodes) {
		uint32_t number = ks_intern(&numbers, &node->name, sizeof(node->name));

		if (number == json_array_size(names))
			json_array_append_new(names, from_name(node->name));
		json_array_append_new(nodes,
				      json_pack("[IiIII]", (json_int_t)number, (int)node->side,
						(json_int_t)node->depth, (json_int_t)node->start,
						(json_int_t)node->samples));
	}

	json_auto_t *object =
		json_pack("{s:o,s:s,s:I,s:I,s:I,s:o,s:o}", "event", from_name(stacks->event),
			  "unit", ks_stacks_unit(stacks), "samples", (json_int_t)flame.samples,
			  "cut_stacks", (json_int_t)stacks->cut_weight, "min_samples",
			  (json_int_t)flame.min_samples, "names", names, "nodes", nodes);

	json_dumpf(object, out, JSON_COMPACT | JSON_ENSURE_ASCII);
}

static void put_result(FILE *out, const char *key, const struct ks_result *result)
{
	fprintf(out, "\"%s\":", key);
	ks_render_json(out, result, true);
	fputc(',', out);
}

void ks_render_html(FILE *out, const struct ks_page *page)
{
	FILE *data = fopencookie(out, "w", (cookie_io_functions_t){ .write = write_inside_script });

	if (!data)
		ks_out_of_memory();
	fputs(page_before_data, out);
	fputc('{', data);
	put_result(data, "about", page->about);
	KS_VEC_FOR_EACH(part, &page->parts)
		put_result(data, part->key, part->result);
	put_result(data, "timeline", page->timeline);
	fputs("\"flame\":", data);
	if (page->stacks && page->stacks->samples)
		put_flame(data, page->stacks);
	else
		fputs("null", data);
	fputc('}', data);
	fclose(data);
	fputs(page_after_data, out);
}
