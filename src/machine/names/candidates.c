#include "machine/names/candidates.h"

#include "base/clock.h"
#include "base/text.h"
#include "machine/model/filter.h"

/* A live session has little evidence at first, so it waits this long to call a file unchecked. */
#define TIME_FOR_PROOF_NS (5 * KS_NS_PER_S)

bool ks_kernel_has_own_id(const struct ks_machines *machines, const struct ks_kernel *kernel)
{
	return kernel->dso->build_id.len &&
	       (kernel == &machines->host->kernel || machines->header->format_version ||
		!ks_build_id_equal(&kernel->dso->build_id, &machines->host->kernel.dso->build_id));
}

char *ks_dso_describe(struct ks_machines *machines, const struct ks_dso *dso)
{
	if (dso->kind != KS_DSO_KERNEL)
		return ks_strdup(dso->name);
	if (dso->machine == machines->host)
		return ks_strdup("the host's kernel");
	return ks_format("the kernel of VM %s", ks_machine_name(machines, dso->machine));
}

bool ks_kernel_reject(struct ks_kernel *kernel, char *why)
{
	if (kernel->dso->doubt)
		free(why);
	else
		kernel->dso->doubt = why;
	return false;
}

struct ks_machine *ks_machine_at_the_end(const struct ks_machines *machines,
					 struct ks_machine *machine)
{
	struct ks_machine *later =
		machines->ahead ? ks_map_get(&machines->ahead->by_pid, (uint32_t)machine->pid)
				: NULL;

	while (later && later->ordinal > machine->ordinal)
		later = later->predecessor;
	return later && later->ordinal == machine->ordinal ? later : machine;
}

/* A recorder describes the host from /proc, unless it was given a file instead. */
static bool is_description_copied(const struct ks_machines *machines,
				  const struct ks_machine *machine)
{
	if (machine->pid != KS_HOST_PID)
		return !machine->kernel.description_is_true;
	return machines->is_live ? !!machines->options.kallsyms : !!machine->kernel.given.path;
}

static struct ks_verification verify(const struct ks_machines *machines, struct ks_machine *machine,
				     const struct ks_kallsyms *syms, enum ks_file_origin origin)
{
	struct ks_kernel *kernel = &machine->kernel;
	struct ks_kernel_evidence evidence = kernel->evidence;

	if (ks_kernel_has_own_id(machines, kernel))
		evidence.build_id = kernel->dso->build_id;
	evidence.description_is_copied = is_description_copied(machines, machine);
	/*
	 * The default guest's mapping was made from the recorder's --guestkallsyms, which may be
	 * another VM's. This VM's own kallsyms has better addresses, whereas an image has none.
	 */
	if (kernel->described &&
	    (!kernel->inherited || origin != KS_FILE_OF_MACHINE || syms->as_linked)) {
		evidence.anchor = kernel->anchor;
		evidence.anchor_address = kernel->anchor_address;
		/* An old perf ends the mapping where the first module begins. */
		evidence.end = ks_maps_find(&kernel->modules, kernel->end) ? 0 : kernel->end;
	}
	if (!kernel->inherited)
		evidence.names = ks_symtab_settled(&kernel->dso->recorded);
	return ks_kallsyms_verify(syms, &evidence);
}

static bool has_own_mapping(const struct ks_kernel *kernel)
{
	return kernel->described && !kernel->inherited && kernel->anchor_address;
}

/* Whether a proof is final. A guest's mapping alone is not enough, as perf may have copied it. */
static bool needs_no_more_evidence(const struct ks_machines *machines,
				   const struct ks_machine *machine, const struct ks_kallsyms *syms,
				   enum ks_file_origin origin, const struct ks_verification *result)
{
	if (result->verdict != KS_PROVED)
		return false;
	if (origin == KS_FILE_FOUND || origin == KS_FILE_KEPT)
		return true;
	return has_own_mapping(&machine->kernel) && syms->build_id.len &&
	       ks_kernel_has_own_id(machines, &machine->kernel) &&
	       (machine == machines->host ||
		(machine->kernel.description_is_true && !machines->is_live));
}

static bool is_chosen(struct ks_machines *machines, const struct ks_machine *vm)
{
	const struct ks_filter filter = { .pids = machines->chosen_pids,
					  .vms = machines->chosen_vms };

	return vm->leader && ks_filter_takes_thread(&filter, machines, vm->leader);
}

static bool ran_in(const struct ks_kernel *kernel, const struct ks_kallsyms *syms, uint64_t shift)
{
	KS_MAP_FOR_EACH(ip, &kernel->evidence.ips)
		if (ks_kallsyms_find(syms, ip->key - shift).name)
			return true;
	return false;
}

/* Returns another VM, or another boot of this one, that the file would match too; or NULL. */
static const struct ks_machine *find_other_match(struct ks_machines *machines,
						 const struct ks_machine *machine,
						 const struct ks_kallsyms *syms,
						 enum ks_file_origin origin)
{
	struct ks_machines *whole = machines->ahead ?: machines;

	whole->chosen_pids = machines->chosen_pids;
	whole->chosen_vms = machines->chosen_vms;
	KS_VEC_FOR_EACH(item, &whole->all) {
		struct ks_machine *other = *item;
		bool is_same_vm = other->pid == machine->pid;

		if (other == whole->host || other == machine || !other->kernel.evidence.ips.len ||
		    !(is_same_vm || (origin == KS_FILE_GIVEN && is_chosen(whole, other))))
			continue;

		struct ks_verification result = verify(whole, other, syms, origin);

		if (result.verdict != KS_REFUTED && !result.shift &&
		    ran_in(&other->kernel, syms, 0))
			return other;
	}
	return NULL;
}

