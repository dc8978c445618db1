#include "machine/filter.h"

#include "base/text.h"

#define MAX_LISTED_VMS 8

static uint64_t time_at_percent(const struct ks_header *header, double percent)
{
	uint64_t span_ns = header->last_sample_ns - header->first_sample_ns;
	double offset_ns = (double)span_ns * percent / 100 + 0.5;

	return offset_ns >= (double)span_ns ? header->last_sample_ns
					    : header->first_sample_ns + (uint64_t)offset_ns;
}

int ks_time_range_resolve(struct ks_time_range *range, const struct ks_header *header,
			  struct ks_error *err)
{
	if (range->to_percent == 0 && !(range->from_start && (range->from_ns || range->to_ns)))
		return 0;
	if (!header->last_sample_ns || header->last_sample_ns < header->first_sample_ns)
		return ks_fail(
			err, -ENODATA,
			"it does not tell the times of its first and last sample; "
			"give --time in seconds of its clock, which `kvmscope script` shows");
	if (range->to_percent == 0) {
		uint64_t room_ns = UINT64_MAX - header->first_sample_ns;

		range->from_ns = header->first_sample_ns + KS_MIN(range->from_ns, room_ns);
		if (range->to_ns)
			range->to_ns = header->first_sample_ns + KS_MIN(range->to_ns, room_ns);
		range->from_start = false;
		return 0;
	}
	range->from_ns = time_at_percent(header, range->from_percent);
	range->to_ns = time_at_percent(header, range->to_percent);
	/* Neighbouring slices share no sample. A 0 would leave the range open. */
	if (range->to_percent < 100)
		range->to_ns = KS_MAX(range->to_ns, 2) - 1;
	return 0;
}

static bool takes_vm(const struct ks_filter *filter, struct ks_machines *machines,
		     const struct ks_machine *vm)
{
	int32_t pid;

	if (!vm)
		return false;
	KS_VEC_FOR_EACH(name, &filter->vms)
		if (ks_parse_s32(*name, &pid) && pid == vm->pid)
			return true;
	return ks_strings_contain(&filter->vms, ks_machine_name(machines, vm));
}

static bool takes_number(const struct ks_ints *wanted, int32_t number)
{
	return !wanted->len || ks_ints_contain(wanted, number);
}

bool ks_filter_takes_thread(const struct ks_filter *filter, struct ks_machines *machines,
			    const struct ks_thread *thread)
{
	return takes_number(&filter->pids, thread->process->pid) &&
	       takes_number(&filter->tids, thread->tid) &&
	       /* To perf, --vcpu -1 is all of them. */
	       (takes_number(&filter->vcpus, thread->vcpu) ||
		ks_ints_contain(&filter->vcpus, -1)) &&
	       (!filter->vms.len || takes_vm(filter, machines, thread->process->vm));
}

bool ks_filter_takes_comm(const struct ks_filter *filter, const char *comm, const char *guest_comm)
{
	return !filter->comms.len || ks_strings_contain(&filter->comms, comm) ||
	       ks_strings_contain(&filter->comms, guest_comm);
}

const char *ks_dso_name_without_vm(const char *name)
{
	return ks_starts_with(name, "[guest.kernel.kallsyms.") ? "[guest.kernel.kallsyms]" : name;
}

static bool takes_dso(const struct ks_strings *wanted, struct ks_place place, const char *name)
{
	if (!name)
		return ks_strings_contain(wanted, "[unknown]");
	return ks_strings_contain(wanted, name) ||
	       ks_strings_contain(wanted, ks_dso_name_without_vm(name)) ||
	       (place.dso && name == place.dso->name &&
		ks_strings_contain(wanted, place.dso->path));
}

bool ks_filter_takes_code(const struct ks_filter *filter, struct ks_place place,
			  const struct ks_name *name)
{
	return (name->symbol || !filter->named_only) &&
	       (!filter->symbols.len || ks_strings_contain(&filter->symbols, name->symbol)) &&
	       (!filter->dsos.len || takes_dso(&filter->dsos, place, name->dso));
}

void ks_filter_note_no_match(const struct ks_filter *filter, struct ks_machines *machines)
{
	KS_SCOPED(ks_buf) held = { 0 };
	size_t listed = 0;

	KS_VEC_FOR_EACH(vm, &machines->all)
		if (ks_filter_selects_threads(filter) && (*vm)->pid > 0 && listed < MAX_LISTED_VMS)
			ks_buf_format(&held, "%s%s (pid %d)",
				      listed++ ? ", " : "; its VMs include ",
				      ks_machine_name(machines, *vm), (*vm)->pid);
	ks_warn(machines->notes, "no sample of the recording matches the selection%s",
		held.len ? ks_buf_text(&held) : "; widen it");
}

static void put_numbers(struct ks_buf *out, const char *label, const struct ks_ints *numbers)
{
	for (size_t i = 0; i < numbers->len; i++)
		ks_buf_format(out, "%s%d", i ? "," : label, numbers->items[i]);
}

char *ks_filter_describe(const struct ks_filter *filter)
{
	struct ks_buf out = { 0 };

	put_numbers(&out, "pid(s) ", &filter->pids);
	for (size_t i = 0; i < filter->vms.len; i++)
		ks_buf_format(&out, "%s%s",
			      i		? ","
			      : out.len ? ", VM "
					: "VM ",
			      filter->vms.items[i]);
	if (!out.len)
		ks_buf_format(&out, "all VMs");
	if (filter->vcpus.len && !ks_ints_contain(&filter->vcpus, -1))
		put_numbers(&out, ", VCPU ", &filter->vcpus);
	else
		ks_buf_format(&out, ", all VCPUs");
	return ks_buf_text(&out);
}
