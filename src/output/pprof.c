#include "output/pprof.h"

#include <assert.h>
#include <pprof.pb-c.h>
#include <stdio.h>
#include <zlib.h>

#include "base/text.h"

#define MAX_LABELS 7
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
#define GZIP_STEP_BYTES ((size_t)64 << 10)

/* A protobuf-c output buffer that compresses the message piece by piece. */
struct gzip {
	ProtobufCBuffer base;
	z_stream stream;
	struct ks_buf waiting, *out;
};

struct writer {
	struct gzip gzip;
	struct ks_interner strings, files;
};

static void deflate_waiting(struct gzip *gzip, int flush)
{
	z_stream *stream = &gzip->stream;

	stream->next_in = gzip->waiting.items;
	stream->avail_in = (uInt)gzip->waiting.len;
	do {
		stream->next_out = ks_buf_zeroes(gzip->out, GZIP_STEP_BYTES);
		stream->avail_out = GZIP_STEP_BYTES;
		deflate(stream, flush);
		gzip->out->len -= stream->avail_out;
	} while (!stream->avail_out);
	gzip->waiting.len = 0;
}

static void append(ProtobufCBuffer *base, size_t len, const uint8_t *data)
{
	struct gzip *gzip = (struct gzip *)base;

	ks_buf_put(&gzip->waiting, data, len);
	if (gzip->waiting.len >= GZIP_STEP_BYTES)
		deflate_waiting(gzip, Z_NO_FLUSH);
}

/* Messages that follow each other read as one, so a profile is never held whole. */
static void put_part(struct writer *writer, const Ks__Pprof__Profile *part)
{
	ks__pprof__profile__pack_to_buffer(part, &writer->gzip.base);
}

/* pprof prints names as they are, so they are made fit for a terminal here. */
static int64_t text(struct writer *writer, const char *untrusted)
{
	KS_SCOPED(ks_buf) buf = { 0 };
	const char *safe = ks_text_printable(&buf, untrusted);

	return ks_intern(&writer->strings, safe, strlen(safe));
}

static int64_t cpu_ns(const struct ks_stacks *stacks, uint64_t cycles)
{
	return (int64_t)((unsigned __int128)cycles * KS_NS_PER_MS / stacks->cycle_khz);
}

static Ks__Pprof__Quantity quantity(struct writer *writer, const char *name, const char *unit)
{
	Ks__Pprof__Quantity made = KS__PPROF__QUANTITY__INIT;

	made.name_text = text(writer, name);
	made.unit_text = text(writer, unit);
	return made;
}

static size_t quantity_count(const struct ks_stacks *stacks)
{
	return stacks->cycle_khz ? 3 : 2;
}

/* Continuous profilers work out CPU time only from a period of cpu/nanoseconds. */
static void put_quantities(struct writer *writer, const struct ks_stacks *stacks)
{
	Ks__Pprof__Quantity samples = quantity(writer, "samples", "count");
	Ks__Pprof__Quantity time =
		quantity(writer, stacks->is_off_cpu ? "off_cpu" : "cpu", "nanoseconds");
	Ks__Pprof__Quantity events =
		stacks->period_is_ns ? time : quantity(writer, stacks->event, "count");
	Ks__Pprof__Quantity *all[] = { &samples, &events, &time };
	Ks__Pprof__Profile part = KS__PPROF__PROFILE__INIT;
	uint64_t period = 0;

	KS_VEC_FOR_EACH(stack, &stacks->list)
		period += stack->period;
	period /= stacks->samples ?: 1;
	part.quantities = all;
	part.n_quantities = quantity_count(stacks);
	/* The default is the measured cycles, not the time that is derived from them. */
	part.default_quantity_text = stacks->cycle_khz ? events.name_text : 0;
	part.period_quantity = all[part.n_quantities - 1];
	part.period = stacks->cycle_khz ? cpu_ns(stacks, period) : (int64_t)period;
	part.start_ns = (int64_t)stacks->start_ns;
	part.duration_ns = (int64_t)stacks->duration_ns;
	put_part(writer, &part);
}

static void put_comment(struct writer *writer, const char *comment)
{
	Ks__Pprof__Profile part = KS__PPROF__PROFILE__INIT;
	int64_t number = text(writer, comment);

	part.comment_texts = &number;
	part.n_comment_texts = 1;
	put_part(writer, &part);
}

static void put_comments(struct writer *writer, const struct ks_stacks *stacks)
{
	KS_AUTO_FREE char *cuts = ks_stacks_describe_cuts(stacks);
	KS_AUTO_FREE char *rate = ks_format("CPU time is worked out from cycles, at %.2f GHz",
					    (double)stacks->cycle_khz / 1e6);

	if (cuts)
		put_comment(writer, cuts);
	if (stacks->cycle_khz)
		put_comment(writer, rate);
}

