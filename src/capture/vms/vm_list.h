/* vm_list.h - builds the table of VMs that `list` prints. */
#pragma once
#include "base/notes.h"
#include "capture/vms/vms.h"
#include "result/result.h"

/* Lists the VMs that ks_vm_is_chosen() accepts, by name. @notes is told why any may be missing. */
struct ks_result *ks_vm_list_result(const struct ks_vms *vms, const struct ks_ints *pids,
				    const struct ks_strings *names, struct ks_notes *notes);
