// SPDX-License-Identifier: MIT
/*
 * A PMU that stands in for a hardware tracer, so that the kernel's real AUX ring can be recorded
 * from in an emulator. It is for the lab alone: `insmod stand_in.ko name=intel_pt`.
 *
 * While its event runs, a timer writes a burst of bytes each millisecond. Like the hardware, it
 * publishes them only at the ring's watermark and when the event stops, and it halts on a full
 * ring. sysfs.c gives it the real PMU's attributes.
 */
#include <asm/irq_regs.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/timex.h>

#include "stand_in.h"

#define TICK_NS NSEC_PER_MSEC
#define MAX_RINGS 64

static char *name = "intel_pt";
module_param(name, charp, 0444);
MODULE_PARM_DESC(name, "intel_pt, arm_spe_0 or cs_etm");

static unsigned int burst = 101;
module_param(burst, uint, 0644);
MODULE_PARM_DESC(burst, "bytes for each tick; with 0, real packets tell where the tick fell");

/* These tell of the rings in the order of their mapping. Write 0 to `rings` before a recording. */
static unsigned int rings;
static unsigned long emitted[MAX_RINGS], overflows[MAX_RINGS];
module_param(rings, uint, 0644);
module_param_array(emitted, ulong, &rings, 0444);
module_param_array(overflows, ulong, &rings, 0444);

struct ring {
	void **pages;
	unsigned long size;
	unsigned int number;
	bool overwrites;
};

struct tracer {
	struct perf_event *event;
	struct perf_output_handle output;
	struct ring *ring; /* NULL while it is halted */
	unsigned long unpublished;
	struct hrtimer timer;
};

static DEFINE_PER_CPU(struct tracer, tracers);
static const struct model *model;

/* A ring's trace is a row of 32-bit words, none of which repeats in it or in another ring. */
static u8 known_byte(unsigned int ring, unsigned long position)
{
	u32 word = (u32)(position / 4 + 1 + (ring << 26)) * 2654435761u;

	return word >> position % 4 * 8;
}

static u8 *put_number(u8 *at, u8 header, u64 number, size_t bytes)
{
	*at = header;
	memcpy(at + 1, &number, bytes);
	return at + 1 + bytes;
}

/* Tracing begins at @ip, and is interrupted there at once. See Intel's SDM, volume 3. */
size_t intel_pt_packets(u8 *out, u64 ip)
{
	u8 *at = out;

	for (int i = 0; i < 8; i++)
		at = put_number(at, 0x02, 0x82, 1); /* PSB */
	at = put_number(at, 0x19, get_cycles(), 7); /* TSC */
	at = put_number(at, 0x99, 1, 1);	    /* MODE.Exec: 64 bits */
	at = put_number(at, 0x02, 0x23, 1);	    /* PSBEND */
	at = put_number(at, 0xd1, ip, 8);	    /* TIP.PGE */
	at = put_number(at, 0xdd, ip, 8);	    /* FUP */
	at = put_number(at, 0x01, 0, 0);	    /* TIP.PGD */
	return at - out;
}

/* A load at @ip has retired. See the chapter on SPE in Arm's reference manual. */
size_t arm_spe_packets(u8 *out, u64 ip)
{
	u64 level = ip >> 63, non_secure = 1;
	u8 *at = out;

	at = put_number(at, 0xb0, (ip & GENMASK_ULL(55, 0)) | level << 61 | non_secure << 63, 8);
	at = put_number(at, 0x49, 0, 1);	    /* operation: a load */
	at = put_number(at, 0x52, 6, 2);	    /* events: retired, L1 access */
	at = put_number(at, 0x71, get_cycles(), 8); /* timestamp */
	return at - out;
}

static void begin(struct tracer *tracer)
{
	tracer->ring = perf_aux_output_begin(&tracer->output, tracer->event);
	tracer->unpublished = 0;
}

static void publish(struct tracer *tracer)
{
	struct ring *ring = tracer->ring;

	if (!ring)
		return;
	if (ring->overwrites)
		tracer->output.head += tracer->unpublished;
	if (ring->overwrites && model->head_wraps)
		tracer->output.head %= ring->size;
	tracer->ring = NULL;
	perf_aux_output_end(&tracer->output, tracer->unpublished);
}

