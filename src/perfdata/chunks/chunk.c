#include "perfdata/chunks/chunk.h"

static const char signature[4] = { 'K', 'V', 'M', 'S' };

enum { SYMBOLS_OF_KERNEL = 1 };

/* Keeps any one name, and so any one chunk, within a record. */
#define MAX_NAME_BYTES 4095
/* Leaves room in a chunk for its head and one more symbol, each with the longest name. */
#define FULL_CHUNK_BYTES (KS_MAX_CHUNK_BYTES - 10000)

struct ks_chunk ks_chunk_of_record(struct ks_span record, bool swap, uint64_t *time_ns)
{
	struct ks_cursor cur = ks_cursor_over(record.data, record.len, swap);

	ks_cursor_bytes(&cur, KS_RECORD_HEADER_BYTES);

	uint64_t subtype = ks_cursor_u64(&cur);

	ks_cursor_u64(&cur); /* an event's id, which only perf needs */

	const uint8_t *found = ks_cursor_bytes(&cur, sizeof(signature));
	uint16_t kind = ks_cursor_u16(&cur);

	ks_cursor_u16(&cur); /* reserved */

	uint64_t time = ks_cursor_u64(&cur);

	if (cur.failed || !found || subtype != KS_EVENT_UPDATE_CHUNK ||
	    memcmp(found, signature, sizeof(signature)) != 0)
		return (struct ks_chunk){ 0 };
	*time_ns = time;
	return (struct ks_chunk){ kind, { cur.data + cur.pos, ks_cursor_left(&cur) } };
}

