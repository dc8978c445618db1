#include "live/paging_watch.h"

#include <unistd.h>

#include "analysis/memory/vm_memory.h"
#include "capture/annotate/slot_watch.h"
#include "capture/host/memory_counters.h"

/* The totals at the last reading, and what has been logged since. */
struct watched_vm {
	struct ks_vm_memory_chunk sizes;
	struct ks_vcpu_faults_chunk faults;
	struct ks_bpf_advice advice;
	struct ks_dirty_logging logging;
};

struct watched_vcpu {
	struct ks_vcpu_faults_chunk gains; /* first, for the reading's map */
	struct ks_vcpu_faults_chunk totals;
};

struct ks_paging_watch {
	struct ks_live *live;
	struct ks_slot_watch *slots; /* may be NULL */
	struct ks_map vms;	     /* by serial */
	struct ks_paging_reading latest;
	bool has_read;
	uint64_t dropped_events;
};

static void free_values(struct ks_map *map)
{
	KS_MAP_FOR_EACH(slot, map)
		free(slot->value);
	ks_map_fini(map);
}

struct ks_paging_watch *ks_paging_watch_new(struct ks_live *live, bool watches_slots)
{
	struct ks_paging_watch *watch = KS_NEW(struct ks_paging_watch);
	struct ks_error why_not;

	watch->live = live;
	if (watches_slots && ks_slot_watch_open(live->notes, &watch->slots, &why_not))
		ks_warn(live->notes, "migrations and balloons are not seen: %s", why_not.msg);
	watch->latest.setup = (struct ks_memory_setup_chunk){
		.page_bytes = (uint32_t)getpagesize(),
		.watches_slots = watch->slots,
		.knows_old_slots = watch->slots && ks_slot_watch_knows_old_slots(watch->slots),
		.obstacle = watch->slots ? "" : "memory slots are not watched",
	};
	return watch;
}

void ks_paging_watch_free(struct ks_paging_watch *watch)
{
	if (!watch)
		return;
	ks_slot_watch_free(watch->slots);
	free_values(&watch->vms);
	free_values(&watch->latest.vcpu_faults);
	free(watch->latest.vms.items);
	free(watch);
}

static struct watched_vm *watched_vm_of(struct ks_paging_watch *watch, const struct ks_vm *vm)
{
	struct watched_vm *watched = ks_map_get(&watch->vms, vm->serial);

	if (!watched) {
		watched = KS_NEW(struct watched_vm);
		watched->sizes.pid = vm->pid;
		ks_map_put(&watch->vms, vm->serial, watched);
	}
	return watched;
}

void ks_paging_watch_work(struct ks_paging_watch *watch)
{
	if (!watch->slots)
		return;

	const struct ks_dirty_log_events *events = ks_slot_watch_collect(watch->slots);

	KS_VEC_FOR_EACH(event, events) {
		const struct ks_dirty_log_chunk *log = &event->chunk;
		const struct ks_vm *vm = ks_vms_find(&watch->live->vms, log->pid);

		if (!vm)
			continue;

		struct ks_dirty_logging *logging = &watched_vm_of(watch, vm)->logging;

		logging->most_bytes = KS_MAX(logging->most_bytes, log->logged_bytes);
		/* Rings are also emptied by a thread of their own, which is no round. */
		if (log->action == KS_DIRTY_LOG_BEGINS || log->action == KS_DIRTY_LOG_READ)
			logging->tid = log->tid;
		logging->begins += log->action == KS_DIRTY_LOG_BEGINS;
		logging->reads += log->action != KS_DIRTY_LOG_BEGINS &&
				  log->action != KS_DIRTY_LOG_ENDS && log->tid == logging->tid;
	}
}

/* A VM that starts after the first reading has grown from nothing. */
static void read_vm(struct ks_paging_watch *watch, const struct ks_vm *vm,
		    struct watched_vm *watched)
{
	struct watched_vm now = { .sizes = { vm->pid, .huge_bytes = KS_NO_COUNTER,
					     .small_bytes = KS_NO_COUNTER },
				  .faults.pid = vm->pid,
				  .logging.tid = watched->logging.tid };
	const struct watched_vm *before = watch->has_read ? watched : &now;

