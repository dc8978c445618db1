/* vcpu_names.h - the names that VMMs give the threads of their vCPUs. They are only a hint. */
#pragma once
#include "base/compiler.h"

/* Returns 2 for "CPU 2/KVM" and the like, and -1 for any other thread name. */
int32_t ks_vcpu_index_of_thread_name(const char *comm);

/* Returns the VMM's pid from a kernel thread's name such as "vhost-PID", or -1. Accepts NULL. */
int32_t ks_vmm_pid_of_helper_name(const char *comm);
