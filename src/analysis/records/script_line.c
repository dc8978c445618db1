#include "analysis/records/script_line.h"

#include "analysis/records/script_fields.h"
#include "base/text.h"

#define COMM_WIDTH 16
#define SHOW_FRAME (KS_SHOW_IP | KS_SHOW_SYM | KS_SHOW_DSO | KS_SHOW_DSOFF)

/* There may be a hundred million lines, so the common fields do without printf. */
static void put(struct ks_buf *out, const char *text)
{
	ks_buf_put(out, text, strlen(text));
}

static KS_ALWAYS_INLINE void put_number(struct ks_buf *out, uint64_t number, unsigned int base,
					size_t width, char fill)
{
	char digits[24], *end = digits + sizeof(digits), *at = end;

	do
		*--at = "0123456789abcdef"[number % base];
	while (number /= base);
	while (at > end - width)
		*--at = fill;
	ks_buf_put(out, at, (size_t)(end - at));
}

static void put_id(struct ks_buf *out, int32_t id, size_t width)
{
	if (id < 0)
		ks_buf_format(out, "%*d", (int)width, id);
	else
		put_number(out, (uint64_t)id, 10, width, ' ');
}

/* Escapes widen a name, as when the kernel has cut a task's name within a character. */
static void put_aligned(struct ks_buf *out, const char *text, size_t width)
{
	size_t start = out->len;
	size_t used = ks_text_width(ks_text_printable(out, text) + start), len = out->len - start;

	if (used >= width)
		return;
	ks_buf_zeroes(out, width - used);
	memmove(out->items + out->len - len, out->items + start, len);
	memset(out->items + start, ' ', width - used);
}

static void put_machine(struct ks_buf *out, unsigned int fields,
			const struct ks_script_event *event)
{
	if (fields & KS_SHOW_MACHINE_PID && event->in_guest)
		ks_buf_format(out, "VM:%5d ", event->vm->pid);
	if (fields & KS_SHOW_VCPU && event->in_guest && event->vcpu >= 0)
		ks_buf_format(out, "VCPU:%03d ", event->vcpu);
	if (fields & KS_SHOW_VM) {
		ks_text_printable(out, event->vm_label ?: "-");
		put(out, " ");
	}
}

static void put_task(struct ks_buf *out, const struct ks_script_style *style,
		     const struct ks_script_event *event)
{
	unsigned int fields = style->fields;
	/* Flame-graph tools take a line that starts with a blank for a frame. */
	int width = style->stacked && event->frames ? 0 : COMM_WIDTH;

	if (fields & KS_SHOW_COMM) {
		KS_AUTO_FREE char *unnamed =
			event->comm && *event->comm ? NULL : ks_format(":%d", event->tid);

		put_aligned(out, unnamed ?: event->comm, (size_t)width);
		put(out, " ");
	}
	if (fields & KS_SHOW_PID && fields & KS_SHOW_TID) {
		ks_buf_format(out, "%7d/%-7d ", event->pid, event->tid);
	} else if (fields & (KS_SHOW_PID | KS_SHOW_TID)) {
		put_id(out, fields & KS_SHOW_PID ? event->pid : event->tid, 7);
		put(out, " ");
	}
	if (fields & KS_SHOW_GUEST_COMM) {
		put_aligned(out, event->guest_comm ?: "-", (size_t)width);
		put(out, " ");
	}
	if (fields & KS_SHOW_GUEST_PID)
		ks_buf_format(out, "%7d ", event->guest_pid);
}

static void put_cpu_and_time(struct ks_buf *out, const struct ks_script_style *style,
			     const struct ks_script_event *event)
{
	static const char mode_letters[] = "?KUHGg??";
	uint64_t fraction_ns = event->time_ns % KS_NS_PER_S;

	if (style->fields & KS_SHOW_CPU) {
		put(out, "[");
		put_number(out, (uint64_t)KS_MAX(event->cpu, 0), 10, 3, '0');
		put(out, "] ");
	}
	if (style->fields & KS_SHOW_MISC)
		ks_buf_format(out, "%-6c",
			      mode_letters[event->misc & PERF_RECORD_MISC_CPUMODE_MASK]);
	if (style->fields & KS_SHOW_TIME) {
		put_number(out, event->time_ns / KS_NS_PER_S, 10, 5, ' ');
		put(out, ".");
		put_number(out, style->nanoseconds ? fraction_ns : fraction_ns / KS_NS_PER_US, 10,
			   style->nanoseconds ? 9 : 6, '0');
		put(out, ": ");
	}
}

