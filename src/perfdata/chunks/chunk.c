#include "perfdata/chunks/chunk.h"

#include "perfdata/chunks/memory_chunks.h"
#include "perfdata/chunks/trigger_chunks.h"
#include "perfdata/chunks/wait_chunks.h"
#include "perfdata/chunks/watch_chunks.h"

#include "perfdata/chunks/device_chunks.h"

/* Names are cut to this length, so that every chunk fits in a record. */
#define MAX_NAME_BYTES 4095
/* This leaves room in a chunk for its head and one more symbol, each with the longest name. */
#define FULL_CHUNK_BYTES (KS_MAX_CHUNK_BYTES - 10000)
#define MIN_SYMBOL_BYTES 17
#define MAX_CHOSEN_VMS (KS_MAX_CHUNK_BYTES / sizeof(int32_t) - 2)
#define MAX_FIELDS 12

enum { WATCHES_QUOTAS = 1 };

/* A FLAG is bit 0 of a byte. NONE ends a list of fields. */
enum field_type { NONE, FLAG, U8, U32, U64, STRING, BUILD_ID };

struct field {
	enum field_type type;
	size_t offset;
	bool is_optional;
};

/* The type in the file follows from the member's, so the two cannot differ. */
/* clang-format off */
#define TYPE_OF(member) _Generic(member, bool: FLAG, uint8_t: U8, int32_t: U32, uint32_t: U32, \
				 uint64_t: U64, const char *: STRING, struct ks_build_id: BUILD_ID)
#define MEMBER(type, name, optional) { TYPE_OF(((type *)0)->name), offsetof(type, name), optional }
/* clang-format on */
#define FIELD(name, member) MEMBER(struct ks_##name##_chunk, member, false)
/* A field that was added after its kind was released. It stays 0 if the body ends before it. */
#define LATER(name, member) MEMBER(struct ks_##name##_chunk, member, true)
#define TRIGGER(member) MEMBER(struct ks_trigger, member, false)

static void check_symbols(struct ks_cursor *body, void *chunk)
{
	struct ks_symbols_chunk *head = chunk;

	head->count = (uint32_t)ks_cursor_bound(body, head->count, MIN_SYMBOL_BYTES);
}

static void check_throttle(struct ks_cursor *body KS_UNUSED, void *chunk)
{
	struct ks_throttle_chunk *throttle = chunk;

	if (throttle->cgroup && !*throttle->cgroup)
		throttle->cgroup = NULL;
}

static void check_tsc(struct ks_cursor *body, void *chunk)
{
	const struct ks_tsc_chunk *tsc = chunk;

	if (!tsc->ratio || tsc->fraction_bits >= 64)
		ks_cursor_give_up(body);
}

static void check_trigger(struct ks_cursor *body, void *chunk)
{
	const struct ks_trigger *trigger = chunk;

	if (trigger->end_ns > INT64_MAX || trigger->end_ns < trigger->start_ns ||
	    trigger->lost_ns > trigger->end_ns - trigger->start_ns)
		ks_cursor_give_up(body);
}

