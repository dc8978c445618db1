/*
 * guest_python.h - the part of guest.bpf.c that copies a thread's Python frames. It does so only
 * for the processes that the recorder has seen to run CPython.
 */
#pragma once

/* The recorder adds a process again if it was pushed out, so nothing need ever be removed. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct ks_bpf_process_key);
	__type(value, struct ks_python_layout);
} interpreters SEC(".maps");

static __always_inline struct ks_python_walk *python_walk(void)
{
	struct work *work = this_work();

	return work ? &work->python : NULL;
}

static __always_inline __u64 python_word(__u64 address)
{
	struct work *work = this_work();

	return work ? word_at(work->python_root, address) : 0;
}

static __always_inline int python_has_missed(void)
{
	struct work *work = this_work();

	return !work || work->has_missed;
}

static __always_inline int python_copy(void *to, __u64 address, __u64 size)
{
	struct work *work = this_work();

	return work &&
	       !bpf_probe_read_user(to, size, (void *)hva_of(gpa_of(work->python_root, address)));
}

/* Adds the chain as the last piece, so that it never takes room from a native stack. */
__noinline int take_python_chain(__u64 user_root)
{
	struct work *work = this_work();

	if (!work || !work->guest.task_tls)
		return 0;

	struct ks_bpf_capture *capture = &work->capture;
	struct ks_bpf_process_key key = { capture->kvm, capture->mm, capture->pid,
					  capture->exec_id };
	const struct ks_python_layout *layout = bpf_map_lookup_elem(&interpreters, &key);

	if (!layout)
		return 0;
	work->python.layout = *layout;
	work->python_root = user_root;
	work->has_missed = 0;
	python_take_chain(&work->python,
			  word_at(work->guest.root_gpa, capture->task + work->guest.task_tls));

	__u64 at = capture->piece_bytes, size = work->python.size;

	barrier_var(at);
	barrier_var(size);
	if (at > ALL_PIECES_BYTES || size > sizeof(work->python.chain) || !size ||
	    at + size > ALL_PIECES_BYTES + PIECE_BYTES)
		return 0;

	struct ks_bpf_piece *piece = (void *)&work->pieces[at];

	*piece = (struct ks_bpf_piece){ KS_BPF_PYTHON_CHAIN_GVA, size };
	bpf_probe_read_kernel(piece + 1, size, work->python.chain);
	capture->piece_bytes += sizeof(*piece) + size;
	return 0;
}
