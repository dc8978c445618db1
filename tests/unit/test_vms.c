#include "helpers.h"

#include "capture/vms/vm_identity.h"
#include "capture/vms/vms.h"

#define ID "4f9c2a7be01d5c33a8d1f0e6b7c94d2e4f9c2a7be01d5c33a8d1f0e6b7c94d2e"
#define UID "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"

static const struct {
	const char *line, *cgroup; /* words are parted by | */
	const char *vmm, *name;	   /* NULL: it has no name */
} processes[] = {
	{ "/usr/bin/qemu-system-x86_64|-name|web|-m|256", NULL, "qemu", "web" },
	{ "qemu-system-aarch64|-name|web,debug-threads=on", NULL, "qemu", "web" },
	{ "/usr/libexec/qemu-kvm|-name|guest=ns_db,debug-threads=on", "/kubepods/pod" UID, "qemu",
	  "ns_db" },
	{ "/usr/bin/kvm|-id|100|--name|process=x,guest=a,,b=c", NULL, "qemu", "a,b=c" },
	{ "qemu-system-x86_64|-name|old|-name|new", NULL, "qemu", "new" },
	{ "qemu-system-x86_64|-name|debug-threads=on", NULL, "qemu", NULL },
	{ "qemu-system-x86_64|-names|x|-name", NULL, "qemu", NULL },
	{ "/firecracker|--id|fc-7|--api-sock|/run/x.sock", NULL, "firecracker", "fc-7" },
	{ "firecracker-v1.7|--id=fc-8", NULL, "firecracker", "fc-8" },
	{ "firecracker|--api-sock|/tmp/firecracker.socket", NULL, "firecracker", NULL },
	{ "cloud-hypervisor|--api-socket|path=/run/vms/web.sock", NULL, "cloud-hypervisor", "web" },
	{ "cloud-hypervisor|--api-socket|/run/vms/db/api.sock", NULL, "cloud-hypervisor", "db" },
	{ "cloud-hypervisor|--api-socket|fd=3", "/kata_overhead/" ID, "cloud-hypervisor",
	  "kata-4f9c2a7be01d" },
	{ "crosvm|run|-s|/run/arc.sock", NULL, "crosvm", "arc" },
	{ "crosvm|run|--name|termina|-s|/run/arc.sock", NULL, "crosvm", "termina" },
	{ "kvm_page_table_test|--name|t", NULL, "comm", "t" },
	{ "lkvm|run|--name|small", NULL, "kvmtool", "small" },
	{ "shim", "/kubepods/besteffort/pod" UID "/kata_" ID, "comm", "kata-4f9c2a7be01d" },
	{ "qemu-kvm", "/kubepods.slice/kubepods-pod0b1c2d3e_4f50_6172_8394_a5b6c7d8e9f0.slice/x",
	  "qemu", "pod-" UID },
	{ "own-vmm|--name|mine", "/user.slice", "comm", "mine" },
	{ "own-vmm|--name|", "/user.slice", "comm", NULL },
	{ NULL, NULL, "comm", NULL },
};

static struct ks_vm_identity identify(const char *line, const char *cgroup)
{
	KS_AUTO_FREE char *copy = line ? ks_strdup(line) : NULL;
	KS_SCOPED(ks_strings) words = { 0 };

	for (char *rest = copy, *word; (word = strsep(&rest, "|"));)
		KS_VEC_PUSH(&words, word);
	return ks_vm_identify(42, "comm", &words, cgroup);
}

TEST(vms_are_named_as_their_vmms_have_it)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(processes); i++) {
		KS_SCOPED(ks_vm_identity) found = identify(processes[i].line, processes[i].cgroup);

		assert_string_equal(found.name, processes[i].name ?: "comm:42");
		assert_int_equal(found.is_named, processes[i].name != NULL);
		assert_string_equal(found.vmm, processes[i].vmm);
	}
}

TEST(vms_have_the_aliases_that_their_managers_give)
{
	static const struct {
		const char *line, *cgroup, *uuid, *id;
	} cases[] = {
		{ "qemu-kvm|-name|guest=instance-0000002a|-uuid|" UID "|-smbios|type=1,serial=7",
		  NULL, UID, "" },
		{ "/usr/bin/kvm|-id|100|-name|web|-smbios|type=1,uuid=" UID "|-smbios|type=2", NULL,
		  UID, "100" },
		{ "qemu-kvm|-uuid|0B1C2D3E-4F50-6172-8394-A5B6C7D8E9F0", NULL, UID, "" },
		{ "qemu-kvm|-uuid|00000000-0000-0000-0000-000000000000", NULL, "", "" },
		{ "qemu-kvm|-uuid|" UID "0|-id|1\n", NULL, "", "" },
		{ "qemu-kvm|-device|nvme-ns,uuid=" UID, NULL, "", "" },
		{ "qemu-kvm|-name|sandbox-" ID "|-uuid|" UID, NULL, UID, ID },
		{ "cloud-hypervisor|--platform|num_pci_segments=2,uuid=" UID, "/kata_overhead/" ID,
		  UID, ID },
		{ "crosvm|run|--smbios|serial-number=1,uuid=" UID, NULL, UID, "" },
		{ "firecracker|--id|" UID, NULL, UID, "" },
		{ "firecracker|--id|100", NULL, "", "" },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		KS_SCOPED(ks_vm_identity) found = identify(cases[i].line, cases[i].cgroup);

		assert_string_equal(found.aliases.uuid, cases[i].uuid);
		assert_string_equal(found.aliases.id, cases[i].id);
	}
}

TEST(the_kernel_overrules_a_threads_name)
{
	struct ks_vm vm = { 0 };

	ks_vm_set_vcpu(&vm, 4, 101, false);
	ks_vm_set_vcpu(&vm, 0, 100, false);
	ks_vm_set_vcpu(&vm, 0, 101, true);
	assert_int_equal(vm.vcpus.items[0].tid, 101);
	assert_int_equal(vm.vcpus.items[1].id, 4);
	assert_int_equal(vm.vcpus.items[1].tid, -1);

	uint32_t revision = vm.revision;

	ks_vm_set_vcpu(&vm, 0, 100, false);
	ks_vm_set_vcpu(&vm, 4, 101, false);
	ks_vm_set_vcpu(&vm, 0, 101, true);
	assert_int_equal(vm.revision, revision);
	free(vm.vcpus.items);
}

TEST(a_vm_that_ended_unseen_has_a_name_until_it_is_forgotten)
{
	KS_SCOPED(ks_vms) vms = { 0 };
	const struct ks_vm *vm = ks_vms_look_up(&vms, INT32_MAX);

	assert_true(vm->ended);
	assert_string_equal(vm->name, "vm:2147483647");
	ks_vms_forget_ended(&vms);
	assert_ptr_equal(ks_vms_find(&vms, INT32_MAX), vm);
	ks_vms_forget_ended(&vms);
	assert_null(ks_vms_find(&vms, INT32_MAX));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(vms_are_named_as_their_vmms_have_it),
		cmocka_unit_test(vms_have_the_aliases_that_their_managers_give),
		cmocka_unit_test(the_kernel_overrules_a_threads_name),
		cmocka_unit_test(a_vm_that_ended_unseen_has_a_name_until_it_is_forgotten),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
