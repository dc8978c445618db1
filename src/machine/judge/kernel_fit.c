#include "machine/judge/kernel_fit.h"

#include "base/clock.h"
#include "base/text.h"
#include "machine/filter.h"

/* A live session has little evidence at first, so it waits this long to call a file unchecked. */
#define TIME_FOR_PROOF_NS (5 * KS_NS_PER_S)

bool ks_kernel_has_own_id(const struct ks_machines *machines, const struct ks_kernel *kernel)
{
	return kernel->dso->build_id.len &&
	       (kernel == &machines->host->kernel || machines->header->format_version ||
		!ks_build_id_equal(&kernel->dso->build_id, &machines->host->kernel.dso->build_id));
}

bool ks_kernel_refuse(struct ks_kernel *kernel, char *why)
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
	struct ks_machine *twin =
		machines->ahead ? ks_map_get(&machines->ahead->by_pid, (uint32_t)machine->pid)
				: NULL;

	while (twin && twin->ordinal > machine->ordinal)
		twin = twin->predecessor;
	return twin && twin->ordinal == machine->ordinal ? twin : machine;
}

/* A recorder describes the host by its /proc, unless it is given a file in place of that. */
static bool is_description_copied(const struct ks_machines *machines,
				  const struct ks_machine *machine)
{
	if (machine->pid != KS_HOST_PID)
		return !machine->kernel.description_is_true;
	return machines->is_live ? !!machines->options.kallsyms : !!machine->kernel.given.path;
}

static struct ks_judgement judge(const struct ks_machines *machines, struct ks_machine *machine,
				 const struct ks_kallsyms *syms, enum ks_file_origin origin)
{
	struct ks_kernel *kernel = &machine->kernel;
	struct ks_kernel_evidence evidence = kernel->evidence;

	if (ks_kernel_has_own_id(machines, kernel))
		evidence.build_id = kernel->dso->build_id;
	evidence.description_is_copied = is_description_copied(machines, machine);
	/*
	 * The default guest's mapping was made from the recorder's --guestkallsyms, which may be of
	 * another VM. This VM's own kallsyms has better addresses; an image has none.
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
	return ks_kernel_judge(syms, &evidence);
}

static bool has_own_mapping(const struct ks_kernel *kernel)
{
	return kernel->described && !kernel->inherited && kernel->anchor_address;
}

/* perf takes a guest's mapping from files that it was given, which may have been stale. */
static bool needs_no_more_evidence(const struct ks_machines *machines,
				   const struct ks_machine *machine, const struct ks_kallsyms *syms,
				   enum ks_file_origin origin, const struct ks_judgement *judgement)
{
	if (judgement->verdict != KS_PROVED)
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
	KS_MAP_FOR_EACH(site, &kernel->evidence.sites)
		if (ks_symtab_find(&syms->table, site->key - shift))
			return true;
	return false;
}

/* Another VM, or another boot of this one, that the file would give names to as well; or NULL. */
static const struct ks_machine *find_rival(struct ks_machines *machines,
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

		if (other == whole->host || other == machine || !other->kernel.evidence.sites.len ||
		    !(is_same_vm || (origin == KS_FILE_GIVEN && is_chosen(whole, other))))
			continue;

		struct ks_judgement judgement = judge(whole, other, syms, origin);

		if (judgement.verdict != KS_REFUTED && !judgement.shift &&
		    ran_in(&other->kernel, syms, 0))
			return other;
	}
	return NULL;
}

/* Why a file is not used, for the caller to free; or NULL if it is. */
static char *objection(struct ks_machines *machines, struct ks_machine *machine,
		       const struct ks_kallsyms *syms, const char *path, enum ks_file_origin origin,
		       const struct ks_judgement *judgement)
{
	if (judgement->verdict == KS_REFUTED)
		return ks_format(
			"%s is from another kernel or boot (%s), so it is not used; give a "
			"copy of /proc/kallsyms from the boot that was recorded",
			path, judgement->why);
	if (origin == KS_FILE_FOUND && judgement->verdict != KS_PROVED && !judgement->fits_copy)
		return ks_format(
			"nothing in the recording shows that %s is of its kernel; if it is, "
			"name it with %s",
			path, machine->pid == KS_HOST_PID ? "--kallsyms" : "--guestvmlinux");
	if (machine->pid == KS_HOST_PID || judgement->by_landmarks || judgement->shift ||
	    has_own_mapping(&machine->kernel) || !ks_kallsyms_is_randomised(syms))
		return NULL;

	const struct ks_machine *rival = find_rival(machines, machine, syms, origin);

	if (rival && rival->pid == machine->pid)
		return ks_format(
			"the VM had several boots, and nothing shows which one %s is from; "
			"record each boot by itself",
			path);
	return rival ? ks_format("%s is right for one at most of several VMs, and nothing shows "
				 "for which; choose that VM with -p or --vm, or use --guestmount",
				 path)
		     : NULL;
}

