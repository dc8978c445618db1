#include "live/exit_meter.h"

#include <stdio.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "capture/guests/guest_names.h"
#include "capture/totals/exit_bpf.h"
#include "capture/totals/exit_events.h"
#include "capture/totals/exit_hooks.h"

/*
 * A batch is taken at least this often. With BPF that keeps 32-bit counts from overflowing. A
 * recorder soon forgets the VMs that have ended, and their exits need their names. A guest's
 * addresses have their names only until it reboots or replaces a module.
 */
#define BPF_BATCH_NS (10 * KS_NS_PER_S)
#define NAMED_BATCH_NS (500 * KS_NS_PER_MS)

struct ks_exit_meter {
	struct ks_exit_meter_options options;
	struct ks_exit_request request;
	struct ks_notes *notes;
	struct ks_key_names key_names;
	struct ks_guest_names *guest_names; /* if it goes by symbol */

	struct ks_exit_bpf *bpf; /* one of these two */
	struct ks_exit_events *events;
	struct ks_vms own_vms, *vms;

	struct ks_exit_reading unread;
	uint64_t batch_ns;	 /* when the last one was taken */
	uint64_t boot_offset_ns; /* the clock of VMs' start times, less the monotonic one */
};

void ks_exit_meter_free(struct ks_exit_meter *meter)
{
	if (!meter)
		return;
	ks_exit_bpf_free(meter->bpf);
	ks_exit_events_free(meter->events);
	ks_guest_names_free(meter->guest_names);
	ks_vms_fini(&meter->own_vms);
	ks_key_names_fini(&meter->key_names);
	ks_exit_reading_fini(&meter->unread);
	free(meter);
}

/* ---- From threads to VMs ---- */

static const struct ks_vm *find_vm(const struct ks_exit_meter *meter,
				   const struct ks_exit_thread *thread)
{
	uint64_t seen_ns = thread->first_ns + meter->boot_offset_ns;
	const struct ks_vm *vm = ks_vms_find(meter->vms, thread->pid);

	if (vm && vm->start_time_ns <= seen_ns)
		return vm;
	/* Its pid has been used again since. */
	for (size_t i = vm ? meter->vms->list.len : 0; i--;) {
		vm = meter->vms->list.items[i];
		if (vm->pid == thread->pid && vm->start_time_ns <= seen_ns)
			return vm;
	}
	return NULL;
}

/* The kernel's news of a VM may be late, or may not reach us at all. */
static void meet(struct ks_exit_meter *meter, const struct ks_exit_thread *thread,
		 struct ks_map *looked_at)
{
	const struct ks_vm *vm = ks_vms_find(meter->vms, thread->pid);
	bool is_new = thread->first_ns >= meter->batch_ns;

	if (thread->pid <= 0 || ks_map_get(looked_at, (uint32_t)thread->pid))
		return;
	if (!vm || (is_new && (vm->ended || !ks_vm_vcpu_of_thread(vm, thread->tid))))
		ks_map_put(looked_at, (uint32_t)thread->pid,
			   ks_vms_look_up(meter->vms, thread->pid));
}

struct owner {
	struct ks_exit_owner is;
	const struct ks_vm *vm; /* NULL if it ended unseen */
	char name[24];
};

/* Returns whether the filter takes it. */
static bool find_owner(const struct ks_exit_meter *meter, const struct ks_exit_thread *thread,
		       struct owner *out)
{
	const struct ks_filter *filter = &meter->options.filter;
	const struct ks_vm unseen = { .pid = thread->pid, .name = out->name };
	const struct ks_vm *vm = (out->vm = find_vm(meter, thread)) ?: &unseen;
	const struct ks_vm_vcpu *listed =
		thread->vcpu < 0 ? ks_vm_vcpu_of_thread(vm, thread->tid) : NULL;

	if (!out->vm)
		snprintf(out->name, sizeof(out->name), "vm:%d", thread->pid);
	out->is = (struct ks_exit_owner){ vm->name, vm->pid, listed ? listed->id : thread->vcpu,
					  vm->start_time_ns };
	if (!ks_vm_is_chosen(vm, &filter->pids, &filter->vms))
		return false;
	/* As in perf, -1 is all. */
	if (!filter->vcpus.len || ks_ints_contain(&filter->vcpus, -1))
		return true;
	if (out->is.vcpu < 0)
		ks_warn(meter->notes, "--vcpu leaves out the threads whose vCPU is unknown; start "
				      "QEMU with -name NAME,debug-threads=on");
	return ks_ints_contain(&filter->vcpus, out->is.vcpu);
}

/* ---- From a batch to a reading ---- */

