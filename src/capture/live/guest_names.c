#include "capture/live/guest_names.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "capture/guests/guest.h"

/* A search or a refresh waits at least this long, and this many times as long as the last took. */
#define REST_NS KS_NS_PER_S
#define REST_FACTOR 10

struct known_vm {
	int32_t pid;
	uint64_t start_time_ns;
	struct ks_kernel_file mounted; /* from --guestmount */
	struct ks_guest *guest;
	struct ks_error why_not;
	uint64_t ticks;	       /* of its kernel, at the last look */
	uint64_t next_look_ns; /* 0 at first */
	bool is_64_bit, is_wanted, saw_stranger;
};

struct ks_guest_names {
	const struct ks_symbol_options *options;
	struct ks_notes *notes;
	struct ks_kernel_file given;
	struct ks_guest_bpf *bpf;
	struct ks_map by_pid;
	KS_VEC(struct known_vm *) due;
};

static void free_known(struct known_vm *known)
{
	if (!known)
		return;
	ks_kernel_file_fini(&known->mounted);
	ks_guest_free(known->guest);
	free(known);
}

void ks_guest_names_free(struct ks_guest_names *names)
{
	if (!names)
		return;
	KS_MAP_FOR_EACH(slot, &names->by_pid)
		free_known(slot->value);
	ks_map_fini(&names->by_pid);
	free(names->due.items);
	ks_kernel_file_fini(&names->given);
	ks_guest_bpf_free(names->bpf);
	free(names);
}

int ks_guest_names_open(const struct ks_symbol_options *options, struct ks_notes *notes,
			struct ks_guest_names **out, struct ks_error *err)
{
	const char *path = options->guestkallsyms ?: options->guestvmlinux;
	struct ks_kernel_file given = { 0 };

	if (path)
		ks_kernel_file_read(&given, path);
	if (path && !given.symbols) {
		*err = given.err;
		ks_kernel_file_fini(&given);
		return err->code ?: ks_fail(err, -ENODATA, "%s holds no symbols", path);
	}
	if (path && given.symbols->as_linked) {
		ks_warn(notes,
			"%s is not used, since it cannot tell where KASLR put a running kernel",
			path);
		ks_kallsyms_free(KS_TAKE(given.symbols));
	}
	*out = KS_NEW(struct ks_guest_names);
	**out = (struct ks_guest_names){
		options, notes, given, .bpf = ks_guest_bpf_new((struct ks_guest_bpf_options){ 0 })
	};
	return 0;
}

static struct known_vm *find_known(const struct ks_guest_names *names, const struct ks_vm *vm)
{
	struct known_vm *known = vm ? ks_map_get(&names->by_pid, (uint32_t)vm->pid) : NULL;

	return known && known->start_time_ns == vm->start_time_ns ? known : NULL;
}

void ks_guest_names_want(struct ks_guest_names *names, const struct ks_vm *vm, uint64_t gva)
{
	struct known_vm *known = find_known(names, vm);

	if (vm->ended)
		return;
	if (!known) {
		free_known(ks_map_remove(&names->by_pid, (uint32_t)vm->pid));
		known = KS_NEW(struct known_vm);
		known->pid = vm->pid;
		known->start_time_ns = vm->start_time_ns;
		ks_map_put(&names->by_pid, (uint32_t)vm->pid, known);
	}
	known->is_64_bit |= ks_is_kernel_gva(gva);
	/* Firmware, and a guest that is no Linux, would be searched in vain. */
	known->is_wanted |= known->is_64_bit || !known->next_look_ns;
}

bool ks_guest_names_is_64_bit(const struct ks_guest_names *names, const struct ks_vm *vm)
{
	const struct known_vm *known = find_known(names, vm);

	return known && (known->is_64_bit || known->guest);
}

static const struct ks_kallsyms *given_symbols(const struct ks_guest_names *names,
					       const struct known_vm *known)
{
	return known && known->mounted.symbols ? known->mounted.symbols : names->given.symbols;
}

