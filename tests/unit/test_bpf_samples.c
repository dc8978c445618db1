/* How the events in BPF's rings become samples. A function here plays the BPF programs. */
#include "helpers.h"

#include "capture/record/bpf_samples.h"

#define RING_BYTES 4096
#define EXIT_ID 11
#define MIGRATE_ID 12
#define STALE UINT64_C(0x5555555500000000) /* in the gaps between fields */
#define KERNEL_IP UINT64_C(0xffffffff81000000)

#define FIELD(declaration, offset, size)                                                           \
	"\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:0;\n"
#define FORMAT(fields)                                                                             \
	"name: x\nID: 77\nformat:\n" FIELD("unsigned short common_type", 0, 2)                     \
		FIELD("unsigned char common_flags", 2, 1)                                          \
			FIELD("unsigned char common_preempt_count", 3, 1)                          \
				FIELD("int common_pid", 4, 4) "\n" fields "\nprint fmt: \"\"\n"

static const char exit_format[] = FORMAT(FIELD("unsigned int exit_reason", 8, 4) FIELD(
	"unsigned long guest_rip", 16, 8) FIELD("unsigned int vcpu_id", 24, 4));

#define AFTER_NAME(pid, prio, from, to)                                                            \
	FIELD("pid_t pid", pid, 4)                                                                 \
	FIELD("int prio", prio, 4) FIELD("int orig_cpu", from, 4) FIELD("int dest_cpu", to, 4)

struct rig {
	struct ks_tracepoints formats;
	struct ks_attrs attrs;
	struct ks_bpf_samples *samples;
	struct ks_bpf_ring_reader reader;
	struct ks_buf records;
	struct ks_repeats repeats;
	struct ks_bpf_output out;
};

static const struct ks_tracepoint *parse(struct rig *rig, const char *text)
{
	ks_tracepoints_fini(&rig->formats);
	rig->formats = (struct ks_tracepoints){ 0 };
	return ks_tracepoints_add(&rig->formats, "x",
				  (struct ks_span){ (const uint8_t *)text, strlen(text) }, false);
}

static void rig_init(struct rig *rig)
{
	size_t bytes = sizeof(struct ks_bpf_event_ring) + RING_BYTES + KS_BPF_RING_SLACK;
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					.size = sizeof(attr),
					.sample_type = KS_BPF_SAMPLE_TYPE,
					.sample_id_all = 1 };

	*rig = (struct rig){ .samples = ks_bpf_samples_new(),
			     .reader = { memset(aligned_alloc(64, bytes), 0, bytes), RING_BYTES,
					 .cpu = 0 } };
	for (uint64_t id = EXIT_ID; id <= MIGRATE_ID; id++)
		ks_attrs_add_id(&rig->attrs, ks_attrs_add(&rig->attrs, &attr, "x", false), id);
	rig->out = (struct ks_bpf_output){ &rig->records, .first_attr = rig->attrs.list.items[0] };
	assert_true(ks_bpf_samples_bind(rig->samples, 0, parse(rig, exit_format), EXIT_ID,
					"guest_rip"));
}

static void rig_fini(struct rig *rig)
{
	ks_tracepoints_fini(&rig->formats);
	ks_attrs_fini(&rig->attrs);
	ks_bpf_samples_free(rig->samples);
	free(rig->reader.ring);
	ks_buf_fini(&rig->records);
	ks_buf_fini(&rig->repeats.samples);
}

static struct ks_bpf_event *put(struct rig *rig, uint64_t kind, uint64_t time_ns, uint64_t low_half,
				const void *body, size_t size)
{
	struct ks_bpf_event_ring *ring = rig->reader.ring;
	struct ks_bpf_event *event = (void *)(ring->data + ring->head % RING_BYTES);

	assert_int_equal(event->time_ns, 0);
	*event = (struct ks_bpf_event){ time_ns, kind << KS_BPF_KIND_SHIFT | UINT64_C(100) << 32 |
							 low_half };
	memcpy(event + 1, body, size);
	ring->head += sizeof(*event) + size;
	return event;
}