/* The fields of each kind, in the order in which they stand in the file. */
static const struct chunk_layout {
	struct field fields[MAX_FIELDS + 1];
	/* Runs on a decoded chunk, and fails @body if a value is out of range. May be NULL. */
	void (*check)(struct ks_cursor *body, void *chunk);
} layouts[] = {
	[KS_CHUNK_VM] = { .fields = { FIELD(vm, pid), FIELD(vm, boot), FIELD(vm, start_time_ns),
				      FIELD(vm, name), FIELD(vm, vmm), LATER(vm, uuid),
				      LATER(vm, id) } },
	[KS_CHUNK_VCPU] = { .fields = { FIELD(vcpu, pid), FIELD(vcpu, tid), FIELD(vcpu, vcpu) } },
	[KS_CHUNK_SYMBOLS] = { .fields = { FIELD(symbols, machine_pid), FIELD(symbols, boot),
					   FIELD(symbols, start_time_ns), FIELD(symbols, count),
					   FIELD(symbols, kernel), FIELD(symbols, build_id),
					   FIELD(symbols, path) },
			       .check = check_symbols },
	[KS_CHUNK_GUEST_TASK] = { .fields = { FIELD(guest_task, vmm_pid),
					      FIELD(guest_task, vcpu_tid), FIELD(guest_task, pid),
					      FIELD(guest_task, tid), FIELD(guest_task, space),
					      FIELD(guest_task, comm), LATER(guest_task, is_nested),
					      LATER(guest_task, cgroup) } },
	[KS_CHUNK_GUEST_MAPPING] = { .fields = { FIELD(guest_mapping, vmm_pid),
						 FIELD(guest_mapping, space),
						 FIELD(guest_mapping, start),
						 FIELD(guest_mapping, end),
						 FIELD(guest_mapping, offset),
						 FIELD(guest_mapping, build_id),
						 FIELD(guest_mapping, path),
						 LATER(guest_mapping, file) } },
	[KS_CHUNK_GUEST_FUNCTION] = { .fields = { FIELD(guest_function, vmm_pid),
						  FIELD(guest_function, file),
						  FIELD(guest_function, start),
						  FIELD(guest_function, size),
						  FIELD(guest_function, name) } },
	[KS_CHUNK_GUEST_STATE] = { .fields = { FIELD(guest_state, vmm_pid),
					       FIELD(guest_state, visibility),
					       FIELD(guest_state, release),
					       FIELD(guest_state, obstacle),
					       LATER(guest_state, exit_obstacle) } },
	[KS_CHUNK_EXIT_TASK] = { .fields = { FIELD(exit_task, vmm_pid), FIELD(exit_task, vcpu_tid),
					     FIELD(exit_task, pid), FIELD(exit_task, comm) } },
	[KS_CHUNK_EARLY_SAMPLES] = { .fields = { FIELD(early_samples, vmm_pid),
						 FIELD(early_samples, count) } },
	[KS_CHUNK_GUEST_UNMAPPING] = { .fields = { FIELD(guest_unmapping, vmm_pid),
						   FIELD(guest_unmapping, space),
						   FIELD(guest_unmapping, start),
						   FIELD(guest_unmapping, end) } },
	[KS_CHUNK_VCPU_ASLEEP] = { .fields = { FIELD(vcpu_asleep, pid), FIELD(vcpu_asleep, tid),
					       FIELD(vcpu_asleep, halted) } },
	[KS_CHUNK_VMM_THREAD] = { .fields = { FIELD(vmm_thread, pid), FIELD(vmm_thread, tid),
					      FIELD(vmm_thread, cpu), FIELD(vmm_thread, state) } },
	[KS_CHUNK_UNWATCHED] = { .fields = { FIELD(unwatched, cpu) } },
	[KS_CHUNK_WATCHED] = { .fields = { FIELD(watched, cpu), FIELD(watched, tid),
					   FIELD(watched, comm) } },
	[KS_CHUNK_UNWATCHED_IDLE] = { .fields = { FIELD(unwatched_idle, cpu),
						  FIELD(unwatched_idle, span_ns),
						  FIELD(unwatched_idle, idle_ns) } },
	[KS_CHUNK_FOLLOWED] = { .fields = { FIELD(followed, pid) } },
	[KS_CHUNK_VCPU_QUOTA] = { .fields = { FIELD(vcpu_quota, tid), FIELD(vcpu_quota, group) } },
	[KS_CHUNK_THROTTLE] = { .fields = { FIELD(throttle, group), FIELD(throttle, until_ns),
					    FIELD(throttle, throttled_ns),
					    LATER(throttle, cgroup) },
				.check = check_throttle },
	[KS_CHUNK_TSC] = { .fields = { FIELD(tsc, pid), FIELD(tsc, vcpu), FIELD(tsc, offset),
				       FIELD(tsc, ratio), FIELD(tsc, fraction_bits) },
			   .check = check_tsc },
	[KS_CHUNK_CLOCK] = { .fields = { FIELD(clock, time_ns), FIELD(clock, tsc),
					 FIELD(clock, wall_ns) } },
	[KS_CHUNK_PROGRAM_BLOCK] = { .fields = { FIELD(program_block, file_size),
						 FIELD(program_block, offset),
						 FIELD(program_block, build_id),
						 FIELD(program_block, path) } },
	[KS_CHUNK_VERDICT] = { .fields = { FIELD(verdict, machine_pid), FIELD(verdict, boot),
					   FIELD(verdict, start_time_ns), FIELD(verdict, verdict),
					   FIELD(verdict, path) } },
	[KS_CHUNK_WRITTEN] = { .fields = { FIELD(written, written_ns) } },
	[KS_CHUNK_TRIGGER] = { .fields = { TRIGGER(kind), TRIGGER(has_fired), TRIGGER(is_ongoing),
					   TRIGGER(vm_pid), TRIGGER(tid), TRIGGER(vcpu),
					   TRIGGER(start_ns), TRIGGER(end_ns), TRIGGER(lost_ns),
					   TRIGGER(vm) },
			       .check = check_trigger },
	[KS_CHUNK_WAIT_WALK] = { .fields = { FIELD(wait_walk, vmm_pid), FIELD(wait_walk, span_ns),
					     FIELD(wait_walk, kinds), FIELD(wait_walk, is_partial),
					     FIELD(wait_walk, obstacle) } },
	[KS_CHUNK_DEVICES] = { .fields = { FIELD(devices, vmm_pid), FIELD(devices, obstacle) } },
	[KS_CHUNK_DEVICE] = { .fields = { FIELD(device, vmm_pid), FIELD(device, kind),
					  FIELD(device, is_stacked), FIELD(device, is_counted),
					  FIELD(device, name), FIELD(device, driver),
					  FIELD(device, address) } },
	[KS_CHUNK_DEVICE_RANGE] = { .fields = { FIELD(device_range, vmm_pid),
						FIELD(device_range, start),
						FIELD(device_range, size),
						FIELD(device_range, is_port),
						FIELD(device_range, is_doorbell),
						FIELD(device_range, part) } },
	[KS_CHUNK_DEVICE_READING] = { .fields = { FIELD(device_reading, vmm_pid),
						  FIELD(device_reading, span_ns),
						  FIELD(device_reading, ticks),
						  LATER(device_reading, knows_io_waiters),
						  LATER(device_reading, io_waiters) } },
	[KS_CHUNK_DEVICE_COUNTS] = { .fields = { FIELD(device_counts, vmm_pid),
						 FIELD(device_counts, number),
						 FIELD(device_counts, reads),
						 FIELD(device_counts, writes),
						 FIELD(device_counts, discards),
						 FIELD(device_counts, read_bytes),
						 FIELD(device_counts, written_bytes),
						 FIELD(device_counts, wait_ns),
						 FIELD(device_counts, busy_ticks),
						 FIELD(device_counts, interrupts),
						 FIELD(device_counts, in_flight) } },
	[KS_CHUNK_MEMORY_SETUP] = { .fields = { FIELD(memory_setup, page_bytes),
						FIELD(memory_setup, watches_slots),
						FIELD(memory_setup, knows_old_slots),
						FIELD(memory_setup, obstacle) } },
	[KS_CHUNK_HOST_PAGING] = { .fields = { FIELD(host_paging, swap_ins),
					       FIELD(host_paging, numa_faults) } },
	[KS_CHUNK_VCPU_FAULTS] = { .fields = { FIELD(vcpu_faults, pid), FIELD(vcpu_faults, tid),
					       FIELD(vcpu_faults, minor),
					       FIELD(vcpu_faults, major) } },
	[KS_CHUNK_VM_ADVICE] = { .fields = { FIELD(vm_advice, pid),
					     FIELD(vm_advice, inflated_bytes),
					     FIELD(vm_advice, deflated_bytes),
					     FIELD(vm_advice, discarded_bytes) } },
	[KS_CHUNK_VM_MEMORY] = { .fields = { FIELD(vm_memory, pid),
					     FIELD(vm_memory, anonymous_bytes),
					     FIELD(vm_memory, shared_bytes),
					     FIELD(vm_memory, file_bytes),
					     FIELD(vm_memory, swapped_bytes),
					     FIELD(vm_memory, huge_bytes),
					     FIELD(vm_memory, small_bytes),
					     FIELD(vm_memory, full_cgroup) } },
	[KS_CHUNK_DIRTY_LOG] = { .fields = { FIELD(dirty_log, pid), FIELD(dirty_log, tid),
					     FIELD(dirty_log, action),
					     FIELD(dirty_log, logged_bytes) } },
	[KS_CHUNK_GUEST_PRESSURE] = { .fields = { FIELD(guest_pressure, pid),
						  FIELD(guest_pressure, span_ns),
						  FIELD(guest_pressure, stalled_ns),
						  FIELD(guest_pressure, scanned_pages),
						  FIELD(guest_pressure, swap_ins),
						  FIELD(guest_pressure, oom_kills),
						  FIELD(guest_pressure, inflated_bytes),
						  FIELD(guest_pressure, deflated_bytes),
						  LATER(guest_pressure, refaults) } },
};