/* A reboot leaves the old kernel in RAM, so it shows only in that kernel's clock. */
static bool may_have_rebooted(struct known_vm *known)
{
	uint64_t before = known->ticks;

	known->ticks = ks_guest_kernel_ticks(known->guest->kernel);
	return known->ticks < before || (before && known->ticks == before && known->saw_stranger);
}

static void look_at_memory(const struct ks_guest_names *names, struct known_vm *known)
{
	if (known->guest && may_have_rebooted(known))
		ks_guest_free(KS_TAKE(known->guest));
	if (known->guest) {
		ks_vspace_forget(&known->guest->kernel->space);
	} else {
		if (ks_guest_open(known->pid, names->bpf, false, &known->guest, &known->why_not))
			return;
		known->ticks = ks_guest_kernel_ticks(known->guest->kernel);
	}
	ks_guest_code_refresh(known->guest->code);
}

static void look(void *context, size_t index)
{
	const struct ks_guest_names *names = context;
	struct known_vm *known = names->due.items[index];
	uint64_t began_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (names->options->guestmount && !known->next_look_ns) {
		KS_AUTO_FREE char *folder =
			ks_format("%s/%d", names->options->guestmount, known->pid);

		ks_kernel_file_read_root(&known->mounted, (struct ks_root){ folder, true });
	}
	known->next_look_ns = UINT64_MAX;
	known->why_not.code = 0;
	if (given_symbols(names, known) || names->options->no_guest_memory)
		return;
	look_at_memory(names, known);
	known->saw_stranger = false;

	uint64_t ended_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (known->guest || known->why_not.code == -ENOENT)
		known->next_look_ns =
			ended_ns + KS_MAX(REST_NS, REST_FACTOR * (ended_ns - began_ns));
}

static void forget_gone(struct ks_guest_names *names, const struct ks_vms *vms)
{
	KS_SCOPED(ks_ints) gone = { 0 };

	KS_MAP_FOR_EACH(slot, &names->by_pid)
		if (!ks_vms_find(vms, (int32_t)slot->key))
			KS_VEC_PUSH(&gone, (int32_t)slot->key);
	KS_VEC_FOR_EACH(pid, &gone)
		free_known(ks_map_remove(&names->by_pid, (uint32_t)*pid));
}

void ks_guest_names_update(struct ks_guest_names *names, const struct ks_vms *vms)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	forget_gone(names, vms);
	names->due.len = 0;
	KS_MAP_FOR_EACH(slot, &names->by_pid) {
		struct known_vm *known = slot->value;

		if (known->is_wanted && known->next_look_ns <= now_ns)
			KS_VEC_PUSH(&names->due, known);
		known->is_wanted = false;
	}
	ks_parallel_for(names->due.len, look, names);
	KS_VEC_FOR_EACH(known, &names->due) {
		if ((*known)->guest)
			ks_warn(names->notes,
				"reading guest memory for names; --no-guest-memory turns that off");
		else if ((*known)->why_not.code && (*known)->is_64_bit)
			ks_warn(names->notes, "no names come from the memory of VM %s: %s",
				ks_vms_find(vms, (*known)->pid)->name, (*known)->why_not.msg);
	}
}

const char *ks_guest_names_find(struct ks_guest_names *names, const struct ks_vm *vm, uint64_t gva)
{
	struct known_vm *known = find_known(names, vm);
	const struct ks_kallsyms *given = given_symbols(names, known);
	const struct ks_symbol *symbol = NULL;

	if (given) {
		symbol = ks_symtab_find(&given->table, gva);
	} else if (known && known->guest && ks_is_kernel_gva(gva)) {
		symbol = ks_guest_code_function(known->guest->code, gva);
		known->saw_stranger |= !symbol;
	}
	return symbol ? symbol->name : NULL;
}
