#include "machine/verify/ip_kinds.h"

enum { VMX_CPUID = 10, VMX_IO = 30, VMX_RDMSR = 31, VMX_WRMSR = 32 };
enum { SVM_CPUID = 0x72, SVM_IO = 0x7b, SVM_MSR = 0x7c };
enum { ARM64_HVC = 0x16, ARM64_SYSREG = 0x18 };

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/*
 * Substrings of the functions that cause each kind, in Linux 4.0 to 7. Inlining varies with the
 * configuration, so @possible is generous. A kind without it can come from any function.
 */
static const struct {
	const char *name;
	const char *const *expected, *const *possible;
} functions[KS_IP_KINDS] = {
	[KS_IP_HALT] = { "the HLT exits",
			 WORDS("safe_halt", "native_halt", "default_idle", "kvm_wait"),
			 WORDS("halt", "hlt", "idle", "wait", "dead", "stop_", "crash", "machine_",
			       "early_", "panic", "nmi", "reboot", "shutdown") },
	[KS_IP_MSR] = { "the MSR exits",
			WORDS("write_msr", "read_msr", "wrmsr", "rdmsr", "apic_msr", "lapic_next",
			      "x2apic_send", "apic_eoi"),
			WORDS("msr", "apic", "ipi", "IPI", "pmu", "pmc", "perf_", "switch", "spec",
			      "tsc", "mce", "machine_check", "cpu", "idle", "entry", "fpu", "xfd",
			      "freq", "kvm", "vmx", "svm", "hv_", "intel", "amd", "x86", "arch_",
			      "native_", "sysvec", "clock", "timer", "mtrr", "pat_", "microcode",
			      "base", "nmi", "therm", "rapl", "ibpb", "mitigation", "debug", "step",
			      "syscall_init", "processor", "identify", "setup", "startup") },
	[KS_IP_PORT] = { .expected = WORDS("io_serial_", "io_delay", "ioread", "iowrite",
					   "pci_conf1_", "acpi_pm_read", "rtc_cmos_", "write_port",
					   "read_port", "vp_notify") },
	[KS_IP_CPUID] = { .expected = WORDS("cpuid") },
	/* WFE waits for a lock or another CPU. */
	[KS_IP_ARM64_WFX] = { "the WFI and WFE exits", WORDS("cpu_do_idle"),
			      WORDS("idle", "lock", "spin", "wait", "wake", "delay", "smp_", "cpu",
				    "sched", "poll", "stop", "rcu", "sync", "park", "panic",
				    "secondary", "kpti", "smmu", "bpf") },
	[KS_IP_ARM64_SYSTEM] = { .expected =
					 WORDS("smccc_hvc", "gic_ipi_send", "gic_raise_softirq") },
	/* A tracepoint with several listeners, or one not inlined, fires in a trace function. */
	[KS_IP_KFREE] = { "the tracepoint of kfree", .possible = WORDS("trace") },
	[KS_IP_PAGE_ALLOC] = { "the page allocator's tracepoint",
			       WORDS("__alloc_pages", "__alloc_frozen_pages"),
			       WORDS("trace", "alloc") },
};

static enum ks_ip_kind x86_kind(uint64_t key)
{
	bool is_vmx = (uint8_t)(key >> 32) == KS_ISA_VMX,
	     is_svm = (uint8_t)(key >> 32) == KS_ISA_SVM;
	uint32_t code = (uint32_t)key;

	if (!is_vmx && !is_svm)
		return KS_IP_ANY;
	if (ks_kvm_is_halt(ks_kvm_x86.kinds, key))
		return KS_IP_HALT;
	if (is_vmx ? code == VMX_RDMSR || code == VMX_WRMSR : code == SVM_MSR)
		return KS_IP_MSR;
	if (code == (is_vmx ? VMX_IO : SVM_IO))
		return KS_IP_PORT;
	return code == (is_vmx ? VMX_CPUID : SVM_CPUID) ? KS_IP_CPUID : KS_IP_ANY;
}

static enum ks_ip_kind arm64_kind(uint64_t key)
{
	if (ks_kvm_is_halt(ks_kvm_arm64.kinds, key))
		return KS_IP_ARM64_WFX;
	if (key == ks_code_key(KS_ARM64_CLASSES, ARM64_HVC) ||
	    key == ks_code_key(KS_ARM64_CLASSES, ARM64_SYSREG))
		return KS_IP_ARM64_SYSTEM;
	return KS_IP_ANY;
}

enum ks_ip_kind ks_exit_ip_kind(const struct ks_kvm_arch *arch, uint64_t key)
{
	if (arch == &ks_kvm_x86)
		return x86_kind(key);
	return arch == &ks_kvm_arm64 ? arm64_kind(key) : KS_IP_ANY;
}

enum ks_ip_kind ks_tracepoint_ip_kind(const char *system, const char *name)
{
	if (strcmp(system, "kmem") != 0)
		return KS_IP_ANY;
	if (!strcmp(name, "kfree"))
		return KS_IP_KFREE;
	return strcmp(name, "mm_page_alloc") ? KS_IP_ANY : KS_IP_PAGE_ALLOC;
}

const char *ks_ip_kind_name(enum ks_ip_kind kind)
{
	return functions[kind].name;
}

static bool has_any(const char *function, const char *const *words)
{
	for (; words && *words; words++)
		if (strstr(function, *words))
			return true;
	return false;
}

bool ks_ip_expected_in(enum ks_ip_kind kind, const char *function)
{
	/*
	 * Many names contain "kfree", so it must match exactly, apart from a suffix like ".part.0".
	 */
	if (kind == KS_IP_KFREE)
		return !strncmp(function, "kfree", 5) && (!function[5] || function[5] == '.');
	return has_any(function, functions[kind].expected);
}

enum ks_ip_match ks_ip_match(enum ks_ip_kind kind, const char *function)
{
	if (ks_ip_expected_in(kind, function))
		return KS_IP_EXPECTED;
	return !functions[kind].possible || has_any(function, functions[kind].possible)
		       ? KS_IP_POSSIBLE
		       : KS_IP_IMPOSSIBLE;
}