/* Writes @packets, or with NULL the next known bytes. */
static void emit(struct tracer *tracer, const u8 *packets, unsigned long count)
{
	struct ring *ring = tracer->ring;

	for (unsigned long i = 0; i < count; i++) {
		unsigned long at = (tracer->output.head + tracer->unpublished++) & (ring->size - 1);
		u8 *page = ring->pages[at / PAGE_SIZE];

		page[at % PAGE_SIZE] =
			packets ? packets[i] : known_byte(ring->number, emitted[ring->number] + i);
	}
	emitted[ring->number] += count;
}

static enum hrtimer_restart tick(struct hrtimer *timer)
{
	struct tracer *tracer = container_of(timer, struct tracer, timer);
	struct perf_output_handle *output = &tracer->output;
	struct pt_regs *regs = get_irq_regs();
	struct ring *ring = tracer->ring;
	unsigned long known = READ_ONCE(burst), count = known;
	u8 packets[MAX_PACKET_BYTES];

	if (!ring)
		return HRTIMER_NORESTART;
	if (!known && model->packets && regs)
		count = model->packets(packets, instruction_pointer(regs));
	if (!ring->overwrites && tracer->unpublished + count >= output->size) {
		overflows[ring->number]++;
		perf_aux_output_flag(output, PERF_AUX_FLAG_TRUNCATED);
		publish(tracer);
		return HRTIMER_NORESTART;
	}
	emit(tracer, known ? NULL : packets, count);
	if (!ring->overwrites && output->head + tracer->unpublished >= output->wakeup) {
		publish(tracer);
		begin(tracer);
	}
	hrtimer_forward_now(timer, TICK_NS);
	return HRTIMER_RESTART;
}

static void start(struct perf_event *event, int flags)
{
	struct tracer *tracer = this_cpu_ptr(&tracers);

	event->hw.state = 0;
	if (!tracer->ring)
		begin(tracer);
	hrtimer_start(&tracer->timer, TICK_NS, HRTIMER_MODE_REL_PINNED_HARD);
}

static void stop(struct perf_event *event, int flags)
{
	struct tracer *tracer = this_cpu_ptr(&tracers);

	hrtimer_try_to_cancel(&tracer->timer);
	publish(tracer);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static int add(struct perf_event *event, int flags)
{
	struct tracer *tracer = this_cpu_ptr(&tracers);

	if (tracer->event)
		return -EBUSY;
	tracer->event = event;
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (flags & PERF_EF_START)
		start(event, 0);
	return 0;
}

static void del(struct perf_event *event, int flags)
{
	stop(event, PERF_EF_UPDATE);
	this_cpu_ptr(&tracers)->event = NULL;
}

static int check_event(struct perf_event *event)
{
	if (event->attr.type != event->pmu->type)
		return -ENOENT;
	return event->attr.freq ? -EINVAL : 0;
}

static void *new_ring(struct perf_event *event, void **pages, int count, bool overwrites)
{
	struct ring *ring = rings < MAX_RINGS ? kmalloc(sizeof(*ring), GFP_KERNEL) : NULL;

	if (!ring)
		return NULL;
	*ring = (struct ring){ pages, count * PAGE_SIZE, rings++, overwrites };
	emitted[ring->number] = overflows[ring->number] = 0;
	return ring;
}

static void free_ring(void *ring)
{
	kfree(ring);
}

static int accept_filters(struct list_head *filters)
{
	return 0;
}

static void do_nothing(struct perf_event *event)
{
}

static struct pmu pmu = {
	.module = THIS_MODULE,
	.capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
	.task_ctx_nr = perf_sw_context,
	.event_init = check_event,
	.add = add,
	.del = del,
	.start = start,
	.stop = stop,
	.read = do_nothing,
	.setup_aux = new_ring,
	.free_aux = free_ring,
	.addr_filters_validate = accept_filters,
	.addr_filters_sync = do_nothing,
};

static int __init load(void)
{
	int cpu, ret;

	model = model_named(name);
	if (!model)
		return -EINVAL;
	for_each_possible_cpu(cpu)
	{
		struct hrtimer *timer = &per_cpu(tracers, cpu).timer;

		hrtimer_init(timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
		timer->function = tick;
	}
	pmu.nr_addr_filters = model->address_filters;
	ret = perf_pmu_register(&pmu, name, -1);
	if (ret)
		return ret;
	ret = files_add(&pmu.dev->kobj, model);
	if (ret) {
		files_remove();
		perf_pmu_unregister(&pmu);
	}
	return ret;
}

static void __exit unload(void)
{
	files_remove();
	perf_pmu_unregister(&pmu);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("A stand-in for hardware tracers, for kvmscope's lab");
MODULE_LICENSE("Dual MIT/GPL");
