#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "capture/guests/guest.h"
#include "capture/vms/vms.h"
#include "cli/command.h"

#define FLUSH_BYTES 65536

struct kallsyms_args {
	struct ks_strings vms;
	struct ks_ints pids;
	const char *image;
};

static const struct ks_option options[] = {
	KS_OPT(struct kallsyms_args, vms, .name = "vm", .value = "NAME",
	       .help = "the VM to read; needless if only one runs"),
	KS_OPT(struct kallsyms_args, pids, .name = "pid", .letter = 'p', .value = "PID",
	       .help = "the same, by the pid of its VMM"),
	KS_OPT(struct kallsyms_args, image, .name = "ram", .value = "FILE",
	       .help = "read a raw image of a guest's RAM instead, such as a snapshot"),
	{ 0 },
};

static int choose_vm(const struct ks_vms *vms, const struct kallsyms_args *args,
		     const struct ks_vm **out, struct ks_error *err)
{
	KS_SCOPED(ks_ints) named = { 0 };
	KS_AUTO_FREE char *blind_spot = ks_explain_unseen_vms(vms);
	size_t count = 0;

	KS_TRY(ks_vms_choose(vms, &args->vms, &named, err));
	KS_TRY(ks_vms_check_pids(vms, &args->pids, err));
	KS_VEC_FOR_EACH(vm, &vms->list) {
		if (ks_vm_is_chosen(*vm, &args->pids, &args->vms)) {
			*out = *vm;
			count++;
		}
	}
	if (count > 1)
		return ks_fail(err, -EINVAL,
			       "choose one VM with --vm or -p; `kvmscope list` shows them");
	if (!count)
		return ks_fail(err, -ESRCH, "no VM %s%s",
			       blind_spot ? "was found: "
					  : "is running; start one, or give --ram an image",
			       blind_spot ?: "");
	return 0;
}

static void put_address(uint8_t *to, uint64_t address)
{
	for (int digit = 15; digit >= 0; digit--, address >>= 4)
		to[digit] = (uint8_t) "0123456789abcdef"[address & 15];
}

static void flush(struct ks_buf *lines)
{
	if (lines->len)
		fwrite(lines->items, 1, lines->len, stdout);
	lines->len = 0;
}

/* Names come from the guest, and a line break in one must not forge a line. */
static void put_symbol(struct ks_buf *lines, uint64_t address, char type, const char *name,
		       const char *module)
{
	uint8_t *head = ks_buf_zeroes(lines, 19);

	put_address(head, address);
	head[16] = head[18] = ' ';
	head[17] = type > ' ' && type <= '~' ? (uint8_t)type : '?';
	ks_text_printable(lines, name);
	if (module) {
		ks_buf_put(lines, "\t[", 2);
		ks_text_printable(lines, module);
		ks_buf_u8(lines, ']');
	}
	ks_buf_u8(lines, '\n');
	if (lines->len >= FLUSH_BYTES)
		flush(lines);
}

static void put_list(struct ks_buf *lines, const struct ks_kallsyms_list *list, const char *module)
{
	KS_VEC_FOR_EACH(entry, &list->entries)
		put_symbol(lines, entry->address, entry->type, ks_kallsyms_entry_name(list, entry),
			   module);
}

static void print_guest(struct ks_cli *cli, const struct ks_guest *guest)
{
	struct ks_guest_kernel *kernel = guest->kernel;
	KS_SCOPED(ks_guest_modules) modules = { 0 };
	KS_SCOPED(ks_buf) lines = { 0 };

	put_list(&lines, &kernel->symbols, NULL);
	if (kernel->obstacle)
		ks_warn(&cli->notes, "its modules are left out: %s", kernel->obstacle);
	if (!ks_guest_modules_list(kernel, &modules))
		ks_warn(&cli->notes, "its list of modules is changing or not resident, so some may "
				     "be missing; try again");
	KS_VEC_FOR_EACH(module, &modules) {
		KS_SCOPED(ks_kallsyms_list) symbols = { 0 };

		ks_guest_module_symbols(kernel, module, &symbols);
		put_list(&lines, &symbols, module->name);
	}
	flush(&lines);
}

static int open_vm(struct ks_cli *cli, const struct kallsyms_args *args, struct ks_guest **out,
		   struct ks_error *err)
{
	KS_AUTO(ks_guest_bpf) bpf = ks_guest_bpf_new((struct ks_guest_bpf_options){ 0 });
	KS_SCOPED(ks_vms) vms = { 0 };
	const struct ks_vm *vm = NULL;

	ks_vms_scan(&vms);
	KS_TRY(choose_vm(&vms, args, &vm, err));

	int ret = ks_guest_open(vm->pid, bpf, false, out, err);

	ks_guest_bpf_tell(bpf, &cli->notes);
	if (ret)
		return ks_error_prefix(err, "no symbols for VM %s", vm->name);
	if (!(*out)->kvm)
		ks_detail(&cli->notes, "its RAM was found among its VMM's mappings: %s",
			  (*out)->why_not.msg);
	ks_detail(&cli->notes, "finding its kernel took %" PRIu64 " reads of its RAM",
		  ks_vmm_memory_reads((*out)->memory));
	return 0;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct kallsyms_args *args = parsed;
	KS_AUTO(ks_guest) guest = NULL;

	if (args->image && (args->vms.len || args->pids.len))
		return ks_fail(err, -EINVAL, "--ram takes the place of --vm and -p");
	KS_TRY(args->image ? ks_guest_open_image(args->image, &guest, err)
			   : open_vm(cli, args, &guest, err));
	ks_detail(&cli->notes, "it runs Linux %s, with the build-id %s", guest->kernel->release,
		  ks_build_id_hex(&guest->kernel->build_id).text);
	print_guest(cli, guest);
	ks_cli_show_notes(cli);
	return KS_EXIT_OK;
}

static const char *const examples[] = {
	"save a guest's symbols, for perf or for a debugger",
	"kvmscope kallsyms --vm db > db.kallsyms",
	NULL,
};

const struct ks_command ks_cmd_kallsyms = {
	.name = "kallsyms",
	.summary = "print a running guest's kernel symbols, read from its memory",
	.topic = KS_TOPIC_OTHER,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct kallsyms_args),
	.run = run,
};
