#include "analysis/why/why_report.h"

#include "analysis/records/triggers.h"
#include "analysis/why/rules.h"
#include "base/text.h"
#include "perfdata/format/clocks.h"
#include "result/row.h"

#define TEXT_WIDTH 100
#define INDENT "   "
#define MAX_TOLD_TRIGGERS 12

/* ---- For programs ---- */

static struct ks_row start_nested(struct ks_result *result)
{
	return (struct ks_row){ .table = ks_result_new_table(result, NULL, 0) };
}

static struct ks_table *list_causes(struct ks_result *result, const struct ks_case *c)
{
	struct ks_row row = start_nested(result);

	KS_VEC_FOR_EACH(cause, &c->causes) {
		KS_AUTO_FREE char *evidence = ks_format(
			"%s%s%s", cause->finding, cause->detail ? " " : "", cause->detail ?: "");

		ks_row_put(&row, "cause", NULL, KS_TEXT, ks_text(ks_cause_rules[cause->kind].name));
		ks_row_put(&row, "share", NULL, KS_REAL, ks_real(cause->share));
		ks_row_put(&row, "subject", NULL, KS_TEXT, ks_text(cause->subject));
		ks_row_put(&row, "evidence", NULL, KS_TEXT, ks_text(evidence));
		ks_row_put(&row, "advice", NULL, KS_TEXT, ks_text(cause->advice));
		ks_row_end(&row);
	}
	return row.table;
}

static struct ks_table *list_unchecked(struct ks_result *result, const struct ks_case *c)
{
	struct ks_row row = start_nested(result);

	KS_VEC_FOR_EACH(unchecked, &c->unchecked) {
		ks_row_put(&row, "cause", NULL, KS_TEXT,
			   ks_text(ks_cause_rules[unchecked->kind].name));
		ks_row_put(&row, "reason", NULL, KS_TEXT, ks_text(unchecked->reason));
		ks_row_end(&row);
	}
	return row.table;
}

static void list_vms(struct ks_section *top, const struct ks_case *cases, size_t count)
{
	struct ks_row row = { .table = ks_section_add_table(top, "vms", NULL, 0) };

	row.table->not_in_text = true;
	for (const struct ks_case *c = cases; count--; c++) {
		ks_row_put_vm(&row, c->label, c->name, c->pid);
		ks_row_put(&row, "causes", NULL, KS_TABLE, ks_nested(list_causes(top->result, c)));
		ks_row_put(&row, "unchecked", NULL, KS_TABLE,
			   ks_nested(list_unchecked(top->result, c)));
		ks_row_end(&row);
	}
}

static void list_triggers(struct ks_section *top, const struct ks_diagnosis *diagnosis)
{
	struct ks_row row = { .table = ks_section_add_table(top, "triggers", NULL, 0) };

	row.table->not_in_text = true;
	KS_VEC_FOR_EACH(entry, &diagnosis->triggers) {
		const struct ks_case *c = entry->c;

		ks_row_put_trigger(&row, entry->trigger, entry->label, diagnosis->header);
		ks_row_put(&row, "causes", NULL, KS_TABLE,
			   ks_nested(c ? list_causes(top->result, c) : NULL));
		ks_row_put(&row, "unchecked", NULL, KS_TABLE,
			   ks_nested(c ? list_unchecked(top->result, c) : NULL));
		ks_row_end(&row);
	}
}

/* ---- For people ---- */

/* Returns the length of the next line of @text. A command in backquotes is never split. */
static size_t line_length(const char *text, size_t width)
{
	size_t fits = 0, at = 0;

	for (bool is_quoted = false; text[at] && (at <= width || !fits); at++) {
		is_quoted ^= text[at] == '`';
		if (text[at] == ' ' && !is_quoted)
			fits = at;
	}
	return !text[at] && (at <= width || !fits) ? at : fits;
}

static KS_PRINTF(3, 4) void add_paragraph(struct ks_section *section, const char *indent,
					  const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	KS_AUTO_FREE char *text = ks_vformat(fmt, args);

	va_end(args);
	for (const char *rest = text; *rest; rest += strspn(rest, " ")) {
		size_t len = line_length(rest, TEXT_WIDTH - strlen(indent));

		ks_section_heading(section, "%s%.*s", indent, (int)len, rest);
		rest += len;
	}
}

/* Returns "a", "a and b" or "a, b and c", one @name at a time. */
static void append_to_list(struct ks_buf *list, const char *name, size_t index, size_t count)
{
	ks_buf_format(list, "%s%s", !index ? "" : index + 1 < count ? ", " : " and ", name);
}

/* Causes that lack the same evidence share a sentence. */
static void tell_unchecked(struct ks_section *section, const struct ks_case *c)
{
	KS_SCOPED(ks_strings) told = { 0 };

	KS_VEC_FOR_EACH(first, &c->unchecked) {
		KS_SCOPED(ks_strings) names = { 0 };
		KS_SCOPED(ks_buf) list = { 0 };

		if (ks_strings_contain(&told, first->reason))
			continue;
		KS_VEC_PUSH(&told, first->reason);
		KS_VEC_FOR_EACH(other, &c->unchecked)
			if (!strcmp(other->reason, first->reason))
				KS_VEC_PUSH(&names, ks_cause_rules[other->kind].name);
		for (size_t i = 0; i < names.len; i++)
			append_to_list(&list, names.items[i], i, names.len);
		add_paragraph(section, INDENT, "Not checked for %s: %s.", ks_buf_text(&list),
			      first->reason);
	}
}

