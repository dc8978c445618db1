/* device_names.h - the names of running guests' devices, for a meter that has no recorder. */
#pragma once
#include "capture/vms/vms.h"
#include "kvm/arch/device_map.h"
#include "machine/model/machine.h"

struct ks_device_names;

/* Fails on a --guest-btf that is no BTF. @options and @notes must outlive *out. */
KS_MUST_CHECK int ks_device_names_open(const struct ks_symbol_options *options,
				       struct ks_notes *notes, struct ks_device_names **out,
				       struct ks_error *err);
void ks_device_names_free(struct ks_device_names *names);

/* Says that @vm has made this access. A guest is read only for one that has no name so far. */
void ks_device_names_want(struct ks_device_names *names, const struct ks_vm *vm,
			  struct ks_access access);

/* Reads the guests that are due, which can take a while. Forgets VMs that @vms has long lost. */
void ks_device_names_update(struct ks_device_names *names, const struct ks_vms *vms);

/* Returns NULL for a VM that was never read. The map is valid until the next update. */
const struct ks_device_map *ks_device_names_of(const struct ks_device_names *names, int32_t pid,
					       uint64_t start_time_ns);