static struct ks_bpf_event *put_exit(struct rig *rig, uint64_t time_ns, uint32_t tid, uint64_t ip)
{
	const uint64_t fields[] = { STALE | 0x72, ip, STALE | 3 };

	return put(rig, 0, time_ns, tid, fields, sizeof(fields));
}

static void drain(struct rig *rig)
{
	rig->records.len = rig->repeats.samples.len = 0;
	ks_bpf_samples_drain(rig->samples, &rig->reader, 1, &rig->out);
}

/* Decodes all of @records into @events, and returns their number. */
static size_t decode(const struct rig *rig, const struct ks_buf *records, struct ks_event *events)
{
	size_t count = 0;

	for (size_t at = 0; at < records->len; count++) {
		struct ks_span record = { records->items + at,
					  ks_load_u16(records->items + at + 6, false) };
		bool is_sample = ks_load_u32(record.data, false) == PERF_RECORD_SAMPLE;

		assert_int_equal(record.len % 8, 0);
		assert_int_equal(ks_event_decode(&events[count], record,
						 ks_attrs_of_record(&rig->attrs, is_sample,
								    record.data, record.len, false),
						 false, NULL),
				 0);
		at += record.len;
	}
	return count;
}

static uint64_t field(const struct ks_tracepoint *format, const struct ks_event *ev,
		      const char *name)
{
	struct ks_field found = ks_tracepoint_field(format, name);

	assert_true(found.size && found.offset + found.size <= ev->sample.raw.len);
	return ks_field_u64(&found, ev->sample.raw);
}

TEST(a_copy_keeps_every_field_on_each_lap_of_the_ring)
{
	KS_SCOPED(rig) rig;
	struct ks_event events[7] = { 0 };

	rig_init(&rig);

	const struct ks_tracepoint *format = parse(&rig, exit_format);

	for (uint64_t round = 1; round < 100; round++) {
		for (size_t i = 0; i < KS_ARRAY_LEN(events); i++)
			put_exit(&rig, 100 * round + i, 101, KERNEL_IP + round + i);
		drain(&rig);
		assert_int_equal(decode(&rig, &rig.records, events), KS_ARRAY_LEN(events));
		for (size_t i = 0; i < KS_ARRAY_LEN(events); i++) {
			const struct ks_event *ev = &events[i];

			assert_int_equal(ev->time_ns, 100 * round + i);
			assert_true(ev->id == EXIT_ID && ev->pid == 100 && ev->tid == 101);
			assert_int_equal(field(format, ev, "common_type"), 77);
			assert_int_equal(field(format, ev, "common_pid"), 101);
			assert_int_equal(field(format, ev, "exit_reason"), 0x72);
			assert_int_equal(field(format, ev, "guest_rip"), KERNEL_IP + round + i);
			assert_int_equal(field(format, ev, "vcpu_id"), 3);
			assert_int_equal(ks_load_u32(ev->sample.raw.data + 12, false), 0);
		}
	}
}

TEST(the_reader_waits_for_an_unfinished_event_and_keeps_the_order)
{
	KS_SCOPED(rig) rig;
	struct ks_event events[2] = { 0 };

	rig_init(&rig);
	put_exit(&rig, 10, 101, 0);

	struct ks_bpf_event *unfinished = put_exit(&rig, 0, 102, 0);

	put_exit(&rig, 20, 103, 0);
	drain(&rig);
	assert_int_equal(decode(&rig, &rig.records, events), 1);
	unfinished->time_ns = 20;
	drain(&rig);
	assert_int_equal(decode(&rig, &rig.records, events), 2);
	assert_true(events[0].tid == 102 && events[0].time_ns == 20 && events[1].time_ns == 21);
}

