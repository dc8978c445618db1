/* seen_vms.h - which of the chosen VMs ran, for a recording that has no budget to tell. */
#pragma once
#include "analysis/analysis.h"

struct ks_seen_vms {
	KS_VEC(const struct ks_machine *) list; /* each boot, in the order of appearance */
	uint64_t start_ns, end_ns;		/* of all samples within the filter's time */

	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_map listed;
	bool is_needed;
};

/* It opens on any session. Its state is a struct ks_seen_vms, empty where there is a budget. */
extern const struct ks_analysis ks_seen_vms_analysis;
