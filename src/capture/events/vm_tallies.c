#include "capture/events/vm_tallies.h"

#include "base/clock.h"

struct ks_vm_tally {
	struct ks_tally tally;
	struct ks_count_group *group;
	int32_t pid;
	uint64_t serial;
};

static void ks_vm_tally_free(struct ks_vm_tally *counted)
{
	if (counted)
		ks_tally_fini(&counted->tally);
	free(counted);
}

KS_DEFINE_AUTO(ks_vm_tally)

void ks_vm_tallies_fini(struct ks_vm_tallies *tallies)
{
	KS_VEC_FOR_EACH(counted, &tallies->list)
		ks_vm_tally_free(*counted);
	free(tallies->list.items);
	ks_vms_fini(&tallies->vms);
}

static bool has_namesake(const struct ks_vms *vms, const struct ks_vm *vm)
{
	KS_VEC_FOR_EACH(other, &vms->list)
		if (*other != vm && !(*other)->ended && !strcmp((*other)->name, vm->name))
			return true;
	return false;
}

static int add_vm(struct ks_vm_tallies *tallies, const struct ks_vm *vm, struct ks_error *err)
{
	KS_AUTO(ks_vm_tally) counted = KS_NEW(struct ks_vm_tally);
	struct ks_tally_options options = *tallies->options;

	counted->pid = vm->pid;
	counted->serial = vm->serial;
	options.target = (struct ks_target_spec){ .pids = { .items = &counted->pid, .len = 1 },
						  .no_inherit = options.target.no_inherit };
	KS_TRY(ks_tally_open(&counted->tally, &options, tallies->notes, err));

	KS_AUTO_FREE char *label = has_namesake(&tallies->vms, vm)
					   ? ks_format("%s:%d", vm->name, vm->pid)
					   : ks_strdup(vm->name);

	counted->group = ks_count_sheet_add_vm(tallies->sheet, label, vm->name, vm->pid);
	if (tallies->has_started) {
		ks_tally_start(&counted->tally);
		ks_warn(tallies->notes,
			"VM %s started during the count, so its first moments are missing", label);
	}
	KS_VEC_PUSH(&tallies->list, KS_TAKE(counted));
	return 0;
}

/* Once counting has begun, a VM that cannot be counted does not end it for the others. */
static int add_new_vms(struct ks_vm_tallies *tallies, struct ks_error *err)
{
	const struct ks_target_spec *chosen = &tallies->options->target;

	KS_VEC_FOR_EACH(entry, &tallies->vms.list) {
		const struct ks_vm *vm = *entry;

		if (vm->serial <= tallies->last_serial)
			continue;
		tallies->last_serial = vm->serial;
		if (!ks_vm_is_chosen(vm, &chosen->pids, &chosen->vms))
			continue;
		tallies->saw_vm = true;

		int ret = vm->ended ? -ESRCH : add_vm(tallies, vm, err);

		if (ret && ret != -ESRCH && !tallies->has_started)
			return ret;
		if (ret)
			ks_warn(tallies->notes, "VM %s is not counted: %s", vm->name,
				ret == -ESRCH ? "it ended at once" : err->msg);
	}
	return 0;
}

int ks_vm_tallies_open(struct ks_vm_tallies *tallies, bool may_wait, struct ks_error *err)
{
	const struct ks_target_spec *chosen = &tallies->options->target;
	KS_SCOPED(ks_ints) pids = { 0 };

	ks_vms_watch(&tallies->vms);
	KS_TRY(ks_vms_check_pids(&tallies->vms, &chosen->pids, err));
	if (!may_wait)
		KS_TRY(ks_vms_choose(&tallies->vms, &chosen->vms, &pids, err));
	return add_new_vms(tallies, err);
}

void ks_vm_tallies_start(struct ks_vm_tallies *tallies)
{
	KS_VEC_FOR_EACH(counted, &tallies->list)
		ks_tally_start(&(*counted)->tally);
	tallies->has_started = true;
}

static void read_vm(const struct ks_vm_tallies *tallies, struct ks_vm_tally *counted, bool is_last)
{
	if (is_last)
		ks_tally_stop(&counted->tally);
	else
		ks_tally_read(&counted->tally);
	ks_count_sheet_add(tallies->sheet, &counted->tally, counted->group);
}

void ks_vm_tallies_update(struct ks_vm_tallies *tallies)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	struct ks_error err;

	ks_vms_update(&tallies->vms);
	KS_VEC_FOR_EACH(counted, &tallies->list) {
		const struct ks_vm *vm = ks_vms_find(&tallies->vms, (*counted)->pid);

		if (vm && vm->serial == (*counted)->serial && !vm->ended)
			continue;
		read_vm(tallies, *counted, true);
		(*counted)->group->has_ended = true;
		ks_vm_tally_free(KS_TAKE(*counted));
	}
	KS_VEC_KEEP(counted, &tallies->list, *counted);
	if (add_new_vms(tallies, &err))
		ks_warn(tallies->notes, "%s", err.msg);
	if (now_ns >= tallies->next_forget_ns) {
		ks_vms_forget_ended(&tallies->vms);
		tallies->next_forget_ns = now_ns + KS_NS_PER_S;
	}
}

void ks_vm_tallies_read(struct ks_vm_tallies *tallies, bool is_last)
{
	KS_VEC_FOR_EACH(counted, &tallies->list)
		read_vm(tallies, *counted, is_last);
	if (!is_last || tallies->saw_vm)
		return;

	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(&tallies->vms);

	ks_warn(tallies->notes, "no VM was counted: %s",
		why_unseen ?: "none that was chosen ran; `kvmscope list` shows the VMs");
}
