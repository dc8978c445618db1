#include "perfdata/chunks/vcpu_chunks.h"

enum { WATCHES_QUOTAS = 1 };

#define MAX_CHOSEN_VMS (KS_MAX_CHUNK_BYTES / sizeof(int32_t) - 2)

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

void ks_vcpu_asleep_encode(struct ks_buf *out, uint64_t id, struct ks_vcpu_asleep_chunk asleep)
{
	size_t start = ks_chunk_begin(out, KS_CHUNK_VCPU_ASLEEP, id, 0);

	ks_buf_s32(out, asleep.pid);
	ks_buf_s32(out, asleep.tid);
	ks_buf_u8(out, asleep.halted);
	ks_encode_end(out, start, NULL);
}

struct ks_vcpu_asleep_chunk ks_vcpu_asleep_get(struct ks_cursor *body)
{
	struct ks_vcpu_asleep_chunk asleep;

	asleep.pid = ks_cursor_s32(body);
	asleep.tid = ks_cursor_s32(body);
	asleep.halted = ks_cursor_u8(body);
	return asleep;
}

void ks_vcpu_quota_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			  struct ks_vcpu_quota_chunk quota)
{
	size_t start = ks_chunk_begin(out, KS_CHUNK_VCPU_QUOTA, id, time_ns);

	ks_buf_s32(out, quota.tid);
	ks_buf_u32(out, quota.group);
	ks_encode_end(out, start, NULL);
}

struct ks_vcpu_quota_chunk ks_vcpu_quota_get(struct ks_cursor *body)
{
	struct ks_vcpu_quota_chunk quota;

	quota.tid = ks_cursor_s32(body);
	quota.group = ks_cursor_u32(body);
	return quota;
}

void ks_throttle_encode(struct ks_buf *out, uint64_t id, uint64_t time_ns,
			struct ks_throttle_chunk throttle)
{
	size_t start = ks_chunk_begin(out, KS_CHUNK_THROTTLE, id, time_ns);

	ks_buf_u32(out, throttle.group);
	ks_buf_u64(out, throttle.until_ns);
	ks_buf_u64(out, throttle.throttled_ns);
	ks_buf_string(out, throttle.cgroup ?: "");
	ks_encode_end(out, start, NULL);
}

struct ks_throttle_chunk ks_throttle_get(struct ks_cursor *body)
{
	struct ks_throttle_chunk throttle;

	throttle.group = ks_cursor_u32(body);
	throttle.until_ns = ks_cursor_u64(body);
	throttle.throttled_ns = ks_cursor_u64(body);

	/* A chunk that ends before this field has padding here, which reads as an empty string. */
	const char *cgroup = ks_cursor_string(body);

	throttle.cgroup = *cgroup ? cgroup : NULL;
	return throttle;
}
