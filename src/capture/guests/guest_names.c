#include "capture/guests/guest_names.h"

#include "base/parallel.h"
#include "capture/guests/guest_tracker.h"
#include "guest/kernel/symbols.h"
#include "machine/verify/verify.h"

struct known_vm {
	int32_t pid;
	uint64_t start_time_ns;
	struct ks_guest_tracker *tracker;
	bool is_64_bit, is_wanted, has_rebooted;
	bool spans_boots;      /* the addresses since the last update may be of either */
	uint64_t followed_kvm; /* its key in BPF's maps while that follows its tasks, or 0 */

	/* The user's file for it, and whether that fits this boot. */
	struct ks_kernel_file mounted; /* from --guestmount */
	bool mount_was_read;
	struct ks_kernel_evidence evidence;
	uint64_t judged_news;
	struct ks_verification judgement;
	bool uses_file;
};

struct ks_guest_names {
	const struct ks_symbol_options *options;
	struct ks_notes *notes;
	struct ks_kernel_file given;
	struct ks_guest_finder finder;
	struct ks_map by_pid;
	KS_VEC(struct known_vm *) due;
	bool follows_tasks;
};

static void drop_tasks(struct ks_guest_names *names, struct known_vm *known)
{
	if (known->followed_kvm)
		ks_guest_bpf_remove(names->finder.bpf, known->followed_kvm);
	known->followed_kvm = 0;
}

static void free_known(struct ks_guest_names *names, struct known_vm *known)
{
	if (!known)
		return;
	drop_tasks(names, known);
	ks_kernel_file_fini(&known->mounted);
	ks_kernel_evidence_fini(&known->evidence);
	ks_guest_tracker_free(known->tracker);
	free(known);
}

void ks_guest_names_free(struct ks_guest_names *names)
{
	if (!names)
		return;
	KS_MAP_FOR_EACH(slot, &names->by_pid)
		free_known(names, slot->value);
	ks_map_fini(&names->by_pid);
	free(names->due.items);
	ks_kernel_file_fini(&names->given);
	ks_guest_bpf_free(names->finder.bpf);
	ks_btf_file_free(names->finder.btf);
	free(names);
}

int ks_guest_names_open(const struct ks_symbol_options *options, struct ks_notes *notes,
			struct ks_guest_names **out, struct ks_error *err)
{
	const char *path = options->guestkallsyms ?: options->guestvmlinux;
	struct ks_kernel_file given = { 0 };
	KS_AUTO(ks_btf_file) btf = NULL;

	KS_TRY(ks_btf_file_open(options->guest_btf, &btf, err));
	if (path)
		ks_kernel_file_read(&given, path);
	if (path && !given.symbols) {
		*err = given.err;
		ks_kernel_file_fini(&given);
		return err->code ?: ks_fail(err, -ENODATA, "%s holds no symbols", path);
	}

	struct ks_guest_bpf *bpf = ks_guest_bpf_new((struct ks_guest_bpf_options){ 0 });

	*out = KS_NEW(struct ks_guest_names);
	**out = (struct ks_guest_names){ options, notes, given,
					 .finder = ks_guest_finder_of_host(
						 bpf, options->no_guest_memory, false) };
	(*out)->finder.btf = KS_TAKE(btf);
	return 0;
}

static struct known_vm *find_known(const struct ks_guest_names *names, const struct ks_vm *vm)
{
	struct known_vm *known = vm ? ks_map_get(&names->by_pid, (uint32_t)vm->pid) : NULL;

	return known && known->start_time_ns == vm->start_time_ns ? known : NULL;
}

void ks_guest_names_want_kernel(struct ks_guest_names *names, const struct ks_vm *vm)
{
	struct known_vm *known = find_known(names, vm);

	if (!known) {
		/* The pid of this VM belongs to another by now. */
		if (vm->ended && ks_map_get(&names->by_pid, (uint32_t)vm->pid))
			return;
		free_known(names, ks_map_remove(&names->by_pid, (uint32_t)vm->pid));
		known = KS_NEW(struct known_vm);
		known->pid = vm->pid;
		known->start_time_ns = vm->start_time_ns;
		known->tracker = ks_guest_tracker_new(&names->finder, vm->pid);
		ks_map_put(&names->by_pid, (uint32_t)vm->pid, known);
	}
	known->is_wanted = true;
}

void ks_guest_names_want(struct ks_guest_names *names, const struct ks_vm *vm, uint64_t gva,
			 enum ks_ip_kind kind)
{
	ks_guest_names_want_kernel(names, vm);

	struct known_vm *known = find_known(names, vm);

	if (!known)
		return;
	known->is_64_bit |= ks_is_kernel_gva(gva);
	ks_guest_tracker_see(known->tracker, gva);
	/* The addresses of user space tell nothing, and would use up the room for evidence. */
	if (ks_is_kernel_gva(gva) || gva <= UINT32_MAX)
		ks_kernel_evidence_add(&known->evidence, gva, kind);
}

