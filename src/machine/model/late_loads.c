#include "machine/model/late_loads.h"

/* Samples with no known guest task share one stand-in for each span of this length. */
#define SPAN_NS (KS_NS_PER_S / 4)
#define MAX_STAND_INS (1 << 18)

static uint64_t key_of(const struct ks_dso *load, int64_t task_or_span)
{
	return ks_hash_pair((uintptr_t)load, (uint64_t)task_or_span);
}

struct ks_dso *ks_late_load_stand_in(struct ks_machines *machines, struct ks_dso *load,
				     const struct ks_origin *origin)
{
	struct ks_map *stand_ins = &load->machine->kernel.stand_ins;
	uint64_t span = origin->time_ns / SPAN_NS;
	bool has_task = origin->guest_pid >= 0;
	uint64_t key = key_of(load, has_task ? origin->guest_pid : ~(int64_t)span);
	struct ks_dso *dso = ks_map_get(stand_ins, key);

	if (dso || stand_ins->len >= MAX_STAND_INS)
		return dso ?: load;
	dso = KS_NEW(struct ks_dso);
	*dso = (struct ks_dso){
		.machine = load->machine,
		.kind = KS_DSO_MODULE,
		.path = load->path,
		.name = load->name,
		.build_id = load->build_id,
		.code = load->code,
		.stands_for = { load, origin->guest_pid,
				has_task ? origin->time_ns : (span + 1) * SPAN_NS },
	};
	KS_VEC_PUSH(&machines->dsos, dso);
	ks_map_put(stand_ins, key, dso);
	return dso;
}

struct ks_dso *ks_late_load_decide(const struct ks_dso *stand_in, uint64_t address)
{
	struct ks_dso *old = stand_in->stands_for.load, *next = old->displaced_by;
	int32_t pid = stand_in->stands_for.guest_pid;

	if (!next || stand_in->stands_for.since_ns + KS_LATE_LOAD_NS <= next->loaded_ns)
		return old;

	const struct ks_dso *later =
		pid < 0 ? NULL : ks_map_get(&old->machine->kernel.stand_ins, key_of(next, pid));

	return later && later->stands_for.since_ns <= next->loaded_ns + KS_LATE_LOAD_NS &&
			       address >= next->code.start && address < next->code.end
		       ? next
		       : NULL;
}
