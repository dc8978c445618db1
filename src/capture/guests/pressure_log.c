#include "capture/guests/pressure_log.h"

#include "base/clock.h"
#include "capture/guests/recorded_guest.h"
#include "capture/record/recorder.h"
#include "guest/kernel/pressure.h"
#include "perfdata/chunks/memory_chunks.h"

#define MIN_PAUSE_NS (300 * KS_NS_PER_MS)
#define MAX_PAUSE_NS (3 * KS_NS_PER_S)
#define PAUSE_NS_PER_CPU (10 * KS_NS_PER_MS)

struct watched_guest {
	/* These tell whether the counters are still those of the running kernel. */
	uint64_t vm_serial;
	uint32_t boot, kernel_serial;

	struct ks_guest_pressure *pressure; /* NULL if the kernel has none */
	uint64_t read_ns;		    /* 0 before the first reading */
};

static void unwatch(struct watched_guest *watched)
{
	if (watched)
		ks_guest_pressure_free(watched->pressure);
	free(watched);
}

static struct watched_guest *watch(struct ks_map *guests, const struct ks_vm *vm,
				   const struct ks_guest_kernel *kernel)
{
	struct watched_guest *watched = ks_map_get(guests, (uint32_t)vm->pid);

	if (watched && watched->vm_serial == vm->serial && watched->boot == vm->boot &&
	    watched->kernel_serial == kernel->serial)
		return watched;
	unwatch(watched);
	watched = KS_NEW(struct watched_guest);
	*watched = (struct watched_guest){ vm->serial, vm->boot, kernel->serial,
					   .pressure = ks_guest_pressure_new(kernel) };
	ks_map_put(guests, (uint32_t)vm->pid, watched);
	return watched;
}

static void put_gains(const struct ks_recorded_guest *recorded, const struct ks_guest_gains *gains,
		      uint64_t span_ns)
{
	uint64_t values[KS_GUEST_COUNTERS];
	bool has_any = false;

	for (size_t i = 0; i < KS_GUEST_COUNTERS; i++) {
		values[i] = gains->has[i] ? gains->values[i] : KS_NO_COUNTER;
		has_any |= gains->has[i];
	}
	if (!has_any)
		return;
	ks_guest_pressure_chunk_encode(
		recorded->out.records, recorded->out.id,
		ks_recorder_time_ns(recorded->tools->recorder),
		&(struct ks_guest_pressure_chunk){
			recorded->pid, span_ns, values[KS_GUEST_STALLED_NS],
			values[KS_GUEST_SCANNED_PAGES], values[KS_GUEST_SWAP_INS],
			values[KS_GUEST_OOM_KILLS], values[KS_GUEST_INFLATED_BYTES],
			values[KS_GUEST_DEFLATED_BYTES], values[KS_GUEST_REFAULTS] });
}

static void read_guest(void *guests, struct ks_recorded_guest *recorded, bool is_last)
{
	const struct ks_guest *guest = recorded->tracker->guest;

	if (!guest || recorded->tracker->is_in_doubt)
		return;

	struct watched_guest *watched = watch(guests, recorded->out.vm, guest->kernel);
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (!watched->pressure)
		return;

	uint64_t pause_ns = ks_guest_pressure_cpu_count(watched->pressure) * PAUSE_NS_PER_CPU;

	if (!is_last &&
	    now_ns < watched->read_ns + KS_MIN(KS_MAX(pause_ns, MIN_PAUSE_NS), MAX_PAUSE_NS))
		return;

	struct ks_guest_gains gains = ks_guest_pressure_read(watched->pressure, guest->kernel);

	if (watched->read_ns)
		put_gains(recorded, &gains, now_ns - watched->read_ns);
	watched->read_ns = now_ns;
}

static int forget_ended(void *context, struct ks_recorder *recorder,
			struct ks_buf *records KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	struct ks_map *guests = context;

	/* One is enough in each round, and a map cannot lose more while it is walked. */
	KS_MAP_FOR_EACH(slot, guests) {
		if (!ks_vms_find(ks_recorder_vms(recorder), (int32_t)slot->key)) {
			unwatch(ks_map_remove(guests, slot->key));
			break;
		}
	}
	return 0;
}

static void free_log(void *context)
{
	struct ks_map *guests = context;

	KS_MAP_FOR_EACH(slot, guests)
		unwatch(slot->value);
	ks_map_fini(guests);
	free(guests);
}

void ks_annotators_add_pressure(struct ks_annotators *annotators)
{
	KS_VEC_PUSH(annotators,
		    (struct ks_annotator){ KS_NEW(struct ks_map), .round = forget_ended,
					   .free = free_log, .read_guest = read_guest });
}