size_t ks_chunk_begin(struct ks_buf *out, enum ks_chunk_kind kind, uint64_t id, uint64_t time_ns)
{
	size_t start = ks_encode_begin(out, KS_RECORD_EVENT_UPDATE, 0);

	ks_buf_u64(out, KS_EVENT_UPDATE_CHUNK);
	ks_buf_u64(out, id);
	ks_buf_put(out, KS_CHUNK_SIGNATURE, strlen(KS_CHUNK_SIGNATURE));
	ks_buf_u16(out, (uint16_t)kind);
	ks_buf_u16(out, 0);
	ks_buf_u64(out, time_ns);
	return start;
}

static void put_name(struct ks_buf *out, const char *name)
{
	ks_buf_put(out, name, strnlen(name, MAX_NAME_BYTES));
	ks_buf_u8(out, 0);
}

void ks_chunk_put(struct ks_buf *out, enum ks_chunk_kind kind, const void *chunk)
{
	for (const struct field *field = layouts[kind].fields; field->type; field++) {
		const void *at = (const uint8_t *)chunk + field->offset;

		if (field->type == FLAG || field->type == U8) {
			ks_buf_put(out, at, 1);
		} else if (field->type == U32) {
			ks_buf_u32(out, *(const uint32_t *)at);
		} else if (field->type == U64) {
			ks_buf_u64(out, *(const uint64_t *)at);
		} else if (field->type == STRING) {
			put_name(out, *(const char *const *)at ?: "");
		} else {
			const struct ks_build_id *id = at;

			ks_buf_u8(out, id->len);
			ks_buf_put(out, id->bytes, sizeof(id->bytes));
		}
	}
}

