#include "ticks.h"

#include <bpf/bpf.h>
#include <err.h>
#include <inttypes.h>
#include <unistd.h>

#include "capture/bpf/guest.h"
#include "ticks.skel.h"

#define X86_IP 16

__typeof__(ks_unwind_user) real_unwind_user __asm__("__real_ks_unwind_user");

static struct ring_buffer *ring;
static FILE *verdicts;
static struct ks_buf pending; /* captures, one after the other */
static KS_VEC(struct oracle_exit) user_exits;
static uint64_t noted_ns;

void ticks_note_exit(const struct oracle_exit *exit)
{
	noted_ns = exit->time_ns;
	if (ring && !ks_is_kernel_gva(exit->sp))
		KS_VEC_PUSH(&user_exits, *exit);
}

/* The lab's host runs one recorder, so the first map of a name is that one's. */
static void share_map(struct bpf_map *map)
{
	for (uint32_t id = 0; !bpf_map_get_next_id(id, &id);) {
		struct bpf_map_info info = { 0 };
		int fd = bpf_map_get_fd_by_id(id);
		bool is_found = !bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){ sizeof(info) }) &&
				!strcmp(info.name, bpf_map__name(map)) &&
				!bpf_map__reuse_fd(map, fd);

		close(fd);
		if (is_found)
			return;
	}
	errx(1, "the recorder has no map %s", bpf_map__name(map));
}

static void write_times(void)
{
	FILE *file = fopen("bpf-times", "we");

	for (uint32_t id = 0; file && !bpf_prog_get_next_id(id, &id);) {
		struct bpf_prog_info info = { 0 };
		int fd = bpf_prog_get_fd_by_id(id);

		if (!bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){ sizeof(info) }))
			fprintf(file, "%s %llu runs %llu ns\n", info.name, info.run_cnt,
				info.run_time_ns);
		close(fd);
	}
	if (!file || fclose(file))
		err(1, "bpf-times");
}

static int keep_capture(void *context KS_UNUSED, void *data, size_t size)
{
	ks_buf_put(&pending, data, size);
	return 0;
}

static void start(void)
{
	struct ticks_bpf *probe = ticks_bpf__open();

	if (!probe)
		err(1, "the probe of ticks");
	share_map(probe->maps.guests);
	share_map(probe->maps.vcpus);
	share_map(probe->maps.regions);
	bpf_program__set_autoload(probe->progs.find_vm, false);
	bpf_program__set_autoload(probe->progs.capture_guest, false);
	if (ticks_bpf__load(probe) || !bpf_program__attach(probe->progs.capture_tick) ||
	    bpf_enable_stats(BPF_STATS_RUN_TIME) < 0)
		err(1, "the probe of ticks");
	ring = ring_buffer__new(bpf_map__fd(probe->maps.ticks), keep_capture, NULL, NULL);
	verdicts = fopen("tick-verdicts", "we");
	if (!ring || !verdicts)
		err(1, "tick-verdicts");
}

static void fill_snapshot(const struct ks_bpf_capture *capture, const uint8_t *bytes,
			  struct ks_snapshot *out)
{
	struct ks_cursor pieces = ks_cursor_over(bytes, capture->piece_bytes, false);

	out->task = (struct ks_guest_task){ capture->task,    capture->stack, capture->mm,
					    capture->exec_id, capture->pid,   .tid = capture->tid };
	for (out->piece_count = 0; ks_cursor_left(&pieces); out->piece_count++) {
		uint64_t gva = ks_cursor_u64(&pieces), size = ks_cursor_u64(&pieces);

		out->pieces[out->piece_count] = (struct ks_snapshot_piece){
			gva, { ks_cursor_bytes(&pieces, KS_ALIGN_UP(size, 8)), size }
		};
	}
}

/* The interrupt was injected after the last exit from user space. */
static uint64_t true_sp_at(uint64_t time_ns)
{
	static size_t next;

	while (next < user_exits.len && user_exits.items[next].time_ns < time_ns)
		next++;
	return next ? user_exits.items[next - 1].sp : 0;
}

void ticks_unwind(struct ks_unwinder *unwinder, const struct ks_guest_kernel *kernel,
		  struct ks_guest_spaces *spaces)
{
	static struct ks_snapshot snapshot;
	static struct ks_guest_stack stack;
	static size_t at;
	static uint64_t timed_ns;
	struct ks_bpf_capture capture;

	if (!ring)
		start();
	if (at == pending.len)
		at = pending.len = 0;
	ring_buffer__consume(ring);
	for (; at < pending.len; at += sizeof(capture) + capture.piece_bytes) {
		memcpy(&capture, pending.items + at, sizeof(capture));
		if (capture.time_ns > noted_ns)
			break;
		fill_snapshot(&capture, pending.items + at + sizeof(capture), &snapshot);
		stack.count = stack.kernel_count = 0;
		stack.has_user_frame = true;
		stack.user_frame = (struct ks_guest_frame){ capture.regs[X86_IP], capture.sp,
							    .fp = capture.regs[KS_X86_BP] };
		real_unwind_user(unwinder, kernel, spaces, &snapshot, &stack);
		fprintf(verdicts, "%s %.15s %" PRIu32 " 0 %" PRIx64 "\n",
			!stack.reaches_outermost		    ? "cut"
			: capture.sp == true_sp_at(capture.time_ns) ? "true"
								    : "false",
			capture.comm, capture.piece_bytes, stack.ips[0]);
	}
	/* The recorder's program is gone by the time that this process exits. */
	if (noted_ns - timed_ns > KS_NS_PER_S) {
		timed_ns = noted_ns;
		write_times();
	}
}
