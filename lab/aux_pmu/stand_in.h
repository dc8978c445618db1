/* SPDX-License-Identifier: MIT */
/* stand_in.h - the real PMUs that the stand-in can take the place of. */
#pragma once
#include <linux/perf_event.h>

#define MAX_PACKET_BYTES 64

struct model {
	const char *name;
	const char *const (*files)[2]; /* each a path in sysfs and its text; NULL ends them */
	bool head_wraps;	       /* in snapshot mode, the head is an offset into the ring */
	unsigned int address_filters;
	size_t (*packets)(u8 *out, u64 ip); /* may be NULL */
};

const struct model *model_named(const char *name);

size_t intel_pt_packets(u8 *out, u64 ip);
size_t arm_spe_packets(u8 *out, u64 ip);

/* Call files_remove() also after a failure. */
int files_add(struct kobject *pmu_folder, const struct model *model);
void files_remove(void);
