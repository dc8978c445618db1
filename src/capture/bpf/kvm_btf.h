/*
 * kvm_btf.h - the host's types, for a BPF object that reads KVM's structs.
 *
 * For each type that vmlinux lacks, libbpf asks the kernel for a list of its modules' BTF, and that
 * takes CAP_SYS_ADMIN. Anyone may read the same BTF in sysfs, so libbpf is given it from there.
 */
#pragma once
#include <bpf/libbpf.h>

struct ks_kvm_btf {
	struct bpf_object_open_opts options; /* for NAME_bpf__open_opts() */
	char path[32];
	int fd;
};

/*
 * @btf must stay in place until the object is loaded. Where sysfs has no BTF, the options are
 * libbpf's defaults, and loading says what is missing.
 */
void ks_kvm_btf_init(struct ks_kvm_btf *btf);
void ks_kvm_btf_fini(struct ks_kvm_btf *btf);