	if (!ks_read_fault_counts(&now.faults) || !ks_read_memory_sizes(&now.sizes))
		return;
	if (watch->slots) {
		now.advice = ks_slot_watch_advice(watch->slots, vm->pid);
		now.logging.most_bytes = ks_slot_watch_logged_bytes(watch->slots, vm->pid);
	}

	struct ks_vm_paging *out = KS_VEC_ADD(&watch->latest.vms);

	*out = (struct ks_vm_paging){
		.pid = vm->pid,
		.vmm = vm->vmm,
		.before = before->sizes,
		.sizes = now.sizes,
		.minor_faults = ks_gain(now.faults.minor, before->faults.minor),
		.major_faults = ks_gain(now.faults.major, before->faults.major),
		.advice = { ks_gain(now.advice.inflated_bytes, before->advice.inflated_bytes),
			    ks_gain(now.advice.deflated_bytes, before->advice.deflated_bytes),
			    ks_gain(now.advice.discarded_bytes, before->advice.discarded_bytes) },
		.logged_bytes = now.logging.most_bytes,
		.logging = watched->logging,
	};
	out->logging.most_bytes = KS_MAX(out->logging.most_bytes, out->logged_bytes);
	*watched = now;
}

static void read_vms(struct ks_paging_watch *watch)
{
	const struct ks_filter *filter = watch->live->filter;
	struct ks_map present = { 0 };

	watch->latest.vms.len = 0;
	KS_VEC_FOR_EACH(item, &watch->live->vms.list) {
		const struct ks_vm *vm = *item;

		if (vm->ended || !ks_vm_is_chosen(vm, &filter->pids, &filter->vms))
			continue;
		read_vm(watch, vm, watched_vm_of(watch, vm));
		ks_map_put(&present, vm->serial, ks_map_remove(&watch->vms, vm->serial));
	}
	free_values(&watch->vms);
	watch->vms = present;
}

/* A vCPU that turns up after the first reading is new as a rule, so all its faults count. */
static void read_vcpus(struct ks_paging_watch *watch, const struct ks_budget *budget)
{
	struct ks_map *known = &watch->latest.vcpu_faults, present = { 0 };

	KS_VEC_FOR_EACH(item, &budget->accounts) {
		const struct ks_vcpu_account *account = *item;
		struct ks_vcpu_faults_chunk now = { account->vm_pid, .tid = account->tid };

		if (account->left_out || account->ended || !ks_read_fault_counts(&now))
			continue;

		struct watched_vcpu *vcpu = ks_map_remove(known, account->serial);

		if (!vcpu) {
			vcpu = KS_NEW(struct watched_vcpu);
			if (!watch->has_read)
				vcpu->totals = now;
		}
		vcpu->gains =
			(struct ks_vcpu_faults_chunk){ now.pid, now.tid,
						       ks_gain(now.minor, vcpu->totals.minor),
						       ks_gain(now.major, vcpu->totals.major) };
		vcpu->totals = now;
		ks_map_put(&present, account->serial, vcpu);
	}
	free_values(known);
	*known = present;
}

const struct ks_paging_reading *ks_paging_watch_read(struct ks_paging_watch *watch,
						     const struct ks_budget *budget)
{
	struct ks_paging_reading *latest = &watch->latest;
	struct ks_host_paging_chunk host = ks_host_paging();

	latest->host_before = watch->has_read ? latest->host : host;
	latest->host = host;
	ks_paging_watch_work(watch);
	read_vms(watch);
	read_vcpus(watch, budget);
	watch->has_read = true;
	if (watch->slots) {
		uint64_t dropped = ks_slot_watch_dropped_events(watch->slots);

		latest->lost_events = dropped - watch->dropped_events;
		watch->dropped_events = dropped;
		ks_slot_watch_prune(watch->slots, &watch->live->vms);
	}
	return latest;
}
