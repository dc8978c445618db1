#include "machine/model/filter.h"

#include "base/text.h"
#include "machine/model/vm_names.h"

#define MAX_LISTED_VMS 8

static const struct list_kind {
	const char *option;
	size_t offset;
	bool of_names;
} lists[KS_FILTER_LISTS] = {
	[KS_LIST_PIDS] = { "--pid", offsetof(struct ks_filter, pids), .of_names = false },
	[KS_LIST_TIDS] = { "--tid", offsetof(struct ks_filter, tids), .of_names = false },
	[KS_LIST_CPUS] = { "--cpu", offsetof(struct ks_filter, cpus), .of_names = false },
	[KS_LIST_VCPUS] = { "--vcpu", offsetof(struct ks_filter, vcpus), .of_names = false },
	[KS_LIST_VMS] = { "--vm", offsetof(struct ks_filter, vms), .of_names = true },
	[KS_LIST_GUEST_PIDS] = { "--guest-pid", offsetof(struct ks_filter, guest_pids),
				 .of_names = false },
	[KS_LIST_GUEST_COMMS] = { "--guest-comm", offsetof(struct ks_filter, guest_comms),
				  .of_names = true },
	[KS_LIST_COMMS] = { "--comms", offsetof(struct ks_filter, comms), .of_names = true },
	[KS_LIST_DSOS] = { "--dsos", offsetof(struct ks_filter, dsos), .of_names = true },
	[KS_LIST_SYMBOLS] = { "--symbols", offsetof(struct ks_filter, symbols), .of_names = true },
};

static const struct ks_ints *numbers_of(const struct ks_filter *filter, enum ks_filter_list list)
{
	return (const void *)((const char *)filter + lists[list].offset);
}

static const struct ks_strings *names_of(const struct ks_filter *filter, enum ks_filter_list list)
{
	return (const void *)((const char *)filter + lists[list].offset);
}

static size_t length_of(const struct ks_filter *filter, enum ks_filter_list list)
{
	return lists[list].of_names ? names_of(filter, list)->len : numbers_of(filter, list)->len;
}

void ks_filter_track_matches(struct ks_filter *filter, struct ks_arena *arena)
{
	for (enum ks_filter_list list = 0; list < KS_FILTER_LISTS; list++)
		if (length_of(filter, list))
			filter->matched[list] = ks_arena_alloc(arena, length_of(filter, list));
}

void ks_filter_untrack_sample_lists(struct ks_filter *filter)
{
	static const enum ks_filter_list of_samples[] = { KS_LIST_CPUS,	       KS_LIST_GUEST_PIDS,
							  KS_LIST_GUEST_COMMS, KS_LIST_COMMS,
							  KS_LIST_DSOS,	       KS_LIST_SYMBOLS };

	for (size_t i = 0; i < KS_ARRAY_LEN(of_samples); i++)
		filter->matched[of_samples[i]] = NULL;
}

/* Marks an entry as matched, and returns true. */
static bool mark(const struct ks_filter *filter, enum ks_filter_list list, size_t entry)
{
	if (filter->matched[list])
		filter->matched[list][entry] = true;
	return true;
}

bool ks_filter_lists_number(const struct ks_filter *filter, enum ks_filter_list list,
			    int32_t number)
{
	const struct ks_ints *numbers = numbers_of(filter, list);
	bool found = false;

	for (size_t i = 0; i < numbers->len; i++)
		if (numbers->items[i] == number)
			found = mark(filter, list, i);
	return found;
}

/* Blanks are ignored: list entries have none around them, but a truncated comm can end in one. */
static bool lists_name(const struct ks_filter *filter, enum ks_filter_list list, const char *name)
{
	const struct ks_strings *names = names_of(filter, list);
	bool found = false;

	for (size_t i = 0; name && i < names->len; i++)
		if (ks_text_equals_trimmed(name, names->items[i]))
			found = mark(filter, list, i);
	return found;
}

static bool lists_vm(const struct ks_filter *filter, int32_t pid, const char *name,
		     const struct ks_vm_aliases *aliases)
{
	bool found = false;

	for (size_t i = 0; i < filter->vms.len; i++)
		if (ks_text_means_vm(filter->vms.items[i], name, pid, aliases))
			found = mark(filter, KS_LIST_VMS, i);
	return found;
}

static bool takes_vm(const struct ks_filter *filter, struct ks_machines *machines,
		     const struct ks_machine *vm)
{
	if (!filter->vms.len || !vm)
		return !filter->vms.len;

	bool found = lists_vm(filter, vm->pid, ks_machine_name(machines, vm), &vm->aliases);

	return (vm->predecessor &&
		lists_vm(filter, vm->pid, ks_machine_plain_name(machines, vm), NULL)) ||
	       found;
}

