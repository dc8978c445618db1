/* vm_identity.h - names a VM and its VMM from what the host shows of its process. */
#pragma once
#include "base/vec.h"
#include "machine/model/vm_match.h"

struct ks_vm_identity {
	char *name; /* "COMMAND:PID" unless @is_named */
	bool is_named;
	char *vmm;
	struct ks_vm_aliases aliases;
};

void ks_vm_identity_fini(struct ks_vm_identity *identity);

/* @words is the process's command line, and may be empty. @cgroup may be NULL. */
struct ks_vm_identity ks_vm_identify(int32_t pid, const char *comm, const struct ks_strings *words,
				     const char *cgroup);
