/* event_list.h - the events that the user asked for, from names as perf spells them. */
#pragma once
#include <linux/perf_event.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/vec.h"

struct ks_event_spec {
	const char *name;
	struct perf_event_attr attr; /* its type, config and modifiers */
	bool chose_side;	     /* :G or :H, which then win over --guest and --host */
	bool is_default;	     /* nobody asked for it, so another may stand in */
	bool whole_host;	     /* it is opened on every task and CPU, whatever the target */
	const char *system, *format; /* of a tracepoint */
};

/* All zeroes is an empty list. */
struct ks_event_list {
	KS_VEC(struct ks_event_spec) specs;
	struct ks_arena arena;
};

void ks_event_list_fini(struct ks_event_list *list);

/* Appends the events of one -e, such as "cycles:G,kvm:kvm_exit". */
KS_MUST_CHECK int ks_event_list_parse(struct ks_event_list *list, const char *text,
				      struct ks_error *err);

/* Appends it, unless it is there. If @optional, it is no failure that the kernel lacks it. */
KS_MUST_CHECK int ks_event_list_add_tracepoint(struct ks_event_list *list, const char *system,
					       const char *name, bool optional,
					       struct ks_error *err);

/* Appends plain cycles: a precise event would use PEBS, which cannot sample guests. */
void ks_event_list_add_default(struct ks_event_list *list);