static bool takes_number(const struct ks_filter *filter, enum ks_filter_list list, int32_t number)
{
	return !length_of(filter, list) || ks_filter_lists_number(filter, list, number);
}

void ks_filter_match_vm(const struct ks_filter *filter, int32_t pid, const char *name,
			const struct ks_vm_aliases *aliases)
{
	ks_filter_lists_number(filter, KS_LIST_PIDS, pid);
	lists_vm(filter, pid, name, aliases);
}

bool ks_filter_takes_vcpu(const struct ks_filter *filter, int32_t vcpu)
{
	bool is_listed = takes_number(filter, KS_LIST_VCPUS, vcpu);

	/* As in perf, --vcpu -1 selects all vCPUs. */
	return ks_filter_lists_number(filter, KS_LIST_VCPUS, -1) || is_listed;
}

bool ks_filter_takes_thread(const struct ks_filter *filter, struct ks_machines *machines,
			    const struct ks_thread *thread)
{
	return takes_vm(filter, machines, thread->process->vm) &&
	       takes_number(filter, KS_LIST_PIDS, thread->process->pid) &&
	       takes_number(filter, KS_LIST_TIDS, thread->tid) &&
	       ks_filter_takes_vcpu(filter, thread->vcpu);
}

bool ks_filter_takes_guest_task(const struct ks_filter *filter, int32_t pid, const char *comm)
{
	if (pid < 0)
		return !filter->guest_pids.len && !filter->guest_comms.len;
	return takes_number(filter, KS_LIST_GUEST_PIDS, pid) &&
	       (!filter->guest_comms.len || lists_name(filter, KS_LIST_GUEST_COMMS, comm));
}

bool ks_filter_takes_comm(const struct ks_filter *filter, const char *comm, const char *guest_comm)
{
	if (!filter->comms.len)
		return true;

	bool found = lists_name(filter, KS_LIST_COMMS, comm);

	return lists_name(filter, KS_LIST_COMMS, guest_comm) || found;
}

const char *ks_dso_name_without_vm(const char *name)
{
	return ks_starts_with(name, "[guest.kernel.kallsyms.") ? "[guest.kernel.kallsyms]" : name;
}

const char *ks_brief_dso_name(const char *name)
{
	return name && ks_starts_with(name, "[guest.kernel.kallsyms") ? "[guest.kernel]" : name;
}

static bool lists_dso(const struct ks_filter *filter, struct ks_place place, const char *name)
{
	bool found = lists_name(filter, KS_LIST_DSOS, name ?: "[unknown]");

	if (name && ks_dso_name_without_vm(name) != name)
		found |= lists_name(filter, KS_LIST_DSOS, ks_dso_name_without_vm(name));
	if (ks_brief_dso_name(name) != name)
		found |= lists_name(filter, KS_LIST_DSOS, ks_brief_dso_name(name));
	if (name && place.dso && name == place.dso->name)
		found |= lists_name(filter, KS_LIST_DSOS, place.dso->path);
	return found;
}

bool ks_filter_takes_code(const struct ks_filter *filter, struct ks_place place,
			  const struct ks_name *name)
{
	return (ks_name_is_real(name) || !filter->named_only) &&
	       (!filter->dsos.len || lists_dso(filter, place, name->dso)) &&
	       (!filter->symbols.len || lists_name(filter, KS_LIST_SYMBOLS, name->symbol));
}

/* Appends the entries of @list that never matched, and returns whether there are any. */
static bool put_unmatched(struct ks_buf *out, const struct ks_filter *filter,
			  enum ks_filter_list list)
{
	KS_SCOPED(ks_ints) numbers = { 0 };

	for (size_t i = 0; filter->matched[list] && i < length_of(filter, list); i++) {
		if (filter->matched[list][i])
			continue;
		if (lists[list].of_names)
			ks_buf_format(out, "%s'%s'", out->len ? ", " : "",
				      names_of(filter, list)->items[i]);
		else
			KS_VEC_PUSH(&numbers, numbers_of(filter, list)->items[i]);
	}
	return *ks_text_ranges(out, &numbers);
}

void ks_filter_note_unmatched(const struct ks_filter *filter, const char *where,
			      struct ks_notes *notes)
{
	size_t criteria = filter->time.from_ns || filter->time.to_ns;

	for (enum ks_filter_list list = 0; list < KS_FILTER_LISTS; list++)
		criteria += length_of(filter, list) > 0;
	for (enum ks_filter_list list = 0; list < KS_FILTER_LISTS; list++) {
		KS_SCOPED(ks_buf) entries = { 0 };

		if (put_unmatched(&entries, filter, list))
			ks_warn(notes, "%s %s matches nothing %s%s", lists[list].option,
				ks_buf_text(&entries), where,
				criteria > 1 ? ", of what the other options select" : "");
	}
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
