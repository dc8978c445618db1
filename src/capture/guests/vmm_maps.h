/* vmm_maps.h - the lines of a VMM's /proc/PID/maps. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct ks_vmm_mapping {
	uint64_t start, end;
	bool is_writable, is_shared;
	uint64_t offset;
	dev_t device;
	ino_t inode;	  /* 0 for anonymous memory */
	const char *path; /* points into the text */
};

/* Takes the next line off *@text, which it cuts up. *@text may be NULL. */
bool ks_vmm_mapping_next(char **text, struct ks_vmm_mapping *out);

/* Whether the process @pid maps a device here, whose registers must never be read. */
bool ks_vmm_mapping_is_device(int32_t pid, const struct ks_vmm_mapping *mapping);