bool ks_guest_names_is_64_bit(const struct ks_guest_names *names, const struct ks_vm *vm)
{
	const struct known_vm *known = find_known(names, vm);

	return known && (known->is_64_bit || known->tracker->guest);
}

/* ---- Tasks ---- */

int ks_guest_names_follow_tasks(struct ks_guest_names *names, struct ks_error *err)
{
	if (names->options->no_guest_memory)
		return ks_fail(err, -ECANCELED, "--no-guest-memory was given");
	ks_guest_bpf_free(names->finder.bpf);
	names->finder.bpf = ks_guest_bpf_new(
		(struct ks_guest_bpf_options){ .exits = true, .exits_in_map = true });
	KS_TRY(ks_guest_bpf_load(names->finder.bpf, err));
	KS_TRY(ks_guest_bpf_attach_exits(names->finder.bpf, err));
	names->follows_tasks = true;
	return ks_guest_bpf_exit_threads(names->finder.bpf);
}

/* A guest is added again and again, since it may have got more vCPUs or RAM. */
static void follow_tasks(struct ks_guest_names *names, struct known_vm *known,
			 const struct ks_vm *vm)
{
	struct ks_guest *guest = known->tracker->guest;

	if (!guest || known->spans_boots)
		drop_tasks(names, known);
	if (!guest)
		return;

	const char *obstacle = ks_guest_task_obstacle(guest);
	struct ks_error err;

	if (!obstacle && ks_guest_bpf_add(names->finder.bpf, guest->kvm, vm, guest->kernel, &err))
		obstacle = err.msg;
	if (obstacle)
		ks_warn(names->notes, "the exits of VM %s have no guest task: %s", vm->name,
			obstacle);
	else
		known->followed_kvm = guest->kvm;
}

bool ks_guest_names_has_tasks(const struct ks_guest_names *names, const struct ks_vm *vm)
{
	const struct known_vm *known = find_known(names, vm);

	return known && !known->spans_boots && !known->tracker->is_in_doubt;
}

/* ---- The user's files ---- */

/* Returns the user's file for this VM, or NULL if there is none that has symbols. */
static const struct ks_kernel_file *file_for(const struct ks_guest_names *names,
					     const struct known_vm *known)
{
	if (known->mounted.symbols)
		return &known->mounted;
	return names->given.symbols ? &names->given : NULL;
}

static void add_evidence_from_memory(struct ks_kernel_evidence *evidence, struct ks_guest *guest)
{
	const struct ks_kallsyms *image = guest->kernel->symbols->functions;

	evidence->build_id = guest->kernel->build_id;
	evidence->names = image ? &image->table : NULL;
	evidence->names_shift = guest->kernel->shift;
	evidence->anchor = "_stext";
	evidence->anchor_address = guest->kernel->at.stext;
	evidence->end = guest->kernel->at.etext;
	evidence->weight++;
}

/* Whether the same file might as well be that of another VM, of which it can fit only one. */
static bool has_rival(const struct ks_guest_names *names, const struct known_vm *known)
{
	KS_MAP_FOR_EACH(slot, &names->by_pid) {
		const struct known_vm *other = slot->value;

		if (other != known && file_for(names, other) == file_for(names, known) &&
		    other->is_64_bit == known->is_64_bit && other->judgement.verdict != KS_REFUTED)
			return true;
	}
	return false;
}

/* Returns the reason not to use a file that nothing proves or refutes, or NULL to use it. */
static const char *objection(const struct ks_guest_names *names, const struct known_vm *known)
{
	const struct ks_kallsyms *symbols = file_for(names, known)->symbols;

	if (known->has_rebooted)
		return "it has rebooted";
	if (known->is_64_bit && symbols->as_linked)
		return "nothing shows where KASLR put its kernel";
	if (ks_kallsyms_is_randomised(symbols) && has_rival(names, known))
		return "nothing shows which VM the file is of";
	return NULL;
}

static void decide_on_file(struct ks_guest_names *names, struct known_vm *known,
			   const char *vm_name)
{
	const struct ks_kernel_file *file = file_for(names, known);
	enum ks_verdict verdict = known->judgement.verdict;

	if (!file)
		return;

	const char *why_not = verdict == KS_REFUTED	? known->judgement.why
			      : verdict == KS_UNCHECKED ? objection(names, known)
							: NULL;

	known->uses_file = !why_not;
	if (why_not)
		ks_warn(names->notes, "%s is not used for VM %s: %s", file->path, vm_name, why_not);
	else if (verdict == KS_UNCHECKED)
		ks_warn(names->notes,
			"unchecked names for the kernel of VM %s: they are those of %s, and "
			"kvmscope could not check that it matches this boot",
			vm_name, file->path);
}

/* ---- Updating ---- */