/* An exit does not tell the guest's privilege. In a 64-bit Linux guest, the address does. */
static struct ks_exit_site site_of(struct ks_exit_meter *meter, const struct ks_vm *vm,
				   const struct ks_exit_row *row)
{
	struct ks_exit_site site = { .access = row->access };

	if (!meter->guest_names || !row->ip)
		return site;
	site.symbol = ks_guest_names_find(meter->guest_names, vm, row->ip);

	bool is_user = !site.symbol && (int64_t)row->ip > 0 &&
		       (row->ip > UINT32_MAX || ks_guest_names_is_64_bit(meter->guest_names, vm));

	site.mode = ks_mode_name(is_user ? KS_MODE_GUEST_USER : KS_MODE_GUEST_KERNEL);
	site.ip = site.symbol || is_user ? 0 : row->ip;
	return site;
}

static void add_row(struct ks_exit_meter *meter, const struct ks_exit_row *row)
{
	struct owner owner;

	if (!find_owner(meter, &row->thread, &owner))
		return;

	struct ks_exit_site site = site_of(meter, owner.vm, row);

	ks_exit_table_add(&meter->unread.table, owner.is, &site, row->key,
			  &(struct ks_exit_tally){ row->durations, .vmm_count = row->vmm_count,
						   .vmm_ns = row->vmm_ns });
}

/* Returns how many it took. */
static size_t add_lone(struct ks_exit_meter *meter, struct ks_lone_exits *list,
		       const struct ks_thread_exits *exits)
{
	size_t before = list->len;
	struct owner owner;

	KS_VEC_FOR_EACH(exit, exits)
		if (!ks_kvm_is_halt(meter->request.kind, exit->key) &&
		    find_owner(meter, &exit->thread, &owner))
			ks_exit_reading_list(&meter->unread, list,
					     (struct ks_lone_exit){ owner.is, exit->thread.tid,
								    exit->key, exit->start_ns,
								    exit->time_ns, exit->to_vmm });
	return list->len - before;
}

static void find_kernels(struct ks_exit_meter *meter, const struct ks_exit_batch *batch)
{
	const struct ks_exit_request *request = &meter->request;
	bool is_by_reason = !strcmp(request->kind->name, "vmexit");
	struct owner owner;

	KS_VEC_FOR_EACH(row, &batch->rows)
		if (find_owner(meter, &row->thread, &owner) && owner.vm)
			ks_guest_names_want(meter->guest_names, owner.vm, row->ip,
					    is_by_reason
						    ? ks_exit_site_kind(request->arch, row->key)
						    : KS_SITE_ANY);
	ks_guest_names_update(meter->guest_names, meter->vms);
}

static void add_batch(struct ks_exit_meter *meter, const struct ks_exit_batch *batch)
{
	struct ks_exit_reading *unread = &meter->unread;
	KS_SCOPED(ks_map) looked_at = { 0 };

	meter->boot_offset_ns = ks_clock_ns(CLOCK_MONOTONIC);
	meter->boot_offset_ns = ks_clock_ns(CLOCK_BOOTTIME) - meter->boot_offset_ns;
	KS_VEC_FOR_EACH(row, &batch->rows)
		meet(meter, &row->thread, &looked_at);
	KS_VEC_FOR_EACH(exit, &batch->open)
		meet(meter, &exit->thread, &looked_at);
	if (meter->guest_names)
		find_kernels(meter, batch);

	KS_VEC_FOR_EACH(row, &batch->rows)
		add_row(meter, row);
	unread->open.len = 0;
	add_lone(meter, &unread->open, &batch->open);
	unread->slow_count += add_lone(meter, &unread->slow, &batch->slow) + batch->unlisted_slow;
	ks_exit_reading_settle(unread);
	unread->lost_events += batch->lost_events;
	unread->map_full_events += batch->map_full_events;
	unread->delivered_events += batch->delivered_events;
}

static int take_batch(struct ks_exit_meter *meter, bool last, struct ks_error *err)
{
	KS_SCOPED(ks_exit_batch) batch = { 0 };
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	/* Before the batch, so that a VM is known to have ended only once it has its last exits. */
	ks_vms_update(meter->vms);
	KS_TRY(meter->bpf ? ks_exit_bpf_take(meter->bpf, &batch, err)
			  : ks_exit_events_take(meter->events, last, &batch, err));
	add_batch(meter, &batch);
	if (meter->bpf)
		ks_vms_forget_ended(meter->vms);
	meter->batch_ns = now_ns;
	return 0;
}

int ks_exit_meter_work(struct ks_exit_meter *meter, struct ks_error *err)
{
	uint64_t age_ns = ks_clock_ns(CLOCK_MONOTONIC) - meter->batch_ns;

	if (age_ns >= (meter->bpf && !meter->guest_names ? BPF_BATCH_NS : NAMED_BATCH_NS) ||
	    (meter->bpf && ks_exit_bpf_is_filling(meter->bpf)))
		return take_batch(meter, false, err);
	if (!meter->bpf)
		return ks_recorder_collect(ks_exit_events_recorder(meter->events), err);
	ks_vms_update(meter->vms);
	return 0;
}

