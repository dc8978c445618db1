#include "capture/annotate/tsc_offsets.h"

#include <glob.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/annotate/clock_marker.h"
#include "capture/host/process.h"
#include "capture/record/recorder.h"
#include "perfdata/chunks/chunk.h"

#define POLL_INTERVAL_NS (2 * KS_NS_PER_S)

struct tsc_log {
	struct ks_interner written; /* the bodies of the chunks so far */
	uint64_t next_poll_ns;
};

/* An offset is shown with a sign, which strtoull() turns into the same bits. */
static bool read_number(const char *folder, int32_t vcpu, const char *name, uint64_t *out)
{
	KS_AUTO_FREE char *text = ks_read_text("%s/vcpu%d/%s", folder, vcpu, name);

	if (text)
		*out = strtoull(text, NULL, 10);
	return text;
}

static void put_offset(struct tsc_log *log, struct ks_recorder *recorder, const char *folder,
		       struct ks_tsc_chunk tsc, struct ks_buf *records)
{
	KS_SCOPED(ks_buf) body = { 0 };
	uint64_t fraction_bits = 0;
	size_t before = log->written.keys.len;

	if (!read_number(folder, tsc.vcpu, "tsc-offset", &tsc.offset))
		return;
	/* These two are there only if the CPU can scale a guest's TSC. */
	if (!read_number(folder, tsc.vcpu, "tsc-scaling-ratio-frac-bits", &fraction_bits) ||
	    !read_number(folder, tsc.vcpu, "tsc-scaling-ratio", &tsc.ratio))
		tsc.ratio = UINT64_C(1) << fraction_bits % 64;
	tsc.fraction_bits = (uint32_t)fraction_bits;
	ks_chunk_put(&body, KS_CHUNK_TSC, &tsc);
	if (ks_intern(&log->written, body.items, body.len) < before)
		return;
	ks_tsc_chunk_encode(records, ks_stream_chunk_id(ks_recorder_stream(recorder)),
			    ks_recorder_time_ns(recorder), &tsc);
}

/* Each VM has a folder named "THREAD-DESCRIPTOR", after the thread that created it. */
static const struct ks_vm *vm_of_folder(struct ks_recorder *recorder, const char *folder)
{
	int32_t tid = (int32_t)strtol(strrchr(folder, '/') + 1, NULL, 10);
	const struct ks_vm *vm = ks_vms_find(ks_recorder_vms(recorder), ks_process_of_thread(tid));

	return vm && !vm->ended && ks_recorder_covers(recorder, vm) ? vm : NULL;
}

static void put_offsets(struct tsc_log *log, struct ks_recorder *recorder, struct ks_buf *records)
{
	const char *debugfs = ks_recorder_vms(recorder)->debugfs ?: "";
	KS_AUTO_FREE char *pattern = ks_format("%s/kvm/[0-9]*-[0-9]*", debugfs);
	glob_t folders;

	log->next_poll_ns = ks_clock_ns(CLOCK_MONOTONIC) + POLL_INTERVAL_NS;
	if (!*debugfs || glob(pattern, GLOB_NOSORT, NULL, &folders))
		return;
	for (size_t i = 0; i < folders.gl_pathc; i++) {
		const struct ks_vm *vm = vm_of_folder(recorder, folders.gl_pathv[i]);

		for (size_t at = 0; vm && at < vm->vcpus.len; at++)
			put_offset(log, recorder, folders.gl_pathv[i],
				   (struct ks_tsc_chunk){ .pid = vm->pid,
							  .vcpu = vm->vcpus.items[at].id },
				   records);
	}
	globfree(&folders);
}

static void mark_clock(struct ks_recorder *recorder, struct ks_buf *records)
{
	struct ks_clock_chunk mark;

	if (!ks_clock_mark_take(&ks_recorder_counters(recorder)->list.items->attr->perf, &mark))
		return;

	ks_clock_chunk_encode(records, ks_stream_chunk_id(ks_recorder_stream(recorder)),
			      ks_recorder_time_ns(recorder), &mark);
}

static void describe(void *context, struct ks_recorder *recorder, struct ks_buf *out)
{
	struct tsc_log *log = context;

	ks_interner_fini(&log->written);
	put_offsets(log, recorder, out);
	mark_clock(recorder, out);
}

static int finish(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	struct ks_buf *records = ks_stream_records(ks_recorder_stream(recorder));

	put_offsets(context, recorder, records);
	mark_clock(recorder, records);
	return 0;
}

/* Chosen VMs are polled, as they may start late or end early. Polling all VMs costs too much. */
static int poll_offsets(void *context, struct ks_recorder *recorder, struct ks_buf *records,
			struct ks_error *err KS_UNUSED)
{
	const struct ks_target *target = ks_recorder_target(recorder);
	struct tsc_log *log = context;

	if ((target->pids.len || ks_target_awaits_vms(target)) &&
	    ks_clock_ns(CLOCK_MONOTONIC) >= log->next_poll_ns)
		put_offsets(log, recorder, records);
	return 0;
}

static void free_log(void *context)
{
	struct tsc_log *log = context;

	ks_interner_fini(&log->written);
	free(log);
}

struct ks_annotator ks_tsc_annotator(void)
{
	return (struct ks_annotator){ KS_NEW(struct tsc_log), .describe = describe,
				      .round = poll_offsets, .finish = finish, .free = free_log };
}