static void put_offset(struct ks_buf *out, uint64_t offset)
{
	put(out, "+0x");
	put_number(out, offset, 16, 0, ' ');
}

struct namer_context {
	struct ks_machines *machines;
	uint64_t time_ns;
};

static bool name_kernel_address(void *context, uint64_t address, bool with_offset,
				struct ks_buf *out)
{
	const struct namer_context *namer_context = context;
	struct ks_machines *machines = namer_context->machines;
	struct ks_place place = ks_host_kernel_place(machines, address, namer_context->time_ns);
	struct ks_name name = ks_place_name(machines, place);

	if (name.symbol)
		put(out, name.symbol);
	if (name.symbol && with_offset)
		put_offset(out, place.address - name.start);
	return name.symbol;
}

static void put_frame(struct ks_buf *out, struct ks_machines *machines,
		      const struct ks_script_style *style, const struct ks_frame *frame)
{
	unsigned int fields = style->fields;
	struct ks_place place = frame->place;
	struct ks_name name = fields & SHOW_FRAME & ~(unsigned int)KS_SHOW_IP
				      ? ks_place_name(machines, place)
				      : (struct ks_name){ 0 };

	if (fields & KS_SHOW_IP)
		put_number(out, frame->ip, 16, 16, ' ');
	if (fields & KS_SHOW_SYM) {
		put(out, " ");
		ks_text_printable(out, name.symbol ?: "[unknown]");
		if (name.symbol && fields & KS_SHOW_SYMOFF)
			put_offset(out, place.address - name.start);
	}
	if (fields & (KS_SHOW_DSO | KS_SHOW_DSOFF)) {
		put(out, " (");
		ks_text_printable(out, place.dso && place.dso->kind == KS_DSO_FILE ? place.dso->path : name.dso ?: "[unknown]");
		if (fields & KS_SHOW_DSOFF && place.dso)
			put_offset(out, place.address);
		put(out, ")");
	}
}

static void put_sample(struct ks_buf *out, struct ks_machines *machines,
		       const struct ks_script_style *style, const struct ks_script_event *event)
{
	if (style->fields & KS_SHOW_PERIOD) {
		put_number(out, event->period, 10, 10, ' ');
		put(out, " ");
	}
	if (style->fields & KS_SHOW_EVENT) {
		put_aligned(out, style->event, style->event_width);
		put(out, ": ");
	}
	if (style->fields & KS_SHOW_TRACE && style->trace) {
		struct namer_context namer_context = { machines, event->time_ns };
		const struct ks_address_namer namer = { name_kernel_address, &namer_context };
		KS_SCOPED(ks_buf) trace = { 0 };

		ks_print_format_apply(style->trace, event->raw, &namer, &trace);
		ks_text_printable(out, ks_buf_text(&trace));
	}
	if (style->fields & KS_SHOW_ADDR)
		put_number(out, event->addr, 16, 16, ' ');
	if (!(style->fields & SHOW_FRAME))
		return;
	for (size_t i = 0; i < event->depth; i++) {
		put(out, style->stacked ? "\n\t" : " ");
		put_frame(out, machines, style, &event->frames[i]);
	}
	put(out, style->stacked ? "\n" : "");
}

void ks_script_line(struct ks_buf *out, struct ks_machines *machines,
		    const struct ks_script_style *style, const struct ks_script_event *event)
{
	put_machine(out, style->fields, event);
	put_task(out, style, event);
	put_cpu_and_time(out, style, event);
	if (event->description)
		put(out, event->description);
	else
		put_sample(out, machines, style, event);
	put(out, "\n");
}