size_t ks_chunk_begin(struct ks_buf *out, enum ks_chunk_kind kind, uint64_t id, uint64_t time_ns)
{
	size_t start = ks_encode_begin(out, KS_RECORD_EVENT_UPDATE, 0);

	ks_buf_u64(out, KS_EVENT_UPDATE_CHUNK);
	ks_buf_u64(out, id);
	ks_buf_put(out, signature, sizeof(signature));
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

static void put_build_id(struct ks_buf *out, const struct ks_build_id *id)
{
	ks_buf_u8(out, id->len);
	ks_buf_put(out, id->bytes, sizeof(id->bytes));
}

static struct ks_build_id get_build_id(struct ks_cursor *body)
{
	uint8_t len = ks_cursor_u8(body);

	return ks_build_id_of(ks_cursor_bytes(body, KS_BUILD_ID_MAX_BYTES), len);
}

void ks_vm_chunk_put(struct ks_buf *out, const struct ks_vm_chunk *vm)
{
	ks_buf_s32(out, vm->pid);
	ks_buf_u32(out, vm->boot);
	ks_buf_u64(out, vm->start_time_ns);
	put_name(out, vm->name);
	put_name(out, vm->vmm);
}

struct ks_vm_chunk ks_vm_chunk_get(struct ks_cursor *body)
{
	struct ks_vm_chunk vm = { .pid = ks_cursor_s32(body) };

	vm.boot = ks_cursor_u32(body);
	vm.start_time_ns = ks_cursor_u64(body);
	vm.name = ks_cursor_string(body);
	vm.vmm = ks_cursor_string(body);
	return vm;
}

void ks_vcpu_chunk_put(struct ks_buf *out, const struct ks_vcpu_chunk *vcpu)
{
	ks_buf_s32(out, vcpu->pid);
	ks_buf_s32(out, vcpu->tid);
	ks_buf_s32(out, vcpu->vcpu);
}

struct ks_vcpu_chunk ks_vcpu_chunk_get(struct ks_cursor *body)
{
	struct ks_vcpu_chunk vcpu = { .pid = ks_cursor_s32(body) };

	vcpu.tid = ks_cursor_s32(body);
	vcpu.vcpu = ks_cursor_s32(body);
	return vcpu;
}

void ks_symbols_chunk_put(struct ks_buf *out, const struct ks_symbols_chunk *head)
{
	ks_buf_s32(out, head->machine_pid);
	ks_buf_u32(out, head->boot);
	ks_buf_u64(out, head->start_time_ns);
	ks_buf_u32(out, head->count);
	ks_buf_u8(out, head->kernel ? SYMBOLS_OF_KERNEL : 0);
	put_build_id(out, &head->build_id);
	put_name(out, head->path);
}

struct ks_symbols_chunk ks_symbols_chunk_get(struct ks_cursor *body)
{
	struct ks_symbols_chunk head = { .machine_pid = ks_cursor_s32(body) };

	head.boot = ks_cursor_u32(body);
	head.start_time_ns = ks_cursor_u64(body);
	head.count = (uint32_t)ks_cursor_bound(body, ks_cursor_u32(body), 17);
	head.kernel = ks_cursor_u8(body) & SYMBOLS_OF_KERNEL;
	head.build_id = get_build_id(body);
	head.path = ks_cursor_string(body);
	return head;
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

		ks_symbols_chunk_put(out, &head);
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

void ks_guest_task_chunk_put(struct ks_buf *out, const struct ks_guest_task_chunk *task)
{
	ks_buf_s32(out, task->vmm_pid);
	ks_buf_s32(out, task->vcpu_tid);
	ks_buf_s32(out, task->pid);
	ks_buf_s32(out, task->tid);
	ks_buf_u32(out, task->space);
	put_name(out, task->comm);
	ks_buf_u8(out, task->is_nested);
}

struct ks_guest_task_chunk ks_guest_task_chunk_get(struct ks_cursor *body)
{
	struct ks_guest_task_chunk task = { .vmm_pid = ks_cursor_s32(body) };

	task.vcpu_tid = ks_cursor_s32(body);
	task.pid = ks_cursor_s32(body);
	task.tid = ks_cursor_s32(body);
	task.space = ks_cursor_u32(body);
	task.comm = ks_cursor_string(body);
	task.is_nested = ks_cursor_left(body) && ks_cursor_u8(body) & 1;
	return task;
}

void ks_guest_mapping_chunk_put(struct ks_buf *out, const struct ks_guest_mapping_chunk *mapping)
{
	ks_buf_s32(out, mapping->vmm_pid);
	ks_buf_u32(out, mapping->space);
	ks_buf_u64(out, mapping->start);
	ks_buf_u64(out, mapping->end);
	ks_buf_u64(out, mapping->offset);
	put_build_id(out, &mapping->build_id);
	put_name(out, mapping->path);
}

struct ks_guest_mapping_chunk ks_guest_mapping_chunk_get(struct ks_cursor *body)
{
	struct ks_guest_mapping_chunk mapping = { .vmm_pid = ks_cursor_s32(body) };

	mapping.space = ks_cursor_u32(body);
	mapping.start = ks_cursor_u64(body);
	mapping.end = ks_cursor_u64(body);
	mapping.offset = ks_cursor_u64(body);
	mapping.build_id = get_build_id(body);
	mapping.path = ks_cursor_string(body);
	return mapping;
}

void ks_guest_unmapping_chunk_put(struct ks_buf *out, const struct ks_guest_unmapping_chunk *range)
{
	ks_buf_s32(out, range->vmm_pid);
	ks_buf_u32(out, range->space);
	ks_buf_u64(out, range->start);
	ks_buf_u64(out, range->end);
}

struct ks_guest_unmapping_chunk ks_guest_unmapping_chunk_get(struct ks_cursor *body)
{
	struct ks_guest_unmapping_chunk range = { .vmm_pid = ks_cursor_s32(body) };

	range.space = ks_cursor_u32(body);
	range.start = ks_cursor_u64(body);
	range.end = ks_cursor_u64(body);
	return range;
}

void ks_guest_state_chunk_put(struct ks_buf *out, const struct ks_guest_state_chunk *state)
{
	ks_buf_s32(out, state->vmm_pid);
	ks_buf_u8(out, state->sight);
	put_name(out, state->release);
	put_name(out, state->obstacle);
}

struct ks_guest_state_chunk ks_guest_state_chunk_get(struct ks_cursor *body)
{
	struct ks_guest_state_chunk state = { .vmm_pid = ks_cursor_s32(body) };

	state.sight = ks_cursor_u8(body);
	state.release = ks_cursor_string(body);
	state.obstacle = ks_cursor_string(body);
	return state;
}

void ks_verdict_chunk_put(struct ks_buf *out, const struct ks_verdict_chunk *chunk)
{
	ks_buf_s32(out, chunk->machine_pid);
	ks_buf_u32(out, chunk->boot);
	ks_buf_u64(out, chunk->start_time_ns);
	ks_buf_u8(out, chunk->verdict);
	ks_buf_put(out, chunk->path, strlen(chunk->path) + 1);
}

struct ks_verdict_chunk ks_verdict_chunk_get(struct ks_cursor *body)
{
	struct ks_verdict_chunk chunk = { .machine_pid = ks_cursor_s32(body) };

	chunk.boot = ks_cursor_u32(body);
	chunk.start_time_ns = ks_cursor_u64(body);
	chunk.verdict = ks_cursor_u8(body);
	chunk.path = ks_cursor_string(body);
	return chunk;
}