static struct ks_build_id get_build_id(struct ks_cursor *body)
{
	uint8_t len = ks_cursor_u8(body);

	return ks_build_id_of(ks_cursor_bytes(body, KS_BUILD_ID_MAX_BYTES), len);
}

void ks_chunk_get(struct ks_cursor *body, enum ks_chunk_kind kind, void *chunk)
{
	/* An older record's padding may reach into a later field without holding all of it. */
	static const uint8_t least_bytes[] = {
		[FLAG] = 1, [U8] = 1,	  [U32] = 4,
		[U64] = 8,  [STRING] = 1, [BUILD_ID] = 1 + KS_BUILD_ID_MAX_BYTES
	};

	for (const struct field *field = layouts[kind].fields; field->type; field++) {
		void *at = (uint8_t *)chunk + field->offset;

		if (field->is_optional && ks_cursor_left(body) < least_bytes[field->type])
			break;
		if (field->type == FLAG)
			*(bool *)at = ks_cursor_u8(body) & 1;
		else if (field->type == U8)
			*(uint8_t *)at = ks_cursor_u8(body);
		else if (field->type == U32)
			*(uint32_t *)at = ks_cursor_u32(body);
		else if (field->type == U64)
			*(uint64_t *)at = ks_cursor_u64(body);
		else if (field->type == STRING)
			*(const char **)at = ks_cursor_string(body);
		else
			*(struct ks_build_id *)at = get_build_id(body);
	}
	if (layouts[kind].check)
		layouts[kind].check(body, chunk);
}

static void put_symbol(struct ks_buf *out, const struct ks_chunk_symbol *symbol)
{
	ks_buf_u64(out, symbol->start);
	ks_buf_u64(out, symbol->size);
	put_name(out, symbol->name);
}

void ks_symbols_chunks_encode(struct ks_buf *out, struct ks_symbols_chunk head,
			      const struct ks_chunk_symbols *symbols, uint64_t id, uint64_t time_ns)
{
	KS_SCOPED(ks_buf) part = { .swap = out->swap };

	for (size_t done = 0; done < symbols->len; done += head.count) {
		part.len = head.count = 0;
		while (done + head.count < symbols->len && part.len < FULL_CHUNK_BYTES)
			put_symbol(&part, &symbols->items[done + head.count++]);

		size_t start = ks_chunk_begin(out, KS_CHUNK_SYMBOLS, id, time_ns);

		ks_chunk_put(out, KS_CHUNK_SYMBOLS, &head);
		ks_buf_put(out, part.items, part.len);
		ks_encode_end(out, start, NULL);
	}
}

struct ks_chunk_symbol ks_chunk_symbol_get(struct ks_cursor *body)
{
	struct ks_chunk_symbol symbol = { .start = ks_cursor_u64(body) };

	symbol.size = ks_cursor_u64(body);
	symbol.name = ks_cursor_string(body);
	return symbol;
}

void ks_vcpu_setup_encode(struct ks_buf *out, uint64_t id, const struct ks_vcpu_setup_chunk *setup)
{
	size_t start = ks_chunk_begin(out, KS_CHUNK_VCPU_SETUP, id, 0);
	size_t count = setup->vm_pids.len <= MAX_CHOSEN_VMS ? setup->vm_pids.len : 0;

	ks_buf_u32(out, setup->watches_quotas ? WATCHES_QUOTAS : 0);
	ks_buf_u32(out, (uint32_t)count);
	for (size_t i = 0; i < count; i++)
		ks_buf_s32(out, setup->vm_pids.items[i]);
	ks_encode_end(out, start, NULL);
}

void ks_vcpu_setup_get(struct ks_cursor *body, struct ks_vcpu_setup_chunk *setup)
{
	setup->watches_quotas = ks_cursor_u32(body) & WATCHES_QUOTAS;
	for (size_t left = ks_cursor_bound(body, ks_cursor_u32(body), 4); left; left--)
		KS_VEC_PUSH(&setup->vm_pids, ks_cursor_s32(body));
}