int ks_exit_meter_read(struct ks_exit_meter *meter, bool last, struct ks_exit_reading *out,
		       struct ks_error *err)
{
	KS_TRY(take_batch(meter, last, err));
	*out = meter->unread;
	meter->unread = (struct ks_exit_reading){ .table.kind = meter->request.kind };
	return 0;
}

/* ---- Starting ---- */

static int make_request(struct ks_exit_meter *meter, struct ks_error *err)
{
	const struct ks_exit_meter_options *options = &meter->options;
	struct ks_exit_request *request = &meter->request;
	struct utsname here;

	*request = (struct ks_exit_request){ .by_ip = options->by_symbol,
					     .by_access = options->by_access,
					     .slow_ns = options->slow_ns,
					     .max_rows = options->max_rows,
					     .ring_pages = options->ring_pages };
	uname(&here);
	KS_TRY(ks_kvm_arch_find(here.machine, &request->arch, err));
	KS_TRY(ks_kvm_kind_find(request->arch, options->event ?: "vmexit", &request->kind, err));
	if (!options->filter.vms.len)
		request->pids = options->filter.pids;
	request->range_bits = ks_kvm_range_bits(request->kind, options->range_bytes);
	meter->unread.table.kind = request->kind;
	return 0;
}

/* The running kernel knows names that are newer than ours. */
static void load_key_names(struct ks_exit_meter *meter)
{
	KS_SCOPED(ks_tracepoints) formats = { 0 };
	const struct ks_tracepoint *format;

	for (const struct ks_kvm_rule *rule = meter->request.kind->rules; rule->event; rule++)
		if (!ks_host_tracepoint(&formats, rule, &format, NULL))
			ks_key_names_add(&meter->key_names, meter->request.kind, format);
}

static int open_source(struct ks_exit_meter *meter, struct ks_error *err)
{
	bool wants_bpf = !meter->options.no_bpf;
	struct ks_error why_not;

	if (wants_bpf && !ks_exit_bpf_open(&meter->request, meter->notes, &meter->bpf, &why_not)) {
		meter->vms = &meter->own_vms;
		ks_vms_watch(meter->vms);
		return 0;
	}
	KS_TRY(ks_exit_events_open(&meter->request, meter->notes, &meter->events, err));
	meter->vms = ks_recorder_vms(ks_exit_events_recorder(meter->events));
	if (wants_bpf)
		ks_warn(meter->notes,
			"%s; reading every event through perf_event instead, which costs more with "
			"each exit",
			why_not.msg);
	return 0;
}

int ks_exit_meter_open(struct ks_cli *cli, const struct ks_exit_meter_options *options,
		       struct ks_exit_meter **out, struct ks_error *err)
{
	KS_AUTO(ks_exit_meter) meter = KS_NEW(struct ks_exit_meter);
	const struct ks_symbol_options *symbols = &meter->options.guest.symbols;

	meter->options = *options;
	meter->notes = &cli->notes;
	KS_TRY(make_request(meter, err));
	KS_TRY(ks_check_symbol_options(symbols, err));
	if (options->by_symbol)
		KS_TRY(ks_guest_names_open(symbols, meter->notes, &meter->guest_names, err));
	load_key_names(meter);
	meter->batch_ns = ks_clock_ns(CLOCK_MONOTONIC);
	KS_TRY(open_source(meter, err));
	*out = KS_TAKE(meter);
	return 0;
}

int ks_exit_meter_fd(const struct ks_exit_meter *meter)
{
	return meter->bpf ? ks_vms_fd(meter->vms)
			  : ks_recorder_fd(ks_exit_events_recorder(meter->events));
}

const struct ks_kvm_kind *ks_exit_meter_kind(const struct ks_exit_meter *meter)
{
	return meter->request.kind;
}

const struct ks_key_names *ks_exit_meter_names(const struct ks_exit_meter *meter)
{
	return &meter->key_names;
}

const struct ks_vms *ks_exit_meter_vms(const struct ks_exit_meter *meter)
{
	return meter->vms;
}

void ks_exit_meter_match(const struct ks_exit_meter *meter, const struct ks_filter *filter)
{
	KS_VEC_FOR_EACH(vm, &ks_exit_meter_vms(meter)->list) {
		ks_filter_match_vm(filter, (*vm)->pid, (*vm)->name);
		if (ks_vm_is_chosen(*vm, &filter->pids, &filter->vms))
			KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus)
				ks_filter_takes_vcpu(filter, vcpu->id);
	}
}

const char *ks_exit_meter_source(const struct ks_exit_meter *meter)
{
	return meter->bpf ? "bpf" : "perf_event";
}

double ks_exit_meter_error_percent(const struct ks_exit_meter *meter)
{
	return 100.0 / (2 << KS_HISTOGRAM_BITS) + (meter->bpf ? KS_EXIT_BPF_ERROR_PERCENT : 0);
}