/* With has_functions set, pprof does not look for the file on the machine where it runs. */
static uint64_t put_mapping(struct writer *writer, const char *file)
{
	size_t known = writer->files.keys.len;
	Ks__Pprof__Mapping mapping = KS__PPROF__MAPPING__INIT, *list = &mapping;
	Ks__Pprof__Profile part = KS__PPROF__PROFILE__INIT;

	mapping.id = ks_intern(&writer->files, file, strlen(file)) + 1;
	if (mapping.id <= known)
		return mapping.id;
	mapping.file_text = text(writer, file);
	mapping.has_functions = true;
	part.mappings = &list;
	part.n_mappings = 1;
	put_part(writer, &part);
	return mapping.id;
}

/* Locations get no address, because pprof would take a guest's for the host's. */
static void put_function(struct writer *writer, const struct ks_stack_function *from, uint64_t id)
{
	Ks__Pprof__Function function = KS__PPROF__FUNCTION__INIT, *functions = &function;
	Ks__Pprof__Location location = KS__PPROF__LOCATION__INIT, *locations = &location;
	Ks__Pprof__Line line = KS__PPROF__LINE__INIT, *lines = &line;
	Ks__Pprof__Profile part = KS__PPROF__PROFILE__INIT;

	function.id = location.id = line.function_id = id;
	function.name_text = text(writer, from->name);
	location.mapping_id = put_mapping(writer, from->file);
	location.lines = &lines;
	part.functions = &functions;
	part.locations = &locations;
	location.n_lines = part.n_functions = part.n_locations = 1;
	put_part(writer, &part);
}

struct labels {
	Ks__Pprof__Label items[MAX_LABELS], *list[MAX_LABELS];
	size_t count;
};

static void add_label(struct writer *writer, struct labels *labels, const char *key,
		      const char *value)
{
	if (!value)
		return;
	assert(labels->count < MAX_LABELS);

	Ks__Pprof__Label *label = labels->list[labels->count] = &labels->items[labels->count];

	ks__pprof__label__init(label);
	label->key_text = text(writer, key);
	label->value_text = text(writer, value);
	labels->count++;
}

/* An id is written as text: pprof drops a numeric label of 0, which vCPU 0 would have. */
static void add_id_label(struct writer *writer, struct labels *labels, const char *key, int32_t id)
{
	char digits[16];

	snprintf(digits, sizeof(digits), "%d", id);
	add_label(writer, labels, key, id < 0 ? NULL : digits);
}

static void put_sample(struct writer *writer, const struct ks_stacks *stacks,
		       const struct ks_stack *stack)
{
	KS_AUTO_FREE uint64_t *ids = ks_calloc(stack->depth, sizeof(*ids));
	int64_t values[] = { (int64_t)stack->samples, (int64_t)stack->period,
			     stacks->cycle_khz ? cpu_ns(stacks, stack->period) : 0 };
	enum ks_side side = stacks->functions.items[stack->functions[0]].side;
	Ks__Pprof__Sample sample = KS__PPROF__SAMPLE__INIT, *list = &sample;
	Ks__Pprof__Profile part = KS__PPROF__PROFILE__INIT;
	struct labels labels = { .count = 0 };

	for (size_t i = 0; i < stack->depth; i++)
		ids[i] = (uint64_t)stack->functions[i] + 1;
	add_label(writer, &labels, "vm", stack->runner.vm);
	add_id_label(writer, &labels, "vm_pid", stack->runner.vm_pid);
	add_id_label(writer, &labels, "vcpu", stack->runner.vcpu);
	add_label(writer, &labels, "comm", stack->runner.comm);
	add_label(writer, &labels, "guest_comm", stack->runner.guest_comm);
	add_id_label(writer, &labels, "guest_pid", stack->runner.guest_pid);
	add_label(writer, &labels, "mode", side ? ks_side_name(side) : NULL);

	sample.location_ids = ids;
	sample.n_location_ids = stack->depth;
	sample.values = values;
	sample.n_values = quantity_count(stacks);
	sample.labels = labels.list;
	sample.n_labels = labels.count;
	part.samples = &list;
	part.n_samples = 1;
	put_part(writer, &part);
}

static void put_strings(struct writer *writer)
{
	KS_VEC_FOR_EACH(key, &writer->strings.keys) {
		Ks__Pprof__Profile part = KS__PPROF__PROFILE__INIT;
		char *string = (char *)key->data;

		part.strings = &string;
		part.n_strings = 1;
		put_part(writer, &part);
	}
}

void ks_render_pprof(struct ks_buf *out, const struct ks_stacks *stacks)
{
	struct writer writer = { .gzip = { { append }, .out = out } };
	int ret = deflateInit2(&writer.gzip.stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
			       GZIP_WINDOW_BITS, MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY);

	if (ret != Z_OK)
		ks_out_of_memory();
	text(&writer, ""); /* string 0 must be empty */
	put_quantities(&writer, stacks);
	put_comments(&writer, stacks);
	for (size_t i = 0; i < stacks->functions.len; i++)
		put_function(&writer, &stacks->functions.items[i], i + 1);
	KS_VEC_FOR_EACH(stack, &stacks->list)
		put_sample(&writer, stacks, stack);
	put_strings(&writer);

	deflate_waiting(&writer.gzip, Z_FINISH);
	deflateEnd(&writer.gzip.stream);
	ks_buf_fini(&writer.gzip.waiting);
	ks_interner_fini(&writer.strings);
	ks_interner_fini(&writer.files);
}