TEST(arguments_are_cut_to_their_fields)
{
	const uint64_t arguments[] = { STALE | 0x72, KERNEL_IP, STALE | 3 };
	KS_SCOPED(rig) rig;
	struct ks_event ev = { 0 };

	rig_init(&rig);

	const struct ks_tracepoint *format = parse(&rig, exit_format);

	assert_true(ks_bpf_samples_bind_arguments(rig.samples, 1, format, EXIT_ID));
	put(&rig, 1, 10, 101, arguments, sizeof(arguments));
	drain(&rig);
	assert_int_equal(decode(&rig, &rig.records, &ev), 1);
	assert_int_equal(ev.sample.raw.len, 28);
	assert_memory_equal(ev.sample.raw.data + 8, ((uint64_t[]){ 0x72, KERNEL_IP, 3 }), 20);
}

TEST(a_name_is_an_array_or_a_string_as_the_format_has_it)
{
	static const char *const formats[] = {
		FORMAT(FIELD("char comm[16]", 8, 16) AFTER_NAME(24, 28, 32, 36)),
		FORMAT(FIELD("__data_loc char[] comm", 8, 4) AFTER_NAME(12, 16, 20, 24)),
	};
	struct ks_bpf_queuing body = { .pid = 101, .prio = 120, .target_cpu = 5, .orig_cpu = 2 };
	KS_SCOPED(rig) rig;
	struct ks_event ev = { 0 };

	rig_init(&rig);
	memcpy(body.comm, "fifteen letters", 16);
	for (size_t i = 0; i < KS_ARRAY_LEN(formats); i++) {
		const struct ks_tracepoint *format = parse(&rig, formats[i]);
		struct ks_field comm = ks_tracepoint_field(format, "comm");

		assert_true(
			ks_bpf_samples_bind(rig.samples, KS_BPF_MIGRATE, format, MIGRATE_ID, NULL));
		put(&rig, KS_BPF_MIGRATE, 10, KS_BPF_IN_HARDIRQ << KS_BPF_FLAGS_SHIFT | 7, &body,
		    sizeof(body));
		drain(&rig);
		assert_int_equal(decode(&rig, &rig.records, &ev), 1);
		assert_int_equal(ks_field_bytes(&comm, ev.sample.raw).len, 16);
		assert_string_equal(ks_field_bytes(&comm, ev.sample.raw).data, "fifteen letters");
		assert_true(ev.tid == 7 && field(format, &ev, "common_flags") == 0x08);
		assert_true(field(format, &ev, "pid") == 101 && field(format, &ev, "prio") == 120);
		assert_int_equal(field(format, &ev, "orig_cpu"), 2);
		assert_int_equal(field(format, &ev, "dest_cpu"), 5);
	}
}

TEST(a_format_with_a_field_that_bpf_lacks_is_refused)
{
	static const struct {
		enum ks_bpf_event_kind kind;
		const char *format;
	} cases[] = {
		{ KS_BPF_WAKEUP, FORMAT(FIELD("pid_t pid", 8, 4) FIELD("int success", 12, 4)) },
		{ KS_BPF_WAKEUP, FORMAT(FIELD("char comm[32]", 8, 32)) },
		{ KS_BPF_TIMER, FORMAT(FIELD("void * hrtimer", 8, 4)) },
		{ 1, FORMAT(FIELD("__data_loc char[] name", 8, 4)) },
		{ 1, FORMAT(FIELD("u8 bytes[112]", 8, 112)) },
		{ 1, FORMAT(FIELD("u8 bytes[3]", 8, 3)) },
		{ 1, FORMAT(FIELD("unsigned char common_preempt_lazy_count", 8, 1)) },
	};
	KS_SCOPED(rig) rig;

	rig_init(&rig);
	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++)
		assert_false(ks_bpf_samples_bind(rig.samples, cases[i].kind,
						 parse(&rig, cases[i].format), 1, NULL));
}

static bool covers_nobody(const void *context KS_UNUSED, int32_t pid KS_UNUSED)
{
	return false;
}

