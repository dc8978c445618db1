#include "analysis/records/script_fields.h"

#include "base/text.h"

#define SHOW_TASK (KS_SHOW_COMM | KS_SHOW_TID | KS_SHOW_CPU | KS_SHOW_TIME | KS_SHOW_EVENT)
#define SHOW_CODE (KS_SHOW_IP | KS_SHOW_SYM | KS_SHOW_SYMOFF | KS_SHOW_DSO)

enum event_class { HARDWARE, SOFTWARE, TRACEPOINT, RAW };

static const char *const class_prefixes[KS_EVENT_CLASSES] = { "hw:", "sw:", "trace:", "raw:" };

static const struct field {
	const char *name;
	enum ks_script_field bit;
	uint64_t needs; /* in the event's sample_type */
} fields[] = {
	{ "comm", KS_SHOW_COMM, 0 },
	{ "pid", KS_SHOW_PID, PERF_SAMPLE_TID },
	{ "tid", KS_SHOW_TID, PERF_SAMPLE_TID },
	{ "cpu", KS_SHOW_CPU, PERF_SAMPLE_CPU },
	{ "time", KS_SHOW_TIME, PERF_SAMPLE_TIME },
	{ "period", KS_SHOW_PERIOD, 0 },
	{ "event", KS_SHOW_EVENT, 0 },
	{ "trace", KS_SHOW_TRACE, 0 },
	{ "addr", KS_SHOW_ADDR, PERF_SAMPLE_ADDR },
	{ "ip", KS_SHOW_IP, PERF_SAMPLE_IP },
	{ "sym", KS_SHOW_SYM, PERF_SAMPLE_IP },
	{ "symoff", KS_SHOW_SYMOFF, PERF_SAMPLE_IP },
	{ "dso", KS_SHOW_DSO, PERF_SAMPLE_IP },
	{ "dsoff", KS_SHOW_DSOFF, PERF_SAMPLE_IP },
	{ "misc", KS_SHOW_MISC, 0 },
	{ "machine_pid", KS_SHOW_MACHINE_PID, 0 },
	{ "vcpu", KS_SHOW_VCPU, 0 },
	{ "vm", KS_SHOW_VM, 0 },
	{ "guest_comm", KS_SHOW_GUEST_COMM, 0 },
	{ "guest_pid", KS_SHOW_GUEST_PID, 0 },
};

/* Returns the field's bit, or an error. */
static int find_field(const char *name, struct ks_error *err)
{
	KS_SCOPED(ks_buf) known = { 0 };

	for (const struct field *field = fields; field < fields + KS_ARRAY_LEN(fields); field++) {
		if (!strcmp(name, field->name))
			return (int)field->bit;
		ks_buf_format(&known, "%s%s", known.len ? ", " : "", field->name);
	}
	return ks_fail(err, -EINVAL, "the field '%s' is not supported; choose from %s", name,
		       ks_buf_text(&known));
}

static int change_choice(struct ks_field_choice *choice, const char *list, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(list);

	if (*list != '+' && *list != '-')
		*choice = (struct ks_field_choice){ .removed = ~0u };
	for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
		int bit = *name ? find_field(name + (*name == '+' || *name == '-'), err) : 0;

		KS_TRY(bit);
		choice->added &= ~(unsigned int)bit;
		*(*name == '-' ? &choice->removed : &choice->added) |= (unsigned int)bit;
	}
	return 0;
}

int ks_script_fields_parse(void *chosen, const char *list, struct ks_error *err)
{
	struct ks_field_choice *choices = ((struct ks_script_fields *)chosen)->by_class;

	for (size_t i = 0; i < KS_EVENT_CLASSES; i++)
		if (ks_starts_with(list, class_prefixes[i]))
			return change_choice(&choices[i], list + strlen(class_prefixes[i]), err);
	for (size_t i = 0; i < KS_EVENT_CLASSES; i++)
		KS_TRY(change_choice(&choices[i], list, err));
	return 0;
}

static enum event_class class_of(const struct ks_attr *attr)
{
	switch (attr->perf.type) {
	case PERF_TYPE_SOFTWARE:
		return SOFTWARE;
	case PERF_TYPE_TRACEPOINT:
		return TRACEPOINT;
	case PERF_TYPE_RAW:
		return RAW;
	default:
		return HARDWARE;
	}
}

unsigned int ks_script_fields_of(const struct ks_script_fields *chosen, const struct ks_attr *attr,
				 const char **lacking)
{
	const struct ks_field_choice *choice = &chosen->by_class[class_of(attr)];
	uint64_t sampled = attr->perf.sample_type;
	unsigned int shown = SHOW_TASK | KS_SHOW_PERIOD | SHOW_CODE;

	if (class_of(attr) == TRACEPOINT)
		shown = SHOW_TASK | KS_SHOW_TRACE |
			(sampled & PERF_SAMPLE_CALLCHAIN ? SHOW_CODE : 0);
	shown = (shown & ~choice->removed) | choice->added;

	*lacking = NULL;
	for (const struct field *field = fields; field < fields + KS_ARRAY_LEN(fields); field++) {
		if ((sampled & field->needs) == field->needs)
			continue;
		shown &= ~(unsigned int)field->bit;
		if (choice->added & field->bit)
			*lacking = field->name;
	}
	return shown;
}
