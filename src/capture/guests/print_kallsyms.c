#include "capture/guests/print_kallsyms.h"

#include <inttypes.h>

#include "base/text.h"
#include "capture/vms/vms.h"
#include "guest/kernel/symbols.h"

static int choose_vm(const struct ks_vms *vms, const struct ks_filter *filter,
		     const struct ks_vm **out, struct ks_error *err)
{
	KS_SCOPED(ks_ints) named = { 0 };
	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(vms);
	size_t count = 0;

	KS_TRY(ks_vms_choose(vms, &filter->vms, &named, err));
	KS_TRY(ks_vms_check_pids(vms, &filter->pids, err));
	KS_VEC_FOR_EACH(vm, &vms->list) {
		if (ks_vm_is_chosen(*vm, &filter->pids, &filter->vms)) {
			*out = *vm;
			count++;
		}
	}
	if (count > 1)
		return ks_fail(err, -EINVAL,
			       "choose one VM with --vm or -p; `kvmscope list` shows them");
	if (!count)
		return ks_fail(err, -ESRCH, "no VM %s%s",
			       why_unseen ? "was found: "
					  : "is running; start one, or give --ram an image",
			       why_unseen ?: "");
	return 0;
}

static void put_address(uint8_t *to, uint64_t address)
{
	for (int digit = 15; digit >= 0; digit--, address >>= 4)
		to[digit] = (uint8_t) "0123456789abcdef"[address & 15];
}

/* Names come from the guest, and a line break in one must not forge a line. */
static void put_symbol(struct ks_buf *line, uint64_t address, char type, const char *name,
		       const char *module)
{
	uint8_t *head = ks_buf_zeroes(line, 19);

	put_address(head, address);
	head[16] = head[18] = ' ';
	head[17] = type > ' ' && type <= '~' ? (uint8_t)type : '?';
	ks_text_printable(line, name);
	if (module) {
		ks_buf_put(line, "\t[", 2);
		ks_text_printable(line, module);
		ks_buf_u8(line, ']');
	}
	ks_buf_u8(line, '\n');
}

static void put_list(FILE *out, const struct ks_kallsyms_list *list, uint64_t shift,
		     const char *module)
{
	KS_SCOPED(ks_buf) line = { 0 };

	KS_VEC_FOR_EACH(entry, &list->entries) {
		if (!entry->name_len)
			continue;
		line.len = 0;
		put_symbol(&line, ks_kallsyms_shifted(entry->address, shift), entry->type,
			   ks_kallsyms_entry_name(list, entry), module);
		fwrite_unlocked(line.items, 1, line.len, out);
	}
}

void ks_guest_print_kallsyms(FILE *out, const struct ks_guest *guest, struct ks_notes *notes)
{
	struct ks_guest_kernel *kernel = guest->kernel;
	KS_SCOPED(ks_guest_modules) modules = { 0 };

	ks_detail(notes, "it runs Linux %s, with the build-id %s", kernel->release,
		  ks_build_id_hex(&kernel->build_id).text);
	put_list(out, &kernel->symbols->list, kernel->shift, NULL);
	if (!kernel->symbols->is_complete)
		ks_warn(notes, "some symbols are left out: %s", KS_PARTLY_RESIDENT_SYMBOLS);
	if (kernel->at.module_printer && !ks_guest_lists_modules(kernel))
		ks_warn(notes, "the symbols of modules are left out: %s",
			kernel->obstacle ?: "their list was not found, or its form is unknown");
	if (!ks_guest_modules_list(kernel, &modules))
		ks_warn(notes, "its list of modules is changing or not resident, so some may "
			       "be missing; try again");
	KS_VEC_FOR_EACH(module, &modules) {
		KS_SCOPED(ks_kallsyms_list) symbols = { 0 };

		ks_guest_module_symbols(kernel, module, &symbols);
		put_list(out, &symbols, 0, module->name);
	}
}

int ks_guest_open_chosen(const struct ks_filter *filter, struct ks_notes *notes,
			 struct ks_guest **out, struct ks_error *err)
{
	KS_AUTO(ks_guest_bpf) bpf = ks_guest_bpf_new((struct ks_guest_bpf_options){ 0 });
	KS_SCOPED(ks_vms) vms = { 0 };
	const struct ks_vm *vm = NULL;

	ks_vms_scan(&vms);
	KS_TRY(choose_vm(&vms, filter, &vm, err));

	int ret = ks_guest_open(vm->pid, bpf, false, out, err);

	ks_guest_bpf_tell(bpf, notes);
	if (ret)
		return ks_error_prefix(err, "no symbols for VM %s", vm->name);
	if (!(*out)->kvm)
		ks_detail(notes, "its RAM was found among its VMM's mappings: %s",
			  (*out)->bpf_error.msg);
	ks_detail(notes, "finding its kernel took %" PRIu64 " reads of its RAM",
		  ks_vmm_memory_reads((*out)->memory));
	return 0;
}
