/* script_fields.h - which fields `script` shows of an event: perf's defaults, and its -F. */
#pragma once
#include "perfdata/format/attr.h"

enum ks_script_field {
	KS_SHOW_MACHINE_PID = 1 << 0,
	KS_SHOW_VCPU = 1 << 1,
	KS_SHOW_VM = 1 << 2,
	KS_SHOW_COMM = 1 << 3,
	KS_SHOW_PID = 1 << 4,
	KS_SHOW_TID = 1 << 5,
	KS_SHOW_GUEST_COMM = 1 << 6,
	KS_SHOW_GUEST_PID = 1 << 7,
	KS_SHOW_CPU = 1 << 8,
	KS_SHOW_MISC = 1 << 9,
	KS_SHOW_TIME = 1 << 10,
	KS_SHOW_PERIOD = 1 << 11,
	KS_SHOW_EVENT = 1 << 12,
	KS_SHOW_TRACE = 1 << 13,
	KS_SHOW_ADDR = 1 << 14,
	KS_SHOW_IP = 1 << 15,
	KS_SHOW_SYM = 1 << 16,
	KS_SHOW_SYMOFF = 1 << 17,
	KS_SHOW_DSO = 1 << 18,
	KS_SHOW_DSOFF = 1 << 19,
};

#define KS_EVENT_CLASSES 4 /* hw, sw, trace and raw */

/* All zeroes leaves the defaults. */
struct ks_script_fields {
	struct ks_field_choice {
		unsigned int added, removed;
	} by_class[KS_EVENT_CLASSES];
};

/* Parses "[CLASS:]a,b" or "[CLASS:]+a,-b" into a struct ks_script_fields. Repeats add up. */
KS_MUST_CHECK int ks_script_fields_parse(void *fields, const char *list, struct ks_error *err);

/* Returns a set of enum ks_script_field. *lacking names a chosen field that was not recorded. */
unsigned int ks_script_fields_of(const struct ks_script_fields *fields, const struct ks_attr *attr,
				 const char **lacking);
