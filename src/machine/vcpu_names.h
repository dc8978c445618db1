/* vcpu_names.h - the names that VMMs give the threads of their vCPUs. They are only a hint. */
#pragma once
#include "base/compiler.h"

/* 2 for "CPU 2/KVM" and the like; -1 for the name of any other thread. */
int32_t ks_vcpu_index_of_thread_name(const char *comm);

/* The VMM's pid in the name of a kernel thread that works for one VM; or -1. Accepts NULL. */
int32_t ks_vmm_pid_of_helper_name(const char *comm);
