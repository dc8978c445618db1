#include "capture/guests/device_names.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "capture/guests/device_description.h"
#include "capture/guests/given_btf.h"
#include "capture/guests/guest.h"

/* A guest is let go once it has been read, and reading it again takes a new search. */
#define MIN_REST_NS (2 * KS_NS_PER_S)
#define REST_FACTOR 100
/* Names that old are read again, since the guest may have rebooted or swapped a device. */
#define MAX_AGE_NS (60 * KS_NS_PER_S)
/* Totals still show VMs that have ended. */
#define MAX_ENDED_VMS 256

struct named_vm {
	int32_t pid;
	uint64_t start_time_ns;
	struct ks_device_map map;
	bool is_due;
	uint64_t read_ns, rest_ns;
};

struct ks_device_names {
	const struct ks_symbol_options *options;
	struct ks_notes *notes;
	struct ks_btf_file *btf; /* the user's; or NULL */
	struct ks_guest_bpf *bpf;
	struct ks_map by_pid;
	KS_VEC(struct named_vm *) due;
};

int ks_device_names_open(const struct ks_symbol_options *options, struct ks_notes *notes,
			 struct ks_device_names **out, struct ks_error *err)
{
	struct ks_btf_file *btf = NULL;

	KS_TRY(ks_btf_file_open(options->guest_btf, &btf, err));
	*out = KS_NEW(struct ks_device_names);
	**out = (struct ks_device_names){
		options, notes, btf, .bpf = ks_guest_bpf_new((struct ks_guest_bpf_options){ 0 })
	};
	return 0;
}

static void free_vm(struct named_vm *vm)
{
	ks_device_map_fini(&vm->map);
	free(vm);
}

void ks_device_names_free(struct ks_device_names *names)
{
	if (!names)
		return;
	KS_MAP_FOR_EACH(slot, &names->by_pid)
		free_vm(slot->value);
	ks_map_fini(&names->by_pid);
	free(names->due.items);
	ks_guest_bpf_free(names->bpf);
	ks_btf_file_free(names->btf);
	free(names);
}

static struct named_vm *follow(struct ks_device_names *names, const struct ks_vm *of)
{
	struct named_vm *vm = ks_map_get(&names->by_pid, (uint32_t)of->pid);

	if (!vm)
		ks_map_put(&names->by_pid, (uint32_t)of->pid, vm = KS_NEW(struct named_vm));
	if (vm->pid != of->pid || vm->start_time_ns != of->start_time_ns) {
		ks_device_map_fini(&vm->map);
		*vm = (struct named_vm){ of->pid, of->start_time_ns, .is_due = vm->is_due };
	}
	return vm;
}

void ks_device_names_want(struct ks_device_names *names, const struct ks_vm *of,
			  struct ks_access access)
{
	if (names->options->no_guest_memory || of->ended || !ks_space_has_devices(access.space))
		return;

	struct named_vm *vm = follow(names, of);
	uint64_t age_ns = ks_clock_ns(CLOCK_MONOTONIC) - vm->read_ns;

	if (vm->is_due || age_ns < vm->rest_ns || ks_access_is_well_known(access) ||
	    (age_ns < MAX_AGE_NS && ks_device_map_find(&vm->map, access)))
		return;
	vm->is_due = true;
	KS_VEC_PUSH(&names->due, vm);
}

static void read_guest(void *context, size_t index)
{
	const struct ks_device_names *names = context;
	struct named_vm *vm = names->due.items[index];
	uint64_t began_ns = ks_clock_ns(CLOCK_MONOTONIC);
	KS_AUTO(ks_guest) guest = NULL;
	KS_SCOPED(ks_guest_devices) devices = { 0 };
	struct ks_error unread;

	if (!ks_guest_open(vm->pid, names->bpf, true, &guest, &unread)) {
		ks_guest_offer_btf(guest, names->btf);
		devices.kernel = guest->kernel;
	}
	if (devices.kernel && !ks_guest_devices_list(&devices)) {
		ks_device_map_fini(&vm->map);
		ks_guest_devices_map(&devices, &vm->map);
	}
	vm->read_ns = ks_clock_ns(CLOCK_MONOTONIC);
	vm->rest_ns = KS_MAX(KS_MAX(MIN_REST_NS, REST_FACTOR * (vm->read_ns - began_ns)),
			     KS_MIN(2 * vm->rest_ns, MAX_AGE_NS));
	vm->is_due = false;
}

static void forget_ended(struct ks_device_names *names, const struct ks_vms *vms)
{
	KS_SCOPED(ks_ints) ended = { 0 };

	KS_MAP_FOR_EACH(slot, &names->by_pid)
		if (!ks_vms_find(vms, (int32_t)slot->key))
			KS_VEC_PUSH(&ended, (int32_t)slot->key);
	while (ended.len > MAX_ENDED_VMS)
		free_vm(ks_map_remove(&names->by_pid, (uint32_t)ended.items[--ended.len]));
}

void ks_device_names_update(struct ks_device_names *names, const struct ks_vms *vms)
{
	ks_parallel_for(names->due.len, read_guest, names);
	KS_VEC_FOR_EACH(vm, &names->due)
		if ((*vm)->map.devices.len)
			ks_warn(names->notes,
				"reading guest memory for names; --no-guest-memory turns that off");
	names->due.len = 0;
	forget_ended(names, vms);
}

const struct ks_device_map *ks_device_names_of(const struct ks_device_names *names, int32_t pid,
					       uint64_t start_time_ns)
{
	const struct named_vm *vm = ks_map_get(&names->by_pid, (uint32_t)pid);

	return vm && vm->start_time_ns == start_time_ns ? &vm->map : NULL;
}
