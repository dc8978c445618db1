/* doctor.h - checks what this host lets kvmscope do, and says how to fix what it does not. */
#pragma once
#include "result/result.h"

/*
 * Tries each thing that the commands need. If VMs run, it watches them for half a second.
 * *usable says whether the main commands can work.
 */
struct ks_result *ks_doctor_examine(bool *usable);
