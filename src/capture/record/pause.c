#include "capture/record/pause.h"

#include <sys/ioctl.h>

#include "capture/record/late_cpus.h"

/* The recorder's own counter of such a CPU is dead, or was turned off for the new one. */
static bool is_replaced(const struct ks_late_cpus *late, const struct ks_counter *counter)
{
	struct ks_late_cpu arrival;

	for (size_t i = 0; counter->tid < 0 && ks_late_cpus_get(late, i, &arrival); i++)
		if (arrival.cpu == counter->cpu)
			return true;
	return false;
}

void ks_recorder_set_paused(const struct ks_recorder *recorder, bool is_paused)
{
	const struct ks_late_cpus *late = ks_recorder_late_cpus(recorder);
	const struct ks_counters *own = ks_recorder_counters(recorder);
	unsigned long request = is_paused ? PERF_EVENT_IOC_DISABLE : PERF_EVENT_IOC_ENABLE;
	struct ks_late_cpu arrival;

	KS_VEC_FOR_EACH(counter, &own->list)
		if (counter->attr != own->tracker && !is_replaced(late, counter))
			ioctl(counter->fd, request, 0);
	for (size_t i = 0; ks_late_cpus_get(late, i, &arrival); i++)
		KS_VEC_FOR_EACH(counter, &arrival.counters->list)
			if (counter->attr != arrival.counters->tracker)
				ioctl(counter->fd, request, 0);
}
