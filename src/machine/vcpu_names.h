/* vcpu_names.h - the names that VMMs give the threads of their vCPUs. They are only a hint. */
#pragma once
#include "base/compiler.h"

/* 2 for "CPU 2/KVM" and the like; -1 for the name of any other thread. */
int32_t ks_vcpu_index_of_thread_name(const char *comm);