static void look(void *context, size_t index)
{
	const struct ks_guest_names *names = context;
	struct known_vm *known = names->due.items[index];

	if (names->options->guestmount && !known->mount_was_read) {
		KS_AUTO_FREE char *folder =
			ks_format("%s/%d", names->options->guestmount, known->pid);

		ks_kernel_file_read_root(&known->mounted, (struct ks_root){ folder, true });
		known->mount_was_read = true;
	}
	ks_guest_tracker_wait(known->tracker, false);

	const struct ks_kernel_file *file = file_for(names, known);

	/* A table that is not whole is freed when it gains. */
	if (known->tracker->guest && !known->evidence.anchor &&
	    ks_guest_copy_is_whole(known->tracker->guest->kernel->kallsyms_copy))
		add_evidence_from_memory(&known->evidence, known->tracker->guest);
	if (file && known->evidence.weight != known->judged_news)
		known->judgement = ks_kallsyms_verify(file->symbols, &known->evidence);
	known->judged_news = known->evidence.weight;
}

static void begin_round(struct known_vm *known)
{
	known->spans_boots = ks_guest_tracker_update(known->tracker).has_rebooted;
	if (!known->spans_boots)
		return;
	ks_kernel_evidence_fini(&known->evidence);
	known->evidence = (struct ks_kernel_evidence){ 0 };
	known->judgement = (struct ks_verification){ .verdict = KS_UNCHECKED };
	known->judged_news = 0;
	known->has_rebooted = true;
}

static void note_source(struct ks_guest_names *names, const struct known_vm *known,
			const char *vm_name)
{
	const struct ks_error *obstacle = ks_guest_tracker_obstacle(known->tracker, false);

	/* Firmware is expected to have no names. A host that denies access is always worth a
	 * warning. */
	bool is_unexpected = obstacle && (known->is_64_bit ? obstacle->code != -ECANCELED
							   : obstacle->code == -EACCES);

	if (known->tracker->guest)
		ks_warn(names->notes,
			"reading guest memory for names; --no-guest-memory turns that off");
	else if (is_unexpected && !known->uses_file)
		ks_warn(names->notes, "no names come from the memory of VM %s: %s", vm_name,
			obstacle->msg);
}

static void forget_gone(struct ks_guest_names *names, const struct ks_vms *vms)
{
	KS_SCOPED(ks_ints) gone = { 0 };

	KS_MAP_FOR_EACH(slot, &names->by_pid)
		if (!ks_vms_find(vms, (int32_t)slot->key))
			KS_VEC_PUSH(&gone, (int32_t)slot->key);
	KS_VEC_FOR_EACH(pid, &gone)
		free_known(names, ks_map_remove(&names->by_pid, (uint32_t)*pid));
}

void ks_guest_names_update(struct ks_guest_names *names, const struct ks_vms *vms)
{
	forget_gone(names, vms);
	names->due.len = 0;
	KS_MAP_FOR_EACH(slot, &names->by_pid) {
		struct known_vm *known = slot->value;

		if (known->is_wanted) {
			begin_round(known);
			KS_VEC_PUSH(&names->due, known);
		}
		known->is_wanted = false;
	}
	ks_parallel_for(names->due.len, look, names);
	KS_VEC_FOR_EACH(known, &names->due) {
		const char *vm_name = ks_vms_find(vms, (*known)->pid)->name;

		decide_on_file(names, *known, vm_name);
		note_source(names, *known, vm_name);
		if (names->follows_tasks)
			follow_tasks(names, *known, ks_vms_find(vms, (*known)->pid));
	}
}

/* ---- Naming ---- */

static const char *find_in_file(const struct ks_guest_names *names, const struct known_vm *known,
				uint64_t gva)
{
	const struct ks_guest *guest = known->tracker->guest;
	uint64_t shift = known->judgement.shift;
	struct ks_symbol symbol = ks_kallsyms_find(file_for(names, known)->symbols, gva - shift);

	/* A file has the modules of the moment when it was copied, and memory has those of now. */
	if (symbol.module && (shift || (guest && ks_guest_lists_modules(guest->kernel))))
		return NULL;
	return symbol.name;
}

static const struct ks_symbol *find_in_memory(struct ks_guest_tracker *tracker, uint64_t gva)
{
	if (!tracker->guest || !ks_is_kernel_gva(gva) ||
	    (!ks_guest_loads_find(&tracker->loads, gva, 0) &&
	     ks_guest_code_text(tracker->guest->code, gva)))
		return NULL;
	return ks_guest_code_function(tracker->guest->code, gva);
}

const char *ks_guest_names_find(struct ks_guest_names *names, const struct ks_vm *vm, uint64_t gva)
{
	struct known_vm *known = find_known(names, vm);

	if (!known || known->spans_boots)
		return NULL;

	const char *name = known->uses_file ? find_in_file(names, known, gva) : NULL;
	const struct ks_symbol *symbol = name ? NULL : find_in_memory(known->tracker, gva);

	return symbol ? symbol->name : name;
}
