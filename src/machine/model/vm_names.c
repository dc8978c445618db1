#include "machine/model/vm_names.h"

#include "base/text.h"

/* The words of an interned id. */
enum { ID_NAME, ID_PID, ID_START };

/* perf records no start times, but its events show when a pid goes to a new process. */
static bool is_same_vm(const struct ks_machine *a, const struct ks_machine *b)
{
	if (a->start_time_ns && b->start_time_ns)
		return a->start_time_ns == b->start_time_ns;
	return !a->leader || !b->leader || a->leader->process == b->leader->process;
}

static const char *command_of(const struct ks_machine *vm)
{
	return vm->leader && vm->leader->comm ? vm->leader->comm : "vm";
}

static bool is_namesake(const struct ks_machine *a, const struct ks_machine *b)
{
	return a->name || b->name ? !ks_text_compare(a->name, b->name)
				  : !strcmp(command_of(a), command_of(b));
}

static uint32_t count_earlier_vms(const struct ks_machine *vm, bool only_namesakes)
{
	uint32_t count = 0;

	for (const struct ks_machine *at = vm; at->predecessor; at = at->predecessor)
		count += !is_same_vm(at, at->predecessor) &&
			 (!only_namesakes || is_namesake(vm, at->predecessor));
	return count;
}

uint32_t ks_machine_pid_reuses(const struct ks_machine *vm)
{
	return count_earlier_vms(vm, false);
}

const char *ks_machine_plain_name(struct ks_machines *machines, const struct ks_machine *vm)
{
	return vm->name ?: ks_machines_pool(machines, ks_format("%s:%d", command_of(vm), vm->pid));
}

const char *ks_machine_name(struct ks_machines *machines, const struct ks_machine *vm)
{
	const char *plain = ks_machine_plain_name(machines, vm);
	uint32_t namesakes = count_earlier_vms(vm, true);

	return namesakes ? ks_machines_pool(machines, ks_format("%s#%u", plain, namesakes + 1))
			 : plain;
}

void ks_vm_labels_fini(struct ks_vm_labels *labels)
{
	ks_interner_fini(&labels->texts);
	ks_interner_fini(&labels->ids);
	ks_interner_fini(&labels->pairs);
	free(labels->names.items);
	ks_map_fini(&labels->first_ids);
	ks_map_fini(&labels->shared_names);
}

static const char *keep(struct ks_vm_labels *labels, char *text)
{
	const char *copy = ks_intern_string(&labels->texts, text);

	free(text);
	return copy;
}

/* @name must be interned, and so is the result. */
static const char *short_name(struct ks_vm_labels *labels, const char *name)
{
	size_t len = ks_vm_short_name_len(name);

	return name[len] ? keep(labels, ks_strndup(name, len)) : name;
}

/* Claims this name and pid for the VM being added, if they are free. @name must be interned. */
static bool take_pair(struct ks_vm_labels *labels, const char *name, int32_t pid)
{
	const uint64_t pair[] = { (uintptr_t)name, (uint32_t)pid };

	return ks_intern(&labels->pairs, pair, sizeof(pair)) == labels->names.len;
}

/* Gives a unique name to @vm, whose id was just interned. Its name must be interned too. */
static void add_vm(struct ks_vm_labels *labels, struct ks_vm_id vm)
{
	uintptr_t shown = (uintptr_t)short_name(labels, vm.name);
	const uint64_t *first = ks_map_get(&labels->first_ids, shown);

	if (!first)
		ks_map_put(&labels->first_ids, shown,
			   (void *)labels->ids.keys.items[labels->names.len].data);
	else if (first[ID_PID] != (uint32_t)vm.pid)
		ks_map_put(&labels->shared_names, shown, labels);

	const char *name = vm.name;

	for (uint32_t nth = 2; !take_pair(labels, name, vm.pid); nth++)
		name = keep(labels, ks_format("%s#%u", vm.name, nth));
	KS_VEC_PUSH(&labels->names, name);
}

struct ks_vm_names ks_vm_labels_get(struct ks_vm_labels *labels, struct ks_vm_id vm)
{
	if (!vm.name)
		return (struct ks_vm_names){ 0 };
	vm.name = ks_intern_string(&labels->texts, vm.name);

	const uint64_t id[] = { [ID_NAME] = (uintptr_t)vm.name,
				[ID_PID] = (uint32_t)vm.pid,
				[ID_START] = vm.start_ns };
	uint32_t number = ks_intern(&labels->ids, id, sizeof(id));

	if (number == labels->names.len)
		add_vm(labels, vm);

	const char *name = labels->names.items[number], *shown = short_name(labels, name);

	/* In exported stacks, "host" is the root of what ran outside any VM. */
	if (!ks_map_get(&labels->shared_names, (uintptr_t)short_name(labels, vm.name)) &&
	    strcmp(shown, "host") != 0)
		return (struct ks_vm_names){ name, shown };
	return (struct ks_vm_names){ name, keep(labels, ks_format("%s:%d", shown, vm.pid)) };
}

static const char *label_of(struct ks_vm_labels *labels, struct ks_machines *machines,
			    const struct ks_machine *vm)
{
	return ks_vm_labels_get(labels,
				(struct ks_vm_id){ ks_machine_name(machines, vm), .pid = vm->pid })
		.label;
}

void ks_vm_labels_add_machines(struct ks_vm_labels *labels, struct ks_machines *machines)
{
	while (labels->machines_added < machines->all.len)
		label_of(labels, machines, machines->all.items[labels->machines_added++]);
}

const char *ks_machine_label(struct ks_vm_labels *labels, struct ks_machines *machines,
			     const struct ks_machine *vm)
{
	ks_vm_labels_add_machines(labels, machines);
	return label_of(labels, machines, vm);
}