/* Drains a round of these, and checks which are kept as records: one letter for each. */
static void check_repeats(struct rig *rig, const char *expected)
{
	static const struct {
		uint32_t tid;
		uint64_t ip;
	} exits[] = { { 101, KERNEL_IP }, { 101, KERNEL_IP }, { 102, KERNEL_IP }, { 101, 0x1000 },
		      { 101, 0x1000 },	  { 102, KERNEL_IP }, { 101, KERNEL_IP } };
	uint64_t start_ns = rig->reader.time_ns + 1, counted = rig->repeats.count;
	struct ks_event events[KS_ARRAY_LEN(exits)] = { 0 };
	char seen[KS_ARRAY_LEN(exits) + 1] = "";

	for (size_t i = 0; i < KS_ARRAY_LEN(exits); i++)
		put_exit(rig, start_ns + i, exits[i].tid, exits[i].ip);
	drain(rig);
	for (size_t i = decode(rig, &rig->records, events); i--;)
		seen[events[i].time_ns - start_ns] = 'k';
	for (size_t i = decode(rig, &rig->repeats.samples, events); i--; counted++)
		seen[events[i].time_ns - start_ns] = '-';
	assert_string_equal(seen, expected);
	assert_int_equal(rig->repeats.count, counted);
	assert_int_equal(rig->repeats.last_ns, start_ns + KS_ARRAY_LEN(exits) - 1);
}

TEST(each_round_has_a_record_of_every_thread_and_address)
{
	KS_SCOPED(rig) rig;

	rig_init(&rig);
	rig.out.repeats = &rig.repeats;
	check_repeats(&rig, "k-kkk--");
	rig.out.repeats_user_addresses = true;
	check_repeats(&rig, "k-kk---");
	rig.out.is_covered = covers_nobody;
	check_repeats(&rig, "kkkkkkk");
}

TEST(a_loss_is_told_once_at_its_end)
{
	KS_SCOPED(rig) rig;
	struct ks_event events[2] = { 0 };

	rig_init(&rig);
	for (uint64_t lost = 5; lost <= 10; lost += 5) {
		rig.reader.ring->lost = lost;
		rig.reader.ring->lost_ns = 100 * lost;
		drain(&rig);
		assert_int_equal(decode(&rig, &rig.records, events), 2);
		assert_true(events[0].type == PERF_RECORD_LOST && events[0].time_ns == 100 * lost);
		assert_true(events[1].type == PERF_RECORD_LOST_SAMPLES && !events[1].time_ns);
		assert_true(events[0].lost == 5 && events[1].lost == 5);
	}
	drain(&rig);
	assert_int_equal(rig.records.len, 0);
}

TEST(states_are_reported_as_sched_switch_does)
{
	/* Running, S, D, killable, idle, stopped, dead and a zombie, parked, frozen, freezable. */
	static const uint64_t cases[][2] = { { 0, 0 },	      { 0x1, 0x1 },    { 0x2, 0x2 },
					     { 0x102, 0x2 },  { 0x402, 0x80 }, { 0x104, 0x4 },
					     { 0xa0, 0x20 },  { 0x40, 0x40 },  { 0x8000, 0x2 },
					     { 0x2001, 0x1 }, { 0x11, 0x10 } };

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		assert_int_equal(ks_bpf_reported_state(false, cases[i][0]), cases[i][1]);
		assert_int_equal(ks_bpf_reported_state(true, cases[i][0]), 0x100);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_copy_keeps_every_field_on_each_lap_of_the_ring),
		cmocka_unit_test(the_reader_waits_for_an_unfinished_event_and_keeps_the_order),
		cmocka_unit_test(arguments_are_cut_to_their_fields),
		cmocka_unit_test(a_name_is_an_array_or_a_string_as_the_format_has_it),
		cmocka_unit_test(a_format_with_a_field_that_bpf_lacks_is_refused),
		cmocka_unit_test(each_round_has_a_record_of_every_thread_and_address),
		cmocka_unit_test(a_loss_is_told_once_at_its_end),
		cmocka_unit_test(states_are_reported_as_sched_switch_does),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
