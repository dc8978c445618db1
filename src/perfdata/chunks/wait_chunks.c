#include "perfdata/chunks/wait_chunks.h"

#define SAMPLE_BYTES 12
#define MAX_SAMPLES (KS_MAX_CHUNK_BYTES / SAMPLE_BYTES - 1)
#define MAX_NAME_BYTES 4095

const char *ks_wait_kind_name(enum ks_wait_kind kind)
{
	static const char *const names[KS_WAIT_KINDS] = {
		[KS_WAIT_BLOCKED] = "blocked",
		[KS_WAIT_SLEEPING] = "sleeping",
		[KS_WAIT_IDLE] = "idle",
	};

	return names[kind];
}

static void put_string(struct ks_buf *out, const char *text)
{
	ks_buf_put(out, text, strnlen(text, MAX_NAME_BYTES));
	ks_buf_u8(out, 0);
}

void ks_wait_chunk_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			  const struct ks_wait_chunk *wait)
{
	size_t start = ks_chunk_begin(out, KS_CHUNK_WAIT, id, time_ns);

	ks_buf_s32(out, wait->vmm_pid);
	ks_buf_s32(out, wait->pid);
	ks_buf_s32(out, wait->tid);
	ks_buf_u32(out, wait->space);
	ks_buf_u8(out, (uint8_t)wait->kind);
	ks_buf_u8(out, wait->is_whole);
	ks_buf_u16(out, wait->count);
	ks_buf_u16(out, wait->kernel_count);
	ks_buf_u16(out, wait->wchan);
	for (size_t i = 0; i < wait->count; i++)
		ks_buf_u64(out, wait->ips[i]);
	put_string(out, wait->comm);
	put_string(out, wait->cgroup);
	ks_encode_end(out, start, NULL);
}

void ks_wait_chunk_get(struct ks_cursor *body, struct ks_wait_chunk *wait)
{
	wait->vmm_pid = ks_cursor_s32(body);
	wait->pid = ks_cursor_s32(body);
	wait->tid = ks_cursor_s32(body);
	wait->space = ks_cursor_u32(body);
	wait->kind = ks_cursor_u8(body);
	wait->is_whole = ks_cursor_u8(body) & 1;
	wait->count = ks_cursor_u16(body);
	wait->kernel_count = ks_cursor_u16(body);
	wait->wchan = ks_cursor_u16(body);
	if (wait->count > KS_MAX_WAIT_FRAMES || wait->kernel_count > wait->count ||
	    (wait->wchan && wait->wchan >= wait->kernel_count)) {
		ks_cursor_give_up(body);
		return;
	}
	for (size_t i = 0; i < wait->count; i++)
		wait->ips[i] = ks_cursor_u64(body);
	wait->comm = ks_cursor_string(body);
	wait->cgroup = ks_cursor_string(body);
}

void ks_wait_samples_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			    const struct ks_wait_samples *samples)
{
	for (size_t done = 0; done < samples->len;) {
		size_t start = ks_chunk_begin(out, KS_CHUNK_WAIT_SAMPLES, id, time_ns);
		size_t count = KS_MIN(samples->len - done, MAX_SAMPLES);

		ks_buf_s32(out, samples->vmm_pid);
		ks_buf_u32(out, (uint32_t)count);
		for (; count; count--, done++) {
			ks_buf_s32(out, samples->items[done].tid);
			ks_buf_u64(out, samples->items[done].weight_ns);
		}
		ks_encode_end(out, start, NULL);
	}
}

void ks_wait_samples_get(struct ks_cursor *body, struct ks_wait_samples *samples)
{
	samples->vmm_pid = ks_cursor_s32(body);
	samples->len = 0;
	for (size_t left = ks_cursor_bound(body, ks_cursor_u32(body), SAMPLE_BYTES); left; left--) {
		struct ks_wait_sample sample = { .tid = ks_cursor_s32(body) };

		sample.weight_ns = ks_cursor_u64(body);
		KS_VEC_PUSH(samples, sample);
	}
}