static struct ks_section *start_block(struct ks_result *result)
{
	return ks_result_add_section(result, KS_AT_TOP, NULL);
}

/* The first cause goes on in @section. */
static void tell_causes(struct ks_section *section, const struct ks_case *c)
{
	struct ks_result *result = section->result;

	KS_VEC_FOR_EACH(cause, &c->causes) {
		ks_section_heading(section, "%zu. %s, %.0f%%: %s",
				   (size_t)(cause - c->causes.items) + 1,
				   ks_cause_rules[cause->kind].name, 100 * cause->share,
				   cause->subject ?: c->label);
		add_paragraph(section, INDENT, "%s%s%s", cause->finding, cause->detail ? " " : "",
			      cause->detail ?: "");
		add_paragraph(section, INDENT, "Next: %s", cause->advice);
		section = start_block(result);
	}
	tell_unchecked(section, c);
}

static bool lack_the_same(const struct ks_case *a, const struct ks_case *b)
{
	if (a->unchecked.len != b->unchecked.len || a->has_incident != b->has_incident)
		return false;
	for (size_t i = 0; i < a->unchecked.len; i++)
		if (a->unchecked.items[i].kind != b->unchecked.items[i].kind ||
		    strcmp(a->unchecked.items[i].reason, b->unchecked.items[i].reason) != 0)
			return false;
	return true;
}

/* On a large host most VMs are well, so those that are alike share a sentence. */
static size_t tell_of_no_cause(struct ks_result *result, const struct ks_case *first, size_t left)
{
	struct ks_section *section = start_block(result);
	KS_SCOPED(ks_buf) list = { 0 };
	size_t count = 1;

	while (count < left && lack_the_same(first, &first[count]))
		count++;
	for (size_t i = 0; i < count; i++)
		append_to_list(&list, first[i].label, i, count);
	add_paragraph(section, "", "%s %s.",
		      first->has_incident    ? "No lasting cause was found for"
		      : first->unchecked.len ? "No cause was found for"
					     : "Nothing slows",
		      ks_buf_text(&list));
	tell_unchecked(section, first);
	return count;
}

static void tell_trigger(struct ks_section *section, const struct ks_trigger_case *entry,
			 const struct ks_header *header)
{
	const struct ks_trigger *trigger = entry->trigger;
	KS_AUTO_FREE char *text =
		ks_trigger_text(trigger, entry->label, ks_recording_start_mark(header));
	KS_AUTO_FREE char *span = ks_trigger_span_text(trigger, header);

	add_paragraph(section, "", "%s %s.",
		      trigger->has_fired ? "This dump was written because" : "In this dump,", text);
	if (!span)
		return;
	if (!entry->c) {
		add_paragraph(section, "", "For the causes, give `--time %s`.", span);
	} else if (entry->c->causes.len) {
		add_paragraph(section, "",
			      "In that span, `--time %s`, %s (pid %d) is slowed by:", span,
			      entry->label, entry->c->pid);
		tell_causes(section, entry->c);
	} else {
		add_paragraph(section, "",
			      "No cause was found in that span. `kvmscope vcpu report --time %s` "
			      "shows where the time went.",
			      span);
		tell_unchecked(section, entry->c);
	}
}

static void tell_triggers(struct ks_result *result, const struct ks_diagnosis *diagnosis)
{
	size_t count = diagnosis->triggers.len;

	for (size_t i = 0; i < KS_MIN(count, MAX_TOLD_TRIGGERS); i++)
		tell_trigger(start_block(result), &diagnosis->triggers.items[i], diagnosis->header);
	if (count > MAX_TOLD_TRIGGERS)
		ks_section_heading(start_block(result), "`kvmscope info` lists %zu more.",
				   count - MAX_TOLD_TRIGGERS);
	if (count)
		ks_section_heading(start_block(result), "On average over all %.1f s:",
				   (double)diagnosis->duration_ns / KS_NS_PER_S);
}

static void tell_vm(struct ks_section *section, const struct ks_case *c)
{
	ks_section_heading(section, "%s (pid %d) is slowed by:", c->label, c->pid);
	tell_causes(section, c);
}

struct ks_result *ks_why_result(const struct ks_diagnosis *diagnosis, size_t max_vms)
{
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	size_t count = KS_MIN(diagnosis->cases.len, max_vms);

	ks_section_heading(top, "%zu VM%s, measured for %.1f s", count, count == 1 ? "" : "s",
			   (double)diagnosis->duration_ns / KS_NS_PER_S);
	ks_section_fact(top, "duration_ns", NULL, KS_NS, ks_number(diagnosis->duration_ns));
	list_triggers(top, diagnosis);
	list_vms(top, diagnosis->cases.items, count);
	tell_triggers(result, diagnosis);
	for (size_t i = 0; i < count;) {
		const struct ks_case *c = &diagnosis->cases.items[i];

		if (c->causes.len)
			tell_vm(start_block(result), c);
		i += c->causes.len ? 1 : tell_of_no_cause(result, c, count - i);
	}
	return result;
}
