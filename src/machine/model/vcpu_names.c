#include "machine/model/vcpu_names.h"

#include "base/text.h"

/* The names that QEMU, Firecracker, Cloud Hypervisor, crosvm and kvmtool give vCPU threads. */
int32_t ks_vcpu_index_of_thread_name(const char *comm)
{
	static const char *const forms[][2] = {
		{ "CPU ", "/KVM" },    { "fc_vcpu ", "" },  { "vcpu", "" },
		{ "crosvm_vcpu", "" }, { "kvm-vcpu-", "" },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(forms); i++) {
		if (!ks_starts_with(comm, forms[i][0]))
			continue;

		const char *number = comm + strlen(forms[i][0]);
		size_t digits = strspn(number, "0123456789");

		if (digits && digits < 6 && !strcmp(number + digits, forms[i][1]))
			return (int32_t)strtol(number, NULL, 10);
	}
	return -1;
}

/* vhost workers are kernel threads up to Linux 6.3, and threads of the VMM after that. */
int32_t ks_vmm_pid_of_helper_name(const char *comm)
{
	static const char *const prefixes[] = { "vhost-", "kvm-pit/" };
	int32_t pid;

	for (size_t i = 0; comm && i < KS_ARRAY_LEN(prefixes); i++)
		if (ks_starts_with(comm, prefixes[i]) &&
		    ks_parse_s32(comm + strlen(prefixes[i]), &pid))
			return pid;
	return -1;
}