static char *doubt_about(const struct ks_kallsyms *syms, const char *path,
			 const struct ks_kernel *kernel, const struct ks_judgement *judgement)
{
	bool is_linux = syms->text || syms->stext;

	if (is_linux && !syms->etext)
		return ks_format("%s has no _etext, so it seems cut short, and some are missing; "
				 "copy it again",
				 path);
	if (judgement->verdict == KS_PROVED)
		return NULL;
	if (is_linux && syms->as_linked && !kernel->anchor_address)
		return ks_format(
			"they are those of %s, which fits only a boot with nokaslr, and the "
			"recording does not say where the kernel was loaded",
			path);
	return ks_format("they are those of %s, which nothing in the recording can prove or refute",
			 path);
}

bool ks_machine_use_if_right(struct ks_machines *machines, struct ks_machine *machine,
			     const struct ks_kallsyms *syms, const char *path,
			     enum ks_file_origin origin)
{
	struct ks_kernel *kernel = &machine->kernel;
	bool is_first = !kernel->judged_news;

	/* Kernels are loaded side by side, and one's verdict can depend on the others. */
	pthread_mutex_lock(&machines->judging);

	struct ks_judgement judgement = judge(machines, machine, syms, origin);
	bool is_final = needs_no_more_evidence(machines, machine, syms, origin, &judgement);

	if (!is_final && machines->look_ahead)
		machines->look_ahead(machines->look_ahead_context, true);

	struct ks_machine *whole = is_final ? machine : ks_machine_at_the_end(machines, machine);

	if (whole != machine)
		judgement = judge(machines->ahead, whole, syms, origin);
	/* What the recording itself carries is proved by that. */
	if (origin == KS_FILE_KEPT && judgement.verdict == KS_UNCHECKED)
		judgement.verdict = KS_PROVED;

	char *why_not = objection(machines, whole, syms, path, origin, &judgement);

	pthread_mutex_unlock(&machines->judging);
	if (why_not)
		return ks_kernel_refuse(kernel, why_not);
	kernel->symbols = syms;
	kernel->shift = judgement.shift;
	kernel->origin = origin;
	kernel->verdict = judgement.verdict;
	if (machines->is_live && judgement.fits_copy && judgement.verdict == KS_UNCHECKED &&
	    is_first)
		kernel->doubt_due_ns = ks_clock_ns(CLOCK_MONOTONIC) + TIME_FOR_PROOF_NS;
	kernel->judged_news = is_final || whole != machine ? UINT64_MAX : kernel->evidence.news;
	kernel->dso->source = ks_strdup(path);
	free(kernel->dso->doubt);
	kernel->dso->doubt = doubt_about(syms, path, kernel, &judgement);
	return true;
}

bool ks_machine_judge_again(struct ks_machines *machines, struct ks_machine *machine)
{
	struct ks_kernel *kernel = &machine->kernel;
	uint64_t news = kernel->evidence.news;

	if (KS_LIKELY(!kernel->symbols || news <= kernel->judged_news ||
		      news - kernel->judged_news <= kernel->judged_news / 8))
		return false;

	KS_AUTO_FREE char *path = KS_TAKE(kernel->dso->source);
	KS_AUTO_FREE char *doubt = KS_TAKE(kernel->dso->doubt);

	ks_machine_use_if_right(machines, machine, KS_TAKE(kernel->symbols), path, kernel->origin);
	return ks_text_compare(doubt, kernel->dso->doubt);
}

bool ks_kallsyms_same_layout(const struct ks_kallsyms *a, const struct ks_kallsyms *b)
{
	const uint64_t size = a->etext - a->stext, probes = 64;

	if (size != b->etext - b->stext)
		return false;
	for (uint64_t i = 0; i < probes; i++) {
		const struct ks_symbol *x = ks_symtab_find(&a->table, a->stext + size / probes * i),
				       *y = ks_symtab_find(&b->table, b->stext + size / probes * i);

		if (ks_text_compare(x ? x->name : NULL, y ? y->name : NULL))
			return false;
	}
	return true;
}