/* Returns why the file must not be used, which the caller frees, or NULL if it may be. */
static char *reason_to_reject(struct ks_machines *machines, struct ks_machine *machine,
			      const struct ks_kallsyms *syms, const char *path,
			      enum ks_file_origin origin, const struct ks_verification *result)
{
	if (result->verdict == KS_REFUTED)
		return ks_format(
			"%s is from another kernel or boot (%s), so it is not used; give a "
			"copy of /proc/kallsyms from the boot that was recorded",
			path, result->why);
	if (origin == KS_FILE_FOUND && result->verdict != KS_PROVED && !result->matches_copy)
		return ks_format(
			"nothing in the recording shows that %s is of its kernel; if it is, "
			"name it with %s",
			path, machine->pid == KS_HOST_PID ? "--kallsyms" : "--guestvmlinux");
	if (machine->pid == KS_HOST_PID || result->by_observation || result->shift ||
	    has_own_mapping(&machine->kernel) || !ks_kallsyms_is_randomised(syms))
		return NULL;

	const struct ks_machine *other = find_other_match(machines, machine, syms, origin);

	if (other && other->pid == machine->pid)
		return ks_format(
			"the VM had several boots, and nothing shows which one %s is from; "
			"record each boot by itself",
			path);
	return other ? ks_format("%s is right for one at most of several VMs, and nothing shows "
				 "for which; choose that VM with -p or --vm, or use --guestmount",
				 path)
		     : NULL;
}

static char *doubt_about(const struct ks_kallsyms *syms, const char *path,
			 const struct ks_kernel *kernel, const struct ks_verification *result)
{
	bool is_linux = ks_kallsyms_text(syms);

	if (is_linux && !syms->etext)
		return ks_format("%s has no _etext, so it seems cut short, and some are missing; "
				 "copy it again",
				 path);
	if (result->verdict == KS_PROVED)
		return NULL;
	if (is_linux && syms->as_linked && !kernel->anchor_address)
		return ks_format(
			"they are those of %s, which fits only a boot with nokaslr, and the "
			"recording does not say where the kernel was loaded",
			path);
	return ks_format("they are those of %s, which nothing in the recording can prove or refute",
			 path);
}

bool ks_machine_try_symbols(struct ks_machines *machines, struct ks_machine *machine,
			    const struct ks_kallsyms *syms, const char *path,
			    enum ks_file_origin origin)
{
	struct ks_kernel *kernel = &machine->kernel;
	bool is_first = !kernel->verified_weight;

	/*
	 * Kernels are loaded in parallel, and the verdict for one can depend on the others. Once
	 * the recorded names are settled, verify() writes nothing, and so needs no lock.
	 */
	pthread_mutex_lock(&machines->verify_lock);
	ks_symtab_settled(&kernel->dso->recorded);
	pthread_mutex_unlock(&machines->verify_lock);

	struct ks_verification result = verify(machines, machine, syms, origin);
	bool is_final = needs_no_more_evidence(machines, machine, syms, origin, &result);

	pthread_mutex_lock(&machines->verify_lock);
	if (!is_final && machines->look_ahead)
		machines->look_ahead(machines->look_ahead_context, true);

	struct ks_machine *whole = is_final ? machine : ks_machine_at_the_end(machines, machine);

	if (whole != machine)
		result = verify(machines->ahead, whole, syms, origin);
	/* A file that is a part of the recording needs no further proof. */
	if (origin == KS_FILE_KEPT && result.verdict == KS_UNCHECKED)
		result.verdict = KS_PROVED;

	char *why_not = reason_to_reject(machines, whole, syms, path, origin, &result);

	pthread_mutex_unlock(&machines->verify_lock);
	if (why_not)
		return ks_kernel_reject(kernel, why_not);
	kernel->symbols = syms;
	kernel->shift = result.shift;
	kernel->origin = origin;
	kernel->verdict = result.verdict;
	if (machines->is_live && result.matches_copy && result.verdict == KS_UNCHECKED && is_first)
		kernel->doubt_due_ns = ks_clock_ns(CLOCK_MONOTONIC) + TIME_FOR_PROOF_NS;
	kernel->verified_weight =
		is_final || whole != machine ? UINT64_MAX : kernel->evidence.weight;
	kernel->dso->source = ks_strdup(path);
	free(kernel->dso->doubt);
	kernel->dso->doubt = doubt_about(syms, path, kernel, &result);
	return true;
}

bool ks_machine_reverify(struct ks_machines *machines, struct ks_machine *machine)
{
	struct ks_kernel *kernel = &machine->kernel;
	uint64_t weight = kernel->evidence.weight;

	if (KS_LIKELY(!kernel->symbols || weight <= kernel->verified_weight ||
		      weight - kernel->verified_weight <= kernel->verified_weight / 8))
		return false;

	KS_AUTO_FREE char *path = KS_TAKE(kernel->dso->source);
	KS_AUTO_FREE char *doubt = KS_TAKE(kernel->dso->doubt);

	ks_machine_try_symbols(machines, machine, KS_TAKE(kernel->symbols), path, kernel->origin);
	return ks_text_compare(doubt, kernel->dso->doubt);
}

bool ks_kallsyms_same_layout(const struct ks_kallsyms *a, const struct ks_kallsyms *b)
{
	const uint64_t size = a->etext - a->stext, probes = 64;

	if (size != b->etext - b->stext)
		return false;
	for (uint64_t i = 0; i < probes; i++) {
		if (ks_text_compare(ks_kallsyms_find(a, a->stext + size / probes * i).name,
				    ks_kallsyms_find(b, b->stext + size / probes * i).name))
			return false;
	}
	return true;
}
